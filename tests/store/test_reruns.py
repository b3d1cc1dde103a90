"""Jobs that run again, late or on bad input, and lose nothing by it."""

import logging
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests import store_fixture
from tests.store_helpers import choices, contents, customers, drivers, segments

MONDAY = date(2026, 3, 2)
KEY = "customer_id"
LAZY = pytest.mark.parametrize("given", [lambda frame: frame, pl.DataFrame.lazy], ids=["", "lazy"])


@pytest.fixture
def store(connection):
    store = pml.Store(connection)
    store.save("m", segments(), customers(), KEY, as_of=MONDAY)
    return store


@pytest.fixture
def refused(connection):
    def refused(message, call, *arguments, **options):
        before = contents(connection)
        with pytest.raises(pml.PolarsMLError, match=message):
            call(*arguments, **options)
        assert contents(connection) == before

    return refused


def keys(store, view="m"):
    assert store.sql("select n_keys from model_runs").item() == store.sql(f"from {view}").height
    return store.sql(f"select * from {view} order by 1").to_series().to_list()


@LAZY
def test_the_same_fit_keeps_the_scored_keys_however_often_it_is_saved(store, given):
    store.score("m", customers(4, start=100))
    before = store.sql("from m where customer_id >= 100 order by 1")

    for run_id in (2, 3):
        named = segments().name_clusters({0: "First"})
        assert store.save("m", named, given(customers(50)), KEY, as_of=MONDAY) == run_id

        assert keys(store) == [*range(50), 100, 101, 102, 103]
    kept = store.sql("from m where customer_id >= 100 order by 1")
    assert_frame_equal(kept.drop("cluster_name"), before)
    assert kept["cluster_name"].to_list() == [{0: "First"}.get(c) for c in kept["cluster"]]
    assert store.sql("select distinct run_id, n_rows from model_drift_history").rows() == [(3, 4)]


def test_a_refit_that_is_matched_to_the_run_it_replaces_is_the_same_fit(store):
    store.score("m", customers(4, start=100))
    refit = customers().reverse().ml.fit(pml.Standardize(), pml.KMeans(3, match=store.load("m")))

    store.save("m", refit, customers(), KEY, as_of=MONDAY)

    assert len(keys(store)) == 64


def test_another_fit_replaces_a_run_only_if_its_rows_cover_the_scored_keys(store, refused):
    late = customers(4, start=100)
    store.score("m", late)
    other = segments(k=2)

    refused(r"(?s)4 scored keys.*run_id=1", store.save, "m", other, customers(), KEY, MONDAY)
    renamed = customers().rename({KEY: "id"})
    refused("other columns", store.save, "m", segments(), renamed, "id", MONDAY)
    narrow = customers().cast({KEY: pl.Int8})
    store.score("m", customers(1, start=300))
    refused("other columns or types", store.save, "m", segments(), narrow, KEY, MONDAY)
    covering = pl.concat([customers(10), late, customers(1, start=300)])
    store.save("m", other, covering, KEY, as_of=MONDAY)

    assert keys(store) == covering[KEY].to_list()
    assert store.sql("select max(cluster) from cluster_membership_history").item() == 1
    assert store.sql("from model_drift_history").is_empty()


def test_equal_tables_with_options_that_change_the_results_are_another_fit(connection, refused):
    train = pl.DataFrame({"id": range(6), "x": [0, 1, 2, 10, 11, 30], "y": [0.5, 1, 2, 3, 5, 8]})
    store = pml.Store(connection)
    store.save("m", train.ml.fit(pml.KNN("y", 1, ["x"])), train, "id", MONDAY)
    store.score("m", pl.DataFrame({"id": [9], "x": [4]}))

    refused(
        "another fit", store.save, "m", train.ml.fit(pml.KNN("y", 3, ["x"])), train, "id", MONDAY
    )


@pytest.mark.parametrize("rows", [None, customers(0), customers(0).lazy()])
def test_rows_are_never_replaced_with_none(store, refused, rows):
    store.score("m", customers(4, start=100))
    refused("64 rows, and this save has none", store.save, "m", segments(k=2), rows, KEY, MONDAY)

    store.save("m", segments(), rows, KEY, as_of=MONDAY)
    assert len(keys(store)) == 64
    store.save("m", segments(), customers(10), KEY, as_of=MONDAY)

    assert keys(store) == [*range(10), 100, 101, 102, 103]
    assert store.sql("from duckdb_tables() where table_name like 'rows%'").height == 1


def test_an_empty_feed_does_not_become_the_latest_run(store, refused):
    refused("`rows` is empty", store.save, "m", segments(), customers(0), KEY, "2026-03-09")


def test_the_scored_keys_of_a_format_1_run_are_kept_too(tmp_path):
    store, line = pml.Store(store_fixture.unpack(1, tmp_path)), store_fixture.LINE
    with pytest.raises(pml.StoreError, match="1 scored key that"):
        store.save("line", line.ml.fit(pml.KMeans(2)), line, "id", as_of="2026-02-01")

    model = line.ml.fit(pml.Standardize(), pml.PCA(1), pml.KMeans(3))
    store.save("line", model, line, "id", as_of="2026-02-01")

    assert store.sql("select id from line order by id")["id"].to_list() == list("abcdefg")


@settings(max_examples=2, deadline=None)
@given(st.lists(st.integers(0, 5), min_size=3, max_size=5))
def test_any_days_can_run_again_in_any_order(reruns):
    store, models = pml.Store(":memory:"), {0: segments(), 3: segments(k=2)}

    def run(day):
        when = MONDAY + timedelta(day)
        if day in models:
            store.save("m", models[day], customers(), KEY, as_of=when)
        else:
            store.score("m", customers(9, seed=day, start=100 * day), as_of=when)

    def state():
        return [
            store.sql(
                f"select runs.as_of, {columns} from {view}_history as t "
                "join model_runs as runs using (run_id) order by all"
            ).rows()
            for view, columns in (
                ("cluster_membership", "key, cluster"),
                ("model_drift", "batch, metric, feature, cluster, current"),
            )
        ]

    for day in range(6):
        run(day)
    expected = state()
    for day in reruns:
        run(day)

    assert state() == expected
    assert len(expected[0]) == 2 * 60 + 4 * 9
    assert store.runs("m")["as_of"].dt.day().to_list() == [5, 2]


def test_a_batch_from_before_every_run_is_refused(store, refused):
    refused("no run as of 2026-03-01", store.score, "m", customers(), as_of="2026-03-01")


def test_a_store_that_does_not_exist_yet_has_no_runs(tmp_path):
    assert pml.Store(tmp_path / "new.duckdb").runs("m").shape == (0, 4)
    assert list(tmp_path.iterdir()) == []


BLANKS = [pl.lit(None), pl.lit(None, pl.Float64), pl.lit(np.nan), pl.lit(None, pl.String)]


@pytest.mark.parametrize(
    ("first", "given"), [([], pl.DataFrame.lazy), ([pml.Impute()], pl.DataFrame)]
)
def test_a_blank_column_does_not_overwrite_known_keys(store, refused, given, first):
    model = customers().ml.fit(*first, pml.KMeans(3))
    store.save("m", model, customers(), KEY, as_of=MONDAY)

    for blank in BLANKS:
        batch = given(customers(20, start=50).with_columns(visits=blank))
        refused("'visits' has no value.* 10 of the keys", store.score, "m", batch)
    for as_of in (MONDAY, MONDAY + timedelta(7)):
        refused("'visits' has no value", store.save, "m", model, batch, KEY, as_of)

    new = given(customers(5, start=100).with_columns(visits=None))
    assert [store.score("m", new), store.score("m", new)] == [5, 5]
    assert store.score("m", given(customers(1).with_columns(visits=None))) == 1
    assert store.sql("from m where cluster is null").height == (0 if first else 6)


def test_a_blank_category_is_refused_unless_it_is_often_missing(store, refused):
    plans = customers().with_columns(
        plan=pl.Series(["a", "b", "c"] * 20), note=pl.Series(["x", None, None] * 20)
    )
    store.save(
        "m",
        plans.ml.fit(pml.KMeans(3, ["spend", "plan", "note"], standardize=True)),
        plans,
        KEY,
        MONDAY,
    )

    refused("'plan' has no value", store.score, "m", plans.with_columns(plan=None))
    assert store.score("m", plans.head(4).with_columns(note=None)) == 4


def test_a_file_with_only_a_header_scores_no_rows(store, connection):
    before = contents(connection)
    assert store.score("m", pl.read_csv(customers(0).write_csv().encode())) == 0
    assert contents(connection) == before


@pytest.fixture(scope="module")
def tastes():
    return choices().ml.fit(pml.LatentClass("chosen", 2, ["price", "quality"], person="person"))


def contrary(occasions):
    """Choices that say the opposite of each person's taste."""
    return choices(occasions=occasions, seed=1).with_columns(-pl.col("quality"))


@LAZY
def test_a_class_gives_way_only_to_one_from_as_many_choices(connection, tastes, given):
    store = pml.Store(connection)
    store.save("m", tastes, choices(), "person")
    before = store.sql("from m order by person")
    assert before["n_choices"].to_list() == [6] * 40

    for weaker in (choices().drop("chosen"), contrary(5)):
        assert store.score("m", given(weaker)) == 40
        assert_frame_equal(store.sql("from m order by person"), before)

    store.score("m", given(contrary(6)))
    expected = tastes.transform(contrary(6)).unique("person").sort("person")["cluster"]
    assert store.sql("from m order by person")["cluster"].equals(expected)
    assert (expected != before["cluster"]).sum() > 30
    newcomer = choices(1, 1).with_columns(person=pl.lit("new"))
    for batch, n_choices in ((newcomer.drop("chosen"), 0), (newcomer, 1)):
        store.score("m", batch)
        found = store.sql("select count(cluster) from m where person = 'new'").item()
        assert (found, len(keys(store))) == (n_choices, 41)


def test_a_class_of_format_1_counts_as_one_from_the_training_choices(tmp_path):
    store = pml.Store(store_fixture.unpack(1, tmp_path))
    query = "select cluster from cluster_membership where model = 'tastes' order by key"
    before = store.sql(query)

    store.score("tastes", contrary(1))
    assert_frame_equal(store.sql(query), before)
    store.score("tastes", contrary(8))

    assert (store.sql(query) != before).sum().item() > 30
    assert store.sql("select min(cluster_probability) from cluster_membership").item() >= 0.5


@pytest.mark.parametrize("key", ["number", ["shop", "number"]])
def test_a_model_that_was_fitted_on_its_key_is_refused(store, refused, key):
    rows = customers().drop(KEY).with_columns(number=pl.int_range(60) ** 2, shop=pl.lit("a"))
    for steps in (
        [pml.KMeans(3, standardize=True)],
        [pml.Standardize(), pml.PCA(2), pml.KMeans(3)],
    ):
        refused("fitted on 'number'", store.save, "n", rows.ml.fit(*steps), rows.lazy(), key)

    unused = rows.ml.fit(pml.Standardize(), pml.KMeans(3, ["spend", "visits"]))
    assert store.save("n", unused, rows, key) == 2


def test_an_explicit_none_deletes_nothing(store, refused):
    refused("`run_id` is None", store.delete, "m", None)
    refused("`keep_last` is None", store.delete, "m", keep_last=None)


def test_a_date_over_a_year_ahead_is_refused(store, refused):
    today = date.today()
    refused("over a year ahead", store.save, "csat", drivers(), as_of=today + timedelta(368))
    assert store.save("csat", drivers(), as_of=today + timedelta(360)) == 2


def spenders(n=200, seed=0):
    spend = np.random.default_rng(seed).lognormal(5, 1, (n, 2))
    return pl.DataFrame(spend, ["spend", "refunds"]).with_row_index("id")


@LAZY
@pytest.mark.parametrize(
    "scale", [lambda x: (x - x.mean()) / x.std(), pl.Expr.log], ids=["z", "log"]
)
def test_raw_rows_are_refused_by_a_model_of_rescaled_ones(store, refused, given, scale):
    scaled = spenders().with_columns(scale(pl.col("spend", "refunds")))
    model = scaled.ml.fit(pml.KMeans(3))

    refused("another scale.*'spend' are above", store.save, "n", model, given(spenders()), "id")
    store.save("n", model, scaled, "id")
    refused("another scale", store.score, "n", given(spenders(30)))
    refused("are below", store.score, "n", given(spenders().with_columns(-pl.col("spend"))))

    assert store.score("n", spenders(29)) == 29
    with pml.Config(strict=False), pytest.warns(pml.PolarsMLWarning, match="another scale"):
        assert store.score("n", spenders(30)) == 30


def test_outliers_growth_and_a_changed_constant_are_no_other_scale(store):
    rows = spenders().with_columns(year=2025)
    store.save("n", rows.ml.fit(pml.Standardize(), pml.KMeans(3)), rows, "id")
    whales = pl.col("spend") * pl.when(pl.col("id") < 90).then(1e6).otherwise(2)
    assert store.score("n", rows.with_columns(whales, year=2026)) == 200


def test_a_long_stream_on_another_scale_is_refused(store, refused):
    model = spenders().with_columns(pl.col("spend").log()).ml.fit(pml.KMeans(3, ["spend"]))
    refused("another scale", store.save, "n", model, spenders(800_000).lazy(), "id")


@LAZY
def test_score_records_each_batchs_drift_once(store, given):
    shifted = customers(200, seed=1, start=100).with_columns(pl.col("spend") + 4)
    for batch in (shifted, shifted.reverse(), customers(1), customers(200, seed=2, start=100)):
        store.score("m", given(batch))

    found = store.sql("from model_drift").partition_by("batch")

    expected = segments().drift(shifted)
    assert [batch["n_rows"][0] for batch in found] == [200, 200]
    assert_frame_equal(found[0][expected.columns], expected)
    assert "spend" in found[0].filter("drifted")["feature"]


def test_a_corrected_batch_replaces_the_drift_of_its_day(store):
    for rows in (customers(40, start=100), customers(50, start=100)):
        store.score("m", rows, as_of="2026-03-03")
    assert store.sql("select distinct batch, n_rows from model_drift").rows() == [
        ("2026-03-03", 50)
    ]


def test_saves_and_scores_are_logged(store, caplog):
    model = segments()
    with caplog.at_level(logging.INFO, "polars_ml"):
        store.save("m", model, customers(), KEY)
        store.score("m", customers(5))

    saved, scored = (message for message in caplog.messages if "run 2" in message)
    assert saved.startswith("saved run 2 of 'm' with 60 rows")
    assert scored.startswith("scored 5 rows into run 2 of 'm'")


def test_a_category_may_be_a_feature_and_part_of_the_key(store):
    rows = pl.DataFrame({"no": [1, 2, 1, 2], "shop": ["a", "a", "b", "b"], "spend": [1, 2, 8, 9]})
    store.save("m", rows.ml.fit(pml.KMeans(2, ["shop", "spend"])), rows, ["shop", "no"])
    assert store.sql("from m").height == 4
    with pytest.raises(pml.InputError, match="fitted on 'no'"):
        store.save("m", rows.ml.fit(pml.KMeans(2, ["shop", "no"])), rows, ["shop", "no"])


def test_a_blank_segment_column_does_not_erase_predictions(store):
    rows = pl.DataFrame({"id": range(400)}).with_columns(
        x=pl.col("id").sin(),
        y=pl.col("id").sin() + pl.col("id").cos(),
        shop=(pl.col("id") % 2).cast(pl.String),
    )
    model = rows.ml.fit(pml.KeyDrivers("y", ["x"], methods="linear", by="shop"))
    store.save("m", model, rows, "id")

    with pytest.raises(pml.InputError, match="'shop' has no value"):
        store.score("m", rows.with_columns(shop=pl.lit(None, pl.String)).lazy())

    assert store.sql("select count(prediction) from m").item() == 400
