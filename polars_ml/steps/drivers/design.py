"""Which terms make up each driver, in one segment."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.drivers.grouping import Grouping
from polars_ml.steps.drivers.kernels.cases import BlockFunction, Cases, RowNumbers
from polars_ml.steps.drivers.kernels.regression import Regression, Runs, correlations, partial_out
from polars_ml.steps.drivers.rows import Reader, Rows
from polars_ml.steps.drivers.summary import Summary

# For each segment by number, its design and the function to sum over its rows.
_Sums: TypeAlias = Mapping[int, tuple["Design", BlockFunction]]


@dataclass(frozen=True)
class Design:
    """A segment's terms, driver by driver and then the controls'. The target comes last."""

    segment: str | None
    n_rows: int
    n_effective: float  # Kish's.
    total_weight: float
    terms: list[str]
    features: list[str]  # One for each of the `columns` runs.
    places: Indices  # Of the terms and the target among those of `Rows`.
    runs: Runs  # Of the drivers, and then of the controls.
    n_drivers: int
    columns: Runs
    is_numeric: Mask  # For each of the `runs`, whether it is one numeric feature.
    base_levels: Indices  # The place of each category's level that has no term…
    base_columns: Indices  # …and its run among the `columns`.
    answered: Vector  # For each term, how many of the rows have it.
    is_asked: Mask  # For each term, whether those are enough. If not, it counts as constant.
    topline: Vector  # Each term's mean over all who answered, with or without the target.
    mean: Vector
    std: Vector
    corr: Matrix  # Where there are gaps, this and the two above hold only after EM.

    @cached_property
    def drivers(self) -> Runs:
        """The runs that get a share."""
        return Runs(self.runs.widths[: self.n_drivers])

    @property
    def column_owners(self) -> Indices:
        """The driver or control of each of the `columns`."""
        return self.runs.owners[self.columns.starts]

    @property
    def width(self) -> int:
        """The number of `standardized` values in a row."""
        return len(self.places) + 1

    @property
    def has_gaps(self) -> bool:
        """Whether some row misses a term."""
        return bool((self.answered < self.n_rows).any())

    @property
    def is_incomplete(self) -> Mask:
        """Which terms vary and have gaps."""
        return (self.answered < self.n_rows) & (self.std[:-1] > 0)

    @cached_property
    def moments(self) -> Matrix:
        """The second moments of the `standardized` values."""
        moments = np.pad(self.corr * (1 - 1 / self.n_rows), (1, 0))
        moments[0, 0] = 1.0
        return moments

    def reported(self, values: Matrix) -> Matrix:
        """The drivers' values (…, k), with 0 for a constant one and NaN for one not asked."""
        return values * self._reported + 0.0  # The sum makes -0.0 into 0.0.

    @cached_property
    def _reported(self) -> Vector:
        varies = self.drivers.total(self.std[:-1]) > 0
        return np.where(self.drivers.total(self.is_asked) > 0, varies, np.nan)

    def regression(self, corr: Matrix | None = None) -> Regression:
        """Least squares on the segment's own correlations, or on a stack of others."""
        return Regression(self.corr[None] if corr is None else corr, self.drivers, self.columns)

    def controlled(self, corr: Matrix) -> Matrix:
        """A stack of correlations, with the controls partialled out."""
        return partial_out(corr, len(self.drivers.owners))

    def standardized(self, rows: Rows, chosen: RowNumbers | slice) -> Matrix:
        """A row of ones, then the z-scores of the terms and the target (p + 2, n)."""
        values = rows.take(chosen, self.places, ones=True)
        values[1:] -= self.mean[:, None]
        values[1:] *= reciprocal(self.std)[:, None]
        values[1:][self.std == 0] = 0.0  # Its gaps too.
        return values

    def scaled_weights(self, weights: Vector | None, chosen: RowNumbers) -> Vector | None:
        """The chosen rows' weights, scaled to mean 1 over the segment."""
        if weights is None:
            return None
        own = weights[chosen]
        return np.multiply(own, self.n_rows / self.total_weight, out=own)


def totals_by_segment(data: Dataset, reader: Reader, sums: _Sums) -> dict[int, Matrix]:
    """One pass, which adds up a function of the standardized rows of each of these segments."""
    return data.reduce_frames(reader, partial(_totals_in, sums), _added) if sums else {}


def _totals_in(sums: _Sums, rows: Rows) -> dict[int, Matrix]:
    def total(design: Design, function: BlockFunction, chosen: RowNumbers) -> Matrix:
        size = len(rows) * design.width
        cases = Cases(chosen, design.width, lambda at: lambda: design.standardized(rows, at), size)
        return cases.total(function, design.scaled_weights(rows.weights, chosen))

    return {n: total(*sums[n], chosen) for n, chosen in rows.by_segment() if n in sums}


def _added(first: dict[int, Matrix], second: dict[int, Matrix]) -> dict[int, Matrix]:
    return first | second | {n: first[n] + second[n] for n in first.keys() & second.keys()}


def designs_of(summary: Summary, reader: Reader, grouping: Grouping) -> list[Design]:
    """Every segment's design. A category's base is the first level that the segment has."""
    features = reader.features
    spread = summary.spread
    target = len(features.names)
    means = np.nan_to_num(spread.mean)
    stds = spread.std()
    toplines = np.hstack([summary.answered.mean, means[:, target + 1 :]])
    numeric = {name: place for place, name in enumerate(features.names)}
    all_terms = [*features.names, reader.target.name, *(term for term, _ in reader.one_hot)]
    null_places = [target + 1 + i for i, (_, level) in enumerate(reader.one_hot) if level is None]
    ends = target + 1 + np.cumsum(reader.n_levels, dtype=np.int64)
    spans = {
        name: np.arange(end - size, end)
        for name, end, size in zip(features.categories, ends, reader.n_levels, strict=True)
    }
    members = list(grouping.members.values())
    names = [name for own in members for name in own]
    owners = np.repeat(np.arange(len(members)), [len(own) for own in members])
    is_numeric = np.array([len(own) == 1 and own[0] in numeric for own in members])

    def design(segment: int) -> Design:
        places: list[int] = []
        widths = []
        bases = []
        for column, name in enumerate(names):
            if name in numeric:
                own = [numeric[name]]
            else:
                # In a segment without rows, any place will do.
                own = list(spans[name][means[segment, spans[name]] > 0]) or [target]
            if len(own) > 1:
                bases.append((own.pop(0), column))
            places += own
            widths.append(len(own))
        chosen = np.array([*places, target])
        n_rows = int(spread.count[segment, target])
        weight = float(spread.weight[segment, target])
        squares = summary.squared_weights[segment]
        answered = spread.count[segment, places]
        # With no more answers than terms, a driver would seem to complete a perfect fit.
        is_asked = answered > min(2 * len(places), n_rows // 2)
        if null_places:
            is_asked &= ~(np.isin(places, null_places) & (means[segment, places] == 1))
        base_levels, base_columns = np.array(bases, dtype=np.int64).reshape(-1, 2).T
        return Design(
            segment=reader.label(segment),
            n_rows=n_rows,
            n_effective=(weight / squares**0.5) ** 2 if 0 < squares < np.inf else n_rows,
            total_weight=weight,
            terms=[all_terms[place] for place in places],
            features=names,
            places=chosen,
            runs=Runs(np.bincount(owners, widths).astype(np.int64)),
            n_drivers=len(grouping.drivers),
            columns=Runs(np.array(widths)),
            is_numeric=is_numeric,
            base_levels=base_levels,
            base_columns=base_columns,
            answered=answered,
            is_asked=is_asked,
            topline=toplines[segment, places],
            mean=means[segment, chosen],
            std=stds[segment, chosen] * np.append(is_asked, True),
            corr=correlations(np.asarray(spread.cross)[segment][chosen[:, None], chosen]),
        )

    return [design(segment) for segment in range(len(reader.segments))]
