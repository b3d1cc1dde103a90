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
    few.head(200).ml.mixture(2, used, covariance="diag")
    frame.ml.profile("label", used, weights="w")


def use_other_options():
    random = np.random.default_rng(2)
    wide = pl.DataFrame({"v": random.normal(size=(2000, 64)).astype(np.float32)})
    wide.with_columns(w=random.random(2000)).ml.kmeans(40, "v", weights="w", effort="quick")
    wide.ml.kmeans(40, "v").ml.silhouette("cluster", "v")
    wide.lazy().ml.pca(3, "v", reconstruction_error=True).collect()
    frame = pl.DataFrame(random.normal(size=(120, 3)), schema=["a", "b", "c"], orient="row")
    frame.ml.choose_k(range(1, 4), resamples=2)
    frame.ml.fit(pml.KMeans(2, history=True, match=frame.ml.fit(pml.KMeans(2))))
    frame = frame.with_columns(w=random.random(120), occasion=pl.int_range(120) // 2)
    frame = frame.with_columns(yes=pl.col("c") == pl.col("c").max().over("occasion"))
    gappy = frame.with_columns(pl.when(pl.col("a") > -1).then("a"))
    gappy.ml.key_drivers("yes", ["a", "b"], weights="w", logistic=True)
    frame.ml.latent_class("yes", [1, 2], ["a", "b"], n_init=1, personal=True)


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
        use_other_options()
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
