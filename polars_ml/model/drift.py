"""Compare new rows with those that a model was fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.step import Fitted
from polars_ml.core.tables import FLAG, INDEX, REAL, TEXT, Table, table
from polars_ml.data import checks
from polars_ml.data.blocks import ALL_ROWS, batch_rows, read_weights
from polars_ml.data.choice import check_same_shape
from polars_ml.data.features import Features, as_floats, present, schema_of, unique
from polars_ml.data.files import naming_bad_files
from polars_ml.data.sources import FrameSource, Pass, Source
from polars_ml.data.streaming import LazySource
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, warn
from polars_ml.numerics.arrays import ColumnViews, Vector
from polars_ml.numerics.moments import Moments
from polars_ml.steps.kmeans import KMeans

DRIFT = Table(
    "model_drift",
    "One row per figure that compares a batch with the model's training rows.",
    metric=(
        TEXT,
        "mean, std, missing_share, distribution or level_share of a feature; "
        "share of a cluster; or mean_distance.",
    ),
    feature=(TEXT, "An input column, or one element of an Array column. NULL for clusters."),
    cluster=(INDEX, "The cluster, for a share."),
    training=(REAL, "The figure in the training rows."),
    current=(REAL, "The figure in the batch."),
    shift=(
        REAL,
        "The change: in training standard deviations for a mean, relative for std and "
        "mean_distance, and a difference otherwise.",
    ),
    drifted=(FLAG, "Whether the shift is both large and beyond chance."),
    level=(TEXT, "The level, for a level_share. (other) pools the rare and the new ones."),
    quantile=(REAL, "For a distribution, the value at which the cumulative shares differ most."),
    p_value=(REAL, "The chance of such a shift without any drift, Holm-adjusted over the table."),
)

# A shift is marked if it passes its threshold and also three standard errors, so that a small
# batch is not marked by chance.
_THRESHOLDS = {
    "mean": 0.25,
    "std": 0.5,
    "missing_share": 0.05,
    "share": 0.05,
    "mean_distance": 0.25,
}
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class _Seen:
    inputs: Moments
    shares: Vector  # The weight in each cluster.
    distance: Moments | None

    def merge(self, other: "_Seen") -> "_Seen":
        distance = self.distance and other.distance and self.distance.merge(other.distance)
        return _Seen(self.inputs.merge(other.inputs), self.shares + other.shares, distance)


def drift_table(steps: Sequence[Fitted], frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """The table of `Model.drift`."""
    training = _training_inputs(steps)
    clustering = [i for i, fitted in enumerate(steps) if isinstance(fitted.step, KMeans)]
    chain = steps[: clustering[-1] + 1] if clustering else ()
    with naming_bad_files(frame.lazy()):
        seen = _read(steps, chain, frame)
    parts = _feature_rows(training, seen.inputs)
    if seen.distance is not None:
        parts += _cluster_rows(chain[-1], seen.shares, seen.distance)
    return pl.concat(parts)


def _inputs_of(steps: Sequence[Fitted]) -> dict[str, Fitted]:
    return {name: fitted for fitted, own in Chain(steps).first_takers for name in own.numeric}


def _training_inputs(steps: Sequence[Fitted]) -> pl.DataFrame:
    inputs = _inputs_of(steps)
    return pl.concat(
        fitted.tables["model_features"].filter(
            pl.col("column_name").is_in([name for name in inputs if inputs[name] is fitted])
        )
        for fitted in steps
    )


def _read(
    steps: Sequence[Fitted], chain: Sequence[Fitted], frame: pl.DataFrame | pl.LazyFrame
) -> _Seen:
    schema, inputs = schema_of(frame), _inputs_of(steps)
    source: Source = FrameSource(frame) if isinstance(frame, pl.DataFrame) else LazySource(frame)
    if not inputs:
        raise InputError("`drift` compares numeric features, but this model has only categories")
    if text := [name for name in inputs if schema.get(name) == pl.String]:
        refuse_numbers_as_text(source.peek(text), text)
    widths = {n: width for n, f in inputs.items() if (width := f.features.widths.get(n))}
    features = Features(tuple(inputs), widths)
    check_same_shape(features, schema)
    # A weighted model is compared with weighted rows, if these have the weights.
    named = [name for fitted in steps if (name := fitted.step.roles().get("weights"))]
    weights = next(iter(present(named, schema)), None)
    if named and weights is None:
        warn(
            f"the model was fitted with the weights {named[0]!r}, which the frame lacks, so some "
            "shifts may be the weighting's and not the data's."
        )
    # After `match`, cluster numbers may have gaps.
    k = int(chain[-1].vector("cluster_summary", "cluster").max()) + 1 if chain else 0
    if chain:
        with_distance: dict[str, Any] = {"distance": True}
        before = Chain(chain[:-1])
        last = Fitted(replace(chain[-1].step, **with_distance), chain[-1].tables)

    def read(batch: pl.DataFrame, _: int) -> tuple[ColumnViews, int, Vector | None, list[Vector]]:
        scores = last.compute(before.apply(batch)) if chain else []
        arrays = [as_floats(series) for series in scores]
        return features.read(batch), len(batch), read_weights(batch, weights), arrays

    def summarize(arrays: tuple[ColumnViews, int, Vector | None, list[Vector]]) -> _Seen:
        columns, n, w, scores = arrays
        moments = checks.measured(features.names, False, (columns, n, w))
        if not scores:
            return _Seen(moments, np.zeros(0), None)
        labels = np.nan_to_num(scores[0], nan=k).astype(np.int64)
        distance = checks.measured(["distance"], False, (scores[1:], n, w))
        return _Seen(moments, np.bincount(labels, w, k + 1)[:k].astype(np.float64), distance)

    columns = unique(
        [*inputs, *Chain(chain).reads(schema), *([] if weights is None else [weights])]
    )
    rows = batch_rows(len(features.names)) if Chain(chain).row_wise else ALL_ROWS
    seen = source.reduce(Pass("drift", columns, rows, read, summarize, _Seen.merge))
    checks.refuse_no_rows(seen.inputs, weights)
    return seen


@np.errstate(divide="ignore", invalid="ignore")
def _feature_rows(training: pl.DataFrame, moments: Moments) -> list[pl.DataFrame]:
    mean, std, missing = (as_floats(training[name]) for name in ("mean", "std", "missing_share"))
    now, names = moments.by_column, training["feature"]
    now_std = np.where(now.count > 1, now.std(), np.nan)
    # A feature that was constant has no scale: any move is an infinite shift.
    moved = np.where(now.mean == mean, 0.0, (now.mean - mean) / std)
    widened = np.where(now_std == std, 0.0, now_std / std - 1)
    now_missing = 1 - now.count / moments.n_weighted
    return [
        _rows("mean", mean, now.mean, moved, 1 / np.sqrt(now.count), feature=names),
        _rows("std", std, now_std, widened, 1 / np.sqrt(now.count), feature=names),
        _share_rows("missing_share", missing, now_missing, moments.n_weighted, feature=names),
    ]


@np.errstate(divide="ignore", invalid="ignore")
def _cluster_rows(fitted: Fitted, weights: Vector, distance: Moments) -> list[pl.DataFrame]:
    before, now = np.array([fitted.metric("mean_distance")]), distance.complete.mean
    grown = np.where(now == before, 0.0, now / before - 1)
    shares, n = fitted.vector("cluster_summary", "share"), distance.n_rows
    clusters = fitted.tables["cluster_summary"]["cluster"].to_numpy()
    return [
        _share_rows("share", shares, weights[clusters] / weights.sum(), n, cluster=clusters),
        _rows("mean_distance", before, now, grown, 1 / np.sqrt(distance.complete.count)),
    ]


def _share_rows(metric: str, before: Vector, now: Vector, n: int, **subject: Any) -> pl.DataFrame:
    return _rows(metric, before, now, now - before, np.sqrt(before * (1 - before) / n), **subject)


def _rows(
    metric: str, before: Vector, now: Vector, shift: Vector, error: Vector, **subject: Any
) -> pl.DataFrame:
    drifted = np.abs(shift) > np.maximum(_THRESHOLDS[metric], _STANDARD_ERRORS * error)
    return table(
        DRIFT,
        metric=[metric] * len(shift),
        training=before,
        current=now,
        shift=shift,
        drifted=drifted,
        **subject,
    )
