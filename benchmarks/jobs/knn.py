"""Nearest neighbours, beside scikit-learn, scikit-learn-intelex and faiss."""

from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.jobs.silhouette import EMBEDDING_TYPES, embeddings, vectors
from benchmarks.synthetic import AWKWARD, blobs, label

_TREE_MAX_FEATURES = 12  # Beyond this the peers' trees take minutes, and brute force is their best.


def labelled(n, d, awkward=None):
    """Synthetic rows with three noisy classes."""
    frame = blobs(n, d, 8)
    frame = frame if awkward is None else AWKWARD[awkward](frame)
    rng = np.random.default_rng(0)
    return frame.with_columns(y=pl.nth(0).rank("ordinal") * 2 // (n + 1) + rng.integers(2, size=n))


def estimators(d, k):
    """The peers' classifiers, each with the algorithm that suits this many features."""
    import sklearn.neighbors
    import sklearnex.neighbors

    algorithm = "kd_tree" if d <= _TREE_MAX_FEATURES else "brute"
    libraries = {"scikit-learn": sklearn.neighbors, "scikit-learn-intelex": sklearnex.neighbors}
    return {
        name: partial(library.KNeighborsClassifier, k, algorithm=algorithm, n_jobs=-1)
        for name, library in libraries.items()
    }


def arrays(frame, dtype=pl.Float64):
    return frame.drop("y").cast(dtype).to_numpy(order="c"), frame["y"].to_numpy()


def by_estimator(make, train, new):
    train, new = train.drop_nulls(), new.drop_nulls()
    classifier = make().fit(*arrays(train))
    shares = classifier.predict_proba(arrays(new)[0])
    return with_votes(new, shares)


def by_faiss(k, train, new):
    import faiss

    train, new = train.drop_nulls(), new.drop_nulls()
    points, y = arrays(train, pl.Float32)
    _, found = faiss.knn(arrays(new, pl.Float32)[0], points, k)
    return with_votes(new, np.stack([(y[found] == c).mean(axis=1) for c in range(3)], axis=1))


def with_votes(frame, shares):
    return frame.with_columns(
        knn_prediction=shares.argmax(axis=1), knn_probability=shares.max(axis=1)
    )


def agree(result, peers, tied=False):
    """The votes must match, and so must the winner of a majority, unless distances tie."""
    result = result.drop_nulls("knn_prediction")
    for name, peer in peers.items():
        same = np.isclose(result["knn_probability"], peer["knn_probability"])
        same &= (result["knn_prediction"] == peer["knn_prediction"]).to_numpy() | (
            result["knn_probability"].to_numpy() <= 0.5
        )
        if not tied and same.mean() < (0.995 if name == "faiss" else 0.9999):  # It uses float32.
            raise AssertionError(f"{name} agrees on {same.mean():.2%} of the rows")
    return "the peers break ties by row order, so votes were not compared" if tied else None


def new_rows(n, d, m, k=5, awkward=None, lazy=False):
    frame = labelled(n + m, d, awkward)
    is_new = pl.Series(np.random.default_rng(1).permutation(n + m) < m)
    train, new = frame.filter(~is_new), frame.filter(is_new)

    def ours():
        if lazy:
            return pml.ml(new.lazy()).knn("y", k, train=train.lazy()).collect()
        return pml.ml(new).knn("y", k, train=train)

    peers = {
        name: partial(by_estimator, make, train, new) for name, make in estimators(d, k).items()
    }
    if n * m <= 4e9:
        peers["faiss"] = partial(by_faiss, k, train, new)
    tied = awkward in ("Int8 and Boolean", "heavy duplicates")
    return Contest(ours, peers, partial(agree, tied=tied), 8 * n * d)


def fitted(n, d, m):
    """`transform` alone, with every side fitted beforehand."""
    frame = labelled(n + m, d)
    train, new = frame[:n], frame[n:]
    model = pml.ml(train).fit(pml.KNN("y", 5))

    def apply(classifier):
        return with_votes(new, classifier.predict_proba(arrays(new)[0]))

    peers = {
        name: partial(apply, make().fit(*arrays(train))) for name, make in estimators(d, 5).items()
    }
    return Contest(lambda: model.transform(new), peers, agree, 8 * m * d)


def fit_alone(n, d):
    """The fit alone, for its memory."""
    frame = labelled(n + 1000, d)
    train, new = frame[:n], frame[n:]

    def check(model, peers):
        shares = {name: peer.predict_proba(arrays(new)[0]) for name, peer in peers.items()}
        agree(model.transform(new), {name: with_votes(new, x) for name, x in shares.items()})
        return "our tree is built by the first transform"

    def by_fitting(make):
        return make().fit(*arrays(train))

    peers = {name: partial(by_fitting, make) for name, make in estimators(d, 5).items()}
    return Contest(lambda: pml.ml(train).fit(pml.KNN("y")), peers, check, train.estimated_size())


def selection(n, d):
    """k from 1 to 30 by leave-one-out; the peers too search only once."""
    frame, ks = labelled(n, d), range(1, 31)

    def scores(make):
        points, y = arrays(frame)
        found = y[make().fit(points, y).kneighbors(return_distance=False)]
        votes = np.stack([(found == c).cumsum(axis=1) for c in range(3)])
        return pl.DataFrame({"k": ks, "score": (votes.argmax(axis=0) == y[:, None]).mean(axis=0)})

    def check(result, peers):
        for peer in peers.values():
            assert abs(result["score"][0] - peer["score"][0]) < 1e-4
            np.testing.assert_allclose(result["score"], peer["score"], atol=0.02)  # Tied votes.

    return Contest(
        lambda: pml.ml(frame).fit(pml.KNN("y", ks)).tables["knn_selection"],
        {name: partial(scores, make) for name, make in estimators(d, 30).items()},
        check,
        8 * n * d,
    )


def on_embeddings(dtype, n_new):
    """Intents from 5 neighbours: of the last rows by the first, or with none by leave-one-out."""
    import faiss
    from sklearn.neighbors import KNeighborsClassifier

    frame = embeddings(dtype)
    train, new = (frame[:-n_new], frame[-n_new:]) if n_new else (frame, frame)

    def ours():
        return pml.ml(new).knn("y", 5, train=train if n_new else None, task="classification")

    def scikit_learn():
        classifier = KNeighborsClassifier(5, algorithm="brute", n_jobs=-1)
        classifier.fit(vectors(train), train["y"].to_numpy())
        return with_votes(new, classifier.predict_proba(vectors(new) if n_new else None))

    def with_faiss():
        _, found = faiss.knn(vectors(new), vectors(train), 5 if n_new else 6)
        shares = np.zeros((len(new), 77))
        votes = train["y"].to_numpy()[found[:, -5:]]
        np.add.at(shares, (np.arange(len(new))[:, None], votes), 0.2)
        return with_votes(new, shares)

    def check(result, peers):
        for name, peer in peers.items():  # A few queries are in the data twice.
            same = np.isclose(result["knn_probability"], peer["knn_probability"]).mean()
            assert same > 0.995, f"{name} agrees on {same:.2%} of the rows"

    peers = {"scikit-learn": scikit_learn, "faiss": with_faiss}
    return Contest(ours, peers, check, frame.estimated_size())


def job(n, d, m, text="", *, must=1.0, goal=None, suite="wide", **options):
    described = f"{label(n, d)}, {m:,} queries{text}"
    return Job("knn", described, partial(new_rows, n, d, m, **options), must, goal, suite)


JOBS = [
    *(
        job(200_000, d, 20_000, text, awkward=awkward, must=must, goal=5, suite="headline")
        for d, must in ((20, 2), (4, 1))
        for text, awkward in ((", clusters", None), (", no structure", "no structure"))
    ),
    *(
        Job(
            "knn",
            f"Banking77 embeddings as {name}, {text}",
            partial(on_embeddings, dtype, n_new),
            1.5,
            3,
            "headline" if name == "Float32" else "wide",
            slack=0,
        )
        for name, dtype in EMBEDDING_TYPES.items()
        for text, n_new in (("leave-one-out", 0), ("3,080 queries", 3080))
    ),
    job(300, 4, 300),
    job(10_000_000, 4, 100_000),
    job(10_000, 2_000, 2_000),
    job(100_000, 20, 5_000, ", k=500", k=500),
    job(100_000, 10, 10_000, ", lazy", lazy=True),
    *(job(100_000, 10, 10_000, f", {name}", awkward=name) for name in AWKWARD),
    *(
        Job("KNN fit", label(n, d), partial(fit_alone, n, d), suite="wide")
        for n, d in ((200_000, 20), (2_000_000, 4), (10_000, 2_000))
    ),
    Job(
        "knn transform", "100k×10, 1 query", partial(fitted, 100_000, 10, 1), suite="wide", slack=0
    ),
    Job("knn transform", "10k×4, 10M queries", partial(fitted, 10_000, 4, 10**7), suite="wide"),
    Job("knn, k=1 to 30", "100k×4", partial(selection, 100_000, 4), suite="wide"),
    Job("knn, k=1 to 30", "30k×20", partial(selection, 30_000, 20), suite="wide"),
]
