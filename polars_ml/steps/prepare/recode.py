"""Recode: numbers for labelled answers, and nulls for "no answer"."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from numbers import Real
from typing import ClassVar, TypeAlias

import numpy as np
import polars as pl

from polars_ml.core.formula import Outputs, Row, Term, when
from polars_ml.core.formula.terms import fold
from polars_ml.core.registry import step
from polars_ml.core.step import Applier, Fitted
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.levels import as_text
from polars_ml.data.schema import Schema, frame_of, is_category
from polars_ml.errors import InputError
from polars_ml.steps.prepare.base import Stateless

Label: TypeAlias = str | float
Scale: TypeAlias = Sequence[Label] | Mapping[str, float | None] | Mapping[int, float | None]
Missing: TypeAlias = Label | Sequence[Label]

_BY_LABEL_MIN_ROWS = 50_000


@step("Recode")
class Recode(Stateless):
    """The step of `frame.ml.recode`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    scale: Scale | None = None
    missing: Missing = ()

    CLEANS: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "missing", _listed("missing", self.missing, one_will_do=True))
        if isinstance(self.scale, Mapping):
            object.__setattr__(self, "scale", dict(self.scale))
        elif self.scale is not None:
            object.__setattr__(self, "scale", _listed("scale", self.scale))
        if self.scale is not None and not self.scale:
            raise InputError("`scale` is empty", "list the labels from the lowest to the highest.")
        _ = self._values

    @cached_property
    def _values(self) -> dict[str, float | None]:
        """What each label becomes, by its folded text."""
        scale = self.scale or ()
        points = scale.values() if isinstance(scale, Mapping) else range(1, len(scale) + 1)
        pairs = [*zip(scale, points, strict=True)]
        pairs += [(label, None) for label in _listed("missing", self.missing)]
        values: dict[str, float | None] = {}
        for label, point in pairs:
            if point is not None and not (isinstance(point, Real) and math.isfinite(point)):
                raise InputError(f"`scale` must give {label!r} a finite number, got {point!r}")
            value = None if point is None else float(point)
            if values.setdefault(_key(label), value) != value:
                raise InputError(
                    f"the label {label!r} is given twice, with different meanings",
                    "keep it once, in `scale` or in `missing`. Case and padding do not count.",
                )
        return {"": None, **values}

    @property
    def intake(self) -> Intake:
        return Intake(
            one_hot=False,
            text_by_default=self._has_words,
            any_text=True,
            by_column=True,
            doubts=Doubt.NONE,
        )

    @property
    def _has_words(self) -> bool:
        return any(_number(_key(label)) is None for label in self.scale or ())

    def choose(self, columns: list[str], schema: Schema) -> Features:
        if self.columns is None and self._has_words:
            columns = [name for name in columns if is_category(schema[name])]
        return Features.of(columns, schema)

    def fit_to(self, data: Dataset) -> Fitted:
        fitted = super().fit_to(data)
        if data.for_model:
            fitted.compute(data.sample_frame())  # A wrong scale should fail in `fit`.
        return fitted

    def applier(self, fitted: Fitted) -> Applier:
        """Long text is recoded once for each distinct label, which is three times as fast."""
        evaluate = super().applier(fitted)
        names = fitted.features.columns

        def apply(frame: pl.DataFrame) -> list[pl.Series]:
            if frame.height < _BY_LABEL_MIN_ROWS or fitted.features.numeric:
                return evaluate(frame)
            texts = [as_text(frame.get_column(name)) for name in names]
            labels = [text.unique().drop_nulls().sort() for text in texts]
            longest = max(map(len, labels))
            padded = (each.extend_constant(None, longest - len(each)) for each in labels)
            values = evaluate(frame_of(map(pl.Series.alias, padded, names)))
            return [
                text.replace_strict(old, new.head(len(old)), default=None).alias(new.name)
                for text, old, new in zip(texts, labels, values, strict=True)
            ]

        return apply

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        features = fitted.features
        from_text = {name: self._recoded(row.text(name), name) for name in features.categories}
        return {**from_text, **row.rewrite(self._recoded, [n for n, _ in features.origins])}

    def _recoded(self, given: Term, column: str) -> Term:
        places = {key: place for place, key in enumerate(self._values)}
        codes = {code: at for key, at in places.items() if (code := _number(key)) is not None}
        # A Float32 column holds -99.9 as -99.9000015.
        codes = {float(np.float32(code)): at for code, at in codes.items() if code % 1} | codes
        if given.kind == "text":
            label = given.folded()
            number = label.parsed()
            place = label.lookup(places)
            if codes:
                place = place.fill_null(number.lookup(codes))
        else:
            number = given
            place = number.lookup(codes)
            if self.scale is None:
                return when(place.is_null(), number)
        if self.scale is None:
            return when(place.is_null(), number).unless(
                when(place.is_null() & number.is_null(), given),
                f"column {column!r} holds text that is neither a number nor in `missing`:",
                'add it to `missing`, or list the labels in order, as in `scale=["Low", "High"]`.',
            )
        return place.lookup(dict(enumerate(self._values.values()))).unless(
            when(place.is_null(), given),
            f"column {column!r} holds a label that is in neither `scale` nor `missing`:",
            "add it to one of them.",
        )


def _listed(option: str, labels: object, one_will_do: bool = False) -> list[Label]:
    if one_will_do and isinstance(labels, str | Real):
        labels = [labels]
    is_unordered = isinstance(labels, set | frozenset) and option == "scale"
    if isinstance(labels, str | Mapping) or is_unordered or not isinstance(labels, Iterable):
        raise InputError(f"`{option}` must be a list of labels or numbers, got {labels!r}")
    return list(labels)


def _key(label: object) -> str:
    """A label as the text that it is matched by. A store keeps a dict's keys as text too."""
    if not isinstance(label, str) and not (isinstance(label, Real) and math.isfinite(label)):
        raise InputError(
            f"a label must be text or a finite number, got {label!r}",
            "leave it out: null and NaN are missing already.",
        )
    return fold(str(label))


def _number(key: str) -> float | None:
    """The number that a key also matches, if any."""
    try:
        number = float({"true": "1", "false": "0"}.get(key, key))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
