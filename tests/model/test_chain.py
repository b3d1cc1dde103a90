"""What a model gives a frame, and what it leaves alone."""

import logging

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "spend": RNG.gamma(2, 300, 90),
        "visits": RNG.integers(1, 30, 90),
        "plan": RNG.choice(["basic", "plus"], 90),
    }
)


def applied(model, lazy):
    return model.transform(FRAME.lazy() if lazy else FRAME).lazy().collect()


def test_one_models_result_can_go_into_another():
    old = FRAME.head(60).ml.fit(pml.Standardize(), pml.KMeans(3))
    new = FRAME.ml.fit(pml.Standardize(), pml.KMeans(3))

    result = new.transform(old.transform(FRAME).drop("cluster"))

    assert_frame_equal(result, new.transform(FRAME))
    assert_frame_equal(result.drop("cluster"), FRAME)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("steps", "kept", "new"),
    [
        (
            lambda: [pml.Encode("plan"), pml.Standardize(), pml.KMeans(2)],
            FRAME.columns,
            ["cluster"],
        ),
        (lambda: [pml.Log("spend"), pml.Standardize(), pml.PCA(1)], ["plan"], ["pc1"]),
        (lambda: [pml.Encode("plan"), pml.Standardize(), pml.PCA(1)], [], ["pc1"]),
        (lambda: [pml.Standardize(), pml.PCA(1, keep=True)], FRAME.columns, ["pc1"]),
    ],
)
def test_rewritten_values_stay_inside_a_model(steps, kept, new, lazy):
    result = applied(FRAME.ml.fit(*steps()), lazy)

    assert result.columns == [*kept, *new]
    assert all(result[name].equals(FRAME[name], check_dtypes=True) for name in kept)


@pytest.mark.parametrize("lazy", [False, True])
def test_components_come_out_as_they_were_before_a_later_step_rescaled_them(lazy):
    model = FRAME.ml.fit(pml.PCA(2, standardize=True), pml.Standardize(), pml.KMeans(2))

    assert_frame_equal(applied(model, lazy).drop("cluster"), FRAME.ml.pca(2, standardize=True))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_model_that_ends_by_rewriting_gives_every_rewritten_value(lazy):
    model = FRAME.ml.fit(pml.Log("spend"), pml.Standardize("visits"))

    visits = FRAME["visits"]
    expected = FRAME.with_columns(pl.col("spend").log1p(), (visits - visits.mean()) / visits.std())
    assert_frame_equal(applied(model, lazy), expected)


def test_names_are_given_wherever_clusters_are():
    model = FRAME.ml.fit(pml.KMeans(3, standardize=True, prefix="my_"))

    renamed = model.name_clusters({0: "Regulars", 1: "Lapsed"}).name_clusters({1: "It's '1'"})

    names = {0: "Regulars", 1: "It's '1'", 2: None}
    for lazy in (False, True):
        assert dict(applied(renamed, lazy)["my_cluster", "my_cluster_name"].rows()) == names
    for table in ("cluster_summary", "cluster_centroids", "cluster_profiles"):
        assert dict(renamed.tables[table]["cluster", "cluster_name"].rows()) == names
        assert "cluster_name" not in model.tables[table].columns


@pytest.mark.parametrize(
    ("names", "message"),
    [({3: "Fourth"}, "no cluster 3"), ({"0": "A"}, "no cluster '0'"), (["A"], "must give text")],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(pml.InputError, match=message):
        FRAME.ml.fit(pml.KMeans(3, standardize=True)).name_clusters(names)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_step_after_one_whose_columns_depend_on_the_rows_finds_its_own(lazy):
    frame = FRAME.lazy() if lazy else FRAME

    model = frame.ml.fit(
        pml.PCA(0.5, ["spend"]), pml.KMeans(2, ["pc1", "visits"], standardize=True)
    )

    expected = FRAME.ml.kmeans(2, ["spend", "visits"], standardize=True)["cluster"]
    assert model.transform(FRAME)["cluster"].equals(expected)


def test_a_streamed_query_that_changes_between_passes_is_an_error():
    noise = pl.DataFrame(RNG.normal(size=(4_000, 2)))
    heights = iter([4_000, 4_000, 2_000, 1_000, 500, 250])

    def batches(columns, predicate, n_rows, batch_size):
        yield noise.head(next(heights)).head(n_rows or 4_000).select(columns or noise.columns)

    query = pl.io.plugins.register_io_source(batches, schema=noise.schema)

    with pml.Config(memory_limit=0), pytest.raises(pml.InputError, match="rows on one pass and"):
        query.ml.fit(pml.Standardize(), pml.KMeans(3))


def test_a_fit_is_logged(caplog):
    with caplog.at_level(logging.INFO, "polars_ml"):
        FRAME.ml.fit(pml.Standardize(), pml.KMeans(2))

    assert "fitted Standardize, KMeans on 90 rows" in caplog.text


def test_a_copy_of_the_target_is_refused_behind_a_default_choice():
    frame = FRAME.with_columns(copy=pl.col("spend") * 10)

    with pytest.raises(pml.InputError, match="'copy'"):
        frame.ml.fit(pml.Standardize(), pml.KeyDrivers("spend", methods="linear"))


def test_a_long_frame_is_prepared_as_its_verbs_would_and_is_left_alone():
    """It is rewritten a batch at a time, and a later step overwrites an earlier one's columns."""
    rng = np.random.default_rng(0)
    n = 300_000
    values = np.where(rng.random((n, 2)) < 0.03, np.nan, rng.lognormal(size=(n, 2)))
    frame = pl.DataFrame(values, schema=["a", "b"], nan_to_null=True).with_columns(
        c=rng.normal(size=n), pair=rng.normal(size=(n, 2))
    )
    before = frame.hash_rows().sum()
    preparation = [pml.Impute(["a", "c"]), pml.Log(["a", "pair"]), pml.Clip(["a", "b"])]

    model = frame.ml.fit(*preparation, pml.PCA(3), pml.Standardize())

    prepared = frame.ml.impute(["a", "c"]).ml.log(["a", "pair"]).ml.clip(["a", "b"])
    expected = prepared.ml.pca(3).ml.standardize()
    assert_frame_equal(model.transform(frame), expected)
    assert frame.hash_rows().sum() == before
