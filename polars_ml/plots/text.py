"""Make users' text fit a chart, and keep it text."""

import re
import unicodedata
from collections.abc import Iterable

import polars as pl

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_ENDS_SCRIPT = re.compile(r"<(?=[/!])")
_NARROW, _WIDE = set(" !'(),./:;I[]fijlrt|-\"\\"), set("%@MWmw…")


def inert(text: str) -> str:
    """The same text to the eye, but harmless in SVG and in a page's script.

    Altair pastes a chart's JSON into a script element as it is, where `</script>` would end
    it. A word joiner after the `<` is invisible, and survives however the chart is combined.
    """
    return _ENDS_SCRIPT.sub("<\u2060", _UNPRINTABLE.sub(" ", text))


def inert_column(name: str, texts: Iterable[str | None]) -> pl.Series:
    """A column of users' text, for a chart's data."""
    return pl.Series(name, [text and inert(text) for text in texts], pl.String)


def width_of(text: str, size: float) -> float:
    """About how many pixels the text takes in Helvetica, erring on the wide side."""
    return size * sum(map(_ems, text))


def _ems(character: str) -> float:
    if character in _NARROW:
        return 0.32
    if character in _WIDE or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.72 if character.isupper() else 0.57


def shortened(text: str, most: int = 60) -> str:
    """Inert text of at most so many characters. Names often differ last, so the middle goes."""
    if len(text) > most:
        head, tail = text[: most * 2 // 5], text[most * 2 // 5 + 1 - most :]
        # Whole words, where that costs only a few characters.
        text = re.sub(r"\.? \S{0,6}$", "", head) + "…" + re.sub(r"^\S{0,6} ", "", tail)
    return inert(text) if text.strip() else "(blank)"


def labels_for(names: Iterable[str], most: int = 60) -> dict[str, str]:
    """A short label for each name. No two are alike, or their marks would merge."""
    labels: dict[str, str] = {}
    taken: set[str] = set()
    for name in dict.fromkeys(names):
        label = short = shortened(name, most)
        copy = 1
        while label in taken:
            copy += 1
            label = f"{short} ({copy})"
        labels[name] = label
        taken.add(label)
    return labels


def widest(texts: Iterable[str], size: float) -> float:
    """The width of the widest of these texts."""
    return max((width_of(text, size) for text in texts), default=0.0)


def wrapped(text: str, width: float, size: float) -> list[str]:
    """Lines of about this many pixels, broken between words."""
    lines: list[str] = []
    for word in text.split():
        if lines and width_of(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def cut_note(shown: int, total: int, which: str) -> str:
    """Say that a chart leaves some things out, if it does. `which` has a `{}` for the count."""
    return "" if shown >= total else f"Showing {which.format(f'{shown:,} of {total:,}')}."


def figure(value: float | None, style: str = "") -> str:
    """A number as a cell shows it: in this format, or to about three significant digits."""
    if value is None:
        return "–"
    size = abs(value)
    if not style:
        style = ",.0f" if 99.95 <= size < 1e12 or not size else "#.3g"
    text = format(value, style)
    return text.replace("-", "−") if text.strip("-0.%") else text.lstrip("-")
