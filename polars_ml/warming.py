"""Compile every kernel ahead of time, by running small jobs that reach them all.

Kernels read columns by address, so only the silhouette's has a second signature, for Float32.
"""

import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

import polars_ml as pml
from polars_ml.errors import PolarsMLError
from polars_ml.numerics import cache

_FEATURES = [f"x{j}" for j in range(8)]


def warm() -> Path:
    """Compile whatever is not compiled yet, and return the folder that holds the machine code."""
    folder = _first_writable()
    cache.use_only(folder)
    with warnings.catch_warnings(action="ignore"), pml.Config(strict=False, progress=False):
        for job in (_moments, _segments, _neighbours, _drivers, _choices):
            job()
    return folder


def _first_writable() -> Path:
    tried = list(cache.folders(with_environment=True))
    for folder in tried:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise PolarsMLError(
        f"cannot write the kernels to {' or '.join(map(str, tried))}",
        "set NUMBA_CACHE_DIR to a folder that can be written, now and when the image runs.",
    )


def _synthetic(n: int) -> pl.DataFrame:
    """Eight features in three groups, with a weight and a target."""
    random = np.random.default_rng(0)
    group = random.integers(3, size=n)
    values = random.normal(size=(n, len(_FEATURES))) + 3 * group[:, None]
    return pl.DataFrame(values, schema=_FEATURES, orient="row").with_columns(
        group=np.array(list("abc"))[group],
        weight=random.random(n) + 0.5,
        target=values.sum(axis=1) + random.normal(size=n),
    )


def _moments() -> None:
    frame = _synthetic(20_000)
    pml.ml(frame).fit(pml.PCA(2, _FEATURES), pml.KMeans(3)).drift(frame)
    pml.ml(pl.DataFrame(np.random.default_rng(0).random((800, 900)))).pca(1)  # Wider than long.


def _segments() -> None:
    frame = _synthetic(60_000)
    pml.ml(frame).fit(pml.KMeans(3, _FEATURES, weights="weight")).transform(frame)
    few = frame.head(300)
    pml.ml(few).choose_k([2, 12], _FEATURES)
    pml.ml(few.cast({pl.Float64: pl.Float32})).silhouette("group", _FEATURES)
    # Many clusters in an embedding of low rank take another search.
    axes = np.random.default_rng(0).normal(size=(len(_FEATURES), 256))
    embedding = pl.DataFrame({"vector": frame.head(3000).select(_FEATURES).to_numpy() @ axes})
    pml.ml(embedding).kmeans(100, effort="quick")


def _neighbours() -> None:
    for target in ("group", "target"):
        pml.ml(_synthetic(3000)).knn(target, 5, _FEATURES)


def _drivers() -> None:
    pml.ml(_synthetic(300)).key_drivers("target", [*_FEATURES[:2], "group"])
    # Many drivers have their Shapley values found by a kernel.
    many = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 19)), orient="row")
    pml.ml(many).key_drivers("column_0", methods="linear")


def _choices() -> None:
    frame = _synthetic(300).with_columns(occasion=pl.int_range(pl.len()) // 3)
    frame = frame.with_columns(chosen=pl.col("weight") == pl.col("weight").max().over("occasion"))
    pml.ml(frame).latent_class("chosen", 2, _FEATURES[:2], n_init=1)
