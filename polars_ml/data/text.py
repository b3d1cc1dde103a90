"""Find numbers that arrived as text, so that they are neither skipped nor taken for labels."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from polars_ml.errors import InputError, quoted

_SAMPLE = 1000
_MISSING = re.compile(
    r"|[-–—.?*]+|#?n[/.]?a\.?|<na>|nan|#?null!?|\\n|none|nil|missing|#div/0!|#value!|#num!|#ref!",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]?\s?[-+−]?(?:\d{1,3}(?:[,.'\s]\d{3})+(?:[.,]\d*)?|\d+(?:[.,]\d*)?|[.,]\d+)"
    r"(?:e[-+]?\d+)?\s?[%$€£¥]?\)?|true|false",
    re.IGNORECASE,
)
_CODE = re.compile(r"0\d+|(?:\d{1,3}\.){3}\d{1,3}")  # Postal codes and network addresses.


@dataclass(frozen=True)
class _Finding:
    column: str
    example: str
    mend: str


def refuse_numbers_as_text(frame: pl.DataFrame, names: Iterable[str]) -> None:
    """Raise if most values in any of these String columns, less missing markers, are numbers."""
    findings = [
        finding
        for name in names
        if frame.get_column(name).dtype == pl.String
        and (finding := _inspect(frame.get_column(name)))
    ]
    if not findings:
        return
    columns = quoted(finding.column for finding in findings)
    subject = f"column {columns} is text, but holds"
    if len(findings) > 1:
        subject = f"columns {columns} are text, but hold"
    raise InputError(
        f"{subject} numbers{findings[0].example}",
        f"{findings[0].mend}; or name the columns to use. To use numbers as labels, cast them "
        "to `pl.Categorical`.",
    )


def _inspect(series: pl.Series) -> _Finding | None:
    if series.null_count():
        series = series.drop_nulls()
    sample = series.gather_every(max(1, len(series) // _SAMPLE))
    if not sample.str.contains(r"(?i)^[^\p{L}]*\d|true|false").any():
        return None
    values = [value for value in sample.to_list() if not _MISSING.fullmatch(value.strip())]
    numbers = [value for value in values if _NUMBER.fullmatch(value.strip())]
    if 2 * len(numbers) <= len(values) or any(_CODE.fullmatch(value) for value in values):
        return None
    return _Finding(series.name, *_diagnose(series, numbers[0]))


def _diagnose(series: pl.Series, number: str) -> tuple[str, str]:
    """Show the value that made the column text, and say how to mend it."""
    column = f"pl.col({series.name!r})"
    is_flag = series.str.contains(r"(?i)^(true|false)$")
    unreadable = series.filter(series.cast(pl.Float64, strict=False).is_null() & ~is_flag)
    if unreadable.is_empty():
        cast = '.str.to_lowercase() == "true"' if is_flag.any() else ".cast(pl.Float64)"
        return f" such as {number!r}", f"convert it with `{column}{cast}`"
    value = unreadable[0]
    if not _NUMBER.fullmatch(value.strip()):
        marker = value.replace('"', '\\"')
        return f" and {value!r}", f'read the file with `null_values="{marker}"`'
    if re.fullmatch(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?", value.strip()):
        mend = (
            "read the file with `decimal_comma=True`, or remove the commas if they mark thousands"
        )
    elif re.fullmatch(r"[-+.\deE]+", value.strip()) and value != value.strip():
        mend = f"remove the padding with `{column}.str.strip_chars().cast(pl.Float64)`"
    else:
        mend = f"remove the other characters with `{column}.str.replace_all`, then cast it"
    return f" such as {value!r}", mend


def no_columns_error(names: list[str]) -> InputError:
    """The error for a frame with no column to use, which a misread file often causes."""
    hint = f"the columns are {quoted(names, 30)}. Name the ones to use."
    if len(names) == 1 and (separator := re.search(r"[;\t|]", names[0])):
        hint = f"the only column is {names[0]!r}. Read the file with `separator={separator[0]!r}`."
    return InputError("the frame has no numeric column to use, other than keys and roles", hint)
