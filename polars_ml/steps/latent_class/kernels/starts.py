"""Find the highest of a mixture's many maxima: random starts, then a local search.

That search makes split-and-merge moves (after Ueda et al. 2000), and reassigns single persons.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.progress import Progress
from polars_ml.steps.latent_class.kernels.likelihood import Point, log_posteriors
from polars_ml.steps.latent_class.kernels.newton import explore, finish
from polars_ml.steps.latent_class.kernels.panel import Panel
from polars_ml.threads import parallel_map

_SAMPLE_ROWS = 60_000
_SAMPLE_PERSONS = 1_000
_FINALISTS = 3
_BORDERLINE = 12
_MOST_ROUNDS = 10
_BETTER = 0.01
_STACK_WORK = 6_000_000

_Task: TypeAlias = Callable[[], list[Point]]


def best_mixture(
    panel: Panel, pooled: Matrix, n_classes: int, n_init: int, seed: int, progress: Progress
) -> tuple[Matrix, bool]:
    """The best maximum found, and whether it converged. `pooled` is the one-class solution.

    The features must have about unit variance. A large panel is explored on a sample of its
    persons, and the best few solutions are finished on all.
    """
    rng = np.random.default_rng([seed, n_classes])
    size = max(_SAMPLE_PERSONS, panel.sets.n_persons * _SAMPLE_ROWS // panel.sets.n_others)
    sample = panel
    if 2 * size < panel.sets.n_persons:
        kept = np.sort(rng.choice(panel.sets.n_persons, size, replace=False))
        sample = Panel.of(panel.sets.of_persons(kept), panel.whitening)

    def run(tasks: list[_Task]) -> list[Point]:
        points: list[Point] = []
        for reached in parallel_map(lambda task: task(), tasks):
            points = _distinct(points + reached)
            progress.advance(len(reached))
        return points

    starts = np.array([_random_start(pooled, n_classes, rng) for _ in range(n_init)])
    found = run(_tasks(explore, sample, starts, n_classes))
    for _ in range(_MOST_ROUNDS):
        best = found[0]
        tasks = _tasks(explore, sample, _split_merge_starts(best, rng), n_classes)
        tasks += _tasks(partial(_reassigned, best), sample, _borderline(sample, best), n_classes)
        found = _distinct(found + run(tasks))
        if found[0].loglik < best.loglik + _BETTER:
            break
    if sample is not panel:
        found = run([partial(explore, panel, point.parameters[None], 0.1) for point in found])
    return finish(panel, found[0].parameters, 1e-4, progress)


def _tasks(
    maximize: Callable[[Panel, Any], list[Point]], panel: Panel, items: NDArray[Any], n_classes: int
) -> list[_Task]:
    """The maximizations from these items, several to a task if each is little work."""
    work = panel.sets.n_others * panel.whitening.size * n_classes
    size = int(np.clip(_STACK_WORK // work, 1, 10))
    count = -(-len(items) // size)
    parts = np.array_split(items, count) if count else []
    return [partial(maximize, panel, part) for part in parts]


def _distinct(points: list[Point]) -> list[Point]:
    """The highest few that differ, highest first."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: -float(point.loglik)):
        if not kept or point.loglik < kept[-1].loglik - _BETTER:
            kept.append(point)
    return kept[:_FINALISTS]


def _random_start(pooled: Matrix, n_classes: int, rng: np.random.Generator) -> Matrix:
    """Classes scattered around the pooled solution.

    The usual start, a random split of the persons, gives nearly equal classes, and those part
    in the same direction almost every time.
    """
    d = pooled.shape[1] - 1
    start = np.repeat(pooled, n_classes, axis=0)
    start[:, :d] += rng.normal(scale=rng.uniform(0.3, 2.0) / np.sqrt(d), size=(n_classes, d))
    return start


def _split_merge_starts(point: Point, rng: np.random.Generator) -> Matrix:
    """Starts in which one class is given up, and another is split in two."""
    n_classes, width = point.parameters.shape
    pairs = [(a, b) for a in range(n_classes) for b in range(n_classes) if a != b]
    starts = []
    for dropped, split in rng.permutation(pairs)[: 4 * n_classes]:
        start = point.parameters.copy()
        push = rng.normal(scale=width**-0.5, size=width)
        push[-1] = 0.0
        start[split, -1] = start[split, -1] - np.log(2)
        start[dropped] = start[split] + push
        start[split] -= push
        starts.append(start)
    return np.array(starts)


def _borderline(panel: Panel, point: Point) -> Indices:
    """The persons who most nearly belong to another class, each with that class.

    A person pulls their class toward them, which then holds them there, so some maxima differ
    by a single person. What the pull gains grows with the square of their occasions.
    """
    logs = np.concatenate([*log_posteriors(panel, point)])
    occasions = np.diff(panel.sets.persons)
    second = np.argsort(logs, axis=1)[:, -2]
    nearness = logs[np.arange(len(logs)), second] / occasions**2
    persons = np.argsort(-nearness, kind="stable")[:_BORDERLINE]
    return np.stack([persons, second[persons]], axis=1)[occasions[persons] > 1]


def _reassigned(point: Point, panel: Panel, moves: Indices) -> list[Point]:
    """The maxima reached by holding a person in another class for a while."""
    offsets = np.zeros((len(moves), panel.sets.n_persons, len(point.parameters)))
    each = np.arange(len(moves))
    offsets[each, moves[:, 0]] = -1e4
    offsets[each, moves[:, 0], moves[:, 1]] = 0.0
    held = explore(panel, point.parameters[None].repeat(len(moves), axis=0), 0.3, offsets, steps=3)
    return explore(panel, np.array([point.parameters for point in held]), 0.1)
