"""Key drivers against R (relaimpo, car, survey, domir) and a published table."""

import json

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from sklearn.ensemble import RandomForestRegressor

from tests import reference
from tests.driver_data import column, fit, metrics

DRIVERS = [
    "trust", "build", "differs", "easy", "appealing", "rewarding", "popular", "service", "impact",
]  # fmt: skip
TOP_THREE = {"impact", "trust", "service"}

pytestmark = pytest.mark.filterwarnings("ignore:.*(a small base|key column|than chance)")


def fit_case(case, **options):
    params = case["params"]
    frame = reference.read(case["data"]).with_columns(
        pl.col(params.get("categorical", [])).cast(pl.String).cast(pl.Categorical)
    )
    by, value = next(iter(params.get("filter", {None: None}).items()))
    model = fit(
        frame,
        params["y"],
        params["x"],
        weights=params.get("weights"),
        groups=params.get("groups"),
        respondent=params.get("cluster"),
        at_least=params.get("y_at_least"),
        logistic="y_at_least" in params,
        by=by,
        **options,
    )
    return model, None if by is None else str(value)


@pytest.mark.parametrize("case", reference.cases("drivers.json"))
def test_drivers_match_r(case):
    model, segment = fit_case(case)

    rankings, coefs = (
        model.tables[name].filter(pl.col("segment").eq_missing(segment))
        for name in ("driver_rankings", "driver_coefficients")
    )
    figures, expected = metrics(model, segment), dict(case["expected"])
    if "se_design" in expected:
        expected |= {"se": expected.pop("se_design"), "p": expected.pop("p_design")}
    squared = rankings.with_columns(pl.col("pearson", "std_coef") ** 2)
    found = {
        "n": figures["n_rows"],
        "r2": figures["r2"],
        "mcfadden_r2": figures["r2"],
        **{name: figures.get(name) for name in ("adj_r2", "loglik", "loglik_null")},
        "lmg": column(rankings, "lmg"),
        "general_dominance": column(rankings, "lmg"),
        "last": column(rankings, "usefulness"),
        "first": column(squared, "pearson"),
        "betasq": column(squared, "std_coef"),
        "genizi": column(rankings, "johnson"),
        "pearson": column(rankings, "pearson"),
        "std_beta": column(rankings, "std_coef"),
        "coef": column(coefs, "coef", "term"),
        "se": column(coefs, "se", "term"),
        "p": column(coefs, "p_value", "term"),
        "vif": column(coefs.drop_nulls("driver"), "vif"),
        "gvif": column(coefs.drop_nulls("driver"), "vif"),
    }
    for name in expected.keys() - {"pratt", "car", "t", "n_positive"}:
        assert found[name] == reference.close_to(expected[name], case), name


@pytest.mark.parametrize("case", reference.cases("drivers_bootstrap.json"))
def test_intervals_match_r_within_monte_carlo_error(case):
    model, _ = fit_case(case, bootstrap=1000)

    table, expected = model.tables["driver_importance"].filter(method="lmg"), case["expected"]
    for ours, theirs in (("low", "lower"), ("high", "upper")):
        assert column(table, ours) == reference.close_to(expected[theirs], case)
        for driver, end in column(table, ours).items():
            assert abs(end - expected[theirs][driver]) < 0.6 * expected["boot_sd"][driver]


def test_the_published_table_is_reproduced(survey):
    published = reference.read("published_driver_table.csv")
    forest = RandomForestRegressor(100, random_state=42)
    methods = ["pearson", "lmg", "beta_squared", "rf_gini", "permutation"]

    model = fit(
        survey,
        "satisfaction",
        DRIVERS,
        methods=methods,
        holdout=False,
        estimators={"forest": forest},
    )

    rankings = model.tables["driver_rankings"]
    # The table's standard deviations divide by n, and ours by n - 1.
    coefs = model.tables["driver_coefficients"].with_columns(
        pl.col("per_sd") * (1 - 1 / len(survey)) ** 0.5
    )
    recipes = {
        "pearson": (column(rankings, "pearson"), 0.05),
        "std_coefficient": (column(coefs, "per_sd"), 0.05),
        "johnson": (column(rankings, "beta_squared"), 0.05),
        "rf_gini": (column(rankings, "rf_gini"), 0.05),
        "usefulness": (column(rankings, "permutation"), 0.5),
        "lmg": (column(rankings, "lmg"), 0.4),
    }
    for name, (ours, within) in recipes.items():
        percentages = {driver: 100 * ours[driver] for driver in DRIVERS}
        assert percentages == pytest.approx(column(published, name), abs=within), name


@pytest.mark.parametrize("seed", [0, 1])
def test_the_survey_has_one_top_three_and_models_that_predict(survey, seed):
    model = fit(survey, "satisfaction", DRIVERS, methods="all", seed=seed)

    leaders = model.tables["driver_importance"].filter(pl.col("rank") <= 3)
    for method in ("pearson", "std_coef", "usefulness", "lmg", "johnson", "rf_gini", "permutation"):
        assert set(leaders.filter(method=method)["driver"]) == TOP_THREE, method
    for name in ("forest", "xgboost", "nn"):
        assert 0.08 <= metrics(model)[f"holdout_r2_{name}"] < 0.13


def test_noise_added_to_the_survey_gets_under_three_percent(survey):
    frame = survey.with_columns(noise=np.random.default_rng(0).normal(size=len(survey)))

    held_out = fit(frame, "satisfaction", [*DRIVERS, "noise"], methods="all")
    in_sample = fit(frame, "satisfaction", [*DRIVERS, "noise"], methods=["rf_gini"], holdout=False)

    noise = held_out.tables["driver_importance"].filter(driver="noise")
    assert noise["value"].count() == 9
    assert noise["value"].abs().max() < 0.03
    # A chance coefficient of one standard error is already 4% of the nine real ones' sum.
    assert noise.filter(pl.col("method") != "std_coef")["share"].max() < 0.03
    assert column(in_sample.tables["driver_rankings"], "share")["noise"] > 0.15


def test_a_copy_of_a_driver_shares_its_importance(survey):
    frame = survey.with_columns(copy="trust")

    with pytest.warns(UserWarning, match="'trust', 'copy' are exactly collinear"):
        table = frame.ml.key_drivers("satisfaction", [*DRIVERS, "copy"])

    for method in ("lmg", "johnson", "std_coef"):
        values = column(table, method)
        assert values["trust"] == pytest.approx(values["copy"], abs=1e-12)
    assert table["lmg"].sum() == pytest.approx(0.10901, abs=1e-5)


def case_named(name):
    cases = json.loads(reference.path("drivers_partial_controls.json").read_text())
    return next(case for case in cases if case["id"] == name)


def test_partial_rows_match_lavaans_full_information_likelihood():
    case = case_named("bank_gaps")
    expected = case["expected"]

    model = fit(reference.read("bank_gaps.csv"), "Overall")

    # Far closer than the case's tolerances, which leave room for multiple imputation.
    coefs = model.tables["driver_coefficients"][1:]
    assert column(model.tables["driver_rankings"], "share") == pytest.approx(
        expected["share"], abs=1e-3
    )
    assert column(coefs, "coef") == pytest.approx(expected["coef"], abs=1e-3)
    assert column(coefs, "se") == pytest.approx(expected["se"], rel=0.02)
    for name in ("n_rows", "n_complete", "r2"):
        assert metrics(model)[name] == pytest.approx(expected[name], abs=1e-3)


def test_the_bank_survey_has_one_leader_with_and_without_gaps():
    for name in ("bank_gaps.csv", "bank_complete.csv"):
        table = reference.read(name).ml.key_drivers("Overall")

        assert table.select("driver", "ranked_by").row(0) == ("Branch", "lmg")


def test_controls_match_relaimpos_always():
    case = case_named("swiss_controls")
    params = case["params"]

    model = fit(reference.read("swiss.csv"), params["y"], params["x"], controls=params["controls"])

    table = model.tables["driver_rankings"]
    found = {
        "r2": table["r2"][0],
        "r2_decomposed": table["lmg"].sum(),
        "lmg": column(table, "lmg"),
        "last": column(table, "usefulness"),
    }
    for name, expected in case["expected"].items():
        assert found[name] == pytest.approx(expected, rel=1e-7)


@pytest.mark.filterwarnings("ignore:.*collinear")
def test_telcos_text_columns_are_drivers():
    telco = pl.read_csv(reference.path("telco.csv"), null_values=" ")

    table = telco.ml.key_drivers("Churn", methods="linear")

    assert len(table) == 19
    assert table["n_rows"][0] == 7043
    assert set(table["driver"][:2]) == {"tenure", "Contract"}
    # TotalCharges is tenure times the monthly charge, and takes some of tenure's credit.
    without = telco.drop("TotalCharges").ml.key_drivers("Churn", methods="linear")
    assert without["driver"][:2].to_list() == ["tenure", "Contract"]


def test_the_mobile_survey_needs_two_recodes():
    mobile = pl.read_csv(reference.path("mobile.csv"))
    satisfaction = [
        "Very dissatisfied",
        "Somewhat dissatisfied",
        "Neither satisfied nor dissatisfied",
    ]
    satisfaction += ["Somewhat satisfied", "Very satisfied"]
    ease = ["Very difficult", "Difficult", "Neither easy nor difficult", "Easy", "Very easy"]

    recoded = mobile.ml.recode(cs.starts_with("sat_"), scale=satisfaction).ml.recode(
        cs.starts_with("easy_"), scale=ease, missing=["Don't know"]
    )

    for frame in (mobile, recoded):
        table = frame.ml.key_drivers("recommend", methods="linear")
        assert set(table["driver"][:3]) == {"sat_value", "sat_coverage", "sat_speed"}
        assert column(table, "share")["seconds"] < 0.01
    with pytest.warns(UserWarning, match="dropped for missing answers"):
        table = recoded.ml.key_drivers(
            "recommend", cs.contains("_"), methods="linear", missing="drop"
        )
    bill = table.filter(driver="easy_bill").row(0, named=True)
    assert bill["pearson"] > 0.35
    assert bill["std_coef"] < 0
    assert bill["direction"] == 0
