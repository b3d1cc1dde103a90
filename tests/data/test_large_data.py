"""Streamed and distributed fits give the model that a fit in memory does."""

import os
import signal

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests.processes import posix_only

pytestmark = pytest.mark.filterwarnings("ignore:.*holds only 8 of")  # The tiny far cluster.

FEATURES = ["a", "b", "c"]
EXACT = {
    "standardize and pca": (pml.Standardize(FEATURES), pml.PCA(2)),
    "weighted pca": (pml.PCA(0.9, FEATURES, standardize=True, weights="w"),),
    "a category": (pml.PCA(3, [*FEATURES, "region"], standardize=True, weights="w"),),
    "drivers": (pml.KeyDrivers("y", [*FEATURES, "region"], methods="linear", weights="w"),),
    "drivers by segment": (
        pml.Standardize(FEATURES),
        pml.KeyDrivers("y", methods="linear", by="region"),
    ),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Synthetic files sorted by cluster: one empty, one all null, and a tiny far cluster last."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("parts")
    centres = [(0, 0, 0), (6, 0, 2), (0, 0, 0), (0, 0, 0), (0, 7, 3), (300, 300, 300)]
    for place, (n, centre) in enumerate(
        zip([140_000, 90_000, 0, 500, 60_000, 8], centres, strict=True)
    ):
        values = rng.normal(size=(n, 3)) + centre + [1.7e9, 0, 0]
        values[rng.random((n, 3)) < (1 if place == 3 else 0.01 * (n > 8))] = np.nan
        pl.DataFrame(values, schema=FEATURES, orient="row").fill_nan(None).with_columns(
            y=values[:, 1] * 0.5 - values[:, 2] + rng.normal(size=n),
            w=rng.integers(0, 4, n),
            region=pl.Series(rng.choice(["N", "S", f"only {place % 2}"], n), dtype=pl.String),
            row_id=np.arange(n) + place * 10**6,
        ).write_parquet(folder / f"part-{place}.parquet")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(params=["streamed", "distributed"])
def fit(request):
    def streamed(paths, *steps):
        with pml.Config(memory_limit=0):
            return pl.scan_parquet(paths).ml.fit(*steps)

    def distributed(paths, *steps):
        parts = [pl.scan_parquet(path) for path in paths]
        return pml.fit_distributed(parts, *steps, client=request.getfixturevalue("client"))

    return streamed if request.param == "streamed" else distributed


def assert_same_tables(model, expected, tolerance):
    assert list(model.tables) == list(expected.tables)
    for name, table in expected.tables.items():
        if tolerance and name.startswith("input_"):
            continue  # These are from a sample, and a stream's is another.
        assert_frame_equal(model.tables[name], table, rel_tol=tolerance, abs_tol=tolerance / 100)


@pytest.mark.filterwarnings("ignore:.*highly collinear")  # The far cluster makes them so.
@pytest.mark.parametrize("steps", EXACT.values(), ids=EXACT)
def test_exact_steps_agree_with_a_fit_in_memory(fit, files, steps):
    assert_same_tables(fit(files, *steps), pl.read_parquet(files).ml.fit(*steps), 1e-9)


@pytest.mark.parametrize("before", [(), (pml.Standardize(FEATURES), pml.PCA(2))], ids=["", "pca"])
def test_kmeans_keeps_the_tiny_far_cluster(fit, files, before):
    steps = (*before, pml.KMeans(4, None if before else FEATURES))
    expected = pl.read_parquet(files).ml.fit(*steps)

    model = fit(files, *steps)

    inertia = [each.steps[-1].metric("inertia") for each in (model, expected)]
    assert inertia[0] == pytest.approx(inertia[1], rel=1e-3)
    sizes = model.transform(pl.read_parquet(files))["cluster"].drop_nulls().value_counts()
    assert (
        model.tables["cluster_summary"]["n_rows"].to_list()
        == sizes.sort("cluster")["count"].to_list()
    )
    assert model.tables["cluster_summary"]["n_rows"][-1] == 8


def counted(frame, reads):
    """A query on the frame that notes the columns of each reading, and shuffles its rows."""

    def read(columns, predicate, n_rows, batch_size):
        reads.append(columns)
        rows = frame.sample(fraction=1, shuffle=True, seed=len(reads)).head(n_rows or len(frame))
        yield from (rows if columns is None else rows.select(columns)).iter_slices(7_000)

    return register_io_source(read, schema=frame.schema)


@pytest.mark.parametrize("limit", [1_000, "1GB"])
def test_standardize_and_pca_read_their_columns_once(files, limit):
    frame, reads = pl.read_parquet(files), []
    steps = EXACT["standardize and pca"]

    with pml.Config(memory_limit=limit):
        model = counted(frame, reads).ml.fit(*steps)

    # The other reading counts rows, up to the limit.
    assert [columns for columns in reads if len(columns) > 1] == [FEATURES]
    assert_same_tables(model, frame.ml.fit(*steps), 1e-9)


def test_no_fit_pairs_rows_across_passes(files):
    frame, step = pl.read_parquet(files), pml.KMeans(4, FEATURES, weights="w")

    with pml.Config(memory_limit=0):
        model = counted(frame, []).ml.fit(step)

    expected = frame.ml.fit(step).tables["cluster_profiles"]
    assert_frame_equal(model.tables["cluster_profiles"], expected, abs_tol=1e-2)


def test_a_step_that_cannot_stream_says_so_before_reading(files):
    reads = []

    with pml.Config(memory_limit="1kB"), pytest.raises(pml.LimitError, match="KNN cannot stream"):
        counted(pl.read_parquet(files), reads).ml.fit(pml.KNN("region", 3, FEATURES))
    assert all(len(columns) <= 1 for columns in reads)


def test_a_category_counts_toward_the_memory_limit_by_its_levels():
    rows = pl.LazyFrame({"shop": [f"shop {i % 20}" for i in range(1000)], "y": [0, 1] * 500})

    with pml.Config(memory_limit="100kB"), pytest.raises(pml.LimitError, match="memory limit"):
        rows.ml.fit(pml.KNN("y", 3, "shop"))


def test_transform_streams_into_a_file(files, tmp_path):
    model = pl.read_parquet(files).ml.fit(*EXACT["standardize and pca"], pml.KMeans(4))

    model.transform(pl.scan_parquet(files)).sink_parquet(tmp_path / "out.parquet")

    expected = model.transform(pl.read_parquet(files))
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected)


GOOD = pl.DataFrame({"a": np.arange(3_000.0), "b": np.arange(3_000.0) ** 0.5})
DAMAGE = {
    "not parquet": lambda path: path.write_bytes(b"junk" * 100),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "bad page": lambda path: path.write_bytes(b"PAR1" + b"\xff" * 500 + path.read_bytes()[504:]),
    "missing": lambda path: path.unlink(),
    "another type": lambda path: GOOD.cast({"a": pl.Int64}).write_parquet(path),
    "a column short": lambda path: GOOD.drop("b").write_parquet(path),
}


@pytest.mark.parametrize(
    ("damage", "place"), [*((name, 1) for name in DAMAGE), ("not parquet", 0), ("missing", 0)]
)
def test_a_bad_file_is_named(fit, tmp_path, damage, place):
    paths = [tmp_path / f"day-{day}.parquet" for day in range(3)]
    for path in paths:
        GOOD.write_parquet(path)
    DAMAGE[damage](paths[place])

    with pytest.raises(pml.InputError, match=f"day-{place}.parquet"):
        fit(paths, pml.Standardize())


def test_a_bad_file_is_named_in_a_folder_that_fits_in_memory(tmp_path):
    GOOD.write_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes(b"junk" * 100)

    for source in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(pml.InputError, match=r"b\.parquet"):
            pl.scan_parquet(source).ml.fit(pml.Standardize())


def test_parts_must_be_lazy_frames(client):
    with pytest.raises(pml.InputError, match="list of LazyFrames"):
        pml.fit_distributed([GOOD], pml.Standardize(), client=client)


@posix_only
def test_a_worker_killed_midway_changes_nothing(client, files, tmp_path):
    steps = (*EXACT["standardize and pca"], pml.KMeans(4))
    parts = [pl.scan_parquet(path) for path in files]
    expected = pml.fit_distributed(parts, *steps, client=client)
    log = tmp_path / "readers"

    def die_on_the_second_pass(rows):
        with log.open("a") as file:
            file.write(f"{os.getpid()}\n")
        if len(log.read_text().split()) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    parts[4] = parts[4].map_batches(die_on_the_second_pass)
    model = pml.fit_distributed(parts, *steps, client=client)

    readers = log.read_text().split()
    assert readers[2] != readers[1]
    assert_same_tables(model, expected, 0)
