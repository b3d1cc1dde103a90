"""Find a key that several rows have, in memory that does not grow with a stream of them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.model.sql.text import identifier
from polars_ml.store.frames import Connection, fetch

Key = tuple[object, ...]

_NUMPY_INTEGERS = (pl.Int64, pl.Int32, pl.UInt64, pl.UInt32)
_MOST_CODES = 1 << 24
_SUSPECTS_AT_A_TIME = 1000


class Proof:
    """Tries to show that keys are unique as their batches go by, which is quick where it works.

    They are if each is above the one before, or if their codes fit in memory and all differ.
    """

    def __init__(self) -> None:
        self._count, self._is_rising = 0, True
        self._last: list[pl.Series] = []
        self._codes: list[NDArray[np.integer]] | None = []

    def add(self, keys: pl.DataFrame) -> None:
        """Take the next batch of keys."""
        if self._is_rising:
            leading = pl.concat([*self._last, keys.to_series().alias("key")])
            self._is_rising, self._last = _rises(leading), [leading.tail(1)]
        self._count += keys.height
        if self._is_rising or self._codes is None or self._count > _MOST_CODES:
            self._codes = None
        else:
            self._codes.append(_codes_of(keys))

    def holds(self) -> bool:
        """Whether the keys so far are sure to be unique."""
        if self._is_rising or self._codes is None:
            return self._is_rising
        return _are_distinct(self._codes)


def repeat_in_frame(keys: pl.DataFrame) -> Key | None:
    """The first key that the frame has twice."""
    if _rises(keys.to_series().alias("key")) or _are_distinct([_codes_of(keys)]):
        return None
    repeats = keys.filter(keys.is_duplicated())
    return repeats.row(0) if repeats.height else None


def repeat_in_table(connection: Connection, table: str, key: list[str]) -> Key | None:
    """A key that the table has twice.

    DuckDB sorts any number of rows within its memory limit, but cannot group them within it.
    """
    columns = ", ".join(map(identifier, key))
    codes = f"select hash({columns}) as code from {table} order by code"
    repeated = f"select code from ({codes}) qualify code = lag(code) over ()"
    for suspects in fetch(connection, repeated).iter_slices(_SUSPECTS_AT_A_TIME):
        listed = ", ".join(f"{code}::ubigint" for code in suspects.to_series())
        found = fetch(
            connection,
            f"select {columns} from {table} where hash({columns}) in ({listed}) "
            f"group by {columns} having count(*) > 1 limit 1",
        )
        if found.height:
            return found.row(0)
    return None


def _rises(keys: pl.Series) -> bool:
    if not (keys.dtype.is_integer() or keys.dtype == pl.String):
        return False
    return all((part.slice(1) > part.head(-1)).all() for part in (keys.head(1000), keys))


def _codes_of(keys: pl.DataFrame) -> NDArray[np.integer]:
    is_whole = keys.width == 1 and keys.dtypes[0] in _NUMPY_INTEGERS
    return (keys.to_series() if is_whole else keys.hash_rows()).to_numpy()


def _are_distinct(parts: list[NDArray[np.integer]]) -> bool:
    codes = np.concatenate(parts)
    codes.sort()  # In NumPy, that is quicker than a hash table.
    return not (codes[1:] == codes[:-1]).any()
