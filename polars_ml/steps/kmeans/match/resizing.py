"""Turn an earlier model's centres into a start with another number of them."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.kmeans.kernels.moves import merge_centres

_ALL_TRIALS = 64


def merged(centres: Matrix, masses: Vector, k: int) -> Matrix:
    """At most k centres, by Ward's (1963) cheapest merges."""
    size = len(centres)
    batch = centres[None].copy()
    merge_centres(batch, masses[None].copy(), k, np.zeros(size, np.int32), np.empty(size))
    return batch[0, :k]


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
    won = weights * (_squared_distances(rows, row) < squares)
    centre = rows @ won / won.sum() if won.any() else row
    return centre, _squared_distances(rows, centre)


def _squared_distances(rows: Matrix, centre: Vector) -> Vector:
    gaps = rows - centre[:, None]
    return np.asarray(np.einsum("ji,ji->i", gaps, gaps))
