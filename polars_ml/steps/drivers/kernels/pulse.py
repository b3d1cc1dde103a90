"""A sign of life from inside a long task."""

from collections.abc import Callable
from typing import TypeAlias

from polars_ml.progress import Progress
from polars_ml.threads import stop_if_cancelled

Pulse: TypeAlias = Callable[[], None]


def pulse_of(progress: Progress) -> Pulse:
    """A function to call often. It lets the bar appear, and Ctrl-C act, before a task ends."""

    def pulse() -> None:
        stop_if_cancelled()
        progress.advance(0)

    return pulse
