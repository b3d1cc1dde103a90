"""Long-format choice data, checked and put in order by person and occasion.

Arrays as long as the frame are kept narrow and few: together they must stay below one copy of it.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.blocks import read_weights, refuse_infinity
from polars_ml.data.features import Features
from polars_ml.data.in_place import columns_in_place
from polars_ml.data.labels import Codes, as_labels, encode
from polars_ml.data.schema import is_number
from polars_ml.data.text import is_blank, refuse_numbers_as_text
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Indices, Mask, Vector
from polars_ml.steps.latent_class.kernels.sets import Sets


class Roles(NamedTuple):
    """The columns that give choice data its shape. New choice sets need only `occasion`."""

    chosen: str
    occasion: str
    person: str | None
    weights: str | None


def read_choices(
    frame: pl.DataFrame, features: Features, roles: Roles, needed: Iterable[str], *, fit: bool
) -> Sets:
    """The usable occasions, less the alternatives that were unavailable.

    An alternative is unavailable if it misses a number, or one of the `needed` text attributes.
    If it was chosen all the same, its occasion goes. Outside a fit, an occasion need not have a
    choice, and every person has a weight of 1.
    """
    is_chosen, is_unknown = marks(frame, roles.chosen)
    rows, starts, owners, lacks_id, lost = _by_occasion(frame, roles)
    columns = columns_in_place(frame, features)
    has_gap = _incomplete(columns, features.names)
    for name in needed:
        has_gap |= as_labels(frame[name]).is_null().to_numpy()
    firsts = starts[:-1]
    sizes = np.diff(starts)

    def count(flags: Mask) -> Indices:
        return np.add.reduceat(flags[rows], firsts, dtype=rows.dtype) if flags.any() else 0 * sizes

    n_chosen = count(is_chosen)
    n_gaps = count(has_gap)
    n_unknown = count(is_unknown)
    n_unknown -= count(is_unknown & has_gap) * (n_chosen > 0)
    usable = ~lost & (count(is_chosen & has_gap) == 0) & (n_gaps < sizes)
    usable &= (n_unknown == 0) | ((n_unknown == sizes) & (not fit))
    _refuse(frame, roles, rows[firsts[n_chosen > 1]], "more than one chosen row")
    weights = None
    if fit:
        weights = _weights(frame, roles, rows, starts, owners)
        usable &= True if weights is None else weights > 0
        # A chosen row that lacks an id accounts for one occasion that seems to have none.
        unchosen = usable & (n_chosen == 0)
        if unchosen.sum() > (lacks_id & (is_chosen | is_unknown)).sum():
            _refuse(frame, roles, rows[firsts[unchosen]], "no chosen row")
        usable &= ~unchosen
    if n_gaps.any() or not usable.all():
        rows = rows[usable.repeat(sizes) & ~has_gap[rows]]
        starts = np.append(0, (sizes - n_gaps)[usable].cumsum()).astype(rows.dtype)
        n_chosen = n_chosen[usable]
    chosen = np.full(len(n_chosen), -1, dtype=rows.dtype)
    chosen[n_chosen == 1] = np.flatnonzero(is_chosen[rows]) - starts[:-1][n_chosen == 1]
    persons = _starts([owners[usable]])
    if weights is None or len(persons) == 1:
        return Sets(columns, rows, starts, persons, chosen, np.broadcast_to(1.0, len(persons) - 1))
    weights = weights[usable][persons[:-1]]
    return Sets(columns, rows, starts, persons, chosen, weights / weights.mean())


def _weights(
    frame: pl.DataFrame, roles: Roles, rows: Indices, starts: Indices, owners: Codes
) -> Vector | None:
    """Each occasion's weight, which is its person's."""
    given = read_weights(frame, roles.weights)
    if given is None:
        return None
    given = given[rows]
    persons = starts[_starts([owners])]
    differs = given != given[persons[:-1]].repeat(np.diff(persons))
    if differs.any():
        unit = roles.person or roles.occasion
        raise InputError(
            f"weights column {roles.weights!r} differs between the rows of one person, such as "
            f"{unit}={frame[unit][int(rows[differs.argmax()])]!r}",
            "give all of a person's rows one weight, as with "
            f"`frame.with_columns(pl.col({roles.weights!r}).mean().over({unit!r}))`.",
        )
    return given[starts[:-1]]


def refuse_merged_sets(
    frame: pl.DataFrame, sets: Sets, roles: Roles, largest: float, ids_restart: bool
) -> None:
    """Refuse a frame without the person column in which occasions seem to pool several persons.

    `largest` and `ids_restart` describe the training sets. An offer may well be larger than any
    of them, so that takes two more signs out of three.
    """
    size = int(sets.sizes.max(initial=0))
    if roles.person is None or roles.person in frame or size <= largest:
        return
    ids = as_labels(frame[roles.occasion]).drop_nulls()
    ids_recur = len(ids.rle()) > ids.n_unique()
    if ids_restart + ids_recur + (size >= 2 * largest) >= 2:
        raise InputError(
            f"the frame has no column {roles.person!r}, and by {roles.occasion!r} alone one choice "
            f"set has {size:,} alternatives, so it seems to merge the sets of several persons",
            "keep that column. If these are whole choice sets, add it with "
            f"`frame.with_columns(pl.lit(0).alias({roles.person!r}))`.",
        )


def marks(frame: pl.DataFrame, name: str) -> tuple[Mask, Mask]:
    """Which rows were chosen, and for which that is not known."""
    if name not in frame or is_blank(frame[name]):
        return np.zeros(len(frame), dtype=bool), np.ones(len(frame), dtype=bool)
    column = as_labels(frame[name])
    refuse_numbers_as_text(frame, [name])
    if is_number(column.dtype):
        numbers = column.cast(pl.UInt8) if column.dtype == pl.Boolean else column
        odd = numbers.filter((numbers != 0) & (numbers != 1))
        if odd.is_empty():
            return (numbers == 1).fill_null(False).to_numpy(), numbers.is_null().to_numpy()
        found = f"holds {odd[0]!r}"
    else:
        found = f"is {column.dtype}"
    raise InputError(
        f"`chosen` must be Boolean, or 0 and 1, but column {name!r} {found}",
        f"mark the chosen row of each occasion, as with `pl.col({name!r}) == ...`.",
    )


def _by_occasion(frame: pl.DataFrame, roles: Roles) -> tuple[Indices, Indices, Codes, Mask, Mask]:
    """Sort the rows that have both ids.

    Returns them, where each occasion starts among them, each occasion's person, which of the
    frame's rows lack an id, and which occasions have lost a row that way.
    """
    width = np.int32 if len(frame) < 2**31 else np.int64
    person = occasion = encode(frame[roles.occasion], width)[0]
    if roles.person is not None and roles.person in frame:  # Else each occasion is a person.
        person = encode(frame[roles.person], width)[0]
    lacks_id = (person < 0) | (occasion < 0)
    strays = occasion[lacks_id]
    rows: Codes = np.arange(len(frame), dtype=width)
    if len(strays):
        rows, person, occasion = (x[~lacks_id] for x in (rows, person, occasion))
    before = slice(None, -1)
    after = slice(1, None)
    falls = (person[after] == person[before]) & (occasion[after] < occasion[before])
    if falls.any() or (person[after] < person[before]).any():
        order = (person * np.int64(occasion.max() + 1) + occasion).argsort(kind="stable")
        rows = rows[order]
        person = person[order]
        occasion = occasion[order]
        del order
    starts = _starts([person, occasion])
    numbers = occasion[starts[:-1]]
    lost = np.zeros(len(starts) - 1, dtype=bool)
    # Only if occasions are numbered through the whole frame does a stray row tell its own.
    if len(strays) and len(np.unique(numbers)) == len(numbers):
        lost = np.isin(numbers, strays)
    return rows, starts, person[starts[:-1]], lacks_id, lost


def _starts(keys: list[Codes]) -> Indices:
    """Where each run of rows with equal keys starts, and where the last one ends."""
    is_first = np.zeros(len(keys[0]) + 1, dtype=bool)
    is_first[[0, -1]] = True
    for key in keys:
        is_first[1:-1] |= key[1:] != key[:-1]
    return np.flatnonzero(is_first).astype(keys[0].dtype)


def _incomplete(columns: list[NDArray[Any]], names: list[str]) -> Mask:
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
