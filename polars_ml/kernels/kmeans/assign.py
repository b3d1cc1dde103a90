"""Assign rows to their nearest centres, exactly, reading the columns where they lie.

The squared distance is the sum of `((x - centre) * factor) ** 2`, taken in float64 and in order,
and a tie goes to the first centre. Columns are passed by address, as in `tall`.
"""

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.kmeans.screen import (
    ROUNDING_RATIO,
    SINGLE_LANES,
    bit_count,
    lowest_bit,
    narrow_into,
    not_above,
    screen,
)
from polars_ml.kernels.kmeans.tally import COUNT, DISTANCE, INERTIA, PULL, WEIGHT, Labels, Singles
from polars_ml.kernels.tall import pointer_at

_TILES = 8  # Read at a time: enough of each column for the prefetcher to follow.
_STRIP = _TILES * SINGLE_LANES
_DENSE = 24  # With more rows of a tile due, reading them all costs less than picking them out.


@kernel
def settle(
    addresses: Indices,
    rows: Labels,
    proposed: Labels,
    weights: Vector,
    centres: Matrix,
    factor: Vector,
    labels: Labels,
    tally: Matrix,
    squares: Vector,
) -> int:
    """Give the listed rows their proposed labels, or where that is -1 their nearest centres.

    A row whose label changes, from -1 or another, moves within tally (k, PULL + d) and has its
    squared distance written. weights, tally and squares may be empty. Returns the count of ties.
    """
    k, d = centres.shape
    x = np.empty(d)
    ties = 0
    for at in range(len(rows)):
        i = np.uint32(rows[at])
        for j in range(d):
            x[j] = pointer_at(addresses[j])[i]
        old, new, least, tied = labels[i], proposed[at], np.inf, False
        for c in range(0 if new < 0 else new, k if new < 0 else new + 1):
            square = 0.0
            for j in range(d):
                gap = (x[j] - centres[c, j]) * factor[j]
                square += gap * gap
            tied = square == least or (tied and square > least)
            if square < least or new < 0:
                new, least = c, square
        ties += tied
        if new == old:
            continue
        labels[i] = new
        if len(squares):
            squares[i] = least
        if len(tally):
            w = weights[i] if len(weights) else 1.0
            joined = np.uint32(new)
            tally[joined, COUNT] += 1.0
            tally[joined, WEIGHT] += w
            tally[joined, INERTIA] += w * least
            tally[joined, DISTANCE] += w * least**0.5
            for j in range(d):
                tally[joined, PULL + j] += w * (x[j] - centres[joined, j])
            if old >= 0:
                tally[old, COUNT] -= 1.0
                tally[old, WEIGHT] -= w
                square = 0.0
                for j in range(d):
                    gap = x[j] - centres[old, j]
                    tally[old, PULL + j] -= w * gap
                    square += (gap * factor[j]) * (gap * factor[j])
                tally[old, INERTIA] -= w * square
    return ties


@kernel
def screen_and_settle(
    addresses: Indices,
    n: int,
    weights: Vector,
    centres: Matrix,
    factor: Vector,
    labels: Labels,
    tally: Matrix,
    squares: Vector,
    expiry: Singles,
    drift: float,
) -> int:
    """Do as `settle` would for n rows, sparing it all that float32 or an earlier pass can prove.

    drift is how much nearer any row's second centre can have come, relative to its first, since
    the first pass (after Hamerly 2010). A row is skipped until that reaches its expiry (n).
    expiry may be empty.
    """
    k, d = centres.shape
    widest = 1e-150
    for c in range(k):
        for j in range(d):
            widest = max(widest, abs(centres[c, j] - centres[0, j]) * factor[j])
    scale = np.empty(d)
    rough = np.empty((k, d), np.float32)
    for j in range(d):
        scale[j] = factor[j] / widest if k > 1 else 0.0
        for c in range(k):
            rough[c, j] = (centres[c, j] - centres[0, j]) * scale[j]
    # The screen's sum rounds d times, and its keys lose the bits that number the centres.
    ratio = 1.0 + ROUNDING_RATIO + (d + 4 * k) * 2.0**-22
    wide, margin = np.float32(ratio), np.float32(2.0**-20 * d**0.5)

    tiles = np.zeros((_TILES, d, SINGLE_LANES), np.float32)
    two_squares = np.empty((2, SINGLE_LANES), np.float32)
    found = np.empty((2, SINGLE_LANES), np.int32)
    lasts = np.empty(SINGLE_LANES, np.float32)
    listed = np.empty(_STRIP, np.int32)
    before = np.zeros(_STRIP, np.int32)
    unsettled, proposed = np.empty(_STRIP, np.int32), np.empty(_STRIP, np.int32)
    ties = start = 0
    while start < n:
        m, start = _list_expired(expiry, drift, start, n, listed)
        _fill_tiles(addresses, listed, m, centres[0], scale, tiles)
        for at in range(m):
            before[at] = labels[np.uint32(listed[at])]
        count = 0
        for first in range(0, m, SINGLE_LANES):
            size = min(m - first, SINGLE_LANES)
            tile = tiles[first // SINGLE_LANES]
            changes, doubts = screen(tile, rough, ratio, before, first, found, two_squares)
            flags = changes | doubts
            while flags and lowest_bit(flags) < size:
                lane = lowest_bit(flags)
                flags &= flags - 1
                unsettled[count] = listed[first + lane]
                proposed[count] = -1 if doubts >> lane & 1 else found[0, lane]
                count += 1
            if len(expiry):
                for lane in range(SINGLE_LANES):
                    lead = np.sqrt(two_squares[1, lane]) - np.sqrt(two_squares[0, lane]) * wide
                    lasts[lane] = (drift + (lead - margin) * widest) * (1 / ratio)
                for lane in range(size):
                    expiry[np.uint32(listed[np.uint32(first + lane)])] = lasts[lane]
        ties += settle(
            addresses, unsettled[:count], proposed, weights, centres, factor, labels, tally, squares
        )
    return ties


@kernel(no_cpython_wrapper=True)
def _list_expired(
    expiry: Singles, drift: float, start: int, n: int, listed: Labels
) -> tuple[int, int]:
    """List at most a strip of rows from start on. Returns their count, and where to go on."""
    m = 0
    limit = np.float32(drift * (1 + 2.0**-22) + 1e-37)
    while start < n and m <= _STRIP - SINGLE_LANES:
        size = min(n - start, SINGLE_LANES)
        flags = -1
        if len(expiry) and size == SINGLE_LANES:
            flags = not_above(expiry, start, limit)
        if bit_count(flags) > _DENSE:
            for lane in range(size):
                listed[np.uint32(m + lane)] = start + lane
            m += size
        else:
            while flags:
                listed[np.uint32(m)] = start + lowest_bit(flags)
                flags &= flags - 1
                m += 1
        start += size
    return m, start


@kernel(no_cpython_wrapper=True)
def _fill_tiles(
    addresses: Indices, listed: Labels, m: int, origin: Vector, scale: Vector, tiles: Singles
) -> None:
    """Write the first m listed rows, as `(x - origin) * scale`, to tiles (t, d, lanes)."""
    for j in range(len(addresses)):
        column, shift, times = pointer_at(addresses[j]), origin[j], scale[j]
        for first in range(0, m, SINGLE_LANES):
            size, t = min(m - first, SINGLE_LANES), np.uint32(first // SINGLE_LANES)
            row = listed[np.uint32(first)]
            if size == SINGLE_LANES and listed[np.uint32(first + size - 1)] == row + size - 1:
                narrow_into(
                    tiles, (t * len(addresses) + j) * SINGLE_LANES, column, row, shift, times
                )
            else:
                for lane in range(size):
                    i = np.uint32(listed[np.uint32(first + lane)])
                    tiles[t, j, lane] = (column[i] - shift) * times
