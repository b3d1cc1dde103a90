"""Choice sets, laid out with one occasion to a vector lane."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.simd import DOUBLES
from polars_ml.steps.latent_class.kernels.sets import Sets
from polars_ml.threads import parallel_map


class ChoiceTiles(NamedTuple):
    """The occasions of a span of persons, in tiles of DOUBLES occasions of about one size."""

    diffs: Matrix  # (slots, d, DOUBLES): an alternative's features, less the chosen one's.
    starts: Indices  # Where each tile's slots start, and where the last one's end.
    owners: Labels  # Each occasion's person, counted within the span.
    sizes: Vector  # How many of its tile's slots each lane fills.


@dataclass(frozen=True)
class Panel:
    """Choice sets in the coordinates in which the model is fitted."""

    sets: Sets
    whitening: Matrix  # (d, d): a row of diffs times this gives its coordinates.
    tiles: list[ChoiceTiles]  # One for each span. They are the fit's one copy of the features.

    @classmethod
    def of(cls, sets: Sets, whitening: Matrix) -> Self:
        """Lay the sets out in these coordinates."""
        # Made on this thread, tiles reuse the memory that sorting the choices has just freed.
        blanks = (_blank(sets.of_persons(span), len(whitening)) for span in sets.spans)
        tiles = parallel_map(lambda blank: _filled(*blank, whitening), blanks)
        return cls(sets, whitening, list(tiles))


def _blank(sets: Sets, d: int) -> tuple[ChoiceTiles, Sets, Indices]:
    """Tiles that still lack their diffs, the sets, and their occasions' order in the lanes."""
    sizes = sets.sizes - 1
    order = np.argsort(-sizes, kind="stable")
    starts = np.concatenate([[0], sizes[order[::DOUBLES]].cumsum()])
    owners = np.arange(sets.n_persons, dtype=np.int32).repeat(np.diff(sets.persons))
    filled = np.zeros((len(starts) - 1) * DOUBLES)
    filled[: len(order)] = sizes[order]
    return (
        ChoiceTiles(np.empty((starts[-1], d, DOUBLES)), starts, owners[order], filled),
        sets,
        order,
    )


def _filled(tiles: ChoiceTiles, sets: Sets, order: Indices, whitening: Matrix) -> ChoiceTiles:
    sizes = sets.sizes - 1
    tile, lane = np.divmod(np.argsort(order), DOUBLES)
    slots = np.arange(sets.n_others) + (tiles.starts[tile] + sizes - sizes.cumsum()).repeat(sizes)
    tiles.diffs[:] = 0.0
    tiles.diffs[slots, :, lane.repeat(sizes)] = sets.diffs().T @ whitening
    return tiles
