"""The segments and the categories' levels, which one pass settles before any number is read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import polars as pl

from polars_ml.data import levels
from polars_ml.data.dataset import Dataset
from polars_ml.data.labels import as_labels
from polars_ml.data.levels import Levels
from polars_ml.data.schema import frame_of
from polars_ml.errors import InputError, LimitError, quoted
from polars_ml.numerics.arrays import Labels
from polars_ml.steps.drivers.cautions import Cautions

MAX_LEVELS = 100
MAX_SEGMENTS = 10_000
_LEAST_LEVEL_ROWS = 10  # Of a level that escapes pooling.
_COUNTED_LEVELS = 100_000

# Each segment's values as text, under its key; and each category's rows by level.
_Found: TypeAlias = tuple[dict[Any, tuple[str, ...]], list[Counter[str | None]]]


@dataclass(frozen=True)
class Segments:
    """The combinations of the `by` columns' values, in order. Without `by` there is one."""

    columns: Sequence[str]
    values: list[tuple[str, ...]]  # As text.
    keys: list[tuple[Any, ...]]  # As Polars holds them.

    def __len__(self) -> int:
        return len(self.values)

    def label(self, number: int) -> str | None:
        """A segment's text in the tables."""
        return ", ".join(self.values[number]) if self.columns else None

    def codes(self, frame: pl.DataFrame) -> Labels:
        """Each row's segment, or -1 if it misses a value."""
        found = frame_of(map(pl.Series.to_physical, _keys_in(frame, self.columns)))
        known = pl.DataFrame(self.keys, found.schema, orient="row", strict=False).with_row_index()
        joined = found.join(known, on=found.columns, how="left", maintain_order="left")
        return joined["index"].cast(pl.Int32).fill_null(-1).to_numpy()


def _keys_in(frame: pl.DataFrame, by: Sequence[str]) -> list[pl.Series]:
    return [clean(frame.get_column(name)).alias(f"key{i}") for i, name in enumerate(by)]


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


def find_labels(data: Dataset, by: Sequence[str], notes: Cautions) -> tuple[Segments, list[Levels]]:
    """The segments, and the levels of each of the categorical features."""
    names = data.features.categories
    found, counts = _count(data, by, names) if by or names else ({}, [])
    # If no row has a segment, an empty one stands in until that is refused.
    found = found or {(0,) * len(by): ("",) * len(by)}
    keys = sorted(found)
    segments = Segments(by, [found[key] for key in keys], keys)
    if len(set(segments.values)) < len(keys):
        raise InputError(
            f"some values of {quoted(by)} differ by under a second, which their text leaves out",
            'spell them in full first, as with `dt.to_string("%T%.f")`.',
        )
    if len(set(map(segments.label, range(len(keys))))) < len(keys):
        raise InputError(
            f"the values of {quoted(by)} hold commas, which give two segments the same name",
            'replace those with `str.replace_all(",", ";")`.',
        )
    pairs = zip(names, counts, strict=True)
    return segments, [_pooled(name, own, data.schema[name], notes) for name, own in pairs]


def classes_of(data: Dataset, name: str) -> list[str]:
    """A column's values as text, in the order of its type."""
    (counts,) = _count(data, [], [name])[1]
    kept = Levels.most_common(counts, data.schema[name], len(counts)).kept
    return [level for level in kept if level is not None]


def _pooled(name: str, counts: Counter[str | None], dtype: pl.DataType, notes: Cautions) -> Levels:
    if len(counts) <= MAX_LEVELS:
        return Levels.most_common(counts or {None: 0}, dtype, MAX_LEVELS)
    n_common = min(sum(count >= _LEAST_LEVEL_ROWS for count in counts.values()), MAX_LEVELS - 1)
    notes.add(
        f"driver {name!r} has over {MAX_LEVELS} levels, so all but the {n_common} most common "
        "are pooled."
    )
    return Levels.most_common(counts, dtype, n_common + 1)


def _count(data: Dataset, by: Sequence[str], names: Sequence[str]) -> _Found:
    narrow = replace(data, features=data.features.subset([]), roles=[*by, *names])
    read = partial(_found_in, by, names)
    found: _Found = narrow.reduce_frames(read, lambda x: x, partial(_merged, by))
    return found


def _found_in(by: Sequence[str], names: Sequence[str], frame: pl.DataFrame, _: int) -> _Found:
    distinct = _keys_in(frame, by)
    if len(by) == 1:  # Several times as fast as a frame's `unique`.
        distinct = [distinct[0].unique().drop_nulls()]
    elif by:
        distinct = frame_of(distinct).unique().drop_nulls().get_columns()
    order = zip(*(series.to_physical() for series in distinct), strict=True)
    segments = dict(zip(order, zip(*map(as_text, distinct), strict=True), strict=True))
    _refuse_many_segments(by, len(segments))
    texts = (levels.as_text(frame.get_column(name)) for name in names)
    return segments, [Counter(dict(text.value_counts().iter_rows())) for text in texts]


def _merged(by: Sequence[str], first: _Found, second: _Found) -> _Found:
    segments = first[0] | second[0]
    _refuse_many_segments(by, len(segments))
    return segments, [
        _commonest(ours + theirs) for ours, theirs in zip(first[1], second[1], strict=True)
    ]


def _commonest(counts: Counter[str | None]) -> Counter[str | None]:
    """Counting free text in full would take as much memory as the column."""
    is_long = len(counts) > 2 * _COUNTED_LEVELS
    return Counter(dict(counts.most_common(_COUNTED_LEVELS))) if is_long else counts


def _refuse_many_segments(by: Sequence[str], count: int) -> None:
    if count > MAX_SEGMENTS:
        raise LimitError(
            f"`by` column {quoted(by)} has at least {count:,} values; "
            f"the limit is {MAX_SEGMENTS:,}",
            "band or merge its values, or analyse part of the frame at a time.",
        )
