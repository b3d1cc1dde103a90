"""Key drivers through each interface, and on input that deserves a warning or an error."""

import datetime
import itertools
import json
import time
from decimal import Decimal

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import RandomForestRegressor

import polars_ml as pml
from tests.driver_data import fit, synthetic, xs

ROW = pl.int_range(pl.len())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "wave", "weights": "w", "bootstrap": 20, "respondent": "person"},
        {"groups": {"most": cs.float() - cs.ends_with("0")}, "weights": "w"},
        {"at_least": 0, "logistic": True},
    ],
)
def test_the_lazy_verb_the_verb_and_the_model_agree(options):
    frame, options = synthetic(600), {"methods": "linear", **options}

    eager = frame.ml.key_drivers("y", [*xs(), "region"], **options)
    lazy = frame.lazy().ml.key_drivers("y", [*xs(), "region"], **options)

    assert lazy.collect_schema() == eager.schema
    assert_frame_equal(lazy.collect(), eager)
    assert_frame_equal(lazy.filter(rank=2).head(1).collect(), eager.filter(rank=2).head(1))
    table = fit(frame, "y", [*xs(), "region"], **options).tables["driver_rankings"]
    assert_frame_equal(table[eager.columns], eager)


# Labels, then moments. Weights add standard errors, and among so few rows the check for totals.
@pytest.mark.parametrize(("options", "passes"), [({}, 2), ({"weights": "w"}, 4)])
def test_a_streamed_fit_is_exact_though_batches_see_other_labels(monkeypatch, options, passes):
    from polars_ml.data.streaming import LazySource

    frame = synthetic(4000).sort("region", "wave", descending=True)
    frame = frame.with_columns(pl.when(~ROW.is_between(340, 510)).then(pl.col("x1") + 1e6))
    options = {"by": "wave", "groups": {"pair": ["x1", "region"]}, "missing": "drop", **options}
    expected, orders = fit(frame, "y", xs(), **options), [frame, frame.reverse()] * 2
    monkeypatch.setattr(LazySource, "batches", lambda *_: orders.pop().iter_slices(170))

    with pml.Config(memory_limit=1):
        streamed = fit(frame.lazy(), "y", xs(), **options)

    assert 4 - len(orders) == passes
    for name, table in expected.tables.items():
        assert_frame_equal(streamed.tables[name], table, rel_tol=1e-9, abs_tol=1e-12)


@pytest.mark.parametrize(
    "option", [{"bootstrap": 10}, {"logistic": True}, {"respondent": "person"}]
)
def test_options_that_cannot_stream_say_so(option):
    with pml.Config(memory_limit=1), pytest.raises(pml.LimitError, match=next(iter(option))):
        fit(synthetic().lazy(), "y", xs(), **option)


def test_drivers_may_follow_other_steps():
    frame = synthetic()[[*xs(), "y"]]

    model = frame.ml.fit(pml.Standardize(), pml.PCA(2), pml.KeyDrivers("y", methods="linear"))

    expected = frame.ml.standardize(xs()).ml.pca(2, xs()).ml.key_drivers("y", methods="linear")
    assert_frame_equal(model.tables["driver_rankings"][expected.columns], expected)


def test_options_survive_json_with_estimators_as_text():
    frame, own = synthetic(), {"forest": RandomForestRegressor(5)}
    model = fit(frame, "y", xs(), groups={"pair": cs.ends_with("1", "2")}, estimators=own)

    step = pml.KeyDrivers.from_options(json.loads(json.dumps(model.steps[0].step.options())))

    assert step.groups == {"pair": ["x1", "x2"]}
    assert step.estimators == {"forest": "RandomForestRegressor(n_estimators=5)"}
    with pytest.raises(pml.InputError, match="keeps only its text"):
        frame.ml.fit(step)


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([True, False], ["false", "true"]),
        ([10, 9], ["9", "10"]),
        (pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])), ["low", "high"]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), ["a", "b"]),
        (pl.Series(["1.5", "0.5"]).cast(pl.Decimal(3, 1)), ["0.5", "1.5"]),
        ([datetime.date(2024, 2, 1), datetime.date(2024, 1, 1)], ["2024-01-01", "2024-02-01"]),
        ([datetime.timedelta(2), datetime.timedelta(1)], ["1d", "2d"]),
    ],
)
def test_segments_are_text_in_the_order_of_their_values(values, texts):
    labels = pl.Series(values).gather(pl.Series([None, *(row % 2 for row in range(1, 400))]))

    table = (
        synthetic().with_columns(part=labels).ml.key_drivers("y", "x0", methods="lmg", by="part")
    )

    assert table["segment"].to_list() == texts
    assert table["n_rows"].sum() == 399


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": (ROW < 60).cast(int)}, {"weights": "w"}, "60 rows: a small base"),
        ({"w": 1 + 99 * (ROW < 20)}, {"weights": "w"}, "28 effective rows: a small base"),
        ({"person": ROW % 30}, {"respondent": "person"}, "30 respondents: a small base"),
        ({"wave": ROW < 40}, {"by": "wave"}, r"segment 'true' \(40 rows\): a small base"),
        ({"y": pl.when(ROW > 99).then("y")}, {}, "100 of 400 rows.*'y' is missing in 100"),
        ({"x1": pl.col("x0") + pl.col("x1") / 9}, {}, "'x0', 'x1' are highly collinear"),
    ],
)
def test_warnings_name_their_subject(change, options, message):
    with pytest.warns(pml.PolarsMLWarning, match=message):
        fit(synthetic().with_columns(**change), "y", xs(), **options)


def test_the_learned_models_need_a_few_rows():
    with pytest.warns(pml.PolarsMLWarning) as caught:
        table = synthetic(10).ml.key_drivers("y", xs(2))

    assert any("learned models need 15" in str(each.message) for each in caught)
    assert table.select("lmg", "xgboost").null_count().row(0) == (0, 2)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": pl.lit(0.1)}, {}, "target 'y' is constant"),
        ({}, {"at_least": 99}, "no usable row reaches it"),
        ({"y": pl.date(2024, 1, 1)}, {}, "target 'y' is Date, neither numbers nor classes"),
        ({"y": "wave"}, {"at_least": 3}, "`at_least` needs a numeric target"),
        ({"y": pl.lit("a")}, {}, "target 'y' is constant"),
        ({"y": pl.format("town {}", ROW)}, {}, "over 100 classes"),
        ({}, {"missing": "fill"}, "`missing` must be one of 'partial', 'drop'"),
        ({}, {"rank_by": "shap"}, "`rank_by` must be one of"),
        ({}, {"by": ["wave", "wave"]}, "several different ones"),
        ({}, {"by": ["wave", "wvae"]}, "no column 'wvae'"),
        ({}, {"controls": ["x9"]}, "`controls`: the frame has no column 'x9'"),
        ({}, {"controls": xs()}, "no drivers besides the controls"),
        ({}, {"controls": "x0", "groups": {"a": xs(2)}}, "both in group 'a' and among"),
        ({}, {"labels": {"x0": 1}}, "`labels` must give text"),
        ({}, {"labels": {"x9": "Nine"}}, "`labels` names 'x9'"),
        ({"y": pl.col("y").cast(str)}, {}, "'y' is text, but holds numbers"),
        ({"x0": pl.col("x0").cast(str)}, {}, "'x0' is text, but holds numbers"),
        ({"y": 1 / ROW}, {}, "'y' holds infinity"),
        ({"y": 1 / ROW}, {"at_least": 0.1}, "'y' holds infinity"),
        ({"x0": 1 / ROW}, {"by": "wave"}, "'x0' holds infinity"),
        ({"y": pl.col("y") * 1e200}, {}, "'y' holds values too large"),
        ({"w": -pl.col("w")}, {"weights": "w"}, "weights column 'w' holds -"),
        (
            {"y": pl.when(ROW < 5).then("y")},
            {},
            "more rows than terms, so at least 6, but 5 of 400",
        ),
        (
            {"x0": pl.lit(None, pl.Float64)},
            {"by": "wave", "missing": "drop"},
            "'x0' is missing in 400",
        ),
        ({"wave": pl.lit(None, pl.String)}, {"by": "wave"}, "'wave' is missing in 400"),
        ({"wave": pl.concat_list("wave")}, {"by": "wave"}, "`by` column 'wave' is List"),
        ({}, {"groups": {"a": ["x0", "x1"], "b": ["x1"]}}, "'a', 'b' overlap.*'x1'"),
        ({}, {"groups": {"x0": ["x1", "x2"]}}, "'x0' names both a group and a driver"),
        ({}, {"groups": {"a": ["x9"]}}, "group 'a': the frame has no column 'x9'"),
        ({}, {"groups": {"a": ["y"]}}, "both as `target` and as a feature"),
        ({}, {"groups": ["x0"]}, "`groups` must be a dict"),
        ({}, {"methods": ["lmg", "shap"]}, r"(?s)unknown method 'shap'.*'johnson'"),
        ({}, {"methods": []}, "`methods` is empty"),
        ({}, {"logistic": True}, r"(?s)two values.*at_least"),
        ({}, {"bootstrap": True}, "`bootstrap` must be a whole number"),
        ({}, {"bootstrap": 10**9}, "`bootstrap` is at most"),
        ({}, {"bootstrap": 10, "methods": ["xgboost"]}, "covers the linear methods"),
        ({}, {"at_least": "4"}, "`at_least` must be a number"),
        ({}, {"estimators": {"rf": RandomForestRegressor()}}, "'forest', 'xgboost', 'nn'"),
        ({}, {"estimators": {"nn": RandomForestRegressor()}, "logistic": True}, "classifier"),
    ],
)
def test_bad_input_is_explained(change, options, message):
    with pytest.raises(pml.InputError, match=message):
        synthetic().with_columns(**change).ml.key_drivers("y", xs(), **options)


def test_the_rules_for_a_default_choice_apply():
    with pytest.raises(pml.InputError, match="mixes z-scores"):
        synthetic().ml.standardize("x0").ml.key_drivers("y")
    with pytest.raises(pml.InputError, match="no rows"):
        synthetic().clear().ml.key_drivers("y", [*xs(), "region"], by="wave")


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((10_001, 1), {"by": "row", "methods": "linear"}, "10,001 values; the limit is 10,000"),
        ((1_001, 1), {"by": "row"}, "at most 1,000 segments"),
        ((700, 300), {"by": "row"}, "segments × terms²"),
        ((3, 2_501), {}, "2,501 terms"),
        ((400, 301), {"at_least": 0, "logistic": True}, "at most 300 terms"),
        ((2000, 100), {"at_least": 0, "logistic": True, "bootstrap": 5000}, "would need"),
        ((4000, 500), {"bootstrap": 100_000}, "100,000 resamples of 4,000 rows"),
        ((900, 360), {"groups": {f"g{j}": xs(360)[j::30] for j in range(30)}}, "exact LMG of 30"),
    ],
)
def test_work_past_a_limit_is_refused(size, options, message):
    frame = synthetic(*size).with_row_index("row")

    with pytest.raises(pml.LimitError, match=message):
        frame.ml.key_drivers("y", xs(size[1]), **options)


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("LMG", {"methods": "lmg"}),
        ("Bootstrap", {"methods": "pearson", "bootstrap": 10}),
        ("Logistic fits", {"methods": "lmg", "at_least": 0, "logistic": True}),
        ("Learned models", {"methods": "nn_permutation"}),
    ],
)
def test_long_work_shows_progress(monkeypatch, capsys, label, options):
    monkeypatch.setattr(time, "monotonic", itertools.count(step=60).__next__)  # Minutes go by.

    with pml.Config(progress=True):
        synthetic().ml.key_drivers("y", xs(), **options)

    assert label in capsys.readouterr().err


def test_a_threshold_may_be_a_decimal():
    frame = synthetic().with_columns(pl.col("y").cast(pl.Decimal(5, 1)))

    found = fit(frame, "y", xs(), at_least=Decimal("0.3"))

    expected = fit(frame.with_columns(pl.col("y") >= Decimal("0.3")), "y", xs())
    assert_frame_equal(found.tables["driver_rankings"], expected.tables["driver_rankings"])


@pytest.mark.parametrize("option", ["logistic", "holdout"])
def test_text_is_not_taken_for_true(option):
    with pytest.raises(pml.InputError, match=f"`{option}` must be True or False, got 'false'"):
        pml.KeyDrivers("y", **{option: "false"})


def test_a_third_outcome_in_rows_without_weight_is_no_fault():
    frame = synthetic().with_columns(y=(pl.col("y") > 0).cast(pl.Float64))
    unsure = frame.head(5).with_columns(y=0.5, w=0.0)

    found = fit(pl.concat([frame, unsure]), "y", xs(), weights="w", logistic=True).tables

    expected = fit(frame, "y", xs(), weights="w", logistic=True).tables
    assert_frame_equal(found["driver_rankings"], expected["driver_rankings"])


def test_segments_that_would_share_a_name_are_refused():
    frame = synthetic().with_columns(at=(ROW % 2).cast(pl.Time))

    with pytest.raises(pml.InputError, match="'at' differ by under a second"):
        fit(frame, "y", xs(), by="at")
    spelled = frame.with_columns(pl.col("at").dt.to_string("%T%.f"))
    assert "2 segments" in repr(fit(spelled, "y", xs(), by="at"))
