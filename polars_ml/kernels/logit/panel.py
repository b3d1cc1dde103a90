"""Choice sets, laid out with one occasion to a vector lane."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polars_ml.kernels.arrays import Indices, Labels, Matrix, Vector
from polars_ml.kernels.logit.sets import Sets
from polars_ml.kernels.simd import DOUBLES
from polars_ml.threads import parallel_map


class Tiles(NamedTuple):
    """The occasions of a span of persons, in tiles of DOUBLES occasions of about one size."""

    gaps: Matrix  # (slots, d, DOUBLES): an alternative's features, less the chosen one's.
    starts: Indices  # Where each tile's slots start, and where the last one's end.
    owners: Labels  # Each occasion's person, counted within the span.
    sizes: Vector  # How many of its tile's slots each lane fills.


@dataclass(frozen=True)
class Panel:
    """Choice sets in the coordinates in which the model is fitted."""

    sets: Sets
    turn: Matrix  # (d, d): a row of gaps times this gives its coordinates.
    tiles: list[Tiles]  # One for each span. They are the fit's one copy of the features.

    @classmethod
    def of(cls, sets: Sets, turn: Matrix) -> Self:
        """Lay the sets out in these coordinates."""
        tiles = parallel_map(lambda span: _tiled(sets.of_span(span), turn), sets.spans)
        return cls(sets, turn, list(tiles))


def _tiled(sets: Sets, turn: Matrix) -> Tiles:
    sizes = sets.sizes - 1
    order = np.argsort(-sizes, kind="stable")
    starts = np.concatenate([[0], sizes[order[::DOUBLES]].cumsum()])
    gaps, filled = np.zeros((starts[-1], len(turn), DOUBLES)), np.zeros((len(starts) - 1) * DOUBLES)
    filled[: len(order)] = sizes[order]
    tile, lane = np.divmod(np.argsort(order), DOUBLES)
    slots = np.arange(sets.n_others) + (starts[tile] + sizes - sizes.cumsum()).repeat(sizes)
    gaps[slots, :, lane.repeat(sizes)] = sets.gaps().T @ turn
    owners = np.arange(sets.n_persons, dtype=np.int32).repeat(np.diff(sets.persons))
    return Tiles(gaps, starts, owners[order], filled)
