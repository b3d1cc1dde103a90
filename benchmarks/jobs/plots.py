"""Charts, up to their Vega-Lite spec, beside scikit-learn and a plain Altair chart by hand.

The baselines draw the data alone: no titles, tooltips or placed labels. Where ours keeps small
clusters in its sample, so do they, which means assigning every row.
"""

from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import blobs, label

BY_HAND = "scikit-learn and Altair by hand"
POINTS, FLOOR, K = 5000, 30, 8


def sampled(frame, labels):
    """A uniform sample that has at least FLOOR rows of every cluster."""
    if len(frame) <= POINTS:
        return frame.to_numpy(), labels
    share = np.maximum(POINTS / len(frame), FLOOR / np.maximum(np.bincount(labels), 1))
    keys = np.random.default_rng(0).random(len(frame)) / share[labels]
    rows = np.argpartition(keys, POINTS)[:POINTS]
    return frame[rows].to_numpy(), labels[rows]


def scatter(points, **columns):
    import altair as alt

    data = pl.DataFrame({"x": points[:, 0], "y": points[:, 1], **columns})
    colour = {"color": "cluster:N"} if "cluster" in columns else {}
    return alt.Chart(data).mark_circle().encode(x="x:Q", y="y:Q", **colour)


def same_rows(ours, peers):
    """Both specs' largest tables must have as many rows, but for the ends that close an area."""
    for theirs in peers.values():
        sizes = [max(map(len, spec["datasets"].values())) for spec in (ours, theirs)]
        assert 0 <= sizes[0] - sizes[1] <= K, sizes


def clustered(n):
    from sklearn.cluster import KMeans

    frame = blobs(n, 10, K)
    theirs = KMeans(K, random_state=0).fit(frame.head(20_000).to_numpy())
    return frame, frame.head(20_000).ml.fit(pml.KMeans(K, init=theirs.cluster_centers_)), theirs


def clusters(n, lazy=False):
    from sklearn.decomposition import PCA

    frame, model, kmeans = clustered(n)

    def by_hand():
        rows, labels = sampled(frame, kmeans.predict(frame.to_numpy()))
        view = PCA(2).fit(rows)
        centres = scatter(view.transform(kmeans.cluster_centers_), cluster=range(K))
        numbers = centres.mark_text(dx=12).encode(text="cluster:N")
        return (scatter(view.transform(rows), cluster=labels) + centres + numbers).to_dict()

    given = frame.lazy() if lazy else frame
    return Contest(
        lambda: model.plot.clusters(given).to_dict(), {BY_HAND: by_hand}, same_rows, n * 80
    )


def silhouette(n):
    import altair as alt
    from sklearn.metrics import silhouette_samples

    frame, model, kmeans = clustered(n)

    def by_hand():
        rows, labels = sampled(frame, kmeans.predict(frame.to_numpy()))
        data = pl.DataFrame({"cluster": labels, "silhouette": silhouette_samples(rows, labels)})
        chart = alt.Chart(data.sort("cluster", "silhouette").with_row_index()).mark_area()
        return chart.encode(x="silhouette:Q", y="index:Q", color="cluster:N").to_dict()

    return Contest(
        lambda: model.plot.silhouette(frame).to_dict(), {BY_HAND: by_hand}, same_rows, n * 80
    )


def biplot(n):
    import altair as alt
    from sklearn.decomposition import PCA

    frame = blobs(n, 10, K)
    model, pca = frame.head(20_000).ml.fit(pml.PCA(2)), PCA(2).fit(frame.head(20_000).to_numpy())

    def by_hand():
        points = scatter(pca.transform(frame.sample(min(n, POINTS), seed=0).to_numpy()))
        tips = scatter(10 * pca.components_.T, feature=frame.columns)
        arrows = tips.mark_rule().encode(x2=alt.datum(0), y2=alt.datum(0))
        return (points + arrows + tips.mark_text().encode(text="feature:N")).to_dict()

    return Contest(
        lambda: model.plot.biplot(frame).to_dict(), {BY_HAND: by_hand}, same_rows, n * 80
    )


def boundary(n):
    import altair as alt
    from sklearn.neighbors import KNeighborsClassifier

    frame = blobs(n, 2, K).with_columns(kind=pl.col("x0") * pl.col("x1") > 0)
    values = frame["x0", "x1"].to_numpy()
    model = frame.ml.fit(pml.KNN("kind", 5))
    knn = KNeighborsClassifier(5, n_jobs=-1).fit(values, frame["kind"])

    def by_hand():
        axes = np.linspace(values.min(axis=0), values.max(axis=0), 221).T  # As many cells as ours.
        grid = np.array(np.meshgrid(*axes)).reshape(2, -1).T
        rows, labels = sampled(frame["x0", "x1"], frame["kind"].to_numpy().astype(int))
        regions = scatter(grid, cluster=knn.predict(grid)).mark_square(opacity=0.2)
        with alt.data_transformers.disable_max_rows():
            return (regions + scatter(rows, cluster=labels)).to_dict()

    def check(ours, peers):
        for spec in (ours, *peers.values()):
            assert min(n, POINTS) in map(len, spec["datasets"].values())

    return Contest(lambda: model.plot.boundary(frame).to_dict(), {BY_HAND: by_hand}, check)


def driver_table():
    import altair as alt

    frame = blobs(2000, 21, K)
    model = frame.ml.fit(pml.KeyDrivers("x0", methods="linear"))

    def by_hand():
        base = alt.Chart(model.tables["driver_importance"]).encode(
            x="method:N", y=alt.Y("driver:N", sort=None)
        )
        figures = base.mark_text().encode(text=alt.Text("share:Q", format=".1%"))
        return (base.mark_rect().encode(color="share:Q") + figures).to_dict()

    return Contest(
        lambda: model.plot.driver_table().to_dict(), {"Altair by hand": by_hand}, same_rows
    )


def job(name, size, setup):
    return Job(f"plot.{name}", size, setup, suite="wide")


SIZES = (300, 100_000, 10_000_000)
JOBS = [
    *(
        job(f.__name__, label(n, 10), partial(f, n))
        for f in (clusters, silhouette, biplot)
        for n in SIZES
    ),
    job("clusters", f"{label(SIZES[-1], 10)}, lazy", partial(clusters, SIZES[-1], lazy=True)),
    *(job("boundary", label(n, 2), partial(boundary, n)) for n in SIZES[:2]),
    job("driver_table", "20 drivers", driver_table),
]
