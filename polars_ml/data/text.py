"""Find numbers that arrived as text, so that they are neither skipped nor taken for labels."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

import polars as pl

from polars_ml.data.levels import MAX_LEVELS
from polars_ml.data.mends import (
    CURRENCY,
    MISSING,
    NUMBER,
    SHORTENED,
    WITH_UNIT,
    header_mend,
    means_missing,
    mend_of,
    separator_hint,
)
from polars_ml.errors import InputError, TooFewRowsError, quoted

if TYPE_CHECKING:
    from polars_ml.data.sources import Source

_SAMPLE = 1000


def is_blank(series: pl.Series) -> bool:
    """Whether a column has no values: only nulls, or text with nothing in it."""
    values = series.alias("text").drop_nulls()
    if values.is_empty() or values.dtype != pl.String:
        return values.is_empty()
    return not values[0].strip() and (values.str.strip_chars() == "").all()


def refuse_numbers_as_text(frame: pl.DataFrame, names: Iterable[str]) -> None:
    """Raise if most values in any of these String columns, less missing markers, are numbers."""
    _refuse_numbers(map(frame.get_column, names), lambda: frame, (), units_as_levels=False)


def check_text(
    source: "Source",
    schema: Iterable[str],
    names: list[str],
    *,
    optional: Collection[str] = (),
    units_as_levels: bool = False,
) -> None:
    """The same for a source that is to be fitted, which may be all text for want of rows.

    `optional` are the columns that nobody named. With `units_as_levels`, a few repeated values
    such as `55g` or `$1.99` are labels.
    """
    columns = [source.filled(name) for name in names]
    if columns and columns[0].is_empty():
        raise no_rows_error(list(schema))
    _refuse_numbers(columns, lambda: source.peek(list(schema)), optional, units_as_levels)


def no_rows_error(names: list[str]) -> TooFewRowsError:
    """The error for a frame of these columns that has no rows to fit."""
    hint = separator_hint(names) or "check the filter or file that made it."
    return TooFewRowsError("the frame has no rows", hint)


def _refuse_numbers(
    columns: Iterable[pl.Series],
    head: Callable[[], pl.DataFrame],
    optional: Collection[str],
    units_as_levels: bool,
) -> None:
    found = [
        series
        for series in columns
        if series.dtype == pl.String and _holds_numbers(series, units_as_levels)
    ]
    if not found:
        return
    names = [series.name for series in found]
    evidence, mend = header_mend(head(), found) or mend_of(found)
    subject = f"column {quoted(names)} is text, but holds"
    if len(found) > 1:
        subject = f"columns {quoted(names)} are text, but hold"
    alternative = " Or name the columns to use." if set(names) <= set(optional) else ""
    raise InputError(f"{subject} numbers{evidence}", mend + alternative)


def _holds_numbers(series: pl.Series, units_as_levels: bool) -> bool:
    series = series.alias("text").drop_nulls()  # Its methods would read `^a$` as a pattern.
    sample = _sample(series)
    if len(sample) < len(series) and pl.select(means_missing(pl.lit(sample)).all()).item():
        sample = _sample(series.unique(maintain_order=True))  # Rare answers among many gaps.
    if not sample.str.contains(rf"(?i)^[^\p{{L}}]*(?:{CURRENCY}\s?-?)?\d|true|false").any():
        return False
    counts = Counter(sample.to_list())
    values = [value for value in counts if not MISSING.fullmatch(value.strip())]
    n_given = sum(counts[value] for value in values)
    numbers = [value for value in values if NUMBER.fullmatch(value.strip())]
    are_levels = len(values) <= MAX_LEVELS and n_given >= 2 * len(values)
    if units_as_levels and are_levels:
        numbers = [value for value in numbers if not re.search(f"%|{CURRENCY}", value)]
    else:
        numbers = list({*numbers, *_with_one_unit(values), *filter(SHORTENED.fullmatch, values)})
    by_row = 2 * sum(counts[value] for value in numbers) > n_given
    return (by_row or 2 * len(numbers) > len(values)) and not _are_codes(list(counts))


def _sample(series: pl.Series) -> pl.Series:
    return series.gather_every(max(1, len(series) // _SAMPLE))


def _with_one_unit(values: list[str]) -> list[str]:
    """The values such as `39.1 mm`, if they share a unit. `1st` and `2nd` do not."""
    units = {value: match["unit"] for value in values if (match := WITH_UNIT.fullmatch(value))}
    distinct = {re.sub("s$", "", unit.lower()) for unit in units.values()}
    return list(units) if len(units) > 1 and len(distinct) == 1 and distinct != {"th"} else []


def _are_codes(values: list[str]) -> bool:
    """Whether digits are text on purpose, like postal codes: one length, and leading zeros."""
    return all(value.isdigit() and len(value) == len(values[0]) > 2 for value in values) and any(
        value.startswith("0") for value in values
    )
