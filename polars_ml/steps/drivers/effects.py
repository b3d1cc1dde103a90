"""The tables that a prediction is made from."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.tables import table
from polars_ml.data.features import in_days
from polars_ml.data.schema import Schema, is_number
from polars_ml.steps.drivers.report import Report, Segment
from polars_ml.steps.drivers.rows import Reader
from polars_ml.steps.drivers.tables import DRIVER_EFFECTS, DRIVER_SEGMENTS


def segments_table(readers: Sequence[Reader], schema: Schema) -> pl.DataFrame:
    """`driver_segments`, from the reader of each class."""
    segments = readers[0].segments
    rows: list[tuple[Any, ...]] = []
    for number, (texts, keys) in enumerate(zip(segments.values, segments.keys, strict=True)):
        values = [
            (name, text, _as_number(text, key, schema[name]))
            for name, text, key in zip(segments.columns, texts, keys, strict=True)
        ]
        for reader in readers:
            target = reader.target
            event = [] if target.event is None else [(target.name, target.event, None)]
            rows += [(reader.label(number), *value) for value in values + event]
    return _table_of(DRIVER_SEGMENTS, rows)


def _as_number(text: str, key: Any, dtype: pl.DataType) -> float | None:
    """Engines spell numbers differently, so a segment is found by its number if that is exact."""
    if isinstance(dtype, pl.Duration):
        return float(in_days(pl.Series([key]).cast(dtype))[0])
    if dtype.is_decimal():
        return float(text)
    return float(key) if is_number(dtype) and abs(key) < 2**53 else None


def effects_table(report: Report, reader: Reader) -> pl.DataFrame:
    """`driver_effects`, for the segments that could be fitted."""
    names = list(report.grouping.members)
    first = len(reader.features.names) + 1
    levels = {first + place: level for place, (_, level) in enumerate(reader.one_hot)}
    rows = [
        (segment.design.segment, *row)
        for segment in report.segments
        if segment.coefficients
        for row in _effects(segment, names, levels)
    ]
    return _table_of(DRIVER_EFFECTS, rows)


def _effects(
    segment: Segment, names: list[str], levels: dict[int, Any]
) -> Iterator[tuple[Any, ...]]:
    """Each effect is measured from the driver's mean, so the baseline is the prediction there."""
    design = segment.design
    coefs = np.nan_to_num(segment.coefficients["coef"])
    means = np.nan_to_num(design.topline)
    # From the intercept, a driver with a large offset would cost the baseline its digits.
    baseline = segment.at_means + coefs[1:] @ (means - design.mean[:-1])
    yield None, None, "baseline", None, None, baseline
    bases = dict(zip(design.base_columns, design.base_levels, strict=True))
    for column, (feature, owner) in enumerate(
        zip(design.features, design.column_owners, strict=True)
    ):
        own = design.columns.owners == column
        places = design.places[:-1][own]
        slopes = coefs[1:][own]
        if places[0] not in levels:
            yield names[owner], feature, "number", None, means[own][0], slopes[0]
            continue
        effects = {bases[column]: 0.0} if column in bases else {}
        for place, effect in (effects | dict(zip(places, slopes, strict=True))).items():
            kind, level = ("other", None) if levels[place] is ... else ("level", levels[place])
            yield names[owner], feature, kind, level, None, effect - slopes @ means[own]


def _table_of(schema: Schema, rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    return table(schema, **dict(zip(schema, map(list, zip(*rows, strict=True)), strict=False)))
