"""Which terms make up each driver, in one segment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.numerics.moments import Spread, reciprocal
from polars_ml.steps.drivers.grouping import Drivers
from polars_ml.steps.drivers.kernels.cases import Cases, RowNumbers
from polars_ml.steps.drivers.kernels.regression import Regression, Runs, correlations
from polars_ml.steps.drivers.rows import Reader, Rows


@dataclass(frozen=True)
class Design:
    """A segment's terms, driver by driver. Vectors and matrices end with the target."""

    segment: str | None
    n_rows: int
    total_weight: float
    terms: list[str]
    features: list[str]  # One for each of the `columns` runs.
    places: Indices  # Of the terms and the target among those of `Rows`.
    drivers: Runs
    columns: Runs
    is_numeric: Mask  # For each driver, whether it is one numeric feature.
    base_levels: Indices  # The place of each category's level that has no term…
    base_drivers: Indices  # …and its driver.
    mean: Vector
    std: Vector
    corr: Matrix

    @property
    def varies(self) -> Mask:
        """Which drivers are not constant."""
        return self.drivers.total(self.std[:-1]) > 0

    def regression(self, corr: Matrix | None = None) -> Regression:
        """Least squares on the segment's own correlations, or on a stack of others."""
        return Regression(self.corr[None] if corr is None else corr, self.drivers, self.columns)

    def standardized(self, rows: Rows, chosen: RowNumbers | slice) -> Matrix:
        """A row of ones, then the z-scores of the terms and the target (p + 2, n)."""
        values = rows.take(chosen, self.places, ones=True)
        values[1:] -= self.mean[:, None]
        values[1:] *= reciprocal(self.std)[:, None]
        return values

    def cases(
        self,
        chosen: RowNumbers,
        read: Callable[[RowNumbers], tuple[Rows, RowNumbers | slice]],
        n_source: int,
    ) -> Cases:
        """The chosen rows of `n_source`. `read` gives rows that include some, and their places."""

        def start(some: RowNumbers) -> Callable[[], Matrix]:
            return partial(self.standardized, *read(some))

        return Cases(chosen, len(self.places) + 1, start, n_source * (len(self.features) + 1))

    def scaled_weights(self, weights: Vector | None, chosen: RowNumbers) -> Vector | None:
        """The chosen rows' weights, scaled to mean 1 over the segment."""
        if weights is None:
            return None
        own = weights[chosen]
        return np.multiply(own, self.n_rows / self.total_weight, out=own)


def designs_of(spread: Spread, reader: Reader, drivers: Drivers) -> list[Design]:
    """Every segment's design. A category's base is the first level that the segment has."""
    features = reader.features
    target = len(features.names)
    assert spread.cross is not None
    means, stds = spread.mean, spread.std()
    numeric = {name: place for place, name in enumerate(features.names)}
    starts = np.cumsum([target + 1, *reader.n_levels])
    levels = {
        name: (starts[i], reader.levels[i].names(name))
        for i, name in enumerate(features.categories)
    }
    members = [(number, name) for number, own in enumerate(drivers.values()) for name in own]
    owners, names = np.array([number for number, _ in members]), [name for _, name in members]
    is_numeric = np.array([len(own) == 1 and own[0] in numeric for own in drivers.values()])

    def design(segment: int) -> Design:
        chosen_terms: list[tuple[int, str]] = []
        widths, bases = [], []
        for number, name in members:
            if name in numeric:
                own = {numeric[name]: name}
            else:
                start, labels = levels[name]
                present = np.flatnonzero(means[segment, start : start + len(labels)] > 0)
                own = {start + i: labels[i] for i in present}
                own = own or {target: name}  # In a segment without rows, any place will do.
                if len(own) > 1:
                    bases.append((start + present[0], number))
                    del own[start + present[0]]
            chosen_terms += own.items()
            widths.append(len(own))
        places, terms = zip(*chosen_terms, strict=True)
        chosen = np.array([*places, target])
        base_levels, base_drivers = np.array(bases, dtype=np.int64).reshape(-1, 2).T
        return Design(
            reader.segments.label(segment),
            int(spread.count[segment, 0]),
            float(spread.weight[segment, 0]),
            list(terms),
            names,
            chosen,
            Runs(np.bincount(owners, widths).astype(np.int64)),
            Runs(np.array(widths)),
            is_numeric,
            base_levels,
            base_drivers,
            means[segment, chosen],
            stds[segment, chosen],
            correlations(np.asarray(spread.cross)[segment][chosen[:, None], chosen]),
        )

    return [design(segment) for segment in range(len(reader.segments))]
