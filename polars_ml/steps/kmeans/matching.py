"""Carry an earlier model's cluster numbers over to a new fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.kmeans.kernels.order import pair_up


@runtime_checkable
class HasTables(Protocol):
    """A `Model`, as far as a step needs to know."""

    @property
    def tables(self) -> Mapping[str, pl.DataFrame]: ...


@dataclass(frozen=True)
class Earlier:
    """All that `match` needs of a model. It is saved with the options, in place of the model."""

    clusters: list[int]
    features: list[str]
    means: list[list[float | None]]  # A row to a cluster, in original units.

    @classmethod
    def of(cls, model: Any) -> "Earlier":
        """Read the profiles of a model's last KMeans step."""
        if isinstance(model, Earlier):
            return model
        if not isinstance(model, HasTables) or "cluster_profiles" not in model.tables:
            found = "a model without one" if isinstance(model, HasTables) else type(model).__name__
            raise InputError(
                f"`match` must be a fitted model with a KMeans step, got {found}",
                "pass the result of `frame.ml.fit(pml.KMeans(k))` or of `store.load(name)`.",
            )
        profiles = model.tables["cluster_profiles"].filter(pl.col("step") == pl.col("step").max())
        clusters = profiles.group_by("cluster", maintain_order=True).agg("feature", "mean")
        return cls(
            clusters["cluster"].to_list(),
            clusters["feature"][0].to_list(),
            clusters["mean"].to_list(),
        )

    def shared(self, features: Sequence[str]) -> list[str]:
        """The inputs that both models have. There must be some."""
        known = set(self.features)
        shared = [name for name in features if name in known]
        if not shared:
            raise InputError(
                f"`match` was fitted on {quoted(self.features)}, but this fit is on "
                f"{quoted(features)}",
                "clusters are paired in the original columns, so fit the same steps to those.",
            )
        return shared

    def numbers_for(self, features: Sequence[str], means: Matrix, std: Vector) -> Indices:
        """A number for each new cluster (k, d): its partner's, or else the next unused one."""
        shared = self.shared(features)
        here, there = (_places(names, shared) for names in (features, self.features))
        ours, theirs = means[:, here], np.array(self.means, dtype=np.float64)[:, there]
        # In standard deviations, or the column with the largest unit would decide alone.
        factor = reciprocal(std[here])
        known = ~np.isnan(np.vstack([ours, theirs])).any(axis=0)
        new, old = pair_up(*(((x - ours[0]) * factor)[:, known] for x in (ours, theirs)))
        numbers = np.full(len(means), -1)
        numbers[new] = np.array(self.clusters)[old]
        numbers[numbers < 0] = max(self.clusters) + 1 + np.arange(len(means) - len(new))
        return numbers


def _places(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    place = {name: j for j, name in enumerate(names)}
    return [place[name] for name in wanted]
