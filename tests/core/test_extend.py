"""Steps that are written outside the library, with `polars_ml.extend` alone."""

from dataclasses import KW_ONLY

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from polars_ml import extend

BANDS = extend.Table("test_bands", "One row per cut between bands.", cut=(extend.REAL, "The cut."))


@extend.step("tests.Bands")
class Bands(extend.Clusterer):
    """Equally large bands of the features' sum. It has no formula."""

    k: int
    columns: extend.Columns | None = None

    TABLES = (BANDS,)

    def learn(self, data):
        sums = data.reduce(lambda block: block.values.sum(axis=0), np.append)
        cuts = np.quantile(sums, np.arange(1, self.k) / self.k)
        return {"test_bands": extend.table(BANDS, cut=cuts)}

    def outputs(self, fitted):
        return {"cluster": extend.INDEX}

    def applier(self, fitted):
        def score(values):
            return [np.searchsorted(fitted.vector("test_bands", "cut"), values.sum(axis=0))]

        return lambda frame: extend.score_rows(frame, fitted.features, score, fitted.outputs)


@extend.step("tests.Root")
class Root(extend.Rewriter, extend.FormulaStep):
    """The square root of each value, after a shift."""

    columns: extend.Columns | None = None
    _: KW_ONLY
    shift: float = 0.0

    METHODS = ("shift_used",)

    def learn(self, data):
        return {}

    def outputs(self, fitted):
        return dict.fromkeys(fitted.features.columns, extend.REAL)

    def formula(self, fitted, row):
        return row.rewrite(lambda x: (x + self.shift).sqrt())

    def shift_used(self, chain):
        return chain.steps[-1].step.shift


RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {"row_id": range(300), "spend": RNG.gamma(2, 300, 300), "visits": RNG.gamma(3, 2, 300)}
)


def bands_by_hand():
    values = np.column_stack([np.sqrt(FRAME["spend"] + 1), FRAME["visits"]])
    sums = ((values - values.mean(axis=0)) / values.std(axis=0, ddof=1)).sum(axis=1)
    return (sums.argsort().argsort() // 100).tolist()


@pytest.fixture
def banded():
    return FRAME.ml.fit(Root("spend", shift=1), pml.Standardize(), Bands(3))


@pytest.mark.parametrize("memory_limit", [0, "1GB"])
def test_outside_steps_chain_with_built_in_ones(memory_limit):
    with pml.Config(memory_limit=memory_limit):
        model = FRAME.lazy().ml.fit(Root("spend", shift=1), pml.Standardize(), Bands(3))

    result = model.transform(FRAME.lazy()).collect()

    assert_frame_equal(
        result, FRAME.with_columns(cluster=pl.Series(bands_by_hand(), dtype=pl.Int32))
    )
    assert model.tables["cluster_summary"]["n_rows"].to_list() == [100, 100, 100]
    means = result.group_by("cluster").agg(pl.col("spend").mean()).sort("cluster")["spend"]
    profile = model.tables["cluster_profiles"].filter(feature="spend")
    assert profile["mean"].to_list() == pytest.approx(means.to_list())
    assert model.shift_used() == 1
    assert not hasattr(model, "explain")


def test_they_are_saved_loaded_and_listed_with_their_own_table(banded, tmp_path):
    store = pml.Store(tmp_path / "results.duckdb")

    store.save("bands", banded.name_clusters({2: "Top"}), rows=FRAME, key="row_id")

    members = store.sql("select cluster, cluster_name from cluster_membership order by key::int")
    assert members["cluster"].to_list() == bands_by_hand()
    assert members.filter(cluster=2)["cluster_name"].to_list() == ["Top"] * 100
    assert_frame_equal(
        store.sql("select cut from test_bands"), banded.tables["test_bands"][["cut"]]
    )
    assert store.load("bands").transform(FRAME)["cluster"].to_list() == bands_by_hand()


def test_a_step_with_a_formula_scores_in_sql_and_one_without_says_so(banded, tmp_path):
    model = FRAME.ml.fit(Root("spend", shift=1), pml.Standardize(), pml.KMeans(3))
    connection = duckdb.connect()
    FRAME.write_parquet(tmp_path / "rows.parquet")
    connection.read_parquet(str(tmp_path / "rows.parquet")).create("customers")

    pml.Store(connection).save("rooted", model, rows=FRAME, key="row_id")

    for query in (model.to_sql("customers"), "from rooted_score('customers')"):
        scored = pl.DataFrame(connection.sql(query)).sort("row_id")
        assert_frame_equal(scored, model.transform(FRAME))
    with pytest.raises(pml.InputError, match="Bands"):
        banded.to_sql("customers")


def test_an_outside_clusterer_is_watched_for_drift(banded):
    drift = banded.drift(FRAME.with_columns(pl.col("spend") * 3))

    assert not banded.drift(FRAME)["drifted"].any()
    assert drift.filter("drifted", metric="share", cluster=2)["shift"].item() > 0.2


def test_an_outside_clusterer_is_drawn_with_true_axes(banded):
    for name in banded.plot.available:
        needs_rows = name != "profiles"
        getattr(banded.plot, name)(*[FRAME] * needs_rows).to_dict()

    spec = banded.plot.clusters(FRAME).to_dict()

    dots = max(spec["datasets"].values(), key=len)
    assert {"clusters", "profiles"} <= set(banded.plot.available)
    assert '"title": "spend (after Root)"' in banded.plot.clusters(FRAME).to_json()
    assert sorted(dot["x"] for dot in dots) == pytest.approx(
        sorted((FRAME["spend"] + 1).sqrt()), rel=1e-3
    )


def test_two_steps_cannot_share_a_name():
    with pytest.raises(pml.InputError, match=r"'Standardize'.*has that name"):

        @extend.step("Standardize")
        class Standardize(pml.Standardize):
            pass


def test_a_subclass_is_never_taken_for_the_step_that_it_is_named_like(tmp_path):
    class Standardize(pml.Standardize):
        pass

    store = pml.Store(tmp_path / "results.duckdb")
    store.save("built_in", FRAME.ml.fit(pml.Standardize()))

    assert type(store.load("built_in").steps[0].step) is pml.Standardize
    with pytest.raises(pml.InputError, match="not registered"):
        store.save("mine", FRAME.ml.fit(Standardize()))


def test_a_step_that_is_not_registered_fails_to_load(banded):
    connection = duckdb.connect()
    pml.Store(connection).save("bands", banded, rows=FRAME, key="row_id")
    connection.execute("update _polars_ml.runs set steps = ['gone.Step', steps[2], steps[3]]")

    with pytest.raises(pml.StoreError, match=r"'gone.Step'[\s\S]*import the module"):
        pml.Store(connection).load("bands")


def test_what_a_store_would_lose_is_refused():
    @extend.step("tests.Lossy")
    class Lossy(Root):
        function: object = None
        forgetful: bool = False

        def learn(self, data):
            return {"undeclared": pl.DataFrame()} if self.forgetful else {}

    with pytest.raises(pml.InputError, match=r"declared tables.*'undeclared'"):
        FRAME.ml.fit(Lossy(forgetful=True))
    with pytest.raises(pml.InputError, match="cannot be saved with `function="):
        pml.Store(duckdb.connect()).save("lossy", FRAME.ml.fit(Lossy(function=np.sqrt)))


def test_steps_from_one_factory_keep_their_own_names():
    def made(name):
        @extend.step(name)
        class Made(Root):
            pass

        return Made

    _, second = made("tests.First"), made("tests.Second")
    store = pml.Store(duckdb.connect())

    store.save("made", FRAME.ml.fit(second()))

    assert type(store.load("made").steps[0].step) is second
