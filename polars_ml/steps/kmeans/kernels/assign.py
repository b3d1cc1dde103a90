"""Assign many rows as `exact` would, sparing it all that float32 or an earlier pass can prove."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import SINGLES, bit_count, load, not_above, splat
from polars_ml.numerics.strided import SIZE, STRIDE, column_of, fetch, value_at
from polars_ml.steps.kmeans.kernels.exact import label_rows, tally_rows
from polars_ml.steps.kmeans.kernels.screen import (
    ROUNDING_RATIO,
    SINGLE_LANES,
    narrow_into,
    screen,
)

_STRIP = 16 * SINGLE_LANES  # Rows listed at a time.
_AHEAD = SINGLE_LANES
_DENSE = 24  # With more rows of a tile due, reading them all costs less than picking them out.


@kernel
def assign(
    layout: Indices,
    n: int,
    weights: Vector,
    centres: Matrix,
    factor: Vector,
    labels: Labels,
    fresh: bool,
    sums: Matrix,
    squares: Vector,
    expiry: Singles,
    drift: float,
) -> tuple[int, int]:
    """Label n rows. Returns how many were tied, and how many were looked at.

    If fresh, all rows are added to sums and get their squared distances. Otherwise labels holds
    an earlier pass's, and sums gets the changes. drift bounds how far any row's lead over its
    second centre has shrunk since the fresh pass, and a row is skipped until that reaches its
    expiry (after Hamerly 2010). weights, sums, squares and expiry may be empty.
    """
    k, d = centres.shape
    scale, rough = np.empty(d), np.empty((k, d), np.float32)
    unit = _narrow_centres(centres, factor, scale, rough)
    # The screen's sum rounds d times, and its keys lose the bits that number the centres.
    ratio = 1.0 + ROUNDING_RATIO + (d + 4 * k) * 2.0**-22
    wide, margin = np.float32(ratio), np.float32(2.0**-20 * np.sqrt(d))

    tile, origin = np.empty((1, d, SINGLE_LANES), np.float32), centres[0]
    two_squares = np.empty((2, SINGLE_LANES), np.float32)
    found = np.empty((2, SINGLE_LANES), np.int32)
    places, clusters = np.empty((3, _STRIP), np.uint32), np.empty((3, _STRIP), np.int32)
    listed, doubtful, moved = places[0], places[1], places[2]
    before, left, joined = clusters[0], clusters[1], clusters[2]
    lasts, scratch = np.empty(_STRIP, np.float32), np.empty(_STRIP)
    ties = seen = start = 0
    while start < n:
        m, stop = _list_due(expiry[: 0 if fresh else n], drift, start, n, listed)
        for at in range(0 if fresh else m):
            before[at] = labels[listed[at]]
        n_moved = n_doubtful = 0
        for first in range(0, m, SINGLE_LANES):
            size = m - first if m - first < SINGLE_LANES else SINGLE_LANES
            _fill_tile(layout, listed, first, m, origin, scale, tile)
            changes, doubts = screen(tile, 0, rough, 0, k, ratio, before, first, found, two_squares)
            for lane in range(size if fresh else 0):
                labels[np.uint64(start + first + lane)] = found[0, lane]
            flags = doubts if fresh else changes | doubts
            while trailing_zeros(flags) < size:
                lane = trailing_zeros(flags)
                flags &= flags - 1
                i = listed[first + lane]
                moved[n_moved], left[n_moved], labels[i] = i, before[first + lane], found[0, lane]
                doubtful[n_doubtful] = i
                n_moved += 1
                n_doubtful += doubts >> lane & 1
            for lane in range(SINGLE_LANES if len(expiry) else 0):
                lead = np.sqrt(two_squares[1, lane]) - np.sqrt(two_squares[0, lane]) * wide
                lasts[np.uint64(first + lane)] = (drift + (lead - margin) * unit) * (1 / ratio)
        for at in range(m if len(expiry) else 0):
            expiry[listed[at]] = lasts[at]
        if n_doubtful:
            ties += label_rows(layout, doubtful[:n_doubtful], centres, factor, labels)
        if not fresh:
            count = _keep_changed(moved, left, n_moved, labels, joined)
            rows = moved[:count]
            tally_rows(layout, rows, left, -1.0, weights, centres, factor, sums, scratch)
            tally_rows(layout, rows, joined, 1.0, weights, centres, factor, sums, scratch)
        elif len(sums) or len(squares):
            out = squares[start:] if len(squares) else scratch
            rows = listed[:m]
            tally_rows(layout, rows, labels[start:], 1.0, weights, centres, factor, sums, out)
        start, seen = stop, seen + m
    return ties, seen


@kernel(no_cpython_wrapper=True)
def _narrow_centres(centres: Matrix, factor: Vector, scale: Vector, rough: Singles) -> float:
    """Fill rough with `(centres - centres[0]) * scale`, within ±1. Returns the length of that 1."""
    k, d = centres.shape
    unit = 1e-150
    for c in range(k):
        for j in range(d):
            gap = abs(centres[c, j] - centres[0, j]) * factor[j]
            unit = gap if gap > unit else unit
    for j in range(d):
        scale[j] = factor[j] / unit if k > 1 else 0.0
    for c in range(k):
        for j in range(d):
            rough[c, j] = (centres[c, j] - centres[0, j]) * scale[j]
    return unit


@kernel(no_cpython_wrapper=True)
def _list_due(expiry: Singles, drift: float, start: int, n: int, listed: Places) -> tuple[int, int]:
    """List at most a strip of rows from start on. Returns their count, and where to go on."""
    m = 0
    limit = splat(np.float32(drift * (1 + 2.0**-22) + 1e-37))
    while start < n and m <= _STRIP - SINGLE_LANES:
        size = n - start if n - start < SINGLE_LANES else SINGLE_LANES
        flags = 0 if len(expiry) and size == SINGLE_LANES else -1
        for at in range(0, 0 if flags else SINGLE_LANES, SINGLES):
            flags |= not_above(load(expiry, start + at), limit) << at
        if bit_count(flags) > _DENSE:
            for lane in range(size):
                listed[np.uint64(m + lane)] = start + lane
            m += size
        else:
            while flags:
                listed[np.uint64(m)] = start + trailing_zeros(flags)
                flags &= flags - 1
                m += 1
        start += size
    return m, start


@kernel(no_cpython_wrapper=True, _nrt=False)
def _fill_tile(
    layout: Indices, listed: Places, at: int, m: int, origin: Vector, scale: Vector, tile: Singles
) -> None:
    """Write a tile (1, d, lanes) of the m listed rows, from this one on, as `(x - origin) * scale`.

    Later rows are fetched meanwhile, so that waiting for memory overlaps with the screen.
    """
    size, first, row = m - at if m - at < SINGLE_LANES else SINGLE_LANES, np.uint64(at), listed[at]
    is_run = size == SINGLE_LANES and listed[at + size - 1] - row == size - 1
    later = np.uint64(at + _AHEAD if at + _AHEAD + size <= m else at)
    for j in range(len(layout)):
        column, shift, times = column_of(layout, j), origin[j], scale[j]
        if is_run and column[STRIDE] == column[SIZE]:
            narrow_into(tile, j * SINGLE_LANES, column, row, shift, times)
            continue
        for lane in range(np.uint64(size)):
            fetch(column, listed[later + lane])
            tile[0, j, lane] = (value_at(column, listed[first + lane]) - shift) * times


@kernel(no_cpython_wrapper=True)
def _keep_changed(rows: Places, left: Labels, m: int, labels: Labels, joined: Labels) -> int:
    """Cut m rows and their old labels down to those that changed, and fill in the new labels."""
    count = 0
    for at in range(m):
        rows[count], left[count], joined[count] = rows[at], left[at], labels[rows[at]]
        count += joined[count] != left[count]
    return count
