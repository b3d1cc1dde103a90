"""Verbs that compare each row with the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from polars_ml.core.attaching import attach, attach_lazily, schema_after
from polars_ml.core.planning import Plan, plan
from polars_ml.core.step import Transformer
from polars_ml.data.choice import Columns, check_same_shape, typed_blanks
from polars_ml.data.dataset import Dataset
from polars_ml.data.foreign import as_frame
from polars_ml.data.schema import present, schema_of, unique
from polars_ml.data.sources import FrameSource
from polars_ml.errors import InputError
from polars_ml.model import FrameT
from polars_ml.model.fitting import fit
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.kmeans.silhouette import Silhouette
from polars_ml.steps.knn import KNN
from polars_ml.steps.knn.neighbors import Neighbors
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
            How many neighbours. Of a list, the best by leave-one-out is used: for classes by
            the Brier score, for numbers by R².
        train
            The rows to learn from. Without it, each row is predicted from all the others but
            its copies.
        standardize
            Measure distances in the training rows' z-scores.
        task
            `"classification"` or `"regression"`. By default text, Boolean, floats that are all 0
            or 1, and integers or times with at most 20 distinct values are classes. A lazy verb
            must know its columns, so there floats are a regression, and one on integers or
            times has to be asked for.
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
        train = _as_train(train)
        if isinstance(frame, pl.LazyFrame):
            dtype = _planned(frame if train is None else train, step).schema[target]
            if task is None and dtype.is_float():
                step = replace(step, task="regression")
            if isinstance(train, pl.DataFrame):  # The model can be fitted now, so rows can stream.
                return fit(train, [step]).transform(frame)
        if train is None:
            return self._apply(step)
        return self._against(train, step, lambda data, rows: step.fit_to(data).compute(rows))

    def neighbors(
        self,
        k: int,
        columns: Columns | None = None,
        *,
        key: str,
        train: pl.DataFrame | pl.LazyFrame | None = None,
        standardize: bool = False,
        prefix: str = "",
    ) -> FrameT:
        """Add the lists `neighbors` and `neighbor_distances`: each row's k nearest, nearest first.

        Distances are exact and Euclidean; after `normalize` they rank as cosine distances do.
        Of equally near rows, the earlier comes first. A row that misses a feature gets nulls,
        and one that misses its key is no one's neighbour.

        Parameters
        ----------
        key
            The column whose values name the neighbours. With `train`, only that needs it.
        train
            The rows to search. Without it, each row's neighbours are among all the others.
        standardize
            Measure distances in the z-scores of the rows searched.
        prefix
            Put in front of the new columns' names.

        Examples
        --------
        >>> shops = pl.DataFrame({"shop": ["a", "b", "c"], "km": [0, 3, 4]})
        >>> shops.ml.neighbors(2, key="shop").row(0)
        ('a', 0, ['b', 'c'], [3.0, 4.0])
        """
        step = Neighbors(k, columns, key=key, standardize=standardize, prefix=prefix)
        train = _as_train(train)
        if train is None:
            return self._apply(step)
        return self._against(train, step, step.among)

    def _against(
        self,
        train: pl.DataFrame | pl.LazyFrame,
        step: Transformer,
        apply: Callable[[Dataset, pl.DataFrame], list[pl.Series]],
    ) -> FrameT:
        """The frame with the columns that `apply` gives for the training data and its rows."""
        frame = self._frame
        schema = schema_of(frame)
        planned: Plan = _planned(train, step)
        known = train.lazy().select(cs.by_name(unique([*planned.reads, *planned.suspects])))

        def compute(rows: pl.DataFrame) -> list[pl.Series]:
            data = planned.dataset_of(train if isinstance(train, pl.DataFrame) else known.collect())
            check_same_shape(data.features, schema_of(rows))
            with single_threaded_blas():
                return apply(data, typed_blanks(rows, data.features))

        expected = step.expected_outputs(planned.features, planned.schema)
        if isinstance(frame, pl.DataFrame):
            columns = compute(frame)
            schema_after(schema, {each.name: each.dtype for each in columns}, (), "the verb")
            return attach(frame, columns, ())
        features = planned.features
        check_same_shape(
            features.subset(n for n in features.columns if n not in features.lists), schema
        )
        return attach_lazily(
            frame,
            present(features.columns, schema),
            lambda rows: step.as_expected(expected, compute(rows)),
            expected,
            schema_after(schema, expected, (), "the verb"),
            row_wise=False,
        )


def _as_train(train: object) -> pl.DataFrame | pl.LazyFrame | None:
    try:
        return None if train is None else as_frame(train)
    except InputError as error:
        raise InputError(f"`train` must be a Polars frame, or a table like one: {error}") from None


def _planned(train: pl.DataFrame | pl.LazyFrame, step: Transformer) -> Plan:
    source = FrameSource(train) if isinstance(train, pl.DataFrame) else None
    return plan(step, schema_of(train), source=source)
