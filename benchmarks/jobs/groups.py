"""K-means inside expressions."""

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


JOBS = [
    Job("kmeans(3).over()", "1,000 groups × 200", partial(by_group, 1000, 200), 10, 50),
    Job(
        "kmeans(3).over(), lazy",
        "1,000 groups × 200",
        partial(by_group, 1000, 200, True),
        suite="wide",
    ),
    Job("kmeans(3).over()", "200 groups × 5k", partial(by_group, 200, 5000), suite="wide"),
    Job("kmeans(3).over()", "10 groups × 100k", partial(by_group, 10, 100_000), suite="wide"),
]
