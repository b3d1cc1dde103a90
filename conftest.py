"""Settings shared by the tests and the docstring examples."""

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import polars_ml as pml

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update(pl=pl, pml=pml)
