"""Large Float32 embeddings, and a few components of wide data, against float64 NumPy."""

import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from tests.processes import run_python

N, D = 16_500, 128


@pytest.fixture(scope="module")
def rows():
    return np.random.default_rng(0).normal(size=(N, D)) * 0.9 ** np.minimum(np.arange(D), 20)


def assert_matches_numpy(frame, values, count, tolerance, **options):
    centred = values - values.mean(axis=0)
    if options.get("standardize"):
        centred /= centred.std(axis=0, ddof=1)
    variances = np.linalg.svd(centred, compute_uv=False)[:count] ** 2 / (len(values) - 1)

    model = frame.ml.fit(pml.PCA(count, **options))

    np.testing.assert_allclose(model.tables["pca_variance"]["variance"], variances, rtol=tolerance)
    axes = model.tables["pca_loadings"]["loading"].to_numpy().reshape(count, -1)
    np.testing.assert_allclose(axes @ axes.T, np.eye(count), atol=1e-12)
    scores = centred @ axes.T / np.sqrt(variances * (len(values) - 1))
    np.testing.assert_allclose(scores.T @ scores, np.eye(count), atol=tolerance)
    return model


def with_far_first_row(rows):
    return np.vstack([rows[0] + 1e4, rows[1:]])


EMBEDDINGS = {
    "plain": lambda rows: rows,
    "a large offset": lambda rows: rows + 1e5,
    "a far first row": with_far_first_row,
    "huge": lambda rows: rows * 1e25,
    "tiny": lambda rows: rows * 1e-22,
    "one strong factor": lambda rows: rows + 1e3 * rows[:, :1],
    "a constant element": lambda rows: np.where(np.arange(D) == 3, 0.1, rows),
}


@pytest.mark.parametrize("change", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_a_large_float32_embedding_keeps_six_digits(rows, change):
    values = change(rows).astype(np.float32)

    assert_matches_numpy(pl.DataFrame({"embedding": values}), values.astype(float), 10, 1e-6)


def test_a_large_float32_embedding_can_be_standardized_and_have_gaps(rows):
    values = rows.astype(np.float32)
    frame = pl.DataFrame({"embedding": values})

    for each in (frame, pl.concat([frame, frame.clear(1)])):
        assert_matches_numpy(each, values.astype(float), 10, 1e-6, standardize=True)


@pytest.mark.parametrize("strengths", [[9, 5, 3], [5, 5, 5], [0, 0, 0]], ids=str)
def test_a_few_components_of_wide_data_are_exact_whether_or_not_they_stand_out(strengths):
    rng = np.random.default_rng(0)
    scores = np.linalg.qr(rng.normal(size=(900, 3)))[0] * strengths
    axes = np.linalg.qr(rng.normal(size=(910, 3)))[0].T
    values = 1e3 * scores @ axes + 0.01 * rng.normal(size=(900, 910)) + 1e4
    frame = pl.DataFrame(values)

    model = assert_matches_numpy(pl.concat([frame, frame.clear(1)]), values, 2, 1e-9)

    assert model.steps[0].metric("n_rows") == 900


def test_a_first_fit_does_not_depend_on_the_threads_of_scipys_blas():
    """SciPy loads during that fit, when NumPy's BLAS has already been limited."""
    code = """
import numpy as np, polars as pl, polars_ml
values = np.random.default_rng(0).normal(size=(3000, 800)) / np.arange(1, 801) ** 0.3
print(pl.DataFrame({"embedding": values.astype(np.float32)}).ml.pca(3).row(0))
"""

    one, two = (run_python(code, OPENBLAS_NUM_THREADS=threads) for threads in (1, 2))

    assert one == two
