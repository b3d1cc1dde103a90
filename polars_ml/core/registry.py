"""The names under which kinds of step are saved and loaded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from types import MappingProxyType
from typing import TypeVar, dataclass_transform

import numpy as np

from polars_ml.core.step import Step
from polars_ml.errors import InputError

StepT = TypeVar("StepT", bound=Step)

_steps: dict[str, type[Step]] = {}
_names: dict[type[Step], str] = {}  # Also of the classes that a second definition has replaced.


@dataclass_transform(frozen_default=True, eq_default=False)
def step(name: str) -> Callable[[type[StepT]], type[StepT]]:
    """Make a step's class a frozen dataclass of its options, and register it under a name.

    A store records the name, so keep it for as long as saved models should load.
    """
    if not isinstance(name, str) or not name:
        raise InputError(f"a step's name must be text, got {name!r}", 'write `@step("MyStep")`.')

    def register(cls: type[StepT]) -> type[StepT]:
        known = _steps.get(name)
        # The same definition may run again, as a notebook's cell does.
        if known is not None and _origin(known) != _origin(cls):
            raise InputError(
                f"{_origin(cls)} cannot be registered as {name!r}: {_origin(known)} has that name",
                'choose a name of its own, as in `@step("my_team.MyStep")`.',
            )
        made = dataclass(frozen=True, eq=False, repr=False)(cls)
        _steps[name] = made
        _names[made] = name
        return made

    return register


def registered_steps() -> Mapping[str, type[Step]]:
    """Every kind of step that can be loaded, by name."""
    return MappingProxyType(_steps)


def name_of(kind: type[Step]) -> str:
    """The name of a kind of step. An unregistered one would load as another, or not at all."""
    if kind in _names:
        return _names[kind]
    raise InputError(
        f"the step {_origin(kind)} is not registered, so a store could not load it again",
        f'decorate its class with `@polars_ml.extend.step("my_team.{kind.__name__}")`.',
    )


def check_options(step: Step) -> None:
    """Refuse to save an outside step that would load with other options than it has."""
    kind = type(step)
    if kind.__module__.startswith("polars_ml.") or kind.options is not Step.options:
        return
    for field in fields(step):
        if not _is_json(value := getattr(step, field.name)):
            raise InputError(
                f"{kind.__name__} cannot be saved with `{field.name}={value!r}`",
                "use numbers, text, lists and dicts with text keys, or override `options` and "
                "`from_options`.",
            )


def _is_json(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple | range):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | Real | np.bool_ | np.ndarray)


def _origin(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
