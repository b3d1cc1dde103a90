"""Terms that are given as SQL."""

import re

from polars_ml.core.formula.terms import Kind, Term


def snippet(template: str, *args: Term, kind: Kind = "real", named: bool = False) -> Term:
    """The term that a template computes from its arguments {0}, {1}…

    An argument that it mentions twice is computed once. `named` gives it a working column.
    """
    mentioned = tuple(args[int(place)] for place in re.findall(r"\{(\d+)\}", template))
    op = "named_snippet" if named else "snippet"
    return Term(op, mentioned, re.sub(r"\{\d+\}", "{}", template), kind)
