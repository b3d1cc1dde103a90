"""`frame.ml`: `fit`, the verbs that rescale and project, and all the others by inheritance."""

from typing import Literal

from polars_ml.core.step import Step
from polars_ml.data.choice import Columns
from polars_ml.model import FrameT, Model
from polars_ml.model.fitting import fit
from polars_ml.namespace.choice import ChoiceVerbs
from polars_ml.namespace.clustering import ClusteringVerbs
from polars_ml.namespace.drivers import DriverVerbs
from polars_ml.namespace.neighbours import NeighbourVerbs
from polars_ml.namespace.preparation import PreparationVerbs
from polars_ml.steps.pca.step import PCA
from polars_ml.steps.prepare.standardize import Standardize


class FrameNamespace(
    PreparationVerbs[FrameT],
    ClusteringVerbs[FrameT],
    DriverVerbs[FrameT],
    NeighbourVerbs[FrameT],
    ChoiceVerbs[FrameT],
):
    """The verbs of a DataFrame or LazyFrame. Each returns a plain frame of the same kind.

    `columns` is a name, a list or a selector. Without it, a verb takes `pc1`, `pc2`… if the
    frame has them, and otherwise every number, Boolean, Duration and vector except keys, columns
    with a role, and this library's outputs. A categorical column that is named is one-hot
    encoded. `weights` names a column of sampling weights.
    """

    def fit(self, *steps: Step) -> Model:
        """Fit steps in order, each to the result of the one before, and return the `Model`.

        It runs at once. A LazyFrame larger than `Config`'s `memory_limit` is streamed.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [10, 20, 30], "visits": [1, 3, 2]})
        >>> frame.ml.fit(pml.Standardize(), pml.PCA(1))
        Model
          0: Standardize()
             columns: 'spend', 'visits'
             3 rows used, 0 dropped
          1: PCA(n=1)
             columns: 'spend', 'visits'
             3 rows used, 0 dropped
             1 component explains 75.0% of the variance
        """
        return fit(self._frame, steps)

    def standardize(
        self, columns: Columns | None = None, *, ddof: int = 1, weights: str | None = None
    ) -> FrameT:
        """Turn columns into z-scores, as Float64, under their own names.

        Each column is measured on the values that it has; null and NaN come back as null.
        A constant column becomes 0.

        Parameters
        ----------
        ddof
            The variance's divisor is the count less `ddof`. scikit-learn uses 0.

        Examples
        --------
        >>> pl.DataFrame({"visits": [2, None, 4, 6]}).ml.standardize()["visits"].to_list()
        [-1.0, None, 0.0, 1.0]
        """
        return self._apply(Standardize(columns, ddof=ddof, weights=weights))

    def pca(
        self,
        n: int | float | None = None,
        columns: Columns | None = None,
        *,
        standardize: bool = False,
        rotate: Literal["varimax"] | None = None,
        weights: str | None = None,
        keep: bool = False,
        reconstruction_error: bool = False,
        prefix: str = "",
    ) -> FrameT:
        """Replace columns by their principal components, `pc1`, `pc2`…, at the end of the frame.

        Each component's largest loading is positive. Rows with a missing value get nulls.

        Parameters
        ----------
        n
            How many components: a count, None for all, or the share of variance to reach,
            such as 0.9. On a LazyFrame a share needs `fit`.
        standardize
            Use z-scores, so that every column has equal say.
        rotate
            `"varimax"` turns the components so that each loads on few features, with Kaiser
            normalization. They stay uncorrelated, largest first.
        keep
            Keep the original columns too.
        reconstruction_error
            Add each row's squared distance from its reconstruction, an outlier score. It is
            in standardized units if `standardize` is set.
        prefix
            Put in front of the new columns' names.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 3, 6], "y": [0, 4, 8]})
        >>> frame.ml.pca(1)["pc1"].round(9).to_list()
        [-5.0, 0.0, 5.0]
        """
        step = PCA(
            n,
            columns,
            standardize=standardize,
            rotate=rotate,
            weights=weights,
            keep=keep,
            reconstruction_error=reconstruction_error,
            prefix=prefix,
        )
        return self._apply(step)
