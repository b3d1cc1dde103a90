"""A PCA's scores, as a formula of the row."""

from polars_ml.core.formula import Outputs, Row, dot, total
from polars_ml.core.step import Fitted
from polars_ml.steps.pca.projection import Projection


def pca_formula(fitted: Fitted, row: Row) -> Outputs:
    """The components, and the reconstruction error if the step gives it."""
    projection = Projection.of(fitted)
    # Centring first keeps a large offset from costing digits.
    scaled = [
        (x - centre) * factor
        for x, centre, factor in zip(
            row.features, projection.centre, projection.factor, strict=True
        )
    ]
    scores = [dot(scaled, weights) for weights in projection.weights]
    if len(fitted.outputs) > len(scores):
        rebuilt = [dot(scores, pattern) for pattern in projection.patterns.T]
        scores = [*scores, total((x - y) ** 2 for x, y in zip(scaled, rebuilt, strict=True))]
    return dict(zip(fitted.outputs, scores, strict=True))
