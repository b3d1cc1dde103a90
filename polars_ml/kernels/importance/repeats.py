"""Rows that occur more than once."""

from itertools import pairwise

import numpy as np

from polars_ml.kernels.arrays import Indices, Mask, Matrix, Vector
from polars_ml.kernels.importance.cases import Cases, RowNumbers

_COINCIDENCE = 1e-3  # Expected rows.
_LEAST_UNITS = 30
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def first_equal_rows(cases: Cases, terms: slice) -> RowNumbers:
    """For each row, the place of the first one that equals it in these terms."""
    order, is_new = _by_hash(cases, terms)
    # The hash only sorts; the comparison is exact.
    is_shared = ~(is_new & np.append(is_new[1:], True))
    if not is_shared.any():
        return np.arange(len(cases), dtype=np.uint32)
    is_new[is_shared] |= _differs_from_last(cases.take(order[is_shared]), terms)
    starts = np.arange(len(order), dtype=np.uint32)
    starts *= is_new
    firsts = np.empty_like(order)
    firsts[order] = order[np.maximum.accumulate(starts, out=starts)]
    return firsts


def _by_hash(cases: Cases, terms: slice) -> tuple[RowNumbers, Mask]:
    """An order that brings equal rows together, earliest first, and where the hash changes."""
    # A row's place rides in the low bits of its hash, so a sort in place is all that it takes.
    keys, bits = np.zeros(len(cases), dtype=np.uint64), len(cases).bit_length()

    def fill(span: slice, values: Matrix) -> None:
        key = keys[span]
        for column in values[terms]:
            key += (column + 0.0).view(np.uint64)  # The sum makes -0.0 into 0.0.
            key ^= key >> 32
            key *= _MIXER
        key[:] = key >> bits << bits | np.arange(span.start, span.stop, dtype=np.uint64)

    list(cases.blocks(fill))
    keys.sort()
    order = keys.astype(np.uint32)
    order &= (1 << bits) - 1
    keys >>= bits
    return order, np.append(True, keys[1:] != keys[:-1])


def _differs_from_last(cases: Cases, terms: slice) -> Mask:
    differs = np.ones(len(cases), dtype=bool)

    def compare(span: slice, values: Matrix) -> tuple[int, Matrix]:
        differs[span][1:] = (values[terms, 1:] != values[terms, :-1]).any(axis=0)
        return span.start, values[terms][:, [0, -1]]

    for (_, before), (start, after) in pairwise(cases.blocks(compare)):
        differs[start] = (before[:, 1] != after[:, 0]).any()
    return differs


def originals(values: Matrix, target: Vector) -> Indices:
    """For each row the first one that it is a copy of, or else itself.

    A model that trains on one copy and is scored on another seems to predict what it recalls.
    But answers on a short scale are often equal by chance, and holding those out together would
    hide patterns that new rows share. So copies agree in the target too, are too rare in their
    terms to be a coincidence, and are a small part of all rows.
    """
    n = len(target)
    firsts, own = first_equal_rows(Cases.of(values), slice(None)), np.arange(n)
    sizes, disagree = np.bincount(firsts, None, n), np.bincount(firsts, target != target[firsts], n)
    is_copied = (disagree == 0) & (sizes > 1) & (sizes * _LEAST_UNITS <= n)
    if not is_copied.any():
        return own
    expected = np.full(is_copied.sum(), float(n))
    for column in values:
        ranked, found = np.sort(column), column[is_copied]
        expected *= (ranked.searchsorted(found, "right") - ranked.searchsorted(found)) / n
    is_copied[is_copied] = expected < _COINCIDENCE
    return np.where(is_copied[firsts], firsts, own)
