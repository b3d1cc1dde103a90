"""Fitted steps in a row: what they take from a frame, what they give it, and applying them."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, TypeVar

import polars as pl

from polars_ml.core.attaching import attach, attach_lazily, schema_after
from polars_ml.core.clusters import cluster_column, named, names_of
from polars_ml.core.step import Fitted, Rewriter, Transformer
from polars_ml.core.tables import TEXT
from polars_ml.data.choice import check_same_shape, typed_blanks
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema, pick, present, require_columns, schema_of

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)

_NO_FEATURES = Features((), {})


class Chain:
    """Each step works on the frame that the one before it leaves.

    That working frame is private. The user's frame gains the `outputs`, loses what is `dropped`,
    and keeps its own values in any column that was rewritten only to feed a later step.
    """

    def __init__(self, steps: Sequence[Fitted]) -> None:
        self.steps = tuple(steps)
        self._applied = [fitted for fitted in self.steps if fitted.outputs]

    def __reduce__(self) -> tuple[Any, ...]:
        return Chain, (self.steps,)

    # What it takes.

    @cached_property
    def inputs(self) -> Features:
        """The columns that the steps take from a frame, as the first to take each reads it."""
        inputs = _NO_FEATURES
        written: set[str] = set()
        for fitted in self.steps:
            if self._applied and fitted.step.intake.user_units:
                break  # It only described the training rows.
            inputs = inputs.union(_without(fitted.features, written))
            written.update(fitted.outputs)
        return inputs

    def reads(self, schema: Schema) -> list[str]:
        """The columns of such a frame that applying the steps reads."""
        return present([*self.inputs.columns, *self._also_reads(schema)], schema)

    def _also_reads(self, schema: Schema) -> Iterator[str]:
        written: dict[str, pl.DataType] = {}
        for fitted in self._applied:
            if isinstance(fitted.step, Transformer):
                wanted = fitted.step.also_reads({**schema, **written} if written else schema)
                yield from (name for name in wanted if name not in written)
            written.update(fitted.outputs)

    @cached_property
    def row_wise(self) -> bool:
        """Whether the steps may be applied to a frame a batch at a time."""
        steps = (fitted.step for fitted in self._applied)
        return all(step.ROW_WISE for step in steps if isinstance(step, Transformer))

    # The user's own units, in which profiles and drift speak.

    @cached_property
    def originals(self) -> Features:
        """The inputs in the user's units. Read them from `clean(frame)`."""
        return reduce(Features.union, (own for _, own in self.first_takers), _NO_FEATURES)

    @cached_property
    def first_takers(self) -> list[tuple[Fitted, Features]]:
        """Each step with the originals that it was first to take, which its tables describe."""
        takers = []
        taken: set[str] = set()
        for fitted in self.steps:
            if fitted not in self._cleaning:
                takers.append((fitted, _without(fitted.features, taken)))
                taken.update(fitted.features.columns, fitted.outputs)
        return takers

    def clean(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame after just those steps that turn its labels and codes into its numbers."""
        return reduce(_applied_to, self._cleaning, frame)

    @cached_property
    def _cleaning(self) -> list[Fitted]:
        cleaning = []
        taken: set[str] = set()
        for fitted in self.steps:
            cleans = isinstance(fitted.step, Rewriter) and fitted.step.CLEANS
            if cleans and taken.isdisjoint(fitted.features.columns):
                cleaning.append(fitted)
            else:
                taken.update(fitted.features.columns, fitted.outputs)
        return cleaning

    @cached_property
    def changed(self) -> frozenset[str]:
        """The columns of the working frame that do not hold the user's own values."""
        return frozenset(n for f in self.steps if f not in self._cleaning for n in f.outputs)

    # The working frame.

    @cached_property
    def written(self) -> frozenset[str]:
        """The columns that the steps add to the working frame, or rewrite in it."""
        return frozenset(name for fitted in self.steps for name in fitted.outputs)

    @cached_property
    def dummies(self) -> dict[str, str]:
        """The 0/1 columns that the steps write, each with its categorical column."""
        return {
            name: column
            for fitted in self._applied
            for column in fitted.features.levels
            for name in fitted.features.names_in(column)
            if name in fitted.outputs
        }

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The working frame after the steps, which a further step would see. Nothing is checked."""
        return reduce(_applied_to, self._shortened, frame)

    @cached_property
    def _shortened(self) -> list[Fitted]:
        """Steps with the same effect, that make no columns just for the next step to consume."""
        kept: list[Fitted] = []
        for fitted in self._applied:
            step = fitted.step
            if kept and isinstance(step, Transformer) and step.can_absorb(fitted, kept[-1]):
                fitted = Fitted(step, fitted.tables, absorbed=kept.pop())
            kept.append(fitted)
        return kept

    # What it gives.

    def shows(self, fitted: Fitted) -> bool:
        """Whether a step's outputs reach the user's frame, unless a later step consumes them."""
        return not isinstance(fitted.step, Rewriter) or isinstance(self._applied[-1].step, Rewriter)

    @property
    def outputs(self) -> Schema:
        """The columns that `transform` adds, or rewrites in place if they are `dropped` too."""
        return self._changes[0]

    @property
    def dropped(self) -> frozenset[str]:
        """The user's columns that `transform` removes or rewrites."""
        return self._changes[1]

    @cached_property
    def _changes(self) -> tuple[Schema, frozenset[str]]:
        outputs: dict[str, pl.DataType] = {}
        dropped: set[str] = set()
        for fitted in filter(self.shows, self._applied):
            for name in fitted.consumed:
                if name not in outputs:
                    # Consuming a private one-hot column consumes the column that it came from.
                    dropped.add(self.dummies.get(name, name))
                elif name not in fitted.outputs:
                    del outputs[name]
            outputs.update(fitted.outputs)
            if names_of(fitted):
                outputs[f"{cluster_column(fitted)}_name"] = TEXT
        return outputs, frozenset(dropped).intersection(self.inputs.columns)

    def compute(self, frame: pl.DataFrame) -> list[pl.Series]:
        """The `outputs` for a frame whose schema has been checked."""
        return self.run(typed_blanks(pick(frame, self.reads(schema_of(frame))), self.inputs))

    def run(self, frame: pl.DataFrame) -> list[pl.Series]:
        """`compute`, for a frame of just the columns that it `reads`, all of their true types."""
        found: dict[str, pl.Series] = {}
        for fitted in self._shortened:
            columns = fitted.compute(frame)
            if fitted is not self._shortened[-1]:
                frame = attach(frame, columns, fitted.consumed)
            if names := names_of(fitted):
                columns = [*columns, named(columns[0], names)]
            if self.shows(fitted):
                found.update((series.name, series) for series in columns)
        return [found[name] for name in self.outputs]

    def schema_after(self, schema: Schema) -> Schema:
        """The schema that `transform` gives. It refuses a frame that the steps cannot take."""
        check_same_shape(self.inputs, schema)
        require_columns(schema, self._also_reads(schema))
        return schema_after(schema, self.outputs, self.dropped, "the model")

    def transform(self, frame: FrameT) -> FrameT:
        """The user's frame with the outputs. A LazyFrame stays lazy."""
        schema = schema_of(frame)
        after = self.schema_after(schema)
        if isinstance(frame, pl.DataFrame):
            return attach(frame, self.compute(frame), self.dropped)
        reads = self.reads(schema)
        return attach_lazily(
            frame, reads, self.compute, self.outputs, after, row_wise=self.row_wise
        )


class UserView(Chain):
    """The steps as one that describes their results sees them: beside the user's own columns."""

    def __reduce__(self) -> tuple[Any, ...]:
        return UserView, (self.steps,)

    def shows(self, fitted: Fitted) -> bool:
        return not isinstance(fitted.step, Rewriter)

    def schema_of(self, raw: Schema) -> Schema:
        """The schema that `apply` gives for such a frame."""
        cleaned = {name: t for fitted in self._cleaning for name, t in fitted.outputs.items()}
        return {**raw, **cleaned, **self.outputs}

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        return self.clean(frame).with_columns(self.compute(frame) if self.outputs else [])

    @cached_property
    def written(self) -> frozenset[str]:
        return frozenset(self.schema_of({}))

    @cached_property
    def changed(self) -> frozenset[str]:
        return frozenset(self.outputs)


def _applied_to(frame: pl.DataFrame, fitted: Fitted) -> pl.DataFrame:
    return attach(frame, fitted.compute(frame), fitted.consumed)


def _without(features: Features, names: set[str]) -> Features:
    return features.subset(n for n in features.columns if n not in names) if names else features
