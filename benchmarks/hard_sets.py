"""Small k-means problems with many local optima, and the lowest inertia known for each.

`python -m benchmarks.hard_sets` searches for them again: with 5 seeds each of our own search at
`n_init=60`, of bkmeans, and of scikit-learn at `n_init=20`. None is proven to be the optimum.
"""

import numpy as np

from benchmarks.synthetic import frame_of

# By set and k, with the methods that reached it.
BEST_KNOWN = {
    "grid 49": 265.9043527,  # polars_ml
    "grid 30": 721.6919074,  # polars_ml
    "blobs 50": 8629.020242,  # polars_ml
    "blobs 20": 26214.02608,  # polars_ml
    "overlap 15": 5846.134046,  # polars_ml
    "uniform 10": 16.34046205,  # polars_ml
    "uniform 25": 6.091185101,  # polars_ml
    "uniform 50": 2.757345077,  # polars_ml
    "lattice 10": 1039237.385,  # polars_ml
    "lattice 30": 317976.9366,  # polars_ml
    "lattice 50": 185814.9031,  # polars_ml
    "skewed 5": 488.5024566,  # bkmeans, polars_ml, scikit-learn
    "skewed 10": 192.9162234,  # bkmeans, polars_ml, scikit-learn
    "unbalanced 10": 12784.74541,  # polars_ml
    "unbalanced 20": 7042.515767,  # polars_ml
    "iris 3": 78.85144143,  # bkmeans, polars_ml, scikit-learn
    "iris 6": 39.03998725,  # bkmeans, polars_ml, scikit-learn
    "iris 10": 25.83405482,  # polars_ml
    "iris 30": 9.555286797,  # polars_ml
    "wine 7": 976.2710574,  # polars_ml
    "wine 20": 599.5772106,  # polars_ml
    "wine 50": 304.1693276,  # polars_ml
    "diabetes 5": 5.547516581,  # polars_ml
    "diabetes 25": 3.080756523,  # polars_ml
    "digits 10": 1165109.46,  # polars_ml
    "digits 30": 831711.1034,  # polars_ml
    "cancer 8": 11178131.64,  # polars_ml
    "cancer 40": 1340841.246,  # polars_ml
}


def _synthetic():
    rng = np.random.default_rng(5)
    grid = np.array([(i, j) for i in range(7) for j in range(7)], dtype=float)
    yield "grid", grid.repeat(60, axis=0) + rng.normal(size=(49 * 60, 2)) * 0.22, [49, 30]
    for name, k, side, n, ks in ("blobs", 50, 30, 6000, [50, 20]), ("overlap", 15, 12, 5000, [15]):
        centres = rng.random((k, 2)) * side
        yield name, centres[rng.integers(k, size=n)] + rng.normal(size=(n, 2)), ks
    yield "uniform", rng.random((1000, 2)), [10, 25, 50]
    yield (
        "lattice",
        np.unique((rng.random((3500, 2)) ** 1.3 * [120, 160]).round(), axis=0),
        [10, 30, 50],
    )
    yield "skewed", np.exp(rng.normal(size=(90, 3)) * 1.2), [5, 10]
    sizes = [2000, 1500, 1000, 60, 50, 40, 30, 20, 10, 5]
    centres = rng.normal(size=(10, 3)) * 12
    yield "unbalanced", centres.repeat(sizes, axis=0) + rng.normal(size=(sum(sizes), 3)), [10, 20]


def _bundled():
    from sklearn import datasets

    wine = datasets.load_wine().data
    yield "iris", datasets.load_iris().data, [3, 6, 10, 30]
    yield "wine", (wine - wine.mean(axis=0)) / wine.std(axis=0), [7, 20, 50]
    yield "diabetes", datasets.load_diabetes().data, [5, 25]
    yield "digits", datasets.load_digits().data, [10, 30]
    yield "cancer", datasets.load_breast_cancer().data, [8, 40]


def problems():
    """Each problem's name, frame and k."""
    sets = [*_synthetic(), *_bundled()]
    return [(f"{name} {k}", frame_of(rows.T), k) for name, rows, ks in sets for k in ks]


def inertia(frame, labels):
    """The squared distances of the rows from the means of their labels."""
    labels, counts = np.asarray(labels), np.maximum(np.bincount(labels), 1)
    columns = (series.to_numpy() - series.mean() for series in frame)
    return sum(((x - (np.bincount(labels, x) / counts)[labels]) ** 2).sum() for x in columns)


def _search_long(frame, k, seed):
    from bkmeans import BKMeans
    from sklearn.cluster import KMeans

    import polars_ml as pml

    rows = frame.to_numpy()
    yield (
        "polars_ml",
        pml.ml(frame).kmeans(k, effort="thorough", n_init=60, seed=100 + seed)["cluster"],
    )
    yield "bkmeans", BKMeans(n_clusters=k, random_state=seed).fit(rows).predict(rows)
    yield "scikit-learn", KMeans(k, n_init=20, random_state=seed).fit_predict(rows)


if __name__ == "__main__":
    for name, frame, k in problems():
        runs = [
            (inertia(frame, x), by) for seed in range(5) for by, x in _search_long(frame, k, seed)
        ]
        least = min(runs)[0]
        finders = sorted({by for value, by in runs if value <= least * (1 + 1e-9)})
        print(f'    "{name}": {least:.10g},  # {", ".join(finders)}', flush=True)
