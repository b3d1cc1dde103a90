"""The step that a chart is about, and how a frame's columns reach it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted, Transformer
from polars_ml.data.features import Features
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.steps.prepare.standardize import Standardize


class Drawable(Protocol):
    """What charts need of a model."""

    @property
    def steps(self) -> Sequence[Fitted]:
        """The fitted steps, in order."""


@dataclass(frozen=True)
class Stage:
    """One fitted step of a model: what a chart is drawn from."""

    model: Drawable
    place: int

    @property
    def fitted(self) -> Fitted:
        """The step's options and tables."""
        return self.model.steps[self.place]

    @property
    def before(self) -> Sequence[Fitted]:
        """The steps before it."""
        return self.model.steps[: self.place]

    def later_clustering(self) -> "Stage | None":
        """The last clustering after this step, if there is one."""
        places = range(self.place + 1, len(self.model.steps))
        found = [p for p in places if "cluster_profiles" in self.model.steps[p].tables]
        return Stage(self.model, found[-1]) if found else None

    def require_row_wise(self) -> None:
        """Raise unless the step's features can be computed for a sample of a frame."""
        _ = self._feeders

    @property
    def features(self) -> list[str]:
        """The names of the step's own features."""
        return self.fitted.features.names

    @cached_property
    def inputs(self) -> Features:
        """The columns that these steps take from a frame."""
        return Chain([*self.before, self.fitted]).inputs

    def table(self, name: str) -> pl.DataFrame:
        """One of the step's own tables."""
        return self.fitted.tables[name]

    @property
    def clusters(self) -> list[int]:
        """The numbers of the step's clusters."""
        return sorted(self.table("cluster_summary")["cluster"].to_list())

    def scaled(self, values: Matrix) -> Matrix:
        """Values of the features (d, n), centred and in the units of the step's distances."""
        centre, factor = Scaling.of(self.fitted).centre, Scaling.of(self.fitted).factor
        return (values - centre[:, None]) * factor[:, None]

    def unscaled(self, name: str, value: float) -> tuple[float, float]:
        """A value of a feature, and one unit of it, as they were before any Standardize."""
        unit = 1.0
        for fitted in reversed(self.before):
            if isinstance(fitted.step, Standardize) and name in fitted.features.names:
                scaling = fitted.tables["feature_scaling"]
                _, mean, std = scaling.row(fitted.features.names.index(name))
                value, unit = mean + value * std, unit * std
            elif name in fitted.outputs:  # Before this step, the name meant another column.
                break
        return value, unit

    def given(self, raw: pl.DataFrame) -> pl.DataFrame:
        """A frame as the step sees it."""
        return Chain(self._feeders).apply(raw)

    @cached_property
    def _feeders(self) -> list[Fitted]:
        """The earlier steps whose outputs reach this one."""
        wanted = {*self.fitted.features.columns, *self.fitted.step.roles().values()}
        feeders: list[Fitted] = []
        for fitted in reversed(self.before):
            if wanted.isdisjoint(fitted.outputs):
                continue
            if isinstance(fitted.step, Transformer) and not fitted.step.ROW_WISE:
                raise InputError(
                    f"the outputs of {type(fitted.step).__name__} depend on several rows, so "
                    "they cannot be computed for a sample",
                    "`transform` the frame with it, then fit and plot the later steps alone.",
                )
            wanted.update(fitted.features.columns)
            feeders.insert(0, fitted)
        return feeders
