"""Bootstrap intervals for key drivers."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_ml as pml
from tests.driver_data import column, fit, synthetic, with_constants, xs


def widths(model, method="lmg"):
    table = model.tables["driver_importance"].filter(method=method).sort("driver")
    return (table["high"] - table["low"]).to_numpy()


def test_the_interval_of_a_correlation_is_fishers():
    frame = synthetic(3000)

    model = fit(frame, "y", xs(), bootstrap=2000)

    row = model.tables["driver_importance"].filter(method="pearson", driver="x1")
    expected = stats.pearsonr(frame["x1"], frame["y"]).confidence_interval()
    assert row.select("low", "high").row(0) == pytest.approx(tuple(expected), abs=0.003)


def test_a_clear_leader_always_comes_first_and_equals_take_turns():
    frame = synthetic(600).select("x0", "x1", "x2", y=pl.col("x0") + pl.col("x1") + pl.col("x3"))
    mirrored = pl.concat([frame, frame.select(x0="x1", x1="x0", x2="x2", y="y")])

    clear = synthetic(2000).ml.key_drivers("y", xs(), methods="linear", bootstrap=300)
    equal = mirrored.ml.key_drivers("y", methods="linear", bootstrap=1000)

    assert clear.select("first_share", "rank_low", "rank_high").row(0) == (1, 1, 1)
    assert column(equal, "first_share") == pytest.approx({"x0": 0.5, "x1": 0.5, "x2": 0}, abs=0.06)
    assert equal.select("rank_low", "rank_high").rows() == [(1, 2), (1, 2), (3, 3)]
    assert equal["share"].is_between(equal["share_low"], equal["share_high"]).all()


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"at_least": 0, "logistic": True}])
def test_repeating_each_respondents_row_does_not_narrow_the_intervals(options):
    frame = synthetic(600, 3).with_columns(person_id=pl.int_range(600))
    repeated, options = pl.concat([frame] * 4), {"bootstrap": 300, **options}

    single = fit(frame, "y", xs(3), **options)
    clustered = fit(repeated, "y", xs(3), respondent="person_id", **options)
    with pytest.warns(pml.PolarsMLWarning, match="'person_id' repeats.*respondent='person_id'"):
        naive = fit(repeated.lazy(), "y", xs(3), **options)

    np.testing.assert_allclose(widths(clustered), widths(single), rtol=0.25)
    np.testing.assert_allclose(widths(naive), widths(single) / 2, rtol=0.3)


def test_intervals_follow_the_weights():
    frame = synthetic(2000).with_columns(
        y=pl.when(pl.col("wave") == "spring").then("x0").otherwise("x1") + pl.col("x2") / 2,
        w=pl.when(pl.col("wave") == "spring").then(1).otherwise(20),
    )

    table = frame.ml.key_drivers("y", xs(2), methods="linear", weights="w", bootstrap=200)

    assert table.select("driver", "first_share").row(0) == ("x1", 1)
    assert table["share"].is_between(table["share_low"], table["share_high"]).all()


def assert_nearly_the_same_intervals(sampled, exact):
    sampled, exact = (model.tables["driver_importance"].head(7) for model in (sampled, exact))
    for end in ("low", "high"):
        gaps = (sampled[end] - exact[end]).abs() / (exact["high"] - exact["low"])
        assert 1e-4 < gaps.max() < 0.12


@pytest.mark.filterwarnings("ignore:.*is constant")
def test_resamples_over_a_few_orders_give_the_intervals_of_exact_ones():
    frame, constants = with_constants(synthetic(300, 7), 16)  # Orders are sampled from 23 drivers.

    exact = fit(frame, "y", xs(7), methods="lmg", bootstrap=125)
    sampled = fit(frame, "y", xs(7) + constants, methods="lmg", bootstrap=125)

    assert_nearly_the_same_intervals(sampled, exact)


def test_logistic_resamples_over_a_few_orders_give_the_intervals_of_exact_ones():
    frame = pl.concat([synthetic(300, 7)] * 14)
    # Orders are sampled once 2^drivers × distinct rows passes 2^19.
    distinct = frame.with_columns(pl.col("x0") + 1e-12 * pl.int_range(pl.len()))
    options = {"methods": "lmg", "bootstrap": 60, "at_least": 0, "logistic": True}

    exact = fit(frame, "y", xs(7), **options)
    sampled = fit(distinct, "y", xs(7), **options)

    assert_nearly_the_same_intervals(sampled, exact)


@pytest.mark.filterwarnings("ignore:.*(a small base|separate|than chance)")
@pytest.mark.parametrize("logistic", [False, True])
def test_resamples_may_lose_a_rare_level_or_outcome(logistic):
    frame = synthetic(30).with_columns(
        y=pl.int_range(30) < 2, region=pl.Series(["a"] * 15 + ["b"] * 14 + ["rare"])
    )

    model = fit(frame, "y", ["x0", "region"], bootstrap=60, logistic=logistic)

    table = model.tables["driver_importance"]
    assert (table["low"] <= table["high"]).sum() == 10
    assert table.filter(method="lmg")["high"].max() <= 1 + 1e-9


def test_one_respondent_gives_no_intervals():
    frame = synthetic().with_columns(person=pl.when(wave="spring").then(-1).otherwise("person"))

    with pytest.warns(pml.PolarsMLWarning) as caught:
        model = fit(frame, "y", xs(), by="wave", respondent="person", bootstrap=20)

    table = model.tables["driver_importance"]
    assert table["low"].is_null().equals(table["segment"] == "spring")
    assert any("'spring': one respondent" in str(each.message) for each in caught)
