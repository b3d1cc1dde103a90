"""Expectation-maximization (Dempster, Laird and Rubin 1977) for several starts at once."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.steps.mixture.kernels.family import Family, Totals, expect
from polars_ml.threads import stop_if_cancelled

# From the coefficients of s mixtures to their summed statistics and log-likelihoods.
EStep: TypeAlias = Callable[[Matrix], tuple[Matrix, Vector]]

_TILE_VALUES = 1 << 16  # A tile's statistics and scores stay in the level 2 cache.
_TILE_MIN_ROWS = 256
_MOST_EXTRAPOLATION = 32.0


class Fits(NamedTuple):
    """s mixtures of one family and size."""

    sums: Matrix  # (s, k, width): the mean statistics, from which the M step gives the mixture.
    loglik: Vector  # (s), per row.
    converged: Mask  # (s)


def expect_rows(
    family: Family, rows: Matrix, weights: Vector | None, coefficients: Matrix
) -> tuple[Matrix, Vector]:
    """The E step on rows (d + m, n), a tile at a time."""
    s, k, width = coefficients.shape
    size = max(_TILE_VALUES // (width + s * k), _TILE_MIN_ROWS)
    sums = np.zeros_like(coefficients)
    loglik = np.zeros(s)
    for start in range(0, rows.shape[1], size):
        stop_if_cancelled()
        tile = slice(start, start + size)
        statistics = family.statistics(rows[:, tile])
        more, gained = expect(statistics, None if weights is None else weights[tile], coefficients)
        sums += more
        loglik += gained
    return sums, loglik


def run_em(
    family: Family, e_step: EStep, totals: Totals, sums: Matrix, tol: float, most: int
) -> Fits:
    """Iterate from mean statistics (s, k, width), until a step gains under `tol` a row.

    Every third step is extrapolated, by SQUAREM (Varadhan and Roland 2008), and dropped if it
    loses likelihood. Each start stops by itself, or after about `most` E steps.
    """

    def step(current: Matrix) -> tuple[Matrix, Vector]:
        components = family.maximize(current, totals)
        following, loglik = e_step(components.coefficients)
        return following / totals.n, loglik / totals.n + components.shared_loglik(totals)

    fits = Fits(sums.copy(), np.empty(len(sums)), np.zeros(len(sums), dtype=bool))
    active = np.arange(len(sums))
    start = sums
    first, before = step(start)
    for _ in range(max(most // 3, 1)):
        second, loglik = step(first)
        going = loglik - before >= tol
        fits.sums[active] = first
        fits.loglik[active] = loglik
        fits.converged[active] = ~going
        if not going.any():
            break
        active = active[going]
        start, at_jump = step(_extrapolate(start[going], first[going], second[going]))
        lost = ~(at_jump >= loglik[going])
        start[lost] = second[going][lost]
        first, before = step(start)
    return fits


def _extrapolate(start: Matrix, first: Matrix, second: Matrix) -> Matrix:
    change = first - start
    bend = second - first - change
    squares = [(x * x).sum(axis=(1, 2), keepdims=True) for x in (change, bend)]
    length = np.clip(np.sqrt(squares[0] / (squares[1] + 1e-300)), 1.0, _MOST_EXTRAPOLATION)
    jump = start + 2 * length * change + length**2 * bend
    emptied = (jump[:, :, 0] < 0.1 * second[:, :, 0]).any(axis=1)
    jump[emptied] = second[emptied]
    return np.asarray(jump)
