"""Terms that are given as SQL."""

import re
from collections.abc import Callable

from polars_ml.core.formula.terms import Kind, Term

MIN_COORDINATES = 400  # Centres with fewer in all are fastest in plain arithmetic.
_RUN = 32  # Terms to a bracket. Engines limit an expression's depth, and a call's arguments.


def snippet(template: str, *args: Term, kind: Kind = "real", named: bool = False) -> Term:
    """The term that a template computes from its arguments {0}, {1}…

    An argument that it mentions twice is computed once. `named` gives it a working column.
    """
    mentioned = tuple(args[int(place)] for place in re.findall(r"\{(\d+)\}", template))
    op = "named_snippet" if named else "snippet"
    return Term(op, mentioned, re.sub(r"\{\d+\}", "{}", template), kind)


def in_runs(args: list[str], combine: Callable[[list[str]], str]) -> str:
    """Combine many arguments a few at a time."""
    while len(args) > 1:
        runs = [args[start : start + _RUN] for start in range(0, len(args), _RUN)]
        args = [combine(run) if len(run) > 1 else run[0] for run in runs]
    return args[0]
