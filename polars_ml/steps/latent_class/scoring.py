"""Apply a fitted latent-class model to choice sets."""

import numpy as np
import polars as pl

from polars_ml.core.step import Fitted
from polars_ml.core.tables import INDEX
from polars_ml.data.levels import as_text
from polars_ml.data.schema import frame_of
from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.latent_class.choices import Roles, read_choices, refuse_merged_sets
from polars_ml.steps.latent_class.kernels.sets import Sets
from polars_ml.threads import parallel_map


class Scorer:
    """The classes' shares and coefficients, and the columns that shape choice data."""

    def __init__(self, fitted: Fitted, roles: Roles) -> None:
        self._fitted = fitted
        self._roles = roles
        self._shares = fitted.vector("cluster_summary", "share")
        coefficients = fitted.vector("class_coefficients", "coef").reshape(len(self._shares), -1)
        self._is_known = ~np.isnan(coefficients[0])
        self._coefficients = np.nan_to_num(coefficients)

    def by_row(self, frame: pl.DataFrame, personal: bool) -> list[Vector]:
        """Each row's class, its posterior, the row's probability, and the person's choices."""
        sets = self._read(frame)
        out = [np.full(len(frame), np.nan) for _ in range(4)]

        def fill(span: Indices) -> None:
            part = sets.of_persons(span)
            for column, values in zip(out, self._predict(part, personal), strict=True):
                column[part.rows] = values

        list(track(parallel_map(fill, sets.spans), "LatentClass", len(sets.spans)))
        return out

    def by_person(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Each person's posterior probability of each class."""
        sets = self._read(frame)
        n_classes = len(self._shares)

        def posteriors(span: Indices) -> Vector:
            return _normalized(self._evidence(sets.of_persons(span))[2]).T.ravel()

        probability = np.concatenate([np.empty(0), *parallel_map(posteriors, sets.spans)])
        firsts = sets.rows[sets.occasions[sets.persons[:-1]]]
        return frame_of(
            [
                frame[self._roles.person or self._roles.occasion][firsts.repeat(n_classes)],
                pl.Series("cluster", np.tile(np.arange(n_classes), len(firsts)), INDEX),
                pl.Series("probability", probability),
            ]
        )

    def _read(self, frame: pl.DataFrame) -> Sets:
        fitted = self._fitted
        features = fitted.features
        known = {
            name: [*self._is_known[places], False]
            for name, places in features.one_hot_groups.items()
        }
        needed = [
            name
            for name, levels in features.levels.items()
            if None not in levels.kept or not known[name][levels.kept.index(None)]
        ]
        sets = read_choices(frame, features, self._roles, needed, fit=False)
        for name, levels in features.levels.items():
            values = as_text(frame[name])[sets.rows]
            new = values.filter(~np.array(known[name])[levels.codes(values).to_numpy()])
            _refuse_unknown([f"{name}={level}" for level in new.unique(maintain_order=True)])
        # After an `Encode` step, only the 0/1 columns are left to tell of a new level.
        table = fitted.tables["class_coefficients"].filter(cluster=0).with_row_index()
        for (name,), part in table.drop_nulls("level").group_by("attribute", maintain_order=True):
            has_level = [sets.columns[j][sets.rows] > 0 for j in part.drop_nulls("coef")["index"]]
            if not np.any(has_level, axis=0).all():
                _refuse_unknown([f"{name}=(other)"])
        # Earlier releases kept neither the largest set nor the number of ids.
        n_occasions = fitted.metric("n_occasions") or 1
        largest = fitted.metric("largest_set") or -(-(fitted.metric("n_rows") or 0) // n_occasions)
        ids_restart = fitted.metric("n_occasion_ids") != n_occasions
        refuse_merged_sets(frame, sets, self._roles, largest, ids_restart)
        return sets

    def _evidence(self, sets: Sets) -> tuple[Matrix, Matrix, Matrix]:
        """By class, the logs of the rows' probabilities, the choices', and the persons' joint."""
        logs = sets.log_probabilities(self._coefficients)
        choices = np.where(sets.chosen >= 0, logs[:, sets.occasions[:-1] + sets.chosen], 0.0)
        priors = np.log(np.fmax(self._shares, 1e-300))[:, None]
        return logs, choices, np.add.reduceat(choices, sets.persons[:-1], axis=1) + priors

    def _predict(self, sets: Sets, personal: bool) -> list[Vector]:
        logs, choices, joint = self._evidence(sets)
        posterior = _normalized(joint)
        weights = self._shares[:, None]
        if personal:
            # Less the occasion's own choice, which would otherwise help to predict itself.
            by_others = joint.repeat(np.diff(sets.persons), axis=1) - choices
            weights = _normalized(by_others).repeat(sets.sizes, axis=1)
        n_choices = np.add.reduceat(sets.chosen >= 0, sets.persons[:-1])
        known = np.where(n_choices > 0, 1.0, np.nan)
        n_rows = np.diff(sets.occasions[sets.persons])
        return [
            (posterior.argmax(axis=0) * known).repeat(n_rows),
            (posterior.max(axis=0) * known).repeat(n_rows),
            np.multiply(np.exp(logs, out=logs), weights, out=logs).sum(axis=0),
            n_choices.repeat(n_rows),
        ]


def _refuse_unknown(levels: list[str]) -> None:
    if levels:
        raise InputError(
            f"the model has no part-worth for {quoted(levels)}, which was in no training occasion",
            "describe the alternative by the levels in `class_coefficients`, or drop its rows.",
        )


def _normalized(logs: Matrix) -> Matrix:
    odds: Matrix = np.exp(logs - logs.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds
