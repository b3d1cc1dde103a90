"""Synthetic inputs, clean and awkward."""

import numpy as np
import polars as pl


def frame_of(columns):
    """A frame from a (d, n) array, each column in memory of its own, as after reading a file."""
    return pl.DataFrame({f"x{j}": column.copy() for j, column in enumerate(columns)})


def blobs(n, d, k, seed=0, spread=3.0):
    """k overlapping Gaussian clusters of unequal size."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(scale=spread, size=(d, k))
    labels = rng.choice(k, size=n, p=rng.dirichlet(np.full(k, 5.0)))
    return frame_of(centres[:, labels] + rng.normal(size=(d, n)))


def factors(n, d, seed=0):
    """Five latent factors plus noise."""
    rng = np.random.default_rng(seed)
    return frame_of(rng.normal(size=(d, 5)) @ rng.normal(size=(5, n)) + rng.normal(size=(d, n)))


def _with_nulls(frame):
    rng = np.random.default_rng(1)
    return frame.select(pl.when(pl.Series(rng.random(len(s)) > 0.05)).then(s) for s in frame)


# Ways to make a clean frame awkward.
AWKWARD = {
    "1,000 chunks": lambda frame: pl.concat(
        [part.rechunk() for part in frame.iter_slices(max(1, len(frame) // 1000))], rechunk=False
    ),
    "5% nulls": _with_nulls,
    "Float32": lambda frame: frame.cast(pl.Float32),
    "Int8 and Boolean": lambda frame: frame.select(
        (s > 0) if j % 2 else s.clip(-5, 5).cast(pl.Int8) for j, s in enumerate(frame)
    ),
    "heavy duplicates": lambda frame: frame[
        np.random.default_rng(1).integers(500, size=len(frame))
    ],
    "no structure": lambda frame: frame_of(np.random.default_rng(1).random(frame.shape[::-1])),
    "skewed and sorted": lambda frame: frame.select((pl.all() / pl.all().std()).exp()).sort(
        frame.columns[0]
    ),
}


def label(n, d):
    """A size as text, such as 5M×10."""
    short = [
        f"{v // 10**6}M" if v >= 10**6 else f"{v // 1000}k" if v >= 1000 else v for v in (n, d)
    ]
    return f"{short[0]}×{short[1]}"
