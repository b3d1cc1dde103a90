"""Profiles, history and matching: what makes clusters readable, and stable from fit to fit."""

import json

import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from benchmarks.synthetic import blobs, frame_of


def equal_clusters(centres, n=400, seed=0):
    rows = np.repeat(centres, n, axis=0)
    return frame_of((rows + np.random.default_rng(seed).normal(size=rows.shape)).T)


FOUR = [[0, 0, 0], [9, 0, 1], [0, 9, 2], [9, 9, 3]]


def path_of(model):
    steps = model.tables["kmeans_steps"]
    shape = [steps[name].n_unique() for name in ("iteration", "cluster", "feature")]
    inertia = steps.unique("iteration", maintain_order=True)["inertia"].to_numpy()
    return steps["value"].to_numpy().reshape(shape), inertia


@pytest.mark.parametrize("before", [[], [pml.Standardize(), pml.PCA(2)]])
def test_profiles_are_weighted_means_in_original_units(before):
    weights = np.random.default_rng(0).integers(1, 4, size=900)
    frame = (blobs(900, 4, 3) * 20 + 1e6).with_columns(w=weights)

    model = frame.ml.fit(*before, pml.KMeans(3, weights="w"))

    labels, rows = model.transform(frame)["cluster"].to_numpy(), frame.drop("w").to_numpy()
    means = np.array([np.average(rows, axis=0, weights=weights * (labels == c)) for c in range(3)])
    overall = np.average(rows, axis=0, weights=weights)
    std = np.sqrt(np.average((rows - overall) ** 2, axis=0, weights=weights) * 900 / 899)
    profiles = model.tables["cluster_profiles"]
    assert profiles["feature"].to_list() == ["x0", "x1", "x2", "x3"] * 3
    np.testing.assert_allclose(profiles["mean"], means.ravel(), rtol=1e-13)
    np.testing.assert_allclose(profiles["overall_mean"], np.tile(overall, 3), rtol=1e-13)
    np.testing.assert_allclose(profiles["z"], ((means - overall) / std).ravel(), atol=1e-9)


def test_profiles_skip_the_gaps_of_an_input_that_is_not_clustered():
    frame = pl.DataFrame({"x": [0, 1, 2, 10, 11], "y": [4, None, 6, None, None]})

    model = frame.ml.fit(pml.Standardize(), pml.KMeans(2, "x"))

    assert model.tables["cluster_profiles"]["mean"].to_list() == [1, 5, 10.5, None]


def test_history_of_an_array_start_is_each_of_lloyds_steps():
    frame = pl.DataFrame({"x": [0, 1, 2, 10, 11, 30]})

    path, inertia = path_of(frame.ml.fit(pml.KMeans(2, init=[[0], [1]], history=True)))

    assert path[..., 0] == pytest.approx(np.array([[0, 1], [0, 10.8], [1, 17]]))
    assert inertia == pytest.approx([1023, 374.32, 256])


@pytest.mark.parametrize(("n", "k"), [(600, 3), (600, 14), (40_000, 6)])
def test_history_falls_to_the_result_and_does_not_change_it(n, k):
    frame = blobs(n, 2, k, spread=2.0)

    model = frame.ml.fit(pml.KMeans(k, history=True))

    path, inertia = path_of(model)
    plain = frame.ml.fit(pml.KMeans(k))
    assert plain.tables["kmeans_steps"].is_empty()
    assert path[-1].ravel().tolist() == plain.tables["cluster_centroids"]["value"].to_list()
    assert len(path) > 2
    assert (np.diff(inertia) < 0).all()
    squares = ((frame.to_numpy()[:, None] - path[0]) ** 2).sum(axis=2)
    assert inertia[0] == pytest.approx(squares.min(axis=1).sum())


@pytest.mark.parametrize("before", [[], [pml.Standardize(), pml.PCA(2)]])
def test_match_keeps_the_numbers_of_near_equal_clusters(before):
    frame = equal_clusters(FOUR)
    earlier = frame.ml.fit(*before, pml.KMeans(4))

    def kept(seed, **options):
        resample = frame.sample(fraction=1, with_replacement=True, seed=seed)
        model = resample.ml.fit(*before, pml.KMeans(4, **options))
        result = model.transform(resample)["cluster"]
        assert model.tables["cluster_summary"]["n_rows"].to_list() == np.bincount(result).tolist()
        return (result == earlier.transform(resample)["cluster"]).mean()

    assert min(kept(seed, match=earlier) for seed in range(5)) > 0.99
    assert min(kept(seed) for seed in range(5)) < 0.6


def test_match_with_another_k_adds_new_numbers_or_leaves_gaps():
    earlier = pl.DataFrame({"x": [0, 0, 0, 10, 10, 20]}).ml.fit(pml.KMeans(3))

    more = pl.DataFrame({"x": [5, 5, 5, 21, 11, 1]}).ml.kmeans(4, match=earlier)
    fewer = pl.DataFrame({"x": [21, 21, 1]}).ml.kmeans(2, match=earlier)

    assert more["cluster"].to_list() == [3, 3, 3, 2, 1, 0]
    assert fewer["cluster"].to_list() == [2, 2, 0]


def test_a_matched_model_is_saved_loaded_and_matched_again(tmp_path):
    store, frame = pml.Store(tmp_path / "results.duckdb"), equal_clusters(FOUR)
    rows = frame.with_row_index("id")
    first = frame.ml.fit(pml.PCA(2), pml.KMeans(4))
    second = equal_clusters(FOUR, seed=1).ml.fit(pml.PCA(2), pml.KMeans(4, match=first))
    store.save("segments", second, rows=rows, key="id")

    loaded = store.load("segments")
    third = frame.reverse()["x2", "x1", "x0"].ml.fit(pml.KMeans(4, match=loaded))

    assert "KMeans(4, match=<model>)" in repr(loaded)
    assert json.dumps(loaded.steps[1].step.options()) == json.dumps(second.steps[1].step.options())
    assert (third.transform(frame)["cluster"] == first.transform(frame)["cluster"]).mean() > 0.99


def test_match_needs_clusters_on_shared_columns():
    frame = equal_clusters(FOUR)

    with pytest.raises(pml.InputError, match="a model without one"):
        frame.ml.kmeans(2, match=frame.ml.fit(pml.PCA(2)))
    with pytest.raises(pml.InputError, match="fitted on 'x0', but this fit is on 'x1'"):
        frame.ml.kmeans(2, "x1", match=frame.ml.fit(pml.KMeans(2, "x0")))
