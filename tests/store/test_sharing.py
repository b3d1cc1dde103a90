"""A store among other processes, threads, crashes and the user's own objects."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pytest

import polars_ml as pml
from tests.store_helpers import (
    contents,
    customers,
    drivers,
    file_contents,
    plain_sql,
    posix_only,
    segments,
)


def test_a_wait_that_runs_out_names_the_holder_and_a_longer_one_succeeds(store, path, hold):
    holder = hold(path, "write")  # Possible only because the store has let go of the file.

    for call in (lambda s: s.sql("from segments"), lambda s: s.save("csat", drivers())):
        with pytest.raises(pml.StoreError, match=rf"locked by .*PID {holder.pid}\b"):
            call(pml.Store(path, timeout=0.1))

    threading.Timer(0.3, holder.stdin.close).start()
    assert store.save("csat", drivers()) == 2


def test_readers_share_the_file_even_after_a_failed_call(store, path, hold):
    with pytest.raises(pml.StoreError) as kept:
        store.delete("unknown")
    hold(path, "read")
    impatient = pml.Store(path, timeout=0)

    assert impatient.sql("from segments").height == 60
    assert impatient.load("segments").tables["cluster_summary"].height == 3
    impatient.publish(path.with_name("copy.duckdb"))
    assert "no model" in str(kept.value)


def test_a_store_joins_the_users_transaction(path):
    connection = duckdb.connect(path)
    store, empty = pml.Store(connection), contents(connection)

    def work():
        connection.begin()
        connection.execute("create table log as select 1 as done")
        store.save("segments", segments(), customers(), "customer_id")
        store.score("segments", customers(5, start=100))
        assert store.load("segments").tables["cluster_summary"].height == 3

    work()
    connection.rollback()
    assert contents(connection) == empty
    work()
    connection.commit()
    store.score("segments", customers(5, start=200))
    assert (
        connection.execute("from duckdb_views() where temporary and not internal").fetchall() == []
    )
    connection.close()
    assert plain_sql(path, "select count(*) from log, segments") == [(70,)]


def test_a_store_lives_in_the_current_database_whatever_else_is_there(path):
    connection = duckdb.connect()
    connection.execute(f"""
        attach '{path}' as "my db"; create schema "my db".work; use "my db".work;
        create temp view segments as select 1; create temp table model_runs as select 2;
        create view work.cluster_summary as select 3""")
    store = pml.Store(connection)

    store.save("segments", segments(), customers(), "customer_id")
    store.delete("segments")
    store.save("segments", segments(), customers(), "customer_id")

    assert connection.execute("from segments, model_runs, cluster_summary").fetchall() == [
        (1, 2, 3)
    ]
    connection.close()
    assert plain_sql(path, "select count(*) from segments, model_runs, cluster_summary") == [(180,)]


def test_a_path_works_beside_the_users_open_connection(store, path):
    with duckdb.connect(path) as connection:
        limit = connection.execute("select current_setting('memory_limit')").fetchall()
        store.score("segments", customers(5, start=100).lazy())
        assert store.sql("from segments").height == 65
        assert len(connection.execute("from segments").fetchall()) == 65
        after = connection.execute("select current_setting('memory_limit')").fetchall()
        assert float(after[0][0].split()[0]) == pytest.approx(
            float(limit[0][0].split()[0]), abs=0.11
        )
    with duckdb.connect(path, read_only=True), pytest.raises(pml.StoreError, match="this process"):
        store.save("csat", drivers())


@pytest.mark.parametrize(
    ("creation", "name"),
    [
        ("table segments as select 1", "segments"),
        ('view "SEGMENTS" as select 1', "SEGMENTS"),
        ('macro "Segments_Score"(x) as x + 1', "Segments_Score"),
        ("macro segments_score(x) as table select x", "segments_score"),
        ('view "Cluster_Summary_History" as select 1', "Cluster_Summary_History"),
        ("table model_runs as select 1", "model_runs"),
    ],
)
def test_the_users_objects_are_never_replaced(creation, name):
    connection = duckdb.connect()
    connection.execute(f"begin; create {creation}")
    before = contents(connection)

    with pytest.raises(pml.StoreError, match=f"'{name}', which the store did not create"):
        pml.Store(connection).save("segments", segments(), customers(), "customer_id")

    assert contents(connection) == before


def test_what_the_user_put_in_the_place_of_the_stores_objects_is_theirs(store):
    store.sql("create or replace view segments as select 1")
    store.sql("create or replace macro segments_score(t) as table select 2")

    with pytest.raises(pml.StoreError, match="did not create"):
        store.save("segments", segments(), customers(), "customer_id")
    with pytest.raises(pml.StoreError, match="did not create"):
        store.save("segments", drivers())
    store.delete("segments")

    assert store.sql("from segments, segments_score('x')").rows() == [(1, 2)]


@pytest.mark.parametrize("shared", ["path", "connection", "cursors"])
def test_threads_take_turns(path, shared):
    model, connection = segments(), duckdb.connect()

    def work(_):
        store = pml.Store(
            {"path": path, "connection": connection, "cursors": cursors.pop()}[shared]
        )
        run_id = store.save("segments", model, customers(), "customer_id")
        return run_id, store.sql("from cluster_membership").height

    cursors = [connection.cursor() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(4))) == [(run_id, 60) for run_id in range(1, 5)]


WRITER = """
import pickle, sys, duckdb, polars_ml as pml
from pathlib import Path
from tests.store_helpers import customers
path, writer = Path(sys.argv[1]), int(sys.argv[2])
model = pickle.loads(path.with_name("model").read_bytes())
model.transform(customers())
print("ready", flush=True)
sys.stdin.readline()
for run in range(10):
    rows = customers(100 + 10 * writer + run)
    print(pml.Store(path).save(f"m{writer % 4}", model, rows, "customer_id"), rows.height)
"""


def test_eight_processes_save_ten_runs_each_into_a_new_file(path, start):
    path.with_name("model").write_bytes(pickle.dumps(segments()))
    writers = [start(WRITER, path, number) for number in range(8)]
    for writer in writers:
        assert writer.stdout.readline() == "ready\n"
    for writer in writers:
        writer.stdin.close()

    said = sorted(tuple(map(int, line.split())) for writer in writers for line in writer.stdout)

    assert [writer.wait() for writer in writers] == [0] * 8
    assert [run_id for run_id, _ in said] == list(range(1, 81))

    def counts(view):
        return plain_sql(path, f"select run_id, count(*) from {view} group by all order by all")

    assert counts("cluster_membership_history") == said
    for view, rows in (
        ("model_runs", 1),
        ("feature_scaling_history", 3),
        ("cluster_centroids_history", 9),
    ):
        assert counts(view) == [(run_id, rows) for run_id, _ in said]
    assert len(counts("cluster_membership")) == 4


# One interpreter starts each victim by forking, which saves twenty start-ups. It has run no
# Polars or DuckDB code by then, so no thread is lost in the fork.
VICTIMS = """
import os, sys, time, warnings, duckdb, polars as pl, polars_ml as pml
pml.Config(strict=False)  # Rows are marked by putting them on another scale.
warnings.simplefilter("ignore", pml.PolarsMLWarning)
sys.excepthook = lambda kind, error, trace: print("ended 1", repr(error), flush=True)
for line in sys.stdin:
    call, shift = line.split()
    if pid := os.fork():
        sys.stdin.readline()  # Until it is reaped, its id cannot pass to another process.
        print("ended", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    store = pml.Store(sys.argv[1])
    model = store.load("m")
    count = {"save": 1_000_000, "score": 600_000, "upsert": 200_000}[call]
    rows = pl.select(id=pl.int_range(count) + 500_000 * (call != "save"))
    rows = rows.with_columns(x=(pl.col("id") * 7919 % 10007) + int(shift) * 1e6).lazy()
    print(os.getpid(), flush=True)
    began = time.monotonic()
    if call == "save":
        store.save("m", model, rows, "id", as_of="2026-01-01")
    else:
        store.score("m", rows)
    print("took", time.monotonic() - began, flush=True)
    os._exit(0)
"""


@posix_only
def test_kill_9_at_twenty_moments_leaves_all_or_nothing(path, start):
    seed = pl.DataFrame({"id": [1, 2, 3], "x": [-1, 0, 1]})  # So that a z-score equals x.
    pml.Store(path).save("m", seed.ml.fit(pml.Standardize()), seed, "id", as_of="2026-01-01")
    parent = start(VICTIMS, path)

    def attempt(call, shift, kill_after=None):
        """Run a call that marks its rows with `shift`. Returns its seconds, or None if killed."""
        print(call, shift, file=parent.stdin, flush=True)
        pid = int(parent.stdout.readline())
        if kill_after is not None:
            time.sleep(kill_after)
            os.kill(pid, signal.SIGKILL)
        print("reap", file=parent.stdin, flush=True)
        took = None
        while (words := parent.stdout.readline().split())[0] != "ended":
            took = float(words[1])
        assert int(words[1]) in (0, -signal.SIGKILL)
        return took

    def state():
        """The rows by their mark, and what the run's records say."""
        store = pml.Store(path)
        marks = dict(store.sql("select floor(x / 1e6)::int, count(*) from m group by all").rows())
        records = store.sql("""select (select sum(n_keys)::int from model_runs),
            (select count(distinct id) from m), (select count(*) from feature_scaling_history),
            (select count(*) from duckdb_tables() where table_name like 'rows%')""")
        assert records.row(0) == (sum(marks.values()), sum(marks.values()), 1, 1)
        return marks

    sizes, shift, killed = {"save": 1_000_000, "score": 600_000, "upsert": 200_000}, 0, 0
    for call, moments in (("save", 10), ("score", 5), ("upsert", 5)):
        seconds = attempt(call, shift := shift + 1)
        before = state()
        for moment in range(1, moments + 1):
            finished = attempt(call, shift := shift + 1, seconds * moment / moments)
            after, killed = state(), killed + (finished is None)
            assert after.get(shift) == sizes[call] or (after == before and finished is None)
            before = after
    assert killed >= 5


FULL_DISK = """
import resource, sys, numpy as np, polars as pl, polars_ml as pml
from pathlib import Path
path = Path(sys.argv[1])
store, room = pml.Store(path), path.stat().st_size + 300_000
model, x = store.load("segments"), np.random.default_rng(0).normal(size=(400_000, 3))
rows = pl.DataFrame(x, schema=["spend", "visits", "tenure"]).with_row_index("customer_id")
model.transform(rows)
calls = [
    (room, lambda: store.save("segments", model, rows, "customer_id")),
    (room, lambda: store.score("segments", rows.lazy())),
    (100, lambda: store.save("segments", model, rows.head(10), "customer_id")),
    (20_000, lambda: store.publish(path.with_name("copy.duckdb"))),
    (100, lambda: pml.Store(path.with_name("new.duckdb")).save("m", model, rows, "customer_id")),
]
for limit, call in calls:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        print(call())
    except pml.StoreError as error:
        print(str(error)[:16])
"""


@posix_only
def test_a_full_disk_is_an_error_and_changes_nothing(store, path, start):
    before = file_contents(path)

    said = start(FULL_DISK, path).communicate()[0]

    assert said.splitlines() == ["the disk is full"] * 5
    assert file_contents(path) == before
    assert [p.name for p in path.parent.iterdir() if p.suffix != ".wal"] == [path.name]
    assert store.save("csat", drivers()) == 2


INTERRUPTED = """
import signal, sys, duckdb, polars as pl, polars_ml as pml
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
store = pml.Store(sys.argv[1])
model = store.load("segments")
rows = pl.concat([pl.LazyFrame({"i": range(1_000_000)})] * 1000).with_row_index("customer_id")
rows = rows.with_columns(spend="i", visits="i", tenure="i")
model.transform(rows.head(1).collect())
calls = [
    lambda: store.save("segments", model, rows, "customer_id"),
    lambda: store.sql("select sum(hash(range)) from range(1_000_000_000_000)"),
]
try:
    print("starting", flush=True)
    calls[int(sys.argv[2])]()
except KeyboardInterrupt:
    print("stopped with", store.sql("from segments").height, "rows", flush=True)
"""


@posix_only
@pytest.mark.parametrize("call", [0, 1], ids=["save", "sql"])
def test_ctrl_c_stops_a_call_and_leaves_the_store_usable(store, path, start, call):
    before, process = file_contents(path), start(INTERRUPTED, path, call)
    assert process.stdout.readline() == "starting\n"
    time.sleep(0.7)

    process.send_signal(signal.SIGINT)

    assert "stopped with 60 rows" in process.communicate(timeout=10)[0]
    assert file_contents(path) == before


IN_USE = 'IO Error: Cannot open file "results.duckdb": Файл занят.'


@pytest.mark.parametrize(
    "error",
    [
        duckdb.IOException(IN_USE),
        UnicodeDecodeError("utf-8", IN_USE.encode("cp1251"), 45, 46, "invalid start byte"),
    ],
    ids=["text", "bytes"],
)
def test_a_lock_that_windows_reports_in_russian_is_waited_for(store, monkeypatch, error):
    errors, connect = [error, error], duckdb.connect

    def locked_at_first(*arguments, **options):
        if errors:
            raise errors.pop()
        return connect(*arguments, **options)

    monkeypatch.setattr(duckdb, "connect", locked_at_first)

    assert store.save("csat", drivers()) == 2
