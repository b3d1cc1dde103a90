"""Compare the clusters' shares, and how far the rows lie from their clusters."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer, cluster_column
from polars_ml.core.saving import SavesColumns
from polars_ml.data.features import as_floats
from polars_ml.model.drift.monitor import Monitor, cautious_t_test
from polars_ml.model.drift.table import Figures
from polars_ml.numerics.arrays import Indices, Vector
from polars_ml.numerics.distribution import WeightSums
from polars_ml.numerics.moments import Moments, measure
from polars_ml.numerics.significance import share_test

# Each row's cluster, or -1, and its distance from it, if the step gives one.
_Assigned: TypeAlias = tuple[Indices, list[Vector]]


class _ClusterSums(NamedTuple):
    weights: Vector  # Of each cluster that the model has, and then of all others.
    n_rows: int
    distance: Moments


class ClusterMonitor(Monitor[_Assigned, _ClusterSums]):
    """A model's last step that gives each row a cluster by itself."""

    def __init__(self, chain: Chain) -> None:
        self.fitted = chain.steps[-1]
        self.row_wise = chain.row_wise
        self._before = Chain(chain.steps[:-1])
        self._clusters = self.fitted.tables["cluster_summary"]["cluster"].to_numpy()

    @classmethod
    def of(cls, chain: Chain) -> list[Self]:
        """A monitor, if the model has such a step."""
        ends = [
            place + 1
            for place, fitted in enumerate(chain.steps)
            if isinstance(fitted.step, Clusterer) and fitted.step.ROW_WISE
        ]
        return [cls(Chain(chain.steps[:end])) for end in ends[-1:]]

    def read(self, raw: pl.DataFrame, cleaned: pl.DataFrame, weights: Vector | None) -> _Assigned:
        fitted = self.fitted
        given = self._before.apply(raw)
        if isinstance(fitted.step, SavesColumns):
            columns = fitted.step.saved_columns(fitted, given)
        else:
            columns = fitted.compute(given)
        by_name = {series.name: series for series in columns}
        name = cluster_column(fitted)
        distances = [as_floats(by_name[n]) for n in [f"{name}_distance"] if n in by_name]
        return by_name[name].fill_null(-1).to_numpy(), distances

    def summarize(self, arrays: _Assigned, weights: Vector | None) -> _ClusterSums:
        labels, distances = arrays
        # After `match`, the numbers may have gaps.
        totals = np.bincount(labels + 1, weights, self._clusters.max() + 2)[1:].astype(np.float64)
        known = totals[self._clusters]
        n_rows = np.count_nonzero(labels >= 0 if weights is None else weights[labels >= 0])
        distance = measure(distances, len(labels), weights, cross=False)
        return _ClusterSums(np.append(known, totals.sum() - known.sum()), int(n_rows), distance)

    @np.errstate(divide="ignore", invalid="ignore")
    def compare(self, weights: WeightSums, summary: _ClusterSums) -> list[Figures]:
        m = np.array([self.rows_used * self.efficiency(weights)])
        n = np.array([summary.n_rows * self.efficiency(weights)])
        before = self.fitted.vector("cluster_summary", "share")
        now = summary.weights[:-1] / summary.weights.sum()
        # A fit's shares in its own rows may be this far from those in new ones, without drift.
        overfit = self._drawn_share(m[0]) + self._lucky_share(m[0])
        p_values = share_test(np.clip(now, before - overfit, before + overfit), m, now, n)
        figures = [
            Figures("share", before, now, now - before, p_values, cluster=self._clusters.tolist())
        ]
        training = self.fitted.metric("mean_distance")
        spread = summary.distance.by_column
        if training is not None and len(spread.count):
            figures.append(
                self._distance(np.array([training]), spread.mean, spread.variance(), m, n)
            )
        return figures

    def _drawn_share(self, m: float) -> float:
        """Where clusters overlap, each parameter draws about one training row to its cluster."""
        unsure = 1 - (self.fitted.metric("mean_probability") or 1.0)
        return min((self.fitted.metric("n_params") or 0.0) / m, 4 * unsure)

    def _lucky_share(self, m: float) -> float:
        """The share of m training rows by which rare levels may have escaped being pooled."""
        share = 0.0
        for fitted in (*self._before.steps, self.fitted):
            for column, levels in fitted.features.levels.items():
                if levels.pooled:
                    rows = fitted.tables["model_features"].filter(column_name=column)
                    kept = as_floats(rows["mean"])[:-1]
                    share += 2 * np.sqrt(kept[kept <= 2 * kept.min(initial=1)] / m).sum()
        return share

    def _distance(
        self, before: Vector, now: Vector, variance: Vector, m: Vector, n: Vector
    ) -> Figures:
        fitted = self.fitted
        inertia = fitted.vector("cluster_summary", "inertia").sum()
        variance_before = inertia / fitted.vector("cluster_summary", "n_rows").sum() - before**2
        # A fit lies closer to its own rows than to new ones: by Akaike's final prediction error.
        d = len(fitted.features.names)
        spent = (fitted.metric("n_params") or len(self._clusters) * d) / (m * d)
        expected = before * np.sqrt((1 + spent) / np.maximum(1 - spent, 0.0))
        # And the rows of a rare level lie some three times as far out as the others.
        least = before * (1 - 3 * self._lucky_share(m[0]))
        excess = now - np.clip(now, least, np.fmax(expected, before))
        p_value = cautious_t_test(excess, [variance_before, variance], m, n)
        grown = np.where(now == before, 0.0, now / before - 1)
        return Figures("mean_distance", before, now, grown, p_value)
