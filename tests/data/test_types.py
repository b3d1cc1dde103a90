"""Durations, Lists and named categorical columns are features of every step."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples

import polars_ml as pml
from tests.hints import pasted, pasted_options

RNG = np.random.default_rng(0)
N = 200
GROUP = RNG.integers(2, size=N)
FRAME = pl.DataFrame(
    {
        "days": RNG.integers(1, 20, N) + 60.0 * GROUP,
        "a": RNG.normal(size=N) + 9 * GROUP,
        "b": RNG.normal(size=N),
        "plan": RNG.choice(
            np.array(["basic", "plus", "max", None]), N, p=[0.6, 0.2, 0.1, 0.1]
        ).tolist(),
        "side": np.array(["l", "r"])[GROUP],
    }
)
NUMBERS = FRAME.select("days", "a", "b", "side")
VERBS = {
    "kmeans": lambda frame, **options: frame.ml.kmeans(2, distance=True, **options),
    "pca": lambda frame, **options: frame.ml.pca(2, keep=True, **options),
    "silhouette": lambda frame, **options: frame.ml.silhouette("side", **options),
    "knn": lambda frame, **options: frame.ml.knn("side", 3, **options),
    "choose_k": lambda frame, **options: frame.ml.choose_k([2, 3], **options),
}
every_verb = pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
eager_and_lazy = pytest.mark.parametrize("kind", [pl.DataFrame, pl.DataFrame.lazy])


def added(verb, frame, **options):
    return verb(frame, **options).lazy().collect().drop(frame.collect_schema(), strict=False)


def by_hand():
    """Z-scores of `a`, beside `plan` one-hot with a total variance of 1."""
    dummies = FRAME["plan"].to_dummies().to_numpy().astype(float)
    a = FRAME["a"].to_numpy()
    return np.column_stack([a / a.std(ddof=1), dummies / dummies.var(axis=0, ddof=1).sum() ** 0.5])


@every_verb
@eager_and_lazy
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_a_duration_is_used_in_days(verb, kind, unit):
    frame = NUMBERS.with_columns(days=pl.duration(days="days", time_unit=unit))

    assert_frame_equal(added(verb, kind(frame)), added(verb, NUMBERS), check_exact=True)


@every_verb
@eager_and_lazy
def test_a_list_of_one_length_is_used_as_an_array_is(verb, kind):
    frame = NUMBERS.select("days", pl.concat_list("a", "b"), "side")

    assert_frame_equal(added(verb, kind(frame)), added(verb, NUMBERS))


def test_a_standardized_list_stays_a_list_with_its_null_rows():
    frame = pl.DataFrame({"v": [[1, 10], None, [3, 30], [2, 20]]})

    for result in (frame.ml.standardize(), frame.lazy().ml.standardize().collect()):
        assert result["v"].to_list() == [[-1, -1], None, [1, 1], [0, 0]]
        assert result["v"].dtype == pl.List(pl.Float64)


def test_lists_of_several_lengths_are_passed_over_by_default_and_refused_by_name():
    frame = pl.DataFrame({"x": [1.0, 2.0, 9.0], "basket": [[1], [2, 3], [4, 5, 6]]})

    assert "passed over: 'basket'" in repr(frame.ml.fit(pml.KMeans(2)))
    with pytest.raises(pml.InputError, match="'basket' holds lists of 1 to 3") as caught:
        frame.ml.kmeans(2, ["basket"])
    assert pasted(caught.value, frame)["basket"].to_list() == [1, 2.5, 5]


def test_a_model_refuses_another_length_of_list_and_another_unit_of_time():
    model = pl.DataFrame({"v": [[1, 2], [3, 5]], "t": [timedelta(1), timedelta(3)]}).ml.fit(
        pml.PCA(1)
    )
    longer = pl.DataFrame({"v": [[1, 2], [1, 2, 3]], "t": [timedelta(1)] * 2})

    with pytest.raises(pml.InputError, match="list of 3 numbers") as caught:
        model.transform(longer)
    assert model.transform(pasted(caught.value, longer)).height == 1
    with pytest.raises(pml.InputError, match="fitted on a Duration"):
        model.transform(pl.DataFrame({"v": [[1, 2]], "t": [86_400]}))


def test_two_blocks_of_components_are_asked_about():
    frame = NUMBERS.ml.pca(1, ["a", "b"], prefix="petal_").ml.pca(1, ["days"])

    with pytest.raises(pml.InputError, match="'petal_pc1', 'pc1': which columns") as caught:
        frame.ml.kmeans(2)
    assert frame.ml.kmeans(2, **pasted_options(caught.value)).height == N


@eager_and_lazy
@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum(["plus", "max", "basic", "x"])]
)
def test_a_standardized_category_has_the_say_of_one_number(kind, dtype):
    frame = kind(FRAME.cast({"plan": dtype}))
    options = {"columns": ["a", "plan"], "standardize": True}

    scores = added(VERBS["pca"], frame, **options).to_numpy()
    widths = added(VERBS["silhouette"], frame, **options)["silhouette"]

    assert np.abs(scores) == pytest.approx(np.abs(PCA(2).fit_transform(by_hand())))
    assert widths.to_numpy() == pytest.approx(silhouette_samples(by_hand(), GROUP), abs=1e-6)


@pytest.mark.parametrize("memory_limit", [0, "1GB"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda: [pml.KMeans(3, ["a", "plan"], standardize=True)],
        lambda: [pml.Standardize(["a", "plan"]), pml.KMeans(3)],
        lambda: [pml.Encode("plan"), pml.Standardize(), pml.KMeans(3)],
    ],
    ids=["named", "standardized", "encoded"],
)
def test_clusters_on_a_category_are_profiled_by_its_levels_shares(steps, memory_limit):
    frame = FRAME.select("a", "plan")
    expected = pl.DataFrame(by_hand()).ml.kmeans(
        3, ["column_0", "column_1", "column_2", "column_3", "column_4"]
    )

    with pml.Config(memory_limit=memory_limit):
        model = frame.lazy().ml.fit(*steps())

    result = model.transform(frame)
    assert_frame_equal(result, frame.with_columns(expected["cluster"]))
    shares = (
        result.group_by("cluster").agg(pl.col("plan").eq_missing("plus").mean()).sort("cluster")
    )
    profile = model.tables["cluster_profiles"].filter(feature="plan=plus")
    assert_series_equal(profile["mean"], shares["plan"], check_names=False)


def test_a_model_keeps_its_levels_and_pools_the_rare_with_the_unseen(tmp_path):
    shops = [f"shop {i:02}" for i in range(40) for _ in range(45 - i)]
    store = pml.Store(tmp_path / "results.duckdb")
    store.save("shops", pl.DataFrame({"shop": shops}).ml.fit(pml.PCA(30, "shop")))

    model = store.load("shops")

    features = model.tables["model_features"]["feature"].to_list()
    assert features == [*(f"shop=shop {i:02}" for i in range(29)), "shop=(other)"]
    rare, unseen, common = model.transform(
        pl.DataFrame({"shop": ["shop 39", "new", "shop 00"]})
    ).rows()
    assert rare == unseen != common


def test_a_lazy_pca_of_a_category_needs_a_count():
    with pytest.raises(pml.InputError, match="pass a count"):
        FRAME.lazy().ml.pca(None, ["a", "plan"])
