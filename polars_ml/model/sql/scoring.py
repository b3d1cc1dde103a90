"""A model's formulas, chained into one query."""

from collections.abc import Sequence

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import cluster_column, names_of
from polars_ml.core.formula import Elements, FormulaStep, Row, Term
from polars_ml.core.formula.graph import ordered
from polars_ml.core.formula.row import Input, as_term
from polars_ml.core.step import Fitted
from polars_ml.data.schema import unique
from polars_ml.errors import InputError
from polars_ml.model.sql.dialects import DUCKDB, Dialect, dialect_named
from polars_ml.model.sql.query import HOLE, Query
from polars_ml.model.sql.sources import is_for_dbt, source_sql


def has_sql(steps: Sequence[Fitted]) -> bool:
    """Whether SQL can apply every step."""
    return all(map(_has_formula, steps)) and bool(Chain(steps).outputs)


def scoring_query(
    steps: Sequence[Fitted],
    table: str,
    dialect: str = "duckdb",
    keep: str | Sequence[str] | None = None,
) -> str:
    """The query that applies the steps to a table, a view, a subquery or a dbt reference."""
    spoken = dialect_named(dialect)
    source = source_sql(table, spoken)
    kept = [keep] if isinstance(keep, str) else keep
    if not (kept is None or (isinstance(kept, Sequence) and all(isinstance(n, str) for n in kept))):
        raise InputError(f"`keep` must be a name or a list of names, got {keep!r}")
    query = _query(Chain(steps), spoken, kept)
    if is_for_dbt(table):  # Jinja must not read a name or a label as a template.
        query = query.replace("{", "{{ '{' }}")
    return query.replace(HOLE, source)


def query_over(steps: Sequence[Fitted], source: str) -> str:
    """The DuckDB query that applies the steps to `source`, which is the SQL of a FROM clause."""
    return _query(Chain(steps), DUCKDB, None).replace(HOLE, source)


def _has_formula(fitted: Fitted) -> bool:
    """A step that only describes the results of the others needs none."""
    return fitted.step.intake.user_units or (
        isinstance(fitted.step, FormulaStep) and bool(fitted.outputs)
    )


def _query(chain: Chain, dialect: Dialect, keep: Sequence[str] | None) -> str:
    working: dict[str, Term | Elements] = {}
    shown: dict[str, Term | Elements] = {}
    inputs: dict[tuple[str, Input], Term] = {}
    for fitted in chain.steps:
        if not _has_formula(fitted):
            raise InputError(
                f"{type(fitted.step).__name__} cannot be applied in SQL, since it has no formula "
                "of one row",
                "use `model.transform`, or save the model and query its views.",
            )
        if isinstance(fitted.step, FormulaStep):
            terms = fitted.step.formula(fitted, Row(fitted.features, working, inputs))
            written = {name: terms[name] for name in fitted.outputs}
            working = working | written
            if names := names_of(fitted):
                column = str(cluster_column(fitted))
                cluster = as_term(written[column], fitted.outputs[column])
                written[f"{column}_name"] = cluster.lookup(names)
            if chain.shows(fitted):
                shown |= written
    outputs = {name: as_term(shown[name], dtype) for name, dtype in chain.outputs.items()}
    needed = set(ordered(list(outputs.values())))
    read = unique(
        what.column
        for (_, what), term in inputs.items()
        if term in needed or what.column in chain.dropped
    )
    dropped = [name for name in read if name in chain.dropped and name not in outputs]
    return Query(dialect, outputs, read, dropped, keep).text()
