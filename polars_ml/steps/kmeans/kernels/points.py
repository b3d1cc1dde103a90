"""Rows in float32 for the swap search, with an origin and a scale that cost them few digits."""

from typing import NamedTuple, cast

import numpy as np

from polars_ml.numerics.arrays import Singles, Vector
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.threads import share_out

_BLOCK_SCORES = 1 << 17  # A block's distances stay in the core's own cache.
_BLOCK_MIN_ROWS = 256  # With fewer, packing the centres would cost as much as the product.
_BLOCK_MAX_SCORES = 1 << 21
_FARTHEST = 1e12  # Values are clipped to this, so that their squares stay finite.


def blocks(m: int, k: int) -> list[slice]:
    """Cut m rows into blocks for their products with k centres."""
    size = max(_BLOCK_SCORES // k, _BLOCK_MIN_ROWS)
    size = min(size, max(m // 8, _BLOCK_MIN_ROWS), _BLOCK_MAX_SCORES // k + 1)
    return [slice(start, start + size) for start in range(0, m, size)]


class Points(NamedTuple):
    """Rows near the origin."""

    rows: Singles  # (m, d), or Float16: read them through `widened`.
    norms: Singles  # Their squared lengths.
    weights: Vector


def widened(rows: Singles) -> Singles:
    """Finite rows as read-only Float32. For Float16, moving the bits is quicker than `astype`."""
    if rows.itemsize == 2:
        bits = rows.view(np.int16).astype(np.int32)
        bits <<= 13
        bits &= ~0x70000000  # The copies of the sign that lie in the exponent.
        rows = bits.view(np.float32)
        rows *= 2.0**112
    rows.flags.writeable = False  # So that the kernels compile once.
    return rows


def coordinates(span: Span, factor: Vector) -> tuple[Vector, Vector]:
    """An origin and a scale that suit float32. They are 0 and the factor, if those will do."""
    few = span.take(np.linspace(0, span.n - 1, 33).astype(np.int64)).T.astype(np.float64)
    median = np.median(few, axis=0)
    radii = np.linalg.norm((few - median) * factor, axis=1)
    radius = float(np.median(radii) or radii.max() or 1.0)
    origin = median * (np.linalg.norm(median * factor) > 4 * radius)
    return origin, factor if 1e-4 < radius < 1e4 else factor * 2.0 ** -round(np.log2(radius))


def single_rows(span: Span, origin: Vector, scale: Vector) -> tuple[Singles, Singles]:
    """The rows (m, d) as `(x - origin) * scale`, and their squared lengths.

    A Float16 or Float32 Array is used where it lies.
    """
    parts = [block[:, span.own].T for block in span.source.blocks]
    is_plain = not origin.any() and (scale == 1).all()
    rows = cast(Singles, parts[0])
    norms = None
    if is_plain and len(parts) == 1 and rows.itemsize <= 4 and rows.flags.c_contiguous:
        with np.errstate(over="ignore"):
            pieces = (widened(rows[block]) for block in blocks(span.n, len(scale)))
            norms = np.concatenate([np.vecdot(piece, piece) for piece in pieces])
    if norms is None or norms.max() > _FARTHEST**2:
        rows = np.empty((span.n, len(scale)), np.float32)

        def fill(block: slice) -> None:
            values = np.concatenate([part[block].T for part in parts]).T
            values = values if is_plain else (values - origin) * scale
            rows[block] = values if values.itemsize < 4 else np.clip(values, -_FARTHEST, _FARTHEST)

        share_out(fill, blocks(span.n, len(scale)))
        norms = np.vecdot(rows, rows)
    return rows, norms
