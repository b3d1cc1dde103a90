"""The nearest centroid, as a formula of the row."""

from polars_ml.core.formula import Outputs, Row, nearest
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted


def kmeans_formula(fitted: Fitted, row: Row) -> Outputs:
    """The cluster, and the distance to it if the step gives that. Ties go to the lowest number."""
    clusters = fitted.tables["cluster_summary"].get_column("cluster").to_list()
    centroids = fitted.vector("cluster_centroids", "value").reshape(len(clusters), -1)
    place, distance = nearest(row.features, centroids, Scaling.of(fitted).factor)
    if clusters != list(range(len(clusters))):
        place = place.lookup(dict(enumerate(clusters)))
    return dict(zip(fitted.outputs, (place, distance), strict=False))
