"""The log-likelihood of a mixture of logits, with its exact first and second derivatives.

Parameters are a (classes, d + 1) array: each class's coefficients, then the logit of its share.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.logit.panel import Panel, Tiles
from polars_ml.kernels.simd import DOUBLES, exp, fma, larger, load, repeat, splat, store, total
from polars_ml.threads import parallel_map, stop_if_cancelled

_NEGLIGIBLE = 1e-15  # A posterior below this adds nothing to the derivatives.


@dataclass(frozen=True)
class Point:
    """The likelihood at some parameters. Its negative Hessian is `complete` less `missing`."""

    parameters: Matrix
    loglik: float
    gradient: Matrix
    # (classes, d + 1, d + 1): the information if classes were known. The logits get n * share on
    # the diagonal alone, which pins down their common shift and changes no contrast.
    complete: Matrix
    missing: Matrix  # The information lost by not knowing them, over all parameters.
    log_posterior: Matrix  # (persons, classes)

    @property
    def shares(self) -> Vector:
        """The classes' shares of persons."""
        return np.exp(_log_shares(self.parameters))

    def reordered(self, order: Indices) -> Self:
        """The same point with its classes in another order."""
        places = np.arange(self.parameters.size).reshape(self.parameters.shape)[order].ravel()
        return type(self)(
            self.parameters[order],
            self.loglik,
            self.gradient[order],
            self.complete[order],
            self.missing[np.ix_(places, places)],
            self.log_posterior[:, order],
        )


def block_diagonal(blocks: Matrix) -> Matrix:
    """The square matrix with these blocks (classes, width, width) on its diagonal."""
    n_classes, width, _ = blocks.shape
    whole, own = np.zeros((n_classes, width, n_classes, width)), np.arange(n_classes)
    whole[own, :, own, :] = blocks
    return whole.reshape(n_classes * width, -1)


def _log_shares(parameters: Matrix) -> Vector:
    logs: Vector = parameters[:, -1] - np.logaddexp.reduce(parameters[:, -1])
    return logs


def evaluate(panel: Panel, parameters: Matrix, tilt: Matrix | None = None) -> Point:
    """The likelihood and its derivatives. tilt (persons, classes) adds to the log priors."""
    log_shares, logs = _log_shares(parameters), np.empty((panel.n_persons, len(parameters)))
    logs[:] = log_shares if tilt is None else log_shares + tilt

    def part(task: tuple[Tiles, tuple[int, int]]) -> tuple[float, Matrix, Matrix, Matrix]:
        stop_if_cancelled()
        return _of_span(task[0], parameters, logs[slice(*task[1])])

    run = parallel_map if len(panel.tiles) > 1 else map
    parts = run(part, zip(panel.tiles, panel.sets.spans, strict=True))
    loglik, gradient, complete, missing = next(parts)
    for more in parts:
        loglik, gradient = loglik + more[0], gradient + more[1]
        complete, missing = complete + more[2], missing + more[3]
    complete[:, -1, -1] = panel.n_persons * np.exp(log_shares)
    gradient[:, -1] -= complete[:, -1, -1]
    return Point(parameters, loglik, gradient, complete, missing, logs)


def _of_span(
    tiles: Tiles, parameters: Matrix, logs: Matrix
) -> tuple[float, Matrix, Matrix, Matrix]:
    """These persons' part of the sums. It turns logs (persons, classes) into log posteriors."""
    (n_classes, width), n = parameters.shape, len(logs)
    chances, posterior = np.empty((n_classes, len(tiles.gaps), DOUBLES)), np.ones(logs.shape)
    scores, complete = np.zeros((n, n_classes, width)), np.zeros((n_classes, width, width))
    room = np.empty((tiles.starts[1] + 2, width, DOUBLES))
    loglik = _both(tiles, parameters, logs, posterior, chances, room, scores, complete)
    scores[..., -1] = 1.0
    # The information lost is the posterior covariance of the scores (Louis 1982).
    weighted = scores * posterior[..., None]
    within, flat = weighted.transpose(1, 2, 0) @ scores.transpose(1, 0, 2), weighted.reshape(n, -1)
    return loglik, within[:, -1].copy(), complete, block_diagonal(within) - flat.T @ flat


@kernel(_nrt=False)
def _both(
    tiles: Tiles,
    parameters: Matrix,
    logs: Matrix,
    posterior: Matrix,
    chances: Matrix,
    room: Matrix,
    scores: Matrix,
    complete: Matrix,
) -> float:
    # One call: on a small panel, winning back the GIL takes as long as either half.
    loglik = _expect(tiles, parameters, logs, posterior, chances, room[0])
    _differentiate(tiles, chances, posterior, room, scores, complete)
    return loglik


@kernel(_nrt=False)
def _expect(
    tiles: Tiles, parameters: Matrix, logs: Matrix, posterior: Matrix, chances: Matrix, room: Matrix
) -> float:
    """Write the slots' probabilities and the persons' posteriors, and return the likelihood.

    Until the end, posterior (ones at first) multiplies up each person's denominators, so that
    one logarithm serves many occasions.
    """
    (n_classes, width), slots = parameters.shape, len(tiles.gaps)
    zero, lowest = splat(0.0), splat(-300.0)  # Any lower, and products would turn subnormal.
    for t in range(len(tiles.starts) - 1):
        first, last, owners = tiles.starts[t], tiles.starts[t + 1], tiles.owners[t * DOUBLES :]
        for c in range(n_classes):
            top = zero
            for s in range(first, last):
                utility = load(tiles.gaps, (s * width + width - 1) * DOUBLES)
                for f in range(width - 1):
                    gap = load(tiles.gaps, (s * width + f) * DOUBLES)
                    utility = fma(gap, repeat(parameters, c * width + f), utility)
                store(chances, (c * slots + s) * DOUBLES, utility)
                top = larger(utility, top)
            denominator = exp(larger(lowest, zero - top))
            for at in range((c * slots + first) * DOUBLES, (c * slots + last) * DOUBLES, DOUBLES):
                odds = exp(larger(lowest, load(chances, at) - top))
                store(chances, at, odds)
                denominator = denominator + odds
            share = splat(1.0) / denominator
            for at in range((c * slots + first) * DOUBLES, (c * slots + last) * DOUBLES, DOUBLES):
                store(chances, at, load(chances, at) * share)
            store(room, 0, top)
            store(room, DOUBLES, denominator)
            for lane in range(min(DOUBLES, len(owners))):
                p = np.uint64(owners[lane])
                logs[p, c] -= room[0, lane]
                posterior[p, c] *= room[1, lane]
                if posterior[p, c] > 1e250:
                    logs[p, c] -= np.log(posterior[p, c])
                    posterior[p, c] = 1.0
    loglik = 0.0
    for person in range(len(logs)):
        log, weights, most, summed = logs[person], posterior[person], -np.inf, 0.0
        for c in range(n_classes):
            log[c] -= np.log(weights[c])
            most = max(most, log[c])
        for c in range(n_classes):
            weights[c] = np.exp(log[c] - most)
            summed += weights[c]
        own = most + np.log(summed)
        loglik += own
        for c in range(n_classes):
            log[c] -= own
            weights[c] = 0.0 if weights[c] < _NEGLIGIBLE else weights[c] / summed
    return loglik


@kernel(_nrt=False)
def _differentiate(
    tiles: Tiles, chances: Matrix, posterior: Matrix, room: Matrix, scores: Matrix, complete: Matrix
) -> None:
    """Add to scores (persons, classes, d + 1), and to each class's weighted information.

    room is (the most slots + 2, d + 1, DOUBLES): posteriors, mean gaps, then weighted gaps.
    """
    n_classes, width, _ = complete.shape
    slots, means, rest = len(tiles.gaps), width * DOUBLES, 2 * width * DOUBLES
    for t in range(len(tiles.starts) - 1):
        first, last, owners = tiles.starts[t], tiles.starts[t + 1], tiles.owners[t * DOUBLES :]
        base, size, used = (
            first * width * DOUBLES,
            (last - first) * width,
            min(DOUBLES, len(owners)),
        )
        for c in range(n_classes):
            for lane in range(DOUBLES):
                room[0, 0, lane] = posterior[np.uint64(owners[lane]), c] if lane < used else 0.0
            weight = load(room, 0)
            if total(weight) == 0.0:
                continue
            for f in range(width - 1):
                mean = splat(0.0)
                for s in range(last - first):
                    at, chance = (s * width + f) * DOUBLES, (c * slots + first + s) * DOUBLES
                    part = load(chances, chance) * load(tiles.gaps, base + at)
                    store(room, rest + at, part * weight)
                    mean = mean + part
                store(room, means + f * DOUBLES, mean)
                pull = splat(0.0) - mean * weight
                for g in range(f + 1):
                    product = pull * load(room, means + g * DOUBLES)
                    for at in range(0, size * DOUBLES, width * DOUBLES):
                        gap = load(tiles.gaps, base + at + g * DOUBLES)
                        product = fma(load(room, rest + at + f * DOUBLES), gap, product)
                    complete[c, f, g] = complete[c, g, f] = complete[c, f, g] + total(product)
            for lane in range(used):
                p = np.uint64(owners[lane])
                for f in range(width - 1):
                    scores[p, c, f] -= room[1, f, lane]
