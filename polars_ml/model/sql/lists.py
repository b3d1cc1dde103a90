"""Wide arithmetic in DuckDB's list functions.

A row's features become one list. The query then has a call per component or cluster, not a
term per coefficient, which DuckDB would take seconds to plan. Lists, since the array functions copy
a constant for every row.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from polars_ml.core.formula.functions import SPELLED_OUT, Centres, total
from polars_ml.core.formula.graph import Rules
from polars_ml.core.formula.row import Input
from polars_ml.core.formula.terms import Term, constant, when
from polars_ml.model.sql.snippets import MIN_COORDINATES, snippet
from polars_ml.model.sql.text import numbers
from polars_ml.numerics.arrays import Matrix, Vector

NAN = "'nan'::double"
_MIN_WEIGHTS = 24  # With fewer than these, plain arithmetic is faster.
_MIN_SIDE_TO_PRUNE = 64
_BOUND_AXES = 10

_Pack = Callable[[tuple[Term, ...]], Term]


class _Found(NamedTuple):
    """The least distance, the place of its point, and whether another is about as near."""

    least: Term
    place: Term
    is_close: Term


def list_rules() -> Rules:
    """What stands in for `SPELLED_OUT`. Terms over the same features share one list."""
    pack: _Pack = cache(_packed)
    return {
        **SPELLED_OUT,
        "dot": lambda term: _dot(term, pack),
        "nearest": lambda term: _nearest(term, pack),
    }


def _packed(terms: Sequence[Term]) -> Term:
    """With NaN where missing: the list functions refuse a NULL, even behind a CASE."""
    items = (f"coalesce({{{place}}}, {NAN})" for place in range(len(terms)))
    return snippet(_list(items), *terms, named=True)


def _dot(term: Term, pack: _Pack) -> Term:
    if len(term.args) < _MIN_WEIGHTS:
        return SPELLED_OUT["dot"](term)
    return _or_null(_product(pack(term.args), term.value))


def _nearest(term: Term, pack: _Pack) -> Term:
    points, factor = term.value
    if points.size < MIN_COORDINATES:
        return SPELLED_OUT["nearest"](term)
    is_scaled = (factor != 1).any()
    if is_scaled:
        origin = points.mean(axis=0)
        each = zip(term.args, origin.tolist(), factor.tolist(), strict=True)
        row = pack(tuple((x - at) * by for x, at, by in each))
        points = (points - origin) * factor
    elif all(x.op == "number" and x.value == Input(x.value.column) for x in term.args):
        row = Term("raw_list", value=[x.value.column for x in term.args])
    else:
        row = pack(term.args)
    search = _plain_search if min(points.shape) < _MIN_SIDE_TO_PRUNE else _pruned_search
    least, place, is_close = search(row, points)
    if is_scaled:  # Near a tie, the rounding of scaled values could decide.
        place = _exact_place(is_close, pack(term.args), term.value).fill_null(place)
    return Term("parts", (place, least))


def _plain_search(row: Term, points: Matrix) -> _Found:
    distances = [_distance(row, point) for point in points]
    least = _checked(Term("least", tuple(distances)), row)
    tie = _tied_with(least)
    is_close = total(when(distance <= tie, 1.0, 0.0) for distance in distances) > 1
    return _Found(least, Term("place", (least, *distances), kind="whole"), is_close)


def _pruned_search(row: Term, points: Matrix) -> _Found:
    """Measure in full only the points that can be the nearest.

    A distance in the points' leading principal directions is a cheap lower bound, and the lowest
    gives a guess. A row within half the gap from that point to any other is settled (Elkan 2003,
    lemma 1). The rest are measured against each point whose bound is within the guess's distance.
    """
    centred = points - points.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:_BOUND_AXES]
    projected = _listed([_product(row, axis) for axis in axes])
    bounds = _listed([_distance(projected, point) for point in points @ axes.T])
    table = snippet(f"'{points.tolist()}'::double[][]", named=True)
    guess = snippet("list_position({0}, list_min({0}))", bounds, kind="whole")
    guessed = snippet("list_distance({0}, {1}[{2}])", row, table, guess)
    reach = guessed * (1 + 1e-8) + 1e-8 * (1 + np.linalg.norm(points, axis=1).max())  # Rounding.
    is_open = f"isfinite({{2}}) and {{2}} >= ({numbers(_gaps(centred) / 2)})[{{3}}]"
    measured = "case when b <= {2} then list_distance({0}, {4}[i]) end"
    candidates = snippet(
        f"case when {is_open} then list_transform({{1}}, lambda b, i: {measured}) end",
        *(row, bounds, reach, guess, table),
    )
    least = _checked(snippet("coalesce(list_min({0}), {1})", candidates, guessed), row)
    place = snippet(
        "(coalesce(list_position({0}, {1}), {2}) - 1)", candidates, least, guess, kind="whole"
    )
    tie = snippet("{0}", _tied_with(least), named=True)
    is_close = snippet(
        "len(list_filter({0}, lambda x: x <= {1})) > 1", candidates, tie, kind="flag"
    )
    return _Found(least, when(~least.is_null(), place), is_close)


def _gaps(centred: Matrix) -> Vector:
    """Each point's distance to its nearest other, understated by more than its rounding."""
    norms = (centred**2).sum(axis=1) * (1 - 1e-9)
    squares = [
        np.delete(norms + norms[place] - 2 * (centred @ point), place).min()
        for place, point in enumerate(centred)
    ]
    return np.asarray(np.sqrt(np.clip(squares, 0, None)))


def _tied_with(least: Term) -> Term:
    return (least + 1) * (1 + 1e-9) - 1


def _checked(least: Term, row: Term) -> Term:
    """NULL for a row with a gap, and an error for one with infinity.

    Raw columns are looked at only where the distance is not finite, which saves a fifth.
    """
    if row.op != "raw_list":
        return _or_null(least)
    complaints = constant("\x1f".join(f"{name!r} holds infinity" for name in row.value))
    found = "list_position(list_transform({1}, lambda x: isinf(x)), true)"
    offender = f"case when not isfinite({{0}}) then string_split({{2}}, chr(31))[{found}] end"
    return _or_null(least.unless(snippet(offender, least, row, complaints, kind="text"), "column"))


def _exact_place(where: Term, row: Term, centres: Centres) -> Term:
    """The nearest centre as `transform` finds it, subtracting before scaling. It is slow."""
    gaps = f"list_transform(c, lambda v, j: ({{1}}[j] - v) * ({numbers(centres.factor)})[j])"
    square = f"list_sum(list_transform({gaps}, lambda gap: gap * gap))"
    squares = f"list_transform({_list(map(numbers, centres.points))}, lambda c: {square})"
    found = snippet(f"case when {{0}} then {squares} end", where, row)
    return snippet("(list_position({0}, list_min({0})) - 1)", found, kind="whole")


def _distance(row: Term, point: Vector) -> Term:
    return snippet(f"list_distance({{0}}, {numbers(point)})", row)


def _product(row: Term, weights: Vector) -> Term:
    return snippet(f"list_inner_product({{0}}, {numbers(weights)})", row)


def _or_null(value: Term) -> Term:
    return when(~value.eq(snippet(NAN)), value)


def _listed(terms: Sequence[Term]) -> Term:
    return snippet(_list(f"{{{place}}}" for place in range(len(terms))), *terms)


def _list(items: Iterable[str]) -> str:
    return "[" + ",".join(f"\n        {item}" for item in items) + "]"
