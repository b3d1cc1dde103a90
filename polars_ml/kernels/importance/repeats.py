"""Rows that occur more than once."""

import numpy as np

from polars_ml.kernels.arrays import Indices, Mask, Matrix, Vector

_COINCIDENCE = 1e-3  # Expected rows.
_LEAST_UNITS = 30


def runs_of_equal_rows(values: Matrix) -> tuple[Indices, Mask]:
    """An order that brings equal rows of values (p, n) together, and where in it a run starts."""
    order = _projection(values).argsort()
    is_new = np.zeros(len(order), dtype=bool)
    is_new[0] = True
    for column in values:  # The projection only sorts; the comparison is exact.
        ordered = column.take(order)
        is_new[1:] |= ordered[1:] != ordered[:-1]
        del ordered
    return order, is_new


def _projection(values: Matrix) -> Vector:
    key = np.zeros(values.shape[1])
    for column, factor in zip(values, np.random.default_rng(0).random(len(values)), strict=True):
        # A column in large units would drown the others.
        key += (column - column[0]) * (factor / (np.ptp(column) or 1.0))
    return key


def run_numbers(order: Indices, is_new: Mask) -> Indices:
    """The number of each row's run."""
    numbers = np.empty(len(order), dtype=np.int64)
    numbers[order] = is_new.cumsum() - 1
    return numbers


def originals(values: Matrix, target: Vector) -> Indices:
    """For each row the first one that it is a copy of, or else itself.

    A model that trains on one copy and is scored on another seems to predict what it recalls.
    But answers on a short scale are often equal by chance, and holding those out together would
    hide patterns that new rows share. So copies agree in the target too, are too rare in their
    terms to be a coincidence, and are a small part of all rows.
    """
    order, is_new = runs_of_equal_rows(values)
    own = np.arange(len(order))
    if is_new.all():
        return own
    starts, ordered = np.flatnonzero(is_new), target[order]
    sizes, firsts = np.diff(starts, append=len(order)), np.minimum.reduceat(order, starts)
    agree = np.minimum.reduceat(ordered, starts) == np.maximum.reduceat(ordered, starts)
    is_copied = agree & (sizes > 1) & (sizes * _LEAST_UNITS <= len(order))
    if not is_copied.any():
        return own
    suspects, expected = firsts[is_copied], np.full(is_copied.sum(), float(len(order)))
    for column in values:
        ranked, found = np.sort(column), column[suspects]
        expected *= (ranked.searchsorted(found, "right") - ranked.searchsorted(found)) / len(order)
    is_copied[is_copied] = expected < _COINCIDENCE
    runs = run_numbers(order, is_new)
    return np.where(is_copied[runs], firsts[runs], own)
