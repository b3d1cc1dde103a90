"""Write a small store of the current format: `python -m tests.store_fixture`.

Run it when adding a migration. The files of released formats must never be written again.
"""

import lzma
import tempfile
from pathlib import Path

import polars as pl

import polars_ml as pml
from polars_ml.store.migrations import current_version
from tests.store_helpers import choices

FOLDER = Path(__file__).parent / "fixtures"
LINE = pl.DataFrame({"id": list("abcdef"), "x": [0, 1, 2, 10, 11, 30]})


def packed(version):
    return FOLDER / f"store_v{version}.duckdb.xz"


def unpack(version, folder):
    path = folder / f"store_v{version}.duckdb"
    path.write_bytes(lzma.decompress(packed(version).read_bytes()))
    return path


def fill(store):
    for k, as_of in ((2, "2026-01-01"), (3, "2026-02-01")):
        model = LINE.ml.fit(pml.Standardize(), pml.PCA(1), pml.KMeans(k))
        store.save("line", model, rows=LINE, key="id", as_of=as_of)
    store.score("line", pl.DataFrame({"id": ["g"], "x": [29]}))
    # Uncorrelated drivers, whose shares are therefore 4 to 1.
    design = pl.DataFrame({"a": [-1, -1, 1, 1] * 50, "b": [-1, 1, -1, 1] * 50})
    a, b = pl.col("a"), pl.col("b")
    survey = design.with_columns(y=2 * a + b + a * b)
    store.save("csat", survey.ml.fit(pml.KeyDrivers("y", methods="linear")))
    store.save("sizes", LINE.with_columns(large=pl.col("x") > 5).ml.fit(pml.KNN("large", 1)))
    step = pml.LatentClass("chosen", 2, ["price", "quality"], person="person")
    store.save("tastes", choices().ml.fit(step), rows=choices(), key="person")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fixture.duckdb"
        fill(pml.Store(path))
        packed(current_version()).write_bytes(lzma.compress(path.read_bytes()))
