import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_ml as pml

BOTH = pl.struct("x", "y")
SIZE = pl.when(pl.col("w") > 0.5).then(pl.lit("big")).otherwise(pl.lit("small")).alias("size")
# Each expression, and the frame verbs that it stands for.
TWINS = {
    "standardize a column": (
        pl.col("x").ml.standardize(),
        lambda f: f.select("x").ml.standardize(),
    ),
    "standardize a struct": (
        BOTH.ml.standardize().alias("z"),
        lambda f: f.ml.standardize(["x", "y"]).select(z=BOTH),
    ),
    "standardize an array": (
        pl.concat_arr("x", "y").ml.standardize(),
        lambda f: f.ml.standardize(["x", "y"]).select(pl.concat_arr("x", "y")),
    ),
    "pca": (
        BOTH.ml.pca(2, standardize=True),
        lambda f: f.ml.pca(2, ["x", "y"], standardize=True).select(pca=pl.struct("pc1", "pc2")),
    ),
    "rotated pca": (
        BOTH.ml.pca(2, rotate="varimax"),
        lambda f: (
            f.ml.fit(pml.PCA(2, ["x", "y"], rotate="varimax"))
            .transform(f)
            .select(pca=pl.struct("pc1", "pc2"))
        ),
    ),
    "pca of an array": (
        pl.concat_arr("x", "y").ml.pca(1),
        lambda f: f.ml.pca(1, ["x", "y"]).select(pca=pl.struct("pc1")),
    ),
    "kmeans of a column": (
        pl.col("x").ml.kmeans(2),
        lambda f: f.ml.kmeans(2, "x").select("cluster"),
    ),
    "kmeans of a list": (
        pl.concat_list("x", "y").ml.kmeans(2),
        lambda f: f.ml.kmeans(2, ["x", "y"]).select("cluster"),
    ),
    "kmeans with a category": (
        pl.struct("x", SIZE).ml.kmeans(2, standardize=True),
        lambda f: f.select("x", SIZE).ml.kmeans(2, pl.all(), standardize=True).select("cluster"),
    ),
    "pca with a category": (
        pl.struct("x", SIZE).ml.pca(1),
        lambda f: f.select("x", SIZE).ml.pca(1, pl.all()).select(pca=pl.struct("pc1")),
    ),
    "quick kmeans": (
        BOTH.ml.kmeans(3, effort="quick"),
        lambda f: f.ml.kmeans(3, ["x", "y"], effort="quick").select("cluster"),
    ),
    "recode": (
        SIZE.ml.recode(scale=["small", "big"]),
        lambda f: f.select(SIZE).ml.recode("size", scale=["small", "big"]),
    ),
    "impute": (pl.col("x").ml.impute(), lambda f: f.select("x").ml.impute()),
    "weighted impute": (
        pl.struct("x", "y", "w").ml.impute(method="mean", weights="w").struct.field("x"),
        lambda f: f.ml.impute(["x", "y"], method="mean", weights="w").select("x"),
    ),
    "clip": (
        BOTH.ml.clip(quantiles=(0.1, 0.8)),
        lambda f: f.ml.clip(["x", "y"], quantiles=(0.1, 0.8)).select(BOTH),
    ),
    "log": (pl.col("x").ml.log(), lambda f: f.select("x").ml.log()),
    "encode": (
        SIZE.cast(pl.Enum(["small", "big"])).ml.encode(),
        lambda f: (
            f.select(SIZE.cast(pl.Enum(["small", "big"])))
            .ml.encode("size")
            .select(size=pl.struct(pl.all()))
        ),
    ),
    "normalize": (
        pl.concat_arr("x", "y").ml.normalize(),
        lambda f: f.ml.normalize(["x", "y"]).select(pl.concat_arr("x", "y")),
    ),
    "prepared kmeans": (
        BOTH.ml.impute().ml.log().ml.standardize().ml.kmeans(2),
        lambda f: (
            f.select("x", "y").ml.impute().ml.log().ml.standardize().ml.kmeans(2)[["cluster"]]
        ),
    ),
    "weighted kmeans": (
        pl.struct("x", "y", "w").ml.kmeans(3, weights="w", seed=4),
        lambda f: f.ml.kmeans(3, ["x", "y"], weights="w", seed=4).select("cluster"),
    ),
    "a chain": (
        BOTH.ml.standardize().ml.pca(1, reconstruction_error=True).ml.kmeans(3),
        lambda f: f.select("x", "y").ml.standardize().ml.pca(1).ml.kmeans(3).select("cluster"),
    ),
}
twins = pytest.mark.parametrize(("expression", "verbs"), TWINS.values(), ids=TWINS)
lazily = pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])


def synthetic(n=400, groups=5, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, n)) + 4 * rng.integers(2, size=(2, n))
    x[7::41] = np.nan
    frame = pl.DataFrame({"g": rng.permutation(n) % groups, "x": x, "y": y, "w": rng.random(n)})
    return frame.fill_nan(None).with_row_index()


FRAME = synthetic()


def run(query, lazy, frame=FRAME):
    return query(frame.lazy()).collect() if lazy else query(frame)


def group_by_group(verbs, frame=FRAME):
    parts = [verbs(part).with_columns(part["index"]) for part in frame.partition_by("g")]
    return pl.concat(parts).sort("index").drop("index")


@twins
@lazily
def test_an_expression_equals_the_frame_verb(expression, verbs, lazy):
    assert_frame_equal(run(lambda f: f.select(expression), lazy), verbs(FRAME))


@twins
@lazily
def test_each_group_is_fitted_alone(expression, verbs, lazy):
    expected = group_by_group(verbs)

    over = run(lambda f: f.select(expression.over("g")), lazy)
    listed = run(lambda f: f.group_by("g").agg("index", expression), lazy).drop("g")

    assert_frame_equal(over, expected)
    assert_frame_equal(listed.explode(listed.columns).sort("index").drop("index"), expected)


@twins
@pytest.mark.parametrize("grouped", [False, True])
def test_a_later_filter_or_slice_changes_nothing(expression, verbs, grouped):
    expected = FRAME.with_columns(
        out=(group_by_group(verbs) if grouped else verbs(FRAME)).to_series()
    )
    query = FRAME.lazy().with_columns(out=expression.over("g") if grouped else expression)

    for then in (lambda f: f.filter(pl.col("y") > 2), lambda f: f.filter(g=1), lambda f: f.head(9)):
        assert_frame_equal(then(query).collect(), then(expected))


@twins
def test_no_rows_give_no_rows(expression, verbs):
    for each in (expression, expression.over("g")):
        assert_frame_equal(FRAME.clear().select(each), verbs(FRAME).clear())
    assert FRAME.clear().group_by("g").agg(expression).is_empty()


def test_plain_standardize_is_native_polars():
    def plan(expression):
        return FRAME.lazy().select(expression.over("g")).explain()

    assert "python" in plan(pl.col("x").ml.kmeans(2))
    assert "python" not in plan(pl.col("x").ml.standardize())


@lazily
@pytest.mark.parametrize("grouped", [False, True])
def test_unnesting_fits_once_and_not_once_per_field(monkeypatch, lazy, grouped):
    fits, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: fits.append(1) or eigh(matrix))
    scores = BOTH.ml.standardize().ml.pca(2)

    run(lambda f: f.select((scores.over("g") if grouped else scores).struct.unnest()), lazy)

    assert len(fits) == (5 if grouped else 1)


def test_groups_that_start_and_end_alike_are_told_apart():
    frame = pl.DataFrame({"g": [0] * 4 + [1] * 4, "x": [0, 1, 2, 9, 0, 7, 8, 9]})

    scores = frame.select(pl.col("x").ml.pca(1).over("g").struct.unnest())

    assert scores["pc1"].to_list() == [-3, -2, -1, 6, -6, 1, 2, 3]


@lazily
def test_groups_too_small_get_nulls_and_one_warning(lazy):
    frame = pl.DataFrame({"g": list("aaaabccc"), "x": [1, 2, 3, 9, 5, 4, 4, 4]})

    with pytest.warns(pml.PolarsMLWarning, match="too small") as caught:
        result = run(lambda f: f.select(pl.col("x").ml.kmeans(2).over("g")), lazy, frame)

    assert result["cluster"].to_list() == [0, 0, 0, 1, None, None, None, None]
    assert len(caught) == 1


def test_several_large_fits_at_once_do_not_starve_polars_threads():
    frame = synthetic(600_000, groups=2)
    fits = {f"k{k}": BOTH.ml.pca(2).ml.kmeans(k).over("g") for k in (2, 3, 4)}

    result = frame.lazy().select(**fits).collect()

    assert result.max().row(0) == (1, 2, 3)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda: BOTH.ml.pca(0.9), "fit"),
        (lambda: BOTH.ml.pca(3), "only 2 features"),
        (lambda: pl.col("x").cast(pl.String).ml.standardize(), "not known until it is fitted"),
        (lambda: pl.col("g").cast(pl.Date).ml.standardize(), "'g' is Date"),
        (lambda: BOTH.ml.kmeans(2, weights="w"), "no column 'w'"),
    ],
)
def test_bad_input_is_named(expression, message):
    with pytest.raises(pml.InputError, match=message):
        FRAME.select(expression())


@pytest.mark.filterwarnings("ignore:gaps leave")
@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from(list(TWINS)))
def test_groups_agree_on_any_data(seed, groups, name):
    frame, (expression, verbs) = synthetic(90, groups, seed), TWINS[name]

    assert_frame_equal(frame.select(expression.over("g")), group_by_group(verbs, frame))


def test_lists_and_struct_fields_can_be_standardized():
    lists = pl.DataFrame({"x": [[1, 2, 3], [5, 5]]})
    packed = pl.DataFrame({"x": [1, 2, 3], "y": 0}).select(s=BOTH)

    by_list = lists.select(pl.col("x").list.eval(pl.element().ml.standardize()))
    by_field = packed.select(pl.col("s").struct.with_fields(pl.field("x").ml.standardize()))

    assert by_list["x"].to_list() == [[-1, 0, 1], [0, 0]]
    assert by_field.unnest("s").rows() == [(-1, 0), (0, 0), (1, 0)]


AWKWARD_GROUPS = {
    "ordinary": [1.0, 2.0, 6.0],
    "gaps": [None, 1.0, float("nan"), 3.0],
    "constant": [0.1] * 7,
    "single": [5.0],
    "offset": [1.7e9, 1.7e9 + 1, 1.7e9 + 2],
    "tiny": [1e-100, 2e-100, 3e-100],
    "huge": [2.0**60, 2.0**60 + 1024],
}


@lazily
@pytest.mark.parametrize("pack", [pl.struct, pl.concat_arr])
def test_awkward_groups_standardize_as_they_do_alone(lazy, pack):
    rows = [(name, x) for name, values in AWKWARD_GROUPS.items() for x in values]
    frame = pl.DataFrame(rows, ["g", "x"], orient="row").sample(fraction=1, shuffle=True, seed=0)
    frame = frame.with_row_index().with_columns(y=pl.col("index") ** 2 * 1.0)

    found = run(lambda f: f.select(z=pack("x", "y").ml.standardize().over("g")), lazy, frame)

    expected = group_by_group(
        lambda f: f.ml.standardize(["x", "y"]).select(z=pack("x", "y")), frame
    )
    assert_frame_equal(found, expected, abs_tol=1e-12)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, float("inf")], "infinity"),
        ([float("-inf"), None], "infinity"),
        ([1e-200, 3e-200], "too small"),
        ([2**60, 2**60 + 1], "so large and so close"),
    ],
)
def test_one_bad_group_among_many_is_refused(values, message):
    fine = [type(values[0])(x) for x in (1, 2)]
    frame = pl.DataFrame({"g": [0, 0, 1, 1, 2, 2], "x": [*fine, *values, *fine]})

    with pytest.raises(pml.InputError, match=message):
        frame.select(pl.struct("x").ml.standardize().over("g"))


@lazily
@pytest.mark.parametrize("verb", [lambda e: e.ml.kmeans(2), lambda e: e.ml.pca(1)])
def test_a_group_left_empty_by_a_filter_gives_an_empty_list(lazy, verb):
    frame = pl.DataFrame({"g": list("aaabbccc"), "x": [1, 2, 9, -1, -2, 3, 8, 9]})
    fit = verb(pl.col("x").filter(pl.col("x") > 0)).alias("out")

    found = run(lambda f: f.group_by("g").agg(fit), lazy, frame).sort("g")

    assert found["out"].to_list() == [frame.filter(g=g).select(fit)["out"].to_list() for g in "abc"]
    assert found["out"].list.len().to_list() == [3, 0, 3]


def test_overlapping_windows_are_each_fitted():
    frame = pl.DataFrame({"t": range(4), "x": [0, 2, 4, 12]})

    windows = frame.rolling("t", period="3i").agg(pl.struct("x").ml.standardize().struct.field("x"))

    expected = [[0], [-(0.5**0.5), 0.5**0.5], [-1, 0, 1], np.array([-4, -2, 6]) / 28**0.5]
    for found, wanted in zip(windows["x"], expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_display_settings_do_not_reach_the_z_scores():
    frame = pl.DataFrame({"x": [1000.0, 2345.678, 9876.54321]})

    with pl.Config(float_precision=1, decimal_separator=",", thousands_separator="."):
        found = frame.select(pl.col("x").ml.standardize())

    x = frame["x"].to_numpy()
    np.testing.assert_allclose(found["x"], (x - x.mean()) / x.std(ddof=1), rtol=1e-14)


Z = pl.col("x").ml.standardize()


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "then",
    [lambda z: (z.abs() > 1).sum(), pl.Expr.max, pl.Expr.mean, lambda z: z.ml.kmeans(2)],
    ids=["count", "max", "mean", "kmeans"],
)
def test_anything_may_follow_a_z_score_on_every_engine(engine, then):
    by_hand = (pl.col("x") - pl.col("x").mean()) / pl.col("x").std()

    for query in (
        lambda f, e: f.group_by("g").agg(e).sort("g"),
        lambda f, e: f.select(e.over("g")),
        lambda f, e: f.select(e),
    ):
        found = query(FRAME.lazy(), then(Z)).collect(engine=engine)
        assert_frame_equal(found, query(FRAME, then(by_hand)))


@pytest.mark.parametrize(
    "dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(30, 0), pl.Duration("ns")]
)
def test_close_epoch_nanoseconds_are_refused_as_by_the_verb(dtype):
    def z_scores(step):
        times = [1_700_000_000_000_000_000 + step * i for i in range(3)]
        return pl.DataFrame({"x": times}).cast(dtype).select(Z)["x"].to_list()

    assert z_scores(10**9) == pytest.approx([-1, 0, 1], abs=1e-6)
    assert z_scores(0) == [0, 0, 0]
    for step in (1, 1000):
        with pytest.raises(pl.exceptions.InvalidOperationError, match="so large and so close"):
            z_scores(step)


def test_integers_that_span_their_whole_type_do_not_overflow():
    frame = pl.DataFrame({"x": [-(2**63), 0, 2**63 - 1]})

    assert frame.select(Z)["x"].to_list() == pytest.approx([-1, 0, 1])


RATINGS = pl.DataFrame({"g": [0, 1] * 30, "x": [1, 2, 3, 4, 5] * 11 + [99] * 5})


@lazily
@pytest.mark.parametrize("grouped", [False, True])
def test_doubts_obey_the_block_in_which_a_query_is_built_or_run(lazy, grouped):
    def build():
        clusters = pl.col("x").ml.kmeans(2)
        return clusters.over("g") if grouped else clusters

    built_outside = build()
    with pytest.raises(pml.InputError, match="no answer"):
        run(lambda f: f.select(built_outside), lazy, RATINGS)
    with pml.Config(strict=False), pytest.warns(pml.PolarsMLWarning, match="no answer"):
        run(lambda f: f.select(built_outside), lazy, RATINGS)
    with pml.Config(strict=False):
        query = RATINGS.lazy().select(build())
    with pytest.warns(pml.PolarsMLWarning, match="no answer"):
        query.collect()


@lazily
@pytest.mark.parametrize("groups", [1, 3])
def test_one_small_group_with_gaps_does_not_refuse_the_query(lazy, groups):
    odd = pl.DataFrame({"g": 9, "x": [1.0, 2, 3, 4, 5], "y": [1.0, 2, None, None, None]})
    frame = pl.concat([synthetic(300_000, groups).select(odd.columns), odd], how="vertical_relaxed")

    over = run(lambda f: f.select(BOTH.ml.kmeans(2).over("g")), lazy, frame)
    listed = run(lambda f: f.group_by("g").agg(BOTH.ml.kmeans(2)), lazy, frame)

    assert over["cluster"].tail(5).to_list() == [0, 1, None, None, None]
    assert listed.filter(g=9)["cluster"].item().to_list() == [0, 1, None, None, None]
