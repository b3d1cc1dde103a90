"""The rows to save: a frame's keys beside a model's outputs, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl
import polars.selectors as cs

from polars_ml.core.step import Fitted, Transformer
from polars_ml.data.blocks import slices
from polars_ml.data.features import Schema, present, require_columns, schema_of, unique
from polars_ml.data.files import naming_bad_files
from polars_ml.data.streaming import LazySource
from polars_ml.errors import InputError, quoted
from polars_ml.model import Model
from polars_ml.model.sql.text import identifier, refuse_same_names
from polars_ml.steps.kmeans import KMeans
from polars_ml.steps.latent_class import LatentClass

_ROW_GROUP = 122_880  # DuckDB writes a whole row group straight to the file, and in parallel.
_READ_VALUES = 1_500_000  # Polars keeps several batches in flight, so they are small.
_WRITE_VALUES = 3_000_000


def key_columns(key: object) -> list[str]:
    """The `key` argument as a list of names, empty for None."""
    names: list[Any] = [] if key is None else list(key) if isinstance(key, list | tuple) else [key]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"`key` must be a column's name or a list of names, got {key!r}")
    for name in names:
        identifier(name)
    return names


def clustering_of(model: Model) -> KMeans | LatentClass | None:
    """The model's last step that assigns clusters."""
    steps = (fitted.step for fitted in reversed(model.steps))
    return next((step for step in steps if isinstance(step, KMeans | LatentClass)), None)


class Rows:
    """Checks what it can on creation, which for a DataFrame is everything. Iterate it once."""

    def __init__(self, model: Model, frame: pl.DataFrame | pl.LazyFrame, key: list[str]) -> None:
        self.key = key
        self._model = Model([_with_distance(fitted) for fitted in model.steps])
        with naming_bad_files(frame) if isinstance(frame, pl.LazyFrame) else nullcontext():
            schema = schema_of(frame)
        _check_key(schema, key)
        clustering = clustering_of(model)
        self._by_person = isinstance(clustering, LatentClass) and _names_persons(clustering, key)
        self.outputs = _outputs(self._model.steps)
        if clustering is not None and self._by_person:
            self.outputs = [clustering.prefix + n for n in ("cluster", "cluster_probability")]
        prefix = None if clustering is None else clustering.prefix
        self.cluster_column = None if prefix is None else f"{prefix}cluster"
        self.distance_column = (
            f"{prefix}cluster_distance" if isinstance(clustering, KMeans) else None
        )
        probability = f"{prefix}cluster_probability"
        self.probability_column = probability if probability in self.outputs else None
        self.repeat_hint = "pass one row per key, or add the columns that tell the rows apart."
        if isinstance(clustering, LatentClass):
            person = clustering.person or clustering.occasion
            self.repeat_hint = f"pass `key={person!r}`, which saves one row for each."
        refuse_same_names([*key, *self.outputs, "scored_at"], "rename the key column.")
        self._source = self._read(frame, schema)
        self._first: pl.DataFrame | None = self._apply(next(self._source))
        self.expected = self._first.height if isinstance(frame, pl.DataFrame) else None
        self.width = sum(getattr(dtype, "size", 1) for dtype in self._first.dtypes)
        keys = self._first[key]
        if keys.n_unique() < keys.height:
            raise self.repeated(keys.filter(keys.is_duplicated()).row(0))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        first, self._first = self._first, None
        assert first is not None
        if self.expected is not None:
            return slices(first, 48 * _ROW_GROUP)
        batches = chain([first], map(self._apply, self._source))
        return _gathered(batches, _row_groups(_WRITE_VALUES // self.width))

    def _read(self, frame: pl.DataFrame | pl.LazyFrame, schema: Schema) -> Iterator[pl.DataFrame]:
        if isinstance(frame, pl.DataFrame):
            yield frame
            return
        self._model.transform(frame)  # Reads nothing, but checks the whole schema.
        steps = [(f, f.step) for f in self._model.steps if isinstance(f.step, Transformer)]
        reads = [n for f, step in steps for n in (*f.features.columns, *step.also_reads(schema))]
        columns, source = present(self.key + reads, schema), LazySource(frame)
        rows = _row_groups(_READ_VALUES // max(len(f.features.names) + 1 for f, _ in steps))
        with naming_bad_files(frame):
            if all(step.ROW_WISE for _, step in steps):
                yield from source.batches(columns, rows)
            else:
                yield source.collect(columns)

    def _apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        keys = frame[self.key]  # Before the model, which may rescale or consume one.
        _refuse_missing(keys)
        result = keys.hstack(self._model.transform(frame)[self.outputs])
        if not self._by_person:
            return result
        # The rows of a dropped occasion are null, whatever class their person is in.
        persons = result.group_by(cs.by_name(self.key), maintain_order=True)
        return persons.agg(cs.by_name(self.outputs).drop_nulls().first())

    def repeated(self, example: tuple[object, ...]) -> InputError:
        """The error for a key that several rows have."""
        shown = repr(example[0] if len(example) == 1 else example)
        return InputError(
            f"the key {quoted(self.key)} must be unique, but has duplicates, such as {shown}",
            self.repeat_hint,
        )


def _row_groups(rows: int) -> int:
    """At most this many rows, in whole row groups if there is room for one."""
    return rows // _ROW_GROUP * _ROW_GROUP or max(rows, 1)


def _gathered(batches: Iterator[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Join batches until they have this many rows."""
    for batch in batches:
        while batch.height < rows and (following := next(batches, None)) is not None:
            batch = batch.vstack(following)
        yield batch


def _with_distance(fitted: Fitted) -> Fitted:
    if isinstance(fitted.step, KMeans) and not fitted.step.distance:
        return Fitted(replace(fitted.step, distance=True), fitted.tables)
    return fitted


def _outputs(steps: Sequence[Fitted]) -> list[str]:
    """The columns that the model adds, and those that its last step rewrites.

    Earlier z-scores are left out: under the user's own column names, they would make a join to
    the user's table ambiguous.
    """
    if not any(fitted.outputs for fitted in steps):
        raise InputError(
            f"{type(steps[-1].step).__name__} gives no result per row, so there are none to save",
            "leave out `rows` and `key`. Its tables are saved in any case.",
        )
    added: list[str] = []
    for fitted in steps:
        if isinstance(fitted.step, Transformer):
            consumed = set(fitted.step.consumes(fitted.features))
            rewritten = [name for name in fitted.outputs if name in consumed]
            added = [name for name in added if name not in consumed or name in fitted.outputs]
            added += [name for name in fitted.outputs if name not in consumed]
    return unique(added + rewritten)


def _names_persons(step: LatentClass, key: list[str]) -> bool:
    return (step.person or step.occasion) in key and set(key) <= {step.person, step.occasion}


def _check_key(schema: Schema, key: list[str]) -> None:
    if not key:
        raise InputError(
            "`key` is required with `rows`",
            'name the column or columns that identify a row, as in `key="customer_id"`.',
        )
    require_columns(schema, key, "key")
    for name in key:
        if schema[name].is_nested() or schema[name] == pl.Object:
            raise InputError(
                f"key column {name!r} is {schema[name]}, which cannot be a key",
                "use numbers, text, dates or times, in as many columns as it takes.",
            )


def _refuse_missing(keys: pl.DataFrame) -> None:
    for series in keys:
        if series.null_count() or (series.dtype.is_float() and series.is_nan().any()):
            raise InputError(
                f"key column {series.name!r} has null or NaN values, but every row needs a key",
                "fill them, or drop those rows.",
            )
