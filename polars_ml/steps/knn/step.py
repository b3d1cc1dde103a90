"""The KNN step."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from polars_ml.data.choice import Columns
from polars_ml.steps.base import Transformer
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_SELECTION, KNN_TARGET
from polars_ml.steps.tables import FEATURE_SCALING


@dataclass(frozen=True, eq=False, repr=False)
class KNN(Transformer):
    """The step of `frame.ml.knn`, which describes the options."""

    target: str
    k: int | Sequence[int] = 5
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    task: str | None = None
    prefix: str = ""

    TABLES: ClassVar = {
        "feature_scaling": FEATURE_SCALING,
        "knn_selection": KNN_SELECTION,
        "knn_target": KNN_TARGET,
        "knn_classes": KNN_CLASSES,
        "knn_rows": KNN_ROWS,
    }
    ROLES: ClassVar = ("target",)
