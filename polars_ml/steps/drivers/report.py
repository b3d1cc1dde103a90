"""Each segment's results, and the tables that they make."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.tables import MODEL_METRICS, TEXT, table
from polars_ml.data.features import Schema
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.steps.drivers import tables
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.linear import Values
from polars_ml.steps.drivers.methods import METHODS

_NO_SIGN = 1e-12


@dataclass
class Segment:
    """What is known of one segment. Whatever is absent becomes null."""

    design: Design
    metrics: dict[str, float]
    slopes: Vector | None = None  # Of the standardized terms.
    values: Values = field(default_factory=dict)  # By method, and "lmg_error".
    intervals: dict[str, Values] = field(default_factory=dict)  # By method, then column.
    coefficients: Values = field(default_factory=dict)


def rankings_table(
    segments: Sequence[Segment], drivers: list[str], ranking: str, schema: Schema
) -> pl.DataFrame:
    """`driver_rankings`, or the columns of it that are in the schema."""
    k = len(drivers)
    columns = _scored(segments, ranking, k)
    for name in METHODS.keys() & schema.keys():
        columns[name] = _scored(segments, name, k)["value"]
    columns["lmg_error"] = _stacked([each.values.get("lmg_error") for each in segments], k)
    columns["direction"] = _stacked([_directions(each) for each in segments], k)
    columns["mean"] = _stacked([_means(each.design) for each in segments], k)
    for name in ("r2", "n_rows"):
        columns[name] = np.repeat([[each.metrics.get(name, np.nan)] for each in segments], k, 1)
    return _by_rank(schema, columns, segments, driver=pl.Series(drivers))


def importance_table(
    segments: Sequence[Segment], drivers: list[str], methods: Sequence[str]
) -> pl.DataFrame:
    """`driver_importance`: by segment, then method, then rank."""
    parts = [_scored(segments, method, len(drivers)) for method in methods]
    columns = {name: np.stack([part[name] for part in parts], axis=1) for name in parts[0]}
    names = np.tile(np.arange(len(methods)).repeat(len(drivers)), len(segments))
    texts = {"driver": pl.Series(drivers), "method": pl.Series(methods).gather(names)}
    return _by_rank(tables.DRIVER_IMPORTANCE, columns, segments, **texts)


def coefficients_table(segments: Sequence[Segment], drivers: list[str]) -> pl.DataFrame:
    """`driver_coefficients`, for the segments that could be fitted."""
    fitted = [each for each in segments if each.coefficients]
    terms = [
        (each.design.segment, term, None if owner < 0 else drivers[owner])
        for each in fitted
        for term, owner in zip(
            ["intercept", *each.design.terms], [-1, *each.design.drivers.owners], strict=True
        )
    ]
    columns: dict[str, Any] = dict(
        zip(("segment", "term", "driver"), map(list, zip(*terms, strict=True)), strict=False)
    )
    for name in fitted[0].coefficients if fitted else ():
        columns[name] = np.concatenate([each.coefficients[name] for each in fitted])
    return table(tables.DRIVER_COEFFICIENTS, **columns)


def metrics_table(segments: Sequence[Segment], n_unplaced: int) -> pl.DataFrame:
    """`model_metrics`. Rows that have no segment are counted as dropped under a null one."""
    rows = [(each.design.segment, *item) for each in segments for item in each.metrics.items()]
    if n_unplaced:
        rows.append((None, "n_dropped", n_unplaced))
    columns = map(list, zip(*rows, strict=True))
    return table(MODEL_METRICS, **dict(zip(MODEL_METRICS, columns, strict=True)))


def _scored(segments: Sequence[Segment], method: str, k: int) -> Values:
    found = METHODS[method].score(_stacked([each.values.get(method) for each in segments], k))
    columns = dict(zip(("value", "share", "rank"), found, strict=True))
    for name in ("low", "high", *tables.INTERVALS):
        columns[name] = _stacked([each.intervals.get(method, {}).get(name) for each in segments], k)
    return columns


def _stacked(rows: Sequence[Matrix | None], k: int) -> Matrix:
    return np.array([np.full(k, np.nan) if row is None else row for row in rows])


def _directions(segment: Segment) -> Matrix | None:
    if segment.slopes is None:
        return None
    coefs = segment.slopes[segment.design.drivers.starts]
    return np.where(segment.design.is_numeric, np.sign(coefs) * (abs(coefs) > _NO_SIGN), np.nan)


def _means(design: Design) -> Matrix:
    return np.where(design.is_numeric, design.mean[design.drivers.starts], np.nan)


def _by_rank(
    schema: Schema, columns: Values, segments: Sequence[Segment], **texts: pl.Series
) -> pl.DataFrame:
    """A table from arrays (segments, …, drivers), with each run of drivers in order of rank."""
    order = np.argsort(columns["rank"], axis=-1, kind="stable")
    cells = order.ravel() + np.arange(0, order.size, order.shape[-1]).repeat(order.shape[-1])
    labels = pl.Series([each.design.segment for each in segments], dtype=TEXT)
    texts["segment"] = labels.gather(cells // order[0].size)
    texts["driver"] = texts["driver"].gather(order.ravel())
    return pl.DataFrame(
        texts[name].alias(name)
        if name in texts
        else pl.Series(name, columns[name].take(cells), nan_to_null=True).cast(dtype)
        for name, dtype in schema.items()
    )
