"""Centred cross-products for each of many segments, as one stacked `Spread`."""

from collections.abc import Callable

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.moments import Spread

_PIECE_VALUES = 1 << 17


def spread_by_segment(
    take: Callable[[Indices], Matrix],
    rows: Indices,
    sizes: Indices,
    weights: Vector | None,
    width: int,
) -> Spread:
    """The spreads (S, width) of rows listed segment by segment, `sizes` (S) in each.

    `take` gives a new array (width, n) of any of the rows, a few of which are held at a time.
    """
    ends = sizes.cumsum()
    starts, filled = ends - sizes, sizes > 0
    origin, totals = np.zeros((2, len(sizes), width))
    origin[filled] = take(rows[starts[filled]]).T
    weight, cross = np.zeros(len(sizes)), np.zeros((len(sizes), width, width))
    step = max(2048, _PIECE_VALUES // width)
    for at in range(0, len(rows), step):
        piece = rows[at : at + step]
        first, last = np.clip(starts - at, 0, len(piece)), np.clip(ends - at, 0, len(piece))
        present = np.flatnonzero(last > first)
        first, last = first[present], last[present]
        deviations = take(piece)
        deviations -= origin[present].T.repeat(last - first, axis=1)
        own = np.ones(len(piece)) if weights is None else weights[piece]
        weighted = deviations if weights is None else deviations * own
        weight[present] += np.add.reduceat(own, first)
        totals[present] += np.add.reduceat(weighted, first, axis=1).T
        for segment, start, end in zip(
            present.tolist(), first.tolist(), last.tolist(), strict=True
        ):
            cross[segment] += weighted[:, start:end] @ deviations[:, start:end].T
    offset = totals / np.where(filled, weight, 1.0)[:, None]
    cross -= totals[:, :, None] * offset[:, None, :]
    count, weight = (np.repeat(each[:, None], width, axis=1) for each in (sizes * 1.0, weight))
    squares = np.maximum(cross.diagonal(axis1=1, axis2=2), 0)
    return Spread(count, weight, origin, offset, squares, cross)


def placed(spread: Spread, segments: Indices, columns: Indices, shape: tuple[int, int]) -> Spread:
    """A stacked spread within a larger one, whose other segments are empty and columns 0."""
    if spread.count.shape == shape or spread.cross is None:
        return spread
    count, weight, origin, offset, squares = np.zeros((5, *shape))
    count[segments], weight[segments] = spread.count[:, :1], spread.weight[:, :1]
    cells = np.ix_(segments, columns)
    origin[cells], offset[cells], squares[cells] = spread.origin, spread.offset, spread.squares
    cross = np.zeros((*shape, shape[1]))
    cross[np.ix_(segments, columns, columns)] = spread.cross
    return Spread(count, weight, origin, offset, squares, cross)
