"""Lloyd's iterations (1982): assign every row, move every centre to its rows' mean, and repeat."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.progress import Progress
from polars_ml.steps.kmeans.kernels.rows import FitRows, Span
from polars_ml.steps.kmeans.kernels.sums import ClusterSums
from polars_ml.threads import stop_if_cancelled

_LEAP = 0.999  # After such a gain, sums carried over from before would have lost their digits.
_OVERSHOOT = 0.7
_CREEP = 1e-6  # With a smaller gain, few rows still move, and plain steps settle sooner.
_ROUNDING = 1e-20  # A smaller share of the inertia is no gain: no row has moved.


@dataclass(frozen=True)
class LloydRun:
    """Where the iterations went."""

    path: list[Matrix]  # The centres (k, d), from the start on.
    sums: ClusterSums  # About the last of them.
    gain: float  # The share of the inertia that one more move of the centres would save.

    @property
    def centres(self) -> Matrix:
        """The last centres."""
        return self.path[-1]

    def converged(self, tol: float) -> bool:
        """Whether one more move would save no more than this share."""
        return self.gain <= max(tol, _ROUNDING)


def lloyd(
    rows: FitRows,
    centres: Matrix,
    max_iter: int,
    tol: float,
    sums: ClusterSums | None = None,
    *,
    refill: bool = True,
    overshoot: bool = False,
    last_move: bool = False,
) -> LloydRun:
    """Iterate until moving the centres saves at most `tol` of the inertia.

    With `last_move` they make that move too. sums are those of the start, if known. No cluster
    ends empty, unless `refill` is off, as it is for a sample that may lack rare values. With
    `overshoot` the centres move past their means while they creep, which saves iterations
    (over-relaxation). Any step under twice the way to the mean still lowers the inertia.
    """
    path = [centres]
    moves = 0
    settled = False
    with Progress("KMeans") as progress:
        while True:
            stop_if_cancelled()
            sums = rows.assign(centres) if sums is None else sums
            means = centres + sums.shifts()
            steps = (means - centres) * rows.factor
            saving = float(np.vdot(steps * sums.weights[:, None], steps))
            gain = saving / max(sums.inertia, saving) if saving > 0 else 0.0
            small = gain <= max(tol, _ROUNDING)
            if refill and not sums.counts.all():
                means = _refill_empty(rows, centres, sums)
                small = False
                rows.forget()
            elif moves >= max_iter or not gain or (small and (settled or not last_move)):
                return LloydRun(path, sums, gain)
            elif gain > _LEAP:
                rows.forget()
            elif overshoot and moves > 1 and gain > max(tol, _CREEP) and moves < max_iter - 2:
                means += (means - centres) * _OVERSHOOT
            if small and gain <= _ROUNDING:
                path.pop()
            centres = means
            sums = None
            moves += 1
            settled = small
            path.append(centres)
            progress.advance()


def _refill_empty(rows: FitRows, centres: Matrix, sums: ClusterSums) -> Matrix:
    """The next centres, once each empty cluster has taken one of the worst-served rows."""
    empty = np.flatnonzero(sums.counts == 0)
    find = partial(_farthest, centres, rows.factor, len(empty))
    far = rows.reduce(find, lambda a, b: _top(np.concatenate([a, b]), len(empty)))
    if not len(far):
        distinct = len(centres) - len(empty)
        raise TooFewRowsError(
            f"{len(centres):,} clusters need as many distinct rows, but the data has only "
            f"{distinct:,}",
            "ask for fewer clusters.",
        )
    values = sums.values.copy()
    for _, label, weight, *row in far:
        own = int(label)
        values[own] -= ClusterSums.of_row(np.array(row) - centres[own], weight)
    means = centres + ClusterSums(values).shifts()
    means[empty[: len(far)]] = far[:, 3:]
    return means


def _farthest(centres: Matrix, factor: Vector, count: int, span: Span) -> Matrix:
    """The rows farthest from their centres, as squared distance, label, weight and values."""
    labels, squares, _ = span.measure(centres, factor)
    at = np.argsort(-squares, kind="stable")[:count]
    at = at[squares[at] > 0]
    return np.column_stack([squares[at], labels[at], span.weights_of(at), span.take(at).T])


def _top(far: Matrix, count: int) -> Matrix:
    return far[np.argsort(-far[:, 0], kind="stable")[:count]]
