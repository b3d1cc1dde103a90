"""Draw time against inertia for each effort and each peer: `python -m benchmarks.kmeans_curve`.

It measures Banking77's embeddings, and writes the chart of docs/clustering.md.
"""

from functools import partial
from pathlib import Path

import altair as alt
import numpy as np
import polars as pl
from PIL import Image

from benchmarks.jobs.kmeans_real import PEERS, by_polars_ml, inertia, with_seeds
from benchmarks.real import embeddings

IMAGE = Path(__file__).parents[1] / "docs/images/kmeans-curve.png"
EFFORTS = ["quick", "normal", "thorough"]
CALLS = {effort: partial(by_polars_ml, effort=effort) for effort in EFFORTS} | PEERS
KS = [77, 300, 1000]


def measure(k, call):
    """A call's mean time and inertia over three seeds."""
    frame = embeddings()
    cluster = CALLS[call]
    cluster(frame.head(200 if call == "thorough" else 6000), 130, 0)  # Compiles and imports.
    labels, seconds = with_seeds(cluster, frame, k, 3)
    mean = np.mean([inertia(frame, each) for each in labels])
    return {"k": k, "call": call, "seconds": seconds, "inertia": mean}


def chart(figures):
    reference = pl.col("inertia").filter(pl.col("call") == "scikit-learn").first().over("k")
    figures = figures.with_columns(
        excess=pl.col("inertia") / reference - 1,
        library=pl.when(pl.col("call").is_in(EFFORTS))
        .then(pl.lit("polars_ml, by effort"))
        .otherwise(pl.lit("a peer's default call")),
    )
    seconds = alt.Scale(type="log", domain=[0.02, 30], nice=False)
    colours = alt.Scale(domain=figures["library"].unique().sort(), range=["#767676", "#0072b2"])
    base = alt.Chart(width=250, height=250).encode(
        x=alt.X("seconds:Q", scale=seconds, title="Seconds").axis(
            values=[0.03, 0.1, 0.3, 1, 3, 10]
        ),
        y=alt.Y("excess:Q", title="Inertia against scikit-learn's").axis(format="+.0%"),
        color=alt.Color("library:N", scale=colours, title=None).legend(orient="bottom"),
    )
    layers = alt.layer(
        base.mark_line().transform_filter(alt.FieldOneOfPredicate("call", EFFORTS)),
        base.mark_circle(size=70, opacity=1),
        base.mark_text(align="left", dx=5, dy=-8).encode(text="call:N"),
        data=figures,
    )
    header = alt.Header(labelExpr="'k = ' + format(datum.value, ',')", labelFontSize=12)
    title = alt.Title(
        "K-means on 13,083 sentence embeddings of 384 values",
        subtitle="Lower and further left is better. Each point is the mean of three seeds.",
        anchor="start",
    )
    return layers.facet(column=alt.Column("k:O", title=None, header=header), title=title)


if __name__ == "__main__":
    figures = pl.DataFrame([measure(k, call) for k in KS for call in CALLS])
    with pl.Config(tbl_rows=-1):
        print(figures)
    chart(figures).save(IMAGE, scale_factor=1.5)
    Image.open(IMAGE).convert("RGB").quantize(128).save(IMAGE, optimize=True)
