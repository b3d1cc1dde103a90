"""Verbs that compare each row with the others."""

from collections.abc import Sequence

import polars as pl

from polars_ml.core.attaching import attach, attach_lazily, schema_after
from polars_ml.core.planning import plan
from polars_ml.data.choice import Columns, check_same_shape
from polars_ml.data.features import present, schema_of
from polars_ml.data.sources import FrameSource
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError
from polars_ml.model import FrameT
from polars_ml.model.fitting import fit
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.kmeans.silhouette import Silhouette
from polars_ml.steps.knn import KNN
from polars_ml.threads import single_threaded_blas


class NeighbourVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""

    def silhouette(
        self,
        labels: str,
        columns: Columns | None = None,
        *,
        standardize: bool = False,
        prefix: str = "",
    ) -> FrameT:
        """Add each row's exact `silhouette`, from -1 to 1: how well it sits in its cluster.

        The only row of a cluster gets 0. A row that misses its label or a feature gets null,
        and counts for no other row. Time grows with the square of the rows.

        Parameters
        ----------
        labels
            The column that names each row's cluster. It may be of any type.
        standardize
            Measure distances in z-scores, so that every column has equal say.
        prefix
            Put in front of the new column's name.

        Examples
        --------
        >>> frame = pl.DataFrame({"x": [0, 1, 4, 9], "team": ["a", "a", "b", None]})
        >>> frame.ml.silhouette("team")["silhouette"].round(3).to_list()
        [0.75, 0.667, 0.0, None]
        """
        return self._apply(Silhouette(labels, columns, standardize=standardize, prefix=prefix))

    def knn(
        self,
        target: str,
        k: int | Sequence[int] = 5,
        columns: Columns | None = None,
        *,
        train: pl.DataFrame | pl.LazyFrame | None = None,
        standardize: bool = False,
        task: str | None = None,
        prefix: str = "",
    ) -> FrameT:
        """Add `knn_prediction` from each row's nearest rows, and for classes `knn_probability`.

        Rows tied at the k-th distance share the votes that are left, and a tied vote goes to
        the nearer class. A row that misses a feature gets nulls. One that misses only its
        target is no one's neighbour, and is predicted.

        Parameters
        ----------
        k
            How many neighbours. Of a list, the one with the best leave-one-out score is used.
        train
            The rows to learn from. Without it, each row is predicted from all the others.
        standardize
            Measure distances in the training rows' z-scores.
        task
            `"classification"` or `"regression"`. By default text, Boolean, and integers or
            times with at most 20 distinct values are classes. A lazy verb must know its
            columns, so there a regression on integers or times has to be asked for.
        prefix
            Put in front of the new columns' names.

        Examples
        --------
        >>> known = pl.DataFrame({"x": [0, 1, 8, 9], "size": ["small", "small", "big", "big"]})
        >>> pl.DataFrame({"x": [2, 7]}).ml.knn("size", 2, train=known).rows()
        [(2, 'small', 1.0), (7, 'big', 1.0)]
        """
        step = KNN(target, k, columns, standardize=standardize, task=task, prefix=prefix)
        frame = self._frame
        if train is None:
            return self._apply(step)
        if not isinstance(train, pl.DataFrame | pl.LazyFrame):
            raise InputError(f"`train` must be a Polars frame, got {type(train).__name__}")
        if isinstance(frame, pl.LazyFrame) and isinstance(train, pl.LazyFrame):
            return _trained_when_collected(frame, train, step)
        if isinstance(frame, pl.DataFrame) and isinstance(train, pl.DataFrame):
            return _trained_in_place(frame, train, step)
        return fit(train, [step]).transform(frame)


def _trained_in_place(frame: pl.DataFrame, train: pl.DataFrame, step: KNN) -> pl.DataFrame:
    planned, schema = plan(step, schema_of(train), source=FrameSource(train)), schema_of(frame)
    data = planned.dataset_of(train)
    features = data.features
    refuse_numbers_as_text(frame, present(features.columns, schema))
    check_same_shape(features, schema)
    schema_after(schema, step.expected_outputs(features, planned.schema), (), "KNN")
    with single_threaded_blas():
        return attach(frame, step.fit_apply_to(data, frame), ())


def _trained_when_collected(frame: pl.LazyFrame, train: pl.LazyFrame, step: KNN) -> pl.LazyFrame:
    planned, schema = plan(step, schema_of(train)), schema_of(frame)
    features = planned.features
    check_same_shape(features, schema)
    outputs = step.expected_outputs(features, planned.schema)
    after = schema_after(schema, outputs, (), "KNN")

    def compute(rows: pl.DataFrame) -> list[pl.Series]:
        columns = fit(train, [step]).steps[0].compute(rows)
        return step.as_expected(outputs, columns)

    return attach_lazily(frame, list(features.columns), compute, outputs, after, row_wise=False)
