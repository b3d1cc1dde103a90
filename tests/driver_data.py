"""Synthetic surveys, and slow, plain ways to the answers that key drivers should give."""

from itertools import combinations
from math import comb

import numpy as np
import polars as pl

import polars_ml as pml


def synthetic(n=400, k=4, seed=0):
    """Correlated drivers x0, x1… of falling importance to y, with columns for every role."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(k, n)) + 0.7 * rng.normal(size=n)
    region = rng.integers(3, size=n)
    y = np.linspace(1, -0.3, k) @ x + 0.8 * (region == 1) + rng.normal(size=n)
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(x)}).with_columns(
        y=y,
        region=pl.Series(["north", "south", "west"]).gather(region),
        wave=pl.Series(["spring", "autumn"]).gather(rng.integers(2, size=n)),
        w=rng.uniform(0.5, 2, n),
        person=rng.integers(max(1, n // 2), size=n),
    )


def xs(k=4):
    return [f"x{j}" for j in range(k)]


def with_constants(frame, count, value=1.0):
    """The frame with columns that make a job wider and change no result, and their names."""
    names = [f"constant{j}" for j in range(count)]
    return frame.with_columns(pl.lit(value).alias(name) for name in names), names


def fit(frame, *arguments, methods="linear", **options):
    return frame.ml.fit(pml.KeyDrivers(*arguments, methods=methods, **options))


def column(table, name, key="driver"):
    return dict(table.select(key, name).rows())


def metrics(model, segment=None):
    table = model.tables["model_metrics"].filter(pl.col("segment").eq_missing(segment))
    return column(table, "value", "metric")


def terms(frame, names):
    """The columns as a matrix, with an indicator for every level of a text column."""
    parts = [frame[n].to_dummies() if frame[n].dtype == pl.String else frame[[n]] for n in names]
    return np.column_stack([np.ones(len(frame)), *(part.to_numpy() for part in parts)])


def r2(frame, names, weights=None):
    w = np.ones(len(frame)) if weights is None else frame[weights].to_numpy()
    x, y, root = terms(frame, names), frame["y"].to_numpy(), np.sqrt(w)
    errors = y - x @ np.linalg.lstsq(x * root[:, None], y * root, rcond=1e-10)[0]
    return 1 - w @ errors**2 / (w @ (y - np.average(y, weights=w)) ** 2)


def shapley(drivers, worth):
    """By the definition. `drivers` maps names to columns, and `worth` takes a list of columns."""
    k, names = len(drivers), list(drivers)
    subsets = [frozenset(s) for size in range(k + 1) for s in combinations(names, size)]
    value = {s: worth([c for name in sorted(s) for c in drivers[name]]) for s in subsets}
    return {
        name: sum(
            (value[s | {name}] - value[s]) / (k * comb(k - 1, len(s)))
            for s in subsets
            if name not in s
        )
        for name in names
    }
