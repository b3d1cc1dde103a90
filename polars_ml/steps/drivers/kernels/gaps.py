"""Missing values under a multivariate normal model: the E step of EM, and the information lost.

Values are (m, n): a row of ones, then standardized terms with NaN for a gap. The model is their
matrix of second moments. With the ones among them, that holds the means too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector

_GATHERED_VALUES = 1 << 18
_TILE_ROWS = 1024


@dataclass(frozen=True)
class _Patterns:
    """The g rows that miss r values each, which fall into u patterns."""

    rows: Indices  # (g)
    pattern: Indices  # (g)
    places: Indices  # (u, r)
    covariances: Matrix  # (u, r, r), of the missing values given the others.

    def cells(self, m: int) -> Indices:
        """Where the covariances stand in a flat matrix (m, m)."""
        return self.places[:, :, None] * m + self.places[:, None, :]

    def times(self, matrices: Matrix, vectors: Matrix) -> Matrix:
        """Each row's vector (g, r) times its pattern's matrix (u, r, r)."""
        step = max(1, _GATHERED_VALUES // matrices[0].size)
        parts = (slice(start, start + step) for start in range(0, len(vectors), step))
        return np.concatenate(
            [np.einsum("gij,gj->gi", matrices[self.pattern[at]], vectors[at]) for at in parts]
        )


class Completed:
    """Rows whose gaps hold their expectations, given the rest of the row."""

    def __init__(self, values: Matrix, precision: Matrix) -> None:
        """`precision` is the inverse of the second moments."""
        missing = np.isnan(values)
        self.values = np.ascontiguousarray(np.where(missing, 0.0, values))
        self._groups = list(_grouped(missing, precision))
        pull = precision @ self.values
        for group in self._groups:
            at = self._gaps_of(group)
            self.values.put(at, -group.times(group.covariances, pull.take(at)))

    def _gaps_of(self, group: _Patterns) -> Indices:
        return np.asarray(group.places[group.pattern] * self.values.shape[1] + group.rows[:, None])

    def sums(self, weights: Vector | None) -> Matrix:
        """The weighted sums (2, m, m) of the values' products, and of the gaps' covariances."""
        m = len(self.values)
        covariance = np.zeros(m * m)
        for group in self._groups:
            sizes = np.bincount(group.pattern, None if weights is None else weights[group.rows])
            weighted = group.covariances * sizes[:, None, None]
            covariance += np.bincount(group.cells(m).ravel(), weighted.ravel(), m * m)
        products = (self.values if weights is None else self.values * weights) @ self.values.T
        return np.stack([products, covariance.reshape(m, m)])

    @cached_property
    def covariances(self) -> Any:
        """Each row's flat covariance matrix, as a sparse array (n, m²)."""
        from scipy.sparse import csr_array, vstack

        m, n = self.values.shape
        parts = [csr_array((1, m * m))]  # For the complete rows.
        number = np.zeros(n, dtype=np.int64)
        for group in self._groups:
            number[group.rows] = sum(part.shape[0] for part in parts) + group.pattern
            flat = group.covariances.ravel()
            starts = np.arange(0, len(flat) + 1, group.covariances[0].size)
            parts.append(
                csr_array((flat, group.cells(m).ravel(), starts), (len(starts) - 1, m * m))
            )
        return vstack(parts, format="csr")[number]

    def covariance_with(self, direction: Vector) -> Matrix:
        """The covariance (m, n) of each missing value with the row's combination `direction`."""
        out = np.zeros(self.values.shape)
        for group in self._groups:
            own = np.einsum("uij,uj->ui", group.covariances, direction[group.places])
            out.put(self._gaps_of(group), own[group.pattern])
        return out

    def noise(self, rng: np.random.Generator) -> Matrix:
        """Random deviations (m, n) that turn the expectations into one imputation."""
        out = np.zeros(self.values.shape)
        for group in self._groups:
            normal = rng.standard_normal((len(group.rows), group.places.shape[1]))
            roots = np.asarray(np.linalg.cholesky(group.covariances), float)
            out.put(self._gaps_of(group), group.times(roots, normal))
        return out


def _grouped(missing: Any, precision: Matrix) -> Iterator[_Patterns]:
    counts = missing.sum(axis=0, dtype=np.uint16)
    order = counts.argsort(kind="stable")
    # A pattern is known by the sum of its places' random keys.
    keys = np.random.default_rng(0).integers(2**64, size=len(missing), dtype=np.uint64)
    for r, rows in enumerate(np.split(order, np.bincount(counts).cumsum()[:-1])):
        if not (r and len(rows)):
            continue
        places = (np.flatnonzero(missing.T[rows]) % len(missing)).reshape(-1, r)
        sums = keys[places].sum(axis=1)
        _, example, pattern = np.unique(sums, return_index=True, return_inverse=True)
        places = places[example]
        blocks = precision[places[:, :, None], places[:, None, :]]
        yield _Patterns(rows, pattern, places, np.asarray(np.linalg.inv(blocks), float))


class ObservedInformation:
    """What gaps cost, through the Jacobian J of an EM step (Dempster, Laird and Rubin 1977).

    J is the fraction of missing information. What moves one EM step by d moves the estimate
    by (I - J)⁻¹ d. This is the exact J on some rows, as a matrix (m², m²).
    """

    def __init__(self, rows: Completed, weights: Vector) -> None:
        m, n = rows.values.shape
        weights = weights / weights.sum()
        covariances = rows.covariances
        weighted = covariances.multiply(weights[:, None]).tocsr()
        # A change D in the precision moves a row's expected products by -(C D H + H D C), where
        # C is its covariance and H its filled products plus C / 2.
        tensor = (weighted.T @ covariances).toarray() / 2
        for start in range(0, n, _TILE_ROWS):
            tile = rows.values[:, start : start + _TILE_ROWS].T
            products = (tile[:, :, None] * tile[:, None, :]).reshape(len(tile), -1)
            tensor += weighted[start : start + _TILE_ROWS].T @ products
        # The rows' own moments: with others, a sample's chance surplus could push J past 1.
        self._moments = rows.sums(weights).sum(axis=0)
        precision = np.linalg.pinv(self._moments, 1e-9, hermitian=True)
        half = precision @ tensor.reshape(m, m, m, m).transpose(0, 3, 1, 2) @ precision
        self._kept = np.eye(m * m) - (half + half.swapaxes(0, 1)).reshape(m * m, -1)

    def amplified(self, changes: Matrix) -> Matrix:
        """(I - J)⁻¹ of a stack of changes (B, m, m) in the second moments."""
        flat = changes.reshape(len(changes), -1).T
        return np.linalg.solve(self._kept, flat).T.reshape(changes.shape)

    def factors(self, contrasts: Matrix, residual: Vector) -> tuple[Vector, Vector]:
        """Two ratios to the complete-data variance, for each of some statistics u'Sv.

        `contrasts` has the u (c, m) and `residual` is v. The first ratio is for one EM step's
        variance, and at most 1. The second is for the estimate's, and at least 1.
        """
        # For normal rows, this is the covariance of the second moments with the statistic.
        changes = (contrasts @ self._moments)[:, :, None] * (self._moments @ residual)
        changes = changes + changes.mT
        kept = (changes.reshape(len(changes), -1) @ self._kept.T).reshape(changes.shape)
        whole, step, estimate = (
            np.vecdot(each @ residual, contrasts)
            for each in (changes, kept, self.amplified(changes))
        )
        return step / whole, estimate / whole


class AverageInformation:
    """The same as if every row had the mean covariance, which takes matrices (m, m) alone.

    By Jensen's inequality it overstates the loss. That matters only for a driver with a large
    partial correlation, and among many drivers few can have one.
    """

    def __init__(self, moments: Matrix, precision: Matrix, mean_covariance: Matrix) -> None:
        self._moments = moments
        self._kept = np.eye(len(moments)) - mean_covariance @ precision
        self._inverse = np.linalg.inv(self._kept)

    def amplified(self, changes: Matrix) -> Matrix:
        """As in `ObservedInformation`."""
        return np.asarray(self._inverse @ changes @ self._inverse.T)

    def factors(self, contrasts: Matrix, residual: Vector) -> tuple[Vector, Vector]:
        """As in `ObservedInformation`."""

        def variance(side: Matrix) -> Vector:
            own = np.vecdot(contrasts @ side, contrasts) * (residual @ side @ residual)
            return np.asarray(own + (contrasts @ side @ residual) ** 2)

        whole = variance(self._moments)
        step = variance(self._kept @ self._moments)
        return step / whole, variance(self._inverse @ self._moments) / whole


Information: TypeAlias = ObservedInformation | AverageInformation
