"""Each feature through each of its interfaces, on New York's flights, beside doing it by hand.

The peers give like results by other conventions, so only the number of rows is compared here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from itertools import islice

import duckdb
import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.jobs.store import Stream, new_paths, run_sql
from benchmarks.real import _flights

LARGE = 10_000_000
DELAYS = ["dep_delay", "arr_delay", "air_time"]  # Skewed, and with gaps.
NUMBERS = [*DELAYS, "distance", "sched_dep_time", "sched_arr_time", "month", "day"]
LABELS = ["carrier", "origin"]
ENUMS = ["airline"]  # The carrier again, since a lazy `encode` needs an Enum.
DRIVERS = [name for name in NUMBERS if name != "arr_delay"]
SCALE = {"EWR": 1, "JFK": 2, "LGA": 3}
X = pl.col(NUMBERS)
SIGNED_LOG = X.sign() * X.abs().log1p()
PIPELINE = [pml.Impute(NUMBERS), pml.Log(NUMBERS), pml.Standardize(NUMBERS), pml.KMeans(5)]


@cache
def flights(n):
    """n flights. Past those that there are, they are repeated with a jitter of half a unit."""
    real = _flights().select(X.cast(pl.Float64), *LABELS, "dest")
    real = real.with_columns(airline=real["carrier"].cast(pl.Enum(real["carrier"].unique().sort())))
    frame = real.sample(n, with_replacement=n > len(real), shuffle=True, seed=0)
    if n > len(real):
        rng = np.random.default_rng(0)
        frame = frame.with_columns(pl.col(x) + rng.uniform(-0.5, 0.5, n) for x in NUMBERS)
    return frame.with_row_index("id").rechunk()


@cache
def parquet(n):
    path = next(new_paths()).with_suffix(".parquet")
    flights(n).write_parquet(path)
    return path


def sklearn(path, *arguments):
    module, name = path.split(".")
    return getattr(import_module(f"sklearn.{module}"), name)(*arguments)


def matrix(frame, labels=()):
    """The z-scores, with 0 for a gap, and any dummies."""
    scores = frame.select(((X - X.mean()) / X.std()).fill_null(0), *labels)
    return (scores.to_dummies(labels) if labels else scores).to_numpy()


def pipeline(frame):
    prepared = frame.select(X.fill_null(X.median())).select(SIGNED_LOG)
    return sklearn("cluster.KMeans", 5).fit_predict(matrix(prepared))


def mixture(frame):
    rows = matrix(frame)  # Fitted on a sample, since 10M rows would take minutes.
    return sklearn("mixture.GaussianMixture", 4).fit(rows[:200_000]).predict_proba(rows)


def profile(frame):
    figures = X.mean(), X.var().name.suffix("_var"), X.count().name.suffix("_n")
    return frame.group_by("carrier").agg(*figures), frame.group_by(LABELS).len()


def regression(frame):
    known = frame.drop_nulls("arr_delay").select(X.fill_null(X.mean()))
    return sklearn("linear_model.LinearRegression").fit(known[DRIVERS], known["arr_delay"])


@dataclass
class Feature:
    steps: list
    by_hand: pl.Expr | Callable  # An expression, or a function of the frame.
    verb: Callable | None = None  # Of `frame.ml`.
    expression: pl.Expr | None = None
    scores_rows: bool = True

    def peer(self, frame):
        if isinstance(self.by_hand, pl.Expr):
            return frame.lazy().with_columns(self.by_hand).collect()
        return self.by_hand(frame.lazy().collect())


def feature(step, verb, arguments, options, by_hand, expression=None, scores_rows=True):
    def call(ml):
        return getattr(ml, verb)(*arguments, **options)

    return Feature([step(*arguments, **options)], by_hand, call, expression, scores_rows)


MIXED = NUMBERS + LABELS
SCALED = {"standardize": True}
FEATURES = {
    "recode": feature(
        pml.Recode,
        "recode",
        ["origin"],
        {"scale": SCALE},
        pl.col("origin").replace_strict(SCALE),
        pl.col("origin").ml.recode(scale=SCALE),
    ),
    "impute": feature(pml.Impute, "impute", [NUMBERS], {}, X.fill_null(X.median()), X.ml.impute()),
    "clip": feature(
        pml.Clip, "clip", [NUMBERS], {}, X.clip(X.quantile(0.01), X.quantile(0.99)), X.ml.clip()
    ),
    "log": feature(pml.Log, "log", [NUMBERS], {}, SIGNED_LOG, X.ml.log()),
    "encode": feature(pml.Encode, "encode", [ENUMS], {}, lambda frame: frame.to_dummies(ENUMS)),
    "normalize": feature(
        pml.Normalize,
        "normalize",
        [NUMBERS],
        {},
        X / pl.sum_horizontal(X**2, ignore_nulls=False).sqrt(),
        pl.struct(X).ml.normalize(),
    ),
    "pca with categories": feature(
        pml.PCA,
        "pca",
        [3, MIXED],
        SCALED,
        lambda frame: sklearn("decomposition.PCA", 3).fit_transform(matrix(frame, LABELS)),
    ),
    "kmeans with categories": feature(
        pml.KMeans,
        "kmeans",
        [5, MIXED],
        SCALED,
        lambda frame: sklearn("cluster.KMeans", 5).fit_predict(matrix(frame, LABELS)),
    ),
    "mixture": feature(pml.Mixture, "mixture", [4, NUMBERS], {"covariance": "full"}, mixture),
    "profile": feature(
        pml.Profile, "profile", ["carrier", [*NUMBERS, "origin"]], {}, profile, scores_rows=False
    ),
    "drivers with gaps": feature(
        pml.KeyDrivers,
        "key_drivers",
        ["arr_delay", DRIVERS],
        {"methods": "linear"},
        regression,
        scores_rows=False,
    ),
    "prepared kmeans": Feature(PIPELINE, pipeline),
}


def fitted(steps, n):
    return flights(n).head(100_000).ml.fit(*steps)


def eager(it, n):
    return lambda: it.verb(flights(n).ml), partial(it.peer, flights(n))


def lazy(it, n):
    return lambda: it.verb(flights(n).lazy().ml).collect(), partial(it.peer, flights(n))


def expression(it, n):
    return partial(flights(n).select, it.expression), partial(it.peer, flights(n))


def over(it, n):
    sides = it.expression, it.by_hand
    return [partial(flights(n).select, side.over("dest")) for side in sides]


def streamed_fit(it, n):
    scan = pl.scan_parquet(parquet(n))

    def fit():
        with pml.Config(memory_limit=1000):  # Or a file of this size would be collected.
            return scan.ml.fit(*it.steps)

    return fit, partial(it.peer, scan)


def model_expr(it, n):
    model = fitted(it.steps, n)
    return lambda: flights(n).select(model.expr()), partial(model.transform, flights(n))


def in_duckdb(n):
    connection = duckdb.connect()
    connection.register("batch", Stream(flights(n)))
    return connection.execute("create table flights as from batch")


def to_sql(it, n):
    """Beside fetching the rows, transforming them and writing them back."""
    model = fitted(it.steps, n)
    connection = in_duckdb(n)
    create = "create or replace table scored as "

    def round_trip():
        scored = model.transform(pl.DataFrame(connection.sql("from flights")))
        connection.register("batch", Stream(scored)).execute(create + "from batch")

    return lambda: connection.execute(create + model.to_sql("flights")), round_trip


def store(it, n):
    """A further run, beside transforming, checking the key and adding a table of the same rows."""
    model = fitted(it.steps, n)
    ours, theirs = islice(new_paths(), 2)
    runs = pml.Store(ours)
    runs.save("scored", model, flights(n).head(), key="id")

    def by_hand():
        scored = flights(n).select("id", model.expr()).unnest("outputs")
        assert scored["id"].n_unique() == n
        run_sql(theirs, "create or replace table scored as from batch", scored)

    return partial(runs.save, "scored", model, flights(n), key="id"), by_hand


def relation(it, n):
    connection = in_duckdb(n)
    return (
        lambda: pml.ml(connection.table("flights")).fit(*it.steps),
        lambda: it.peer(pl.DataFrame(connection.table("flights"))),
    )


def estimator(it, n):
    rows = flights(n).select(X).to_numpy()
    steps = pml.Impute(), pml.Log(), pml.Standardize(), pml.KMeans(5)
    return lambda: pml.Estimator(*steps).fit_predict(rows), partial(it.peer, flights(n))


def match(it, n):
    last = fitted(it.steps, n)
    steps = [*it.steps[:-1], pml.KMeans(5, match=last)]
    return lambda: flights(n).ml.fit(*steps).transform(flights(n)), partial(it.peer, flights(n))


def drift(it, n):
    model = fitted(it.steps, n)
    cuts = model.tables["input_quantiles"].select("feature", "value").rows()
    figures = [(pl.col(name) <= value).mean().alias(f"{i}") for i, (name, value) in enumerate(cuts)]

    def by_hand():
        sizes = model.transform(flights(n))["cluster"].value_counts()
        return sizes, flights(n).select(*figures, X.mean(), X.std().name.suffix("_std"))

    return partial(model.drift, flights(n)), by_hand


def explain(it, n):
    model = fitted(it.steps, n)
    slopes = model.tables["driver_coefficients"][1:].select("term", "coef").rows()
    parts = [(pl.col(x) - pl.col(x).mean()).fill_null(0) * slope for x, slope in slopes]
    query = flights(n).lazy().with_columns(y=pl.sum_horizontal(parts), parts=pl.struct(parts))
    return partial(model.explain, flights(n)), query.collect


def neighbors(_, n):
    """Each row's five nearest among at most 10,000."""
    frame = flights(n)
    train = frame.head(10_000).drop_nulls()

    def by_hand():
        index = sklearn("neighbors.NearestNeighbors").fit(train[NUMBERS].to_numpy())
        return index.kneighbors(frame.drop_nulls()[NUMBERS].to_numpy())

    return partial(frame.ml.neighbors, 5, NUMBERS, key="id", train=train), by_hand


def interfaces_of(name):
    it = FEATURES[name]
    found = [eager, lazy] if it.verb else [relation, estimator, match, drift, neighbors]
    found += [expression, over] if it.expression is not None else []
    found += [model_expr, to_sql, store] if it.scores_rows else []
    found += [explain] if name == "drivers with gaps" else []
    return [*found, streamed_fit]


def contest(interface, name, n):
    if n == LARGE:  # It runs once, so load the kernels and modules first.
        for side in interface(FEATURES[name], 50_000):
            side()
    ours, peer = interface(FEATURES[name], n)

    def check(result, _):
        is_by_row = FEATURES[name].scores_rows and interface is not drift
        if is_by_row and isinstance(result, pl.DataFrame | np.ndarray):
            assert len(result) == n

    return Contest(ours, {"by hand": peer}, check, 8 * n * len(NUMBERS))


JOBS = [
    Job(
        f"{name}, {interface.__name__.replace('_', ' ')}",
        f"{n:,} flights",
        partial(contest, interface, name, n),
        suite="wide",
        once=n == LARGE,
    )
    for n in (300, 100_000, LARGE)
    for name in FEATURES
    for interface in interfaces_of(name)
]
