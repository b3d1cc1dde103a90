"""Options that pass over the rows many times, on frames too large to copy."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import polars_ml as pml
from tests.driver_data import column, fit, shapley, synthetic, with_constants, xs

LOGISTIC = {"at_least": 0, "logistic": True}
ROW = pl.int_range(pl.len())
KEYS = {"driver_importance": "driver", "driver_coefficients": "term", "model_metrics": "metric"}


@pytest.mark.filterwarnings("ignore:.*(a small base|is constant)")
@pytest.mark.parametrize(
    ("options", "short_scales"),
    [
        ({"bootstrap": 260}, False),
        ({"bootstrap": 20, "respondent": "person", "weights": "w", "by": "wave"}, True),
        ({"bootstrap": 20, "respondent": "few"}, False),
        ({"bootstrap": 2, "missing": "drop", **LOGISTIC}, False),
        (
            {
                "bootstrap": 2,
                "respondent": "person",
                "weights": "w",
                "by": "wave",
                "missing": "drop",
                **LOGISTIC,
            },
            True,
        ),
    ],
    ids=str,
)
def test_rows_read_in_blocks_give_the_results_of_rows_held(options, short_scales):
    frame = synthetic(130_000 if "by" in options else 65_000, 2).with_columns(
        few=(ROW // 2000).clip(upper_bound=20), x1=pl.when(ROW % 40 > 0).then("x1")
    )
    if short_scales:
        frame = frame.with_columns(pl.col(xs(2)).round().cast(pl.Int8))
    expected = fit(frame, "y", [*xs(2), "region"], **options).tables
    wide, controls = with_constants(frame, 12)  # Now each segment has over a million values.

    chunks = pl.concat(wide.iter_slices(13_000), rechunk=False)
    found = fit(chunks, "y", [*xs(2), "region"], controls=controls, **options).tables
    with pml.Config(threads=1):
        alone = fit(wide, "y", [*xs(2), "region"], controls=controls, **options).tables

    for name, key in KEYS.items():
        own = found[name].filter(~pl.col(key).is_in(controls))
        assert_frame_equal(own, expected[name], rel_tol=1e-7, abs_tol=1e-10)
        assert_frame_equal(found[name], alone[name], check_exact=True)


@pytest.mark.filterwarnings("ignore:.*than chance")
@pytest.mark.parametrize("rare", ["nothing", "level", "outcome"])
def test_logistic_fits_with_rare_levels_or_outcomes_match_scikit_learn(rare):
    frame = synthetic(40_000, 2).with_columns(y=pl.col("y") > 0, flag=pl.col("region") == "west")
    if rare == "level":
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


@pytest.mark.filterwarnings("ignore:.*is constant")
@pytest.mark.parametrize("columns", [["*", "^a$", "pair"], ["region"]])
def test_any_kind_of_column_can_be_read_in_blocks_within_a_query(columns):
    frame = synthetic(65_000).with_columns(
        pl.col("x0").cast(pl.Decimal(6, 2)).alias("*"),
        (pl.col("x1") > 0).alias("^a$"),
        pair=pl.concat_arr("x2", "x3").cast(pl.Array(pl.Float32, 2)),
    )
    options = {"methods": "linear", "respondent": "person", **LOGISTIC}
    expected = frame.ml.key_drivers("y", columns, **options)
    wide, controls = with_constants(frame, 14, "same")  # Over a million values.

    found = wide.lazy().ml.key_drivers("y", columns, controls=controls, **options).collect()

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
