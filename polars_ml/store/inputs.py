"""Signs that rows are not what a model was fitted on: another scale, or a blank column."""

import numpy as np
import polars as pl

from polars_ml.config import doubt
from polars_ml.core.chain import Chain
from polars_ml.core.saving import PoolsRows
from polars_ml.core.step import Transformer
from polars_ml.data.choice import typed_blanks
from polars_ml.data.features import as_floats
from polars_ml.data.schema import Schema
from polars_ml.data.text import is_blank

_LEAST_ROWS = 30  # Fewer than these say too little about their scale.
_STANDARD_DEVIATIONS = 2
_SAMPLE_VALUES = 100_000
_LEAST_SAMPLE_ROWS = 1000
# A column that often has gaps may be blank in a small batch, with more than this probability.
_BY_CHANCE = 1e-4


class InputCheck:
    """Counts, batch by batch, what the model's inputs hold in the user's own units."""

    def __init__(self, chain: Chain, used: set[str], schema: Schema) -> None:
        self._chain = chain
        self._features = chain.originals.subset(n for n in chain.originals.columns if n in used)
        self._training = pl.concat(
            fitted.tables["model_features"].filter(
                pl.col("column_name").is_in(list(used.intersection(own.columns)))
            )
            for fitted, own in chain.first_takers or [(chain.steps[0], chain.originals)]
        )
        numbers = self._training.filter(~pl.col("is_category"))
        self._numeric = self._features.subset(numbers["column_name"].unique(maintain_order=True))
        self._numbers = numbers
        # A constant has no scale to judge by, and a model of format 1 has no range.
        std = as_floats(numbers["std"])
        margin = np.where(std > 0, _STANDARD_DEVIATIONS * std, np.nan)
        self._low = as_floats(numbers["min"]) - margin
        self._high = as_floats(numbers["max"]) + margin
        self._n_rows = 0
        self._counts = np.zeros((3, numbers.height))  # Present, too low and too high.
        # A segment column is no feature, but is needed as much. Rows without choices never win.
        others = [
            name
            for step in (fitted.step for fitted in chain.steps)
            if isinstance(step, Transformer) and not isinstance(step, PoolsRows)
            for name in step.also_reads(schema)
            if name in schema
        ]
        self._blank = list(dict.fromkeys([*self._features.columns, *others]))

    def add(self, batch: pl.DataFrame) -> None:
        """Take the next rows, which the model has already accepted."""
        if batch.is_empty():
            return
        self._n_rows += batch.height
        most = max(_SAMPLE_VALUES // max(self._features.width, 1), _LEAST_SAMPLE_ROWS)
        places = np.random.default_rng(0).integers(batch.height, size=most)
        sample = self._cleaned(batch[np.sort(places)] if batch.height > most else batch)
        if self._numeric.columns:
            values = np.asarray(self._numeric.read(sample))
            masks = (~np.isnan(values), values < self._low[:, None], values > self._high[:, None])
            self._counts += np.sum(masks, axis=2) * (batch.height / sample.height)
        self._blank = [name for name in self._blank if _has_no_values(sample[name])]
        if self._blank and sample.height < batch.height:
            whole = self._cleaned(batch)
            self._blank = [name for name in self._blank if _has_no_values(whole[name])]

    def _cleaned(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._chain.clean(typed_blanks(rows, self._chain.inputs))

    def doubt_scale(self) -> None:
        """Refuse rows in which an input's median is far beyond its range in training."""
        present, below, above = self._counts
        is_off = (present >= _LEAST_ROWS) & (2 * np.maximum(below, above) > present)
        if not is_off.any():
            return
        place = int(is_off.argmax())
        known = self._numbers.row(place, named=True)
        side, bound = ("above", self._high) if above[place] > below[place] else ("below", self._low)
        doubt(
            f"the rows seem to be on another scale: most values of {known['feature']!r} are "
            f"{side} {bound[place]:.4g}, but the model was fitted on values from "
            f"{known['min']:.4g} to {known['max']:.4g}",
            "if it was fitted on z-scores or logs, fit it on the raw rows with those steps inside, "
            "as in `raw.ml.fit(pml.Log(), pml.Standardize(), pml.KMeans(4))`. Otherwise check the "
            "column's unit.",
        )

    @property
    def blank_columns(self) -> list[str]:
        """The inputs that have no value in any row, though they seldom missed one in training."""
        if self._n_rows < 2:
            return []
        return [n for n in self._blank if self._missing_share(n) ** self._n_rows < _BY_CHANCE]

    def _missing_share(self, column: str) -> float:
        rows = self._training.filter(pl.col("column_name") == column)
        as_level = rows.filter(pl.col("level").is_null() & ~pl.col("is_pooled"))["mean"]
        return float(max([0.0, *as_level.drop_nulls(), *rows["missing_share"].drop_nulls()]))


def _has_no_values(series: pl.Series) -> bool:
    values = series.alias("values")
    if values.dtype.is_nested():
        values = values.explode()
    return is_blank(values.drop_nans() if values.dtype.is_float() else values)
