"""Find numbers that arrived as text, so that they are neither skipped nor taken for labels."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from polars_ml.data.features import separator_hint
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
    # Series methods would read a name such as `^a$` as a pattern.
    name, series = series.name, series.alias("text").drop_nulls()
    sample = _sample(series)
    if len(sample) < len(series) and all(_MISSING.fullmatch(v.strip()) for v in sample.unique()):
        sample = _sample(series.unique(maintain_order=True))  # Rare answers among many gaps.
    if not sample.str.contains(r"(?i)^[^\p{L}]*\d|true|false").any():
        return None
    counts = Counter(sample.to_list())
    values = [value for value in counts if not _MISSING.fullmatch(value.strip())]
    numbers = [value for value in values if _NUMBER.fullmatch(value.strip())]
    by_row = 2 * sum(counts[v] for v in numbers) > sum(counts[v] for v in values)
    if not (by_row or 2 * len(numbers) > len(values)) or _are_codes(list(counts)):
        return None
    return _Finding(name, *_diagnose(name, series, numbers[0]))


def _sample(series: pl.Series) -> pl.Series:
    return series.gather_every(max(1, len(series) // _SAMPLE))


def _are_codes(values: list[str]) -> bool:
    """Whether digits are text on purpose, like postal codes: one length, and leading zeros."""
    return all(value.isdigit() and len(value) == len(values[0]) > 2 for value in values) and any(
        value.startswith("0") for value in values
    )


def _diagnose(name: str, series: pl.Series, number: str) -> tuple[str, str]:
    """Show the value that made the column text, and say how to mend it."""
    column = f"pl.col({name!r})"
    is_flag = series.str.contains(r"(?i)^(true|false)$")
    unreadable = series.filter(series.cast(pl.Float64, strict=False).is_null() & ~is_flag)
    if unreadable.is_empty():
        cast = '.str.to_lowercase() == "true"' if is_flag.any() else ".cast(pl.Float64)"
        return f" such as {number!r}", f"convert it with `{column}{cast}`"
    value = unreadable[0]
    if not any(character.isdigit() for character in value) or _MISSING.fullmatch(value.strip()):
        marker = value.replace('"', '\\"')
        return f" and {value!r}", f'read the file with `null_values="{marker}"`'
    if re.fullmatch(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?", value.strip()):
        mend = (
            "read the file with `decimal_comma=True`, or remove the commas if they mark thousands"
        )
    elif re.fullmatch(r"[-+.\deE]+", value.strip()) and value != value.strip():
        mend = f"remove the padding with `{column}.str.strip_chars().cast(pl.Float64)`"
    else:
        mend = f"mend such values with `{column}.str.replace_all`, then cast it"
    return f" such as {value!r}", mend


def no_columns_error(names: list[str]) -> InputError:
    """The error for a frame with no column to use, which a misread file often causes."""
    hint = separator_hint(names) or f"the columns are {quoted(names, 30)}. Name the ones to use."
    return InputError("the frame has no numeric column to use, other than keys and roles", hint)
