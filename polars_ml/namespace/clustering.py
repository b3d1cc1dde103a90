"""Verbs that find clusters."""

from collections.abc import Iterable

from polars_ml.data.choice import Columns
from polars_ml.model import FrameT, Model
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.kmeans.choose_k import ChooseK
from polars_ml.steps.kmeans.step import Init, KMeans


class ClusteringVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""

    def kmeans(
        self,
        k: int,
        columns: Columns | None = None,
        *,
        standardize: bool = False,
        weights: str | None = None,
        distance: bool = False,
        init: Init = "k-means++",
        n_init: int = 10,
        max_iter: int = 300,
        tol: float | None = None,
        match: Model | None = None,
        history: bool = False,
        seed: int = 0,
        prefix: str = "",
    ) -> FrameT:
        """Add `cluster`, the number of each row's nearest of k centres, as Int32.

        Clusters are numbered from 0, the largest first. A row that is equally near to two
        centres goes to the lower number, and a row with a missing value gets null.

        Parameters
        ----------
        standardize
            Measure distances in z-scores, so that every column has equal say.
        distance
            Add `cluster_distance`, the Euclidean distance to the centre: an outlier score.
        init
            How restarts begin: `"k-means++"` or `"random"`. A k × d array, in the columns' own
            units, gives one plain run of Lloyd's algorithm from there, numbered as given.
        n_init
            The number of restarts. A local search then improves on them.
        max_iter
            The most iterations in a run. Stopping there without converging gives a warning.
        tol
            Stop once moving the centres saves less than this share of the inertia. The default
            is 0 up to 20,000 rows, 1e-6 above, and 1e-4 when streaming.
        match
            An earlier model whose cluster numbers to keep, for the clusters most like its own.
        history
            Fill the `kmeans_steps` table. Only a model from `fit` has tables.
        prefix
            Put in front of the new columns' names.

        Examples
        --------
        >>> pl.DataFrame({"spend": [30, 0, 1, 2, None, 10, 11]}).ml.kmeans(3)["cluster"].to_list()
        [2, 0, 0, 0, None, 1, 1]
        """
        step = KMeans(
            k,
            columns,
            standardize=standardize,
            weights=weights,
            distance=distance,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            match=match,
            history=history,
            seed=seed,
            prefix=prefix,
        )
        return self._apply(step)

    def choose_k(
        self,
        ks: int | Iterable[int],
        columns: Columns | None = None,
        *,
        standardize: bool = False,
        weights: str | None = None,
        seed: int = 0,
    ) -> FrameT:
        """The inertia and mean silhouette of k-means for each count in `ks`, one row to a count.

        `is_elbow` marks the k whose fall in log inertia is the largest multiple of the next
        fall. Above 10,000 rows the silhouette is estimated from a sample that holds every
        cluster, as `is_sampled` and `silhouette_rows` say. It is null for k=1.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [0, 1, 2, 50, 51, 52, 100, 101, 102]})
        >>> frame.ml.choose_k(range(1, 6)).filter("is_elbow").select("k", "inertia").rows()
        [(3, 6.0)]
        """
        step = ChooseK(ks, columns, standardize=standardize, weights=weights, seed=seed)
        return self._analyse(step)
