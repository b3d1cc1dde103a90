"""DuckDB relations, pandas frames and Arrow streams, wherever rows go in."""

from datetime import timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests.store_helpers import create_table, customers, segments

MANY = "select range as id, (hash(range) % 7)::double as x from range({})"


class Stream:
    def __init__(self, frame):
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema=None):
        frame = self.frame
        self.frame = None  # As a reader of record batches, it gives its rows once.
        return frame.__arrow_c_stream__(requested_schema)


@pytest.fixture
def connection():
    return duckdb.connect()


@pytest.fixture(params=["relation", "pandas", "stream"])
def foreign(request, connection):
    def convert(frame):
        if request.param == "pandas":
            return pytest.importorskip("pandas").DataFrame(frame.to_dict(as_series=False))
        if request.param == "stream":
            return Stream(frame)
        create_table(connection, "source", frame)
        return connection.table("source")

    return convert


def test_every_way_in_takes_other_frames(foreign, connection):
    frame, model, store = customers(), segments(), pml.Store(connection)
    new = customers(40, seed=1, start=50)

    def same(found, expected):
        assert_frame_equal(found.lazy().collect(), expected)

    same(pml.ml(foreign(frame)).pca(2), frame.ml.pca(2))
    fitted = pml.ml(foreign(frame)).fit(pml.Standardize(), pml.KMeans(3))
    same(fitted.transform(foreign(new)), model.transform(new))
    same(model.drift(foreign(new)), model.drift(new))
    store.save("m", model, foreign(frame), "customer_id")
    assert store.score("m", foreign(new)) == 40
    expected = model.transform(pl.concat([frame.head(50), new]))["customer_id", "cluster"]
    same(store.sql("select customer_id, cluster from m order by 1"), expected)


def test_a_relation_stays_lazy_and_reads_only_the_columns_in_use(connection):
    relation = connection.sql(
        "select range % 3 as x, to_days(range::int % 2) as gap, 1 as x, "
        "if(range > 0, error('read'), 0) as unused from range(6)"
    )

    model = pml.ml(relation).fit(pml.Standardize(["x", "gap"]))
    query = model.transform(relation)

    assert model.tables["feature_scaling"]["mean"].to_list() == [1, 0.5]
    assert query.collect_schema().names() == ["x", "gap", "x_1", "unused"]
    assert query.filter(pl.col("x") > 0).select("x_1").head(1).collect().item() == 1
    assert connection.execute("select 1").fetchall() == [(1,)]


def test_a_streamed_fit_passes_over_a_relation_again(connection):
    with pml.Config(memory_limit="1MB"):
        model = pml.ml(connection.sql(MANY.format(400_000))).fit(pml.Standardize(), pml.KMeans(7))
    sizes = connection.sql(f"select count(*) from ({MANY.format(400_000)}) group by x").fetchall()
    assert sorted(model.tables["cluster_summary"]["n_rows"]) == sorted(n for (n,) in sizes)


@pytest.mark.parametrize("kind", ["relation", "lazy", "path"])
def test_a_query_on_the_stores_own_connection_is_saved_and_scored(tmp_path, kind):
    connection = duckdb.connect(tmp_path / "results.duckdb")
    store = pml.Store(tmp_path / "results.duckdb" if kind == "path" else connection)
    model = pl.DataFrame({"x": [0, 1, 5, 6]}).ml.fit(pml.KMeans(2))
    if kind != "path":
        connection.begin()
    n = 1_500_000 if kind == "lazy" else 800_000
    connection.execute(f"create temp table t as {MANY.format(n)}")

    def rows(query):
        if kind == "lazy":  # A LazyFrame that nothing marks as DuckDB's, like `.pl(lazy=True)`.
            return model.transform(connection.sql(query)).drop("cluster")
        return connection.sql(query)

    store.save("m", model, rows("from t"), "id")
    assert store.score("m", rows("select id + 700_000 as id, x from t")) == n

    assert connection.sql("select count(*), count(distinct id) from m").fetchall() == [
        (n + 700_000, n + 700_000)
    ]


def test_a_refusal_leaves_the_connection_of_a_long_query_free(connection):
    model = pl.DataFrame({"x": [0, 1, 5, 6]}).ml.fit(pml.KMeans(2))
    endless = connection.sql(f"select id // 2 as id, x from ({MANY.format(10**12)})")

    with pytest.raises(pml.InputError, match="duplicates"):
        pml.Store(connection).save("m", model, endless, "id")

    assert connection.execute("select 1").fetchall() == [(1,)]


def test_pandas_types_need_no_pyarrow():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            0: [1.0, np.nan, 3.0],
            "plan": ["a", None, "b"],
            "Plan": pd.Categorical(["low", "high", None], ["low", "high"]),
            "gap": pd.to_timedelta([1, 2, None], unit="D"),
            "n": pd.array([1, None, 3]),
        },
        index=[7, 5, 3],
    )

    found = pml.ml(frame).standardize("0")

    assert found.schema["Plan"] == pl.Enum(["low", "high"])
    assert found.drop("0").rows() == [
        ("a", "low", timedelta(1), 1),
        (None, "high", timedelta(2), None),
        ("b", None, None, 3),
    ]
    assert found["0"].null_count() == 1
    with pytest.raises(pml.InputError, match="several columns named 'n'"):
        pml.ml(frame[["n", "n"]])
    with pytest.raises(pml.InputError, match="got Series"):
        pml.ml(frame["n"])


def test_types_that_polars_lacks_arrive_as_text():
    pd = pytest.importorskip("pandas")
    model = pl.DataFrame({"x": [1.0, 2.0, 9.0]}).ml.fit(pml.KMeans(2))
    frame = pd.DataFrame({"x": [1.0, 9.0], "month": pd.PeriodIndex(["2026-01", None], freq="M")})
    frame["band"] = pd.cut(frame["x"], [0, 5, 10])
    relation = duckdb.connect().sql("select 1 as x, union_value(a := 7) as either")

    rows = model.transform(frame).select("month", "band").rows()

    assert rows == [("2026-01", "(0, 5]"), (None, "(5, 10]")]
    assert model.transform(relation).collect()["either"].to_list() == ["7"]
