"""Predictions and their explanations, in Python, in SQL and from a store."""

import datetime

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from scipy.special import logit
from sklearn.linear_model import LinearRegression, LogisticRegression

import polars_ml as pml
from tests import store_fixture
from tests.driver_data import fit, synthetic, terms, xs

ROW = pl.int_range(pl.len())
DRIVERS = [*xs(), "region"]


def in_duckdb(model, frame, tmp_path):
    frame.write_parquet(tmp_path / "rows.parquet")
    with duckdb.connect() as connection:
        connection.read_parquet(str(tmp_path / "rows.parquet")).create("rows")
        return connection.execute(f"select prediction from ({model.to_sql('rows')})").fetchall()


def test_the_prediction_is_scikit_learns():
    frame = synthetic()
    x = terms(frame, DRIVERS)
    line = LinearRegression().fit(x, frame["y"], frame["w"])
    odds = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-12).fit(x, frame["y"] >= 0)

    linear = fit(frame, "y", xs(3), controls=["x3", "region"], weights="w").transform(
        frame.drop("y")
    )
    logistic = fit(frame, "y", DRIVERS, at_least=0, logistic=True).transform(frame)

    np.testing.assert_allclose(linear["prediction"], line.predict(x), atol=1e-10)
    np.testing.assert_allclose(logistic["prediction"], odds.predict_proba(x)[:, 1], atol=1e-6)
    assert logistic.columns == [*frame.columns, "prediction"]


@pytest.mark.parametrize("options", [{}, {"by": "wave"}, {"at_least": 0, "logistic": True}])
def test_contributions_add_up_and_average_zero(options):
    frame = synthetic().with_columns(pl.when(ROW % 9 > 0).then(pl.col("x0", "region")))
    model = fit(
        frame, "y", ["x0", "region"], groups={"pair": ["x1", "x2"]}, controls="x3", **options
    )

    explained = model.explain(frame)

    assert explained.columns[-3:] == ["prediction", "baseline", "contributions"]
    assert_series_equal(explained["prediction"], model.transform(frame)["prediction"])
    parts = explained["contributions"].struct.unnest()
    assert parts.columns == ["x0", "region", "pair", "x3"]
    total = logit(explained["prediction"]) if "logistic" in options else explained["prediction"]
    np.testing.assert_allclose(explained["baseline"] + parts.sum_horizontal(), total, atol=1e-9)
    np.testing.assert_allclose(parts.mean().row(0), 0, atol=1e-10)
    assert_frame_equal(model.explain(frame.lazy()).collect(), explained)
    assert model.explain(frame.clear()).schema == explained.schema


def test_a_contribution_is_the_coefficient_times_the_distance_from_the_mean():
    frame = synthetic()
    slopes = LinearRegression().fit(frame[xs()], frame["y"]).coef_

    explained = fit(frame, "y", xs()).explain(frame)

    expected = frame.select(pl.col(xs()) - pl.col(xs()).mean()).to_numpy() * slopes
    np.testing.assert_allclose(explained["contributions"].struct.unnest(), expected, atol=1e-10)
    np.testing.assert_allclose(explained["baseline"], frame["y"].mean())


def test_a_gap_or_an_unseen_level_counts_as_the_mean_and_an_unseen_segment_is_null():
    frame = synthetic()
    model = fit(frame, "y", ["x0", "region"], by="wave")
    new = pl.DataFrame(
        {
            "x0": [None, np.nan, 0.0, 0.0],
            "region": [None, "east", "west", "west"],
            "wave": ["spring", "spring", "winter", None],
        }
    )

    mean = frame.filter(wave="spring")["y"].mean()
    assert model.transform(new)["prediction"].to_list() == pytest.approx([mean, mean, None, None])
    with pytest.raises(pml.InputError, match="no column 'wave'"):
        model.transform(new.drop("wave"))


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [10, 9],
        [2**60, 2**60 + 1],
        pl.Series([0.1, 2.0], dtype=pl.Float32),
        ["it's", "a"],
        pl.Series(["b", "a"], dtype=pl.Categorical),
        pl.Series(["1.5", "0.5"]).cast(pl.Decimal(3, 1)),
        [datetime.date(2024, 2, 1), datetime.date(2024, 1, 1)],
        [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 1, 1, 12)],
        [datetime.timedelta(2), datetime.timedelta(1)],
    ],
    ids=lambda values: str(pl.Series(values).dtype),
)
def test_each_row_is_predicted_by_its_own_segments_fit(values, tmp_path):
    frame = synthetic(1000).with_columns(part=pl.Series(values).gather([0, 1] * 500))

    model = fit(frame, "y", DRIVERS, by=["part", "wave"])

    found = model.transform(frame)
    for own in found.partition_by("part", "wave"):
        x = terms(own, DRIVERS)
        expected = LinearRegression().fit(x, own["y"]).predict(x)
        np.testing.assert_allclose(own["prediction"], expected, atol=1e-9)
    if frame["part"].dtype != pl.Duration:  # Parquet gives DuckDB a plain integer.
        np.testing.assert_allclose(np.ravel(in_duckdb(model, frame, tmp_path)), found["prediction"])


@pytest.mark.parametrize("options", [{}, {"by": "wave", "logistic": True}])
def test_with_several_classes_the_likeliest_is_predicted_and_explained(options, tmp_path):
    band = pl.when(pl.col("y") > 1).then(pl.lit("high")).when(pl.col("x2") > 0).then(pl.lit("mid"))
    frame = synthetic(900).with_columns(band=band.otherwise(pl.lit("low")))
    classes = ["high", "low", "mid"]

    model = fit(frame, "band", xs(3), **options)

    found = model.explain(frame)
    each = [
        fit(frame.with_columns(y=pl.col("band") == name), "y", xs(3), **options).explain(frame)
        for name in classes
    ]
    best = np.argmax([own["prediction"] for own in each], axis=0)
    assert found["predicted_class"].to_list() == [classes[number] for number in best]
    expected = pl.concat(each)[best * 900 + np.arange(900)]
    assert_frame_equal(found.drop("predicted_class"), expected)
    np.testing.assert_allclose(np.ravel(in_duckdb(model, frame, tmp_path)), found["prediction"])


def test_raw_rows_are_explained_through_the_steps_before():
    frame = synthetic().select("y", e=pl.concat_arr("x0", "x1"), **{"*": "x2"})

    model = frame.ml.fit(pml.Standardize(), pml.KeyDrivers("y", methods="linear"))

    explained = model.explain(frame)
    assert_frame_equal(explained[frame.columns], frame)
    plain = fit(frame, "y").explain(frame)
    assert explained["contributions"].struct.fields == ["e[0]", "e[1]", "*"]
    assert_series_equal(explained["contributions"], plain["contributions"])


def test_a_store_keeps_each_rows_prediction_and_contributions(tmp_path):
    frame = synthetic().with_row_index("id").with_columns(pl.when(ROW % 9 > 0).then("x0"))
    model = fit(frame, "y", DRIVERS, by=["wave"], controls="w", labels={"x0": "Trust"}, bootstrap=9)
    store = pml.Store(tmp_path / "results.duckdb")

    store.save("csat", model, rows=frame, key="id")

    loaded = store.load("csat")
    assert_frame_equal(loaded.explain(frame), model.explain(frame))
    for name, table in model.tables.items():
        assert_frame_equal(loaded.tables[name], table)
    saved = store.sql("select id, prediction, baseline, contributions from csat order by id")
    assert_frame_equal(saved, model.explain(frame)[saved.columns])


def test_a_format_1_model_loads_and_says_what_it_cannot_do(tmp_path):
    model = pml.Store(store_fixture.unpack(1, tmp_path)).load("csat")
    frame = pl.DataFrame({"a": [1], "b": [1]})

    assert "led by 'a' 80%, 'b' 20%" in repr(model)
    assert model.steps[0].step.missing == "drop"
    for use in (model.transform, model.explain, lambda _: model.to_sql("rows")):
        with pytest.raises(pml.InputError, match="fit it again"):
            use(frame)
