"""Make users' text fit a chart, and keep it text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, count

import numpy as np
import polars as pl

from polars_ml.plotting.style import TEXT_SIZE

_UNPRINTABLE = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]"
_ENDS_SCRIPT = r"<([/!])"
_NARROW = set(" !'(),./:;I[]fijlrt|-\"\\")
_WIDE = set("%@MWmw…")


def inert(text: str) -> str:
    """The same text to the eye, but harmless in SVG and in a page's script.

    Altair pastes a chart's JSON into a script element as it is, where `</script>` would end
    it. A word joiner after the `<` is invisible, and survives however the chart is combined.
    """
    return re.sub(_ENDS_SCRIPT, "<\u2060\\1", re.sub(f"{_UNPRINTABLE}|\n", " ", text))


def inert_lines(texts: pl.Expr) -> pl.Expr:
    """`inert` for columns of a chart's data, whose newlines part a label's lines."""
    return texts.str.replace_all(_UNPRINTABLE, " ").str.replace_all(_ENDS_SCRIPT, "<\u2060$1")


def width_of(text: str) -> float:
    """About how many pixels the text takes in a sans-serif font, erring on the wide side."""
    return TEXT_SIZE * sum(map(_ems, text))


@cache
def _ems(character: str) -> float:
    if character in _NARROW:
        return 0.35
    if character in _WIDE or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.73 if character.isupper() else 0.6


def shortened(text: str, most: int) -> str:
    """Inert text of at most so many characters. Names often differ last, so the middle goes."""
    if len(text) > most:
        head = text[: most * 2 // 5]
        tail = text[len(head) + 1 - most :]
        stub = rf"\S{{0,{most // 4}}}"  # What is left of a word goes too, if it is short.
        text = re.sub(rf"\.? {stub}$", "", head) + "…" + re.sub(rf"^{stub} ", "", tail)
    return inert(text) if text.strip() else "(blank)"


def folded(text: str, width: float = 340) -> str:
    """Inert text, all of it, with a newline wherever a line would pass so many pixels.

    If a `column=level` is too long for one line, the level starts its own.
    """
    parts = re.split(r"(?<=\S)(?==\S)", text, maxsplit=1) if width_of(text) > width else [text]
    lines = (line for part in parts for line in wrapped([inert(part)], width))
    return "\n".join(lines) if text.strip() else "(blank)"


def distinct(labels: Iterable[str]) -> list[str]:
    """The labels, with a number after each repeat, since equal labels would merge their marks."""
    taken: dict[str, None] = {}
    for label in labels:
        candidates = chain([label], (f"{label} ({copy})" for copy in count(2)))
        taken[next(each for each in candidates if each not in taken)] = None
    return list(taken)


def widest(texts: Iterable[str]) -> float:
    """The width of the widest line of these texts."""
    return max((width_of(line) for text in texts for line in text.split("\n")), default=0.0)


def wrapped(sentences: Iterable[str], width: float) -> list[str]:
    """Lines of about this many pixels. Only a sentence too long for one is broken."""
    lines: list[str] = []
    for sentence in sentences:
        for piece in [sentence] if width_of(sentence) <= width else _words(sentence, width):
            if lines and width_of(f"{lines[-1]} {piece}") <= width:
                lines[-1] += f" {piece}"
            else:
                lines.append(piece)
    return lines


def _words(sentence: str, width: float) -> Iterator[str]:
    """The words. One that is wider than a line breaks after punctuation, or else anywhere."""
    for word in sentence.split():
        piece = ""
        for part in re.findall(r"[^_=./-]*[_=./-]+|[^_=./-]+", word):
            for unit in [part] if width_of(part) <= width else part:
                if piece and width_of(piece + unit) > width:
                    yield piece
                    piece = ""
                piece += unit
        yield piece


def listed(names: Iterable[str], most: int = 4) -> str:
    """Names for a sentence, as in "a, b and c". A long list ends in a count."""
    names = list(names)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def cut_note(shown: int, total: int, which: str) -> str:
    """Say that a chart leaves some things out, if it does. `which` has a `{}` for the count."""
    return "" if shown >= total else f"Showing {which.format(f'{shown:,} of {total:,}')}."


def common_style(numbers: pl.Series) -> str:
    """One format for numbers that are read together, with enough digits to tell them apart."""
    values = numbers.drop_nulls().to_numpy()
    size = np.abs(values).max(initial=0.0)
    if not 1e-4 < size < 1e12:
        return ".3g"
    span = np.ptp(values)
    step = min(size / 100, span / 10 if span > size * 1e-12 else size)
    return f",.{max(0, -int(np.floor(np.log10(step))))}f"


def formatted(value: float | None, style: str) -> str:
    """A number in this format, with a true minus sign and no negative zero."""
    if value is None:
        return "–"
    text = format(value, style)
    return text.replace("-", "−") if text.strip("+-0.%") else text.lstrip("+-")
