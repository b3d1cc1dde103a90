"""The forest, boosted trees and network, on synthetic data with a known answer."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import polars_ml as pml
from polars_ml.steps.drivers.kernels.boosting import booster_gains
from polars_ml.steps.drivers.kernels.training import Examples
from polars_ml.steps.drivers.outcome import Outcome
from tests.driver_data import column, fit, metrics, synthetic, xs

LEARNED = ["rf_gini", "permutation", "xgboost", "nn_permutation"]


def shares(model, method, segment=None):
    table = model.tables["driver_importance"].filter(pl.col("segment").eq_missing(segment))
    return column(table.filter(method=method), "share")


def normal(names, n, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame({name: rng.normal(size=n) for name in names})


@pytest.mark.parametrize("options", [{}, {"at_least": 0.5, "logistic": True}])
def test_learned_methods_find_a_u_shape_and_an_interaction_that_linear_ones_miss(options):
    frame = normal(["line", "u", "a", "b", "noise", "y"], 2500).with_columns(
        y=pl.col("line") + 0.7 * pl.col("u") ** 2 + pl.col("a") * pl.col("b") + pl.col("y") / 2
    )

    with pytest.warns(pml.PolarsMLWarning, match="far better than the regression"):
        model = fit(frame, "y", methods="all", **options)

    assert shares(model, "lmg")["line"] > 0.95
    for method in LEARNED:
        found = shares(model, method)
        assert min(found["u"], found["a"], found["b"]) > 0.06, method
        assert found["noise"] < 0.03, method


def test_learned_models_follow_weights_and_segments():
    is_spring = pl.col("wave") == "spring"
    frame = synthetic(700).with_columns(
        *normal(xs(2), 700), w=pl.when(is_spring).then(1).otherwise(30)
    )
    frame = frame.with_columns(y=pl.when(is_spring).then(2 * pl.col("x0")).otherwise("x1"))

    weighted = fit(frame, "y", xs(2), methods=LEARNED, weights="w")
    split = fit(frame, "y", xs(2), methods=LEARNED, by="wave")

    for method in LEARNED:
        assert shares(weighted, method)["x1"] > 0.9, method
        assert shares(split, method, "spring")["x0"] > 0.95, method
        assert shares(split, method, "autumn")["x1"] > 0.95, method


def test_groups_and_categories_are_one_driver_each():
    frame = synthetic(800).with_columns(*normal([*xs(), "y"], 800))
    effect = (pl.col("region") == "north") * 4.5**0.5  # Variance 1, as is the pair's.
    frame = frame.with_columns(y=effect + (pl.col("x0") + pl.col("x1")) / 2**0.5 + pl.col("y") / 3)

    model = fit(frame, "y", ["region", "x2"], methods=LEARNED, groups={"pair": ["x0", "x1"]})

    for method in LEARNED:
        expected = {"region": 0.5, "pair": 0.5, "x2": 0}
        assert shares(model, method) == pytest.approx(expected, abs=0.08), method


def test_a_respondents_rows_never_leak_into_their_own_fold():
    frame = pl.concat([normal([*xs(3), "y"], 120).with_row_index("person")] * 5)
    frame = frame.with_columns(pl.col("x0") + pl.int_range(600) * 1e-6)  # Alike, but not copies.

    leaky = fit(frame, "y", xs(3), methods=["rf_gini"])
    with pytest.warns(pml.PolarsMLWarning, match="forest model predicts held-out rows no better"):
        honest = fit(frame, "y", xs(3), methods=["rf_gini"], respondent="person")

    assert metrics(leaky)["holdout_r2_forest"] > 0.5
    assert metrics(honest)["holdout_r2_forest"] <= 0
    assert honest.tables["driver_rankings"].select("rank", "rf_gini").null_count().row(0) == (3, 3)


def test_results_do_not_depend_on_threads_chunks_offsets_or_units():
    frame = synthetic(300).with_columns((pl.col("x0", "y") * 64).round())
    moved = frame.with_columns(pl.col("x0") + 2.0**31, pl.col("x1") * 2.0**-40)
    chunked = pl.concat(moved.iter_slices(7), rechunk=False)

    def analyse(frame, threads, **options):
        with pml.Config(threads=threads):
            return frame.ml.key_drivers("y", xs(), methods=LEARNED, **options).drop("mean")

    assert_frame_equal(analyse(moved, 1), analyse(chunked, 3), check_exact=True)
    assert_frame_equal(analyse(frame, 2), analyse(moved, 2), abs_tol=1e-3)
    assert not analyse(frame, 2).equals(analyse(frame, 2, seed=1))


def test_in_sample_figures_are_the_estimators_own():
    frame = synthetic()
    forest = RandomForestRegressor(10, random_state=0)
    boosted = XGBRegressor(n_estimators=10, importance_type="total_gain", n_jobs=1)

    model = fit(
        frame,
        "y",
        xs(),
        methods=["rf_gini", "xgboost"],
        holdout=False,
        estimators={"forest": forest, "xgboost": boosted},
    )

    assert not hasattr(forest, "estimators_")
    x, y = frame[xs()].to_numpy(), frame["y"].to_numpy()
    for method, name, estimator in (("rf_gini", "forest", forest), ("xgboost", "xgboost", boosted)):
        expected = dict(zip(xs(), estimator.fit(x, y).feature_importances_, strict=True))
        assert shares(model, method) == pytest.approx(expected, abs=1e-6)
        assert metrics(model)[f"train_r2_{name}"] == pytest.approx(estimator.score(x, y))


def test_held_out_gain_is_xgboosts_total_gain_when_given_the_training_rows():
    frame = synthetic().with_columns(pl.col("x1").round())
    x, y = frame[xs()].to_numpy(), frame["y"].to_numpy() + 5
    boosted = XGBRegressor(n_estimators=20, reg_lambda=0, importance_type="total_gain", n_jobs=1)
    rows = Examples(x.T, y, np.ones(len(y)), np.arange(len(y)), Outcome())

    gains = booster_gains(boosted.fit(x, y).get_booster(), rows, held_out=True)

    np.testing.assert_allclose(gains / gains.sum(), boosted.feature_importances_, rtol=1e-4)


def test_shuffling_a_linear_models_driver_costs_twice_its_variance():
    frame = normal(["a", "b", "y"], 4000).with_columns(
        y=2 * pl.col("a") + pl.col("b") + pl.col("y"), w=1 + pl.int_range(4000) % 2
    )
    line = make_pipeline(StandardScaler(), LinearRegression())

    model = fit(frame, "y", methods=["nn_permutation"], estimators={"nn": line}, weights="w")

    found = column(model.tables["driver_rankings"], "nn_permutation")
    assert found == pytest.approx({"a": 8 / 6, "b": 2 / 6}, rel=0.08)
    assert metrics(model)["holdout_r2_nn"] == pytest.approx(5 / 6, abs=0.02)


def test_the_users_classifiers_are_scored_on_held_out_rows_on_any_threads():
    frame = normal(["a", "noise", "y"], 1000).with_columns(y=pl.col("a") + pl.col("y") / 2 > 0)
    own = {
        "forest": RandomForestClassifier(20, min_samples_leaf=5),
        "xgboost": XGBClassifier(n_estimators=10),
    }

    def analyse(threads):
        with pml.Config(threads=threads):
            return frame.ml.key_drivers("y", methods=LEARNED[:3], logistic=True, estimators=own)

    table = analyse(1)
    assert table.filter(driver="noise").select(LEARNED[:3]).max_horizontal().item() < 0.03
    assert_frame_equal(table, analyse(2), check_exact=True)


def test_an_estimator_without_trees_has_no_impurity():
    with pytest.warns(pml.PolarsMLWarning, match="'rf_gini' is null"):
        table = synthetic().ml.key_drivers(
            "y", xs(), methods=["permutation", "rf_gini"], estimators={"forest": LinearRegression()}
        )

    assert table["rf_gini"].is_null().all()
    assert table["driver"][0] == "x0"


def test_large_data_is_sampled_from_end_to_end():
    frame = normal(["a", "b"], 300_000).with_columns(
        y=pl.when(pl.int_range(300_000) < 150_000).then("a").otherwise("b")
    )

    with pml.Config(memory_limit=1):
        model = fit(
            frame.lazy(), "y", methods=["permutation"], estimators={"forest": LinearRegression()}
        )

    assert metrics(model)["n_rows"] == 300_000
    assert metrics(model)["n_rows_learned"] == pytest.approx(100_000, rel=0.02)
    assert shares(model, "permutation") == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.03)


def test_copies_of_a_row_are_held_out_together():
    frame = normal([*xs(), "y"], 400).with_columns(y=pl.col("x0") + pl.col("y"))

    model = fit(pl.concat([frame] * 3), "y", methods=["permutation", "xgboost"])

    # x0 explains half of y. A model can only do better by recalling rows.
    assert 0.3 < metrics(model)["holdout_r2_forest"] < 0.55
    assert 0.3 < metrics(model)["holdout_r2_xgboost"] < 0.55
    assert shares(model, "permutation")["x0"] > 0.9


def test_answers_that_are_equal_by_chance_are_not_taken_for_copies():
    # Each of the 64 patterns can only be predicted from other rows that have it.
    rng = np.random.default_rng(0)
    a, b = rng.integers(8, size=(2, 3000))
    frame = pl.DataFrame({"a": a, "b": b, "y": rng.normal(size=(8, 8))[a, b]})

    assert metrics(fit(frame, "y", methods="permutation"))["holdout_r2_forest"] > 0.9


def weak_signal(n, k, seed=0):
    """Correlated ratings that explain about a seventh of the target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, k)) + 0.7 * rng.normal(size=(n, 1))
    y = x[:, :3] @ [0.25, 0.15, 0.1] + rng.normal(size=n)
    return pl.DataFrame(x, schema=xs(k), orient="row").with_columns(y=y)


def test_a_small_samples_shares_hardly_depend_on_the_seed():
    frame = weak_signal(250, 6)

    found = [frame.ml.key_drivers("y", methods="xgboost", seed=seed) for seed in range(4)]

    share = pl.col("share")
    assert pl.concat(found).group_by("driver").agg(share.max() - share.min())["share"].max() < 0.1


def test_shrinkage_keeps_the_forest_from_fitting_noise():
    model = fit(weak_signal(1500, 4), "y", methods="rf_gini")

    assert metrics(model)["holdout_r2_forest"] > metrics(model)["holdout_r2_linear"] - 0.025


def test_the_group_lasso_lets_the_network_find_a_curve_among_many_terms_of_noise():
    frame = normal([*xs(40), "y"], 1000).with_columns(pl.col("y") + pl.col("x0") ** 2 / 2**0.5)

    model = fit(frame, "y", methods="nn_permutation")

    assert metrics(model)["holdout_r2_nn"] > 0.35  # Of a possible 0.5.
