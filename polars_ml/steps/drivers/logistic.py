"""The linear methods for one segment, by logistic regression and McFadden's (1974) R²."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.numerics.repeats import first_equal_rows
from polars_ml.progress import track
from polars_ml.steps.drivers import linear
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels import shapley
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents, RowNumbers
from polars_ml.steps.drivers.kernels.logit import BATCH, Logit
from polars_ml.steps.drivers.kernels.regression import Regression
from polars_ml.steps.drivers.kernels.resampling import Resamples, correlations_of
from polars_ml.steps.drivers.linear import Draw, LinearFit, Values
from polars_ml.steps.drivers.methods import Method, measured
from polars_ml.steps.drivers.missing import Imputer, Stack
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
_PIECE_ROWS = 1 << 16


class LogisticFit(LinearFit):
    """A segment's logistic regression, whose event is the greater of the target's two values."""

    RESAMPLES_PER_TASK = 5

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
        self._stack = None
        events = self._is_event
        if imputer is not None:
            self._stack = Stack.of(imputer, cases, weights, np.random.default_rng([seed, 2]))
            self.n_imputations = self._stack.n_imputations
            cases = self._stack.cases
            weights = self._stack.weights
            events = events[self._stack.origins]
        self._cases, self._numbers, n_distinct = _merged(cases)
        self._cost = max(n_distinct, _LEAST_ROWS)
        k = design.n_drivers
        self._is_exact = k <= Binary.always_exact or self._cost << k <= _EXACT_WORK
        self._resamples_exactly = k <= 6 or self._cost << k <= _RESAMPLE_EXACT_WORK
        self._refuse_long_work(n_resamples)
        given = np.broadcast_to(1.0, len(cases)) if weights is None else weights
        self.logit = _logit(self._cases, self._numbers, given, events)
        self.is_separated = self.logit.is_separated()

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
        return _r2_of_controls(self.design, self.logit)

    @cached_property
    def coefs(self) -> Vector:
        """The coefficients, in log-odds."""
        slopes = self.logit.coefs[1:]
        return np.append(self.logit.coefs[0], slopes - self.regression.null[0] @ slopes)

    @property
    def target_scale(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def bread(self) -> Matrix:
        return np.linalg.pinv(self.logit.information, 1e-13, hermitian=True) / self.design.n_rows

    @property
    def dispersion(self) -> float:
        return 1.0

    @property
    def degrees_of_freedom(self) -> float:
        return np.inf

    def scores(self, values: Matrix) -> tuple[Matrix, Vector, Matrix | None]:
        return values[:-1], (values[-1] > 0) - sigmoid(self.coefs @ values[:-1]), None

    def independent(
        self, cases: Cases, weights: Vector | None, units: Respondents | None
    ) -> tuple[Cases, Vector | None, Respondents | None]:
        if self._stack is None:
            return cases, weights, units
        origins = self._stack.origins
        if units is None:
            return self._stack.cases, self._stack.weights, Respondents(origins, len(cases))
        return (
            self._stack.cases,
            self._stack.weights,
            Respondents(units.numbers[origins], units.total),
        )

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
        corr = self.design.corr
        k = self.design.n_drivers
        values = self._simple_values(self.logit, corr)
        error = np.zeros(k)
        if "lmg" not in self.methods:
            return values, error
        if self._is_exact:
            return {**values, "lmg": self._exact(self.logit)}, error
        # Least squares is cheap and ranks alike, so only the difference from it is sampled.
        r2 = float(self.regression.r2[0])
        guide, guide_error = linear.lmg(self.design, r2, self.seed)
        difference, error = shapley.sample_orders(
            partial(self._gains_beyond, self.logit, corr),
            k,
            _SAMPLING_WORK / (self._cost * k),
            linear.TOLERANCE * self.r2,
            self.seed,
            self._cases.map,
        )
        ratio = self._ratio(self.logit, corr)
        values["lmg"] = _held_to(difference + ratio * guide, self.r2 - self.r2_controls)
        return values, np.hypot(error, ratio * guide_error)

    def _resampled(self, draw: Draw, rng: np.random.Generator) -> tuple[Logit, Matrix] | None:
        """One resample's fit and correlations, or None if it has a single outcome."""
        n = len(draw.cases)
        times = np.empty((1, n), dtype=np.uint8)  # No row is ever drawn 256 times.
        for rows, drawn in Resamples(1, n, draw.units, rng).tiles(slice(0, n)):
            times[:, rows] = drawn
        if not (times.any(where=self._is_event) and times.any(where=~self._is_event)):
            return None
        moments = self.resampled_moments(draw, lambda rows: [(rows, times[:, rows].astype(float))])
        weights = times[0] if draw.weights is None else times[0] * draw.weights
        cases = self._cases
        numbers = self._numbers
        if (imputer := self.imputer) is not None:
            # A child stream leaves the parent's draws the same in every segment.
            noise = rng.spawn(1)[0]
            cases = Cases.of(imputer.imputed(draw.cases.array(), moments[0], noise))
            numbers = None
        start = None if self.is_separated else self.logit.coefs
        return _logit(cases, numbers, weights, self._is_event, start), correlations_of(moments)[0]

    def resample(self, draw: Draw, count: int, rng: np.random.Generator) -> Values:
        k = self.design.n_drivers
        places = shapley.random_places(k, 2, rng)
        out = {name: np.full((count, k), np.nan) for name in self.methods}
        corrs = {}
        rough = []
        for number in range(count):
            if (fit := self._resampled(draw, rng)) is None:
                continue
            for name, values in self._simple_values(*fit).items():
                out[name][number] = values
            if draw.lmg is not None and self._resamples_exactly:
                out["lmg"][number] = self._exact(fit[0])
            elif draw.lmg is not None:
                corrs[number] = fit[1]
                rough.append((self._gains_beyond(*fit, places), self._ratio(*fit)))
            del fit  # It has a few numbers for each row.
        if rough:
            whole = (self.logit, self.design.corr)
            rough.insert(0, (self._gains_beyond(*whole, places), self._ratio(*whole)))
            gains, ratios = map(np.array, zip(*rough, strict=True))
            guides = linear.quick_lmg(self.design, np.array(list(corrs.values())), rng)
            out["lmg"][list(corrs)] = draw.anchored(gains + ratios[:, None] * guides)
        return out

    def _simple_values(self, logit: Logit, corr: Matrix) -> Values:
        found = measured(_Measures(self.design, logit, corr), self.methods)
        return {name: values[0] for name, values in found.items()}

    def _exact(self, logit: Logit) -> Vector:
        k = self.design.n_drivers
        subsets, (inside, outside) = np.arange(1 << k), shapley.subset_weights(k)
        held = shapley.members(subsets, k)
        sizes = np.bitwise_count(subsets)
        r2 = _r2_of(self.design, logit, held)
        return np.maximum((inside[sizes] * r2) @ held - outside[sizes] @ r2, 0)

    def _gains_beyond(self, logit: Logit, corr: Matrix, places: Indices) -> Vector:
        """The mean gain over these orders, less the same of least squares scaled to match."""
        k = places.shape[1]
        subsets = places[:, None, :] <= np.arange(k - 1)[:, None]
        r2 = _r2_of(self.design, logit, subsets.reshape(-1, k)).reshape(len(places), -1)
        steps = np.diff(r2, prepend=_r2_of_controls(self.design, logit), append=logit.r2)
        gains = np.take_along_axis(steps, places, axis=1)
        controlled = self.design.controlled(corr[None])
        guide = shapley.mean_gains(controlled, self.design.drivers, places)[0]
        return np.asarray(gains.mean(axis=0) - self._ratio(logit, corr) * guide)

    def _ratio(self, logit: Logit, corr: Matrix) -> float:
        return logit.r2 / max(float(self.design.regression(corr[None]).r2[0]), 1e-12)


class _Measures:
    """The linear methods on a logistic fit.

    Coefficients and relative weights refer to the latent score behind it (Tonidandel and
    LeBreton 2010).
    """

    def __init__(self, design: Design, logit: Logit, corr: Matrix) -> None:
        self._design = design
        self._logit = logit
        self._corr = corr

    @cached_property
    def _latent(self) -> Regression:
        slopes = self._logit.coefs[1:] * np.sqrt(self._logit.variances())
        covariances = self._corr[:-1, :-1] @ slopes
        latent = self._corr.copy()
        latent[-1, :-1] = covariances / np.sqrt(slopes @ covariances + np.pi**2 / 3)
        latent[:-1, -1] = latent[-1, :-1]
        return self._design.regression(latent[None])

    def pearson(self) -> Matrix:
        return self._design.regression(self._corr[None]).pearson()

    def std_coef(self) -> Matrix:
        return self._latent.std_coef()

    def usefulness(self) -> Matrix:
        without = 1 - np.eye(self._design.n_drivers)
        return np.maximum(self._logit.r2 - _r2_of(self._design, self._logit, without), 0)[None]

    def johnson(self) -> Matrix:
        shared_out = self._logit.r2 - _r2_of_controls(self._design, self._logit)
        return _held_to(self._latent.johnson(), shared_out)


def _r2_of(design: Design, logit: Logit, subsets: Matrix | Mask) -> Vector:
    """McFadden's R² for subsets (S, k) of the drivers, each with all the controls."""
    terms = np.ones((len(subsets), len(design.terms)), dtype=bool)
    terms[:, : len(design.drivers.owners)] = subsets[:, design.drivers.owners]
    batches = np.split(terms, range(BATCH, len(terms), BATCH))
    fits = track(logit.cases.map(logit.r2_of, batches), "Logistic fits", len(batches))
    return np.concatenate(list(fits))


def _r2_of_controls(design: Design, logit: Logit) -> float:
    if design.n_drivers == len(design.runs.widths):
        return 0.0
    return float(_r2_of(design, logit, np.zeros((1, design.n_drivers)))[0])


def _logit(
    cases: Cases,
    numbers: RowNumbers | None,
    weights: NDArray[Any],
    rates: NDArray[Any],
    start: Vector | None = None,
) -> Logit:
    """The fit to rows that may have been `_merged`. Those that have no weight are left out."""
    if numbers is not None:
        weights, rates = _merged_outcomes(numbers, len(cases), weights, rates)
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


def _merged_outcomes(
    numbers: RowNumbers, count: int, weights: NDArray[Any], is_event: Mask
) -> tuple[Vector, Vector]:
    """Each merged row's weight, and the share of it that had the event."""
    totals, events = np.zeros((2, count))
    for start in range(0, len(numbers), _PIECE_ROWS):
        piece = slice(start, start + _PIECE_ROWS)
        at = numbers[piece].astype(np.intp)
        own = weights[piece].astype(np.float64)
        np.add.at(totals, at, own)
        np.add.at(events, at, own * is_event[piece])
    return totals, np.divide(events, totals, out=events, where=totals > 0)


def _held_to(values: Vector, total: float) -> Vector:
    values = np.maximum(values, 0)
    return values * (total / max(float(values.sum()), 1e-300))
