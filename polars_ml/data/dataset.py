"""The data as one step sees it: a source, behind the steps that were fitted before."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_ml.data import checks
from polars_ml.data.blocks import (
    ALL_ROWS,
    Block,
    batch_rows,
    keep_rows,
    read_weights,
    slices,
    to_block,
)
from polars_ml.data.features import Features, Schema, unique
from polars_ml.data.sources import FrameSource, Pass, Source
from polars_ml.numerics.arrays import ColumnViews, Vector
from polars_ml.numerics.moments import Moments
from polars_ml.threads import parallel_map

S = TypeVar("S")
X = TypeVar("X")

_Arrays: TypeAlias = tuple[ColumnViews, Vector | None, int, ColumnViews | None]


@dataclass(frozen=True)
class Upstream:
    """The steps fitted so far, as a function of raw batches."""

    apply: Callable[[pl.DataFrame], pl.DataFrame]
    reads: list[str]  # The source columns that it needs.
    writes: frozenset[str]  # The columns that it adds or rewrites.
    inputs: Features  # The model's inputs, up to and including the step being fitted.
    row_wise: bool  # If not, it must be given all the rows as one batch.


@dataclass
class Dataset:
    """What `Step.fit` reads from. The rules for input are applied here, for every step."""

    source: Source
    schema: Schema  # Of the frame that this step is given.
    features: Features
    weights: str | None = None
    roles: list[str] = field(default_factory=list)  # Its other columns, the weights included.
    label: str = "fit"
    upstream: Upstream | None = None
    guessed: bool = False  # Whether the features were chosen by default.
    cross_wanted: bool = False  # Whether the next step will reuse the cross-products.
    known: Moments | None = None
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
    def inputs(self) -> Features:
        """The model's inputs: the features themselves, unless earlier steps made them."""
        return self.features if self.upstream is None else self.upstream.inputs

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
        features, weights = self.features, self.weights
        cross = cross or self.cross_wanted
        measured = partial(checks.measured, features.names, cross)
        if whole:
            return self.accept(measured((self.whole[0], self.n_seen or 0, self.whole[1])))
        return self.accept(
            self.reduce_frames(
                lambda frame, _: (features.read(frame), len(frame), read_weights(frame, weights)),
                measured,
                Moments.merge,
                lean=not cross and 8 * len(features.columns) < len(features.names),  # Arrays.
            )
        )

    def accept(self, moments: Moments) -> Moments:
        """Check and keep the numeric features' moments, which a step may measure itself."""
        checks.refuse_no_rows(moments, self.weights)
        checks.refuse_extremes(moments, self.features.names)
        checks.refuse_lost_digits(moments, self.features, self.schema, self._peek)
        if self.guessed:
            checks.refuse_mixed_scaling(moments, self.features, self.schema, self._peek)
        self.known = moments
        return moments

    def _peek(self, column: str) -> pl.Series:
        return self.source.peek([column]).to_series().alias("values")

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
        upstream = self.upstream

        def read_raw(raw: pl.DataFrame, number: int) -> X:
            return read(raw if upstream is None else upstream.apply(raw), number)

        return self.source.reduce(self._pass(read_raw, summarize, merge, lean))

    def frame(self) -> pl.DataFrame:
        """All rows of the features and role columns, for a source in memory."""
        raw = self._raw()
        return raw if self.upstream is None else self.upstream.apply(raw)

    def block(self) -> Block:
        """All usable rows as one block, for a source in memory. This is a fit's one copy."""
        read, build = self._block_reader(inputs=False)
        raw, rows = self._raw(), self._batch_rows()
        if raw.height <= rows:
            return build(read(raw, 0))
        moments = self.moments()
        values = np.empty((len(self.features.names), moments.n_rows))
        batches = (read(batch, number) for number, batch in enumerate(slices(raw, rows)))
        if moments.n_rows == moments.n_seen:

            def copy(batch: _Arrays) -> Vector | None:
                columns, weights, number, _ = batch
                np.stack(list(columns), out=values[:, number * rows : (number + 1) * rows])
                return weights

            weights, kept = list(parallel_map(copy, batches)), None
            scale = moments.weight_scale
        else:
            weights, masks, at, scale = [], [], 0, 1.0
            for block in parallel_map(build, batches):
                n = block.values.shape[1]
                values[:, at : at + n] = block.values
                weights.append(block.weights)
                masks.append(np.ones(n, dtype=bool) if block.kept is None else block.kept)
                at += n
            kept = np.concatenate(masks)
        given = [part for part in weights if part is not None]
        return Block(values, np.concatenate(given) * scale if given else None, kept)

    def sample(self) -> Block | None:
        """The usable rows of a uniform sample that costs no pass, if the source has one.

        Their weights add up to the number of all usable rows.
        """
        n_rows = self.moments().n_rows
        raw = self.source.sample(self._source_columns())
        if raw is None:
            return None
        read, build = self._block_reader(inputs=False)
        block = build(read(raw, 0))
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
        return unique([*self.upstream.reads, *(n for n in own if n not in self.upstream.writes)])

    def _pass(
        self,
        read: Callable[[pl.DataFrame, int], X],
        summarize: Callable[[X], S],
        merge: Callable[[S, S], S],
        lean: bool = False,
    ) -> Pass[S]:
        columns, rows = self._source_columns(), self._batch_rows(lean)
        return Pass(self.label, columns, rows, read, summarize, merge)

    def _batch_rows(self, lean: bool = False) -> int:
        if self.upstream is not None and not self.upstream.row_wise:
            return ALL_ROWS
        return batch_rows(max(len(self.features.names), len(self.inputs.names)), lean=lean)

    def _block_reader(
        self, inputs: bool
    ) -> tuple[Callable[[pl.DataFrame, int], _Arrays], Callable[[_Arrays], Block]]:
        """The two halves of making a block: the Polars half and the NumPy half."""
        features, weights, upstream = self.features, self.weights, self.upstream
        originals = self.inputs if inputs else None
        scale = 1.0 if weights is None else self.require_rows(1, "a fit").weight_scale

        def read(raw: pl.DataFrame, number: int) -> _Arrays:
            if originals is not None:
                raw = raw.rechunk()  # Once, rather than in each of the two readings below.
            frame = raw if upstream is None else upstream.apply(raw)
            given = None if originals is None else originals.read(raw)
            return features.read(frame), read_weights(frame, weights), number, given

        def build(arrays: _Arrays) -> Block:
            columns, weights, number, given = arrays
            block = to_block(columns, features.names, None if weights is None else weights * scale)
            if given is not None and block.kept is not None:
                given = keep_rows(np.array(given), block.kept)
            return replace(block, number=number, inputs=given)

        return read, build
