"""Wide arithmetic in DuckDB's list functions.

A row's features become one list. The query then has a call per component or cluster, not a
term per coefficient, which DuckDB would take seconds to plan. Lists, since the array functions copy
a constant for every row.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from polars_ml.core.formula.functions import SPELLED_OUT, Centres
from polars_ml.core.formula.graph import Rules
from polars_ml.core.formula.terms import Term, first_of, when
from polars_ml.model.sql.snippets import snippet
from polars_ml.model.sql.text import numbers
from polars_ml.numerics.arrays import Matrix, Vector

_NAN = "'nan'::double"
_MIN_WEIGHTS = 24  # With fewer than these, plain arithmetic is faster.
_MIN_COORDINATES = 400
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
    items = (f"coalesce({{{place}}}, {_NAN})" for place in range(len(terms)))
    return snippet(_list(items), *terms, named=True)


def _dot(term: Term, pack: _Pack) -> Term:
    if len(term.args) < _MIN_WEIGHTS:
        return SPELLED_OUT["dot"](term)
    product = _product(pack(term.args), term.value)
    return when(~product.eq(snippet(_NAN)), product)


def _nearest(term: Term, pack: _Pack) -> Term:
    centres: Centres = term.value
    points, factor = centres
    if points.size < _MIN_COORDINATES:
        return SPELLED_OUT["nearest"](term)
    if (factor == 1).all():
        distances = _distances(pack(term.args), points)
    else:
        origin = points.mean(axis=0)
        each = zip(term.args, origin.tolist(), factor.tolist(), strict=True)
        scaled = pack(tuple((x - at) * by for x, at, by in each))
        distances = _with_ties_exact(_distances(scaled, (points - origin) * factor), term, pack)
    least = snippet(f"nullif(list_min({{0}}), {_NAN})", distances)
    place = "case when {1} is not null then list_position({0}, {1}) - 1 end"
    return Term("parts", (snippet(place, distances, least, kind="whole"), least))


def _distances(row: Term, points: Matrix) -> Term:
    """A list of the distances to the points, with NULL for any that cannot be the smallest.

    A distance in the points' leading principal directions is a cheap lower bound. Only points
    whose bound is within the true distance of the most promising one are measured in full.
    """
    full = [_distance(row, point) for point in points]
    if min(points.shape) < _MIN_SIDE_TO_PRUNE:
        return _as_list(full)
    axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][:_BOUND_AXES]
    shadow = _as_list([_product(row, axis) for axis in axes])
    bounds = [_distance(shadow, point) for point in points @ axes.T]
    lowest = Term("least", tuple(bounds))
    guess = first_of(
        [(b.eq(lowest), _distance(row, p)) for b, p in zip(bounds, points, strict=True)]
    )
    reach = guess * (1 + 1e-8) + 1e-8 * (1 + np.linalg.norm(points, axis=1).max())
    return _as_list(
        [
            snippet("case when {0} <= {1} then {2} end", b, reach, d)
            for b, d in zip(bounds, full, strict=True)
        ]
    )


def _distance(row: Term, point: Vector) -> Term:
    return snippet(f"list_distance({{0}}, {numbers(point)})", row)


def _product(row: Term, weights: Vector) -> Term:
    return snippet(f"list_inner_product({{0}}, {numbers(weights)})", row)


def _as_list(terms: Sequence[Term]) -> Term:
    return snippet(_list(f"{{{place}}}" for place in range(len(terms))), *terms)


def _with_ties_exact(quick: Term, term: Term, pack: _Pack) -> Term:
    """Distances between scaled values, but for rows close to a tie, which rounding could decide.

    Those are measured again as `transform` does, subtracting before scaling. That is far slower.
    """
    points, factor = term.value
    gaps = f"list_transform(c, lambda v, j: ({{2}}[j] - v) * ({numbers(factor)})[j])"
    length = f"sqrt(list_sum(list_transform({gaps}, lambda gap: gap * gap)))"
    exact = f"list_transform({_list(map(numbers, points))}, lambda c: {length})"
    bound = snippet(f"nullif((list_min({{0}}) + 1) * (1 + 1e-9) - 1, {_NAN})", quick, named=True)
    is_close = "len(list_filter({0}, lambda d: d <= {1})) > 1"
    choice = f"case when {is_close} then {exact} else {{0}} end"
    return snippet(choice, quick, bound, pack(term.args))


def _list(items: Iterable[str]) -> str:
    return "[" + ",".join(f"\n        {item}" for item in items) + "]"
