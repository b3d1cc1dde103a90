"""Percentile intervals for the linear methods' values, shares and ranks."""

import numpy as np

from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Matrix
from polars_ml.progress import Progress
from polars_ml.steps.drivers.linear import Draw, LinearFit, Values
from polars_ml.steps.drivers.methods import METHODS

MAX_WORK = 1e14  # Resamples × rows × terms².
_TAILS = (0.025, 0.975)
_WORK_PER_TASK = 1e9
_DRAWS_PER_TASK = 5e7


def refuse_long_bootstrap(count: int, n_rows: int, n_terms: int) -> None:
    """Refuse resamples that would take hours."""
    if count * n_rows * max(n_terms, 20) ** 2 > MAX_WORK:
        raise LimitError(
            f"{count:,} resamples of {n_rows:,} rows and {n_terms:,} terms would take too long",
            "ask for fewer, or use a sample of the rows, whose intervals will be wider.",
        )


def intervals(fit: LinearFit, draw: Draw, count: int) -> dict[str, Values]:
    """Each method's columns of `driver_importance`, from so many resamples."""
    cases = draw.cases
    affordable = min(_WORK_PER_TASK / cases.width**3, max(64, _DRAWS_PER_TASK / len(cases)))
    if draw.units is not None:  # A byte for each resample and respondent: under half a copy.
        affordable = min(affordable, max(3 * cases.width * len(cases), 1 << 22) / draw.units.total)
    step = int(np.clip(affordable, 1, fit.RESAMPLES_PER_TASK))
    firsts, parts = range(0, count, step), []
    with Progress("Bootstrap", count) as progress:

        def task(first: int) -> Values:
            rng = np.random.default_rng([fit.seed, first, 1])
            return fit.resample(draw, min(step, count - first), rng)

        for first, part in zip(firsts, cases.map(task, firsts), strict=True):
            parts.append(part)
            progress.advance(min(step, count - first))
    draws = {name: np.concatenate([part[name] for part in parts]) for name in fit.methods}
    return {name: _summary(name, each * fit.design.varies) for name, each in draws.items()}


def _summary(method: str, draws: Matrix) -> Values:
    values, shares, ranks = METHODS[method].score(draws)
    ranked = ~np.isnan(ranks[:, 0])  # A resample may draw a constant target.
    if not ranked.any():
        return {}
    ordered = np.sort(np.stack([values.T, shares.T, ranks.T]).compress(ranked, axis=2))
    places = np.array(_TAILS) * (ranked.sum() - 1)
    below, above = (ordered[:, :, end(places).astype(int)] for end in (np.floor, np.ceil))
    low, high = (below + (above - below) * (places % 1)).transpose(2, 0, 1)
    # Drivers that tie for first, as duplicates do, split the credit.
    is_first = shares[ranked] >= shares[ranked].max(axis=1, keepdims=True) - 1e-10
    return {
        "low": low[0],
        "high": high[0],
        "share_low": low[1],
        "share_high": high[1],
        "rank_low": low[2].round(),
        "rank_high": high[2].round(),
        "first_share": (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0),
    }
