"""Synthetic choices, and a likelihood written apart from the library's."""

import numpy as np
import polars as pl

import polars_ml as pml

TASTES = np.array([[-1.5, 1.0], [1.0, -0.5]])
OUTPUTS = ["cluster", "cluster_probability", "choice_probability"]


def synthetic(persons=150, occasions=6, sizes=(2, 3, 5), seed=0):
    """Choices of two classes, with shares 0.7 and 0.3, from sets of mixed sizes."""
    rng = np.random.default_rng(seed)
    occasion = np.arange(persons * occasions).repeat(rng.choice(sizes, persons * occasions))
    person, x = occasion // occasions, rng.normal(size=(len(occasion), 2))
    tastes = TASTES[(person % 10 >= 7).astype(int)]
    utility = pl.lit(pl.Series((x * tastes).sum(axis=1) + rng.gumbel(size=len(x))))
    frame = pl.DataFrame({"person": person, "occasion": occasion, "a": x[:, 0], "b": x[:, 1]})
    best = pl.col("chosen").max().over("occasion")
    return frame.with_columns(chosen=utility).with_columns(pl.col("chosen") == best)


def fit(frame, n_classes=2, **options):
    return frame.ml.fit(pml.LatentClass("chosen", n_classes, **{"person": "person", **options}))


def metrics(model):
    return dict(model.tables["model_metrics"].select("metric", "value").rows())


def by_class(model, column):
    n_classes = len(model.tables["cluster_summary"])
    return model.tables["class_coefficients"][column].to_numpy().reshape(n_classes, -1)


def row_logs(frame, coefficients):
    """Log choice probabilities (rows, classes) of a frame sorted by occasion."""
    _, starts, sizes = np.unique(frame["occasion"], return_index=True, return_counts=True)
    utilities = frame["a", "b"].to_numpy() @ coefficients.T
    return utilities - np.logaddexp.reduceat(utilities, starts).repeat(sizes, axis=0)


def joint_logs(frame, coefficients, shares):
    chosen, logs = frame["chosen"].to_numpy(), row_logs(frame, coefficients)
    joint = np.tile(np.log(shares), (frame["person"].max() + 1, 1))
    np.add.at(joint, frame["person"].to_numpy()[chosen], logs[chosen])
    return joint
