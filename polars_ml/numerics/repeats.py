"""Rows that occur more than once."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Places
from polars_ml.threads import share_out

# The features of n rows: a (d, n) array, or several columns (n) or blocks (some features, n).
Blocks: TypeAlias = NDArray[Any] | Iterable[NDArray[Any]]

_COINCIDENCE = 1e-3  # Expected rows.
_LEAST_UNITS = 30
_SPAN_VALUES = 1 << 16


def first_equal_rows(values: Blocks) -> Places:
    """For each row, the place of the first one that equals it. The values are finite."""
    blocks = _as_blocks(values)
    order, is_new = _by_hash(blocks)
    starts = np.arange(len(order), dtype=np.uint32)
    if is_new.all():
        return starts
    starts *= is_new
    firsts = np.empty_like(order)
    firsts[order] = order[np.maximum.accumulate(starts, out=starts)]

    # The hash only proposes. Each row is compared with its first, and stands alone if it differs.
    def compare(span: range) -> None:
        rows = np.arange(span.start, span.stop)
        rows = rows[firsts[rows] != rows]
        for block in blocks if len(rows) else ():
            differing = rows[(block[:, rows] != block[:, firsts[rows]]).any(axis=0)]
            firsts[differing] = differing

    share_out(compare, _spans(blocks))
    return firsts


def originals(values: Blocks, target: NDArray[Any], firsts: Places | None = None) -> Places:
    """For each row the first one that it is a copy of, or else itself.

    A model that trains on one copy and is scored on another seems to predict what it recalls.
    But answers on a short scale are often equal by chance, and holding those out together would
    hide patterns that new rows share. So copies agree in the target too, are too rare in their
    features to be a coincidence, and are a small part of all rows.

    `firsts` is the result of `first_equal_rows`, if that is known.
    """
    blocks = _as_blocks(values)
    firsts = first_equal_rows(blocks) if firsts is None else firsts
    n = len(target)
    own = np.arange(n, dtype=np.uint32)
    sizes = np.bincount(firsts, minlength=n)
    is_copied = (sizes > 1) & (sizes * _LEAST_UNITS <= n)
    is_copied[firsts[target != target[firsts]]] = False
    doubtful = np.flatnonzero(is_copied)
    expected = np.full(len(doubtful), float(n))
    for column in (column for block in blocks for column in block):
        if not len(doubtful):
            break
        ranked = np.sort(column)
        found = column[doubtful]
        # The group's own rows are no evidence that its value is common.
        others = ranked.searchsorted(found, "right") - ranked.searchsorted(found) - sizes[doubtful]
        expected *= np.maximum(others, 0.5) / n
        may_be_chance = expected >= _COINCIDENCE
        doubtful = doubtful[may_be_chance]
        expected = expected[may_be_chance]
    is_copied[doubtful] = False
    return np.where(is_copied[firsts], firsts, own)


def _as_blocks(values: Blocks) -> list[NDArray[Any]]:
    return [values] if isinstance(values, np.ndarray) else [np.atleast_2d(x) for x in values]


def _spans(blocks: list[NDArray[Any]]) -> list[range]:
    n = blocks[0].shape[1]
    step = max(_SPAN_VALUES // max(map(len, blocks)), 1)
    return [range(start, min(start + step, n)) for start in range(0, n, step)]


def _by_hash(blocks: list[NDArray[Any]]) -> tuple[Places, NDArray[np.bool_]]:
    """An order that brings equal rows together, earliest first, and where the hash changes."""
    # A row's place rides in the low bits of its hash, so a sort in place is all that it takes.
    keys = np.zeros(blocks[0].shape[1], dtype=np.uint64)
    bits = len(keys).bit_length()
    rng = np.random.default_rng(0)
    multipliers = [rng.integers(2**64, size=len(x), dtype=np.uint64) | 1 for x in blocks]

    def fill(span: range) -> None:
        key = keys[span.start : span.stop]
        for block, multiplier in zip(blocks, multipliers, strict=True):
            # The sum makes -0.0 into 0.0.
            words = np.add(block[:, span.start : span.stop], 0.0, dtype=np.float64).view(np.uint64)
            words ^= words >> 29
            key += np.einsum("f,fi->i", multiplier, words)
        key[:] = key >> bits << bits | np.arange(span.start, span.stop, dtype=np.uint64)

    share_out(fill, _spans(blocks))
    keys.sort()
    order = keys.astype(np.uint32)
    order &= (1 << bits) - 1
    keys >>= bits
    return order, np.append(True, keys[1:] != keys[:-1])
