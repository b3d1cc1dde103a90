"""Long-format choice data, checked and put in order by person and occasion."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_ml.data.blocks import refuse_infinity
from polars_ml.data.features import Features, as_floats, is_number
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError
from polars_ml.kernels.arrays import ColumnViews, Indices, Mask, Matrix, Vector
from polars_ml.steps.labels import encode


class Roles(NamedTuple):
    """The columns that give choice data its shape. New choice sets need only `occasion`."""

    chosen: str
    occasion: str
    person: str | None


@dataclass(frozen=True)
class Choices:
    """The occasions that miss no value."""

    columns: ColumnViews  # The features of all the frame's rows.
    rows: Indices  # The rows in use, in order.
    occasions: Indices  # Where each occasion starts in `rows`, and where the last one ends.
    persons: Indices  # The same for each person's occasions.
    chosen: Indices  # Each occasion's choice, as a place in `rows`, or -1 if it has none.

    @property
    def sizes(self) -> Indices:
        """The number of alternatives on each occasion."""
        return np.diff(self.occasions)

    def log_probabilities(self, coefficients: Matrix) -> Matrix:
        """The log of each row's probability (classes, rows) under coefficients (classes, d)."""
        starts, sizes = self.occasions[:-1], self.sizes
        first, logs = self.rows[starts].repeat(sizes), np.zeros((len(coefficients), len(self.rows)))
        for column, by_class in zip(self.columns, coefficients.T, strict=True):
            gaps = column[self.rows] - column[first]  # Or a large offset would cost digits.
            for utilities, coefficient in zip(logs, by_class, strict=True):
                utilities += coefficient * gaps
        for utilities in logs:
            utilities -= np.maximum.reduceat(utilities, starts).repeat(sizes)
            utilities -= np.log(np.add.reduceat(np.exp(utilities), starts)).repeat(sizes)
        return logs


def read_choices(frame: pl.DataFrame, features: Features, roles: Roles, *, fit: bool) -> Choices:
    """Check and order a frame. Outside a fit, an occasion need not have a choice."""
    columns, marks = features.read(frame), _marks(frame, roles.chosen)
    person, occasion = _ids(frame, roles)
    has_ids = (person >= 0) & (occasion >= 0)
    rows = np.flatnonzero(has_ids)
    keys = (person * (occasion.max(initial=0) + 1) + occasion)[rows]
    order = np.argsort(keys, kind="stable")
    rows, starts = rows[order], _starts(keys[order])
    sizes = np.diff(starts)
    number = np.arange(len(sizes)).repeat(sizes)

    def count(flags: Mask) -> Indices:
        return np.bincount(number[flags[rows]], minlength=len(sizes))

    incomplete = _incomplete(columns, features.names)
    if not has_ids.all() and _is_unique_to_person(occasion[rows[starts[:-1]]]):
        incomplete |= np.isin(occasion, occasion[~has_ids])
    n_chosen, n_unknown = count(marks == 1), count(np.isnan(marks))
    usable = (count(incomplete) == 0) & ((n_unknown == 0) | ((n_unknown == sizes) & (not fit)))
    _refuse(frame, roles, rows[starts[:-1][n_chosen > 1]], "more than one chosen row")
    if fit:
        # A chosen row that lacks an id accounts for one occasion that seems to have none.
        unchosen = usable & (n_chosen == 0)
        if unchosen.sum() > (marks[~has_ids] != 0).sum():
            _refuse(frame, roles, rows[starts[:-1][unchosen]], "no chosen row")
        usable &= ~unchosen
    rows, number = rows[usable[number]], np.arange(usable.sum()).repeat(sizes[usable])
    starts, chosen = _starts(number), np.full(usable.sum(), -1)
    places = np.flatnonzero(marks[rows] == 1)
    chosen[number[places]] = places
    return Choices(columns, rows, starts, _starts(person[rows[starts[:-1]]]), chosen)


def _marks(frame: pl.DataFrame, name: str) -> Vector:
    """1 for a chosen row, 0 for another, and NaN where that is not known."""
    if name not in frame or frame[name].dtype == pl.Null:
        return np.full(len(frame), np.nan)
    column = frame[name]
    refuse_numbers_as_text(frame, [name])
    if is_number(column.dtype):
        marks = as_floats(column)
        odd = (marks != 0) & (marks != 1) & ~np.isnan(marks)
        if not odd.any():
            return marks
        found = f"holds {column[int(odd.argmax())]!r}"
    else:
        found = f"is {column.dtype}"
    raise InputError(
        f"`chosen` must be Boolean, or 0 and 1, but column {name!r} {found}",
        f"mark the chosen row of each occasion, as with `pl.col({name!r}) == ...`.",
    )


def _ids(frame: pl.DataFrame, roles: Roles) -> tuple[Indices, Indices]:
    """Codes for person and occasion. Without persons, each occasion is a person's only one."""
    occasion, _ = encode(frame[roles.occasion])
    if roles.person is None or roles.person not in frame:
        return occasion, occasion
    return encode(frame[roles.person])[0], occasion


def _is_unique_to_person(occasions: Indices) -> bool:
    """Whether occasions are numbered through the whole frame, not afresh for each person."""
    return len(np.unique(occasions)) == len(occasions)


def _starts(keys: Indices) -> Indices:
    """Where each run of equal keys starts, and where the last one ends."""
    return np.flatnonzero(np.diff(keys, prepend=-1, append=-2)) if len(keys) else np.zeros(1, int)


def _incomplete(columns: ColumnViews, names: list[str]) -> Mask:
    finite = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        finite &= np.isfinite(column)
    if not finite.all():
        refuse_infinity(columns, names)
    return ~finite


def _refuse(frame: pl.DataFrame, roles: Roles, rows: Indices, fault: str) -> None:
    """Raise if there are any of these rows, each of which stands for a faulty occasion."""
    if not len(rows):
        return
    ids = [name for name in (roles.person, roles.occasion) if name is not None and name in frame]
    example = ", ".join(f"{name}={frame[name][int(rows[0])]!r}" for name in dict.fromkeys(ids))
    subject = "1 occasion has" if len(rows) == 1 else f"{len(rows):,} occasions have"
    hint = "drop those occasions, or give them a row for choosing nothing."
    if fault != "no chosen row":
        hint = "give each choice its own `occasion`; if ids restart for each person, pass `person`."
    raise InputError(f"{subject} {fault} in column {roles.chosen!r}, such as {example}", hint)
