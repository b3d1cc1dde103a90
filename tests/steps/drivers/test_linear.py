"""The linear methods, against brute force and closed forms."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import polars_ml as pml
from tests.driver_data import (
    column,
    fit,
    metrics,
    r2,
    shapley,
    synthetic,
    terms,
    with_constants,
    xs,
)

small_base = pytest.mark.filterwarnings("ignore:.*a small base")
collinear = pytest.mark.filterwarnings("ignore:.*collinear")


@small_base
@pytest.mark.filterwarnings("ignore:.*than chance")
def test_rows_with_skipped_answers_are_left_out_on_request():
    frame = pl.DataFrame(
        {
            "a": [2, 2, 4, 4, 1, 5, None, None],
            "b": [2, 4, 2, 4, None, None, 1, 5],
            "y": [2, 3, 3, 5, 1, 5, 1, 5],
        }
    )

    with pytest.warns(pml.PolarsMLWarning, match="4 of 8 rows.*'a' is missing in 2"):
        model = fit(frame, "y", missing="drop")

    assert model.tables["driver_rankings"]["lmg"].to_list() == pytest.approx([9 / 19, 9 / 19])
    assert "4 rows used, 4 dropped" in repr(model)


@small_base
@pytest.mark.parametrize("levels", ["NSW", "SWN", "WNS"])
def test_a_categorical_driver_has_one_share_for_any_base_level(levels):
    frame = pl.DataFrame({"region": list("NNSSWW"), "x": [1, -1] * 3}).with_columns(
        pl.col("region").cast(pl.Enum(list(levels))), y=pl.col("x") + 3 * (pl.col("region") == "S")
    )

    model = fit(frame, "y", ["region", "x"])

    table = model.tables["driver_rankings"]
    for method in ("lmg", "johnson", "usefulness"):
        assert column(table, method) == pytest.approx({"region": 2 / 3, "x": 1 / 3})
    assert table["direction"].to_list() == [None, 1]
    expected = ["intercept", f"region={levels[1]}", f"region={levels[2]}", "x"]
    assert model.tables["driver_coefficients"]["term"].to_list() == expected


def test_no_linear_method_depends_on_the_base_level():
    frame = synthetic().with_columns(pl.col("x0") + (pl.col("region") == "west"))
    renamed = frame.with_columns(pl.col("region").replace("north", "z"))

    ours, other = (
        each.ml.key_drivers("y", [*xs(), "region"], methods="linear") for each in (frame, renamed)
    )

    assert_frame_equal(ours, other, rel_tol=1e-9)
    assert ours["johnson"].sum() == pytest.approx(ours["r2"][0])


@collinear
@given(
    seed=st.integers(0, 1000),
    weights=st.sampled_from([None, "w"]),
    grouped=st.booleans(),
    redundant=st.booleans(),
)
def test_lmg_and_usefulness_follow_their_definitions(seed, weights, grouped, redundant):
    frame = synthetic(150, seed=seed)
    if redundant:
        frame = frame.with_columns(x3=pl.col("x0") - 2 * pl.col("x1"))
    groups = {"pair": ["x1", "wave", "x2"]} if grouped else {}
    alone = [n for n in ["x0", "region", "x1", "x2", "x3"] if n not in groups.get("pair", [])]
    drivers, worth = {name: [name] for name in alone} | groups, partial(r2, frame, weights=weights)

    table = frame.ml.key_drivers("y", alone, methods="linear", groups=groups, weights=weights)

    every = [name for own in drivers.values() for name in own]
    lost = {d: worth(every) - worth([n for n in every if n not in drivers[d]]) for d in drivers}
    assert column(table, "lmg") == pytest.approx(shapley(drivers, worth), abs=1e-10)
    assert column(table, "usefulness") == pytest.approx(lost, abs=1e-10)
    assert table["johnson"].sum() == pytest.approx(worth(every))


def independent_blocks(n_blocks, n=1024):
    """Blocks of three correlated drivers, exactly uncorrelated with the other blocks."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n, 3 * n_blocks + 1))
    basis = np.linalg.qr(noise - noise.mean(axis=0))[0]
    x = np.hstack(
        [
            basis[:, 3 * b : 3 * b + 3] @ (np.eye(3) + rng.random((3, 3)) / 2)
            for b in range(n_blocks)
        ]
    )
    y = x @ rng.normal(size=3 * n_blocks) + 3 * basis[:, -1]
    frame = pl.DataFrame(x, schema=xs(3 * n_blocks), orient="row").with_columns(y=y)
    expected = {}
    for b in range(n_blocks):  # Then each block shares out its own R², whatever the others do.
        block = {name: [name] for name in xs(3 * n_blocks)[3 * b : 3 * b + 3]}
        expected |= shapley(block, partial(r2, frame))
    return frame, expected


@collinear
@pytest.mark.parametrize("n_blocks", [6, 10])
def test_lmg_is_exact_up_to_thirty_drivers(n_blocks):
    frame, expected = independent_blocks(n_blocks)

    table = frame.ml.key_drivers("y", methods=["lmg"])

    assert column(table, "lmg") == pytest.approx(expected, abs=1e-11)
    assert "lmg_error" not in table.columns


@collinear
def test_many_wide_drivers_are_exact_too():
    frame, _ = independent_blocks(16)
    groups = {f"g{b}": xs(48)[3 * b : 3 * b + 3 - b % 3] for b in range(16)}

    table = frame.ml.key_drivers("y", "x0", groups=groups, methods=["lmg"])

    expected = {name: r2(frame, own) for name, own in groups.items()}
    assert column(table, "lmg") == pytest.approx(expected, abs=1e-11)


@collinear
@pytest.mark.parametrize("n_blocks", [11, 67])
def test_sampled_lmg_is_within_its_reported_error(n_blocks):
    frame, expected = independent_blocks(n_blocks)

    table = frame.ml.key_drivers("y", methods=["lmg"])

    misses = (table["lmg"] - table["driver"].replace_strict(expected)) / table["lmg_error"]
    assert 0.5 < misses.std() < 2
    assert 0 < table["lmg_error"].max() < 5e-4
    assert table["lmg"].sum() == pytest.approx(table["r2"][0])


def sandwich(frame, weights, clusters):
    x, y = terms(frame, xs()), frame["y"].to_numpy()
    bread = np.linalg.inv(x.T * weights @ x)
    coefs = bread @ (x.T * weights @ y)
    scores = x * (weights * (y - x @ coefs))[:, None]
    sums = np.array([scores[clusters == each].sum(axis=0) for each in np.unique(clusters)])
    errors = np.sqrt(np.diag(bread @ sums.T @ sums @ bread) * len(sums) / (len(sums) - 1))
    return coefs, errors, 2 * stats.t.sf(abs(coefs / errors), len(sums) - 5)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("n", [400, 9000])  # The larger is summed in pieces.
def test_errors_are_clustered_by_respondent(weights, n):
    frame = synthetic(n)
    given = frame["w"].to_numpy() if weights else np.ones(len(frame))

    model = fit(frame, "y", xs(), weights=weights, respondent="person")

    found = model.tables["driver_coefficients"].select("coef", "se", "p_value").to_numpy().T
    np.testing.assert_allclose(found, sandwich(frame, given, frame["person"].to_numpy()), 1e-8)
    assert metrics(model)["n_respondents"] == frame["person"].n_unique()


def test_offsets_and_units_change_nothing_but_the_coefficients():
    frame = synthetic().with_columns((pl.col("x0", "y") * 64).round() / 64)
    moved = frame.with_columns(pl.col("x0", "y") + 1.7e9, pl.col("x1") * 1e-12, pl.col("w") * 1e9)

    ours, other = (fit(each, "y", xs(), weights="w").tables for each in (frame, moved))

    assert_frame_equal(ours["driver_importance"], other["driver_importance"], rel_tol=1e-9)
    slopes = [each["driver_coefficients"][1:].select("per_sd", "p_value") for each in (ours, other)]
    assert_frame_equal(*slopes, rel_tol=1e-5)


def test_a_constant_driver_gets_nothing_and_changes_nothing():
    frame = synthetic().with_columns(flat=0.1, same=pl.lit("a"))

    with pytest.warns(pml.PolarsMLWarning, match="'flat', 'same' is constant"):
        model = fit(frame, "y", ["flat", "same", *xs()], methods="all", bootstrap=20)

    importance, coefs = model.tables["driver_importance"], model.tables["driver_coefficients"]
    assert (
        importance.filter(pl.col("driver").is_in(["flat", "same"]))["value"].to_list() == [0] * 18
    )
    assert_frame_equal(
        coefs.drop_nulls("coef"), fit(frame, "y", xs()).tables["driver_coefficients"]
    )


def test_collinear_terms_have_no_errors_but_the_others_keep_theirs():
    frame = synthetic().with_columns(total=pl.col("x0") + pl.col("x1"))

    with pytest.warns(pml.PolarsMLWarning, match="'x0', 'x1', 'total' are exactly collinear"):
        coefs = fit(frame, "y", [*xs(), "total"]).tables["driver_coefficients"]

    plain = fit(frame, "y", xs()).tables["driver_coefficients"]
    assert_frame_equal(coefs.drop_nulls("se"), plain[[0, 3, 4]])
    assert column(coefs, "vif", "term")["total"] == np.inf


def test_each_segment_is_the_analysis_of_its_own_rows():
    frame = synthetic(900).with_columns(wave=pl.col("person") % 3 * 5)
    frame = frame.filter((pl.col("wave") != 5) | (pl.col("region") != "north"))
    analyse = partial(fit, weights="w", groups={"pair": cs.ends_with("1", "2")})

    model = analyse(frame, "y", [*xs(), "region"], by="wave")

    assert model.tables["driver_rankings"]["segment"].unique(maintain_order=True).to_list() == [
        "0",
        "5",
        "10",
    ]
    for (wave,), part in frame.group_by("wave"):
        for name, table in analyse(part, "y", [*xs(), "region"]).tables.items():
            if "segment" in table.columns and name != "driver_segments":
                ours = model.tables[name].filter(segment=str(wave)).drop("segment")
                assert_frame_equal(ours, table.drop("segment"), rel_tol=1e-8)


def test_segments_that_cannot_be_fitted_give_nulls_and_rows_without_one_are_dropped():
    row = pl.int_range(400)
    wave = pl.when(row < 3).then(1.0).when(row < 20).then(2.0).when(row < 30).then(np.nan)
    frame = synthetic().with_columns(
        wave=wave.when(row < 32).then(4.0).otherwise(3.0),
        y=pl.when(row < 20).then(1.0).when(~row.is_between(30, 31)).then("y"),
    )

    with pytest.warns(pml.PolarsMLWarning) as caught:
        model = fit(frame, "y", [*xs(), "region"], by="wave", methods="all", weights="w")

    text = "\n".join(str(each.message) for each in caught)
    assert "segment '1.0' (3 rows" in text
    assert "segment '2.0': target 'y' is constant" in text
    counts = model.tables["driver_rankings"].group_by("segment").agg(pl.col("share").count())
    assert dict(counts.rows()) == {"1.0": 0, "2.0": 0, "3.0": 5, "4.0": 0}
    assert "388 rows used, 12 dropped" in repr(model)


def test_shares_and_ranks_come_from_the_first_method_without_lmg():
    frame = synthetic().with_columns(-pl.col("x0"))

    table = frame.ml.key_drivers("y", xs(), methods=["pearson", "beta_squared"])

    assert table.columns == [
        "rank",
        "driver",
        "share",
        "direction",
        "pearson",
        "beta_squared",
        "mean",
        "r2",
        "n_rows",
        "ranked_by",
    ]
    sizes = {name: abs(np.corrcoef(frame[name], frame["y"])[0, 1]) for name in xs()}
    assert column(table, "share") == pytest.approx(
        {n: v / sum(sizes.values()) for n, v in sizes.items()}
    )
    assert table.row(0)[:2] == (1, "x0")
    assert table["direction"][0] == -1


def test_at_least_makes_a_top_box_and_keeps_gaps():
    frame = synthetic().with_columns(pl.when(pl.col("person") > 9).then(pl.col("y").round()))

    ours = frame.ml.key_drivers("y", xs(), methods="linear", at_least=1)

    boxed = frame.with_columns(pl.col("y") >= 1)
    assert_frame_equal(ours, boxed.ml.key_drivers("y", xs(), methods="linear"))


def test_a_float32_answer_reaches_the_threshold_that_it_was_written_as():
    frame = synthetic().with_columns(pl.col("y").round(1))

    single = frame.cast({"y": pl.Float32}).ml.key_drivers("y", xs(), methods="lmg", at_least=0.7)

    assert_frame_equal(single, frame.ml.key_drivers("y", xs(), methods="lmg", at_least=0.7))


def test_array_elements_are_drivers_and_odd_names_stay_text():
    frame = synthetic()
    odd = frame.select(
        pl.concat_arr("x0", "x1").alias("e"), pl.col("x2").alias("*"), **{"^y$": "y"}
    )

    table = odd.ml.key_drivers("^y$", methods="linear")

    plain = column(frame.ml.key_drivers("y", xs(3), methods="linear"), "lmg")
    expected = {"e[0]": plain["x0"], "e[1]": plain["x1"], "*": plain["x2"]}
    assert column(table, "lmg") == pytest.approx(expected)


def mcfadden(frame, names):
    y, w = frame["y"].to_numpy() >= 0.5, frame["w"].to_numpy()
    null = log_loss(y, np.full(len(y), np.average(y, weights=w)), sample_weight=w)
    if not names:
        return 0.0
    x = terms(frame, names)[:, 1:]
    model = LogisticRegression(C=1e9, solver="newton-cg", tol=1e-10).fit(x, y, sample_weight=w)
    return 1 - log_loss(y, model.predict_proba(x), sample_weight=w) / null


def test_logistic_shares_mcfaddens_r2_under_weights_groups_and_categories():
    frame, groups = synthetic(), {"pair": ["x1", "x2"]}

    table = frame.ml.key_drivers(
        "y",
        ["x0", "region"],
        methods="linear",
        groups=groups,
        weights="w",
        at_least=0.5,
        logistic=True,
    )

    drivers = {"x0": ["x0"], "region": ["region"], **groups}
    assert column(table, "lmg") == pytest.approx(
        shapley(drivers, partial(mcfadden, frame)), abs=1e-7
    )
    lost = table["r2"][0] - mcfadden(frame, ["x0", "x1", "x2"])
    assert column(table, "usefulness")["region"] == pytest.approx(lost, abs=1e-7)
    assert table["johnson"].sum() == pytest.approx(table["r2"][0])


@pytest.mark.filterwarnings("ignore:.*(is constant|than chance)")
def test_sampled_logistic_shares_agree_with_exact_ones():
    frame, constants = with_constants(synthetic(300, 11), 9)  # 2^20 subsets of 300 rows are many.
    # With a weak signal, sampling soon reaches its tolerance.
    frame = frame.with_columns(pl.col("y") + np.random.default_rng(1).normal(0, 15, 300))
    analyse = partial(frame.ml.key_drivers, "y", methods=["lmg"], at_least=0, logistic=True)
    exact = analyse(xs(11))

    sampled = analyse(xs(11) + constants).filter(pl.col("driver").is_in(xs(11)))

    assert exact["lmg_error"].max() == 0 < sampled["lmg_error"].min()
    within = 4 * sampled["lmg_error"].max()
    assert within < 0.01
    assert column(sampled, "lmg") == pytest.approx(column(exact, "lmg"), abs=within)


def test_perfect_separation_is_reported_and_still_shared_out():
    frame = synthetic().with_columns(y=pl.col("x0") > 0)

    with pytest.warns(pml.PolarsMLWarning, match="separate some outcomes of 'y'"):
        table = fit(frame, "y", xs(), logistic=True).tables["driver_rankings"]

    assert table["driver"][0] == "x0"
    assert table["lmg"].sum() == pytest.approx(1, abs=1e-6)
