"""A store in a file, and other processes that hold it."""

import pytest

import polars_ml as pml
from tests.store_helpers import customers, python, segments


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.duckdb"


@pytest.fixture
def store(path):
    store = pml.Store(path)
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
