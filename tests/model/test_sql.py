"""`Model.to_sql` and the scoring macro agree with `transform`."""

from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests.store_helpers import create_table, customers, segments


@pytest.fixture(scope="module")
def connection():
    return duckdb.connect()


def in_sql(connection, model, frame):
    create_table(connection, "t", frame)
    return pl.DataFrame(connection.sql(model.to_sql("t")))


def assert_agrees(connection, model, frame):
    found, expected = in_sql(connection, model, frame), model.transform(frame)
    assert_frame_equal(found, expected, rel_tol=1e-9, abs_tol=1e-12)


def with_gaps(frame):
    frame = frame.clone()
    frame[1, "spend"], frame[2, "visits"] = None, float("nan")
    return frame


CHAINS = {
    "standardize": lambda: [pml.Standardize()],
    "standardize some": lambda: [pml.Standardize(["visits"]), pml.Standardize(["visits", "spend"])],
    "pca": lambda: [pml.PCA(2)],
    "pca, all options": lambda: [
        pml.PCA(1, standardize=True, keep=True, reconstruction_error=True, prefix="p_")
    ],
    "pca twice": lambda: [pml.PCA(3), pml.Standardize(), pml.PCA(2)],
    "kmeans": lambda: [pml.KMeans(3, distance=True)],
    "one cluster": lambda: [pml.KMeans(1, distance=True)],
    "kmeans on z": lambda: [pml.KMeans(4, standardize=True, distance=True, prefix="k_")],
    "the usual": lambda: [pml.Standardize(), pml.PCA(2), pml.KMeans(3, distance=True)],
    "kmeans first": lambda: [pml.KMeans(3), pml.Standardize(), pml.PCA(2)],
    "a later raw column": lambda: [
        pml.PCA(1, ["spend", "visits"]),
        pml.KMeans(3, ["pc1", "tenure"]),
    ],
    "clusters of distances": lambda: [
        pml.KMeans(3, distance=True),
        pml.KMeans(2, ["cluster_distance", "cluster"], prefix="again_"),
    ],
}


@pytest.mark.parametrize("chain", CHAINS)
def test_any_chain_agrees_with_transform(connection, chain):
    model = customers().ml.fit(*CHAINS[chain]())
    assert_agrees(connection, model, with_gaps(customers(seed=1)).with_columns(note=pl.lit("a")))
    assert_agrees(connection, model, customers(0))


def test_a_table_of_nothing_but_features(connection):
    frame = customers().drop("customer_id")
    assert_agrees(connection, frame.ml.fit(pml.PCA(2)), frame)


@pytest.mark.parametrize("chain", ["standardize", "pca, all options", "kmeans on z", "the usual"])
def test_array_columns(connection, chain):
    vectors = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)
    frame = customers().with_columns(embedding=vectors, last=pl.col("spend") % 2)
    model = frame.ml.fit(*CHAINS[chain]())
    gaps = [None, [1.0, None, 0, 0, 0], [np.nan, 0, 0, 0, 0], [1.0, 2, 3, 4, 5]]

    assert_agrees(connection, model, frame)
    embedding = pl.Series(gaps, dtype=frame["embedding"].dtype, strict=False)
    assert_agrees(connection, model, frame.head(4).with_columns(embedding=embedding))


def test_integers_booleans_and_decimals(connection):
    frame = pl.DataFrame(
        {
            "tiny": pl.Series([-128, 127, 0, 5], dtype=pl.Int8),
            "huge": pl.Series([0, 2**64 - 1, 2**63, 7], dtype=pl.UInt64),
            "flag": [True, False, None, True],
            "price": [Decimal("1.50"), Decimal("2.50"), Decimal("9.75"), Decimal("3.50")],
        }
    )
    model = frame.drop_nulls().ml.fit(pml.Standardize(), pml.KMeans(2, distance=True))
    assert_agrees(connection, model, frame)


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (1e15, 1), (0, 1e-12), (0, 1e100)])
@pytest.mark.parametrize("chain", ["pca", "kmeans", "kmeans on z", "the usual"])
def test_large_offsets_and_odd_units(connection, chain, offset, unit):
    frame = customers().with_columns(pl.exclude("customer_id") * unit + offset)
    model = frame.ml.fit(*CHAINS[chain]())
    assert_frame_equal(
        in_sql(connection, model, frame), model.transform(frame), rel_tol=1e-9, abs_tol=0
    )


def test_a_constant_gives_0_and_an_empty_column_null(connection):
    frame = pl.DataFrame({"same": [0.1] * 3, "none": pl.Series([None] * 3, dtype=pl.Float64)})
    with pytest.warns(pml.PolarsMLWarning, match="no values"):
        model = frame.ml.fit(pml.Standardize())

    found = in_sql(connection, model, pl.DataFrame({"same": [-5.0, None], "none": [1.0, 1.0]}))

    assert str(found.rows()) == "[(0.0, None), (None, None)]"


@given(st.integers(-50, 50), st.integers(1, 40), st.integers(1, 9), st.booleans(), st.booleans())
def test_an_exact_tie_goes_to_the_lowest_cluster(connection, middle, gap, many, flip, standardize):
    first, second = (middle + gap, middle - gap) if flip else (middle - gap, middle + gap)
    frame = pl.DataFrame({"x": [first] * (many + 2) + [second] * 2 + [1000]})
    model = frame.ml.fit(pml.KMeans(3, standardize=standardize))
    rows = pl.DataFrame({"x": [middle, first, second]})

    assert in_sql(connection, model, rows)["cluster"].to_list() == [0, 0, 1]
    assert_agrees(connection, model, rows)


def test_cluster_numbers_with_gaps(connection):
    earlier = pl.DataFrame({"x": [0, 1, 2, 10, 11, 30]}).ml.fit(pml.KMeans(3))
    frame = pl.DataFrame({"x": [0, 1, 30]})
    model = frame.ml.fit(pml.KMeans(2, match=earlier))
    assert in_sql(connection, model, frame)["cluster"].to_list() == [0, 0, 2]


@pytest.mark.parametrize("with_pca", [False, True])
def test_200_features_and_100_clusters(with_pca):
    values = np.random.default_rng(0).normal(size=(300, 200))
    frame = pl.DataFrame(values, orient="row").with_row_index("id")
    steps = [pml.Standardize(), pml.PCA(150, reconstruction_error=True)] if with_pca else []
    model = frame.ml.fit(*steps, pml.KMeans(100, standardize=True, distance=True, n_init=1))
    connection = duckdb.connect()
    pml.Store(connection).save("wide", model, frame, "id")

    assert_agrees(connection, model, frame)
    assert_frame_equal(pl.DataFrame(connection.sql("from wide_score('t')")), model.transform(frame))


@pytest.mark.parametrize("column", ["cluster", "CLUSTER"])
def test_outputs_never_overwrite_a_column(connection, column):
    frame = customers().with_columns(pl.lit(9).alias(column))
    with pytest.raises(
        duckdb.Error, match=f'"{column}", which clashes with the model\'s "cluster"'
    ):
        in_sql(connection, segments(), frame)


def test_names_that_differ_by_case_are_refused_by_both_names(connection):
    frame = pl.DataFrame({"Q1": [1, 2, 3], "q1": [30, 10, 20]})

    with pytest.raises(pml.InputError, match="'Q1' and 'q1' differ only by case"):
        frame.ml.fit(pml.KMeans(2)).to_sql("t")
    with pytest.raises(duckdb.Error, match=r'"Q1".*"q1"'):
        in_sql(connection, frame.ml.fit(pml.Standardize("q1")), frame)


def test_infinity_is_an_error_as_in_transform(connection):
    with pytest.raises(duckdb.Error, match="'spend' holds infinity"):
        in_sql(connection, segments(), customers().with_columns(spend=-np.inf))


def test_features_may_have_the_names_of_the_querys_own_variables(connection):
    names = ["x", "i", "c", "v", "j", "d", "gap", "t"]
    values = np.random.default_rng(0).normal(size=(20, len(names)))
    frame = pl.DataFrame(values, schema=names, orient="row").with_columns(array=values)
    assert_agrees(connection, frame.ml.fit(pml.KMeans(2, standardize=True)), frame)


@pytest.mark.parametrize(
    ("created", "given"),
    [
        ("sales.customers", "sales.customers"),
        ('sales."a.b"', 'memory.sales."a.b"'),
        ('"order"', "order"),
        ('"my ""new"" rows; --"', 'my "new" rows; --'),
    ],
)
def test_table_names(connection, created, given):
    connection.execute("create schema if not exists sales")
    create_table(connection, created, customers(7))
    assert len(connection.execute(segments().to_sql(given)).fetchall()) == 7


def test_other_steps_have_no_sql():
    with pytest.raises(pml.InputError, match="KNN cannot be applied in SQL"):
        customers().ml.fit(pml.KNN("spend", 3)).to_sql("t")


def test_a_renamed_and_attached_store_reads_its_own_tables(tmp_path):
    frame, model = customers(), segments()
    pml.Store(tmp_path / "old.duckdb").save("segments", model, frame, "customer_id")
    (tmp_path / "old.duckdb").rename(tmp_path / "new.duckdb")
    connection = duckdb.connect()
    pml.Store(connection).save("segments", segments(k=2), customers(5), "customer_id")
    create_table(connection, "arrivals", frame)

    connection.execute(f"attach '{tmp_path / 'new.duckdb'}' as other (read_only)")

    scored = pl.DataFrame(connection.sql("from other.segments_score('arrivals')"))
    assert_frame_equal(scored, model.transform(frame))
    for view, count in (("segments", 60), ("cluster_membership", 60), ("cluster_summary", 3)):
        assert len(connection.execute(f"from other.{view}").fetchall()) == count
