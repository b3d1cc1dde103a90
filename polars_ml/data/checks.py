"""The rules for input that need a look at the values, judged from their moments."""

from collections.abc import Callable, Sequence
from itertools import compress
from string import digits

import numpy as np
import polars as pl

from polars_ml.data.blocks import refuse_infinity
from polars_ml.data.choice import is_component
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema, unique
from polars_ml.data.text import no_rows_error
from polars_ml.errors import InputError, TooFewRowsError, quoted, warn
from polars_ml.numerics.arrays import ColumnViews, Mask, Vector
from polars_ml.numerics.moments import Moments, Spread, measure

_UNSCALED_RATIO = 100
_Z_TOLERANCE = 1e-6  # Wide enough for z-scores kept as Float32, or made from large offsets.
_SMALLEST_SPREAD = 1e-140
_LEAST_STEPS = 1000


def measured(
    names: Sequence[str], cross: bool, batch: tuple[ColumnViews, int, Vector | None]
) -> Moments:
    """The moments of one batch of columns, row count and weights. Infinity is an error."""
    columns, n, weights = batch
    moments = measure(columns, n, weights, cross=cross)
    if not np.isfinite(moments.by_column.squares).all():
        refuse_infinity(columns, names)
    return moments


def refuse_no_rows(moments: Moments, weights: str | None) -> None:
    """Refuse data in which no row could count."""
    if moments.n_seen == 0:
        raise no_rows_error([])
    if moments.n_weighted == 0:
        raise TooFewRowsError(f"every weight in column {weights!r} is 0 or missing")


def may_refuse(spread: Spread) -> Mask:
    """Which columns of a spread, or of a stack of them, might break a rule for values."""
    return _is_extreme(spread) | _is_coarse(spread)


def _is_extreme(spread: Spread) -> Mask:
    size = np.abs(spread.offset)
    vanishing = (size > 0) & (size < _SMALLEST_SPREAD) & (spread.squares < _SMALLEST_SPREAD**2)
    return vanishing | ~np.isfinite(spread.squares)


def _is_coarse(spread: Spread) -> Mask:
    size = np.abs(spread.origin)
    is_huge = size > 2.0**53
    return is_huge & (spread.std() < _LEAST_STEPS * np.spacing(size)) if is_huge.any() else is_huge


def refuse_extremes(moments: Moments, names: Sequence[str]) -> None:
    """Refuse values whose squares are beyond float64, where a spread would be silently wrong."""
    if (extreme := _is_extreme(moments.by_column)).any():
        raise InputError(
            f"column {quoted(compress(names, extreme))} holds values too large "
            "or too small to square",
            "change its unit, so that its values differ by between 1e-140 and 1e140.",
        )


def refuse_lost_digits(
    moments: Moments, features: Features, schema: Schema, peek: Callable[[str], pl.Series]
) -> None:
    """Refuse huge integers whose differences are mostly rounded away in float64."""
    for j in _is_coarse(moments.by_column).nonzero()[0]:
        name, _ = features.origins[j]
        if schema[name].is_integer() and peek(name).drop_nulls().n_unique() > 1:
            raise InputError(
                f"column {name!r} holds integers so large and so close that Float64 cannot keep "
                "their differences",
                f"subtract a start first, as in `pl.col({name!r}) - pl.col({name!r}).min()`.",
            )


def refuse_too_few_rows(moments: Moments, names: Sequence[str], minimum: int, purpose: str) -> None:
    """Refuse data with fewer complete rows than a purpose needs."""
    if moments.n_rows >= minimum:
        return
    gaps = moments.n_weighted - moments.by_column.count
    hint = "use more rows."
    if gaps.any():
        worst = int(gaps.argmax())
        hint = (
            f"column {names[worst]!r} is missing in {gaps[worst]:,.0f}; fill it with `impute`, or "
            "leave it out."
        )
    raise TooFewRowsError(
        f"{purpose} needs at least {minimum:,} complete rows, but {moments.n_rows:,} of "
        f"{moments.n_seen:,} rows can be used",
        hint,
    )


def refuse_mixed_scaling(
    moments: Moments, features: Features, schema: Schema, peek: Callable[[str], pl.Series]
) -> None:
    """Refuse a default choice that holds both exact z-scores and unscaled columns."""
    spread = moments.by_column
    centred = np.abs(spread.mean) < _Z_TOLERANCE
    if not centred.any():
        return
    by_sample, by_population = (np.abs(spread.std(ddof) - 1) < _Z_TOLERANCE for ddof in (1, 0))
    is_z = centred & (by_sample | by_population)
    is_dummy = np.array(["=" in name for name in features.names]) & (moments.high <= 1)
    others = ~is_z & ~is_dummy & (spread.squares > 0)
    if not (is_z.any() and others.any()):
        return
    scaled, unscaled = (
        list(dict.fromkeys(features.origins[j][0] for j in np.flatnonzero(mask)))
        for mask in (is_z, others)
    )
    # Whole numbers, and the -1 and 1 of a balanced design, were not made by standardizing.
    scaled = [
        name
        for name in scaled
        if name not in unscaled
        and (
            name in features.widths
            or (schema[name].is_float() and not (peek(name).abs() == 1).all())
        )
    ]
    if scaled:
        raise InputError(
            f"the frame mixes z-scores ({quoted(scaled)}) with unscaled columns "
            f"({quoted(unscaled)}): which columns were meant?",
            f"name them, as in `columns={scaled[:12]!r}`, or standardize them all.",
        )


def warn_if_unscaled(moments: Moments, features: Features) -> None:
    """Warn if raw columns differ more than a hundredfold in standard deviation."""
    # The first test is quicker, and most frames pass it.
    if not (_is_uneven(moments.complete.std()) and is_unscaled(moments.complete, features)):
        return
    units, widest = _widest_by_unit(moments.complete, features)
    large = widest.argmax()
    small = np.where(widest > 0, widest, np.inf).argmin()
    warn(
        f"the standard deviation of {units[large]!r} is {widest[large] / widest[small]:,.0f} "
        f"times that of {units[small]!r}, which will count for almost nothing. Pass "
        "`standardize=True` to give the columns equal say."
    )


def is_unscaled(spread: Spread, features: Features) -> Mask:
    """Whether a spread, or each of a stack of them, calls for that warning."""
    return _is_uneven(_widest_by_unit(spread, features)[1])


def _is_uneven(std: Vector) -> Mask:
    least = std.min(axis=-1, initial=np.inf, where=std > 0)
    return np.asarray(std.max(axis=-1, initial=0.0) > _UNSCALED_RATIO * least)


def _widest_by_unit(spread: Spread, features: Features) -> tuple[list[str], Vector]:
    """An Array's elements share a unit, as do components and levels. Each counts by its widest."""
    units = {
        name: name.rstrip(digits) + "1" if is_component(name) else features.dummies.get(name, name)
        for name in features.numeric
    }
    places = {unit: place for place, unit in enumerate(unique(units.values()))}
    widest = np.zeros((len(places), *spread.count.shape[:-1]))
    np.maximum.at(widest, [places[units[name]] for name, _ in features.origins], spread.std().T)
    return list(places), widest.T
