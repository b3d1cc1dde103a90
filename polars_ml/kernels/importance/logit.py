"""Logistic regressions on many subsets of the same terms, fitted side by side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.kernels.arrays import Mask, Matrix, Vector
from polars_ml.kernels.importance.pulse import Pulse
from polars_ml.kernels.importance.regression import SINGULAR, weighted_products
from polars_ml.threads import stop_if_cancelled

BATCH = 128  # Subsets at a time.
_TILE_VALUES = 1 << 15
_MOST_STEPS = 100
_LARGEST_LOGIT = 500.0


def probability(logits: NDArray[Any]) -> NDArray[Any]:
    """The logistic function."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


class Logit:
    """The model of all terms, fitted when made.

    It takes standardized terms (1 + p, n) under a row of ones, each row's total weight, and the
    part of that which had the event. The weights sum to 1, and both outcomes occur.
    """

    def __init__(self, values: Matrix, total: Vector, events: Vector) -> None:
        self.values, self.total, self.events = values, total, events
        rate, used = events.sum(), np.ones((1, len(values)), dtype=bool)
        self._empty = np.append(np.log(rate / (1 - rate)), np.zeros(len(values) - 1))
        self.loglik_null = float(rate * np.log(rate) + (1 - rate) * np.log1p(-rate))
        coefs, loglik = self._maximize(used, self._empty[None].copy(), 1e-15, stop_if_cancelled)
        self.coefs: Vector = coefs[0]
        self.r2 = max(0.0, 1 - float(loglik[0]) / self.loglik_null)  # McFadden's.
        _, self._gradient, information = self._derivatives(coefs, stop_if_cancelled)
        self.information: Matrix = information[0]

    def is_separated(self) -> bool:
        """Whether the likelihood still rises as some coefficient grows without bound."""
        used = np.ones(self._gradient.shape, dtype=bool)
        step = _solve(self.information[None], self._gradient, used)[0]
        change = step @ self.values
        return bool(max(change.max(), -change.min()) > 1e-3)

    def r2_of(self, subsets: Mask, pulse: Pulse) -> Vector:
        """McFadden's R² for each subset (S, p) of the terms."""
        out = np.empty(len(subsets))
        step = int(np.clip((1 << 20) // len(self.values) ** 2, 1, BATCH))
        for start in range(0, len(subsets), step):
            part = subsets[start : start + step]
            used = np.column_stack([np.ones(len(part), dtype=bool), part])
            # Each fit starts from the best point of the full model's quadratic approximation.
            guess = _solve(self.information[None], (self.information @ self.coefs)[None], used)
            _, loglik = self._maximize(used, guess, 1e-8, pulse)
            out[start : start + step] = 1 - loglik / self.loglik_null
        return out

    def _maximize(
        self, used: Mask, coefs: Matrix, tolerance: float, pulse: Pulse
    ) -> tuple[Matrix, Vector]:
        """Newton's method, halving any step that lowers the likelihood."""
        best = np.tile(self._empty, (len(used), 1))
        reached = np.full(len(used), self.loglik_null)
        expected, active = reached.copy(), np.arange(len(used))
        for _ in range(_MOST_STEPS):
            loglik, gradient, information = self._derivatives(coefs[active], pulse)
            is_better = loglik >= reached[active] - 1e-13
            worse, better = active[~is_better], active[is_better]
            coefs[worse] = (coefs[worse] + best[worse]) / 2
            step = _solve(information[is_better], gradient[is_better], used[better])
            rise = (step * gradient[is_better]).sum(axis=1) / 2
            best[better], reached[better] = coefs[better], loglik[is_better]
            # Counting the rise that the last step predicts saves an evaluation.
            expected[better] = np.minimum(loglik[is_better] + rise, 0.0)
            coefs[better] += step
            active = np.concatenate([worse, better[rise > tolerance * -self.loglik_null]])
            if not len(active):
                break
        return coefs, expected

    def _derivatives(self, coefs: Matrix, pulse: Pulse) -> tuple[Vector, Matrix, Matrix]:
        loglik, gradient = np.zeros(len(coefs)), np.zeros(coefs.shape)
        information = np.zeros((*coefs.shape, coefs.shape[1]))
        rows = int(np.clip(_TILE_VALUES // len(coefs), 512, 4096))
        for start in range(0, len(self.total), rows):
            pulse()
            tile = slice(start, start + rows)
            values, total, events = self.values[:, tile], self.total[tile], self.events[tile]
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
