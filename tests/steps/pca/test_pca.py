import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

import polars_ml as pml
from tests import reference


def frame_of(values):
    return pl.DataFrame(values, orient="row")


def loadings(model):
    table = model.tables["pca_loadings"]
    return table["loading"].to_numpy().reshape(table["component"].max(), -1)


@pytest.mark.filterwarnings("ignore:the standard deviation")
@pytest.mark.parametrize("case", reference.cases("pca.json"))
def test_matches_prcomp(case):
    columns, standardize = case["params"]["x"], case["params"]["standardize"]
    frame, expected = reference.read(case["data"]), case["expected"]

    model = frame.ml.fit(pml.PCA(None, columns, standardize=standardize))

    def agree(got, want):
        assert list(got) == reference.close_to(list(want), case)

    variance, rotation = model.tables["pca_variance"], expected["rotation"]
    wanted = np.array([[axis[name] for name in columns] for axis in rotation.values()])
    signs = np.sign((wanted * loadings(model)).sum(axis=1))
    first = model.transform(frame).drop_nulls("pc1").select(r"^pc\d$").row(0)
    assert model.steps[0].metric("n_rows") == expected["n"]
    agree(model.tables["model_features"]["mean"], expected["center"].values())
    agree(model.tables["feature_scaling"]["std"], expected.get("scale", {}).values())
    agree(variance["variance"].sqrt(), expected["sdev"].values())
    agree(variance["share"], expected["explained_variance_ratio"].values())
    agree((loadings(model) * signs[:, None]).ravel(), wanted.ravel())
    agree(first * signs, expected["scores_first_complete_row"].values())


@pytest.mark.parametrize(
    ("n", "d", "count", "factors"),
    [
        (60, 5, 5, 2),
        (250_000, 7, 3, 3),  # Several batches, through the compiled kernels.
        (9_000, 130, 12, 4),
        (2_000, 450, 3, 3),  # Lanczos on the covariances.
        (2_000, 450, 3, 0),  # The same with no gap to help it.
        (30, 400, 30, 2),  # Wide.
        (600, 1_500, 3, 5),  # Wide, with Lanczos on the products between rows.
        (600, 1_500, 3, 0),
    ],
)
def test_matches_a_full_svd(n, d, count, factors):
    rng = np.random.default_rng(n + d)
    values = rng.normal(size=(n, factors)) @ rng.normal(size=(factors, d)) + rng.normal(size=(n, d))
    peer = PCA(count, svd_solver="full").fit(values)
    rank = min(count, n - 1)

    model = frame_of(values).ml.fit(pml.PCA(count))

    variance = model.tables["pca_variance"]
    np.testing.assert_allclose(variance["variance"], peer.explained_variance_, atol=1e-9)
    np.testing.assert_allclose(variance["share"], peer.explained_variance_ratio_, atol=1e-12)
    np.testing.assert_allclose(loadings(model)[:rank], peer.components_[:rank], atol=1e-8)
    np.testing.assert_allclose(loadings(model) @ loadings(model).T, np.eye(count), atol=1e-10)
    np.testing.assert_allclose(frame_of(values).ml.pca(count), peer.transform(values), atol=1e-7)


@pytest.mark.filterwarnings("ignore:the standard deviation")
@pytest.mark.parametrize("top", [[10, 10, 10, 9.9, 9.8], [10, 10, 10, 9], [5, 0, 0]])
def test_a_few_components_of_many_features_may_have_equal_variances(top):
    variances = np.r_[top, np.linspace(0.7, 0.7 / 10, 420 - len(top)) * min(top)]
    star = np.diag(np.sqrt(variances * 839 / 2))  # A star design: each row moves one feature.

    model = frame_of(np.vstack([star, -star])).ml.fit(pml.PCA(3))

    np.testing.assert_allclose(model.tables["pca_variance"]["variance"], top[:3], atol=1e-9)


@pytest.mark.parametrize("repeats", [10, 100_000])
def test_a_large_offset_changes_no_share(repeats):
    frame = pl.DataFrame({"x": [0, 1, 2, 3] * repeats, "y": [0, 2, 1, 3] * repeats}) + 1.7e9

    model = frame.ml.fit(pml.PCA(2))

    assert model.tables["pca_variance"]["share"].to_list() == pytest.approx([0.9, 0.1], abs=1e-12)
    # Both loadings of each component tie in size, so the first is the positive one.
    np.testing.assert_allclose(loadings(model) * 2**0.5, [[1, 1], [1, -1]])


def test_small_variances_survive_beside_huge_ones():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4)) * [1e-3, 1e9, 1, 1e4]
    ordered = (values - values.mean(axis=0))[:, [1, 3, 2, 0]]
    # With scales this far apart, the diagonal of a QR factor is the singular values.
    expected = np.linalg.qr(ordered, mode="r").diagonal() ** 2 / 499

    with pytest.warns(pml.PolarsMLWarning, match="standardize=True"):
        model = frame_of(values).ml.fit(pml.PCA())

    np.testing.assert_allclose(model.tables["pca_variance"]["variance"], expected, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:gaps leave")
@pytest.mark.parametrize(("n", "d"), [(40, 3), (150_000, 3), (20, 300)])
def test_weights_and_missing_rows(n, d):
    rng = np.random.default_rng(2)
    values, weights = rng.normal(size=(n, d)) * np.linspace(1, 3, d), rng.integers(0, 4, n)
    values[::7, 1] = np.nan
    used = (weights > 0) & ~np.isnan(values[:, 1])
    covariance = np.cov(values[used].T, aweights=weights[used], ddof=0)
    expected = np.linalg.eigvalsh(covariance)[::-1][:2] * used.sum() / (used.sum() - 1)
    frame = frame_of(values).with_columns(w=weights)

    model = frame.ml.fit(pml.PCA(2, weights="w"))

    np.testing.assert_allclose(model.tables["pca_variance"]["variance"], expected)
    assert model.steps[0].metric("n_dropped") == n - used.sum()
    assert model.transform(frame)["pc2"].is_null().to_list() == np.isnan(values[:, 1]).tolist()


def test_a_share_keeps_the_fewest_components_that_reach_it(penguins):
    # R's prcomp: cumulative shares of 0.688, 0.882, 0.973 and 1.
    frame = penguins.select("^.*_(mm|g)$")

    widths = [frame.ml.pca(share, standardize=True).width for share in (0.5, 0.88, 0.9, 0.99)]

    assert widths == [1, 2, 3, 4]
    with pytest.raises(pml.InputError, match=r"fit\(pml.PCA\(0.9\)\)"):
        frame.lazy().ml.pca(0.9)


def test_reconstruction_error_is_the_squared_distance_from_the_reconstruction():
    values = np.random.default_rng(3).normal(size=(80, 4)) * [1, 2, 3, 4]
    z = (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)
    peer = PCA(2, svd_solver="full").fit(z)

    result = frame_of(values).ml.pca(2, standardize=True, reconstruction_error=True, keep=True)

    assert result.columns[3:] == ["column_3", "pc1", "pc2", "reconstruction_error"]
    expected = ((z - peer.inverse_transform(peer.transform(z))) ** 2).sum(axis=1)
    np.testing.assert_allclose(result["reconstruction_error"], expected)


def test_an_embedding_gives_what_its_columns_would():
    values = np.random.default_rng(4).normal(size=(3_000, 96)).astype(np.float32)

    result = pl.DataFrame({"embedding": values}).ml.pca(2)

    np.testing.assert_allclose(result, frame_of(values).ml.pca(2), atol=1e-9)


@pytest.mark.parametrize(
    ("n", "message"),
    [(0, "`n` must be"), (1.0, "`n` must be"), (True, "`n` must be"), (3, "only 2 features")],
)
def test_a_bad_count_is_refused(n, message):
    with pytest.raises(pml.InputError, match=message):
        pl.DataFrame({"x": [1, 2, 4], "y": [3, 1, 2]}).ml.pca(n)


def test_a_lazy_verb_that_cannot_fill_its_columns_says_so():
    frame = frame_of(np.random.default_rng(5).normal(size=(3, 5)))

    assert frame.ml.pca(None).width == 3
    with pytest.raises(pml.TooFewRowsError, match="at most 3"):
        frame.lazy().ml.pca(None).collect()


def test_a_matrix_too_large_to_decompose_is_refused_at_once():
    frame = pl.select(v=pl.lit(pl.Series(np.zeros((1, 10_001), dtype=np.int8)))).lazy()

    with pml.Config(memory_limit=0), pytest.raises(pml.LimitError, match="10,000 features"):
        frame.ml.fit(pml.PCA(2))


@given(st.integers(0, 10_000), st.integers(6, 40), st.integers(1, 5))
def test_scores_are_uncorrelated_and_keep_the_total_variance(seed, n, d):
    values = np.random.default_rng(seed).normal(size=(n, d))

    covariance = np.atleast_2d(np.cov(frame_of(values).ml.pca(None).to_numpy().T))

    np.testing.assert_allclose(covariance, np.diag(np.sort(covariance.diagonal())[::-1]), atol=1e-9)
    assert covariance.trace() == pytest.approx(values.var(axis=0, ddof=1).sum())


def by_component(table, column):
    return table[column].to_numpy().reshape(table["component"].max(), -1)


@pytest.mark.parametrize("case", reference.cases("varimax.json"))
def test_varimax_matches_r(case):
    columns, expected = case["params"]["x"], case["expected"]
    step = pml.PCA(case["params"]["n"], columns, standardize=True, rotate="varimax")

    tables = reference.read(case["data"]).ml.fit(step).tables

    atol = case["tolerance"]["atol"]
    wanted = [part[name] for part in expected["correlation"].values() for name in columns]
    assert tables["pca_loadings"]["correlation"].to_list() == pytest.approx(wanted, abs=atol)
    assert tables["pca_variance"]["variance"].to_list() == pytest.approx(
        expected["variance"], abs=atol
    )


@given(st.integers(0, 10_000), st.integers(1, 5), st.sampled_from([None, "varimax"]), st.booleans())
def test_the_tables_describe_the_scores(seed, n, rotate, standardize):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(40, 6)) @ rng.normal(size=(6, 6))
    options = {"standardize": standardize, "reconstruction_error": True}
    frame = frame_of(values)

    model = frame.ml.fit(pml.PCA(n, rotate=rotate, **options))

    *scores, error = model.transform(frame).to_numpy().T
    variances = model.tables["pca_variance"]["variance"].to_numpy()
    correlations = by_component(model.tables["pca_loadings"], "correlation")
    np.testing.assert_allclose(correlations, np.corrcoef(scores, values.T)[:n, n:], atol=1e-8)
    np.testing.assert_allclose(np.cov(scores), np.diag(np.sort(variances)[::-1]), atol=1e-8)
    np.testing.assert_allclose(error, frame.ml.pca(n, **options)[:, -1], atol=1e-8)


def test_varimax_turns_two_features_apart_although_the_start_is_stationary():
    frame = pl.DataFrame({"x": [0, 1, 2, 3], "y": [0, 2, 1, 3]})

    model = frame.ml.fit(pml.PCA(2, standardize=True, rotate="varimax"))

    # With r = 0.8, the loadings are the symmetric square root of the correlation matrix.
    correlations = np.sort(by_component(model.tables["pca_loadings"], "correlation"))
    np.testing.assert_allclose(correlations, [[0.2**0.5, 0.8**0.5]] * 2)


def test_varimax_leaves_out_what_has_no_variance():
    values = np.random.default_rng(0).normal(size=(50, 2))
    frame = frame_of(values).with_columns(total=pl.sum_horizontal(pl.all()), flat=1.0)

    model = frame.ml.fit(pml.PCA(standardize=True, rotate="varimax"))

    variances = model.transform(frame).var().row(0)
    assert sum(variances[:2]) == pytest.approx(3)
    assert variances[2:] == pytest.approx((0, 0), abs=1e-12)
    assert model.tables["pca_loadings"].filter(feature="flat")["correlation"].is_null().all()


def test_an_unknown_rotation_is_refused():
    with pytest.raises(pml.InputError, match="'varimax'"):
        pml.PCA(2, rotate="promax")


@pytest.mark.parametrize("inside", [True, False])
def test_a_category_counts_as_much_as_a_standardized_number(penguins, inside):
    frame = penguins.select("body_mass_g", "species").drop_nulls()
    values = frame.to_dummies("species").to_numpy().astype(float)
    variances = values.var(axis=0, ddof=1)
    z = values / np.sqrt([variances[0], *[variances[1:].sum()] * 3])
    steps = [pml.Standardize(frame.columns), pml.PCA(2)]

    model = frame.ml.fit(*[pml.PCA(2, frame.columns, standardize=True)] if inside else steps)

    np.testing.assert_allclose(model.transform(frame), PCA(2).fit_transform(z), atol=1e-9)
    assert model.tables["pca_loadings"]["feature"][1] == "species=Adelie"


@pytest.mark.parametrize(
    "kind", [pl.Array(pl.Float16, 96), pl.List(pl.Float32), pl.List(pl.Float16)]
)
@pytest.mark.parametrize("n", [200, 3000])
def test_half_floats_and_lists_give_what_their_values_would(kind, n):
    values = np.random.default_rng(4).normal(size=(n, 96)).astype(np.float16).astype(np.float64)
    column = pl.Series("embedding", values).cast(kind)
    frame = pl.concat([column.clear(1), column]).to_frame()

    result = frame.ml.pca(12)

    assert result.row(0) == (None,) * 12
    np.testing.assert_allclose(
        result[1:], PCA(12, svd_solver="full").fit_transform(values), atol=1e-8
    )


def test_a_duration_is_read_in_days_when_standardize_is_absorbed():
    frame = pl.DataFrame({"days": [3, 9, 4, 30], "spend": [5.0, 1.0, 7.0, 2.0]})
    spans = frame.with_columns(days=pl.duration(days="days"))

    scores = spans.ml.fit(pml.Standardize(), pml.PCA(2)).transform(spans)

    np.testing.assert_allclose(scores, frame.ml.pca(2, standardize=True))
