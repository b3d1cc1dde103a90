"""Which columns a step uses, decided from the schema alone."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_ml.data.features import Features
from polars_ml.data.mends import column_code
from polars_ml.data.schema import (
    Schema,
    is_category,
    is_number,
    is_quantity,
    is_vector,
    require_columns,
    unique,
)
from polars_ml.data.text import is_blank, refuse_numbers_as_text
from polars_ml.errors import InputError, quoted

Columns: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr]

_KEY = re.compile(r"(?:^|[\W_\d])[iI][dD]$|[^\W\d_A-Z]I[dD]$|[A-Z]Id$")
# What pandas, DuckDB and Polars call a row number.
_ROW_NUMBERS = re.compile(
    r"|index|unnamed: \d+(?:\.\d+)?|__index_level_\d+__|level_0|rowid|row_nr|(?:file_)?row_number",
    re.IGNORECASE,
)
# DuckDB's name for a column without a heading. If the next has none either, both are data.
_UNHEADED = re.compile(r"column0+")
_COMPONENT = re.compile(r"pc[1-9]\d*")
_OUTPUT = re.compile(
    r"(?:^|_)(?:cluster|cluster_distance|cluster_probability|choice_probability|silhouette"
    r"|reconstruction_error|knn_prediction|knn_probability|cluster_name|neighbor_distances)$"
    r"|^prediction$"
)


def is_key(name: str) -> bool:
    """Whether a name marks an identifier or a row number: `id`, `customer_id`, `CustomerID`…"""
    name = name.strip()
    return bool(_KEY.search(name) or _ROW_NUMBERS.fullmatch(name))


def is_component(name: str) -> bool:
    """Whether a name is that of a principal component, with or without a prefix."""
    return bool(_COMPONENT.fullmatch(name.rpartition("_")[2]))


def _is_excluded(name: str, schema: Schema) -> bool:
    if name[-1:].isdigit() and not name.startswith(("column0", "level_0", "Unnamed", "unnamed")):
        return False  # Wide frames have many thousands of such names, and none of them can match.
    if _UNHEADED.fullmatch(name):
        return name[:-1] + "1" not in schema
    if name.rpartition("_")[2] == "neighbors":  # A plain number of that name is a count.
        return is_vector(schema[name])
    is_level = "=" in name  # Such as `country=ID`.
    return not is_level and (is_key(name) or bool(_OUTPUT.search(name)))


def default_columns(
    schema: Schema, roles: Collection[str], categories: bool = False
) -> tuple[list[str], list[str]]:
    """The columns to use when none are named, and the text columns that might have been.

    The text columns must be checked for numbers once there are rows to look at.
    """
    names = [name for name in schema if name not in roles and not _is_excluded(name, schema)]
    if components := _components(names, schema):
        return components, []
    others = {name for name in names if not is_quantity(schema[name])}
    return (
        [n for n in names if n not in others or (categories and is_category(schema[n]))],
        [name for name in names if name in others and schema[name] == pl.String],
    )


def _components(names: list[str], schema: Schema) -> list[str]:
    """The frame's one block of principal components, if it has any."""
    firsts = [n for n in names if (n == "pc1" or n.endswith("_pc1")) and is_number(schema[n])]
    blocks = [
        [
            name
            for name in names
            if name.startswith(prefix)
            and _COMPONENT.fullmatch(name, len(prefix))
            and is_number(schema[name])
        ]
        for prefix in (first.removesuffix("pc1") for first in firsts)
    ]
    if len(blocks) > 1:
        raise InputError(
            f"the frame has {len(blocks)} sets of components, which start with {quoted(firsts)}: "
            "which columns were meant?",
            f"name them, as in `columns={blocks[0]!r}`.",
        )
    return blocks[0] if blocks else []


def named_columns(columns: Columns, schema: Schema, roles: Collection[str]) -> list[str]:
    """Resolve a name, a selector or a list of them. A selector skips columns with a role."""
    # A set has no order to give its columns, so it is refused with other wrong arguments.
    is_several = isinstance(columns, Iterable) and not isinstance(columns, str | pl.Expr | set)
    given: Any = columns if is_several else [columns]
    items = [str(item) if isinstance(item, str) else item for item in given]
    literal = [item for item in items if isinstance(item, str)]
    require_columns(schema, literal)
    if len(set(literal)) < len(literal):
        repeated = [name for name, count in Counter(literal).items() if count > 1]
        raise InputError(f"`columns` names {quoted(repeated)} more than once")
    names: list[str] = []
    for item in items:
        if isinstance(item, str):
            names.append(item)
        else:
            names += [name for name in _expand(item, schema) if name not in roles]
    if not names:
        raise InputError(
            f"`columns` selects nothing: {columns!r}", f"the columns are {quoted(schema, 30)}."
        )
    return unique(names)


def _expand(selector: object, schema: Schema) -> tuple[str, ...]:
    if not isinstance(selector, pl.Expr) or not selector.meta.is_column_selection():
        raise InputError(
            f"`columns` must be a name, a list of names or a selector, got {selector!r}",
            "compute new columns with `with_columns` first, then name them.",
        )
    try:
        return cs.expand_selector(schema, selector, strict=False)
    except pl.exceptions.ColumnNotFoundError as error:
        raise InputError(f"`columns` names a column that the frame lacks: {error}") from None


def check_types(names: Sequence[str], schema: Schema, *, categories: bool = False) -> None:
    """Refuse columns that hold neither numbers nor, where allowed, labels."""
    for name in names:
        dtype = schema[name]
        if not (is_quantity(dtype) or (categories and is_category(dtype))):
            raise InputError(f"column {name!r} is {dtype}, not numeric", _mend(name, dtype))


def _mend(name: str, dtype: pl.DataType) -> str:
    column = column_code(name)
    if isinstance(dtype, pl.Date | pl.Datetime):
        return f"make it a Duration, as in `frame.with_columns({column} - {column}.min())`."
    if dtype.is_temporal():
        return f"turn it into a number, as in `frame.with_columns({column}.to_physical())`."
    if isinstance(dtype, pl.Struct):
        return f"spread it into columns with `frame.unnest({name!r})`."
    if is_category(dtype):
        return (
            "cast it if it holds numbers, score its labels with `recode`, or one-hot encode it "
            f"with `frame.ml.encode({name!r})`."
        )
    return "cast it to a numeric type, or leave it out."


def check_feature_names(features: Features) -> None:
    """Refuse a column whose name is also that of another column's element or level."""
    if (features.widths or features.levels) and len(set(features.names)) < len(features.names):
        repeated = [name for name, count in Counter(features.names).items() if count > 1]
        raise InputError(
            f"{quoted(repeated)} is both a column and an element or level of another",
            "rename one of the two columns.",
        )


def check_same_shape(features: Features, schema: Schema) -> None:
    """Refuse a frame whose columns cannot stand for the features that were fitted.

    A String column passes for any, since that is how a blank one is read. See `typed_blanks`.
    """
    require_columns(schema, features.columns)
    for name in features.numeric:
        dtype = schema[name]
        if type(dtype) in (pl.Null, pl.String):
            continue
        if name in features.levels:
            fits = not dtype.is_nested()
            fitted = "categories"
        elif name in features.durations:
            fits = isinstance(dtype, pl.Duration)
            fitted = "a Duration"
        elif name in features.widths:
            width = features.widths[name]
            fits = is_vector(dtype) and getattr(dtype, "size", width) == width
            fitted = f"an Array of {width} numbers"
        else:
            check_types([name], schema)
            fits = is_number(dtype)
            fitted = "one number"
        if not fits:
            raise InputError(f"column {name!r} is {dtype}, but the model was fitted on {fitted}")


def typed_blanks(frame: pl.DataFrame, features: Features) -> pl.DataFrame:
    """The frame with numeric nulls in each feature that has no values, and so has no true type.

    Any other text in a numeric feature is an error.
    """
    untyped = [
        series
        for name in features.numeric
        if type((series := frame.get_column(name)).dtype) in (pl.Null, pl.String)
        and name not in features.levels
    ]
    if not untyped:
        return frame
    text = [series.name for series in untyped if not is_blank(series)]
    refuse_numbers_as_text(frame, text)
    check_types(text, frame.schema)
    blanks = []
    for series in untyped:
        width = features.widths.get(series.name)
        dtype = pl.Float64() if width is None else pl.Array(pl.Float64, width)
        blanks.append(pl.Series(series.name, dtype=dtype).clear(frame.height))
    return frame.with_columns(blanks)
