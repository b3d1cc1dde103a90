"""The Profile step."""

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer, cluster_column
from polars_ml.core.registry import step
from polars_ml.core.step import Analysis, Fitted
from polars_ml.core.tables import TEXT, Tables, metrics_table, table
from polars_ml.data.choice import Columns, default_columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError
from polars_ml.numerics.moments import reciprocal
from polars_ml.numerics.significance import holm
from polars_ml.steps.profile import charts
from polars_ml.steps.profile.tables import GROUP_PROFILES


@step("Profile")
class Profile(Analysis):
    """The step of `frame.ml.profile`, which describes the options."""

    by: str
    columns: Columns | None = None
    _: KW_ONLY
    weights: str | None = None

    TABLES: ClassVar = (GROUP_PROFILES,)
    ROLES: ClassVar = ("by", "weights")
    CHARTS: ClassVar = charts.CHARTS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.by, str):
            raise InputError(
                f"`by` must be the name of one column, got {self.by!r}",
                'join several into one, as in `pl.concat_str("region", "plan", separator=", ")`.',
            )

    @property
    def intake(self) -> Intake:
        doubts = Doubt.KEY | Doubt.CODE | Doubt.TOTALS
        return Intake(text_by_default=True, by_column=True, user_units=True, doubts=doubts)

    def choose(self, columns: list[str], schema: Schema) -> Features:
        if self.columns is None:
            # Components are the default choice of other steps, but describe no one.
            roles = set(self.roles().values())
            if columns and columns[0].endswith("pc1"):
                others = default_columns(schema, {*roles, *columns}, categories=True)[0]
                columns = others or columns
        return Features.of(columns, schema)

    def learn(self, data: Dataset) -> Tables:
        from polars_ml.steps.profile.contrasts import against_the_rest
        from polars_ml.steps.profile.groups import measure_groups

        moments = data.moments()
        groups, n_rows = measure_groups(data, self.by)
        spread = groups.spread
        overall = spread.pooled()
        features = data.features
        k, d = spread.count.shape

        p_values = against_the_rest(spread, groups.squared, moments.low, moments.high)
        clusterer, clustered = _clustered_on(data, self.by)
        p_values[:, [name in clustered for name, _ in features.origins]] = np.nan
        # The mean of z-scores is 0 but for rounding, and makes no base for an index.
        base = np.where(overall.mean > 1e-9 * overall.std(), overall.mean, np.nan)
        labels = pl.Series(groups.labels, dtype=TEXT).gather(np.arange(k).repeat(d))
        names = [
            (column, name[len(column) + 1 :]) if column in features.levels else (name, None)
            for name, (column, _) in zip(features.names, features.origins, strict=True)
        ]
        profiles = table(
            GROUP_PROFILES,
            group=labels,
            feature=[feature for feature, _ in names] * k,
            level=[level for _, level in names] * k,
            mean=spread.mean.ravel(),
            overall_mean=np.tile(overall.mean, k),
            index=(100 * spread.mean / base).ravel(),
            p_value=holm(p_values.ravel()),
            z=((spread.mean - overall.mean) * reciprocal(overall.std()) + 0.0).ravel(),
            n_rows=spread.count.ravel().astype(np.int64),
            cluster=labels.cast(pl.Int32) if clusterer == self.by else [None] * (k * d),
        )
        metrics = metrics_table(n_rows, moments.n_seen)
        return {"model_metrics": metrics, GROUP_PROFILES.name: profiles}

    def result_schema(self, features: Features) -> Schema:
        return {name: dtype for name, dtype in GROUP_PROFILES.items() if name != "cluster"}

    def result(self, data: Dataset) -> pl.DataFrame:
        return self.learn(data)[GROUP_PROFILES.name].drop("cluster")

    def headline(self, fitted: Fitted) -> str:
        profiles = fitted.tables[GROUP_PROFILES.name]
        k = profiles["group"].n_unique()
        tested = profiles["p_value"].drop_nulls()
        groups = f"{k:,} group{'s' * (k > 1)}"
        if tested.is_empty():
            return groups
        return (
            f"{groups}, {(tested < 0.05).sum():,} of {len(tested):,} figures stand out (p < 0.05)"
        )


def _clustered_on(data: Dataset, by: str) -> tuple[str | None, set[str]]:
    """If the model's own clusters are the groups: their column, and all that went into them."""
    steps = data.upstream.steps if isinstance(data.upstream, Chain) else ()
    sources: dict[str, set[str]] = {}  # For each column that a step wrote, those behind it.
    for fitted in steps:
        behind = {name: {name} | sources.get(name, set()) for name in fitted.features.columns}
        everything = set[str]().union(*behind.values())
        if isinstance(fitted.step, Clusterer):
            cluster = cluster_column(fitted)
            if by in (cluster, f"{cluster}_name"):
                return cluster, everything | set(fitted.outputs)
        owners = {
            n: column for column in behind for n in (column, *fitted.features.names_in(column))
        }
        for name in fitted.outputs:
            sources[name] = behind[owners[name]] if name in owners else everything
    return None, set()
