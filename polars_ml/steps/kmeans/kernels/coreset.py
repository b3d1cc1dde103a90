"""Coresets: samples whose weighted inertia estimates that of all rows, small far clusters too.

A row's chance has three equal parts: its share of the weight, of its cluster's weight, and of
the squared distances from some rough centres (sensitivity sampling; Bachem et al. 2017).
"""

from dataclasses import dataclass
from operator import add

import numpy as np

from polars_ml.numerics.arrays import Labels, Matrix, Vector
from polars_ml.steps.kmeans.kernels.rows import FitRows, Span

_COMPARED_ROWS = 4096
_NOISES = 5.0  # Standard errors. The first has been fitted to the noise, so its lead flatters it.
_NEAR_COPY = 0.1  # The rows' losses differ by less than this share of the inertia.


@dataclass(frozen=True)
class Coreset:
    """Rows that were drawn independently, each with its own chance."""

    values: Matrix  # (d, m)
    weights: Vector  # The rows' own.
    chances: Vector  # Above 1 for a row that a smaller sample would be sure of too.

    @classmethod
    def join(cls, parts: list["Coreset"]) -> "Coreset":
        """The rows of all the parts."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in fields))

    def span(self) -> Span:
        """The rows, each weighing what it stands for."""
        return Span.of(self.values, self.weights / np.minimum(self.chances, 1.0))


@dataclass(frozen=True)
class Sampler:
    """Gives a row of weight w the chance `w * (by_cluster[label] + by_square * square)`."""

    by_cluster: Vector
    by_square: float
    seed: tuple[int, ...]

    @classmethod
    def plan(cls, size: int, masses: Vector, inertia: float, seed: tuple[int, ...]) -> "Sampler":
        """For about `size` rows, given estimates of the clusters' weights and the inertia."""
        by_cluster = 1 / masses.sum() + 1 / (len(masses) * masses)
        return cls(size / 3 * by_cluster, size / 3 / max(inertia, 1e-290), seed)

    @classmethod
    def from_pilot(
        cls, size: int, pilot: Span, centres: Matrix, factor: Vector, seed: tuple[int, ...]
    ) -> "Sampler":
        """Take those estimates from an earlier sample."""
        labels, _, sums = pilot.measure(centres, factor)
        # A row that is alone in its cluster may be a lucky draw, and stand only for itself.
        heaviest = np.zeros(len(centres))
        np.maximum.at(heaviest, labels, pilot.weights_of(np.arange(pilot.n)))
        return cls.plan(size, np.maximum(sums.weights - heaviest, 1.0), sums.inertia, seed)

    def draw(self, span: Span, labels: Labels, squares: Vector) -> Coreset:
        """Draw from rows with these labels and squared distances, which it overwrites."""
        with np.errstate(over="ignore"):
            chances = np.multiply(squares, self.by_square, out=squares)
            chances += self.by_cluster.take(labels, mode="clip")
            if len(span.weights):
                chances *= span.weights
        uniform = np.random.default_rng([*self.seed, span.number]).random(span.n)
        at = np.flatnonzero(uniform < chances)
        return Coreset(span.take(at), span.weights_of(at), chances[at])

    def sample(self, rows: FitRows, centres: Matrix) -> Coreset:
        """Draw from all the rows, in one pass."""
        factor = rows.factor

        def draw(span: Span) -> list[Coreset]:
            labels = span.nearest(centres, factor)
            return [self.draw(span, labels, span.squares(labels, centres, factor))]

        return Coreset.join(rows.reduce(draw, add))

    def mend(self, first: Span, own: Coreset, centres: Matrix, factor: Vector, rate: float) -> Span:
        """A larger sample, which took rows at this rate, with `own` standing in where it is denser.

        That is in small clusters and far from the centres, so the two share no row.
        """
        labels, squares, _ = first.measure(centres, factor)
        with np.errstate(over="ignore"):
            bulk = np.flatnonzero(self.by_cluster[labels] + self.by_square * squares < rate)
        rare = np.flatnonzero(own.chances >= rate * own.weights)
        second = own.span()
        values = np.concatenate([first.take(bulk), second.take(rare)], axis=1)
        return Span.of(values, np.concatenate([first.weights_of(bulk), second.weights_of(rare)]))


def pilot_of(whole: Span, size: int, seed: tuple[int, ...]) -> Span:
    """One row at random from each of `size` equal runs of rows. It takes no pass."""
    stride = whole.n / size
    places = (np.arange(size) + np.random.default_rng(seed).random(size)) * stride
    at = np.minimum(places.astype(np.int64), whole.n - 1)
    return Span.of(whole.take(at), whole.weights_of(at) * stride)


def finalists(
    sample: Span, factor: Vector, ranked: Matrix, inertia: Vector, most: int
) -> list[Matrix]:
    """Of solutions (s, k, d) ranked by their inertia on a sample, those that may be best on all.

    Each trails the first by less than the noise in that gap, and is no near copy of a better one.
    """
    least = inertia[0]
    close = ranked[inertia <= least * (1 + 4 / sample.n**0.5)]
    if len(close) < 2 or most < 2:
        return [ranked[0]]
    # How the rows' losses differ shows on a few thousand of them.
    stride = sample.n // _COMPARED_ROWS + 1
    at = np.arange(0, sample.n, stride)
    few = Span.of(sample.take(at))
    weights = sample.weights_of(at) * stride
    kept: list[tuple[Matrix, Vector]] = []
    for centres, behind in zip(close, inertia - least, strict=False):
        losses = few.measure(centres, factor)[1] * weights
        gaps = [losses - other for _, other in kept]
        in_reach = not gaps or behind <= _NOISES * np.linalg.norm(gaps[0]) / stride**0.5
        if in_reach and all(np.abs(gap).sum() > _NEAR_COPY * least for gap in gaps):
            kept.append((centres, losses))
        if len(kept) == most:
            break
    return [centres for centres, _ in kept]
