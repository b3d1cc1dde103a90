"""What a store keeps of a row: its key beside the model's outputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl
import polars.selectors as cs

from polars_ml.config import doubt
from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer, cluster_column, names_of
from polars_ml.core.saving import PoolsRows, SavesColumns
from polars_ml.core.step import Applier, Fitted, Rewriter, Transformer
from polars_ml.data.choice import typed_blanks
from polars_ml.data.schema import Schema, frame_of, require_columns, schema_of
from polars_ml.errors import InputError, quoted
from polars_ml.model import Model
from polars_ml.model.sql.text import refuse_same_names


def clustering_of(model: Model) -> Fitted | None:
    """The model's last step that assigns clusters, which is the one in `cluster_membership`."""
    return next((f for f in reversed(model.steps) if isinstance(f.step, Clusterer)), None)


def cluster_names(model: Model) -> list[str | None] | None:
    """The names of that step's clusters in the order of their numbers, if any has one."""
    clustering = clustering_of(model)
    names = names_of(clustering) if clustering else {}
    return [names.get(number) for number in range(max(names) + 1)] if names else None


@dataclass(frozen=True, eq=False, kw_only=True)
class _Saving(Fitted):
    """A step that gives the columns that it wants saved, in the place of its outputs."""

    schema: Schema
    function: Applier

    @cached_property
    def outputs(self) -> Schema:
        return self.schema

    @cached_property
    def compute(self) -> Applier:
        return self.function


class Outputs:
    """A model, checked against the schema of some rows and their key."""

    def __init__(self, model: Model, schema: Schema, key: list[str]) -> None:
        _check_key(schema, key)
        _require_outputs(model)
        self.key = key
        self.chain = Chain([fitted for fitted in model.steps if fitted.outputs])
        self.chain.schema_after(schema)
        self._saving = _saving_chain(self.chain, schema)
        self.names = list(self._saving.outputs)
        self.repeat_hint = "pass one row per key, or add the columns that tell the rows apart."
        self._is_pooled = False
        # What to assume of rows that were saved without the number of their choices.
        self.typical_choices = 0
        clustering = clustering_of(model)
        self.cluster = cluster_column(clustering) if clustering else None
        if clustering and names_of(clustering):
            self.names.remove(f"{self.cluster}_name")  # The views look it up.
        if self.cluster not in self.names:  # A later step has consumed it.
            self.cluster = None
        self.distance = self._beside_cluster("cluster_distance")
        self.probability = self._beside_cluster("cluster_probability")
        self.choices = None
        if clustering and self.cluster and isinstance(step := clustering.step, PoolsRows):
            self.choices = self._beside_cluster("n_choices")
            self.typical_choices = step.typical_choices(clustering)
            self.repeat_hint = f"pass `key={step.pooled_by()!r}`, which saves one row for each."
            self._is_pooled = step.pooled_by() in key and set(key) <= set(step.roles().values())
        if self._is_pooled:
            self.names = [name for name in (self.cluster, self.probability, self.choices) if name]
        named = [f"{self.cluster}_name"] if cluster_names(model) else []
        refuse_same_names([*key, *self.names, *named, "scored_at"], "rename the key column.")
        for dtype in self._saving.outputs.values():
            if isinstance(dtype, pl.Struct):
                refuse_same_names(dtype.to_schema(), "rename one, and fit the model again.")

    def _beside_cluster(self, name: str) -> str | None:
        """A saved column of the clustering, with that step's prefix."""
        prefixed = (self.cluster or "").removesuffix("cluster") + name
        return prefixed if self.cluster and prefixed in self.names else None

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The keys and outputs of some rows."""
        keys = frame[self.key]
        _refuse_missing(keys)
        result = keys.hstack(frame_of(self._saving.compute(frame))[self.names])
        if not self._is_pooled:
            return result
        # The rows of a dropped occasion are null, whatever class their person is in.
        return result.group_by(cs.by_name(self.key), maintain_order=True).agg(
            cs.by_name(name).max()
            if name == self.choices
            else cs.by_name(name).drop_nulls().first()
            for name in self.names
        )

    def sources(self, outputs: Iterable[str]) -> set[str]:
        """The user's columns on which these outputs of the steps depend."""
        wanted = set(outputs)
        for fitted in reversed(self.chain.steps):
            written = wanted & fitted.outputs.keys()
            taken = set(fitted.features.columns)
            in_place = isinstance(fitted.step, Rewriter) and written <= taken
            if written and not in_place:
                wanted = (wanted - written) | taken
        return wanted

    def doubt_key_as_feature(self) -> None:
        """Refuse a key that the model has learned from, as if it measured something.

        A category such as the country may be both a feature and one of several key columns.
        """
        learners = [f for f in self.chain.steps if not isinstance(f.step, Rewriter)]
        used = self.sources(name for fitted in learners for name in fitted.outputs)
        if len(self.key) > 1:
            used -= self.chain.originals.levels.keys()
        if both := [name for name in self.key if name in used]:
            doubt(
                f"the model was fitted on {quoted(both)}, which is given as the key: its results "
                "depend on how the rows happen to be numbered",
                f"fit it on `frame.drop({quoted(both)})`, or name its columns.",
            )

    def repeated(self, example: tuple[object, ...]) -> InputError:
        """The error for a key that several rows have."""
        shown = repr(example[0] if len(example) == 1 else example)
        return InputError(
            f"the key {quoted(self.key)} must be unique, but has duplicates, such as {shown}",
            self.repeat_hint,
        )


def _saving_chain(chain: Chain, schema: Schema) -> Chain:
    """The types of a step's saved columns are those that it gives for no rows."""
    empty = pl.DataFrame(schema={name: schema[name] for name in chain.reads(schema)})
    steps = list(chain.steps)
    for place, fitted in enumerate(chain.steps):
        if isinstance(fitted.step, SavesColumns):
            function = partial(fitted.step.saved_columns, fitted)
            given = Chain(chain.steps[:place]).apply(typed_blanks(empty, chain.inputs))
            saved = schema_of(frame_of(function(given)))
            steps[place] = _Saving(fitted.step, fitted.tables, schema=saved, function=function)
    return Chain(steps)


def _require_outputs(model: Model) -> None:
    if any(fitted.outputs for fitted in model.steps):
        return
    step = model.steps[-1].step
    kind = type(step).__name__
    if isinstance(step, Transformer):
        raise InputError(
            f"this {kind} was saved without what it needs to score rows",
            "fit it again with this release.",
        )
    raise InputError(
        f"{kind} gives no result per row, so there are none to save",
        "leave out `rows` and `key`. Its tables are saved in any case.",
    )


def _check_key(schema: Schema, key: list[str]) -> None:
    if not key:
        raise InputError(
            "`key` is required with `rows`",
            'name the column or columns that identify a row, as in `key="customer_id"`.',
        )
    require_columns(schema, key, "key")
    for name in key:
        if schema[name].is_nested() or schema[name] == pl.Object:
            raise InputError(
                f"key column {name!r} is {schema[name]}, which cannot be a key",
                "use numbers, text, dates or times, in as many columns as it takes.",
            )


def _refuse_missing(keys: pl.DataFrame) -> None:
    for series in keys:
        if series.null_count() or (series.dtype.is_float() and series.is_nan().any()):
            raise InputError(
                f"key column {series.name!r} has null or NaN values, but every row needs a key",
                "fill them, or drop those rows.",
            )
