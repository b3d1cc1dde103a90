"""Lloyd's iterations: assign every row, move every centre to its rows' mean, and repeat."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.progress import Progress
from polars_ml.steps.kmeans.kernels.rows import Rows, Span
from polars_ml.steps.kmeans.kernels.tally import Tally
from polars_ml.threads import stop_if_cancelled

_LEAP = 0.999  # After such a gain, sums carried over from before would have lost their digits.
_ROUNDING = 1e-20  # A smaller share of the inertia is no gain: no row has moved.


@dataclass(frozen=True)
class Run:
    """Where the iterations went."""

    path: list[Matrix]  # The centres (k, d), from the start on.
    tally: Tally  # About the last of them.
    gain: float  # The share of the inertia that one more move of the centres would save.

    @property
    def centres(self) -> Matrix:
        """The last centres."""
        return self.path[-1]

    def converged(self, tol: float) -> bool:
        """Whether one more move would save no more than this share."""
        return self.gain <= max(tol, _ROUNDING)


def lloyd(
    rows: Rows,
    centres: Matrix,
    max_iter: int,
    tol: float,
    tally: Tally | None = None,
    *,
    refill: bool = True,
) -> Run:
    """Iterate until moving the centres saves at most `tol` of the inertia.

    Rows in memory get that last move too. tally is that of the start, if it is known. No cluster
    ends empty, unless `refill` is off, as it is for a sample that may lack rare values.
    """
    path, moves, settled = [centres], 0, False
    with Progress("KMeans") as progress:
        while True:
            stop_if_cancelled()
            tally = rows.tally(centres) if tally is None else tally
            means = centres + tally.shifts()
            steps = (means - centres) * rows.factor
            saving = float(np.vdot(steps * tally.weights[:, None], steps))
            gain = saving / max(tally.inertia, saving) if saving > 0 else 0.0
            small = gain <= max(tol, _ROUNDING)
            if refill and not tally.counts.all():
                means, small = _refill_empty(rows, centres, tally), False
                rows.forget()
            elif moves >= max_iter or not gain or (small and (settled or not rows.CHEAP)):
                return Run(path, tally, gain)
            elif gain > _LEAP:
                rows.forget()
            if small and gain <= _ROUNDING:
                path.pop()
            centres, tally, moves, settled = means, None, moves + 1, small
            path.append(centres)
            progress.advance()


def _refill_empty(rows: Rows, centres: Matrix, tally: Tally) -> Matrix:
    """The next centres, once each empty cluster has taken one of the worst-served rows."""
    empty = np.flatnonzero(tally.counts == 0)
    find = partial(_farthest, centres, rows.factor, len(empty))
    far = rows.reduce(find, lambda a, b: _top(np.concatenate([a, b]), len(empty)))
    if not len(far):
        distinct = len(centres) - len(empty)
        raise TooFewRowsError(
            f"{len(centres):,} clusters need as many distinct rows, but the data has only "
            f"{distinct:,}",
            "ask for fewer clusters.",
        )
    sums = tally.sums.copy()
    for _, label, weight, *row in far:
        own = int(label)
        sums[own] -= Tally.of_row(np.array(row) - centres[own], weight)
    means = centres + Tally(sums).shifts()
    means[empty[: len(far)]] = far[:, 3:]
    return means


def _farthest(centres: Matrix, factor: Vector, count: int, span: Span) -> Matrix:
    """The rows farthest from their centres, as squared distance, label, weight and values."""
    labels, squares = span.nearest(centres, factor)
    at = np.argsort(-squares, kind="stable")[:count]
    at = at[squares[at] > 0]
    return np.column_stack([squares[at], labels[at], span.weights_of(at), span.take(at).T])


def _top(far: Matrix, count: int) -> Matrix:
    return far[np.argsort(-far[:, 0], kind="stable")[:count]]
