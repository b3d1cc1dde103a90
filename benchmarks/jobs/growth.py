"""Ten times the rows may cost at most twelve times the time."""

import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import blobs

BASELINE = "12 × a tenth of the rows"


def save(frame):
    with tempfile.TemporaryDirectory() as folder:
        store = pml.Store(Path(folder, "growth.duckdb"))
        model = frame.head(10_000).ml.fit(pml.KMeans(8))
        store.save("segments", model, rows=frame.with_row_index("id"), key="id")
        return store.sql("select cluster from segments")


CALLS = {
    "standardize": lambda frame: frame.ml.standardize(),
    "pca(3)": lambda frame: frame.ml.pca(3),
    "kmeans(8)": lambda frame: frame.ml.kmeans(8),
    "choose_k(2..8)": lambda frame: frame.ml.choose_k(range(2, 9)),
    "key_drivers, linear": lambda frame: frame.ml.key_drivers("x0", methods="linear"),
    "save": save,
}


def growth(call):
    # Both sizes are beyond the processor's caches, which would otherwise be what is measured.
    frame = blobs(20_000_000, 10, 8)
    tenths = list(frame.iter_slices(len(frame) // 10))

    def allowance():
        start = time.perf_counter()
        results = [call(tenth) for tenth in tenths]
        return 1.2 * (time.perf_counter() - start), results

    def check(ours, peers):
        parts = peers[BASELINE][1]
        assert ours.schema == parts[0].schema
        assert len(ours) in (len(parts[0]), len(pl.concat(parts)))

    return Contest(
        partial(call, frame), {BASELINE: allowance}, check, 80 * len(frame),
        seconds={BASELINE: lambda found: found[0]},
    )  # fmt: skip


JOBS = [Job(f"growth of {name}", "20M×10", partial(growth, call)) for name, call in CALLS.items()]
