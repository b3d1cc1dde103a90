"""`python -m polars_ml`."""

import sys

import pytest

import polars_ml as pml
from polars_ml.__main__ import main


@pytest.fixture
def taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tour.duckdb").write_text("the user's file")
    return tmp_path / "tour.duckdb"


def test_the_tour_prints_two_results_and_writes_a_new_file(taken, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["polars_ml"])

    assert main() == 0

    printed, path = capsys.readouterr().out, taken.with_name("tour_2.duckdb")
    assert taken.read_text() == "the user's file"
    assert f"The database is at {path.resolve()}" in printed
    assert "| cluster | wines |" in printed
    assert "| rank | driver" in printed
    store = pml.Store(path)
    assert store.sql("from cluster_membership").height == 178
    # These two have the highest correlations with the target, 0.59 and 0.57.
    top = store.sql("select driver from driver_rankings where rank <= 2")["driver"]
    assert set(top) == {"bmi", "log_triglycerides"}


def test_the_tour_refuses_a_named_file_that_exists(taken, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["polars_ml", str(taken)])

    with pytest.raises(SystemExit):
        main()

    assert "exists" in capsys.readouterr().err
    assert taken.read_text() == "the user's file"
