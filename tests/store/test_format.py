"""Format versions, migrations, old clients and the example queries."""

import re
import shutil
from datetime import datetime

import duckdb
import polars as pl
import pytest

import polars_ml as pml
from polars_ml.store import migrations
from polars_ml.store.layout import declared_tables, view_names
from tests import store_fixture
from tests.store_helpers import (
    ROOT,
    answers,
    ask,
    choices,
    clients,
    create_table,
    drivers,
    plain_sql,
)

CURRENT = migrations.current_version()
VIEWS = view_names(table.name for table in declared_tables())
EXAMPLES = {path.stem: path.read_text("utf-8") for path in (ROOT / "sql/examples").glob("*.sql")}


def definitions(path):
    return plain_sql(
        path,
        "select schema_name, table_name, column_name, data_type, comment from duckdb_columns() "
        "where not internal and table_name not like 'rows%' and table_name <> 'tastes' "
        "order by all",
    )


@pytest.mark.parametrize("version", ["1_copy", *range(1, CURRENT + 1)])
def test_a_store_of_each_format_version_still_works(tmp_path, version):
    path = store_fixture.unpack(version, tmp_path)
    store, new = pml.Store(path), pl.DataFrame({"id": ["h", "i"], "x": [3, 12]})

    assert store.load("line").transform(new)["cluster"].to_list() == [0, 1]
    assert store.load("sizes").transform(new)["knn_prediction"].to_list() == [False, True]
    assert store.load("tastes").transform(choices())["cluster"].n_unique() == 2
    shares = store.load("csat").tables["driver_rankings"]["share"]
    assert shares.to_list() == pytest.approx([0.8, 0.2])
    store.score("line", new)
    clusters = store.sql("select cluster from line order by id").to_series()
    assert clusters.to_list() == [0, 0, 0, 1, 1, 2, 2, 0, 1]

    store_fixture.fill(pml.Store(tmp_path / "fresh.duckdb"))
    assert definitions(path) == definitions(tmp_path / "fresh.duckdb"), "this needs a migration"


def test_an_upgrade_joins_the_users_transaction(tmp_path):
    path = store_fixture.unpack(1, tmp_path)
    for end, version in (("rollback", 1), ("commit", CURRENT)):
        with duckdb.connect(path) as connection:
            connection.begin()
            pml.Store(connection).score("line", pl.DataFrame({"id": ["h", "i"], "x": [3, 12]}))
            pml.Store(connection).save("csat", drivers())
            connection.execute(end)
        assert applied(path)[-1] == version


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    """Make this release a later one, with one more migration for each call."""
    folder = shutil.copytree(migrations.MIGRATIONS, tmp_path / "migrations")

    def add(script):
        monkeypatch.setattr(migrations, "MIGRATIONS", folder)
        number = folder / f"{migrations.current_version() + 1:03}"
        number.mkdir()
        (number / "change.sql").write_text(script)

    return add


NEW_COLUMN = """
alter table _polars_ml.driver_rankings add column note varchar default 'old';
comment on column _polars_ml.driver_rankings.note is 'A remark.';"""
NEW_TABLE = """
create table _polars_ml.trees (run_id bigint, step integer, row_index bigint, depth integer);
comment on table _polars_ml.trees is 'One row per tree''s root.';
comment on column _polars_ml.trees.depth is 'Its depth.';"""


def applied(path):
    return [n for (n,) in plain_sql(path, "select format_version from _polars_ml.migrations")]


@pytest.fixture
def path(tmp_path):
    pml.Store(tmp_path / "results.duckdb").save("csat", drivers())
    return tmp_path / "results.duckdb"


def test_migrations_upgrade_tables_and_views_and_keep_the_runs(path, add_migration):
    add_migration(NEW_COLUMN)
    add_migration(NEW_TABLE)
    assert pml.Store(path, read_only=True).load("csat").tables["driver_rankings"].height == 3

    pml.Store(path).delete("csat", keep_last=1)

    assert applied(path) == list(range(1, CURRENT + 3))
    assert plain_sql(path, "select note from driver_rankings") == [("old",)] * 3
    assert pml.Store(path).sql("from trees_history").columns == ["model", "run_id", "step", "depth"]


def test_a_failed_migration_leaves_the_version_before_it(path, add_migration):
    add_migration(NEW_COLUMN)
    add_migration(NEW_TABLE + "select error('this migration fails');")

    with pytest.raises(pml.StoreError, match="this migration fails"):
        pml.Store(path).save("csat", drivers())

    assert applied(path) == list(range(1, CURRENT + 2))
    assert plain_sql(path, "from duckdb_tables() where table_name = 'trees'") == []
    assert plain_sql(path, "select count(*) from driver_rankings") == [(3,)]


def test_a_migration_never_replaces_the_users_table(path, add_migration):
    plain_sql(path, 'create table "Trees" as select 1 as oak')
    add_migration(NEW_TABLE)

    pml.Store(path).save("csat", drivers())

    assert plain_sql(path, "from trees") == [(1,)]


def test_a_store_from_a_newer_release_is_refused_untouched(path, add_migration, monkeypatch):
    add_migration(NEW_TABLE)
    store = pml.Store(path)
    store.save("csat", drivers())
    monkeypatch.undo()
    before = path.read_bytes()
    calls = [
        lambda: store.save("csat", drivers()),
        lambda: store.score("csat", answers()),
        lambda: store.load("csat"),
        lambda: store.sql("from model_runs"),
        lambda: store.delete("csat"),
        lambda: store.publish(path.with_name("copy.duckdb")),
    ]

    for call in calls:
        with pytest.raises(pml.StoreError, match=f"format version {CURRENT + 1}, from a newer"):
            call()

    assert path.read_bytes() == before


@pytest.fixture(scope="module")
def two_weeks(tmp_path_factory):
    """Between the runs, `e` moves from the middle cluster to the top, and two drivers swap."""
    path = tmp_path_factory.mktemp("store") / "results.duckdb"
    store = pml.Store(path)
    weeks = {
        "2026-01-05": ([0, 1, 2, 3, 20, 21, 22, 50], (3, 1, 0.2)),
        "2026-01-12": ([0, 1, 3, 8, 52, 21, 22, 50], (1, 3, 0.2)),
    }
    earlier = None
    for as_of, (x, effects) in weeks.items():
        rows = pl.DataFrame({"id": list("abcdefgh"), "x": x})
        steps = pml.Standardize(), pml.PCA(1), pml.KMeans(3, standardize=True, match=earlier)
        earlier = rows.ml.fit(*steps)
        store.save("segments", earlier, rows, "id", as_of)
        # `range` follows `service`: it correlates well with the target, but adds little.
        survey = answers(effects=effects).with_columns(
            range=pl.col("service") + pl.col("range") / 2
        )
        store.save("csat", drivers(survey), as_of=as_of)
    store.score("segments", pl.select(id=pl.format("z{}", pl.int_range(200)), x=51))
    # Customer 7 pays what others do, has had bad service, and has a wide range.
    churn = answers(400, effects=(3, -2, -1)).with_row_index("customer_id")
    churn = churn.with_columns(left=pl.col("satisfaction") > 0).drop("satisfaction")
    churn[7, "price"], churn[7, "service"], churn[7, "range"] = 0, -2, 2
    store.save(
        "churn", churn.ml.fit(pml.KeyDrivers("left", methods="linear")), churn, "customer_id"
    )
    with duckdb.connect(path) as connection:
        create_table(connection, "arrivals", pl.DataFrame({"x": [2, 60, None]}))
    return path


def column(rows, name):
    return [row[name] for row in rows]


ANSWERS = {
    "cluster_members": ("key", ["c", "b", "a", "d"]),
    "segment_profiles": ("mean", [3, 21.5, 51]),
    "who_moved": ("key", ["e"]),
    "outliers": ("key", ["d", "a", "b"]),
    "why_at_risk": ("driver", ["service", "price", "range"]),
    "weekly_drift": ("feature", ["x"]),
    "top_drivers": ("driver", ["service", "range", "price"]),
    "method_disagreement": ("worst_rank", [3, 3]),
    "ranks_over_time": ("places_gained", [None, None, None, 1, 1, -2]),
}


@pytest.mark.parametrize("example", sorted(EXAMPLES))
def test_each_example_gives_the_known_answer(two_weeks, example):
    name, expected = ANSWERS[example]
    assert pml.Store(two_weeks).sql(EXAMPLES[example])[name].to_list()[: len(expected)] == expected


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("client", clients())
def test_a_client_without_python_runs_views_examples_and_macro(
    two_weeks, tmp_path, client, published
):
    path = two_weeks
    if published:
        pml.Store(two_weeks).publish(path := tmp_path / "copy.duckdb")
    views = [*VIEWS, "segments"]
    counts = " union all ".join(
        f"select '{v}' as v, count(columns(*)) from (select t::varchar from {v} t)" for v in views
    )

    found = {tuple(row.values()) for row in ask(client, path, counts)}

    assert found == set(plain_sql(two_weeks, counts))
    assert {("cluster_membership_history", 216), ("driver_rankings", 6)} < found
    for example, (name, expected) in ANSWERS.items():
        assert column(ask(client, path, EXAMPLES[example]), name)[: len(expected)] == expected
    assert column(ask(client, path, "from segments_score('arrivals')"), "cluster") == [0, 2, None]
    uncommented = "from duckdb_columns() where comment is null and table_name = 'driver_rankings'"
    assert column(ask(client, path, uncommented), "column_name") == ["run_id", "step", "row_index"]


@pytest.mark.parametrize("client", clients())
def test_a_client_reads_odd_keys_and_scores_arrays(tmp_path, client):
    moment = pl.Series([datetime(2026, 1, 1), datetime(2026, 1, 2)], dtype=pl.Datetime("ns", "UTC"))
    rows = pl.DataFrame({"at": moment, "time": moment.dt.time(), "v": [[0.0, 1.0], [3.0, 5.0]]})
    rows = rows.cast({"v": pl.Array(pl.Float64, 2)})
    steps = pml.Standardize(), pml.PCA(1, reconstruction_error=True), pml.KMeans(2)
    model, path = rows.ml.fit(*steps), tmp_path / "results.duckdb"
    pml.Store(path).save("m", model, rows, ["at", "time"])

    assert len(ask(client, path, "from m join cluster_membership using (cluster)")) == 2
    table = "create temp table t as from (values ([0, 1]), ([3, 5]), ([1, null]), (null)) x(v);"
    expected = [*model.transform(rows)["cluster"], None, None]
    for query in ("from m_score('t')", model.to_sql("t")):
        assert column(ask(client, path, table + query), "cluster") == expected
    with pytest.raises(RuntimeError, match="clashes"):
        ask(client, path, table + "alter table t add pc1 int; from m_score('t')")


def test_the_sql_reference_names_every_view_column_and_example(two_weeks):
    text = (ROOT / "docs/sql.md").read_text("utf-8")
    for view in (name for name in VIEWS if not name.endswith("_history")):
        line = "".join(re.findall(rf"^\| `{view}` \|.*", text, re.MULTILINE))
        columns = set(pml.Store(two_weeks).sql(f"from {view}").columns) - {
            "model",
            "run_id",
            "step",
            "cluster_name",
        }
        assert columns <= set(re.findall(r"`(\w+)`", line)), "run tests.store_reference"
    assert all(f"{example}.sql" in text for example in EXAMPLES)
