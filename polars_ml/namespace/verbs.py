"""Run one step as a verb: fit it to a frame and return its result, now or lazily."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import polars as pl
import polars.selectors as cs

from polars_ml.config import Carried
from polars_ml.core.attaching import attach, attach_lazily, schema_after
from polars_ml.core.hooks import UnknownOutputsError
from polars_ml.core.planning import Plan, plan
from polars_ml.core.step import Analysis, Step, Transformer
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema, schema_of, unique
from polars_ml.data.sources import FrameSource
from polars_ml.model import FrameT
from polars_ml.threads import single_threaded_blas

R = TypeVar("R")


class Verbs(Generic[FrameT]):
    """What every group of verbs builds on."""

    def __init__(self, frame: FrameT) -> None:
        self._frame: FrameT = frame

    def _plan(self, step: Step) -> Plan:
        source = FrameSource(self._frame) if isinstance(self._frame, pl.DataFrame) else None
        return plan(step, schema_of(self._frame), source=source)

    def _apply(self, step: Transformer) -> FrameT:
        """The frame with the step's outputs."""
        frame = self._frame
        planned = self._plan(step)

        def after(features: Features, outputs: Schema) -> Schema:
            owner = type(step).__name__
            return schema_after(planned.schema, outputs, step.consumes(features), owner)

        if isinstance(frame, pl.DataFrame):
            data = planned.dataset_of(frame)
            with suppress(UnknownOutputsError):  # Find a clash of names before a long fit.
                after(data.features, step.expected_outputs(data.features, planned.schema))
            columns = _run(step.fit_apply, data)
            after(data.features, {series.name: series.dtype for series in columns})
            return attach(frame, columns, step.consumes(data.features))
        expected = step.expected_outputs(planned.features, planned.schema)

        def compute(rows: pl.DataFrame) -> list[pl.Series]:
            return step.as_expected(expected, _run(step.fit_apply, planned.dataset_of(rows)))

        schema = after(planned.features, expected)
        return attach_lazily(frame, _reads(planned), compute, expected, schema, row_wise=False)

    def _analyse(self, step: Analysis) -> FrameT:
        """The step's table."""
        frame = self._frame
        planned = self._plan(step)
        if isinstance(frame, pl.DataFrame):
            return _run(step.result, planned.dataset_of(frame))
        schema = step.result_schema(planned.features)

        def compute(rows: pl.DataFrame) -> pl.DataFrame:
            result = _run(step.result, planned.dataset_of(rows))
            return result.match_to_schema(dict(schema), missing_columns="insert")

        used = frame.select(cs.by_name(_reads(planned)))
        return used.map_batches(Carried(compute), schema=schema)


def _run(fit: Callable[[Dataset], R], data: Dataset) -> R:
    with single_threaded_blas():
        return fit(data)


def _reads(planned: Plan) -> list[str]:
    return unique([*planned.reads, *planned.suspects])
