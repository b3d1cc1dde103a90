"""Logistic regressions on many subsets of the same terms, fitted side by side."""

from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.drivers.kernels.cases import Cases
from polars_ml.steps.drivers.kernels.regression import SINGULAR, weighted_products
from polars_ml.threads import stop_if_cancelled

_BATCH = 128  # Subsets at a time.
_TILE_VALUES = 1 << 17  # On smaller tiles, threads mostly wait for the GIL.
_MOST_STEPS = 100
_LARGEST_LOGIT = 500.0


class Logit:
    """The model of all terms, fitted when made.

    It takes standardized cases, a row of ones first and a target last, which it ignores. Each has
    a weight, and the share of that weight which had the event. Both outcomes occur. `start`
    is a guess at the coefficients.
    """

    def __init__(
        self, cases: Cases, weights: NDArray[Any], rates: NDArray[Any], start: Vector | None = None
    ) -> None:
        self.cases = cases
        self._weights = weights
        self._rates = rates
        self._per_weight = 1 / weights.sum(dtype=np.float64)
        rate = np.einsum("i,i", weights, rates, dtype=np.float64) * self._per_weight
        used = np.ones((1, cases.width - 1), dtype=bool)
        self._empty = np.append(np.log(rate / (1 - rate)), np.zeros(cases.width - 2))
        self.loglik_null = float(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
        guess = self._empty if start is None else start
        coefs, loglik = self._maximize(used, guess, 1e-15)
        self.coefs: Vector = coefs[0]
        self.r2 = max(0.0, 1 - float(loglik[0]) / self.loglik_null)  # McFadden's.
        _, self._gradient, information = self._derivatives(coefs)
        self.information: Matrix = information[0]

    def is_separated(self) -> bool:
        """Whether the likelihood still rises as some coefficient grows without bound."""
        used = np.ones(self._gradient.shape, dtype=bool)
        step = _solve(self.information[None], self._gradient, used)[0]
        return any(self.cases.blocks(lambda _, values: np.abs(step @ values[:-1]).max() > 1e-3))

    def r2_of(self, subsets: Mask) -> Vector:
        """McFadden's R² for each subset (S, p) of the terms."""
        used = np.column_stack([np.ones(len(subsets), dtype=bool), subsets])
        step = int(np.clip((1 << 20) // len(self.coefs) ** 2, 1, _BATCH))
        batches = np.split(used, range(step, len(used), step))
        fit = partial(self._maximize, guess=self.coefs, tolerance=1e-8)
        fits = track(self.cases.map(fit, batches), "Logistic fits", len(batches))
        return 1 - np.concatenate([loglik for _, loglik in fits]) / self.loglik_null

    def _maximize(self, used: Mask, guess: Vector, tolerance: float) -> tuple[Matrix, Vector]:
        """Newton's method on each set (S, 1 + p) of coefficients, halving any step that loses."""
        coefs = guess * used
        best = np.tile(self._empty, (len(used), 1))
        reached = np.full(len(used), self.loglik_null)
        expected = reached.copy()
        active = np.arange(len(used))
        for number in range(_MOST_STEPS):
            loglik, gradient, information = self._derivatives(coefs[active])
            is_better = loglik >= reached[active] - 1e-13
            worse = active[~is_better]
            better = active[is_better]
            # Halving a poor first guess would never end if the empty model is the best there is.
            coefs[worse] = (coefs[worse] + best[worse]) / 2 if number else self._empty
            step = _solve(information[is_better], gradient[is_better], used[better])
            rise = (step * gradient[is_better]).sum(axis=1) / 2
            best[better] = coefs[better]
            reached[better] = loglik[is_better]
            # Counting the rise that the last step predicts saves an evaluation.
            expected[better] = np.minimum(loglik[is_better] + rise, 0.0)
            coefs[better] += step
            active = np.concatenate([worse, better[rise > tolerance * -self.loglik_null]])
            if not len(active):
                break
        return coefs, expected

    def _derivatives(self, coefs: Matrix) -> tuple[Vector, Matrix, Matrix]:
        """The log-likelihood (S), its gradient (S, 1 + p) and the information (S, 1 + p, 1 + p)."""

        def in_block(span: slice, values: Matrix) -> tuple[Vector, Matrix, Matrix]:
            total = self._weights[span] * self._per_weight
            return _derivatives(coefs, values[:-1], total, total * self._rates[span])

        return reduce(
            lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]), self.cases.blocks(in_block)
        )


def _derivatives(
    coefs: Matrix, terms: Matrix, totals: Vector, all_events: Vector
) -> tuple[Vector, Matrix, Matrix]:
    loglik = np.zeros(len(coefs))
    gradient = np.zeros(coefs.shape)
    information = np.zeros((*coefs.shape, coefs.shape[1]))
    rows = int(np.clip(_TILE_VALUES // len(coefs), 512, 16384))
    for start in range(0, len(totals), rows):
        stop_if_cancelled()
        tile = slice(start, start + rows)
        values = terms[:, tile]
        total = totals[tile]
        events = all_events[tile]
        logits = (coefs @ values).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        loglik += logits @ events
        odds = np.exp(logits, out=logits)
        against = 1 / (1 + odds)
        loglik += np.log(against) @ total
        odds *= against
        odds *= total
        gradient += values @ events - odds @ values.T
        information += weighted_products(values, np.multiply(odds, against, out=odds))
    return loglik, gradient, information


def _solve(information: Matrix, right: Matrix, used: Mask) -> Matrix:
    """Solve for the used coefficients. The ridge keeps collinear or separated terms finite."""
    matrices = information * (used[:, :, None] & used[:, None, :])
    ridge = SINGULAR * information[:, :1, 0] + 1e-30
    np.einsum("bii->bi", matrices)[...] += np.where(used, ridge, 1.0)
    return np.asarray(np.linalg.solve(matrices, (right * used)[:, :, None]), float)[:, :, 0]
