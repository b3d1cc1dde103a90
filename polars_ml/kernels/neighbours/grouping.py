"""Put equal rows, or equal keys, together in linear time."""

import numpy as np
from numpy.typing import NDArray

from polars_ml.kernels.arrays import Indices, Matrix
from polars_ml.kernels.jit import kernel


def first_twins(rows: Matrix) -> Indices:
    """For each of the rows (n, d), the first row that equals it bit for bit."""
    twins = np.empty(len(rows), dtype=np.int64)
    slots = np.zeros(1 << (2 * len(rows)).bit_length(), dtype=np.uint32)
    _find_twins(rows.view(np.uint64), slots, twins)
    return twins


@kernel
def _find_twins(bits: NDArray[np.uint64], slots: NDArray[np.uint32], twins: Indices) -> None:
    """Fill a hash table with open addressing, whose slots hold a row's number plus 1."""
    n, d = bits.shape
    mask = len(slots) - 1
    for i in range(n):  # A loop of its own, so that the next one can overlap its cache misses.
        mixed = np.uint64(0)
        for f in range(d):
            mixed = (mixed ^ bits[i, f]) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        twins[i] = np.int64(mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    for i in range(n):
        slot, twin = twins[i], i
        while slots[slot]:
            other, f = slots[slot] - 1, 0
            while f < d and bits[other, f] == bits[i, f]:
                f += 1
            if f == d:
                twin = other
                break
            slot = (slot + 1) & mask
        slots[slot], twins[i] = twin + 1, twin


def buckets(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """The stable order of keys below `count`, and where each key starts in it (count + 1)."""
    starts = np.zeros(count + 1, dtype=np.int64)
    np.cumsum(np.bincount(keys, minlength=count), out=starts[1:])
    order = np.empty(len(keys), dtype=np.int64)
    _deal(keys, starts.copy(), order)
    return order, starts


@kernel
def _deal(keys: Indices, ends: Indices, order: Indices) -> None:
    for i in range(len(keys)):
        order[ends[keys[i]]] = i
        ends[keys[i]] += 1
