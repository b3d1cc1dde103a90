"""The `ml` namespace of DataFrame, LazyFrame and Expr."""

from typing import Any, overload

import polars as pl

from polars_ml.data.foreign import as_frame
from polars_ml.namespace.expression import ExprNamespace
from polars_ml.namespace.frame import FrameNamespace


@overload
def ml(target: pl.DataFrame, /) -> FrameNamespace[pl.DataFrame]: ...
@overload
def ml(target: pl.LazyFrame, /) -> FrameNamespace[pl.LazyFrame]: ...
@overload
def ml(target: pl.Expr, /) -> ExprNamespace: ...  # type: ignore[overload-overlap]
@overload
def ml(target: object, /) -> FrameNamespace[Any]: ...
def ml(target: Any, /) -> Any:
    """The same as `target.ml`, but with static types, since checkers cannot see that attribute.

    Examples
    --------
    >>> pml.ml(pl.DataFrame({"spend": [10, 20, 30]})).standardize()["spend"].to_list()
    [-1.0, 0.0, 1.0]
    """
    if isinstance(target, pl.Expr):
        return ExprNamespace(target)
    frame: Any = as_frame(target)
    return FrameNamespace(frame)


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
