"""Find room for labels among marks. Everything here is in pixels, with x and y first."""

from collections.abc import Sequence

import numpy as np

from polars_ml.numerics.arrays import Mask, Matrix
from polars_ml.plotting.style import TEXT_SIZE

_LINE_HEIGHT = TEXT_SIZE + 3
_MARKER_RADIUS = 6
# The spots that a label may take: on rings around its mark, at the angles that read best first.
_RINGS = np.array([10, 16, 22, 32, 44, 58, 76, 98])
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248])
_GAPS = _RINGS.repeat(len(_ANGLES))
_DIRECTIONS = np.tile([np.cos(_ANGLES), np.sin(_ANGLES)], len(_RINGS))
_SIDES = np.where(np.abs(_DIRECTIONS) > 0.5, np.sign(_DIRECTIONS), _DIRECTIONS)
_ALONG_LEADER = np.linspace(0, 1, 12)[1:, None]


def place_labels(
    anchors: Matrix, widths: Sequence[float], soft: Matrix, area: Matrix
) -> tuple[Matrix, Matrix]:
    """Each label's middle and its leader's end (2, n). NaN where there is none.

    A label takes the nearest spot that covers no mark and no label, between the corners in the
    columns of `area`. It goes a little further to stay off the `soft` points (2, m).
    """
    # The boxes that are taken, by their centres and half sizes.
    centres = anchors
    halves = np.full_like(anchors, _MARKER_RADIUS)
    middles = np.full_like(anchors, np.nan)
    edges = np.full_like(anchors, np.nan)
    written = np.s_[:, len(widths) :]
    for i, width in enumerate(widths):
        anchor = anchors[:, i, None]
        half = np.array([[width / 2 + 1], [_LINE_HEIGHT / 2]])
        spots = anchor + _DIRECTIONS * _GAPS + _SIDES * half
        free = ((spots >= area[:, :1] + half) & (spots <= area[:, 1:] - half)).all(axis=0)
        options = np.flatnonzero(free & ~_meets(spots, centres, halves + half))
        if not len(options):
            continue
        spots = spots[:, options]
        gaps = _GAPS[options]
        leaders = anchor[:, None] + (_DIRECTIONS[:, options] * gaps)[:, None] * _ALONG_LEADER
        hits = _meets(leaders.reshape(2, -1), centres[written], halves[written])
        crosses = hits.reshape(leaders.shape[1:]).any(axis=0)
        # A label that is as close to another mark as to its own could be read as that mark's.
        apart = np.maximum(np.abs(spots[:, None] - anchors[..., None]) - half[..., None], 0.0)
        distances = np.sqrt((apart**2).sum(axis=0))
        unclear = distances.min(axis=0) < distances[i] - 1e-9
        best = (gaps + 30 * _meets(spots, soft, half) + 12 * unclear + 60 * crosses).argmin()
        middles[:, i] = spots[:, best]
        centres = np.hstack([centres, spots[:, best, None]])
        halves = np.hstack([halves, half])
        if gaps[best] > _RINGS[0] or unclear[best]:
            line = leaders[..., best]
            edges[:, i] = line[:, -1]
            centres = np.hstack([centres, line])
            halves = np.hstack([halves, np.zeros_like(line)])
    return middles, edges


def _meets(points: Matrix, centres: Matrix, halves: Matrix) -> Mask:
    """Which points (2, n) lie in any of the boxes with these centres and half sizes (2, m)."""
    across, down = np.abs(points[:, None] - centres[..., None]) < halves[..., None]
    return np.asarray((across & down).any(axis=0))
