"""The base of the clusterers that take `match`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer, names_of
from polars_ml.core.step import Fitted
from polars_ml.data.dataset import Dataset
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError
from polars_ml.steps.kmeans.match.earlier import Earlier, HasSteps

if TYPE_CHECKING:
    from polars_ml.steps.kmeans.match.matcher import Matcher


class MatchingClusterer(Clusterer):
    """Checks, saves and shows the option `match`, which a subclass declares as a field."""

    if TYPE_CHECKING:

        @property
        def match(self) -> HasSteps | Earlier | None:
            """A model as it was given, and an `Earlier` from then on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.match is not None and not isinstance(self.match, Earlier):
            object.__setattr__(self, "match", _earlier_of(self.match))

    def covariance_of(self, fitted: Fitted) -> str | None:
        """The kind of covariance that a fit has, if any, for a later `match` to keep."""
        return None

    def matcher(self, data: Dataset) -> "Matcher | None":
        """The earlier model beside this fit's rows, if there is one. It reads no rows yet."""
        if not isinstance(self.match, Earlier):
            return None
        from polars_ml.steps.kmeans.match.matcher import Matcher

        return Matcher(self.match, data)

    def inspects(self, schema: Schema) -> list[str]:
        if isinstance(self.match, Earlier) and self.match.chain is not None:
            return self.match.chain.reads(schema)
        return []

    def options(self) -> dict[str, Any]:
        earlier = self.match.as_json() if isinstance(self.match, Earlier) else None
        return {**super().options(), "match": earlier}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        earlier = options.get("match")
        return super().from_options({**options, "match": earlier and Earlier(**earlier)})

    def describe(self, skip: tuple[str, ...] = ()) -> str:
        call = super().describe((*skip, "match"))
        return call if self.match is None else f"{call.removesuffix(')')}, match=<model>)"


def _earlier_of(model: object) -> Earlier:
    """Read a model's last step that assigns clusters to rows."""
    steps = list(model.steps) if isinstance(model, HasSteps) else []
    while steps and not _has_profiles(steps[-1]):
        steps.pop()
    if not steps:
        found = "a model without one" if isinstance(model, HasSteps) else type(model).__name__
        raise InputError(
            f"`match` must be a fitted model with a KMeans or Mixture step, got {found}",
            "pass the result of `frame.ml.fit(pml.KMeans(k))` or of `store.load(name)`.",
        )
    last = steps[-1]
    profiles = last.tables["cluster_profiles"].group_by("cluster", maintain_order=True)
    clusters = profiles.agg("feature", "mean")
    numbers = clusters["cluster"].to_list()
    names = names_of(last)
    return Earlier(
        numbers,
        clusters["feature"][0].to_list(),
        clusters["mean"].to_list(),
        [names.get(number) for number in numbers] if names else None,
        last.step.covariance_of(last) if isinstance(last.step, MatchingClusterer) else None,
        Chain([_unmatched(fitted) for fitted in steps]),
    )


def _has_profiles(fitted: Fitted) -> bool:
    return isinstance(fitted.step, Clusterer) and len(fitted.tables["cluster_profiles"]) > 0


def _unmatched(fitted: Fitted) -> Fitted:
    """Or each week's model would keep all those before it alive."""
    if not isinstance(fitted.step, MatchingClusterer) or fitted.step.match is None:
        return fitted
    without: dict[str, Any] = {"match": None}
    return Fitted(replace(fitted.step, **without), fitted.tables)
