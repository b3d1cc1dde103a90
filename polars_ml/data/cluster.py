"""Partitions that the workers of a Dask cluster read for themselves."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import polars as pl

from polars_ml.config import Carried
from polars_ml.data.files import READ_ERRORS, naming_bad_files, scanned_files
from polars_ml.data.reservoir import Reservoir
from polars_ml.data.schema import Schema
from polars_ml.data.sources import Pass, S, StreamedSource
from polars_ml.data.streaming import LazySource
from polars_ml.data.text import is_blank
from polars_ml.errors import InputError, MissingExtraError, quoted
from polars_ml.progress import track

_BATCHES_PER_PART = 1 << 32  # Keeps batch numbers, which seed random draws, apart.


class ClusterSource(StreamedSource):
    """One task per partition and pass. Tasks hold no state, so Dask can rerun a lost one."""

    def __init__(self, parts: Sequence[pl.LazyFrame], client: Any) -> None:
        parts = [] if isinstance(parts, pl.LazyFrame | pl.DataFrame | str) else list(parts)
        if not parts or not all(isinstance(part, pl.LazyFrame) for part in parts):
            raise InputError(
                "`parts` must be a list of LazyFrames, with at least one",
                "pass `[pl.scan_parquet(path) for path in paths]`.",
            )
        self._parts = parts
        self._client = _current_client() if client is None else client
        self._schemas: list[Schema] = self._client.gather(
            [self._submit(_schema, place) for place in range(len(parts))]
        )
        self.schema = {
            name: next((s[name] for s in self._schemas if s.get(name, pl.Null) != pl.Null), dtype)
            for name, dtype in self._schemas[0].items()
        }

    def scan(self, task: Pass[S], *, sampled: bool) -> tuple[S, int, pl.DataFrame | None]:
        self._check_schemas(task.columns)
        count = len(self._parts)
        futures = [
            self._submit(_scan, place, task, Reservoir(place, count) if sampled else None)
            for place in range(count)
        ]
        heights: list[int] = []
        reservoirs: list[Reservoir] = []

        def summaries() -> Iterator[S]:
            while futures:  # In the order of the parts, so that timing never changes the result.
                summary, height, reservoir = futures.pop(0).result()
                heights.append(height)
                reservoirs.append(reservoir)
                yield summary

        try:
            summary = reduce(task.merge, track(summaries(), task.label, count))
        finally:
            self._client.cancel(futures)
        return summary, sum(heights), Reservoir.pooled(reservoirs) if sampled else None

    def filled(self, column: str) -> pl.Series:
        self._check_schemas([column])
        for place in range(len(self._parts)):
            values: pl.Series = self._submit(_filled, place, column).result()
            if not is_blank(values):
                break
        return values

    def peek(self, columns: list[str]) -> pl.DataFrame:
        self._check_schemas(columns)
        for place in range(len(self._parts)):
            rows: pl.DataFrame = self._submit(_head, place, columns).result()
            if rows.height:
                break
        return rows

    def _submit(self, function: Any, place: int, *arguments: Any) -> Any:
        return self._client.submit(
            Carried(_on_part), function, self._parts[place], place, *arguments, pure=False
        )

    def _check_schemas(self, columns: list[str]) -> None:
        for place, schema in enumerate(self._schemas):
            for name in columns:
                found = schema.get(name)
                wanted = self.schema[name]
                # A partition with no values in a column may have no type for it either.
                if found != wanted and found != pl.Null:
                    problem = "no such column" if found is None else str(found)
                    raise InputError(
                        f"column {name!r} is {wanted} in an earlier part, but "
                        f"{_describe(self._parts[place], place)} has {problem}",
                        "give every part the same schema, with `cast` or `rename`.",
                    )


def _current_client() -> Any:
    try:
        from distributed import get_client
    except ImportError:
        raise MissingExtraError("`fit_distributed`", "distributed") from None
    try:
        return get_client()
    except ValueError:
        raise InputError(
            "there is no current Dask client", "pass `client=distributed.Client(...)`."
        ) from None


def _describe(part: pl.LazyFrame, place: int) -> str:
    paths = [path for _, paths in scanned_files(part) for path in paths]
    return f"part {place} ({quoted(paths, 3)})" if paths else f"part {place}"


def _on_part(function: Any, part: pl.LazyFrame, place: int, *arguments: Any) -> Any:
    try:
        with naming_bad_files(part):
            return function(LazySource(part), place, *arguments)
    except READ_ERRORS as error:
        raise InputError(f"{_describe(part, place)} cannot be read: {error}") from None


def _schema(source: LazySource, place: int) -> Schema:
    return dict(source.query.collect_schema())


def _head(source: LazySource, place: int, columns: list[str]) -> pl.DataFrame:
    return source.peek(columns)


def _filled(source: LazySource, place: int, column: str) -> pl.Series:
    return source.filled(column)


def _scan(
    source: LazySource, place: int, task: Pass[S], reservoir: Reservoir | None
) -> tuple[S, int, Reservoir | None]:
    summary, height, _ = source.scan_from(task, reservoir, place * _BATCHES_PER_PART)
    return summary, height, reservoir
