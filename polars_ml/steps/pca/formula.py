"""A PCA's scores, as a formula of the row."""

from polars_ml.core.formula import Outputs, Row, dot, total
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted


def pca_formula(fitted: Fitted, row: Row) -> Outputs:
    """The components, and the reconstruction error if the step gives it."""
    scaling = Scaling.of(fitted)
    axes = fitted.vector("pca_loadings", "loading").reshape(-1, len(row.features))
    # Centring first keeps a large offset from costing digits.
    each = zip(row.features, scaling.centre, scaling.factor, strict=True)
    scaled = [(x - centre) * factor for x, centre, factor in each]
    scores = [dot(scaled, axis) for axis in axes]
    if len(fitted.outputs) > len(scores):
        rebuilt = [dot(scores, loadings) for loadings in axes.T]
        scores = [*scores, total((x - y) ** 2 for x, y in zip(scaled, rebuilt, strict=True))]
    return dict(zip(fitted.outputs, scores, strict=True))
