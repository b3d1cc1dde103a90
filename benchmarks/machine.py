"""The limits of this machine: `python -m benchmarks.machine`."""

import time

import numpy as np

from polars_ml.threads import parallel_map


def best(call, runs=7):
    def once():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def main():
    columns = [np.random.default_rng(j).random(5_000_000) for j in range(10)]
    size = sum(column.nbytes for column in columns)
    seconds = best(lambda: list(parallel_map(np.ones_like, columns)))
    print(f"write to new memory: {size / seconds / 1e9:.0f} GB/s")
    seconds = best(lambda: [column @ column for column in columns])  # BLAS uses every core.
    print(f"read: {size / seconds / 1e9:.0f} GB/s")
    for dtype in (np.float64, np.float32):
        square = np.ones((3000, 3000), dtype)
        seconds = best(lambda square=square: square @ square)
        print(f"matrix product in {dtype.__name__}: {2 * 3000**3 / seconds / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
