"""A save with the `as_of` of an earlier run, which replaces that run but loses no scored row."""

from dataclasses import replace
from datetime import datetime

import polars as pl
from polars.testing import assert_frame_equal

from polars_ml.data.schema import schema_of
from polars_ml.errors import InputError, StoreError
from polars_ml.model import Model
from polars_ml.model.sql.text import identifier
from polars_ml.store import runs
from polars_ml.store.frames import Connection, run_long, types_of, value_of
from polars_ml.store.membership import Staged, same_key
from polars_ml.store.outputs import Outputs
from polars_ml.store.rows import SavedRows
from polars_ml.store.runs import Run, timestamp

# These describe the search or the frame, or are looked up afresh, and change no row's outputs.
_INCIDENTAL = ("model_metrics", "skipped_columns", "cluster_names")


class Rerun:
    """Decides, without writing, what passes from the old run to the new. Or it refuses."""

    def __init__(
        self,
        connection: Connection,
        old: Run,
        model: Model,
        rows: SavedRows | None,
        new: Staged | None,
    ) -> None:
        self._connection = connection
        self._old = old
        self._new = new if new and new.count else None
        self._left_out: str | None = None  # A query for the scored rows that the new ones lack.
        self._is_same_fit = _is_same_fit(connection, old, model, rows)
        if not old.n_keys:
            return
        if self._new is None or rows is None:
            if not self._is_same_fit:
                raise self._refusal(f"has {old.n_keys:,} rows, and this save has none")
        else:
            self._find_left_out(self._new, rows.outputs.key)

    def _find_left_out(self, new: Staged, key: list[str]) -> None:
        connection = self._connection
        old = self._old
        scored = (
            f"select * from _polars_ml.{old.rows_table} "
            f"where scored_at <> {timestamp(self._rows_saved_at())}"
        )
        has_same_key = set(key) == set(old.key_columns)
        if has_same_key:
            same = same_key(connection, old, new)
            scored = (
                f"select old.* from ({scored}) old anti join _polars_ml.{new.table} new on {same}"
            )
        if not (count := value_of(connection, f"select count(*) from ({scored})")):
            return
        problem = f"has {count:,} scored {'key' if count == 1 else 'keys'} that these rows lack"
        if not self._is_same_fit:
            raise self._refusal(f"{problem}, and another fit gave their results")
        if not (has_same_key and _keys_fit(connection, scored, key, new)):
            raise self._refusal(f"{problem}, and its key has other columns or types")
        self._left_out = scored

    def _rows_saved_at(self) -> datetime:
        """Format 1 does not record it, but stamped the rows of a save just before its run."""
        old = self._old
        first = f"select least(min(scored_at), {timestamp(old.saved_at)}) from _polars_ml."
        return old.rows_saved_at or value_of(self._connection, f"{first}{old.rows_table}")

    def _refusal(self, problem: str) -> StoreError:
        old = self._old
        return StoreError(
            f"run {old.run_id} of {old.model!r}, which has the same `as_of`, {problem}. Replacing "
            "it would lose them",
            "include them in `rows`, or save with another `as_of`. To give them up, first call "
            f"`store.delete({old.model!r}, run_id={old.run_id})`.",
        )

    def carry_out(self, new: Run) -> Run:
        """Remove the old run, and return the new one with what it inherits."""
        connection = self._connection
        old = self._old
        if self._is_same_fit:
            connection.execute(
                f"update _polars_ml.model_drift set run_id = {new.run_id} "
                f"where run_id = {old.run_id}"
            )
        if self._left_out is not None:
            target = f"_polars_ml.{new.rows_table}"
            shared = types_of(connection, target).keys() & types_of(
                connection, f"({self._left_out})"
            )
            kept = f"select {', '.join(map(identifier, shared))} from ({self._left_out})"
            count = run_long(connection, f"insert into {target} by name {kept}")
            new = replace(new, n_keys=new.n_keys + count)
        elif self._new is None and old.n_keys:
            # The two swap their rows, so that an empty table goes with the old run.
            inherited = {name: getattr(old, name) for name in runs.ROW_FIELDS}
            inherited["rows_saved_at"] = self._rows_saved_at()
            old = replace(old, rows_table=new.rows_table)
            new = replace(new, **inherited)
        runs.remove(connection, [old])
        return new


def _keys_fit(connection: Connection, query: str, key: list[str], new: Staged) -> bool:
    """Whether the keys of a query keep their values in the types of the staged table."""
    types = types_of(connection, f"_polars_ml.{new.table}")
    changed = " or ".join(
        f"try_cast({column} as {types[name]})::varchar is distinct from {column}::varchar"
        for name, column in zip(key, map(identifier, key), strict=True)
    )
    return not value_of(connection, f"select count(*) from ({query}) where {changed}")


def _is_same_fit(connection: Connection, run: Run, model: Model, rows: SavedRows | None) -> bool:
    """Whether the tables are equal but for rounding, which varies between streamed fits.

    Options may differ if the outputs do not: a rerun is often matched to the run it replaces.
    """
    try:
        old = runs.load(connection, run.run_id)
    except (StoreError, InputError):  # Its steps are not defined here.
        return False
    if [type(fitted.step) for fitted in old.steps] != [type(fitted.step) for fitted in model.steps]:
        return False
    is_format_1 = run.rows_saved_at is None
    for before, now in zip(old.steps, model.steps, strict=True):
        for name, table in before.tables.items():
            known = [s.name for s in table if not is_format_1 or s.null_count() < table.height]
            if (
                known
                and name not in _INCIDENTAL
                and not _close(table[known], now.tables[name][known])
            ):
                return False
    if [f.step.options() for f in old.steps] == [f.step.options() for f in model.steps]:
        return True
    if rows is None or rows.head.is_empty():
        return False
    outputs = Outputs(old, schema_of(rows.head), rows.outputs.key)
    return _close(outputs.of(rows.head), rows.outputs.of(rows.head))


def _close(first: pl.DataFrame, second: pl.DataFrame) -> bool:
    try:
        assert_frame_equal(first.fill_nan(None), second.fill_nan(None), rel_tol=1e-9, abs_tol=1e-12)
    except AssertionError:
        return False
    return True
