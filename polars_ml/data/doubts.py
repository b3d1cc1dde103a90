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
from polars_ml.data.mends import column_code
from polars_ml.errors import quoted, warn
from polars_ml.numerics.arrays import ColumnViews, Mask, Vector
from polars_ml.numerics.moments import Moments

if TYPE_CHECKING:
    from polars_ml.data.dataset import Dataset

# At 50 rows, whole numbers drawn from a range twice as long all differ three times in ten million.
_KEY_MIN_ROWS = 50
_KEY_MAX_SPAN = 2

_SURE_CODES = [98, 99, 997, 998, 999, 9997, 9998, 9999, 99999, -98, -99, -997, -998, -999, -9999]
# One of these alone may as well be the far tail of a count or a difference.
_UNSURE_CODES = [77, 88, 97, 777, 888, 7777, 8888, -7, -8, -9, -66, -77, -88, -97, -9998]
_CODES = np.array([*_SURE_CODES, *_UNSURE_CODES, -1], dtype=np.float64)
_SCALE_MAX_SPAN = 10
_SCALE_MAX_POINT = 11

_TOTALS_MIN_ROWS = 10
_TOTALS_TOLERANCE = 1e-3  # A spreadsheet sums the cells before it rounds them for display.
_TOTALS_MAX_WEIGHTED_ROWS = 1 << 17
_TOTALS_MIN_WHOLE = 5

COPY_R2 = 0.999
_COPY_MIN_ROWS = 30
_COPY_SAMPLE_ROWS = 512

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
    if _is_scale(scale) and _stand_apart(codes, scale, sampled):
        doubt(
            f"column {name!r} is a scale from {scale[0]:.0f} to {scale[-1]:.0f}, but also holds "
            f'{quoted(codes)}, which looks like a code for "no answer"',
            f"make it missing with `frame.ml.recode({name!r}, missing={codes})`, or with a "
            "`pml.Recode` step.",
        )


def _is_scale(points: Vector) -> bool:
    """Whether these are small whole numbers that fill over half of a short range."""
    span = points[-1] - points[0]
    is_short = span <= _SCALE_MAX_SPAN and np.abs(points).max() <= _SCALE_MAX_POINT
    return bool(is_short and (points == np.round(points)).all() and 2 * len(points) > span + 1)


def _stand_apart(codes: list[int], scale: Vector, values: Vector) -> bool:
    """Whether codes are isolated from a scale, and are more than the tail of its distribution."""
    if not all(code == -1 or code > scale[-1] or code < scale[0] - 3 for code in codes):
        return False
    if not set(codes) <= set(_UNSURE_CODES) or (codes[-1] < 0 <= scale[0]):
        return True
    return bool(np.isin(values, codes).sum() > len(codes) and scale[0] in (0, 1, -scale[-1]))


def check_target(data: "Dataset", name: str, low: float, high: float) -> None:
    """Refuse a numeric target, of this range, that holds a code or has a copy among the features.

    A copy counts only in the default choice, and beside other features.
    """
    if low in _CODES or high in _CODES:
        check_codes(data, name, low, high)
    features = data.features
    guessed = [n for n in features.columns if n not in data.named and n not in features.widths]
    if len(features.columns) < 2 or not guessed:
        return
    features = features.subset(guessed)
    rows = data.sample_frame(_COPY_SAMPLE_ROWS)
    values = np.array([*features.read(rows), as_floats(rows.get_column(name))])
    values = values[:, ~np.isnan(values).any(axis=0)]
    if values.shape[1] < _COPY_MIN_ROWS:
        return
    values -= values.mean(axis=1, keepdims=True)
    with np.errstate(all="ignore"):  # A constant has no correlation.
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        r2 = (values[:-1] @ values[-1]) ** 2
    for j in np.flatnonzero(r2 >= COPY_R2):
        doubt_copy(features.origins[j][0], name)


def doubt_copy(column: str, target: str) -> None:
    """Refuse a column of the default choice that is a copy of the target."""
    doubt(
        f"column {column!r} is a copy of the target {target!r}: their squared correlation is "
        f"{COPY_R2} or more, so it would leave nothing to the others",
        f"drop it with `frame.drop({column!r})`, or name the columns to use.",
    )


def _check_totals(data: "Dataset", moments: Moments) -> None:
    """A row that is the sum of the others holds half of each column's sum."""
    features = data.features
    unsummed = {*features.levels, *(data.upstream.changed if data.upstream else ())}
    places = [j for j, (name, _) in enumerate(features.origins) if name not in unsummed]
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
    is_high = np.abs(total - high) <= slack
    at_an_end = is_possible & (is_high | (np.abs(total - low) <= slack))
    # Small whole numbers, and those amid a column's values, equal such a sum by chance.
    is_whole = (low == np.round(low)) & (high == np.round(high))
    is_telling = np.where(is_whole, at_an_end & (np.abs(total) + slack >= _TOTALS_MIN_WHOLE), True)
    is_telling &= is_possible
    fits_every_column = (is_possible | (count < moments.n_seen)).all()
    if not (fits_every_column and is_telling.sum() >= 2 and at_an_end.any()):
        return

    def matching(columns: ColumnViews) -> list[tuple[Mask, bool]]:
        """For each row with a telling total: which cells are totals, and whether all are."""
        values = np.array([columns[j] for j in places])
        is_total = (np.abs(values - total[:, None]) <= slack[:, None]) & is_possible[:, None]
        rows = np.flatnonzero(is_total[is_telling].any(axis=0))
        return [
            (is_total[:, i], bool((is_total[:, i] | np.isnan(values[:, i])).all())) for i in rows
        ]

    found = data.reduce_frames(lambda frame, _: features.read(frame), matching, list.__add__)
    totals = [cells for cells, are_all in found if are_all]
    is_telling &= sum(cells.astype(int) for cells, _ in found) == 1  # Or two rows are just equal.
    if len(totals) != 1 or (totals[0] & is_telling).sum() < 2:
        return
    for j in np.flatnonzero(totals[0] & is_telling & at_an_end):
        name, element = features.origins[places[j]]
        if element is None:
            column = column_code(name)
            end, value = ("max", high[j]) if is_high[j] else ("min", low[j])
            doubt(
                f"one row is the sum of all the others, with {value:,.10g} in column {name!r}, so "
                "it looks like a row of totals",
                f"drop it with `frame.filter({column}.ne_missing({column}.{end}()))`.",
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
