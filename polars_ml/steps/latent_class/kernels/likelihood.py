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
        return np.exp(log_shares(self.parameters))

    def pick(self, which: int | Mask) -> "Point":
        """One point of a stack, or some."""
        return Point(*(part[which] for part in self))


def block_diagonal(blocks: Matrix) -> Matrix:
    """The square matrices with these blocks (..., classes, width, width) on their diagonals."""
    *stack, n_classes, width, _ = blocks.shape
    whole = blocks[..., None, :] * np.eye(n_classes)[:, None, :, None]
    return whole.reshape(*stack, n_classes * width, n_classes * width)


def log_shares(parameters: Matrix) -> Matrix:
    """The logs of the classes' shares of persons."""
    logits = parameters[..., -1]
    logs: Matrix = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return logs


def evaluate(panel: Panel, parameters: Matrix, offsets: Matrix | None = None) -> Point:
    """The points at a stack of parameters. offsets (points, persons, classes) move log priors."""
    parts = _by_span(panel, parameters, offsets, _derivatives)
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
    panel: Panel, parameters: Matrix, offsets: Matrix | None, summarize: Callable[[_Persons], S]
) -> Iterator[S]:
    log_priors = log_shares(parameters)
    count, n_classes, width = parameters.shape

    def part(tiles: ChoiceTiles, span: Indices) -> S:
        stop_if_cancelled()
        weights = panel.sets.weights[span]
        logs = log_priors[:, None].repeat(len(weights), axis=1)
        if offsets is not None:
            logs += offsets[:, span]
        posterior = np.ones(logs.shape)
        scores = np.zeros((*logs.shape, width))
        loglik = np.empty(count)
        complete = np.zeros((*parameters.shape, width))
        probs = np.empty((n_classes, len(tiles.diffs), DOUBLES))
        scratch = np.empty((tiles.starts[1] + 2, width - 1, DOUBLES))
        add_sums(
            tiles, weights, parameters, logs, posterior, scores, complete, loglik, probs, scratch
        )
        scores[..., -1] = 1.0
        return summarize(_Persons(weights, logs, posterior, scores, loglik, complete))

    return parallel_map(lambda task: part(*task), zip(panel.tiles, panel.sets.spans, strict=True))


def _derivatives(span: _Persons) -> list[Matrix]:
    """These persons' part of a `Point`'s sums."""
    # The information lost is the posterior covariance of the scores (Louis 1982).
    weighted = span.scores * span.posterior[..., None]
    within = weighted.transpose(0, 2, 3, 1) @ span.scores.transpose(0, 2, 1, 3)
    flat = weighted.reshape(*weighted.shape[:2], -1)
    flat /= np.sqrt(span.weights)[:, None]
    missing = block_diagonal(within) - flat.mT @ flat
    return [span.loglik, within[..., -1].copy(), span.complete, missing]
