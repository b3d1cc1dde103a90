"""Apply a fitted mixture: in NumPy, and as a formula for expressions and SQL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.core.formula import (
    Outputs,
    Row,
    argmax,
    constant,
    dot,
    greatest,
    softmax,
    total,
    when,
)
from polars_ml.core.step import Applier, Fitted
from polars_ml.data.blocks import score_rows
from polars_ml.data.schema import Schema
from polars_ml.numerics.arrays import Matrix
from polars_ml.steps.mixture.kernels.density import Density
from polars_ml.steps.mixture.tables import chosen_covariance


def density_of(fitted: Fitted) -> Density:
    """The density that a fitted mixture's tables hold."""
    place_of = {name: place for place, name in enumerate(fitted.features.names)}
    proportions = fitted.vector("mixture_components", "proportion")
    k = len(proportions)
    gaussian = fitted.tables["mixture_covariances"]["feature"].unique(maintain_order=True)
    numeric = np.array([place_of[name] for name in gaussian], dtype=np.int64)
    rows = fitted.tables["mixture_levels"]
    rows = rows.head(len(rows) // k)
    levels = np.array([place_of[name] for name in rows["feature"]], dtype=np.int64)
    d = len(numeric)
    shape = {"full": (k, d, d), "tied": (1, d, d), "diag": (k, d)}[chosen_covariance(fitted)]
    middles = (fitted.vector("model_features", "min") + fitted.vector("model_features", "max")) / 2
    return Density(
        proportions,
        numeric,
        fitted.vector("cluster_centroids", "value").reshape(k, -1)[:, numeric],
        fitted.vector("mixture_covariances", "value").reshape(shape),
        levels,
        rows["value"].to_numpy(),
        middles[levels],
        fitted.vector("mixture_levels", "probability").reshape(k, len(levels)),
    )


def scorer(fitted: Fitted, outputs: Schema) -> Applier:
    """The outputs: the cluster, its probability, and if there is a third, its distance."""
    density = density_of(fitted)
    numbers = fitted.tables["mixture_components"]["cluster"].to_numpy()

    def score(values: Matrix) -> list[NDArray[Any]]:
        labels, probabilities, distances = density.assign(values)
        return [numbers[labels], probabilities, distances][: len(outputs)]

    return lambda frame: score_rows(frame, fitted.features, score, outputs, "Mixture")


def mixture_formula(fitted: Fitted, row: Row, prefix: str) -> Outputs:
    """The same three as terms."""
    density = density_of(fitted)
    numeric = [row.features[place] for place in density.numeric]
    levels = [
        when(row.features[place] > cut, float(value > cut), float(value < cut))
        for place, value, cut in zip(
            density.levels, density.level_values, density.level_cuts, strict=True
        )
    ]
    # A row that misses a constant or a two-valued feature gets no cluster either.
    others = np.setdiff1d(range(len(row.features)), density.numeric)
    zero = total([constant(0.0), *(row.features[place] * 0.0 for place in others)])
    squares = []
    scores = []
    for place, mean in enumerate(density.means):
        gaps = [x - centre for x, centre in zip(numeric, mean, strict=True)]
        whitening = density.whitening[place % len(density.whitening)]
        if whitening.ndim == 1:
            z_scores = [gap * factor for gap, factor in zip(gaps, whitening, strict=True)]
        else:
            z_scores = [dot(gaps, weights) for weights in whitening]
        squares.append(total([zero, *(z**2 for z in z_scores)]))
        score = squares[-1] * -0.5 + density.log_weights[place]
        if levels:
            score += dot(levels, np.log(density.probabilities[place]))
        scores.append(score)
    best = argmax(scores)
    numbers = fitted.tables["mixture_components"]["cluster"]
    return {
        prefix + "cluster": best.lookup(dict(enumerate(numbers))),
        prefix + "cluster_probability": greatest(softmax(scores)),
        prefix + "cluster_distance": best.lookup(dict(enumerate(squares))).sqrt(),
    }
