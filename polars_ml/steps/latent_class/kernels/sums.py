"""The sums over one span's occasions that make up the likelihood and its derivatives."""

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import DOUBLES, exp, fma, larger, load, repeat, splat, store, total
from polars_ml.steps.latent_class.kernels.panel import ChoiceTiles

_ABSENT = -1e290  # A utility that rules out an empty slot.
_NEGLIGIBLE = 1e-15  # A posterior below this adds nothing to the derivatives.


@kernel(_nrt=False)
def add_sums(
    tiles: ChoiceTiles,
    person_weights: Vector,
    parameters: Matrix,
    logs: Matrix,
    posterior: Matrix,
    scores: Matrix,
    complete: Matrix,
    loglik: Vector,
    probs: Matrix,
    scratch: Matrix,
) -> None:
    """Fill the outputs for each set of parameters (points, classes, d + 1).

    logs (points, persons, classes) turns from log priors into log posteriors, whose exponentials
    times the weights go to posterior (ones at first). probs (classes, slots, DOUBLES) and scratch
    are scratch.
    """
    for i in range(len(parameters)):
        loglik[i] = _expect(
            tiles, person_weights, parameters[i], logs[i], posterior[i], probs, scratch
        )
        _differentiate(tiles, probs, posterior[i], scratch, scores[i], complete[i])


@kernel(_nrt=False)
def _expect(
    tiles: ChoiceTiles,
    person_weights: Vector,
    parameters: Matrix,
    logs: Matrix,
    posterior: Matrix,
    probs: Matrix,
    scratch: Matrix,
) -> float:
    """Write the slots' probabilities and the persons' posteriors, and return the likelihood.

    Until the end, posterior multiplies up each person's denominators, so that
    one logarithm serves many occasions.
    """
    n_classes, width = parameters.shape
    slots, d, _ = tiles.diffs.shape
    zero = splat(0.0)
    lowest = splat(-300.0)  # Any lower, and products would turn subnormal.
    for t in range(len(tiles.starts) - 1):
        first = tiles.starts[t]
        last = tiles.starts[t + 1]
        owners = tiles.owners[t * DOUBLES :]
        for c in range(n_classes):
            top = zero
            for s in range(first, last):
                beyond = splat(s - first + 1.0) - load(tiles.sizes, t * DOUBLES)
                utility = larger(beyond, zero) * splat(_ABSENT)
                for f in range(d):
                    diff = load(tiles.diffs, (s * d + f) * DOUBLES)
                    utility = fma(diff, repeat(parameters, c * width + f), utility)
                store(probs, (c * slots + s) * DOUBLES, utility)
                top = larger(utility, top)
            denominator = exp(larger(lowest, zero - top))
            for at in range((c * slots + first) * DOUBLES, (c * slots + last) * DOUBLES, DOUBLES):
                odds = exp(larger(lowest, load(probs, at) - top))
                store(probs, at, odds)
                denominator = denominator + odds
            share = splat(1.0) / denominator
            for at in range((c * slots + first) * DOUBLES, (c * slots + last) * DOUBLES, DOUBLES):
                store(probs, at, load(probs, at) * share)
            store(scratch, 0, top)
            store(scratch, d * DOUBLES, denominator)
            for lane in range(min(DOUBLES, len(owners))):
                p = np.uint64(owners[lane])
                logs[p, c] -= scratch[0, 0, lane]
                posterior[p, c] *= scratch[1, 0, lane]
                if posterior[p, c] > 1e250:
                    logs[p, c] -= np.log(posterior[p, c])
                    posterior[p, c] = 1.0
    loglik = 0.0
    for person in range(len(logs)):
        log = logs[person]
        weights = posterior[person]
        most = -np.inf
        summed = 0.0
        for c in range(n_classes):
            log[c] -= np.log(weights[c])
            most = max(most, log[c])
        for c in range(n_classes):
            weights[c] = np.exp(log[c] - most)
            summed += weights[c]
        own = most + np.log(summed)
        loglik += own * person_weights[person]
        for c in range(n_classes):
            log[c] -= own
            share = 0.0 if weights[c] < _NEGLIGIBLE else weights[c] / summed
            weights[c] = share * person_weights[person]
    return loglik


@kernel(_nrt=False)
def _differentiate(
    tiles: ChoiceTiles,
    probs: Matrix,
    posterior: Matrix,
    scratch: Matrix,
    scores: Matrix,
    complete: Matrix,
) -> None:
    """Add to scores (persons, classes, d + 1), and to each class's weighted information.

    scratch is (the most slots + 2, d, DOUBLES): posteriors, mean diffs, then weighted diffs.
    """
    n_classes = len(complete)
    slots, d, _ = tiles.diffs.shape
    means = d * DOUBLES
    rest = 2 * d * DOUBLES
    for t in range(len(tiles.starts) - 1):
        first = tiles.starts[t]
        last = tiles.starts[t + 1]
        owners = tiles.owners[t * DOUBLES :]
        base = first * d * DOUBLES
        size = (last - first) * d
        used = min(DOUBLES, len(owners))
        for c in range(n_classes):
            for lane in range(DOUBLES):
                scratch[0, 0, lane] = posterior[np.uint64(owners[lane]), c] if lane < used else 0.0
            weight = load(scratch, 0)
            if total(weight) == 0.0:
                continue
            for f in range(d):
                mean = splat(0.0)
                for s in range(last - first):
                    at = (s * d + f) * DOUBLES
                    prob_at = (c * slots + first + s) * DOUBLES
                    part = load(probs, prob_at) * load(tiles.diffs, base + at)
                    store(scratch, rest + at, part * weight)
                    mean = mean + part
                store(scratch, means + f * DOUBLES, mean)
                pull = splat(0.0) - mean * weight
                for g in range(f + 1):
                    product = pull * load(scratch, means + g * DOUBLES)
                    for at in range(0, size * DOUBLES, d * DOUBLES):
                        diff = load(tiles.diffs, base + at + g * DOUBLES)
                        product = fma(load(scratch, rest + at + f * DOUBLES), diff, product)
                    complete[c, f, g] = complete[c, g, f] = complete[c, f, g] + total(product)
            for lane in range(used):
                p = np.uint64(owners[lane])
                for f in range(d):
                    scores[p, c, f] -= scratch[1, f, lane]
