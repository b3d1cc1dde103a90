"""Profiles and history: what makes clusters readable."""

import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from benchmarks.synthetic import blobs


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


@pytest.mark.parametrize("memory_limit", [None, 1])
def test_profiles_behind_preparation_have_raw_means_and_level_shares(memory_limit):
    rng = np.random.default_rng(0)
    spend = pl.Series(rng.lognormal(4, 1.5, 900)).scatter(np.arange(0, 900, 10), None)
    plan = rng.choice(["basic", "plus", "pro"], 900)
    frame = pl.DataFrame({"spend": spend, "visits": rng.poisson(9, 900), "plan": plan})
    steps = pml.Impute(), pml.Log("spend"), pml.KMeans(4, frame.columns, standardize=True)

    with pml.Config(memory_limit=memory_limit):
        model = frame.lazy().ml.fit(*steps)

    labelled = frame.to_dummies("plan", separator="=").with_columns(
        model.transform(frame)["cluster"]
    )
    expected = labelled.group_by("cluster").mean().sort("cluster")
    found = model.tables["cluster_profiles"].pivot("feature", index="cluster", values="mean")
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-12)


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
