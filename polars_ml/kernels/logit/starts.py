"""Find the highest of a mixture's many maxima: random starts, then moves from the best."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from polars_ml.kernels.arrays import Matrix
from polars_ml.kernels.logit.climb import EXACT, ROUGH, climb
from polars_ml.kernels.logit.likelihood import Point
from polars_ml.kernels.logit.panel import Panel
from polars_ml.progress import Progress
from polars_ml.threads import parallel_map

_SAMPLE_ROWS, _SAMPLE_PERSONS = 60_000, 1_000
_FINALISTS = 3
_DOUBTFUL = 12
_MOST_ROUNDS = 10
_ROUGH_STEPS = 100
_BETTER = 0.01


def best_mixture(
    panel: Panel, pooled: Matrix, n_classes: int, n_init: int, seed: int, progress: Progress
) -> tuple[Point, bool]:
    """The best maximum found, and whether its climb ended. `pooled` is the one-class solution.

    The features must have about unit variance. A large panel is explored on a sample of its
    persons, and the best few solutions are finished on all.
    """
    rng = np.random.default_rng([seed, n_classes])
    size = max(_SAMPLE_PERSONS, panel.n_persons * _SAMPLE_ROWS // len(panel.sets.others))
    sample = panel
    if 2 * size < panel.n_persons:
        kept = np.sort(rng.choice(panel.n_persons, size, replace=False))
        sample = Panel.of(panel.sets.of_persons(kept), panel.turn)

    def run(trials: Iterable[Callable[[], Point]]) -> list[Point]:
        points = []
        for point in parallel_map(lambda trial: trial(), trials):
            points = _distinct([*points, point])
            progress.advance()
        return points

    starts = (_random_start(pooled, n_classes, rng) for _ in range(n_init))
    found = run(partial(_rough, sample, start) for start in starts)
    for _ in range(_MOST_ROUNDS):
        best = found[0]
        moves = [partial(_rough, sample, start) for start in _regroupings(best, rng)]
        moves += [partial(_moved, sample, best, *move) for move in _doubts(sample, best)]
        found = _distinct(found + run(moves))
        if found[0].loglik < best.loglik + _BETTER:
            break
    if sample is not panel:
        found = run(partial(_rough, panel, point.parameters, 0.1) for point in found)
    return climb(panel, found[0].parameters, EXACT, damping=1e-4, progress=progress)


def _distinct(points: list[Point]) -> list[Point]:
    """The highest few that differ, highest first."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: -point.loglik):
        if not kept or point.loglik < kept[-1].loglik - _BETTER:
            kept.append(point)
    return kept[:_FINALISTS]


def _rough(panel: Panel, start: Matrix, damping: float = 1.0) -> Point:
    return climb(panel, start, ROUGH, damping=damping, most_steps=_ROUGH_STEPS)[0]


def _random_start(pooled: Matrix, n_classes: int, rng: np.random.Generator) -> Matrix:
    """Classes scattered around the pooled solution.

    The usual start, a random split of the persons, gives nearly equal classes, and those part
    in the same direction almost every time.
    """
    d = pooled.shape[1] - 1
    start = np.repeat(pooled, n_classes, axis=0)
    start[:, :d] += rng.normal(scale=rng.uniform(0.3, 2.0) / np.sqrt(d), size=(n_classes, d))
    return start


def _regroupings(point: Point, rng: np.random.Generator) -> list[Matrix]:
    """Starts in which one class is given up, and another is split in two."""
    n_classes, width = point.parameters.shape
    pairs = [(a, b) for a in range(n_classes) for b in range(n_classes) if a != b]
    starts = []
    for dropped, split in rng.permutation(pairs)[: 4 * n_classes]:
        start, push = point.parameters.copy(), rng.normal(scale=width**-0.5, size=width)
        push[-1], start[split, -1] = 0.0, start[split, -1] - np.log(2)
        start[dropped], start[split] = start[split] + push, start[split] - push
        starts.append(start)
    return starts


def _doubts(panel: Panel, point: Point) -> list[tuple[int, int]]:
    """The persons who most nearly belong to another class, each with that class.

    A person pulls their class toward them, which then holds them there, so some maxima differ
    by a single person. What the pull gains grows with the square of their occasions.
    """
    logs, occasions = point.log_posterior, np.diff(panel.sets.persons)
    second = np.argsort(logs, axis=1)[:, -2]
    nearness = logs[np.arange(len(logs)), second] / occasions**2
    persons = np.argsort(-nearness, kind="stable")[:_DOUBTFUL]
    return [(int(person), int(second[person])) for person in persons if occasions[person] > 1]


def _moved(panel: Panel, point: Point, person: int, to: int) -> Point:
    """The maximum reached by holding a person in another class for a while."""
    tilt = np.zeros(point.log_posterior.shape)
    tilt[person] = -1e4
    tilt[person, to] = 0.0
    held, _ = climb(panel, point.parameters, ROUGH, tilt=tilt, damping=0.3, most_steps=3)
    return _rough(panel, held.parameters, 0.1)
