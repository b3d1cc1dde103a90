"""Standardize and PCA."""

from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.real import embeddings
from benchmarks.synthetic import AWKWARD, factors, label

COLUMNS = pl.col(r"^x\d+$")


def same_scores(ours, peers, atol=1e-4):
    """Equal up to each component's sign and the divisor of the variance."""
    ours = ours.drop_nulls().to_numpy()[:5000]
    for theirs in peers.values():
        theirs = theirs.drop_nulls().to_numpy()[:5000]
        scale = (ours * theirs).sum(axis=0) / (theirs * theirs).sum(axis=0)
        np.testing.assert_allclose(np.abs(scale), 1, atol=0.01)
        np.testing.assert_allclose(ours, theirs * scale, atol=atol * ours.std())


def peer_pcas(standardize):
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if standardize:
        return {"scikit-learn": lambda: make_pipeline(StandardScaler(copy=False), PCA(3))}
    return {"scikit-learn": lambda: PCA(3, random_state=0)}


def fitted_by(make, frame):
    rows = frame.drop_nulls().cast(pl.Float64).to_numpy(writable=True)
    scores = pl.DataFrame(make().fit_transform(rows), orient="row")
    if len(scores) == len(frame):
        return scores
    complete = pl.all_horizontal(pl.all().is_not_null())  # Put the scores back beside their rows.
    places = frame.select(pl.when(complete).then(complete.cum_sum() - 1)).to_series()
    return scores.select(pl.all().gather(places))


def pca(n, d, standardize=False, awkward=None, call=None):
    frame = AWKWARD[awkward](factors(n, d)) if awkward else factors(n, d)
    peers = peer_pcas(standardize)
    if not standardize and not awkward and n > d:
        from sklearnex.decomposition import PCA

        peers["scikit-learn-intelex"] = lambda: PCA(3)
    return Contest(
        lambda: call(frame) if call else frame.ml.pca(3, standardize=standardize),
        {name: partial(fitted_by, make, frame) for name, make in peers.items()},
        same_scores,
        8 * n * d,
    )


def pca_of_embeddings(dtype):
    """All three multiply in float32, so only the variances are compared."""
    import faiss
    from sklearn.decomposition import PCA

    frame = embeddings().cast(dtype)

    def rows():
        return frame["embedding"].cast(pl.Array(pl.Float32, 384)).to_numpy()

    def by_faiss():
        matrix, values = faiss.PCAMatrix(384, 50), rows()
        matrix.train(values)
        return pl.DataFrame(matrix.apply(values), orient="row")

    def check(ours, peers):
        for theirs in peers.values():
            np.testing.assert_allclose(ours.var(), theirs.var(), rtol=1e-3)

    peers = {
        "scikit-learn": lambda: pl.DataFrame(PCA(50).fit_transform(rows()), orient="row"),
        "faiss": by_faiss,
    }
    return Contest(lambda: frame.ml.pca(50), peers, check, frame.estimated_size())


def pca_of_groups(groups, rows):
    frame = factors(groups * rows, 5).with_columns(g=pl.int_range(pl.len()) // rows)
    make = peer_pcas(False)["scikit-learn"]
    return Contest(
        lambda: frame.select(pl.struct(COLUMNS).ml.pca(3).over("g")).unnest("pca"),
        {
            "scikit-learn loop": lambda: pl.concat(
                fitted_by(make, part) for part in frame.partition_by("g", include_key=False)
            )
        },
        same_scores,
    )


def transform(n):
    training, frame = factors(10_000, 10), factors(n, 10)
    model = training.ml.fit(pml.Standardize(), pml.PCA(3))
    pipeline = peer_pcas(True)["scikit-learn"]().fit(training.to_numpy(writable=True))
    return Contest(
        lambda: model.transform(frame),
        {
            "scikit-learn": lambda: pl.DataFrame(
                pipeline.transform(frame.to_numpy(writable=True)), orient="row"
            )
        },
        same_scores if n > 1 else same_sizes,
        80 * n,
    )


def same_sizes(ours, peers):
    for theirs in peers.values():
        np.testing.assert_allclose(np.abs(ours), np.abs(theirs), rtol=1e-3)


def same_z_scores(ours, peers):
    for theirs in peers.values():
        np.testing.assert_allclose(ours.head(5000), theirs.head(5000), atol=1e-9)


def standardize(n, d, call, groups=None):
    frame, by_hand = factors(n, d), (COLUMNS - COLUMNS.mean()) / COLUMNS.std()
    if groups:
        frame = frame.with_columns(g=np.random.default_rng(0).integers(groups, size=n))
        by_hand = by_hand.over("g")
    return Contest(
        lambda: call(frame),
        {"Polars by hand": lambda: frame.with_columns(by_hand)},
        same_z_scores,
        8 * n * d,
    )


def standardize_against_scaler(n, d, awkward=None):
    from sklearn.preprocessing import StandardScaler

    frame = AWKWARD[awkward](factors(n, d)) if awkward else factors(n, d)
    scaler = StandardScaler().set_output(transform="polars")
    return Contest(
        lambda: frame.ml.standardize(ddof=0),
        {"scikit-learn": lambda: scaler.fit_transform(frame.cast(pl.Float64))},
        same_z_scores,
        8 * n * d,
    )


def weighted_pca(n, d):
    frame = factors(n, d).with_columns(w=np.random.default_rng(0).random(n))

    def by_numpy():
        x, w = frame.select(COLUMNS).to_numpy(), frame["w"].to_numpy()
        axes = np.linalg.eigh(np.cov(x.T, aweights=w))[1][:, :-4:-1]
        return pl.DataFrame((x - np.average(x, axis=0, weights=w)) @ axes, orient="row")

    return Contest(
        lambda: frame.ml.pca(3, weights="w").drop("w"), {"NumPy": by_numpy}, same_scores, 8 * n * d
    )


def by_column(frame):
    return frame.with_columns(COLUMNS.ml.standardize())


def by_struct(frame):
    return frame.select(pl.struct(COLUMNS).ml.standardize().over("g"), "g").unnest("x0")


TALL = [(5_000_000, 10), (1_000_000, 50)]
INTERFACES = {
    "lazy": lambda frame: frame.lazy().ml.pca(3).collect(),
    "expression": lambda frame: frame.select(pl.struct(COLUMNS).ml.pca(3)).unnest("pca"),
    "fit and transform": lambda frame: frame.ml.fit(pml.PCA(3)).transform(frame),
}
wide = partial(Job, suite="wide")

JOBS = [
    *(Job("pca(3, standardize=True)", label(*s), partial(pca, *s, True), 5, 10) for s in TALL),
    *(Job("pca(3)", label(*s), partial(pca, *s), 2, 4) for s in TALL),
    *(Job("pca(3)", label(*s), partial(pca, *s), 1.2, 4) for s in [(100_000, 500), (2000, 20_000)]),
    Job(
        "pca(50)",
        "13k×384 embeddings",
        partial(pca_of_embeddings, pl.Array(pl.Float32, 384)),
        1,
        2,
        slack=0,
    ),
    *(
        wide("pca(50)", f"13k×384 embeddings, {name}", partial(pca_of_embeddings, dtype))
        for name, dtype in [("Float16", pl.Array(pl.Float16, 384)), ("List", pl.List(pl.Float32))]
    ),
    Job(
        "standardize",
        label(*TALL[0]),
        partial(standardize, *TALL[0], lambda frame: frame.ml.standardize()),
        0.9,
        1.5,
    ),
    Job(
        "standardize().over()",
        f"{label(*TALL[0])}, 10k groups",
        partial(
            standardize,
            *TALL[0],
            lambda frame: frame.with_columns(COLUMNS.ml.standardize().over("g")),
            10_000,
        ),
        must=0,  # The native expression has no target against the hand-written one.
    ),
    *(
        wide("standardize, expression", label(*s), partial(standardize, *s, by_column), must=0)
        for s in [TALL[0], (300, 1000)]
    ),
    wide(
        "standardize().over(), struct",
        f"{label(*TALL[0])}, 10k groups",
        partial(standardize, *TALL[0], by_struct, 10_000),
        must=0.9,
    ),
    wide(
        "standardize, lazy",
        label(*TALL[0]),
        partial(standardize, *TALL[0], lambda frame: frame.lazy().ml.standardize().collect()),
        must=0.9,
    ),
    *(
        wide(name, label(*size), partial(job, *size))
        for name, job in [("standardize", standardize_against_scaler), ("pca(3)", pca)]
        for size in [(300, 10), (100_000, 10), (10_000_000, 10), (20_000, 2000)]
    ),
    *(
        wide(name, f"1M×10, {kind}", partial(job, 1_000_000, 10, awkward=kind))
        for name, job in [("standardize", standardize_against_scaler), ("pca(3)", pca)]
        for kind in AWKWARD
    ),
    *(
        wide(f"pca(3), {name}", label(n, 10), partial(pca, n, 10, call=call))
        for name, call in INTERFACES.items()
        for n in (300, 10_000_000)
    ),
    wide("pca(3), weights", "1M×10", partial(weighted_pca, 1_000_000, 10)),
    wide("pca(3).over()", "1,000 groups × 200", partial(pca_of_groups, 1000, 200)),
    *(
        wide("Standardize + PCA transform", label(n, 10), partial(transform, n), slack=0)
        for n in (1, 10_000_000)
    ),
]
