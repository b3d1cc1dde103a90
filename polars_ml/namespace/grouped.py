"""Fit a step inside an expression: once for the column, or once for each group."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.attaching import attach
from polars_ml.core.planning import plan
from polars_ml.core.step import Transformer
from polars_ml.data import doubts
from polars_ml.data.dataset import Dataset
from polars_ml.data.intake import Doubt
from polars_ml.data.schema import Schema, frame_of
from polars_ml.errors import TooFewRowsError, each_warning_once, warn
from polars_ml.numerics.arrays import Indices
from polars_ml.progress import track
from polars_ml.steps.prepare.base import Stateless
from polars_ml.threads import single_threaded_blas

_FEW_ROWS = 50
_SMALL_GROUP_VALUES = 8192
_fitting_small_groups = threading.RLock()


class GroupFit:
    """The function from a list of rows per group to a list of results. It lives for one query.

    The features are a struct's fields, or the column itself. The result is the step's outputs,
    or with `in_place` the input with the outputs in it; as a struct if `packed`.
    """

    def __init__(
        self, step: Transformer, name: str, dtype: pl.DataType, *, packed: bool, in_place: bool
    ) -> None:
        self._name = name
        self._is_struct = isinstance(dtype, pl.Struct)
        self._packed = packed
        self._in_place = in_place
        schema: Schema = dtype.to_schema() if isinstance(dtype, pl.Struct) else {name: dtype}  # type: ignore[assignment]
        self._step = _on_all_fields(step, schema)
        self._plan = plan(self._step, schema)
        self._outputs = self._step.expected_outputs(self._plan.features, schema)
        self._fields = {**schema, **self._outputs} if in_place else dict(self._outputs)
        self.dtype = pl.Struct(self._fields) if packed else next(iter(self._fields.values()))
        self._warnings: dict[object, object] = {}
        self._results: dict[object, list[tuple[pl.Series, pl.Series]]] = defaultdict(list)
        self._locks: dict[object, threading.Lock] = {}

    def __call__(self, groups: pl.Series) -> pl.Series:
        rows, sizes = _as_rows(groups)
        if not self._packed:
            return _as_lists(self._fit(rows, sizes), sizes)
        # Polars calls again for each field that `struct.unnest` takes, perhaps all at once.
        key = (sizes.tobytes(), *map(repr, [rows[0], rows[-1]] if len(rows) else []))
        with self._locks.setdefault(key, threading.Lock()):
            for seen, result in self._results[key]:
                if seen.equals(rows):
                    return result
            result = _as_lists(self._fit(rows, sizes), sizes)
            self._results[key] = [(rows, result), *self._results[key][:7]]
            return result

    def _fit(self, rows: pl.Series, sizes: Indices) -> pl.Series:
        """The results for groups of these sizes, whose rows lie end to end."""
        if rows.is_empty():
            return pl.Series(dtype=self.dtype)
        frame = rows.struct.unnest() if self._is_struct else rows.to_frame(self._name)
        with single_threaded_blas(), each_warning_once(self._warnings):
            pieces = list(self._pieces(frame, sizes)) if len(sizes) > 1 else [self._fit_one(frame)]
        outputs = [pl.concat(column) for column in zip(*pieces, strict=True)]
        if self._in_place:
            outputs = attach(frame, outputs, self._step.consumes(self._plan.features)).get_columns()
        return frame_of(outputs).to_struct() if self._packed else outputs[0]

    def _pieces(self, frame: pl.DataFrame, sizes: Indices) -> Iterator[list[pl.Series]]:
        """The outputs in order: of the groups fitted together, and of the rest one by one."""
        # Doubts are judged on all the rows: some small group will always look odd by chance.
        if (whole := self._dataset(frame)).intake.doubts:
            doubts.check(whole, whole.measure())
        bounds = np.append(0, sizes[sizes > 0].cumsum())
        together = None
        if self._plan.features.are_counted or isinstance(self._step, Stateless):
            together = self._step.fit_apply_groups(_without(Doubt.ALL, whole), bounds)
        columns, is_done = together or ([], np.zeros(len(bounds) - 1, dtype=bool))
        left = np.column_stack([bounds[:-1], bounds[1:]])[~is_done].tolist()
        at = 0
        for start, stop in track(left, "Groups", len(left)):
            if at < start:
                yield [series.slice(at, start - at) for series in columns]
            yield self._fit_one(frame.slice(start, stop - start), trusted=True)
            at = stop
        if at < frame.height:
            yield [series.slice(at) for series in columns]

    def _dataset(self, frame: pl.DataFrame) -> Dataset:
        # The streaming engine may send a small group alone, and it cannot be told from a column.
        data = self._plan.dataset_of(frame)
        return _without(Doubt.LOST_ROWS, data) if frame.height < _FEW_ROWS else data

    def _fit_one(self, frame: pl.DataFrame, *, trusted: bool = False) -> list[pl.Series]:
        is_small = frame.height * len(self._plan.features.names) <= _SMALL_GROUP_VALUES
        try:
            with _turn() if is_small else nullcontext():
                data = self._dataset(frame)
                outputs = self._step.fit_apply(_without(Doubt.ALL, data) if trusted else data)
            return self._step.as_expected(self._outputs, outputs)
        except TooFewRowsError as error:
            reason = str(error).partition("\n")[0]
            warn(f"groups too small to fit get nulls. In the first of them, {reason}.")
            return pl.DataFrame(schema=self._outputs).clear(frame.height).get_columns()


def _without(unwanted: Doubt, data: Dataset) -> Dataset:
    return replace(data, intake=replace(data.intake, doubts=data.intake.doubts & ~unwanted))


def _as_rows(groups: pl.Series) -> tuple[pl.Series, Indices]:
    """The lists' rows end to end, and the size of each list."""
    if len(groups) == 1 and (rows := groups[0]) is not None:
        return rows, np.array([len(rows)])
    groups = groups.alias("")  # Series methods would read a name such as `^a$` as a pattern.
    sizes = groups.list.len().fill_null(0).to_numpy().astype(np.int64)
    return groups.explode(empty_as_null=False, keep_nulls=False), sizes


def _as_lists(rows: pl.Series, sizes: Indices) -> pl.Series:
    """The rows, cut into lists of these sizes."""
    whole = rows.alias("").implode()
    if len(sizes) < 2:
        return whole.head(len(sizes))
    starts, lengths = (pl.lit(pl.Series(each)) for each in (sizes.cumsum() - sizes, sizes))
    return pl.select(pl.lit(whole).first().list.slice(starts, lengths)).to_series()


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
