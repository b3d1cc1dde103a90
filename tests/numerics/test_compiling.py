"""Compiling kernels, and keeping their machine code."""

import shutil
import subprocess
import sys

import pytest

from tests.processes import ROOT, posix_only, run_python

# Large enough for the kernel of moments, whose minimum comes from `simd.py`.
LOWEST = """
import polars as pl, polars_ml as pml
model = pl.select(x=pl.int_range(200_001)).ml.fit(pml.Standardize("x"))
print(model.tables["model_features"]["min"].item())
"""
COUNTING = f"""
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    exec({LOWEST!r})
print(bool(compiled.buffer))
"""


def pip(*arguments, **options):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    subprocess.run(command, check=True, **options)


def test_an_upgrade_runs_the_new_code_and_an_uninstall_leaves_nothing(tmp_path, monkeypatch):
    pytest.importorskip("pip")
    wheels = pytest.importorskip("hatchling.builders.wheel")
    source, environment = tmp_path / "source", tmp_path / "environment"
    for folder in ("polars_ml", "sql"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pyc*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    site = next(environment.rglob("site-packages"))
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    home = {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path, "NUMBA_CACHE_DIR": ""}

    def install_and_run():
        (wheel,) = wheels.WheelBuilder(str(source)).build(versions=["standard"])
        options = ["--no-index", "--no-deps", "--no-compile", "--force-reinstall"]
        pip("--python", environment, "install", *options, wheel)
        return float(run_python(LOWEST, cwd=tmp_path, PYTHONPATH=site, **home))

    before = install_and_run()
    simd = source / "polars_ml/numerics/simd.py"
    simd.write_text(simd.read_text("utf-8").replace('v.pick("<"', 'v.pick(">"'), "utf-8")
    after = install_and_run()
    pip("--python", environment, "uninstall", "--yes", "polars-ml")

    assert before == 0
    assert after != 0
    assert list(site.iterdir()) == []


def test_a_damaged_file_is_compiled_again_and_replaced(tmp_path):
    assert run_python(COUNTING, NUMBA_CACHE_DIR=tmp_path).split() == ["0.0", "True"]
    (file,) = tmp_path.glob("*.nbc")
    whole = file.read_bytes()

    for damaged in (b"", whole[:500] + bytes(8) + whole[508:]):
        file.write_bytes(damaged)
        assert run_python(COUNTING, NUMBA_CACHE_DIR=tmp_path).split() == ["0.0", "True"]
    assert run_python(COUNTING, NUMBA_CACHE_DIR=tmp_path).split() == ["0.0", "False"]


def test_a_cache_that_cannot_be_written_means_a_compile_in_memory(tmp_path):
    (tmp_path / "file").touch()

    assert float(run_python(LOWEST, NUMBA_CACHE_DIR=tmp_path / "file/cache")) == 0


@posix_only
def test_with_no_home_kernels_are_cached_privately(tmp_path):
    (home := tmp_path / "file").touch()
    no_environment = "import sys; sys.prefix = 'nowhere'\n"

    run_python(
        no_environment + LOWEST, HOME=home, XDG_CACHE_HOME=home, TMPDIR=tmp_path, NUMBA_CACHE_DIR=""
    )

    (folder,) = tmp_path.glob("polars_ml-kernels-*")
    assert folder.stat().st_mode & 0o077 == 0
    assert list(folder.glob("*.nbc"))


@pytest.mark.parametrize(
    ("name", "value"), [("NUMBA_DISABLE_JIT", 1), ("POLARS_ML_VECTOR_BYTES", 7)]
)
def test_a_setting_that_stops_the_compiler_is_named(name, value):
    code = f"import polars_ml\ntry: exec({LOWEST!r})\n"
    code += "except polars_ml.PolarsMLError as error: print(error)"

    assert name in run_python(code, **{name: value})


def test_the_vector_width_can_be_set():
    code = "from polars_ml.numerics.simd import DOUBLES; print(DOUBLES)"

    assert [int(run_python(code, POLARS_ML_VECTOR_BYTES=size)) for size in (64, 256)] == [8, 32]


def test_first_calls_from_three_threads_all_succeed():
    # A pause in each import, as on a busy machine, lets the threads' imports cross.
    code = """
import sys, time, polars as pl, polars_ml
from concurrent.futures import ThreadPoolExecutor
frame = pl.select(x=pl.int_range(60) ** 2, y=pl.int_range(60) % 7, label=pl.int_range(60) % 2 > 0)
calls = [
    lambda: frame.ml.kmeans(2, "x"),
    lambda: frame.ml.knn("label", 3, "x"),
    lambda: frame.ml.silhouette("y", "x"),
]
sys.addaudithook(lambda event, _: event == "import" and time.sleep(0.001))
print(*(len(result) for result in ThreadPoolExecutor(3).map(lambda call: call(), calls)))
"""
    assert run_python(code).split() == ["60"] * 3
