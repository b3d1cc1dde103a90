"""What a model keeps of its training rows, so that `drift` can compare new ones with them."""

import polars as pl

from polars_ml.core.tables import Table
from polars_ml.data.dataset import Dataset

BASELINE_TABLES: tuple[Table, ...] = ()


def baseline_tables(data: Dataset) -> dict[str, pl.DataFrame]:
    """The tables that describe `data.own_inputs`, from `data.sample_inputs()`."""
    return {}
