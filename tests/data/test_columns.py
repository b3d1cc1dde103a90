"""Which columns a step takes, and what it says about those that it cannot."""

import io
from datetime import date

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_ml as pml

NUMBERS = [1.0, 4.0, 2.0, 8.0]


def used(frame, *steps):
    model = frame.ml.fit(*(steps or [pml.Standardize()]))
    return model.steps[-1].tables["model_features"]["feature"].to_list()


@pytest.mark.parametrize(
    "name",
    [
        *["id", "ID", "Id", "customer_id", "CustomerID", "customerId", "Customer ID", "user.id"],
        *["CUSTOMER_ID", "SKUId", " id", "index", "Unnamed: 0", "", "cluster", "silhouette"],
        *["cluster_distance", "reconstruction_error", "knn_prediction", "old_cluster"],
    ],
)
def test_keys_and_outputs_are_not_features_unless_named(name):
    frame = pl.DataFrame({name: NUMBERS, "x": NUMBERS})

    assert used(frame) == ["x"]
    assert used(frame, pml.Standardize([name])) == [name]


@pytest.mark.parametrize("name", ["paid", "PAID", "Acid", "grid", "id_checks", "price_index"])
def test_names_that_only_look_like_keys_are_features(name):
    assert used(pl.DataFrame({name: NUMBERS})) == [name]


def test_the_default_is_numbers_and_flags_without_roles():
    frame = pl.DataFrame(
        {
            "x": NUMBERS,
            "flag": [True, False, True, True],
            "name": ["Ada", "Bo", "Cy", "Di"],
            "zip": ["02134", "90210", "10001", "60601"],
            "day": [date(2020, 1, 1)] * 4,
            "w": NUMBERS,
        }
    )

    assert used(frame, pml.Standardize(), pml.PCA(1, weights="w")) == ["x", "flag"]
    assert used(frame, pml.Standardize(cs.numeric(), weights="w")) == ["x"]


def test_components_are_preferred_and_steps_pass_their_features_on():
    frame = pl.DataFrame({"a": NUMBERS, "b": [2, 1, 5, 3], "year": [1, 2, 2, 1]})

    assert used(frame.ml.pca(2, ["a", "b"])) == ["pc1", "pc2"]
    assert used(frame.ml.pca(2, keep=True, prefix="new_")) == ["new_pc1", "new_pc2"]
    assert used(frame, pml.Standardize(["b", "a"]), pml.PCA(1)) == ["b", "a"]
    assert used(frame, pml.PCA(0.5, reconstruction_error=True), pml.Standardize()) == ["pc1"]


@pytest.mark.parametrize("ddof", [0, 1])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_mix_of_z_scores_and_raw_columns_is_ambiguous(penguins, ddof, lazy):
    frame = penguins.with_columns(pl.col("bill_length_mm").shift())  # Gaps in different rows.
    some = (frame.lazy() if lazy else frame).ml.standardize(cs.ends_with("_mm"), ddof=ddof)

    with pytest.raises(pml.InputError, match=r"'bill_length_mm'.*'year'.*which columns were meant"):
        some.ml.pca(2).lazy().collect()
    assert some.ml.pca(2, cs.ends_with("_mm")).lazy().collect().height == 344


def test_a_balanced_plus_or_minus_one_is_not_a_z_score():
    frame = pl.DataFrame({"arm": [-1.0, 1.0, -1.0, 1.0], "x": NUMBERS})

    assert used(frame, pml.PCA(1)) == ["arm", "x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a;b\n1;NA\n2;5\n3;6\n",
            r"'b' is text, but holds numbers and 'NA'[\s\S]*null_values=\"NA\"",
        ),
        ("a;b\n1;1,5\n2;2,5\n3;4\n", r"such as '1,5'[\s\S]*decimal_comma=True"),
        ("a;b\n1;1.5 \n2;2.5 \n3;4 \n", r"such as '1.5 '[\s\S]*strip_chars"),
        ("a;b\n1;$1,200.50\n2;$3\n3;$4\n", r"such as '\$1,200.50'"),
        ("a;b\n1;1.5\n2;0.31-\n3;2\n", r"such as '0.31-'\s+Hint: mend such values"),
        ("a;b\n1;12%\n2;3%\n3;-\n", "such as '12%'"),
        ("a;b\n1;4\n2;Don't know\n3;5\n", "Don't know"),
        ("a;b\n1;TRUE\n2;NA\n3;FALSE\n", "and 'NA'"),
    ],
)
@pytest.mark.parametrize("columns", [None, ["a", "b"]])
def test_numbers_that_arrived_as_text_are_never_skipped(text, message, columns):
    frame = pl.read_csv(io.StringIO(text), separator=";")

    with pytest.raises(pml.InputError, match=message):
        frame.ml.standardize(columns)
    with pytest.raises(pml.InputError, match=message):
        frame.lazy().ml.fit(pml.Standardize(columns))


def test_the_original_penguins_file_gets_an_error_naming_its_columns(penguins_csv):
    message = r"'bill_length_mm', 'bill_depth_mm', 'flipper_length_mm', 'body_mass_g'.*'NA'"

    with pytest.raises(pml.InputError, match=message):
        pl.read_csv(penguins_csv).ml.kmeans(3)
    with pytest.raises(pml.InputError, match=message):
        pl.scan_csv(penguins_csv).ml.kmeans(3).collect()


def test_a_mostly_missing_text_column_is_still_found():
    frame = pl.DataFrame({"x": range(50_000), "rare": ["NA"] * 49_998 + ["3", "4"]})

    with pytest.raises(pml.InputError, match="'rare' is text"):
        frame.ml.standardize()


@pytest.mark.parametrize("columns", [None, "a"])
def test_a_file_read_with_the_wrong_separator_says_so(columns):
    with pytest.raises(pml.InputError, match="separator=';'"):
        pl.read_csv(io.StringIO("a;b\n1;2\n3;4\n")).ml.standardize(columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "Spend"}, "no column 'Spend'[\\s\\S]*did you mean 'spend'"),
        ({"columns": ["spend", "spend"]}, "more than once"),
        ({"columns": []}, "selects nothing"),
        ({"columns": cs.starts_with("q")}, "selects nothing"),
        ({"columns": pl.col("spend") * 2}, "must be a name"),
        ({"columns": 3}, "must be a name"),
        ({"columns": "day"}, "'day' is Date, not numeric"),
        ({"columns": "spend", "weights": "spend"}, "both as `weights` and as a feature"),
        ({"weights": "w"}, "no column 'w', given as `weights`"),
        ({"weights": "name"}, "weights column 'name' is String"),
        ({"weights": "debt"}, "weights column 'debt' holds -1"),
        ({"weights": "zero"}, "every weight in column 'zero' is 0"),
        ({"weights": NUMBERS}, "`weights` must be the name of one column"),
        ({"ddof": -1}, "`ddof` must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    frame = pl.DataFrame({"spend": NUMBERS, "name": list("abcd"), "debt": [1, -1, 1, 1]})
    frame = frame.with_columns(day=date(2020, 1, 1), zero=0)

    with pytest.raises(pml.InputError, match=message):
        frame.ml.standardize(**options)


@pytest.mark.parametrize("n", [4, 40_000])
def test_names_that_look_like_patterns_are_literal_for_any_type(n):
    flags = [True, None, False, True] * (n // 4)
    plain = pl.DataFrame({"a": flags, "b": ["x", None, "y", "z"] * (n // 4)}).with_columns(
        c=(pl.int_range(n) // 2).cast(pl.Decimal(9, 1)),
        d=pl.concat_arr(pl.int_range(n) % 3, pl.col("a").cast(pl.Int64)),
    )
    names = {name: f"^{name}$" for name in plain.columns}

    for frame in (plain, plain.drop("d")):
        odd = frame.rename(names, strict=False)
        assert odd.ml.standardize().columns == odd.columns
        assert odd.ml.standardize().rows() == frame.ml.standardize().rows()
        assert odd.select(pl.nth(0).ml.standardize()).columns == ["^a$"]


@pytest.mark.parametrize("kind", [tuple, pl.Series, np.array, dict.fromkeys])
def test_any_ordered_collection_of_names_will_do(kind):
    frame = pl.DataFrame({"a": NUMBERS, "b": NUMBERS, "c": NUMBERS})

    assert used(frame, pml.Standardize(kind(["c", "a"]))) == ["c", "a"]


@pytest.mark.parametrize("options", [{"standardize": "no"}, {"keep": 2}, {"prefix": None}])
def test_switches_and_prefixes_are_checked(options):
    with pytest.raises(pml.InputError, match=f"`{next(iter(options))}` must be"):
        pl.DataFrame({"a": NUMBERS}).ml.pca(1, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda ml: ml.silhouette(None),
        lambda ml: ml.silhouette(["a"]),
        lambda ml: ml.latent_class("a", 1, occasion="b", person=["c"]),
        lambda ml: ml.latent_class("a", 1, occasion=["b", "c"]),
    ],
)
def test_a_role_of_one_column_takes_no_list_and_no_none(call):
    frame = pl.DataFrame({"a": [0, 1], "b": [1, 1], "c": [1, 1], "x": [0.5, 2.0]})

    with pytest.raises(pml.InputError, match="must be the name of one column"):
        call(frame.ml)
