"""Fit mixtures to a dataset: search a sample, then run EM on all rows, and choose by BIC."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from polars_ml.data.blocks import Block
from polars_ml.data.dataset import Dataset
from polars_ml.errors import LimitError, TooFewRowsError
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.kmeans.match.matcher import KEEP_WITHIN, Matcher
from polars_ml.steps.kmeans.usable_sample import usable_sample
from polars_ml.steps.mixture.kernels.em import expect_rows, run_em
from polars_ml.steps.mixture.kernels.family import Components, Family, Totals
from polars_ml.steps.mixture.kernels.floors import variance_floor
from polars_ml.steps.mixture.kernels.sample import WeightedRows
from polars_ml.steps.mixture.kernels.search import Candidate, MultiStart
from polars_ml.steps.mixture.layout import FeatureLayout

# The most numeric features that each kind of covariance takes, and that "auto" tries it on.
MOST_FEATURES = {"full": 256, "tied": 2048}
_AUTO_MOST_FEATURES = {"full": 50, "tied": 512}

_SAMPLE_ROWS = 1 << 15
_SAMPLE_ROWS_PER_COMPONENT = 200
# The gain in log-likelihood, per row, below which passes over all rows stop.
_TOL = 5e-5
_STREAMED_TOL = 2e-4
_MOST_PASSES = 100


class Choice(NamedTuple):
    """The mixtures that were compared, and the one that the model gets."""

    candidates: list[Candidate]
    chosen: Candidate
    has_left: bool = False  # Whether it is not the segments of `match`.
    is_held_back: bool = False  # Whether EM was stopped early, to keep those.


@dataclass
class MixtureProblem:
    """A dataset, and the mixtures that may be fitted to it."""

    data: Dataset
    ks: list[int]
    covariance: str
    standardize: bool
    seed: int

    def __post_init__(self) -> None:
        data = self.data
        width = len(data.features.names)
        self._check_width(width - sum(map(len, data.features.one_hot_groups.values())))
        may_tie = self.covariance == "tied" or (
            self.covariance == "auto" and width <= _AUTO_MOST_FEATURES["tied"]
        )
        data.moments(cross=may_tie)
        k = self.ks[0]
        self.moments = data.require_rows(max(k, 2), f"finding {k:,} cluster{'s' * (k > 1)}")
        self.n = self.moments.n_rows
        size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COMPONENT * min(self.ks[-1], self.n))
        self.block = usable_sample(data, size, self.seed)
        self.layout = FeatureLayout.of(data.features, self.moments, self.block.values)
        if not len(self.layout.places):
            raise TooFewRowsError("a mixture needs rows that differ, but all are the same")
        weights = self.block.weights
        self.sample = WeightedRows(
            self.layout.working(self.block.values),
            None if weights is None else weights / weights.mean(),
        )
        self._families = [self._family(name) for name in self._covariances(may_tie)]

    def solve(self, matcher: Matcher | None) -> Choice:
        """The best mixture of each size and kind, and the one to keep."""
        search = MultiStart(self.sample, self.n, self._scales(), self.seed)
        ks = self._possible_counts()
        found = (search.fresh(self._families_for(k), k) for k in track(ks, "Mixture", len(ks)))
        fresh = self._on_all_rows([each for candidates in found for each in candidates])
        best = self._best(fresh)
        if matcher is None:
            return Choice(fresh, best)

        # The earlier model's size stays too, if it is on offer.
        k = min(ks, key=lambda k: abs(k - len(matcher.earlier.clusters)))
        kept, warm = self._warm(search, matcher, k)
        # The gain in BIC when the inertia of round clusters falls by as much as k-means asks.
        margin = -self.n * (self.layout.d + len(self.layout.groups)) * np.log(KEEP_WITHIN)
        has_left = min(best.cost(self.n), warm.cost(self.n)) < kept.cost(self.n) - margin
        if best.cost(self.n) < warm.cost(self.n) - margin:
            return Choice(fresh, best, has_left)
        chosen = warm if has_left else kept
        shown = [chosen if _kind(each) == _kind(chosen) else each for each in fresh]
        return Choice(shown, chosen, has_left, is_held_back=chosen is not warm)

    def _warm(self, search: MultiStart, matcher: Matcher, k: int) -> tuple[Candidate, Candidate]:
        """EM from the earlier segments: as far as it keeps them, and to its end."""
        layout = self.layout
        factor = np.zeros(len(self.block.values))
        factor[layout.places] = self._scales()[0] / np.abs(layout.scale)
        start = matcher.start(k, factor, self.seed)
        labelled = WeightedRows(layout.working(start.rows), start.weights / start.weights.mean())
        families = self._families_for(k)
        same = [family for family in families if family.covariance == matcher.earlier.covariance]
        found = [
            search.finish(family, labelled.starts_from(family, start.labels[None], k), labelled)
            for family in same or families
        ]
        warm = self._best(self._on_all_rows(found))
        family = warm.family

        def keeps(components: Components) -> bool:
            density = layout.density(components, family.covariance)
            return start.is_kept_by(density.assign(start.rows)[0])

        if keeps(warm.components):
            return warm, warm
        steps = islice(labelled.iterates(family, start.labels, k), _MOST_PASSES)
        if not (path := list(takewhile(keeps, steps))):
            return warm, warm
        [(_, loglik)] = self._expect([(family, path[-1].coefficients[None])])
        return self._measured(family, path[-1], loglik), warm

    def _best(self, candidates: Sequence[Candidate]) -> Candidate:
        """The lowest BIC, but for a mixture that a tied one shows to have collapsed.

        The people who give everything the top rating have next to no variance. Components with
        their own variances win on that, and then cut by rating level as k-means does.
        """
        sound = {
            c.k for c in candidates if c.family.covariance == "tied" and not c.sits_on_a_rating
        }
        eligible = [each for each in candidates if not (each.k in sound and each.sits_on_a_rating)]
        return min(eligible, key=lambda each: each.cost(self.n))

    def _check_width(self, d: int) -> None:
        if d > (most := MOST_FEATURES.get(self.covariance, d)):
            raise LimitError(
                f"a mixture with covariance={self.covariance!r} takes at most {most:,} numeric "
                f"features, but there are {d:,}",
                'pass `covariance="diag"`, or put `pml.PCA(20)` before the mixture.',
            )

    def _covariances(self, may_tie: bool) -> list[str]:
        if self.covariance != "auto":
            return [self.covariance]
        d = self.layout.d
        offered = {"tied": may_tie and d > 0, "diag": True}
        offered["full"] = 1 < d <= _AUTO_MOST_FEATURES["full"]  # With one feature, it is diagonal.
        return [name for name, is_offered in offered.items() if is_offered]

    def _family(self, covariance: str) -> Family:
        layout = self.layout
        means = (self.moments.complete.mean[layout.places] - layout.centre) / layout.scale
        return Family(covariance, self._floor, means[layout.d :], len(layout.groups))

    @cached_property
    def _floor(self) -> Vector:
        return variance_floor(self.sample.rows[: self.layout.d])

    def _families_for(self, k: int) -> list[Family]:
        """The kinds of covariance that the rows can estimate, or else the simplest."""
        families = self._families
        supported = [family for family in families if family.n_params(k) < self.n]
        return supported or [min(families, key=lambda family: family.n_params(k))]

    def _possible_counts(self) -> list[int]:
        rows = self.sample.rows
        n_distinct = len(np.unique(np.random.default_rng(0).normal(size=len(rows)) @ rows))
        if n_distinct < self.ks[0]:
            raise TooFewRowsError(
                f"finding {self.ks[0]:,} clusters needs as many distinct rows, but there are "
                f"only {n_distinct:,}"
            )
        return [k for k in self.ks if k <= n_distinct]

    def _scales(self) -> list[Vector]:
        """The factors that give every column a variance of 1, and those of the given units."""
        layout = self.layout
        even = np.ones(len(layout.places))
        for group in layout.groups:
            even[group] = 1 / np.sqrt(max(self.sample.rows[group].var(axis=1).sum(), 1e-3))
        return [even] if self.standardize else [even, layout.scale / np.abs(layout.scale).max()]

    def _on_all_rows(self, candidates: list[Candidate]) -> list[Candidate]:
        """If the sample was not all rows: one pass measures them all, and the contenders go on."""
        if self.sample.n == self.n:
            return candidates
        found = self._expect(
            [(each.family, each.components.coefficients[None]) for each in candidates]
        )
        measured = [
            self._measured(each.family, each.components, loglik)
            for each, (_, loglik) in zip(candidates, found, strict=True)
        ]
        least = self._best(measured).cost(self.n)
        for place, (candidate, (sums, _)) in enumerate(zip(measured, found, strict=True)):
            # A fit to m rows falls short by about n_params / 2m a row. Allow three times that.
            shortfall = 1.5 * candidate.family.n_params(candidate.k) / self.sample.n
            if candidate.cost(self.n) - 2 * self.n * shortfall <= least:
                measured[place] = self._converged(candidate.family, sums / self.n)
        return measured

    def _measured(self, family: Family, components: Components, loglik: Vector) -> Candidate:
        mean = loglik[0] / self.n + components.shared_loglik(self._totals(family))
        return Candidate(family, components, float(mean), False)

    def _converged(self, family: Family, sums: Matrix) -> Candidate:
        def e_step(coefficients: Matrix) -> tuple[Matrix, Vector]:
            return self._expect([(family, coefficients)])[0]

        totals = self._totals(family)
        tol = _TOL if self.data.in_memory else _STREAMED_TOL
        fits = run_em(family, e_step, totals, sums, tol, _MOST_PASSES)
        components = family.maximize(fits.sums[0], totals)
        return Candidate(family, components, float(fits.loglik[0]), bool(fits.converged[0]))

    def _totals(self, family: Family) -> Totals:
        if family.covariance != "tied":
            return Totals(self.n, np.empty(0))
        numeric: Indices = self.layout.places[: family.d]
        std = self.layout.scale[: family.d]
        covariance = self.moments.complete.covariance(0)[np.ix_(numeric, numeric)]
        return Totals(self.n, covariance / np.outer(std, std))

    def _expect(self, work: list[tuple[Family, Matrix]]) -> list[tuple[Matrix, Vector]]:
        """One pass: the E step of each mixture, given by its coefficients (1, k, width)."""
        layout = self.layout

        def summarize(block: Block) -> list[tuple[Matrix, Vector]]:
            rows = layout.working(block.values)
            return [expect_rows(family, rows, block.weights, each) for family, each in work]

        return self.data.reduce(summarize, _added)


def _added(
    first: list[tuple[Matrix, Vector]], second: list[tuple[Matrix, Vector]]
) -> list[tuple[Matrix, Vector]]:
    return [(a[0] + b[0], a[1] + b[1]) for a, b in zip(first, second, strict=True)]


def _kind(candidate: Candidate) -> tuple[int, str]:
    return candidate.k, candidate.family.covariance
