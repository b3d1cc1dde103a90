"""Dummy coding: which one-hot features get a coefficient, and which stand for a base level."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import polars as pl

from polars_ml.data.features import Features
from polars_ml.data.labels import as_labels
from polars_ml.numerics.arrays import Mask
from polars_ml.steps.latent_class.choices import marks
from polars_ml.steps.latent_class.kernels.sets import Sets


@dataclass(frozen=True)
class Coding:
    """A step's d features, grouped into attributes."""

    names: list[str]
    owners: list[str]  # Each one's attribute: a text column, or itself if it is a number.
    levels: list[str | None]  # None for a number.
    is_none: Mask  # The levels of a row for choosing nothing.
    occurs: Mask  # All but the levels that no usable row has.
    estimated: Mask  # The others that occur have a coefficient of 0.

    @classmethod
    def of(cls, sets: Sets, features: Features) -> Self:
        """An attribute's base is the first of its levels that occurs."""
        names = features.names
        groups = features.one_hot_groups
        owners = list(names)
        levels: list[str | None] = [None] * len(names)
        occurs = np.ones(len(names), dtype=bool)
        alike: dict[tuple[str | None, bytes], list[int]] = {}
        for attribute, places in groups.items():
            for j in places:
                has_level = sets.columns[j][sets.rows] > 0
                owners[j] = attribute
                levels[j] = names[j].removeprefix(f"{attribute}=")
                occurs[j] = has_level.any()
                alike.setdefault((levels[j], np.packbits(has_level).tobytes()), []).append(j)
        # A row for choosing nothing is null, or has one label, in several attributes. The first
        # of them gets its constant.
        estimated = occurs.copy()
        is_none = np.zeros(len(names), dtype=bool)
        for (level, _), places in alike.items():
            is_extra = all(occurs[groups[owners[j]]].sum() > 2 for j in places)
            if level == "(missing)" or (len(places) > 1 and is_extra):
                is_none[places] = True
                estimated[places[1:]] = False
        for places in groups.values():
            if occurs[places].sum() > 1:
                estimated[min(places, key=lambda j: (not occurs[j], is_none[j]))] = False
        return cls(names, owners, levels, is_none, occurs, estimated)

    @property
    def estimated_names(self) -> list[str]:
        """The features that get a coefficient."""
        return list(compress(self.names, self.estimated))

    def design(self, sets: Sets) -> Sets:
        """The sets with only those features."""
        return replace(sets, columns=list(compress(sets.columns, self.estimated)))


def needed_attributes(frame: pl.DataFrame, features: Features, chosen: str) -> list[str]:
    """The text attributes in which null is a gap. It is a level if it is chosen only at times."""
    with_nulls = [name for name, levels in features.levels.items() if None in levels.kept]
    is_chosen = marks(frame, chosen)[0] if with_nulls else np.empty(0, dtype=bool)
    return [
        name
        for name in with_nulls
        if len(np.unique(is_chosen[as_labels(frame[name]).is_null().to_numpy()])) < 2
    ]


def idle_attributes(sets: Sets, features: Features, candidates: list[str]) -> list[str]:
    """Those text columns that tell alternatives apart in no way that the other features cannot."""
    from polars_ml.steps.latent_class.kernels.inference import whiten

    if not len(sets.rows):
        return []
    basis = whiten(sets)
    kept = np.ones(len(features.names), dtype=bool)
    rank = basis.rank(kept)
    idle = []
    for name in reversed(candidates):
        rest = kept.copy()
        rest[features.one_hot_groups[name]] = False
        if basis.rank(rest) == rank:
            idle.append(name)
            kept = rest
    return idle
