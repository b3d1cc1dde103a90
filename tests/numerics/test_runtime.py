"""Start-up, settings, threads and progress."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml

ROOT = Path(__file__).parents[2]


def run_python(code, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def large():
    return pl.DataFrame(np.random.default_rng(0).normal(size=(300_000, 3)), orient="row")


def test_importing_and_small_projections_load_no_heavy_library():
    code = """
import sys, polars as pl, polars_ml
pl.DataFrame({"x": [1, 2, 4], "y": [2, 1, 3]}).ml.standardize().ml.pca(1)
print(*sys.modules)"""
    heavy = {
        "altair",
        "distributed",
        "duckdb",
        "numba",
        "pandas",
        "pyarrow",
        "scipy",
        "sklearn",
        "xgboost",
    }

    assert heavy & set(run_python(code).stdout.split()) == set()


def test_kernels_are_cached_privately_when_install_and_home_are_read_only(tmp_path):
    # Permissions do not bind root, so refuse the two folders the way the system would.
    code = f"""
import tempfile
real = tempfile.TemporaryFile
def guarded(*arguments, dir=None, **options):
    if not str(dir).startswith({str(tmp_path)!r}):
        raise PermissionError(dir)
    return real(*arguments, dir=dir, **options)
tempfile.TemporaryFile = guarded
import polars as pl, polars_ml
print(pl.select(x=pl.int_range(200_001)).ml.standardize()["x"][100_000])"""

    result = run_python(code, TMPDIR=str(tmp_path), NUMBA_CACHE_DIR="")

    (folder,) = tmp_path.glob("polars_ml-kernels-*")
    assert float(result.stdout) == pytest.approx(0, abs=1e-12)
    assert folder.stat().st_mode & 0o077 == 0
    assert list(folder.rglob("*.nbi"))


def test_the_namespace_keeps_no_frame_alive():
    gc.disable()
    try:
        frame = pl.DataFrame({"x": [1, 2, 4]})
        frame.ml.standardize()
        alive = weakref.ref(frame)
        del frame
        assert alive() is None
    finally:
        gc.enable()


def test_calls_from_several_threads_do_not_interfere(large):
    def chain(_):
        return large.ml.pca(2).ml.kmeans(3)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(chain, range(4))

    for other in others:
        assert_frame_equal(other, first, check_exact=True)


def test_config_lasts_for_its_block_or_its_function():
    query, step = pl.LazyFrame({"x": [1, 2, 3], "y": list("aab")}), pml.KNN("y", 1)

    @pml.Config(memory_limit=0)
    def starved():
        return query.ml.fit(step)

    assert query.ml.fit(step).steps[0].metric("n_rows") == 3
    with pytest.raises(pml.LimitError):
        starved()
    with pml.Config(memory_limit="1 kB"):
        with pytest.raises(pml.LimitError), pml.Config(memory_limit="8"):
            query.ml.fit(step)
        assert query.ml.fit(step).steps[0].metric("n_rows") == 3


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"memory_limit": "lots"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(pml.InputError, match=next(iter(options))):
        pml.Config(**options)


@pytest.mark.parametrize(
    ("terminal", "setting", "shown"),
    [(True, None, True), (False, None, False), (False, True, True), (True, False, False)],
)
def test_slow_work_shows_a_bar_in_a_terminal_only(
    large, capsys, monkeypatch, terminal, setting, shown
):
    monkeypatch.setattr("polars_ml.progress._DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)

    with pml.Config(progress=setting):
        large.ml.fit(pml.Standardize())

    assert ("Standardize" in capsys.readouterr().err) == shown


def test_quick_work_shows_no_bar(capsys):
    with pml.Config(progress=True):
        pl.DataFrame({"x": [1, 2, 3]}).ml.standardize()

    assert capsys.readouterr().err == ""
