"""Saved rows: their keys, their views, and scoring new ones."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests.store_helpers import choices, contents, create_table, customers, segments

MANY = 400_000  # More than one batch.
LINE = pl.DataFrame({"x": [0, 1, 2, 10, 11, 30]})


@pytest.fixture(scope="module")
def line_model():
    """Centres 1, 10.5 and 30."""
    return LINE.ml.fit(pml.KMeans(3))


@pytest.fixture
def connection():
    return duckdb.connect()


@pytest.fixture
def store(connection):
    return pml.Store(connection)


def test_clusters_have_their_numbers_in_every_view(store, line_model):
    store.save("line", line_model, LINE.with_row_index("id"), "id")

    assert store.sql("select key, cluster, cluster_distance from cluster_membership").rows() == [
        ("0", 0, 1.0), ("1", 0, 0.0), ("2", 0, 1.0), ("3", 1, 0.5), ("4", 1, 0.5), ("5", 2, 0.0),
    ]  # fmt: skip
    assert store.sql("select value from cluster_centroids")["value"].to_list() == [1, 10.5, 30]
    assert store.sql("from line").columns == ["id", "cluster", "cluster_distance", "scored_at"]
    assert store.load("line").transform(LINE).columns == ["x", "cluster"]


def test_the_model_view_joins_to_the_users_table_without_ambiguity(store, connection):
    frame = customers()
    create_table(connection, "customers", frame)
    store.save("segments", segments(), frame, "customer_id")

    means = store.sql(
        "select cluster, avg(spend) as spend from customers join segments using (customer_id) "
        "group by cluster order by cluster"
    )

    labelled = frame.with_columns(segments().transform(frame)["cluster"])
    assert_frame_equal(means, labelled.group_by("cluster").agg(pl.mean("spend")).sort("cluster"))


def test_a_standardize_model_saves_its_z_scores(store):
    frame = pl.DataFrame({"id": [1, 2, 3], "x": [10, 20, 30]})
    store.save("z", frame.ml.fit(pml.Standardize()), frame, "id")

    assert store.sql("select id, x from z").rows() == [(1, -1.0), (2, 0.0), (3, 1.0)]
    assert store.sql("from cluster_membership").is_empty()


def test_a_key_that_is_also_a_feature_is_saved_unscaled_if_the_user_insists(store):
    with pml.Config(strict=False), pytest.warns(pml.PolarsMLWarning, match="given as the key"):
        store.save("line", LINE.ml.fit(pml.Standardize(), pml.KMeans(3)), LINE, "x")
    assert_frame_equal(store.sql("select x from line"), LINE)


def test_membership_takes_the_last_clustering_whatever_its_prefix(store):
    model = LINE.ml.fit(pml.KMeans(2, prefix="coarse_"), pml.KMeans(3, prefix="fine_"))
    store.save("line", model, LINE.with_row_index("id"), "id")

    assert store.sql("select cluster from cluster_membership").to_series().to_list() == [
        0,
        0,
        0,
        1,
        1,
        2,
    ]
    assert store.sql("select coarse_cluster from line").to_series().to_list() == [0] * 5 + [1]


def test_knn_predictions_are_in_the_model_view(store):
    train = LINE.with_columns(size=pl.Series(["small"] * 3 + ["large"] * 3))
    new = pl.DataFrame({"id": [7, 8], "x": [-1, 12]})
    store.save("sizes", train.ml.fit(pml.KNN("size", 1)), new.head(1), "id")
    store.score("sizes", new.tail(1).lazy())

    found = store.sql("select id, knn_prediction, knn_probability from sizes order by id")

    assert found.rows() == [(7, "small", 1.0), (8, "large", 1.0)]


def test_a_drivers_model_keeps_each_rows_prediction_and_contributions(store):
    # The product is orthogonal to both, so each contribution is coefficient * (x - mean).
    frame = pl.DataFrame({"a": [-1, -1, 1, 1] * 50, 'b "2"': [0, 2, 0, 2] * 50}).with_row_index(
        "id"
    )
    frame = frame.with_columns(
        y=10 + 2 * pl.col("a") - 3 * pl.col('b "2"') + pl.col("a") * (pl.col('b "2"') - 1)
    )
    store.save("m", frame.ml.fit(pml.KeyDrivers("y", methods="linear")), frame.lazy(), "id")
    store.score("m", pl.DataFrame({"id": [900], "a": [0.5], 'b "2"': [3]}))

    found = store.sql(
        "select prediction, baseline, unnest(contributions) from m where id in (0, 900) order by id"
    )

    assert found.columns == ["prediction", "baseline", "a", 'b "2"']
    assert found.to_numpy() == pytest.approx(np.array([[8, 7, -2, 3], [2, 7, 1, -6]]))


@pytest.mark.parametrize("lazy", [False, True])
def test_latent_classes_are_saved_by_person(store, lazy):
    frame = choices()
    model = frame.ml.fit(pml.LatentClass("chosen", 2, ["price", "quality"], person="person"))
    frame[0, "price"] = None  # Drops the first occasion of the first person.
    expected = model.transform(frame).group_by("person").last().sort("person")

    store.save("tastes", model, frame.lazy() if lazy else frame, "person")

    columns = ["person", "cluster", "cluster_probability"]
    assert_frame_equal(store.sql("from tastes order by person")[columns], expected[columns])
    members = store.sql(
        "select key, cluster, cluster_distance from cluster_membership order by key"
    )
    assert members.rows() == [(*row, None) for row in expected["person", "cluster"].rows()]
    assert members["cluster"].null_count() == 0
    with pytest.raises(pml.InputError, match="key='person'"):
        store.save("tastes", model, frame, "alt")


@pytest.mark.parametrize("arrivals", [4, 50])
def test_score_upserts_by_key_with_the_time(store, arrivals):
    model, old = segments(), customers()
    new = customers(arrivals, seed=1, start=58).reverse()
    run_id = store.save("segments", model, old, "customer_id")

    assert store.score("segments", new) == arrivals
    assert store.score("segments", new.lazy()) == arrivals

    expected = model.transform(pl.concat([old.head(58), new])).sort("customer_id")
    found = store.sql("from segments order by customer_id")
    assert_frame_equal(found["customer_id", "cluster"], expected["customer_id", "cluster"])
    assert found["scored_at"].rank("dense").to_list() == [1] * 58 + [2] * arrivals
    assert store.sql("select run_id, n_keys from model_runs").rows() == [(run_id, 58 + arrivals)]
    for view in ("cluster_membership", "cluster_membership_history"):
        assert store.sql(f"from {view}").height == 58 + arrivals


def test_score_touches_only_the_latest_run(store):
    for month in ("2026-02-01", "2026-01-01"):
        store.save("segments", segments(), customers(), "customer_id", as_of=month)

    assert store.score("segments", customers(0)) == 0
    store.score("segments", customers(5, start=100))

    counts = store.sql("select run_id, count(*) from cluster_membership_history group by run_id")
    assert sorted(counts.rows()) == [(1, 65), (2, 60)]


@pytest.mark.filterwarnings("ignore:no membership")
def test_score_starts_the_rows_of_a_run_that_has_none(store):
    store.save("segments", segments())
    with pytest.raises(pml.InputError, match="`key` is required"):
        store.score("segments", customers())

    store.score("segments", customers(), key="customer_id")
    store.score("segments", customers(start=50))

    assert store.sql("from cluster_membership").height == 110


@settings(max_examples=8)
@given(
    st.lists(
        st.dictionaries(st.integers(0, 25), st.sampled_from([0, 10, 30])), min_size=2, max_size=4
    )
)
def test_scoring_behaves_like_updating_a_dict(line_model, batches):
    store, expected = pml.Store(":memory:"), {}
    for number, batch in enumerate(batches):
        rows = pl.DataFrame(list(batch.items()), {"id": pl.Int64, "x": pl.Int64}, orient="row")
        store.score("m", rows) if number else store.save("m", line_model, rows, "id")
        expected |= {key: {0: 0, 10: 1, 30: 2}[x] for key, x in batch.items()}
    assert store.sql("select id, cluster from m order by id").rows() == sorted(expected.items())


NOON = [datetime(2026, 1, day, 12) for day in (1, 2, 3)]
KEYS = [
    pl.Series([-128, 0, 127], dtype=pl.Int8),
    pl.Series([0, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([-(2**100), 2**100, 2**100 + 1], dtype=pl.Int128),
    pl.Series([0.1, 0.30000000000000004, 1e300]),
    pl.Series([0.5, 1.5, 2.5], dtype=pl.Float16),
    pl.Series([Decimal("1.10"), Decimal("1.11"), Decimal("1.12")]),
    pl.Series(["", "A", "a"]),
    pl.Series(["a", "b", "c"], dtype=pl.Categorical),
    pl.Series(["a", "b", "c"], dtype=pl.Enum(["c", "b", "a"])),
    pl.Series([b"\x00", b"a", b"\xff"]),
    pl.Series([date(2026, 1, day) for day in (1, 2, 3)]),
    pl.Series(NOON, dtype=pl.Datetime("ms")),
    pl.Series([1, 2, 3]).cast(pl.Datetime("ns")),
    pl.Series(NOON, dtype=pl.Datetime("ns", "Europe/Paris")),
    pl.Series([time(1), time(2), time(3)]),
    pl.Series([timedelta(days=n) for n in (1, 2, 3)], dtype=pl.Duration("ns")),
]


def test_keys_of_any_ordinary_type_round_trip_and_upsert(store, line_model):
    for key in KEYS:
        rows = pl.DataFrame({"k": key, "x": [0, 0, 0]})
        store.save("m", line_model, rows.head(2), "k")
        store.score("m", rows.tail(2).with_columns(x=30))

        found = store.sql("select k, cluster from m order by k")

        assert found["cluster"].to_list() == [0, 2, 2], key.dtype
        assert found["k"].cast(key.dtype).equals(key), key.dtype
        assert store.sql("select count(distinct key) from cluster_membership").item() == 3


def test_a_key_that_would_lose_nanoseconds_is_refused(store, line_model):
    rows = pl.DataFrame({"at": pl.Series([1, 2]).cast(pl.Datetime("ns", "UTC")), "x": [0, 0]})
    with pytest.raises(pml.InputError, match=r"'at'.*nanoseconds"):
        store.save("m", line_model, rows, "at")


def test_several_key_columns_stay_distinct_as_text(store, line_model):
    rows = pl.DataFrame(
        {"a": ["x, y", "x", "x", "NULL"], "b": ["z", "y, z", "'", ""], "x": [0] * 4}
    )
    store.save("m", line_model, rows, ["a", "b"])
    store.score("m", rows.slice(1, 1).with_columns(x=30))

    found = store.sql("select key::varchar[], cluster from cluster_membership")

    expected = [([a, b], 2 * (b == "y, z")) for a, b, _ in rows.rows()]
    assert sorted(found.rows()) == sorted(expected)


def test_score_casts_keys_only_if_none_changes(store, line_model):
    def rows(key):
        return pl.DataFrame({"k": key, "x": [30]})

    store.save("m", line_model, rows(pl.Series([7], dtype=pl.Int32)).with_columns(x=0), "k")

    store.score("m", rows([7]))
    for key, message in (([7.5], "'7.5'"), ([2**40], "cannot hold"), (["007"], "VARCHAR")):
        with pytest.raises(pml.InputError, match=message):
            store.score("m", rows(key))

    found = store.sql("select k, cluster from m")
    assert (found.rows(), found["k"].dtype) == ([(7, 2)], pl.Int32)


ODD = [
    'say "hi"',
    "it's",
    "x;--",
    "a.b",
    "two words",
    "größe é",
    "*",
    "^a$",
    "$view {0} ?",
    "select",
]


@pytest.mark.parametrize("lazy", [False, True])
def test_odd_names_and_keys_round_trip(store, connection, lazy):
    values = np.random.default_rng(0).normal(size=(len(ODD), len(ODD)))
    name, keys = 'my "best" model\'s; -- é.1 $x', ['key "é".; --', "^.*$"]
    frame = pl.DataFrame({keys[0]: ODD, keys[1]: ODD[::-1], **dict(zip(ODD, values, strict=True))})
    model = frame.ml.fit(pml.Standardize(), pml.KMeans(2))
    quoted = name.replace('"', '""')

    store.save(name, model, frame.lazy() if lazy else frame, keys)
    store.score(name, frame.lazy().tail(2) if lazy else frame.tail(2))

    assert_frame_equal(store.load(name).transform(frame), model.transform(frame), check_exact=True)
    assert sorted(store.sql(f'from "{quoted}"')[keys].rows()) == sorted(frame[keys].rows())
    assert store.sql("select feature from feature_scaling")["feature"].to_list() == ODD
    assert store.sql("select distinct model from cluster_membership").item() == name
    create_table(connection, "t", frame)
    assert_frame_equal(store.sql(f"from \"{quoted}_score\"('t')"), model.transform(frame))
    assert store.delete(name) == [1]


def test_times_may_have_names_that_read_as_patterns(store):
    spans = pl.Series([0, 1000, 9 * 10**12]).cast(pl.Duration("ns"))
    frame = pl.DataFrame({"^key$": spans, "^age$": spans})

    store.save("m", frame.ml.fit(pml.KMeans(2, "^age$")), frame, "^key$")

    assert store.sql("select cluster from m order by all")["cluster"].to_list() == [0, 0, 1]


def test_features_that_differ_by_case_are_saved_but_get_no_macro(store):
    frame = pl.DataFrame({"id": [1, 2, 3], "Q1": [0, 1, 20], "q1": [5, 7, 9]})
    model = frame.ml.fit(pml.KMeans(2))

    with pytest.warns(pml.PolarsMLWarning, match="without its scoring macro: 'Q1' and 'q1'"):
        store.save("m", model, frame, "id")

    centroids = store.sql("select feature, value from cluster_centroids where cluster = 0")
    assert centroids.rows() == [("Q1", 0.5), ("q1", 6.0)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_lazy_frame_is_read_once_in_batches(tmp_path, shuffle):
    frame, sizes = customers(MANY).sample(fraction=1, shuffle=shuffle, seed=0), []

    def spy(batch):
        sizes.append(batch.height)
        return batch

    store = pml.Store(tmp_path / "results.duckdb")
    store.save("eager", segments(), frame, "customer_id")
    store.save("lazy", segments(), frame.lazy().map_batches(spy, streamable=True), "customer_id")

    assert sum(sizes) == MANY
    assert_frame_equal(
        *(store.sql(f"select * exclude scored_at from {n}") for n in ("lazy", "eager"))
    )


@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"customer_id": MANY - 1}, f"such as {MANY - 1}"),
        ({"customer_id": 3}, "such as 3"),
        ({"customer_id": None}, "has null"),
        ({"spend": np.inf}, "infinity"),
    ],
)
def test_a_fault_in_the_last_batch_undoes_all(store, connection, in_transaction, last, message):
    bad = customers(1, start=MANY).with_columns(**last).cast(customers().schema)
    rows = pl.concat([customers(MANY), bad]).lazy()
    if in_transaction:
        connection.begin()
    connection.execute("create table mine as select 1 as a")

    def refused(call):
        before = contents(connection)
        with pytest.raises(pml.InputError, match=message):
            call()
        assert contents(connection) == before

    refused(lambda: store.save("segments", segments(), rows, "customer_id"))
    store.save("segments", segments(), customers(5), "customer_id", as_of="2026-01-01")
    refused(lambda: store.save("segments", segments(), rows, "customer_id", as_of="2026-01-01"))
    refused(lambda: store.score("segments", rows))


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        (pl.Int64, ["shop", "customer_id"]),
        (pl.Float64, ["customer_id"]),
        (pl.String, ["customer_id"]),
        (pl.Categorical, ["shop", "customer_id"]),
    ],
)
def test_shuffled_keys_are_checked_across_batches(store, kind, key):
    ids = pl.col("customer_id").cast(pl.String).cast(kind)
    rows = customers(MANY).sample(fraction=1, shuffle=True, seed=0).with_columns(ids, shop=1)
    repeated = rows["customer_id"][2]

    with pytest.raises(pml.InputError, match=f"such as .*{repeated!r}"):
        store.save("segments", segments(), pl.concat([rows, rows[2]]).lazy(), key)
    store.save("segments", segments(), rows.lazy(), key)

    assert store.sql("from segments").height == MANY


def test_a_few_streamed_rows_are_scored_into_millions(tmp_path):
    frame = pl.select(id=pl.int_range(4_000_000)).with_columns(x=pl.col("id") % 7)
    store = pml.Store(tmp_path / "results.duckdb")
    store.save("m", frame.head(99).ml.fit(pml.KMeans(7)), frame, "id")

    store.score("m", frame.gather_every(1000).with_columns(x=0.25).lazy())

    moved = store.sql("select count(*), count_if(cluster_distance > 0.2)::int from m")
    assert moved.row(0) == (4_000_000, 4000)


def test_a_corrupt_file_among_the_rows_is_named(store, tmp_path):
    customers().write_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_text("not a Parquet file, but long enough to have a footer")

    with pytest.raises(pml.InputError, match=r"b\.parquet"):
        store.save("segments", segments(), pl.scan_parquet(tmp_path / "*.parquet"), "customer_id")
