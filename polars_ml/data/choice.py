"""Which columns a step uses, decided from the schema alone."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_ml.data.features import (
    Features,
    Schema,
    is_category,
    is_number,
    is_vector,
    require_columns,
    unique,
)
from polars_ml.errors import InputError, quoted

Columns: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr]

_KEY = re.compile(r"(?:^|[\W_\d])[iI][dD]$|[^\W\d_A-Z]I[dD]$|[A-Z]Id$")
_ROW_NUMBERS = re.compile(r"index|unnamed: \d+|", re.IGNORECASE)
_COMPONENT = re.compile(r"pc[1-9]\d*")
_OUTPUT = re.compile(
    r"(?:^|_)(?:cluster|cluster_distance|cluster_probability|choice_probability|silhouette"
    r"|reconstruction_error|knn_prediction|knn_probability)$"
)


def is_key(name: str) -> bool:
    """Whether a name marks an identifier or a row number: `id`, `customer_id`, `CustomerID`…"""
    name = name.strip()
    return bool(_KEY.search(name) or _ROW_NUMBERS.fullmatch(name))


def is_component(name: str) -> bool:
    """Whether a name is that of a principal component, with or without a prefix."""
    return bool(_COMPONENT.fullmatch(name.rpartition("_")[2]))


def _is_excluded(name: str) -> bool:
    # Wide frames have many thousands of names, and few of them can match.
    could_match = not name[-1:].isdigit() or ":" in name
    return could_match and (is_key(name) or bool(_OUTPUT.search(name)))


def default_columns(schema: Schema, roles: Collection[str]) -> tuple[list[str], list[str]]:
    """The columns to use when none are named, and the text columns passed over on the way.

    The text columns must be checked for numbers once there are rows to look at.
    """
    names = [name for name in schema if name not in roles and not _is_excluded(name)]
    firsts = [n for n in names if (n == "pc1" or n.endswith("_pc1")) and is_number(schema[n])]
    if "pc1" in firsts or len(firsts) == 1:
        prefix = "" if "pc1" in firsts else firsts[0].removesuffix("pc1")
        own = (n for n in names if n.startswith(prefix) and _COMPONENT.fullmatch(n, len(prefix)))
        return [name for name in own if is_number(schema[name])], []
    others = {name for name in names if not (is_number(schema[name]) or is_vector(schema[name]))}
    return (
        [name for name in names if name not in others],
        [name for name in names if name in others and schema[name] == pl.String],
    )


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
        if not (is_number(dtype) or is_vector(dtype) or (categories and is_category(dtype))):
            raise InputError(f"column {name!r} is {dtype}, not numeric", _mend(name, dtype))


def _mend(name: str, dtype: pl.DataType) -> str:
    column = f"pl.col({name!r})"
    if dtype.is_temporal():
        return f"turn it into a number first, as with `{column}.to_physical()`."
    if isinstance(dtype, pl.List):
        return f"give it a fixed width with `{column}.list.to_array(width)`."
    if isinstance(dtype, pl.Struct):
        return f"spread it into columns with `unnest({name!r})`."
    if is_category(dtype):
        return "cast it if it holds numbers, encode it with `to_dummies`, or leave it out."
    return "cast it to a numeric type, or leave it out."


def check_feature_names(features: Features) -> None:
    """Refuse a column whose name is also that of an Array column's element."""
    if features.widths and len(set(features.names)) < len(features.names):
        repeated = [name for name, count in Counter(features.names).items() if count > 1]
        raise InputError(
            f"{quoted(repeated)} is both a column and an element of an Array column",
            "rename one of the two columns.",
        )


def check_same_shape(features: Features, schema: Schema) -> None:
    """Refuse a frame whose columns cannot stand for the features that were fitted."""
    require_columns(schema, features.columns)
    for name in features.numeric:
        dtype, width = schema[name], features.widths.get(name)
        if type(dtype) is pl.Float64 and width is None:
            continue
        if dtype != pl.Null:
            check_types([name], schema)
        if (dtype.size if isinstance(dtype, pl.Array) else None) != width:
            fitted = "one number" if width is None else f"an Array of {width} numbers"
            raise InputError(f"column {name!r} is {dtype}, but the model was fitted on {fitted}")
