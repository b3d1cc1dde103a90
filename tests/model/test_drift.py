"""The drift table: its figures by hand, and its alarms by simulation."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import ks_2samp

import polars_ml as pml
from benchmarks.synthetic import frame_of
from tests import store_fixture

pytestmark = pytest.mark.filterwarnings("ignore:.*extreme values of")

MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
CHAIN = [pml.Standardize(MEASURES), pml.PCA(2), pml.KMeans(3)]


def drifted(table):
    return set(table.filter("drifted").select("metric", "feature").iter_rows())


def without_baseline(model):
    """The model as a format 1 store gives it back."""
    return pml.Model(
        [
            type(fitted)(
                fitted.step,
                {n: t.clear() if n.startswith("input_") else t for n, t in fitted.tables.items()},
            )
            for fitted in model.steps
        ]
    )


def test_training_rows_have_not_drifted(penguins):
    table = penguins.ml.fit(*CHAIN).drift(penguins)

    assert table["metric"].value_counts().sort("metric").rows() == [
        ("distribution", 4), ("mean", 4), ("mean_distance", 1), ("missing_share", 4),
        ("share", 3), ("std", 4),
    ]  # fmt: skip
    np.testing.assert_allclose(table["shift"], 0, atol=1e-9)
    assert drifted(table) == set()


@pytest.mark.parametrize("lazy", [False, True])
def test_drift_by_hand(lazy):
    model = pl.DataFrame({"x": [0.0, 2, 4, 100, 102] * 40}).ml.fit(pml.KMeans(2))
    new = pl.DataFrame({"x": [5.0, 104, 104, 107, None] * 40})
    std = np.std([0, 2, 4, 100, 102] * 40, ddof=1)

    table = model.drift(new.lazy() if lazy else new).filter(pl.col("metric") != "std")

    metrics = ["mean", "missing_share", "distribution", "share", "share", "mean_distance"]
    assert table["metric"].to_list() == metrics
    assert table["current"].to_list() == pytest.approx([80, 0.2, 0.25, 0.25, 0.75, 3.75])
    shifts = [(80 - 41.6) / std, 0.2, -0.75, -0.35, 0.35, 3.75 / 1.2 - 1]
    assert table["shift"].to_list() == pytest.approx(shifts)
    assert table["quantile"].drop_nulls().to_list() == [102]
    assert table["drifted"].all()


@pytest.mark.parametrize("seed", range(5))
def test_the_gap_is_kolmogorovs_to_within_the_quantiles_spacing(seed):
    rng = np.random.default_rng(seed)
    before = rng.lognormal(size=900).round(seed % 3)
    after = rng.gamma(1 + seed, size=700).round(seed % 3)
    model = pl.DataFrame({"x": before}).ml.fit(pml.Standardize())

    gap = abs(model.drift(pl.DataFrame({"x": after})).filter(metric="distribution")["shift"].item())

    assert -1e-12 <= ks_2samp(before, after).statistic - gap <= 0.05
    quantiles = np.quantile(before, np.arange(1, 20) / 20 - 1e-9, method="inverted_cdf")
    assert model.tables["input_quantiles"]["value"].to_list() == quantiles.tolist()


def test_ties_survive_a_cast_to_float32():
    frame = pl.DataFrame({"price": [0.1, 0.7, 19.99] * 500})

    table = frame.ml.fit(pml.Standardize()).drift(frame.cast(pl.Float32))

    assert table.filter(metric="distribution")["shift"].item() == 0


def test_levels_gaps_and_new_levels_by_hand():
    model = pl.DataFrame({"plan": ["a", "b", "b", "b"] * 100}).ml.fit(pml.KMeans(2, "plan"))

    table = model.drift(pl.DataFrame({"plan": ["a", "b", "b", "new", None] * 80}))

    assert table.filter(feature="plan")[
        "metric", "level", "training", "current", "drifted"
    ].rows() == [
        ("missing_share", None, 0, 0.2, True),
        ("level_share", "a", 0.25, 0.25, False),
        ("level_share", "b", 0.75, 0.5, True),
        ("level_share", "(other)", 0, 0.25, True),
    ]


def test_a_driver_model_of_categories_is_compared(penguins):
    model = penguins.ml.fit(pml.KeyDrivers("body_mass_g", "species", methods="linear"))

    assert drifted(model.drift(penguins.filter(island="Dream"))) == {("level_share", "species")}
    with pytest.raises(pml.InputError, match="only categories"):
        without_baseline(model).drift(penguins)


def test_inputs_are_compared_before_they_are_imputed_but_after_they_are_recoded():
    scale = ["low", "mid", "high"]
    frame = pl.DataFrame({"rating": scale * 100, "spend": np.linspace(0, 99, 300)})
    model = frame.ml.fit(pml.Recode("rating", scale=scale), pml.Impute(), pml.Log("spend"))

    table = model.drift(frame.with_columns(spend=pl.when(pl.col("rating") != "low").then("spend")))

    assert table.filter(metric="mean")["training"].to_list() == pytest.approx([2, 49.5])
    assert drifted(table) == {("missing_share", "spend")}


def test_a_blank_column_is_a_gap_and_no_rows_are_an_error(penguins):
    model = penguins.ml.fit(*CHAIN)

    blank = penguins.with_columns(body_mass_g=pl.lit(None, pl.String))

    assert drifted(model.drift(blank)) == {("missing_share", "body_mass_g")}
    assert drifted(model.drift(penguins.head(1))) == set()
    with pytest.raises(pml.TooFewRowsError):
        model.drift(penguins.clear())
    with pytest.raises(pml.InputError, match="no column 'body_mass_g'"):
        model.drift(penguins.drop("body_mass_g"))


def test_raw_rows_given_to_a_model_of_z_scores_stand_out(penguins):
    raw = penguins.select(MEASURES)

    table = raw.ml.standardize().ml.fit(pml.PCA(2), pml.KMeans(3)).drift(raw)

    assert drifted(table) >= {*(("mean", name) for name in raw.columns), ("mean_distance", None)}


def test_a_small_sample_of_the_same_rows_is_not_marked(penguins):
    assert drifted(penguins.ml.fit(*CHAIN).drift(penguins.sample(15, seed=0))) == set()


@pytest.mark.parametrize("before", [[], [pml.Standardize(cs.ends_with("_mm"))]])
def test_each_step_is_compared_with_rows_weighted_as_its_own(penguins, before):
    frame = penguins.with_columns(w=pl.col("body_mass_g") ** 3)
    model = frame.ml.fit(*before, pml.KMeans(3, cs.ends_with("_mm"), weights="w"))

    np.testing.assert_allclose(model.drift(frame)["shift"], 0, atol=1e-9)
    with pytest.warns(pml.PolarsMLWarning, match="weights 'w', which the frame lacks"):
        model.drift(penguins)


@pytest.mark.filterwarnings("ignore:.*(gaps|miss)")
@pytest.mark.parametrize(
    "step",
    [
        pml.KMeans(3),
        pml.Mixture(2),
        pml.PCA(1),
        pml.KeyDrivers("y", methods="linear"),
        pml.KNN("y", 3),
    ],
)
def test_training_rows_with_a_routed_question_have_not_drifted(step):
    rng = np.random.default_rng(0)
    age = rng.normal(size=2000)
    frame = pl.DataFrame(
        {"age": age, "owns": rng.normal(size=2000), "y": age + rng.normal(size=2000)}
    )
    frame = frame.with_columns(
        owns=pl.when(pl.col("age") > -0.4).then("owns"), y=pl.when(pl.col("age") > -0.8).then("y")
    )

    model = frame.ml.fit(step)

    np.testing.assert_allclose(model.drift(frame)["shift"], 0, atol=1e-9)
    if not step.roles():
        assert drifted(without_baseline(model).drift(frame)) == set()


def money(rng, n):
    return frame_of(rng.lognormal(4, [[1], [1.5], [2.5]], (3, n)).round(2))


def weighted(rng, n):
    return frame_of(rng.normal(size=(4, n))).with_columns(w=pl.col("x0").exp())


def embeddings(rng, n):
    rows = rng.standard_t(5, (n, 96)) + np.eye(96)[rng.integers(8, size=n)] * 5
    return pl.DataFrame({"v": rows / np.linalg.norm(rows, axis=1, keepdims=True)})


def towns(rng, n):
    return pl.DataFrame(
        {"town": [f"town {i}" for i in rng.integers(400, size=n)], "x": rng.random(n)}
    )


UNCHANGED = {
    "skewed money": (money, [pml.Standardize(), pml.KMeans(4)]),
    "2% flags": (lambda rng, n: frame_of(rng.random((8, n)) < 0.02), [pml.KMeans(3)]),
    "weights": (weighted, [pml.KMeans(4, weights="w")]),
    "embeddings": (embeddings, [pml.KMeans(8)]),
    "many levels": (towns, [pml.KMeans(3, ["town", "x"])]),
    "a mixture without clusters": (
        lambda rng, n: frame_of(rng.normal(size=(4, n))),
        [pml.Mixture(3, covariance="full")],
    ),
}


@pytest.mark.filterwarnings("ignore:the mixture's likelihood")
@pytest.mark.parametrize("kind", UNCHANGED)
def test_at_most_one_unchanged_batch_in_twenty_raises_an_alarm(kind):
    draw, steps = UNCHANGED[kind]
    rng = np.random.default_rng(0)
    alarms = []
    for n_training in (300, 1000, 3000) * 2:
        model = draw(rng, n_training).ml.fit(*steps)
        for n in (30, 100, 400, 2000) * 3:
            alarms.append(model.drift(draw(rng, n))["drifted"].any())

    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize(
    "change",
    [
        lambda x, hit: np.where(hit, 0, x),
        lambda x, hit: x.mean() + 0.6 * (x - x.mean()),
        lambda x, hit: np.where(hit, x.mean(), x),
    ],
    ids=["30% become 0", "a spread of 0.6", "30% filled with the mean"],
)
@pytest.mark.parametrize("skew", [0.1, 1.5])
def test_changes_that_leave_the_mean_nearly_alone_are_found(change, skew):
    rng = np.random.default_rng(0)
    found = []
    for _ in range(20):
        model = frame_of(rng.lognormal(4, skew, (5, 2000))).ml.fit(pml.Standardize())
        values = rng.lognormal(4, skew, (5, 2000))
        values[0] = change(values[0], rng.random(2000) < 0.3)
        found.append(("distribution", "x0") in drifted(model.drift(frame_of(values))))

    assert np.mean(found) >= 0.95


def test_a_small_shift_is_not_marked_however_many_rows_show_it():
    rng = np.random.default_rng(0)
    model = frame_of(rng.normal(size=(1, 200_000))).ml.fit(pml.Standardize())
    frame = frame_of(rng.normal(0.07, size=(1, 300_000)))

    table = model.drift(frame)

    assert table.filter(metric="distribution")["p_value"].item() < 1e-4
    assert drifted(table) == set()
    assert_frame_equal(model.drift(frame.lazy()), table)


def test_a_huge_value_that_the_sample_missed_does_not_make_every_batch_narrower():
    values = np.random.default_rng(0).normal(size=(1, 400_000))
    values[0, 123] = 1e5

    model = frame_of(values).ml.fit(pml.Standardize())

    assert drifted(model.drift(frame_of(values[:, 1000:6000]))) == set()


def test_a_format_1_model_reports_what_it_can(tmp_path):
    model = pml.Store(store_fixture.unpack(1, tmp_path)).load("csat")

    table = model.drift(pl.DataFrame({"a": [0, 2] * 100, "b": [-1, 1] * 100}))

    assert set(table["metric"]) == {"mean", "std", "missing_share"}
    assert drifted(table) == {("mean", "a")}


def test_a_format_1_model_raises_no_false_alarms_on_money():
    rng = np.random.default_rng(0)
    model = without_baseline(money(rng, 2000).ml.fit(pml.Standardize(), pml.KMeans(4)))

    alarms = [model.drift(money(rng, n))["drifted"].any() for n in (30, 300, 2000) * 20]

    assert np.mean(alarms) <= 0.05
