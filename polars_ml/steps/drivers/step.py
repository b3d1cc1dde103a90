"""The key-driver step: its options, and the tables or the ranking that they lead to."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from polars_ml.core.registry import step
from polars_ml.core.step import Analysis, Fitted
from polars_ml.core.tables import Tables
from polars_ml.data.arguments import one_of, whole_number
from polars_ml.data.choice import Columns, is_key, named_columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema, is_category, is_number, unique
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, LimitError, quoted
from polars_ml.steps.drivers import tables
from polars_ml.steps.drivers.grouping import drivers_of
from polars_ml.steps.drivers.methods import METHODS, MODELS, of_model
from polars_ml.steps.drivers.outcome import Binary, Outcome

if TYPE_CHECKING:
    from polars_ml.steps.drivers.analysis import Run

MAX_RESAMPLES = 100_000
_ALL = [name for name, method in METHODS.items() if method.by_default]
_NAMED_METHODS = {"all": _ALL, "linear": of_model(None, _ALL)}


@step("KeyDrivers")
class KeyDrivers(Analysis):
    """The step of `frame.ml.key_drivers`, which describes the options."""

    target: str
    columns: Columns | None = None
    _: KW_ONLY
    methods: str | Sequence[str] = "all"
    weights: str | None = None
    by: str | None = None
    groups: Mapping[str, Columns] | None = None
    respondent: str | None = None
    bootstrap: int = 0
    at_least: float | None = None
    logistic: bool = False
    holdout: bool = True
    estimators: Mapping[str, Any] | None = None
    seed: int = 0

    TABLES: ClassVar = (
        tables.DRIVER_RANKINGS,
        tables.DRIVER_IMPORTANCE,
        tables.DRIVER_COEFFICIENTS,
    )
    ROLES: ClassVar = ("target", "weights", "by", "respondent")

    @property
    def intake(self) -> Intake:
        return Intake(one_hot=False, doubts=Doubt.ALL & ~Doubt.LOST_ROWS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.target, str):
            raise InputError(f"`target` must be the name of one column, got {self.target!r}")
        _check_methods(self.methods)
        whole_number("seed", self.seed, 0)
        if whole_number("bootstrap", self.bootstrap, 0) > MAX_RESAMPLES:
            raise LimitError(
                f"`bootstrap` is at most {MAX_RESAMPLES:,}, got {self.bootstrap:,}",
                "1,000 resamples are enough for 95% intervals.",
            )
        if self.bootstrap and not of_model(None, self.method_names):
            raise InputError(
                f"`bootstrap` covers the linear methods, but `methods` is {self.methods!r}",
                'add one, such as "lmg".',
            )
        threshold: object = self.at_least
        if isinstance(threshold, Decimal):  # As from the `max()` of a Decimal target.
            object.__setattr__(self, "at_least", threshold := float(threshold))
        if not (threshold is None or (isinstance(threshold, Real) and math.isfinite(threshold))):
            raise InputError(f"`at_least` must be a number, got {threshold!r}")
        _require_mapping("groups", self.groups, '{"service": ["q1", "q2"]}')
        _require_mapping("estimators", self.estimators, '{"forest": RandomForestRegressor()}')
        for name in self.estimators or {}:
            one_of("estimators", name, MODELS)

    @property
    def method_names(self) -> list[str]:
        """The methods that were asked for, in order."""
        if isinstance(self.methods, str):
            return list(_NAMED_METHODS.get(self.methods, [self.methods]))
        return unique(self.methods)

    @property
    def ranking_method(self) -> str:
        """The method that gives `rank` and `share`."""
        return "lmg" if "lmg" in self.method_names else self.method_names[0]

    @property
    def r2_name(self) -> str:
        """What to call the figure in `r2`."""
        return self.outcome.r2_name

    @property
    def outcome(self) -> Outcome:
        """The kind of outcome that the models predict."""
        return Binary() if self.logistic else Outcome()

    def named_groups(self, schema: Schema) -> dict[str, list[str]]:
        """Each group's columns by name."""
        groups = {}
        for name, columns in (self.groups or {}).items():
            try:
                groups[name] = named_columns(columns, schema, self.roles().values())
            except InputError as error:
                raise InputError(f"group {name!r}: {error}") from None
        for column, count in Counter(c for columns in groups.values() for c in columns).items():
            if count > 1:
                owners = [name for name, columns in groups.items() if column in columns]
                raise InputError(
                    f"groups {quoted(owners)} overlap: each has column {column!r}",
                    "put each column in one group only.",
                )
        return groups

    def resolved(self, schema: Schema) -> "KeyDrivers":
        """The same step with names in place of any selectors in `groups`."""
        return replace(self, groups=self.named_groups(schema)) if self.groups else self

    def choose(self, columns: list[str], schema: Schema) -> Features:
        for role in ("by", "respondent"):
            if (name := getattr(self, role)) is not None and not _holds_labels(schema[name]):
                raise InputError(
                    f"`{role}` column {name!r} is {schema[name]}, which cannot serve as a label",
                    "use a column of text, numbers or dates.",
                )
        if not is_number(schema[self.target]) and schema[self.target] != pl.String:
            raise self._target_error(schema)
        grouped = [c for own in self.named_groups(schema).values() for c in own]
        return Features.of(unique([*columns, *grouped]), schema)

    def inspects(self, schema: Schema) -> list[str]:
        if not self.bootstrap or self.respondent is not None:
            return []
        others = (name for name in schema if name not in self.roles().values())
        return [name for name in others if is_key(name) and _holds_labels(schema[name])]

    def cannot_stream(self, features: Features) -> str | None:
        reasons = {
            "`bootstrap` draws from all rows at once": self.bootstrap,
            "`logistic` reads the rows again for every subset of the drivers": self.logistic,
            "`respondent` needs each person's rows together": self.respondent is not None,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def fit_to(self, data: Dataset) -> Fitted:
        return Analysis.fit_to(self.resolved(data.schema), data)

    def learn(self, data: Dataset) -> Tables:
        run = self._run(data, with_coefficients=True)
        return {
            "model_metrics": run.metrics(),
            "driver_rankings": run.rankings(self.ranking_method, tables.DRIVER_RANKINGS),
            "driver_importance": run.importance(),
            "driver_coefficients": run.coefficients(),
        }

    def result_schema(self, features: Features) -> Schema:
        groups = self.named_groups(dict.fromkeys(features.columns, pl.Float64()))
        k = len(drivers_of(features, groups))
        exact = self.outcome.always_exact
        unused = {
            *(set(METHODS) - set(self.method_names)),
            *(["segment"] if self.by is None else []),
            *([] if self.bootstrap else tables.INTERVALS),
            *([] if "lmg" in self.method_names and k > exact else ["lmg_error"]),
        }
        return {name: t for name, t in tables.DRIVER_RANKINGS.items() if name not in unused}

    def result(self, data: Dataset) -> pl.DataFrame:
        schema = self.resolved(data.schema).result_schema(data.features)
        return self._run(data, with_coefficients=False).rankings(self.ranking_method, schema)

    def _run(self, data: Dataset, with_coefficients: bool) -> "Run":
        from polars_ml.steps.drivers.analysis import Run, Settings
        from polars_ml.steps.drivers.labels import find_labels
        from polars_ml.steps.drivers.rows import Reader, Target

        if data.schema[self.target] == pl.String:
            refuse_numbers_as_text(data.source.peek([self.target]), [self.target])
            raise self._target_error(data.schema)
        for name, estimator in (self.estimators or {}).items():
            _check_estimator(name, estimator, self.outcome)
        segments, levels = find_labels(data, [] if self.by is None else [self.by])
        target = Target(self.target, self.at_least)
        reader = Reader(data.features, levels, segments, target, self.weights, self.respondent)
        settings = Settings(
            self.method_names,
            int(self.bootstrap),
            bool(self.logistic),
            self.outcome,
            bool(self.holdout),
            self.estimators or {},
            int(self.seed),
            [name for name in self.inspects(data.schema) if name not in data.features.columns],
            with_coefficients,
        )
        drivers = drivers_of(data.features, self.named_groups(data.schema))
        return Run(data, reader, drivers, settings)

    def _target_error(self, schema: Schema) -> InputError:
        dtype, hint = schema[self.target], "cast it to a numeric type."
        if is_category(dtype):
            column = f"pl.col({self.target!r})"
            hint = (
                f'score it with `{column}.replace_strict`, or test it, as in `{column} == "yes"`.'
            )
        return InputError(f"target {self.target!r} is {dtype}, not numeric", hint)

    def headline(self, fitted: Fitted) -> str:
        rankings = fitted.tables["driver_rankings"]
        if self.by is None:
            top = rankings.drop_nulls("share").head(3).select("driver", "share").rows()
            leaders = ", ".join(f"{driver!r} {share:.0%}" for driver, share in top)
            return f"{self.r2_name} {fitted.metric('r2'):.3f}" + (
                f"; led by {leaders}" if top else ""
            )
        r2, count = rankings["r2"].drop_nulls().to_list(), rankings["segment"].n_unique()
        spread = f"; {self.r2_name} from {min(r2):.3f} to {max(r2):.3f}" if r2 else ""
        return f"{count:,} segment{'s' * (count != 1)}{spread}"


def _holds_labels(dtype: pl.DataType) -> bool:
    return is_number(dtype) or is_category(dtype) or dtype.is_temporal()


def _check_methods(methods: object) -> None:
    if isinstance(methods, str) and methods in _NAMED_METHODS:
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


def _check_estimator(name: str, estimator: object, outcome: Outcome) -> None:
    subject = f"`estimators[{name!r}]`"
    if isinstance(estimator, type) or not all(hasattr(estimator, a) for a in ("fit", "get_params")):
        raise InputError(
            f"{subject} must be a scikit-learn estimator, got {estimator!r}",
            "pass an instance, as in `RandomForestRegressor()`. A saved model keeps only its text.",
        )
    if not outcome.suits(estimator):
        raise InputError(
            f"{subject} is {type(estimator).__name__}, not a {outcome.estimator_kind}",
            "pass the other kind of estimator, or change `logistic`.",
        )
