"""The key-driver step: its options, its tables, and what it adds to a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from polars_ml.core.chain import Chain, FrameT
from polars_ml.core.formula import FormulaStep, Outputs, Row
from polars_ml.core.registry import step
from polars_ml.core.saving import SavesColumns
from polars_ml.core.step import Analysis, Fitted
from polars_ml.core.tables import REAL, Tables
from polars_ml.data.choice import Columns, is_key, named_columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.foreign import as_frame
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.schema import Schema, is_category, is_number, unique
from polars_ml.errors import InputError
from polars_ml.steps.drivers import charts, explanation, tables
from polars_ml.steps.drivers.grouping import Grouping, refuse_overlap
from polars_ml.steps.drivers.methods import METHODS, NAMED_SETS
from polars_ml.steps.drivers.options import check_options
from polars_ml.steps.drivers.outcome import Binary, Outcome
from polars_ml.steps.drivers.prediction import classes_in

if TYPE_CHECKING:
    from polars_ml.steps.drivers.analysis import DriverAnalysis


@step("KeyDrivers")
class KeyDrivers(Analysis, FormulaStep, SavesColumns):
    """The step of `frame.ml.key_drivers`, which describes the options.

    Its model adds `prediction` to a frame, and has `explain`.
    """

    target: str
    columns: Columns | None = None
    _: KW_ONLY
    methods: str | Sequence[str] = "all"
    weights: str | None = None
    by: str | Sequence[str] | None = None
    groups: Mapping[str, Columns] | None = None
    controls: Columns | None = None
    respondent: str | None = None
    missing: str = "partial"
    bootstrap: int = 0
    rank_by: str | None = None
    at_least: float | None = None
    logistic: bool = False
    holdout: bool = True
    estimators: Mapping[str, Any] | None = None
    labels: Mapping[str, str] | None = None
    seed: int = 0

    TABLES: ClassVar = tables.TABLES
    ROLES: ClassVar = ("target", "weights", "by", "respondent")
    CHARTS: ClassVar = charts.CHARTS
    METHODS: ClassVar = ("explain",)

    def __post_init__(self) -> None:
        super().__post_init__()
        threshold: object = self.at_least
        if isinstance(threshold, Decimal):  # As from the `max()` of a Decimal target.
            object.__setattr__(self, "at_least", float(threshold))
        check_options(self)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "KeyDrivers":
        """A model that was saved before `missing` existed used the complete rows alone."""
        return cls(**{"missing": "drop", **options})

    @property
    def method_names(self) -> list[str]:
        """The methods that were asked for, in order."""
        names = self.methods
        if isinstance(names, str):
            names = NAMED_SETS.get(names, [names])
        return unique([*names, *([] if self.rank_by is None else [self.rank_by])])

    @property
    def first_choice(self) -> str:
        """The method that gives `rank` and `share`, unless the data calls for a learned one."""
        return self.rank_by or ("lmg" if "lmg" in self.method_names else self.method_names[0])

    @property
    def by_columns(self) -> list[str]:
        """The columns whose values make the segments."""
        if self.by is None:
            return []
        return list(self.by) if isinstance(self.by, list | tuple) else [self.by]  # type: ignore[list-item]

    @property
    def outcome(self) -> Outcome:
        """The kind of outcome that the models predict."""
        return Binary() if self.logistic else Outcome()

    @property
    def r2_name(self) -> str:
        """What to call the figure in `r2`."""
        return self.outcome.r2_name

    def has_classes(self, schema: Schema) -> bool:
        """Whether the target holds labels: text, or this library's cluster numbers."""
        dtype = schema[self.target]
        is_cluster = self.target.rpartition("_")[2] == "cluster" and dtype.is_integer()
        return is_category(dtype) or (is_cluster and self.at_least is None)

    def _named_groups(self, schema: Schema) -> dict[str, list[str]]:
        groups = {}
        for name, columns in (self.groups or {}).items():
            try:
                groups[name] = named_columns(columns, schema, self.roles().values())
            except InputError as error:
                raise InputError(f"group {name!r}: {error}") from None
        return groups

    def _named_controls(self, schema: Schema) -> list[str]:
        if self.controls is None or (isinstance(self.controls, list | tuple) and not self.controls):
            return []
        try:
            return named_columns(self.controls, schema, self.roles().values())
        except InputError as error:
            raise InputError(f"`controls`: {error}") from None

    def resolved(self, schema: Schema) -> "KeyDrivers":
        """The same step with names in place of any selectors in `groups` and `controls`."""
        groups = self._named_groups(schema)
        return replace(self, groups=groups or None, controls=self._named_controls(schema) or None)

    def grouping(self, features: Features, schema: Schema) -> Grouping:
        """Which of the features make up each driver and each control."""
        return Grouping.of(features, self._named_groups(schema), self._named_controls(schema))

    @property
    def intake(self) -> Intake:
        # Partial rows are kept, and dropping them is the user's own choice.
        doubts = Doubt.ALL & ~Doubt.LOST_ROWS
        is_partial = self.missing == "partial"
        return Intake(one_hot=False, text_by_default=True, by_column=is_partial, doubts=doubts)

    def choose(self, columns: list[str], schema: Schema) -> Features:
        for role, name in self.roles().items():
            if role not in ("target", "weights") and not _holds_labels(schema[name]):
                raise InputError(
                    f"`{role}` column {name!r} is {schema[name]}, which cannot serve as a label",
                    "use a column of text, numbers or dates.",
                )
        dtype = schema[self.target]
        if not (is_number(dtype) or is_category(dtype) or isinstance(dtype, pl.Duration)):
            raise InputError(
                f"target {self.target!r} is {dtype}, neither numbers nor classes",
                "cast it to a numeric type, or to text.",
            )
        groups = self._named_groups(schema)
        controls = self._named_controls(schema)
        refuse_overlap(groups, controls)
        grouped = [name for own in groups.values() for name in own]
        return Features.of(unique([*columns, *grouped, *controls]), schema)

    def inspects(self, schema: Schema) -> list[str]:
        if self.respondent is not None:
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
        return self._run(data).tables()

    def result_schema(self, features: Features) -> Schema:
        n_drivers = len(self.grouping(features, dict.fromkeys(features.columns, REAL)).drivers)
        may_sample = n_drivers > self.outcome.always_exact or features.lists
        unused = {
            *(set(METHODS) - set(self.method_names)),
            *([] if self.labels is not None else ["label"]),
            *([] if self.bootstrap else tables.INTERVALS),
            *([] if "lmg" in self.method_names and may_sample else ["lmg_error"]),
            *([] if self.respondent is not None else ["n_respondents"]),
        }
        return {name: t for name, t in tables.DRIVER_RANKINGS.items() if name not in unused}

    def result(self, data: Dataset) -> pl.DataFrame:
        return self._run(data).rankings(self.result_schema(data.features))

    def _run(self, data: Dataset) -> "DriverAnalysis":
        from polars_ml.steps.drivers.analysis import DriverAnalysis

        return DriverAnalysis(self, data)

    def headline(self, fitted: Fitted) -> str:
        rankings = fitted.tables["driver_rankings"]
        classes = classes_in(fitted, self.target)
        event = f"{self.target}={classes[0]} counts as 1; " if len(classes) == 1 else ""
        method = rankings["ranked_by"][0]
        ranked = "" if method in (None, "lmg") else f", ranked by {method}"
        if rankings["segment"][0] is None:
            top = rankings.drop_nulls("share").head(3).select("driver", "share").rows()
            leaders = ", ".join(f"{driver!r} {share:.0%}" for driver, share in top)
            led = f"; led by {leaders}" if top else ""
            return f"{event}{self.r2_name} {fitted.metric('r2'):.3f}{led}{ranked}"
        r2 = rankings["r2"].drop_nulls().to_list()
        count = rankings["segment"].n_unique()
        spread = f"; {self.r2_name} from {min(r2):.3f} to {max(r2):.3f}" if r2 else ""
        return f"{event}{count:,} segment{'s' * (count != 1)}{spread}{ranked}"

    def outputs(self, fitted: Fitted) -> Schema:
        return explanation.predicted_columns(self, fitted)

    def also_reads(self, schema: Schema) -> list[str]:
        return self.by_columns

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        return explanation.predicted_terms(self, fitted, row)

    def saved_columns(self, fitted: Fitted, frame: pl.DataFrame) -> list[pl.Series]:
        return explanation.explained(self, fitted).compute(frame) if fitted.outputs else []

    def explain(self, chain: Chain, frame: FrameT) -> FrameT:
        """Add `prediction`, `baseline` and the struct `contributions`, with a field per driver.

        The baseline is the prediction at the drivers' means, and a contribution is what that
        driver's distance from its mean adds. Together they sum to the prediction, or under
        `logistic` to its log-odds. A gap counts as the mean, so it contributes 0.
        """
        explaining = explanation.explained(self, chain.steps[-1])
        rows: Any = as_frame(frame)
        return Chain([*chain.steps[:-1], explaining]).transform(rows)  # type: ignore[no-any-return]


def _holds_labels(dtype: pl.DataType) -> bool:
    return is_number(dtype) or is_category(dtype) or dtype.is_temporal()
