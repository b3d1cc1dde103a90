"""The base of the clusterers that take `match`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from polars_ml.core.clusters import Clusterer
from polars_ml.data.dataset import Dataset
from polars_ml.data.schema import Schema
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
        if self.match is not None:
            object.__setattr__(self, "match", Earlier.of(self.match))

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
