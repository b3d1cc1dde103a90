"""Exact silhouettes, beside scikit-learn."""

from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job, Skip
from benchmarks.synthetic import AWKWARD, blobs, label
from tests.reference import FOLDER, REASON

EMBEDDING_TYPES = {
    "Float32": pl.Array(pl.Float32, 384),
    "Float16": pl.Array(pl.Float16, 384),
    "List": pl.List(pl.Float32),
}


def embeddings(dtype):
    """Banking77's sentence embeddings, with their intents as the codes `y`."""
    if not FOLDER.is_dir():
        raise Skip(REASON)
    frame = pl.read_parquet(FOLDER / "banking77_embeddings.parquet")
    intent = pl.exclude("embedding").rank("dense").cast(pl.Int64) - 1
    return frame.select(pl.col("embedding").cast(dtype), y=intent).rechunk()


def vectors(frame):
    return frame["embedding"].cast(EMBEDDING_TYPES["Float32"]).to_numpy()


def on_embeddings(dtype):
    from sklearn.metrics import silhouette_samples

    frame = embeddings(dtype)

    def scikit_learn():
        return frame.with_columns(silhouette=silhouette_samples(vectors(frame), frame["y"]))

    def check(result, peers):
        wanted = peers["scikit-learn"]["silhouette"]
        np.testing.assert_allclose(result["silhouette"], wanted, atol=1e-4)

    peers = {"scikit-learn": scikit_learn}
    return Contest(lambda: pml.ml(frame).silhouette("y"), peers, check, frame.estimated_size())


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
    *(
        Job(
            "silhouette",
            f"Banking77 embeddings as {name}",
            partial(on_embeddings, dtype),
            2,
            5,
            "headline" if name == "Float32" else "wide",
            slack=0,
        )
        for name, dtype in EMBEDDING_TYPES.items()
    ),
    wide("", 300, 4),
    wide("", 5_000, 2_000),
    wide(", lazy", 10_000, 10, lazy=True),
    wide(", 500 clusters", 10_000, 10, k=500),
    wide(", 5,000 clusters", 10_000, 10, k=5_000),
    *(wide(f", {name}", 10_000, 10, awkward=name) for name in AWKWARD),
]
