"""The errors and warnings that this library raises."""

import sys
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent)
_issued: ContextVar[dict[object, object] | None] = ContextVar("issued", default=None)


class PolarsMLError(Exception):
    """The base of every error that this library raises on purpose."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}\n\nHint: {hint}" if hint else message)


class InputError(PolarsMLError, ValueError):
    """The data or an argument cannot be used as given."""


class TooFewRowsError(InputError):
    """There are too few usable, or distinct, rows for the fit that was asked for."""


class LimitError(InputError):
    """The request is past a documented limit of memory or time."""


class StoreError(PolarsMLError):
    """A store cannot be opened, read or changed as asked. It is left as it was."""


class MissingExtraError(PolarsMLError, ImportError):
    """A feature needs an optional extra that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the `{extra}` extra",
            f'run `pip install ".[{extra}]"` in a clone of polars_ml.',
        )


class PolarsMLWarning(UserWarning):
    """The result is as defined, but probably not what was meant."""


def warn(message: str, *, kind: object = None) -> None:
    """Issue a `PolarsMLWarning` that points at the caller's line, outside this package.

    Its kind, for `each_warning_once`, is by default the function that calls this one.
    """
    issued = _issued.get()
    this_call = object()
    kind = kind or sys._getframe(1).f_code
    if issued is not None and issued.setdefault(kind, this_call) is not this_call:
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, PolarsMLWarning, stacklevel=level)


@contextmanager
def each_warning_once(issued: dict[object, object]) -> Iterator[None]:
    """Let through one warning of each kind, among all the blocks that share this dict."""
    token = _issued.set(issued)
    try:
        yield
    finally:
        _issued.reset(token)


def quoted(names: Iterable[object], most: int = 12) -> str:
    """List names for a message, cutting a long list short."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(text: str) -> str:
    """The text in characters that standard output can encode: `R²` may become `R2`."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spelled(character: str) -> str:
        if character.encode(encoding, "ignore"):
            return character
        plain = {"×": "x", "−": "-", "–": "-"}.get(character)
        plain = plain or unicodedata.normalize("NFKC", character)
        return plain.encode(encoding, "backslashreplace").decode(encoding)

    return text if text.isascii() else "".join(map(spelled, text))
