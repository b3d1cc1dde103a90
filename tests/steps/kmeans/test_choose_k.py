import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

import polars_ml as pml
from benchmarks.synthetic import blobs, frame_of
from tests import reference


def marked(selection, flag):
    return selection.filter(flag)["k"].item()


def separated(centres, sizes, seed=0):
    rows = np.repeat(centres, sizes, axis=0)
    return frame_of((rows + np.random.default_rng(seed).normal(size=rows.shape)).T)


@pytest.mark.parametrize("standardize", [False, True])
def test_penguins_match_r(standardize):
    name = "standardized" if standardize else "raw"
    frame = reference.read("penguins_complete.csv")
    cases = {case.id: case.values[0]["expected"] for case in reference.cases("kmeans.json")}
    expected = [cases[f"penguins_{name}_k{k}"] for k in range(2, 8)]

    selection = frame.ml.choose_k(
        range(2, 8), ["bill_length_mm", "flipper_length_mm"], standardize=standardize
    )

    assert selection["inertia"].to_list() == pytest.approx([x["sse"] for x in expected], rel=1e-9)
    silhouettes = [x["silhouette_of_centers"] for x in expected]
    assert selection["silhouette"].to_list() == pytest.approx(silhouettes, rel=1e-9)
    assert marked(selection, "is_best_silhouette") == 2


def test_each_row_is_what_kmeans_gives():
    frame = blobs(500, 3, 4)

    selection = frame.lazy().ml.choose_k([5, 1, 3]).collect()

    assert selection["k"].to_list() == [1, 3, 5]
    assert selection["silhouette_rows"].to_list() == [None, 500, 500]
    assert not selection["is_sampled"].any()
    for k, inertia, silhouette in selection["k", "inertia", "silhouette"].rows():
        model = frame.ml.fit(pml.KMeans(k))
        assert inertia == pytest.approx(model.steps[0].metric("inertia"))
        if k > 1:
            labels = model.transform(frame)["cluster"]
            assert silhouette == pytest.approx(silhouette_score(frame.to_numpy(), labels))


@pytest.mark.parametrize("ks", [range(1, 9), range(2, 9), range(1, 21), range(2, 21)])
@pytest.mark.parametrize(
    "centres",
    [
        [[0, 0], [20, 0]],
        [[0], [15], [1000]],
        [[0, 0], [12, 0], [100, 0], [100, 12], [50, 80]],
        (np.eye(8) * 15).tolist(),
    ],
)
def test_the_elbow_is_the_true_count_for_any_range(centres, ks):
    frame = separated(centres, 30 + 10 * np.arange(len(centres)))

    assert marked(frame.ml.choose_k(ks), "is_elbow") == len(centres)


def test_the_four_shapes_of_synthetic_ci_failures_need_standardizing():
    # Flaky at night, quick lint errors, large merges, and timeouts: seconds, lines, hour.
    shapes = [[300, 40, 3], [60, 60, 14], [900, 2500, 16], [3500, 150, 10]]
    truth = np.repeat(np.arange(4), [250, 400, 150, 200])
    noise = np.random.default_rng(0).normal(size=(1000, 3)) * [150, 120, 1]
    frame = pl.DataFrame(np.array(shapes)[truth] + noise, ["duration", "lines_changed", "hour"])

    assert marked(frame.ml.choose_k(range(1, 11), standardize=True), "is_elbow") == 4
    assert adjusted_rand_score(truth, frame.ml.kmeans(4, standardize=True)["cluster"]) > 0.99
    with pytest.warns(pml.PolarsMLWarning, match="standardize=True"):
        frame.ml.choose_k(range(1, 11))


def test_a_sampled_silhouette_is_close_and_says_so():
    frame = blobs(16_000, 2, 4)

    [row] = frame.ml.choose_k(4).to_dicts()

    exact = frame.ml.kmeans(4).ml.silhouette("cluster")["silhouette"].mean()
    assert row["silhouette"] == pytest.approx(exact, abs=0.01)
    assert row["is_sampled"]
    assert 4000 < row["silhouette_rows"] < 6000


def test_the_sample_keeps_a_cluster_of_three_rows():
    frame = separated([[0, 0], [5000, 5000]], [200_000, 3])

    selection = frame.ml.choose_k([2, 3])

    assert selection["silhouette"][0] > 0.99
    assert marked(selection, "is_best_silhouette") == marked(selection, "is_elbow") == 2


def test_counts_beyond_the_distinct_rows_are_left_out():
    frame = pl.DataFrame({"x": [1, 1, 1, 5, 5, 9]})

    assert marked(frame.ml.choose_k([1, 2, 3]), "is_elbow") == 3
    assert pl.DataFrame({"x": [1, 5]}).ml.choose_k([1, 2])["inertia"].to_list() == [8, 0]
    assert frame.ml.choose_k([2, 4, 9], resamples=5)["k"].to_list() == [2]
    with pytest.raises(pml.TooFewRowsError, match="only 3"):
        frame.ml.choose_k([4, 5])


@pytest.mark.parametrize("ks", [range(1, 11), range(1, 9), range(2, 8)])
@pytest.mark.parametrize(("seed", "noise"), [(0, 0.05), (1, 0.1), (2, 0.2)])
def test_three_yes_or_no_items_in_two_camps_have_their_elbow_at_two(ks, seed, noise):
    rng = np.random.default_rng(seed)
    frame = frame_of((rng.random(600) < 0.5) ^ (rng.random((3, 600)) < noise))

    selection = frame.ml.choose_k(ks)

    assert selection["k"].to_list() == [k for k in ks if k <= 8]
    assert marked(selection, "is_elbow") == 2


def test_stability_is_high_only_for_the_true_count():
    corners = [[0, 0], [12, 0], [0, 12], [12, 12]]
    frame = separated(corners, 100)

    selection = frame.lazy().ml.choose_k(range(1, 7), resamples=12).collect()

    assert selection["stability"][0] is None
    assert selection["stability"][3] == 1
    assert selection.filter(pl.col("k") != 4)["stability"].max() < 0.9
    assert "stability" not in frame.ml.choose_k(2).columns


def test_stability_is_the_mean_adjusted_rand_index():
    # Each resample cuts a square one way or the other, and the two cuts are unrelated.
    frame = separated([[0, 0], [50, 0], [0, 50], [50, 50]], 25)
    cuts = [frame[name] > 25 for name in frame.columns]
    unrelated = adjusted_rand_score(*cuts)

    found = {frame.ml.choose_k(2, resamples=2, seed=seed)["stability"].item() for seed in range(12)}

    assert sorted(found) == pytest.approx([unrelated, 1])


@pytest.mark.parametrize(
    "options", [{"ks": range(2, 20001)}, {"ks": range(2, 900)}, {"ks": 2, "resamples": 10**9}]
)
def test_days_of_work_are_refused_at_once(options):
    with pytest.raises(pml.LimitError):
        pl.DataFrame({"x": [1, 2, 3]}).ml.choose_k(**options)


@pytest.mark.parametrize("seed", range(3))
def test_the_reference_tells_segments_from_skew_where_the_silhouette_does_not(seed):
    rng = np.random.default_rng(seed)
    skewed = frame_of(np.exp(rng.normal(size=800) + 0.5 * rng.normal(size=(3, 800))))
    tastes = rng.normal(scale=1.2, size=(10, 4))[:, rng.integers(4, size=800)]
    survey = frame_of(np.clip(np.round(4 + tastes + rng.normal(size=(10, 800))), 1, 7))

    without, real = (
        frame.ml.choose_k(range(1, 6), reference=True, effort="quick") for frame in (skewed, survey)
    )

    assert without["silhouette"].max() > 0.6 > real["silhouette"].max()
    assert not without["beats_reference"].any()
    assert real.filter(k=4)["beats_reference"].item()
    assert real["reference_inertia"][0] == pytest.approx(real["inertia"][0])


def test_the_reference_follows_weights_and_refuses_categories():
    frame = separated([[0, 0], [6, 0], [3, 6]], 200).with_columns(kind=pl.Series(["a", "b"] * 300))

    def beats(weights):
        weighted = frame.with_columns(w=np.repeat(weights, 200))
        return weighted.ml.choose_k(3, weights="w", reference=True)["beats_reference"].item()

    assert beats([1, 1, 1])
    assert not beats([1, 1e-6, 1e-6])
    with pytest.raises(pml.InputError, match="'kind' holds categories"):
        frame.ml.choose_k(3, ["x0", "kind"], reference=True)


def test_weights_count_as_repeated_rows():
    frame = pl.DataFrame({"x": [0, 1, 2, 10, 11, 30], "w": [1, 1, 2, 3, 6, 1]})

    model = frame.ml.fit(pml.ChooseK(range(2, 5), weights="w"))

    assert model.tables["k_selection"]["inertia"][1] == pytest.approx(4.75 * 6 / 14)
    assert "the elbow is at k=3" in repr(model)


@pytest.mark.parametrize("ks", [[], [0, 2], "3", range(10**12)])
def test_bad_counts_are_named(ks):
    with pytest.raises(pml.InputError, match="`ks`"):
        pl.DataFrame({"x": [1, 2, 3]}).ml.choose_k(ks)
