"""A step's options: checked, shown as a call, and written as JSON for a store."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

import numpy as np

from polars_ml.errors import InputError, quoted

_MOST_CHARACTERS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """The fields of a frozen dataclass. Override these methods only for one that is not JSON."""

    def __post_init__(self) -> None:
        """Check the options that steps share. A switch such as "no" would count as on."""
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool) and not isinstance(value, bool | np.bool_):
                raise InputError(f"`{field.name}` must be True or False, got {value!r}")
            if field.name == "prefix" and not isinstance(value, str):
                raise InputError(f"`prefix` must be text, got {value!r}")

    def options(self) -> dict[str, Any]:
        """The options as JSON values, which `from_options` reads back."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """The step that had these options."""
        return cls(**options)

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, skip: tuple[str, ...] = ()) -> str:
        """The call that makes this step, without the options left at their defaults."""
        options = self.options()
        shown = [
            _brief(value) if field.default is MISSING else f"{field.name}={_brief(value)}"
            for field in fields(self)
            if field.name not in skip and (value := options[field.name]) != _plain(field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    """The value's repr, with a long run of whole numbers as a range, and a long dict cut short."""
    is_long = isinstance(value, list) and len(value) > 4 and isinstance(value[0], int)
    if is_long and value == list(run := range(value[0], value[0] + len(value))):
        return repr(run)
    if isinstance(value, dict) and len(repr(value)) > _MOST_CHARACTERS:
        return f"<dict of {quoted(value, 3)}>"
    return repr(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else repr(value)
