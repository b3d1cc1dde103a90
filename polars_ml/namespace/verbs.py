"""Run one step as a verb: fit it to a frame and return its result, now or lazily."""

from collections.abc import Callable
from typing import Generic, TypeVar

import polars as pl
import polars.selectors as cs

from polars_ml.core.chain import attach_lazily
from polars_ml.core.planning import Plan, plan
from polars_ml.core.step import Analysis, Step, Transformer
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import schema_of, unique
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
        frame, planned = self._frame, self._plan(step)
        features, schema = planned.features, planned.schema
        outputs = step.outputs(features, schema)
        after = step.schema_after(features, schema, outputs)
        compute = _checked(planned, step.fit_apply)
        if isinstance(frame, pl.DataFrame):
            return step.attach(frame, features, compute(frame))
        step.require_known_outputs(schema)

        def as_promised(rows: pl.DataFrame) -> list[pl.Series]:
            columns = compute(rows)
            step.check_promise(outputs, columns)
            return columns

        return attach_lazily(frame, _reads(planned), as_promised, outputs, after, row_wise=False)

    def _analyse(self, step: Analysis) -> FrameT:
        """The step's table."""
        frame, planned = self._frame, self._plan(step)
        compute = _checked(planned, step.result)
        if isinstance(frame, pl.DataFrame):
            return compute(frame)
        schema = step.result_schema(planned.features)
        return frame.select(cs.by_name(_reads(planned))).map_batches(compute, schema=schema)


def _checked(planned: Plan, run: Callable[[Dataset], R]) -> Callable[[pl.DataFrame], R]:
    def compute(frame: pl.DataFrame) -> R:
        with single_threaded_blas():
            return run(planned.dataset_of(frame))

    return compute


def _reads(planned: Plan) -> list[str]:
    return unique([*planned.reads, *planned.suspects])
