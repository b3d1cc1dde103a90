"""Maximize the likelihood from given starts, by steps that turn from EM's into Newton's.

This is the EM gradient algorithm (Lange 1995), with Levenberg-Marquardt damping between the
complete and the observed information.
"""

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.progress import Progress
from polars_ml.steps.latent_class.kernels.likelihood import Point, block_diagonal, evaluate
from polars_ml.steps.latent_class.kernels.panel import Panel

# The gain in log-likelihood that a further step would promise, and the most steps.
_ROUGH = 1e-3
_EXACT = 1e-10
_ROUGH_STEPS = 100
_EXACT_STEPS = 500


def explore(
    panel: Panel,
    starts: Matrix,
    damping: float = 1.0,
    offsets: Matrix | None = None,
    steps: int = _ROUGH_STEPS,
) -> list[Point]:
    """A point near the maximum above each of a stack of starts."""
    points = evaluate(panel, starts, offsets)
    reached = dict[int, Point]()
    active = np.arange(len(starts))
    dampings = np.full(len(starts), damping)
    for left in reversed(range(steps)):
        gain = _advance(panel, points, dampings, None if offsets is None else offsets[active])
        done = (gain < _ROUGH) | (left == 0)
        reached |= {int(active[i]): points.pick(i) for i in np.flatnonzero(done).tolist()}
        if done.all():
            break
        if done.any():
            points = points.pick(~done)
            active = active[~done]
            dampings = dampings[~done]
    return [reached[i] for i in range(len(starts))]


def finish(panel: Panel, start: Matrix, damping: float, progress: Progress) -> tuple[Matrix, bool]:
    """The parameters of the highest point above one start, and whether the steps converged."""
    points = evaluate(panel, start[None])
    dampings = np.array([damping])
    for _ in range(_EXACT_STEPS):
        gain = _advance(panel, points, dampings, None)
        progress.advance()
        if gain[0] < _EXACT and dampings[0] < _EXACT:
            return points.parameters[0], True
    return points.parameters[0], False


def _advance(panel: Panel, points: Point, dampings: Vector, offsets: Matrix | None) -> Vector:
    """Try a step from each point, in place, and return the gains that Newton's would promise.

    With a damping of 1, a step is EM's with one Newton step for its M part, which
    is safe far from a maximum. With 0 it is Newton's on the full likelihood, which does not
    crawl near one. Success lowers the damping and failure raises it.
    """
    axes, observed = _curvature(points, dampings)
    curvature = np.clip(np.abs(observed), 1e-6, 1.0)
    damping = dampings[:, None]
    slope = (points.gradient.reshape(len(axes), 1, -1) @ axes)[:, 0]
    step = axes @ (slope / np.maximum(curvature + damping * (1 - curvature), damping))[..., None]
    trials = evaluate(panel, points.parameters + step.reshape(points.parameters.shape), offsets)
    higher = trials.loglik >= points.loglik - 1e-13 * np.abs(points.loglik)
    for old, new in zip(points, trials, strict=True):
        old[higher] = new[higher]
    gains: Vector = (slope * slope / curvature).sum(axis=1)
    lowered = dampings / np.where(gains < _ROUGH, 1000, 4)
    dampings[:] = np.where(higher, lowered, np.clip(8 * dampings, 0.01, 1e100))
    return gains


def _curvature(points: Point, ridges: Vector) -> tuple[Matrix, Matrix]:
    """Axes, one a column, along which the complete information plus a ridge is the identity.

    The observed information is diagonal along them too, and is returned with them. It is at
    most 1, and above 0 at a maximum.
    """
    values, vectors = np.linalg.eigh(points.complete)
    values = np.maximum(values + ridges[:, None, None], 1e-11 + 1e-14 * values[..., -1:])
    whiten = block_diagonal(vectors / np.sqrt(values)[..., None, :])
    lost, turns = np.linalg.eigh(whiten.mT @ points.missing @ whiten)
    return whiten @ turns, 1 - lost
