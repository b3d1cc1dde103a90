"""Fit a sequence of steps to a frame, a streamed query or partitions on a cluster."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_ml import config
from polars_ml.core.chain import apply_steps, inputs_of, is_row_wise, reads_of, shortened
from polars_ml.core.planning import Plan, plan
from polars_ml.core.step import Fitted, Step, Transformer
from polars_ml.data.cluster import ClusterSource
from polars_ml.data.dataset import Upstream
from polars_ml.data.features import Features, Schema, present, schema_of, unique
from polars_ml.data.files import naming_bad_files
from polars_ml.data.reservoir import Reservoir
from polars_ml.data.sources import FrameSource, Source
from polars_ml.data.streaming import LazySource
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, LimitError
from polars_ml.model import Model
from polars_ml.threads import single_threaded_blas


def fit(frame: pl.DataFrame | pl.LazyFrame, steps: Sequence[Step]) -> Model:
    """Fit the steps in order. A LazyFrame is collected once if it is small, else streamed."""
    if isinstance(frame, pl.DataFrame):
        source: Source = FrameSource(frame)
        return _fit_planned(source, _plan_all(source, schema_of(frame), steps))
    with naming_bad_files(frame):
        lazy = LazySource(frame)
        plans = _plan_all(lazy, schema_of(frame), steps)
        columns = present([name for each in plans for name in each.reads], plans[0].schema)
        limit = config.memory_limit()
        if not lazy.exceeds(limit, columns):
            return _fit_planned(FrameSource(lazy.collect(columns)), plans)
        _require_streaming(
            plans,
            f"the data exceeds the memory limit of {limit / 1e6:,.0f} MB",
            "fit on a sample, or raise the limit with `pml.Config(memory_limit=...)`.",
        )
        sampled = any(step.USES_SAMPLE for step in steps)
        return _fit_planned(LazySource(frame, Reservoir() if sampled else None), plans)


def fit_distributed(parts: Sequence[pl.LazyFrame], *steps: Step, client: Any = None) -> Model:
    """Fit steps to partitions that the workers of a Dask cluster read for themselves.

    Only summaries travel. The model is that of `pl.concat(parts).ml.fit(*steps)`: to rounding
    error for the exact steps, and to the quality of the optimum for k-means.

    Parameters
    ----------
    parts
        One LazyFrame per partition, such as `pl.scan_parquet(path)`, all of one schema.
    client
        A `distributed.Client`. The default is the current one.
    """
    source = ClusterSource(parts, client)
    plans = _plan_all(source, source.schema, steps)
    _require_streaming(
        plans,
        "its rows are spread over a cluster",
        "collect the rows, or a sample of them, and use `frame.ml.fit`.",
    )
    return _fit_planned(source, plans)


def _plan_all(source: Source, schema: Schema, steps: Sequence[Step]) -> list[Plan]:
    """Plan every step, so that a mistake in the last is found before the first reads data."""
    _check_sequence(steps)
    roles = _roles(steps)
    plans: list[Plan] = []
    inherited = None
    for step in steps:
        plans.append(plan(step, schema, source=source, roles=roles, inherited=inherited))
        if isinstance(step, Transformer):
            features = plans[-1].features
            outputs = step.outputs(features, schema)
            schema = step.schema_after(features, schema, outputs)
            inherited = step.passes_on(features, outputs)
    if suspects := present([name for each in plans for name in each.suspects], plans[0].schema):
        refuse_numbers_as_text(source.peek(suspects), suspects)
    return plans


def _check_sequence(steps: Sequence[Step]) -> None:
    example = "pass steps one by one, as in `fit(pml.Standardize(), pml.KMeans(3))`."
    if not steps:
        raise InputError("`fit` needs at least one step", example)
    for step in steps:
        if not isinstance(step, Step):
            raise InputError(f"`fit` takes steps, got {step!r}", example)
    for step in steps[:-1]:
        if not isinstance(step, Transformer):
            raise InputError(
                f"{type(step).__name__} ends a model, but another step follows it",
                "put it last, or fit it as a model of its own.",
            )


def _roles(steps: Sequence[Step]) -> set[str]:
    return {name for step in steps for name in step.roles().values() if isinstance(name, str)}


def _require_streaming(plans: Sequence[Plan], situation: str, hint: str) -> None:
    for each in plans:
        reason = each.step.cannot_stream(each.features)
        if reason is not None:
            name = type(each.step).__name__
            raise LimitError(f"{name} cannot stream ({reason}), and {situation}", hint)


def _fit_planned(source: Source, plans: Sequence[Plan]) -> Model:
    roles = _roles([each.step for each in plans])
    done: list[Fitted] = []
    current, known = plans[0], None
    for following in [*plans[1:], None]:
        step, features = current.step, current.features
        data = current.dataset(source, _upstream(done, current, plans[0].schema))
        data.known = known
        if following is not None and _hands_over(current, following, list(features.columns)):
            wide = (data.n_seen or float("inf")) < len(features.names)
            data.cross_wanted = following.step.needs_cross(following.features) and not wide
        with single_threaded_blas():
            done.append(fitted := step.fit_to(data))
        if following is not None and isinstance(step, Transformer):
            # Planned again, since the data may have settled how many outputs there are.
            schema = step.schema_after(features, current.schema, fitted.outputs)
            passed = step.passes_on(features, fitted.outputs)
            following = plan(following.step, schema, roles=roles, inherited=passed)
            reusable = _hands_over(current, following, passed)
            known = step.moments_after(fitted, data.moments()) if reusable else None
            current = following
    return Model(done)


def _hands_over(first: Plan, second: Plan, columns: list[str]) -> bool:
    """Whether the second step takes just these columns from the first, with the same weights."""
    weights = [each.step.roles().get("weights") for each in (first, second)]
    return list(second.features.columns) == columns and weights[0] == weights[1]


def _upstream(done: Sequence[Fitted], current: Plan, raw: Schema) -> Upstream | None:
    if not done:
        return None
    writes = frozenset(name for fitted in done for name in fitted.outputs)
    own = [name for name in current.features.numeric if name not in writes]
    inputs = Features.of(unique([*inputs_of(done), *own]), raw)
    apply = partial(apply_steps, shortened(done))
    return Upstream(apply, reads_of(done, raw), writes, inputs, is_row_wise(done))
