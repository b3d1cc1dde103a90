"""The charts of k-means, beyond those that every clustering has."""

from polars_ml.steps.kmeans.charts.history import animate, convergence
from polars_ml.steps.kmeans.charts.selection import elbow

CHARTS = (convergence, animate)
CHOOSE_K_CHARTS = (elbow,)
