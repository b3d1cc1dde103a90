"""Which columns make up each driver."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from polars_ml.data.features import Features
from polars_ml.errors import InputError

# Each driver's features: numeric ones and categorical columns.
Drivers: TypeAlias = dict[str, list[str]]


def drivers_of(features: Features, groups: Mapping[str, Sequence[str]]) -> Drivers:
    """The drivers in column order. A group stands where its first column does."""
    names = {column: [column] for column in features.columns if column not in features.widths}
    for name, (column, element) in zip(features.names, features.origins, strict=True):
        if element is not None:
            names.setdefault(column, []).append(name)
    group_of = {column: group for group, columns in groups.items() for column in columns}
    drivers: Drivers = {}
    for column in features.columns:
        for name in names[column]:
            if column not in group_of and name in groups:
                raise InputError(
                    f"{name!r} names both a group and a driver outside that group",
                    "rename the group.",
                )
            drivers.setdefault(group_of.get(column, name), []).append(name)
    return drivers
