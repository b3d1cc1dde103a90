"""Column types and names: what a frame has, and picking from it by literal name."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeAlias, cast

import polars as pl

from polars_ml.data.mends import has_title, separator_hint
from polars_ml.errors import InputError, quoted

Schema: TypeAlias = Mapping[str, pl.DataType]


def is_number(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds one number per row."""
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean)


def is_vector(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds several numbers per row."""
    if not isinstance(dtype, pl.Array | pl.List) or getattr(dtype, "size", None) == 0:
        return False
    return dtype.inner.is_numeric() or dtype.inner == pl.Boolean


def is_quantity(dtype: pl.DataType) -> bool:
    """Whether a column of this type is read as numbers: a number, a vector or a Duration."""
    return is_number(dtype) or is_vector(dtype) or isinstance(dtype, pl.Duration)


def is_category(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds labels."""
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def require_columns(schema: Schema, names: Iterable[str], role: str | None = None) -> None:
    """Refuse names that the frame lacks."""
    missing = [name for name in names if name not in schema]
    if not missing:
        return
    folded = {name.strip().casefold(): name for name in schema}
    near = get_close_matches(missing[0].strip().casefold(), folded, n=1)
    guess = f"did you mean {folded[near[0]]!r}? The" if near else "the"
    raise InputError(
        f"the frame has no column {quoted(missing)}" + (f", given as `{role}`" if role else ""),
        _misread_hint(list(schema)) or f"{guess} columns are {quoted(schema, 30)}.",
    )


def no_columns_error(names: list[str]) -> InputError:
    """The error for a frame with no column to use, which a misread file often causes."""
    hint = _misread_hint(names) or f"the columns are {quoted(names, 30)}. Name the ones to use."
    return InputError("the frame has no numeric column to use, other than keys and roles", hint)


def _misread_hint(names: list[str]) -> str | None:
    if has_title(names):
        return (
            "a title is above the header. Read the file with `skip_rows=1`, or as many as it has."
        )
    return separator_hint(names)


def unique(names: Iterable[str]) -> list[str]:
    """The names without repeats, in order."""
    return list(dict.fromkeys(names))


def present(names: Sequence[str], schema: Schema) -> list[str]:
    """Those of the names that the frame has, without repeats."""
    return [name for name in unique(names) if name in schema]


def schema_of(frame: pl.DataFrame | pl.LazyFrame) -> Schema:
    """A frame's column types by name."""
    if isinstance(frame, pl.DataFrame):
        return dict(zip(frame.columns, frame.dtypes, strict=True))
    if isinstance(frame, pl.LazyFrame):
        return frame.collect_schema()
    raise InputError(f"expected a Polars DataFrame or LazyFrame, got {type(frame).__name__}")


def row_width(frame: pl.DataFrame) -> int:
    """The values in a row of a frame, counting those of its longest Lists."""
    width = 0
    for series in frame.get_columns():
        if isinstance(series.dtype, pl.List):
            width += cast(int, series.alias("lists").list.len().max() or 1)
        else:
            width += getattr(series.dtype, "size", 1)
    return max(width, 1)


def pick(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """These columns of a frame, by their literal names."""
    return frame if names == frame.columns else frame[names]


def frame_of(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """A frame of these columns. Given a list, Polars would rename one whose name is empty."""
    return pl.DataFrame({series.name: series for series in columns})
