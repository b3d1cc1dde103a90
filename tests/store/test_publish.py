"""Published copies: what they may replace, and the clients that hold them."""

import os
import shutil
import time

import duckdb
import polars as pl
import pytest

import polars_ml as pml
from tests import store_fixture
from tests.store_helpers import (
    ask,
    clients,
    customers,
    drivers,
    file_contents,
    plain_sql,
    posix_only,
    segments,
)


@pytest.fixture
def copy(store, tmp_path):
    store.publish(tmp_path / "dashboard.duckdb")
    return tmp_path / "dashboard.duckdb"


def members(path):
    return pml.Store(path, read_only=True, timeout=0).sql("from segments").height


def add_five(store, start=100):
    store.score("segments", customers(5, start=start))


@posix_only
def test_publish_replaces_a_copy_that_a_reader_holds(store, tmp_path, hold):
    copy = tmp_path / "dashboard.duckdb"
    store.publish(copy)
    reader = hold(copy, "read")

    store.score("segments", customers(5, start=100))
    store.publish(copy)

    assert reader.communicate("select count(*) from cluster_membership\n")[0] == "60\n"
    assert file_contents(copy) == file_contents(tmp_path / "results.duckdb")
    assert sorted(p.name for p in tmp_path.iterdir()) == ["dashboard.duckdb", "results.duckdb"]
    assert pml.Store(copy).save("segments", segments(), customers(), "customer_id") == 2


def test_publish_copies_the_users_tables_too(tmp_path):
    connection = duckdb.connect()
    connection.execute("""
        create table z_regions (id int primary key); insert into z_regions values (1);
        create table a_shops (region int references z_regions); insert into a_shops values (1)""")
    pml.Store(connection).save("csat", drivers())

    pml.Store(connection).publish(tmp_path / "copy.duckdb")

    assert plain_sql(tmp_path / "copy.duckdb", "select count(*) from a_shops, driver_rankings") == [
        (3,)
    ]
    connection.begin()
    with pytest.raises(pml.StoreError, match="inside a transaction"):
        pml.Store(connection).publish(tmp_path / "copy.duckdb")


def test_publish_refuses_the_store_itself_and_a_missing_folder(store, path):
    for target, message in (
        (path, "the store itself"),
        (path.parent / "no/copy", "does not exist"),
    ):
        with pytest.raises(pml.StoreError, match=message):
            store.publish(target)


def _scored_copy(store, target):
    store.publish(target)
    add_five(pml.Store(target))


def _forked_copy(store, target):
    store.publish(target)
    pml.Store(target).save("csat", drivers())
    store.save("csat", drivers())


NO_COPIES = {
    "a CSV": ("data.csv", lambda _, to: customers().write_csv(to)),
    "Parquet": ("data.parquet", lambda _, to: customers().write_parquet(to)),
    "text": ("notes.duckdb", lambda _, to: to.write_text("to do")),
    "a database": ("sales.duckdb", lambda _, to: plain_sql(to, "create table t as select 1")),
    "another store": ("other.duckdb", lambda _, to: pml.Store(to).save("csat", drivers())),
    "a backup": ("old.duckdb", lambda _, to: shutil.copy(to.with_name("results.duckdb"), to)),
    "a copy with scores of its own": ("copy.duckdb", _scored_copy),
    "a copy with runs of its own": ("copy.duckdb", _forked_copy),
}


@pytest.mark.parametrize("case", NO_COPIES)
def test_publish_replaces_nothing_but_an_earlier_copy(store, tmp_path, case):
    name, make = NO_COPIES[case]
    make(store, target := tmp_path / name)
    before = target.read_bytes()

    with pytest.raises(pml.StoreError, match="replaces only an earlier copy"):
        store.publish(target)

    assert target.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"results.duckdb", name}


def test_a_copy_is_not_published_onto_its_store_nor_onto_a_database_in_use(copy, path, hold):
    plain_sql(sales := path.with_name("sales.duckdb"), "create table t as select 1")
    hold(sales, "write")
    for target, reason in ((path, "not a published copy"), (sales, "is another database")):
        with pytest.raises(pml.StoreError, match=reason):
            pml.Store(copy).publish(target)


def test_a_copy_by_the_first_release_is_replaced_but_never_its_store(tmp_path):
    path, copy = (store_fixture.unpack(name, tmp_path) for name in (1, "1_copy"))
    pml.Store(path).score("line", pl.DataFrame({"id": ["h"], "x": [3]}))
    with pytest.raises(pml.StoreError, match="earlier copy"):
        pml.Store(copy).publish(path)

    pml.Store(path).publish(copy)

    assert plain_sql(copy, "select count(*) from line") == [(8,)]


@posix_only
def test_a_client_that_writes_to_the_old_copy_does_the_new_one_no_harm(store, copy, hold):
    dashboard = pml.Store(copy, read_only=True, timeout=0)
    holders = []
    for night in (1, 2):
        holders.append(hold(copy, "write"))
        add_five(store, 100 * night)
        store.publish(copy)
        for holder in holders:
            print(f"create table t{night} as select 1", file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "1\n"
        assert dashboard.sql("from segments").height == 60 + 5 * night

    for holder in holders:
        holder.kill()
        holder.wait()
    assert plain_sql(copy, "select count(*) from dashboard.main.segments") == [(70,)]
    store.publish(copy)
    assert not copy.is_symlink()
    assert {path.name for path in copy.parent.iterdir()} == {"dashboard.duckdb", "results.duckdb"}
    for client in clients():
        if isinstance(client, str):
            assert len(ask(client, copy, "from segments")) == 70


@posix_only
def test_a_client_may_write_many_nights_after_it_opened_the_copy(store, copy, hold):
    holder = hold(copy, "write")
    for _ in range(3):
        store.publish(copy)

    print("create table t as select 1", file=holder.stdin, flush=True)

    assert holder.stdout.readline() == "1\n"
    assert members(copy) == 60


@posix_only
def test_a_linked_copy_that_was_renamed_keeps_its_rows(store, copy, hold):
    hold(copy, "write")
    store.publish(copy)
    march = copy.rename(copy.with_name("march.duckdb"))
    add_five(store)

    store.publish(copy)

    assert (members(march), members(copy)) == (60, 65)


@posix_only
@pytest.mark.parametrize("read_only", [True, False])
def test_a_new_store_sees_the_new_copy_while_this_process_holds_the_old(store, copy, read_only):
    with duckdb.connect(copy, read_only=read_only) as old:
        for night in (1, 2):
            add_five(store, 100 * night)
            store.publish(copy)

            assert members(copy) == 60 + 5 * night
        assert old.execute("select count(*) from segments").fetchall() == [(60,)]


@posix_only
def test_a_file_that_was_replaced_under_a_writer_of_this_process_is_an_error(store, copy, path):
    with duckdb.connect(copy):
        add_five(store)
        os.replace(path, copy)
        with pytest.raises(pml.StoreError, match="has been replaced"):
            members(copy)
    assert members(copy) == 65


def test_a_published_copy_is_free_of_a_deleted_runs_bytes(store, copy, path):
    secret = os.urandom(16).hex().encode()
    store.save("private", segments(), customers(1).with_columns(email=secret), "email")
    store.publish(copy)
    assert secret in copy.read_bytes()

    store.delete("private")
    store.publish(copy)

    assert secret not in copy.read_bytes()


@posix_only
def test_the_next_publish_clears_the_draft_of_a_killed_one(store, path, start, hold):
    store.sql("create table large as select hash(range) as h from range(4_000_000)")
    copy = path.with_name("copy.duckdb")
    job = start(
        "import sys, polars_ml; polars_ml.Store(sys.argv[1]).publish(sys.argv[2])", path, copy
    )
    while not (drafts := list(path.parent.glob("*.draft"))):
        assert job.poll() is None
        time.sleep(0.002)
    job.kill()
    job.wait()
    assert drafts[0].exists()
    hold(at_work := path.with_name(".copy.0123456789ab.draft"), "write")

    store.publish(copy)

    assert set(path.parent.iterdir()) == {path, copy, at_work}


PUBLISHER = """
import sys, polars_ml as pml
store = pml.Store(sys.argv[1])
print("ready", flush=True)
sys.stdin.readline()
for _ in range(4):
    store.publish(sys.argv[2])
"""


@posix_only
def test_jobs_that_overlap_all_publish(path, copy, start, hold):
    hold(copy, "write")
    jobs = [start(PUBLISHER, path, copy) for _ in range(2)]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        job.stdin.close()

    assert [job.wait() for job in jobs] == [0, 0]
    assert members(copy) == 60


def test_a_copy_that_windows_will_not_replace_is_a_store_error(store, copy, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Zugriff verweigert")

    monkeypatch.setattr(type(copy), "replace", refuse)
    add_five(store)

    with pytest.raises(pml.StoreError, match="close the clients"):
        store.publish(copy)

    assert members(copy) == 60
    assert not list(copy.parent.glob("*.draft"))
