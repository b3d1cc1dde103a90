import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from benchmarks.synthetic import blobs, frame_of
from polars_ml.data.streaming import LazySource

SAMPLED = 1_050_000  # A stream with no more than 2**20 rows is simply held.


@pytest.fixture
def passes(monkeypatch):
    made, reduce = [], LazySource.reduce
    monkeypatch.setattr(LazySource, "reduce", lambda *given: made.append(1) or reduce(*given))
    return made


def stream(frame, *steps):
    with pml.Config(memory_limit=1):
        return frame.lazy().ml.fit(*steps)


def inertia_of(model):
    return model.steps[-1].metric("inertia")


def sorted_with_a_tiny_cluster(seed=0, size=SAMPLED // 3):
    """The last five rows are far from all others, yet nearer to the mean than any."""
    centres = np.repeat([[-1000, 0], [1000, 0], [0, 1000], [0, 300]], [size] * 3 + [5], axis=0)
    return frame_of((centres + np.random.default_rng(seed).normal(size=centres.shape)).T)


@pytest.mark.filterwarnings("ignore:.*To keep the rest")
@pytest.mark.parametrize("spread", [0.0, 3.0])
def test_a_stream_is_within_a_thousandth_of_memory_and_its_tables_are_exact(spread):
    frame = blobs(SAMPLED + 140_000, 3, 6, spread=spread).sort(
        "x0"
    )  # Its first batch is then all null.
    frame = frame.with_columns(
        pl.when(pl.int_range(pl.len()) > 140_000).then("x1"), w=pl.col("x2").abs()
    )
    steps = pml.Standardize(), pml.PCA(2), pml.KMeans(6, weights="w")

    model = stream(frame, *steps)

    assert inertia_of(model) == pytest.approx(inertia_of(frame.ml.fit(*steps)), rel=1e-3)
    labelled = frame.with_columns(model.transform(frame)["cluster"]).drop_nulls()
    groups = labelled.group_by("cluster").agg(pl.len(), pl.col("x0").dot("w") / pl.sum("w"))
    summary, profiles = model.tables["cluster_summary"], model.tables["cluster_profiles"]
    assert summary["n_rows"].to_list() == groups.sort("cluster")["len"].to_list()
    assert summary["share"].is_sorted(descending=True)
    np.testing.assert_allclose(profiles.filter(feature="x0")["mean"], groups.sort("cluster")["x0"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ready", [50, 5000])
def test_a_tiny_far_cluster_at_the_end_of_a_sorted_stream_is_found(seed, ready, monkeypatch):
    # The source's own sample is too small to use, or misses the five rows.
    sample = sorted_with_a_tiny_cluster().head(-5).sample(ready, seed=0)
    monkeypatch.setattr(LazySource, "sample", lambda *_: sample)

    model = stream(sorted_with_a_tiny_cluster(), pml.KMeans(4, seed=seed))

    assert model.tables["cluster_summary"]["n_rows"].to_list() == [SAMPLED // 3] * 3 + [5]


def test_it_takes_one_pass_beyond_the_moments(passes):
    stream(blobs(SAMPLED, 3, 2, spread=9), pml.Standardize(), pml.PCA(2), pml.KMeans(2))

    assert len(passes) == 2


def test_a_short_stream_gives_the_model_of_memory():
    frame = blobs(3000, 3, 5)

    model, expected = stream(frame, pml.KMeans(5)), frame.ml.fit(pml.KMeans(5))

    assert model.transform(frame).equals(expected.transform(frame))


def test_an_array_start_takes_the_same_steps_in_a_stream():
    frame = blobs(SAMPLED, 2, 3, spread=5)
    step = pml.KMeans(3, init=[[0, 0], [1, 1], [900, 900]], tol=0, history=True)

    steps, expected = (x.tables["kmeans_steps"] for x in (stream(frame, step), frame.ml.fit(step)))

    np.testing.assert_allclose(steps["value", "inertia"], expected["value", "inertia"], rtol=1e-9)


@pytest.mark.parametrize("step", [pml.KMeans(3), pml.ChooseK([3, 4])])
def test_too_few_distinct_rows_in_a_stream_is_an_error(step):
    with pytest.raises(pml.TooFewRowsError, match="only 2"):
        stream(pl.DataFrame({"x": [0.1, 0.7] * (SAMPLED // 2)}), step)


@pytest.mark.parametrize("seed", range(3))
def test_choose_k_shares_its_passes_between_all_counts(passes, seed):
    frame = sorted_with_a_tiny_cluster(seed)

    selection = stream(frame, pml.ChooseK(range(1, 7))).tables["k_selection"]

    expected = frame.ml.choose_k(range(1, 7))
    assert len(passes) <= 4
    np.testing.assert_allclose(selection["inertia"], expected["inertia"], rtol=1e-3)
    np.testing.assert_allclose(selection["silhouette"], expected["silhouette"], atol=0.02)
