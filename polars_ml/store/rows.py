"""The rows to save, read once and a batch at a time."""

import pickle
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.data.blocks import slices
from polars_ml.data.files import naming_bad_files
from polars_ml.data.foreign import as_frame
from polars_ml.data.schema import present, row_width, schema_of
from polars_ml.data.streaming import LazySource
from polars_ml.errors import InputError
from polars_ml.model import Model
from polars_ml.model.sql.text import identifier
from polars_ml.store.inputs import InputCheck
from polars_ml.store.outputs import Outputs

_ROW_GROUP = 122_880  # DuckDB writes a whole row group straight to the file, and in parallel.
_READ_VALUES = 1_500_000  # Polars keeps several batches in flight, so they are small.
_WRITE_VALUES = 3_000_000
_HEAD_ROWS = 1000


def key_columns(key: object) -> list[str]:
    """The `key` argument as a list of names, empty for None."""
    names: list[Any] = [] if key is None else list(key) if isinstance(key, list | tuple) else [key]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"`key` must be a column's name or a list of names, got {key!r}")
    for name in names:
        identifier(name)
    return names


class SavedRows:
    """Keys and outputs, to iterate over once. Rows that come in one batch are checked up front."""

    def __init__(
        self,
        outputs: Outputs,
        frame: pl.DataFrame | pl.LazyFrame,
        batches: Iterator[pl.DataFrame],
    ) -> None:
        self.outputs = outputs
        first = next(batches)
        used = outputs.sources(outputs.chain.outputs)
        self.inputs = InputCheck(outputs.chain, used, schema_of(first))
        second = next(batches, None)
        self.is_streamed = second is not None
        # The rows as they were given, but without the cost of another pass if they are few.
        self.frame = frame if self.is_streamed else first
        self.head = first.head(_HEAD_ROWS)
        scored = self._scored(first)
        self.expected = None if self.is_streamed else scored.height
        self.width = row_width(scored.head(1))
        keys = scored[outputs.key]
        if _may_repeat(keys) and (repeated := keys.filter(keys.is_duplicated())).height:
            raise outputs.repeated(repeated.row(0))
        if second is None:
            self.inputs.doubt_scale()
            self._batches = slices(scored, 48 * _ROW_GROUP)
        else:
            self._batches = self._streamed(scored, chain([second], batches))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self._batches

    def _scored(self, batch: pl.DataFrame) -> pl.DataFrame:
        scored = self.outputs.of(batch)
        self.inputs.add(batch)
        return scored

    def _streamed(self, done: pl.DataFrame, rest: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        enough = _row_groups(_WRITE_VALUES // self.width)
        for batch in rest:
            if done.height >= enough:
                yield done
                done = done.clear()
            done = done.vstack(self._scored(batch))
        self.inputs.doubt_scale()
        yield done

    @contextmanager
    def spooled(self) -> Iterator[None]:
        """Read a stream to its end now, and keep its keys and outputs in a temporary file."""
        if not self.is_streamed:
            yield
            return
        with TemporaryFile() as file:
            count = 0
            for batch in self._batches:
                pickle.dump(batch, file)
                count += 1
            file.seek(0)
            self._batches = (pickle.load(file) for _ in range(count))
            yield


@contextmanager
def reading(model: Model, rows: object, key: list[str]) -> Iterator[SavedRows]:
    """The rows of any kind of frame. Leaving the block stops their query."""
    frame = as_frame(rows)
    if isinstance(frame, pl.DataFrame):
        yield SavedRows(Outputs(model, schema_of(frame), key), frame, iter([frame]))
        return
    with naming_bad_files(frame):
        schema = schema_of(frame)
    outputs = Outputs(model, schema, key)
    # A step that adds no columns has inputs too, and a drift check looks at weights.
    roles = [name for fitted in model.steps for name in fitted.step.roles().values()]
    columns = present([*key, *Chain(model.steps).reads(schema), *roles], schema)
    width = max(fitted.features.width for fitted in model.steps) + 1
    size = _row_groups(_READ_VALUES // width) if outputs.chain.row_wise else None
    with closing(_batches(frame, columns, size)) as batches:
        yield SavedRows(outputs, frame, batches)


def _batches(
    query: pl.LazyFrame, columns: list[str], size: int | None
) -> Generator[pl.DataFrame, None, None]:
    source = LazySource(query)
    with naming_bad_files(query):
        yield from source.batches(columns, size) if size else [source.collect(columns)]


def _may_repeat(keys: pl.DataFrame) -> bool:
    """Whether two rows have one code. NumPy's vectorized sort is quicker than a hash table."""
    is_number = keys.width == 1 and keys.dtypes[0] in (pl.Int64, pl.Int32, pl.UInt32)
    codes = (keys.to_series() if is_number else keys.hash_rows()).to_numpy()
    if not (codes[1:] > codes[:-1]).all():
        codes = np.sort(codes)
    return bool((codes[1:] == codes[:-1]).any())


def _row_groups(rows: int) -> int:
    """At most this many rows, in whole row groups if there is room for one."""
    return rows // _ROW_GROUP * _ROW_GROUP or max(rows, 1)
