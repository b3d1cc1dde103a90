"""What a target column means, and how its type and classes are kept as text."""

import json
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from polars_ml.config import doubt
from polars_ml.core.tables import REAL
from polars_ml.data.blocks import refuse_infinity
from polars_ml.data.features import as_floats
from polars_ml.data.schema import is_category
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Indices, Vector
from polars_ml.numerics.moments import reciprocal

if TYPE_CHECKING:
    from polars_ml.numerics.strided import Strided

CLASSIFICATION = "classification"
REGRESSION = "regression"
MOST_WHOLE_CLASSES = 20  # With more distinct values, whole numbers and times are quantities.
_MOST_CODES = 100
_TREND_BY_CHANCE = 0.002
_CODE = r"(?i)^(-?\d+|true|false)$"


def task_of_type(name: str, dtype: pl.DataType, asked: str | None) -> str | None:
    """The task that the option and the target's type settle, or None if the values must."""
    is_label = is_category(dtype) or dtype == pl.Boolean
    if not (is_label or dtype.is_numeric() or dtype.is_temporal()):
        raise InputError(
            f"target column {name!r} is {dtype}", "a target holds labels, numbers or times."
        )
    if asked == REGRESSION and is_category(dtype):
        raise InputError(
            f"a regression needs numbers, but target column {name!r} is {dtype}",
            "cast it if it holds numbers, or leave out `task`.",
        )
    if asked is not None or dtype.is_integer() or dtype.is_temporal():
        return asked
    return CLASSIFICATION if is_label else REGRESSION


def task_of(name: str, target: pl.Series, asked: str | None) -> str:
    """The task for this target, whose missing values are null."""
    task = task_of_type(name, target.dtype, asked)
    if task is None:
        return CLASSIFICATION if _has_few_values(target) else REGRESSION
    if asked is None and target.dtype.is_float() and _is_flag(target):
        return CLASSIFICATION
    if asked is None and target.dtype == pl.String and not _holds_codes(target):
        refuse_numbers_as_text(target.to_frame(name), [name])
    return task


def _has_few_values(target: pl.Series) -> bool:
    return all(
        part.n_unique() - part.has_nulls() <= MOST_WHOLE_CLASSES
        for part in (target.head(1000), target)
    )


def doubt_codes(name: str, target: pl.Series, rows: "Strided") -> None:
    """Ask for the task if the integer target of these rows may number classes."""
    least = cast(int, target.min())
    most = cast(int, target.max())
    if least not in (0, 1) or most - least >= _MOST_CODES:
        return
    codes = target.cast(pl.Int64).to_numpy() - least
    counts = np.bincount(codes)
    is_balanced = np.ptp(counts) <= 1  # Only a design gives that, and its codes may be in order.
    if _may_be_class_sizes(counts) and (is_balanced or not _has_trend(codes, counts, rows)):
        doubt(
            f"target column {name!r} counts from {least} to {most}, so it "
            "may be codes of classes, which a regression would average",
            'pass `task="classification"`, or `task="regression"` if it is a quantity.',
        )


def _may_be_class_sizes(counts: Indices) -> bool:
    """Whether these counts of consecutive values are not the histogram of a score or a count.

    That changes gradually, and thins out or piles up at an end. Codes' counts are level, or jump.
    """
    if counts.mean() < 3 or (counts > 0).mean() < 0.9:
        return False
    ends = np.array([counts[:3].mean(), counts[-3:].mean()]) / counts.mean()
    is_level = ends.min() >= 1 / 2 and ends.max() <= 2
    pairs = counts[1:] + counts[:-1]
    jumps = np.abs(np.diff(counts)) > np.maximum(pairs / 4, 2 * np.sqrt(pairs))  # Beyond chance.
    return bool(is_level or jumps.mean() > 1 / 4)


def _has_trend(codes: Indices, counts: Indices, rows: "Strided") -> bool:
    """Whether the values' counts, or their rows' means of any feature, follow a parabola.

    The order of codes means nothing, so they would do so only by chance. This is the F-test of
    that regression, with Bonferroni's bound over the features.
    """
    values = np.flatnonzero(counts)
    sizes = counts[values]
    means = [np.bincount(codes, x - np.float64(x[0]))[values] / sizes for x in rows.columns]
    figures = np.column_stack([np.sqrt(sizes), *means])
    figures = figures - figures[0]  # So that equal figures leave exact zeros.
    figures -= figures.mean(axis=0)
    basis = np.linalg.qr(np.vander(values, 3).astype(np.float64))[0]
    explained = ((basis.T @ figures) ** 2).sum(axis=0) * reciprocal((figures**2).sum(axis=0))
    p_values = np.maximum(1 - explained, 0.0) ** ((len(values) - 3) / 2)
    return bool(min(p_values[0], p_values[1:].min() * len(means)) < _TREND_BY_CHANCE)


def _is_flag(target: pl.Series) -> bool:
    """Whether floats are 0 and 1, as a flag with gaps is after pandas or a spreadsheet."""
    return target.min() == 0 and target.max() == 1 and bool(((target == 0) | (target == 1)).all())


def _holds_codes(text: pl.Series) -> bool:
    """Whether the values would be classes even if they had been read as numbers."""
    return _has_few_values(text) and bool(text.unique().str.contains(_CODE).all())


def prediction_type(dtype: pl.DataType, task: str) -> pl.DataType:
    """The target's own type, unless that cannot hold a mean."""
    return dtype if task == CLASSIFICATION or dtype.is_float() or dtype.is_temporal() else REAL


def quantities(name: str, target: pl.Series) -> Vector:
    """A regression's target as floats, with NaN for null."""
    values = as_floats(target.to_physical() if target.dtype.is_temporal() else target)
    refuse_infinity([values], [name])
    return values


def from_quantities(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Means of `quantities`, in the prediction's type."""
    return (values.round().cast(pl.Int64) if dtype.is_temporal() else values).cast(dtype)


def classes_as_text(classes: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The classes as a person reads them, and as `classes_from_text` does."""
    if classes.dtype.is_temporal():
        readable = "polars" if classes.dtype == pl.Duration else "iso"
        return classes.dt.to_string(readable), classes.to_physical().cast(pl.String)
    exact = classes.cast(REAL) if classes.dtype.is_float() else classes
    return classes.cast(pl.String), exact.cast(pl.String)


def classes_from_text(stored: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The classes in their own type."""
    if dtype == pl.Boolean:
        return stored == "true"
    if dtype.is_temporal() or dtype.is_float():
        stored = stored.cast(REAL if dtype.is_float() else pl.Int64)
    return stored.cast(dtype)


def type_as_text(dtype: pl.DataType) -> str:
    """A type as JSON: its name, then its parameters."""
    parameters: list[Any] = [
        getattr(dtype, name)
        for name in ("time_unit", "time_zone", "precision", "scale")
        if hasattr(dtype, name)
    ]
    if isinstance(dtype, pl.Enum):
        parameters = [dtype.categories.to_list()]
    if isinstance(dtype, pl.Categorical) and not (pool := dtype.categories).is_global():
        parameters = [pool.name(), pool.namespace(), str(pool.physical())]
    return json.dumps([type(dtype).__name__, *parameters], ensure_ascii=False)


def type_from_text(text: str) -> pl.DataType:
    """The type that `type_as_text` describes."""
    kinds: dict[str, Any] = {
        name: kind
        for name, kind in vars(pl.datatypes).items()
        if isinstance(kind, type) and issubclass(kind, pl.DataType)
    }
    name, *parameters = json.loads(text)
    if name == "Categorical" and parameters:
        parameters = [pl.Categories(parameters[0], parameters[1], kinds[parameters[2]])]
    dtype: pl.DataType = kinds[name](*parameters)
    return dtype
