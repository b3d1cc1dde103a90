"""Which method gives `share` and `rank`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from polars_ml.steps.drivers.cautions import Cautions
from polars_ml.steps.drivers.methods import BASELINE, METHODS
from polars_ml.steps.drivers.report import Segment

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers

# How far a learned model's held-out R² must exceed the regression's: by both of these.
_RATIO = 1.5
_MARGIN = 0.1


def choose(step: "KeyDrivers", segments: Sequence[Segment], notes: Cautions) -> str:
    """The step's first choice, unless that is the default and straight lines miss too much."""
    first = step.first_choice
    if step.bootstrap and METHODS[first].model is not None:
        notes.add(
            f"the bootstrap covers the linear methods, so {first!r} shares have no intervals."
        )
    scored = [each for each in segments if f"holdout_r2_{BASELINE}" in each.metrics]
    if step.rank_by is not None or first != "lmg" or not scored:
        return first
    candidates = {
        name: _pooled(scored, f"holdout_r2_{METHODS[name].model}")
        for name in step.method_names
        if METHODS[name].speaks_for_model and any(name in each.values for each in scored)
    }
    best = max(candidates, key=candidates.__getitem__, default=None)
    linear = _pooled(scored, f"holdout_r2_{BASELINE}")
    # With few rows to a term, a model can beat least squares just by shrinking its coefficients.
    # That is no sign of a curve unless it also beats what the true line would explain.
    true_line = _pooled(scored, "adj_r2")
    if best is None or candidates[best] < max(_RATIO * linear, linear + _MARGIN, true_line):
        return first
    finding = (
        f"the {METHODS[best].model} model predicts held-out rows far better than the regression "
        f"(R² {candidates[best]:.2f} against {linear:.2f}), which misses a curve or an interaction"
    )
    if step.bootstrap:
        notes.add(
            f"{finding}. `share` and `rank` stay those of 'lmg', since the bootstrap covers the "
            f"linear methods alone. Compare them with {best!r}."
        )
        return first
    notes.add(
        f'{finding}. So `share` and `rank` come from {best!r}. Pass `rank_by="lmg"` to keep to '
        "the regression."
    )
    return best


def _pooled(segments: Sequence[Segment], metric: str) -> float:
    """An R² averaged over the segments' rows. A fit that fails badly in one counts as 0 there."""
    r2 = [each.metrics.get(metric, 0.0) for each in segments]
    return float(np.average(np.fmax(r2, 0), weights=[each.design.n_rows for each in segments]))
