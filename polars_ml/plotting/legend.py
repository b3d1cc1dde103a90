"""What charts call a step's clusters, and how they colour them."""

from collections import Counter
from typing import Any

import polars as pl

from polars_ml.core.clusters import names_of
from polars_ml.core.step import Fitted
from polars_ml.plotting.spec import Spec, by_group
from polars_ml.plotting.style import LEGEND_WIDTH
from polars_ml.plotting.text import distinct, folded, inert


class ClusterLegend:
    """A cluster goes by its name if it has one. Its colour always follows from its number."""

    def __init__(self, fitted: Fitted) -> None:
        names = {number: inert(name) for number, name in names_of(fitted).items() if name.strip()}
        uses = Counter(names.values())  # Clusters that share a name also show their numbers.
        self.names = {n: name if uses[name] == 1 else f"{name} ({n})" for n, name in names.items()}
        self.numbers: list[int] = sorted(fitted.tables["cluster_summary"]["cluster"])
        labels = distinct(self.names.get(number, str(number)) for number in self.numbers)
        self.labels = dict(zip(self.numbers, labels, strict=True))
        self._keys = distinct(folded(label, LEGEND_WIDTH) for label in labels)

    def caption(self, number: int, kind: str = "Cluster") -> str:
        """A label that stands by itself: the name, or as in "Cluster 2"."""
        return self.labels[number] if number in self.names else f"{kind} {number}"

    def columns(self, numbers: Any) -> dict[str, pl.Series]:
        """The columns of a chart's data that `channels` reads, for rows in these clusters."""
        clusters = pl.Series(numbers, dtype=pl.Int32)
        if not self.names:
            return {"cluster": clusters}
        names = clusters.replace_strict(self.numbers, self._keys, default=None)
        return {"cluster": clusters, "cluster_name": names}

    def channels(self, *, shown: bool = True) -> Spec:
        """The colour and shape channels, with or without a legend."""
        if not self.names:
            return by_group("cluster", "Cluster", self.numbers, legend=shown)
        return by_group("cluster_name", "Cluster", self._keys, self.numbers, legend=shown)
