"""Work out why a file's numbers were read as text, and write the line of code that mends it."""

import json
import re
from collections.abc import Sequence

import polars as pl

from polars_ml.data.levels import MAX_LEVELS

MISSING = re.compile(
    r"|[-–—.?*]+|#?n[/.]?a\.?|<na>|nan|#?null!?|\\n|none|nil|missing|#div/0!|#value!|#num!|#ref!",
    re.IGNORECASE,
)
_DIGITS = r"(?:\d{1,3}(?:[,.'\s]\d{3})+(?:[.,]\d*)?|\d+(?:[.,]\d*)?|[.,]\d+)"
CURRENCY = r"(?:(?:US|[RCA])?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|Rs\.?|kr\.?)"
_AMOUNT = rf"[-+−(]?{CURRENCY}?\s?[-+−]?{_DIGITS}"
NUMBER = re.compile(rf"{_AMOUNT}(?:e[-+]?\d+)?\s?(?:%|{CURRENCY})?\)?|true|false", re.IGNORECASE)
WITH_UNIT = re.compile(
    rf"\s*[-+−]?{_DIGITS}\s?(?P<unit>°?[^\W\d_]+(?:/[^\W\d_]+)?(?:[²³.]|(?<=m)[23])?|°)\s*"
)
SHORTENED = re.compile(rf"\s*{_AMOUNT}\s?(?P<multiple>[kKMB])\s*")  # Such as `$1.2M`.
_UNIT_WITH_DIGIT = "[a-z][.]|m[23]"  # As in `Rs.` and `m2`, which are no part of the number.
_MULTIPLES = '{"k": "e3", "K": "e3", "M": "e6", "B": "e9"}'

_UNHEADED = re.compile(r"|_duplicated_\d+|Unnamed: \d+")
_MOST_HEADER_ROWS = 10
_MOST_MARKERS = 8
_MOST_EXAMINED = 2000


def means_missing(text: pl.Expr) -> pl.Expr:
    """Whether text is null, blank or a usual marker for a missing value, such as `NA`."""
    return text.str.contains(rf"(?i)^\s*(?:{MISSING.pattern})\s*$").fill_null(True)


def column_code(*names: str) -> str:
    """Code that selects these columns. `pl.col` would read `*` and `^a$` as patterns."""
    has_pattern = any(re.fullmatch(r"\*|\^.*\$", name) for name in names)
    return f"{'pl.selectors.by_name' if has_pattern else 'pl.col'}({', '.join(map(repr, names))})"


def separator_hint(names: Sequence[str]) -> str | None:
    """The mend for a frame whose header was not split into columns, or from the rows."""
    if any("\r" in name for name in names):
        return 'its lines end in a carriage return. Read the file with `eol_char="\\r"`.'
    separator = re.search(r"[;\t|]", names[0]) if len(names) == 1 else None
    if separator is None:
        return None
    return f"the only column is {names[0]!r}. Read the file with `separator={separator[0]!r}`."


def has_title(names: Sequence[str]) -> bool:
    """Whether these column names are a title and empty cells, rather than a header."""
    unheaded = sum(bool(_UNHEADED.fullmatch(name)) for name in names)
    return 2 * unheaded > len(names) or (len(names) == 2 and not names[1])


def title_hint(head: pl.DataFrame) -> str | None:
    """The mend for a frame whose header is among its first rows, under a title."""
    if has_title(head.columns):
        for place, row in enumerate(head.head(_MOST_HEADER_ROWS).iter_rows()):
            if 2 * sum(map(_is_word, row)) > len(row):
                return f"a title is above the header. Read the file with `skip_rows={place + 1}`."
    return None


def header_mend(head: pl.DataFrame, columns: Sequence[pl.Series]) -> tuple[str, str] | None:
    """The evidence and the mend, if header rows are what made these columns text."""
    head = head.head(_MOST_HEADER_ROWS)
    if hint := title_hint(head):
        return " under a heading", hint
    if not all(series.name in head for series in columns):
        return None
    count = 0
    for place, row in enumerate(head.iter_rows(named=True)):
        if not all(_is_word(cell) or _is_empty(cell) for cell in row.values()):
            break
        # A word that comes again further down is an answer, such as "Don't know".
        cells = [(series.alias("text"), row[series.name]) for series in columns]
        if all(_is_word(cell) and (text == cell).sum() == 1 for text, cell in cells):
            count = place + 1
    if not count:
        return None
    return (
        f" under {head[columns[0].name][count - 1]!r}",
        f"the header takes {count + 1} rows. Read the file with `skip_rows_after_header={count}`.",
    )


def _is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and bool(MISSING.fullmatch(cell.strip())))


def _is_word(cell: object) -> bool:
    if not isinstance(cell, str) or _is_empty(cell):
        return False
    return not (
        NUMBER.fullmatch(cell.strip()) or WITH_UNIT.fullmatch(cell) or SHORTENED.fullmatch(cell)
    )


def mend_of(columns: Sequence[pl.Series]) -> tuple[str, str]:
    """The value that made the first column text, and the mend for it and for those like it."""
    texts = [_Text(series) for series in columns]
    first = texts[0]
    as_labels = _line([first.name], ".cast(pl.Categorical)")
    if first.are_labels:
        evidence = f" such as {first.example!r}"
        return evidence, f"they look like labels, so use {as_labels}."
    if first.name in first.markers:
        names = [text.name for text in texts]
        line = _line(
            names, ".cast(pl.Float64)", f"frame.remove({column_code(first.name)} == {first.name!r})"
        )
        return " and the header again", f"drop such rows, which joined files leave, with {line}."
    if first.markers and not first.written:
        markers = list(dict.fromkeys(marker for text in texts for marker in text.markers))
        if len(markers) <= _MOST_MARKERS:
            listed = json.dumps(markers if len(markers) > 1 else markers[0], ensure_ascii=False)
            return f" and {first.markers[0]!r}", f"read the file with `null_values={listed}`."
    verb, conversion = first.conversion()
    alike = [text.name for text in texts if text.conversion()[1] == conversion]
    hint = f"{verb} with {_line(alike, conversion)}. If they are labels, use {as_labels}."
    return f" such as {first.example!r}", hint


def _line(names: list[str], conversion: str, frame: str = "frame") -> str:
    return f"`{frame}.with_columns({column_code(*names)}{conversion})`"


class _Text:
    """The distinct values of a String column, by what keeps them from being numbers."""

    def __init__(self, series: pl.Series) -> None:
        self.name = series.name
        given = series.alias("text").drop_nulls()
        distinct = given.unique(maintain_order=True)
        is_flag = distinct.str.contains(r"(?i)^(true|false)$")
        is_plain = distinct.cast(pl.Float64, strict=False).is_not_null() | is_flag
        others = distinct.filter(~is_plain).head(_MOST_EXAMINED).to_list()
        self.has_flags = is_flag.any()
        self.is_few = len(distinct) <= MAX_LEVELS and len(given) >= 2 * len(distinct)
        self.plain: list[str] = distinct.filter(is_plain).head(_MOST_EXAMINED).to_list()
        self.written: list[str] = [value for value in others if re.search(r"\d", value)]
        self.written = [value for value in self.written if not MISSING.fullmatch(value.strip())]
        self.markers: list[str] = [value for value in others if value not in self.written]
        self.garbled = [value for value in self.written if _is_word(value)]

    @property
    def example(self) -> str:
        """A value that shows the trouble."""
        return (self.garbled or self.written or self._padded_versions or self.plain)[0]

    @property
    def are_labels(self) -> bool:
        """Whether a cast to numbers would lose something: `5+`, or version `3.10` beside `3.9`."""
        return self.is_few and bool(self.garbled or self._padded_versions)

    @property
    def _padded_versions(self) -> list[str]:
        decimals = {len(value.partition(".")[2]) for value in self.plain if "." in value}
        ending_in_zero = [value for value in self.plain if re.fullmatch(r"\d+\.[1-9]\d*0", value)]
        return ending_in_zero if len(decimals) > 1 else []

    @property
    def _mixes_multiples(self) -> bool:
        """Whether the letters of `900`, `1.2k` and `3M` matter. One on every value is a unit."""
        matches = map(SHORTENED.fullmatch, [*self.plain, *self.written])
        return len({match and match["multiple"] for match in matches}) > 1

    def conversion(self) -> tuple[str, str]:
        """What to do, in words and as the methods that follow `pl.col(...)`."""
        cast = ".cast(pl.Float64, strict=False)" if self.markers else ".cast(pl.Float64)"
        if self.has_flags:
            return "convert them", '.str.to_lowercase() == "true"'
        if self.garbled:
            return "mend such values, or make them missing", ".cast(pl.Float64, strict=False)"
        if not self.written:
            return "convert them", cast
        if all(re.fullmatch(r"\s*[-+]?\d*\.?\d*(?:[eE][-+]?\d+)?\s*", x) for x in self.written):
            return "remove the padding", f".str.strip_chars(){cast}"
        first = ""
        if any(re.search(r"[(−]", value) for value in self.written):
            first += '.str.replace("[(−]", "-")'
        if any(re.search(_UNIT_WITH_DIGIT, value) for value in self.written):
            first += f'.str.replace("{_UNIT_WITH_DIGIT}", "")'
        letters = ""
        if self._mixes_multiples:
            letters = "kKMB"
            cast = f".str.replace_many({_MULTIPLES}){cast}"
        bare = [re.sub(rf"{_UNIT_WITH_DIGIT}|[^\d,.]", "", value) for value in self.written]
        # A comma that is not followed by three digits, or follows a point, marks decimals.
        if any(re.search(r",(?!\d{3}(?:\D|$))|\..*[,.]|^0,", value) for value in bare):
            verb = "convert them"
            if all(re.fullmatch(r"[-+]?\d*,\d+", value) for value in self.written):
                verb = "read the file with `decimal_comma=True`, or convert them"
            digits = f'.str.replace_all("[^0-9{letters},-]", "").str.replace(",", ".")'
            return verb, first + digits + cast
        verb = "write them out" if letters else "keep the digits alone"
        if all(re.fullmatch(r"[-+]?\d{1,3},\d{3}", value) for value in self.written):
            verb = (
                "if commas mark decimals, read the file with `decimal_comma=True`; else drop them"
            )
        return verb, f'{first}.str.replace_all("[^0-9{letters}.-]", ""){cast}'
