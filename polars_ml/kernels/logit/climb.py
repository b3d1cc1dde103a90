"""Climb from one start to a maximum, by steps that turn from EM's into Newton's."""

from typing import NamedTuple

import numpy as np

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.kernels.logit.likelihood import Point, block_diagonal, evaluate
from polars_ml.kernels.logit.panel import Panel
from polars_ml.progress import Progress

EXACT, ROUGH = 1e-10, 1e-3  # The gain in log-likelihood that a further step would promise.
_MOST_STEPS = 500


class Curvature(NamedTuple):
    """Directions along which the parameters' information, complete or observed, is diagonal."""

    axes: Matrix  # (parameters, parameters), one a column, each with complete information 1.
    observed: Vector  # The observed information along each: at most 1, and above 0 at a maximum.


def curvature(point: Point, ridge: float) -> Curvature:
    """The curvature at a point, with a ridge added to the complete information."""
    values, vectors = np.linalg.eigh(point.complete)
    floor = 1e-11 + 1e-14 * values[:, -1:]
    whiten = block_diagonal(vectors / np.sqrt(np.maximum(values + ridge, floor))[:, None, :])
    lost, turns = np.linalg.eigh(whiten.T @ point.missing @ whiten)
    return Curvature(whiten @ turns, 1 - lost)


def climb(
    panel: Panel,
    start: Matrix,
    tolerance: float,
    *,
    tilt: Matrix | None = None,
    damping: float = 1.0,
    most_steps: int = _MOST_STEPS,
    progress: Progress | None = None,
) -> tuple[Point, bool]:
    """The highest point reached, and whether the climb ended because it was the top.

    With a damping of 1, a step is EM's with one Newton step for its M part (Lange 1995), which
    is safe far from a maximum. With 0 it is Newton's on the full likelihood, which does not
    crawl near one. Success lowers the damping and failure raises it.
    """
    point = evaluate(panel, start, tilt)
    for _ in range(most_steps):
        axes, observed = curvature(point, damping)
        bend = np.clip(np.abs(observed), 1e-6, 1.0)
        slope = point.gradient.ravel() @ axes
        step = axes @ (slope / np.maximum(bend + damping * (1 - bend), damping))
        trial = evaluate(panel, point.parameters + step.reshape(start.shape), tilt)
        if progress is not None:
            progress.advance()
        if trial.loglik >= point.loglik - 1e-13 * abs(point.loglik):
            point, damping = trial, damping / 4
        else:
            damping = max(8 * damping, 0.01)
        if slope @ (slope / bend) < tolerance and (damping < tolerance or tolerance > EXACT):
            return point, True
    return point, False
