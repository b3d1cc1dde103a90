from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_diabetes, load_wine
from sklearn.metrics import brier_score_loss, r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import polars_ml as pml
from polars_ml.steps.knn.kernels import search
from tests import reference


def frame_of(points, y=None):
    frame = pl.DataFrame(np.asarray(points, dtype=float), orient="row")
    return frame if y is None else frame.with_columns(y=pl.Series(y))


def shared_votes(distances, k):
    """Each row's votes by the definition, in exact arithmetic."""
    kth = sorted(distances)[k - 1]
    share = Fraction(k - sum(x < kth for x in distances), sum(x == kth for x in distances))
    return [1 if x < kth else share if x == kth else 0 for x in distances]


def shared_means(distances, y, k):
    kth = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    inside, tied = distances < kth, distances == kth
    return (inside @ y + (k - inside.sum(axis=1)) * (tied @ y) / tied.sum(axis=1)) / k


@pytest.mark.filterwarnings("ignore:the standard deviation")
@pytest.mark.parametrize("case", reference.cases("knn.json"))
def test_leave_one_out_matches_the_reference_outside_ties(case):
    params, answer = case["params"], case["expected"]
    frame = reference.read(case["data"])
    wanted = frame[params["y"]].scatter(answer["wrong_rows"], answer["wrong_predictions"])

    result = frame.ml.knn(params["y"], params["k"], params["x"], standardize=params["standardize"])

    assert set((result["knn_prediction"] != wanted).arg_true()) <= set(answer["tied_rows"])


def test_new_rows_are_scaled_by_the_training_rows():
    points, y = load_wine(return_X_y=True)
    scaler = StandardScaler().fit(points[::2])
    peer = KNeighborsClassifier(7).fit(scaler.transform(points[::2]), y[::2] == 1)
    train, new = frame_of(points[::2], y[::2] == 1), frame_of(points[1::2])

    result = new.ml.knn("y", 7, train=train, standardize=True)

    shares = peer.predict_proba(scaler.transform(points[1::2]))
    np.testing.assert_array_equal(result["knn_prediction"], shares[:, 1] > 0.5)
    np.testing.assert_allclose(result["knn_probability"], shares.max(axis=1))
    assert_frame_equal(
        train.ml.fit(pml.Standardize(), pml.KNN("y", 7)).transform(new)[:, -2:], result[:, -2:]
    )


def test_a_list_of_k_is_scored_by_leave_one_out():
    points, y = load_diabetes(return_X_y=True)
    ks, frame = range(1, 31), frame_of(points, y)
    predictions = [KNeighborsRegressor(k).fit(points, y).predict(None) for k in ks]
    scores = [r2_score(y, predicted) for predicted in predictions]
    best = int(np.argmax(scores))

    model = frame.ml.fit(pml.KNN("y", ks))

    selection = model.tables["knn_selection"]
    np.testing.assert_allclose(selection["score"], scores)
    assert selection.filter("is_best")["k"].to_list() == [ks[best]]
    np.testing.assert_allclose(frame.ml.knn("y", ks)["knn_prediction"], predictions[best])
    new = frame_of(points[:9] + 0.01)
    assert_frame_equal(model.transform(new), new.ml.knn("y", ks[best], train=frame))


def test_accuracy_counts_duplicate_rows_one_by_one():
    frame = pl.DataFrame({"x": [0, 0, 0, 0, 9, 9], "y": list("aaabbb")})

    selection = frame.ml.fit(pml.KNN("y", [1, 5])).tables["knn_selection"]

    assert selection["score"].to_list() == pytest.approx([5 / 6, 0])


SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "far from zero": lambda rng, size: rng.normal(size=size) + 1.7e9,
    "tiny": lambda rng, size: rng.normal(size=size) * 1e-100,
    "heavy tails": lambda rng, size: rng.standard_cauchy(size=size),
    "binary": lambda rng, size: rng.integers(2, size=size) * 1.0,
    "sparse": lambda rng, size: (rng.random(size) < 0.02) * 1.0,
    "few strong directions": lambda rng, size: (
        rng.normal(size=(size[0], 6)) @ rng.normal(size=(6, size[1])) + rng.normal(size=size) / 3
    ),
    "tight clusters, beyond float32": lambda rng, size: (
        rng.integers(9, size=(size[0], 1)) * 1e9 + rng.normal(size=size)
    ),
}


@pytest.mark.filterwarnings("ignore:the standard deviation")
@pytest.mark.parametrize(("d", "k"), [(1, 1), (3, 70), (12, 5), (130, 3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_neighbours_are_exact(shape, d, k):
    rng = np.random.default_rng(0)
    points, y = SHAPES[shape](rng, (5200, d)), rng.normal(size=5000)
    train, distances = frame_of(points[200:], y), cdist(points[:400], points[200:], "sqeuclidean")
    distances[np.arange(200, 400), np.arange(200)] = np.inf

    new = frame_of(points[:200]).ml.knn("y", k, train=train)["knn_prediction"]
    left_out = train.ml.knn("y", k)["knn_prediction"][:200]

    np.testing.assert_allclose(
        pl.concat([new, left_out]), shared_means(distances, y, k), atol=1e-12
    )


@pytest.mark.parametrize("d", [3, 130], ids=["narrow", "projected"])
@pytest.mark.filterwarnings("ignore:the standard deviation")
def test_rows_within_float32_rounding_of_a_boundary_get_the_nearer_side(d):
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(d, 3)))[0].T  # Oblique to every axis.
    middles = rng.uniform(-500, 500, size=(1500, 2)) @ directions[1:]
    sides = rng.choice([-1.0, 1.0], size=len(middles))
    points = np.vstack([middles + 0.01 * directions[0], middles - 0.01 * directions[0]])
    train = frame_of(points, np.repeat([1.0, -1.0], len(middles)))

    result = frame_of(middles + 1e-8 * sides[:, None] * directions[0]).ml.knn("y", 1, train=train)

    np.testing.assert_array_equal(result["knn_prediction"], sides)


@given(
    rows=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 2), st.sampled_from("abc")),
        min_size=6,
        max_size=25,
    ),
    k=st.integers(1, 5),
)
def test_votes_follow_the_definition_in_any_order_and_spelling(rows, k):
    frame = pl.DataFrame(rows, schema=["u", "v", "y"], orient="row")

    result = frame.ml.knn("y", k)

    for i, (u, v, _, winner, probability) in enumerate(result.rows()):
        others = rows[:i] + rows[i + 1 :]
        distances, tally = [(u - a) ** 2 + (v - b) ** 2 for a, b, _ in others], Counter()
        for (*_, label), votes in zip(others, shared_votes(distances, k), strict=True):
            tally[label] += votes
        nearest = {
            c: min(x for x, row in zip(distances, others, strict=True) if row[2] == c)
            for c in +tally
        }
        assert (-tally[winner], nearest[winner]) == min((-tally[c], nearest[c]) for c in nearest)
        assert probability == pytest.approx(float(tally[winner] / k))
    places = [sorted(row[:2] for row in rows if row[2] == c) for c in set(frame["y"])]
    if all(places.count(place) == 1 for place in places):  # Or nothing tells the classes apart.
        respell = pl.col(pl.String).replace({"a": "z", "c": "A"})
        other = frame.reverse().with_columns(respell).ml.knn("y", k).reverse()
        assert_frame_equal(other, result.with_columns(respell))


@pytest.mark.parametrize("no", ["no", "z_no"])
def test_a_tied_vote_goes_to_the_nearer_class(no):
    train = pl.DataFrame({"x": [0, 3], "y": [no, "yes"]})

    assert pl.DataFrame({"x": [2]}).ml.knn("y", 2, train=train).row(0) == (2, "yes", 0.5)


@pytest.mark.parametrize(
    ("x", "y", "k"),
    [([1, -9, 2, -3], "bbaa", 4), ([1, 2, -1, -3, 50], "bbaaa", 4), ([1, -1, 50], "abb", 2)],
    ids=["nearest voter", "nearer voters", "larger class"],
)
def test_the_order_of_the_tie_breaks(x, y, k):
    train = pl.DataFrame({"x": x, "y": list(y)})

    assert pl.DataFrame({"x": [0]}).ml.knn("y", k, train=train).row(0) == (0, "b", 0.5)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_shuffling_tied_training_rows_changes_nothing(survey, task, standardize):
    drivers = survey.columns[3:12]
    options = {"task": task, "standardize": standardize}
    shuffled = survey.sample(fraction=1, shuffle=True, seed=1)

    assert_frame_equal(
        survey.ml.knn("satisfaction", 5, drivers, train=survey, **options),
        survey.ml.knn("satisfaction", 5, drivers, train=shuffled, **options),
        check_exact=True,
    )


@pytest.mark.parametrize("name", ["^y$", "*", ""])
@pytest.mark.parametrize("y", [["a", "a", None], [1.5, 1.5, np.nan], [date.min, date.min, None]])
def test_the_target_may_have_any_name(name, y):
    frame = pl.DataFrame({"x": [0, 1, 2], name: y})

    for train in (None, frame):
        assert frame.ml.knn(name, 1, train=train)["knn_prediction"].to_list() == y[:1] * 3


def test_distances_that_differ_by_rounding_alone_are_tied():
    train = pl.DataFrame({"x": [0.1, 0.3], "y": [0.0, 10.0]})

    assert pl.DataFrame({"x": [0.2]}).ml.knn("y", 1, train=train)["knn_prediction"].item() == 5


def test_any_number_of_rows_can_tie():
    frame = frame_of(np.eye(300), np.arange(300.0))

    result = frame.ml.knn("y", 2)["knn_prediction"]

    np.testing.assert_allclose(result, (frame["y"].sum() - frame["y"]) / 299)


def test_a_row_leaves_no_trace_in_its_own_prediction():
    frame = pl.DataFrame({"x": [1, 1, 1], "y": [1e20, 1.0, 2.0]})

    assert frame.ml.knn("y", 2)["knn_prediction"][0] == 1.5


@pytest.mark.parametrize("x", [1e30, 1e200])
def test_a_query_too_far_to_tell_rows_apart_gets_their_mean(x):
    train = frame_of(np.arange(500)[:, None], np.arange(500.0))

    result = frame_of([[x]]).ml.knn("y", 3, "column_0", train=train)

    assert result["knn_prediction"].item() == 249.5


CLASSES = [
    pl.Series(["", "it's *"]),
    pl.Series(["1", "2"]),
    pl.Series(["b", "a"], dtype=pl.Categorical),
    pl.Series(["b", "a"], dtype=pl.Categorical(pl.Categories("grades", physical=pl.UInt8))),
    pl.Series(["b", "a"], dtype=pl.Enum(["unused", "b", "a"])),
    pl.Series([True, False]),
    pl.Series([-1, 1], dtype=pl.Int8),
    pl.Series([2**64 - 1, 2**64 - 2], dtype=pl.UInt64),
    pl.Series([2**100, 2**100 + 1], dtype=pl.Int128),
    pl.Series([0.1, 1 / 3], dtype=pl.Float32),
    pl.Series([0.1 + 0.2, 0.3]),
    pl.Series([Decimal("1.10"), Decimal("2.25")], dtype=pl.Decimal(7, 2)),
    pl.Series([date(1900, 1, 1), date(2021, 1, 1)]),
    pl.Series([datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC)]).cast(
        pl.Datetime("ns", "Asia/Tokyo")
    ),
    pl.Series([timedelta(days=1), timedelta(seconds=1)], dtype=pl.Duration("ms")),
    pl.Series([time(1), time(2, 30)]),
]


@pytest.mark.parametrize("classes", CLASSES, ids=lambda classes: str(classes.dtype))
def test_predictions_keep_the_type_of_the_classes(classes, tmp_path):
    frame = pl.DataFrame({"x": [0, 1, 8, 9], "y": classes.gather([0, 0, 1, 1])})
    task = "classification" if classes.dtype.is_float() or classes.dtype.is_decimal() else None
    store = pml.Store(tmp_path / "results.duckdb")
    store.save("model", frame.ml.fit(pml.KNN("y", 1, task=task)))

    for result in (
        frame.ml.knn("y", 1, task=task),
        frame.lazy().ml.knn("y", 1, task=task).collect(),
        store.load("model").transform(frame.lazy().drop("y")).collect(),
    ):
        assert_series_equal(
            result["knn_prediction"], frame["y"], check_names=False, check_exact=True
        )


@pytest.mark.parametrize(
    ("dtype", "predicted", "first"),
    [
        (pl.Int16, pl.Float64, 4.5),
        (pl.Float32, pl.Float32, 4.5),
        (pl.Decimal(9, 0), pl.Float64, 4.5),
        (pl.Date, pl.Date, date(1970, 1, 5)),
    ],
)
def test_many_distinct_values_make_a_regression(dtype, predicted, first):
    frame = pl.select(x=pl.int_range(21)).with_columns(y=(3 * pl.col("x")).cast(dtype))

    result = frame.ml.knn("y", 2)

    assert result.schema == {"x": pl.Int64, "y": dtype, "knn_prediction": predicted}
    assert result["knn_prediction"][0] == first


def test_a_lazy_verb_takes_whole_numbers_as_classes_or_says_that_they_were_not():
    frame = pl.select(x=pl.int_range(21), y=pl.int_range(21))

    assert_frame_equal(frame[:20].lazy().ml.knn("y").collect(), frame[:20].ml.knn("y"))
    assert_frame_equal(frame.lazy().ml.knn("y", task="regression").collect(), frame.ml.knn("y"))
    for train in (None, frame.lazy()):
        with pytest.raises(pml.InputError, match='task="regression"'):
            frame.lazy().ml.knn("y", train=train).collect()


def test_lazy_verbs_read_nothing_until_collected(penguins):
    reads = []
    source = penguins.lazy().map_batches(lambda frame: reads.append(1) or frame)
    options = {"target": "species", "standardize": True}

    alone, trained = source.ml.knn(**options), source.ml.knn(train=source, **options)

    assert not reads
    assert_frame_equal(alone.head(20).collect(), penguins.ml.knn(**options).head(20))
    assert_frame_equal(trained.collect(), penguins.ml.knn(train=penguins, **options))


def test_a_row_without_a_target_is_predicted_but_never_votes_or_scales():
    frame = pl.DataFrame(
        {"x": [0, 1, 1.1, None, 5, 900], "y": [1.0, 2.0, np.nan, 3.0, 4.0, None]}, strict=False
    )

    model = frame.ml.fit(pml.KNN("y", 1, standardize=True))

    assert frame.ml.knn("y", 1)["knn_prediction"].to_list() == [2, 1, 2, None, 2, 4]
    assert model.tables["feature_scaling"]["mean"].item() == pytest.approx(2)
    assert "3 rows used, 3 dropped" in repr(model)


def test_threads_chunks_and_batches_change_nothing():
    rng = np.random.default_rng(0)
    frame = frame_of(rng.integers(9, size=(20_000, 4)), rng.normal(size=20_000))
    model = frame.ml.fit(pml.KNN("y", 7))
    alone, applied = frame.ml.knn("y", [3, 7]), model.transform(frame)

    with pml.Config(threads=1):
        chunked = pl.concat(frame.iter_slices(999), rechunk=False)
        assert_frame_equal(chunked.ml.knn("y", [3, 7]), alone, check_exact=True)
    parts = pl.concat(model.transform(part) for part in frame.iter_slices(777))
    assert_frame_equal(parts, applied, check_exact=True)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a", "b", "a"], {"k": 3}, "leave-one-out with k=3 needs at least 4"),
        (["a", "b", "a"], {"k": 0}, "`k` must be a whole number"),
        (["a", "b", "a"], {"k": []}, "`k` is empty"),
        (["a", "b", "a"], {"task": "vote"}, "`task` must be one of"),
        (["a", "b", "a"], {"task": "regression"}, "needs numbers.*'y' is String"),
        (["a", "b", "a"], {"train": [[1, 2]]}, "`train` must be a Polars frame"),
        (["a", "b", "a"], {"columns": ["x", "y"]}, "both as `target` and as a feature"),
        (["1.5", "NA", "2.5"], {}, "'y' is text, but holds numbers and 'NA'"),
        ([1.0, np.inf, 2.0], {}, "'y' holds infinity"),
        ([np.nan] * 3, {}, "'y' is missing in every row"),
        ([[1], [2], [3]], {}, "'y' is List"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(pml.InputError, match=message):
        pl.DataFrame({"x": [1, 2, 3], "y": y}).ml.knn("y", **{"k": 1, **options})


def test_a_search_is_refused_by_what_the_tree_cannot_prune(monkeypatch):
    monkeypatch.setattr(search, "MAX_WORK", 1e8)
    rng = np.random.default_rng(0)
    frame = frame_of(rng.normal(size=(20_000, 30)), rng.normal(size=20_000))

    assert frame.ml.knn("y", 5, frame.columns[:2])["knn_prediction"].null_count() == 0
    with pytest.raises(pml.LimitError, match="each of 20,000 rows"):
        frame.ml.knn("y")


def test_a_fit_that_would_have_to_stream_is_refused(penguins):
    with pml.Config(memory_limit=100), pytest.raises(pml.LimitError, match="KNN cannot stream"):
        penguins.lazy().ml.fit(pml.KNN("species"))


def test_a_vast_list_of_k_is_refused_at_once(penguins):
    with pytest.raises(pml.LimitError, match="`k` lists more than"):
        penguins.ml.knn("species", range(1, 10**9))


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("d", [2, 6])
def test_copies_of_a_row_are_left_out_together(task, d):
    rng = np.random.default_rng(0)
    points, y = rng.normal(size=(400, d)), rng.integers(2, size=400)
    twice = frame_of(np.vstack([points, points]), np.tile(y, 2))
    from_others = KNeighborsRegressor(1).fit(points, y).predict(None)

    selection = twice.ml.fit(pml.KNN("y", [1, 3, 9], task=task)).tables["knn_selection"]
    result = twice.ml.knn("y", 1, task=task)["knn_prediction"]

    np.testing.assert_array_equal(result, np.tile(from_others, 2))
    assert selection["score"].max() < 0.6


def test_k_may_exceed_the_rows_that_are_left_beside_the_copies():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    twice = frame_of(np.tile(rng.normal(size=(200, 4)), (2, 1)), np.tile(y, 2))

    result = twice.ml.knn("y", 399)["knn_prediction"]

    np.testing.assert_allclose(result[:200], (y.sum() - y) / 199)


def test_k_for_a_rare_class_is_chosen_by_the_brier_score():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4000, 3))
    y = rng.random(4000) < 1 / (1 + np.exp(4.8 - 1.5 * points[:, 0]))
    ks = [1, 3, 5, 10, 20, 40, 80]
    _, nearest = KNeighborsClassifier(ks[-1]).fit(points, y).kneighbors()
    wanted = [2 * brier_score_loss(y, y[nearest[:, :k]].mean(axis=1)) for k in ks]  # Two classes.

    model = frame_of(points, y).ml.fit(pml.KNN("y", ks))

    selection = model.tables["knn_selection"]
    np.testing.assert_allclose(selection["brier"], wanted)
    assert selection.filter("is_best")["k"].item() == ks[np.argmin(wanted)] >= 40
    assert f"majority baseline {1 - y.mean():.3f}" in repr(model)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("evenness", [2, 1000])
def test_many_integer_codes_need_a_task(first, evenness):
    rng = np.random.default_rng(0)
    codes = rng.choice(26, size=1000, p=rng.dirichlet(np.full(26, evenness)))
    frame = frame_of(
        rng.normal(size=(26, 5))[codes] + rng.normal(size=(1000, 5)) / 99, codes + first
    )

    with pytest.raises(pml.InputError, match='task="classification"'):
        frame.ml.knn("y", 1)

    assert frame.ml.knn("y", 1, task="classification")["knn_prediction"].equals(frame["y"])


@pytest.mark.parametrize("slope", [0, 10])
def test_equally_common_codes_need_a_task_whatever_the_features(slope):
    codes = np.arange(260) % 26
    frame = frame_of(np.random.default_rng(0).normal(size=(260, 2)) + slope * codes[:, None], codes)

    with pytest.raises(pml.InputError, match='task="classification"'):
        frame.ml.knn("y")


@pytest.mark.parametrize(("n", "slope"), [(150, 0.15), (3000, 0.0)], ids=["feature", "histogram"])
def test_widely_spread_marks_need_no_task_if_they_show_a_trend(n, slope):
    rng = np.random.default_rng(0)
    marks = rng.binomial(25, rng.beta(1.3, 1.3, n))
    points = rng.normal(size=(n, 2)) + slope * marks[:, None]

    assert "knn_probability" not in frame_of(points, marks).ml.knn("y").columns


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.negative_binomial(2, 0.25, 2000),
        lambda rng: rng.binomial(40, rng.beta(2, 2, 2000)),
        lambda rng: rng.integers(18, 80, 2000),
    ],
    ids=["visits", "marks", "ages"],
)
def test_whole_quantities_need_no_task(draw):
    rng = np.random.default_rng(0)

    result = frame_of(rng.normal(size=(2000, 2)), draw(rng)).ml.knn("y")

    assert "knn_probability" not in result


def test_few_small_tables_of_marks_need_a_task():
    rng = np.random.default_rng(0)
    asked = 0
    for _ in range(40):
        marks = rng.binomial(25, rng.beta(2, 2, 200))
        try:
            frame_of(rng.normal(size=(200, 2)), marks).ml.knn("y")
        except pml.InputError:
            asked += 1

    assert asked <= 6


@pytest.mark.skipif(not reference.FOLDER.is_dir(), reason=reference.REASON)
def test_months_of_tenure_need_no_task():
    customers = pl.read_csv(reference.FOLDER / "telco.csv")

    assert "knn_probability" not in customers.ml.knn("tenure", 5, "MonthlyCharges")


def test_a_flag_held_as_floats_is_classes_unless_the_verb_is_lazy():
    frame = pl.DataFrame({"x": [0, 1, 2, 8, 9], "y": [0.0, 1.0, 0.0, None, 1.0]})

    assert frame.ml.knn("y", 3).row(1) == (1, 1.0, 0.0, pytest.approx(2 / 3))
    assert frame.ml.knn("y", 3, train=frame).columns[-1] == "knn_probability"
    for train in (None, frame, frame.lazy()):
        assert_frame_equal(
            frame.lazy().ml.knn("y", 3, train=train).collect(),
            frame.ml.knn("y", 3, train=train, task="regression"),
        )


def test_a_categorical_column_is_one_hot_with_a_total_variance_of_one(penguins, tmp_path):
    rows = penguins.drop_nulls()
    dummies = rows["island"].to_dummies().to_numpy()
    mass = rows["bill_length_mm", "bill_depth_mm", "flipper_length_mm"].to_numpy()
    points = np.hstack([mass / mass.std(axis=0), dummies / dummies.var(axis=0).sum() ** 0.5])
    y = rows["body_mass_g"].to_numpy()
    names = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "island"]
    store = pml.Store(tmp_path / "results.duckdb")
    store.save("mass", rows[::2].ml.fit(pml.KNN("body_mass_g", 3, names, standardize=True)))

    options = {"standardize": True, "task": "regression"}
    result = rows.lazy().ml.knn("body_mass_g", 3, names, **options).collect()

    wanted = KNeighborsRegressor(3).fit(points, y).predict(None)
    np.testing.assert_allclose(result["knn_prediction"], wanted)
    assert_frame_equal(
        store.load("mass").transform(rows),
        rows.ml.knn("body_mass_g", 3, names, train=rows[::2], **options),
    )


@pytest.mark.parametrize(
    "dtype", [pl.Array(pl.Float16, 8), pl.Array(pl.Float32, 8), pl.List(pl.Float32)], ids=str
)
def test_embeddings_of_any_type_give_the_answer_of_their_values(dtype):
    rng = np.random.default_rng(0)
    points, y = rng.normal(size=(300, 8)).astype(np.float16).astype(float), rng.normal(size=300)
    frame = pl.DataFrame({"vector": pl.Series(points).cast(dtype), "y": y})
    peer = KNeighborsRegressor(5).fit(points, y)

    np.testing.assert_allclose(frame.ml.knn("y")["knn_prediction"], peer.predict(None))
    for rows in (frame, frame.lazy()):
        result = rows.ml.knn("y", train=rows).lazy().collect()
        np.testing.assert_allclose(result["knn_prediction"], peer.predict(points))
