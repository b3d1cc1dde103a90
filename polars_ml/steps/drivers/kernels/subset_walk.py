"""Visit every subset of the last drivers, for many matrices side by side."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.numerics.jit import kernel
from polars_ml.steps.drivers.kernels.regression import SINGULAR


def add_subsets(
    stack: Matrix, widths: Indices, inside: Matrix, outside: Matrix
) -> tuple[Matrix, Matrix]:
    """Sum the R² of all subsets of t drivers, for each lane of stack (m, m, lanes).

    The target is first, then the drivers' terms. A subset of s drivers is weighted by row s
    of `inside` and of `outside`, both (t + 1, lanes). Returns the `inside` sums over the
    subsets that hold each driver (t, lanes), and both sums over all subsets (2, lanes).
    """
    m = len(stack)
    lanes = stack.shape[2]
    t = len(widths)
    # One packed lower triangle for each side from 1 to m, then two rows of scratch.
    offsets = np.array([(side - 1) * side * (side + 1) // 6 for side in range(m + 2)])
    work = np.empty((offsets[m + 1] + 2, lanes))
    work[offsets[m] : -2] = stack[np.tril_indices(m)]
    ends = np.concatenate([[1], 1 + widths.cumsum()])
    sums = np.zeros((t + 1, lanes))
    running = np.empty((t + 1, lanes))
    r2 = 1 - stack[0, 0]
    running[0] = inside[0] * r2
    sums[t] = outside[0] * r2
    path = np.full(t + 1, t)
    _walk(work, offsets, ends, inside, outside, path, running, sums)
    return sums[:t], np.stack([running[0], sums[t]])


@kernel(fastmath={"contract"}, _nrt=False)
def _walk(
    work: Matrix,
    offsets: Indices,
    ends: Indices,
    inside: Matrix,
    outside: Matrix,
    path: Indices,
    running: Matrix,
    sums: Matrix,
) -> None:
    """Depth first, with one Schur complement per subset. Lanes are innermost, to vectorize."""
    t = len(ends) - 1
    lanes = work.shape[1]
    inverse = work[-1]
    factor = work[-2]
    depth = 0
    driver = t - 1
    while driver >= 0 or depth > 0:
        if driver < 0:
            driver = path[depth]
            below = running[depth]
            above = running[depth - 1]
            own = sums[driver]
            for i in range(lanes):
                above[i] += below[i]
                own[i] += below[i]
            depth = depth - 1
            driver = driver - 1
            continue
        source = offsets[ends[path[depth]]]
        for q in range(ends[driver + 1] - 1, ends[driver] - 1, -1):
            row = source + q * (q + 1) // 2
            target = offsets[q]
            at = 0
            pivot = work[row + q]
            for i in range(lanes):
                inverse[i] = 1.0 / pivot[i] if pivot[i] > SINGULAR else 0.0
            for a in range(q):
                left = work[row + a]
                for i in range(lanes):
                    factor[i] = left[i] * inverse[i]
                for b in range(a + 1):
                    old = work[source + at]
                    new = work[target + at]
                    right = work[row + b]
                    for i in range(lanes):
                        new[i] = old[i] - factor[i] * right[i]
                    at += 1
            source = target
        depth += 1
        path[depth] = driver
        residual = work[source]
        own = running[depth]
        total = sums[t]
        first = inside[depth]
        second = outside[depth]
        for i in range(lanes):
            own[i] = first[i] * (1.0 - residual[i])
        for i in range(lanes):
            total[i] += second[i] * (1.0 - residual[i])
        driver -= 1
