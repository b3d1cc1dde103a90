"""The methods of measuring importance, and how their values become shares and ranks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from polars_ml.numerics.arrays import Matrix
from polars_ml.steps.drivers.kernels.regression import Regression

MAX_EXACT_DRIVERS = 30
_NOTHING = 1e-14  # A total that rounding alone could leave.


@dataclass(frozen=True)
class Method:
    """One column of `driver_rankings`."""

    comment: str
    # How a linear method follows from the regression. LMG has none: it refits on subsets.
    measure: Callable[[Regression], Matrix] | None = None
    model: str | None = None  # A learned method's model…
    probe: Literal["gain", "permutation"] | None = None  # …and what is measured on it.
    speaks_for_model: bool = False  # Whether it gives `share` when its model predicts best.
    # Where a linear method lets the driver enter the regression: 0 is first, and 1 last.
    position: float = 0.5
    signed: bool = False  # Whether it is on the scale of a correlation rather than of R².
    as_share: bool = False  # Whether only the shares are reported.
    by_default: bool = True

    def reported(self, values: Matrix) -> Matrix:
        """The values as its column has them."""
        return _shares(values) if self.as_share else values

    def deflated(self, values: Matrix, chance: Matrix) -> Matrix:
        """The values' sizes, less a gain by chance that is in units of R²."""
        return np.sqrt(np.maximum(values**2 - chance, 0)) if self.signed else values - chance

    def score(self, values: Matrix, chance: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """The values as reported, shares and ranks, along the last axis. The first wins a tie.

        Shares and ranks are NaN for a value of NaN, and throughout if no driver has a share.
        """
        sizes = self.deflated(values, chance)
        shares = _shares(sizes)
        # Those without a share are ranked too, by how far they fall short.
        order = np.argsort(-(sizes / _total(sizes)).round(10), axis=-1, kind="stable")
        ranks = np.where(np.isnan(shares), np.nan, order.argsort(axis=-1) + 1)
        return self.reported(values), shares, ranks


def _total(sizes: Matrix) -> Matrix:
    total = np.fmax(sizes, 0).sum(axis=-1, keepdims=True)
    return np.where(total > _NOTHING, total, np.nan)


def _shares(sizes: Matrix) -> Matrix:
    return np.maximum(sizes, 0) / _total(sizes)


METHODS = {
    "pearson": Method(
        "The correlation with the target.", lambda fit: fit.pearson(), position=0, signed=True
    ),
    "std_coef": Method(
        "The coefficient with driver and target both standardized.",
        lambda fit: fit.std_coef(),
        position=1,
        signed=True,
    ),
    "usefulness": Method(
        "The R² lost when the driver is left out.", lambda fit: fit.usefulness(), position=1
    ),
    "lmg": Method("Its Shapley share of R². These sum to r2, less that of any controls."),
    "johnson": Method(
        "Its relative weight by Johnson (2000). These sum as lmg does.", lambda fit: fit.johnson()
    ),
    "rf_gini": Method(
        "Random forest: its share of the decrease in impurity.",
        model="forest",
        probe="gain",
        as_share=True,
    ),
    "permutation": Method(
        "Random forest: the R² lost when the driver is shuffled.",
        model="forest",
        probe="permutation",
        speaks_for_model=True,
    ),
    "xgboost": Method(
        "Boosted trees: its share of the total gain.",
        model="xgboost",
        probe="gain",
        speaks_for_model=True,
        as_share=True,
    ),
    "nn_permutation": Method(
        "Neural network: the R² lost when the driver is shuffled.",
        model="nn",
        probe="permutation",
        speaks_for_model=True,
    ),
    "beta_squared": Method(
        "The square of std_coef, as a share.",
        lambda fit: fit.std_coef() ** 2,
        position=1,
        as_share=True,
        by_default=False,
    ),
}
MODELS = list(dict.fromkeys(each.model for each in METHODS.values() if each.model is not None))
BASELINE = "linear"  # The regression, when it is scored as the learned models are.
_ALL = [name for name, method in METHODS.items() if method.by_default]
NAMED_SETS = {"all": _ALL, "linear": [name for name in _ALL if METHODS[name].model is None]}


def of_model(model: str | None, names: Iterable[str]) -> list[str]:
    """Those of the methods that are measured on a learned model, or with None the linear ones."""
    return [name for name in names if METHODS[name].model == model]


def measured(regression: Regression, names: Iterable[str]) -> dict[str, Matrix]:
    """The values of those of the methods that need no subsets."""
    return {name: measure(regression) for name in names if (measure := METHODS[name].measure)}
