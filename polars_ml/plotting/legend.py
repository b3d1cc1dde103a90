"""What charts call a step's clusters, and how they colour them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from polars_ml.core.clusters import names_of
from polars_ml.core.step import Fitted
from polars_ml.plotting.spec import Spec, by_group
from polars_ml.plotting.text import distinct, inert


@dataclass(frozen=True)
class ClusterLegend:
    """A cluster goes by its name if it has one. Its colour always follows from its number."""

    labels: dict[int, str]
    named: frozenset[int]

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        """The legend of a fitted clusterer. Clusters that share a name also show their numbers."""
        names = {number: inert(name) for number, name in names_of(fitted).items() if name.strip()}
        numbers = sorted(fitted.tables["cluster_summary"]["cluster"])
        uses = Counter(names.values())
        names = {n: name if uses[name] == 1 else f"{name} ({n})" for n, name in names.items()}
        labels = distinct(names.get(number, str(number)) for number in numbers)
        return cls(dict(zip(numbers, labels, strict=True)), frozenset(names))

    @property
    def numbers(self) -> list[int]:
        """The clusters' numbers, in order."""
        return list(self.labels)

    def caption(self, number: int, kind: str = "Cluster") -> str:
        """A label that stands by itself: the name, or as in "Cluster 2"."""
        return self.labels[number] if number in self.named else f"{kind} {number}"

    def columns(self, numbers: Any) -> dict[str, pl.Series]:
        """The columns of a chart's data that `channels` reads, for rows in these clusters."""
        clusters = pl.Series(numbers, dtype=pl.Int32)
        if not self.named:
            return {"cluster": clusters}
        names = clusters.replace_strict(self.labels, default=None, return_dtype=pl.String)
        return {"cluster": clusters, "cluster_name": names}

    def channels(self, *, shown: bool = True) -> Spec:
        """The colour and shape channels, with or without a legend."""
        if not self.named:
            return by_group("cluster", "Cluster", self.numbers, legend=shown)
        labels = list(self.labels.values())
        return by_group("cluster_name", "Cluster", labels, self.numbers, legend=shown)
