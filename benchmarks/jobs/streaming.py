"""Standardize, PCA and k-means on a folder of Parquet files, from reading to writing.

The largest job needs about 12 GB of temporary disk space.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.jobs.preparation import CATEGORIES, SKEWED, raw_table
from benchmarks.synthetic import frame_of

FILE_ROWS, K = 1_000_000, 8


def write_files(folder, count):
    rng = np.random.default_rng(0)
    centres = rng.normal(scale=2, size=(10, K))
    for number in range(count):
        values = centres[:, rng.integers(K, size=FILE_ROWS)] + rng.normal(size=(10, FILE_ROWS))
        frame_of(values).write_parquet(Path(folder, f"part-{number:03}.parquet"))


def ours(paths, out):
    query = pl.scan_parquet(paths)
    with pml.Config(memory_limit="200MB"):  # So that both sizes stream, on any machine.
        model = query.ml.fit(pml.Standardize(), pml.PCA(3), pml.KMeans(K))
    model.transform(query).sink_parquet(out / "result.parquet")


def prepared(paths, out):
    query = pl.scan_parquet(paths)
    steps = [pml.Impute(), pml.Clip(), pml.Log(SKEWED), pml.Encode(CATEGORIES), pml.Standardize()]
    with pml.Config(memory_limit="200MB"):
        model = query.ml.fit(*steps, pml.KMeans(K))
    model.transform(query).sink_parquet(out / "result.parquet")


def partial_fit(paths, out):
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.decomposition import IncrementalPCA
    from sklearn.preprocessing import StandardScaler

    def batches():
        for batch in pl.scan_parquet(paths).collect_batches(chunk_size=100_000):
            yield batch.to_numpy()

    scaler, pca, kmeans = StandardScaler(), IncrementalPCA(3), MiniBatchKMeans(K, random_state=0)
    for rows in batches():
        scaler.partial_fit(rows)
    for rows in batches():
        pca.partial_fit(scaler.transform(rows))
    for rows in batches():
        kmeans.partial_fit(pca.transform(scaler.transform(rows)))
    for number, rows in enumerate(batches()):
        scores = pca.transform(scaler.transform(rows))
        result = pl.DataFrame(scores, schema=["pc1", "pc2", "pc3"], orient="row")
        result.with_columns(cluster=kmeans.predict(scores)).write_parquet(out / f"{number}.parquet")


def in_own_process(route, folder, count):
    command = [sys.executable, "-m", __name__, route, folder.name, str(count)]
    return json.loads(subprocess.check_output(command))


def against_partial_fit(count):
    folder = tempfile.TemporaryDirectory()
    write_files(folder.name, count)

    def check(found, peers):
        ratio = found["inertia"] / peers["scikit-learn partial_fit"]["inertia"]
        tenth = min(in_own_process("ours", folder, count // 10)["seconds"] for _ in range(3))
        growth = found["seconds"] / tenth
        note = (
            f"{found['peak'] / 1e6:.0f} MB resident in all; inertia {ratio:.3f} of the peer's; "
            f"{growth:.1f} times as long as a tenth of the rows"
        )
        assert ratio <= 1 + 1e-6, note
        assert found["peak"] < 1e9, note
        assert growth <= 12, note
        return note

    peer = "scikit-learn partial_fit"
    return Contest(
        partial(in_own_process, "ours", folder, count),
        {peer: partial(in_own_process, "partial_fit", folder, count)},
        check,
        seconds=dict.fromkeys([peer, "ours"], lambda found: found["seconds"]),
    )


def with_preparation(count):
    """The raw table of the preparation job, over and over. Its limits are memory and growth."""
    folder = tempfile.TemporaryDirectory()
    first = Path(folder.name, "part-000.parquet")
    raw_table(FILE_ROWS).write_parquet(first)
    for number in range(1, count):
        first.with_name(f"part-{number:03}.parquet").hardlink_to(first)

    def check(found, _):
        assert found["rows"] == count * FILE_ROWS

    def memory(found, _):
        return found["peak"] < 1e9, f"{found['peak'] / 1e6:.0f} MB resident in all"

    peer = "12 × a tenth of the rows"
    return Contest(
        partial(in_own_process, "prepared", folder, count),
        {peer: partial(in_own_process, "prepared", folder, count // 10)},
        check,
        seconds={"ours": lambda found: found["seconds"], peer: lambda found: 12 * found["seconds"]},
        quality=memory,
    )


JOBS = [
    Job("streamed fit and transform", "100M×10 Parquet", partial(against_partial_fit, 100), 4, 8),
    Job("streamed with preparation", "100M×10 Parquet", partial(with_preparation, 100), once=True),
]


def main(route, folder, count):
    paths = sorted(Path(folder).glob("part-*.parquet"))[: int(count)]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        {"ours": ours, "prepared": prepared, "partial_fit": partial_fit}[route](paths, Path(out))
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        within = pl.sum_horizontal(0, pl.col(r"^pc\d$").var(0)) * pl.len()
        clusters = pl.scan_parquet(out).group_by("cluster").agg(inertia=within, rows=pl.len())
        totals = clusters.drop("cluster").sum().collect().row(0, named=True)
    print(json.dumps({"seconds": seconds, "peak": peak, **totals}))


if __name__ == "__main__":
    main(*sys.argv[1:])
