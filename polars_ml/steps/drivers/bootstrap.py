"""Percentile intervals (Efron 1979) for the linear methods' values, shares and ranks."""

from collections.abc import Mapping

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.progress import Progress
from polars_ml.steps.drivers.linear import Draw, LinearFit, Values
from polars_ml.steps.drivers.methods import METHODS, Method

_TAILS = (0.025, 0.975)
_WORK_PER_TASK = 1e9
_DRAWS_PER_TASK = 5e7


def resample(fit: LinearFit, draw: Draw, count: int, shape: tuple[int, int]) -> Values:
    """Each method's values (count, k) in so many resamples; NaN in one that has no answer.

    Tasks are sized for values of this shape. Two calls with the same shape and the same number
    of units draw the same units.
    """
    width, n = shape
    affordable = min(_WORK_PER_TASK / width**3, max(64, _DRAWS_PER_TASK / n))
    if draw.units is not None:  # A byte for each resample and respondent: under half a copy.
        affordable = min(affordable, max(3 * width * n, 1 << 22) / draw.units.total)
    step = int(np.clip(affordable, 1, fit.RESAMPLES_PER_TASK))
    firsts = range(0, count, step)

    def task(first: int) -> Values:
        rng = np.random.default_rng([fit.seed, first, 1])
        return fit.resample(draw, min(step, count - first), rng)

    parts = []
    with Progress("Bootstrap", count) as progress:
        for first, part in zip(firsts, draw.cases.map(task, firsts), strict=True):
            parts.append(part)
            progress.advance(min(step, count - first))
    return {
        name: fit.design.reported(np.concatenate([part[name] for part in parts]))
        for name in fit.methods
    }


def scored(draws: Values, chance: Mapping[str, Vector]) -> dict[str, Matrix]:
    """Each method's values, shares and ranks (3, count, k).

    A resample gives a driver's extra terms their chance gain a second time, on top of the
    sample's. Without that, the resamples are centred on the estimate.
    """

    def score(method: Method, values: Matrix, gain: Vector) -> Matrix:
        values = np.where(gain > 0, np.maximum(method.deflated(values, gain), 0), values)
        return np.stack(method.score(values, gain))

    return {name: score(METHODS[name], values, chance[name]) for name, values in draws.items()}


def intervals(draws: Matrix) -> Values:
    """The bootstrap's columns of `driver_importance`, from one method's scored resamples."""
    draws = draws[:, ~np.isnan(draws[2]).all(axis=1)]  # A resample may draw a constant target.
    if not draws.size:
        return {}
    low, high = np.quantile(draws, _TAILS, axis=1)
    # Drivers that tie for first, as duplicates do, split the credit.
    shares = draws[1]
    is_first = shares >= np.nanmax(shares, axis=1, keepdims=True) - 1e-10
    first_share = (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0)
    return {
        "low": low[0],
        "high": high[0],
        "share_low": low[1],
        "share_high": high[1],
        "rank_low": low[2].round(),
        "rank_high": high[2].round(),
        "first_share": np.where(np.isnan(shares[0]), np.nan, first_share),
    }
