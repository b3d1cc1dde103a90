"""A store in a file, and other processes that hold it."""

import shutil

import duckdb
import pytest

import polars_ml as pml
from tests.store_helpers import customers, python, segments


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.duckdb"


@pytest.fixture(scope="session")
def no_runs(tmp_path_factory):
    """A store without runs. Copying it is far quicker than making one."""
    store = pml.Store(path := tmp_path_factory.mktemp("store") / "no_runs.duckdb")
    store.save("m", segments(), customers(), "customer_id")
    store.delete("m")
    store.sql("update _polars_ml.last_run set run_id = 0")
    return path


@pytest.fixture
def connection(no_runs, path):
    """To such a store, and in a transaction, where a refusal cannot count on a rollback."""
    with duckdb.connect(shutil.copy(no_runs, path)) as connection:
        connection.begin()
        yield connection


@pytest.fixture
def store(no_runs, path):
    store = pml.Store(shutil.copy(no_runs, path))
    store.save("segments", segments(), customers(), "customer_id")
    return store


@pytest.fixture
def start():
    """Start Python processes that do not outlive the test."""
    started = []

    def start(code, *arguments):
        started.append(python(code, *arguments))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


HOLDER = """
import sys, duckdb
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "read")
print("open", flush=True)
for query in sys.stdin:
    print(connection.execute(query).fetchall()[0][0], flush=True)
"""


@pytest.fixture
def hold(start):
    def hold(path, mode):
        process = start(HOLDER, path, mode)
        assert process.stdout.readline() == "open\n"
        return process

    return hold
