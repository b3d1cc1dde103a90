"""K-means with `match`: Lloyd's iterations from the earlier segments, against a fresh search."""

from itertools import takewhile

import numpy as np

from polars_ml.numerics.arrays import Labels, Matrix
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.match.earlier import Pairing
from polars_ml.steps.kmeans.match.matcher import KEEP_WITHIN, Matcher
from polars_ml.steps.kmeans.solving import Solution, solve


def matched(fresh: Solution, matcher: Matcher, settings: Settings) -> tuple[Solution, Pairing]:
    """The solution to keep, with the earlier model's numbers. One from a given `init` stays."""
    solution = fresh
    has_left = False
    warm = None
    if fresh.starter is not None:
        kept, warm = _warm(fresh, matcher, settings)
        rounding = 1e-12 * fresh.units.total_inertia
        has_left = min(fresh.inertia, warm.inertia) < KEEP_WITHIN * kept.inertia - rounding
        if not has_left:
            solution = kept
        elif fresh.inertia >= KEEP_WITHIN * warm.inertia:
            solution = warm
    if warm is None or solution is fresh or solution is warm:
        solution.warn_unless_converged(settings.max_iter)

    centres = solution.centres
    factor = solution.units.factor

    def assign(values: Matrix) -> Labels:  # It may travel to other machines, unlike a solution.
        return Span.of(values).nearest(centres, factor)

    pairing = matcher.pair(assign, len(centres), has_left)
    solution.renumber(pairing.numbers)
    return solution, pairing


def _warm(fresh: Solution, matcher: Matcher, settings: Settings) -> tuple[Solution, Solution]:
    """The run from the earlier segments: as far as it keeps them, and to its end."""
    units = fresh.units
    k = len(fresh.centres)
    start = matcher.start(k, units.factor, settings.seed)
    warm = solve(fresh.data, units, k, start.centres, settings)
    rows = Span.of(np.ascontiguousarray(start.rows))

    def keeps(centres: Matrix) -> bool:
        return start.is_kept_by(rows.nearest(centres, units.factor))

    if keeps(warm.centres) or not (path := list(takewhile(keeps, warm.run.path))):
        return warm, warm
    return solve(fresh.data, units, k, path[-1], settings._replace(max_iter=0)), warm
