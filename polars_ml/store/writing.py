"""What `save`, `score` and `delete` do inside their transaction.

That may be the user's, which is not the store's to roll back. So each makes every check first.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta

from polars_ml.config import doubt
from polars_ml.model import Model
from polars_ml.store import checks, drift, membership, migrations, runs, views
from polars_ml.store.catalog import Catalog
from polars_ml.store.database import Database
from polars_ml.store.frames import Connection
from polars_ml.store.layout import Layout, declared_tables, view_names
from polars_ml.store.outputs import cluster_names
from polars_ml.store.reruns import Rerun
from polars_ml.store.rows import SavedRows
from polars_ml.store.runs import Run


class Saving:
    """A model that is ready to be written. Whatever needs no database is checked on creation."""

    def __init__(self, name: str, model: Model, key: list[str], as_of: datetime | None) -> None:
        self._name = name
        self._model = model
        self._key = key
        self._as_of = as_of
        self._records = runs.records_of(model)
        self._results = runs.results_of(model)
        self._declared = declared_tables(fitted.step for fitted in model.steps)
        self.macro = views.macro_query(model)

    def write(
        self, database: Database, connection: Connection, before: list[Run], rows: SavedRows | None
    ) -> tuple[Run, Run]:
        """Add the run. Returns it, and the model's latest."""
        name = self._name
        catalog = Catalog(connection)
        layout = Layout(connection, self._declared)
        is_new = not migrations.version_of(connection)
        checks.require_own_name(name, before, layout.views)
        migrations.require_room(catalog)
        if is_new:
            migrations.require_room(catalog, view_names(table.name for table in declared_tables()))
        views.require_free_names(catalog, name, view=True, macro=bool(self.macro))
        own = [run for run in before if run.model == name]
        replaced = next((run for run in own if self._as_of and run.as_of == self._as_of), None)
        scored_at = runs.now()
        with ExitStack() as stack:
            staged = None
            if rows is not None:
                with database.frugal(connection, rows):
                    staged = stack.enter_context(membership.staging(connection, rows, scored_at))
                if own:
                    membership.refuse_blanking(connection, replaced or own[0], staged, rows)
                if own and own[0].n_keys and not (replaced or staged.count):
                    doubt(
                        f"`rows` is empty, but the latest run of {name!r} has {own[0].n_keys:,}",
                        "check where the rows come from. To save only the model, leave them out.",
                    )
            rerun = replaced and Rerun(connection, replaced, self._model, rows, staged)

        if is_new:
            migrations.migrate(connection, 0, self._declared)
        else:
            layout.apply(catalog, [run.model for run in before])
        saved = replace(
            runs.add(connection, name, self._records, self._as_of),
            key_columns=self._key,
            cluster_names=cluster_names(self._model),
            rows_saved_at=scored_at,
        )
        runs.add_results(connection, saved.run_id, self._results)
        if staged and rows:
            saved = membership.assigned(saved, staged, rows.outputs)
        if rerun:
            saved = rerun.carry_out(saved)
        runs.update(connection, saved, (*runs.ROW_FIELDS, "cluster_names"))

        after = runs.all_runs(connection)
        latest = runs.runs_of(after, name)[0]
        if latest.run_id == saved.run_id:
            views.put_rows_view(connection, catalog, name, latest)
            views.put_macro(catalog, name, self.macro)
        if any(run.rows_table for run in [*own, saved]):
            views.put_membership(catalog, after)
        return saved, latest


def score(
    database: Database,
    connection: Connection,
    before: list[Run],
    run: Run,
    model: Model,
    rows: SavedRows,
    as_of: datetime | None,
) -> int:
    """Upsert rows into a run and record their drift. Returns how many there were."""
    if rows.expected == 0:  # The columns of an empty file have no true types.
        return 0
    catalog = Catalog(connection)
    if run.rows_table is None:
        rows.outputs.doubt_key_as_feature()
    migrations.require_room(catalog)
    views.require_free_names(catalog, run.model, view=True, macro=False)
    # Later than the save, whatever the clock says: that is how a scored row is known.
    saved_at = max(run.saved_at, run.rows_saved_at or run.saved_at)
    scored_at = max(runs.now(), saved_at + timedelta(microseconds=1))
    with ExitStack() as stack:
        # A join or a delete cannot spill all that it holds, so only the staging is frugal.
        with database.frugal(connection, rows):
            staging = membership.staging(connection, rows, scored_at, like=run.rows_table)
            staged = stack.enter_context(staging)
        membership.refuse_blanking(connection, run, staged, rows)
        figures = drift.measure(connection, model, rows, staged, as_of)

    if figures is not None:
        Layout(connection, declared_tables()).apply(catalog, [each.model for each in before])
        drift.record(connection, run.run_id, figures)
    whole = membership.merged(connection, run, staged, rows.outputs)
    scored = membership.assigned(run, whole, rows.outputs)
    runs.update(connection, scored)
    if scored.rows_table != run.rows_table:
        if run.is_latest:
            views.put_rows_view(connection, catalog, run.model, scored)
        views.put_membership(catalog, runs.all_runs(connection))
    return staged.count


def delete(connection: Connection, own: Sequence[Run], doomed: Sequence[Run]) -> None:
    """Remove some of a model's runs. Its view and macro turn to the latest that is left."""
    catalog = Catalog(connection)
    migrations.require_room(catalog)
    if own[0] in doomed:
        name = own[0].model
        run = next((run for run in own if run not in doomed), None)
        macro = views.macro_query(runs.load(connection, run.run_id)) if run else None
        has_view = bool(run and run.rows_table)
        views.require_free_names(catalog, name, view=has_view, macro=bool(macro))
        views.put_rows_view(connection, catalog, name, run)
        views.put_macro(catalog, name, macro)
    runs.remove(connection, doomed)
    views.put_membership(catalog, runs.all_runs(connection))
