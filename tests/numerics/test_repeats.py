import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_ml.numerics.repeats import first_equal_rows, originals


@given(
    rows=st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.5])] * 3), min_size=1),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
)
def test_each_row_points_to_the_first_that_equals_it(rows, dtype):
    values = np.array(rows, dtype).T

    for blocks in (values, list(values), [values[:2], values[2]]):
        assert first_equal_rows(blocks).tolist() == [rows.index(row) for row in rows]


@pytest.mark.parametrize("d", [2, 10])
def test_rows_that_were_copied_are_found(d):
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=(d, 200)), 2)
    target = np.tile(rng.integers(2, size=200), 2)
    target[-1] += 1

    assert originals(values, target).tolist() == [*range(200), *range(199), 399]


def test_answers_that_are_equal_by_chance_are_no_copies():
    values = np.random.default_rng(0).integers(5, size=(4, 2000))

    assert originals(values, values[0]).tolist() == list(range(2000))
