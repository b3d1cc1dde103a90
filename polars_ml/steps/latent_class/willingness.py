"""Willingness to pay: ratios of coefficients, with errors by the delta method."""

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Rewriter
from polars_ml.errors import InputError, quoted, warn
from polars_ml.steps.prepare import Clip, Impute


def willingness_to_pay(chain: Chain, price: str) -> pl.DataFrame:
    """The table of a chain that ends with a fitted LatentClass."""
    fitted = chain.steps[-1]
    coefficients = fitted.tables["class_coefficients"]
    numbers = coefficients.filter(pl.col("level").is_null())["feature"].unique(maintain_order=True)
    if not isinstance(price, str) or price not in numbers:
        raise InputError(
            f"`price` must name a numeric feature of the model, got {price!r}",
            f"those are {quoted(numbers, 30)}."
            if len(numbers)
            else "fit with the price as a number.",
        )
    coefficients, covariances = _in_original_units(chain, numbers.to_list())
    prices = coefficients.filter(feature=price).select("cluster", slope="coef", slope_se="se")
    if len(perverse := prices.filter(pl.col("slope") >= 0)["cluster"]):
        warn(
            f"class {', '.join(map(str, perverse))} does not mind a higher {price!r}, so its "
            "willingness to pay means nothing."
        )
    wtp = pl.col("wtp")
    variance = pl.col("se") ** 2 + 2 * wtp * pl.col("covariance") + (wtp * pl.col("slope_se")) ** 2
    return (
        coefficients.remove(feature=price)
        .join(prices, on="cluster", maintain_order="left")
        .join(
            covariances.filter(other=price),
            on=["cluster", "feature"],
            how="left",
            maintain_order="left",
        )
        .with_columns(wtp=-pl.col("coef") / pl.col("slope") + 0.0)
        .select("cluster", "feature", "wtp", se=variance.sqrt() / pl.col("slope").abs())
    )


def _in_original_units(chain: Chain, numbers: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The tables of coefficients and covariances, with any standardization undone."""
    *before, fitted = chain.steps
    factors = dict.fromkeys(fitted.features.names, 1.0)
    for earlier in before:
        step = earlier.step
        if isinstance(step, Rewriter) and step.RESCALES:
            for name, factor in zip(
                earlier.features.names, Scaling.of(earlier).factor, strict=True
            ):
                factors[name] = factors.get(name, 1.0) * factor
        elif isinstance(step, Impute | Clip):
            continue  # They keep the units.
        elif changed := [name for name in numbers if name in Chain([earlier]).changed]:
            warn(
                f"{type(step).__name__} has rewritten {quoted(changed)}, so willingness to pay is "
                "in the units that it gave them."
            )
    first, second = (
        pl.col(name).replace_strict(factors, return_dtype=pl.Float64)
        for name in ("feature", "other")
    )
    return (
        fitted.tables["class_coefficients"].with_columns(pl.col("coef", "se") * first),
        fitted.tables["class_covariance"].with_columns(pl.col("covariance") * first * second),
    )
