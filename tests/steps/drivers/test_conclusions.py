"""What a default call concludes: shares, directions, the ranking method, and when it warns."""

import builtins
import re
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests.driver_data import column, fit, metrics, r2, shapley, synthetic, xs
from tests.steps.drivers import studies

ROW = pl.int_range(pl.len())


def with_noise_category(seed, n=1000, levels=50):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    town = [f"town {code}" for code in rng.integers(levels, size=n)]
    return pl.DataFrame({"x": x, "town": town, "y": 0.3**0.5 * x + 0.7**0.5 * rng.normal(size=n)})


# McFadden's R² is half as large, so the same noise is twice the share.
@pytest.mark.parametrize(
    ("options", "most"), [({}, 0.03), ({"at_least": 0, "logistic": True}, 0.06)]
)
def test_a_category_of_noise_loses_what_its_levels_gain_by_chance(options, most):
    tables = [
        fit(with_noise_category(seed), "y", ["x", "town"], **options).tables["driver_importance"]
        for seed in range(12)
    ]

    town = pl.concat(tables).filter(
        pl.col("method").is_in(["lmg", "johnson", "usefulness"]), driver="town"
    )
    assert town.group_by("method").agg(pl.mean("share"))["share"].max() < most
    assert town.filter(method="lmg")["value"].mean() > 0.03  # The value stays relaimpo's.


def test_an_interval_holds_its_estimate():
    model = fit(with_noise_category(1), "y", ["x", "town"], bootstrap=200)

    table = model.tables["driver_importance"]
    for name, prefix in (("value", ""), ("share", "share_"), ("rank", "rank_")):
        assert table[name].is_between(table[f"{prefix}low"], table[f"{prefix}high"]).all()
    assert table.filter(method="lmg", driver="town")["share_low"].item() == 0


def test_a_real_category_keeps_its_share():
    shares = []
    for seed in range(12):
        frame = with_noise_category(seed)
        is_odd = pl.col("town").str.strip_prefix("town ").cast(int) % 2
        frame = frame.with_columns(pl.col("y") + 2 * 0.3**0.5 * is_odd)  # As strong as x.
        shares.append(
            column(frame.ml.key_drivers("y", ["x", "town"], methods="lmg"), "share")["town"]
        )

    assert np.mean(shares) == pytest.approx(0.5, abs=0.025)


def test_with_one_term_each_a_share_is_lmg_over_r2():
    table = synthetic().ml.key_drivers("y", [*xs(), "wave"], methods="linear")

    assert table["share"].to_list() == pytest.approx((table["lmg"] / table["r2"]).to_list())


def test_rare_levels_are_pooled():
    town = pl.when(ROW < 600).then(pl.format("city {}", ROW % 3)).otherwise(pl.format("v{}", ROW))
    frame = synthetic(900).with_columns(town=town, y=pl.col("y") + 3 * (ROW >= 600))

    with pytest.warns(pml.PolarsMLWarning, match="all but the 3 most common are pooled"):
        model = fit(frame, "y", ["x0", "town"])

    by_hand = frame.with_columns(pl.col("town").str.replace(r"v\d+", "village"))
    expected = fit(by_hand, "y", ["x0", "town"])
    assert_frame_equal(model.tables["driver_rankings"], expected.tables["driver_rankings"])
    assert model.tables["driver_coefficients"]["term"][-1] == "town=(other)"
    new = pl.DataFrame({"x0": [0.0], "town": ["nowhere"]})
    found = model.transform(new)["prediction"].item()
    assert found == pytest.approx(
        expected.transform(new.with_columns(town=pl.lit("village"))).item(0, -1)
    )


def test_a_driver_without_an_effect_rarely_points_against_its_correlation():
    assert studies.false_directions(500) <= 0.05


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"at_least": 0, "logistic": True}])
def test_a_direction_needs_a_clear_coefficient_or_a_clear_correlation_that_agrees(options):
    rng = np.random.default_rng(0)
    halo = rng.normal(size=1000)
    basis = np.linalg.qr(np.column_stack([np.ones(1000), halo, rng.normal(size=(1000, 5))]))[0]
    main, *own, error = (basis[:, 1:] * 1000**0.5).T
    frame = pl.DataFrame(
        {"main": main, "against": main + own[0], "along": main + own[1]}
        | {"suppressor": main + own[2], "noise": own[3], "w": rng.uniform(0.9, 1.1, 1000)}
    )
    effects = {"main": 2, "against": -0.01, "along": 0.05, "suppressor": -0.5, "noise": 0.01}
    frame = frame.with_columns(y=sum(pl.col(n) * b for n, b in effects.items()) + error)

    model = fit(frame, "y", list(effects), **options)

    coefs = model.tables["driver_coefficients"]
    assert column(coefs, "p_value")["against"] > 0.05 < column(coefs, "p_value")["along"]
    expected = {"main": 1, "suppressor": -1, "noise": 0}
    expected |= {name: int(column(coefs, "coef")[name] > 0) for name in ("against", "along")}
    assert column(model.tables["driver_rankings"], "direction") == expected
    verb = frame.ml.key_drivers("y", list(effects), methods="lmg", **options)
    assert column(verb, "direction") == expected


def best_in_the_middle(n=1000):
    rng = np.random.default_rng(0)
    sweet, aroma, size = rng.normal(size=(3, n))
    y = -(sweet**2) + 0.6 * aroma + 0.3 * size + 0.5 * rng.normal(size=n)
    return pl.DataFrame({"sweet": sweet, "aroma": aroma, "size": size, "y": y})


def test_a_driver_that_is_best_in_the_middle_ranks_first():
    frame = best_in_the_middle()

    with pytest.warns(pml.PolarsMLWarning, match='far better than the regression.*rank_by="lmg"'):
        model = fit(frame, "y", methods="all")

    table = model.tables["driver_rankings"]
    method = table["ranked_by"][0]
    assert table["driver"][0] == "sweet"
    best = max(("forest", "xgboost", "nn"), key=lambda name: metrics(model)[f"holdout_r2_{name}"])
    assert method == {"forest": "permutation", "xgboost": "xgboost", "nn": "nn_permutation"}[best]
    assert table["share"].equals(model.tables["driver_importance"].filter(method=method)["share"])
    assert metrics(model)["holdout_r2_linear"] == pytest.approx(metrics(model)["r2"], abs=0.04)
    assert f"ranked by {method}" in repr(model)


def test_the_ranking_stays_linear_on_request_and_under_the_bootstrap():
    analyse = partial(best_in_the_middle().ml.key_drivers, "y", methods=["lmg", "permutation"])

    asked = analyse(rank_by="lmg")
    with pytest.warns(pml.PolarsMLWarning, match="stay those of 'lmg', since the bootstrap"):
        resampled = analyse(bootstrap=20)

    for table in (asked, resampled):
        assert table.select("driver", "ranked_by").row(0) == ("aroma", "lmg")


def test_one_ranking_method_serves_all_segments():
    curved = best_in_the_middle().with_columns(part=0)
    straight = curved.head(300).with_columns(part=1, y=pl.col("aroma") + pl.col("y") / 9)

    with pytest.warns(pml.PolarsMLWarning, match="far better than the regression"):
        model = fit(pl.concat([curved, straight]), "y", methods=["lmg", "permutation"], by="part")

    leaders = model.tables["driver_rankings"].filter(rank=1).select("driver", "ranked_by")
    assert leaders.rows() == [("sweet", "permutation"), ("aroma", "permutation")]


def test_any_method_can_rank():
    table = synthetic().ml.key_drivers("y", xs(), methods="lmg", rank_by="usefulness")

    assert table["ranked_by"].unique().to_list() == ["usefulness"]
    assert table["share"].to_list() == pytest.approx(
        list(table["usefulness"] / table["usefulness"].sum())
    )


@pytest.mark.filterwarnings("ignore::polars_ml.PolarsMLWarning")
def test_linear_data_is_ranked_by_lmg():
    assert studies.ranked_by_lmg(1, sizes=((150, 8),)) == 1


@pytest.mark.parametrize("weights", [None, "w"])
def test_controls_are_always_in_the_regression_and_get_no_share(weights):
    frame = synthetic().with_columns(pl.col("x0") + (pl.col("region") == "south"))
    controls = ["x3", "region"]
    drivers = {"x0": ["x0"], "pair": ["x1", "x2"]}

    def worth(names):
        return r2(frame, names + controls, weights)

    model = fit(frame, "y", "x0", groups={"pair": ["x1", "x2"]}, controls=controls, weights=weights)

    table = model.tables["driver_rankings"]
    assert column(table, "lmg") == pytest.approx(shapley(drivers, worth))
    assert column(table, "usefulness")["x0"] == pytest.approx(worth(xs(3)) - worth(["x1", "x2"]))
    assert table["r2"][0] == pytest.approx(worth(xs(3)))
    assert table["johnson"].sum() == pytest.approx(worth(xs(3)) - worth([]))
    assert table["share"].sum() == pytest.approx(1)
    coefs = model.tables["driver_coefficients"].filter(pl.col("driver").is_null())
    assert coefs["term"].to_list() == ["intercept", "x3", "region=south", "region=west"]


@pytest.mark.parametrize("options", [{"bootstrap": 50}, {"at_least": 0, "logistic": True}])
def test_a_control_takes_the_credit_of_a_driver_that_only_follows_it(options):
    rng = np.random.default_rng(0)
    age, price, noise = rng.normal(size=(3, 1500))
    frame = pl.DataFrame({"age": age, "tenure": age + rng.normal(size=1500), "price": price})
    frame = frame.with_columns(y=2 * age + price + noise)
    options = {"methods": ["lmg", "johnson", "permutation"], **options}

    plain = fit(frame, "y", ["tenure", "price"], **options)
    model = fit(frame, "y", controls=cs.by_name("age"), **options)

    assert plain.tables["driver_rankings"]["driver"][0] == "tenure"
    table = model.tables["driver_importance"]
    assert set(table["driver"]) == {"tenure", "price"}
    tenure = table.filter(driver="tenure")
    assert tenure[:2].select("share", "share_high").max_horizontal().max() < 0.03
    assert column(tenure, "share", "method")["permutation"] < 0.15
    rankings = model.tables["driver_rankings"]
    assert rankings["lmg"].sum() == pytest.approx(rankings["johnson"].sum())


def test_two_text_values_are_0_and_1():
    frame = synthetic().with_columns(
        y=pl.when(pl.col("y") > 0).then(pl.lit("Yes")).otherwise(pl.lit("No"))
    )
    frame = frame.with_columns(pl.when(ROW > 4).then("y"))

    table = frame.ml.key_drivers("y", xs(), methods="linear")

    flags = frame.with_columns(pl.col("y") == "Yes")
    assert_frame_equal(table, flags.ml.key_drivers("y", xs(), methods="linear"))
    assert "y=Yes counts as 1" in repr(fit(frame, "y", xs()))
    assert "y=No counts as 1" in repr(fit(frame.cast({"y": pl.Enum(["Yes", "No"])}), "y", xs()))
    lazy = frame.lazy().ml.key_drivers("y", xs(), methods="linear")
    assert lazy.collect_schema() == lazy.collect().schema
    assert_frame_equal(lazy.drop("segment").collect(), table)


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("by", [None, "wave"])
def test_each_cluster_is_analysed_against_the_rest(k, by):
    frame = synthetic(1200).ml.kmeans(k, xs())

    model = fit(frame, "cluster", xs(), by=by)

    table = model.tables["driver_rankings"]
    for cluster in range(k):
        name = f"cluster={cluster}"
        own = table.filter(pl.col("segment").str.ends_with(name))
        flags = frame.with_columns(y=pl.col("cluster") == cluster)
        expected = fit(flags, "y", xs(), by=by).tables["driver_rankings"]
        assert_frame_equal(own.drop("segment"), expected.drop("segment"))
        assert own["segment"][0] == (name if by is None else f"autumn, {name}")
    assert "1,200 rows used, 0 dropped" in repr(model)


def test_text_columns_of_few_levels_are_default_drivers():
    frame = synthetic().select("x0", "y", "region", pl.col("wave").cast(pl.Categorical))
    frame = frame.with_columns(name=pl.format("person {}", ROW))

    table = frame.ml.key_drivers("y", methods="linear")

    assert_frame_equal(table, frame.ml.key_drivers("y", ["x0", "region", "wave"], methods="linear"))


def test_labels_give_the_wording():
    labels = {"x0": "Staff are friendly", "pair": "Speed", "w": "Not a driver"}

    model = fit(synthetic(), "y", xs(2), groups={"pair": ["x2", "x3"]}, labels=labels)

    expected = {"x0": "Staff are friendly", "x1": "x1", "pair": "Speed"}
    for name in ("driver_rankings", "driver_importance"):
        assert column(model.tables[name], "label") == expected


@pytest.mark.parametrize(
    ("copy", "options"),
    [
        (pl.col("y") * 10, {}),
        (pl.when(ROW % 5 > 0).then(3 - pl.col("y")), {"by": "wave"}),
        (pl.col("y") * 10, {"at_least": 1}),
    ],
)
def test_a_copy_of_the_target_in_the_default_choice_is_refused(copy, options):
    clean = synthetic(800).select(*xs(), "y", "wave")
    frame = clean.with_columns(score=copy)

    with pytest.raises(pml.InputError, match="'score' is a copy of the target 'y'") as caught:
        fit(frame, "y", **options)

    mended = eval(re.search(r"`(frame\..*?)`", str(caught.value))[1], {"frame": frame})
    assert_frame_equal(mended, clean)
    assert (
        fit(frame, "y", ["x0", "score"], **options).tables["driver_rankings"]["driver"][0]
        == "score"
    )
    with pml.Config(strict=False), pytest.warns(pml.PolarsMLWarning, match="is a copy"):
        fit(frame, "y", **options)


def test_a_copy_of_a_text_target_is_refused():
    frame = synthetic().select("x0", y="region", code=pl.col("region").str.slice(0, 1))

    with pytest.raises(pml.InputError, match="'code' is a copy of the target 'y'"):
        fit(frame, "y")


def ratings():
    return synthetic(600).select((pl.col(*xs(), "y") * 0.7 + 3).round().clip(1, 5).cast(int))


@pytest.mark.parametrize(("name", "options"), [("x0", {}), ("y", {}), ("y", {"at_least": 4})])
def test_a_code_for_no_answer_is_refused_and_its_hint_mends_it(name, options):
    frame = ratings().with_columns(pl.when(ROW % 50 == 7).then(99).otherwise(name).alias(name))

    with pytest.raises(pml.InputError, match=f"'{name}' is a scale from 1 to 5, but") as caught:
        fit(frame, "y", **options)

    mended = eval(re.search(r"`(frame\..*?)`", str(caught.value))[1], {"frame": frame})
    assert fit(mended, "y", **options).tables["driver_rankings"]["driver"][0] == "x0"


def test_a_totals_row_and_a_key_are_refused():
    with pytest.raises(pml.InputError, match="row of totals"):
        fit(pl.concat([ratings(), ratings().sum()]), "y")
    with pytest.raises(pml.InputError, match="'serial' looks like a key"):
        fit(ratings().with_columns(serial=ROW + 1000), "y")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": "w"}, "little more of 'y' than chance would"),
        ({"y": pl.col("y").rank() <= 4}, "4 events in 3,000 rows: too few events"),
        ({"person_id": "person"}, "'person_id' repeats.*`respondent='person_id'`"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_shares_and_errors_that_cannot_be_trusted_get_a_warning(change, message, lazy):
    frame = synthetic(3000).with_columns(**change)

    with pml.Config(memory_limit=1), pytest.warns(pml.PolarsMLWarning, match=message):
        fit(frame.lazy() if lazy else frame, "y", xs())


def test_a_key_that_repeats_only_across_segments_is_no_cause_for_a_warning():
    frame = synthetic().with_columns(person_id=ROW // 2, wave=ROW % 2)

    assert metrics(fit(frame, "y", xs(), by="wave"), "0")["n_rows"] == 200


@pytest.mark.parametrize("options", [{"weights": "w"}, {"respondent": "person"}])
@pytest.mark.parametrize(("rare", "unknown"), [("zone", ["region=zone"]), ("a", None)])
def test_a_sandwich_gives_no_error_to_a_level_of_one_row(options, rare, unknown):
    frame = synthetic().with_columns(pl.when(ROW > 0).then("region").otherwise(pl.lit(rare)))

    coefs = fit(frame, "y", ["x0", "region"], **options).tables["driver_coefficients"]

    # Where the rare level is the base, all the others are measured from its one row.
    expected = unknown or coefs.filter(pl.col("term") != "x0")["term"].to_list()
    assert (
        coefs.filter(pl.col("se").is_null(), pl.col("p_value").is_null())["term"].to_list()
        == expected
    )


@pytest.mark.parametrize(
    "error", [ValueError("XGBoost Library could not be loaded.\nLikely"), OSError()]
)
def test_without_xgboosts_library_the_other_methods_go_on(monkeypatch, error):
    real = builtins.__import__

    def failing(name, *arguments, **options):
        if name == "xgboost":
            raise error
        return real(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", failing)
    frame = synthetic(1000)

    with pytest.warns(pml.PolarsMLWarning, match="'xgboost' is null.*brew install libomp"):
        table = frame.ml.key_drivers("y", xs())

    assert [name for name in table.columns if table[name].has_nulls()] == ["xgboost"]
    with pytest.raises(pml.PolarsMLError, match=r"(?s)cannot be loaded.*brew install libomp"):
        frame.ml.key_drivers("y", xs(), methods=["lmg", "xgboost"])
