"""The moments of the features in each group, from one pass."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.blocks import read_weights
from polars_ml.data.dataset import Dataset
from polars_ml.data.labels import Codes, encode
from polars_ml.data.levels import as_text
from polars_ml.errors import InputError, LimitError, TooFewRowsError
from polars_ml.numerics.arrays import ColumnViews, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.numerics.moments import Spread

MAX_GROUPS = 10_000

# A group is known by a value that sorts as its column does, and by its text.
_Group: TypeAlias = tuple[Any, str]
_Batch: TypeAlias = tuple[list[_Group], Codes, ColumnViews, Vector | None]


@dataclass(frozen=True)
class GroupMoments:
    """Stacked spreads (groups, d), under the weights and under their squares."""

    by: str
    groups: list[_Group]
    spread: Spread
    squared: Spread

    @property
    def labels(self) -> list[str]:
        """The groups as text."""
        return [text for _, text in self.groups]

    def merge(self, other: "GroupMoments") -> "GroupMoments":
        """The moments of both sets of rows."""
        groups = self.groups
        if other.groups != groups:
            groups = sorted({*groups, *other.groups})
            _check_count(self.by, len(groups))
        first = self.of(groups)
        second = other.of(groups)
        spread = first.spread.merge(second.spread)
        squared = spread if self.squared is self.spread else first.squared.merge(second.squared)
        return GroupMoments(self.by, groups, spread, squared)

    def of(self, groups: list[_Group]) -> "GroupMoments":
        """The moments of these groups, which are empty for one that is not here."""
        if groups == self.groups:
            return self
        place_of = {group: place for place, group in enumerate(self.groups)}
        places = np.array([place_of.get(group, -1) for group in groups], dtype=np.int64)

        def taken(spread: Spread) -> Spread:
            arrays = (spread.count, spread.weight, spread.origin, spread.offset, spread.squares)
            return Spread(*(np.pad(array, [(0, 1), (0, 0)])[places] for array in arrays))

        return GroupMoments(self.by, groups, taken(self.spread), taken(self.squared))


def measure_groups(data: Dataset, by: str) -> tuple[GroupMoments, int]:
    """The moments of each group that has rows, in order, and the number of those rows."""
    features = data.features
    weights = data.weights
    if data.schema[by].is_nested():
        raise InputError(f"`by` must hold one label to a row, but {by!r} is {data.schema[by]}")
    scale = 1.0 if weights is None else 1 / float(data.moments().by_column.weight.max())

    def read(frame: pl.DataFrame, _: int) -> _Batch:
        codes, distinct = encode(frame.get_column(by), np.int32)
        _check_count(by, len(distinct))
        order = distinct if distinct.dtype == pl.Categorical else distinct.to_physical()
        texts = (
            distinct.dt.to_string("polars") if distinct.dtype == pl.Duration else as_text(distinct)
        )
        groups = list(zip(order.to_list(), texts.to_list(), strict=True))
        return groups, codes, features.read(frame), read_weights(frame, weights)

    def summarize(batch: _Batch) -> tuple[GroupMoments, int]:
        groups, codes, columns, given = batch
        given = None if given is None else given * scale
        spread = grouped_spread(columns, codes, len(groups), given)
        squared = spread if given is None else grouped_spread(columns, codes, len(groups), given**2)
        n_rows = np.count_nonzero(codes >= 0 if given is None else given[codes >= 0])
        return GroupMoments(by, groups, spread, squared), int(n_rows)

    found, n_rows = data.reduce_frames(
        read, summarize, lambda a, b: (a[0].merge(b[0]), a[1] + b[1])
    )
    if not n_rows:
        raise TooFewRowsError(f"column {by!r} is missing in every row")
    filled = np.flatnonzero(found.spread.count.any(axis=1))
    return found.of([found.groups[place] for place in filled]), n_rows


def _check_count(by: str, count: int) -> None:
    if count > MAX_GROUPS:
        raise LimitError(
            f"a profile has at most {MAX_GROUPS:,} groups, but column {by!r} has more values",
            f"cut a number into bands first, as in `frame.with_columns(pl.col({by!r}).qcut(5))`.",
        )
