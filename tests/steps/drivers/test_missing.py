"""Rows with skipped answers."""

from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests.driver_data import column, fit, metrics, synthetic, terms, xs
from tests.steps.drivers import studies

ROW = pl.int_range(pl.len())


def with_gaps(frame, names, share=0.2, seed=0):
    rng = np.random.default_rng(seed)
    return frame.with_columns(
        pl.when(pl.Series(rng.random(len(frame)) > share)).then(name) for name in names
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_one_incomplete_driver_gives_the_closed_form_of_maximum_likelihood(weights):
    # Anderson (1957): regress it on the complete columns, whose moments come from all rows.
    frame = synthetic(3000).with_columns(pl.when(pl.col("y") < 1).then("x0"))
    w = frame["w"].to_numpy() if weights else np.ones(len(frame))
    others = np.delete(terms(frame, ["x1", "region", "y"]), 2, axis=1)
    x0 = frame["x0"].to_numpy()
    given = ~np.isnan(x0)
    root = np.sqrt(w[given])
    slopes, squares, *_ = np.linalg.lstsq(others[given] * root[:, None], x0[given] * root)
    every = np.column_stack([others @ slopes, others])
    moments = every.T * w @ every / w.sum()
    moments[0, 0] += squares[0] / w[given].sum()
    coefs = np.linalg.solve(moments[:-1, :-1], moments[:-1, -1])

    model = fit(frame, "y", ["x0", "x1", "region"], weights=weights)

    found = model.tables["driver_coefficients"]["coef"].to_numpy()
    np.testing.assert_allclose(found, coefs[[1, 0, 2, 3, 4]], atol=5e-4)
    assert metrics(model)["n_rows"] == 3000
    assert metrics(model)["n_complete"] == given.sum()


@pytest.mark.parametrize("design", studies.DESIGNS)
def test_intervals_cover_the_truth_with_a_fifth_skipped(design):
    coefficients, shares = studies.coverage(100, design, bootstrap=100)

    assert 0.9 <= coefficients <= 0.98
    assert 0.88 <= shares <= 0.98


@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_logistic_errors_allow_for_the_gaps(options):
    assert 0.9 <= studies.logistic_coverage(50, **options)[0] <= 0.98


def test_logistic_resamples_allow_for_the_gaps():
    frame = studies.survey(0, 1500, studies.SLOPES[:3], skipped=0)

    def widths(frame):
        model = fit(frame, "y", methods="lmg", at_least=0, logistic=True, bootstrap=100)
        table = model.tables["driver_importance"].sort("driver")
        return (table["high"] - table["low"]).sum()

    assert 1.15 < widths(with_gaps(frame, xs(3), 0.4)) / widths(frame) < 2


def test_a_thousand_people_who_skip_a_fifth_of_fifteen_questions_give_the_true_shares():
    leads, error = studies.fifteen_questions(20)

    assert leads >= 0.85
    assert error < 0.016


def test_errors_of_many_drivers_allow_for_the_gaps():
    # Of independent drivers with slight effects, each coefficient rests on its own answers.
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(4000, 45)), schema=xs(45))
    frame = frame.with_columns(y=pl.sum_horizontal(xs(45)) / 30 + rng.normal(size=4000))

    whole, gappy = (
        fit(each, "y", methods="pearson") for each in (frame, with_gaps(frame, xs(9), 0.5))
    )

    ratios = gappy.tables["driver_coefficients"]["se"] / whole.tables["driver_coefficients"]["se"]
    np.testing.assert_allclose(ratios[1:], [2**0.5] * 9 + [1] * 36, rtol=0.06)


def test_the_mean_is_that_of_all_who_answered():
    frame = with_gaps(synthetic(), xs()).with_columns(pl.when(pl.col("y") > -2).then("y"))

    table = fit(frame, "y", xs(), by="wave", weights="w").tables["driver_rankings"]

    for wave, name, mean in table.select("segment", "driver", "mean").rows():
        own = frame.filter(wave=wave).drop_nulls(name)
        assert mean == pytest.approx(np.average(own[name], weights=own["w"]))


def test_a_row_needs_the_target_and_one_answer():
    frame = synthetic().with_columns(pl.when(ROW >= 10).then(pl.col(xs())))
    frame = frame.with_columns(pl.when(~ROW.is_between(20, 24)).then("y"))

    model = fit(frame, "y", xs())

    assert "385 rows used, 15 dropped" in repr(model)
    expected = fit(frame.drop_nulls(), "y", xs()).tables["driver_importance"]
    assert_frame_equal(model.tables["driver_importance"], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"methods": ["lmg", "johnson", "permutation"]},
        {"bootstrap": 30, "weights": "w", "respondent": "person"},
        {"at_least": 0, "logistic": True, "bootstrap": 3},
    ],
    ids=str,
)
def test_a_driver_that_a_segment_was_never_asked_is_null_there(options):
    is_asked = pl.col("wave") == "autumn"
    frame = synthetic(600).with_columns(pl.when(is_asked).then(pl.col("x1", "region")))

    untested = pytest.warns(pml.PolarsMLWarning, match="only some segments were asked")
    with untested if "bootstrap" in options else nullcontext():
        model = fit(frame, "y", ["x0", "x1", "x2", "region"], by="wave", **options)

    table = model.tables["driver_rankings"]
    spring = table.filter(segment="spring")
    assert spring["rank"].to_list() == [1, 2, None, None]
    unasked = spring.tail(2).drop("segment", "driver", "r2", "n_rows", "n_respondents", "ranked_by")
    assert unasked.drop("step").count().sum_horizontal().item() == 0
    assert table.filter(segment="autumn")["share"].count() == 4
    alone = fit(frame.filter(~is_asked), "y", ["x0", "x2"], **options).tables["driver_rankings"]
    assert spring["lmg"][:2].to_list() == pytest.approx(alone["lmg"].to_list())


def test_a_driver_with_a_handful_of_answers_does_not_seem_to_explain_everything():
    frame = synthetic().with_columns(refund=pl.when(ROW < 5).then(pl.col("w")))

    with pytest.warns(pml.PolarsMLWarning, match="'refund' has too few answers"):
        table = frame.ml.key_drivers("y", [*xs(), "refund"], methods="lmg")

    assert_frame_equal(table[:4], frame.ml.key_drivers("y", xs(), methods="lmg"))
    with pytest.warns(pml.PolarsMLWarning, match="20 rows: few rows answer 'refund'"):
        fit(frame.with_columns(refund=pl.when(ROW < 20).then("w")), "y", [*xs(), "refund"])


def test_drivers_that_are_never_answered_together_are_refused():
    is_spring = pl.col("wave") == "spring"
    frame = synthetic(900).with_columns(
        pl.when(is_spring).then("x0"), pl.when(~is_spring).then("x2")
    )

    with pytest.raises(pml.InputError, match="'x0' and 'x2' are never answered together"):
        fit(frame, "y", xs())

    assert fit(frame, "y", xs(), by="wave").tables["driver_rankings"]["share"].count() == 6
    both = pl.concat([frame.with_columns(part=0), synthetic().with_columns(part=1)])
    with pytest.warns(pml.PolarsMLWarning, match="segment '0': drivers 'x0' and 'x2' are never"):
        table = both.ml.key_drivers("y", xs(), methods="lmg", by="part")
    assert table["share"].is_null().equals(table["segment"] == "0")


def test_drivers_need_only_be_answered_in_pairs():
    frame = studies.survey(0, 6000, studies.SLOPES[:3], skipped=0)
    split = frame.with_columns(pl.when(j != ROW % 3).then(f"x{j}") for j in range(3))

    found, expected = (
        column(fit(x, "y").tables["driver_rankings"], "share") for x in (split, frame)
    )

    assert found == pytest.approx(expected, abs=0.03)


def test_null_is_a_level():
    rng = np.random.default_rng(0)
    plan = pl.Series(rng.choice(["basic", "plus", ""], 1000, p=[0.45, 0.4, 0.15])).replace("", None)
    frame = pl.DataFrame({"plan": plan, "y": 4 * plan.is_null().cast(int) + rng.normal(size=1000)})

    model = fit(frame, "y")
    with pytest.warns(pml.PolarsMLWarning) as caught:
        dropped = fit(frame, "y", missing="drop")

    assert metrics(model)["r2"] == pytest.approx(0.67, abs=0.04)
    assert model.tables["driver_coefficients"]["term"][-1] == "plan=(missing)"
    assert metrics(dropped)["r2"] < 0.01
    assert f"'plan' is missing in {plan.null_count()}" in str(caught[0].message)


def test_dropping_most_rows_on_request_is_not_refused():
    frame = with_gaps(synthetic(1000), xs(), 0.3)

    with pytest.warns(pml.PolarsMLWarning, match='dropped for missing answers.*missing="partial"'):
        model = fit(frame, "y", xs(), missing="drop")

    assert metrics(model)["n_rows"] == len(frame.drop_nulls()) < 500


def test_held_out_scores_never_see_a_gap_filled_from_the_target():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 2000))
    frame = pl.DataFrame({"a": x[0], "b": x[1], "y": x[0] + 0.3 * rng.normal(size=2000)})

    model = fit(with_gaps(frame, ["a"], 0.5), "y", methods=["lmg", "xgboost"])

    assert metrics(model)["r2"] == pytest.approx(1 / 1.09, abs=0.02)
    # Half of the rows can be predicted. A fill from the target would predict them all.
    assert metrics(model)["holdout_r2_xgboost"] == pytest.approx(0.5 / 1.09, abs=0.06)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "by": "wave"}])
def test_gaps_stream(options):
    frame = with_gaps(synthetic(140_000, 3), [*xs(2), "region"]).with_columns(pl.col("x0") + 1e6)
    options = {"groups": {"pair": ["x1", "x2"]}, **options}
    expected = fit(frame, "y", ["x0", "region"], **options).tables

    with pml.Config(memory_limit=1):
        found = fit(frame.reverse().lazy(), "y", ["x0", "region"], **options).tables

    assert_frame_equal(found["driver_importance"], expected["driver_importance"], abs_tol=1e-7)
    # What the gaps cost is measured on a sample, which the order of the rows changes.
    ours, theirs = (each["driver_coefficients"].drop("p_value") for each in (found, expected))
    assert_frame_equal(ours, theirs, rel_tol=0.04)


def test_nan_is_a_gap_and_a_copied_driver_does_no_harm():
    frame = with_gaps(synthetic(), xs()).with_columns(copy="x0")

    with pytest.warns(pml.PolarsMLWarning, match="'x0', 'copy' are (highly|exactly) collinear"):
        table = fit(frame.fill_null(np.nan), "y", [*xs(), "copy"]).tables["driver_rankings"]

    assert column(table, "lmg")["x0"] == pytest.approx(column(table, "lmg")["copy"])
    assert table["r2"][0] == pytest.approx(metrics(fit(frame, "y", xs()))["r2"], abs=1e-3)


def test_too_many_incomplete_drivers_are_refused():
    with pytest.raises(pml.LimitError, match="301 drivers have gaps"):
        fit(with_gaps(synthetic(2000, 301), xs(301), 0.01), "y", xs(301))
