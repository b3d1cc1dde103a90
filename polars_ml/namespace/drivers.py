"""The key-driver verb."""

from collections.abc import Mapping, Sequence
from typing import Any

from polars_ml.data.choice import Columns
from polars_ml.data.features import schema_of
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
        by: str | None = None,
        groups: Mapping[str, Columns] | None = None,
        respondent: str | None = None,
        bootstrap: int = 0,
        at_least: float | None = None,
        logistic: bool = False,
        holdout: bool = True,
        estimators: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> FrameT:
        """Rank columns by how much they matter to a target: a row per driver, a column per method.

        `rank` and `share` come from `lmg`, or else from the first method listed; the earlier
        column wins a tie. A text column that is named counts as one categorical driver. A row
        that misses any value is left out. `fit(pml.KeyDrivers(...))` adds coefficients,
        every method's shares and the models' held-out R².

        Parameters
        ----------
        methods
            `"linear"` for `pearson`, `std_coef`, `usefulness`, `lmg` and `johnson`. `"all"`
            adds `rf_gini`, `permutation`, `xgboost` and `nn_permutation`. A list may also
            name `beta_squared`.
        by
            A column with one analysis for each of its values, given as text in `segment`.
        groups
            Columns that count as one driver, by the name to give it. They need not be in
            `columns` as well.
        respondent
            A column that tells whose row it is. One person's rows stay together in held-out
            folds and resamples, and standard errors are clustered.
        bootstrap
            The number of resamples, such as 1000, for the linear methods' 95% intervals.
        at_least
            Explain whether the target reaches this value ("top box").
        logistic
            For a target with two values: share out McFadden's R², and train classifiers.
        holdout
            Measure the learned models on rows that they did not train on. False gives the
            classical in-sample figures, which flatter drivers with many values.
        estimators
            Your own scikit-learn estimators, under `"forest"`, `"xgboost"` or `"nn"`.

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
            respondent=respondent,
            bootstrap=bootstrap,
            at_least=at_least,
            logistic=logistic,
            holdout=holdout,
            estimators=estimators,
            seed=seed,
        )
        return self._analyse(step.resolved(schema_of(self._frame)) if groups else step)
