"""Which columns make up each driver."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from polars_ml.data.features import Features
from polars_ml.errors import InputError, quoted


@dataclass(frozen=True)
class Grouping:
    """The drivers in column order, then the controls. A group is where its first column is."""

    members: dict[str, list[str]]  # For each, its numeric features and categorical columns.
    drivers: list[str]

    @classmethod
    def of(
        cls, features: Features, groups: Mapping[str, Sequence[str]], controls: Collection[str]
    ) -> "Grouping":
        """Each element of an Array column stands alone, unless the column is in a group."""
        group_of = {column: group for group, columns in groups.items() for column in columns}
        drivers: dict[str, list[str]] = {}
        others: dict[str, list[str]] = {}
        for column in features.columns:
            for name in features.names_in(column):
                if column not in group_of and name in groups:
                    raise InputError(
                        f"{name!r} names both a group and a driver outside that group",
                        "rename the group.",
                    )
                kind = others if column in controls else drivers
                kind.setdefault(group_of.get(column, name), []).append(name)
        if not drivers:
            raise InputError(
                f"there are no drivers besides the controls {quoted(controls)}",
                "name some in `columns`.",
            )
        return cls(drivers | others, list(drivers))


def refuse_overlap(groups: Mapping[str, Sequence[str]], controls: Collection[str]) -> None:
    """Refuse a column that is in two groups, or in a group and among the controls."""
    for column, count in Counter(c for columns in groups.values() for c in columns).items():
        owners = [name for name, columns in groups.items() if column in columns]
        if count > 1:
            raise InputError(
                f"groups {quoted(owners)} overlap: each has column {column!r}",
                "put each column in one group only.",
            )
        if column in controls:
            raise InputError(
                f"column {column!r} is both in group {owners[0]!r} and among the `controls`",
                "leave it out of one of them.",
            )
