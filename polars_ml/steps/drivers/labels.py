"""The segments and the categories' levels, which one pass settles before any number is read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data import levels
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import frame_of
from polars_ml.data.labels import as_labels, encode
from polars_ml.data.levels import Levels
from polars_ml.errors import LimitError, quoted
from polars_ml.numerics.arrays import Labels

MAX_LEVELS = 100
MAX_SEGMENTS = 10_000

# The texts of each segment's `by` values, under what it sorts by; and each category's rows by level.
_Found: TypeAlias = tuple[dict[Any, tuple[str, ...]], list[Counter[str | None]]]


@dataclass(frozen=True)
class Segments:
    """The combinations of the `by` columns' values, in order. Without `by` there is one."""

    columns: Sequence[str]
    values: list[tuple[str, ...]]

    def __len__(self) -> int:
        return len(self.values)

    def label(self, number: int) -> str | None:
        """A segment's text in the tables."""
        return ", ".join(self.values[number]) if self.columns else None

    def codes(self, frame: pl.DataFrame) -> Labels:
        """Each row's segment, or -1 if it misses a value."""
        codes = np.zeros(frame.height, dtype=np.int32)
        prefixes: dict[tuple[str, ...], int] = {(): 0}
        for depth, name in enumerate(self.columns, 1):
            own, distinct = encode(clean(frame.get_column(name)), np.int32)
            places = {text: place for place, text in enumerate(as_text(distinct))}
            longer = {x: i for i, x in enumerate(dict.fromkeys(x[:depth] for x in self.values))}
            # The spare last row and column are for -1.
            step = np.full((len(prefixes) + 1, len(places) + 1), -1, dtype=np.int32)
            for prefix, number in longer.items():
                if prefix[-1] in places:
                    step[prefixes[prefix[:-1]], places[prefix[-1]]] = number
            codes = step[0].take(own) if depth == 1 else step[codes, own]
            prefixes = longer
        return codes


def clean(series: pl.Series) -> pl.Series:
    """A column of labels with null for NaN, one zero, and text for a Categorical."""
    labels = as_labels(series)
    if isinstance(labels.dtype, pl.Categorical | pl.Null):
        return labels.cast(pl.String)
    return labels + 0.0 if labels.dtype.is_float() else labels


def as_text(labels: pl.Series) -> pl.Series:
    """The values of a `by` column as `segment` spells them."""
    is_duration = isinstance(labels.dtype, pl.Duration)
    return labels.dt.to_string("polars") if is_duration else labels.cast(pl.String)


def find_labels(data: Dataset, by: Sequence[str]) -> tuple[Segments, list[Levels]]:
    """The segments, and the levels of each of the categorical features."""
    names = data.features.categories
    if not (by or names):
        return Segments(by, [()]), []
    narrow = replace(data, features=data.features.subset(names), roles=list(by))
    segments, counts = narrow.reduce_frames(
        partial(_found_in, by, names), lambda found: found, partial(_merged, by)
    )
    kept = [
        Levels.most_common(own, data.schema[name], MAX_LEVELS)
        for name, own in zip(names, counts, strict=True)
    ]
    return Segments(by, [segments[key] for key in sorted(segments)] if by else [()]), kept


def _found_in(by: Sequence[str], names: Sequence[str], frame: pl.DataFrame, _: int) -> _Found:
    keys = frame_of(clean(frame.get_column(n)).alias(f"key{i}") for i, n in enumerate(by))
    distinct = keys.drop_nulls().unique().get_columns() if by else []
    order = zip(*(series.to_physical() for series in distinct), strict=True)
    segments = dict(zip(order, zip(*map(as_text, distinct), strict=True), strict=True))
    _refuse_many_segments(by, len(segments))
    texts = (levels.as_text(frame.get_column(name)) for name in names)
    return segments, [Counter(dict(text.value_counts().iter_rows())) for text in texts]


def _merged(by: Sequence[str], first: _Found, second: _Found) -> _Found:
    segments = first[0] | second[0]
    _refuse_many_segments(by, len(segments))
    return segments, [ours + theirs for ours, theirs in zip(first[1], second[1], strict=True)]


def _refuse_many_segments(by: Sequence[str], count: int) -> None:
    if count > MAX_SEGMENTS:
        raise LimitError(
            f"`by` column {quoted(by)} has at least {count:,} values; the limit is {MAX_SEGMENTS:,}",
            "band or merge its values, or analyse part of the frame at a time.",
        )
