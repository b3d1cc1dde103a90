"""What the data determine: features that can be told apart, and standard errors."""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.steps.latent_class.kernels.likelihood import Point, block_diagonal
from polars_ml.steps.latent_class.kernels.sets import Sets
from polars_ml.threads import parallel_map

_COLLINEAR = 1e-11
_FLAT = 1e-6  # Information, for features of unit variance: a standard error above 1,000.
_INVOLVED = 1e-3


class Basis(NamedTuple):
    """Coordinates in which the `Sets.diffs` are uncorrelated, and typically of size 1."""

    scale: Vector  # (d): the size of a feature's typical difference; 0 if it has none.
    whitening: Matrix  # (d, d): from scaled features to the coordinates.
    correlations: Matrix  # (d, d), about 0. A feature that never differs has zeros.
    collinear: Mask  # (d): the features that others add up to.

    def coefficients(self, parameters: Matrix) -> Matrix:
        """The coefficients (classes, d) in the features' own units."""
        return parameters[:, :-1] @ self.whitening.T / self.scale

    def rank(self, features: Mask) -> int:
        """How many effects some of the features can tell apart."""
        values = np.linalg.eigvalsh(self.correlations[np.ix_(features, features)])
        return int((values >= _COLLINEAR).sum())


def whiten(sets: Sets) -> Basis:
    """A basis that frees the search of units, of correlations and of outliers."""
    typical = np.array(
        list(parallel_map(lambda span: _typical(sets.of_persons(span).diffs()), sets.spans))
    )
    scale = _typical(typical.T)
    d = len(sets.columns)

    def products(span: Indices) -> Matrix:
        diffs = sets.of_persons(span).diffs()
        diffs /= np.where(scale > 0, scale, 1.0)[:, None]
        diffs /= np.maximum(1.0, np.maximum(diffs.max(axis=0), -diffs.min(axis=0)) / 100)
        return diffs @ diffs.T

    cross = sum(parallel_map(products, sets.spans), np.zeros((d, d)))
    size = np.where(scale > 0, np.sqrt(cross.diagonal()), 1.0)
    correlations = cross / size / size[:, None]
    values, vectors = np.linalg.eigh(correlations)
    variances = np.maximum(values, _COLLINEAR) / max(sets.n_others, 1)
    whitening = vectors / np.sqrt(variances) / size[:, None]
    return Basis(scale, whitening, correlations, _involved(vectors[:, values < _COLLINEAR]))


def _typical(values: Matrix) -> Vector:
    """About the median size of each row's values that are not 0; 0 if all are."""
    sizes = (np.abs(row[row != 0]) for row in values)
    return np.array([np.median(x[:: len(x) // 1000 + 1]) if len(x) else 0.0 for x in sizes])


def _involved(directions: Matrix) -> Mask:
    """The coordinates that move along any of the directions, which are columns."""
    sizes = np.abs(directions)
    return np.asarray((sizes > _INVOLVED * sizes.max(axis=0)).any(axis=1))


class Errors(NamedTuple):
    """Errors from the full likelihood's Hessian, NaN for what it leaves open."""

    covariance: Matrix  # (classes, d, d), of each class's coefficients.
    shares: Vector  # Standard errors.
    logits: Vector  # Of log(share / the first class's share).
    runaway: Mask  # (classes, d): the coefficients that grow without bound.
    determined: bool  # Whether the likelihood falls off in every direction.


def standard_errors(point: Point, basis: Basis, meat: Matrix | None) -> Errors:
    """The errors at a maximum. With `meat`, they are a sandwich estimate (White 1982)."""
    n_classes, width = point.parameters.shape
    shares = point.shares
    to_features = np.eye(width)
    to_features[:-1, :-1] = basis.whitening
    values, vectors = np.linalg.eigh(block_diagonal(point.complete) - point.missing)
    firm = values > max(_FLAT, 1e-13 * values[-1])
    directions = to_features @ vectors.reshape(n_classes, width, -1)
    roots = directions[..., firm] / np.sqrt(values[firm])
    if meat is not None:
        inverse_root = vectors[:, firm] / np.sqrt(values[firm])
        spreads, axes = np.linalg.eigh(inverse_root.T @ meat @ inverse_root)
        roots = roots @ axes * np.sqrt(np.maximum(spreads, 0.0))
    is_open = _involved(directions[..., ~firm].reshape(len(values), -1)).reshape(-1, width)
    roots = np.where(is_open[..., None], np.nan, roots)
    logits = roots[:, -1]
    runaway = np.zeros((n_classes, width - 1), dtype=bool)
    for c in np.flatnonzero(point.complete[:, -1, -1] > 0.01):  # Classes with any persons.
        curvatures, axes = np.linalg.eigh(point.complete[c, :-1, :-1])
        runaway[c] = _involved(basis.whitening @ axes[:, curvatures < _FLAT])
    coefficients = roots[:, :-1] / basis.scale[:, None]
    return Errors(
        coefficients @ coefficients.mT,
        shares * np.linalg.norm(logits - shares @ logits, axis=1),
        np.linalg.norm(logits - logits[0], axis=1),
        runaway,
        bool(firm.all()),
    )
