"""Which segments of a key-driver analysis a chart shows, and what it calls them."""

from typing import TYPE_CHECKING, cast

import polars as pl

from polars_ml.data.arguments import one_of
from polars_ml.data.schema import unique
from polars_ml.errors import InputError
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.text import listed
from polars_ml.steps.drivers.labels import as_text

if TYPE_CHECKING:
    from polars_ml.steps.drivers import KeyDrivers

MOST_PANELS = 12


class SegmentPanels:
    """A fit's segments, each with its columns' values. A fit without any has one, named None."""

    def __init__(self, stage: Stage) -> None:
        self.step = cast("KeyDrivers", stage.fitted.step)
        names = unique(stage.table("driver_rankings")["segment"])
        self.values: dict[str | None, dict[str, str | None]] = {name: {} for name in names}
        for row in stage.table("driver_segments").to_dicts():
            self.values.setdefault(row["segment"], {})[row["column_name"]] = row["value"]
        if isinstance(self.step.by, str) and not any(self.values.values()):  # A format 1 store.
            self.values = {name: {self.step.by: name} for name in names}

    def chosen(self, asked: object) -> list[str | None]:
        """The segments that a chart's `segment` option names, in the fit's order."""
        names = list(self.values)
        if asked is None:
            return names
        if names == [None]:
            raise InputError("`segment` was given, but the model has none", "fit it with `by=`.")
        is_many = isinstance(asked, list | tuple | set | range | pl.Series)
        if isinstance(asked, tuple) and len(self._by()) > 1:
            is_many = all(isinstance(each, tuple) for each in asked)
        wanted = list(cast(list[object], asked)) if is_many else [asked]
        found = {name for each in wanted or [asked] for name in self._matches(each)}
        return [name for name in names if name in found]

    def _by(self) -> list[str]:
        return [name for name in next(iter(self.values.values())) if name != self.step.target]

    def _matches(self, asked: object) -> list[str | None]:
        """The segment with this name or these values, or else all that have this value."""
        parts = asked if isinstance(asked, tuple) else [asked]
        texts = [as_text(pl.Series([part]))[0] for part in parts if not isinstance(part, list)]
        name = ", ".join(map(str, texts))
        if name in self.values:
            return [name]
        found = [
            segment
            for segment, values in self.values.items()
            if texts == list(values.values())[: len(texts)]
            or (len(texts) == 1 and name in values.values())
        ]
        if not found:
            one_of("segment", name or asked, map(str, self.values))
        return found

    def described(self, segment: str | None) -> str:
        """A segment's `by` columns with their values, as in `wave = 2, region = north`."""
        pairs = self.values[segment].items()
        return ", ".join(f"{name} = {value}" for name, value in pairs if name != self.step.target)

    def outcome(self, shown: list[str | None]) -> str:
        """What the drivers in these segments are drivers of."""
        target = self.step.target
        if self.step.at_least is not None:
            return f"{target} of {self.step.at_least:g} or more"
        classes = [self.values[name].get(target) for name in shown]
        if len(set(classes)) > 1:
            return f"{target}, each class against the rest"
        return target if classes[0] is None else f"{target} = {classes[0]}"

    def subject(self, shown: list[str | None]) -> str:
        """The outcome, and the `by` columns if they part these segments, for a title."""
        by = self._by()
        return self.outcome(shown) + f", by {listed(by)}" * (bool(by) and len(shown) > 1)
