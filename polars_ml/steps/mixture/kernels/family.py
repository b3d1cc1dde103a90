"""The components of a mixture as an exponential family.

A row's log density is linear in its sufficient statistics: 1, the features, and the products
of the numeric ones. So the E step for any number of components and starts is one matrix
product, and so are the sums that the M step needs. Leading axes stack several mixtures.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector

_TINY = 1e-10  # The weight that an empty component is left with.
_PRIOR_ROWS = 0.5  # Added to each component at the overall level shares, so that none is 0.


class Totals(NamedTuple):
    """What EM needs to know of a set of rows, whichever components they fall in."""

    n: int
    products: Matrix  # (d, d): the mean products of the numeric features. For tied mixtures only.


class Components(NamedTuple):
    """The parameters of k components, on d numeric features and m levels."""

    proportions: Vector  # (…, k)
    means: Matrix  # (…, k, d + m). For a level, its probability.
    covariances: Matrix  # (…, k, d, d); (…, d, d) if tied; (…, k, d) if diagonal.
    coefficients: Matrix  # (…, k, width): the log of proportion times density, per statistic.
    tied_precision: Matrix | None  # (…, d, d)

    def shared_loglik(self, totals: Totals) -> Vector | float:
        """What the coefficients leave out, per row: a tied mixture's one quadratic term."""
        if self.tied_precision is None:
            return 0.0
        return np.asarray(-0.5 * (self.tied_precision * totals.products).sum(axis=(-2, -1)))


@dataclass(frozen=True)
class Family:
    """Mixtures with one kind of covariance, on rows of d z-scores and then m one-hot levels."""

    covariance: str
    floor: Vector  # (d): the least variance of each numeric feature.
    level_shares: Vector  # (m), over all rows.
    n_categories: int  # The columns that the levels belong to.

    @property
    def d(self) -> int:
        """The number of numeric features."""
        return len(self.floor)

    @property
    def n_linear(self) -> int:
        """The statistics that come before the products."""
        return 1 + self.d + len(self.level_shares)

    @property
    def width(self) -> int:
        """The number of sufficient statistics."""
        products = {"full": self.d * (self.d + 1) // 2, "diag": self.d, "tied": 0}
        return self.n_linear + products[self.covariance]

    def n_params(self, k: int) -> int:
        """The free parameters of k components."""
        shared = self.d * (self.d + 1) // 2 if self.covariance == "tied" else 0
        return k * (self.width - self.n_categories) - 1 + shared

    @cached_property
    def _pairs(self) -> tuple[Indices, Indices]:
        rows, columns = np.tril_indices(self.d)
        return rows, columns

    def statistics(self, rows: Matrix) -> Matrix:
        """The sufficient statistics (width, n) of rows (d + m, n)."""
        out = np.empty((self.width, rows.shape[1]))
        out[0] = 1.0
        out[1 : self.n_linear] = rows
        products = out[self.n_linear :]
        if self.covariance == "diag":
            np.square(rows[: self.d], out=products)
        elif self.covariance == "full":
            for j in range(self.d):
                start = j * (j + 1) // 2
                np.multiply(rows[: j + 1], rows[j], out=products[start : start + j + 1])
        return out

    def maximize(self, sums: Matrix, totals: Totals) -> Components:
        """The M step, from each component's sums of statistics (…, k, width) over `totals.n`."""
        d = self.d
        n = totals.n
        mass = np.maximum(sums[..., :1], _TINY)
        proportions = mass / mass.sum(axis=-2, keepdims=True)
        means = sums[..., 1 : 1 + d] / mass
        counts = np.maximum(sums[..., 1 + d : self.n_linear], 0.0) * n
        levels = (counts + _PRIOR_ROWS * self.level_shares) / (mass * n + _PRIOR_ROWS)
        products = sums[..., self.n_linear :] / mass

        tied_precision = None
        if self.covariance == "diag":
            covariances = np.maximum(products - means**2, self.floor)
            log_det = np.log(covariances).sum(axis=-1)
            linear = means / covariances
            quadratic = -0.5 / covariances
        elif self.covariance == "tied":
            scatter = totals.products - (proportions * means).swapaxes(-1, -2) @ means
            covariances, tied_precision, log_det = self._floored(scatter)
            log_det = log_det[..., None]
            linear = means @ tied_precision
            quadratic = products  # There are none.
        else:
            rows, columns = self._pairs
            scatter = np.empty((*means.shape, d))
            scatter[..., rows, columns] = scatter[..., columns, rows] = products
            scatter -= means[..., :, None] * means[..., None, :]
            covariances, precisions, log_det = self._floored(scatter)
            linear = (precisions @ means[..., None])[..., 0]
            quadratic = precisions[..., rows, columns] * np.where(rows == columns, -0.5, -1.0)

        constant = np.log(proportions[..., 0])
        constant -= 0.5 * (d * np.log(2 * np.pi) + log_det + np.vecdot(linear, means))
        return Components(
            proportions[..., 0],
            np.concatenate([means, levels], axis=-1),
            covariances,
            np.concatenate([constant[..., None], linear, np.log(levels), quadratic], axis=-1),
            tied_precision,
        )

    def _floored(self, scatter: Matrix) -> tuple[Matrix, Matrix, Vector]:
        """The likeliest covariances that exceed the floor, their inverses and log determinants.

        In units of the floor, that clips the eigenvalues at 1 (Ingrassia 2004).
        """
        units = np.sqrt(np.outer(self.floor, self.floor))
        values, vectors = np.linalg.eigh(scatter / units)
        values = np.maximum(values, 1.0)
        transposed = vectors.swapaxes(-1, -2)
        return (
            (vectors * values[..., None, :]) @ transposed * units,
            (vectors / values[..., None, :]) @ transposed / units,
            np.log(values).sum(axis=-1) + np.log(self.floor).sum(),
        )


def expect(
    statistics: Matrix, weights: Vector | None, coefficients: Matrix
) -> tuple[Matrix, Vector]:
    """The E step for s mixtures (s, k, width): their sums of statistics, and log-likelihoods."""
    s, k, width = coefficients.shape
    scores = (coefficients.reshape(s * k, width) @ statistics).reshape(s, k, -1)
    top = scores.max(axis=1)
    scores -= top[:, None]
    np.maximum(scores, -200.0, out=scores)  # Underflow and denormal numbers are slow.
    np.exp(scores, out=scores)
    total = scores.sum(axis=1)
    top += np.log(total)
    scores *= ((1.0 if weights is None else weights) / total)[:, None]
    sums = scores.reshape(s * k, -1) @ statistics.T
    return sums.reshape(s, k, width), top.sum(axis=1) if weights is None else top @ weights
