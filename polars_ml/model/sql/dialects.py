"""The SQL dialects: sqlglot translates our templates, and this file adds what it cannot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from polars_ml.errors import InputError, quoted
from polars_ml.model.sql import text

# In DuckDB's SQL, with {0}, {1}… for arguments. No template holds a user's text.
_TEMPLATES = {
    "as_real": "cast({0} as double)",
    "as_whole": "cast({0} as int)",
    "as_text": "cast({0} as text)",
    "flag_as_real": "cast(cast({0} as int) as double)",
    "square": "pow({0}, 2)",
    "abs": "abs({0})",
    "sign": "sign({0})",
    "sqrt": "sqrt({0})",
    "log": "ln({0})",
    "exp": "exp({0})",
    "coalesce": "coalesce({0}, {1})",
    "fold": "lower(trim({0}, {1}))",
    "replace": "replace({0}, {1}, {2})",
    "parse": "try_cast({0} as double)",
    "label": "cast({0} as text)",
    "length": "array_length({0})",
    # NaN is above every number or compares with none, so it fails both tests, and becomes NULL.
    "finite": "case when abs({0}) <= 1.7976931348623157e308 then {0} "
    "when abs({0}) = cast('inf' as double) then {1} end",
}
_WHOLE_FLOAT = (
    "case when lower(typeof({0})) in ('float', 'double') then nullif(regexp_replace("
    "lower(cast({0} as string)), '[.]0$', ''), 'nan') else cast({0} as string) end"
)


@dataclass(frozen=True, eq=False)
class Dialect:
    """An engine's own spellings and limits."""

    name: str
    # `fail` raises with its text, and `days` reads a duration. `element` takes an array, a place
    # from 0 and that place from 1. Any other entry takes the place of a translated template.
    spellings: Mapping[str, str]
    # How a query hides its working columns. Nested selects need a `*` that can leave some out.
    layout: Literal["nested", "lateral", "correlated"] = "nested"
    max_columns: float = float("inf")
    max_characters: float = float("inf")
    max_name_bytes: int | None = None  # It cuts longer names short, in silence.
    folds_ascii_only: bool = False  # Whether `lower` may leave É as it is.
    escapes: Mapping[str, str] = field(default_factory=dict)  # Further ones, within a string.

    def template(self, key: str) -> str:
        """The SQL of an operation, with {0}, {1}… for its arguments."""
        return self.spellings.get(key) or _translated(_TEMPLATES[key], self.name)

    def identifier(self, name: str, *, as_unquoted: bool = False) -> str:
        """A quoted name. `as_unquoted` gives it the case that the engine would."""
        plain = text.identifier(name)
        if self is DUCKDB:
            return plain
        if any(sequence in name for sequence in self.escapes):
            raise InputError(f"{name!r} cannot be a name in {self.name}'s SQL", "rename it.")
        from sqlglot import Dialect as Translator
        from sqlglot import exp

        node = exp.Identifier(this=name, quoted=False)
        if as_unquoted and self.name in ("postgres", "snowflake"):
            name = Translator.get_or_raise(self.name).normalize_identifier(node).name
        return exp.Identifier(this=name, quoted=True).sql(self.name)

    def string(self, value: str) -> str:
        """A string literal."""
        if "\0" in value:
            raise InputError(f"{value!r} cannot be text in SQL", "remove the NUL character.")
        if self is DUCKDB:
            return text.literal(value)
        from sqlglot import exp

        sql = exp.Literal.string(value).sql(self.name)
        for sequence, escaped in self.escapes.items():
            sql = sql.replace(sequence, escaped)
        return sql

    def number(self, value: float) -> str:
        """A double, to the last bit. Without an exponent, `0.1` would be a decimal."""
        if "number" in self.spellings:
            return self.spellings["number"].format(value)
        digits = repr(value) if "e" in repr(value) else f"{value!r}e0"
        return f"({digits})" if digits[0] == "-" else digits


@cache
def _translated(template: str, dialect: str) -> str:
    if dialect == "duckdb":
        return template
    import sqlglot

    [sql] = sqlglot.transpile(template.format("_0", "_1", "_2"), "duckdb", dialect)
    return sql.replace("_0", "{0}").replace("_1", "{1}").replace("_2", "{2}")


DUCKDB = Dialect(
    "duckdb",
    {
        "fail": "error({0})",
        "days": "(epoch({0}) / 86400)",
        "element": "{0}[{2}]",
        "array": "cast([{0}] as double[{1}])",
        "square": "({0} * {0})",
        "finite": "case when isfinite({0}) then {0} when isinf({0}) then {1} end",
        "label": _WHOLE_FLOAT,
        "except": "exclude",
        "in_place": "replace",
    },
)
_POSTGRES = Dialect(
    "postgres",
    {
        "number": "'{0!r}'::float8",
        "fence": "offset 0",
        "fail": "cast({0} as float8)",
        "days": "(date_part('epoch', {0}) / 86400)",
        "element": "{0}[{2}]",
        "array": "array[{0}]",
        "parse": "case when {0} ~ '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$' "
        "then cast({0} as float8) end",
        "label": "case when pg_typeof({0}) in ('float4'::regtype, 'float8'::regtype) "
        "then nullif(cast({0} as text), 'NaN') else cast({0} as text) end",
    },
    layout="lateral",
    max_columns=1664,
    max_name_bytes=63,
    folds_ascii_only=True,
)
_SQLITE = Dialect(
    "sqlite",
    {
        "number": "({0:.17e})",  # It rounds twice on reading, so give it digits to spare.
        "fence": "limit -1 offset 0",
        "fail": "json_extract('[]', {0})",
        "days": "cast({0} as real)",
        "element": "json_extract({0}, '$[{1}]')",
        "length": "json_array_length({0})",
        "array": "json_array({0})",
        "least": "min",
        "greatest": "max",
        # A cast makes 0 of any word, and the comparison converts only what is a number.
        "parse": "case when cast({0} as numeric) = {0} then cast({0} as real) end",
        "is_number": "cast({0} as numeric) = {0}",
        "finite": "case when abs({0}) < 9e999 then {0} when abs({0}) = 9e999 then {1} end",
        "label": "case when typeof({0}) = 'real' and {0} = cast({0} as integer) "
        "then cast(cast({0} as integer) as text) else cast({0} as text) end",
    },
    layout="correlated",
    max_columns=2000,
    folds_ascii_only=True,
)
_SPARK = Dialect(
    "spark",
    {
        "fail": "raise_error({0})",
        "days": "(cast(cast({0} as interval second) as decimal(24, 6)) / 86400e0)",
        "element": "try_element_at({0}, {2})",
        "array": "array({0})",
        "label": _WHOLE_FLOAT,
        "except": "except",
    },
    escapes={"${": "\\u0024{"},  # Spark substitutes variables, even inside quotes.
)
_SNOWFLAKE = Dialect(
    "snowflake",
    {
        "number": "'{0!r}'::double",
        "fail": "cast({0} as double)",
        "days": "cast({0} as double)",
        "element": "{0}[{1}]",
        "array": "array_construct({0})",
        "parse": "try_to_double({0})",
        "except": "exclude",
        "in_place": "replace",
    },
)
_BIGQUERY = Dialect(
    "bigquery",
    {
        "fail": "error({0})",
        "days": "(timestamp_diff(timestamp '2000-01-01' + {0}, timestamp '2000-01-01', "
        "microsecond) / 864e8)",
        "element": "{0}[safe_offset({1})]",
        "array": "[{0}]",
        "except": "except",
        "in_place": "replace",
    },
    max_columns=10_000,
    max_characters=1_024_000,
)
_DIALECTS = {d.name: d for d in (DUCKDB, _POSTGRES, _SQLITE, _SPARK, _SNOWFLAKE, _BIGQUERY)}


def dialect_named(name: str) -> Dialect:
    """The dialect that a user has asked for."""
    if not isinstance(name, str) or name not in _DIALECTS:
        raise InputError(f"`dialect` must be one of {quoted(_DIALECTS)}; got {name!r}")
    return _DIALECTS[name]
