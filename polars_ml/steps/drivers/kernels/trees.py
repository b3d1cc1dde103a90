"""Tree ensembles as flat arrays, whichever library grew them, and what each split is worth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.steps.drivers.kernels.training import Examples
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.threads import parallel_map

_TILE = 16
_LEAVES_AT_A_TIME = 1 << 19


@dataclass(frozen=True)
class Trees:
    """Nodes, each after its parent. A row goes to the second child if it is over the threshold."""

    roots: Indices
    term: Places
    threshold: Singles
    children: Places  # (nodes, 2). A leaf is its own child.
    parent: Places  # A root is its own.
    weight: Vector  # Of the training rows that reached the node.
    value: Vector

    @classmethod
    def join(cls, trees: Sequence[Sequence[NDArray[Any]]]) -> "Trees":
        """From each tree's term, threshold, left, right, weight and value; -1 marks no child."""
        sizes = np.array([len(tree[0]) for tree in trees])
        roots = sizes.cumsum() - sizes
        term, threshold, left, right, weight, value = zip(*trees, strict=True)
        own = np.arange(sizes.sum(), dtype=np.uint32)
        shift = roots.repeat(sizes)
        pairs = np.column_stack([np.concatenate(left), np.concatenate(right)])
        is_split = pairs[:, 0] >= 0
        children = np.where(is_split[:, None], pairs + shift[:, None], own[:, None]).astype(
            np.uint32
        )
        parent = own.copy()
        parent[children[is_split]] = own[is_split, None]
        return cls(
            roots,
            np.maximum(np.concatenate(term), 0).astype(np.uint32),
            np.concatenate(threshold, dtype=np.float32),
            children,
            parent,
            np.concatenate(weight, dtype=np.float64),
            np.concatenate(value, dtype=np.float64),
        )

    def steps(self) -> Vector:
        """Each node's value less its parent's."""
        return np.asarray(self.value - self.value.take(self.parent))

    def leaves(self, values: NDArray[np.floating]) -> Iterator[tuple[slice, Indices]]:
        """The leaf (trees, rows) that each row of values (p, n) reaches, some rows at a time."""
        rows = max(_TILE, _LEAVES_AT_A_TIME // len(self.roots))

        def find(start: int) -> tuple[slice, Indices]:
            part = np.ascontiguousarray(values[:, start : start + rows], dtype=np.float32)
            out = np.empty((len(self.roots), part.shape[1]), dtype=np.uint64)
            _descend(part, self.roots, self.term, self.threshold, self.children, out)
            return slice(start, start + rows), out.view(np.int64)

        return parallel_map(find, range(0, values.shape[1], rows))

    def total(self, values: NDArray[np.floating]) -> Vector:
        """The sum of the trees' predictions."""
        return np.concatenate([self.value.take(at).sum(axis=0) for _, at in self.leaves(values)])

    def sums_up(self, amounts: Vector) -> Vector:
        """For each node, the sum of the amounts at and under it."""
        out = amounts.copy()
        _accumulate(self.parent, out, True)
        return out

    def sums_down(self, amounts: Vector) -> Vector:
        """For each node, the sum of the amounts from its root down to it."""
        out = amounts.copy()
        _accumulate(self.parent, out, False)
        return out

    def training_gains(self, p: int) -> Vector:
        """The impurity that each term's splits removed from the rows that the trees grew on."""
        return self._by_term(self.weight * self.steps() ** 2, p)

    def forest_gains(self, rows: Examples) -> Vector:
        """The same for a forest on held-out rows, where a split on noise earns 0 on average.

        A split earns the product of the step that it takes and the error left at its node.
        On training rows that is the usual decrease in impurity. This is the out-of-bag mean
        decrease in impurity of Li et al. (2019).
        """
        weight, target = np.zeros((2, len(self.term)))
        for part, leaves in self.leaves(rows.values):
            weight += self._at_leaves(leaves, rows.weights[part])
            target += self._at_leaves(leaves, rows.weights[part] * rows.target[part])
        errors = self.sums_up(target) - self.sums_up(weight) * self.value.take(self.parent)
        return self._by_term(self.steps() * errors, len(rows.values))

    def boosting_gains(self, rows: Examples, base: float, outcome: Outcome) -> Vector:
        """The same for boosted trees, each of which is judged on the errors of those before."""
        errors = np.zeros(len(self.term))
        for part, leaves in self.leaves(rows.values):
            added = self.value.take(leaves)
            before = base + added.cumsum(axis=0) - added
            left = rows.target[part] - outcome.inverse_link(before)
            errors += self._at_leaves(leaves, left * rows.weights[part])
        return self._by_term(self.steps() * self.sums_up(errors), len(rows.values))

    def _at_leaves(self, leaves: Indices, amounts: Matrix) -> Vector:
        amounts = np.broadcast_to(amounts, leaves.shape)
        return np.asarray(np.bincount(leaves.ravel(), amounts.ravel(), len(self.term)), float)

    def _by_term(self, amounts: Vector, p: int) -> Vector:
        return np.asarray(np.bincount(self.term.take(self.parent), amounts, p), float)


@kernel(_nrt=False)
def _descend(
    values: Singles,
    roots: Indices,
    term: Places,
    threshold: Singles,
    children: Places,
    out: NDArray[np.uint64],
) -> None:
    """A tile of rows moves down together, so their loads overlap and no branch is guessed."""
    n = values.shape[1]
    for tree in range(len(roots)):
        at = out[tree]
        for i in range(n):
            at[i] = roots[tree]
        for start in range(0, n, _TILE):
            end = start + _TILE if start + _TILE < n else n
            moved = True
            while moved:
                moved = False
                for i in range(np.uint64(start), np.uint64(end)):
                    node = at[i]
                    at[i] = children[node, np.uint64(values[term[node], i] > threshold[node])]
                    moved |= at[i] != node


@kernel(_nrt=False)
def _accumulate(parent: Places, amounts: Vector, upward: bool) -> None:
    for i in range(len(parent)):
        node = len(parent) - 1 - i if upward else i
        if parent[node] == node:
            continue
        if upward:
            amounts[parent[node]] += amounts[node]
        else:
            amounts[node] += amounts[parent[node]]
