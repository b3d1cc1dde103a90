"""The coordinates in which a search rules points out: centred, scaled, and perhaps projected."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import column_of, value_at

GATHER_ROWS = 32  # Rows to read one feature of before the next, so that reads stay on few pages.
_MOST_LEADING = 64
_PROJECTED_MIN_FEATURES = 128
_PROJECTED_MIN_ROWS = 2048
_SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class Coordinates:
    """Rows less a centre, times a factor. Wide rows may get principal components in front.

    A projection shortens every distance, so a few components can rule out most points before
    all the features are read (the filter of Faloutsos et al. 1994).
    """

    centre: Vector
    factor: Vector
    axes: Matrix  # (components, d), orthonormal. There may be none.

    @classmethod
    def of(cls, layout: Indices, rows: Places, factor: Vector) -> Self:
        """Coordinates that suit these rows. They decide only the speed of a search."""
        d = len(factor)
        sample = gather(layout, rows[:: -(-len(rows) // _SAMPLE_ROWS)])
        plain = cls(sample.mean(axis=1), factor, np.empty((0, d)))
        if d < _PROJECTED_MIN_FEATURES or len(rows) < _PROJECTED_MIN_ROWS:
            return plain
        sample = plain.convert(sample)
        sample /= np.abs(sample).max() or 1.0
        axes = sample[:, : min(d // 4, _MOST_LEADING)]
        for _ in range(2):  # Subspace iteration (Halko et al. 2011).
            axes = np.linalg.qr(sample @ (sample.T @ axes))[0]
        holds_most = 2 * np.linalg.norm(axes.T @ sample) ** 2 > np.linalg.norm(sample) ** 2
        return cls(plain.centre, factor, axes.T.copy()) if holds_most else plain

    @property
    def stages(self) -> Indices:
        """Where the components start, if there are any, then the features, and where those end."""
        return np.unique([0, len(self.axes), len(self.axes) + len(self.factor)])

    @property
    def n_leading(self) -> int:
        """How many of the first coordinates a tree splits on."""
        return len(self.axes) or min(len(self.factor), _MOST_LEADING)

    @property
    def rounding(self) -> float:
        """A bound on how far `convert` moves a row by rounding, as a share of its length."""
        return 2.0**-51 * (len(self.factor) ** 1.5 if len(self.axes) else 1.0)

    def convert(self, values: Matrix) -> Matrix:
        """The coordinates (components + d, m) of values (d, m)."""
        out = np.empty((len(self.axes) + len(values), values.shape[1]))
        scaled = out[len(self.axes) :]
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(values, self.centre[:, None], out=scaled)
            scaled *= self.factor[:, None]
            np.matmul(self.axes, scaled, out=out[: len(self.axes)])
        return out

    def leading(self, layout: Indices, rows: Places) -> Matrix:
        """The leading coordinates (n_leading, m) of the listed rows."""
        read = slice(None if len(self.axes) else self.n_leading)
        part = Coordinates(self.centre[read], self.factor[read], self.axes[:, read])
        return part.convert(gather(layout[read], rows))[: self.n_leading]


def gather(layout: Indices, rows: Places) -> Matrix:
    """A Float64 copy (d, m) of the listed rows."""
    out = np.empty((len(layout), len(rows)))
    _gather(layout, np.ascontiguousarray(rows), out)
    return out


@kernel(_nrt=False)
def _gather(layout: Indices, rows: Places, out: Matrix) -> None:
    for start in range(0, len(rows), GATHER_ROWS):
        stop = start + GATHER_ROWS if start + GATHER_ROWS < len(rows) else len(rows)
        for f in range(len(layout)):
            column = column_of(layout, f)
            for i in range(np.uint64(start), np.uint64(stop)):
                out[f, i] = value_at(column, rows[i])
