"""A raw customer table from the reference orders, and the model that a data engineer would fit."""

import polars as pl

import polars_ml as pml
from tests import reference


def customers():
    """Recency is a Duration, spend is skewed and can be negative, and `refund` has gaps."""
    orders = pl.read_parquet(reference.path("retail_orders.parquet"))
    return orders.group_by("customer_id", maintain_order=True).agg(
        recency=orders["ordered_at"].max() - pl.col("ordered_at").max(),
        orders=pl.len(),
        spend=pl.col("amount").sum(),
        refund=-pl.col("amount").filter(pl.col("amount") < 0).mean(),
        country=pl.col("country").first(),
    )


def arrivals():
    """The same, with a new country, a missing one and a missing spend."""
    frame = customers()
    frame[0, "country"] = "Atlantis"
    frame[1, "country"] = None
    frame[2, "spend"] = None
    return frame


def steps():
    return [
        pml.Impute(),
        pml.Clip("refund"),
        pml.Log(["orders", "spend", "refund"]),
        pml.Encode("country", max_levels=8),
        pml.Standardize(),
        pml.KMeans(4, distance=True),
    ]
