"""How often `choose_k(reference=True)` is right: `python -m benchmarks.reference_curve`."""

import warnings

import numpy as np
from sklearn import datasets

import polars_ml as pml
from benchmarks.jobs.segments import penguins
from benchmarks.synthetic import frame_of

SETS_OF_A_KIND = 12


def blobs(rng, n, d):
    k = rng.integers(2, 7)
    centres = rng.normal(size=(k, d)) * rng.uniform(1.5, 4)
    return centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def survey(rng, n, k):
    tastes = rng.normal(scale=0.95, size=(k, 10))[rng.integers(k, size=n)]
    answers = tastes + rng.normal(scale=0.6, size=(n, 1)) + rng.normal(scale=0.9, size=(n, 10))
    return np.clip(np.round(4.3 + answers), 1, 7)


def correlated(rng, rows):
    d = rows.shape[1]
    mixed = rows @ (0.5 * rng.normal(size=(d, d)) + np.eye(d))
    return mixed / mixed.std(axis=0)


def normal(rng, n, d):
    return correlated(rng, rng.normal(size=(n, d)))


def customers(rng, n, d):
    visits = rng.poisson(rng.gamma(1.5, 3, n)) + 1
    return np.c_[visits, visits * rng.lognormal(3, 0.6, n), rng.exponential(100 / visits)]


WITH_CLUSTERS = {
    "round clusters": blobs,
    "skewed clusters": lambda rng, n, d: np.exp(0.3 * blobs(rng, n, d)),
    "survey segments": lambda rng, n, d: survey(rng, n, rng.integers(3, 7)),
}
WITHOUT = {
    "normal": normal,
    "lognormal": lambda rng, n, d: np.exp(normal(rng, n, d)),
    "heavy tails": lambda rng, n, d: normal(rng, n, d) / np.sqrt(rng.chisquare(4, (n, 1))),
    "survey": lambda rng, n, d: survey(rng, n, 1),
    "customers": customers,
    "sums of uniform factors": lambda rng, n, d: correlated(rng, rng.random((n, d))),
    "sums of skewed factors": lambda rng, n, d: correlated(rng, rng.exponential(size=(n, d))),
}


def finds_clusters(rows):
    frame = pml.ml(frame_of(rows.T.astype(float)))
    selection = frame.choose_k(range(2, 9), standardize=True, reference=True, effort="quick")
    return selection["beats_reference"].any()


def main():
    warnings.simplefilter("ignore", pml.PolarsMLWarning)
    rng = np.random.default_rng(1)
    loaders = (datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer)
    real = [penguins().to_numpy(), *(load().data for load in loaders)]
    print(f"real, with classes: {sum(map(finds_clusters, real))} of {len(real)} right")
    for kinds, truth in ((WITH_CLUSTERS, True), (WITHOUT, False)):
        for name, draw in kinds.items():
            sizes = [
                (rng.choice([300, 600, 1200]), rng.integers(2, 11)) for _ in range(SETS_OF_A_KIND)
            ]
            right = sum(finds_clusters(draw(rng, n, d)) == truth for n, d in sizes)
            print(f"{name}: {right} of {SETS_OF_A_KIND} right")


if __name__ == "__main__":
    main()
