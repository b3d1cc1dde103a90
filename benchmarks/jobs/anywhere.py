"""A fitted model in an expression, beside `transform`, and in SQL, beside fetching the rows."""

from functools import partial
from itertools import cycle

import duckdb
import polars as pl
from polars.testing import assert_frame_equal

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.jobs.store import Stream, same_frame
from benchmarks.synthetic import blobs, label

CHAIN = [pml.Standardize(), pml.PCA(3), pml.KMeans(8)]


def expression(n, name, steps):
    """The expression is built once, as a service would. Frames alternate, so none is remembered."""
    frame = blobs(max(n, 2000), 10, 8)
    model = frame.head(100_000).ml.fit(*steps)
    frames = [frame.slice(start, n) for start in range(64)] if n == 1 else [frame]
    ours = cycle(frames)
    theirs = cycle(frames)
    built = model.expr(name) if n == 1 else None

    def by_expression():
        rows = next(ours)
        return rows, rows.with_columns(model.expr(name) if built is None else built)

    def check(found, _):
        rows, scored = found
        scored = scored if name else scored.unnest("outputs")
        assert_frame_equal(
            scored.drop(rows.columns), model.transform(rows).select(name or pl.all())
        )

    return Contest(by_expression, {"model.transform": lambda: model.transform(next(theirs))}, check)


def sql_scoring(n, d, k):
    from sklearn.metrics import pairwise_distances_argmin_min

    frame = blobs(n, d, k)
    model = frame.head(10_000).ml.fit(pml.KMeans(k, distance=True))
    centres = model.tables["cluster_centroids"]["value"].to_numpy().reshape(k, d)
    connection = duckdb.connect()
    connection.register("batch", Stream(frame.with_row_index("id")))
    connection.execute("create table arrivals as from batch")
    query = f"select id, cluster, cluster_distance from ({model.to_sql('arrivals')})"

    def fetch_and_predict():
        rows = pl.DataFrame(connection.sql("from arrivals"))
        cluster, distance = pairwise_distances_argmin_min(rows.drop("id").to_numpy(), centres)
        return rows.select("id", cluster=cluster, cluster_distance=distance)

    peers = {"fetch + scikit-learn": fetch_and_predict}
    return Contest(lambda: pl.DataFrame(connection.sql(query)), peers, same_frame)


def expression_job(n, name, steps, **options):
    call = f"model.expr({repr(name) if name else ''})"
    size = f"{label(n, 10)}, {' + '.join(type(step).__name__ for step in steps)}"
    return Job(call, size, partial(expression, n, name, steps), 0.8, 1, slack=0, **options)


JOBS = [
    *(expression_job(n, name, CHAIN) for name in (None, "cluster") for n in (1, 10**7)),
    expression_job(1, "cluster", CHAIN[-1:], suite="wide"),
    Job(
        "SQL scoring in DuckDB",
        "100k×200 k=100",
        partial(sql_scoring, 10**5, 200, 100),
        must=0.5,
        goal=1,
        slack=0,
    ),
]
