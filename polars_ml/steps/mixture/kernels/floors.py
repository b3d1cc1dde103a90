"""The least variance that a component may have, so that none collapses onto one value."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector

_LEAST_VARIANCE = 1e-8
_SPIKE_MIN_SHARE = 0.03
_SPIKE_MAX_WIDTH = 0.5


def variance_floor(rows: Matrix) -> Vector:
    """The floor (d) for each of the z-scores (d, n).

    A component that sits on a tied value gains likelihood without bound. If the value stands
    for an interval of width h, a standard deviation of h / 2 ends that: on a scale with such
    steps, the densities times h then add up to 1, within 1.5%, as probabilities would.
    """
    floor = np.full(len(rows), _LEAST_VARIANCE)
    for j, column in enumerate(rows):
        # Rounding joins the values that differ by arithmetic alone.
        values, counts = np.unique(column.round(9), return_counts=True)
        if len(values) > 1 and counts.max() > 1:
            width = max(_step(values, counts), _spike_width(values, counts))
            floor[j] = max(floor[j], width**2 / 4)
    return floor


def _step(values: Vector, counts: Indices) -> float:
    """The median gap from a tied value to the next. The commonest may be a 0 far from the rest."""
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    steps = np.delete(np.minimum(gaps[:-1], gaps[1:]), counts.argmax())
    others = np.delete(counts, counts.argmax())
    if len(others) > 1 and others[others > 1].sum() < others.sum() / 2:
        return 0.0
    order = steps.argsort()
    return float(steps[order[np.cumsum(others[order]).searchsorted(others.sum() / 2)]])


def _spike_width(values: Vector, counts: Indices) -> float:
    """The interval that as many rows fill around a value that is far commoner than any other.

    Gaps filled with the median make such a spike. One at either end is a segment, and stays so.
    """
    top = int(counts.argmax())
    size = counts[top]
    if size < max(_SPIKE_MIN_SHARE * counts.sum(), 3 * np.delete(counts, top).max(), 10):
        return 0.0
    if top in (0, len(values) - 1):
        return 0.0
    ends = np.cumsum(counts)
    around = ends.searchsorted([ends[top] - 1.5 * size, ends[top] + 0.5 * size])
    low, high = values[around.clip(0, len(values) - 1)]
    return float(min(high - low, _SPIKE_MAX_WIDTH))
