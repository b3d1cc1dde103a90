"""From a raw table to clusters, beside the same pipeline in scikit-learn."""

from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job

PEER = "scikit-learn"
SKEWED = ["spend", "orders", "refund"]
PLAIN = ["age", "tenure", "visits", "rating", "basket"]
CATEGORIES = ["plan", "country"]
K = 8


def raw_table(n):
    """Synthetic customers of K overlapping kinds: 5% gaps, skewed money, 4 plans, 20 countries."""
    rng = np.random.default_rng(0)
    kind = rng.choice(K, size=n, p=rng.dirichlet(np.full(K, 5.0)))
    columns = {}
    for name in SKEWED + PLAIN:
        values = rng.normal(scale=1.5, size=K)[kind] + rng.normal(size=n)
        values = np.exp(values + 4) if name in SKEWED else values
        columns[name] = pl.Series(np.where(rng.random(n) < 0.05, np.nan, values), nan_to_null=True)
    for name, count in zip(CATEGORIES, (4, 20), strict=True):
        shares = 1 / np.arange(1, count + 1)
        codes = (rng.choice(count, size=n, p=shares / shares.sum()) + kind // 4) % count
        columns[name] = pl.Series([f"{name} {code}" for code in range(count)]).gather(codes)
    return pl.DataFrame(columns)


def scikit_learn_pipeline():
    from sklearn.cluster import KMeans
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    filled = partial(SimpleImputer, strategy="median")
    preparation = make_column_transformer(
        (make_pipeline(filled(), FunctionTransformer(np.log1p), StandardScaler()), SKEWED),
        (make_pipeline(filled(), StandardScaler()), PLAIN),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), CATEGORIES),
    )
    return make_pipeline(preparation, KMeans(K, random_state=0))


def prepare_and_cluster(n):
    frame = raw_table(n)
    steps = [pml.Impute(), pml.Log(SKEWED), pml.Encode(CATEGORIES), pml.Standardize()]

    def theirs():
        return frame.with_columns(cluster=scikit_learn_pipeline().fit_predict(frame))

    def check(ours, peers):
        assert ours.drop("cluster").equals(frame)
        assert ours["cluster"].n_unique() == peers[PEER]["cluster"].n_unique() == K

    def quality(ours, peers):
        """Each side's inertia, in the peer's own prepared columns."""
        prepared = pl.DataFrame(scikit_learn_pipeline()[0].fit_transform(frame), orient="row")

        def inertia(scored):
            squares = prepared.group_by(scored["cluster"]).agg(pl.all().var(0) * pl.len())
            return sum(squares.drop("cluster").sum().row(0))

        ratio = inertia(ours) / inertia(peers[PEER])
        return ratio <= 1.01, f"inertia {ratio:.3f} of the peer's"

    return Contest(
        lambda: frame.ml.fit(*steps, pml.KMeans(K)).transform(frame),
        {PEER: theirs},
        check,
        frame.estimated_size(),
        quality=quality,
    )


JOBS = [
    Job(
        "preparation and k-means",
        "1M rows: gaps, skew, two categories",
        partial(prepare_and_cluster, 10**6),
        must=5,
        goal=15,
        slack=0,
    )
]
