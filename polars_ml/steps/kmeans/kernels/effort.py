"""The options of a fit, and the work that each level of effort may spend.

Work is counted in differences of one row and one centre in one feature, never in seconds, so
results repeat. A plain run of Lloyd's takes some 30 to 100 passes over the rows.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Effort: TypeAlias = Literal["quick", "normal", "thorough"]

_EXACT_MAX_ROWS = 20_000
_TOL_MAX_CLUSTERS = 500


class Budget(NamedTuple):
    """What one level of effort allows."""

    passes: int  # The search's work, in passes over all the rows.
    floor: float  # Its least work, which lets a small job search until nothing more is gained.
    generations: int  # The genetic search may make this many, whatever they cost.
    patience: int  # A multiple of the generations that it goes on without a gain.
    growth: float  # The swap search starts by merging this multiple of k clusters.
    listed: int  # The near centres that a row tries there.
    rows_per_cluster: int  # In the swap search's coreset.
    finalists: int  # The optima from a coreset that are compared on more rows.
    is_exact: bool  # Whether centres in memory end at their rows' means, exactly if those are few.
    tol: float  # The default `tol` in memory, for each cluster.
    streamed_tol: float


BUDGETS: dict[Effort, Budget] = {
    "quick": Budget(2, 1e8, 0, 1, 1.5, 4, 48, 1, False, 2e-6, 1e-3),
    "normal": Budget(12, 3e9, 0, 1, 3.0, 6, 400, 4, True, 1e-8, 1e-4),
    "thorough": Budget(300, 3e10, 8, 2, 4.0, 8, 1000, 8, True, 1e-9, 1e-4),
}


class Settings(NamedTuple):
    """The options that steer a fit."""

    effort: Effort = "normal"
    greedy: bool = True
    n_init: int | None = None
    max_iter: int = 300
    tol: float | None = None
    seed: int = 0

    @property
    def budget(self) -> Budget:
        """What the effort allows."""
        return BUDGETS[self.effort]

    def work(self, one_pass: Any) -> Any:
        """The work that a search may spend, given that of a pass over all the rows."""
        return np.maximum(self.budget.floor, self.budget.passes * one_pass)

    def tol_for(self, n: int, k: int, *, streamed: bool = False) -> float:
        """The share of the inertia that one more iteration on n rows must save.

        Few clusters have few optima, so only the last digits tell two fits apart, and those come
        cheaply. Many clusters creep on for long, by much less than their optima differ.
        """
        if self.tol is not None:
            return self.tol
        if streamed:
            return self.budget.streamed_tol
        if n <= _EXACT_MAX_ROWS and self.budget.is_exact:
            return 0.0
        return self.budget.tol * min(k, _TOL_MAX_CLUSTERS)
