"""Label a frame's rows with their nearest centres, reading its columns where they lie."""

import numpy as np
import polars as pl

from polars_ml.data.blocks import refuse_infinity, slices
from polars_ml.data.features import Features
from polars_ml.data.in_place import read_in_place
from polars_ml.numerics.arrays import Indices
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.kmeans.kernels.assign import Labeller
from polars_ml.steps.kmeans.kernels.rows import Span

_BATCH_VALUES = 1 << 23  # Columns that must be converted are, so many values at a time.


def label_frame(
    frame: pl.DataFrame,
    features: Features,
    labeller: Labeller,
    numbers: Indices,
    *,
    distance: bool,
) -> list[pl.Series]:
    """Each row's cluster number, and if wanted its distance. They are null if it misses a value."""
    centres = labeller.centres
    labels = np.empty(frame.height, np.int32)
    distances = np.empty(frame.height if distance else 0)
    size = max(_BATCH_VALUES // centres.shape[1], 1024)

    def label(task: tuple[int, Span]) -> None:
        offset, span = task
        own = slice(offset + span.start, offset + span.start + span.n)
        found = labels[own] = span.label(labeller)[0]
        if found.min() < 0:
            refuse_infinity(span.take(np.flatnonzero(found < 0)), features.names)
        if distance:
            squares = span.squares(found.clip(0), centres, labeller.factor)
            np.sqrt(squares, out=distances[own])

    for number, batch in enumerate(slices(frame, size) if frame.height else ()):
        spans = Span.of(read_in_place(batch, features)).split(len(centres))
        tracked_share_out(label, [(number * size, span) for span in spans], "KMeans")
    is_missing = pl.Series(labels < 0) if labels.min(initial=0) < 0 else None
    if numbers[-1] != len(numbers) - 1:
        labels = numbers.astype(np.int32)[labels]
    columns = [pl.Series(labels), pl.Series(distances)] if distance else [pl.Series(labels)]
    return columns if is_missing is None else [each.set(is_missing, None) for each in columns]
