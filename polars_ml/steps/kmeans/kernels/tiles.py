"""Sets of rows laid out for the kernels of `moves`, and solutions to run those kernels on."""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.screen import DOUBLE_LANES
from polars_ml.steps.kmeans.kernels.moves import (
    GAIN,
    INERTIA,
    TRIALS,
    add_centres,
    descend,
    merge_centres,
)
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.threads import stop_if_cancelled

TOL = 1e-4  # A descent ends when a sweep gains less than this share of the inertia.
_SAME = 1e-7  # Solutions this close in inertia count as one.
_CALL_MAX_WORK = 1 << 33  # About a quarter of a second, so that Ctrl-C is not kept waiting.


class Population(NamedTuple):
    """Solutions, in the coordinates of their tiles."""

    centres: Matrix  # (s, k, d)
    sets: Indices  # (s): the set of rows that each is for.
    masses: Matrix  # (s, k)
    outcomes: Matrix  # (s, 3), with the columns of `moves`.

    @classmethod
    def blank(cls, count: int, k: int, d: int, sets: Indices | None = None) -> "Population":
        """Solutions that are still to be filled in."""
        sets = np.zeros(count, np.int64) if sets is None else sets
        return cls(np.empty((count, k, d)), sets, np.empty((count, k)), np.zeros((count, 3)))

    @property
    def inertia(self) -> Vector:
        """Each solution's inertia."""
        return self.outcomes[:, INERTIA]

    def pick(self, which: Indices | slice) -> "Population":
        """Some of the solutions. A slice shares their memory."""
        return Population._make(array[which] for array in self)

    def joined(self, other: "Population") -> "Population":
        """The solutions of both."""
        return Population._make(map(np.concatenate, zip(self, other, strict=True)))

    def fittest(self, count: int) -> "Population":
        """The best distinct solutions, best first."""
        order = self.inertia.argsort(kind="stable")
        inertia = self.inertia[order]
        distinct = np.concatenate([[True], inertia[1:] > inertia[:-1] * (1 + _SAME)])
        return self.pick(order[distinct][:count])

    def merge_into(self, fewer: "Population") -> None:
        """Merge clusters until these solutions fit into those."""
        size = self.centres.shape[1]
        k = fewer.centres.shape[1]
        merge_centres(self.centres, self.masses, k, np.zeros(size, np.int32), np.empty(size))
        fewer.centres[:] = self.centres[:, :k]


class Tiles:
    """Sets of consecutive rows as `(x - origin) * factor`, each filled up to whole tiles.

    A set's origin is the median of five of its rows: unlike the mean, no outlier draws it away.
    """

    def __init__(self, span: Span, starts: Indices, sizes: Indices, factors: Matrix) -> None:
        d = factors.shape[1]
        five = span.take((starts[:, None] + np.arange(5) * sizes[:, None] // 5).ravel())
        self._origins = np.sort(five.reshape(d, -1, 5))[..., 2].T.astype(np.float64)
        self._factors = rounded(factors)
        padded = -(-sizes // DOUBLE_LANES) * DOUBLE_LANES
        firsts = padded.cumsum() - padded
        self._extents = np.column_stack([firsts, firsts + sizes])
        places = np.arange(padded.sum()) + (starts - firsts).repeat(padded)
        lasts = (starts + sizes - 1).repeat(padded)
        self._is_row = places <= lasts
        np.minimum(places, lasts, out=places)
        values = span.take(places).astype(np.float64, copy=False)
        tiles = values.reshape(d, -1, DOUBLE_LANES).transpose(1, 0, 2).copy()
        del values
        tiles -= self._origins.repeat(padded // DOUBLE_LANES, axis=0)[..., None]
        tiles *= self._factors.repeat(padded // DOUBLE_LANES, axis=0)[..., None]
        rows = np.ascontiguousarray(tiles.transpose(0, 2, 1)).reshape(-1, d)
        self._data = tiles, rows, span.weights_of(places) * self._is_row
        self._work_per_centre = int(sizes.max()) * (d + 4)

    @classmethod
    def of(cls, span: Span, factor: Vector) -> "Tiles":
        """All the rows, as one set."""
        return cls(span, np.zeros(1, np.int64), np.array([span.n]), factor[None])

    def to_rows(self, centres: Matrix) -> Matrix:
        """Centres for the first set, in the rows' own units."""
        factor = self._factors[0]
        unscaled: Matrix = centres / np.where(factor > 0, factor, 1.0) + self._origins[0]
        return unscaled

    def extend(self, some: Population, given: int, draws: Matrix, greedy: bool) -> None:
        """Fill in the centres after the first `given`."""
        _, k, d = some.centres.shape
        lines = TRIALS + 1
        tiles, rows, _ = self._data
        room = np.empty((lines, len(rows))), np.empty((lines, len(tiles) + 1))
        step = max(8, _CALL_MAX_WORK // (4 * TRIALS * self._work_per_centre))
        while given < k:
            stop_if_cancelled()
            # Each call measures the centres so far anew, so the calls grow with them.
            wanted = min(given + max(step, given // 8), k)
            add_centres(
                *self._data, self._extents[some.sets], some.centres, given, wanted,
                draws, greedy, *room, np.zeros((1, lines, d)), *_room_to_screen(),
            )  # fmt: skip
            given = wanted

    def descend(self, some: Population, sweeps: int, *, fully: bool = False) -> Labels:
        """Descend in place, `fully` until no row can move. Returns each set's last labels."""
        tol = 0.0 if fully else TOL
        step = max(1, _CALL_MAX_WORK // (some.centres.shape[1] * self._work_per_centre))
        labels = np.empty(len(self._is_row), np.int32)
        while True:
            stop_if_cancelled()
            some.masses[:] = 0.0
            descend(
                *self._data, self._extents[some.sets], some.centres, min(sweeps, step), tol,
                np.inf if fully else 4.0, some.masses, some.outcomes, labels,
                np.zeros(some.centres.shape), *_room_to_screen(),
            )  # fmt: skip
            sweeps -= step
            if sweeps <= 0 or (some.outcomes[:, GAIN] <= tol * some.inertia).all():
                return labels[self._is_row] if fully else labels[:0]


def _room_to_screen() -> tuple[Labels, Matrix]:
    return np.empty((2, DOUBLE_LANES), np.int32), np.empty((2, DOUBLE_LANES))


def rounded(factor: Vector) -> Vector:
    """The factors, cut so short that a deviation's last digits never choose between optima."""
    return (factor.view(np.int64) + (1 << 27) & -(1 << 28)).view(np.float64)
