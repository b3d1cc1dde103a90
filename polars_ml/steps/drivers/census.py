"""The first pass: all that least squares needs to know of every segment."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from polars_ml.data import checks
from polars_ml.data.dataset import Dataset
from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.numerics.moments import Moments, Spread
from polars_ml.steps.drivers.rows import Labels, Reader, Rows, places_of, refuse_many_labels

MAX_TERMS = 2_500
MAX_PRODUCTS = 50_000_000  # Segments × terms².


@dataclass(frozen=True)
class Census:
    """A summary that merges, though each batch may have seen other segments and levels."""

    moments: Moments  # Of the numeric features and the target, over all segments.
    labels: Labels
    spread: Spread  # (segments, places)
    # Per segment: rows, rows with a weight, and the usable rows' sum of squared weights.
    tallies: Matrix
    gaps: Indices


def take_census(data: Dataset, reader: Reader) -> Census:
    """Read the data once, and apply the rules for input on the way."""
    census: Census = data.reduce_frames(
        reader, partial(_summarize, reader), partial(_merge, reader)
    )
    moments, features = census.moments, slice(-1)
    data.accept(moments.columns(features))
    checks.refuse_extremes(moments, [*reader.features.names, reader.target])
    return census


def _summarize(reader: Reader, rows: Rows) -> Census:
    _refuse_size(len(rows.labels[0]), rows.width)
    names, weights = [*reader.features.names, reader.target], rows.weights
    is_plain = rows.codes[0] is None and len(rows.codes) == 1
    moments = checks.measured(names, is_plain, (rows.numbers, len(rows), weights))
    if is_plain:
        squares = float(moments.n_rows)
        if weights is not None:
            used = weights if moments.n_rows == len(rows) else weights[rows.usable()]
            with np.errstate(over="ignore"):
                squares = float(used @ used)
        tallies = np.array([[len(rows), moments.n_weighted, squares]])
        return Census(moments, rows.labels, _indexed(moments.complete, None), tallies, rows.gaps)
    from polars_ml.steps.drivers.kernels.segments import spread_by_segment

    codes = [np.zeros(len(rows), np.int16) if own is None else own for own in rows.codes]
    with np.errstate(over="ignore", invalid="ignore"):
        spread, tallies = spread_by_segment(
            rows.numbers, weights, np.array(codes, np.int16), list(map(len, rows.labels))
        )
    return Census(moments, rows.labels, spread, tallies, rows.gaps)


def _merge(reader: Reader, first: Census, second: Census) -> Census:
    labels = [
        ours if ours == theirs else sorted({*ours, *theirs})
        for ours, theirs in zip(first.labels, second.labels, strict=True)
    ]
    for place, name in enumerate([reader.by, *reader.features.categories]):
        refuse_many_labels(name or "", len(labels[place]), is_segment=place == 0)
    starts = np.cumsum([len(reader.features.names) + 1, *map(len, labels[1:])])
    shape = len(labels[0]), int(starts[-1])
    _refuse_size(*shape)
    spreads, tallies = [], np.zeros((shape[0], 3))
    for each in (first, second):
        segments, *levels = map(places_of, each.labels, labels)
        shifted = [start + own for start, own in zip(starts, levels, strict=False)]
        places = np.concatenate([np.arange(starts[0]), *shifted])
        spreads.append(_placed(each.spread, segments, places, shape))
        tallies[segments] += each.tallies
    moments = first.moments.merge(second.moments)
    return Census(moments, labels, Spread.merge(*spreads), tallies, first.gaps + second.gaps)


def _placed(spread: Spread, segments: Indices, columns: Indices, shape: tuple[int, int]) -> Spread:
    """A stacked spread within a larger one, whose other segments are empty and columns 0."""
    if spread.count.shape == shape or spread.cross is None:
        return spread
    count, weight, origin, offset, squares = np.zeros((5, *shape))
    count[segments], weight[segments] = spread.count[:, :1], spread.weight[:, :1]
    cells = np.ix_(segments, columns)
    origin[cells], offset[cells], squares[cells] = spread.origin, spread.offset, spread.squares
    cross = np.zeros((*shape, shape[1]))
    cross[np.ix_(segments, columns, columns)] = spread.cross
    return Spread(count, weight, origin, offset, squares, cross)


def _refuse_size(n_segments: int, width: int) -> None:
    if width - 1 > MAX_TERMS:
        raise LimitError(
            f"the drivers make {width - 1:,} terms, counting each level of a category; "
            f"the limit is {MAX_TERMS:,}",
            "name fewer drivers, or reduce them with `pca` first.",
        )
    if n_segments * width**2 > MAX_PRODUCTS:
        raise LimitError(
            f"{n_segments:,} segments of {width - 1:,} terms are past the limit of "
            f"{MAX_PRODUCTS:,} for segments × terms²",
            "name fewer drivers, or analyse part of the frame at a time.",
        )


def _indexed(spread: Spread, index: Any, cross: bool = True) -> Spread:
    """The spread with each of its arrays indexed."""
    arrays = [getattr(spread, field.name) for field in fields(spread)]
    return Spread(*(array[index] for array in (arrays if cross else arrays[:-1])))
