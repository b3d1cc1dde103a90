"""Checks of the arguments that steps share."""

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import cast

from polars_ml.errors import InputError, LimitError, quoted

MAX_CHOICES = 1000


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """Return the argument as an int, or say why it is not one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"`{name}` must be a whole number of at least {minimum}, got {value!r}")
    return int(value)


def at_most(name: str, value: int, most: int, hint: str) -> None:
    """Refuse a count that is past a limit of time or memory."""
    if value > most:
        raise LimitError(f"`{name}` is at most {most:,}, got {value:,}", hint)


def whole_numbers(name: str, value: object, minimum: int = 1, most: int = MAX_CHOICES) -> list[int]:
    """Return one whole number, or at most `most` of them, as a rising list without repeats."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(islice(cast(Iterable[object], value), most + 1)) if is_several else [value]
    if not values:
        raise InputError(f"`{name}` is empty", "pass at least one number, as in `range(2, 9)`.")
    if len(values) > most:
        raise LimitError(
            f"`{name}` lists more than {most:,} numbers to try",
            "try a few that are far apart, as in `[2, 4, 8, 16, 32]`, then those near the best.",
        )
    return sorted({whole_number(name, item, minimum) for item in values})


def one_of(name: str, value: object, known: Iterable[str]) -> None:
    """Refuse a value that is not among the known ones."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise InputError(f"`{name}` must be one of {quoted(known)}, got {value!r}")
