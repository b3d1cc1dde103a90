"""A k-d tree (Bentley 1975) whose leaves are laid out for matrix products.

With few features the search prunes nearly every leaf. With many it prunes none, and the large
leaves make it a tiled brute-force search. The splits come from a sample and decide only the
speed: the boxes are measured on all the points.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import SINGLES
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.knn.kernels.coordinates import Coordinates, gather

MAX_DEPTH = 64
_ONE_LEAF_POINTS = 1024  # Splitting so few would take longer than it saves.
_SAMPLED_PER_LEAF = 8
_TASK_VALUES = 1 << 16
_GOLDEN = (5**0.5 - 1) / 2


class Tree(NamedTuple):
    """Nodes, level by level. A row goes to `child` + 1 if it is above the threshold."""

    feature: Indices
    threshold: Vector  # Infinite in a leaf,
    child: Indices  # which is its own child.
    boxes: Matrix  # (nodes, 2, leading coordinates): the least and greatest of a node's points.
    rows: Places  # The points, leaf by leaf.
    starts: Indices  # (nodes + 1), where each node's start; only leaves have any.
    lanes: Indices  # Where each leaf starts in the panels, counted in lanes.
    centre: Matrix  # (nodes, coordinates)
    scale: Vector
    # (panels, coordinates + stages, SINGLES): a leaf's points less its centre, times its scale,
    # and then each stage's squared norms. Neighbouring leaves share a panel.
    panels: Singles
    stages: Indices  # Those of the coordinates.
    # Float32 moves the squared distance of u and y by under (3d + 12) / 2²⁴ of |u|² + |y|².
    margin: float


def build_tree(layout: Indices, points: Places, coordinates: Coordinates, k: int) -> Tree:
    """The tree of these rows of the layout, for a search of k neighbours. It reorders them."""
    d = len(layout)
    # The less that boxes can prune, the fewer are worth testing.
    leaf_size = max(2 * k, 256, 512 if len(coordinates.axes) else min(2048, 20 * d * d, 2**20 // d))
    count = len(points) * _SAMPLED_PER_LEAF // leaf_size if len(points) > _ONE_LEAF_POINTS else 1
    # One point from each of so many equal runs, at places that follow no period of the data.
    runs = np.arange(count)
    picks = ((runs + runs * _GOLDEN % 1) * (len(points) / count)).astype(np.int64)
    feature, threshold, child, picked = _split(coordinates.leading(layout, points[picks]))
    leaves = find_leaves(feature, threshold, child, coordinates, layout, points)
    leaves[picks] = picked  # So that no rounding can leave a leaf empty.
    sort_by_leaf(points, leaves)
    starts = leaves.searchsorted(np.arange(len(child) + 1, dtype=np.uint32))
    del leaves
    # Each task fills some consecutive leaves, and starts a panel of its own.
    cuts = starts.searchsorted(range(0, len(points), max(_TASK_VALUES // d, 256)), "right") - 1
    cuts = np.append(np.unique(cuts), len(child))
    skipped = np.zeros(len(starts), np.int64)
    skipped[cuts[1:]] = -np.diff(starts[cuts]) % SINGLES
    lanes = starts + skipped.cumsum()
    stages = coordinates.stages
    tree = Tree(
        feature,
        threshold,
        child,
        boxes=np.empty((len(child), 2, coordinates.n_leading)),
        rows=points,
        starts=starts,
        lanes=lanes,
        centre=np.empty((len(child), stages[-1])),
        scale=np.zeros(len(child)),
        panels=np.empty((lanes[-1] // SINGLES, stages[-1] + len(stages) - 1, SINGLES), np.float32),
        stages=stages,
        margin=(d + 4) * 2.0**-22,
    )
    tracked_share_out(
        lambda span: _fill_leaves(tree, *span, layout, coordinates),
        list(pairwise(cuts.tolist())),
        "KNN",
    )
    _merge_boxes(tree)
    return tree


def _split(sample: Matrix) -> tuple[Indices, Vector, Indices, Indices]:
    """Split nodes at the mean of their widest coordinate. Also gives the sample's leaves.

    Unlike the median, the mean separates the values of a discrete feature, and cuts off tails.
    """
    levels: list[tuple[Indices, Vector, Indices]] = []
    leaves = np.zeros(sample.shape[1], np.int64)
    members = np.arange(len(leaves))  # Of this level's nodes, in their order.
    sizes = np.array([len(leaves)])
    first = 0
    while len(sizes):
        starts = sizes.cumsum() - sizes
        own = np.arange(len(sizes))
        values = sample.take(members, axis=1)
        means = np.add.reduceat(values, starts, axis=1) / sizes
        spreads = np.add.reduceat((values - means.repeat(sizes, axis=1)) ** 2, starts, axis=1)
        feature = spreads.argmax(axis=0)
        threshold = means[feature, own]
        above = values[feature.repeat(sizes), np.arange(len(members))] > threshold.repeat(sizes)
        n_above = np.add.reduceat(above, starts)
        splits = (sizes > _SAMPLED_PER_LEAF) & (n_above > 0) & (n_above < sizes)
        splits &= len(levels) < MAX_DEPTH
        child = np.where(splits, first + len(sizes) + 2 * (splits.cumsum() - 1), first + own)
        levels.append((feature, np.where(splits, threshold, np.inf), child))
        moves = splits.repeat(sizes)
        leaves[members] = child.repeat(sizes) + (above & moves)
        members = members[moves]
        members = members[leaves[members].argsort(kind="stable")]
        first += len(sizes)
        sizes = np.column_stack([sizes - n_above, n_above])[splits].ravel()
    feature, threshold, child = map(np.concatenate, zip(*levels, strict=True))
    return feature, threshold, child, leaves


def find_leaves(
    feature: Indices,
    threshold: Vector,
    child: Indices,
    coordinates: Coordinates,
    layout: Indices,
    rows: Places,
) -> Places:
    """The leaf that each of the listed rows falls in."""
    leaves = np.zeros(len(rows), np.uint32)
    step = max(_TASK_VALUES // len(layout), 256)

    def descend(start: int) -> None:
        part = slice(start, start + step)
        _descend(feature, threshold, child, coordinates.leading(layout, rows[part]), leaves[part])

    if len(child) > 1:
        tracked_share_out(descend, range(0, len(rows), step), "KNN")
    return leaves


@kernel(_nrt=False)
def _descend(
    feature: Indices, threshold: Vector, child: Indices, values: Matrix, nodes: Places
) -> None:
    # A level at a time for a few dozen rows: one row alone would wait on each load in turn.
    for start in range(0, len(nodes), 32):
        stop = start + 32 if start + 32 < len(nodes) else len(nodes)
        moved = 1
        while moved:
            moved = 0
            for i in range(np.uint64(start), np.uint64(stop)):
                node = nodes[i]
                below = child[node] + (values[np.uint64(feature[node]), i] > threshold[node])
                moved |= below ^ node
                nodes[i] = below


def sort_by_leaf(rows: Places, leaves: Places) -> None:
    """Put the rows and their leaves in the order of the leaves, in place."""
    keys = leaves.astype(np.uint64)
    keys <<= 32
    keys |= rows
    keys.sort()
    np.copyto(rows, keys, casting="unsafe")
    keys >>= 32
    np.copyto(leaves, keys, casting="unsafe")


def _fill_leaves(
    tree: Tree, first: int, last: int, layout: Indices, coordinates: Coordinates
) -> None:
    """Write the boxes and panels of the leaves among these consecutive nodes."""
    nodes = first + np.flatnonzero(np.diff(tree.starts[first : last + 1]))
    rows = tree.rows[tree.starts[first] : tree.starts[last]]
    rows = np.append(rows, rows[-1:].repeat(-len(rows) % SINGLES))
    starts = tree.starts[nodes] - tree.starts[first]
    sizes = np.diff(starts, append=len(rows))
    values = coordinates.convert(gather(layout, rows))
    low = np.minimum.reduceat(values, starts, axis=1)
    high = np.maximum.reduceat(values, starts, axis=1)
    centre = np.add.reduceat(values, starts, axis=1) / sizes
    # The widest side becomes 1. A lone point has no width, and takes its distance from the centre.
    width = (high - low).max(axis=0)
    scale = 1 / np.maximum(np.where(width > 0, width, np.abs(centre).max(axis=0)), 1e-150)
    values -= centre.repeat(sizes, axis=1)
    values *= scale.repeat(sizes)
    tree.boxes[nodes] = np.stack([low.T, high.T], axis=1)[..., : coordinates.n_leading]
    tree.centre[nodes] = centre.T
    tree.scale[nodes] = scale
    panels = tree.panels[tree.lanes[first] // SINGLES : tree.lanes[last] // SINGLES].swapaxes(0, 1)
    panels[: len(values)] = values.reshape(len(values), -1, SINGLES)
    for stage, (start, stop) in enumerate(pairwise(tree.stages)):
        norms = np.einsum("fi,fi->i", values[start:stop], values[start:stop])
        # With shrunken norms, |u|² + |y|² - 2uy is a lower bound on the squared distance.
        norms *= 1 - tree.margin
        panels[len(values) + stage] = norms.reshape(-1, SINGLES)


def _merge_boxes(tree: Tree) -> None:
    """Give each inner node the box around its children, the deepest level first."""
    levels = []
    nodes = np.array([0])
    while len(nodes := nodes[tree.child[nodes] != nodes]):
        levels.append(nodes)
        nodes = np.concatenate([tree.child[nodes], tree.child[nodes] + 1])
    for nodes in reversed(levels):
        left = tree.boxes[tree.child[nodes]]
        right = tree.boxes[tree.child[nodes] + 1]
        tree.boxes[nodes, 0] = np.minimum(left[:, 0], right[:, 0])
        tree.boxes[nodes, 1] = np.maximum(left[:, 1], right[:, 1])
