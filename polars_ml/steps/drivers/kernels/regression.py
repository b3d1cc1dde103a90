"""Least squares, and the importances that follow from one correlation matrix.

A matrix has the p terms first and the target last. Matrices come in stacks (B, p + 1, p + 1),
so that a thousand resamples cost a few calls. A constant term is uncorrelated with all else.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from polars_ml.numerics.arrays import Indices, Mask, Matrix

# A term with less of its variance left than this is a combination of the others.
SINGULAR = 1e-11
CONSTANT = 1e-12  # Of a standardized term's variance: what rounding leaves of none.
_NULL_PART = 1e-8


@dataclass(frozen=True)
class Runs:
    """Consecutive runs of terms that belong together."""

    widths: Indices

    @cached_property
    def starts(self) -> Indices:
        """The first term of each run."""
        return np.asarray(self.widths.cumsum() - self.widths)

    @cached_property
    def owners(self) -> Indices:
        """The run of each term."""
        return np.arange(len(self.widths)).repeat(self.widths)

    def wide(self) -> Iterator[tuple[int, slice]]:
        """The number and the terms of each run of more than one."""
        for run in np.flatnonzero(self.widths > 1):
            yield int(run), slice(self.starts[run], self.starts[run] + self.widths[run])

    def total(self, values: Matrix | Mask) -> Matrix:
        """Sum the last axis within runs. Any terms after the last run are left out."""
        return np.add.reduceat(values[..., : len(self.owners)], self.starts, axis=-1, dtype=float)


def correlations(cross: Matrix, floor: float = 0.0) -> Matrix:
    """Scale centred cross-products. A sum of squares at or under `floor` marks a constant."""
    squares = _diagonal(cross)
    factor = 1 / np.sqrt(np.where(squares > floor, squares, np.inf))
    out = cross * factor[..., :, None] * factor[..., None, :]
    np.einsum("...ii->...i", out)[...] = 1.0
    return out


def partial_out(corr: Matrix, p: int) -> Matrix:
    """The first p terms and the target, less what the other terms explain of them.

    The terms are standardized again. The target is not, so gains in R² keep their meaning.
    """
    if p == corr.shape[-1] - 1:
        return corr
    kept = np.append(np.arange(p), -1)
    between = corr[:, kept, p:-1]
    left = corr[:, kept[:, None], kept]
    left = left - between @ _power(*_eigen(corr[:, p:-1, p:-1]), -1) @ between.mT
    out = correlations(left, SINGULAR)
    unexplained = np.sqrt(np.maximum(left[:, -1:, -1], 0))
    out[:, -1] *= unexplained
    out[:, :, -1] *= unexplained
    return out


class Regression:
    """The target on all terms. Among collinear terms the coefficients are the shortest that fit.

    `drivers` are the runs that get one importance each; any terms after them are controls.
    `columns` are the finer runs that one column gave: a number, or a category's one-hot terms.
    """

    def __init__(self, corr: Matrix, drivers: Runs, columns: Runs) -> None:
        self.corr = corr
        self.drivers = drivers
        self.columns = columns
        # Not a cached property: in Python 3.11 those share one lock, and threads would queue.
        self._eigen = _eigen(corr[:, :-1, :-1])

    @cached_property
    def inverse(self) -> Matrix:
        """The pseudo-inverse of the terms' correlations (B, p, p)."""
        return _power(*self._eigen, -1)

    @cached_property
    def null(self) -> Matrix:
        """The projection onto the combinations of terms that are constant (B, p, p)."""
        values, vectors = self._eigen
        return np.asarray((vectors * (values == 0)[:, None, :]) @ vectors.mT)

    @cached_property
    def aliased(self) -> Mask:
        """Which terms are combinations of the others (B, p)."""
        return _diagonal(self.null) > _NULL_PART

    @cached_property
    def beta(self) -> Matrix:
        """The standardized coefficients (B, p)."""
        return _solve(*self._eigen, self.corr[:, :-1, -1], -1)

    @cached_property
    def r2(self) -> Matrix:
        """The share of the target's variance explained (B)."""
        return np.asarray(np.vecdot(self.beta, self.corr[:, :-1, -1])).clip(0, 1)

    def pearson(self) -> Matrix:
        """Each driver's correlation with the target; the multiple one for several terms."""
        out = self.corr[:, self.drivers.starts, -1]
        for driver, span in self.drivers.wide():
            whitened = _solve(*_eigen(self.corr[:, span, span]), self.corr[:, span, -1], -0.5)
            out[:, driver] = np.linalg.norm(whitened, axis=1)
        return np.clip(out, -1, 1)

    def std_coef(self) -> Matrix:
        """Each driver's coefficient; for several terms, the spread of their joint effect."""
        out = self.beta[:, self.drivers.starts]
        for driver, span in self.drivers.wide():
            beta = self.beta[:, span]
            out[:, driver] = np.sqrt(np.abs((beta * _times(self.corr[:, span, span], beta)).sum(1)))
        return out

    def usefulness(self) -> Matrix:
        """The R² lost without each driver."""
        single = np.where(self.aliased, 0.0, self.beta**2 / _diagonal(self.inverse))
        out = single[:, self.drivers.starts]
        for driver, span in self.drivers.wide():
            # Only the combinations of its terms that no other driver can stand in for count.
            overlap, basis = np.linalg.eigh(self.null[:, span, span])
            basis = basis * (overlap <= _NULL_PART)[:, None, :]
            variance = basis.mT @ self.inverse[:, span, span] @ basis
            whitened = _solve(*_eigen(variance), _times(basis.mT, self.beta[:, span]), -0.5)
            out[:, driver] = (whitened**2).sum(axis=1)
        return out

    def johnson(self) -> Matrix:
        """Johnson's (2000) relative weights, summed within drivers.

        A category's indicators are made orthonormal and credited as one, so that the choice
        of base level changes nothing.
        """
        p = len(self.drivers.owners)
        if p < len(self.columns.owners):
            columns = Runs(self.columns.widths[self.columns.starts < p])
            return Regression(partial_out(self.corr, p), self.drivers, columns).johnson()
        corr = self.corr
        categories = [span for _, span in self.columns.wide()]
        if categories:
            corr = corr.copy()
            for span in categories:
                whiten = _power(*_eigen(corr[:, span, span]), -0.5)
                corr[:, span] = whiten @ corr[:, span]
                corr[:, :, span] = corr[:, :, span] @ whiten
        eigen = _eigen(corr[:, :-1, :-1]) if categories else self._eigen
        parts = _power(*eigen, 0.5) * _solve(*eigen, corr[:, :-1, -1], -0.5)[:, None, :]
        if categories:
            parts = self.columns.total(parts)
        return self.drivers.total((parts**2).sum(axis=2))

    def vif(self) -> Matrix:
        """Each column's variance inflation factor; Fox and Monette's (1992) GVIF for a category."""
        out = _diagonal(self.inverse)[:, self.columns.starts]
        for column, span in self.columns.wide():
            out[:, column] = np.linalg.det(self.corr[:, span, span] @ self.inverse[:, span, span])
        return np.where(self.columns.total(self.aliased) > 0, np.inf, out)

    def identifies(self, contrasts: Matrix) -> Mask:
        """Which combinations (m, p) of the first matrix's coefficients the data settle."""
        lost = ((contrasts @ self.null[0]) * contrasts).sum(axis=1)
        return np.asarray(lost <= _NULL_PART * (contrasts**2).sum(axis=1))


def weighted_products(values: Matrix, weights: Matrix) -> Matrix:
    """The cross-products (B, p, p) of values (p, n) under each of B sets of weights (B, n)."""
    p = len(values)
    if len(weights) < p or p > 64:
        return np.stack([(values * each) @ values.T for each in weights])
    # With many sets, forming each pair's products once turns the work into one large product.
    row, column, place = _pairs(p)
    products = values.take(row, axis=0)
    products *= values.take(column, axis=0)
    return (weights @ products.T).take(place, axis=1)


@cache
def _pairs(p: int) -> tuple[Indices, Indices, Indices]:
    row, column = np.tril_indices(p)
    place = np.empty((p, p), dtype=np.int64)
    place[row, column] = place[column, row] = np.arange(len(row))
    return row, column, place


def _eigen(matrices: Matrix) -> tuple[Matrix, Matrix]:
    values, vectors = np.linalg.eigh(matrices)
    return np.where(values > SINGULAR, values, 0.0), vectors


def _raised(values: Matrix, exponent: float) -> Matrix:
    return np.power(values, exponent, out=np.zeros_like(values), where=values > 0)


def _power(values: Matrix, vectors: Matrix, exponent: float) -> Matrix:
    return (vectors * _raised(values, exponent)[:, None, :]) @ vectors.mT


def _solve(values: Matrix, vectors: Matrix, right: Matrix, exponent: float) -> Matrix:
    return _times(vectors, _times(vectors.mT, right) * _raised(values, exponent))


def _times(matrices: Matrix, vectors: Matrix) -> Matrix:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _diagonal(matrices: Matrix) -> Matrix:
    return matrices.diagonal(axis1=-2, axis2=-1)
