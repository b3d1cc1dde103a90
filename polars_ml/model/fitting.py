"""Fit a sequence of steps to a frame, a streamed query or partitions on a cluster."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import polars as pl

from polars_ml import config
from polars_ml.core.attaching import schema_after
from polars_ml.core.chain import Chain, UserView
from polars_ml.core.hooks import UnknownOutputsError
from polars_ml.core.planning import Plan, plan
from polars_ml.core.step import Analysis, Fitted, Step, Transformer
from polars_ml.data.cluster import ClusterSource
from polars_ml.data.dataset import Dataset
from polars_ml.data.files import naming_bad_files
from polars_ml.data.reservoir import Reservoir
from polars_ml.data.schema import Schema, present, schema_of
from polars_ml.data.sources import FrameSource, Source
from polars_ml.data.streaming import LazySource
from polars_ml.errors import InputError, LimitError
from polars_ml.model.model import Model
from polars_ml.model.working_frame import WorkingFrame
from polars_ml.threads import single_threaded_blas

# From the plans that are still to be fitted to a source that has the columns they read.
_Supplier: TypeAlias = Callable[[Sequence[Plan]], Source]

_log = logging.getLogger("polars_ml")


def fit(frame: pl.DataFrame | pl.LazyFrame, steps: Sequence[Step]) -> Model:
    """Fit the steps in order. A LazyFrame is collected if it is small, else streamed."""
    if isinstance(frame, pl.DataFrame):
        source = FrameSource(frame)
        return _fit(steps, source, schema_of(frame), lambda _: source)
    with naming_bad_files(frame):
        lazy = LazySource(frame, Reservoir())
        return _fit(steps, lazy, schema_of(frame), _Collector(lazy))


def fit_distributed(parts: Sequence[pl.LazyFrame], *steps: Step, client: Any = None) -> Model:
    """Fit steps to partitions that the workers of a Dask cluster read for themselves.

    Only summaries and one bounded sample travel. The model is that of
    `pl.concat(parts).ml.fit(*steps)`: to rounding error for the exact steps, and to the quality
    of the optimum for k-means.

    Parameters
    ----------
    parts
        One LazyFrame per partition, such as `pl.scan_parquet(path)`, all of one schema.
    client
        A `distributed.Client`. The default is the current one.
    """
    source = ClusterSource(parts, client)

    def supply(plans: Sequence[Plan]) -> Source:
        hint = "collect the rows, or a sample of them, and use `frame.ml.fit`."
        _require_streaming(plans, "its rows are spread over a cluster", hint)
        return source

    return _fit(steps, source, source.schema, supply)


class _Collector:
    """Holds the columns that the steps read of a query, for as long as they fit in memory.

    It collects again only if a step that could not be planned at first reads further columns.
    """

    def __init__(self, lazy: LazySource) -> None:
        self._lazy = lazy
        self._limit = config.memory_limit()
        self._columns: list[str] = []
        self._one_hot: list[str] = []
        self._source: Source = lazy

    def __call__(self, plans: Sequence[Plan]) -> Source:
        reads = [*self._columns, *(name for each in plans for name in each.reads)]
        columns = present(reads, schema_of(self._lazy.query))
        if columns != self._columns:
            self._columns = columns
            self._source = self._lazy
            for each in plans:
                if each.step.intake.one_hot:
                    self._one_hot += [*each.features.categories, *each.features.levels]
            one_hot = [name for name in columns if name in self._one_hot]
            if not self._lazy.exceeds(self._limit, columns, one_hot):
                self._source = FrameSource(self._lazy.collect(columns))
        if self._source is self._lazy:
            _require_streaming(
                plans,
                f"the data exceeds the memory limit of {self._limit / 1e6:,.6g} MB",
                "fit on a sample, or raise the limit with `pml.Config(memory_limit=...)`.",
            )
        return self._source


def _require_streaming(plans: Sequence[Plan], situation: str, hint: str) -> None:
    for each in plans:
        reason = each.step.cannot_stream(each.features)
        if reason is not None:
            name = type(each.step).__name__
            raise LimitError(f"{name} cannot stream ({reason}), and {situation}", hint)


@dataclass(frozen=True)
class _Handover:
    """What the steps so far leave to the next."""

    schema: Schema
    inherited: list[str] | None = None
    unnamed: frozenset[str] = frozenset()  # The columns that a default choice brought in.

    def after(self, step: Transformer, used: Plan | Dataset, outputs: Schema) -> "_Handover":
        """What one more step leaves."""
        features = used.features
        schema = schema_after(self.schema, outputs, step.consumes(features), type(step).__name__)
        unnamed = self.unnamed | (set(features.columns) - set(used.named))
        return _Handover(schema, step.passes_on(features, outputs, self.inherited), unnamed)


def _fit(steps: Sequence[Step], raw: Source, raw_schema: Schema, supply: _Supplier) -> Model:
    _check_sequence(steps)
    started = time.perf_counter()
    roles = {name for step in steps for name in step.roles().values() if isinstance(name, str)}
    handover = _Handover(raw_schema)
    done: list[Fitted] = []
    examined: set[str] = set()
    previous: Dataset | None = None
    working = WorkingFrame()
    for place, step in enumerate(steps):
        before = Chain(done)
        if step.intake.user_units and done:
            before = UserView(done)
            handover = _Handover(before.schema_of(raw_schema))
        # Planned anew each time, since the fit before may have settled its outputs.
        plans = _plans(steps[place:], handover, roles, None if done else raw)
        examined |= before.written
        for each in plans:
            suspects = [n for n in present(each.suspects, raw_schema) if n not in examined]
            each.check_text(raw, raw_schema, suspects)
            examined.update(suspects)
        data = plans[0].dataset(supply(plans), before, raw_schema)
        working.offer(data, before)
        _reuse_moments(data, previous, done, handover)
        data.cross_wanted = _next_needs_cross(data, plans)
        with single_threaded_blas():
            done.append(fitted := step.fit_to(data))
        if isinstance(step, Transformer) and not isinstance(step, Analysis):
            handover = handover.after(step, data, fitted.outputs)
        previous = replace(data, source=FrameSource(pl.DataFrame()))  # Its moments, not its rows.
    kinds = ", ".join(type(step).__name__ for step in steps)
    n_rows = done[-1].tables["model_metrics"].filter(metric="n_rows")["value"].sum()
    _log.info("fitted %s on %d rows in %.2f s", kinds, n_rows, time.perf_counter() - started)
    return Model(done)


def _plans(
    steps: Sequence[Step], handover: _Handover, roles: set[str], source: Source | None
) -> list[Plan]:
    """Plan as far as the schema can tell, so that a late mistake is found before data is read."""
    plans: list[Plan] = []
    for step in steps:
        if plans and step.intake.user_units:
            break
        schema = handover.schema
        each = plan(
            step,
            schema,
            source=source,
            roles=roles,
            inherited=handover.inherited,
            unnamed=handover.unnamed,
        )
        plans.append(each)
        source = None
        if isinstance(step, Transformer) and not isinstance(step, Analysis):
            try:
                outputs = step.expected_outputs(each.features, schema)
            except UnknownOutputsError:
                break
            handover = handover.after(step, each, outputs)
    return plans


def _check_sequence(steps: Sequence[Step]) -> None:
    example = "pass steps one by one, as in `fit(pml.Standardize(), pml.KMeans(3))`."
    if not steps:
        raise InputError("`fit` needs at least one step", example)
    for step in steps:
        if not isinstance(step, Step):
            raise InputError(f"`fit` takes steps, got {step!r}", example)
    for step in steps[:-1]:
        if isinstance(step, Analysis):
            raise InputError(
                f"{type(step).__name__} ends a model, but another step follows it",
                "put it last, or fit it as a model of its own.",
            )


def _reuse_moments(
    data: Dataset, previous: Dataset | None, done: Sequence[Fitted], handover: _Handover
) -> None:
    """Save a pass, if the step takes just what the one before passed on, with the same weights."""
    if previous is None or previous.known is None or previous.weights != data.weights:
        return
    step = done[-1].step
    if isinstance(step, Transformer) and list(data.features.columns) == handover.inherited:
        moments = step.moments_after(done[-1], previous.known)
        if moments is not None and len(moments.by_column.count) == len(data.features.names):
            data.accept(moments)


def _next_needs_cross(data: Dataset, plans: Sequence[Plan]) -> bool:
    """Whether the next step will reuse this one's moments, and wants cross-products in them."""
    if len(plans) < 2 or plans[1].features.columns != data.features.columns:
        return False
    if plans[1].step.roles().get("weights") != data.weights:
        return False
    is_wide = (data.n_seen or float("inf")) < len(data.features.names)
    return plans[1].step.needs_cross(plans[1].features) and not is_wide
