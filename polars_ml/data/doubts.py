"""Input that is legal but almost surely misread. Every step's fit is checked here.

Each check starts from the moments, which the fit has measured anyway. Only a column that they
make suspect is looked at again, so clean data pays next to nothing.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np
import polars as pl

from polars_ml.config import doubt
from polars_ml.data.features import as_floats
from polars_ml.data.intake import Doubt
from polars_ml.errors import quoted, warn
from polars_ml.numerics.arrays import ColumnViews, Mask, Vector
from polars_ml.numerics.moments import Moments

if TYPE_CHECKING:
    from polars_ml.data.dataset import Dataset

# At 50 rows, whole numbers drawn from a range twice as long all differ three times in ten million.
_KEY_MIN_ROWS = 50
_KEY_MAX_SPAN = 2

_HIGH_CODES = [97, 98, 99, 997, 998, 999, 9997, 9998, 9999, 99999, 77, 88, 777, 888, 7777, 8888]
_LOW_CODES = [-7, -8, -9, -66, -77, -88, -97, -98, -99, -997, -998, -999, -9998, -9999]
_CODES = np.array([*_HIGH_CODES, *_LOW_CODES, -1], dtype=np.float64)
_SCALE_MAX_SPAN = 10
_SCALE_MAX_POINT = 11

_TOTALS_MIN_ROWS = 10
_TOTALS_TOLERANCE = 1e-3  # A spreadsheet sums the cells before it rounds them for display.
_TOTALS_MAX_WEIGHTED_ROWS = 1 << 17

_LOST_SHARE_TO_WARN = 0.1
_LOST_SHARE_TO_REFUSE = 0.5


def check(data: "Dataset", moments: Moments) -> None:
    """Refuse each kind of doubtful input that the step wants checked."""
    doubts = data.intake.doubts
    if Doubt.TOTALS in doubts:
        _check_totals(data, moments)
    if Doubt.KEY in doubts:
        _check_keys(data, moments)
    if Doubt.CODE in doubts:
        for j in np.flatnonzero(np.isin(moments.high, _CODES) | np.isin(moments.low, _CODES)):
            if (name := _plain_column(data, j)) is not None:
                check_codes(data, name, moments.low[j], moments.high[j])
    if Doubt.LOST_ROWS in doubts:
        check_lost_rows(data, moments)


def _plain_column(data: "Dataset", j: SupportsIndex) -> str | None:
    """The column of feature j, if that holds one plain number to a row."""
    name, element = data.features.origins[j]
    return name if element is None and name not in data.features.durations else None


def _check_keys(data: "Dataset", moments: Moments) -> None:
    count = moments.by_column.count
    span = moments.high - moments.low + 1
    counts_rows = (count >= _KEY_MIN_ROWS) & (span >= count) & (span <= _KEY_MAX_SPAN * count)
    for j in np.flatnonzero(counts_rows & (moments.low == np.round(moments.low))):
        name = _plain_column(data, j)
        if name is None or name in data.named or count[j] < 0.9 * moments.n_weighted:
            continue
        values = _sampled_values(data, name)
        if (values == np.round(values)).all() and len(np.unique(values)) == len(values):
            doubt(
                f"column {name!r} looks like a key: its {count[j]:,.0f} values are whole numbers "
                f"from {moments.low[j]:.0f} to {moments.high[j]:.0f}, all different",
                f"name the columns to use, as in `columns={_all_but(data, name)}`. "
                "To use this one too, name it.",
            )


def _all_but(data: "Dataset", name: str) -> str:
    others = [column for column in data.features.columns if column != name]
    if 0 < len(others) <= 12:
        return repr(others)
    excluded = [name, *(n for n in data.passed_over if data.schema[n].is_numeric())]
    return f"pl.selectors.numeric() - pl.selectors.by_name({excluded!r})"


def _sampled_values(data: "Dataset", name: str) -> Vector:
    values = as_floats(data.sample_frame().get_column(name))
    return values[~np.isnan(values)]


def check_codes(data: "Dataset", name: str, *extremes: float) -> None:
    """Refuse a rating scale that holds a code for "no answer". The column may be a role's.

    `extremes` are its exact least and greatest values, which a sample may lack.
    """
    sampled = _sampled_values(data, name)
    values = np.unique(np.append(sampled, extremes))
    is_code = np.isin(values, _CODES)
    if -1 in values and not (0 not in values and {1, 2, 3, 4} <= set(values[:12])):
        is_code &= values != -1  # It is a point of a scale from -1 or lower.
    scale = values[~is_code]
    codes = [int(code) for code in values[is_code]]
    if not codes or len(scale) < 2 or len(sampled) < 2 * len(values):
        return
    span = scale[-1] - scale[0]
    is_short = span <= _SCALE_MAX_SPAN and np.abs(scale).max() <= _SCALE_MAX_POINT
    is_scale = is_short and (scale == np.round(scale)).all() and len(scale) > 0.6 * span
    is_isolated = all(code == -1 or code > scale[-1] or code < scale[0] - 3 for code in codes)
    if is_scale and is_isolated:
        doubt(
            f"column {name!r} is a scale from {scale[0]:.0f} to {scale[-1]:.0f}, but also holds "
            f'{quoted(codes)}, which looks like a code for "no answer"',
            f"make it missing with `frame.ml.recode({name!r}, missing={codes})`, or with a "
            "`pml.Recode` step.",
        )


def _check_totals(data: "Dataset", moments: Moments) -> None:
    """A row that is the sum of the others holds half of each column's sum."""
    features = data.features
    places = [j for j, (name, _) in enumerate(features.origins) if name not in features.levels]
    if moments.n_seen < _TOTALS_MIN_ROWS or len(places) < 2:
        return
    if data.weights is not None:
        if moments.n_seen > _TOTALS_MAX_WEIGHTED_ROWS:
            return
        data = replace(data, weights=None, known=None)
        moments = data.measure()
    count = moments.by_column.count[places]
    low = moments.low[places]
    high = moments.high[places]
    total = moments.by_column.mean[places] * count / 2
    slack = _TOTALS_TOLERANCE * np.abs(total)
    is_possible = (low - slack <= total) & (total <= high + slack)
    is_possible &= np.abs(total) > 1e-9 * count * (high - low)
    is_flag = (low == 0) & (high == 1)  # With two ones, each is the sum of the others.
    if (is_possible & ~is_flag).sum() < 2 or not (is_possible | (count < moments.n_seen)).all():
        return

    def matching(columns: ColumnViews) -> list[Mask]:
        values = np.array([columns[j] for j in places])
        is_total = (np.abs(values - total[:, None]) <= slack[:, None]) & is_possible[:, None]
        rows = (is_total | np.isnan(values)).all(axis=0) & (is_total[~is_flag].sum(axis=0) >= 2)
        return list(is_total[:, rows].T)

    found = data.reduce_frames(lambda frame, _: features.read(frame), matching, list.__add__)
    if len(found) != 1:
        return
    at_an_end = found[0] & (np.minimum(np.abs(total - high), np.abs(total - low)) <= slack)
    for j in np.flatnonzero(at_an_end):
        if (name := _plain_column(data, places[j])) is not None:
            is_high = abs(total[j] - high[j]) <= slack[j]
            column = f"pl.col({name!r})"
            doubt(
                f"one row is the sum of all the others, with {(high if is_high else low)[j]:,.10g} "
                f"in column {name!r}, so it looks like a row of totals",
                "drop it with "
                f"`frame.filter({column}.ne_missing({column}.{'max' if is_high else 'min'}()))`.",
            )
            return


def check_lost_rows(data: "Dataset", moments: Moments) -> None:
    """Refuse a fit that gaps leave with under half of the rows, and warn of a smaller loss."""
    counts = moments.by_column.count
    if moments.n_rows == 0 or moments.n_rows >= (1 - _LOST_SHARE_TO_WARN) * moments.n_weighted:
        return
    n_answered = _rows_with_any_value(data, moments)
    lost = 1 - moments.n_rows / n_answered
    if lost <= _LOST_SHARE_TO_WARN:
        return
    gaps: dict[str, float] = {}
    for j in np.argsort(counts, kind="stable"):
        if counts[j] < n_answered:
            gaps.setdefault(data.features.origins[j][0], 1 - counts[j] / moments.n_weighted)
    shown = [(name, share) for name, share in gaps.items() if share >= max(gaps.values()) / 20]
    worst = ", ".join(f"{name!r} is {max(share, 0.01):.0%} missing" for name, share in shown[:8])
    message = f"gaps leave {moments.n_rows:,} of {n_answered:,.0f} rows in the fit: {worst}"
    # Filling all the columns would leave alone the rows that have no value at all.
    named = list(gaps) if len(gaps) == 1 else data.features.numeric
    named = [name for name in named if name not in data.features.levels]
    listed = repr(named) if len(named) <= 30 else ""
    hint = (
        f"leave such columns out, or fill the gaps with `frame.ml.impute({listed})` or a "
        "`pml.Impute` step."
    )
    if lost > _LOST_SHARE_TO_REFUSE:
        doubt(message, hint)
    else:
        warn(f"{message}. To keep the rest, {hint}")


def _rows_with_any_value(data: "Dataset", moments: Moments) -> float:
    """Exact if some column has no gaps or the sample is all the rows, and else an estimate."""
    most = float(moments.by_column.count.max())
    if most == moments.n_weighted:
        return most
    rows = data.sample_frame()
    if data.weights is not None:
        rows = rows.filter(pl.Series(as_floats(rows.get_column(data.weights)) > 0))
    is_given = ~np.isnan(np.asarray(data.features.read(rows)))
    partial = is_given.any(axis=0) & ~is_given.all(axis=0)
    return max(most, moments.n_rows + float(partial.mean()) * moments.n_weighted)
