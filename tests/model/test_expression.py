"""`Model.expr` gives what `transform` does, wherever an expression can stand."""

import gc
import pickle
import weakref

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from polars_ml import extend
from tests.store_helpers import choices, customers

applied = []


@extend.step("tests.Counting")
class Counting(extend.Transformer):
    """Records how many rows it is applied to."""

    columns: extend.Columns | None = None

    def learn(self, data):
        return {}

    def outputs(self, fitted):
        return {"once": extend.REAL, "twice": extend.REAL}

    def applier(self, fitted):
        def apply(frame):
            applied.append(frame.height)
            return [frame["spend"].alias("once"), (frame["spend"] * 2).alias("twice")]

        return apply


@pytest.fixture
def model():
    steps = pml.Impute(), pml.Standardize(), pml.PCA(2, keep=True), pml.KMeans(3, distance=True)
    return customers().ml.fit(*steps).name_clusters({0: "Regulars"})


def collected(frame, query, engine):
    return query(frame) if engine == "eager" else query(frame.lazy()).collect(engine=engine)


ENGINES = pytest.mark.parametrize("engine", ["eager", "in-memory", "streaming"])


@ENGINES
@pytest.mark.parametrize("n", [0, 1, 500])
def test_it_equals_transform(model, engine, n):
    frame = customers(n, seed=1).with_columns(pl.when(pl.col("spend") > -1).then("spend"))
    names = ["pc1", "pc2", "cluster", "cluster_distance", "cluster_name"]
    for exprs in map(model.expr, names), [model.expr().struct.unnest()]:
        found = collected(frame, lambda rows, exprs=exprs: rows.with_columns(exprs), engine)
        assert_frame_equal(found, model.transform(frame))


@ENGINES
def test_filter_group_by_and_over(model, engine):
    def queries(cluster, distance):
        yield lambda rows: rows.filter(cluster == 1).select("customer_id")
        yield lambda rows: rows.group_by(cluster).agg(distance.mean()).sort("cluster")
        yield lambda rows: rows.select(pl.col("spend").mean().over(cluster))
        yield lambda rows: rows.select((distance - distance.mean()).over(pl.col("customer_id") % 4))

    frame = customers()
    ours = queries(model.expr("cluster"), model.expr("cluster_distance"))
    plain = queries(pl.col("cluster"), pl.col("cluster_distance"))
    for query, same in zip(ours, plain, strict=True):
        assert_frame_equal(collected(frame, query, engine), same(model.transform(frame)))


@ENGINES
def test_the_model_is_applied_once_however_many_outputs_are_used(engine):
    frame = customers(1000)
    model = frame.ml.fit(Counting("spend"))
    for make in [
        lambda: [model.expr("once"), model.expr("twice")],
        lambda: [model.expr().struct.unnest()],
        lambda: list(map(model.expr().struct.field, ["once", "twice"])),
    ]:
        applied.clear()
        found = collected(frame, lambda rows, make=make: rows.with_columns(make()), engine)
        assert sum(applied) == frame.height
        assert found["twice"].equals(frame["spend"] * 2)


def test_kept_expressions_never_answer_for_other_rows():
    model = customers().ml.fit(Counting("spend"))
    once, twice = model.expr("once"), model.expr("twice")
    for seed in range(4):
        frame = customers(seed=seed)
        assert frame.select(once).to_series().equals(frame["spend"])
    assert frame.reverse().select(twice).to_series().equals(frame["spend"].reverse() * 2)


def test_no_rows_outlive_the_expressions():
    model = customers().ml.fit(Counting("spend"))
    values = np.arange(9.0)
    alive = weakref.ref(values)
    pl.DataFrame({"spend": values}).select(model.expr())
    del values
    gc.collect()
    assert alive() is None


def test_filters_and_projections_reach_the_scan(tmp_path):
    customers(1000).write_parquet(tmp_path / "rows.parquet")
    model = customers().ml.fit(Counting("spend"))
    query = pl.scan_parquet(tmp_path / "rows.parquet").with_columns(model.expr("twice"))
    query = query.filter(pl.col("customer_id") < 10).select("twice")
    applied.clear()

    assert query.collect().height == sum(applied) == 10
    assert "PROJECT 2/4 COLUMNS" in query.explain()


def test_a_model_that_reads_whole_choice_sets():
    frame = choices()
    step = pml.LatentClass("chosen", 2, ["price", "quality"], occasion="occasion", person="person")
    model = frame.ml.fit(step)
    for rows in frame, frame.drop("chosen"):
        found = rows.lazy().with_columns(model.expr().struct.unnest()).head(4).collect()
        assert_frame_equal(found, model.transform(rows).head(4))


def test_it_can_be_pickled(model):
    expr = pickle.loads(pickle.dumps(model.expr("cluster")))
    assert customers().select(expr)["cluster"].equals(model.transform(customers())["cluster"])


def test_errors(model):
    with pytest.raises(pml.InputError, match=r"(?s)no output 'clutser'.*'cluster'"):
        model.expr("clutser")
    with pytest.raises(pml.InputError, match="'spend' is Date"):
        customers().with_columns(spend=pl.date(2020, 1, 1)).select(model.expr("cluster"))
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="spend"):
        customers().drop("spend").select(model.expr("cluster"))


@ENGINES
@pytest.mark.parametrize("name", [None, "twice"])
def test_a_refilled_numpy_buffer_is_scored_anew(engine, name):
    """A frame shares the array's memory, so the rows of the last query change with it."""
    model = customers().ml.fit(Counting("spend"))
    kept = {None: model.expr().struct.field("twice"), "twice": model.expr("twice")}
    buffer = np.zeros(50)
    for value in 1.0, 2.0, 3.0:
        buffer[7] = value
        found = collected(pl.DataFrame({"spend": buffer}), lambda x: x.select(kept[name]), engine)
        assert found["twice"][7] == 2 * value
