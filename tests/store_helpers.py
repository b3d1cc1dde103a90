"""Synthetic data and plain DuckDB access for the tests of the store."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from polars_ml.store.frames import as_query

ROOT = Path(__file__).parents[1]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and signals")


def customers(n=60, seed=0, start=0):
    """Three well-separated groups."""
    rng = np.random.default_rng(seed)
    centres = np.array([[0.0, 0.0, 0.0], [9.0, 3.0, 0.0], [0.0, 9.0, 6.0]])
    values = centres[np.arange(n) % 6 // 2 % 3] + rng.normal(size=(n, 3))
    frame = pl.DataFrame(values, schema=["spend", "visits", "tenure"], orient="row")
    return frame.select(pl.int_range(start, start + n).alias("customer_id"), pl.all())


def segments(frame=None, k=3):
    return (customers() if frame is None else frame).ml.fit(pml.Standardize(), pml.KMeans(k))


def answers(n=120, seed=0, effects=(3.0, 1.0, 0.2)):
    """A survey whose drivers have these effects."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, 3))
    frame = pl.DataFrame(values, schema=["price", "service", "range"], orient="row")
    return frame.with_columns(satisfaction=values @ np.array(effects) + rng.normal(size=n))


def drivers(frame=None, **options):
    step = pml.KeyDrivers("satisfaction", methods="linear", **options)
    return (answers() if frame is None else frame).ml.fit(step)


def choices(persons=40, occasions=6, seed=0):
    """Long-format choices by two kinds of person, who like and dislike `quality`."""
    rng = np.random.default_rng(seed)
    shape = (persons, occasions, 3)
    price, quality = rng.normal(size=(2, *shape))
    taste = np.where(np.arange(persons) % 3, 1.5, -1.5)[:, None, None]
    utility = taste * quality - price + rng.gumbel(size=shape)
    person, occasion, alt = np.indices(shape).reshape(3, -1)
    return pl.DataFrame(
        {
            "person": [f"p{i:02}" for i in person],
            "occasion": person * occasions + occasion,
            "alt": alt,
            "price": price.ravel(),
            "quality": quality.ravel(),
            "chosen": (utility == utility.max(axis=2, keepdims=True)).ravel(),
        }
    )


def plain_sql(path, query):
    """Rows from a connection that knows nothing of this library."""
    with duckdb.connect(str(path)) as connection:
        return connection.execute(query).fetchall()


def create_table(connection, name, frame):
    with as_query(connection, frame) as rows:
        connection.execute(f"create or replace table {name} as from {rows}")


def contents(connection):
    """Every object of a database, and every row of its tables."""
    objects = connection.execute(
        "select 'schema', schema_name, '' from duckdb_schemas() where not internal union all "
        "select 'view', view_name, sql from duckdb_views() where not internal union all "
        "select 'macro', function_name, len(macro_definition)::varchar "
        "from duckdb_functions() where not internal "
        "union all select 'table', format('\"{}\".\"{}\"', schema_name, table_name), sql "
        "from duckdb_tables() order by all"
    ).fetchall()
    tables = [name for kind, name, _ in objects if kind == "table"]
    return objects, [connection.execute(f"from {name} order by all").fetchall() for name in tables]


def file_contents(path):
    with duckdb.connect(str(path), read_only=True) as connection:
        return contents(connection)


def python(code, *arguments):
    """Start a process that runs the code, with pipes for text."""
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def clients():
    """The DuckDB command-line clients to try, for `pytest.mark.parametrize`."""
    paths = os.environ.get("POLARS_ML_DUCKDB_CLI") or shutil.which("duckdb")
    if not paths:
        reason = "no DuckDB client: install duckdb-cli, or set POLARS_ML_DUCKDB_CLI to its path"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    return paths.split(os.pathsep)


def ask(client, path, query):
    """The rows of a query, from a command-line client."""
    done = subprocess.run(
        [client, "-readonly", "-json", "-bail", str(path)],
        input=query,
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout) if done.stdout.strip() not in ("", "[{]") else []
