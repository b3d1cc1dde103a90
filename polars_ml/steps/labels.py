"""Columns of labels or ids, of any type, for steps that hold all their rows."""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_ml.data.dataset import Dataset
from polars_ml.data.sources import FrameSource
from polars_ml.errors import InputError, TooFewRowsError
from polars_ml.kernels.arrays import Indices, Mask


def as_labels(series: pl.Series) -> pl.Series:
    """The column with null for NaN, named `label`: Series methods read `^a$` as a pattern."""
    series = series.alias("label")
    return series.fill_nan(None) if series.dtype.is_float() else series


def encode(series: pl.Series) -> tuple[Indices, pl.Series]:
    """Each value's place among the sorted distinct values, or -1 if missing, and those values."""
    if series.dtype == pl.Object:
        raise InputError(
            f"column {series.name!r} holds Python objects", "convert them to text or numbers."
        )
    labels = as_labels(series)
    if labels.dtype.is_integer() and len(labels) and not labels.has_nulls():
        least, most = labels.gather([labels.arg_min() or 0, labels.arg_max() or 0])
        if most - least < 2 * len(labels) and max(most, -least) < 2**62:  # No need to hash.
            offsets = labels.cast(pl.Int64).to_numpy() - least
            seen = np.bincount(offsets) > 0
            distinct = pl.Series(np.flatnonzero(seen) + least).cast(labels.dtype)
            return (seen.cumsum() - 1)[offsets], distinct
    distinct = labels.unique().drop_nulls().sort()
    if distinct.is_empty():
        return np.full(len(series), -1), distinct
    codes = labels.to_frame().join(
        distinct.to_frame().with_row_index("code"), on="label", how="left", maintain_order="left"
    )
    return codes["code"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True), distinct


def restricted(data: Dataset, frame: pl.DataFrame, usable: Mask, role: str) -> Dataset:
    """The dataset of a step's frame, with the rows that a role column rules out left out."""
    data = replace(data, source=FrameSource(frame), upstream=None)
    if usable.all():
        return data
    if not usable.any():
        raise TooFewRowsError(f"column {role!r} is missing in every row")
    # A weight of 0 takes a row out of the fit without a copy of the features.
    flagged = FrameSource(frame.with_columns(pl.Series(role, usable)))
    return replace(data, source=flagged, weights=role, known=None)
