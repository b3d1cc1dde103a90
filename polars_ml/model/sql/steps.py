"""Each step's arithmetic in SQL.

A row's features become one list. The query then has a call per component or cluster, not a
term per coefficient, which DuckDB would take seconds to plan. Lists, since the array functions copy
a constant for every row.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from polars_ml.core.chain import Chain
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted, Transformer
from polars_ml.errors import InputError
from polars_ml.model.sql.query import Query
from polars_ml.model.sql.text import number, numbers, table_name
from polars_ml.numerics.arrays import Matrix

_NAN = "'nan'::double"


def has_sql(steps: Sequence[Fitted]) -> bool:
    """Whether every step is of a kind that SQL can apply."""
    return all(type(fitted.step).__name__ in _OUTPUTS for fitted in steps)


def scoring_query(steps: Sequence[Fitted], table: str) -> str:
    """The query that applies the steps to the table or view of this name."""
    return query_over(steps, table_name(table))


def query_over(steps: Sequence[Fitted], source: str) -> str:
    """The query that applies the steps to `source`, which is the SQL of a FROM clause."""
    for fitted in steps:
        if not has_sql([fitted]):
            raise InputError(
                f"{type(fitted.step).__name__} cannot be applied in SQL; only Standardize, PCA "
                "and KMeans can",
                "use `model.transform`, or save the model and query its views.",
            )
    raw = Chain(steps).inputs
    inputs = {name: raw.widths.get(name) for name in raw.columns}
    query = Query(source, inputs)
    for fitted in steps:
        step = fitted.step
        assert isinstance(step, Transformer)
        # A step's optional outputs come last, so those that it leaves out fall off the end.
        outputs = zip(fitted.outputs, _OUTPUTS[type(step).__name__](query, fitted), strict=False)
        query.write(dict(outputs), step.consumes(fitted.features))
    return query.text()


def _z_scores(query: Query, fitted: Fitted) -> list[str]:
    widths = [fitted.features.widths.get(name) for name in fitted.features.columns]
    return [
        sql if width is None else f"{sql}::double[{width}]"
        for sql, width in zip(_scaled(query, fitted), widths, strict=True)
    ]


def _components(query: Query, fitted: Fitted) -> list[str]:
    row = _row(query, fitted, _scaled(query, fitted))
    axes = fitted.vector("pca_loadings", "loading").reshape(-1, len(fitted.features.names))
    scores = query.compute(f"list_inner_product({row}, {numbers(axis)})" for axis in axes)
    if len(fitted.outputs) == len(scores):
        return list(map(_or_null, scores))
    [packed] = query.compute([_list(scores)])
    rebuilt = [f"list_inner_product({packed}, {numbers(loadings)})" for loadings in axes.T]
    errors = query.compute([f"pow(list_distance({row}, {_list(rebuilt)}), 2)"])
    return list(map(_or_null, scores + errors))


def _nearest_cluster(query: Query, fitted: Fitted) -> list[str]:
    clusters = fitted.tables["cluster_centroids"]["cluster"].unique(maintain_order=True).to_list()
    centroids = fitted.vector("cluster_centroids", "value").reshape(len(clusters), -1)
    given = _row(query, fitted, [query.value(name) for name in fitted.features.columns])
    if fitted.tables["feature_scaling"].is_empty():
        distances = _distances(query, given, centroids)
    else:
        distances = _scaled_distances(query, fitted, given, centroids)
    [least] = query.compute([_or_null(f"list_min({distances})")])
    first = f"{clusters}[list_position({distances}, {least})]"
    return [f"case when {least} is not null then {first} end", least]


def _distances(query: Query, row: str, points: Matrix) -> str:
    [distances] = query.compute([_list(f"list_distance({row}, {numbers(p)})" for p in points)])
    return distances


def _scaled_distances(query: Query, fitted: Fitted, given: str, centroids: Matrix) -> str:
    """Distances between z-scores, but for rows close to a tie, which that rounding could decide.

    Those are measured again as `transform` does, subtracting before scaling. That is far slower.
    """
    centre, factor = Scaling.of(fitted).centre, Scaling.of(fitted).factor
    row = _row(query, fitted, _scaled(query, fitted))
    quick = _distances(query, row, (centroids - centre) * factor)
    [bound] = query.compute([_or_null(f"(list_min({quick}) + 1) * (1 + 1e-9) - 1")])
    gaps = f"list_transform(c, lambda v, j: ({given}[j] - v) * ({numbers(factor)})[j])"
    length = f"sqrt(list_sum(list_transform({gaps}, lambda gap: gap * gap)))"
    exact = f"list_transform({_list(map(numbers, centroids))}, lambda c: {length})"
    is_close = f"len(list_filter({quick}, lambda d: d <= {bound})) > 1"
    return query.compute([f"case when {is_close} then {exact} else {quick} end"])[0]


def _scaled(query: Query, fitted: Fitted) -> list[str]:
    """Each column, centred and scaled. Centring first keeps a large offset from costing digits."""
    centre, factor = Scaling.of(fitted).centre, Scaling.of(fitted).factor
    scaled, at = [], 0
    for name in fitted.features.columns:
        value, width = query.value(name), fitted.features.widths.get(name)
        if width is None:
            # Adding 0 turns the -0 of a constant feature into 0.
            scaled.append(f"({value} - {number(centre[at])}) * {number(factor[at])} + 0")
        else:
            centres, factors = (numbers(x[at : at + width]) for x in (centre, factor))
            term = f"(x - ({centres})[i]) * ({factors})[i] + 0"
            scaled.append(f"list_transform({value}, lambda x, i: {term})")
        at += width or 1
    return scaled


def _row(query: Query, fitted: Fitted, values: Sequence[str]) -> str:
    """A working column that joins the columns' values into one list, with NaN where missing.

    The list functions refuse a NULL element even in a row that a CASE has set aside.
    """
    widths = [fitted.features.widths.get(name) for name in fitted.features.columns]
    lists = []
    for is_array, run in groupby(zip(values, widths, strict=True), lambda pair: bool(pair[1])):
        terms = [_or_nan(sql, width) for sql, width in run]
        lists += terms if is_array else [_list(terms)]
    return query.compute([lists[0] if len(lists) == 1 else f"list_concat({', '.join(lists)})"])[0]


def _or_nan(value: str, width: int | None = None) -> str:
    if width is None:
        return f"coalesce({value}, {_NAN})"
    elements = f"list_transform({value}, lambda x: {_or_nan('x')})"
    return f"coalesce({elements}, list_resize([{_NAN}], {width}, {_NAN}))"


def _or_null(value: str) -> str:
    return f"nullif({value}, {_NAN})"


def _list(terms: Iterable[str]) -> str:
    return "[" + ",".join(f"\n        {term}" for term in terms) + "]"


_OUTPUTS: dict[str, Callable[[Query, Fitted], list[str]]] = {
    "Standardize": _z_scores,
    "PCA": _components,
    "KMeans": _nearest_cluster,
}
