"""Turn an earlier model's centres into a start with another number of them."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector

_MERGE_CANDIDATES = 16
_ALL_TRIALS = 64


def merged(centres: Matrix, masses: Vector, k: int) -> tuple[Matrix, Indices]:
    """At most k centres, and the one that each given centre has become.

    Pairs are merged by Ward's (1963) criterion. Only the lightest clusters look for a partner,
    which is exact for up to 16 and keeps the time of a merge linear in their number.
    """
    centres = centres.copy()
    masses = masses.copy()
    owners = np.arange(len(centres))
    alive = np.arange(len(centres))
    while len(alive) > k:
        light = alive[np.argsort(masses[alive], kind="stable")[:_MERGE_CANDIDATES]]
        costs = np.array([squared_distances(centres[alive].T, centres[one]) for one in light])
        costs /= 1 / masses[light, None] + 1 / masses[alive]
        costs[light[:, None] == alive] = np.inf
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        gone = light[row]
        kept = alive[column]
        masses[kept] += masses[gone]
        centres[kept] += (centres[gone] - centres[kept]) * masses[gone] / masses[kept]
        owners[owners == gone] = kept
        alive = alive[alive != gone]
    return centres[alive], np.searchsorted(alive, owners)


def extended(
    centres: Matrix, rows: Matrix, weights: Vector, labels: Indices, k: int, seed: int
) -> tuple[Matrix, Indices]:
    """k centres and the labels of the rows (d, n), after adding centres by greedy k-means++."""
    rng = np.random.default_rng(seed)
    labels = labels.copy()
    squares = ((rows - centres[labels].T) ** 2).sum(axis=0)
    n_trials = max(_ALL_TRIALS // max(k - len(centres), 1), 4)
    added: list[Vector] = []
    for label in range(len(centres), k):
        chances = weights * squares
        trials = rng.choice(
            len(labels), n_trials, p=chances / chances.sum() if chances.any() else None
        )
        options = [_split_off(rows, weights, squares, rows[:, trial]) for trial in trials]
        centre, to_centre = min(options, key=lambda each: weights @ np.minimum(squares, each[1]))
        labels[to_centre < squares] = label
        squares = np.minimum(squares, to_centre)
        added.append(centre)
    return np.vstack([centres, *added]), labels


def _split_off(
    rows: Matrix, weights: Vector, squares: Vector, row: Vector
) -> tuple[Vector, Vector]:
    """The mean of the rows that a centre at this one would win, and every row's square to it."""
    won = weights * (squared_distances(rows, row) < squares)
    centre = rows @ won / won.sum() if won.any() else row
    return centre, squared_distances(rows, centre)


def squared_distances(rows: Matrix, centre: Vector) -> Vector:
    """Those of rows (d, n) from one centre (d)."""
    gaps = rows - centre[:, None]
    return np.asarray(np.einsum("ji,ji->i", gaps, gaps))
