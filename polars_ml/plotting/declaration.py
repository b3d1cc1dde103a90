"""How a step declares a chart."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Signature, signature
from typing import Any

from polars_ml.plotting.stage import Stage


@dataclass(frozen=True)
class Chart:
    """An entry of a step's `CHARTS`, which `chart` makes."""

    draw: Callable[..., Any]
    table: str
    example: str | None
    check: Callable[[Stage], object] | None

    @property
    def name(self) -> str:
        """Its name under `model.plot`."""
        return self.draw.__name__

    @property
    def signature(self) -> Signature:
        """The arguments that users pass."""
        whole = signature(self.draw)
        return whole.replace(parameters=list(whole.parameters.values())[1:])


def chart(
    table: str = "model_features",
    example: str | None = None,
    *,
    check: Callable[[Stage], object] | None = None,
) -> Callable[[Callable[..., Any]], Chart]:
    """Declare a chart, to be listed in a step's `CHARTS`.

    The function takes a `Stage`, then the user's arguments, and returns an Altair chart. It
    becomes a method of `model.plot`, with the function's name and docstring.

    Parameters
    ----------
    table
        The step offers the chart if this table has rows.
    example
        A step that fills the table, as code, for the hint when a model lacks it.
    check
        Raises an `InputError` if a fitted step has the table but still cannot be drawn.
    """
    return lambda draw: Chart(draw, table, example, check)
