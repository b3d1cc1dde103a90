"""Segments by several columns, and whether their shares differ."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import polars_ml as pml
from tests.driver_data import column, fit, synthetic, xs
from tests.steps.drivers import studies


def test_several_columns_make_a_segment_of_each_combination_that_occurs():
    frame = synthetic(1500).filter((pl.col("wave") != "spring") | (pl.col("region") != "south"))
    frame = frame.with_columns(pl.when(pl.int_range(pl.len()) > 3).then("region"))

    table = frame.ml.key_drivers("y", xs(), methods="linear", by=["wave", "region"])

    joined = frame.with_columns(both=pl.concat_str("wave", "region", separator=", "))
    assert_frame_equal(table, joined.ml.key_drivers("y", xs(), methods="linear", by="both"))
    assert table["segment"].n_unique() == 5


def test_segments_whose_names_would_coincide_are_refused():
    frame = synthetic().with_columns(
        a=pl.Series(["p, q", "p"] * 200), b=pl.Series(["r", "q, r"] * 200)
    )

    with pytest.raises(pml.InputError, match="two segments the same name"):
        fit(frame, "y", xs(), by=["a", "b"])


def test_each_pair_of_segments_has_a_difference_an_interval_and_a_holm_p_value():
    frame = synthetic(2400).with_columns(
        pl.col("y") + 2 * pl.col("x3") * (pl.col("region") == "west")
    )

    model = fit(frame, "y", xs(), by="region", bootstrap=400)

    table = model.tables["driver_differences"]
    rankings = model.tables["driver_rankings"]
    pairs = list(combinations(["north", "south", "west"], 2))
    assert table.select("segment", "other", "driver").rows() == [
        (*p, x) for p in pairs for x in xs()
    ]
    share = {(s, d): x for s, d, x in rankings.select("segment", "driver", "share").rows()}
    error = {
        (s, d): (high - low) / 3.92
        for s, d, low, high in rankings.select(
            "segment", "driver", "share_low", "share_high"
        ).rows()
    }
    errors = ((table["high"] - table["low"]) / 3.92).to_numpy()
    for row, found in zip(table.iter_rows(named=True), errors, strict=True):
        one, other = ((row[side], row["driver"]) for side in ("segment", "other"))
        assert row["difference"] == pytest.approx(share[one] - share[other])
        assert found == pytest.approx(np.hypot(error[one], error[other]), rel=0.15)
    raw = 2 * stats.norm.sf(table["difference"].abs() / errors)
    holm = np.maximum.accumulate(np.sort(raw) * np.arange(12, 0, -1)).clip(max=1)
    np.testing.assert_allclose(table["p_value"].sort(), holm, rtol=0.05, atol=1e-9)
    assert table.filter(other="south")["p_value"].min() > 0.05
    assert table.filter(other="west", driver="x3")["p_value"].max() < 0.001


def test_equal_segments_rarely_differ():
    assert studies.false_differences(180, skipped=0.2) <= 0.07


def test_a_panels_waves_are_resampled_together():
    first = synthetic(500).with_columns(person=pl.int_range(500), wave=1)
    second = first.with_columns(pl.col("y") + 0.2 * pl.col("x1"), wave=2).sample(
        fraction=1, shuffle=True, seed=0
    )
    analyse = {"by": "wave", "bootstrap": 300}

    paired, unpaired = (
        fit(pl.concat([first, second]), "y", xs(), respondent=name, **analyse).tables[
            "driver_differences"
        ]
        for name in ("person", None)
    )

    assert column(paired, "p_value")["x1"] < 0.001
    assert column(unpaired, "p_value")["x1"] > 0.05


def test_without_resamples_or_a_fit_there_is_no_difference():
    frame = synthetic().with_columns(wave=pl.when(pl.int_range(400) < 3).then(0).otherwise(1))

    with pytest.warns(pml.PolarsMLWarning, match="too small to fit"):
        table = fit(frame, "y", xs(), by="wave", bootstrap=20).tables["driver_differences"]

    assert table.select("driver", "difference", "low", "p_value").count().row(0) == (4, 0, 0, 0)
    assert fit(synthetic(), "y", xs(), by="wave").tables["driver_differences"].is_empty()


def test_segments_that_were_asked_other_drivers_are_not_tested():
    """Without x0 the others' shares are larger, though every effect is the same."""
    frame = synthetic(1500).with_columns(wave=pl.int_range(pl.len()) % 3)
    frame = frame.with_columns(pl.when(pl.col("wave") > 0).then("x0"))

    with pytest.warns(pml.PolarsMLWarning, match="only some segments were asked 'x0'"):
        table = fit(frame, "y", xs(), by="wave", bootstrap=100).tables["driver_differences"]

    tested = table.drop_nulls("p_value")
    assert tested.select("segment", "other").unique().rows() == [("1", "2")]
    assert tested["p_value"].min() > 0.05
    assert table["low"].count() == tested.height
