"""After `python -m polars_ml warm`, nothing is left to compile."""

import json
import sys

import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from tests.processes import run_python

NAMES = list("abcdefgh")
ALL = pl.col(NAMES)
PACKED = pl.concat_arr(ALL)
COLUMNS = {
    **{
        str(dtype): ALL.cast(dtype)
        for dtype in (pl.Float64, pl.Float32, pl.Float16, pl.Int64, pl.Int8, pl.Decimal(9, 2))
    },
    "Boolean": ALL > 0,
    "Duration": ALL.cast(pl.Int64).cast(pl.Duration("ms")),
    "gaps": pl.when(ALL > -25).then(ALL),
    "Array": PACKED,
    "Float32 Array": PACKED.cast(pl.Array(pl.Float32, 8)),
    "Float16 List": PACKED.cast(pl.List(pl.Float16)),
    "mixed": [pl.col("a").cast(pl.Float32), "b", (pl.col("c") > 0).cast(pl.String) + "!"],
}


def signatures():
    """What has been compiled or loaded, of each kernel in the modules imported so far."""
    from polars_ml.numerics.jit import kernel

    kind = type(kernel(signatures))
    modules = [module for name, module in sys.modules.items() if name.startswith("polars_ml.")]
    kernels = {x for module in modules for x in vars(module).values() if isinstance(x, kind)}
    called = {name for each in kernels for name in each.py_func.__code__.co_names}
    found = {f"{x.__module__}.{x.__name__}{types}" for x in kernels for types in x.signatures}
    unused = [x.__name__ for x in kernels if not x.signatures and x.__name__ not in called]
    return found, unused


def use_every_verb(n, columns):
    random = np.random.default_rng(1)
    raw = pl.DataFrame(10 * random.normal(size=(n, 8)), schema=NAMES, orient="row")
    used = raw.select(columns).columns
    frame = raw.select(columns).with_columns(
        label=random.choice(["p", "q", "r"], n),
        y=raw["a"] + random.normal(size=n),
        w=random.integers(1, 4, n),
        id=pl.int_range(n),
    )
    frame = pl.concat([frame[:7], frame[7:]]) if n < 1000 else frame
    few = frame.head(1500)
    model = frame.ml.fit(pml.Standardize(used), pml.PCA(2), pml.KMeans(2, effort="quick"))
    model.transform(frame), model.drift(frame)
    frame.ml.kmeans(3, used, weights="w", distance=True, effort="quick")
    with pml.Config(memory_limit=0):
        frame.lazy().ml.fit(pml.KMeans(2, used, standardize=True, effort="quick"))
    frame.ml.key_drivers("y", used, methods="linear", by="label", weights="w")
    few.select(pl.struct(used).ml.kmeans(2).over("label"))
    few.ml.silhouette("label", used)
    few.ml.knn("label", [1, 3], used)
    few.ml.knn("y", 3, used, train=frame, standardize=True)
    few.ml.neighbors(2, used, key="id")


def report():
    import pkgutil
    import warnings
    from importlib import import_module

    from polars_ml.__main__ import main

    sys.argv = ["polars_ml", "warm"]
    assert main() == 0
    for module in pkgutil.walk_packages(pml.__path__, "polars_ml."):
        if ".kernels." in module.name or ".numerics." in module.name:
            import_module(module.name)
    warmed, unused = signatures()
    with warnings.catch_warnings(action="ignore"):
        for columns in COLUMNS.values():
            for n in (200, 20_000):
                use_every_verb(n, columns)
    print(json.dumps({"unused": unused, "new": sorted(signatures()[0] - warmed)}))


@pytest.fixture(scope="module")
def found():
    from polars_ml.numerics.cache import folders

    # With the suite's own cache, kernels are loaded and not compiled. Either way they are counted.
    code = "from tests.test_warming import report; report()"
    return json.loads(run_python(code, NUMBA_CACHE_DIR=next(folders())).splitlines()[-1])


def test_warm_reaches_every_kernel(found):
    assert found["unused"] == []


def test_no_verb_or_column_type_needs_another_signature(found):
    assert found["new"] == []


def test_warm_fails_if_it_can_keep_nothing(tmp_path):
    (tmp_path / "file").touch()
    code = "import sys; from polars_ml.__main__ import main; sys.argv[1:] = ['warm']; print(main())"

    assert run_python(code, NUMBA_CACHE_DIR=tmp_path / "file/cache").split() == ["1"]
