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
            chain = Chain(steps[self._applied :])
            rows = _BATCH_MULTIPLE * batch_rows(chain.inputs.width)
            # Behind `Encode` most columns are new, so overwriting the others would save little.
            if self._frame.height <= rows or Chain(steps).dummies or not chain.row_wise:
                self._arrays = {}  # The new frame may hold views of them, under any name.
                self._frame = chain.apply(self._frame)
            else:
                self._frame = self._rewritten(chain, rows)
            self._applied = len(steps)
        return self._frame

    def _rewritten(self, chain: Chain, rows: int) -> pl.DataFrame:
        """The frame after the chain, which is applied to so many rows at a time."""
        frame = self._frame
        parts: dict[str, list[pl.Series]] = defaultdict(list)
        for number, batch in enumerate(map(chain.apply, slices(frame, rows))):
            own = slice(number * rows, (number + 1) * rows)
            addresses = {array[own].ctypes.data for array in self._arrays.values()}
            floats = {}
            for name in chain.written.intersection(batch.columns):
                series = batch.get_column(name)
                if series.dtype == pl.Float64:
                    values = series.to_numpy()
                    # A step may have handed on one of the arrays that are about to be overwritten.
                    floats[name] = values.copy() if values.ctypes.data in addresses else values
                else:
                    parts[name].append(series.rechunk())
            # One block for all new columns, since huge pages make it twice as quick to fill.
            added = [name for name in floats if name not in self._arrays]
            self._arrays.update(zip(added, np.empty((len(added), frame.height)), strict=True))
            for name, values in floats.items():
                self._arrays[name][own] = values
        self._arrays = {name: x for name, x in self._arrays.items() if name in batch}
        new = {name: pl.concat(pieces) for name, pieces in parts.items()}
        new |= {name: pl.Series(name, self._arrays[name]) for name in floats}
        return frame_of(new[name] if name in new else frame[name] for name in batch.columns)
