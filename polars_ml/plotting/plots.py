"""`model.plot`: the charts that a model's steps declare, as methods."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from polars_ml.core.clusters import Clusterer
from polars_ml.core.registry import registered_steps
from polars_ml.core.step import Step
from polars_ml.errors import InputError, MissingExtraError, quoted
from polars_ml.plotting.clusters import clusters
from polars_ml.plotting.declaration import Chart
from polars_ml.plotting.drift import drift
from polars_ml.plotting.profiles import profiles
from polars_ml.plotting.silhouette import silhouette
from polars_ml.plotting.stage import Drawable, Stage


class Plots:
    """A model's charts. Each is an Altair chart: restyle it, or `save` it as PNG, SVG or HTML.

    A chart that takes a `frame` wants it as `transform` does, eager or lazy. It draws a seeded
    sample of at most `max_points` rows in which small clusters keep a place, and says so. `top`
    bounds the features, drivers or components shown. If several steps could give a chart, the
    last does.
    """

    def __init__(self, model: Drawable) -> None:
        self._model = model

    @property
    def available(self) -> list[str]:
        """The names of the charts that this model can draw.

        Examples
        --------
        >>> pl.DataFrame({"a": [1, 2, 4], "b": [2, 1, 5]}).ml.fit(pml.PCA(2)).plot.available
        ['scree', 'loadings', 'biplot', 'drift']
        """
        return [name for name, offer in self._offers().items() if _works(*offer)]

    def __repr__(self) -> str:
        return f"Plots({', '.join(self.available)})"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *declared_charts()]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        chart, stage = self._offers().get(name) or (declared_charts().get(name), None)
        if chart is None:
            raise AttributeError(
                f"there is no chart {name!r}; this model has {quoted(self.available, 30)}"
            )

        @wraps(chart.draw)
        def method(*args: Any, **options: Any) -> Any:
            require_modules("altair")
            if stage is None:
                raise self._lacking(chart)
            if chart.check is not None:
                chart.check(stage)
            return chart.draw(stage, *args, **options)

        method.__signature__ = chart.signature  # type: ignore[attr-defined]
        return method

    def _offers(self) -> dict[str, tuple[Chart, Stage]]:
        """Each chart that has its table, with the last step to offer it."""
        offers = {
            chart.name: (chart, Stage(self._model, place))
            for place, fitted in enumerate(self._model.steps)
            for chart in _charts_of(type(fitted.step))
            if len(fitted.tables.get(chart.table, ()))
        }
        return offers | {drift.name: (drift, Stage(self._model, len(self._model.steps) - 1))}

    def _lacking(self, chart: Chart) -> InputError:
        steps = [fitted.step.describe(skip=("columns", "init")) for fitted in self._model.steps]
        example = f", as in `frame.ml.fit({chart.example})`" if chart.example else ""
        return InputError(
            f"`plot.{chart.name}` draws the table {chart.table!r}, which this model lacks. "
            f"Its steps are {', '.join(steps)}",
            f"fit a step that fills it{example}.",
        )


def declared_charts() -> dict[str, Chart]:
    """The charts of all registered steps, by name."""
    charts = [chart for kind in registered_steps().values() for chart in _charts_of(kind)]
    return {chart.name: chart for chart in reversed([*charts, drift])}


def require_modules(*names: str) -> None:
    """Raise the install line unless these modules of the `plot` extra can be imported."""
    for name in names:
        try:
            import_module(name)
        except ImportError as error:
            raise MissingExtraError("`model.plot`", "plot") from error


def _charts_of(kind: type[Step]) -> tuple[Chart, ...]:
    """A step's charts. Its own come last, so they replace shared ones of the same name."""
    shared = (clusters, profiles, silhouette) if issubclass(kind, Clusterer) else ()
    return (*shared, *kind.CHARTS)


def _works(chart: Chart, stage: Stage) -> bool:
    try:
        if chart.check is not None:
            chart.check(stage)
    except InputError:
        return False
    return True
