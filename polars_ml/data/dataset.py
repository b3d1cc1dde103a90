"""The data as one step sees it: a source, behind the steps that were fitted before."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias, TypeVar, cast

import numpy as np
import polars as pl

from polars_ml.data import checks, doubts
from polars_ml.data.blocks import (
    ALL_ROWS,
    Block,
    batch_rows,
    even_rows,
    keep_rows,
    read_weights,
    slices,
    to_block,
)
from polars_ml.data.features import Features
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.reservoir import draw, most_rows
from polars_ml.data.schema import Schema, unique
from polars_ml.data.sources import FrameSource, Pass, Source
from polars_ml.data.upstream import Upstream
from polars_ml.numerics.arrays import ColumnViews, Vector
from polars_ml.numerics.moments import Moments
from polars_ml.threads import parallel_map

S = TypeVar("S")
X = TypeVar("X")

SAMPLE_ROWS = 1 << 15

_Arrays: TypeAlias = tuple[ColumnViews, Vector | None, int, ColumnViews | None]


@dataclass
class Dataset:
    """What `Step.learn` reads from. The rules for input are applied here, for every step."""

    source: Source
    schema: Schema  # Of the frame that this step is given.
    features: Features
    weights: str | None = None
    roles: list[str] = field(default_factory=list)  # Its other columns, the weights included.
    label: str = "fit"
    intake: Intake = field(default_factory=Intake)
    named: Collection[str] = ()  # The features that a user named, to this or an earlier step.
    by_default: bool = False  # Whether this very step made a default choice.
    upstream: Upstream | None = None
    raw_schema: Schema = field(default_factory=dict)  # The source's, behind an upstream.
    for_model: bool = False  # If not, this is a verb, and no one will read the fit's tables.
    cross_wanted: bool = False  # Whether the next step will reuse the cross-products.
    known: Moments | None = None
    # From a source in memory to all its rows behind `upstream`, if the fit keeps those.
    kept_frame: Callable[[FrameSource], pl.DataFrame] | None = None
    _whole: tuple[ColumnViews, Vector | None] | None = field(default=None, init=False)

    @property
    def in_memory(self) -> bool:
        """Whether `block` and `frame` are available."""
        return isinstance(self.source, FrameSource)

    @property
    def n_seen(self) -> int | None:
        """The number of rows, usable or not, of a source in memory."""
        return self.source.frame.height if isinstance(self.source, FrameSource) else None

    @property
    def guessed(self) -> bool:
        """Whether any of the features came from a default choice."""
        return not set(self.features.columns) <= set(self.named)

    @property
    def passed_over(self) -> list[str]:
        """The columns that a default choice has left out."""
        used = {*self.features.columns, *self.roles}
        return [name for name in self.schema if name not in used] if self.by_default else []

    @property
    def inputs(self) -> Features:
        """The model's inputs up to this step, in the user's units."""
        if self.upstream is None:
            return self.features
        return self.upstream.originals.union(self.own_inputs)

    @property
    def own_inputs(self) -> Features:
        """Those of the inputs that this step is the first to take."""
        if self.upstream is None:
            return self.features
        taken = {*self.upstream.changed, *self.upstream.originals.columns}
        return self.features.subset(name for name in self.features.columns if name not in taken)

    @property
    def whole(self) -> tuple[ColumnViews, Vector | None]:
        """All rows of the numeric features and of the weights, for a source in memory."""
        # Not a cached property: in Python 3.11, Polars' threads would queue on its one lock.
        if self._whole is None:
            frame = self.frame()
            self._whole = self.features.read(frame), read_weights(frame, self.weights)
        return self._whole

    def moments(self, *, cross: bool = False, whole: bool = False) -> Moments:
        """The numeric features' moments, read once and checked.

        With `whole` they are measured on `self.whole`, which saves a second reading.
        """
        if self.known is not None and not (cross and self.known.complete.cross is None):
            return self.known
        return self.accept(self.measure(cross=cross or self.cross_wanted, whole=whole))

    def measure(self, *, cross: bool = False, whole: bool = False) -> Moments:
        """The moments from a new pass, with no checks but that for infinity."""
        features = self.features
        weights = self.weights
        measured = partial(checks.measured, features.names, cross)
        if whole:
            return measured((self.whole[0], self.n_seen or 0, self.whole[1]))
        return self.reduce_frames(
            lambda frame, _: (
                features.read_as_stored(frame),
                len(frame),
                read_weights(frame, weights),
            ),
            measured,
            Moments.merge,
            lean=not cross and 8 * len(features.columns) < len(features.names),  # Arrays.
        )

    def accept(self, moments: Moments) -> Moments:
        """Check and keep the numeric features' moments, which a step may measure itself."""
        if self.known is None:
            checks.refuse_no_rows(moments, self.weights)
            checks.refuse_extremes(moments, self.features.names)
            checks.refuse_lost_digits(moments, self.features, self.schema, self._peek)
            doubts.check(self, moments)
            if Doubt.MIXED_SCALING in self.intake.doubts and self.by_default:
                checks.refuse_mixed_scaling(moments, self.features, self.schema, self._peek)
        self.known = moments
        return moments

    def _peek(self, column: str) -> pl.Series:
        return self.filled(column).alias("values")

    def filled(self, column: str) -> pl.Series:
        """Enough of a column's values to judge what it holds: in memory, all of them."""
        if self.upstream is None or column not in self.upstream.written:
            return self.source.filled(column)
        return self._prepared(self.source.peek(self._source_columns())).get_column(column)

    def require_rows(self, minimum: int, purpose: str) -> Moments:
        """The moments, provided that enough rows are complete for a purpose like "3 clusters"."""
        moments = self.moments()
        checks.refuse_too_few_rows(moments, self.features.names, minimum, purpose)
        return moments

    def warn_if_unscaled(self) -> None:
        """Warn if one feature's units would drown another's in distances."""
        checks.warn_if_unscaled(self.moments(), self.features)

    def reduce(
        self, summarize: Callable[[Block], S], merge: Callable[[S, S], S], *, inputs: bool = False
    ) -> S:
        """Make one pass over the blocks. `summarize` runs on worker threads, or other machines.

        It must not use Polars, nor hold this dataset. Row order may differ between passes.
        """
        read, build = self._block_reader(inputs)
        return self.source.reduce(self._pass(read, lambda x: summarize(build(x)), merge))

    def reduce_frames(
        self,
        read: Callable[[pl.DataFrame, int], X],
        summarize: Callable[[X], S],
        merge: Callable[[S, S], S],
        lean: bool = False,
    ) -> S:
        """Make one pass for a step that needs labels too, and so drops its own missing rows.

        `read` takes a batch with the features and role columns, and its number, and returns
        arrays for `summarize`, which is bound by the same rules as in `reduce`.
        """
        rows = self._batch_rows(lean)
        if self.features.widths:  # An embedding's batches are long, and few.
            rows = even_rows(self.n_seen or 0, rows)
        as_seen = self._preparer(rows)
        task = self._pass(lambda raw, number: read(as_seen(raw, number), number), summarize, merge)
        return self.source.reduce(replace(task, rows=rows))

    def reduce_with_raw(
        self,
        read: Callable[[pl.DataFrame, pl.DataFrame], X],
        summarize: Callable[[X], S],
        merge: Callable[[S, S], S],
        also: Sequence[str] = (),
    ) -> S:
        """`reduce_frames`, where `read` takes a batch as the step sees it, and then the raw one.

        `also` are further columns of the source to read.
        """
        as_seen = self._preparer(self._batch_rows())
        task = self._pass(lambda raw, number: read(as_seen(raw, number), raw), summarize, merge)
        return self.source.reduce(replace(task, columns=unique([*task.columns, *also])))

    def frame(self) -> pl.DataFrame:
        """All rows of the features and role columns, for a source in memory."""
        kept = self._kept()
        return self._prepared(self._raw()) if kept is None else kept

    def _kept(self) -> pl.DataFrame | None:
        if self.kept_frame and self.upstream and isinstance(self.source, FrameSource):
            return self.kept_frame(self.source)
        return None

    def _preparer(self, rows: int) -> Callable[[pl.DataFrame, int], pl.DataFrame]:
        """From a raw batch and its number to what the step sees, in a pass of batches so long."""
        upstream = self.upstream
        if upstream is None or upstream.written.isdisjoint([*self.features.columns, *self.roles]):
            return lambda raw, _: raw
        if (kept := self._kept()) is None:
            return lambda raw, _: upstream.apply(raw)
        return lambda raw, number: kept.slice(number * rows, raw.height)

    def _prepared(self, raw: pl.DataFrame) -> pl.DataFrame:
        return raw if self.upstream is None else self.upstream.apply(raw)

    def sample_frame(self, most: int = SAMPLE_ROWS, seed: int = 0) -> pl.DataFrame:
        """A uniform sample of at most so many rows, usable or not, as the step sees them.

        It is every row of a small source. A stream keeps up to a million rows from its first
        pass, so ask after `moments`, or this makes a pass of its own.
        """
        if self._kept() is not None or (self.upstream and not self.upstream.row_wise):
            return draw(self.frame(), most, seed)
        return self._prepared(self._raw_sample(most, seed))

    def sample_inputs(self, most: int = SAMPLE_ROWS, seed: int = 0) -> pl.DataFrame:
        """The same rows, as `inputs` are read from them."""
        raw = self._raw_sample(most, seed)
        return raw if self.upstream is None else self.upstream.clean(raw)

    def _raw_sample(self, most: int, seed: int) -> pl.DataFrame:
        columns = self._source_columns()
        if self.source.sample(columns) is None:
            self.source.reduce(self._pass(lambda *_: 0, lambda nothing: nothing, max))
        return draw(cast(pl.DataFrame, self.source.sample(columns)), most, seed)

    def block(self) -> Block:
        """All usable rows as one block, for a source in memory. This is a fit's one copy."""
        read, build = self._block_reader(inputs=False)
        raw = self._raw()
        rows = self._batch_rows()
        if raw.height <= rows:
            return build(read(raw, 0))
        values = np.empty((len(self.features.names), self.moments().n_rows))
        batches = (read(batch, number) for number, batch in enumerate(slices(raw, rows)))
        weights = []
        masks = []
        at = 0
        for block in parallel_map(build, batches):
            n = block.values.shape[1]
            values[:, at : at + n] = block.values
            weights += [] if block.weights is None else [block.weights]
            masks.append(np.ones(n, dtype=bool) if block.kept is None else block.kept)
            at += n
        kept = None if at == raw.height else np.concatenate(masks)
        return Block(values, np.concatenate(weights) if weights else None, kept)

    def sample(self) -> Block | None:
        """The usable rows of a uniform sample that costs no pass, if the source has one.

        Their weights add up to the number of all usable rows.
        """
        n_rows = self.moments().n_rows
        raw = self.source.sample(self._source_columns())
        if raw is None:
            return None
        read, build = self._block_reader(inputs=False)
        # One-hot features can make a row many times as wide as the raw one.
        block = build(read(draw(raw, most_rows(len(self.features.names))), 0))
        weights = np.ones(block.values.shape[1]) if block.weights is None else block.weights
        return Block(block.values, weights * (n_rows / weights.sum())) if len(weights) else None

    def _raw(self) -> pl.DataFrame:
        if not self.in_memory:
            raise RuntimeError(f"{self.label} asked for all rows of a streamed source")
        return self.source.peek(self._source_columns())

    def _source_columns(self) -> list[str]:
        own = unique([*self.features.columns, *self.roles])
        if self.upstream is None:
            return own
        raw = [name for name in own if name not in self.upstream.written]
        return unique([*self.upstream.reads(self.raw_schema), *raw])

    def _pass(
        self,
        read: Callable[[pl.DataFrame, int], X],
        summarize: Callable[[X], S],
        merge: Callable[[S, S], S],
    ) -> Pass[S]:
        columns = self._source_columns()
        return Pass(self.label, columns, self._batch_rows(), read, summarize, merge)

    def _batch_rows(self, lean: bool = False) -> int:
        if self.upstream is not None and not self.upstream.row_wise:
            return ALL_ROWS
        return batch_rows(max(len(self.features.names), len(self.inputs.names)), lean=lean)

    def _block_reader(
        self, inputs: bool
    ) -> tuple[Callable[[pl.DataFrame, int], _Arrays], Callable[[_Arrays], Block]]:
        """The two halves of making a block: the Polars half and the NumPy half."""
        features = self.features
        weights = self.weights
        upstream = self.upstream
        as_seen = self._preparer(self._batch_rows())
        originals = self.inputs if inputs else None
        scale = 1.0 if weights is None else self.require_rows(1, "a fit").weight_scale

        def read(raw: pl.DataFrame, number: int) -> _Arrays:
            if originals is not None:
                raw = raw.rechunk()  # Once, rather than in each of the two readings below.
            frame = as_seen(raw, number)
            given = None
            if originals is not None:
                given = originals.read(raw if upstream is None else upstream.clean(raw))
            return features.read(frame), read_weights(frame, weights), number, given

        def build(arrays: _Arrays) -> Block:
            columns, weights, number, given = arrays
            block = to_block(columns, features.names, None if weights is None else weights * scale)
            if given is not None and block.kept is not None:
                given = keep_rows(np.array(given), block.kept)
            return replace(block, number=number, inputs=given)

        return read, build
