"""Choice sets, laid out with one occasion to a vector lane."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from polars_ml.kernels.arrays import ColumnViews, Indices, Matrix
from polars_ml.kernels.simd import DOUBLES
from polars_ml.threads import parallel_map

_SPAN_VALUES = 1 << 18
_ABSENT = -1e300


@dataclass(frozen=True)
class Sets:
    """Choices, as numbers of rows of the features' columns."""

    columns: ColumnViews
    chosen: Indices  # One for each occasion.
    others: Indices  # The alternatives that were not chosen, occasion by occasion.
    occasions: Indices  # Where each occasion starts in `others`, and where the last one ends.
    persons: Indices  # The same for each person's occasions.

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Ranges of persons, each with a moderate number of rows."""
        marks = np.arange(0, len(self.others) + 1, max(1, _SPAN_VALUES // len(self.columns)))
        cuts = np.searchsorted(self.occasions[self.persons], marks)
        return list(pairwise(np.unique([*cuts, len(self.persons) - 1]).tolist()))

    def gaps(self, span: tuple[int, int]) -> Matrix:
        """The features (d, rows) of these persons' other alternatives, less the chosen one's."""
        first, last = self.persons[list(span)]
        others = self.others[self.occasions[first] : self.occasions[last]]
        chosen = self.chosen[first:last].repeat(np.diff(self.occasions[first : last + 1]))
        return np.array([column[others] - column[chosen] for column in self.columns])

    def of_persons(self, kept: Indices) -> Self:
        """The choices of some of the persons."""
        occasions, persons = _ranges(self.persons, kept)
        rows, starts = _ranges(self.occasions, occasions)
        chosen, others = self.chosen[occasions], self.others[rows]
        return replace(self, chosen=chosen, others=others, occasions=starts, persons=persons)


def _ranges(starts: Indices, kept: Indices) -> tuple[Indices, Indices]:
    """The members of the kept ranges, and where each range starts among them."""
    sizes = np.diff(starts)[kept]
    new = np.concatenate([[0], sizes.cumsum()])
    return np.arange(new[-1]) + np.repeat(starts[kept] - new[:-1], sizes), new


class Tiles(NamedTuple):
    """The occasions of a span of persons, in tiles of DOUBLES occasions of about one size."""

    # (slots, d + 1, DOUBLES): an alternative's gaps, then a utility that rules out an empty slot.
    gaps: Matrix
    starts: Indices  # Where each tile's slots start, and where the last one's end.
    owners: Indices  # Each occasion's person, counted within the span.


@dataclass(frozen=True)
class Panel:
    """Choice sets in the coordinates in which the model is fitted."""

    sets: Sets
    turn: Matrix  # (d, d): a row of gaps times this gives its coordinates.
    tiles: list[Tiles]  # One for each span. They are the fit's one copy of the features.

    @classmethod
    def of(cls, sets: Sets, turn: Matrix) -> Self:
        """Lay the sets out in these coordinates."""
        return cls(sets, turn, list(parallel_map(partial(_tiled, sets, turn), sets.spans)))

    @property
    def n_persons(self) -> int:
        """The number of independent units."""
        return len(self.sets.persons) - 1


def _tiled(sets: Sets, turn: Matrix, span: tuple[int, int]) -> Tiles:
    persons = sets.persons[span[0] : span[1] + 1]
    firsts = sets.occasions[persons[0] : persons[-1] + 1]
    sizes, d = np.diff(firsts), len(turn)
    order = np.argsort(-sizes, kind="stable")
    starts = np.concatenate([[0], sizes[order[::DOUBLES]].cumsum()])
    tile, lane = np.divmod(np.argsort(order), DOUBLES)
    slots = np.arange(sizes.sum()) + (starts[tile] - firsts[:-1] + firsts[0]).repeat(sizes)
    gaps, lanes = np.zeros((starts[-1], d + 1, DOUBLES)), lane.repeat(sizes)
    gaps[:, d] = _ABSENT
    gaps[slots, d, lanes] = 0.0
    gaps[slots, :d, lanes] = sets.gaps(span).T @ turn
    return Tiles(gaps, starts, np.arange(len(persons) - 1).repeat(np.diff(persons))[order])
