"""The step that a chart is about, and a sample of a frame's rows as that step sees them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import batch_rows, complete_rows, slices
from polars_ml.data.choice import check_same_shape
from polars_ml.data.features import Features, present, require_columns, schema_of, unique
from polars_ml.data.streaming import LazySource
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, TooFewRowsError, quoted
from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.base import Fitted, Transformer
from polars_ml.steps.chain import apply_steps, inputs_of

Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
_Group: TypeAlias = Callable[[pl.DataFrame], pl.Series]

_FLOOR = 30  # The rows that a sample keeps of every group, however small its share.
_MANY_TIMES = 20  # A frame this many times the size of its sample is not worth reading whole.
_BATCHES_AT_ONCE = 4  # Enough for a step's applier to use several threads.


class Sample(NamedTuple):
    """Rows that have all of a step's features, in the frame's order."""

    raw: pl.DataFrame  # The columns that were read, as the frame has them.
    values: Matrix  # (d, n): the step's features, after the steps before it.
    groups: pl.Series  # Each row's cluster or class.
    weights: Vector  # How many of the frame's rows each one stands for.
    note: str  # What the chart must say about the rows that it leaves out.


@dataclass(frozen=True)
class Stage:
    """One fitted step of a model, with the steps before it."""

    before: tuple[Fitted, ...]
    fitted: Fitted

    @property
    def inputs(self) -> Features:
        """The columns that these steps take from a frame."""
        users = inputs_of([*self.before, self.fitted])
        widths = {n: f.features.widths[n] for n, f in users.items() if n in f.features.widths}
        return Features(tuple(users), widths)

    def table(self, name: str) -> pl.DataFrame:
        """One of the step's own tables."""
        return self.fitted.tables[name]

    @property
    def clusters(self) -> list[int]:
        """The numbers of the step's clusters."""
        return self.table("cluster_summary")["cluster"].sort().to_list()

    def given(self, raw: pl.DataFrame) -> pl.DataFrame:
        """A frame as the step sees it."""
        return apply_steps(self._feeders, raw)

    @cached_property
    def _feeders(self) -> list[Fitted]:
        """The earlier steps whose outputs reach this one."""
        wanted = {*self.fitted.features.columns, *self.fitted.step.roles().values()}
        feeders: list[Fitted] = []
        for fitted in reversed(self.before):
            if wanted.isdisjoint(fitted.outputs):
                continue
            if isinstance(fitted.step, Transformer) and not fitted.step.ROW_WISE:
                raise InputError(
                    f"the outputs of {type(fitted.step).__name__} depend on several rows, so "
                    "they cannot be computed for a sample",
                    "`transform` the frame with it, then fit and plot the later steps alone.",
                )
            wanted.update(fitted.features.columns)
            feeders.insert(0, fitted)
        return feeders

    def clustered(self, frame: Frame, most: int) -> Sample:
        """A sample whose groups are the clusters that the step assigns."""
        return self.sample(frame, most, lambda given: self.fitted.compute(given)[0])

    def sample(
        self,
        frame: Frame,
        most: int,
        group: _Group | None = None,
        also: Sequence[str] = (),
    ) -> Sample:
        """At most so many random rows, from one pass. Small groups keep more than their share.

        `group` labels a batch, as the step sees it. `also` names further columns to read.
        """
        most = whole_number("max_points", most)
        pool = None
        if group is None and isinstance(frame, pl.DataFrame) and frame.height > _MANY_TIMES * most:
            # A draw by position is enough, unless most rows miss a value.
            drawn = np.random.default_rng(1).choice(frame.height, 2 * most, replace=False)
            pool = self._pooled(self._batches(frame, also, np.sort(drawn)), most, group)
        if pool is None or pool.threshold() == 1:
            pool = self._pooled(self._batches(frame, also), most, group)
        seen = frame.height if isinstance(frame, pl.DataFrame) else pool.seen
        if not pool.counts.height:
            raise TooFewRowsError(
                f"none of the frame's {seen:,} rows has all of "
                f"{quoted(unique([*self.inputs.columns, *also]))}, so there is nothing to draw"
            )
        raw, groups, weights = pool.draw()
        values = np.array(self.fitted.features.read(self.given(raw)))
        return Sample(raw, values, groups, weights, pool.note(raw.height, seen, group is not None))

    def _pooled(self, batches: Iterator[pl.DataFrame], most: int, group: _Group | None) -> "_Pool":
        pool, rng = _Pool(most), np.random.default_rng(0)
        for raw in track(batches, "plot"):
            pool.seen += raw.height
            # Without groups to count, only rows whose keys could be drawn are worth a look.
            threshold = pool.threshold() if group is None else 1.0
            if threshold < 1:
                count = rng.binomial(raw.height, threshold)
                raw = raw[np.sort(rng.choice(raw.height, count, replace=False))]
            keys = threshold * rng.random(raw.height)
            given = self.given(raw)
            pool.add(raw, keys, self._complete(given) if group is None else group(given))
        return pool

    def _complete(self, given: pl.DataFrame) -> pl.Series:
        """One label for the rows that have every feature, and null for the others."""
        return where_complete(pl.zeros(given.height, pl.Int8, eager=True), given, self.fitted)

    def _batches(
        self, frame: Frame, also: Sequence[str], only: Indices | None = None
    ) -> Iterator[pl.DataFrame]:
        schema, inputs = schema_of(frame), self.inputs
        columns = unique([*inputs.columns, *also])
        self._refuse_transformed(present(list(self.fitted.outputs), schema))
        require_columns(schema, columns)
        rows = _BATCHES_AT_ONCE * batch_rows(len(inputs.names))
        if isinstance(frame, pl.DataFrame):
            refuse_numbers_as_text(frame, inputs.columns)
        check_same_shape(inputs, schema)
        if isinstance(frame, pl.DataFrame):
            return slices(frame[columns] if only is None else frame[columns][only], rows)
        return LazySource(frame).batches(columns, rows)

    def _refuse_transformed(self, outputs: list[str]) -> None:
        """A step that rewrites columns in place would run twice on `transform`'s result."""
        rewritten = [n for f in self.before for n in f.outputs if n in f.features.columns]
        if outputs and rewritten:
            raise InputError(
                f"the frame already has {quoted(outputs)}, so {quoted(rewritten, 3)} may be "
                "standardized already",
                "pass the frame as you would to `transform`, not its result.",
            )


def where_complete(labels: pl.Series, given: pl.DataFrame, fitted: Fitted) -> pl.Series:
    """The labels, with null for the rows that miss one of the step's features."""
    kept = complete_rows(np.asarray(fitted.features.read(given)), fitted.features.names)
    return labels if kept is None else pl.select(pl.when(pl.Series(kept)).then(labels)).to_series()


class _Pool:
    """The rows with the smallest random keys, overall and within each group.

    Those are a uniform sample, and stay one as batches are added.
    """

    def __init__(self, most: int) -> None:
        self._most, self.seen = most, 0
        self._raw = pl.DataFrame()
        self._rows = pl.DataFrame()  # The `key` and `group` of each row of `_raw`.
        self.counts = pl.DataFrame()  # The `count` of each `group`.

    def threshold(self) -> float:
        """The key above which a row has no place in a uniform sample."""
        if self._rows.height < self._most:
            return 1.0
        return float(np.partition(self._rows["key"].to_numpy(), self._most - 1)[self._most - 1])

    def add(self, raw: pl.DataFrame, keys: Vector, labels: pl.Series) -> None:
        rows = pl.DataFrame({"key": keys, "group": labels})
        counts = rows.drop_nulls().group_by("group").agg(count=pl.len().cast(pl.Int64))
        if not counts.height:
            return
        self.counts = pl.concat([self.counts, counts]) if self.counts.height else counts
        self.counts = self.counts.group_by("group").sum()
        # Ranking every key would be slow. These bounds leave ample rows for the ranks below.
        overall = (2 * self._most + _FLOOR) / self.counts["count"].sum()
        bound = self.counts.select("group", bound=(3 * _FLOOR / pl.col("count")).clip(overall))
        near = (
            rows.with_row_index()
            .filter(pl.col("key") < bound["bound"].max())
            .join(bound, on="group", maintain_order="left")
            .filter(pl.col("key") < pl.col("bound"))
        )
        raw, rows = raw[near["index"]], near.select("key", "group")
        if self._rows.height:
            raw, rows = pl.concat([self._raw, raw]), pl.concat([self._rows, rows])
        rank = pl.col("key").rank("ordinal")
        kept = rows.select((rank <= self._most) | (rank.over("group") <= _FLOOR)).to_series()
        self._raw, self._rows = raw.filter(kept), rows.filter(kept)

    def draw(self) -> tuple[pl.DataFrame, pl.Series, Vector]:
        """The sampled rows, their groups and their weights."""
        floor = min(_FLOOR, max(1, self._most // (2 * self.counts.height)))
        rank = pl.col("key").rank("ordinal").over("group")
        priority = self._rows.select(pl.when(rank <= floor).then(-1 / rank).otherwise("key"))
        chosen: Indices = np.sort(
            priority.to_series().to_numpy().argsort(kind="stable")[: self._most]
        )
        rows = self._rows[chosen].join(self.counts, on="group", maintain_order="left")
        weights = rows.select(pl.col("count") / pl.len().over("group")).to_series()
        return self._raw[chosen], rows["group"], weights.to_numpy()

    def note(self, drawn: int, seen: int, grouped: bool) -> str:
        usable = int(self.counts["count"].sum())
        if drawn == self._most < (usable if grouped else seen):
            kept = ", keeping small groups" if grouped else ""
            return f"A random sample of {drawn:,} of {seen:,} rows{kept}."
        gaps = f"; {seen - drawn:,} with missing values left out" if drawn < seen else ""
        return f"{drawn:,} row{'s' * (drawn != 1)}{gaps}."
