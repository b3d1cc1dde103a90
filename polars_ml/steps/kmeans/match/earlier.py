"""What `match` keeps of an earlier model, and what it gives the new one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer, names_of
from polars_ml.core.step import Fitted
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Indices


@runtime_checkable
class HasSteps(Protocol):
    """A `Model`, as far as a step needs to know."""

    @property
    def steps(self) -> Sequence[Fitted]: ...


@dataclass(frozen=True, repr=False)
class Earlier:
    """An earlier model's clusters. All but `chain` is saved with the options, in its place."""

    clusters: list[int]
    features: list[str]
    means: list[list[float | None]]  # A row to a cluster, in original units.
    names: list[str | None] | None = None
    covariance: str | None = None  # The kind that it had, if it was a mixture.
    # Its steps up to the clusterer, without their own `match`. A loaded step has none.
    chain: Chain | None = field(default=None, compare=False)

    @classmethod
    def of(cls, model: object) -> "Earlier":
        """Read a model's last step that assigns clusters to rows."""
        if isinstance(model, Earlier):
            return model
        steps = list(model.steps) if isinstance(model, HasSteps) else []
        while steps and not _has_profiles(steps[-1]):
            steps.pop()
        if not steps:
            found = "a model without one" if isinstance(model, HasSteps) else type(model).__name__
            raise InputError(
                f"`match` must be a fitted model with a KMeans or Mixture step, got {found}",
                "pass the result of `frame.ml.fit(pml.KMeans(k))` or of `store.load(name)`.",
            )
        tables = steps[-1].tables
        profiles = tables["cluster_profiles"].group_by("cluster", maintain_order=True)
        clusters = profiles.agg("feature", "mean")
        numbers = clusters["cluster"].to_list()
        names = names_of(steps[-1])
        selection = tables.get("mixture_selection")
        return cls(
            numbers,
            clusters["feature"][0].to_list(),
            clusters["mean"].to_list(),
            [names.get(number) for number in numbers] if names else None,
            None if selection is None else selection.filter("is_chosen")["covariance"].item(),
            Chain([_unmatched(fitted) for fitted in steps]),
        )

    def as_json(self) -> dict[str, Any]:
        """The values that `Earlier(**values)` reads back."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "chain"}


class Pairing(NamedTuple):
    """Each new cluster's number, and what the step adds to its metrics and tables."""

    numbers: Indices
    figures: dict[str, float]
    tables: dict[str, pl.DataFrame]


def _has_profiles(fitted: Fitted) -> bool:
    return isinstance(fitted.step, Clusterer) and len(fitted.tables["cluster_profiles"]) > 0


def _unmatched(fitted: Fitted) -> Fitted:
    """Or each week's model would keep all those before it alive."""
    if not isinstance(getattr(fitted.step, "match", None), Earlier):
        return fitted
    without: dict[str, Any] = {"match": None}
    return Fitted(replace(fitted.step, **without), fitted.tables)
