"""The flat view of a step's features in which rows, centres and boundaries are drawn."""

from dataclasses import dataclass

import numpy as np

from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted, Transformer
from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.components import axes_of, with_fixed_signs
from polars_ml.numerics.moments import reciprocal
from polars_ml.numerics.wide import wide_axes
from polars_ml.plotting.sampling import ChartSample
from polars_ml.plotting.stage import Stage


@dataclass(frozen=True)
class Plane:
    """An affine map between a step's d features and a chart's x and y."""

    titles: tuple[str, str]  # The second is empty if there is only one feature.
    centre: Vector  # (d): the point of the features that...
    origin: Vector  # (2): ...lies here on the chart.
    forward: Matrix  # (2, d)
    backward: Matrix  # (2, d)
    note: str = ""

    def project(self, values: Matrix) -> Matrix:
        """Where rows (d, n) lie on the chart (2, n)."""
        return np.asarray(self.origin[:, None] + self.forward @ (values - self.centre[:, None]))

    def scatter(self, values: Matrix) -> Matrix:
        """As `project`, but rows of a single feature are spread out so that they can be seen."""
        points = self.project(values)
        if not self.titles[1]:
            points[1] = np.random.default_rng(0).uniform(-1, 1, points.shape[1])
        return points

    def lift(self, points: Matrix) -> Matrix:
        """The rows (d, n) at these points (2, n), at their means in every direction not shown."""
        return np.asarray(self.centre[:, None] + self.backward.T @ (points - self.origin[:, None]))


def plane_of(
    stage: Stage, sample: ChartSample, x: str | None = None, y: str | None = None
) -> Plane:
    """The features asked for, or the only two, or the first two principal components."""
    names = stage.features
    if x is not None or y is not None:
        return _of_features(stage, places_of(x, y, names))
    if len(names) <= 2 or names[:2] in map(_leading_outputs, stage.before):
        return _of_features(stage, list(range(len(names)))[:2])
    return _of_components(stage.fitted, sample)


def places_of(x: str | None, y: str | None, names: list[str]) -> list[int]:
    """Where the two features that the caller chose are among these names."""
    if x not in names or y not in names or x == y:
        raise InputError(
            f"`x` and `y` must name two different features, got {x!r} and {y!r}",
            f"the features are {quoted(names, 30)}.",
        )
    return [names.index(x), names.index(y)]


def component_title(name: str, share: float) -> str:
    """The title of a principal component's axis."""
    return f"{name} ({share:.0%} of variance)"


def _leading_outputs(fitted: Fitted) -> list[str]:
    """The two outputs of a step that give the best view of its features, if it ranks them."""
    return (
        list(fitted.step.output_titles(fitted))[:2] if isinstance(fitted.step, Transformer) else []
    )


def _of_features(stage: Stage, places: list[int]) -> Plane:
    centre = stage.fitted.vector("model_features", "mean")
    forward = np.zeros((2, len(centre)))
    origin = np.zeros(2)
    titles = ["", ""]
    for side, place in enumerate(places):
        axis = stage.axis(stage.features[place])
        titles[side] = axis.title
        origin[side] = axis.offset + axis.unit * centre[place]
        forward[side, place] = axis.unit
    return Plane((titles[0], titles[1]), centre, origin, forward, reciprocal(forward))


def _of_components(fitted: Fitted, sample: ChartSample) -> Plane:
    """The sample's principal components, in the units in which the step measures distance."""
    centre = fitted.vector("model_features", "mean")
    factor = Scaling.of(fitted).factor
    mean = np.average(sample.values, axis=1, weights=sample.weights)
    root = np.sqrt(sample.weights)
    rows = (sample.values - mean[:, None]) * factor[:, None] * root
    if rows.shape[1] < 2:
        variances = np.zeros(2)
        axes = np.eye(2, len(rows))
    elif len(rows) > rows.shape[1]:
        variances, axes = wide_axes(sample.values, mean, factor, root, 2)
    else:
        variances, axes = axes_of(rows @ rows.T, 2)
    axes = with_fixed_signs(axes)
    shares = variances / (np.vdot(rows, rows) or 1.0)
    return Plane(
        (component_title("pc1", shares[0]), component_title("pc2", shares[1])),
        centre,
        np.zeros(2),
        axes * factor,
        axes * reciprocal(factor),
        f"The axes are principal components of the {len(centre):,} features.",
    )
