"""One set of rules, checked on every step through every interface."""

import dataclasses
import inspect
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml

FEATURES = ["a", "b", "c"]
# Each verb's step, its arguments before `columns`, and its options.
VERBS = {
    "standardize": (pml.Standardize, (), {}),
    "recode": (pml.Recode, (), {"missing": [-1]}),
    "impute": (pml.Impute, (), {}),
    "clip": (pml.Clip, (), {}),
    "log": (pml.Log, (), {}),
    "normalize": (pml.Normalize, (), {}),
    "pca": (pml.PCA, (2,), {"reconstruction_error": True}),
    "kmeans": (pml.KMeans, (3,), {"distance": True}),
    "choose_k": (pml.ChooseK, ([2, 3, 4],), {}),
    "mixture": (pml.Mixture, (3,), {}),
    "profile": (pml.Profile, ("kind",), {}),
    "neighbors": (None, (3,), {"key": "row_id"}),
    "silhouette": (None, ("kind",), {}),
    "key_drivers": (pml.KeyDrivers, ("y",), {"methods": "linear"}),
    "knn": (pml.KNN, ("kind", 3), {}),
    "latent_class": (pml.LatentClass, ("chosen", 1), {"occasion": "occasion"}),
}
TABLE_VERBS = {"choose_k", "key_drivers", "profile"}
REWRITERS = {"standardize", "recode", "impute", "clip", "log", "normalize"}
STEPS = [verb for verb, (step, _, _) in VERBS.items() if step]
ROW_VERBS = [verb for verb in VERBS if verb not in TABLE_VERBS]
ROW_STEPS = [verb for verb in ROW_VERBS if verb in STEPS]
WEIGHTED = [
    "standardize",
    "pca",
    "kmeans",
    "choose_k",
    "key_drivers",
    "mixture",
    "profile",
    "impute",
]
IN_UNITS = {*REWRITERS, "profile"} - {"standardize"}  # Their results depend on the units.
BY_DISTANCE = ["pca", "kmeans", "choose_k", "silhouette", "knn", "neighbors"]


def synthetic(n=120):
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=n)
    values = np.round(rng.normal(size=(n, 3)) * 8 + 30 * np.eye(3)[group] + 50)
    utility = values[:, 0] / 30 + rng.gumbel(size=n)
    return pl.DataFrame(values, schema=FEATURES, orient="row").with_columns(
        row_id=np.arange(n),
        kind=np.array(["x", "y", "z"])[group],
        y=values @ [1, 2, 0] + rng.normal(size=n) * 20,
        occasion=np.arange(n) // 3,
        chosen=(utility.reshape(-1, 3) == utility.reshape(-1, 3).max(axis=1)[:, None]).ravel(),
    )


FRAME = synthetic()


def call(verb, frame, columns=FEATURES, **more):
    _, arguments, options = VERBS[verb]
    result = getattr(frame.ml, verb)(*arguments, columns, **options, **more)
    assert type(result) is type(frame)
    return result


def step_of(verb, columns=FEATURES, **more):
    step, arguments, options = VERBS[verb]
    return step(*arguments, columns, **options, **more)


def results(verb, frame):
    """What a verb computed, without the columns that it passed through."""
    if verb in TABLE_VERBS:
        return frame.drop("mean", strict=False)
    return frame.select(FEATURES) if verb in REWRITERS else frame.drop(FRAME.columns, strict=False)


@pytest.mark.parametrize("verb", STEPS)
def test_a_verb_and_its_step_take_the_same_arguments(verb):
    def arguments(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name not in ("self", "train")]

    assert arguments(getattr(FRAME.ml, verb)) == arguments(VERBS[verb][0])


@pytest.mark.parametrize("verb", VERBS)
def test_lazy_equals_eager_and_knows_its_schema(verb):
    expected, query = call(verb, FRAME), call(verb, FRAME.lazy())

    assert query.collect_schema() == expected.schema
    assert_frame_equal(query.collect(), expected, check_exact=True)


@pytest.mark.parametrize("verb", VERBS)
def test_a_lazy_verb_reads_nothing_until_collected(verb):
    reads = []
    query = call(verb, FRAME.lazy().map_batches(lambda rows: reads.append(len(rows)) or rows))

    query.collect_schema()
    assert reads == []
    query.collect()
    assert reads == [len(FRAME)]


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_what_follows_a_lazy_verb_never_changes_its_fit(verb, engine):
    later = [
        lambda frame: frame.head(2),
        lambda frame: frame.tail(2),
        lambda frame: frame.select(cs.last()),
    ]
    if verb not in TABLE_VERBS:
        later.append(lambda frame: frame.filter(pl.col("row_id") > 80, kind="x"))
    eager = call(verb, FRAME)

    for then in later:
        assert_frame_equal(then(call(verb, FRAME.lazy())).collect(engine=engine), then(eager))


@pytest.mark.parametrize("verb", [verb for verb in ROW_STEPS if verb != "knn"])
def test_a_verb_is_its_step_fitted_and_applied(verb):
    assert_frame_equal(FRAME.ml.fit(step_of(verb)).transform(FRAME), call(verb, FRAME))


@pytest.mark.parametrize("verb", VERBS)
def test_chunks_and_threads_change_nothing(verb):
    frame = synthetic(
        3_000 if verb in ("silhouette", "knn", "neighbors", "latent_class") else 270_000
    )
    chunked = pl.concat([part.rechunk() for part in frame.iter_slices(997)], rechunk=False)

    with pml.Config(threads=1):
        expected = call(verb, frame)
    with pml.Config(threads=3):
        assert_frame_equal(call(verb, chunked), expected, check_exact=True)
        assert_frame_equal(call(verb, chunked.lazy()).collect(), expected, check_exact=True)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    "dtype", [pl.UInt8, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(9, 2)], ids=str
)
def test_every_numeric_type_gives_the_same_result(verb, dtype):
    narrow = FRAME.cast(dict.fromkeys(FEATURES, dtype))

    assert_frame_equal(results(verb, call(verb, narrow)), results(verb, call(verb, FRAME)))


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb not in IN_UNITS])
def test_a_large_offset_and_tiny_units_change_nothing(verb):
    expected = results(verb, call(verb, FRAME))
    tiny = results(verb, call(verb, FRAME.with_columns(pl.col(FEATURES) * 2.0**-60)))
    unit_free = ~cs.matches("^pc|error|distance|inertia")

    moved = results(verb, call(verb, FRAME.with_columns(pl.col(FEATURES) + 1.7e9)))

    assert_frame_equal(moved, expected, abs_tol=1e-4)
    assert_frame_equal(tiny.select(unit_free), expected.select(unit_free), abs_tol=1e-6)


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    "names", [["*", "^b.*$", ""], ["Q1", "q1", "é \"';--.[0]"]], ids=["patterns", "text"]
)
def test_names_are_literal(verb, names):
    renamed = FRAME.rename(dict(zip(FEATURES, names, strict=True)))
    back = dict(zip(names, FEATURES, strict=True))

    for frame in (renamed, renamed.lazy()):
        result = call(verb, frame, names).lazy().collect().rename(back, strict=False)
        result = result.with_columns(
            cs.by_name("driver", "feature", require_all=False).replace(back)
        )
        assert_frame_equal(result, call(verb, FRAME))


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("gap", [None, float("nan")])
def test_rows_with_a_gap_stay_out_of_the_fit_and_in_the_result(verb, gap):
    has_gap = pl.col("occasion").is_in([0, 17])
    gaps = FEATURES if verb in {*REWRITERS, "profile", "key_drivers"} else ["b"]
    frame = FRAME.with_columns(pl.when(has_gap).then(gap).otherwise(n).alias(n) for n in gaps)
    expected = results(verb, call(verb, FRAME.filter(~has_gap)))

    result = call(verb, frame)

    if verb not in TABLE_VERBS:
        assert result["row_id"].to_list() == list(range(len(FRAME)))
        assert set(results(verb, result.filter(has_gap)).null_count().row(0)) == {6}
        result = result.filter(~has_gap)
    assert_frame_equal(results(verb, result), expected)
    if verb in STEPS and verb != "profile":
        assert "114 rows used, 6 dropped" in repr(frame.ml.fit(step_of(verb)))


@pytest.mark.parametrize("verb", WEIGHTED)
def test_a_zero_weight_drops_a_row_and_the_scale_of_weights_is_nothing(verb):
    frame = FRAME.with_columns(w=(pl.col("row_id") % 6 > 0) * 1e6)
    expected = frame.filter(pl.col("w") > 0).ml.fit(step_of(verb))

    model = frame.ml.fit(step_of(verb, weights="w"))

    for name in model.tables.keys() - {"model_metrics", "driver_coefficients"}:
        assert_frame_equal(model.tables[name], expected.tables[name])
    assert "100 rows used, 20 dropped" in repr(model)


@pytest.mark.parametrize("verb", VERBS)
def test_infinity_and_no_rows_are_errors(verb):
    infinite = FRAME.with_columns(b=pl.when(row_id=5).then(float("-inf")).otherwise("b"))

    with pytest.raises(pml.InputError, match="'b' holds infinity"):
        call(verb, infinite)
    if verb in ("recode", "log", "normalize"):  # These learn nothing from the rows.
        assert_frame_equal(call(verb, FRAME.clear()), call(verb, FRAME).clear())
    else:
        with pytest.raises(pml.TooFewRowsError):
            call(verb, FRAME.clear())


@pytest.mark.parametrize("verb", [verb for verb in VERBS if verb not in {*REWRITERS, "profile"}])
def test_one_row_is_too_few(verb):
    with pytest.raises(pml.InputError):
        call(verb, FRAME.head(1))


@pytest.mark.filterwarnings("ignore:.*(constant|never varies)")
@pytest.mark.parametrize("verb", BY_DISTANCE)
def test_a_constant_column_adds_nothing(verb):
    frame = FRAME.with_columns(flat=0.1)

    result = call(verb, frame, [*FEATURES, "flat"], standardize=True).drop("flat", strict=False)

    assert_frame_equal(result, call(verb, FRAME, standardize=True))


@pytest.mark.parametrize("verb", BY_DISTANCE)
def test_an_array_column_is_its_elements(verb):
    frame = FRAME.with_columns(v=pl.concat_arr("b", "c"))

    result = call(verb, frame, ["a", "v"]).drop("v", strict=False)

    assert_frame_equal(results(verb, result), results(verb, call(verb, FRAME)))


@pytest.mark.parametrize("verb", BY_DISTANCE)
def test_columns_on_very_different_scales_draw_a_warning(verb):
    with pytest.warns(pml.PolarsMLWarning, match="'a' is .*standardize=True") as caught:
        call(verb, FRAME.with_columns(pl.col("a") * 1000))

    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("verb", [verb for verb in ROW_VERBS if verb not in REWRITERS])
def test_outputs_never_overwrite_a_column(verb):
    outputs = results(verb, call(verb, FRAME)).columns
    frame = FRAME.with_columns(pl.lit("mine").alias(outputs[-1]))

    for source in (frame, frame.lazy()):
        with pytest.raises(pml.InputError, match=f"{outputs[-1]}[\\s\\S]*prefix"):
            call(verb, source)
    assert call(verb, frame, prefix="new_").columns[-len(outputs) :] == [
        f"new_{n}" for n in outputs
    ]


@pytest.mark.parametrize("verb", ROW_STEPS)
def test_transform_matches_columns_by_name_and_stays_lazy(verb):
    model = FRAME.ml.fit(step_of(verb))
    expected, shuffled = model.transform(FRAME), FRAME.select(FRAME.columns[::-1])

    assert_frame_equal(model.transform(shuffled), expected, check_column_order=False)
    assert_frame_equal(model.transform(FRAME.lazy()).collect(), expected)
    assert_frame_equal(model.transform(FRAME.clear()), expected.clear())
    assert_frame_equal(model.transform(FRAME.clear().lazy()).collect(), expected.clear())
    if verb != "latent_class":
        assert_frame_equal(model.transform(FRAME.tail(1)), expected.tail(1))


@pytest.mark.parametrize("verb", ROW_STEPS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop("b"), "no column 'b'"),
        (lambda frame: frame.cast({"b": pl.String}), "'b' is text"),
        (lambda frame: frame.with_columns(b=pl.concat_arr("b", "c")), "fitted on one number"),
        (lambda frame: frame.with_columns(b=float("inf")), "'b' holds infinity"),
        (lambda frame: frame.to_dict(), "expected a Polars"),
    ],
)
def test_transform_refuses_rows_it_cannot_score(verb, change, message):
    model = FRAME.ml.fit(step_of(verb))

    with pytest.raises(pml.InputError, match=message):
        model.transform(change(FRAME))


@pytest.mark.parametrize("verb", STEPS)
def test_a_model_never_changes(verb):
    step = step_of(verb)
    model = FRAME.ml.fit(step)
    before = {name: table.clone() for name, table in model.tables.items()}

    for table in model.tables.values():
        table.drop_in_place(table.columns[-1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        step.columns = ["a"]

    for name, table in before.items():
        assert_frame_equal(model.tables[name], table)


@pytest.mark.filterwarnings("ignore:no membership was stored")
@pytest.mark.parametrize("verb", STEPS)
def test_a_model_comes_back_whole_from_a_store(verb, tmp_path):
    frame = FRAME.with_columns(pl.col("c").cast(pl.Decimal(9, 2)) + Decimal("0.25"))
    model, store = frame.ml.fit(step_of(verb)), pml.Store(tmp_path / "results.duckdb")

    store.save("model", model)
    loaded = store.load("model")

    assert repr(loaded) == repr(model)
    for name, table in model.tables.items():
        assert_frame_equal(loaded.tables[name], table, check_exact=True)
    if verb in ROW_STEPS:
        assert_frame_equal(loaded.transform(frame), model.transform(frame), check_exact=True)


def test_a_step_after_a_choice_model_sees_whole_occasions():
    frame = synthetic(135_000).sample(fraction=1, shuffle=True, seed=0)
    choices, clusters = step_of("latent_class"), pml.KMeans(2, "choice_probability", prefix="p_")
    expected = call("latent_class", frame).ml.fit(clusters).tables["cluster_centroids"]

    model = frame.ml.fit(choices, clusters)

    assert_frame_equal(model.tables["cluster_centroids"].drop("step"), expected.drop("step"))
    assert not model.drift(frame.lazy())["drifted"].any()


@pytest.mark.parametrize("verb", ["standardize", "pca", "kmeans", "knn"])
def test_a_model_of_an_array_column_takes_no_rows_and_null_rows(verb):
    frame = FRAME.with_columns(v=pl.concat_arr("b", "c").cast(pl.Array(pl.Float32, 2)))
    model = frame.ml.fit(step_of(verb, ["v"]))

    assert_frame_equal(model.transform(frame.clear()), model.transform(frame).clear())
    assert set(model.transform(frame.clear(2)).null_count().row(0)) == {2}


@pytest.mark.filterwarnings("ignore:.*small base")
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_the_names_of_drivers_labels_are_literal(dtype):
    frame = FRAME.with_columns(part=(pl.col("row_id") % 2).cast(dtype)).cast({"occasion": dtype})

    def ranked(name):
        renamed = frame.rename({n: name(n) for n in ("y", "kind", "part", "occasion")})
        roles = {"by": name("part"), "respondent": name("occasion")}
        drivers = ["a", name("kind")]
        return renamed.ml.key_drivers(name("y"), drivers, methods="linear", bootstrap=20, **roles)

    assert_frame_equal(ranked("^{}$".format).drop("driver"), ranked(str).drop("driver"))
