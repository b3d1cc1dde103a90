"""What `match` keeps of an earlier model, and what it gives the new one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Protocol, runtime_checkable

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.step import Fitted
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

    def as_json(self) -> dict[str, Any]:
        """The values that `Earlier(**values)` reads back."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "chain"}


class Pairing(NamedTuple):
    """Each new cluster's number, and what the step adds to its metrics and tables."""

    numbers: Indices
    figures: dict[str, float]
    tables: dict[str, pl.DataFrame]
