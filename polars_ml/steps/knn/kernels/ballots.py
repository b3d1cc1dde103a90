"""The targets of the training rows, pooled where equal rows are one point."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Labels, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.steps.knn.kernels.inline import inlined

_NO_VALUES, _NO_CODES = np.empty(0), np.empty(0, np.int32)


class Ballots(NamedTuple):
    """Equal rows form a group, numbered from 1. Group 0 stands for any row that is alone."""

    n_classes: int  # 0 in a regression.
    codes: Labels  # By row: its class,
    values: Vector  # or its target in a regression.
    groups: Places  # By row; empty if all are alone.
    firsts: Indices  # By group: its first row.
    sizes: Indices  # By group: its rows.
    # A group of a classification has a ballot for each of its classes.
    starts: Indices = np.arange(2)  # By group, and one more: where its ballots start.
    classes: Labels = np.zeros(1, np.int32)  # By ballot.
    counts: Indices = np.ones(1, np.int64)  # By ballot: the rows that it stands for.
    sums: Vector = _NO_VALUES  # By group of a regression: the sum of its targets.
    others: Vector = _NO_VALUES  # By row of such a group: the sum of the other rows' targets.


def collect_ballots(
    twins: Places, n_repeats: int, targets: Vector | Labels, n_classes: int
) -> Ballots:
    """The ballots of rows with these targets, or classes from 0.

    twins are those of `build_tree`, and are overwritten. `n_repeats` rows repeat an earlier one.
    """
    codes, values = map(_read_only, (targets, _NO_VALUES) if n_classes else (_NO_CODES, targets))
    firsts, sizes = np.zeros(n_repeats + 1, np.int64), np.zeros(n_repeats + 1, np.int64)
    sizes[0] = 1
    if not n_repeats:
        return Ballots(n_classes, codes, values, twins[:0].copy(), firsts, sizes)
    count = _number_groups(twins, firsts, sizes)
    ballots = Ballots(n_classes, codes, values, twins, firsts[:count].copy(), sizes[:count].copy())
    if not n_classes:
        ballots = ballots._replace(sums=np.zeros(count), others=np.zeros(len(twins)))
        _add_up(ballots, np.zeros(count))
        return ballots
    starts = np.concatenate([[0], ballots.sizes.cumsum()])
    classes, counts = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int64)
    ballots = ballots._replace(starts=starts, classes=classes, counts=counts)
    used = _count_classes(ballots, starts.copy(), np.zeros(n_classes, np.int64))
    return ballots._replace(classes=classes[:used].copy(), counts=counts[:used].copy())


def class_sizes(codes: Labels, count: int) -> Indices:
    """The rows of each of so many classes. A code of -1 is in none."""
    sizes = np.zeros((4, count + 1), dtype=np.int64)
    _add_sizes(_read_only(codes), sizes)
    total: Indices = sizes.sum(axis=0)[1:]
    return total


@kernel(_nrt=False)
def _add_sizes(codes: Labels, sizes: Indices) -> None:
    for row in range(len(codes)):  # Four counts to a class, so that one need not wait for the last.
        sizes[row & 3, np.uint32(codes[row] + 1)] += 1


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view, so that kernels compile for one type of array."""
    view = array.view()
    view.flags.writeable = False
    return view


@inlined
def group_of(ballots: Ballots, row: int) -> int:
    """A row's group."""
    return int(ballots.groups[row]) if len(ballots.groups) else 0


@kernel(_nrt=False)
def _number_groups(twins: Places, firsts: Indices, sizes: Indices) -> int:
    """Turn the twins into groups, and count those, group 0 included."""
    count = 1
    for row in range(len(twins)):
        if twins[row] == row + 1:
            twins[row], firsts[count], count = count, row, count + 1
        elif twins[row]:
            twins[row] = twins[twins[row] - 1]
        sizes[twins[row]] += twins[row] > 0
    return count


@kernel(_nrt=False)
def _add_up(ballots: Ballots, after: Vector) -> None:
    # From both ends: taking a row's own target from the total would leave a trace of it.
    for row in range(len(ballots.groups)):
        group = ballots.groups[row]
        if group:
            ballots.others[row] = ballots.sums[group]
            ballots.sums[group] += ballots.values[row]
    for row in range(len(ballots.groups) - 1, -1, -1):
        group = ballots.groups[row]
        if group:
            ballots.others[row] += after[group]
            after[group] += ballots.values[row]


@kernel(_nrt=False)
def _count_classes(ballots: Ballots, ends: Indices, places: Indices) -> int:
    """List each group's classes from its start on, then merge equal ones. Returns the ballots."""
    starts, classes, counts = ballots.starts, ballots.classes, ballots.counts
    for row in range(len(ballots.groups)):
        group = ballots.groups[row]
        if group:
            classes[ends[group]] = ballots.codes[row]
            ends[group] += 1
    used, classes[0], counts[0] = 1, 0, 1
    for group in range(1, len(ballots.sizes)):
        first, starts[group] = starts[group], used
        for c in classes[first : ends[group]]:
            if places[c] < starts[group]:
                places[c], classes[used], counts[used], used = used, c, 0, used + 1
            counts[places[c]] += 1
    starts[-1] = used
    return used
