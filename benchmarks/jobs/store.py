"""The store and SQL scoring, beside the bare DuckDB and scikit-learn calls that they replace."""

import atexit
import shutil
import tempfile
from functools import partial
from itertools import count, repeat
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import AWKWARD, blobs, label

BARE = "transform + bare DuckDB"
KEYS = {
    "sorted keys": lambda n: pl.int_range(n, eager=True),
    "shuffled keys": lambda n: pl.Series(np.random.default_rng(0).permutation(n) * 7919),
    "text keys": lambda n: "customer-" + KEYS["shuffled keys"](n).cast(pl.String),
}


class Stream:
    """The fastest way from Polars into DuckDB that needs no pyarrow."""

    def __init__(self, frame):
        self.frame = frame.rechunk()

    def __arrow_c_stream__(self, requested_schema=None):
        return self.frame.__arrow_c_stream__(requested_schema)


def new_paths():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    return (folder / f"{number}.duckdb" for number in count())


def case(n, keys="sorted keys", d=10, k=8, awkward=None):
    frame = blobs(n, d, k)
    frame = (AWKWARD[awkward](frame) if awkward else frame).with_columns(id=KEYS[keys](n))
    # With the distance, as the store always saves it, so that both sides write the same outputs.
    return frame, frame.head(100_000).ml.fit(pml.KMeans(k, distance=True, n_init=1))


def run_sql(path, statement, frame):
    with duckdb.connect(path) as connection:
        connection.register("batch", Stream(frame))
        connection.execute(statement)
    return path


def outputs(model, rows):
    return model.transform(rows).select("id", "cluster", "cluster_distance").lazy().collect()


def bare_save(path, model, rows, table="segments"):
    return run_sql(path, f"create table {table} as from batch", outputs(model, rows)), table


def query(path, text):
    with duckdb.connect(path, read_only=True) as connection:
        return pl.DataFrame(connection.sql(text))


def digest(path, table):
    text = f"select count(*), sum(hash(id, cluster, cluster_distance))::varchar from {table}"
    return query(path, text).row(0)


def same_rows(ours, peers):
    assert digest(*ours) == digest(*peers[BARE])


def same_frame(ours, peers):
    for theirs in peers.values():
        assert_frame_equal(ours, theirs, check_dtypes=False)


def save(n, keys="sorted keys", lazy=False, awkward=None, first=False):
    """Each call adds a run to a store, and a table to the peer's file.

    With `first`, each call makes a new file, so ours also creates the store's tables and views.
    """
    (rows, model), paths = case(n, keys, awkward=awkward), new_paths()
    if lazy:
        rows.write_parquet(source := next(paths).with_suffix(".parquet"))
        rows = pl.scan_parquet(source)
    own, theirs = (paths if first else repeat(next(paths)) for _ in range(2))
    tables = (f"segments_{number}" for number in count())

    def ours():
        pml.Store(path := next(own)).save("segments", model, rows, "id")
        return path, "segments"

    def bare():
        return bare_save(next(theirs), model, rows, next(tables))

    return Contest(ours, {BARE: bare}, same_rows)


def saved_both_ways(n, keys="sorted keys"):
    (rows, model), paths = case(n, keys), new_paths()
    pml.Store(path := next(paths)).save("segments", model, rows, "id")
    return rows, model, path, bare_save(next(paths), model, rows)[0]


def score(n, arrivals):
    rows, model, path, bare = saved_both_ways(n, "shuffled keys")
    new = rows.sample(arrivals, seed=0).with_columns(pl.col("id") + pl.int_range(arrivals) % 2)
    upsert = (
        "begin; delete from segments where id in (select id from batch); "
        "insert into segments from batch; commit"
    )

    def ours():
        pml.Store(path).score("segments", new)
        return path, "segments"

    def theirs():
        return run_sql(bare, upsert, outputs(model, new)), "segments"

    return Contest(ours, {BARE: theirs}, same_rows)


def load(d, k):
    (_, model), paths = case(2000, d=d, k=k), new_paths()
    store, bare = pml.Store(next(paths)), next(paths)
    store.save("segments", model, case(10, d=d, k=2)[0], "id")
    for name, table in model.tables.items():
        run_sql(bare, f"create table {name} as from batch", table)

    def read_tables():
        with duckdb.connect(bare, read_only=True) as connection:
            return {name: pl.DataFrame(connection.sql(f"from {name}")) for name in model.tables}

    def check(ours, peers):
        for name, table in peers["bare DuckDB tables"].items():
            assert_frame_equal(ours.tables[name], table)

    return Contest(lambda: store.load("segments"), {"bare DuckDB tables": read_tables}, check)


def view(n, name):
    _, _, path, bare = saved_both_ways(n)
    text = "select cluster, count(*), avg(cluster_distance) from {} group by all order by all"
    peers = {"a bare DuckDB table": partial(query, bare, text.format("segments"))}
    return Contest(partial(pml.Store(path).sql, text.format(name)), peers, same_frame)


def macro(n, d, k):
    from sklearn.metrics import pairwise_distances_argmin_min

    rows, model = case(n, d=d, k=k)
    path, features = next(new_paths()), rows.columns[:d]
    pml.Store(path).save("segments", model, rows.head(10), "id")
    run_sql(path, "create table arrivals as from batch", rows)
    centres = model.tables["cluster_centroids"]["value"].to_numpy().reshape(k, d)

    def fetch_and_predict():
        frame = query(path, "from arrivals")
        cluster, distance = pairwise_distances_argmin_min(frame[features].to_numpy(), centres)
        return frame.select("id", cluster=cluster, cluster_distance=distance)

    def by_hand():
        def squares(centre):
            return " + ".join(
                f"pow({x} - ({v:.17e}), 2)" for x, v in zip(features, centre, strict=True)
            )

        each = f"select id, [{', '.join(map(squares, centres))}] as d from arrivals"
        nearest = (
            "list_position(d, list_min(d)) - 1 as cluster, sqrt(list_min(d)) as cluster_distance"
        )
        return query(path, f"select id, {nearest} from ({each})")

    peers = {"fetch + scikit-learn": fetch_and_predict}
    if d * k <= 1000:
        peers["hand-written SQL"] = by_hand
    text = "select id, cluster, cluster_distance from segments_score('arrivals')"
    return Contest(partial(query, path, text), peers, same_frame)


def wide(name, size, setup, *arguments, must=0.5, **options):
    return Job(name, size, partial(setup, *arguments, **options), must=must, suite="wide")


JOBS = [
    *(
        Job("save with rows", f"10M rows, {size}", partial(save, 10**7, **options), 0.5, 0.9)
        for size, options in {
            "sorted keys": {},
            "shuffled keys": {"keys": "shuffled keys"},
            "first into a new file": {"first": True},
        }.items()
    ),
    wide("save with rows", "10M rows, text keys", save, 10**7, "text keys"),
    wide(
        "save with rows", "10M rows, lazy, shuffled keys", save, 10**7, "shuffled keys", lazy=True
    ),
    wide("save with rows", "10M rows, 5% nulls", save, 10**7, awkward="5% nulls"),
    wide("save with rows", "10M rows, 1,000 chunks", save, 10**7, awkward="1,000 chunks"),
    wide("save with rows", "100k rows", save, 100_000),
    wide("save with rows", "300 rows", save, 300),
    wide("score", "300 rows into 100k", score, 100_000, 300),
    wide("score", "100k rows into 10M", score, 10**7, 100_000),
    wide("score", "10M rows into 10M", score, 10**7, 10**7),
    wide("load", "10 features, k=8", load, 10, 8),
    wide("load", "200 features, k=100", load, 200, 100),
    wide("a model's view", "10M rows, grouped", view, 10**7, "segments"),
    wide("cluster_membership", "10M rows, grouped", view, 10**7, "cluster_membership"),
    *(
        wide("scoring macro", f"{label(n, d)} k={k}", macro, n, d, k, must=1.0)
        for n, d, k in ((300, 10, 8), (10**5, 10, 8), (10**7, 10, 8), (10**5, 200, 100))
    ),
]
