"""The nearest of many centres in PostgreSQL and SQLite, as a search of a VALUES table.

The distance is then spelled out once, not once a centre. With 20,000 terms, SQLite would take
seconds to prepare the query, and PostgreSQL longer still to compile it.
"""

from polars_ml.core.formula.functions import SPELLED_OUT
from polars_ml.core.formula.graph import Rules
from polars_ml.core.formula.terms import Term
from polars_ml.model.sql.dialects import Dialect
from polars_ml.model.sql.snippets import MIN_COORDINATES, in_runs, snippet


def table_rules(dialect: Dialect) -> Rules:
    """What stands in for `SPELLED_OUT`."""
    return {**SPELLED_OUT, "nearest": lambda term: _nearest(term, dialect)}


def _nearest(term: Term, dialect: Dialect) -> Term:
    points, factor = term.value
    can_search = "fence" in dialect.spellings and len(factor) < dialect.max_columns
    if points.size < MIN_COORDINATES or not can_search:
        return SPELLED_OUT["nearest"](term)
    if dialect.name == "postgres":  # It sets up each constant of VALUES anew for every row.
        cells = [f"'{{{{{str(point)[1:-1]}}}}}'::float8[]" for point in points.tolist()]
        coordinates = [f"column2[{j + 1}]" for j in range(len(factor))]
    else:
        cells = [", ".join(map(dialect.number, point)) for point in points.tolist()]
        coordinates = [f"column{j + 2}" for j in range(len(factor))]
    gaps = [
        f"({{{j}}} - {at})" if by == 1 else f"(({{{j}}} - {at}) * {dialect.number(by)})"
        for j, (at, by) in enumerate(zip(coordinates, factor.tolist(), strict=True))
    ]
    squares = in_runs([f"{gap} * {gap}" for gap in gaps], lambda run: f"({' + '.join(run)})")
    rows = ",\n        ".join(f"({place}, {cell})" for place, cell in enumerate(cells))
    distances = (
        f"(select column1 as place, {squares} as squares\n"
        f"    from (values {rows}) as centres {dialect.spellings['fence']}) as distances"
    )
    first = f"(select place from {distances} where squares >= 0 order by squares, place limit 1)"
    least = snippet(f"(select min(squares) from {distances})", *term.args)
    return Term("parts", (snippet(first, *term.args, kind="whole"), Term("sqrt", (least,))))
