"""The LatentClass step."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from polars_ml.data.choice import Columns
from polars_ml.steps.base import Transformer
from polars_ml.steps.latent_class.tables import CLASS_COEFFICIENTS, CLASS_SELECTION, CLASS_SHARES
from polars_ml.steps.tables import CLUSTER_SUMMARY


@dataclass(frozen=True, eq=False, repr=False)
class LatentClass(Transformer):
    """The step of `frame.ml.latent_class`, which describes the options."""

    chosen: str
    n_classes: int | Sequence[int]
    columns: Columns | None = None
    _: KW_ONLY
    occasion: str = "occasion"
    person: str | None = None
    n_init: int = 20
    personal: bool = False
    seed: int = 0
    prefix: str = ""

    TABLES: ClassVar = {
        "cluster_summary": CLUSTER_SUMMARY,
        "class_coefficients": CLASS_COEFFICIENTS,
        "class_shares": CLASS_SHARES,
        "class_selection": CLASS_SELECTION,
    }
    ROLES: ClassVar = ("chosen", "occasion", "person")
    ROW_WISE: ClassVar = False
