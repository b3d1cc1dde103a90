"""Files as people save them give the clean result, or a hint that leads to it when pasted."""

import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml
from tests import reference
from tests.hints import code_in, pasted, pasted_options

RNG = np.random.default_rng(0)
CLEAN = pl.DataFrame(
    {
        "site": RNG.choice(["north", "south"], 60),
        "length": RNG.uniform(30, 60, 60).round(1),
        "price": RNG.integers(900, 5000, 60).astype(float),
    }
)
HEADER, _, BODY = CLEAN.write_csv().partition("\n")
CALLS = {
    "eager": lambda text, **options: pl.read_csv(io.StringIO(text), **options).ml.standardize(),
    "named": lambda text, **options: pl.read_csv(io.StringIO(text), **options).ml.standardize(
        ["length", "price"]
    ),
    "scanned": lambda text, **options: (
        (query := pl.scan_csv(io.StringIO(text), **options))
        .ml.fit(pml.Standardize())
        .transform(query)
        .collect()
    ),
}


def refusal(call, *arguments, message=None):
    with pytest.raises(pml.InputError, match=message) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("text", "option"),
    [
        (f"Field study,,\n{HEADER}\n{BODY}", "skip_rows"),
        (f"Field study,,\nSpring,,\n,,\n{HEADER}\n{BODY}", "skip_rows"),
        (f"{HEADER}\nWhere,In mm,In dollars\n{BODY}", "skip_rows_after_header"),
        (f"{HEADER}\nQ1,Q2,Q3\nWhere?,How long?,How much?\n{BODY}", "skip_rows_after_header"),
        (CLEAN.write_csv(separator=";"), "separator"),
        (CLEAN.write_csv(separator="\t"), "separator"),
        (CLEAN.write_csv(line_terminator="\r"), "eol_char"),
    ],
    ids=["title", "long title", "units row", "two more headers", "semicolons", "tabs", "CR"],
)
def test_the_hint_for_a_misread_layout_reads_it_rightly(call, text, option):
    options = pasted_options(refusal(call, text))

    assert list(options) == [option]
    assert_frame_equal(call(text, **options), CLEAN.ml.standardize())


def test_a_units_row_is_blamed_before_the_columns_that_it_leaves():
    text = f"{HEADER},year\nWhere,In mm,In dollars,\n{BODY}".replace("0\n", "0,2020\n")

    error = refusal(pl.read_csv(io.StringIO(text)).ml.pca, 2)

    assert pasted_options(error) == {"skip_rows_after_header": 1}


@pytest.mark.parametrize("first", ["NA", "Don't know"])
def test_every_marker_for_a_missing_value_is_in_the_hint(first):
    text = f"{HEADER}\nnorth,{first},n/a\n{BODY}south,{first},-\n"

    options = pasted_options(refusal(CALLS["eager"], text))

    assert options == {"null_values": [first, "n/a", "-"]}
    assert_frame_equal(CALLS["eager"](text, **options).slice(1, 60), CLEAN.ml.standardize())


@pytest.mark.parametrize(
    ("column", "write"),
    [
        ("length", "{} mm".format),
        ("length", "{}kg".format),
        ("length", "{} °C".format),
        ("length", "{} years".format),
        ("length", "{}%".format),
        ("length", " {} ".format),
        ("length", lambda x: f"{x} mm".replace(".", ",")),
        ("length", "{} m2".format),
        ("length", "{} in.".format),
        ("price", "${:,.0f}".format),
        ("price", "USD {:,.0f}".format),
        ("price", "Rs. {:,.2f}".format),
        ("price", lambda x: f"R$ {x:,.2f}".translate(str.maketrans(",.", ".,"))),
        ("price", lambda x: f"{x / 1000}k" if x > 2000 else str(x)),
        ("price", lambda x: f"${x / 1e6}M" if x > 2000 else f"${x / 1e3}K"),
        ("price", "{:,.2f} €".format),
        ("price", lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,"))),
        ("price", lambda x: f"{x:,.0f}".replace(",", " ")),
    ],
)
def test_numbers_with_units_are_refused_with_a_line_that_converts_them(column, write):
    frame = CLEAN.with_columns(pl.Series(column, [write(x) for x in CLEAN[column]]))

    error = refusal(lambda: frame.ml.kmeans(2), message=f"'{column}' is text, but holds numbers")

    assert_frame_equal(pasted(error, frame), CLEAN)


def test_a_header_that_is_repeated_is_named_as_the_cause():
    frame = pl.read_csv(io.StringIO(f"{HEADER}\n{BODY}" * 2))

    error = refusal(frame.ml.standardize, message="numbers and the header again")

    assert_frame_equal(pasted(error, frame), pl.concat([CLEAN, CLEAN]))


@pytest.mark.filterwarnings("ignore:.*a small base")
@pytest.mark.parametrize("levels", [["55g", "60g"], ["$1.99", "$2.49"], ["70%", "85%"]])
def test_a_few_values_with_a_unit_are_levels_of_a_driver(levels):
    frame = CLEAN.with_columns(offer=np.resize(levels, 60)).with_columns(
        pl.col("length") + 30 * (pl.col("offer") == levels[0])
    )

    assert frame.ml.key_drivers("length", methods="lmg")["driver"][0] == "offer"
    refusal(frame.ml.standardize, message="'offer' is text, but holds numbers")


def test_negative_amounts_in_brackets_keep_their_sign():
    frame = pl.DataFrame({"x": [1, 2, 4], "net": ["$1,200", "($300)", "−$5"]})

    assert pasted(refusal(frame.ml.standardize), frame)["net"].to_list() == [1200, -300, -5]


@pytest.mark.parametrize("labels", [["1st", "2nd", "3rd"], ["5 kg", "300 g"], ["A1", "B2"]])
def test_labels_with_digits_are_not_numbers(labels):
    frame = CLEAN.with_columns(label=np.resize(labels, 60))

    assert_frame_equal(frame.ml.standardize().drop("label"), CLEAN.ml.standardize())


@pytest.mark.parametrize("levels", [["1", "2", "3", "4", "5+"], ["3.9", "3.10", "3.11"]])
def test_levels_that_look_like_numbers_get_a_hint_that_keeps_them_apart(levels):
    frame = CLEAN.with_columns(level=np.resize(levels, 60))

    def drivers(frame):
        return frame.ml.key_drivers("price", ["length", "level"], methods="linear")

    error = refusal(drivers, frame, message="look like labels")

    assert "Float64" not in str(error)
    assert "name the columns" not in str(error)
    assert pasted(error, frame)["level"].n_unique() == len(levels)
    assert pasted(error, frame).ml.pca(None, ["level"]).width == 3 + len(levels)


@pytest.mark.parametrize("memory_limit", [0, "1GB"])
def test_a_number_column_that_starts_blank_is_not_left_out_of_a_scan(tmp_path, memory_limit):
    late = pl.when(pl.int_range(13_000) >= 12_000).then(pl.col("x") * 2)
    pl.DataFrame({"x": RNG.normal(size=13_000)}).with_columns(late=late).write_csv(
        tmp_path / "a.csv"
    )
    eager = refusal(pl.read_csv(tmp_path / "a.csv").ml.fit, pml.Standardize())

    with pml.Config(memory_limit=memory_limit):
        scanned = refusal(pl.scan_csv(tmp_path / "a.csv").ml.fit, pml.Standardize())

    assert "'late' is text, but holds numbers" in str(scanned)
    assert str(scanned) == str(eager)


@pytest.mark.parametrize("read", [pl.read_csv, pl.scan_csv])
def test_a_file_with_only_a_header_or_a_blank_column_is_scored(read):
    model = CLEAN.ml.fit(pml.Standardize(), pml.KMeans(2))

    def scored(text):
        return model.transform(read(io.StringIO(text))).lazy().collect()

    assert scored(f"{HEADER}\n").shape == (0, 4)
    assert scored(f"{HEADER}\nnorth,40.5,\nsouth,50.5,\n")["cluster"].to_list() == [None, None]
    with pytest.raises(pml.InputError, match="'price' is text"):
        scored(f"{HEADER}\nnorth,40.5,$900\n")


@pytest.mark.parametrize("columns", [None, ["length", "price"]])
def test_a_file_with_only_a_header_has_too_few_rows_to_fit(columns):
    with pytest.raises(pml.TooFewRowsError, match="no rows"):
        pl.read_csv(io.StringIO(f"{HEADER}\n")).ml.kmeans(2, columns)


def test_a_blank_column_that_is_named_is_not_a_category():
    with pytest.raises(pml.InputError, match="'note' has no values"):
        CLEAN.with_columns(note=pl.lit(None, pl.String)).ml.kmeans(2, ["length", "note"])


def test_telco_needs_only_what_its_hint_says():
    path = reference.path("telco.csv")

    error = refusal(reference.read("telco.csv").ml.standardize, message="'TotalCharges' is text")

    assert code_in(error) == 'null_values=" "'
    mended = pl.read_csv(path, **pasted_options(error))
    assert mended.ml.standardize()["TotalCharges"].null_count() == 11
