"""Principal component analysis."""

from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from polars_ml.core.hooks import UnknownOutputsError
from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.core.tables import INDEX, REAL, TEXT, Table, Tables, metrics_table, table
from polars_ml.data.blocks import refuse_infinity, scoring_rows, slices
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema
from polars_ml.errors import InputError, LimitError, TooFewRowsError
from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.components import axes_of, project, residual_squares, with_fixed_signs
from polars_ml.numerics.moments import Moments
from polars_ml.progress import track
from polars_ml.steps.prepare.standardize import Standardize
from polars_ml.threads import parallel_map

MAX_SIDE = 10_000  # The smaller of rows and features: the side of the matrix to decompose.
_WIDE_MIN_FEATURES = 256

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
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    loading=(REAL, "The weight of the feature. Each component has unit length."),
)


class _Projection(NamedTuple):
    """Scores are `axes @ ((x - centre) * factor - shift)`."""

    centre: Vector
    factor: Vector
    shift: Vector
    axes: Matrix


class _Solution(NamedTuple):
    scaling: Scaling
    axes: Matrix
    variances: Vector
    total: float


@step("PCA")
class PCA(Transformer):
    """The step of `frame.ml.pca`, which describes the options."""

    n: int | float | None = None
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    weights: str | None = None
    keep: bool = False
    reconstruction_error: bool = False
    prefix: str = ""

    TABLES: ClassVar = (FEATURE_SCALING, PCA_VARIANCE, PCA_LOADINGS)
    ROLES: ClassVar = ("weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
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
        scaling, axes, variances, total = self._solve(data)
        moments, names = data.moments(), pl.Series(data.features.names)
        components, shares = np.arange(1, len(axes) + 1), variances / total
        tables = {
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
                feature=names.gather(np.tile(np.arange(len(names)), len(axes))),
                loading=axes.ravel(),
            ),
        }
        return tables | scaling.tables(data.features)

    def _solve(self, data: Dataset) -> _Solution:
        self._check_count(data.features)
        d, wide = len(data.features.names), _is_wide(data)
        if (side := (data.n_seen or 0) if wide else d) > MAX_SIDE:
            raise LimitError(
                f"PCA takes at most {MAX_SIDE:,} rows or at most {MAX_SIDE:,} features, but the "
                f"smaller of the two is {side:,}",
                "fit on a sample of the rows, then `transform` all of them.",
            )
        data.moments(cross=not wide, whole=wide)
        moments = data.require_rows(max(2, self._count or 0), f"PCA({self.n})")
        spread = moments.complete
        scaling = Scaling.fit(data, self.standardize)
        factor = scaling.factor
        total = float(spread.variance() @ factor**2)
        if total == 0:
            raise TooFewRowsError("PCA needs a column that varies, but all are constant")
        if wide:
            variances, axes = _wide_axes(data, factor, self._count)
        else:
            variances, axes = axes_of(spread.covariance() * factor * factor[:, None], self._count)
        count = min(len(axes), moments.n_rows)
        if self._share is not None:
            count = min(count, 1 + int((variances.cumsum() / total < self._share - 1e-12).sum()))
        axes = np.ascontiguousarray(with_fixed_signs(axes[:count]))
        return _Solution(scaling, axes, variances[:count], total)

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
        scaling = Scaling.of(fitted)
        centre, factor = scaling.centre, scaling.factor
        shift = np.zeros(len(centre))
        if fitted.absorbed is not None:
            first = Scaling.of(fitted.absorbed)
            centre, factor, shift = first.centre, first.factor * factor, centre * factor
        axes = fitted.vector("pca_loadings", "loading").reshape(-1, len(centre))
        projection = _Projection(centre, factor, shift, axes)
        return lambda frame: self._scores(frame, fitted.features, projection)

    def can_absorb(self, fitted: Fitted, before: Fitted) -> bool:
        same = before.features.columns == fitted.features.columns
        return isinstance(before.step, Standardize) and same and not self.keep

    def _scores(
        self,
        frame: pl.DataFrame,
        features: Features,
        projection: _Projection,
    ) -> list[pl.Series]:
        centre, factor, shift, axes = projection
        names = list(self._schema(len(axes)))
        out = [np.empty(frame.height) for _ in names]
        rows = scoring_rows(frame.height, len(centre))
        scaled_axes, base = axes * factor, -(axes @ shift)

        def score(batch: tuple[int, ColumnViews]) -> bool:
            number, columns = batch
            parts = [column[number * rows : (number + 1) * rows] for column in out]
            project(columns, centre, scaled_axes, base, parts[: len(axes)])
            if self.reconstruction_error:
                parts[-1][:] = residual_squares(columns, *projection)
            has_gaps = not np.isfinite(parts[0]).all()
            if has_gaps:
                refuse_infinity(columns, features.names)
            return has_gaps

        batches = enumerate(map(features.read, slices(features.select(frame), rows)))
        gaps = any(list(track(parallel_map(score, batches), "PCA", -(-frame.height // rows))))
        return [pl.Series(name, x, nan_to_null=gaps) for name, x in zip(names, out, strict=True)]

    def headline(self, fitted: Fitted) -> str:
        shares = fitted.vector("pca_variance", "share")
        subject = (
            "1 component explains" if len(shares) == 1 else f"{len(shares)} components explain"
        )
        return f"{subject} {shares.sum():.1%} of the variance"


def _is_wide(data: Dataset) -> bool:
    n, d = data.n_seen, len(data.features.names)
    return n is not None and d > max(n, _WIDE_MIN_FEATURES)


def _wide_axes(data: Dataset, factor: Vector, count: int | None) -> tuple[Vector, Matrix]:
    from polars_ml.numerics.wide import wide_axes

    (columns, weights), moments = data.whole, data.moments()
    root = np.sqrt(moments.complete_weights(columns, weights) / (moments.n_rows - 1))
    return wide_axes(columns, moments.complete.mean, factor, root, count)
