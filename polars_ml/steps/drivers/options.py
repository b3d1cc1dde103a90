"""Checks of a key-driver step's options, before any data is seen."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING

from polars_ml.data.arguments import at_most, one_of, whole_number
from polars_ml.errors import InputError, quoted
from polars_ml.steps.drivers.methods import METHODS, MODELS, NAMED_SETS, of_model

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers

MAX_RESAMPLES = 100_000


def check_options(step: "KeyDrivers") -> None:
    """Refuse an option of the wrong kind, or one that contradicts another."""
    if not isinstance(step.target, str):
        raise InputError(f"`target` must be the name of one column, got {step.target!r}")
    _check_methods(step.methods)
    if step.rank_by is not None:
        one_of("rank_by", step.rank_by, METHODS)
    one_of("missing", step.missing, ("partial", "drop"))
    whole_number("seed", step.seed, 0)
    resamples = whole_number("bootstrap", step.bootstrap, 0)
    at_most("bootstrap", resamples, MAX_RESAMPLES, "1,000 resamples are enough for 95% intervals.")
    if step.bootstrap and not of_model(None, step.method_names):
        raise InputError(
            f"`bootstrap` covers the linear methods, but `methods` is {step.methods!r}",
            'add one, such as "lmg".',
        )
    threshold: object = step.at_least
    if not (threshold is None or (isinstance(threshold, Real) and math.isfinite(threshold))):
        raise InputError(f"`at_least` must be a number, got {threshold!r}")
    by = step.by_columns
    if not all(isinstance(name, str) for name in by) or len(set(by)) < len(by):
        raise InputError(f"`by` must name one column, or several different ones, got {step.by!r}")
    if step.target in by:
        raise InputError(f"column {step.target!r} is given both as `target` and as `by`")
    _require_mapping("groups", step.groups, '{"service": ["q1", "q2"]}')
    _require_mapping("estimators", step.estimators, '{"forest": RandomForestRegressor()}')
    _require_mapping("labels", step.labels, '{"q1": "Staff are friendly"}')
    if not all(isinstance(wording, str) for wording in (step.labels or {}).values()):
        raise InputError(f"`labels` must give text for each driver, got {step.labels!r}")
    for name in step.estimators or {}:
        one_of("estimators", name, MODELS)


def _check_methods(methods: object) -> None:
    if isinstance(methods, str) and methods in NAMED_SETS:
        return
    names = list(methods) if isinstance(methods, list | tuple) else [methods]
    unknown = [name for name in names if not isinstance(name, str) or name not in METHODS]
    if unknown or not names:
        raise InputError(
            f"`methods` names the unknown method {quoted(unknown)}"
            if names
            else "`methods` is empty",
            f'pass "all", "linear" or a list from {quoted(METHODS)}.',
        )


def _require_mapping(option: str, value: object, example: str) -> None:
    is_valid = isinstance(value, Mapping) and all(isinstance(name, str) for name in value)
    if value is not None and not is_valid:
        raise InputError(
            f"`{option}` must be a dict with names for keys, got {value!r}",
            f"write it as `{example}`.",
        )
