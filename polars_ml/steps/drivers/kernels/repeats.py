"""Rows that occur more than once."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.steps.drivers.kernels.cases import Cases, RowNumbers

_COINCIDENCE = 1e-3  # Expected rows.
_LEAST_UNITS = 30
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def first_equal_rows(cases: Cases, terms: slice) -> RowNumbers:
    """For each row, the place of the first one that equals it in these terms."""
    order, is_new = _by_hash(cases, terms)
    starts = np.arange(len(order), dtype=np.uint32)
    if is_new.all():
        return starts
    starts *= is_new
    firsts = np.empty_like(order)
    firsts[order] = order[np.maximum.accumulate(starts, out=starts)]
    shared = np.sort(order[:-1][is_new[:-1] & ~is_new[1:]])
    del order, starts
    # The hash only proposes. Each row is compared with its first, and stands alone if it differs.
    known, columns = cases.take(shared).copy(terms), np.zeros_like(firsts)
    columns[shared] = np.arange(len(shared))

    def compare(span: slice, values: Matrix) -> None:
        differs = (values[terms] != known.take(columns[firsts[span]], axis=1)).any(axis=0)
        firsts[span][differs] = span.start + np.flatnonzero(differs)

    list(cases.blocks(compare))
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
