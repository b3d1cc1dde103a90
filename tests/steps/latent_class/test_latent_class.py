from datetime import date
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.optimize import approx_fprime, linprog
from scipy.special import logsumexp, softmax
from sklearn.linear_model import LogisticRegression

import polars_ml as pml
from tests import reference
from tests.steps.latent_class.panels import (
    OUTPUTS,
    TASTES,
    by_class,
    fit,
    joint_logs,
    metrics,
    row_logs,
    synthetic,
)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("case", reference.cases("choice.json"))
def test_default_options_reach_the_answers_of_r(case, seed):
    params, answer = case["params"], case["expected"]
    names, frame = params["x"], reference.read(case["data"])

    model = fit(
        frame, params.get("n_classes", 1), columns=names, person=params.get("person"), seed=seed
    )

    found, shares = metrics(model), model.tables["class_shares"]
    assert found["loglik"] == pytest.approx(answer["loglik"], abs=1e-4)
    assert (found["converged"], found["n_occasions"]) == (1, answer["n_occasions"])
    for column in ("coef", "se"):
        classes = answer[column] if "shares" in answer else [answer[column]]
        wanted = np.array([[values[name] for name in names] for values in classes])
        assert by_class(model, column) == reference.close_to(wanted, case)
    if "shares" in answer:
        assert shares["share"].to_list() == reference.close_to(answer["shares"], case)
        assert shares["logit_se"].to_list()[1:] == reference.close_to(
            answer["share_logit_se"], case
        )
        assert found["bic"] == pytest.approx(answer["bic_persons"], abs=1e-3)
    else:
        assert found["loglik_equal_shares"] == pytest.approx(answer["loglik_equal_shares"])


def test_one_class_of_pairs_is_a_logistic_regression():
    frame = synthetic(sizes=(2,))
    x, first_won = frame["a", "b"].to_numpy(), frame["chosen"].to_numpy()[::2]
    peer = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-12)

    coefficients = by_class(fit(frame, 1), "coef")

    np.testing.assert_allclose(coefficients, peer.fit(x[::2] - x[1::2], first_won).coef_, rtol=1e-8)


def test_errors_match_a_numerical_hessian_of_the_full_likelihood():
    frame = synthetic(persons=60, occasions=3)

    def loglik(values):
        joint = joint_logs(frame, values[:4].reshape(2, 2), [1 - values[4], values[4]])
        return logsumexp(joint, axis=1).sum()

    model = fit(frame)

    shares = model.tables["class_shares"]
    top = np.append(by_class(model, "coef"), shares["share"][1])
    hessian = approx_fprime(top, lambda values: approx_fprime(values, loglik, 1e-5), 1e-5)
    assert metrics(model)["loglik"] == pytest.approx(loglik(top), abs=1e-9)
    assert np.abs(approx_fprime(top, loglik)).max() < 1e-4
    np.testing.assert_allclose(
        np.append(by_class(model, "se"), shares["se"][1]),
        np.sqrt(np.linalg.inv(-hessian).diagonal()),
        rtol=2e-3,
    )


def test_outputs_are_the_posterior_and_the_share_weighted_probability(panel, model):
    coefficients, summary = by_class(model, "coef"), model.tables["cluster_summary"]
    shares = summary["share"].to_numpy()
    posterior = softmax(joint_logs(panel, coefficients, shares), axis=1)

    result = panel.ml.latent_class("chosen", 2, person="person")

    assert_frame_equal(result, model.transform(panel.lazy()).collect())
    np.testing.assert_array_equal(result["cluster"], posterior.argmax(axis=1)[panel["person"]])
    np.testing.assert_allclose(
        result["cluster_probability"], posterior.max(axis=1)[panel["person"]]
    )
    np.testing.assert_allclose(
        result["choice_probability"], np.exp(row_logs(panel, coefficients)) @ shares
    )
    assert summary["n_rows"].to_list() == np.bincount(posterior.argmax(axis=1)).tolist()


@pytest.mark.parametrize(
    "forget",
    [
        lambda frame: frame.drop("chosen"),
        lambda frame: frame.drop("chosen", "person"),
        lambda frame: frame.with_columns(chosen=None),
        lambda frame: frame.with_columns(chosen=0),
    ],
)
def test_new_choice_sets_get_probabilities_but_no_class(panel, model, forget):
    result = model.transform(forget(panel))

    assert result["choice_probability"].equals(model.transform(panel)["choice_probability"])
    assert result["cluster"].null_count() == len(panel)


def test_personal_probabilities_use_only_the_other_occasions(panel):
    model, is_first = fit(panel, personal=True), pl.col("occasion") == 0
    coefficients, shares = by_class(model, "coef"), model.tables["cluster_summary"]["share"]
    posterior = softmax(joint_logs(panel.remove(is_first), coefficients, shares)[0])
    wanted = np.exp(row_logs(panel.filter(is_first), coefficients)) @ posterior

    for frame in (panel, panel.with_columns(pl.when(~is_first).then("chosen"))):
        result = model.transform(frame).filter(is_first)
        np.testing.assert_allclose(result["choice_probability"], wanted)


def test_a_list_keeps_the_lowest_bic_by_persons(panel, model):
    chosen = fit(panel, range(1, 4))

    table = chosen.tables["class_selection"]
    assert table["n_params"].to_list() == [2, 5, 8]
    assert table["is_best"].to_list() == [False, True, False]
    np.testing.assert_allclose(table["bic"], table["n_params"] * np.log(150) - 2 * table["loglik"])
    np.testing.assert_allclose(table["aic"], table["n_params"] * 2 - 2 * table["loglik"])
    assert_frame_equal(chosen.tables["class_coefficients"], model.tables["class_coefficients"])


def test_a_panel_that_is_sampled_and_cut_into_spans_ends_at_the_maximum():
    frame = synthetic(persons=20_000, occasions=3).with_columns(w=1 + pl.col("person") % 3)
    weights = (1 + np.arange(20_000) % 3) / np.mean(1 + np.arange(20_000) % 3)

    def loglik(values):
        joint = joint_logs(frame, values[:4].reshape(2, 2), [1 - values[4], values[4]])
        return logsumexp(joint, axis=1) @ weights

    model = fit(frame, weights="w", n_init=4)

    top = np.append(by_class(model, "coef"), model.tables["class_shares"]["share"][1])
    assert metrics(model)["loglik"] == pytest.approx(loglik(top), abs=1e-6)
    assert np.abs(approx_fprime(top, loglik, 1e-7)).max() < 0.02
    assert (np.abs(by_class(model, "coef") - TASTES) < 3 * by_class(model, "se")).all()


def test_classes_from_one_choice_a_person_draw_a_warning():
    frame = synthetic(persons=600, occasions=1)

    for options in ({}, {"person": None, "columns": ["a", "b"]}):
        with pytest.warns(pml.PolarsMLWarning, match="only one choice"):
            fit(frame, **options)
        fit(frame, 1, **options)


@pytest.mark.parametrize(("counts", "word"), [([1, 2], "more"), ([2, 3], "fewer")])
def test_the_end_of_the_list_draws_a_warning(panel, counts, word):
    with pytest.warns(pml.PolarsMLWarning, match=f"end of the list, so {word}.*vary smoothly"):
        fit(panel, counts)


@pytest.mark.parametrize(
    "ids",
    [
        [pl.format("p{}", "person"), pl.col("occasion").cast(pl.String).cast(pl.Categorical)],
        [-pl.col("person") / 2, pl.col("occasion") % 6],
        [(pl.duration(days="occasion") + date(2020, 1, 1)).alias("occasion")],
    ],
    ids=["text", "restarting", "dates"],
)
def test_ids_of_any_type_in_any_order(panel, model, ids):
    order = np.random.default_rng(0).permutation(len(panel))

    result = panel.with_columns(ids)[order].ml.latent_class("chosen", 2, person="person")

    assert_frame_equal(result[OUTPUTS], model.transform(panel)[order][OUTPUTS], rel_tol=1e-8)


@given(unit=st.sampled_from([1e-9, 1.0, 1e9]), offset=st.sampled_from([0.0, 1.7e9]))
def test_units_and_offsets_change_only_the_coefficient(panel, unit, offset):
    frame = panel.with_columns((pl.col("a") * 1024).round() / 1024)
    moved = frame.with_columns((pl.col("a") + offset) * 2.0 ** round(np.log2(unit)))

    before, after = fit(frame, 1), fit(moved, 1)

    factor = [2.0 ** round(np.log2(unit)), 1]
    for column in ("coef", "se"):
        np.testing.assert_allclose(by_class(after, column) * factor, by_class(before, column))
    assert_frame_equal(after.transform(moved)[OUTPUTS], before.transform(frame)[OUTPUTS])


def test_roles_may_have_any_name(panel, model):
    frame = pl.DataFrame(dict(zip(["^p$", "*", "a", "b", "^c$"], panel, strict=True)))

    result = frame.lazy().ml.latent_class("^c$", 2, occasion="*", person="^p$").collect()

    assert_frame_equal(result[OUTPUTS], model.transform(panel)[OUTPUTS])


def test_an_alternative_priced_out_of_reach_is_not_taken_for_separation():
    frame = synthetic().filter(pl.col("person") % 10 < 7)
    extra = frame.head(1).with_columns(a=1e9, chosen=False)

    found = by_class(fit(pl.concat([frame, extra]), 1), "coef")

    np.testing.assert_allclose(found, by_class(fit(frame, 1), "coef"), rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "on_chosen_row"), [("a", True), *product(["chosen", "person"], [False, True])]
)
def test_a_missing_value_drops_its_whole_occasion(panel, column, on_chosen_row):
    is_hit = pl.col("occasion") == 7
    row = panel.select(pl.arg_where(is_hit & (pl.col("chosen") == on_chosen_row)))[0, 0]
    frame = panel.with_columns(pl.when(pl.int_range(pl.len()) != row).then(column))

    model, without = fit(frame), fit(panel.remove(is_hit))

    assert_frame_equal(model.tables["class_coefficients"], without.tables["class_coefficients"])
    assert metrics(model)["n_dropped"] == len(panel.filter(is_hit))
    result = model.transform(frame)
    assert result[OUTPUTS].null_count().row(0) == (len(panel.filter(is_hit)),) * 3
    assert_frame_equal(result.remove(is_hit), without.transform(panel.remove(is_hit)))


def test_an_occasion_with_one_alternative_tells_nothing(panel, model):
    forced = panel.head(1).with_columns(occasion=pl.lit(-1, pl.Int64), chosen=True)

    other = fit(pl.concat([forced, panel]))

    assert_frame_equal(other.tables["class_coefficients"], model.tables["class_coefficients"])
    assert other.transform(forced)["choice_probability"].item() == pytest.approx(1)


def test_threads_and_chunks_change_nothing(panel, model):
    with pml.Config(threads=1):
        other = fit(pl.concat(panel.iter_slices(100), rechunk=False))

    for name, table in model.tables.items():
        assert_frame_equal(other.tables[name], table, check_exact=True)


def test_membership_is_saved_by_person(panel, model, tmp_path):
    store = pml.Store(tmp_path / "results.duckdb")
    store.save("tastes", model, rows=panel, key="person")

    saved = store.sql("select key::bigint as person, cluster from cluster_membership order by 1")

    result = model.transform(panel)
    assert saved.rows() == result["person", "cluster"].unique(maintain_order=True).rows()
    assert_frame_equal(store.load("tastes").transform(panel), result, check_exact=True)


IN_SEVEN = pl.col("occasion") == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chosen": pl.col("chosen") & ~IN_SEVEN}, "1 occasion has no chosen row.*occasion=7"),
        ({"chosen": pl.col("chosen") | IN_SEVEN}, "more than one chosen row.*occasion=7"),
        ({"chosen": pl.col("chosen") + 1}, "'chosen' holds 2"),
        ({"chosen": pl.lit("yes")}, "'chosen' is String"),
        ({"income": pl.col("person") * 0.1}, "'income' never varies within an occasion"),
        ({"c": pl.col("a") - pl.col("b") + pl.col("occasion")}, "'a', 'b', 'c' are collinear"),
        ({"leak": pl.col("chosen")}, "separation: .*'leak'"),
        ({"rare": IN_SEVEN & ~pl.col("chosen")}, "separation: 'rare' can"),
        ({"a": pl.col("a") / 0}, "'a' holds infinity"),
        ({"a": pl.when(~pl.col("chosen")).then("a")}, "every occasion misses a value"),
        ({"person": pl.lit(1)}, "only 1 person"),
    ],
)
def test_bad_input_is_named(panel, change, message):
    with pytest.raises(pml.InputError, match=message):
        fit(panel.with_columns(**change))


@given(seed=st.integers(0, 1000), occasions=st.integers(3, 9))
def test_separation_is_reported_exactly_when_a_linear_program_finds_it(seed, occasions):
    frame = synthetic(1, occasions, seed=seed)
    gaps = frame.select(
        pl.col("a", "b") - pl.col("a", "b").filter("chosen").first().over("occasion")
    ).to_numpy()
    direction = linprog(gaps.sum(axis=0), gaps, np.zeros(len(gaps)), bounds=(-1, 1))

    if direction.fun < -1e-9:
        with pytest.raises(pml.InputError, match="separation"):
            fit(frame, 1)
    else:
        assert metrics(fit(frame, 1))["converged"] == 1


@pytest.mark.parametrize(
    "options", [{"n_init": 10**9}, {"n_classes": range(1, 10**9)}, {"n_classes": range(1, 100)}]
)
def test_a_search_of_days_is_refused_at_once(panel, options):
    with pytest.raises(pml.LimitError):
        fit(panel, **options)


def test_too_many_parameters_are_refused():
    with pytest.raises(pml.LimitError, match="1,199 parameters"):
        fit(synthetic(persons=400, occasions=1), 400)


def test_a_class_that_never_strays_is_reported(panel):
    takes_top_a = pl.col("a") == pl.col("a").max().over("occasion")
    is_strict = pl.col("person") % 10 >= 7
    frame = panel.with_columns(chosen=pl.when(is_strict).then(takes_top_a).otherwise("chosen"))

    with pytest.warns(pml.PolarsMLWarning, match="'a'.* in class 1 run away"):
        model = fit(frame)

    assert metrics(model)["converged"] == 0
    assert "NOT CONVERGED" in repr(model)
    assert np.isnan(by_class(model, "se")[1, 0])
    assert np.isfinite(by_class(model, "se")[0]).all()


def test_classes_that_the_data_cannot_tell_apart_are_reported():
    # One yes-or-no answer each fixes one number, and two classes have three.
    chosen = [1, 0] * 30 + [0, 1] * 10
    frame = pl.DataFrame({"occasion": np.arange(80) // 2, "a": [1, 0] * 40, "chosen": chosen})

    with pytest.warns(pml.PolarsMLWarning, match="not identified"):
        model = fit(frame, person=None)

    assert model.tables["class_selection"]["converged"].to_list() == [False]
