"""The linear methods for one segment, by logistic regression and McFadden's R²."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from polars_ml.errors import LimitError
from polars_ml.kernels.arrays import Indices, Mask, Matrix, Vector
from polars_ml.kernels.importance import shapley
from polars_ml.kernels.importance.logit import BATCH, Logit, probability
from polars_ml.kernels.importance.pulse import pulse_of
from polars_ml.kernels.importance.repeats import run_numbers, runs_of_equal_rows
from polars_ml.kernels.importance.resampling import resampled_correlations
from polars_ml.progress import Progress
from polars_ml.steps.drivers import linear
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.linear import Draw, LinearFit, Values
from polars_ml.steps.drivers.schemas import ALWAYS_EXACT_LOGISTIC
from polars_ml.threads import parallel_map

MAX_TERMS = 300
MAX_WORK = 2e13  # Fits × distinct rows × terms².
_WORTH_MERGING = 0.8  # The share of distinct rows under which a merged copy saves time.
# Work is counted as fits × distinct rows, and a fit costs at least as much as a few hundred rows.
_LEAST_ROWS = 256
_EXACT_WORK = 1 << 28
_SAMPLING_WORK = 1 << 26
_RESAMPLE_EXACT_WORK = 1 << 19


class LogisticFit(LinearFit):
    """A segment's logistic regression, whose event is the greater of the target's two values."""

    RESAMPLES_PER_TASK = 5

    def __init__(
        self,
        design: Design,
        methods: Sequence[str],
        seed: int,
        values: Matrix,
        weights: Vector | None,
        n_resamples: int,
    ) -> None:
        super().__init__(design, methods, seed)
        if len(design.terms) > MAX_TERMS:
            raise LimitError(
                f"`logistic=True` takes at most {MAX_TERMS} terms, got {len(design.terms):,}",
                "name fewer drivers, or leave `logistic` off for a linear probability model.",
            )
        self._values, self._numbers, n_distinct = _merged(values[:-1])
        self._is_event, self._cost = values[-1] > 0, max(n_distinct, _LEAST_ROWS)
        k = len(design.drivers.widths)
        self._is_exact = k <= ALWAYS_EXACT_LOGISTIC or self._cost << k <= _EXACT_WORK
        self._resamples_exactly = k <= 6 or self._cost << k <= _RESAMPLE_EXACT_WORK
        self._refuse_long_work(n_resamples)
        self.logit = self._logit(
            np.broadcast_to(1.0, values.shape[1]) if weights is None else weights
        )

    def _refuse_long_work(self, n_resamples: int) -> None:
        k, p = len(self.design.drivers.widths), len(self.design.terms)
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

    def _logit(self, weights: Vector) -> Logit:
        total = weights / weights.sum()
        events = total * self._is_event
        if self._numbers is not None:
            total, events = (np.bincount(self._numbers, each) for each in (total, events))
        if total.all():
            return Logit(self._values, total, events)
        return Logit(self._values.compress(total > 0, axis=1), total[total > 0], events[total > 0])

    @property
    def r2(self) -> float:
        return self.logit.r2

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

    def residuals(self, values: Matrix) -> Vector:
        return np.asarray((values[-1] > 0) - probability(self.coefs @ values[:-1]))

    def metrics(self) -> dict[str, float]:
        null = self.logit.loglik_null * self.design.n_rows
        return {"r2": self.r2, "loglik": null * (1 - self.r2), "loglik_null": null}

    def estimate(self) -> tuple[Values, Vector]:
        corr, drivers, k = self.design.corr, self.design.drivers, len(self.design.drivers.widths)
        values, error = self._simple_values(self.logit, corr), np.zeros(k)
        if "lmg" not in self.methods:
            return values, error
        if self._is_exact:
            return {**values, "lmg": self._exact(self.logit)}, error
        # Least squares is cheap and ranks alike, so only the difference from it is sampled.
        r2 = float(self.regression.r2[0])
        guide, guide_error = linear.lmg(corr, drivers, r2, self.seed)
        difference, error = shapley.sample_orders(
            partial(self._gains_beyond, self.logit, corr),
            k,
            _SAMPLING_WORK / (self._cost * k),
            linear.TOLERANCE * self.r2,
            self.seed,
        )
        ratio = self._ratio(self.logit, corr)
        values["lmg"] = _held_to(difference + ratio * guide, self.r2)
        return values, np.hypot(error, ratio * guide_error)

    def resample(self, draw: Draw, count: int, rng: np.random.Generator) -> Values:
        k, fits = len(self.design.drivers.widths), []
        for _ in range(count):
            tiles = list(draw.sampler.tiles(1, rng))
            weights = np.concatenate([each[0] for _, each in tiles])
            if weights @ self._is_event and weights @ ~self._is_event:
                fits.append((self._logit(weights), resampled_correlations(draw.values, tiles)[0]))
        if not fits:
            return {name: np.zeros((0, k)) for name in self.methods}
        simple = [self._simple_values(*each) for each in fits]
        out = {name: np.array([each[name] for each in simple]) for name in simple[0]}
        if draw.lmg is not None and self._resamples_exactly:
            out["lmg"] = np.array([self._exact(logit) for logit, _ in fits])
        elif draw.lmg is not None:
            guides = linear.quick_lmg(self.design, np.array([corr for _, corr in fits]), rng)
            places = shapley.random_places(k, 2, rng)
            rough = [
                self._gains_beyond(*each, places) + self._ratio(*each) * guide
                for each, guide in zip([(self.logit, self.design.corr), *fits], guides, strict=True)
            ]
            out["lmg"] = draw.anchored(np.array(rough))
        return out

    def _simple_values(self, logit: Logit, corr: Matrix) -> Values:
        """Coefficients and relative weights refer to the latent score behind the outcome."""
        terms, latent = logit.values[1:], corr.copy()
        variances = np.einsum("ji,ji,i->j", terms, terms, logit.total) - (terms @ logit.total) ** 2
        slopes = logit.coefs[1:] * np.sqrt(np.maximum(variances, 0))
        covariances = corr[:-1, :-1] @ slopes
        spread = np.sqrt(slopes @ covariances + np.pi**2 / 3)
        latent[-1, :-1] = latent[:-1, -1] = covariances / spread
        names = [name for name in self.methods if name in ("std_coef", "johnson", "beta_squared")]
        found = linear.simple_values(self.design.regression(latent[None]), names)
        values = {name: each[0] for name, each in found}
        if "johnson" in values:
            values["johnson"] = _held_to(values["johnson"], logit.r2)
        if "pearson" in self.methods:
            values["pearson"] = self.design.regression(corr[None]).pearson()[0]
        if "usefulness" in self.methods:
            without = 1 - np.eye(len(self.design.drivers.widths))
            values["usefulness"] = np.maximum(logit.r2 - self._r2_of(logit, without), 0)
        return values

    def _r2_of(self, logit: Logit, subsets: Matrix | Mask) -> Vector:
        terms = subsets.astype(bool)[:, self.design.drivers.owners]
        batches = np.split(terms, range(BATCH, len(terms), BATCH))
        with Progress("Logistic fits", len(terms)) as progress:

            def fit(batch: Mask) -> Vector:
                r2 = logit.r2_of(batch, pulse_of(progress))
                progress.advance(len(batch))
                return r2

            return np.concatenate(list(parallel_map(fit, batches)))

    def _exact(self, logit: Logit) -> Vector:
        k = len(self.design.drivers.widths)
        subsets, (inside, outside) = np.arange(1 << k), shapley.subset_weights(k)
        held, sizes = shapley.members(subsets, k), np.bitwise_count(subsets)
        r2 = self._r2_of(logit, held)
        return np.maximum((inside[sizes] * r2) @ held - outside[sizes] @ r2, 0)

    def _gains_beyond(self, logit: Logit, corr: Matrix, places: Indices) -> Vector:
        """The mean gain over these orders, less the same of least squares scaled to match."""
        k = places.shape[1]
        subsets = places[:, None, :] <= np.arange(k - 1)[:, None]
        r2 = self._r2_of(logit, subsets.reshape(-1, k)).reshape(len(places), -1)
        gains = np.take_along_axis(np.diff(r2, prepend=0, append=logit.r2), places, axis=1)
        guide = shapley.mean_gains(corr[None], self.design.drivers, places)[0]
        return np.asarray(gains.mean(axis=0) - self._ratio(logit, corr) * guide)

    def _ratio(self, logit: Logit, corr: Matrix) -> float:
        return logit.r2 / max(float(self.design.regression(corr[None]).r2[0]), 1e-12)


def _merged(values: Matrix) -> tuple[Matrix, Indices | None, int]:
    """The rows to fit, each row's number among them if any were merged, and how many differ."""
    order, is_new = runs_of_equal_rows(values[1:])
    if (count := int(is_new.sum())) > _WORTH_MERGING * len(order):
        return values, None, count
    return values.take(order[is_new], axis=1), run_numbers(order, is_new), count


def _held_to(values: Vector, total: float) -> Vector:
    values = np.maximum(values, 0)
    return values * (total / max(float(values.sum()), 1e-300))
