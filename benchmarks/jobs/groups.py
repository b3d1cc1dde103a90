"""Verbs inside expressions."""

from functools import partial

import numpy as np
import polars as pl

import polars_ml  # noqa: F401
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import blobs

FEATURES = pl.col(r"^x\d+$")


def inertia(frame):
    within = pl.sum_horizontal(FEATURES.var(0)) * pl.len()
    return frame.group_by("g", "cluster").agg(within=within)["within"].sum()


def by_group(groups, rows, lazy=False):
    from sklearn.cluster import KMeans

    frame = blobs(groups * rows, 4, 3)
    frame = frame.with_columns(g=np.random.default_rng(0).permutation(len(frame)) % groups)
    cluster = pl.struct(FEATURES).ml.kmeans(3).over("g")

    def loop():
        kmeans = KMeans(3, n_init=10, random_state=0)
        return pl.concat(
            part.with_columns(cluster=kmeans.fit_predict(part.select(FEATURES).to_numpy()))
            for part in frame.partition_by("g")
        )

    def check(ours, peers):
        ratio = inertia(ours) / inertia(peers["scikit-learn loop"])
        assert ratio <= 1.001, ratio
        return f"inertia {ratio:.4f} of the peer's"

    def ours():
        return frame.lazy().with_columns(cluster).collect() if lazy else frame.with_columns(cluster)

    return Contest(ours, {"scikit-learn loop": loop}, check)


X = pl.col("x")
BY_HAND = {
    "standardize": (X - X.mean()) / X.std(),
    "impute": X.fill_null(X.median()),
    "clip": X.clip(X.quantile(0.01, "linear"), X.quantile(0.99, "linear")),
    "log": X.sign() * X.abs().log1p(),
}


def prepared(verb):
    random = np.random.default_rng(0)
    x = np.where(random.random(1_000_000) < 0.05, np.nan, random.lognormal(size=1_000_000))
    frame = pl.DataFrame({"g": random.permutation(len(x)) % 10_000, "x": x}, nan_to_null=True)

    def check(ours, peers):
        np.testing.assert_allclose(ours, peers["Polars by hand"], atol=1e-9)

    ours = partial(frame.select, getattr(X.ml, verb)().over("g"))
    return Contest(ours, {"Polars by hand": partial(frame.select, BY_HAND[verb].over("g"))}, check)


def z_scores_of_more_columns(columns):
    """The peer is the same query on a tenth of the columns."""
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1000, columns)), orient="row")

    def z_scores(frame):
        return frame.lazy().select(pl.all().ml.standardize()).collect()

    def check(ours, _):
        np.testing.assert_allclose(ours, frame.ml.standardize(), atol=1e-12)

    tenth = partial(z_scores, frame[:, : columns // 10])
    return Contest(partial(z_scores, frame), {"a tenth of the columns": tenth}, check)


JOBS = [
    Job(
        "standardize, expression",
        "10 times the columns",
        partial(z_scores_of_more_columns, 1000),
        0.05,  # Linear growth gives 0.1, and quadratic 0.01. The hand-written one gives 0.03.
        slack=0,
    ),
    Job("kmeans(3).over()", "1,000 groups × 200", partial(by_group, 1000, 200), 10, 50),
    Job(
        "kmeans(3).over(), lazy",
        "1,000 groups × 200",
        partial(by_group, 1000, 200, True),
        suite="wide",
    ),
    *(
        Job(f"{verb}().over()", "10,000 groups × 100", partial(prepared, verb), 0.5, suite="wide")
        for verb in BY_HAND
    ),
    Job("kmeans(3).over()", "200 groups × 5k", partial(by_group, 200, 5000), suite="wide"),
    Job("kmeans(3).over()", "10 groups × 100k", partial(by_group, 10, 100_000), suite="wide"),
]
