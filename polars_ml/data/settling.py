"""Settle what a schema leaves open: which text is usable, Lists' widths and categories' levels."""

from collections import Counter
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.blocks import read_weights
from polars_ml.data.choice import check_feature_names
from polars_ml.data.dataset import Dataset
from polars_ml.data.levels import MAX_LEVELS, Levels, as_text
from polars_ml.data.schema import no_columns_error
from polars_ml.data.text import is_blank, no_rows_error
from polars_ml.errors import InputError, TooFewRowsError, warn
from polars_ml.numerics.moments import Moments, Spread

_Counts: TypeAlias = dict[str, Counter[str | None]]

_GLANCE_ROWS = 10_000


def settled(data: Dataset) -> Dataset:
    """The dataset with its final features."""
    features = data.features
    if features.are_counted:
        return data
    widths = {n: _width(data, n) for n in features.columns if n in features.lists}
    unusable = {name for name, width in widths.items() if width is None}
    unusable |= {name for name in features.categories if not _is_usable_category(data, name)}
    features = replace(features, widths={**features.widths, **widths})  # type: ignore[dict-item]
    features = features.subset(name for name in features.columns if name not in unusable)
    if not features.columns:
        raise no_columns_error(list(data.schema))
    data = replace(data, features=features)
    if data.intake.one_hot and features.categories:
        counts = _counts(data)
        most = data.intake.max_levels
        levels = {n: Levels.most_common(each, data.schema[n], most) for n, each in counts.items()}
        data = replace(
            data, features=replace(features, categories=(), levels={**features.levels, **levels})
        )
        if data.intake.by_column and data.weights is None and len(levels) == len(features.columns):
            data.accept(_one_hot_moments(levels, counts))
    check_feature_names(data.features)
    return data


def _width(data: Dataset, name: str) -> int | None:
    """The length of a List column's lists. If they differ, a default choice leaves it out."""
    lengths = data.filled(name).alias("lists").list.len().drop_nulls().unique().sort()
    if len(lengths) == 1 and lengths[0] > 0:
        return int(lengths[0])
    if name not in data.named:
        return None
    if len(lengths) < 2:
        raise TooFewRowsError(f"column {name!r} has no values", "leave it out.")
    raise InputError(
        f"column {name!r} holds lists of {lengths[0]} to {lengths[-1]} numbers, not of one length",
        f"sum each up in a number, as in `frame.with_columns(pl.col({name!r}).list.mean())`.",
    )


def _is_usable_category(data: Dataset, name: str) -> bool:
    """A named one must have values. One in the default choice must have few levels."""
    if name in data.named and data.intake.any_text:
        return True
    values = data.filled(name).alias("text")
    if name in data.named:
        if is_blank(values) and len(values):
            raise TooFewRowsError(f"column {name!r} has no values", "leave it out.")
        return True
    given = values.drop_nulls()
    glance = given.head(_GLANCE_ROWS)
    if (count := glance.n_unique()) <= MAX_LEVELS:
        count = given.n_unique()
    is_key = count >= 0.9 * len(glance)
    if count > MAX_LEVELS and not is_key:
        warn(
            f"column {name!r} has over {MAX_LEVELS} levels, so it is left out. Name it in "
            "`columns` to use it, with its rare levels pooled."
        )
    return count <= MAX_LEVELS and not is_key and count + values.has_nulls() > 1


def _counts(data: Dataset) -> _Counts:
    """Count each category's rows, in one pass. Rows that have no weight do not count."""
    names = data.features.categories
    weights = data.weights

    def count(frame: pl.DataFrame, _: int) -> _Counts:
        given = read_weights(frame, weights)
        counts: _Counts = {}
        for name in names:
            labels = as_text(frame.get_column(name))
            labels = labels if given is None else labels.filter(given > 0)
            counts[name] = Counter(dict(labels.value_counts().iter_rows()))
        return counts

    counts = data.reduce_frames(count, lambda counts: counts, _added)
    if not counts[names[0]]:
        raise no_rows_error(list(data.schema))
    return counts


def _one_hot_moments(levels: dict[str, Levels], counts: _Counts) -> Moments:
    """The moments of the 0/1 features follow from the counts, which saves a pass."""
    ones = []
    for name, own in levels.items():
        n = counts[name].total()
        kept = [counts[name][level] for level in own.kept]
        ones += [*kept, n - sum(kept)][: len(own)]
    share = np.array(ones) / n
    size = np.full(len(share), float(n))
    spread = Spread(size, size, np.zeros(len(share)), share, n * share * (1 - share))
    return Moments(n, n, spread, spread, np.floor(share), np.ceil(share))


def _added(first: _Counts, second: _Counts) -> _Counts:
    for name, counts in second.items():
        first[name].update(counts)
    return first
