"""A fitted regression as a formula: each row's prediction, and each driver's part in it."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import polars as pl

from polars_ml.core.formula import Row, Term, argmax, constant, total, when
from polars_ml.core.step import Fitted

# A row's place among the segments: a term, or a number if it is the same for every row.
_Place: TypeAlias = Term | int

_NO_SCORE = -1e300


def classes_in(fitted: Fitted, target: str) -> list[str]:
    """The target's classes that have an analysis: none for a number, one for two values."""
    rows = fitted.tables["driver_segments"].filter(column_name=target)
    return rows["value"].unique(maintain_order=True).to_list()


def contributors_in(fitted: Fitted) -> list[str]:
    """The drivers, and then the controls."""
    return (
        fitted.tables["driver_effects"]["driver"].drop_nulls().unique(maintain_order=True).to_list()
    )


class Prediction:
    """The terms of one row. With several classes they are those of the most likely one."""

    def __init__(self, fitted: Fitted, row: Row, target: str) -> None:
        self._row = row
        self._numbers = dict(zip(fitted.features.names, row.features, strict=True))
        segments = fitted.tables["driver_segments"]
        labels = segments["segment"].unique(maintain_order=True).to_list() or [None]
        places = {label: place for place, label in enumerate(labels)}
        # By driver and feature, then by place, then by kind and level.
        self._effects: dict[Any, dict[int, dict[Any, tuple[float, float]]]] = {}
        for segment, driver, feature, kind, level, *figures in fitted.tables[
            "driver_effects"
        ].rows():
            own = self._effects.setdefault((driver, feature), {}).setdefault(places[segment], {})
            own[kind, level] = (figures[0], figures[1])
        self._baselines = self._effects.pop((None, None))
        classes = classes_in(fitted, target)
        place = _segment_of(row, segments.filter(pl.col("column_name") != target), places)
        self.likeliest = None
        if len(classes) > 1:
            scores = [self._score(place + number) for number in range(len(classes))]
            best = argmax([score.fill_null(_NO_SCORE) for score in scores])
            place = place + best
        self.baseline = _picked(place, self._baselines, ("baseline", None), 1)
        self.contributions = self._contributions(place)
        self.score = total([self.baseline, *self.contributions.values()])
        if len(classes) > 1:
            self.likeliest = when(~self.score.is_null(), best.lookup(dict(enumerate(classes))))

    def _score(self, place: _Place) -> Term:
        baseline = _picked(place, self._baselines, ("baseline", None), 1)
        return total([baseline, *self._contributions(place).values()])

    def _contributions(self, place: _Place) -> dict[str, Term]:
        parts: dict[str, list[Term]] = {}
        for (driver, feature), effects in self._effects.items():
            if feature in self._numbers:
                mean, slope = (_picked(place, effects, ("number", None), i) for i in range(2))
                part = (self._numbers[feature].fill_null(mean) - mean) * slope
            else:
                part = _effect_of_level(self._row.text(feature), place, effects)
            parts.setdefault(driver, []).append(part)
        return {driver: total(own) for driver, own in parts.items()}


def _picked(place: _Place, effects: Mapping[int, Any], key: Any, figure: int) -> Term:
    values = {number: own[key][figure] for number, own in effects.items()}
    return place.lookup(values) if isinstance(place, Term) else constant(values.get(place))


def _effect_of_level(text: Term, place: _Place, effects: Mapping[int, Any]) -> Term:
    """An unseen level joins the pool, if there is one. Otherwise it counts as the mean."""
    levels = list(dict.fromkeys([None, *(level for own in effects.values() for _, level in own)]))

    def listed(own: Mapping[Any, tuple[float, float]]) -> list[float]:
        other = own.get(("other", None), (0.0, 0.0))[1]
        found = (own.get(("level", x), (0.0, 0.0 if x is None else other))[1] for x in levels)
        return [*found, other]

    if not isinstance(place, Term):
        if place not in effects:
            return constant(None)
        *known, other = listed(effects[place])
        return text.lookup(dict(zip(levels, known, strict=True)), other)
    width = len(levels) + 1
    level = text.lookup({level: number for number, level in enumerate(levels)}, len(levels))
    cells = {n * width + i: x for n, own in effects.items() for i, x in enumerate(listed(own))}
    return (place * width + level).lookup(cells)


def _segment_of(row: Row, by: pl.DataFrame, places: Mapping[Any, int]) -> _Place:
    """The place of the row's segment, or of its first class; missing for an unknown one."""
    if by.is_empty():
        return 0
    # Each column narrows down the combinations of the values before it.
    found = constant(0)
    reached = dict.fromkeys(places, 0)
    for (name,), own in by.group_by("column_name", maintain_order=True):
        is_number = not own["number"].has_nulls()
        values = own["number" if is_number else "value"].to_list()
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        if is_number:
            code = row[str(name)].lookup(codes)
        else:  # SQL writes a whole second without a fraction.
            shortened = {re.sub(r"(:\d\d)\.0+$", r"\1", x): code for x, code in codes.items()}
            code = row.text(str(name)).lookup(shortened | codes)
        cells: dict[int, int] = {}
        for label, value in zip(own["segment"], values, strict=True):
            cell = reached[label] * len(codes) + codes[value]
            reached[label] = cells.setdefault(cell, places[label])
        found = (found * len(codes) + code).lookup(cells)
    return found
