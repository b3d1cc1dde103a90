"""A fitted model as a Polars expression."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

import polars as pl
import polars.selectors as cs

from polars_ml.config import Carried
from polars_ml.core.chain import Chain
from polars_ml.core.step import Transformer
from polars_ml.data.choice import typed_blanks
from polars_ml.data.schema import schema_of, unique
from polars_ml.errors import InputError, quoted

_MOST_KEPT_ROWS = 1 << 21
_SECONDS_PER_BYTE = 1e-7

# Weak on both sides: what a model's expressions share goes when the last of them does.
_scorers: "WeakKeyDictionary[Chain, ref[_Scorer]]" = WeakKeyDictionary()


def model_expression(chain: Chain, name: str | None) -> pl.Expr:
    """The expression for one of the chain's outputs, or for a struct of them all."""
    outputs = chain.outputs
    if name is not None and (not isinstance(name, str) or name not in outputs):
        raise InputError(f"the model has no output {name!r}", f"it gives {quoted(outputs, 30)}.")
    reader = _Reader(chain, name)
    first, *rest = chain.inputs.columns
    rows = pl.struct(
        cs.by_name(first).pipe_with_dtype(reader.begin_query),
        cs.by_name(rest),
        cs.by_name(_other_columns(chain), require_all=False),
    )
    dtype = pl.Struct(outputs) if name is None else outputs[name]
    scores = pl.map_batches([rows], Carried(reader), dtype, is_elementwise=chain.row_wise)
    return scores.alias("outputs" if name is None else name)


def _other_columns(chain: Chain) -> list[str]:
    """What the steps read besides their features, from a frame that has all it could have."""
    steps = [fitted.step for fitted in chain.steps if isinstance(fitted.step, Transformer)]
    roles = {name: pl.Null() for step in steps for name in step.roles().values()}
    wanted = unique(name for step in steps for name in step.also_reads(roles))
    return [name for name in wanted if name not in {*chain.inputs.columns, *chain.written}]


class _Reader:
    """The function behind one expression: from a struct of inputs to its part of the outputs."""

    def __init__(self, chain: Chain, name: str | None) -> None:
        self._chain = chain
        self._name = name
        self._place = None if name is None else list(chain.outputs).index(name)
        self.calls = len(chain.outputs) if name is None else 1  # Each field taken may be a call.
        known = _scorers.get(chain)
        self._scorer = (known and known()) or _Scorer(chain)
        self._scorer.readers.add(self)
        _scorers[chain] = ref(self._scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self._chain, self._name)

    def begin_query(self, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """Polars calls this as it plans a query."""
        self._scorer.forget()
        return column

    def __call__(self, inputs: Sequence[pl.Series], return_dtype: object = None) -> pl.Series:
        """Polars offers `return_dtype` first, and calls again without it after a TypeError."""
        columns = self._scorer.outputs(inputs[0].struct.unnest())
        if self._place is not None:
            return columns[self._place]
        return columns[0].to_frame().hstack(columns[1:]).to_struct()


@dataclass(eq=False)
class _Batch:
    rows: pl.DataFrame
    calls_left: int
    thread: int = field(default_factory=threading.get_ident)
    running: threading.Lock = field(default_factory=threading.Lock)
    outputs: list[pl.Series] | None = None


class _Scorer:
    """Applies a model once to each batch, though Polars calls once for each expression on it."""

    def __init__(self, chain: Chain) -> None:
        self.readers: WeakSet[_Reader] = WeakSet()
        self._chain = chain
        self._checked: list[pl.DataType] = []
        self._batches: list[_Batch] = []
        self._lock = threading.Lock()

    def outputs(self, rows: pl.DataFrame) -> list[pl.Series]:
        """All the outputs for these rows."""
        calls = sum(reader.calls for reader in list(self.readers)) if rows.height > 1 else 1
        if calls == 1:  # For a single row, sharing costs about as much as it saves.
            return self._compute(rows)
        batch, is_new = self._claim(rows, calls)
        if is_new:
            try:
                batch.outputs = self._compute(rows)
            finally:
                batch.running.release()
        elif batch.thread != threading.get_ident():
            # Polars' threads take on each other's work, so the other call may be waiting for this
            # very thread. Computing again after a while is safe, where waiting for good is not.
            patience = 1 + _SECONDS_PER_BYTE * rows.estimated_size()
            if batch.running.acquire(timeout=patience):
                batch.running.release()
        return batch.outputs or self._compute(rows)

    def forget(self) -> None:
        """Drop the batches of earlier queries: their rows may lie in an array since refilled."""
        with self._lock:
            self._batches = []

    def _claim(self, rows: pl.DataFrame, calls: int) -> tuple[_Batch, bool]:
        """The batch of these rows, and whether this call is the first for it."""
        fresh = _Batch(rows, calls - 1)
        fresh.running.acquire()
        compared: set[_Batch] = set()
        while True:
            with self._lock:
                others = [batch for batch in self._batches if batch not in compared]
                if not others:
                    recent = self._batches[-2 * pl.thread_pool_size() :]
                    self._batches = [*(b for b in recent if len(b.rows) < _MOST_KEPT_ROWS), fresh]
                    return fresh, True
            for batch in others:  # Outside the lock, since comparing calls into Polars.
                if batch.rows.equals(rows) and batch.rows.dtypes == rows.dtypes:
                    return self._used(batch), False
            compared.update(others)

    def _used(self, batch: _Batch) -> _Batch:
        with self._lock:
            batch.calls_left -= 1
            self._batches = [each for each in self._batches if each.calls_left > 0]
        return batch

    def _compute(self, rows: pl.DataFrame) -> list[pl.Series]:
        """Types that fit as they are need no second look, which is a sixth of one row's time."""
        if (dtypes := rows.dtypes) != self._checked:
            self._chain.schema_after(schema_of(rows))  # Refuses columns that do not fit.
            rows = typed_blanks(rows, self._chain.inputs)
            if rows.dtypes == dtypes:
                self._checked = dtypes
        return self._chain.run(rows)
