"""Read a batch once, for everything that a model can compare it on."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.step import Fitted
from polars_ml.data.blocks import ALL_ROWS, batch_rows, read_weights
from polars_ml.data.choice import check_same_shape, typed_blanks
from polars_ml.data.files import naming_bad_files
from polars_ml.data.schema import present, schema_of
from polars_ml.data.sources import FrameSource, Pass
from polars_ml.data.streaming import LazySource
from polars_ml.errors import InputError, TooFewRowsError, warn
from polars_ml.model.drift.clusters import ClusterMonitor
from polars_ml.model.drift.levels import LevelMonitor
from polars_ml.model.drift.monitor import Monitor
from polars_ml.model.drift.numbers import NumberMonitor
from polars_ml.model.drift.table import marked
from polars_ml.numerics.distribution import WeightSums
from polars_ml.numerics.moments import Moments

_Summaries = list[tuple[WeightSums, Any]]


def drift_table(
    steps: Sequence[Fitted], frame: pl.DataFrame | pl.LazyFrame, *, quiet: bool = False
) -> pl.DataFrame:
    """The table of `Model.drift`. With `quiet`, it does not warn of missing weights."""
    if len(steps) > 1 and steps[-1].step.intake.user_units:
        steps = steps[:-1]  # It describes the results, and new rows need not suit it.
    chain = Chain(steps)
    monitors: list[Monitor[Any, Any]] = [
        *(each for taker in chain.first_takers for each in NumberMonitor.of(*taker)),
        *(each for taker in chain.first_takers for each in LevelMonitor.of(*taker)),
        *ClusterMonitor.of(chain),
    ]
    if not monitors:
        raise InputError(
            "`drift` has nothing to compare: this model has only categories, and was saved "
            "before their shares were kept",
            "fit it again.",
        )
    with naming_bad_files(frame.lazy()):
        summaries = _summaries(chain, monitors, frame, quiet)
    if not all(weights.count for weights, _ in summaries):
        raise TooFewRowsError("`drift` needs rows to compare, but the frame has none with a weight")
    pairs = zip(monitors, summaries, strict=True)
    return marked([each for monitor, found in pairs for each in monitor.compare(*found)])


def _summaries(
    chain: Chain,
    monitors: Sequence[Monitor[Any, Any]],
    frame: pl.DataFrame | pl.LazyFrame,
    quiet: bool,
) -> _Summaries:
    schema = schema_of(frame)
    source = FrameSource(frame) if isinstance(frame, pl.DataFrame) else LazySource(frame)
    check_same_shape(chain.inputs, schema)

    # Each step is compared with rows weighted as its own were, if these have the weights.
    named = [monitor.fitted.step.roles().get("weights") for monitor in monitors]
    if not quiet and (lacking := [name for name in named if name and name not in schema]):
        warn(
            f"the model was fitted with the weights {lacking[0]!r}, which the frame lacks, so some "
            "shifts may be the weighting's and not the data's."
        )
    weights = [name if name in schema else None for name in named]

    def read(batch: pl.DataFrame, _: int) -> list[Any]:
        batch = typed_blanks(batch, chain.inputs)
        cleaned = chain.clean(batch)
        given = [read_weights(batch, name) for name in weights]
        return [
            (len(batch), each, monitor.read(batch, cleaned, each))
            for monitor, each in zip(monitors, given, strict=True)
        ]

    def summarize(arrays: list[Any]) -> _Summaries:
        return [
            (WeightSums.of(n, given), monitor.summarize(own, given))
            for monitor, (n, given, own) in zip(monitors, arrays, strict=True)
        ]

    def merge(first: _Summaries, second: _Summaries) -> _Summaries:
        pairs = zip(first, second, strict=True)
        return [(a[0].merge(b[0]), a[1]._make(map(_merged, a[1], b[1]))) for a, b in pairs]

    columns = present([*chain.reads(schema), *filter(None, weights)], schema)
    is_row_wise = all(monitor.row_wise for monitor in monitors)
    rows = batch_rows(chain.originals.width) if is_row_wise else ALL_ROWS
    return source.reduce(Pass("drift", columns, rows, read, summarize, merge))


def _merged(first: Any, second: Any) -> Any:
    return first.merge(second) if isinstance(first, Moments) else first + second
