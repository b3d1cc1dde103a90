"""The log-likelihood of a mixture of logits, with its exact first and second derivatives.

Parameters are a (classes, d + 1) array: each class's coefficients, then the logit of its share.
Several sets of them are evaluated as a stack, or a small panel would keep threads on the GIL.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.numerics.simd import DOUBLES
from polars_ml.steps.latent_class.kernels.panel import ChoiceTiles, Panel
from polars_ml.steps.latent_class.kernels.sums import add_sums
from polars_ml.threads import parallel_map, stop_if_cancelled

S = TypeVar("S")


class Point(NamedTuple):
    """The likelihood at some parameters, or a stack of such points along a first axis.

    The negative Hessian is `complete` less `missing`.
    """

    parameters: Matrix
    loglik: Vector
    gradient: Matrix
    # (classes, d + 1, d + 1): the information if classes were known. The logits get n * share on
    # the diagonal alone, which pins down their common shift and changes no contrast.
    complete: Matrix
    missing: Matrix  # The information lost by not knowing them, over all parameters.

    @property
    def shares(self) -> Vector:
        """The classes' shares of persons."""
        return np.exp(_log_shares(self.parameters))

    def pick(self, which: int | Mask) -> "Point":
        """One point of a stack, or some."""
        return Point(*(part[which] for part in self))

    def reordered(self, order: Indices) -> "Point":
        """One point with its classes in another order."""
        places = np.arange(self.parameters.size).reshape(self.parameters.shape)[order].ravel()
        return Point(
            self.parameters[order],
            self.loglik,
            self.gradient[order],
            self.complete[order],
            self.missing[np.ix_(places, places)],
        )


def block_diagonal(blocks: Matrix) -> Matrix:
    """The square matrices with these blocks (..., classes, width, width) on their diagonals."""
    *stack, n_classes, width, _ = blocks.shape
    whole = blocks[..., None, :] * np.eye(n_classes)[:, None, :, None]
    return whole.reshape(*stack, n_classes * width, n_classes * width)


def _log_shares(parameters: Matrix) -> Matrix:
    logits = parameters[..., -1]
    logs: Matrix = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return logs


def evaluate(panel: Panel, parameters: Matrix, tilt: Matrix | None = None) -> Point:
    """The points at a stack of parameters. tilt (points, persons, classes) adds to log priors."""
    parts = _by_span(panel, parameters, tilt, _derivatives)
    sums = next(parts)
    for more in parts:
        sums = [a + b for a, b in zip(sums, more, strict=True)]
    point = Point(parameters.copy(), *sums)
    point.complete[..., -1, -1] = expected = panel.sets.weights.sum() * point.shares
    point.gradient[..., -1] -= expected
    return point


def log_posteriors(panel: Panel, point: Point) -> Iterator[Matrix]:
    """Yield each span's (persons, classes). No point keeps them: they grow with the data."""
    return _by_span(panel, point.parameters[None], None, lambda span: span.logs[0])


def score_products(panel: Panel, point: Point) -> Matrix:
    """The sum over persons of their weighted gradients' outer products: a sandwich's meat."""

    def products(span: _Persons) -> Matrix:
        gradients = span.scores[0] * span.posterior[0, ..., None]
        gradients[..., -1] -= span.weights[:, None] * point.shares
        flat = gradients.reshape(len(gradients), -1)
        summed: Matrix = flat.T @ flat
        return summed

    return reduce(np.add, _by_span(panel, point.parameters[None], None, products))


class _Persons(NamedTuple):
    """What a span of persons gives at a stack of parameters."""

    weights: Vector  # (persons)
    logs: Matrix  # (points, persons, classes), of the posteriors.
    posterior: Matrix  # The same shape: the posteriors times the weights.
    scores: Matrix  # (points, persons, classes, d + 1): the gradients if the class were known.
    loglik: Vector  # (points)
    complete: Matrix  # As in a `Point`.


def _by_span(
    panel: Panel, parameters: Matrix, tilt: Matrix | None, summarize: Callable[[_Persons], S]
) -> Iterator[S]:
    log_shares = _log_shares(parameters)
    count, n_classes, width = parameters.shape

    def part(tiles: ChoiceTiles, span: tuple[int, int]) -> S:
        stop_if_cancelled()
        weights = panel.sets.weights[slice(*span)].copy()
        logs = log_shares[:, None].repeat(len(weights), axis=1)
        if tilt is not None:
            logs += tilt[:, slice(*span)]
        posterior = np.ones(logs.shape)
        scores = np.zeros((*logs.shape, width))
        loglik = np.empty(count)
        complete = np.zeros((*parameters.shape, width))
        chances = np.empty((n_classes, len(tiles.gaps), DOUBLES))
        room = np.empty((tiles.starts[1] + 2, width - 1, DOUBLES))
        add_sums(
            tiles, weights, parameters, logs, posterior, scores, complete, loglik, chances, room
        )
        scores[..., -1] = 1.0
        return summarize(_Persons(weights, logs, posterior, scores, loglik, complete))

    run = parallel_map if len(panel.tiles) > 1 else map
    return run(lambda task: part(*task), zip(panel.tiles, panel.sets.spans, strict=True))


def _derivatives(span: _Persons) -> list[Matrix]:
    """These persons' part of a `Point`'s sums."""
    # The information lost is the posterior covariance of the scores (Louis 1982).
    weighted = span.scores * span.posterior[..., None]
    within = weighted.transpose(0, 2, 3, 1) @ span.scores.transpose(0, 2, 1, 3)
    flat = weighted.reshape(*weighted.shape[:2], -1)
    flat /= np.sqrt(span.weights)[:, None]
    missing = block_diagonal(within) - flat.mT @ flat
    return [span.loglik, within[..., -1].copy(), span.complete, missing]
