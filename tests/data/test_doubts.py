"""Doubtful input is refused with a mend that works, and clean data never is."""

import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn import datasets

import polars_ml as pml
from tests import reference
from tests.hints import pasted, pasted_options

RNG = np.random.default_rng(0)
N = 300
GROUP = RNG.integers(3, size=N)
CLEAN = pl.DataFrame(
    {
        "spend": (20 + 6 * GROUP + RNG.normal(size=N)).round(2),
        "visits": (30 - 5 * GROUP + RNG.normal(size=N)).round(2),
        "rating": RNG.integers(1, 6, N),
    }
)


def streamed(frame, *steps):
    with pml.Config(memory_limit=0):
        return frame.lazy().ml.fit(*steps)


ROUTES = {
    "kmeans": lambda frame, **options: frame.ml.kmeans(3, **options),
    "lazy pca": lambda frame, **options: frame.lazy().ml.pca(2, **options).collect(),
    "choose_k": lambda frame, **options: frame.ml.choose_k([2, 3], **options),
    "chain": lambda frame, **options: frame.ml.fit(pml.Standardize(**options), pml.KMeans(3)),
    "streamed": lambda frame, **options: streamed(frame, pml.Standardize(**options), pml.PCA(2)),
}
every_route = pytest.mark.parametrize("run", ROUTES.values(), ids=ROUTES)


def refusal(run, frame, message):
    with pytest.raises(pml.InputError, match=message) as caught:
        run(frame)
    return caught.value


def with_totals(frame):
    return pl.concat([frame, frame.sum()])


def with_code(code, share=0.02):
    coded = pl.int_range(N) % round(1 / share) == 7
    return CLEAN.with_columns(rating=pl.when(coded).then(code).otherwise("rating"))


def with_gaps(share):
    return CLEAN.with_columns(
        refund=pl.when(pl.int_range(N) >= share * N).then(pl.col("spend") / 2)
    )


@pytest.mark.parametrize("name", ["__index_level_0__", "column0", "row_nr", "level_0", "rowid"])
def test_row_numbers_are_known_by_name(name):
    model = CLEAN.with_row_index(name).ml.fit(pml.KMeans(3))

    assert model.steps[0].step.columns == CLEAN.columns
    assert f"passed over: {name!r}" in repr(model)


def test_the_columns_of_a_file_without_a_header_are_all_data():
    frame = CLEAN.rename(dict(zip(CLEAN.columns, ["column0", "column1", "column2"], strict=True)))

    assert frame.ml.fit(pml.KMeans(3)).steps[0].step.columns == frame.columns


@every_route
@pytest.mark.parametrize(
    "key",
    [np.arange(N), RNG.permutation(N) + 1001.0, np.sort(RNG.choice(400, N, replace=False))],
    ids=["counting", "shuffled floats", "with holes"],
)
def test_a_key_in_the_default_choice_is_refused(run, key):
    frame = CLEAN.with_columns(customer_no=key)

    error = refusal(run, frame, "'customer_no' looks like a key")

    assert pasted_options(error) == {"columns": CLEAN.columns}
    run(frame, **pasted_options(error))


def test_the_hint_for_a_key_among_many_columns_is_a_selector():
    wide = pl.DataFrame(RNG.normal(size=(N, 20)))
    frame = wide.with_row_index("respid").with_columns(shop_id=1)

    error = refusal(ROUTES["chain"], frame, "'respid' looks like a key")

    assert ROUTES["chain"](frame, **pasted_options(error)).steps[0].step.columns == wide.columns


def test_a_key_that_is_named_is_used():
    frame = CLEAN.with_row_index("week")

    assert frame.ml.standardize(["week"])["week"].std() == pytest.approx(1)


@every_route
@pytest.mark.parametrize("code", [98, 99, 999, -9, -99, -1])
def test_a_code_for_no_answer_is_refused(run, code):
    frame = with_code(code)

    error = refusal(run, frame, f"'rating' is a scale from 1 to 5, but also holds {code}")

    assert_frame_equal(pasted(error, frame), with_code(None), check_dtypes=False)


def test_a_code_is_refused_in_a_named_column_and_behind_a_step_that_keeps_it():
    refusal(lambda f: f.ml.kmeans(2, ["rating"]), with_code(99), "holds 99")
    refusal(lambda f: f.ml.fit(pml.Log("spend"), pml.KMeans(2)), with_code(99), "holds 99")

    model = with_code(99).ml.fit(pml.Recode("rating", missing=[99]), pml.Impute(), pml.KMeans(2))

    profile = model.tables["cluster_profiles"].filter(feature="rating")
    assert profile["overall_mean"][0] == pytest.approx(with_code(None)["rating"].mean())


def test_one_code_among_more_rows_than_the_sample_is_found():
    rating = np.resize(np.arange(1.0, 6.0), 400_000)
    rating[123_456] = 99

    refusal(lambda f: f.ml.standardize(), pl.DataFrame({"rating": rating}), "holds 99")


@pytest.mark.parametrize(
    "values",
    [
        range(18, 100),
        [-1, 0, 1],
        [-1, 1],
        [0, 99],
        range(-9, 1),
        [9.5, 10, 10.5, 99],
        [0, 5, 10, 99],
    ],
    ids=["ages", "signs", "contrasts", "free or 99", "negative scale", "prices", "tiers"],
)
def test_numbers_that_only_resemble_codes_are_data(values):
    frame = pl.DataFrame({"x": np.resize(np.array(values, dtype=float), N)})

    assert frame.ml.standardize()["x"].std() == pytest.approx(1)


@every_route
@pytest.mark.parametrize(
    "change",
    [
        with_totals,
        lambda frame: with_totals(frame).reverse(),
        lambda frame: with_totals(frame.with_columns(-pl.col("spend"))),
        lambda frame: pl.concat([frame, frame.sum().with_columns(pl.col("spend").round())]),
        lambda frame: pl.concat([frame, frame.sum().drop("rating")], how="diagonal"),
    ],
    ids=["last", "first", "negative", "rounded", "one cell blank"],
)
def test_a_row_of_totals_is_refused(run, change):
    frame = change(CLEAN)

    mended = pasted(refusal(run, frame, "looks like a row of totals"), frame)

    assert mended["visits"].sort().to_list() == CLEAN["visits"].sort().to_list()


def test_a_row_of_totals_is_refused_under_weights():
    frame = with_totals(CLEAN.with_columns(w=RNG.uniform(0.5, 2, N)))

    refusal(lambda f: f.ml.pca(2, weights="w"), frame, "row of totals")


@pytest.mark.filterwarnings("ignore:.*clusters holds only")
@every_route
@pytest.mark.parametrize("gap", [None, float("nan")])
def test_losing_most_rows_is_refused(run, gap):
    frame = with_gaps(0.98).with_columns(pl.col("refund").fill_null(pl.lit(gap, pl.Float64)))

    error = refusal(run, frame, r"6 of 300 rows.*'refund' is 98% missing[\s\S]*impute")

    run(pasted(error, frame))


def test_losing_most_rows_is_refused_by_knn():
    frame = with_gaps(0.98).with_columns(group=GROUP)

    refusal(lambda f: f.ml.knn("group", 1), frame, "'refund' is 98% missing")


def test_losing_over_a_tenth_warns_and_losing_less_does_not():
    with pytest.warns(pml.PolarsMLWarning, match="240 of 300 rows.*'refund' is 20% missing"):
        with_gaps(0.2).ml.kmeans(3)
    assert with_gaps(0.09).ml.kmeans(3)["cluster"].null_count() == 27


def test_empty_rows_are_not_lost_rows():
    padded = pl.concat([CLEAN, CLEAN.clear(1000)])

    assert_frame_equal(padded.ml.kmeans(3).head(N), CLEAN.ml.kmeans(3))


@pytest.mark.filterwarnings("ignore:.*(standard deviation|`log`)")
@pytest.mark.parametrize(
    "frame",
    [CLEAN.with_row_index("respid"), with_code(99), with_totals(CLEAN), with_gaps(0.9)],
    ids=["key", "code", "totals", "gaps"],
)
def test_without_strict_a_doubt_is_a_warning(frame):
    with pml.Config(strict=False), pytest.warns(pml.PolarsMLWarning, match="Hint"):
        assert frame.lazy().ml.pca(2).collect().height == frame.height


@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([10, 12, 50, 60, 200]),
    d=st.integers(2, 4),
    kind=st.sampled_from(["normal", "money", "counts", "ratings", "flags", "ages"]),
)
def test_ordinary_columns_raise_no_doubt(seed, n, d, kind):
    rng = np.random.default_rng(seed)
    draw = {
        "normal": lambda: rng.normal(size=(n, d)),
        "money": lambda: rng.lognormal(3, 2, (n, d)).round(2),
        "counts": lambda: rng.poisson(2, (n, d)),
        "ratings": lambda: rng.integers(0, 11, (n, d)),
        "flags": lambda: rng.random((n, d)) < 0.15,
        "ages": lambda: rng.integers(18, 100, (n, d)),
    }[kind]

    assert pl.DataFrame(draw(), orient="row").ml.standardize().shape == (n, d)


@pytest.mark.parametrize(
    "name", ["iris", "wine", "digits", "diabetes", "breast_cancer", "linnerud"]
)
def test_scikit_learns_tables_raise_no_doubt(name):
    values = getattr(datasets, f"load_{name}")().data

    assert pl.DataFrame(values, orient="row").ml.pca(2, standardize=True).shape == (len(values), 2)


@pytest.mark.parametrize("name", ["swiss", "usarrests", "survey", "penguins", "mobile"])
def test_real_files_raise_no_doubt(name):
    frame = reference.read(f"{name}.csv")

    with warnings.catch_warnings(action="error"):
        assert frame.ml.pca(1, standardize=True).height == frame.height


@pytest.mark.parametrize(
    ("usual", "rare"),
    [(range(-3, 4), [-9]), (range(-4, 6), [-8, -8]), (range(1, 6), [77]), (range(5), [88, 97])],
    ids=["a difference", "a lopsided one", "a count", "a skewed count"],
)
def test_the_far_tail_of_whole_numbers_is_no_code(usual, rare):
    frame = pl.DataFrame({"x": [*np.resize(usual, 60), *rare]})

    assert frame.ml.standardize()["x"].std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("points", "code"), [(range(-3, 4), -9), (range(1, 6), 88), ([0, 5, 7, 8, 9, 10], 99)]
)
def test_a_repeated_code_is_refused_beside_other_scales(points, code):
    frame = pl.DataFrame({"x": [*np.resize(points, 60), code, code]})

    refusal(lambda f: f.ml.standardize(), frame, f"also holds {code}")


@pytest.mark.parametrize(
    "columns",
    [
        {"returns": [2, 1, 1] + [0] * 7, "calls": [3, 0, 1, 1, 1] + [0] * 5},
        {"fee": [49.9, 49.9] + [0.0] * 8, "tax": [9.5, 0.0, 9.5] + [0.0] * 7},
        {"change": [6, 3, 3] + [0] * 7, "trend": [1, 4, -3] + [0] * 7},
    ],
    ids=["small counts", "two equal amounts", "signed"],
)
def test_a_row_that_is_a_sum_by_chance_is_data(columns):
    assert pl.DataFrame(columns).ml.standardize().height == 10


def test_a_row_of_totals_is_refused_behind_a_step_on_one_column():
    refusal(lambda f: f.ml.fit(pml.Log("spend"), pml.KMeans(2)), with_totals(CLEAN), "of totals")


def test_a_regression_on_neighbours_refuses_a_copy_of_its_target():
    frame = CLEAN.with_columns(gross=1.2 * pl.col("spend"))

    error = refusal(lambda f: f.ml.knn("spend"), frame, "'gross' is a copy of the target 'spend'")

    assert_frame_equal(pasted(error, frame), CLEAN)
    assert frame.ml.knn("spend", 5, ["gross", "visits"]).height == N


def test_a_regression_on_neighbours_refuses_a_code_in_its_target():
    refusal(lambda f: f.ml.knn("rating", task="regression"), with_code(99), "holds 99")


def test_listed_neighbours_are_no_features_but_a_count_of_them_is():
    found = CLEAN.with_row_index("id").ml.neighbors(2, key="id", prefix="near_")

    model = found.with_columns(neighbors=pl.col("id") % 3).ml.fit(pml.Standardize())

    assert model.steps[0].step.columns == [*CLEAN.columns, "neighbors"]


@pytest.mark.parametrize("name", ["*", "^s.*$"])
def test_hints_work_for_names_that_look_like_patterns(name):
    def mended(frame):
        frame = frame.rename({"spend": name})
        return pasted(refusal(lambda f: f.ml.standardize(), frame, "Hint"), frame).to_numpy()

    np.testing.assert_equal(mended(with_totals(CLEAN)), CLEAN.to_numpy())
    with_unit = CLEAN.with_columns(spend=pl.format("{} kg", "spend"))
    np.testing.assert_equal(mended(with_unit), CLEAN.to_numpy())


def test_a_row_of_totals_is_refused_among_durations():
    times = CLEAN.select(calls=pl.duration(minutes="rating"), waits=pl.duration(hours="rating"))
    frame = with_totals(times)

    assert_frame_equal(pasted(refusal(lambda f: f.ml.pca(1), frame, "of totals"), frame), times)
