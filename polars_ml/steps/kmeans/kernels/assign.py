"""Label many rows as `exact` would, sparing it all that float32 or an earlier pass can prove.

A row's lead is how much farther its second centre is than its first. It cannot change cluster
until the centres have drifted that far (Hamerly 2010), so each row keeps the drift at which its
label expires. The kernels call no others: numba would compile each callee a second time.
"""

from functools import cached_property

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.screen import ROUNDING_RATIO, SINGLE_LANES, narrow_into, screen
from polars_ml.numerics.simd import trailing_zeros
from polars_ml.numerics.strided import SIZE, STRIDE, column_of, fetch, value_at
from polars_ml.steps.kmeans.kernels.exact import label_rows


class Labeller:
    """Labels any number of rows with their nearest of some centres (k, d)."""

    def __init__(self, centres: Matrix, factor: Vector) -> None:
        self.centres = centres
        self.factor = factor
        gaps = centres - centres[0]
        # In float32 the centres are `gaps * scale`, which lie within ±1. That 1 is `unit` long.
        widths = np.maximum(gaps.max(axis=0), -gaps.min(axis=0)) * factor
        self._unit = max(float(widths.max()), 1e-150)
        self._scale = factor / self._unit * (len(centres) > 1)
        gaps *= self._scale
        self._rounded = gaps.astype(np.float32)

    @cached_property
    def _by_feature(self) -> Matrix:
        return self.centres.T.copy()

    def exactly(self, layout: Indices, rows: Places, labels: Labels) -> int:
        """Set the listed rows' labels in float64 alone. Counts the ties."""
        room = np.empty(len(self.centres))
        return label_rows(layout, rows, self._by_feature, self.factor, labels, room)

    def screened(
        self, layout: Indices, rows: Places, labels: Labels, expiry: Singles, drift: float
    ) -> int:
        """The same by way of float32. It also sets the rows' expiry, unless that is empty."""
        k, d = self.centres.shape
        # The screen's sum rounds d times, and its keys lose the bits that number the centres.
        ratio = 1.0 + ROUNDING_RATIO + (d + 4 * k) * 2.0**-22
        # expiry = second * a - first * b + c, from the two distances less their rounding errors.
        terms = np.array([1.0, ratio, drift / self._unit - 2.0**-20 * d**0.5]) * (
            self._unit / ratio
        )
        doubtful = np.empty(len(rows), np.uint32)
        count = _screen_rows(
            layout, rows, self.centres[0], self._scale, self._rounded, ratio, terms,
            np.zeros((1, d, SINGLE_LANES), np.float32), np.empty((2, SINGLE_LANES), np.int32),
            np.empty((3, SINGLE_LANES), np.float32), labels, expiry, doubtful,
        )  # fmt: skip
        return count and self.exactly(layout, doubtful[:count], labels)


@np.errstate(over="ignore")  # A drift beyond float32 expires every label.
def due_rows(expiry: Singles, drift: float) -> Places:
    """The rows whose labels have expired. NaN counts as expired."""
    return np.flatnonzero(~(expiry > drift * (1 + 2.0**-22) + 1e-37)).astype(np.uint32)


@kernel(_nrt=False)
def _screen_rows(
    layout: Indices,
    rows: Places,
    origin: Vector,
    scale: Vector,
    rounded: Singles,
    ratio: float,
    terms: Vector,
    tile: Singles,
    found: Labels,
    squares: Singles,
    labels: Labels,
    expiry: Singles,
    doubtful: Places,
) -> int:
    """Label rows in float32, a tile at a time. Lists those in doubt, and returns their count."""
    count = 0
    for first in range(0, len(rows), SINGLE_LANES):
        size = len(rows) - first if first + SINGLE_LANES > len(rows) else SINGLE_LANES
        is_run = size == SINGLE_LANES and rows[first + size - 1] - rows[first] == size - 1
        # The next tile's rows are fetched meanwhile, so that waiting overlaps with the screen.
        now = np.uint64(first)
        later = np.uint64(first + size if first + 2 * size <= len(rows) else first)
        for j in range(len(layout)):
            column = column_of(layout, j)
            shift = origin[j]
            times = scale[j]
            if is_run and column[STRIDE] == column[SIZE] >= 4:
                narrow_into(tile, j * SINGLE_LANES, column, rows[now], shift, times)
            else:
                for lane in range(np.uint64(size)):
                    fetch(column, rows[later + lane])
                    tile[0, j, lane] = (value_at(column, rows[now + lane]) - shift) * times
        doubts = screen(tile, 0, rounded, 0, len(rounded), ratio, found, 0, found, squares)[1]
        for place in range(SINGLE_LANES):
            lead = np.sqrt(squares[1, place]) * terms[0] - np.sqrt(squares[0, place]) * terms[1]
            squares[2, place] = lead + terms[2]
        for lane in range(np.uint64(size)):
            labels[rows[now + lane]] = found[0, lane]
            if len(expiry):
                expiry[rows[now + lane]] = squares[2, lane]
        while trailing_zeros(doubts) < size:
            doubtful[count] = rows[first + trailing_zeros(doubts)]
            doubts &= doubts - 1
            count += 1
    return count
