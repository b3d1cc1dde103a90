"""Walk the graph of a formula's terms, without recursion."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias, TypeVar

from polars_ml.core.formula.terms import Term

Code = TypeVar("Code")
Rules: TypeAlias = Mapping[str, Callable[[Term], Term]]

_MAX_DEPTH = 10  # SQLite's parser has a stack of 100, and a level may take several places.


def ordered(results: Sequence[Term]) -> list[Term]:
    """Every term that the results need, once, after its arguments."""
    done: dict[Term, None] = {}
    stack = [(term, False) for term in reversed(results)]
    while stack:
        term, is_ready = stack.pop()
        if is_ready or not term.args:
            done[term] = None
        elif term not in done:
            stack.append((term, True))
            stack.extend((arg, False) for arg in reversed(term.args))
    return list(done)


def rewritten(results: Sequence[Term], rules: Rules) -> list[Term]:
    """The results, with each term whose operation has a rule replaced by what that gives."""
    new: dict[Term, Term] = {}
    for term in ordered(results):
        args = tuple(new[arg] for arg in term.args)
        same = term if args == term.args else Term(term.op, args, term.value, term.kind)
        new[term] = rules[term.op](same) if term.op in rules else same
    return [new[term] for term in results]


def layered(
    results: Sequence[Term],
    write: Callable[[Term, list[Code]], Code],
    refer: Callable[[str], Code],
    *,
    free: Collection[str] = ("constant",),
    named: Collection[str] = (),
) -> tuple[list[dict[str, Code]], list[Code]]:
    """The code of the results, after layers of working columns that each read only earlier ones.

    `write` gives a term's code from that of its arguments, and `refer` the code that reads a
    working column. A term gets one if it is used twice, lies deep, or has an operation in `named`;
    never if that is in `free`.
    """
    terms = ordered(results)
    uses = Counter([*results, *(arg for term in terms for arg in term.args)])
    layers: list[dict[str, Code]] = []
    code: dict[Term, Code] = {}
    depth: dict[Term, int] = {}
    needs: dict[Term, int] = {}  # How many layers must come before the code.
    count = 0
    for term in terms:
        code[term] = write(term, [code[arg] for arg in term.args])
        depth[term] = 1 + max((depth[arg] for arg in term.args), default=0)
        needs[term] = max((needs[arg] for arg in term.args), default=0)
        wants_name = uses[term] > 1 or depth[term] >= _MAX_DEPTH or term.op in named
        if wants_name and term.op not in free:
            if needs[term] == len(layers):
                layers.append({})
            count += 1
            layers[needs[term]][f"_pml_{count}"] = code[term]
            code[term] = refer(f"_pml_{count}")
            depth[term] = 0
            needs[term] += 1
    return layers, [code[term] for term in results]
