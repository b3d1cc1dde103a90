"""Choice sets in order by person and occasion, as numbers of rows of the features' columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Vector

_SPAN_VALUES = 1 << 18


@dataclass(frozen=True)
class Sets:
    """The index arrays may be of either width, since they are as long as the data."""

    columns: list[NDArray[Any]]  # The features of all the frame's rows, in any numeric type.
    rows: Indices  # The rows in use, in order.
    occasions: Indices  # Where each occasion starts in `rows`, and where the last one ends.
    persons: Indices  # The same for each person's occasions.
    chosen: Indices  # Each occasion's choice, counted within it, or -1 if it has none.
    weights: Vector  # Each person's, with a mean of about 1.

    @property
    def sizes(self) -> Indices:
        """The number of alternatives on each occasion."""
        return np.diff(self.occasions)

    @property
    def n_persons(self) -> int:
        """The number of independent units."""
        return len(self.persons) - 1

    @property
    def n_others(self) -> int:
        """The alternatives that were not chosen, if each occasion has a choice."""
        return len(self.rows) - len(self.chosen)

    @cached_property
    def spans(self) -> list[Indices]:
        """Ranges of persons, each with a moderate number of rows."""
        marks = np.arange(0, self.n_others + 1, max(1, _SPAN_VALUES // len(self.columns)))
        cuts = np.searchsorted(self.occasions[self.persons] - self.persons, marks)
        return [span for span in np.split(np.arange(self.n_persons), cuts) if len(span)]

    def of_persons(self, kept: Indices) -> "Sets":
        """The choices of the listed persons."""
        occasions, persons = _ranges(self.persons, kept)
        places, starts = _ranges(self.occasions, occasions)
        chosen = self.chosen[occasions]
        return Sets(self.columns, self.rows[places], starts, persons, chosen, self.weights[kept])

    def diffs(self) -> Matrix:
        """The features (d, rows) of the other alternatives, less the chosen one's."""
        places = self.occasions[:-1] + self.chosen
        others = np.delete(self.rows, places)
        chosen = self.rows[places].repeat(self.sizes - 1)
        diffs = np.empty((len(self.columns), len(others)))
        for column, out in zip(self.columns, diffs, strict=True):
            np.subtract(column[others], column[chosen], out=out, dtype=np.float64)
        return diffs

    def log_probabilities(self, coefficients: Matrix) -> Matrix:
        """The log of each row's probability (classes, rows) under coefficients (classes, d)."""
        starts = self.occasions[:-1]
        sizes = self.sizes
        first = self.rows[starts].repeat(sizes)
        logs = np.zeros((len(coefficients), len(self.rows)))
        for column, by_class in zip(self.columns, coefficients.T, strict=True):
            # From the first alternative, or a large offset would cost digits.
            diffs = np.subtract(column[self.rows], column[first], dtype=np.float64)
            for utilities, coefficient in zip(logs, by_class, strict=True):
                utilities += coefficient * diffs
        for utilities in logs:
            utilities -= np.maximum.reduceat(utilities, starts).repeat(sizes)
            utilities -= np.log(np.add.reduceat(np.exp(utilities), starts)).repeat(sizes)
        return logs


def _ranges(starts: Indices, kept: Indices) -> tuple[Indices, Indices]:
    """The members of the kept ranges, and where each range starts among them."""
    sizes = starts[kept + 1] - starts[kept]
    new = np.concatenate([[0], sizes.cumsum()])
    return np.arange(new[-1]) + np.repeat(starts[kept] - new[:-1], sizes), new
