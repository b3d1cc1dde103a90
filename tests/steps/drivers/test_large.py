"""Options that pass over the rows many times, on frames too large to copy."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import polars_ml as pml
from tests.driver_data import column, fit, shapley, synthetic, xs

LOGISTIC = {"at_least": 0, "logistic": True}
ROW = pl.int_range(pl.len())


@pytest.fixture
def in_small_blocks(monkeypatch):
    """Call it to have every later fit read its rows anew on each pass, 97 at a time."""

    def shrink():
        for name, value in (("_HELD_VALUES", 0), ("_BLOCK_VALUES", 0), ("_LEAST_BLOCK_ROWS", 97)):
            monkeypatch.setattr(f"polars_ml.steps.drivers.kernels.cases.{name}", value)
        monkeypatch.setattr("polars_ml.steps.drivers.all_rows.batch_rows", lambda width: 250)

    return shrink


@pytest.mark.filterwarnings("ignore:.*a small base")
@pytest.mark.parametrize("short_scales", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"bootstrap": 300},
        {"bootstrap": 300, "respondent": "person", "weights": "w", "by": "wave"},
        {"bootstrap": 20, "respondent": "few", "methods": ["lmg", "permutation"]},
        {"bootstrap": 2, "missing": "drop", **LOGISTIC},
        {
            "bootstrap": 2,
            "respondent": "person",
            "weights": "w",
            "by": "wave",
            "missing": "drop",
            **LOGISTIC,
        },
    ],
    ids=str,
)
def test_rows_read_in_blocks_give_the_results_of_rows_held(in_small_blocks, options, short_scales):
    frame = synthetic(900, 2).with_columns(
        few=(ROW // 20).clip(20), x1=pl.when(ROW % 40 > 0).then("x1")
    )
    if short_scales:
        frame = frame.with_columns(pl.col(xs(2)).round().cast(pl.Int8))
    expected = fit(frame, "y", [*xs(2), "region"], **options).tables
    in_small_blocks()

    chunks = pl.concat(frame.iter_slices(130), rechunk=False)
    found = fit(chunks, "y", [*xs(2), "region"], **options).tables
    with pml.Config(threads=1):
        alone = fit(frame, "y", [*xs(2), "region"], **options).tables

    for name in ("driver_importance", "driver_coefficients", "model_metrics"):
        assert_frame_equal(found[name], expected[name], rel_tol=1e-7, abs_tol=1e-10)
        assert_frame_equal(found[name], alone[name], check_exact=True)


@pytest.mark.filterwarnings("ignore:.*than chance")
@pytest.mark.parametrize("rare", ["nothing", "level", "outcome"])
def test_fits_that_start_from_a_part_of_the_rows_match_scikit_learn(rare):
    frame = synthetic(40_000, 2).with_columns(y=pl.col("y") > 0, flag=pl.col("region") == "west")
    if rare == "level":  # Every sixteenth row makes the part, where the flag separates.
        frame = frame.with_columns(flag=ROW < 16)
    elif rare == "outcome":
        frame = frame.with_columns(y=pl.col("y") & (ROW % 800 == 1))
    names, y = [*xs(2), "flag"], frame["y"].to_numpy()

    def worth(columns):
        x = frame[columns].to_numpy() if columns else np.zeros((len(y), 1))
        model = LogisticRegression(C=1e15, solver="newton-cg", tol=1e-12).fit(x, y)
        return 1 - log_loss(y, model.predict_proba(x)) / log_loss(y, np.full(len(y), y.mean()))

    table = fit(frame, "y", names, logistic=True).tables["driver_rankings"]

    expected = shapley({name: [name] for name in names}, worth)
    assert column(table, "lmg") == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("columns", [["*", "^a$", "pair"], ["region"]])
def test_any_kind_of_column_can_be_read_in_blocks_within_a_query(in_small_blocks, columns):
    frame = synthetic(600).with_columns(
        pl.col("x0").cast(pl.Decimal(6, 2)).alias("*"),
        (pl.col("x1") > 0).alias("^a$"),
        pair=pl.concat_arr("x2", "x3").cast(pl.Array(pl.Float32, 2)),
    )
    options = {"methods": "linear", "respondent": "person", **LOGISTIC}
    expected = frame.ml.key_drivers("y", columns, **options)
    in_small_blocks()

    found = frame.lazy().ml.key_drivers("y", columns, **options).collect()

    assert_frame_equal(found, expected, rel_tol=1e-7)


def test_a_third_outcome_is_found_in_any_batch():
    frame = synthetic(200_000).with_columns(y=ROW % 2 + (ROW >= 150_000))

    with pytest.raises(pml.InputError, match="holds 0, 1 and 2"):
        fit(frame, "y", xs(), logistic=True)


@pytest.mark.parametrize(
    "options",
    [
        {"respondent": "person"},
        {"bootstrap": 20},
        {"bootstrap": 1, **LOGISTIC},
        {"by": "part", **LOGISTIC},
    ],
    ids=str,
)
def test_many_passes_cost_less_than_a_copy_of_the_columns(options):
    frame = synthetic(400_000, 12).with_columns(part=ROW % 8)
    fit(frame.head(1000), "y", xs(12), methods="pearson", **options)  # Imports do not count.

    tracemalloc.start()
    with pml.Config(threads=2):
        fit(frame, "y", xs(12), methods="pearson", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < frame[xs(12)].estimated_size()
