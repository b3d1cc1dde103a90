"""Principal component analysis."""

from dataclasses import KW_ONLY
from functools import partial
from numbers import Integral, Real
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from polars_ml.core.formula import FormulaStep, Outputs, Row
from polars_ml.core.hooks import UnknownOutputsError
from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import INDEX, REAL, TEXT, Table, Tables, metrics_table, table
from polars_ml.data.arguments import one_of
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, LimitError, TooFewRowsError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.components import axes_of, signs_of
from polars_ml.numerics.moments import Moments, reciprocal
from polars_ml.numerics.single import measure_single, single_axes
from polars_ml.numerics.wide import wide_axes
from polars_ml.plotting.plane import component_title
from polars_ml.steps.pca import charts
from polars_ml.steps.pca.formula import pca_formula
from polars_ml.steps.pca.projection import Projection
from polars_ml.steps.pca.varimax import PrincipalAxes, varimax
from polars_ml.steps.prepare.standardize import Standardize

MAX_SIDE = 10_000  # The smaller of rows and features: the side of the matrix to decompose.
_WIDE_MIN_FEATURES = 256
_SINGLE_MIN_FEATURES = 128
_SINGLE_MIN_VALUES = 1 << 21

PCA_VARIANCE = Table(
    "pca_variance",
    "One row per principal component.",
    component=(INDEX, "The component, numbered from 1."),
    variance=(REAL, "The variance of its scores."),
    share=(REAL, "Its fraction of the total variance."),
    cumulative_share=(REAL, "The fraction of this and all earlier components."),
)
PCA_LOADINGS = Table(
    "pca_loadings",
    "One row per principal component and feature.",
    component=(INDEX, "The component, numbered from 1."),
    feature=(TEXT, "A column, an element as in embedding[3], or a level as in country=UK."),
    loading=(REAL, "The feature's weight in the score. Unrotated, a component has unit length."),
    correlation=(REAL, "Between the feature and the score: what SPSS and psych call a loading."),
)


@step("PCA")
class PCA(FormulaStep):
    """The step of `frame.ml.pca`, which describes the options."""

    n: int | float | None = None
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    rotate: Literal["varimax"] | None = None
    weights: str | None = None
    keep: bool = False
    reconstruction_error: bool = False
    prefix: str = ""

    TABLES: ClassVar = (FEATURE_SCALING, PCA_VARIANCE, PCA_LOADINGS)
    ROLES: ClassVar = ("weights",)
    CHARTS: ClassVar = charts.CHARTS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rotate is not None:
            one_of("rotate", self.rotate, ["varimax"])
        n: object = self.n
        is_count = isinstance(n, Integral) and not isinstance(n, bool) and int(n) >= 1
        if not (n is None or is_count or (isinstance(n, Real) and 0 < float(n) < 1)):
            raise InputError(
                f"`n` must be a count of components, a share between 0 and 1, or None; got {n!r}"
            )

    @property
    def _share(self) -> float | None:
        return self.n if self.n is not None and self.n < 1 else None

    @property
    def _count(self) -> int | None:
        return int(self.n) if self.n is not None and self.n >= 1 else None

    def learn(self, data: Dataset) -> Tables:
        solved = self._solve_in_float32(data)
        moments = self._measure(data)
        scaling = Scaling.fit(data, self.standardize)
        std = moments.complete.std() * scaling.factor
        total = float(std @ std)
        if total == 0:
            raise TooFewRowsError("PCA needs a column that varies, but all are constant")
        found = self._components(data, scaling.factor, std, solved)
        variances, weights, correlations = found if self.rotate is None else varimax(found, std)

        names = pl.Series(data.features.names)
        components = np.arange(1, len(weights) + 1)
        shares = variances / total
        return {
            "model_metrics": metrics_table(
                moments.n_rows, moments.n_seen, total_variance=total, explained_share=shares.sum()
            ),
            "pca_variance": table(
                PCA_VARIANCE,
                component=components,
                variance=variances,
                share=shares,
                cumulative_share=np.minimum(shares.cumsum(), 1.0),
            ),
            "pca_loadings": table(
                PCA_LOADINGS,
                component=components.repeat(len(names)),
                feature=names.gather(np.tile(np.arange(len(names)), len(weights))),
                loading=weights.ravel(),
                correlation=np.where(std > 0, correlations.clip(-1.0, 1.0), np.nan).ravel(),
            ),
            **scaling.tables(data.features),
        }

    def _measure(self, data: Dataset) -> Moments:
        """The moments, with cross-products unless the data is wider than it is long."""
        self._check_count(data.features)
        wide = _is_wide(data)
        side = (data.n_seen or 0) if wide else len(data.features.names)
        if side > MAX_SIDE:
            raise LimitError(
                f"PCA takes at most {MAX_SIDE:,} rows or at most {MAX_SIDE:,} features, but the "
                f"smaller of the two is {side:,}",
                "fit on a sample of the rows, then `transform` all of them.",
            )
        data.moments(cross=not wide, whole=wide)
        return data.require_rows(max(2, self._count or 0), f"PCA({self.n})")

    def _solve_in_float32(self, data: Dataset) -> tuple[Vector, Matrix] | None:
        """A few axes of one large Float32 embedding in memory, if float32 resolves them."""
        first, *others = data.features.columns
        count = self._count or 0
        n = data.n_seen or 0
        d = len(data.features.names)
        is_lone = not others and getattr(data.schema[first], "inner", None) == pl.Float32
        is_large = _SINGLE_MIN_FEATURES <= d <= min(n, MAX_SIDE) and n * d >= _SINGLE_MIN_VALUES
        if not (is_lone and is_large and 0 < count <= d // 2) or self.weights or data.known:
            return None
        moments = measure_single(np.asarray(data.features.read_as_stored(data.frame())).T)
        if moments is None:
            return None
        covariance = moments.complete.covariance()
        if self.standardize:
            factor = reciprocal(moments.complete.std())
            covariance *= factor * factor[:, None]
        if solved := single_axes(covariance, count):
            data.accept(moments)
        return solved

    def _components(
        self, data: Dataset, factor: Vector, std: Vector, solved: tuple[Vector, Matrix] | None
    ) -> PrincipalAxes:
        """The components to keep, of features that `factor` scales to this spread."""
        moments = data.moments()
        if solved:
            variances, axes = solved
            covariances = axes * variances[:, None]
        elif _is_wide(data):
            columns, weights = data.whole
            root = np.sqrt(moments.complete_weights(columns, weights) / (moments.n_rows - 1))
            variances, axes = wide_axes(columns, moments.complete.mean, factor, root, self._count)
            covariances = axes * variances[:, None]
        else:
            covariance = moments.complete.covariance() * factor * factor[:, None]
            variances, axes = axes_of(covariance, self._count)
            # This equals the axes times the variances, but keeps its digits for a tiny feature.
            covariances = axes @ covariance
        count = min(len(axes), moments.n_rows)
        if self._share is not None:
            reached = variances.cumsum() / (std @ std)
            count = min(count, 1 + int((reached < self._share - 1e-12).sum()))
        signs = signs_of(axes)[:, None]
        correlations = covariances * signs * reciprocal(np.sqrt(variances)[:, None] * std)
        return PrincipalAxes(variances[:count], (axes * signs + 0.0)[:count], correlations[:count])

    def cannot_stream(self, features: Features) -> str | None:
        if len(features.names) <= MAX_SIDE:
            return None
        return f"with more than {MAX_SIDE:,} features it works from the products between rows"

    def needs_cross(self, features: Features) -> bool:
        return len(features.names) <= MAX_SIDE

    def choose(self, columns: list[str], schema: Schema) -> Features:
        features = Features.of(columns, schema)
        self._check_count(features)
        return features

    def _check_count(self, features: Features) -> None:
        d = len(features.names)
        if features.are_counted and 0 < d < (self._count or 0):
            raise InputError(
                f"`n` asks for {self.n} components, but there are only {d} features",
                f"pass at most {d}, or None for all.",
            )

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        if self._share is not None or not (self._count or features.are_counted):
            cause = f"a share ({self.n})" if self._share else "`n=None` on categories or Lists"
            raise UnknownOutputsError(
                f"a lazy verb or an expression must know its columns, which {cause} leaves to "
                "the data",
                f"pass a count, or use `frame.ml.fit(pml.PCA({self.n})).transform(frame)`.",
            )
        return self._schema(self._count or len(features.names))

    def outputs(self, fitted: Fitted) -> Schema:
        return self._schema(fitted.tables["pca_variance"].height)

    def _schema(self, count: int) -> Schema:
        names = [f"pc{component}" for component in range(1, count + 1)]
        names += ["reconstruction_error"] * self.reconstruction_error
        return {self.prefix + name: REAL for name in names}

    def as_expected(self, expected: Schema, columns: list[pl.Series]) -> list[pl.Series]:
        if len(columns) < len(expected):
            raise TooFewRowsError(
                "there are too few rows for a component per feature, which the query expects",
                f"ask for at most {len(columns) - self.reconstruction_error}.",
            )
        return columns

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        return moments.uncorrelated(fitted.vector("pca_variance", "variance"))

    def consumes(self, features: Features) -> tuple[str, ...]:
        return () if self.keep else features.columns

    def passes_on(
        self, features: Features, outputs: Schema, inherited: list[str] | None
    ) -> list[str]:
        return list(outputs)[: len(outputs) - self.reconstruction_error]

    def applier(self, fitted: Fitted) -> Applier:
        return partial(Projection.of(fitted).columns, names=list(fitted.outputs))

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        return pca_formula(fitted, row)

    def can_absorb(self, fitted: Fitted, before: Fitted) -> bool:
        same = before.features.columns == fitted.features.columns
        return isinstance(before.step, Standardize) and same and not self.keep

    def output_titles(self, fitted: Fitted) -> dict[str, str]:
        shares = zip(fitted.outputs, fitted.tables["pca_variance"]["share"], strict=False)
        return {name: component_title(name, share) for name, share in shares}

    def headline(self, fitted: Fitted) -> str:
        shares = fitted.vector("pca_variance", "share")
        kind = "component" if self.rotate is None else "rotated component"
        subject = f"1 {kind} explains" if len(shares) == 1 else f"{len(shares)} {kind}s explain"
        return f"{subject} {shares.sum():.1%} of the variance"


def _is_wide(data: Dataset) -> bool:
    n = data.n_seen
    return n is not None and len(data.features.names) > max(n, _WIDE_MIN_FEATURES)
