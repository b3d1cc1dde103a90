"""The gain by chance, where a respondent has several rows."""

import numpy as np
import polars as pl
import pytest


def share_of_category(seed, *, per_person, effect=0.0, gaps=0.0, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=1000)
    level = rng.integers(0, 50, 250).repeat(4) if per_person else rng.integers(0, 50, 1000)
    errors = rng.normal(0, 0.7, 1000) + rng.normal(0, 0.7, 250).repeat(4)
    y = 0.65 * x + effect * (level % 2 * 2 - 1) + errors
    frame = pl.DataFrame(
        {
            "y": y > 0 if options.get("logistic") else y,
            "x": np.where(rng.random(1000) < gaps, np.nan, x),
            "town": [f"town {each}" for each in level],
            "person": np.arange(1000) // 4,
        }
    )
    result = frame.ml.key_drivers(
        "y", ["x", "town"], methods="linear", respondent="person", **options
    )
    return result.filter(driver="town")["share"].item()


@pytest.mark.filterwarnings("ignore::polars_ml.PolarsMLWarning")
@pytest.mark.parametrize("options", [{}, {"gaps": 0.2}, {"logistic": True, "gaps": 0.2}])
def test_a_category_of_noise_that_describes_the_person_gets_little(options):
    shares = [share_of_category(seed, per_person=True, **options) for seed in range(12)]

    assert np.mean(shares) < 0.06


@pytest.mark.parametrize("per_person", [True, False])
def test_a_category_that_matters_keeps_its_share(per_person):
    shares = [share_of_category(seed, per_person=per_person, effect=0.65) for seed in range(12)]

    assert np.mean(shares) == pytest.approx(0.5, abs=0.04)
