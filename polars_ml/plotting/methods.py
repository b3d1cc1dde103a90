"""`model.plot`: every chart's options, and the step that it needs."""

from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from polars_ml.core.step import Fitted
from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError, MissingExtraError
from polars_ml.plotting.sampling import Frame
from polars_ml.plotting.stage import Stage

if TYPE_CHECKING:
    from polars_ml.plotting.charts import Chart, Layers, Panels

MAX_POINTS = 5000
TOP = 30

# The table that each chart reads.
_READS = {
    "clusters": "cluster_centroids",
    "profiles": "cluster_centroids",
    "elbow": "k_selection",
    "silhouette": "cluster_centroids",
    "convergence": "kmeans_steps",
    "animate": "kmeans_steps",
    "scree": "pca_variance",
    "loadings": "pca_variance",
    "biplot": "pca_variance",
    "drivers": "driver_rankings",
    "driver_table": "driver_rankings",
    "importance_performance": "driver_rankings",
    "boundary": "knn_target",
    "k_scores": "knn_selection",
    "coefficients": "class_coefficients",
    "class_scores": "class_selection",
}
# A step that fills each of them.
_NEEDS = {
    "cluster_centroids": "pml.KMeans(3)",
    "kmeans_steps": "pml.KMeans(3, history=True)",
    "k_selection": "pml.ChooseK(range(2, 9))",
    "pca_variance": "pml.PCA(2)",
    "driver_rankings": 'pml.KeyDrivers("target")',
    "knn_target": 'pml.KNN("target", 5)',
    "knn_selection": 'pml.KNN("target", [1, 5, 15])',
    "class_coefficients": 'pml.LatentClass("chosen", 3)',
    "class_selection": 'pml.LatentClass("chosen", [1, 2, 3])',
}


class _Model(Protocol):
    @property
    def steps(self) -> Sequence[Fitted]: ...


class Plots:
    """A model's charts. Each is an Altair chart: restyle it, or `save` it as PNG, SVG or HTML.

    A chart that takes a `frame` wants it as `transform` does, eager or lazy. It draws a seeded
    sample of at most `max_points` rows in which small clusters keep a place, and says so. `top`
    bounds the features, drivers or components shown. If several steps could give a chart, the
    last does.
    """

    def __init__(self, model: _Model) -> None:
        self._steps = tuple(model.steps)

    @property
    def available(self) -> list[str]:
        """The names of the charts that this model has the tables for.

        Examples
        --------
        >>> pl.DataFrame({"a": [1, 2, 4], "b": [2, 1, 5]}).ml.fit(pml.PCA(2)).plot.available
        ['scree', 'loadings', 'biplot']
        """
        return [chart for chart, table in _READS.items() if self._find(table)]

    def __repr__(self) -> str:
        return f"Plots({', '.join(self.available)})"

    def clusters(
        self,
        frame: Frame,
        x: str | None = None,
        y: str | None = None,
        *,
        max_points: int = MAX_POINTS,
    ) -> "Layers":
        """The rows and centroids of a KMeans, coloured by cluster.

        The axes are the two features, in their original units, or else the first two principal
        components. `x` and `y` choose two features instead.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [1, 2, 8, 9], "visits": [1, 2, 7, 9]})
        >>> frame.ml.fit(pml.KMeans(2)).plot.clusters(frame).title.text
        'Clusters and their centroids'
        """
        stage = self._stage("clusters")
        from polars_ml.plotting.clusters import clusters

        return clusters(stage, frame, x, y, max_points)

    def profiles(self, *, top: int = TOP) -> "Layers":
        """A heat map of each cluster's means, shaded by how far they are from the overall mean."""
        stage = self._stage("profiles")
        from polars_ml.plotting.clusters import profiles

        return profiles(stage, whole_number("top", top))

    def elbow(self) -> "Panels":
        """The inertia and mean silhouette of a ChooseK, side by side."""
        stage = self._stage("elbow")
        from polars_ml.plotting.selection import elbow

        return elbow(stage)

    def silhouette(self, frame: Frame, *, max_points: int = MAX_POINTS) -> "Layers":
        """The rows' silhouettes by cluster: exact up to `max_points` rows, then estimated."""
        stage = self._stage("silhouette")
        from polars_ml.plotting.silhouette import silhouette

        return silhouette(stage, frame, max_points)

    def convergence(self, frame: Frame, *, max_panels: int = 9, max_points: int = 1000) -> "Panels":
        """One panel per iteration of a KMeans with `history=True`, with the centroids' paths.

        A longer history is thinned to `max_panels`, keeping its start and its end.
        """
        stage = self._stage("convergence")
        from polars_ml.plotting.convergence import convergence

        return convergence(stage, frame, whole_number("max_panels", max_panels, 2), max_points)

    def animate(
        self,
        frame: Frame,
        path: str | PathLike[str],
        *,
        seconds: float = 0.7,
        max_frames: int = 30,
        max_points: int = 2000,
    ) -> Path:
        """Write `convergence` as a GIF, `seconds` to an iteration, and return its path."""
        stage = self._stage("animate")
        _require("vl_convert", "PIL")
        from polars_ml.plotting.convergence import animate

        if not (isinstance(seconds, int | float) and 0.02 <= seconds <= 60):
            raise InputError(f"`seconds` must be between 0.02 and 60, got {seconds!r}")
        max_frames = whole_number("max_frames", max_frames, 2)
        return animate(stage, frame, path, seconds, max_frames, max_points)

    def scree(self, *, top: int = TOP) -> "Layers":
        """Each principal component's share of the variance, and the cumulative share."""
        stage = self._stage("scree")
        from polars_ml.plotting.components import scree

        return scree(stage, whole_number("top", top))

    def loadings(self, *, top: int = TOP, n_components: int = 10) -> "Layers":
        """A heat map of the features' loadings on the first principal components."""
        stage = self._stage("loadings")
        from polars_ml.plotting.components import loadings

        return loadings(stage, whole_number("top", top), whole_number("n_components", n_components))

    def biplot(
        self,
        frame: Frame,
        components: Sequence[int] = (1, 2),
        *,
        top: int = 10,
        max_points: int = MAX_POINTS,
    ) -> "Layers":
        """Rows on two principal components, with arrows for the `top` features' loadings.

        The rows are coloured by cluster if a KMeans follows the PCA.
        """
        stage, clustering = self._stage("biplot"), self._find("cluster_centroids")
        from polars_ml.plotting.components import biplot

        if clustering and len(clustering.before) < len(stage.before):
            clustering = None
        return biplot(stage, clustering, frame, components, whole_number("top", top), max_points)

    def drivers(
        self, method: str | None = None, *, segment: object = None, top: int = TOP
    ) -> "Chart":
        """Drivers as ranked bars, coloured by direction, with any bootstrap intervals.

        Parameters
        ----------
        method
            Whose shares to draw. The default is the method that ranks.
        segment
            One value of `by`, or a list. By default each segment has a panel, up to twelve.
        """
        stage = self._stage("drivers")
        from polars_ml.plotting.drivers import bars

        return bars(stage, method, segment, whole_number("top", top))

    def driver_table(self, *, segment: object = None, top: int = TOP) -> "Chart":
        """Drivers by methods as a shaded table of percentages, one for each segment."""
        stage = self._stage("driver_table")
        from polars_ml.plotting.drivers import table

        return table(stage, segment, whole_number("top", top))

    def importance_performance(
        self, method: str | None = None, *, segment: object = None, top: int = TOP
    ) -> "Chart":
        """The quadrant map of each driver's share against its mean. Options are as in `drivers`.

        The means compare only if the drivers share a scale, as ratings from 1 to 5 do.
        """
        stage = self._stage("importance_performance")
        from polars_ml.plotting.quadrants import importance_performance

        return importance_performance(stage, method, segment, whole_number("top", top))

    def boundary(
        self,
        frame: Frame,
        x: str | None = None,
        y: str | None = None,
        *,
        max_points: int = MAX_POINTS,
    ) -> "Layers":
        """The regions that a KNN predicts, under the rows. The axes are as in `clusters`.

        With more than two features this is a slice through their means, so a row may be
        predicted otherwise than the region that it is drawn on.
        """
        stage = self._stage("boundary")
        from polars_ml.plotting.boundary import boundary

        return boundary(stage, frame, x, y, max_points)

    def k_scores(self) -> "Layers":
        """The leave-one-out score of each `k` that a KNN was given."""
        stage = self._stage("k_scores")
        from polars_ml.plotting.selection import k_scores

        return k_scores(stage)

    def coefficients(self, *, top: int = TOP) -> "Panels":
        """Each latent class's coefficients, with 95% intervals."""
        stage = self._stage("coefficients")
        from polars_ml.plotting.coefficients import coefficients

        return coefficients(stage, whole_number("top", top))

    def class_scores(self) -> "Layers":
        """The BIC of each number of classes that a LatentClass was given."""
        stage = self._stage("class_scores")
        from polars_ml.plotting.selection import class_scores

        return class_scores(stage)

    def _find(self, table: str) -> Stage | None:
        for place, fitted in reversed(list(enumerate(self._steps))):
            if table in fitted.tables and fitted.tables[table].height:
                return Stage(self._steps[:place], fitted)
        return None

    def _stage(self, chart: str) -> Stage:
        """The last step that can give this chart, once Altair is known to be there."""
        _require("altair")
        table = _READS[chart]
        if (stage := self._find(table)) is None:
            steps = ", ".join(
                fitted.step.describe(skip=("columns", "init")) for fitted in self._steps
            )
            raise InputError(
                f"`plot.{chart}` draws the table {table!r}, which this model lacks. "
                f"Its steps are {steps}",
                f"fit a step that fills it, as in `frame.ml.fit({_NEEDS[table]})`.",
            )
        return stage


def _require(*modules: str) -> None:
    for name in modules:
        try:
            import_module(name)
        except ImportError as error:
            raise MissingExtraError("`model.plot`", "plot") from error
