"""`expr.ml`: the verbs inside expressions."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import polars as pl

from polars_ml.config import Carried
from polars_ml.core.step import Transformer
from polars_ml.data.features import Features
from polars_ml.data.levels import MAX_LEVELS
from polars_ml.data.schema import is_number
from polars_ml.model import Model
from polars_ml.namespace.grouped import GroupFit
from polars_ml.namespace.zscore import z_score
from polars_ml.steps.kmeans.kernels.effort import Effort
from polars_ml.steps.kmeans.step import Init, KMeans
from polars_ml.steps.pca.step import PCA
from polars_ml.steps.prepare import Clip, Encode, Impute, Log, Normalize, Recode, Standardize
from polars_ml.steps.prepare.impute import Method
from polars_ml.steps.prepare.normalize import Target
from polars_ml.steps.prepare.recode import Missing, Scale

Native: TypeAlias = Callable[[pl.Expr, pl.DataType], pl.Expr]


class ExprNamespace:
    """The verbs of a numeric, struct or Array expression.

    Each is fitted to the whole column, or to each group under `.over()` and in `.agg()`, and
    gives what the frame verb gives on those rows. A group too small to fit gets nulls, with one
    warning. `weights` names a field of the struct.
    """

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def standardize(self, *, ddof: int = 1, weights: str | None = None) -> pl.Expr:
        """Z-scores, with the input's name and shape. A numeric column's are native Polars.

        Examples
        --------
        >>> frame = pl.DataFrame({"shop": ["a", "a", "a", "b"], "spend": [1, 2, 3, 50]})
        >>> frame.select(pl.col("spend").ml.standardize().over("shop"))["spend"].to_list()
        [-1.0, 0.0, 1.0, 0.0]
        """
        native = partial(z_score, ddof=ddof) if weights is None else None
        return self._fit(Standardize(ddof=ddof, weights=weights), native=native)

    def recode(self, *, scale: Scale | None = None, missing: Missing = ()) -> pl.Expr:
        """Numbers for labels, and nulls for `missing`, with the input's name and shape."""
        return self._fit(Recode(scale=scale, missing=missing))

    def impute(self, *, method: Method = "median", weights: str | None = None) -> pl.Expr:
        """The input with its gaps filled.

        Examples
        --------
        >>> frame = pl.DataFrame({"shop": ["a", "a", "b", "b"], "spend": [1, None, 50, None]})
        >>> frame.select(pl.col("spend").ml.impute().over("shop"))["spend"].to_list()
        [1.0, 1.0, 50.0, 50.0]
        """
        return self._fit(Impute(method=method, weights=weights))

    def clip(self, *, quantiles: Sequence[float] = (0.01, 0.99)) -> pl.Expr:
        """The input, limited to two of its quantiles."""
        return self._fit(Clip(quantiles=quantiles))

    def log(self) -> pl.Expr:
        """sign(x) · ln(1 + |x|), with the input's name and shape."""
        return self._fit(Log())

    def encode(self, *, max_levels: int = MAX_LEVELS) -> pl.Expr:
        """A struct of one-hot fields `column=level`, for an Enum or a struct of them."""
        return self._fit(Encode(max_levels=max_levels), packed=True)

    def normalize(self, *, to: Target = "unit") -> pl.Expr:
        """A struct or Array with each row at length 1, or with `to="centered"` at mean 0."""
        return self._fit(Normalize(to=to))

    def pca(
        self,
        n: int | None = None,
        *,
        standardize: bool = False,
        rotate: Literal["varimax"] | None = None,
        weights: str | None = None,
        reconstruction_error: bool = False,
    ) -> pl.Expr:
        """A struct named `pca`, with the fields `pc1`, `pc2`… `n` is a count, or None for all.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 3, 6], "y": [0, 4, 8]})
        >>> frame.select(pl.struct("x", "y").ml.pca(1)).unnest("pca")["pc1"].round(9).to_list()
        [-5.0, 0.0, 5.0]
        """
        step = PCA(
            n,
            standardize=standardize,
            rotate=rotate,
            weights=weights,
            reconstruction_error=reconstruction_error,
        )
        step.expected_outputs(Features((), {}), {})  # A share is refused at once.
        return self._fit(step, packed=True).alias("pca")

    def kmeans(
        self,
        k: int,
        *,
        standardize: bool = False,
        weights: str | None = None,
        distance: bool = False,
        effort: Effort = "normal",
        init: Init = "k-means++",
        n_init: int | None = None,
        max_iter: int = KMeans.max_iter,
        tol: float | None = None,
        match: Model | None = None,
        seed: int = 0,
    ) -> pl.Expr:
        """Each row's cluster, named `cluster`. The options are those of the frame verb.

        With `distance`, it is a struct of `cluster` and `cluster_distance`.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [90, 1, 2, 3]})
        >>> frame.select(pl.col("spend").ml.kmeans(2))["cluster"].to_list()
        [1, 0, 0, 0]
        """
        step = KMeans(
            k,
            standardize=standardize,
            weights=weights,
            distance=distance,
            effort=effort,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            match=match,
            seed=seed,
        )
        return self._fit(step, packed=distance).alias("cluster")

    def _fit(
        self, step: Transformer, *, packed: bool | None = None, native: Native | None = None
    ) -> pl.Expr:
        """The step's outputs, as a struct if `packed`. By default they have the input's shape.

        `native` stands in for the step on a column of plain numbers.
        """
        # Made now, since Polars may call `build` later and on another thread.
        with_settings = Carried[..., pl.Series](operator.call)

        def build(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            if native is not None and (is_number(dtype) or dtype == pl.Duration):
                return native(expr, dtype)
            name = expr.meta.output_name(raise_if_undetermined=False) or ""
            is_packed = isinstance(dtype, pl.Struct) if packed is None else packed
            fit = GroupFit(step, name, dtype, packed=is_packed, in_place=packed is None)
            # With each group as one list, Polars calls into Python once for many groups.
            lists = expr.implode().map_batches(
                partial(with_settings, fit), pl.List(fit.dtype), is_elementwise=True
            )
            return lists.explode(empty_as_null=False)

        return self._expr.pipe_with_dtype(build)
