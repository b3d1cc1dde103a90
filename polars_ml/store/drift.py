"""The record of how each scored batch differs from the training rows."""

from datetime import datetime
from hashlib import sha256

import polars as pl

from polars_ml.core.tables import COUNT, TEXT, Table
from polars_ml.errors import InputError
from polars_ml.model import Model
from polars_ml.model.drift import DRIFT, drift_table
from polars_ml.model.sql.text import identifier, literal
from polars_ml.store.frames import Connection, insert, value_of
from polars_ml.store.membership import Staged
from polars_ml.store.rows import SavedRows

_TIME = pl.Datetime("us")
MODEL_DRIFT = Table(
    DRIFT.name,
    "One row per scored batch and figure that compares it with the training rows.",
    batch=(TEXT, "Identifies the batch: its as_of, or else a digest of its keys and figures."),
    as_of=(_TIME, "The date or time that the batch stands for, if one was given."),
    scored_at=(_TIME, "When the batch was last scored, in UTC."),
    n_rows=(COUNT, "The keys in the batch."),
    **{column: (dtype, DRIFT.comments[column]) for column, dtype in DRIFT.items()},
)
_TABLE = f"_polars_ml.{MODEL_DRIFT.name}"


def measure(
    connection: Connection, model: Model, rows: SavedRows, staged: Staged, as_of: datetime | None
) -> pl.DataFrame | None:
    """The batch's rows of `model_drift`. A single row has no distribution, and so has none."""
    if staged.count < 2:
        return None
    try:
        figures = drift_table(model.steps, rows.frame, quiet=True)
    except InputError:  # There is nothing to compare, which is no reason not to score.
        return None
    if as_of is None:
        key = ", ".join(map(identifier, rows.outputs.key))
        keys = value_of(connection, f"select bit_xor(hash({key})) from _polars_ml.{staged.table}")
        # Rounded, since the last bits depend on the order of the rows.
        text = repr((keys, figures["current"].round_sig_figs(6).to_list()))
        batch = sha256(text.encode()).hexdigest()[:12]
    else:
        batch = as_of.isoformat(" ").removesuffix(" 00:00:00")
    return figures.fill_nan(None).with_columns(
        step=len(model.steps) - 1,
        batch=pl.lit(batch),
        as_of=pl.lit(as_of, _TIME),
        scored_at=pl.lit(staged.scored_at, _TIME),
        n_rows=staged.count,
    )


def record(connection: Connection, run_id: int, figures: pl.DataFrame) -> None:
    """Add a batch to a run's record, in the place of an earlier scoring of the same batch."""
    own = f"{_TABLE} where run_id = {run_id}"
    connection.execute(f"delete from {own} and batch = {literal(figures['batch'][0])}")
    first = value_of(connection, f"select coalesce(max(row_index) + 1, 0) from {own}")
    numbers = pl.int_range(first, first + figures.height)
    insert(connection, _TABLE, figures.with_columns(run_id=run_id, row_index=numbers))
