"""Fit a step inside an expression: once for the column, or once for each group."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import polars as pl

from polars_ml.data.features import Schema, frame_of
from polars_ml.errors import TooFewRowsError, each_warning_once, warn
from polars_ml.steps.base import Transformer
from polars_ml.steps.planning import plan
from polars_ml.threads import single_threaded_blas

_SMALL_GROUP_VALUES = 8192
_fitting_small_groups = threading.RLock()


class GroupFit:
    """The function that Polars calls on each group. It lives as long as one query runs.

    The features are a struct's fields, or the column itself. The result is the step's outputs,
    or with `in_place` the input with the outputs in it; as a struct if `packed`.
    """

    def __init__(
        self, step: Transformer, name: str, dtype: pl.DataType, *, packed: bool, in_place: bool
    ) -> None:
        self._name, self._is_struct = name, isinstance(dtype, pl.Struct)
        self._packed, self._in_place = packed, in_place
        schema: Schema = dtype.to_schema() if isinstance(dtype, pl.Struct) else {name: dtype}  # type: ignore[assignment]
        self._step = _on_all_fields(step, schema)
        self._plan = plan(self._step, schema)
        self._outputs = self._step.outputs(self._plan.features, schema)
        self._fields = {**schema, **self._outputs} if in_place else dict(self._outputs)
        self.dtype = pl.Struct(self._fields) if packed else next(iter(self._fields.values()))
        self._warnings: dict[object, object] = {}
        self._results: dict[object, list[tuple[pl.Series, pl.Series]]] = defaultdict(list)
        self._locks: dict[object, threading.Lock] = {}

    def __call__(self, column: pl.Series) -> pl.Series:
        if column.is_empty():
            return pl.Series(dtype=self.dtype)
        if not self._packed:
            return self._fit(column).to_series()
        # Polars calls again for each field that `struct.unnest` takes, perhaps all at once.
        key = (len(column), repr(column[0]), repr(column[-1]))
        with self._locks.setdefault(key, threading.Lock()):
            for seen, result in self._results[key]:
                if seen.equals(column):
                    return result
            result = self._fit(column).to_struct()
            self._results[key] = [(column, result), *self._results[key][:7]]
            return result

    def _fit(self, column: pl.Series) -> pl.DataFrame:
        frame = column.struct.unnest() if self._is_struct else column.to_frame(self._name)
        is_small = len(column) * len(self._plan.features.names) <= _SMALL_GROUP_VALUES
        with _turn() if is_small else single_threaded_blas(), each_warning_once(self._warnings):
            try:
                outputs = self._step.fit_apply(self._plan.dataset_of(frame))
                self._step.check_promise(self._outputs, outputs)
            except TooFewRowsError as error:
                reason = str(error).partition("\n")[0]
                warn(f"groups too small to fit get nulls. In the first of them, {reason}.")
                outputs = pl.DataFrame(schema=self._outputs).clear(len(column)).get_columns()
        if self._in_place:
            return self._step.attach(frame, self._plan.features, outputs)
        return frame_of(outputs)


@contextmanager
def _turn() -> Iterator[None]:
    """Let one thread at a time fit small groups.

    Such fits are mostly Python, and threads that pass the GIL back and forth take twice as long
    as one. A waiting thread naps rather than queues, so the working one is left to carry on.
    """
    while not _fitting_small_groups.acquire(blocking=False):
        time.sleep(0.002)
    try:
        yield
    finally:
        _fitting_small_groups.release()


def _on_all_fields(step: Transformer, schema: Schema) -> Transformer:
    """The step on every field but the weights, and the outlier score that `pca` may have added."""
    skipped = {*step.roles().values(), *(["reconstruction_error"] if "pc1" in schema else [])}
    columns: dict[str, Any] = {"columns": [name for name in schema if name not in skipped]}
    return replace(step, **columns)
