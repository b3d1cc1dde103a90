"""The `ml` namespace of DataFrame, LazyFrame and Expr."""

from typing import Any, overload

import polars as pl

from polars_ml.errors import InputError
from polars_ml.namespace.expression import ExprNamespace
from polars_ml.namespace.frame import FrameNamespace


@overload
def ml(target: pl.DataFrame, /) -> FrameNamespace[pl.DataFrame]: ...
@overload
def ml(target: pl.LazyFrame, /) -> FrameNamespace[pl.LazyFrame]: ...
@overload
def ml(target: pl.Expr, /) -> ExprNamespace: ...
def ml(target: Any, /) -> Any:
    """The same as `target.ml`, but with static types, since checkers cannot see that attribute.

    Examples
    --------
    >>> pml.ml(pl.DataFrame({"spend": [10, 20, 30]})).standardize()["spend"].to_list()
    [-1.0, 0.0, 1.0]
    """
    if not isinstance(target, pl.DataFrame | pl.LazyFrame | pl.Expr):
        raise InputError(
            f"`ml` takes a Polars DataFrame, LazyFrame or Expr, got {type(target).__name__}"
        )
    return ExprNamespace(target) if isinstance(target, pl.Expr) else FrameNamespace(target)


class _Accessor:
    """Polars' own registration caches the namespace on the frame: a cycle that keeps it alive."""

    def __init__(self, namespace: type) -> None:
        self._namespace = namespace

    def __get__(self, target: object, owner: type) -> Any:
        return self._namespace if target is None else self._namespace(target)


for _owner, _namespace in (
    (pl.DataFrame, FrameNamespace),
    (pl.LazyFrame, FrameNamespace),
    (pl.Expr, ExprNamespace),
):
    setattr(_owner, "ml", _Accessor(_namespace))  # noqa: B010
