"""Mixtures against mclust, SciPy's densities and known truths."""

import duckdb
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import polars_ml as pml
from benchmarks.synthetic import blobs, frame_of
from tests import reference

COVARIANCES = ["full", "tied", "diag"]
MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def gaussians(model):
    """Each component's proportion and SciPy distribution, from the tables alone."""
    tables = model.tables
    for cluster, proportion in tables["mixture_components"]["cluster", "proportion"].rows():
        own = tables["mixture_covariances"].filter(pl.col("cluster").fill_null(cluster) == cluster)
        names = own["feature"].unique(maintain_order=True).to_list()
        mean = tables["cluster_centroids"].filter(pl.col("feature").is_in(names), cluster=cluster)
        values = own["value"].to_numpy()
        matrix = np.diag(values) if len(values) == len(names) else values.reshape(len(names), -1)
        yield proportion, multivariate_normal(mean["value"].to_numpy(), matrix)


def log_joint(model, rows):
    return np.array([np.log(share) + normal.logpdf(rows) for share, normal in gaussians(model)])


def ratings(seed, k, points=7, n=500):
    """Ten items, from k segments of people who also differ in how high they rate."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    tastes = rng.normal(scale=0.95, size=(10, k))[:, truth]
    answers = tastes + rng.normal(scale=0.62, size=n) + rng.normal(scale=0.9, size=(10, n))
    return frame_of(np.clip(np.round(points / 2 + 0.8 + answers * points / 7), 1, points)), truth


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("case", reference.cases("mixture.json"))
def test_likelihoods_match_mclust(case, covariance, seed):
    expected = case["expected"][covariance]
    step = pml.Mixture(case["params"]["k"], case["params"]["x"], covariance=covariance, seed=seed)

    model = reference.read(case["data"]).ml.fit(step)

    fitted = model.steps[0]
    assert fitted.metric("loglik") == pytest.approx(expected["loglik"], abs=0.05)
    assert fitted.metric("n_params") == expected["n_params"]
    bic = expected["n_params"] * np.log(333) - 2 * expected["loglik"]
    assert fitted.metric("bic") == pytest.approx(bic, abs=0.1)
    proportions = model.tables["mixture_components"]["proportion"].to_list()
    assert proportions == pytest.approx(expected["shares"], abs=0.003)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_tables_give_the_likelihood_labels_and_distances(penguins, covariance):
    frame = penguins.select(MEASURES).drop_nulls()

    model = frame.ml.fit(pml.Mixture(3, covariance=covariance, distance=True))

    rows = frame.to_numpy()
    joint = log_joint(model, rows)
    result = model.transform(frame)
    assert model.steps[0].metric("loglik") == pytest.approx(logsumexp(joint, axis=0).sum())
    assert result["cluster"].to_list() == joint.argmax(axis=0).tolist()
    probabilities = np.exp(joint.max(axis=0) - logsumexp(joint, axis=0))
    np.testing.assert_allclose(result["cluster_probability"], probabilities)
    squares = np.array([2 * (n.logpdf(n.mean) - n.logpdf(rows)) for _, n in gaussians(model)])
    np.testing.assert_allclose(
        result["cluster_distance"] ** 2, joint.argmax(axis=0).choose(squares)
    )
    assert model.tables["cluster_summary"]["n_rows"].is_sorted(descending=True)


@pytest.mark.parametrize("seed", range(4))
def test_the_likelihood_is_no_lower_than_scikit_learns(seed):
    frame = blobs(1500, 4, 5, seed=seed, spread=2.0)

    ours = frame.ml.fit(pml.Mixture(5, covariance="full")).steps[0].metric("loglik")

    peer = GaussianMixture(5, random_state=0).fit(frame.to_numpy())
    assert ours >= peer.score(frame.to_numpy()) * len(frame)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_bic_finds_the_count_and_covariance_that_made_the_rows(covariance):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(3, 3)) + 2 * np.eye(3)
    roots = {
        "full": rng.normal(size=(3, 3, 3)) + 2 * np.eye(3),
        "tied": [shared] * 3,
        "diag": [np.diag(row) for row in rng.uniform(0.5, 3, size=(3, 3))],
    }[covariance]
    parts = [
        root @ rng.normal(size=(3, 200)) + 15 * axis[:, None]
        for root, axis in zip(roots, np.eye(3), strict=True)
    ]

    selection = (
        frame_of(np.hstack(parts)).ml.fit(pml.Mixture(range(1, 6))).tables["mixture_selection"]
    )

    assert selection.height == 15
    assert selection.filter("is_chosen")["k", "covariance"].rows() == [(3, covariance)]
    assert selection["is_chosen"].arg_max() == selection["bic"].arg_min()


@pytest.mark.parametrize(("points", "first_seed"), [(7, 0), (5, 100), (10, 200)])
def test_segments_are_found_behind_a_personal_rating_level(points, first_seed):
    scores = []
    for seed in range(first_seed, first_seed + 8):
        k = 3 + seed % 4
        frame, truth = ratings(seed, k, points)
        labels = [frame.ml.kmeans(k)["cluster"], frame.ml.mixture(k, seed=seed)["cluster"]]
        scores.append([adjusted_rand_score(truth, each) for each in labels])

    kmeans, mixture = np.mean(scores, axis=0)
    assert kmeans < 0.6
    assert mixture > 0.75


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("before", [[], [pml.Standardize()]])
def test_no_component_collapses_onto_one_rating(covariance, before):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    ceiling = np.clip(np.round(rng.normal(4.8, 1, 600)), 1, 5)  # Most say 5, in both segments.
    frame = frame_of(
        [*np.round(rng.normal(2 + 3 * truth, 1, (2, 600))), ceiling, rng.random(600) < 0.5]
    )

    model = frame.ml.fit(*before, pml.Mixture(2, covariance=covariance))

    assert adjusted_rand_score(truth, model.transform(frame)["cluster"]) > 0.85


@pytest.mark.parametrize("covariance", ["auto", "full", "diag"])
def test_no_component_collapses_onto_the_value_that_filled_the_gaps(covariance):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=1500)
    other = np.where(rng.random(1500) < 0.25, np.nan, rng.normal(size=1500))
    frame = frame_of([rng.normal(5 * truth), other])

    model = frame.ml.fit(pml.Impute(), pml.Mixture(3, covariance=covariance))

    assert adjusted_rand_score(truth, model.transform(frame)["cluster"]) > 0.9


def test_those_who_spend_nothing_are_a_segment_and_blur_no_other():
    spend = np.repeat([0, 100, 108], [500, 200, 200])
    frame = frame_of([np.random.default_rng(0).normal(spend, spend > 0)])

    assert adjusted_rand_score(spend, frame.ml.mixture(3)["cluster"]) > 0.99


def test_people_who_give_everything_the_top_rating_do_not_decide_the_covariance():
    frame, _ = ratings(3, 4, points=5)
    generous = frame.select((pl.all() + 1).clip(1, 5))

    selection = generous.ml.fit(pml.Mixture(4)).tables["mixture_selection"]

    assert selection.sort("bic")["covariance"][0] == "diag"
    assert selection.filter("is_chosen")["covariance"].item() == "tied"


def test_match_keeps_the_earlier_covariance():
    frame = blobs(300, 2, 3, spread=10)  # Round and alike, so a fresh fit would be tied.
    earlier = frame.ml.fit(pml.Mixture(3, covariance="full"))

    selection = frame.ml.fit(pml.Mixture(3, match=earlier)).tables["mixture_selection"]

    assert selection.sort("bic")["covariance"][0] == "tied"
    assert selection.filter("is_chosen")["covariance"].item() == "full"


def test_a_categorical_column_is_multinomial_within_a_component(penguins):
    frame = penguins.drop_nulls()

    model = frame.ml.fit(pml.Mixture(3, [*MEASURES, "island"], covariance="full"))

    levels = model.tables["mixture_levels"]["probability"].to_numpy().reshape(3, 3)
    islands = frame["island"].rank("dense").to_numpy() - 1
    joint = log_joint(model, frame[MEASURES].to_numpy()) + np.log(levels[:, islands])
    np.testing.assert_allclose(levels.sum(axis=1), 1)
    assert model.steps[0].metric("loglik") == pytest.approx(logsumexp(joint, axis=0).sum())
    assert model.steps[0].metric("n_params") == 44 + 3 * 2
    assert adjusted_rand_score(frame["species"], model.transform(frame)["cluster"]) > 0.95
    assert (
        model.transform(frame.with_columns(island=pl.lit("Atlantis")))["cluster"].null_count() == 0
    )


def test_encoded_and_standardized_columns_stay_categorical(penguins):
    named = penguins.ml.fit(pml.Mixture(3, [*MEASURES, "island"], standardize=True))

    frame = penguins.select(*MEASURES, "island")
    model = frame.ml.fit(pml.Encode("island"), pml.Standardize(), pml.Mixture(3))

    assert model.steps[-1].metric("loglik") == pytest.approx(named.steps[0].metric("loglik"))
    assert_frame_equal(model.transform(frame), named.transform(frame), abs_tol=1e-3)


def test_yes_or_no_items_fit_alike_as_flags_codes_and_text():
    rng = np.random.default_rng(0)
    flags = frame_of((rng.random(800) < 0.3) ^ (rng.random((5, 800)) < 0.15))
    text = flags.select(pl.all().replace_strict({True: "agree", False: "disagree"}))
    expected = text.ml.fit(pml.Mixture(2, cs.all()))

    for frame in (flags, flags.select(pl.all().not_() + 1)):
        model = frame.ml.fit(pml.Mixture(2))
        assert model.steps[0].metric("bic") == pytest.approx(expected.steps[0].metric("bic"))
        result = model.transform(frame).select(cs.starts_with("cluster"))
        assert_frame_equal(result, expected.transform(text)[result.columns], abs_tol=1e-3)


def test_categories_alone_give_a_latent_class_model():
    rng = np.random.default_rng(0)
    truth = rng.random(800) < 0.3
    frame = pl.DataFrame(
        {q: np.where(truth ^ (rng.random(800) < 0.1), "yes", "no") for q in "abcde"}
    )

    model = frame.ml.fit(pml.Mixture([1, 2, 3], cs.all()))

    assert adjusted_rand_score(truth, model.transform(frame)["cluster"]) > 0.9
    assert not model.drift(frame)["drifted"].any()


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_weights_count_as_repeated_rows(covariance):
    frame = blobs(300, 2, 3, spread=5.0).with_columns(w=np.arange(300) % 3)
    repeated = frame[np.arange(300).repeat(frame["w"])].drop("w")

    model = frame.ml.fit(pml.Mixture(3, covariance=covariance, weights="w"))

    expected = repeated.ml.fit(pml.Mixture(3, covariance=covariance))
    for name in ("cluster_centroids", "mixture_covariances", "mixture_components"):
        assert_frame_equal(model.tables[name], expected.tables[name], abs_tol=5e-3)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_constant_and_collinear_columns_do_no_harm(covariance):
    frame = blobs(400, 2, 3, spread=8.0)
    awkward = frame.with_columns(flat=0.1, both=pl.col("x0") + pl.col("x1"))

    result = awkward.ml.mixture(3, covariance=covariance)

    assert adjusted_rand_score(result["cluster"], frame.ml.mixture(3)["cluster"]) > 0.95


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_sql_and_expressions_score_as_transform_does(penguins, covariance, tmp_path):
    frame = penguins.with_columns(
        flat=pl.when(pl.int_range(pl.len()) != 7).then(1.0),
        late=pl.when(pl.int_range(pl.len()) != 8).then(pl.col("year") > 2008),
    )
    columns = [*MEASURES, "sex", "flat", "late"]
    model = frame.ml.fit(pml.Mixture(3, columns, covariance=covariance, distance=True, prefix="m_"))

    frame.write_parquet(tmp_path / "birds.parquet")
    connection = duckdb.connect()
    connection.read_parquet(str(tmp_path / "birds.parquet")).to_table("birds")

    scored = pl.DataFrame(connection.sql(model.to_sql("birds")))

    expected = model.transform(frame).select(cs.starts_with("m_"))

    assert expected["m_cluster"].null_count() == 4
    assert_frame_equal(scored[expected.columns], expected)
    assert_frame_equal(frame.select(model.expr()).to_series().struct.unnest(), expected)


@pytest.mark.parametrize("covariance", ["full", "auto"])
def test_a_large_fit_reports_all_rows_in_memory_and_streamed(covariance):
    frame = blobs(150_000, 3, 3).sort("x0").with_columns(w=np.arange(150_000) % 2 * 2 + 1)
    step = pml.Mixture(3, covariance=covariance, weights="w")

    held = frame.ml.fit(step)
    with pml.Config(memory_limit=0):
        streamed = frame.lazy().ml.fit(step)

    for model in (held, streamed):
        by_row = logsumexp(log_joint(model, frame.drop("w").to_numpy()), axis=0)
        assert model.steps[0].metric("loglik") == pytest.approx(by_row @ frame["w"].to_numpy() / 2)
        assert model.tables["cluster_summary"]["n_rows"].sum() == 150_000
    assert streamed.steps[0].metric("loglik") == pytest.approx(
        held.steps[0].metric("loglik"), abs=2e-4 * len(frame)
    )


def test_a_matched_mixture_and_its_profile_run_on_a_cluster(tmp_path):
    frame = blobs(60_000, 2, 3).with_columns(region=pl.Series(["N", "S", None] * 20_000))
    for place, part in enumerate(frame.sort("x0").iter_slices(20_000)):
        part.write_parquet(tmp_path / f"{place}.parquet")
    parts = [pl.scan_parquet(path) for path in sorted(tmp_path.iterdir())]
    earlier = frame.head(3000).ml.fit(pml.Mixture(3))
    steps = [pml.Standardize(), pml.Mixture(3, match=earlier), pml.Profile("cluster")]
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1"}

    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster) as client:
        model = pml.fit_distributed(parts, *steps, client=client)

    expected = frame.ml.fit(*steps)
    assert model.steps[1].metric("loglik") == pytest.approx(
        expected.steps[1].metric("loglik"), rel=1e-4
    )
    moved = (model.transform(frame)["cluster"] != earlier.transform(frame)["cluster"]).mean()
    assert model.steps[1].metric("moved_share") == pytest.approx(moved)
    means = [each.tables["group_profiles"]["mean"] for each in (model, expected)]
    np.testing.assert_allclose(*means, atol=0.05)


def test_a_saved_mixture_has_members_and_names(penguins, tmp_path):
    store = pml.Store(tmp_path / "results.duckdb")
    rows = penguins.with_row_index("id")
    model = rows.ml.fit(pml.Mixture(3, MEASURES)).name_clusters({0: "Adelie"})

    store.save("birds", model, rows=rows, key="id")

    members = store.sql("select count(*) from cluster_membership where cluster_name = 'Adelie'")
    assert members.item() == model.tables["cluster_summary"]["n_rows"][0]
    assert_frame_equal(store.load("birds").transform(rows), model.transform(rows))


def test_counts_beyond_the_distinct_rows_are_left_out():
    frame = pl.DataFrame({"x": [1, 1, 1, 5, 5, 9] * 5})

    assert frame.ml.fit(pml.Mixture([2, 3, 4])).tables["mixture_selection"]["k"].max() == 3
    with pytest.raises(pml.TooFewRowsError, match="only 3"):
        frame.ml.mixture(4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, pml.InputError, "`k`"),
        ({"k": 2, "covariance": "spherical"}, pml.InputError, "`covariance`"),
        ({"k": 501}, pml.LimitError, "at most 500"),
        ({"k": range(1, 10**9)}, pml.LimitError, "`k`"),
        ({"k": 2, "covariance": "full"}, pml.LimitError, "at most 256"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        blobs(20, 300, 2).ml.mixture(**options)
