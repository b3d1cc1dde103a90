"""Profiles against Polars' own aggregates, SciPy's tests and simulation."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import fisher_exact, ttest_ind

import polars_ml as pml

MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def holm(p_values):
    ordered = sorted(p_values)
    steps = [min(p * (len(ordered) - place), 1) for place, p in enumerate(ordered)]
    return [max(steps[: ordered.index(p) + 1]) for p in p_values]


def test_means_indices_and_welchs_test(penguins):
    table = penguins.ml.profile("island", MEASURES)

    assert table["group"].unique(maintain_order=True).to_list() == ["Biscoe", "Dream", "Torgersen"]
    p_values = []
    for row in table.iter_rows(named=True):
        values = penguins[row["feature"]]
        own = values.filter(penguins["island"] == row["group"]).drop_nulls()
        others = values.filter(penguins["island"] != row["group"]).drop_nulls()
        assert row["mean"] == pytest.approx(own.mean())
        assert row["overall_mean"] == pytest.approx(values.mean())
        assert row["index"] == pytest.approx(100 * own.mean() / values.mean())
        assert row["z"] == pytest.approx((own.mean() - values.mean()) / values.std())
        assert (row["n_rows"], row["level"]) == (len(own), None)
        p_values.append(ttest_ind(own, others, equal_var=False).pvalue)
    np.testing.assert_allclose(table["p_value"], holm(p_values), rtol=1e-8)


def test_levels_get_shares_and_about_fishers_test():
    answers = ["no"] * 30 + ["yes"] * 8 + [None] * 2 + ["no"] * 57 + ["yes"] * 1 + [None] * 2
    frame = pl.DataFrame({"wave": [1] * 40 + [2] * 60, "answer": answers})

    table = frame.ml.profile("wave")

    assert table["level"].to_list() == ["no", "yes", "(missing)"] * 2
    assert table["mean"].to_list() == pytest.approx([0.75, 0.2, 0.05, 57 / 60, 1 / 60, 2 / 60])
    fisher = fisher_exact([[8, 32], [1, 59]]).pvalue
    assert table["p_value"][1] == pytest.approx(6 * fisher, rel=1.0)


@pytest.mark.parametrize("weighted", [False, True])
def test_groups_that_do_not_differ_are_seldom_marked(weighted):
    rng = np.random.default_rng(0)
    marked = 0
    for _ in range(150):
        frame = pl.DataFrame(
            {
                "group": rng.choice(4, 600, p=[0.05, 0.15, 0.3, 0.5]),
                "age": rng.normal(size=600),
                "spend": rng.lognormal(0, 1.5, 600),
                "rare": rng.random(600) < 0.03,
                "region": rng.choice(list("NSEW"), 600, p=[0.02, 0.28, 0.3, 0.4]),
                "w": rng.lognormal(0, 0.8 * weighted, 600),
            }
        )
        marked += (
            frame.ml.profile("group", weights="w" if weighted else None)["p_value"].min() < 0.05
        )

    assert marked <= 11  # The 90th percentile of a 5% rate.


def test_a_real_difference_in_skewed_money_is_found():
    rng = np.random.default_rng(0)
    group = np.arange(2000) % 4
    frame = pl.DataFrame({"group": group, "spend": rng.lognormal(0.5 * (group == 2), 1)})

    assert frame.ml.profile("group")["p_value"][2] < 1e-6


def test_weights_count_in_means_and_make_a_test_less_sure():
    rng = np.random.default_rng(0)
    group = np.arange(400) % 2
    x = rng.normal(group * 0.4)
    w = rng.lognormal(size=400)

    table = pl.DataFrame({"g": group, "x": x, "w": w}).ml.profile("g", weights="w")

    means = [np.average(x[group == g], weights=w[group == g]) for g in (0, 1)]
    assert table["mean"].to_list() == pytest.approx(means)
    assert table["overall_mean"][0] == pytest.approx(np.average(x, weights=w))
    assert table["p_value"][0] > 2 * ttest_ind(x[::2], x[1::2]).pvalue


def test_in_a_model_it_speaks_in_the_users_units_and_tests_only_other_columns(penguins):
    steps = [pml.Log("body_mass_g"), pml.Standardize(MEASURES), pml.PCA(2), pml.KMeans(3)]

    model = penguins.ml.fit(*steps, pml.Profile("cluster"))

    table = model.tables["group_profiles"]
    labelled = penguins.with_columns(model.transform(penguins[MEASURES])["cluster"])
    expected = labelled.ml.profile("cluster")
    assert_frame_equal(table[expected.columns].drop("p_value"), expected.drop("p_value"))
    untested = table.filter(pl.col("p_value").is_null())["feature"]
    assert sorted(untested) == sorted(MEASURES * 3)
    named = model.name_clusters({1: "Gentoo"}).tables["group_profiles"]
    assert named.filter(cluster_name="Gentoo")["group"].unique().to_list() == ["1"]
    assert not model.drift(penguins[MEASURES])["drifted"].any()


def test_a_column_that_was_prepared_but_not_clustered_is_tested(penguins):
    steps = [
        pml.Standardize(MEASURES),
        pml.KMeans(2, MEASURES[:2]),
        pml.Profile("cluster", MEASURES),
    ]

    table = penguins.ml.fit(*steps).tables["group_profiles"]

    assert table["p_value"].is_null().to_list() == [True, True, False, False] * 2


def test_it_streams_groups_that_come_late_in_their_own_order():
    n = 300_000
    sizes = pl.Enum(["small", "medium", "large", "unused"])
    labels = pl.Series(["large", "medium", None, "small"], dtype=sizes).gather(
        np.arange(n) * 4 // n
    )
    frame = pl.DataFrame({"size": labels, "x": np.random.default_rng(0).normal(1e9, 1, n)})

    with pml.Config(memory_limit=0):
        table = frame.lazy().ml.fit(pml.Profile("size")).tables["group_profiles"]

    expected = frame.drop_nulls().group_by("size").agg((pl.col("x") - 1e9).mean()).sort("size")
    assert table["group"].to_list() == ["small", "medium", "large"]
    np.testing.assert_allclose(table["mean"] - 1e9, expected["x"], atol=1e-6)


def test_what_cannot_be_tested_or_indexed_is_null():
    frame = pl.DataFrame({"g": [10, 2, 2, 2], "z": [1.5, -0.5, 0.0, -1.0], "flat": 3})

    table = frame.ml.profile("g")

    assert table["group"].to_list() == ["2", "2", "10", "10"]
    assert table["index"].to_list() == [None, 100, None, 100]
    assert table["p_value"].null_count() == 4


@pytest.mark.parametrize(
    ("by", "error", "message"),
    [
        (["a", "b"], pml.InputError, "one column"),
        ("blank", pml.TooFewRowsError, "missing in every row"),
        ("pair", pml.InputError, "one label"),
        ("serial", pml.LimitError, "at most 10,000 groups"),
    ],
)
def test_bad_groups_are_named(by, error, message):
    frame = pl.DataFrame({"x": np.arange(10_001) % 7, "serial": np.arange(10_001), "blank": None})

    with pytest.raises(error, match=message):
        frame.with_columns(pair=pl.concat_list("x", "x")).ml.profile(by, "x")
