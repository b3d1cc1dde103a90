"""A sample of the rows that a clusterer can use."""

from polars_ml.data.blocks import Block, read_weights, to_block
from polars_ml.data.dataset import Dataset


def usable_sample(data: Dataset, size: int, seed: int) -> Block:
    """About so many complete rows with their weights as given; all of them, if there are fewer."""
    moments = data.moments()
    rows = data.sample_frame(size * moments.n_seen // moments.n_rows, seed)
    features = data.features
    return to_block(features.read(rows), features.names, read_weights(rows, data.weights))
