"""Find a good optimum of the likelihood: many starts on a small sample, the best on a larger."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import find_centres
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.mixture.kernels.em import Fits
from polars_ml.steps.mixture.kernels.family import Components, Family
from polars_ml.steps.mixture.kernels.sample import WeightedRows
from polars_ml.threads import share_out

_SEARCH_ROWS = 4096
_SEARCH_ROWS_PER_PARAMETER = 5
_MOST_STARTS = 32
_STARTS_WORK = 1 << 25  # In products of a statistic and a coefficient, for one E step of them all.
_SPHERE_MAX_FEATURES = 512
_EXACT_MAX_ROWS = 500
_SHORT_SCALE = 0.02  # The variance floor of z-scores with a step of over a quarter.

# Gains in log-likelihood, per row: those at which EM stops, and one that a start will not make up.
_ROUGH_TOL = 3e-4
_SAMPLE_TOL = 2e-5
_EXACT_TOL = 1e-7
_FAR_BEHIND = 0.02


class Candidate(NamedTuple):
    """One mixture, as far as EM has taken it."""

    family: Family
    components: Components
    loglik: float  # Per row.
    converged: bool

    @property
    def k(self) -> int:
        """The number of components."""
        return len(self.components.proportions)

    @property
    def sits_on_a_rating(self) -> bool:
        """Whether a component is as narrow as it may be on a short scale, such as 1 to 5."""
        covariances = self.components.covariances
        is_diagonal = self.family.covariance == "diag"
        variances = covariances if is_diagonal else np.diagonal(covariances, axis1=-2, axis2=-1)
        floor = self.family.floor
        return bool(((variances < 1.1 * floor) & (floor > _SHORT_SCALE)).any())

    def bic(self, n: int) -> float:
        """Schwarz's (1978) criterion on n rows. Lower is better."""
        return float(self.family.n_params(self.k) * np.log(n) - 2 * n * self.loglik)

    def cost(self, n: int) -> float:
        """What the choice among mixtures minimizes: the BIC, unless a component has collapsed."""
        penalty = _collapse_penalty(self.family, self.components.proportions, n)
        return self.bic(n) + 2 * n * float(penalty)


@dataclass(frozen=True)
class MultiStart:
    """The search on a sample of n rows, which may be all of them."""

    sample: WeightedRows
    n: int
    scales: Sequence[Vector]  # Factors for the features. Each gives k-means another geometry.
    seed: int

    def fresh(self, families: Sequence[Family], k: int) -> list[Candidate]:
        """The best mixture of k components that is found in each family."""
        rng = np.random.default_rng([self.seed, k])
        labels = self._kmeans(self.sample.rows * self.scales[0][:, None], self.sample.weights, k)
        n_params = max(family.n_params(k) for family in families)
        size = max(_SEARCH_ROWS, _SEARCH_ROWS_PER_PARAMETER * n_params)
        searched, places = self.sample.stratified(labels, size, rng)

        views = [searched.rows * scale[:, None] for scale in self.scales]
        views.insert(1, _sphered(views[0]))
        counts = [max(_count_starts(family, k, searched.n), len(views)) for family in families]
        partitions = [labels[places]]
        for place in range(1, max(counts) if k > 1 else 0):
            if place < len(views):
                partitions.append(self._kmeans(views[place], searched.weights, k))
            else:
                view = views[place % 2]
                seeds = rng.choice(searched.n, k, replace=False)
                partitions.append(_nearest(view, view[:, seeds].T))

        def search_family(place: int) -> Candidate:
            family = families[place]
            starts = searched.starts_from(family, np.array(partitions[: counts[place]]), k)
            fits = searched.fit(family, starts, _ROUGH_TOL, 30)
            return self.finish(family, self._finalists(family, fits, 4), searched)

        return share_out(search_family, range(len(families)))

    def _kmeans(self, rows: Matrix, weights: Vector | None, k: int) -> Indices:
        if k == 1:
            return np.zeros(rows.shape[1], dtype=np.int64)
        settings = Settings("quick", seed=self.seed)
        try:
            centres = find_centres(Span.of(rows, weights), np.ones(len(rows)), k, settings)
        except TooFewRowsError:  # A smaller sample may lack some of the distinct rows.
            centres = rows[:, :k].T
        return _nearest(rows, centres)

    def finish(self, family: Family, starts: Matrix, searched: WeightedRows) -> Candidate:
        """The best mixture that EM reaches from starts (s, k, width) on the searched rows."""
        sample = self.sample
        tol = min(_EXACT_TOL * max(self.n / _EXACT_MAX_ROWS, 1) ** 2, _SAMPLE_TOL)
        if sample.n < self.n:  # Finer steps would only fit the sample's noise.
            tol = _ROUGH_TOL
        if searched is not sample:
            fits = searched.fit(family, starts, _ROUGH_TOL, 300)
            found = family.maximize(self._finalists(family, fits, 2), searched.totals(family))
            starts = sample.expect(family, found.coefficients)[0] / sample.n
        best = self._ranked(family, sample.fit(family, starts, tol, 1500))
        components = family.maximize(best.sums[0], sample.totals(family))
        return Candidate(family, components, float(best.loglik[0]), bool(best.converged[0]))

    def _finalists(self, family: Family, fits: Fits, count: int) -> Matrix:
        """The best few starts, without those that have met a better one or are far behind."""
        ranked = self._ranked(family, fits)
        is_new = np.abs(np.diff(ranked.loglik, prepend=np.inf)) > _ROUGH_TOL
        is_close = ranked.loglik > ranked.loglik[0] - _FAR_BEHIND - 10 / self.n
        return np.asarray(ranked.sums[is_new & is_close][:count])

    def _ranked(self, family: Family, fits: Fits) -> Fits:
        cost = _collapse_penalty(family, fits.sums[..., 0], self.n) - fits.loglik
        return Fits._make(part[cost.argsort(kind="stable")] for part in fits)


def _nearest(rows: Matrix, centres: Matrix) -> Indices:
    scores = rows.T @ centres.T - 0.5 * np.vecdot(centres, centres)
    return np.asarray(scores.argmax(axis=1))


def _sphered(rows: Matrix) -> Matrix:
    """The rows (d, n) without their correlations.

    A factor that all features share, such as how high a person rates, then no longer decides
    where k-means cuts.
    """
    if len(rows) > _SPHERE_MAX_FEATURES:
        return rows
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(rows)))
    return np.asarray((vectors / np.sqrt(np.maximum(values, 0.01))).T @ rows)


def _count_starts(family: Family, k: int, n: int) -> int:
    # An exponential costs about as much as 50 products, and an eigendecomposition as 20 d³.
    decompositions = {"full": k, "tied": 1, "diag": 0}[family.covariance]
    work = k * n * (family.width + 50) + 20 * decompositions * family.d**3
    return min(_STARTS_WORK // work, _MOST_STARTS)


def _collapse_penalty(family: Family, proportions: Matrix, n: int) -> Vector:
    """Takes back, per row, the most that a component can gain by fitting a few rows exactly.

    Such spurious optima (McLachlan and Peel 2000) can have the highest likelihood of all.
    """
    fewest = {"full": 2 * family.d + 2, "diag": 4, "tied": 0}[family.covariance]
    return np.asarray(10 * family.d * (proportions * (proportions * n < fewest)).sum(axis=-1))
