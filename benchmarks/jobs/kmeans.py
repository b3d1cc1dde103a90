"""K-means: plain iterations, the default call, the quality of its optimum, and choosing k."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.hard_sets import BEST_KNOWN, inertia, problems
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import AWKWARD, blobs, label

SHAPES = [(10**6, 2, 5), (10**6, 10, 8), (10**6, 32, 64), (10**5, 256, 100)]


def as_rows(frame):
    return frame.to_numpy(order="c")


def lloyd(n, d, k):
    import faiss
    from sklearn.cluster import KMeans

    warnings.filterwarnings("ignore", "k-means stopped")
    frame = blobs(n, d, k)
    start = as_rows(frame[np.random.default_rng(0).choice(n, k, replace=False)])

    def by_estimator(estimator):
        kmeans = estimator(k, init=start, n_init=1, max_iter=20, tol=0)
        return frame.with_columns(cluster=kmeans.fit(as_rows(frame)).labels_)

    def by_faiss():
        rows = as_rows(frame.cast(pl.Float32))
        kmeans = faiss.Kmeans(d, k, niter=20, max_points_per_centroid=n)
        kmeans.train(rows, init_centroids=start.astype(np.float32))
        return frame.with_columns(cluster=kmeans.assign(rows)[1])

    def check(ours, peers):
        # faiss works in float32 and refills empty clusters its own way, so it may end elsewhere.
        same = (ours["cluster"] == peers["scikit-learn"]["cluster"]).mean()
        assert same > 0.9999, same
        return f"{same:.2%} of labels equal scikit-learn's"

    peers = {"scikit-learn": partial(by_estimator, KMeans), "faiss": by_faiss}
    if find_spec("sklearnex"):
        from sklearnex.cluster import KMeans as IntelKMeans

        peers["scikit-learn-intelex"] = partial(by_estimator, IntelKMeans)
    ours = partial(frame.ml.kmeans, k, init=start, max_iter=20, tol=0)
    return Contest(ours, peers, check, frame.estimated_size())


def defaults(n, d, k, form=None):
    from sklearn.cluster import KMeans

    frame = AWKWARD[form](blobs(n, d, k)) if form in AWKWARD else blobs(n, d, k)
    weights = np.random.default_rng(2).integers(1, 4, size=n) if form == "weights" else None
    given = frame if weights is None else frame.with_columns(w=weights)
    if form == "Array":
        given = frame.select(embedding=pl.concat_arr(pl.all()))

    def ours():
        if form == "lazy":
            return given.lazy().ml.kmeans(k).collect()
        if form == "expression":
            return given.with_columns(pl.struct(pl.all()).ml.kmeans(k))
        if form == "fit":
            return given.ml.fit(pml.KMeans(k)).transform(given)
        return given.ml.kmeans(k, weights=None if weights is None else "w")

    def peer():
        complete = frame.drop_nulls()
        kmeans = KMeans(k, n_init=10, random_state=0)
        return complete.with_columns(cluster=kmeans.fit_predict(as_rows(complete), None, weights))

    def check(ours, peers):
        complete = frame.drop_nulls().cast(pl.Float64)
        copies = np.arange(len(complete)).repeat(1 if weights is None else weights)
        mine, theirs = (
            inertia(complete[copies], result["cluster"].drop_nulls()[copies])
            for result in (ours, peers["scikit-learn n_init=10"])
        )
        assert mine <= 1.001 * theirs, mine / theirs
        return f"inertia {mine / theirs:.4f} of the peer's"

    return Contest(ours, {"scikit-learn n_init=10": peer}, check, frame.estimated_size())


def fit_embeddings(n, d, k):
    """The fit alone on a Float32 Array column, for its memory. The peer works in Float32."""
    from sklearn.cluster import KMeans

    plain = blobs(n, d, k).cast(pl.Float32)
    frame = plain.select(embedding=pl.concat_arr(pl.all())).rechunk()

    def check(model, peers):
        labels = model.transform(frame)["cluster"], peers["scikit-learn n_init=10"].labels_
        mine, theirs = (inertia(plain.cast(pl.Float64), pl.Series(each)) for each in labels)
        assert mine <= 1.001 * theirs, mine / theirs
        return f"inertia {mine / theirs:.4f} of the peer's"

    def peer():
        return KMeans(k, n_init=10, random_state=0).fit(frame["embedding"].to_numpy())

    ours = partial(frame.ml.fit, pml.KMeans(k))
    return Contest(ours, {"scikit-learn n_init=10": peer}, check, frame.estimated_size())


def quality(effort, most_excess):
    from bkmeans import BKMeans
    from sklearn.cluster import KMeans

    warnings.filterwarnings("ignore", category=pml.PolarsMLWarning)
    cases = [(*problem, seed) for problem in problems() for seed in range(3)]

    def excess(results):
        pairs = zip(cases, results, strict=True)
        return np.array([inertia(case[1], x) / BEST_KNOWN[case[0]] - 1 for case, x in pairs])

    def check(ours, peers):
        assert excess(ours).max() <= 0.015, excess(ours).max()
        return "above the best known inertia, on average and at worst: " + ", ".join(
            f"{name} {excess(results).mean():.3%} and {excess(results).max():.2%}"
            for name, results in {"ours": ours, **peers}.items()
        )

    def ours():
        return [
            frame.ml.kmeans(k, frame.columns, effort=effort, seed=seed)["cluster"]
            for _, frame, k, seed in cases
        ]

    def peer(estimator):
        return [
            estimator(n_clusters=k, random_state=seed).fit(as_rows(frame)).predict(as_rows(frame))
            for _, frame, k, seed in cases
        ]

    peers = {"scikit-learn n_init=10": partial(peer, partial(KMeans, n_init=10))}
    if effort == "thorough":
        peers = {"bkmeans": partial(peer, BKMeans)}
    return Contest(
        ours, peers, check, quality=lambda ours, _: (excess(ours).mean() <= most_excess, "")
    )


def transform(n):
    from sklearn.cluster import KMeans

    frame = blobs(max(n, 10_000), 10, 8)
    model = frame.head(10_000).ml.fit(pml.KMeans(8))
    centres = model.tables["cluster_centroids"]["value"].to_numpy().reshape(8, 10)
    kmeans, frame = KMeans(8, init=centres, n_init=1).fit(centres), frame.head(n)

    def check(ours, peers):
        assert (ours["cluster"] == peers["scikit-learn"]["cluster"]).all()

    peers = {"scikit-learn": lambda: frame.with_columns(cluster=kmeans.predict(as_rows(frame)))}
    return Contest(lambda: model.transform(frame), peers, check, frame.estimated_size())


def choose_k(n):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    frame, ks = blobs(n, 10, 5), range(2, 9)

    def peer():
        rows = as_rows(frame)
        fits = [KMeans(k, n_init=10, random_state=0).fit(rows) for k in ks]
        scores = [silhouette_score(rows, x.labels_, sample_size=5000, random_state=0) for x in fits]
        return pl.DataFrame({"inertia": [fit.inertia_ for fit in fits], "silhouette": scores})

    def check(ours, peers):
        theirs = peers["scikit-learn"]
        assert (ours["inertia"] <= 1.001 * theirs["inertia"]).all()
        assert ours["silhouette"].arg_max() == theirs["silhouette"].arg_max()

    return Contest(
        lambda: frame.ml.choose_k(ks), {"scikit-learn": peer}, check, frame.estimated_size()
    )


def described(n, d, k, form=None):
    return f"{label(n, d)}, k={k}" + (f", {form}" if form else "")


HARD_SETS = f"{len(BEST_KNOWN)} small hard sets × 3 seeds"
WIDE = [
    *((n, 10, 8) for n in (300, 10_000, 100_000, 10**7)),
    *((100_000, 10, 8, form) for form in (*AWKWARD, "weights", "lazy", "expression", "fit")),
    (10_000, 2000, 10),
    (20_000, 384, 20, "Array"),
    (30_000, 10, 500),
]

JOBS = [
    *(Job("20 Lloyd iterations", described(*x), partial(lloyd, *x), 2, 5) for x in SHAPES),
    *(Job("kmeans, defaults", described(*x), partial(defaults, *x), 10, 30) for x in SHAPES),
    Job("kmeans, quality", HARD_SETS, partial(quality, "normal", 0.0005)),
    Job("kmeans, thorough quality", HARD_SETS, partial(quality, "thorough", 0.00015), must=0),
    *(Job("kmeans, defaults", described(*x), partial(defaults, *x), suite="wide") for x in WIDE),
    *(
        Job("KMeans fit", described(*x, "Float32 Array"), partial(fit_embeddings, *x), suite="wide")
        for x in ((20_000, 384, 20), (100_000, 384, 20))
    ),
    *(
        Job("KMeans transform", described(n, 10, 8), partial(transform, n), suite="wide", slack=0)
        for n in (1, 10**7)
    ),
    *(
        Job("choose_k(2 to 8)", label(n, 10), partial(choose_k, n), suite="wide")
        for n in (300, 100_000)
    ),
]
