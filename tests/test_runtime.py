"""Start-up, settings, threads and progress."""

import gc
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from polars_ml.config import Carried, doubt
from tests.processes import posix_only, run_python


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

    assert heavy & set(run_python(code).split()) == set()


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


def streams():
    """Whether this thread's memory limit is too low for a fit that cannot stream."""
    try:
        pl.LazyFrame({"x": [1, 2, 3], "y": list("aab")}).ml.fit(pml.KNN("y", 1))
    except pml.LimitError:
        return True
    return False


def test_blocks_in_two_threads_do_not_leak():
    entered, finished = threading.Event(), threading.Event()

    def starved():
        with pml.Config(memory_limit=0):
            entered.set()
            finished.wait()
            return streams()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(starved)
        entered.wait()
        with pml.Config(threads=1):
            during = streams()
            finished.set()
            inside = other.result()

    assert (inside, during, streams()) == (True, False, False)


def test_a_block_may_end_on_another_thread():
    def starving():
        with pml.Config(memory_limit=0):
            yield

    block = starving()
    next(block)
    ThreadPoolExecutor(1).submit(block.close).result()

    assert not streams()


def test_a_plain_call_holds_for_every_thread():
    code = """
import polars as pl, polars_ml as pml
from concurrent.futures import ThreadPoolExecutor
pml.Config(memory_limit=0)
query = pl.LazyFrame({"x": [1, 2, 3], "y": list("aab")})
print(repr(ThreadPoolExecutor().submit(query.ml.fit, pml.KNN("y", 1)).exception()))"""

    assert run_python(code).startswith("LimitError")


def test_strictness_travels_to_another_process_and_the_memory_limit_does_not():
    with pml.Config(strict=False, memory_limit=0):
        sent = pickle.dumps([Carried(doubt), Carried(streams)])
    lenient, streaming = pickle.loads(sent)

    with pytest.warns(pml.PolarsMLWarning, match="a totals row"):
        lenient("a totals row", "drop it.")
    with pytest.raises(pml.InputError, match="strict=False"):
        doubt("a totals row", "drop it.")
    assert not streaming()


def test_a_containers_limits_are_obeyed():
    code = """
import proclimits, types
proclimits.get_cpu_limit = lambda: 0.5
proclimits.get_memory_budget = lambda: types.SimpleNamespace(available=4000)
from polars_ml import config
print(config.thread_count(), config.memory_limit())"""

    assert run_python(code).split() == ["1", "1000"]


@posix_only
@pytest.mark.parametrize(
    "call",
    [
        "frame.select(pl.struct(pl.exclude('g')).ml.kmeans(1000, n_init=1000).over('g'))",
        "frame.lazy().ml.kmeans(1000, pl.exclude('g'), n_init=1000).collect()",
    ],
    ids=["over", "lazy"],
)
def test_ctrl_c_stops_a_fit_inside_a_query(call):
    # The fit would take hours. Polars may raise a second KeyboardInterrupt after the first.
    code = f"""
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
import numpy as np, polars as pl, polars_ml
frame = pl.DataFrame(np.random.default_rng(0).random((100_000, 8))).with_columns(
    g=pl.int_range(pl.len()) % 2
)
frame.head(3000).ml.kmeans(2, pl.exclude("g"))
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    try:
        {call}
    finally:
        threading.Event().wait(0.01)
except KeyboardInterrupt:
    print("stopped")"""

    assert run_python(code).split() == ["stopped"]


@pytest.mark.parametrize("encoding", ["cp1251", "ascii"])
def test_a_model_prints_in_any_encoding(encoding):
    code = """
import polars as pl, polars_ml as pml
frame = pl.DataFrame({"caf\\xe9": [1, 2, 4, 3, 7, 5], "y": [1, 3, 4, 4, 9, 5]})
print(frame.ml.fit(pml.KeyDrivers("y", methods="linear")))"""

    assert "R2" in run_python(code, PYTHONIOENCODING=encoding)


@pytest.mark.parametrize(
    "failing",
    [pl.col("x").cast(pl.UInt8), pl.col("x").gather(10**9), pl.col("absent")],
    ids=["cast", "bounds", "column"],
)
def test_a_failing_query_on_a_frame_is_never_serialized(failing, monkeypatch):
    calls = []
    monkeypatch.setattr(pl.LazyFrame, "serialize", lambda *_, **__: calls.append(1))
    query = pl.LazyFrame({"x": [1, 2, 1000]}).with_columns(y=failing)

    with pytest.raises(pl.exceptions.PolarsError):
        query.ml.fit(pml.Standardize())

    assert not calls


@pytest.mark.parametrize(
    "options", [{"strict": "no"}, {"threads": 0}, {"threads": 1.5}, {"memory_limit": "lots"}]
)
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
