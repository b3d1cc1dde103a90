"""The rows behind preparation steps, kept during a fit in memory so that each is applied once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.step import Fitted, Rewriter
from polars_ml.data.blocks import batch_rows, slices
from polars_ml.data.dataset import Dataset
from polars_ml.data.schema import frame_of
from polars_ml.data.sources import FrameSource
from polars_ml.numerics.arrays import Vector

_BATCH_MULTIPLE = 2  # Of a pass's batch. Each step of each batch costs a Polars query.


class WorkingFrame:
    """The fit's one copy of its columns. Mere rescaling is cheap enough to repeat, and needs none.

    Its Float64 columns lie in arrays of its own, with NaN for null, which later steps overwrite.
    """

    def __init__(self) -> None:
        self._start(FrameSource(pl.DataFrame()))

    def _start(self, source: FrameSource) -> None:
        self._source = source
        self._frame = source.frame
        self._arrays: dict[str, Vector] = {}
        self._applied = 0

    def offer(self, data: Dataset, before: Chain) -> None:
        """Let a step's dataset read from this frame, if that pays."""
        steps = (fitted.step for fitted in before.steps)
        is_prepared = any(isinstance(step, Rewriter) and not step.RESCALES for step in steps)
        if is_prepared and type(before) is Chain:
            data.kept_frame = partial(self._after, before.steps)

    def _after(self, steps: Sequence[Fitted], source: FrameSource) -> pl.DataFrame:
        if source is not self._source:
            self._start(source)
        if self._applied < len(steps):
            self._frame = self._rewritten(Chain(steps[self._applied :]))
            self._applied = len(steps)
        return self._frame

    def _rewritten(self, chain: Chain) -> pl.DataFrame:
        frame = self._frame
        rows = _BATCH_MULTIPLE * batch_rows(chain.inputs.width)
        if frame.height <= rows or not chain.row_wise:
            return chain.apply(frame)
        parts: dict[str, list[pl.Series]] = defaultdict(list)
        for number, batch in enumerate(map(chain.apply, slices(frame, rows))):
            floats = {}
            for name in chain.written.intersection(batch.columns):
                series = batch.get_column(name)
                if series.dtype == pl.Float64:
                    floats[name] = series.to_numpy(writable=True)  # It may be a view of an array.
                else:
                    parts[name].append(series.rechunk())
            for name, values in floats.items():
                if name not in self._arrays:
                    self._arrays[name] = np.empty(frame.height)
                self._arrays[name][number * rows : (number + 1) * rows] = values
        self._arrays = {name: x for name, x in self._arrays.items() if name in batch}
        new = {name: pl.concat(pieces) for name, pieces in parts.items()}
        new |= {name: pl.Series(name, self._arrays[name]) for name in floats}
        return frame_of(new[name] if name in new else frame[name] for name in batch.columns)
