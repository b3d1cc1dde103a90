"""Exact silhouettes, beside scikit-learn."""

from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import AWKWARD, blobs, label


def contest(n, d, k=8, awkward=None, lazy=False):
    from sklearn.metrics import silhouette_samples

    frame = blobs(n, d, 8)
    frame = frame if awkward is None else AWKWARD[awkward](frame)
    names, rng = frame.columns, np.random.default_rng(0)
    frame = frame.with_columns(label=rng.choice(k, size=n, p=rng.dirichlet(np.full(k, 5.0))))

    def ours():
        if lazy:
            return pml.ml(frame.lazy()).silhouette("label").collect()
        return pml.ml(frame).silhouette("label")

    def scikit_learn():
        rows = frame.drop_nulls()
        values = silhouette_samples(rows[names].cast(pl.Float64).to_numpy(), rows["label"])
        return rows.with_columns(silhouette=values)

    def check(result, peers):
        # Its dot-product distances are off by up to 1e-7 between equal rows.
        wanted = peers["scikit-learn"]["silhouette"]
        np.testing.assert_allclose(result["silhouette"].drop_nulls(), wanted, atol=1e-6)

    return Contest(ours, {"scikit-learn": scikit_learn}, check, 8 * n * d)


def wide(text, n, d, **options):
    setup = partial(contest, n, d, **options)
    return Job("silhouette", f"{label(n, d)}{text}", setup, suite="wide")


JOBS = [
    Job("silhouette", "30k×10", partial(contest, 30_000, 10), must=10, goal=25),
    wide("", 300, 4),
    wide("", 5_000, 2_000),
    wide(", lazy", 10_000, 10, lazy=True),
    wide(", 500 clusters", 10_000, 10, k=500),
    wide(", 5,000 clusters", 10_000, 10, k=5_000),
    *(wide(f", {name}", 10_000, 10, awkward=name) for name in AWKWARD),
]
