"""A random forest (Breiman 2001) with hierarchical shrinkage (Agarwal et al. 2022).

The strength of the shrinkage is chosen on out-of-bag rows, so one setting suits both noisy and
clean targets. The first trees treat all terms alike, and the rest try a term more often the more
it gained in those, as in iterative random forests (Basu et al. 2018).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.steps.drivers.kernels.splitting import binned, grow_tree
from polars_ml.steps.drivers.kernels.training import Examples
from polars_ml.steps.drivers.kernels.trees import Trees
from polars_ml.threads import parallel_map, stop_if_cancelled

_N_TREES = 64
_PILOT_TREES = 8
_LEAST_CHANCE = 0.2
_CHANCE_PER_GAIN = 0.5
_SHRINKAGES = (0.0, 4.0, 12.0, 36.0, 100.0, 300.0, 900.0)
_TUNING_ROWS = 8000
_BATCH_ROWS = 100_000  # Rows × trees. So many nodes stay in cache, and are worth a task.


@dataclass(frozen=True)
class Forest:
    """The shrunk trees, in batches that threads can take one at a time."""

    batches: list[Trees]
    training_gains: Vector  # By term, of the trees as they grew.

    def average(self, values: NDArray[np.floating]) -> Vector:
        """The mean of the trees' predictions for values (p, n)."""
        totals = parallel_map(lambda trees: trees.total(values), self.batches)
        return np.asarray(sum(totals) / _N_TREES)

    def gains(self, rows: Examples, held_out: bool) -> Vector:
        """The impurity that each term's splits remove from these rows, or removed in training."""
        if not held_out:
            return self.training_gains
        return np.asarray(sum(parallel_map(lambda trees: trees.forest_gains(rows), self.batches)))


@dataclass(frozen=True)
class _Grown:
    trees: Trees
    gains: Vector
    votes: Indices  # For each tuning row, the trees that did not see it...
    effects: Matrix  # ...and the sum of their effects on it (shrinkages, rows).


def grow_forest(rows: Examples, rng: np.random.Generator) -> Forest:
    """Grow each tree on a bootstrap sample of the respondents, and shrink them all alike."""
    edges, codes = map(np.array, zip(*parallel_map(binned, rows.values), strict=True))
    distinct, units = np.unique(rows.units, return_inverse=True)
    is_tuning = np.arange(len(units)) % -(-len(units) // _TUNING_ROWS) == 0
    tuning = rows.where(is_tuning)
    mean = rows.mean

    def grow(chances: Vector, seeds: Sequence[np.random.Generator]) -> _Grown:
        arrays = []
        out_of_bag = []
        for own in seeds:
            stop_if_cancelled()
            draws = own.integers(len(distinct), size=len(distinct))
            times = np.bincount(draws, minlength=len(distinct))[units]
            arrays.append(grow_tree(codes, edges, rows.target, rows.weights * times, chances, own))
            out_of_bag.append(times[is_tuning] == 0)
        return _with_out_of_bag(Trees.join(arrays), tuning, np.array(out_of_bag), mean)

    def grow_all(chances: Vector, count: int) -> Iterator[_Grown]:
        seeds = rng.spawn(count)
        size = max(1, _BATCH_ROWS // len(units))
        batches = (seeds[start : start + size] for start in range(0, count, size))
        return parallel_map(partial(grow, chances), batches)

    grown = list(grow_all(np.ones(len(codes)), _PILOT_TREES))
    gains = np.sum([each.gains for each in grown], axis=0)
    chances = _LEAST_CHANCE + _CHANCE_PER_GAIN * gains / (gains.mean() + 1e-300)
    grown += grow_all(chances, _N_TREES - _PILOT_TREES)
    shrinkage, stretch = _best_setting(grown, tuning, mean)

    def shrink(each: _Grown) -> Trees:
        (effect,) = _effects(each.trees, mean, [shrinkage])
        each.trees.value[:] = mean + stretch * effect  # In place: nodes are most of the memory.
        return each.trees

    return Forest(list(parallel_map(shrink, grown)), np.sum([each.gains for each in grown], axis=0))


def _with_out_of_bag(trees: Trees, tuning: Examples, out_of_bag: Mask, mean: float) -> _Grown:
    """A new batch of trees, with what it predicts for the rows that it did not see."""
    leaves = np.hstack([at for _, at in trees.leaves(tuning.values)])[out_of_bag]
    row = np.nonzero(out_of_bag)[1]
    n = len(tuning.target)
    effects = [
        np.bincount(row, each.take(leaves), n) for each in _effects(trees, mean, _SHRINKAGES)
    ]
    gains = trees.training_gains(len(tuning.values))
    return _Grown(trees, gains, out_of_bag.sum(axis=0), np.array(effects))


def _effects(trees: Trees, mean: float, shrinkages: Sequence[float]) -> Iterator[Vector]:
    """For each shrinkage, every node's value less the mean."""
    step = trees.steps()
    size = trees.weight.take(trees.parent)
    for shrinkage in shrinkages:
        steps = step * size / (size + shrinkage)
        steps[trees.roots] = trees.value[trees.roots] - mean
        yield trees.sums_down(steps)


def _best_setting(grown: Sequence[_Grown], tuning: Examples, mean: float) -> tuple[float, float]:
    """The shrinkage and stretch at which the out-of-bag error stops falling."""
    votes = np.asarray(sum(each.votes for each in grown))
    effects = np.asarray(sum(each.effects for each in grown))[:, votes > 0] / votes[votes > 0]
    voted = tuning.where(votes > 0)
    best = (0.0, 1.0)
    lowest = np.inf
    for shrinkage, effect in zip(_SHRINKAGES, effects, strict=True):
        # Averaging pulls a forest's predictions toward the mean, which a stretch undoes.
        weighted = voted.weights * effect
        stretch = np.clip(weighted @ (voted.target - mean) / (weighted @ effect + 1e-300), 1, 1.5)
        error = voted.squared_error(mean + stretch * effect)
        if error >= lowest:
            break
        best = (shrinkage, float(stretch))
        lowest = error
    return best
