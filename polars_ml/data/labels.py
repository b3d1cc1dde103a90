"""Columns of labels or ids, of any type, for steps that hold all their rows."""

from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.dataset import Dataset
from polars_ml.data.sources import FrameSource
from polars_ml.errors import InputError, TooFewRowsError
from polars_ml.numerics.arrays import Mask

Codes: TypeAlias = NDArray[Any]  # Integers of either width.

_BATCH = 1 << 16


def as_labels(series: pl.Series) -> pl.Series:
    """The column with null for NaN, named `label`: Series methods read `^a$` as a pattern."""
    series = series.alias("label")
    return series.fill_nan(None) if series.dtype.is_float() else series


def encode(series: pl.Series, dtype: type[np.integer] = np.int64) -> tuple[Codes, pl.Series]:
    """Each value's place among the sorted distinct values, or -1 if missing, and those values."""
    if series.dtype == pl.Object:
        raise InputError(
            f"column {series.name!r} holds Python objects", "convert them to text or numbers."
        )
    labels = as_labels(series)
    codes = np.empty(len(labels), dtype)
    if (span := _short_range(labels)) is not None:
        return codes, _encode_by_offset(labels, span, codes)
    return codes, _encode_by_join(labels, codes)


def _short_range(labels: pl.Series) -> range | None:
    """The range of whole numbers that are so close together that they need no hashing."""
    is_whole = labels.dtype.is_integer() or labels.dtype == pl.Boolean
    if not is_whole or labels.has_nulls() or labels.is_empty():
        return None
    least = cast(int, labels.min())
    most = cast(int, labels.max())
    is_short = most - least < min(2 * len(labels), 2**31) and max(most, -least) < 2**62
    return range(least, most + 1) if is_short else None


def _encode_by_offset(labels: pl.Series, span: range, codes: Codes) -> pl.Series:
    for start in range(0, len(labels), _BATCH):
        values = labels.slice(start, _BATCH).cast(pl.Int64).to_numpy()
        np.subtract(values, span.start, out=codes[start : start + _BATCH], casting="unsafe")
    seen = np.zeros(len(span), dtype=bool)
    seen[codes] = True
    if not seen.all():
        recode(codes, seen.cumsum(dtype=codes.dtype) - 1)
    return pl.Series(seen.nonzero()[0] + span.start).cast(labels.dtype)


def _encode_by_join(labels: pl.Series, codes: Codes) -> pl.Series:
    distinct = labels.unique().drop_nulls().sort()
    places = distinct.to_frame().with_row_index("code")
    step = max(16 * _BATCH, 4 * len(distinct))  # Each join hashes the distinct values anew.
    for start in range(0, len(labels), step):
        batch = labels.slice(start, step).to_frame()
        found = batch.join(places, on="label", how="left", maintain_order="left")["code"]
        codes[start : start + step] = found.cast(pl.Int64).fill_null(-1).to_numpy()
    return distinct


def recode(codes: Codes, places: Codes) -> None:
    """Replace each code by its entry in places. In batches, as NumPy would widen them all."""
    for start in range(0, len(codes), _BATCH):
        codes[start : start + _BATCH] = places.take(codes[start : start + _BATCH], mode="clip")


def restricted(data: Dataset, frame: pl.DataFrame, usable: Mask | None, role: str) -> Dataset:
    """The dataset of a step's frame, with the rows that a role column rules out left out."""
    data = replace(data, source=FrameSource(frame), upstream=None)
    if usable is None or usable.all():
        return data
    if not usable.any():
        raise TooFewRowsError(f"column {role!r} is missing in every row")
    # A weight of 0 takes a row out of the fit without a copy of the features.
    flagged = FrameSource(frame.with_columns(pl.Series(role, usable)))
    return replace(data, source=flagged, weights=role, known=None)
