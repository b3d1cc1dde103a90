"""Wide arithmetic in DuckDB's list functions.

A row's features become one list. The query then has a call per component or cluster, not a
term per coefficient, which DuckDB would take seconds to plan. Lists, since the array functions copy
a constant for every row.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from polars_ml.core.formula.functions import SPELLED_OUT, Centres, total
from polars_ml.core.formula.graph import Rules
from polars_ml.core.formula.row import Input
from polars_ml.core.formula.terms import Term, constant, first_of, when
from polars_ml.model.sql.snippets import MIN_COORDINATES, snippet
from polars_ml.model.sql.text import numbers
from polars_ml.numerics.arrays import Matrix, Vector

NAN = "'nan'::double"
_MIN_WEIGHTS = 24  # With fewer than these, plain arithmetic is faster.
_MIN_SIDE_TO_PRUNE = 64
_BOUND_AXES = 10

_Pack = Callable[[tuple[Term, ...]], Term]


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
    distances = _distances(row, points)
    least = Term("least", tuple(distances))
    least = _or_null(_refusing_infinity(least, row) if row.op == "raw_list" else least)
    place = Term("place", (least, *distances), kind="whole")
    if is_scaled:
        # Near a tie, the rounding of scaled values could decide.
        bound = (least + 1) * (1 + 1e-9) - 1
        is_close = total(when(distance <= bound, 1.0, 0.0) for distance in distances) > 1
        place = _exact_place(is_close, pack(term.args), term.value).fill_null(place)
    return Term("parts", (place, least))


def _refusing_infinity(least: Term, row: Term) -> Term:
    """Raw columns are looked at only where the result is not finite, which saves a fifth."""
    complaints = constant("\x1f".join(f"{name!r} holds infinity" for name in row.value))
    found = "list_position(list_transform({1}, lambda x: isinf(x)), true)"
    offender = f"case when not isfinite({{0}}) then string_split({{2}}, chr(31))[{found}] end"
    return least.unless(snippet(offender, least, row, complaints, kind="text"), "column")


def _distances(row: Term, points: Matrix) -> list[Term]:
    """The distances to the points, or NULL for any that cannot be the smallest.

    A distance in the points' leading principal directions is a cheap lower bound. Only points
    whose bound is within the true distance of the most promising one are measured in full.
    """
    if min(points.shape) < _MIN_SIDE_TO_PRUNE:
        return [_distance(row, point) for point in points]
    axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][:_BOUND_AXES]
    products = [_product(row, axis) for axis in axes]
    projected = snippet(_list(f"{{{place}}}" for place in range(len(axes))), *products)
    bounds = [_distance(projected, point) for point in points @ axes.T]
    lowest = Term("least", tuple(bounds))
    pairs = list(zip(bounds, points, strict=True))
    # Each `_distance` is a term of its own: a shared one would be computed for every row.
    guess = first_of([(bound.eq(lowest), _distance(row, point)) for bound, point in pairs])
    reach = guess * (1 + 1e-8) + 1e-8 * (1 + np.linalg.norm(points, axis=1).max())  # For rounding.
    return [when(bound <= reach, _distance(row, point)) for bound, point in pairs]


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


def _list(items: Iterable[str]) -> str:
    return "[" + ",".join(f"\n        {item}" for item in items) + "]"
