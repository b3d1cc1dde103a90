"""Run a model's SQL on real engines."""

import json
import os
import sqlite3
from datetime import timedelta

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.store_helpers import create_table


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Engine:
    """Subclasses give `load(frame)`, which makes the table t, and `fetch(query)`."""

    def score(self, model, frame, **options):
        self.load(frame)
        return self.fetch(model.to_sql("t", self.dialect, **options))

    def assert_agrees(self, model, frame, abs_tol=1e-12):
        """Every output is `transform`'s, on every row."""
        outputs = frame.select(model.expr()).to_series().struct.fields
        found = self.score(model, frame.with_row_index("place"), keep="place").sort("place")
        expected = model.transform(frame)[outputs]
        assert found.columns == ["place", *outputs]
        for got, wanted in zip(found[outputs], expected, strict=True):
            if got.dtype == pl.String and wanted.dtype.is_nested():
                got = got.str.json_decode(pl.List(pl.Float64))
            assert got.dtype.is_integer() == wanted.dtype.is_integer() or got.dtype == pl.Null
            found_one = got.alias("value").cast(wanted.dtype).to_frame()
            assert_frame_equal(
                found_one, wanted.alias("value").to_frame(), rel_tol=1e-9, abs_tol=abs_tol
            )


def as_frame(names, rows):
    columns = zip(*rows, strict=True) if rows else [[]] * len(names)
    return pl.DataFrame({name: list(values) for name, values in zip(names, columns, strict=True)})


class DuckDB(Engine):
    dialect = "duckdb"
    Error = duckdb.Error

    def __init__(self):
        self.connection = duckdb.connect()

    def load(self, frame):
        create_table(self.connection, "t", frame)

    def fetch(self, query):
        return pl.DataFrame(self.connection.sql(query))


class SQLite(Engine):
    dialect = "sqlite"
    Error = sqlite3.Error

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load(self, frame):
        self.connection.execute("drop table if exists t")
        self.connection.execute(f"create table t ({', '.join(map(quoted, frame.columns))})")
        rows = [list(map(self.stored, row)) for row in frame.rows()]
        self.connection.executemany(f"insert into t values ({','.join('?' * frame.width)})", rows)

    @staticmethod
    def stored(value):
        if isinstance(value, list):
            return json.dumps([None if x != x else x for x in value])
        return value / timedelta(days=1) if isinstance(value, timedelta) else value

    def fetch(self, query):
        cursor = self.connection.execute(query)
        return as_frame([column[0] for column in cursor.description], cursor.fetchall())


def type_name(dtype, names, array):
    if isinstance(dtype, pl.Array | pl.List):
        return array.format(type_name(dtype.inner, names, array))
    return "bigint" if dtype.is_integer() else names.get(type(dtype), names[pl.String])


class Postgres(Engine):
    dialect = "postgres"
    TYPES = {  # noqa: RUF012
        pl.Float64: "float8",
        pl.Float32: "float4",
        pl.Boolean: "boolean",
        pl.Duration: "interval",
        pl.String: "text",
    }

    def __init__(self):
        server = os.environ.get("POLARS_ML_POSTGRES")
        if not server:
            pytest.skip("no PostgreSQL server: set POLARS_ML_POSTGRES to its connection string")
        import psycopg

        self.Error = psycopg.Error
        self.connection = psycopg.connect(server, autocommit=True)

    def load(self, frame):
        columns = (f"{quoted(s.name)} {type_name(s.dtype, self.TYPES, '{}[]')}" for s in frame)
        self.connection.execute("drop table if exists pg_temp.t")
        self.connection.execute(f"create temporary table t ({', '.join(columns)})")
        with self.connection.cursor().copy("copy t from stdin") as copy:
            for row in frame.rows():
                copy.write_row(row)

    def fetch(self, query):
        cursor = self.connection.execute(query)
        return as_frame([column.name for column in cursor.description], cursor.fetchall())


class Spark(Engine):
    dialect = "spark"
    Error = Exception
    TYPES = {  # noqa: RUF012
        pl.Float64: "double",
        pl.Float32: "float",
        pl.Boolean: "boolean",
        pl.Duration: "interval day to second",
        pl.String: "string",
    }

    def __init__(self):
        from pyspark.sql import SparkSession

        builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
        for option in ("spark.driver.host", "spark.driver.bindAddress"):
            builder = builder.config(option, "127.0.0.1")
        self.session = builder.getOrCreate()

    def load(self, frame):
        types = (type_name(dtype, self.TYPES, "array<{}>") for dtype in frame.dtypes)
        schema = ", ".join(f"c{place} {name}" for place, name in enumerate(types))
        rows = self.session.createDataFrame(frame.rows(), schema)
        rows.toDF(*frame.columns).createOrReplaceTempView("t")

    def fetch(self, query):
        result = self.session.sql(query)
        return as_frame(result.columns, result.collect())


# Spark takes minutes, so it runs only on request.
ENGINES = [DuckDB, SQLite, Postgres, *([Spark] if os.environ.get("POLARS_ML_SPARK") else [])]
