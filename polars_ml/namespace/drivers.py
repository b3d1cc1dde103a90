"""The key-driver verb."""

from collections.abc import Mapping, Sequence
from typing import Any

from polars_ml.data.choice import Columns
from polars_ml.data.schema import schema_of
from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs
from polars_ml.steps.drivers import KeyDrivers


class DriverVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""

    def key_drivers(
        self,
        target: str,
        columns: Columns | None = None,
        *,
        methods: str | Sequence[str] = "all",
        weights: str | None = None,
        by: str | Sequence[str] | None = None,
        groups: Mapping[str, Columns] | None = None,
        controls: Columns | None = None,
        respondent: str | None = None,
        missing: str = "partial",
        bootstrap: int = 0,
        rank_by: str | None = None,
        at_least: float | None = None,
        logistic: bool = False,
        holdout: bool = True,
        estimators: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        seed: int = 0,
    ) -> FrameT:
        """Rank columns by how much they matter to a target: a row per driver, a column per method.

        `rank` and `share` come from `lmg`, unless a learned model predicts far better than the
        regression; without `lmg`, from the first method listed. The earlier column wins a tie.
        A text column is one categorical driver. A text target of two values is 0 and 1; with more,
        or for `cluster`, each class is a segment. `fit(pml.KeyDrivers(...))` adds coefficients,
        every method's shares, differences between segments, `transform` and `explain`.

        Parameters
        ----------
        methods
            `"linear"` for `pearson`, `std_coef`, `usefulness`, `lmg` and `johnson`. `"all"`
            adds `rf_gini`, `permutation`, `xgboost` and `nn_permutation`. A list may also
            name `beta_squared`.
        by
            One or more columns, with one analysis for each of their values, named in `segment`.
        groups
            Columns that count as one driver, by the name to give it. They need not be in
            `columns` as well.
        controls
            Columns that are always in the regression, and get no share.
        respondent
            A column that tells whose row it is. One person's rows stay together in held-out
            folds and resamples, and standard errors are clustered.
        missing
            `"partial"` keeps each row that has the target and any answer, by maximum likelihood,
            and takes a null category as a level. `"drop"` keeps the complete rows alone.
        bootstrap
            The number of resamples, such as 1000, for the linear methods' 95% intervals.
        rank_by
            The method behind `rank` and `share`, which `ranked_by` reports.
        at_least
            Explain whether the target reaches this value ("top box").
        logistic
            For a target with two values: share out McFadden's R², and train classifiers.
        holdout
            Measure the learned models on rows that they did not train on. False gives the
            classical in-sample figures, which flatter drivers with many values.
        estimators
            Your own scikit-learn estimators, under `"forest"`, `"xgboost"` or `"nn"`.
        labels
            The wording to show for a driver, by its name. It fills the column `label`.

        Examples
        --------
        >>> price, service = [1, 1, 5, 5] * 25, [1, 5, 1, 5] * 25
        >>> survey = pl.DataFrame({"price": price, "service": service}).with_columns(
        ...     liking=2 * pl.col("service") - pl.col("price")
        ... )
        >>> table = survey.ml.key_drivers("liking", methods="linear")
        >>> table.select("driver", pl.col("share").round(3), "direction").rows()
        [('service', 0.8, 1), ('price', 0.2, -1)]
        """
        step = KeyDrivers(
            target,
            columns,
            methods=methods,
            weights=weights,
            by=by,
            groups=groups,
            controls=controls,
            respondent=respondent,
            missing=missing,
            bootstrap=bootstrap,
            rank_by=rank_by,
            at_least=at_least,
            logistic=logistic,
            holdout=holdout,
            estimators=estimators,
            labels=labels,
            seed=seed,
        )
        schema = schema_of(self._frame)
        table = self._analyse(step.resolved(schema))
        has_segments = step.by_columns or step.has_classes(schema)
        return table if has_segments else table.drop("segment", strict=False)
