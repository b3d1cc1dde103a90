"""The linear methods for one segment, by logistic regression and McFadden's (1974) R²."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.numerics.repeats import first_equal_rows
from polars_ml.steps.drivers import linear
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels import shapley
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents, RowNumbers
from polars_ml.steps.drivers.kernels.logit import Logit
from polars_ml.steps.drivers.kernels.regression import Regression
from polars_ml.steps.drivers.kernels.resampling import Resamples, correlations_of
from polars_ml.steps.drivers.linear import Draw, LinearFit, Values
from polars_ml.steps.drivers.methods import Method, measured
from polars_ml.steps.drivers.missing import Imputations, Imputer
from polars_ml.steps.drivers.outcome import Binary, sigmoid

MAX_TERMS = 300
MAX_WORK = 2e13  # Fits × distinct rows × terms².
_WORTH_MERGING = 0.8  # The share of distinct rows under which merging saves time.
# Work is counted as fits × distinct rows, and a fit costs at least as much as a few hundred rows.
_LEAST_ROWS = 256
_EXACT_WORK = 1 << 28
_SAMPLING_WORK = 1 << 26
_RESAMPLE_EXACT_WORK = 1 << 19
_MOST_EXCESS = 0.2


class LogisticFit(LinearFit):
    """A segment's logistic regression, whose event is the greater of the target's two values."""

    RESAMPLES_PER_TASK = 5
    target_scale = (0.0, 1.0)
    dispersion = 1.0
    degrees_of_freedom = np.inf

    def __init__(
        self,
        design: Design,
        methods: Sequence[str],
        seed: int,
        imputer: Imputer | None,
        cases: Cases,
        weights: Vector | None,
        n_resamples: int,
    ) -> None:
        super().__init__(design, methods, seed, imputer)
        if len(design.terms) > MAX_TERMS:
            raise LimitError(
                f"`logistic=True` takes at most {MAX_TERMS} terms, got {len(design.terms):,}",
                "name fewer drivers, or leave `logistic` off for a linear probability model.",
            )
        self._is_event = np.concatenate(list(cases.blocks(lambda _, values: values[-1] > 0)))
        self._imputed = None
        events = self._is_event
        if imputer is not None:
            self._imputed = Imputations.of(
                imputer, cases, weights, np.random.default_rng([seed, 2])
            )
            self.n_imputations = self._imputed.n_imputations
            cases = self._imputed.cases
            weights = self._imputed.weights
            events = events[self._imputed.origins]
        self._cases, self._numbers, n_distinct = _merged(cases)
        self._cost = max(n_distinct, _LEAST_ROWS)
        k = design.n_drivers
        self._is_exact = k <= Binary.always_exact or self._cost << k <= _EXACT_WORK
        self._resamples_exactly = k <= 6 or self._cost << k <= _RESAMPLE_EXACT_WORK
        self._refuse_long_work(n_resamples)
        given = np.broadcast_to(1.0, len(cases)) if weights is None else weights
        self.logit = _logit(self._cases, self._numbers, given, events)
        self.is_separated = self.logit.is_separated()
        self._model = _LogitRegression(design, self.logit, design.moments)

    def _refuse_long_work(self, n_resamples: int) -> None:
        k = self.design.n_drivers
        p = len(self.design.terms)
        fits = (1 + n_resamples) * (k if "usefulness" in self.methods else 1)
        if "lmg" in self.methods:
            fits += 1 << k if self._is_exact else 16 * k
            fits += n_resamples * (1 << k if self._resamples_exactly else 5 * k)
        if fits * self._cost * max(p, 20) ** 2 > MAX_WORK:
            raise LimitError(
                f"`logistic=True` would need {fits:,} fits of up to {p} terms on {self._cost:,} "
                "distinct rows, which would take too long",
                'use fewer rows or resamples, or `methods=["johnson"]`, or leave `logistic` off.',
            )

    @property
    def r2(self) -> float:
        return self.logit.r2

    @cached_property
    def r2_controls(self) -> float:
        return self._model.r2_controls

    @cached_property
    def coefs(self) -> Vector:
        """The coefficients, in log-odds."""
        slopes = self.logit.coefs[1:]
        return np.append(self.logit.coefs[0], slopes - self.regression.null[0] @ slopes)

    @property
    def bread(self) -> Matrix:
        return np.linalg.pinv(self.logit.information, 1e-13, hermitian=True) / self.design.n_rows

    def scores(self, values: Matrix) -> tuple[Matrix, Vector, Matrix | None]:
        return values[:-1], (values[-1] > 0) - sigmoid(self.coefs @ values[:-1]), None

    def independent(
        self, cases: Cases, weights: Vector | None, units: Respondents | None
    ) -> tuple[Cases, Vector | None, Respondents | None]:
        if self._imputed is None:
            return cases, weights, units
        imputed = self._imputed
        numbers, total = units or (np.arange(len(cases), dtype=np.uint32), len(cases))
        return imputed.cases, imputed.weights, Respondents(numbers[imputed.origins], total)

    def chance(self, method: Method) -> Vector:
        if method.signed or method.as_share:  # These are not in McFadden's R².
            return super().chance(method)
        # A term of noise raises the log-likelihood by a half (Wilks 1938), and by a little more
        # if it has few rows (Williams 1976).
        n = self.design.n_effective
        excess = (
            (1 / max(self.logit.information[0, 0], 1e-12) - 1) * (self.extra_terms + 2) / (6 * n)
        )
        gain = self.extra_terms / 2 * (1 + np.minimum(excess, _MOST_EXCESS))
        return np.asarray(gain / (-self.logit.loglik_null * n))

    def metrics(self) -> dict[str, float]:
        null = self.logit.loglik_null * self.design.n_rows
        return {"r2": self.r2, "loglik": null * (1 - self.r2), "loglik_null": null}

    def estimate(self) -> tuple[Values, Vector]:
        model = self._model
        k = self.design.n_drivers
        values = {name: each[0] for name, each in measured(model, self.methods).items()}
        if "lmg" not in self.methods:
            return values, np.zeros(k)
        if self._is_exact:
            return {**values, "lmg": model.exact_lmg()}, np.zeros(k)
        # Least squares is cheap and ranks alike, so it serves as a control variate.
        guide, guide_error = linear.lmg(self.design, float(self.regression.r2[0]), self.seed)
        difference, error = shapley.sample_orders(
            model.excess_gains,
            k,
            _SAMPLING_WORK / (self._cost * k),
            linear.TOLERANCE * self.r2,
            self.seed,
            self._cases.map,
        )
        values["lmg"] = model.shared_out(difference + model.ratio * guide)
        return values, np.hypot(error, model.ratio * guide_error)

    def _resampled(self, draw: Draw, rng: np.random.Generator) -> "_LogitRegression | None":
        """One resample's fit, or None if it has a single outcome."""
        n = len(draw.cases)
        resample = Resamples(1, n, draw.units, rng)
        times = np.empty(n, dtype=np.uint8)  # No row is ever drawn 256 times.
        for rows, drawn in resample.tiles(slice(0, n)):
            times[rows] = drawn[0]
        if not (times.any(where=self._is_event) and times.any(where=~self._is_event)):
            return None
        moments = self.resampled_moments(draw, resample)
        weights = times if draw.weights is None else times * draw.weights
        cases = self._cases
        numbers = self._numbers
        if (imputer := self.imputer) is not None:
            # A child stream leaves the parent's draws the same in every segment.
            noise = rng.spawn(1)[0]
            cases = Cases.of(imputer.imputed(draw.cases.array(), moments[0], noise))
            numbers = None
        start = None if self.is_separated else self.logit.coefs
        logit = _logit(cases, numbers, weights, self._is_event, start)
        return _LogitRegression(self.design, logit, moments[0])

    def resample(self, draw: Draw, count: int, rng: np.random.Generator) -> Values:
        k = self.design.n_drivers
        places = shapley.random_places(k, 2, rng)
        out = {name: np.full((count, k), np.nan) for name in self.methods}
        rough = {}
        for number in range(count):
            if (model := self._resampled(draw, rng)) is None:
                continue
            for name, values in measured(model, self.methods).items():
                out[name][number] = values[0]
            if draw.lmg is not None and self._resamples_exactly:
                out["lmg"][number] = model.exact_lmg()
            elif draw.lmg is not None:
                rough[number] = (model.excess_gains(places), model.ratio, model.linear.corr[0])
            del model  # It has a few numbers for each row.
        if rough:
            whole = (self._model.excess_gains(places), self._model.ratio, self.design.corr)
            gains, ratios, corrs = map(np.array, zip(whole, *rough.values(), strict=True))
            guides = linear.quick_lmg(self.design, corrs[1:], rng)
            out["lmg"][list(rough)] = draw.anchored(gains + ratios[:, None] * guides)
        return out


class _LogitRegression(Regression):
    """The linear methods on one logistic fit, to rows with these second moments.

    Coefficients and relative weights are those of least squares on the latent score behind it
    (Tonidandel and LeBreton 2010).
    """

    def __init__(self, design: Design, logit: Logit, moments: Matrix) -> None:
        self._design = design
        self._logit = logit
        self.linear = design.regression(correlations_of(moments[None]))
        self.ratio = logit.r2 / max(float(self.linear.r2[0]), 1e-12)
        self.r2_controls = 0.0
        if design.n_drivers < len(design.runs.widths):
            self.r2_controls = float(self._r2_of(np.zeros((1, design.n_drivers)))[0])
        variances = np.maximum(moments.diagonal() - moments[0] ** 2, 0)[1:-1]
        slopes = logit.coefs[1:] * np.sqrt(variances)
        latent = self.linear.corr[0].copy()
        covariances = latent[:-1, :-1] @ slopes
        latent[-1, :-1] = covariances / np.sqrt(slopes @ covariances + np.pi**2 / 3)
        latent[:-1, -1] = latent[-1, :-1]
        super().__init__(latent[None], design.drivers, design.columns)

    def pearson(self) -> Matrix:
        return self.linear.pearson()

    def usefulness(self) -> Matrix:
        without = 1 - np.eye(self._design.n_drivers)
        return np.maximum(self._logit.r2 - self._r2_of(without), 0)[None]

    def johnson(self) -> Matrix:
        return self.shared_out(super().johnson())

    def shared_out(self, values: Matrix) -> Matrix:
        """The values, rescaled to sum to the R² that the drivers add to the controls'."""
        values = np.maximum(values, 0)
        return values * ((self._logit.r2 - self.r2_controls) / max(float(values.sum()), 1e-300))

    def exact_lmg(self) -> Vector:
        """The Shapley values, from a fit to every subset of the drivers."""
        k = self._design.n_drivers
        inside, outside = shapley.subset_weights(k)
        subsets = np.arange(1 << k)
        held = shapley.members(subsets, k)
        sizes = np.bitwise_count(subsets)
        r2 = self._r2_of(held)
        return np.maximum((inside[sizes] * r2) @ held - outside[sizes] @ r2, 0)

    def excess_gains(self, places: Indices) -> Vector:
        """The mean gain over these orders, less `ratio` times the same of least squares."""
        k = places.shape[1]
        subsets = places[:, None, :] <= np.arange(k - 1)[:, None]
        r2 = self._r2_of(subsets.reshape(-1, k)).reshape(len(places), -1)
        steps = np.diff(r2, prepend=self.r2_controls, append=self._logit.r2)
        gains = np.take_along_axis(steps, places, axis=1)
        guide = shapley.mean_gains(self._design.controlled(self.linear.corr), self.drivers, places)
        return np.asarray(gains.mean(axis=0) - self.ratio * guide[0])

    def _r2_of(self, subsets: Matrix | Mask) -> Vector:
        """McFadden's R² for subsets (S, k) of the drivers, each with all the controls."""
        owners = self._design.drivers.owners
        terms = np.ones((len(subsets), len(self._design.terms)), dtype=bool)
        terms[:, : len(owners)] = subsets[:, owners]
        return self._logit.r2_of(terms)


def _logit(
    cases: Cases,
    numbers: RowNumbers | None,
    weights: NDArray[Any],
    rates: NDArray[Any],
    start: Vector | None = None,
) -> Logit:
    """The fit to rows that may have been `_merged`. Those that have no weight are left out."""
    if numbers is not None:
        events = np.bincount(numbers, weights * rates)
        weights = np.bincount(numbers, weights)
        rates = events / np.where(weights > 0, weights, 1.0)
    if weights.all():
        return Logit(cases, weights, rates, start)
    kept = weights > 0
    return Logit(cases.take(kept).cached(), weights[kept], rates[kept], start)


def _merged(cases: Cases) -> tuple[Cases, RowNumbers | None, int]:
    """The rows to fit, each row's number among them if any were merged, and how many differ."""
    # Rows that agree in two random combinations of their terms are equal to within rounding.
    mix = np.random.default_rng(0).normal(size=(2, cases.width - 2))
    keys = np.zeros((2, len(cases)))

    def combine(span: slice, values: Matrix) -> None:
        for factors, term in zip(mix.T, values[1:-1], strict=True):
            keys[:, span] += factors[:, None] * term  # BLAS might round equal rows differently.

    list(cases.blocks(combine))
    firsts = first_equal_rows(keys)
    is_first = firsts == np.arange(len(cases), dtype=np.uint32)
    if (count := int(np.count_nonzero(is_first))) > _WORTH_MERGING * len(cases):
        return cases, None, count
    numbers = is_first.cumsum(dtype=np.uint32)
    numbers -= 1
    return cases.take(is_first).cached(), numbers[firsts], count
