"""The cross-products of one-hot columns, from the level of each row: they are never built."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Labels, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.numerics.moments import Spread


def with_one_hot(
    spread: Spread,
    numbers: list[Vector],
    groups: Labels,
    weights: Vector | None,
    levels: list[NDArray[Any]],
    n_levels: list[int],
) -> Spread:
    """The stacked spread (k, d) of the numbers, followed by a 0/1 column for every level.

    The last of the numbers is in every row that has a group. The others' group is -1.
    """
    if not levels:
        return spread
    k, d = spread.count.shape
    ends = d + np.cumsum(n_levels)
    spans = [slice(end - size, end) for end, size in zip(ends, n_levels, strict=True)]
    padding = ((0, 0), (0, ends[-1] - d))
    count, weight = (np.pad(x, padding, "edge") for x in (spread.count, spread.weight))
    origin, offset, squares = (
        np.pad(x, padding) for x in (spread.origin, spread.offset, spread.squares)
    )
    cross = np.pad(np.asarray(spread.cross), (*padding, padding[1]))
    cells = [groups * size + own for own, size in zip(levels, n_levels, strict=True)]
    for own, size, span in zip(cells, n_levels, spans, strict=True):
        within = grouped_spread(numbers, own, k * size, weights).take(
            np.arange(k * size).reshape(k, size)
        )
        sizes = within.weight[..., -1]
        # A true division, so that a level that every row has gets exactly 1, and no variance.
        offset[:, span] = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-300)
        squares[:, span] = sizes * (1 - offset[:, span])
        gaps = (within.origin - spread.origin[:, None]) + (within.offset - spread.offset[:, None])
        cross[:, span, :d] = sizes[..., None] * gaps
        cross[:, span, span] = sizes[..., None] * (np.eye(size) - offset[:, None, span])
    for a, b in combinations(range(len(levels)), 2):
        shape = (k + 1, n_levels[a], n_levels[b])  # The first holds the rows without a group.
        pairs = (cells[a] + n_levels[a]) * n_levels[b] + levels[b]
        both = np.bincount(pairs, weights, np.prod(shape)).reshape(shape)[1:]
        by_chance = both.sum(axis=2, keepdims=True) * offset[:, None, spans[b]]
        cross[:, spans[b], spans[a]] = (both - by_chance).mT
    cross = np.tril(cross) + np.tril(cross, -1).mT
    return Spread(count, weight, origin, offset, squares, cross)
