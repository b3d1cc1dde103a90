"""Tables that the store derives from declarations, those of outside steps too."""

from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from polars_ml.extend import COUNT, REAL, TEXT, Step, Table, step
from tests import store_fixture
from tests.store_helpers import contents, customers, plain_sql, segments

ROWS = pl.DataFrame({"x": [1.0, 2.0, 6.0]})


def fitted(kind, declared, **values):
    """A model of an outside step that learns these values. A second call is its next release."""

    def learn(self, data):
        return {declared[0].name: pl.DataFrame(values)}

    members = {"__annotations__": {"columns": object}, "columns": None, "learn": learn}
    return ROWS.ml.fit(
        step(f"tests.{kind}")(type(kind, (Step,), {**members, "TABLES": declared}))()
    )


def notes(name="notes", **columns):
    return Table(name, "One row per note.", **{n: (t, f"The {n}.") for n, t in columns.items()})


@pytest.fixture
def store(connection):
    return pml.Store(connection)


def test_a_table_of_any_types_and_names_round_trips_with_views_and_comments(store):
    values = {
        'it\'s "x"; --': pl.Series(["b", None], dtype=pl.Enum(["b", "a"])),
        "^day$": pl.Series([date(2026, 1, 1), None]),
        "gap": pl.Series([timedelta(hours=36), None]),
        "small": pl.Series([1, 2], dtype=pl.UInt8),
        "pair": pl.Series([[1.0, 2.0], [3.0, None]], dtype=pl.Array(pl.Float32, 2)),
        "point": pl.Series([{"a": 1, "b": "x"}, {"a": 2, "b": None}]),
    }
    table = notes("my $notes's", **{name: series.dtype for name, series in values.items()})
    model = fitted("Odd", (table,), **values)
    store.save("first", segments(), customers(), "customer_id")

    store.save("odd", model)

    assert_frame_equal(store.load("odd").tables[table.name], model.tables[table.name])
    assert store.sql("""select gap from "my $notes's_history" """)["gap"].equals(values["gap"])
    comment = (
        "select comment from duckdb_columns() where schema_name = 'main' and column_name = 'gap'"
    )
    assert store.sql(comment)["comment"].to_list() == ["The gap."] * 2
    store.delete("odd")
    assert store.sql("""from _polars_ml."my $notes's" """).is_empty()


def test_an_earlier_run_loads_with_new_columns_null_and_new_tables_empty(store):
    store.save("m", fitted("Growing", (notes(text=TEXT),), text=["old"]))
    later = fitted(
        "Growing", (notes(n=COUNT, text=TEXT), notes("more", n=COUNT)), n=[1], text=["new"]
    )

    for _ in ("before the store has them", "after"):
        tables = store.load("m", 1).tables
        assert tables["notes"].rows() == [(0, None, "old")]
        assert tables["more"].schema == {"step": pl.Int32, "n": pl.Int64}
        store.save("m", later)

    assert store.sql("select n, text from notes_history").rows()[:2] == [(None, "old"), (1, "new")]


def test_two_steps_share_a_table_and_each_loads_its_own_columns(store):
    store.save("a", fitted("A", (notes(text=TEXT, a=REAL),), text=["a"], a=[0.5]))
    store.save("b", fitted("B", (notes(text=TEXT, b=COUNT),), text=["b"], b=[2]))

    assert store.sql("select text, a, b from notes").rows() == [("a", 0.5, None), ("b", None, 2)]
    assert store.load("a").tables["notes"].columns == ["step", "text", "a"]


@pytest.mark.parametrize(
    ("table", "values", "message"),
    [
        (notes(text=COUNT), {"text": [1]}, "declared as BIGINT, but .* VARCHAR"),
        (notes(n=COUNT), {"n": [1.5]}, "is Float64, but is declared as Int64"),
        (notes(n=COUNT), {"n": [1], "other": [1]}, "'other' .* not declared"),
        (notes(model=TEXT), {"model": ["x"]}, "'model' and 'model'"),
        (notes("Notes", n=COUNT), {"n": [1]}, "differ only by case"),
        (notes("runs", n=COUNT), {"n": [1]}, "cannot be named 'runs'"),
        (notes("b", n=COUNT), {"n": [1]}, "store's own views"),
    ],
)
def test_a_table_that_would_not_load_as_saved_is_refused(store, connection, table, values, message):
    store.save("a", fitted("A", (notes(text=TEXT),), text=["a"]))
    before = contents(connection)

    with pytest.raises(pml.PolarsMLError, match=message):
        store.save("b", fitted("B", (table,), **values))

    assert contents(connection) == before


def test_a_model_and_a_table_keep_the_names_that_format_2_wants(tmp_path):
    path = store_fixture.unpack(1, tmp_path)
    plain_sql(
        path,
        """create table "Cluster_Names" as select 'mine' as note;
        update _polars_ml.runs set model = 'model_drift' where model = 'line';
        alter view line rename to model_drift""",
    )
    store, new = pml.Store(path), pl.DataFrame({"id": ["h", "i"], "x": [3, 12]})

    with pytest.warns(pml.PolarsMLWarning) as warned:
        store.score("model_drift", new)
    assert [str(each.message).split("'")[1] for each in warned] == ["model_drift", "cluster_names"]
    assert store.sql("from model_drift").height == 9
    assert store.sql("select distinct n_rows from model_drift_history").item() == 2
    store.save("model_drift", store.load("model_drift"), new, "id", as_of="2026-03-01")
    assert store.sql("from model_drift").height == 2
    assert store.sql("from cluster_names").rows() == [("mine",)]

    store.delete("model_drift")
    store.save("csat", store.load("csat"))
    assert "drifted" in store.sql("from model_drift").columns


@pytest.mark.parametrize("version", [1, "1_copy"])
def test_a_read_only_file_of_format_1_loads_and_is_republished_unchanged(tmp_path, version):
    path = store_fixture.unpack(version, tmp_path)
    before, store = path.read_bytes(), pml.Store(path, read_only=True)

    for _ in range(2):
        store.publish(tmp_path / "again.duckdb")

    for each in (store, pml.Store(tmp_path / "again.duckdb")):
        model = each.load("line")
        assert model.transform(store_fixture.LINE)["cluster"].to_list() == [0, 0, 0, 1, 1, 2]
        assert model.tables["model_features"]["min"].is_null().all()
        assert each.runs("line")["n_keys"].to_list() == [7, 6]
    assert path.read_bytes() == before


def test_cluster_names_are_in_every_view_that_has_clusters(store):
    rows = customers()
    steps = pml.KMeans(2, prefix="coarse_"), pml.KMeans(3), pml.Profile("cluster", ["spend"])
    model = rows.ml.fit(*steps).name_clusters({0: "It's [0]", 2: "Two"})
    store.save("m", model, rows, "customer_id")
    store.score("m", customers(40, start=100))

    expected = [(0, "It's [0]"), (1, None), (2, "Two")]
    for view in ("m", "cluster_membership", "model_drift", "group_profiles", "cluster_profiles"):
        step = "and step > 0" * (view == "cluster_profiles")
        query = f"select distinct cluster, cluster_name from {view} where cluster >= 0 {step}"
        assert sorted(store.sql(query).rows()) == expected, view
    assert store.sql("from cluster_summary where step = 0")["cluster_name"].is_null().all()
