"""The key-driver step."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import polars as pl

from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema
from polars_ml.steps.base import Analysis
from polars_ml.steps.drivers import schemas
from polars_ml.steps.tables import Tables


@dataclass(frozen=True, eq=False, repr=False)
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

    TABLES: ClassVar = {
        "driver_rankings": schemas.DRIVER_RANKINGS,
        "driver_importance": schemas.DRIVER_IMPORTANCE,
        "driver_coefficients": schemas.DRIVER_COEFFICIENTS,
    }
    ROLES: ClassVar = ("target", "weights", "by", "respondent")
    TAKES_CATEGORIES: ClassVar = True

    def learn(self, data: Dataset) -> Tables:
        raise NotImplementedError

    def result_schema(self, features: Features) -> Schema:
        raise NotImplementedError

    def result(self, data: Dataset) -> pl.DataFrame:
        raise NotImplementedError
