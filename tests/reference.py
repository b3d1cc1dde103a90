"""Data and answers from R and elsewhere. They are not ours to ship, so tests skip without them."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

FOLDER = Path(os.environ.get("POLARS_ML_REFERENCE", Path(__file__).parents[2] / "shared/reference"))
REASON = "the reference data is not here; set POLARS_ML_REFERENCE to its folder"


def path(name):
    if not FOLDER.is_dir():
        pytest.skip(REASON)
    return FOLDER / name


def read(name):
    return pl.read_csv(path(name), infer_schema_length=None)


def cases(name, keep=lambda case: True):
    """The cases of one JSON file, for `pytest.mark.parametrize`."""
    if not FOLDER.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason=REASON))]
    found = json.loads((FOLDER / name).read_text())
    return [pytest.param(case, id=case["id"]) for case in found if keep(case)]


def close_to(expected, case):
    """Equal to `expected` within the case's tolerance."""
    return pytest.approx(expected, rel=case["tolerance"]["rtol"], abs=case["tolerance"]["atol"])
