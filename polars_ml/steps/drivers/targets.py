"""What a target column stands for: one number, one event, or each of several classes."""

from typing import TYPE_CHECKING

from polars_ml.data.dataset import Dataset
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, LimitError, TooFewRowsError, quoted
from polars_ml.steps.drivers.labels import MAX_LEVELS, classes_of
from polars_ml.steps.drivers.rows import Target

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers


def targets_of(step: "KeyDrivers", data: Dataset) -> list[Target]:
    """Of two text values the later is the event. Otherwise each class stands against the rest."""
    name = step.target
    if not step.has_classes(data.schema):
        return [Target(name, step.at_least)]
    refuse_numbers_as_text(data.filled(name).alias(name).to_frame(), [name])
    if step.at_least is not None:
        raise InputError(
            f"`at_least` needs a numeric target, but {name!r} is {data.schema[name]}",
            f"leave it out, or score the answers with `frame.ml.recode({name!r}, scale=[...])`.",
        )
    classes = classes_of(data, name)
    if len(classes) > MAX_LEVELS:
        raise LimitError(
            f"target {name!r} has over {MAX_LEVELS} classes",
            "merge its rare classes, or choose a target that is not a key or free text.",
        )
    if not classes:
        raise TooFewRowsError(
            f"no rows have the target {name!r}", "check the filter or file that made the frame."
        )
    if len(classes) < 2:
        raise InputError(
            f"target {name!r} is constant: it is {quoted(classes)} in every row",
            "choose a target that varies, or check the filter that made the frame.",
        )
    if len(classes) == 2 and not data.schema[name].is_integer():
        return [Target(name, event=classes[-1])]
    return [Target(name, event=each, is_segment=True) for each in classes]
