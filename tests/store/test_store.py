"""Saving, loading and the history of runs."""

import json
from datetime import date, datetime, timedelta, timezone

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from polars_ml.core.registry import registered_steps
from tests.store_helpers import answers, choices, customers, drivers, file_contents, segments


@pytest.fixture
def store():
    return pml.Store(":memory:")


def _labelled():
    frame = customers()
    return frame.with_columns(
        tier=(pl.col("spend") > 4).cast(pl.String).cast(pl.Enum(["true", "false"]))
    )


def _embedded():
    vectors = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    return customers().with_columns(embedding=vectors)


MODELS = {
    "standardize": (customers, lambda: [pml.Standardize(ddof=0)]),
    "pca": (customers, lambda: [pml.PCA(0.9, standardize=True, reconstruction_error=True)]),
    "kmeans": (customers, lambda: [pml.KMeans(3, standardize=True, history=True, distance=True)]),
    "kmeans from a start": (customers, lambda: [pml.KMeans(2, init=np.eye(2, 3))]),
    "kmeans matched": (customers, lambda: [pml.KMeans(2, match=segments())]),
    "chain": (_embedded, lambda: [pml.Standardize(), pml.PCA(3), pml.KMeans(3, prefix="a_")]),
    "prepared": (
        lambda: _labelled().with_columns(rating=pl.Series(["low", "high", None] * 20)),
        lambda: [
            pml.Recode("rating", scale=["low", "high"]),
            pml.Impute(),
            pml.Clip("spend"),
            pml.Log("visits"),
            pml.Encode("tier"),
            pml.Normalize(),
        ],
    ),
    "mixture": (customers, lambda: [pml.Mixture([2, 3, 4])]),
    "profile": (_labelled, lambda: [pml.Profile("tier")]),
    "choose_k": (customers, lambda: [pml.Standardize(), pml.ChooseK(range(1, 5))]),
    "drivers": (answers, lambda: [pml.KeyDrivers("satisfaction", methods="linear", bootstrap=20)]),
    "drivers by segment": (
        lambda: answers(600).with_columns(region=pl.Series(["north", "south"] * 300)),
        lambda: [
            pml.KeyDrivers(
                "satisfaction", methods="linear", by="region", groups={"offer": ["price", "range"]}
            )
        ],
    ),
    "knn classes": (_labelled, lambda: [pml.KNN("tier", [1, 3], standardize=True)]),
    "knn numbers": (customers, lambda: [pml.KNN("spend", 3)]),
    "latent_class": (
        choices,
        lambda: [pml.LatentClass("chosen", [1, 2, 3], ["price", "quality"], person="person")],
    ),
}


@pytest.mark.filterwarnings("ignore:no membership")
@pytest.mark.parametrize("case", MODELS)
def test_a_loaded_model_and_its_views_equal_the_original(case, tmp_path):
    frame, steps = (make() for make in MODELS[case])
    model = frame.ml.fit(*steps)
    store = pml.Store(tmp_path / "results.duckdb")
    run_id = store.save("m", model)

    loaded = store.load("m")

    assert repr(loaded) == repr(model)
    assert list(loaded.tables) == list(model.tables)
    if model.steps[-1].outputs:
        assert_frame_equal(loaded.transform(frame), model.transform(frame), check_exact=True)
    with duckdb.connect(tmp_path / "results.duckdb") as connection:
        for name, table in model.tables.items():
            assert_frame_equal(loaded.tables[name], table, check_exact=True)
            expected = table.select(pl.lit("m").alias("model"), pl.all())
            expected.insert_column(1, pl.Series("run_id", [run_id] * table.height, pl.Int64))
            expected = expected.head(table.height)
            for view in (name, f"{name}_history"):
                found = pl.DataFrame(connection.sql(f"from {view}"))
                if "cluster_name" in found.columns and "cluster_name" not in table.columns:
                    assert found.drop_in_place("cluster_name").is_null().all()
                assert_frame_equal(found, expected, check_exact=True)


def test_the_round_trips_cover_every_step():
    tested = {type(step) for _, steps in MODELS.values() for step in steps()}
    exported = (getattr(pml, name) for name in pml.__all__)
    assert tested == {kind for kind in exported if kind in registered_steps().values()}


def test_every_declared_table_matches_its_views(store):
    store.save("csat", drivers())
    for kind in (kind for kind in registered_steps().values() if hasattr(pml, kind.__name__)):
        for name, schema in kind.table_schemas().items():
            expected = {"model": pl.String, "run_id": pl.Int64, "step": pl.Int32, **schema}
            if "cluster" in schema:
                expected["cluster_name"] = pl.String
            for view in (name, f"{name}_history"):
                assert list(store.sql(f"from {view}").schema.items()) == list(expected.items()), (
                    view
                )


def test_every_view_column_and_macro_has_a_comment(store):
    store.save("segments", segments(), customers(), "customer_id")
    comments = store.sql("""
        select view_name as name, comment from duckdb_views()
        where schema_name = 'main' and not internal
        union all
        select table_name || '.' || column_name, comment from duckdb_columns()
        where schema_name = 'main' and not internal
        union all
        select function_name, comment from duckdb_functions() where not internal""")

    assert {"segments.cluster", "segments_score", "driver_rankings.lmg"} < set(comments["name"])
    assert comments.filter(pl.col("comment").fill_null("") == "")["name"].to_list() == []


def test_model_runs_records_time_steps_options_and_version(store):
    before = datetime.now(timezone(timedelta(0))).replace(tzinfo=None)
    store.save("segments", segments(), customers(), "customer_id", as_of="2026-03-01")

    run = store.sql("from model_runs").row(0, named=True)

    assert before <= run.pop("saved_at") < before + timedelta(minutes=5)
    assert json.loads(run.pop("options"))[1]["k"] == 3
    assert run == {
        "model": "segments",
        "run_id": 1,
        "is_latest": True,
        "as_of": datetime(2026, 3, 1),
        "steps": ["Standardize", "KMeans"],
        "version": pml.__version__,
        "key_columns": ["customer_id"],
        "n_keys": 60,
    }


def test_a_query_without_run_id_counts_no_row_twice(store):
    for k in (2, 4, 3):
        last = store.save("segments", segments(k=k), customers(), "customer_id")

    def count(view):
        return store.sql(f"select count(*), count(distinct run_id), max(run_id) from {view}").row(0)

    assert count("cluster_membership") == (60, 1, last)
    assert count("cluster_summary") == (3, 1, last)
    assert count("cluster_membership_history") == (180, 3, last)
    assert count("cluster_summary_history") == (9, 3, last)
    assert store.load("segments", 2).tables["cluster_summary"].height == 4


def test_the_greatest_as_of_is_the_latest_and_the_same_one_is_replaced(store):
    def save(k, as_of):
        return store.save("segments", segments(k=k), customers(10 * k), "customer_id", as_of)

    def shown():
        store.sql("create or replace table t as from (values (9, 3, 0)) v(spend, visits, tenure)")
        distance = store.sql("select count(*) from segments_score('t')").item()
        return store.sql("from segments").height, store.load("segments").steps[1].step.k, distance

    march = save(2, date(2026, 3, 1))
    february = save(3, "2026-02")
    assert shown() == (20, 2, 1)

    again = save(4, datetime(2026, 3, 1, 2, tzinfo=timezone(timedelta(hours=2))))
    assert shown() == (40, 4, 1)
    assert again > february > march
    assert store.sql("select run_id from model_runs")["run_id"].to_list() == [february, again]
    assert store.sql("from cluster_membership_history").height == 70
    assert store.sql("from cluster_summary_history").height == 7


def test_a_dated_run_behind_an_undated_one_warns(store):
    store.save("csat", drivers())
    with pytest.warns(pml.PolarsMLWarning, match="run 2 is not the latest"):
        store.save("csat", drivers(), as_of="2020-01-01")


def test_delete_one_run_old_runs_or_all(store):
    store.save("csat", drivers())
    first, second, third, fourth = (
        store.save("segments", segments(k=k), customers(10 * k), "customer_id") for k in range(2, 6)
    )
    store.sql("create table arrivals as select 9.0 as spend, 3.0 as visits, 0.0 as tenure")

    assert store.delete("segments", run_id=fourth) == [fourth]
    assert store.sql("from segments").height == store.sql("from cluster_membership").height == 40
    assert store.delete("segments", keep_last=1) == [first, second]
    assert store.delete("segments", keep_last=5) == []
    assert store.sql("select distinct run_id from cluster_centroids_history").item() == third
    assert store.delete("segments") == [third]

    assert store.sql("select model from model_runs").item() == "csat"
    assert store.sql("from cluster_membership_history").is_empty()
    assert store.sql("from duckdb_tables() where table_name like 'rows%'").is_empty()
    for gone in ("segments", "segments_score('arrivals')"):
        with pytest.raises(pml.StoreError, match="does not exist"):
            store.sql(f"from {gone}")
    assert store.save("csat", drivers()) == fourth + 1


def test_the_macro_follows_the_latest_run(store):
    store.sql("create table t as select 30 as x")
    low, high = (pl.DataFrame({"x": x}).ml.fit(pml.Standardize()) for x in ([0, 1, 2], [0, 10, 20]))

    def z():
        return store.sql("from z_score('t')").item()

    store.save("z", low, as_of="2026-01-01")
    newest = store.save("z", high, as_of="2026-03-01")
    store.save("z", low, as_of="2026-02-01")
    assert z() == pytest.approx(2)
    store.delete("z", newest)
    assert z() == pytest.approx(29)
    store.save("z", customers().ml.fit(pml.KNN("spend", 3)), as_of="2026-04-01")
    with pytest.raises(pml.StoreError, match="does not exist"):
        z()


def test_a_clustering_without_rows_says_so_and_shows_no_stale_members(store):
    store.save("segments", segments(), customers(), "customer_id")

    with pytest.warns(pml.PolarsMLWarning, match="no membership was stored"):
        store.save("segments", segments())

    assert store.sql("from cluster_membership").is_empty()
    assert store.sql("from duckdb_views() where view_name = 'segments'").is_empty()
    assert store.sql("from cluster_membership_history").height == 60


def test_the_history_holds_the_rows_of_every_run(store):
    model = segments()
    for _ in range(7):
        store.save("segments", model, customers(5), "customer_id")
    counts = store.sql("select run_id, count(*) from cluster_membership_history group by run_id")
    assert sorted(counts.rows()) == [(run_id, 5) for run_id in range(1, 8)]


def test_missing_values_are_null_not_nan(store):
    rows = customers(3).with_columns(spend=pl.Series([1.0, float("nan"), None]))
    model = customers().ml.fit(pml.PCA(2, reconstruction_error=True), pml.KMeans(3))
    store.save("segments", model, rows, "customer_id")

    found = store.sql("select * exclude (customer_id, scored_at) from segments")

    assert found.columns == ["pc1", "pc2", "reconstruction_error", "cluster", "cluster_distance"]
    assert found.null_count().row(0) == (2,) * 5
    assert store.sql("from cluster_membership where cluster_distance > 100").is_empty()


def test_sql_takes_parameters_and_returns_any_ordinary_result(store):
    store.save("csat", drivers())

    assert store.sql("select driver from driver_rankings where rank = ?", [1]).item() == "price"
    assert store.sql("select $text", {"text": "';--"}).item() == "';--"
    odd = store.sql("select 1 as a, 2 as a, interval 36 hour as gap, ? as b", [3])
    assert odd.to_dicts() == [{"a": 1, "a_1": 2, "gap": timedelta(hours=36), "b": 3}]
    assert (
        store.sql("pivot driver_importance on method using max(rank) group by driver").height == 3
    )
    with pytest.raises(pml.StoreError, match="no_such_view"):
        store.sql("from no_such_view")
    with pytest.raises(pml.StoreError, match="too late"):
        store.sql("select if(range = 5_000_000, error('too late'), 0) from range(6_000_000)")


BAD_CALLS = {
    "null key": (
        lambda s: s.save("m", segments(), customers(2).with_columns(k=pl.Series([1, None])), "k"),
        "'k' has null",
    ),
    "NaN key": (
        lambda s: s.save("m", segments(), customers(1).with_columns(k=np.nan), "k"),
        "'k' has null or NaN",
    ),
    "duplicate key": (
        lambda s: s.save(
            "m", segments(), pl.concat([customers(), customers(start=59)]), "customer_id"
        ),
        "duplicates, such as 59",
    ),
    "duplicate key to score": (
        lambda s: s.score("segments", pl.concat([customers(1), customers(1)]).lazy()),
        "duplicates, such as 0",
    ),
    "no key": (lambda s: s.save("m", segments(), customers()), "`key` is required"),
    "unknown key": (lambda s: s.save("m", segments(), customers(), "id"), "no column 'id'"),
    "nested key": (
        lambda s: s.save("m", segments(), customers(1).with_columns(k=[1]), "k"),
        "cannot be a key",
    ),
    "key named as an output": (
        lambda s: s.save(
            "m", segments(), customers().rename({"customer_id": "Cluster"}), "Cluster"
        ),
        "'Cluster' and 'cluster' differ only by case",
    ),
    "keys that differ by case": (
        lambda s: s.save("m", segments(), customers(1).with_columns(Q1=1, q1=2), ["Q1", "q1"]),
        "'Q1' and 'q1'",
    ),
    "rows already transformed": (
        lambda s: s.save("m", segments(), segments().transform(customers()).lazy(), "customer_id"),
        "would add the column 'cluster'",
    ),
    "rows without a feature": (
        lambda s: s.score("segments", customers().drop("spend")),
        "no column 'spend'",
    ),
    "rows that are no frame": (lambda s: s.score("segments", {"spend": [1]}), "got dict"),
    "rows for an analysis": (
        lambda s: s.save("m", _labelled().ml.fit(pml.Profile("tier")), _labelled(), "customer_id"),
        "Profile gives no result per row",
    ),
    "another key": (lambda s: s.score("segments", customers(), key="spend"), "was saved by"),
    "a frame as the model": (lambda s: s.save("m", customers()), r"frame\.ml\.fit\(pml"),
    "a step as the model": (lambda s: s.save("m", pml.PCA(2)), r"frame\.ml\.fit\(pml\.PCA\("),
    "no name": (lambda s: s.save(drivers(), "m"), "`name` must be text"),
    "a view's name": (lambda s: s.save("Cluster_Summary", drivers()), "store's own views"),
    "another spelling": (lambda s: s.save("Segments", drivers()), "'Segments'.*'segments'"),
    "bad as_of": (lambda s: s.save("m", drivers(), as_of="last week"), "`as_of` must be"),
    "unknown model": (lambda s: s.load("segmnts"), "its models are 'csat', 'segments'"),
    "unknown model to score": (lambda s: s.score("x", customers()), "'csat', 'segments'"),
    "unknown model to delete": (lambda s: s.delete("x"), "'csat', 'segments'"),
    "another model's run": (lambda s: s.delete("csat", run_id=1), "its runs are 2"),
    "two ways to delete": (lambda s: s.delete("csat", 2, 1), "not both"),
    "negative keep_last": (lambda s: s.delete("csat", keep_last=-1), "`keep_last`"),
}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "results.duckdb"
    pml.Store(path).save("segments", segments(), customers(), "customer_id")
    pml.Store(path).save("csat", drivers())
    return path


@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_input_is_explained_and_changes_no_byte(case, filled):
    call, message = BAD_CALLS[case]
    before = filled.read_bytes()

    with pytest.raises(pml.PolarsMLError, match=message):
        call(pml.Store(filled))

    assert filled.read_bytes() == before
    assert list(filled.parent.iterdir()) == [filled]


@pytest.mark.parametrize("read_only", [False, True])
def test_a_mistyped_path_creates_nothing(tmp_path, read_only):
    store = pml.Store(tmp_path / "reslts.duckdb", read_only=read_only)
    calls = [
        lambda: store.sql("select 1"),
        lambda: store.load("m"),
        lambda: store.publish(tmp_path / "copy.duckdb"),
        lambda: store.score("m", customers()),
        lambda: store.delete("m"),
    ]
    for call in calls:
        with pytest.raises(pml.StoreError, match=r"reslts\.duckdb|read-only"):
            call()
    with pytest.raises(pml.PolarsMLError):
        store.save("m", segments(), pl.concat([customers()] * 2), "customer_id")
    assert list(tmp_path.iterdir()) == []


def test_a_missing_folder_and_a_folder_are_named(tmp_path):
    with pytest.raises(pml.StoreError, match=r"folder .*absent' does not exist"):
        pml.Store(tmp_path / "absent" / "results.duckdb").save("csat", drivers())
    with pytest.raises(pml.StoreError, match="is a folder"):
        pml.Store(tmp_path).save("csat", drivers())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["notes.duckdb", "empty.duckdb", "data.csv", "data.parquet"])
def test_a_file_that_is_no_database_is_refused(tmp_path, name):
    path = tmp_path / name
    if name.endswith("parquet"):
        customers().write_parquet(path)
    else:
        path.write_text("" if "empty" in name else customers().write_csv())
    before = path.read_bytes()

    for call in (lambda s: s.save("csat", drivers()), lambda s: s.load("csat")):
        with pytest.raises(pml.StoreError, match="as a DuckDB database"):
            call(pml.Store(path))

    assert path.read_bytes() == before


def test_a_read_only_store_reads_and_never_writes(filled):
    before, store = file_contents(filled), pml.Store(filled, read_only=True)
    changes = [
        lambda s: s.save("csat", drivers()),
        lambda s: s.score("segments", customers()),
        lambda s: s.delete("csat"),
        lambda s: s.sql("drop view segments"),
    ]

    assert store.sql("from segments").height == 60
    assert store.load("csat").tables["driver_rankings"].height == 3
    for change in changes:
        with pytest.raises(pml.StoreError, match="read-only"):
            change(store)
        with duckdb.connect(filled) as writer:  # DuckDB would let this process write.
            for read_only in (store, pml.Store(writer, read_only=True)):
                with pytest.raises(pml.StoreError, match="read-only"):
                    change(read_only)
    assert file_contents(filled) == before


@pytest.mark.parametrize(
    "name", ["polars_ml.duckdb", "main.duckdb", "it's my données.v2.db", "runs"]
)
def test_any_file_name_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    store = pml.Store(name)
    monkeypatch.chdir(tmp_path.parent)

    store.save("segments", segments(), customers(), "customer_id")

    assert store.sql("from cluster_membership").height == 60
    assert [path.name for path in tmp_path.iterdir()] == [name]
