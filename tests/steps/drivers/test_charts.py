import warnings

import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from tests.charts import (
    QUESTIONS,
    drawn,
    layers,
    overlaps,
    ratings,
    subtitle,
    texts,
)


@pytest.fixture
def factorial():
    """Uncorrelated drivers, so that each one's share is its squared effect over 14."""
    a, b, c = np.meshgrid([1, 3], [4, 6], [0, 2])
    frame = pl.DataFrame({"a": a.ravel(), "b": b.ravel(), "c": c.ravel()})
    noise = (pl.col("a") - 2) * (pl.col("b") - 5)
    return pl.concat([frame] * 15).with_columns(
        y=pl.col("a") + 3 * pl.col("b") - 2 * pl.col("c") + noise
    )


def fit_drivers(frame, columns=None, methods="linear", **options):
    return frame.ml.fit(pml.KeyDrivers("y", columns, methods=methods, **options))


def test_driver_bars_are_ranked_and_show_direction(factorial):
    chart = fit_drivers(factorial).plot.drivers()

    bars = layers(chart, "bar")[0]
    assert bars["share"].to_list() == pytest.approx([9 / 14, 4 / 14, 1 / 14])
    assert bars["effect"].to_list() == ["Raises it", "Lowers it", "Raises it"]
    assert texts(chart, "axis-label")[-3:] == ["b", "c", "a"]
    assert texts(chart, "mark") == ["64.3%", "28.6%", "7.1%"]
    assert layers(chart, "rule") == []


def test_driver_bars_take_another_method(factorial):
    plot = fit_drivers(factorial).plot

    assert texts(plot.drivers("pearson"), "mark") == ["50.0%", "33.3%", "16.7%"]
    with pytest.raises(pml.InputError, match=r"`method` must be one of.*'lmg'"):
        plot.drivers("xgboost")


def test_driver_bars_carry_the_bootstraps_intervals(factorial):
    model = fit_drivers(factorial, bootstrap=50)

    whiskers = layers(model.plot.drivers(), "rule")[0]

    columns = ["driver", "share_low", "share_high"]
    assert whiskers[columns].equals(model.tables["driver_rankings"][columns])
    assert (whiskers["share_low"] < whiskers["share_high"]).all()


@pytest.fixture
def segmented(factorial):
    """In segment 2, `a` and `b` trade places."""
    swapped = factorial.rename({"a": "b", "b": "a"})[factorial.columns]
    return pl.concat([factorial.with_columns(wave=1), swapped.with_columns(wave=2)])


def test_each_segment_has_a_panel(segmented):
    plot = fit_drivers(segmented, by="wave").plot

    first, second = (dict(bars["driver", "share"].rows()) for bars in layers(plot.drivers(), "bar"))

    assert first == pytest.approx({"b": 9 / 14, "c": 4 / 14, "a": 1 / 14})
    assert second == pytest.approx({"a": 9 / 14, "c": 4 / 14, "b": 1 / 14})
    assert len(layers(plot.driver_table(), "rect")) == 2
    assert len(layers(plot.importance_performance(), "point")) == 2


def test_one_segment_can_be_chosen_by_its_value(segmented):
    plot = fit_drivers(segmented, by="wave").plot

    assert layers(plot.drivers(segment=2), "bar")[0]["driver"].to_list() == ["a", "c", "b"]
    with pytest.raises(pml.InputError, match="'1', '2'"):
        plot.drivers(segment=3)


def test_a_segment_too_small_to_fit_is_named_but_not_drawn(segmented):
    frame = pl.concat([segmented, segmented.head(2).with_columns(wave=3)])
    with pytest.warns(pml.PolarsMLWarning):
        chart = fit_drivers(frame, by="wave").plot.drivers()

    assert len(layers(chart, "bar")) == 2
    assert "No results for: 3." in subtitle(chart)


def test_the_driver_table_shows_percentages_by_method(factorial):
    chart = fit_drivers(factorial, methods=["pearson", "lmg"]).plot.driver_table()

    assert layers(chart, "rect")[0]["label", "method", "text"].rows() == [
        ("b", "pearson", "50.0%"),
        ("b", "lmg", "64.3%"),
        ("c (−)", "pearson", "33.3%"),
        ("c (−)", "lmg", "28.6%"),
        ("a", "pearson", "16.7%"),
        ("a", "lmg", "7.1%"),
    ]
    assert "R² = 0.93, 120 rows" in subtitle(chart)


@pytest.mark.parametrize("before", [[], [pml.Standardize()]], ids=repr)
def test_the_quadrant_map_sets_shares_against_original_means(factorial, before):
    model = factorial.ml.fit(*before, pml.KeyDrivers("y", methods="linear"))

    chart = model.plot.importance_performance()

    expected = np.array([[5, 9 / 14], [1, 4 / 14], [2, 1 / 14]])
    lines = layers(chart, "rule")[0]
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(expected)
    assert (lines["x"][0], lines["y"][1]) == pytest.approx((8 / 3, 1 / 3))
    assert {"a", "b", "c"} < set(texts(chart, "mark"))


def test_a_categorical_driver_has_a_bar_but_no_place_on_the_map():
    plot = fit_drivers(ratings(["a", "b"]), ["a", "b", "region"]).plot

    assert layers(plot.drivers(), "bar")[0]["effect"][2] == "No single direction"
    assert layers(plot.importance_performance(), "point")[0]["driver"].to_list() == ["a", "b"]
    assert "1 grouped or categorical" in subtitle(plot.importance_performance())
    assert "No single direction" not in plot.importance_performance().to_json()


def test_a_standardized_array_has_its_bars(factorial):
    frame = factorial.select("y", "a", pair=pl.concat_arr("b", "c"))

    model = frame.ml.fit(pml.Standardize(["a", "pair"]), pml.KeyDrivers("y", methods="linear"))

    assert layers(model.plot.drivers(), "bar")[0]["share"].sum() == pytest.approx(1)


def test_segments_can_be_chosen_by_duration_and_from_a_series():
    frame = ratings(["a", "b"]).with_columns(age=pl.duration(days=pl.int_range(400) % 3 + 1))
    plot = fit_drivers(frame, ["a", "b"], by="age").plot

    assert "age = 2d" in subtitle(plot.drivers(segment=frame["age"][1]))
    assert [panel.title.text for panel in plot.drivers(segment=frame["age"][:2]).concat] == [
        "1d",
        "2d",
    ]


def test_thirty_long_names_stay_apart():
    plot = fit_drivers(ratings(QUESTIONS), methods=["johnson"]).plot

    written = texts(plot.importance_performance(), "mark")

    assert {str(number) for number in range(1, 31)} < set(written)
    assert overlaps(plot.importance_performance()) == []
    assert len({bar["y"] for bar in drawn(plot.drivers(), "rect") if bar["role"] == "mark"}) == 30


def test_names_that_shorten_alike_keep_their_own_bars():
    names = [f"{'a' * 50}{middle}{'z' * 50}" for middle in "123"]

    bars = layers(fit_drivers(ratings(names), names).plot.drivers(), "bar")[0]

    assert bars["label"].n_unique() == 3
    assert set(bars["driver"]) == set(names)


def test_names_that_differ_by_a_control_character_stay_apart():
    frame = ratings(["a b", "a\tb"]).with_columns(region=np.resize(["n w", "n\nw"], 400))

    tables = layers(fit_drivers(frame, methods=["lmg"], by="region").plot.driver_table(), "rect")

    assert [(cells.height, cells["label"].n_unique()) for cells in tables] == [(2, 2), (2, 2)]


def test_a_driver_without_a_clear_direction_is_grey(factorial):
    frame = factorial.with_columns(idle=(pl.col("a") - 2) * (pl.col("c") - 1))
    frame = frame.with_columns(pl.col("y") - 0.01 * pl.col("idle"))

    chart = fit_drivers(frame).plot.drivers()

    assert layers(chart, "bar")[0]["driver", "effect"].row(-1) == ("idle", "No clear direction")
    assert [bar for bar in drawn(chart, "rect") if bar["role"] == "mark"][-1]["fill"] == "#999999"


def test_long_wording_is_wrapped_and_never_cut(segmented):
    wording = {name: f"{name}: {' '.join(QUESTIONS[:3])}" for name in "ab"}
    plot = fit_drivers(segmented, by="wave", labels=wording, bootstrap=20).plot

    for chart in (plot.drivers(), plot.driver_table(), plot.driver_differences()):
        labels = [item for item in drawn(chart, "text") if item["role"] == "axis-label"]
        assert set(wording.values()) < set(texts(chart, "axis-label"))
        assert max(len(line) for item in labels for line in np.atleast_1d(item["text"])) < 70
    key = texts(plot.importance_performance(), "legend-label")
    assert any(text.endswith(wording["a"]) for text in key)
    assert f"{wording['a']} = 1" in texts(plot.contributions(segmented), "axis-label")


@pytest.mark.filterwarnings("ignore:.*a small base")
def test_respondents_are_stated_beside_the_rows(segmented):
    frame = segmented.with_columns(person=pl.int_range(240) // 3)
    plot = fit_drivers(frame, by="wave", respondent="person").plot

    assert "120 rows, 40 respondents." in subtitle(plot.drivers(segment=1))
    assert "120 rows 40 respondents" in texts(plot.drivers(), "title-subtitle")[0]


def test_the_default_bars_are_of_the_method_that_ranked(factorial):
    chart = fit_drivers(factorial, rank_by="pearson").plot.drivers()

    assert texts(chart, "mark") == ["50.0%", "33.3%", "16.7%"]
    assert "Pearson" in subtitle(chart)


def test_a_driver_that_a_segment_was_not_asked_is_marked(segmented):
    frame = segmented.with_columns(pl.when(wave=1).then("c"))
    with warnings.catch_warnings(action="ignore"):
        plot = fit_drivers(frame, by="wave", bootstrap=20).plot

    assert [bars.height for bars in layers(plot.drivers(), "bar")] == [3, 2]
    assert texts(plot.drivers(), "mark").count("no data") == 1
    assert [points.height for points in layers(plot.importance_performance(), "point")] == [3, 2]
    assert set(layers(plot.driver_differences(), "circle")[0]["driver"]) == {"a", "b"}
    assert "c (missing)" in texts(plot.contributions(frame, 200), "axis-label")


@pytest.mark.filterwarnings("ignore:.*a small base")
def test_segments_of_several_columns_are_chosen_by_a_tuple_or_by_one_value(segmented):
    frame = segmented.with_columns(area=np.tile(np.repeat(["north", "south"], [64, 56]), 2))
    plot = fit_drivers(frame, list("abc"), by=["wave", "area"]).plot

    assert plot.drivers().title.text == "Key drivers of y, by wave and area"
    assert subtitle(plot.drivers(segment=(2, "south"))).count("wave = 2, area = south:") == 1
    binary = frame.with_columns(
        y=pl.when(pl.col("y") > 15).then(pl.lit("yes")).otherwise(pl.lit("no"))
    )
    plot = fit_drivers(binary, list("abc"), by=["wave", "area"]).plot
    assert plot.drivers(segment=(2, "south")).title.text == "Key drivers of y = yes"
    assert [p.title.text for p in plot.drivers(segment="south").concat] == ["1, south", "2, south"]


def test_each_class_of_a_target_has_a_panel():
    frame = ratings(["a", "b"]).sort("y")["a", "b"]
    frame = frame.with_columns(y=np.repeat(["low", "mid", "top"], [130, 140, 130]))
    with warnings.catch_warnings(action="ignore"):
        plot = fit_drivers(frame).plot

    assert sorted(panel.title.text for panel in plot.drivers().concat) == [
        "y=low",
        "y=mid",
        "y=top",
    ]
    assert plot.drivers(segment="top").title.text == "Key drivers of y = top"
    assert plot.contributions(frame.top_k(1, by=pl.col("a") - pl.col("b"))).title.text.endswith(
        "y = top"
    )


def test_differences_mark_the_drivers_that_traded_places(segmented):
    chart = fit_drivers(segmented, by="wave", bootstrap=200).plot.driver_differences()

    marks = layers(chart, "circle")[0].sort("driver")
    assert chart.concat[0].title.text == "1"
    assert chart.concat[0].title.subtitle == "minus 2"
    assert marks["difference"].to_list() == pytest.approx([-8 / 14, 8 / 14, 0], abs=1e-9)
    assert marks["verdict"].str.starts_with("Significant").to_list() == [True, True, False]


def test_differences_can_be_narrowed_to_one_segment_or_to_some(segmented):
    frame = pl.concat([segmented, segmented.with_columns(pl.col("wave") + 2)])
    plot = fit_drivers(frame, by="wave", bootstrap=20).plot

    counts = [len(plot.driver_differences(segment=asked).concat) for asked in (None, 2, [1, 4])]

    assert counts == [6, 3, 1]


def test_of_many_pairs_the_clearest_are_drawn_though_none_is_significant(factorial):
    waves = [factorial.with_columns(wave=wave) for wave in range(6)]
    waves[-1] = waves[-1].with_columns(pl.col("y") + 0.02 * pl.col("a"))
    model = fit_drivers(pl.concat(waves, how="vertical_relaxed"), by="wave", bootstrap=20)

    panels = model.plot.driver_differences().concat

    assert model.tables["driver_differences"]["p_value"].min() == 1
    assert [panel.title.subtitle for panel in panels].count("minus 5") == 5


def test_contributions_step_from_the_mean_to_the_prediction(factorial):
    model = fit_drivers(factorial)
    scored = model.transform(factorial)  # Its first row is a = 1, b = 4, c = 0.

    chart = model.plot.contributions(scored.lazy(), 0, top=2)

    steps = layers(chart, "bar")[0]
    assert steps["label"].to_list() == ["b = 4", "c = 0", "1 other driver"]
    assert steps["contribution"].to_list() == pytest.approx([-3, 2, -1])
    assert layers(chart, "circle")[0]["end"].to_list() == pytest.approx([15, 13])
    with pytest.raises(pml.InputError, match="no row 120"):
        model.plot.contributions(factorial, 120)
