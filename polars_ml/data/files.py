"""Say which file broke a query. Polars reports what was wrong, but seldom where."""

import glob
import io
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from polars_ml.errors import InputError

READ_ERRORS = (pl.exceptions.PolarsError, OSError)

_SCANNERS: dict[str, Callable[..., pl.LazyFrame]] = {
    "Parquet": pl.scan_parquet,
    "Csv": pl.scan_csv,
}
_MISMATCHES = (pl.exceptions.SchemaError, pl.exceptions.ColumnNotFoundError)
_MOST_PLAN_BYTES = 20_000_000


class _SmallBuffer(io.BytesIO):
    """Takes a plan of paths and expressions, but gives up on one that holds many rows."""

    def write(self, data: Any) -> int:
        if self.tell() > _MOST_PLAN_BYTES:
            raise OSError("the plan is too large")
        return super().write(data)


@contextmanager
def naming_bad_files(query: pl.LazyFrame) -> Iterator[None]:
    """If reading fails and one of the query's files is to blame, raise an error that names it."""
    try:
        yield
    except pl.exceptions.InvalidOperationError:
        raise  # The query's own fault, which reading every file again would not explain.
    except READ_ERRORS as error:
        for kind, paths in scanned_files(query):
            path = _culprit(kind, paths, error) if kind in _SCANNERS else None
            if path is not None:
                raise InputError(
                    f"file {path!r} cannot be read: {error}",
                    "mend or remove it. Each file must be whole, with the first one's schema.",
                ) from error
        raise


def scanned_files(query: pl.LazyFrame) -> list[tuple[str, list[str]]]:
    """The format and the files of each scan in a query, as far as they can be told."""
    if not _may_scan(query):
        return []
    scans = []

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if "scan_type" in node and "Paths" in node["sources"]:
            patterns = [path["inner"] for path in node["sources"]["Paths"]]
            scans.append((next(iter(node["scan_type"])), [f for p in patterns for f in _files(p)]))
        return node

    # Only the serialized plan lists the paths, and it needs no file to be readable. If it
    # cannot be had, the caller's error is less helpful but still true.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        query.serialize(plan := _SmallBuffer(), format="json")
        json.loads(plan.getvalue(), object_hook=note)
    return scans


def _may_scan(query: pl.LazyFrame) -> bool:
    """False for a query on frames in memory, whose serialized plan would hold all their rows."""
    try:
        return " SCAN [" in query.explain(optimized=False)
    except READ_ERRORS as error:
        # A file that cannot be opened also stops a query from being planned.
        return isinstance(error, OSError | pl.exceptions.ComputeError | pl.exceptions.NoDataError)


def _files(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "**")
    return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))) or [pattern]


def _culprit(kind: str, paths: list[str], error: Exception) -> str | None:
    """The first file that, read alone or beside the first, fails as the query did."""
    scan = _SCANNERS[kind]
    symptom = str(error).partition("\n")[0]
    for rows in (1, None):  # The start of every file, before the whole of any.
        for path in paths:
            try:
                schema = None if path == paths[0] else scan(paths[0], glob=False).collect_schema()
                rows_of = scan(path, glob=False, schema=schema, n_rows=rows)
                rows_of.select(pl.all().hash().max()).collect()
            except READ_ERRORS as found:
                mismatch = isinstance(found, _MISMATCHES) and isinstance(error, _MISMATCHES)
                if mismatch or str(found).partition("\n")[0] == symptom:
                    return path
    return None
