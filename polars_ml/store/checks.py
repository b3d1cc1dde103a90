"""What `save` refuses, and what it warns of."""

from collections.abc import Sequence

from polars_ml.core.step import Step
from polars_ml.errors import InputError, StoreError, warn
from polars_ml.model import Model
from polars_ml.model.sql import has_sql
from polars_ml.model.sql.text import folded
from polars_ml.store.outputs import clustering_of
from polars_ml.store.runs import Run, is_far_ahead


def check_name(name: object) -> None:
    """Refuse a name that the model's view could not have."""
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        shown = repr(name) if isinstance(name, str) else type(name).__name__
        raise InputError(
            f"`name` must be text that can name a view, got {shown}",
            'put it first, as in `store.save("segments", model)`.',
        )


def check_model(model: object) -> None:
    """Refuse anything but a fitted model, and show how to get one."""
    if not isinstance(model, Model):
        steps = f"pml.{model!r}" if isinstance(model, Step) else "pml.Standardize(), pml.KMeans(3)"
        raise InputError(
            f"`model` must be a fitted Model, got {type(model).__name__}",
            f"fit one with `model = frame.ml.fit({steps})`, then call "
            '`store.save(name, model, rows=frame, key="id")`.',
        )


def require_own_name(name: str, known: Sequence[Run], views: Sequence[str]) -> None:
    """Refuse a name that SQL would take for that of another model, or of one of these views."""
    is_new = all(run.model != name for run in known)
    if is_new and folded(name) in map(folded, views):
        raise InputError(
            f"{name!r} is the name of one of the store's own views", "use another for the model."
        )
    for run in known:
        if run.model != name and folded(run.model) == folded(name):
            raise StoreError(
                f"{name!r} differs only by case from the saved model {run.model!r}, and SQL "
                "cannot tell their views apart",
                f"write {run.model!r} to add a run to that model, or use another name.",
            )


def warn_of_surprises(model: Model, saved: Run, latest: Run, *, has_macro: bool) -> None:
    """Say what a SQL client will not find after a save, though the user may expect it."""
    name = saved.model
    if saved.rows_table is None and clustering_of(model):
        warn(
            f"no membership was stored for {name!r}, only the model. To store who is in which "
            'cluster, pass `rows` and `key`, as in `rows=customers, key="customer_id"`.'
        )
    if not has_macro and has_sql(model.steps):
        try:
            model.to_sql(name)
        except InputError as error:
            warn(f"{name!r} was saved without its scoring macro: {error}")
    if is_far_ahead(latest.as_of):
        warn(
            f"run {saved.run_id} is hidden behind run {latest.run_id}, whose `as_of` is "
            f"{latest.as_of:%Y-%m-%d}. If that is a mistake, call "
            f"`store.delete({name!r}, run_id={latest.run_id})`."
        )
    elif (saved.as_of is None) != (latest.as_of is None):
        warn(
            f"run {saved.run_id} is not the latest of {name!r}; run {latest.run_id} is. A run "
            "without `as_of` ranks by the time it was saved, so give `as_of` to all runs or none."
        )
