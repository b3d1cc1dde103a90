"""K-means on real tables and embeddings, against the call that each peer's users would make."""

import json
import os
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import polars_ml
from benchmarks.harness import Contest, Job, Skip
from benchmarks.real import HELD_OUT, TUNED, embeddings


def as_rows(frame):
    return frame.to_series().to_numpy() if frame.width == 1 else frame.to_numpy(order="c")


def inertia(frame, labels):
    """The squared distances of the rows from the means of their labels, in float64."""
    from scipy.sparse import csr_array

    rows = as_rows(frame).astype(np.float64)
    rows -= rows.mean(axis=0)
    labels = np.asarray(labels, dtype=np.int64)
    sums = csr_array((np.ones(len(rows)), (labels, np.arange(len(rows))))) @ rows
    return np.vdot(rows, rows) - (np.vecdot(sums, sums) / np.maximum(np.bincount(labels), 1)).sum()


def by_polars_ml(frame, k, seed, effort="normal"):
    with warnings.catch_warnings(action="ignore", category=polars_ml.PolarsMLWarning):
        return frame.ml.kmeans(k, frame.columns, effort=effort, seed=seed)["cluster"]


def by_scikit_learn(frame, k, seed, n_init="auto"):
    from sklearn.cluster import KMeans

    return pl.Series(KMeans(k, n_init=n_init, random_state=seed).fit(as_rows(frame)).labels_)


def by_faiss(frame, k, seed):
    import faiss

    rows = as_rows(frame)
    kmeans = faiss.Kmeans(rows.shape[1], k, seed=seed, min_points_per_centroid=1)  # No warning.
    kmeans.train(rows)
    return pl.Series(kmeans.assign(rows)[1])


def by_superkmeans(frame, k, seed):
    from superkmeans import SuperKMeans

    rows = as_rows(frame)
    kmeans = SuperKMeans(k, rows.shape[1], seed=seed)
    return pl.Series(kmeans.assign(rows, kmeans.train(rows)))


PEERS = {"scikit-learn": by_scikit_learn, "faiss": by_faiss, "SuperKMeans": by_superkmeans}


def with_seeds(cluster, frame, k, seeds):
    """The labels for each seed, and the mean time."""
    start = time.perf_counter()
    labels = [cluster(frame, k, seed) for seed in range(seeds)]
    return labels, (time.perf_counter() - start) / seeds


def shared_with_next_job(cluster, frame, k, seeds):
    """`with_seeds` for a slow peer of two jobs. The second takes over the first one's result."""
    # Each job has a process of its own, and their parent stands for this run of the suite.
    run = f"{os.getppid()}-{psutil.Process().parent().create_time()}"
    path = Path(tempfile.gettempdir(), f"polars_ml-{run}-{cluster.__name__}-{len(frame)}-{k}.json")
    if path.exists():
        labels, seconds = json.loads(path.read_text())
        path.unlink()
        return list(map(pl.Series, labels)), seconds
    labels, seconds = with_seeds(cluster, frame, k, seeds)
    path.write_text(json.dumps([[each.to_list() for each in labels], seconds]))
    return labels, seconds


def contest(load, k, effort, peers, seeds, goal_peer=None):
    """Our mean inertia must be below the first peer's. For the goal, below that of `goal_peer`."""
    if "SuperKMeans" in peers and not find_spec("superkmeans"):
        raise Skip("superkmeans is not installed")
    frame = load()

    def runner(name):
        return shared_with_next_job if name == "faiss" and len(frame) > 10**5 else with_seeds

    def mean_inertia(result):
        return np.mean([inertia(frame, labels) for labels in result[0]])

    def is_below(name, ours, theirs):
        ratio = mean_inertia(ours) / mean_inertia(theirs[name])
        return ratio <= 1 + 1e-12, f"inertia {ratio:.5f} of {name}'s"

    def reaches_best_of_ten(ours, _):
        ratio = mean_inertia(ours) / inertia(frame, by_scikit_learn(frame, k, 0, 10))
        return ratio <= 1 + 1e-6, f"{ratio:.5f} of its best of ten"

    def check(ours, _):
        assert all(labels.n_unique() == k for labels in ours[0])

    return Contest(
        partial(with_seeds, partial(by_polars_ml, effort=effort), frame, k, seeds),
        {name: partial(runner(name), PEERS[name], frame, k, seeds) for name in peers},
        check,
        frame.estimated_size(),
        seconds=dict.fromkeys(["ours", *peers], lambda result: result[1]),
        quality=partial(is_below, peers[0]),
        goal_quality=partial(is_below, goal_peer) if goal_peer else reaches_best_of_ten,
    )


def table_job(kind, name, load, k):
    setup = partial(contest, load, k, "normal", ["scikit-learn"], 3)
    suite = "headline" if k == 20 or name == "flights" else "wide"
    return Job(f"kmeans, {kind} table", f"{name}, k={k}", setup, 2, 5, suite, enough=0.5, slack=0)


def embedding_job(n, k, effort, peers, must):
    setup = partial(contest, partial(embeddings, n), k, effort, peers, 1 if n else 3, peers[1])
    return Job(
        f'kmeans(effort="{effort}")',
        f"{'200k made from the' if n else '13k'} embeddings, k={k:,}",
        setup,
        must,
        2,
        against=peers[0],
        goal_against=peers[1],
        slack=0,
    )


EMBEDDINGS = [(None, 77), (None, 300), (None, 1000), (200_000, 1000)]

JOBS = [
    *(
        table_job(kind, name, load, k)
        for kind, tables in (("tuned", TUNED), ("held-out", HELD_OUT))
        for name, load in tables.items()
        for k in (5, 20, 100)
    ),
    *(embedding_job(*size, "normal", ["scikit-learn", "faiss"], 2) for size in EMBEDDINGS),
    *(embedding_job(*size, "quick", ["faiss", "SuperKMeans"], 1) for size in EMBEDDINGS),
]
