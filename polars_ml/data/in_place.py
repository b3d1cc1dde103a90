"""A frame's features for kernels that need no Float64 copy of them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.blocks import batch_rows, complete_rows
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, block_of
from polars_ml.numerics.arrays import Mask

if TYPE_CHECKING:
    from polars_ml.numerics.strided import Strided

_NUMPY_WHOLES = (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)


def columns_in_place(frame: pl.DataFrame, features: Features) -> list[NDArray[Any]]:
    """The features, with NaN for null. Integers and Booleans without nulls keep their types."""
    columns = []
    for series in features.numbers(frame).get_columns():
        is_whole = series.dtype in _NUMPY_WHOLES and not series.has_nulls()
        columns += [series.to_numpy()] if is_whole else list(block_of(series))
    return columns


def read_in_place(frame: pl.DataFrame, features: Features) -> "Strided":
    """The features, with NaN for null. Floats in one chunk and without nulls are not copied."""
    from polars_ml.numerics.strided import Strided

    if not features.widths and pl.Float32 not in map(type, frame.dtypes):
        return Strided.of(features.read(frame))
    return Strided([block_of(series) for series in features.numbers(frame).get_columns()])


def rows_in_place(data: Dataset) -> "Strided":
    """`read_in_place` for a dataset in memory."""
    return read_in_place(data.frame(), data.features)


def complete_in_place(rows: "Strided", features: Features) -> Mask | None:
    """Which rows miss no value; None if all. Infinity is an error."""
    kept = None
    step = batch_rows(len(features.names))
    for start in range(0, rows.n, step):
        part = slice(start, start + step)
        values = [block[:, part] for block in rows.blocks]
        if not all(np.isfinite(block).all() for block in values):
            kept = np.ones(rows.n, dtype=bool) if kept is None else kept
            kept[part] = complete_rows(np.concatenate(values), features.names)
    return kept
