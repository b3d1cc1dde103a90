"""`effort`, and the swap search that many features or clusters get."""

import _thread
import threading
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans as SklearnKMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

import polars_ml as pml
from benchmarks.hard_sets import BEST_KNOWN
from benchmarks.synthetic import blobs, frame_of
from tests import reference

EFFORTS = ["quick", "normal", "thorough"]

pytestmark = pytest.mark.filterwarnings("ignore:.*extreme values of", "ignore:the standard dev")


def inertia_of(model):
    return model.steps[-1].metric("inertia")


def centres_of(model):
    table = model.tables["cluster_centroids"]
    return table["value"].to_numpy().reshape(table["cluster"].n_unique(), -1)


def topics(n, d, k, seed=0):
    """Synthetic embeddings: k distinct topics in a few dimensions, noise in all. And the truth."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % k
    centres = rng.normal(size=(k, 24)) @ rng.normal(size=(24, d)) / 5
    return (centres[truth] + 0.25 * rng.normal(size=(n, d))).astype(np.float32), truth


def test_more_effort_lowers_the_inertia_and_the_least_beats_scikit_learn():
    digits = load_digits().data
    frame = frame_of(digits.T)

    found = [inertia_of(frame.ml.fit(pml.KMeans(30, effort=effort))) for effort in EFFORTS]

    assert SklearnKMeans(30, random_state=0).fit(digits).inertia_ > found[0] > found[1] > found[2]
    assert found[2] == pytest.approx(BEST_KNOWN["digits 30"], rel=1e-3)


@pytest.mark.parametrize(
    ("k", "effort", "peer"),
    # The mean inertia of three seeds: of faiss 1.16 for quick, and scikit-learn 1.9 for normal.
    [(77, "quick", 5064), (1000, "quick", 2644), (77, "normal", 4999), (300, "normal", 3544)],
)
def test_real_embeddings_end_below_the_peers_inertia(k, effort, peer):
    frame = pl.read_parquet(reference.path("banking77_embeddings.parquet"))

    assert inertia_of(frame.ml.fit(pml.KMeans(k, "embedding", effort=effort))) < peer


def test_effort_reaches_every_interface():
    frame = blobs(1500, 2, 3, spread=0.1)
    groups = pl.concat([frame.with_columns(g=0), frame.with_columns(g=1)])
    labels = {effort: frame.ml.kmeans(40, effort=effort)["cluster"] for effort in EFFORTS[:2]}

    assert not labels["quick"].equals(labels["normal"])
    for effort, expected in labels.items():
        cluster = pl.struct("x0", "x1").ml.kmeans(40, effort=effort)
        with pml.Config(memory_limit=1):
            streamed = frame.lazy().ml.fit(pml.KMeans(40, effort=effort))
        assert groups.select(cluster.over("g"))["cluster"].tail(1500).equals(expected)
        assert frame.lazy().ml.kmeans(40, effort=effort).collect()["cluster"].equals(expected)
        assert streamed.transform(frame)["cluster"].equals(expected)
        assert frame.ml.choose_k([40], effort=effort)["inertia"][0] == pytest.approx(
            inertia_of(streamed), rel=1e-3 if effort == "quick" else 1e-9
        )


@pytest.mark.filterwarnings("ignore:k-means stopped")
@pytest.mark.parametrize("k", [12, 25])
def test_a_number_of_restarts_is_obeyed_whatever_the_effort(k):
    frame = frame_of(load_digits().data.T)

    def mean_inertia(n_init):
        # With one iteration there is no search beyond the restarts.
        options = {"effort": "quick", "n_init": n_init, "max_iter": 1}
        return np.mean(
            [inertia_of(frame.ml.fit(pml.KMeans(k, seed=s, **options))) for s in range(4)]
        )

    assert mean_inertia(40) < 0.999 * mean_inertia(1)


def test_more_restarts_than_memory_holds_are_refused():
    with pytest.raises(pml.LimitError, match="`n_init` is at most 671"):
        blobs(1000, 100, 3).ml.kmeans(1000, n_init=5000)


@pytest.mark.parametrize(("d", "k"), [(3, 100), (100, 100)])
def test_ctrl_c_stops_a_long_search(d, k):
    frame = blobs(12_000, d, 3)
    frame.ml.kmeans(k, effort="quick")  # So that it is not the compiler that is interrupted.
    threading.Timer(0.2, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        frame.ml.kmeans(k, n_init=6000)


@pytest.mark.parametrize("effort", EFFORTS[:2])
@pytest.mark.parametrize(("n", "d", "k"), [(4000, 256, 100), (30_000, 64, 40), (30_000, 24, 300)])
def test_the_swap_search_finds_every_topic_and_its_figures_are_exact(n, d, k, effort):
    rows, truth = topics(n, d, k)
    frame = pl.DataFrame({"embedding": rows})

    model = frame.ml.fit(pml.KMeans(k, effort=effort))

    labels = model.transform(frame)["cluster"].to_numpy()
    centres = centres_of(model)
    assert adjusted_rand_score(truth, labels) > (0.97 if effort == "quick" else 0.999)
    assert (labels == pairwise_distances_argmin(rows.astype(float), centres)).all()
    assert inertia_of(model) == pytest.approx(((rows - centres[labels]) ** 2).sum(), rel=1e-12)
    if effort == "normal":
        assert centres[0] == pytest.approx(rows[labels == 0].mean(axis=0, dtype=float), abs=1e-12)


@pytest.mark.parametrize("effort", EFFORTS[:2])
def test_embeddings_give_one_model_in_any_type_and_on_any_threads(effort):
    rows = topics(3000, 200, 10)[0].astype(np.float16).astype(np.float32)
    frame = pl.DataFrame({"e": rows})
    step = pml.KMeans(70, effort=effort)
    with pml.Config(threads=1):
        expected = frame.ml.fit(step)

    for dtype in (pl.Array(pl.Float16, 200), pl.List(pl.Float32), pl.Array(pl.Float64, 200)):
        given = pl.concat([frame.head(1001), frame.slice(1001)], rechunk=False).cast({"e": dtype})
        with pml.Config(threads=3):
            model = given.ml.fit(step)
        assert model.tables["cluster_centroids"].equals(expected.tables["cluster_centroids"])
        assert model.transform(given)["cluster"].equals(expected.transform(frame)["cluster"])


def test_missing_embeddings_and_weights_of_zero_are_left_out():
    rows, _ = topics(3000, 100, 30)
    frame = pl.DataFrame({"e": rows, "w": np.arange(3000) % 7})
    frame = frame.with_columns(pl.when(pl.int_range(pl.len()) % 50 > 0).then("e"))
    step = pml.KMeans(60, "e", weights="w", distance=True, effort="quick")

    model = frame.ml.fit(step)

    expected = frame.drop_nulls().filter(pl.col("w") > 0).ml.fit(step)
    result = model.transform(frame)
    np.testing.assert_allclose(centres_of(model), centres_of(expected), atol=1e-9)
    assert result["cluster"].is_null().equals(frame["e"].is_null())
    assert result["cluster_distance"].null_count() == 60


@pytest.mark.parametrize("effort", EFFORTS[:2])
@pytest.mark.parametrize(
    "awkward", ["offset", "tiny", "huge", "one wild row", "a far tenth", "two distant halves"]
)
def test_float32_blurs_nothing(awkward, effort):
    rows, truth = topics(6000, 60, 60)
    rows = rows if awkward == "one wild row" else rows.astype(float)
    if awkward == "one wild row":
        rows[0] = 1e30
        truth[0] = 60
    elif awkward == "a far tenth":
        rows[truth < 6] += 50
    elif awkward == "two distant halves":
        rows[truth < 30] += 1e7
    else:
        rows = {"offset": rows + 1e9, "tiny": rows * 1e-60, "huge": rows * 1e60}[awkward]

    result = pl.DataFrame({"e": rows}).ml.kmeans(truth.max() + 1, effort=effort)

    assert adjusted_rand_score(truth, result["cluster"]) > 0.97


@settings(max_examples=8)
@given(st.integers(150, 400), st.floats(0.3, 1), st.integers(1, 4), st.integers(0, 99))
def test_the_swap_search_fills_every_cluster_up_to_the_distinct_rows(n, share, copies, seed):
    rows = np.tile(np.random.default_rng(seed).normal(size=(n, 60)), (copies, 1))
    frame = pl.DataFrame({"e": rows})
    k = int(n * share)

    assert frame.ml.kmeans(k, effort="quick", seed=seed)["cluster"].n_unique() == k
    with pytest.raises(pml.TooFewRowsError):
        frame.ml.kmeans(n + 1, effort="quick", seed=seed)


@pytest.mark.parametrize("distinct", [5, 4000])
def test_thousands_of_clusters_are_refused_or_found_without_a_search(distinct):
    # A search among thousands of coincident centres would take many minutes.
    frame = pl.DataFrame({"x": np.arange(12_000) % distinct, "y": np.arange(12_000) % 5})

    if distinct < 4000:
        with pytest.raises(pml.TooFewRowsError, match="has only 5"):
            frame.ml.kmeans(4000, ["x", "y"])
    else:
        assert inertia_of(frame.ml.fit(pml.KMeans(4000, ["x", "y"]))) == 0


def test_nearly_as_many_clusters_as_rows_join_the_closest_pairs():
    rows = np.random.default_rng(0).normal(size=(1000, 2))

    model = frame_of(rows.T).ml.fit(pml.KMeans(995))

    assert inertia_of(model) == pytest.approx(np.sort(pdist(rows, "sqeuclidean"))[:5].sum() / 2)


def test_float16_embeddings_are_fitted_within_one_more_copy():
    rows = np.tile(topics(6000, 384, 20)[0].astype(np.float16), (10, 1))
    frame = pl.DataFrame({"e": rows})
    step = pml.KMeans(20, effort="quick")
    frame.head(2000).ml.fit(step)  # Loads the kernels.

    tracemalloc.start()
    try:
        with pml.Config(threads=1):
            frame.ml.fit(step)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < rows.nbytes
