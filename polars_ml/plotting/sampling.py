"""A seeded sample of a frame's rows for a chart, from one pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import batch_rows, refuse_infinity, slices
from polars_ml.data.choice import check_same_shape
from polars_ml.data.features import present, require_columns, schema_of, unique
from polars_ml.data.streaming import LazySource
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, TooFewRowsError, quoted
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.plotting.stage import Stage
from polars_ml.progress import track

Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
# From a batch, as the step sees it, to each row's group: a number from 0, or -1 to leave it out.
_Group: TypeAlias = Callable[[pl.DataFrame], Indices]

MAX_POINTS = 5000
_FLOOR = 30  # The rows that a sample keeps of every group, however small its share.
_MANY_TIMES = 20  # A frame this many times the size of its sample is not worth reading whole.
_BATCHES_AT_ONCE = 4  # Enough for a step's applier to use several threads.


class Sample(NamedTuple):
    """Rows that have all of a step's features, in the frame's order."""

    raw: pl.DataFrame  # The columns that were read, as the frame has them.
    values: Matrix  # (d, n): the step's features, after the steps before it.
    groups: Indices  # The number of each row's cluster or class.
    weights: Vector  # How many of the frame's rows each one stands for.
    note: str  # What the chart must say about the rows that it leaves out.


def sample_clusters(stage: Stage, frame: Frame, most: int) -> Sample:
    """A sample whose groups are the clusters that the step assigns."""

    def cluster(given: pl.DataFrame) -> Indices:
        numbers = stage.fitted.compute(given)[0]
        return (numbers.fill_null(-1) if numbers.has_nulls() else numbers).to_numpy().astype(int)

    return sample_rows(stage, frame, most, cluster)


def sample_rows(
    stage: Stage, frame: Frame, most: int, group: _Group | None = None, also: Sequence[str] = ()
) -> Sample:
    """At most so many random rows. Small groups keep more than their share.

    `also` names columns to read besides the stage's inputs.
    """
    most = whole_number("max_points", most)
    columns = unique([*stage.inputs.columns, *also])
    _check(stage, frame, columns)
    rows = _BATCHES_AT_ONCE * batch_rows(len(stage.inputs.names))
    if isinstance(frame, pl.LazyFrame):
        pool = _pooled(stage, LazySource(frame).batches(columns, rows), most, group)
    else:
        pool, frame = _Pool(most), frame[columns]
        if group is None and frame.height > _MANY_TIMES * most:
            # A draw by position is enough, unless most rows miss a value.
            drawn = np.random.default_rng(1).choice(frame.height, 2 * most, replace=False)
            pool = _pooled(stage, slices(frame[np.sort(drawn)], rows), most, group)
        if pool.threshold == 1:
            pool = _pooled(stage, slices(frame, rows), most, group)
        pool.seen = frame.height
    if not pool.counts.any():
        raise TooFewRowsError(
            f"none of the frame's {pool.seen:,} rows has all of {quoted(columns)}, so there is "
            "nothing to draw"
        )
    raw, groups, weights = pool.draw()
    values = np.array(stage.fitted.features.read(stage.given(raw)), order="C")
    return Sample(raw, values, groups, weights, pool.note(raw.height, group is not None))


def complete(stage: Stage, given: pl.DataFrame) -> Mask:
    """Which rows have all of the step's features."""
    columns, kept = stage.fitted.features.read(given), np.ones(given.height, dtype=bool)
    for column in columns:
        kept &= np.isfinite(column)
    if not kept.all():
        refuse_infinity(columns, stage.features)
    return kept


def _check(stage: Stage, frame: Frame, columns: list[str]) -> None:
    schema = schema_of(frame)
    # A step that rewrites columns in place would run twice on `transform`'s result.
    outputs = present(list(stage.fitted.outputs), schema)
    rewritten = [n for f in stage.before for n in f.outputs if n in f.features.columns]
    if outputs and rewritten:
        raise InputError(
            f"the frame already has {quoted(outputs)}, so {quoted(rewritten, 3)} may be "
            "standardized already",
            "pass the frame as you would to `transform`, not its result.",
        )
    require_columns(schema, columns)
    if isinstance(frame, pl.DataFrame):
        refuse_numbers_as_text(frame, stage.inputs.columns)
    check_same_shape(stage.inputs, schema)


def _pooled(
    stage: Stage, batches: Iterator[pl.DataFrame], most: int, group: _Group | None
) -> "_Pool":
    pool, rng = _Pool(most), np.random.default_rng(0)
    for raw in track(batches, "plot"):
        pool.seen += raw.height
        # Without groups to count, only rows whose keys could be drawn are worth a look.
        threshold = pool.threshold if group is None else 1.0
        if threshold < 1:
            count = rng.binomial(raw.height, threshold)
            raw = raw[np.sort(rng.choice(raw.height, count, replace=False))]
        given = stage.given(raw)
        groups = complete(stage, given).astype(int) - 1 if group is None else group(given)
        keys = rng.random(raw.height)
        pool.add(raw, np.multiply(keys, threshold, out=keys), groups)
    return pool


class _Pool:
    """The rows with the smallest random keys, overall and within each group.

    Those are a uniform sample, and stay one as batches are added.
    """

    def __init__(self, most: int) -> None:
        self.seen = 0
        self.counts = np.zeros(0, dtype=np.int64)  # The usable rows so far, by group.
        self.threshold = 1.0  # The key above which a row has no place in a uniform sample.
        self._most, self._raw = most, pl.DataFrame()
        self._keys, self._groups = np.empty(0), np.empty(0, dtype=np.int64)

    def add(self, raw: pl.DataFrame, keys: Vector, groups: Indices) -> None:
        counts = np.bincount(groups + 1, minlength=len(self.counts) + 1)[1:]
        counts[: len(self.counts)] += self.counts
        self.counts = counts
        # Ranking every key would be slow. These bounds leave ample rows for the ranks in `draw`.
        overall = min(self.threshold, (2 * self._most + _FLOOR) / max(int(counts.sum()), 1))
        floors = 3 * _FLOOR / np.maximum(counts, 1)
        bounds = np.append(np.maximum(floors, overall), 0.0)  # The last is that of group -1.
        near = np.flatnonzero(keys < bounds.max())
        new = near[keys[near] < bounds[groups[near]]]
        keys, groups = np.append(self._keys, keys[new]), np.append(self._groups, groups[new])
        if len(keys) >= self._most:
            self.threshold = float(np.partition(keys, self._most - 1)[self._most - 1])
        kept = keys <= np.maximum(floors, self.threshold)[groups]
        old = len(self._keys)
        raw = _rows_at(raw, new[kept[old:]])
        self._raw = pl.concat([self._raw[np.flatnonzero(kept[:old])], raw]) if old else raw
        self._keys, self._groups = keys[kept], groups[kept]

    def draw(self) -> tuple[pl.DataFrame, Indices, Vector]:
        """The sampled rows, their groups and their weights."""
        chosen = np.arange(len(self._keys))
        if len(chosen) > self._most:
            floor = min(_FLOOR, max(1, self._most // (2 * int(np.count_nonzero(self.counts)))))
            order = (self._groups + self._keys).argsort()  # By group, then by key.
            groups = self._groups[order]
            rank = 1 + chosen - groups.searchsorted(groups)
            priority = np.empty(len(order))
            priority[order] = np.where(rank <= floor, -1 / rank, self._keys[order])
            chosen = np.sort(priority.argsort(kind="stable")[: self._most])
        groups = self._groups[chosen]
        weights = self.counts[groups] / np.bincount(groups)[groups]
        return _rows_at(self._raw, chosen), groups, weights

    def note(self, drawn: int, grouped: bool) -> str:
        if drawn == self._most < (self.counts.sum() if grouped else self.seen):
            kept = ", keeping small groups" if grouped else ""
            return f"A random sample of {drawn:,} of {self.seen:,} rows{kept}."
        gaps = f"; {self.seen - drawn:,} with missing values left out" if drawn < self.seen else ""
        return f"{drawn:,} row{'s' * (drawn != 1)}{gaps}."


def _rows_at(frame: pl.DataFrame, places: Indices) -> pl.DataFrame:
    """The rows at these rising places."""
    return frame if len(places) == frame.height else frame[places]
