"""The step that a chart is about, and how a frame's columns reach it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted, Rewriter, Transformer
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.plotting.text import listed


class Drawable(Protocol):
    """What charts need of a model."""

    @property
    def steps(self) -> Sequence[Fitted]:
        """The fitted steps, in order."""

    def drift(self, frame: object) -> pl.DataFrame:
        """The comparison of a frame with the training data."""


class Axis(NamedTuple):
    """How a chart shows a feature: its value x is drawn at `offset + unit * x`."""

    name: str
    offset: float
    unit: float
    after: list[str]  # The steps that have changed its values in ways that are not undone.

    @property
    def title(self) -> str:
        """A title that is true of the values drawn."""
        name = self.name or "(blank)"
        return f"{name} (after {listed(self.after)})" if self.after else name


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

    @property
    def features(self) -> list[str]:
        """The names of the step's own features."""
        return self.fitted.features.names

    def table(self, name: str) -> pl.DataFrame:
        """One of the step's own tables."""
        return self.fitted.tables[name]

    def given(self, raw: pl.DataFrame) -> pl.DataFrame:
        """A frame as the step sees it."""
        return self._upstream.apply(raw)

    def scaled(self, values: Matrix) -> Matrix:
        """Values of the features (d, n), centred and in the units of the step's distances."""
        scaling = Scaling.of(self.fitted)
        return (values - scaling.centre[:, None]) * scaling.factor[:, None]

    def axis(self, feature: str) -> Axis:
        """A feature's axis. Rescaling is undone, and any other preparation named in the title."""
        column = self._columns.get(feature, feature)
        name = feature
        offset = 0.0
        unit = 1.0
        after: list[str] = []
        for fitted in reversed(self.before):
            step = fitted.step
            if column not in fitted.outputs or not isinstance(step, Transformer):
                continue
            titles = step.output_titles(fitted)
            if isinstance(step, Rewriter) and step.RESCALES and not after:
                _, mean, std = fitted.tables["feature_scaling"].filter(feature=feature).row(0)
                offset = mean + offset * std
                unit *= std
            elif feature in titles or column not in fitted.features.columns:  # It begins here.
                name = titles.get(feature, feature)
                break
            elif not (isinstance(step, Rewriter) and step.CLEANS):
                after.insert(0, type(step).__name__)
        return Axis(name, offset, unit, after)

    @cached_property
    def _columns(self) -> dict[str, str]:
        return dict(self.table("model_features")["feature", "column_name"].rows())

    @cached_property
    def chain(self) -> Chain:
        """The step, behind those earlier steps whose outputs reach it."""
        wanted = {*self.fitted.features.columns, *self.fitted.step.roles().values()}
        steps = [self.fitted]
        for fitted in reversed(self.before):
            if not wanted.isdisjoint(fitted.outputs):
                wanted.update(fitted.features.columns)
                steps.insert(0, fitted)
        return Chain(steps)

    @cached_property
    def _upstream(self) -> Chain:
        return Chain(self.chain.steps[:-1])

    def require_row_wise(self) -> None:
        """Raise unless the step's numeric features and outputs can be computed for a sample."""
        for fitted in self.chain.steps:
            if isinstance(fitted.step, Transformer) and not fitted.step.ROW_WISE:
                raise InputError(
                    f"the outputs of {type(fitted.step).__name__} depend on several rows, so "
                    "they cannot be computed for a sample",
                    "`transform` the frame with it, then fit and plot the later steps alone.",
                )
        if not self.features:
            raise InputError(f"{type(self.fitted.step).__name__} has no numeric feature to draw")

    def later_clustering(self) -> "Stage | None":
        """The last clustering of rows that takes this step's outputs, if there is one."""
        for place in range(len(self.model.steps) - 1, self.place, -1):
            later = Stage(self.model, place)
            is_clusterer = isinstance(later.fitted.step, Clusterer)
            if is_clusterer and later.chain.row_wise and self.fitted in later.chain.steps:
                return later
        return None
