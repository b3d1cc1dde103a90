"""Preparation gives one answer in every interface, and takes real tables from raw to result."""

import duckdb
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests import reference, retail
from tests.store_helpers import create_table

VERBS = [
    ("recode", {"missing": [3]}),
    ("impute", {}),
    ("impute", {"method": "mean"}),
    ("impute", {"method": 7}),
    ("clip", {"quantiles": (0.1, 0.8)}),
    ("log", {}),
    ("normalize", {}),
    ("normalize", {"to": "centered"}),
    ("standardize", {}),
]


def skewed(n=120):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.lognormal(size=n), "y": rng.poisson(4, n)})
    frame = frame.select(pl.when(pl.Series(rng.random(n) > 0.2)).then(each) for each in frame)
    return frame.with_columns(shop=pl.Series(rng.choice(list("abc"), n)))


@pytest.mark.parametrize(("verb", "options"), VERBS)
def test_lazy_verbs_and_expressions_equal_the_verb(verb, options):
    def by_verb(frame):
        return getattr(frame.ml, verb)(["x", "y"], **options)

    frame = skewed()
    expr = getattr(pl.struct("x", "y").ml, verb)(**options)
    by_shop = pl.concat(map(by_verb, frame.with_row_index().partition_by("shop"))).sort("index")

    assert_frame_equal(by_verb(frame.lazy()).collect(), by_verb(frame))
    assert_frame_equal(frame.select(expr).unnest("x"), by_verb(frame)["x", "y"])
    for rows in frame, frame.lazy():
        assert_frame_equal(
            rows.select(expr.over("shop")).unnest("x").lazy().collect(), by_shop["x", "y"]
        )


def test_expressions_on_one_column_match_polars():
    x = pl.col("x")
    frame = skewed().with_columns(ease=pl.Series(["Easy", "hard", None] * 40))
    limits = (x.quantile(share, "linear") for share in (0.01, 0.99))
    for ours, theirs in [
        (x.ml.impute().over("shop"), x.fill_null(x.median()).over("shop")),
        (x.ml.clip().over("shop"), x.clip(*limits).over("shop")),
        (x.ml.log(), x.log1p()),
        (pl.col("ease").ml.recode(scale=["Hard", "Easy"]), pl.Series("ease", [2.0, 1, None] * 40)),
    ]:
        assert_frame_equal(frame.select(ours), frame.select(theirs))


def test_a_group_without_values_stays_missing():
    frame = pl.DataFrame({"shop": list("aabb"), "x": [1.0, None, None, None]})
    with pytest.warns(pml.PolarsMLWarning, match="no values"):
        found = frame.select(pl.col("x").ml.impute().over("shop"))
    assert found["x"].to_list() == [1, 1, None, None]


def everything():
    return [
        pml.Recode("y", missing=[3]),
        pml.Impute(),
        pml.Clip(quantiles=(0, 0.9)),
        pml.Log("x"),
        pml.Encode("shop"),
        pml.Normalize(),
    ]


def test_a_streamed_fit_and_a_loaded_one_equal_that_in_memory(tmp_path):
    frame = skewed(5000)
    frame.write_parquet(tmp_path / "rows.parquet")
    expected = frame.ml.fit(*everything()).transform(frame)
    with pml.Config(memory_limit=1000):
        model = pl.scan_parquet(tmp_path / "rows.parquet").ml.fit(*everything())
    store = pml.Store(tmp_path / "store.duckdb")
    store.save("prepared", model)

    assert_frame_equal(model.transform(frame.lazy()).collect(), expected)
    assert_frame_equal(store.load("prepared").transform(frame), expected)


def test_a_fit_on_dask_equals_that_in_memory():
    distributed = pytest.importorskip("distributed")
    frame = skewed(3000)
    parts = [part.lazy() for part in frame.iter_slices(1000)]
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with distributed.Client(**options) as client:
        model = pml.fit_distributed(parts, *everything(), client=client)
    assert_frame_equal(model.transform(frame), frame.ml.fit(*everything()).transform(frame))


def test_a_long_stream_takes_quantiles_from_a_sample_and_extremes_from_all_rows():
    n = 3_000_000
    sparse = {f"once{i}": pl.when(pl.col("x") == i).then(i + 0.5) for i in range(8)}
    rows = pl.select(x=pl.int_range(n) * 1.0).lazy().with_columns(**sparse)
    with pml.Config(memory_limit=1000):
        names = ["x", *sparse]
        filled = rows.ml.fit(pml.Impute(names)).tables["imputed_values"]["value"]
        limits = rows.ml.fit(pml.Clip(names, quantiles=(0, 0.9))).tables["clip_limits"]

    assert filled[0] == pytest.approx(n / 2, rel=0.01)
    assert limits.row(0)[2:] == (0, pytest.approx(0.9 * n, rel=0.01))
    assert filled[1:].to_list() == limits["high"][1:].to_list() == [i + 0.5 for i in range(8)]


def test_transform_the_store_and_the_macro_agree_on_raw_retail_rows():
    customers = retail.customers()
    arrivals = retail.arrivals()
    model = customers.ml.fit(*retail.steps())
    connection = duckdb.connect()
    store = pml.Store(connection)
    store.save("segments", model, customers.head(100), "customer_id")

    expected = model.transform(arrivals)
    store.score("segments", arrivals)
    create_table(connection, "arrivals", arrivals)

    outputs = ["customer_id", "cluster", "cluster_distance"]
    assert expected["cluster"].null_count() == 0
    assert_frame_equal(expected[arrivals.columns], arrivals)
    for source in "segments", "segments_score('arrivals')":
        found = pl.DataFrame(connection.sql(f"select {', '.join(outputs)} from {source}"))
        assert_frame_equal(found, expected[outputs], check_row_order=False, rel_tol=1e-9)


def test_a_labelled_survey_needs_two_recodings():
    ease = ["Very difficult", "Difficult", "Neither easy nor difficult", "Easy", "Very easy"]
    satisfaction = [
        "Very dissatisfied",
        "Somewhat dissatisfied",
        "Neither satisfied nor dissatisfied",
        "Somewhat satisfied",
        "Very satisfied",
    ]
    survey = (
        pl.read_csv(reference.path("mobile.csv"))
        .ml.recode(cs.starts_with("easy_"), scale=ease, missing=["Don't know"])
        .ml.recode(cs.starts_with("sat_"), scale=satisfaction)
    )
    ranking = survey.ml.key_drivers("recommend")
    assert set(ranking["driver"].head(3)) == {"sat_value", "sat_coverage", "sat_speed"}


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_long_columns_of_labels_are_recoded_as_short_ones_are(dtype):
    answers = {"^a$": ["Low", " high", "DK", None], "b": ["HIGH"] * 4, "c": [None] * 4}
    expected = pl.DataFrame({"^a$": [1, 2, None, None], "b": [2] * 4, "c": [None] * 4})
    rows = np.arange(60_000) % 4
    frame = pl.DataFrame(answers).cast(dtype)[rows]
    scale = ["low", "high"]

    found = frame.ml.recode(list(answers), scale=scale, missing=["dk"])

    assert found.dtypes == [pl.Float64] * 3
    assert found.rows() == expected[rows].rows()
    with pytest.raises(pml.InputError, match="neither `scale` nor `missing`: 'DK'"):
        frame.ml.recode(list(answers), scale=scale)
