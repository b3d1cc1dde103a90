"""Blocks: the usable rows of a batch, as one column-major array."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.features import Features, as_floats
from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import ColumnViews, Mask, Matrix, Vector
from polars_ml.progress import track
from polars_ml.threads import parallel_map

ALL_ROWS = (1 << 32) - 1  # As a batch size.
_BATCH_VALUES = 1 << 20
_BATCH_MIN_ROWS = 2048


@dataclass(frozen=True)
class Block:
    """The rows of one batch that have every feature and a positive weight. It may have none."""

    values: Matrix  # (d, n), finite and C-contiguous. It is a copy, free to be overwritten.
    weights: Vector | None = None  # (n), with mean 1 over the whole fit.
    kept: Mask | None = None  # Which of the batch's rows these are; None for all of them.
    number: int = 0  # Differs between the batches of one pass, to seed random draws.
    inputs: ColumnViews | None = None  # On request, the same rows of the model's inputs.


def batch_rows(n_features: int, *, lean: bool = False) -> int:
    """The rows in a batch. Cutting by position keeps results free of chunking and threads.

    `lean` is for a pass that has no cost for each column, or pair of columns, of each batch.
    """
    rows = _BATCH_VALUES // max(n_features, 8)
    if lean:
        return max(rows, 1)
    # Each column of each batch costs some Python, so wide batches may be four times as large.
    return max(rows, min(4 * rows, 4 * _BATCH_MIN_ROWS), _BATCH_MIN_ROWS)


def scoring_rows(n_rows: int, n_features: int) -> int:
    """The rows in a batch to score. A little more than one batch is not worth starting threads."""
    rows = batch_rows(n_features)
    return max(rows, n_rows) if n_rows < 1.5 * rows else rows


def even_rows(n_rows: int, most: int) -> int:
    """The rows in each of an even number of equal batches, so that threads finish together."""
    return most if n_rows <= most else ceil(n_rows / (2 * ceil(n_rows / (2 * most))))


def slices(frame: pl.DataFrame, rows: int) -> Iterator[pl.DataFrame]:
    """Cut a frame into batches. A frame without rows is one empty batch."""
    if frame.height <= rows:
        yield frame
    else:
        yield from (frame.slice(start, rows) for start in range(0, frame.height, rows))


def read_weights(frame: pl.DataFrame, name: str | None) -> Vector | None:
    """A copy of the weights, with 0 where they are missing."""
    if name is None:
        return None
    weights = as_floats(frame.get_column(name))
    invalid = (weights < 0) | (weights == np.inf)
    if invalid.any():
        raise InputError(
            f"weights column {name!r} holds {weights[invalid.argmax()]:g}",
            "weights must be finite and not negative. A weight of 0 leaves a row out of the fit.",
        )
    return np.fmax(weights, 0.0)


def refuse_infinity(columns: ColumnViews, names: Sequence[str]) -> None:
    """Raise if any of the columns holds infinity."""
    infinite = [name for name, x in zip(names, columns, strict=True) if np.isinf(x).any()]
    if infinite:
        raise InputError(
            f"column {quoted(infinite)} holds infinity",
            "look for a division by zero, or make it missing with "
            '`replace([float("inf"), float("-inf")], None)`.',
        )


def complete_rows(values: Matrix, names: Sequence[str]) -> Mask | None:
    """Which rows of a (d, n) array miss no value; None if all. Infinity is an error."""
    finite = np.isfinite(values)
    if finite.all():
        return None
    if np.isinf(values).any():
        refuse_infinity(values, names)
    return np.asarray(finite.all(axis=0))


def to_block(columns: ColumnViews, names: Sequence[str], weights: Vector | None = None) -> Block:
    """Copy out the rows that miss no value and whose weight is not 0."""
    values = np.array(columns)
    kept = complete_rows(values, names)
    if weights is not None and not weights.all():
        kept = weights > 0 if kept is None else kept & (weights > 0)
    if kept is None:
        return Block(values, weights)
    return Block(keep_rows(values, kept), None if weights is None else weights[kept], kept)


def keep_rows(values: Matrix, kept: Mask | None) -> Matrix:
    """The kept rows of a (d, n) array."""
    return values if kept is None else values.take(np.flatnonzero(kept), axis=1, mode="clip")


def spread_out(series: pl.Series, kept: Mask | None) -> pl.Series:
    """Put results for the kept rows back among all rows, with null for the others."""
    if kept is None:
        return series
    positions = pl.Series(np.cumsum(kept, dtype=np.int64) - 1).set(pl.Series(~kept), None)
    return series.gather(positions)


def score_rows(
    frame: pl.DataFrame,
    features: Features,
    score: Callable[[Matrix], Sequence[NDArray[Any]]],
    outputs: Mapping[str, pl.DataType],
    label: str = "transform",
) -> list[pl.Series]:
    """Compute output columns from the features, in parallel; null where a feature is missing.

    `score` takes the `values` of a block that has rows, and returns one array per output.
    """

    def score_batch(columns: ColumnViews) -> tuple[Sequence[NDArray[Any]], Mask | None]:
        block = to_block(columns, features.names)
        empty = [np.empty(0)] * len(outputs)
        return score(block.values) if block.values.shape[1] else empty, block.kept

    rows = scoring_rows(frame.height, len(features.names))
    batches = map(features.read, slices(features.select(frame), rows))
    parts = [
        [
            spread_out(pl.Series(name, array).cast(dtype), kept)
            for (name, dtype), array in zip(outputs.items(), arrays, strict=True)
        ]
        for arrays, kept in track(parallel_map(score_batch, batches), label, -(-len(frame) // rows))
    ]
    return [pl.concat(column, rechunk=True) for column in zip(*parts, strict=True)]
