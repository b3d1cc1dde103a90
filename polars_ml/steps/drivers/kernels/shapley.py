"""Shapley shares of R² (LMG; Lindeman, Merenda and Gold 1980): exact, or over sampled orders."""

from collections.abc import Callable, Iterator
from math import comb

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.progress import Progress, track
from polars_ml.steps.drivers.kernels.regression import SINGULAR, Runs
from polars_ml.threads import parallel_map, stop_if_cancelled

_LANES = 128
_WORK_WITHOUT_NUMBA = 1 << 20  # NumPy finishes this much before numba would have loaded.
_WORK_PER_TASK = 1 << 26
_CACHED_VALUES = 1 << 16
_STACK_VALUES = 1 << 22
_LEAST_BLOCKS = 8
_RIDGE = 10 * SINGULAR


def subset_weights(k: int) -> tuple[Vector, Vector]:
    """Weights by subset size: a Shapley value is a sum over the subsets that hold the driver,
    with the first weights, less a sum over all subsets, with the second."""
    outside = np.array([1 / (k * comb(k - 1, size)) for size in range(k)] + [0.0])
    return outside + np.roll(outside, 1), outside


def members(subsets: Indices, k: int) -> Matrix:
    """Subsets (S) written as bits, as rows of 0 and 1 (S, k)."""
    return (subsets[:, None] >> np.arange(k) & 1).astype(np.float64)


def exact_work(widths: Indices) -> float:
    """The multiplications that `exact_lmg` makes for one matrix."""
    widths = np.sort(widths)
    side = 1.0 + np.concatenate([[0], widths.cumsum()])
    per_visit = np.diff((side - 1) * side * (side + 1) / 6)
    return float(per_visit @ 2.0 ** np.arange(len(widths))[::-1])


def exact_lmg(corr: Matrix, drivers: Runs) -> Matrix:
    """The Shapley values (B, k) of a stack of correlation matrices, target last."""
    if len(corr) > _LANES:
        parts = [corr[start : start + _LANES] for start in range(0, len(corr), _LANES)]
        return np.concatenate([exact_lmg(part, drivers) for part in parts])
    # Drivers are decided from the end, and the last decided are visited most: narrow ones first.
    order = np.argsort(drivers.widths, kind="stable")
    terms = np.append(-1, np.argsort(order.argsort()[drivers.owners], kind="stable"))
    widths = drivers.widths[order]
    k = len(order)
    stack = np.ascontiguousarray(corr[:, terms[:, None], terms].transpose(1, 2, 0))[:, :, None]
    inside, outside = subset_weights(k)
    tail = _tail(widths, len(corr))

    def finish(task: tuple[Matrix, Indices]) -> tuple[Matrix, int]:
        stack, subsets = task
        sizes = np.bitwise_count(subsets)
        own = np.zeros((0, len(corr)))
        if tail:
            from polars_ml.steps.drivers.kernels.subset_walk import add_subsets

            sizes = sizes.repeat(len(corr)) + np.arange(tail + 1)[:, None]
            lanes = stack.reshape(len(stack), len(stack), -1)
            own, both = add_subsets(lanes, widths[:tail], inside[sizes], outside[sizes])
            own = own.reshape(tail, len(subsets), -1).sum(axis=1)
            held, total = both.reshape(2, len(subsets), -1)
        else:
            r2 = 1 - stack[0, 0]
            held = inside[sizes, None] * r2
            total = outside[sizes, None] * r2
        decided = members(subsets >> tail, k - tail).T @ held
        return np.concatenate([own, decided]) - total.sum(axis=0), len(subsets)

    values = np.zeros((k, len(corr)))
    tasks = _decide(stack, np.zeros(1, dtype=np.int64), widths, tail)
    with Progress("LMG", 1 << (k - tail)) as progress:
        for part, done in parallel_map(finish, tasks) if tail else map(finish, tasks):
            values += part
            progress.advance(done)
    return np.maximum(values[order.argsort()].T, 0.0)


def _tail(widths: Indices, n_matrices: int) -> int:
    """How many drivers to leave to the compiled walk, once the others have filled its lanes."""
    if exact_work(widths) * n_matrices <= _WORK_WITHOUT_NUMBA and len(widths) <= 16:
        return 0
    tail = max(0, len(widths) - ((_LANES // n_matrices).bit_length() - 1))
    while tail and exact_work(widths[:tail]) * _LANES > _WORK_PER_TASK:
        tail -= 1
    return tail


def _decide(
    stack: Matrix, subsets: Indices, widths: Indices, tail: int
) -> Iterator[tuple[Matrix, Indices]]:
    """Branch on each driver after the first `tail`. The stack is (m, m, subsets, B)."""
    stop_if_cancelled()
    if len(widths) == tail:
        yield stack, subsets
        return
    is_full = 2 * stack[0, 0].size > _LANES if tail else stack.size > _CACHED_VALUES
    if len(subsets) > 1 and (is_full or stack.size > _STACK_VALUES):
        half = len(subsets) // 2
        for part in (slice(half), slice(half, None)):
            yield from _decide(stack[:, :, part], subsets[part], widths, tail)
        return
    side = len(stack) - widths[-1]
    both = np.empty((side, side, 2, *stack.shape[2:]))
    both[:, :, 0] = stack[:side, :side]
    for left in reversed(range(widths[-1])):
        factor = stack[-1, :-1] / np.where(stack[-1, -1] > SINGULAR, stack[-1, -1], np.inf)
        fitted = np.multiply(factor[:, None], stack[-1, :-1], out=None if left else both[:, :, 1])
        stack = np.subtract(stack[:-1, :-1], fitted, out=fitted)
    both = both.reshape(side, side, 2 * len(subsets), -1)
    subsets = np.concatenate([subsets, subsets | 1 << (len(widths) - 1)])
    yield from _decide(both, subsets, widths[:-1], tail)


def random_places(k: int, count: int, rng: np.random.Generator) -> Indices:
    """Each driver's place in `count` random orders and their reverses (2 × count, k).

    The orders are rows of a random Latin square. Gains depend most on how early a driver
    comes, so giving it each place once removes most of the sampling error.
    """
    places = rng.permutation(k)[(rng.permutation(k)[:count, None] + rng.permutation(k)) % k]
    return np.concatenate([places, k - 1 - places])


def mean_gains(corr: Matrix, drivers: Runs, places: Indices) -> Matrix:
    """Each driver's gain in R², averaged over the orders, for a stack of matrices (B, k)."""
    p = len(drivers.owners)
    # The ridge lets collinear terms through a Cholesky factorization, with no gain.
    flat = (corr + np.diag([_RIDGE] * p + [1.0])).reshape(len(corr), -1)
    orders = np.argsort(places[:, drivers.owners], axis=1, kind="stable")
    orders = np.column_stack([orders, np.full(len(orders), p)])
    gains = np.zeros((len(corr), p))
    step = max(1, (1 << 17) // p**2)
    for start in range(0, len(orders), step):
        part = orders[start : start + step]
        cells = (part * (p + 1))[:, :, None] + part[:, None, :]
        for matrix, total in zip(flat, gains, strict=True):
            stop_if_cancelled()
            last_rows = np.linalg.cholesky(matrix.take(cells))[:, p, :p]
            total += np.bincount(part[:, :p].ravel(), last_rows.ravel() ** 2, p)
    return drivers.total(gains) / len(places)


def sample_orders(
    gains: Callable[[Indices], Vector],
    k: int,
    affordable: float,
    tolerance: float,
    seed: int,
    each: Callable[[Callable[[int], Vector], range], Iterator[Vector]] = parallel_map,
) -> tuple[Vector, Vector]:
    """The mean of `gains` over random orders, and its standard error.

    Independent blocks of orders are added until every error is under the tolerance, or about
    `affordable` orders are spent. `each` runs the blocks.
    """
    count = int(np.clip(affordable / (2 * _LEAST_BLOCKS), 1, k))
    most = int(max(_LEAST_BLOCKS, affordable / (2 * count)))

    def block(number: int) -> Vector:
        return gains(random_places(k, count, np.random.default_rng([seed, number])))

    total = np.zeros(k)
    squares = np.zeros(k)
    error = np.zeros(k)
    n = 0
    for n, values in enumerate(track(each(block, range(most)), "LMG", most), 1):
        total += values
        squares += values**2
        if n >= _LEAST_BLOCKS:
            error = np.sqrt(np.maximum(squares - total**2 / n, 0) / (n * (n - 1)))
            if error.max() <= tolerance:
                break
    return total / n, error
