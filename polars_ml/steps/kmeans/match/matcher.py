"""Start a fit from an earlier model's segments, then pair its clusters with them."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.core.clusters import CLUSTER_NAMES
from polars_ml.core.tables import table
from polars_ml.data.blocks import Block, keep_rows, read_weights, to_block
from polars_ml.data.choice import check_same_shape
from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError, quoted, warn
from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.numerics.moments import Spread
from polars_ml.steps.kmeans.kernels.order import partners_of
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.match.earlier import Earlier, Pairing
from polars_ml.steps.kmeans.match.resizing import extended, merged
from polars_ml.steps.kmeans.match.spaces import EarlierSpace, own_space, profile_space

S = TypeVar("S")

# The earlier segments are left only for an inertia below this share of theirs.
KEEP_WITHIN = 0.9
_MOST_MOVED = 0.25
_MOST_MOVED_IN_SILENCE = 0.5
# An earlier segment has ended if it has under this share of the rows of the cluster paired with it.
_ENDED_BELOW = 0.02
_SAMPLE_ROWS = 1 << 14
_SAMPLE_ROWS_PER_CLUSTER = 20

_Batch: TypeAlias = tuple[ColumnViews, Vector | None, Indices, ColumnViews]


class WarmStart(NamedTuple):
    """k centres (k, d) in the features' units, and a sample of rows (d, n) labelled with them."""

    centres: Matrix
    rows: Matrix
    weights: Vector
    labels: Indices

    def is_kept_by(self, labels: NDArray[Any]) -> bool:
        """Whether these labels of the rows still are the same segments.

        Where the optimum is flat, iterations can slide a long way for a gain of a per cent. A
        fit then stops short, and the next one goes on from there.
        """
        return bool(np.mean(labels != self.labels) <= _MOST_MOVED)


@dataclass(frozen=True)
class _Segments:
    """The new features in each of the earlier clusters, and a sample with its earlier labels."""

    spread: Spread
    samples: list[tuple[Matrix, Vector, Indices]]

    def merge(self, other: "_Segments") -> "_Segments":
        return _Segments(self.spread.merge(other.spread), self.samples + other.samples)


@dataclass(frozen=True)
class _Crosstab:
    """Where each new cluster lies in the earlier model's space, and who came from where."""

    spread: Spread
    rows: Counter[tuple[int, int]]  # By new cluster and earlier place.

    def merge(self, other: "_Crosstab") -> "_Crosstab":
        return _Crosstab(self.spread.merge(other.spread), self.rows + other.rows)

    def are_successors(self, partners: Indices) -> NDArray[np.bool_]:
        """Which new clusters were paired, for want of another, with a segment that has ended."""
        new_sizes: Counter[int] = Counter()
        old_sizes: Counter[int] = Counter()
        for (new, old), n in self.rows.items():
            new_sizes[new] += n
            old_sizes[old] += n
        pairs = enumerate(partners.tolist())
        return np.array(
            [old >= 0 and old_sizes[old] < _ENDED_BELOW * new_sizes[new] for new, old in pairs]
        )


class Matcher:
    """An earlier model beside the rows of a new fit. `start` and `pair` take a pass each.

    The earlier model labels the raw rows itself, so the two may differ in their preparation. If
    it cannot, as when a column has gone, its profiles stand in for it.
    """

    def __init__(self, earlier: Earlier, data: Dataset) -> None:
        self.earlier = earlier
        self._data = data
        known = set(earlier.features)
        self._shared = [name for name in data.inputs.names if name in known]
        if not self._shared:
            raise InputError(
                f"`match` was fitted on {quoted(earlier.features)}, but this fit is on "
                f"{quoted(data.inputs.names)}",
                "clusters are paired in the original columns, so fit the same steps to those.",
            )

    def start(self, k: int, factor: Vector, seed: int) -> WarmStart:
        """The means of the earlier segments' rows, merged or added to until there are k.

        `factor` scales the features in distances.
        """
        segments = self._located[1]
        rows, weights, places = (
            np.concatenate(parts, axis=-1) for parts in zip(*segments.samples, strict=True)
        )
        origin = self._data.moments().complete.mean
        scaled = (rows - origin[:, None]) * factor[:, None]
        filled = np.flatnonzero(segments.spread.count[:, 0])
        means = (segments.spread.mean - origin) * factor
        centres = np.zeros((1, len(origin)))
        if len(filled):
            centres = merged(means[filled], segments.spread.weight[filled, 0], k)
        # A row goes with its segment, or by itself if the earlier model could not label it.
        anchors = np.where(places >= 0, means[places].T, scaled)
        labels = Span.of(anchors).nearest(centres, np.ones(len(origin))).astype(np.int64)
        centres, labels = extended(centres, scaled, weights, labels, k, seed)
        offsets = np.divide(centres, factor, out=np.zeros_like(centres), where=factor > 0)
        return WarmStart(origin + offsets, rows, weights, labels)

    def pair(self, assign: Callable[[Matrix], NDArray[Any]], k: int, has_left: bool) -> Pairing:
        """Number the k clusters that `assign` gives to rows (d, n), and warn if many have moved.

        `has_left` says that they are not the segments of `start`.
        """
        space = self._located[0]
        n_earlier = len(self.earlier.clusters)

        def summarize(block: Block, places: Indices, coordinates: ColumnViews) -> _Crosstab:
            labels = assign(block.values).astype(np.int64) if len(places) else places
            codes, counts = np.unique(
                (labels * n_earlier + places)[places >= 0], return_counts=True
            )
            pairs = [divmod(code, n_earlier) for code in codes.tolist()]
            spread = grouped_spread(coordinates, labels, k, block.weights)
            return _Crosstab(spread, Counter(dict(zip(pairs, counts.tolist(), strict=True))))

        crosstab = self._reduce(space, summarize, _Crosstab.merge)
        partners = partners_of(crosstab.spread.mean, space.centres, space.factor)
        numbers = np.array(self.earlier.clusters)[partners]
        is_new = partners < 0
        numbers[is_new] = max(self.earlier.clusters) + 1 + np.arange(is_new.sum())

        n_rows = crosstab.rows.total()
        n_moved = sum(n for (new, old), n in crosstab.rows.items() if partners[new] != old)
        moved_share = n_moved / n_rows if n_rows else np.nan
        moved = f"{n_moved:,} of {n_rows:,} rows ({moved_share:.0%}) changed cluster"
        is_successor = crosstab.are_successors(partners)
        reused = sorted(numbers[is_successor].tolist())
        if reused:
            moved += (
                ", and these numbers went from a segment that has ended to a new one, without "
                f"any name: {', '.join(map(str, reused))}"
            )
        if has_left:
            warn(
                "`match` left the earlier segments, since others fit over 10% better: "
                f"{moved}. Check the clusters' profiles and names."
            )
        elif reused or (k == n_earlier and moved_share > _MOST_MOVED_IN_SILENCE):
            warn(
                f"`match` started from the earlier segments, but {moved}. See what differs with "
                "the earlier model's `drift`, and check the clusters' profiles and names."
            )
        names = self._names(numbers[~is_successor])
        return Pairing(numbers, {"moved_share": moved_share}, names)

    def _names(self, numbers: Indices) -> dict[str, pl.DataFrame]:
        if self.earlier.names is None:
            return {}
        names = table(CLUSTER_NAMES, cluster=self.earlier.clusters, cluster_name=self.earlier.names)
        return {CLUSTER_NAMES.name: names.drop_nulls().filter(pl.col("cluster").is_in(numbers))}

    @cached_property
    def _located(self) -> tuple[EarlierSpace, _Segments]:
        data = self._data
        chain = self.earlier.chain
        if chain is not None and "cluster_centroids" in chain.steps[-1].tables and chain.row_wise:
            with suppress(InputError):  # It cannot score these rows.
                check_same_shape(chain.inputs, data.raw_schema or data.schema)
                space = own_space(self.earlier, chain)
                return space, self._segments(space)
        space = profile_space(self.earlier, data, self._shared)
        return space, self._segments(space)

    def _segments(self, space: EarlierSpace) -> _Segments:
        k = len(self.earlier.clusters)
        rate = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k) / self._data.moments().n_rows

        def summarize(block: Block, places: Indices, _: ColumnViews) -> _Segments:
            drawn = np.random.default_rng(len(places)).random(len(places)) < rate
            weights = np.ones(len(places)) if block.weights is None else block.weights
            sample = block.values[:, drawn], weights[drawn], places[drawn]
            return _Segments(grouped_spread(block.values, places, k, block.weights), [sample])

        return self._reduce(space, summarize, _Segments.merge)

    def _reduce(
        self,
        space: EarlierSpace,
        summarize: Callable[[Block, Indices, ColumnViews], S],
        merge: Callable[[S, S], S],
    ) -> S:
        """One pass over the usable rows, with their earlier places and coordinates."""
        features = self._data.features
        weights = self._data.weights
        locate = space.locate

        def read(given: pl.DataFrame, raw: pl.DataFrame) -> _Batch:
            return features.read(given), read_weights(given, weights), *locate(raw)

        def summarize_usable(batch: _Batch) -> S:
            columns, given, places, coordinates = batch
            block = to_block(columns, features.names, given)
            if block.kept is None:
                return summarize(block, places, coordinates)
            return summarize(
                block, places[block.kept], keep_rows(np.array(coordinates), block.kept)
            )

        return self._data.reduce_with_raw(read, summarize_usable, merge)
