"""How an earlier model sees new rows: the cluster that it gives each, and where each lies."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.data.dataset import Dataset
from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.match.earlier import Earlier


class EarlierSpace(NamedTuple):
    """The earlier clusters' centres (k, d), and raw rows' places among them."""

    centres: Matrix
    factor: Vector  # One over each coordinate's standard deviation.
    # From a raw batch to each row's place in `Earlier.clusters`, or -1, and its d coordinates.
    locate: Callable[[pl.DataFrame], tuple[Indices, ColumnViews]]


def own_space(earlier: Earlier, chain: Chain) -> EarlierSpace:
    """The features that the earlier clusterer took, behind its own preparation."""
    before = Chain(chain.steps[:-1])
    last = chain.steps[-1]
    numbers = np.array(earlier.clusters)
    centroids = last.tables["cluster_centroids"].filter(pl.col("cluster").is_in(earlier.clusters))

    def locate(raw: pl.DataFrame) -> tuple[Indices, ColumnViews]:
        given = before.apply(raw[chain.reads(raw.schema)])
        labels = last.compute(given)[0].cast(pl.Int64).fill_null(-1).to_numpy()
        places = np.where(np.isin(labels, numbers), np.searchsorted(numbers, labels), -1)
        return places, last.features.read(given)

    centres = centroids["value"].to_numpy().reshape(len(numbers), -1)
    return EarlierSpace(centres, reciprocal(last.vector("model_features", "std")), locate)


def profile_space(earlier: Earlier, data: Dataset, shared: list[str]) -> EarlierSpace:
    """The original columns that both models have, in which a row goes to the nearest profile."""
    inputs = data.inputs
    upstream = data.upstream
    here = _places(inputs.names, shared)
    centres = np.array(earlier.means, dtype=np.float64)[:, _places(earlier.features, shared)]
    sample = np.ma.masked_invalid(np.array(inputs.read(data.sample_inputs()))[here])
    factor = reciprocal(sample.std(axis=1).filled(0.0)) * ~np.isnan(centres).any(axis=0)
    centres = np.ascontiguousarray(np.nan_to_num(centres))

    def locate(raw: pl.DataFrame) -> tuple[Indices, ColumnViews]:
        values = np.array(inputs.read(raw if upstream is None else upstream.clean(raw)))[here]
        rows = np.where(factor[:, None] > 0, values, 0.0)  # A gap in an unused column is no matter.
        return Span.of(rows).nearest(centres, factor).astype(np.int64), values

    return EarlierSpace(centres, factor, locate)


def _places(names: list[str], wanted: list[str]) -> list[int]:
    place = {name: j for j, name in enumerate(names)}
    return [place[name] for name in wanted]
