"""What a model keeps of its training rows, so that `drift` can compare new ones with them."""

from collections import Counter

import numpy as np
import polars as pl

from polars_ml.core.tables import COUNT, FLAG, REAL, TEXT, Table, table
from polars_ml.data.blocks import read_weights
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.labels import as_labels
from polars_ml.data.levels import MAX_LEVELS, as_text
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.distribution import SortedColumn, WeightSums, cuts_around
from polars_ml.numerics.moments import Moments, Spread, reciprocal

_FEATURE = (TEXT, "An input column, or one element of an Array column, as in embedding[3].")
INPUT_SUMMARY = Table(
    "input_summary",
    "One row per model input, over the training rows that have it. `drift` compares with this.",
    feature=_FEATURE,
    mean=(REAL, "The mean. NULL for a categorical column."),
    std=(REAL, "The standard deviation."),
    kurtosis=(REAL, "The mean fourth power of the z-scores: 3 if normal. From a sample."),
    missing_share=(REAL, "The fraction of training rows that miss the input."),
    n_rows=(COUNT, "The training rows, with or without it."),
    n_sampled=(COUNT, "Those of them that quantiles and level shares are from."),
)
INPUT_QUANTILES = Table(
    "input_quantiles",
    "One row per numeric model input and probability, from a sample of the training rows.",
    feature=_FEATURE,
    probability=(REAL, "0.05, 0.1 and so on to 0.95."),
    value=(REAL, "The quantile."),
    share_below=(REAL, "The weighted fraction of the values that are less."),
    share_at_most=(REAL, "The weighted fraction of the values that are less or equal."),
)
INPUT_LEVELS = Table(
    "input_levels",
    "One row per categorical model input and level, from a sample of the training rows.",
    feature=(TEXT, "An input column."),
    level=(TEXT, "The level. NULL for the pool."),
    is_pooled=(FLAG, "Whether the row stands for all rare and unseen levels."),
    share=(REAL, "Its weighted fraction of the rows that have a value."),
)
INPUT_WEIGHTS = Table(
    "input_weights",
    "One row per step that was fitted with uneven weights.",
    column_name=(TEXT, "The column of weights."),
    efficiency=(REAL, "What a row is worth in `drift`, beside one of an unweighted sample."),
)
BASELINE_TABLES = (INPUT_SUMMARY, INPUT_QUANTILES, INPUT_LEVELS, INPUT_WEIGHTS)

PROBABILITIES = np.arange(1, 20) / 20

_SAMPLE_VALUES = 1 << 19
_MOST_ROWS = 1 << 14
_LEAST_ROWS = 1 << 9


def split_inputs(inputs: Features) -> tuple[Features, list[str]]:
    """The inputs that are compared as numbers, and the columns that are compared by level."""
    labels = [name for name in inputs.columns if name in inputs.levels or name in inputs.categories]
    return inputs.subset(name for name in inputs.numeric if name not in inputs.levels), labels


def _level_weights(series: pl.Series, weights: Vector | None) -> Counter[str | None]:
    """The weight of each level of a column, and that of None for its missing values."""
    if weights is None:
        totals = series.alias("label").value_counts()
    else:
        rows = pl.DataFrame({"label": series.alias("label"), "count": weights})
        totals = rows.group_by("label", maintain_order=True).sum()
    found: Counter[str | None] = Counter()
    for level, weight in zip(as_text(totals["label"]), totals["count"], strict=True):
        found[level] += weight
    return found


def baseline_tables(data: Dataset) -> dict[str, pl.DataFrame]:
    """The tables that describe the inputs that this step is the first to take."""
    numbers, labels = split_inputs(data.own_inputs)
    width = len(numbers.names) + len(labels)
    if not width and data.weights is None:
        return {}
    moments = _of_all_rows(data)
    size = min(max(_SAMPLE_VALUES // max(width, 1), _LEAST_ROWS), _MOST_ROWS)
    rows, weights = _sample(data, size * moments.n_seen // moments.n_weighted)
    values = np.array(numbers.read(rows))

    place_of = {name: place for place, name in enumerate(data.features.names)}
    spread = moments.by_column.columns(np.array([place_of[n] for n in numbers.names], dtype=int))
    std = np.where(spread.count > 0, spread.std(), np.nan)
    levels = [_levels_table(rows.get_column(name), weights) for name in labels]
    blank = np.full(len(labels), np.nan)
    summary = table(
        INPUT_SUMMARY,
        feature=[*numbers.names, *labels],
        mean=[*spread.mean, *blank],
        std=[*std, *blank],
        kurtosis=[*_kurtosis(values, weights, spread), *blank],
        missing_share=[
            *(1 - spread.count / moments.n_weighted),
            *(as_labels(rows.get_column(name)).null_count() / max(len(rows), 1) for name in labels),
        ],
        n_rows=[moments.n_weighted] * width,
        n_sampled=[len(rows)] * len(std) + [n_rows for _, n_rows in levels],
    )
    weighting = table(
        INPUT_WEIGHTS,
        column_name=[data.weights],
        efficiency=[WeightSums.of(len(rows), weights).efficiency],
    )
    return {
        INPUT_WEIGHTS.name: weighting.filter(pl.col("efficiency") < 1),
        INPUT_SUMMARY.name: summary,
        INPUT_QUANTILES.name: _quantiles_table(numbers.names, values, weights),
        INPUT_LEVELS.name: pl.concat([table(INPUT_LEVELS), *(each for each, _ in levels)]),
    }


def _of_all_rows(data: Dataset) -> Moments:
    """A step with a target may have measured just the rows that it used, or without weights."""
    moments = data.moments()
    may_differ = moments.n_weighted < moments.n_seen or (data.in_memory and data.weights)
    return data.measure() if may_differ and set(data.roles) - {data.weights} else moments


def _sample(data: Dataset, size: int) -> tuple[pl.DataFrame, Vector | None]:
    """Rows of the inputs that have a weight above 0, and those weights."""
    rows = data.sample_inputs(size)
    if data.weights is None:
        return rows, None
    is_made = data.upstream is not None and data.weights in data.upstream.changed
    weights = read_weights(data.sample_frame(size) if is_made else rows, data.weights)
    if weights is None or not weights.any():
        return rows.clear(), None
    return rows.filter(weights > 0), weights[weights > 0] / weights.max()


def _kurtosis(values: Matrix, weights: Vector | None, spread: Spread) -> Vector:
    squares = np.square((values - spread.mean[:, None]) * reciprocal(spread.std(0))[:, None])
    weights = np.ones(values.shape[1]) if weights is None else weights
    fourth_powers: Vector = np.fmax(squares * squares, 0.0) @ weights
    return fourth_powers * reciprocal((squares >= 0) @ weights)


def _quantiles_table(names: list[str], values: Matrix, weights: Vector | None) -> pl.DataFrame:
    q = len(PROBABILITIES)
    columns = [SortedColumn(column, weights) for column in values]
    quantiles = np.array([column.quantiles(PROBABILITIES) for column in columns]).reshape(-1, q)
    pairs = zip(columns, cuts_around(quantiles), strict=True)
    found = np.array([column.weight_at_most(cuts) for column, cuts in pairs]).reshape(-1, 2 * q + 1)
    shares = found / np.where(found[:, -1:] > 0, found[:, -1:], np.nan)
    return table(
        INPUT_QUANTILES,
        feature=pl.Series(names, dtype=TEXT).gather(np.arange(len(names)).repeat(q)),
        probability=np.tile(PROBABILITIES, len(names)),
        value=quantiles.ravel(),
        share_below=shares[:, :q].ravel(),
        share_at_most=shares[:, q:-1].ravel(),
    )


def _levels_table(series: pl.Series, weights: Vector | None) -> tuple[pl.DataFrame, int]:
    """The rows of `input_levels` for one column, and how many rows its shares are from."""
    totals = _level_weights(series, weights)
    kept = sorted(level for level in totals if level is not None)
    n_rows = len(series)
    if len(kept) > MAX_LEVELS:
        # Some of the commonest lead by chance, so other rows than chose them must measure them.
        chooses = np.random.default_rng(0).random(len(series)) < 0.5
        counts = _level_weights(series.filter(chooses), None)
        kept = sorted(sorted(kept, key=lambda level: -counts[level])[:MAX_LEVELS])
        totals = _level_weights(
            series.filter(~chooses), None if weights is None else weights[~chooses]
        )
        n_rows -= int(chooses.sum())
    pooled = sum(weight for level, weight in totals.items() if level not in (None, *kept))
    shares = np.array([*(totals[level] for level in kept), pooled], dtype=np.float64)
    rows = table(
        INPUT_LEVELS,
        feature=[series.name] * len(shares),
        level=[*kept, None],
        is_pooled=[False] * len(kept) + [True],
        share=shares / (shares.sum() or np.nan),
    )
    return rows, n_rows
