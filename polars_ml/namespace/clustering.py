"""Verbs that find clusters, and describe them."""

from collections.abc import Iterable

from polars_ml.data.choice import Columns
from polars_ml.model import FrameT, Model
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.kmeans.choose_k import ChooseK
from polars_ml.steps.kmeans.kernels.effort import Effort
from polars_ml.steps.kmeans.step import Init, KMeans
from polars_ml.steps.mixture import Mixture
from polars_ml.steps.profile import Profile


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
        effort: Effort = "normal",
        init: Init = "k-means++",
        n_init: int | None = None,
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
        effort
            How long to search for a low inertia: `"quick"`, `"normal"` or `"thorough"`. It counts
            work, not seconds, so results repeat.
        init
            How restarts begin: `"k-means++"` or `"random"`. A k × d array, in the columns' own
            units, gives one plain run of Lloyd's algorithm from there, numbered as given.
        n_init
            The number of restarts, which a search then improves on. By default `effort` decides.
        max_iter
            The most iterations in a run. Stopping there without converging gives a warning.
        tol
            Stop once moving the centres saves less than this share of the inertia. The default
            follows `effort`: normally 0 up to 20,000 rows, k × 1e-8 above, and 1e-4 in a stream.
        match
            An earlier model whose segments to start from and keep, with their numbers, unless
            a fresh search has over 10% less inertia.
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
            effort=effort,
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

    def mixture(
        self,
        k: int | Iterable[int],
        columns: Columns | None = None,
        *,
        covariance: str = "auto",
        standardize: bool = False,
        weights: str | None = None,
        distance: bool = False,
        match: Model | None = None,
        seed: int = 0,
        prefix: str = "",
    ) -> FrameT:
        """Add `cluster`, each row's likeliest of k Gaussian components, and `cluster_probability`.

        Unlike those of k-means, the clusters may be long, slanted and of unequal spread. They
        are numbered from 0, the largest first, and a row with a missing value gets null. A named
        categorical column has its own level probabilities in each component.

        Parameters
        ----------
        k
            The number of components, or several to choose among by BIC.
        covariance
            `"full"` gives each component its own, `"tied"` one for all, and `"diag"` each its own
            variances without correlations. `"auto"` chooses by BIC.
        standardize
            Report the likelihood of the z-scores. The components do not depend on the units.
        distance
            Add `cluster_distance`, the Mahalanobis distance to the component: an outlier score.
        match
            An earlier model whose segments to start from and keep, as in `kmeans`.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [10, 11, 13, 14, 15, None, 40, 50, 60, 70]})
        >>> frame.ml.mixture(2)["cluster"].to_list()
        [0, 0, 0, 0, 0, None, 1, 1, 1, 1]
        """
        step = Mixture(
            k,
            columns,
            covariance=covariance,
            standardize=standardize,
            weights=weights,
            distance=distance,
            match=match,
            seed=seed,
            prefix=prefix,
        )
        return self._apply(step)

    def profile(
        self, by: str, columns: Columns | None = None, *, weights: str | None = None
    ) -> FrameT:
        """Each group's mean of every feature, or share of every level, beside that of all rows.

        `index` is 100 times their ratio. `p_value` tests the group against the other rows, and is
        Holm-adjusted over the table. A mean skips missing values, a missing category is a level,
        and a row without a group is left out. Text of up to 30 levels is in the default choice.

        Examples
        --------
        >>> frame = pl.DataFrame({"plan": ["free", "free", "paid", "paid"], "visits": [1, 3, 5, 7]})
        >>> frame.ml.profile("plan").select("group", "mean", "index").rows()
        [('free', 2.0, 50.0), ('paid', 6.0, 150.0)]
        """
        return self._analyse(Profile(by, columns, weights=weights))

    def choose_k(
        self,
        ks: int | Iterable[int],
        columns: Columns | None = None,
        *,
        standardize: bool = False,
        weights: str | None = None,
        resamples: int = 0,
        reference: bool = False,
        effort: Effort = "normal",
        seed: int = 0,
    ) -> FrameT:
        """The inertia and mean silhouette of k-means for each count in `ks`, one row to a count.

        `is_elbow` marks the k whose fall in log inertia is the largest multiple of the next
        fall. Above 10,000 rows the silhouette is estimated from a sample that holds every
        cluster, as `is_sampled` and `silhouette_rows` say. It is null for k=1. Counts beyond
        the distinct rows are left out.

        Parameters
        ----------
        resamples
            Fit each k to so many bootstrap resamples too, and add `stability`: the mean adjusted
            Rand index between them. It is 1 if they all find the same clusters.
        reference
            Add `reference_inertia`, that of data with the same margins and correlations but no
            clusters, and `beats_reference`, whether the inertia is clearly lower.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [0, 1, 2, 50, 51, 52, 100, 101, 102]})
        >>> frame.ml.choose_k(range(1, 6)).filter("is_elbow").select("k", "inertia").rows()
        [(3, 6.0)]
        """
        step = ChooseK(
            ks,
            columns,
            standardize=standardize,
            weights=weights,
            resamples=resamples,
            reference=reference,
            effort=effort,
            seed=seed,
        )
        return self._analyse(step)
