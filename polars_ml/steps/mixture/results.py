"""From the chosen mixture to its tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_ml.core.clusters import by_cluster_and_feature
from polars_ml.core.tables import INDEX, TEXT, metrics_table, table
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.steps.kmeans.match.matcher import Matcher
from polars_ml.steps.kmeans.results import CLUSTER_CENTROIDS
from polars_ml.steps.mixture.fitting import Choice, MixtureProblem
from polars_ml.steps.mixture.kernels.density import Density
from polars_ml.steps.mixture.tables import (
    MIXTURE_COMPONENTS,
    MIXTURE_COVARIANCES,
    MIXTURE_LEVELS,
    MIXTURE_SELECTION,
)


def tables_of(
    problem: MixtureProblem, choice: Choice, matcher: Matcher | None
) -> dict[str, pl.DataFrame]:
    """Number the components, by size or as an earlier model did, and describe them."""
    chosen = choice.chosen
    layout = problem.layout
    weights = problem.sample.weights
    density = layout.density(chosen.components, chosen.family.covariance)
    labels, probabilities, distances = density.assign(problem.block.values)
    selection = _selection(problem, choice)
    figures = {
        **selection.filter("is_chosen")["loglik", "bic", "n_params"].row(0, named=True),
        "mean_probability": float(np.average(probabilities, weights=weights)),
        "mean_distance": float(np.average(distances, weights=weights)),
        "converged": chosen.converged,
    }
    tables = {MIXTURE_SELECTION.name: selection}
    if matcher is None:
        sizes = np.bincount(labels, weights, chosen.k).round(6)
        numbers = np.lexsort([*chosen.components.means.T[::-1], -sizes]).argsort()
    else:
        pairing = matcher.pair(lambda values: density.assign(values)[0], chosen.k, choice.has_left)
        numbers = pairing.numbers
        figures |= pairing.figures
        tables |= pairing.tables

    order = numbers.argsort()
    centroids = np.tile(problem.moments.complete.mean, (chosen.k, 1))
    centroids[:, layout.places] = layout.centre + chosen.components.means[order] * layout.scale
    names = problem.data.features.names
    tables |= _density_tables(
        _reordered(density, order), centroids, numbers[order], names, chosen.family.covariance
    )
    return tables | {"model_metrics": metrics_table(problem.n, problem.moments.n_seen, **figures)}


def _selection(problem: MixtureProblem, choice: Choice) -> pl.DataFrame:
    n = problem.n
    layout = problem.layout
    candidates = choice.candidates
    # EM works on z-scores, whose density is the given units' times the standard deviations.
    to_units = 0.0 if problem.standardize else n * np.log(layout.scale[: layout.d]).sum()
    return table(
        MIXTURE_SELECTION,
        k=[each.k for each in candidates],
        covariance=[each.family.covariance for each in candidates],
        loglik=[n * each.loglik - to_units for each in candidates],
        n_params=[each.family.n_params(each.k) for each in candidates],
        bic=[each.bic(n) + 2 * to_units for each in candidates],
        is_chosen=[each is choice.chosen for each in candidates],
    )


def _density_tables(
    density: Density, centroids: Matrix, numbers: Indices, names: Sequence[str], covariance: str
) -> dict[str, pl.DataFrame]:
    """The tables that hold a density, whose components have these rising numbers."""
    numeric = pl.Series([names[place] for place in density.numeric], dtype=TEXT)
    d = len(numeric)
    firsts, seconds = np.diag_indices(d) if covariance == "diag" else np.indices((d, d))
    count = len(density.covariances)
    owners = pl.Series([None] if covariance == "tied" else numbers, dtype=INDEX)
    return {
        "mixture_components": table(
            MIXTURE_COMPONENTS, cluster=numbers, proportion=density.proportions
        ),
        "cluster_centroids": table(
            CLUSTER_CENTROIDS, **by_cluster_and_feature(numbers, names), value=centroids.ravel()
        ),
        "mixture_covariances": table(
            MIXTURE_COVARIANCES,
            cluster=owners.gather(np.arange(count).repeat(firsts.size)),
            feature=numeric.gather(np.tile(firsts.ravel(), count)),
            other=numeric.gather(np.tile(seconds.ravel(), count)),
            value=density.covariances.ravel(),
        ),
        "mixture_levels": table(
            MIXTURE_LEVELS,
            **by_cluster_and_feature(numbers, [names[place] for place in density.levels]),
            value=np.tile(density.level_values, len(numbers)),
            probability=density.probabilities.ravel(),
        ),
    }


def _reordered(density: Density, order: Indices) -> Density:
    is_shared = len(density.covariances) < len(order)
    return replace(
        density,
        proportions=density.proportions[order],
        means=density.means[order],
        covariances=density.covariances if is_shared else density.covariances[order],
        probabilities=density.probabilities[order],
    )
