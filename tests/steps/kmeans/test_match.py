"""`match`: segments that keep their members, numbers and names from fit to fit."""

import gc
import json
import weakref
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from benchmarks.synthetic import frame_of
from tests import reference, store_fixture

FOUR = [[0, 0, 0], [9, 0, 1], [0, 9, 2], [9, 9, 3]]
either = pytest.mark.parametrize("kind", [pml.KMeans, pml.Mixture])


def equal_clusters(centres, n=400, seed=0):
    rows = np.repeat(centres, n, axis=0)
    return frame_of((rows + np.random.default_rng(seed).normal(size=rows.shape)).T)


def moved(first, second, frame):
    return (first.transform(frame)["cluster"] != second.transform(frame)["cluster"]).mean()


def weekly_customers(days, weeks):
    orders = pl.read_parquet(reference.path("retail_orders.parquet")).filter(pl.col("amount") > 0)
    for week in range(weeks, -1, -1):
        end = orders["ordered_at"].max() - timedelta(weeks=week)
        recent = orders.filter(pl.col("ordered_at").is_between(end - timedelta(days), end))
        yield (
            recent.group_by("customer_id", maintain_order=True)
            .agg(
                recency=(end - pl.col("ordered_at").max()).dt.total_days(),
                orders=pl.len(),
                spend=pl.col("amount").sum(),
            )
            .drop("customer_id")
        )


@pytest.mark.parametrize(
    ("kind", "days", "k", "seed"),
    [
        (pml.KMeans, 180, 4, 0),
        (pml.KMeans, 180, 5, 1),
        (pml.KMeans, 90, 3, 2),
        (pml.Mixture, 180, 3, 0),
    ],
)
def test_weekly_refits_on_retail_orders_never_move_over_a_quarter(kind, days, k, seed):
    earlier = None
    for customers in weekly_customers(days, 26 if kind is pml.KMeans else 6):
        model = customers.ml.fit(pml.Log(), pml.Standardize(), kind(k, match=earlier, seed=seed))
        if earlier is not None:
            share = moved(earlier, model, customers)
            assert model.steps[-1].metric("moved_share") == pytest.approx(share)
            assert share <= 0.25
        earlier = model


def test_a_fit_stops_before_it_slides_far_for_little_gain():
    def ellipse(angle):
        rng = np.random.default_rng(0)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return frame_of(turn @ (rng.normal(size=(2, 10_000)) * [[1.06], [1]]))

    earlier = ellipse(0).ml.fit(pml.KMeans(2))
    frame = ellipse(1.2)

    model = frame.ml.fit(pml.KMeans(2, match=earlier))

    assert 0.3 < moved(earlier, frame.ml.fit(pml.KMeans(2)), frame) < 0.7
    assert 0.15 < moved(earlier, model, frame) <= 0.25
    assert model.steps[0].metric("converged") == 0


@either
@pytest.mark.parametrize("before", [[], [pml.Standardize(), pml.PCA(2)]])
def test_match_keeps_the_numbers_of_near_equal_clusters(kind, before):
    frame = equal_clusters(FOUR)
    earlier = frame.ml.fit(*before, kind(4))

    def kept(seed, **options):
        resample = frame.sample(fraction=1, with_replacement=True, seed=seed)
        model = resample.ml.fit(*before, kind(4, **options))
        result = model.transform(resample)["cluster"]
        assert model.tables["cluster_summary"]["n_rows"].to_list() == np.bincount(result).tolist()
        return (result == earlier.transform(resample)["cluster"]).mean()

    assert min(kept(seed, match=earlier) for seed in range(5)) > 0.99
    assert min(kept(seed) for seed in range(5)) < 0.6


@either
@pytest.mark.parametrize("seed", range(4))
def test_segments_that_stay_keep_their_numbers_when_one_ends_and_one_begins(kind, seed):
    earlier = equal_clusters([[0], [10], [20]], seed=seed).ml.fit(kind(3))
    frame = equal_clusters([[10], [20], [30], [30]], seed=seed + 9)
    numbers = earlier.transform(pl.DataFrame({"x0": [0.0, 10.0, 20.0]}))["cluster"]
    earlier = earlier.name_clusters(dict(zip(numbers, ["low", "middle", "high"], strict=True)))

    with pytest.warns(pml.PolarsMLWarning, match=f"800 of 1,600 rows.*has ended.*: {numbers[0]}"):
        model = frame.ml.fit(kind(3, match=earlier))

    points = pl.DataFrame({"x0": [10.0, 20.0]})
    assert moved(earlier, model, points) == 0
    names = model.transform(pl.DataFrame({"x0": [10.0, 20.0, 30.0]}))["cluster_name"]
    assert names.to_list() == ["middle", "high", None]


@either
def test_leaving_the_segments_warns_and_counts_the_rows(kind):
    def stripes(gaps, seed):
        return equal_clusters([[0, 0], [gaps[0], 0], [0, gaps[1]], gaps], seed=seed)

    earlier = stripes([12, 0], 0).ml.fit(kind(2))
    frame = stripes([12, 40], 1)

    with pytest.warns(pml.PolarsMLWarning, match=r"left the earlier .* 800 of 1,600 rows \(50%\)"):
        model = frame.ml.fit(kind(2, match=earlier))

    assert model.steps[0].metric("moved_share") == 0.5
    assert model.transform(frame)["cluster"][:800].n_unique() == 1


def test_a_slightly_better_optimum_is_no_reason_to_leave():
    earlier = equal_clusters([[0, 0], [12, 0]]).ml.fit(pml.KMeans(2))
    frame = equal_clusters([[0, 0], [12, 0], [0, 12.4], [12, 12.4]])

    model = frame.ml.fit(pml.KMeans(2, match=earlier))

    fresh = frame.ml.fit(pml.KMeans(2))
    assert fresh.steps[0].metric("inertia") < 0.97 * model.steps[0].metric("inertia")
    assert model.steps[0].metric("moved_share") == 0


def test_match_with_another_k_adds_new_numbers_or_leaves_gaps():
    earlier = pl.DataFrame({"x": [0, 0, 0, 10, 10, 20]}).ml.fit(pml.KMeans(3))

    more = pl.DataFrame({"x": [5, 5, 5, 21, 11, 1]}).ml.kmeans(4, match=earlier)
    fewer = pl.DataFrame({"x": [21, 21, 1]}).ml.kmeans(2, match=earlier)

    assert more["cluster"].to_list() == [3, 3, 3, 2, 1, 0]
    assert fewer["cluster"].to_list() == [2, 2, 0]


@either
@pytest.mark.parametrize("k", [3, 4, 5])
def test_names_go_on_with_their_clusters(kind, k):
    frame = equal_clusters(FOUR)
    earlier = frame.ml.fit(pml.KMeans(4)).name_clusters(dict(enumerate("abcd")))
    later = equal_clusters([*FOUR, [20, 20, 20]][:k], seed=1)

    result = later.ml.fit(pml.Standardize(), kind(k, match=earlier)).transform(later)

    expected = earlier.transform(later)["cluster_name"]
    assert (result["cluster_name"] == expected)[:1600].mean() > 0.99
    assert result["cluster_name"].null_count() == 400 * (k == 5)


def test_skewed_columns_are_paired_as_the_earlier_model_prepared_them():
    def customers(seed):
        frame = equal_clusters([[0, 0], [8, 0], [16, 0], [24, 0]], seed=seed)
        return frame.with_columns((pl.col("x0") + 4).exp())

    earlier = customers(0).ml.fit(pml.Log("x0"), pml.KMeans(4))

    for seed in range(1, 4):
        model = customers(seed).ml.fit(pml.Log("x0"), pml.KMeans(4, match=earlier))
        assert model.steps[-1].metric("moved_share") < 0.01


@pytest.mark.parametrize("lazy", [False, True])
def test_the_models_may_differ_in_their_columns(lazy):
    frame = equal_clusters(FOUR)
    earlier = frame.ml.fit(pml.KMeans(4))

    for rows in (frame, frame.drop("x2")):
        model = (rows.lazy() if lazy else rows).ml.fit(pml.KMeans(4, ["x0", "x1"], match=earlier))
        assert moved(earlier, model, frame) < 0.01
        assert model.steps[0].metric("moved_share") < 0.01


def test_a_streamed_fit_counts_every_row_that_moved():
    frame = equal_clusters([[0, 0], [3, 0], [0, 3]], n=60_000)
    earlier = frame.sample(300, seed=0).ml.fit(pml.Standardize(), pml.KMeans(3))

    with pml.Config(memory_limit=0):
        model = frame.lazy().ml.fit(pml.KMeans(3, match=earlier))

    assert model.steps[0].metric("moved_share") == pytest.approx(moved(earlier, model, frame))
    assert 0 < model.steps[0].metric("moved_share") < 0.1


@either
def test_a_matched_model_is_saved_loaded_and_matched_again(kind, tmp_path):
    store = pml.Store(tmp_path / "results.duckdb")
    frame = equal_clusters(FOUR)
    first = frame.ml.fit(pml.PCA(2), kind(4))
    second = equal_clusters(FOUR, seed=1).ml.fit(pml.PCA(2), kind(4, match=first))
    store.save("segments", second, rows=frame.with_row_index("id"), key="id")

    loaded = store.load("segments")
    third = frame.reverse()["x2", "x1", "x0"].ml.fit(kind(4, match=loaded))
    again = frame.ml.fit(*(fitted.step for fitted in loaded.steps))

    assert f"{kind.__name__}(4, match=<model>)" in repr(loaded)
    assert json.dumps(loaded.steps[1].step.options()) == json.dumps(second.steps[1].step.options())
    assert moved(first, third, frame) < 0.01
    assert moved(first, again, frame) < 0.01


def test_a_model_does_not_keep_all_those_before_it():
    frame = equal_clusters(FOUR)
    model = frame.ml.fit(pml.KMeans(4))
    first = weakref.ref(model.steps[0])

    for _ in range(2):
        model = frame.ml.fit(pml.KMeans(4, match=model))

    gc.collect()
    assert first() is None


def test_format_1_models_and_options_can_be_matched(tmp_path):
    earlier = pml.Store(store_fixture.unpack(1, tmp_path)).load("line")
    frame = pl.DataFrame({"x": [31, 29, 30, 12, 10, 1]})
    saved = {"clusters": [0, 1, 2], "features": ["x"], "means": [[1.0], [10.5], [30.0]]}

    for step in (pml.KMeans(3, match=earlier), pml.KMeans.from_options({"k": 3, "match": saved})):
        assert frame.ml.fit(step).transform(frame)["cluster"].to_list() == [2, 2, 2, 1, 1, 0]


def test_match_needs_clusters_on_shared_columns():
    frame = equal_clusters(FOUR)

    with pytest.raises(pml.InputError, match="a model without one"):
        frame.ml.kmeans(2, match=frame.ml.fit(pml.PCA(2)))
    with pytest.raises(pml.InputError, match="fitted on 'x0', but this fit is on 'x1'"):
        frame.ml.kmeans(2, "x1", match=frame.ml.fit(pml.KMeans(2, "x0")))
