"""Checks of the arguments that steps share."""

from collections.abc import Iterable
from numbers import Integral

from polars_ml.errors import InputError, quoted


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """Return the argument as an int, or say why it is not one."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"`{name}` must be a whole number of at least {minimum}, got {value!r}")
    return int(value)


def whole_numbers(name: str, value: object, minimum: int = 1) -> list[int]:
    """Return one whole number, or several, as a rising list without repeats."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise InputError(f"`{name}` is empty", "pass at least one number, as in `range(2, 9)`.")
    return sorted({whole_number(name, item, minimum) for item in values})


def one_of(name: str, value: object, known: Iterable[str]) -> None:
    """Refuse a value that is not among the known ones."""
    known = list(known)
    if not isinstance(value, str) or value not in known:
        raise InputError(f"`{name}` must be one of {quoted(known)}, got {value!r}")
