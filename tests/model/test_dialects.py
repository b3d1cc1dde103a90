"""Each dialect's SQL agrees with `transform`, on the engine itself where there is one."""

import subprocess
import sys
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import sqlglot
from sqlglot import exp

import polars_ml as pml
from polars_ml import extend
from tests import retail
from tests.model.engines import ENGINES, DuckDB, SQLite
from tests.store_helpers import customers, segments

DIALECTS = ["duckdb", "postgres", "sqlite", "spark", "snowflake", "bigquery"]
ODD = ["it's", 'a "b"', "back\\slash\\", "`tick`", "a.b", "x; --", "{0} {{ y }} %s ?", "É ü", "_1"]
FEATURES = ["spend", "visits", "tenure"]


@pytest.fixture(scope="module", params=ENGINES, ids=lambda kind: kind.dialect)
def engine(request):
    return request.param()


def raw(seed=0):
    rng = np.random.default_rng(seed)
    return customers(seed=seed).with_columns(
        plan=pl.Series(rng.choice(["free", "pro", "team", None], 60).tolist()),
        ease=pl.Series(rng.choice(["Très facile", " TRÈS FACILE", "dur\t", "NSP", ""], 60)),
        score=pl.Series(rng.choice(["1", "2.5", " -3e1", "n/a"], 60)),
        code=rng.choice([1, 2, 3, 99], 60),
        half=pl.Series(["it's", None] * 30),
        member=rng.random(60) < 0.5,
        age=pl.Series([timedelta(hours=int(h)) for h in rng.integers(-99, 2000, 60)]),
        vector=rng.normal(size=(60, 3)).astype(np.float32),
    )


def awkward():
    frame = raw(seed=1)
    frame[1, "spend"] = None
    frame[2, "visits"] = float("nan")
    frame[3, "plan"] = "new"
    frame[4, "spend"] = 1e-14
    gaps = [
        None,
        [1.0, None, 0.0],
        [np.nan, 0.0, 0.0],
        [0.0, 0.0, 0.0],
        *frame["vector"][4:].to_list(),
    ]
    blank = pl.when(pl.int_range(60) != 5).then(pl.col(*FEATURES, "member", "age", "code"))
    return frame.with_columns(blank, vector=pl.Series(gaps, dtype=frame["vector"].dtype))


@extend.step("tests.Everything")
class Everything(extend.FormulaStep):
    """Uses the operations that no built-in step does."""

    columns: extend.Columns | None = None

    def learn(self, data):
        return {}

    def outputs(self, fitted):
        row = extend.Row(fitted.features)
        types = {"real": extend.REAL, "whole": extend.INDEX, "text": extend.TEXT}
        return {name: types[term.kind] for name, term in self.formula(fitted, row).items()}

    def formula(self, fitted, row):
        x, y, z = row.features
        deep = x
        for _ in range(40):
            deep = extend.when(y > 0, abs(deep) - 1, 2.0)
        return {
            "largest": extend.argmax([x, y, z]),
            "smallest": extend.least([x, y, 1.0] * 50),
            "share": extend.softmax([x * 500, y, z])[1],
            "chance": extend.sigmoid(x * 500),
            "undefined": x / (y - y) + x.log() + x.sqrt(),
            "defined": x.log() + x.sqrt() + x**3 / y + (-x).log1p().fill_null(7),
            "word": extend.when((x >= 1) | ~(y < 2), "yes", "no"),
            "by_plan": row.text("plan").lookup({"pro": x, None: y}, default=z),
            "deep": deep,
        }

    def also_reads(self, schema):
        return ["plan"]


CHAINS = {
    "standardize": lambda: [pml.Standardize([*FEATURES, "plan", "member", "age", "vector"])],
    "recode": lambda: [
        pml.Recode("ease", scale=["Dur", "très facile"], missing="nsp"),
        pml.Recode(["score", "code"], missing=["N/A", 99]),
    ],
    "impute": lambda: [pml.Impute([*FEATURES, "member", "age"]), pml.Impute("vector")],
    "clip and log": lambda: [pml.Clip(FEATURES, quantiles=(0.2, 0.9)), pml.Log(["spend", "age"])],
    "encode": lambda: [pml.Encode(["plan", "code", "member"], max_levels=3)],
    "encode recoded codes": lambda: [pml.Recode("code", missing=99), pml.Encode("code")],
    "normalize": lambda: [pml.Normalize("vector"), pml.Normalize(FEATURES, to="centered")],
    "pca": lambda: [pml.PCA(2, [*FEATURES, "vector"], standardize=True, reconstruction_error=True)],
    "kmeans": lambda: [pml.KMeans(4, [*FEATURES, "plan"], standardize=True, distance=True)],
    "all in a row": lambda: [
        pml.Recode(["code", "score"], missing=[99, "n/a"]),
        pml.Impute([*FEATURES, "code", "score"]),
        pml.Clip(FEATURES),
        pml.Log(FEATURES),
        pml.Encode("plan"),
        pml.Standardize(),
        pml.PCA(4),
        pml.KMeans(3, distance=True),
    ],
    "mixture": lambda: [pml.Mixture(3, FEATURES, covariance="full")],
    "linear drivers": lambda: [
        pml.KeyDrivers("tenure", ["spend", "visits", "age", "plan"], methods="lmg")
    ],
    "logistic drivers by segment": lambda: [
        pml.KeyDrivers("member", ["spend", "visits"], by="half", methods="lmg")
    ],
    "an outside step": lambda: [Everything(FEATURES)],
}


@pytest.mark.filterwarnings("ignore::polars_ml.PolarsMLWarning")  # Some targets are noise.
@pytest.mark.parametrize("chain", CHAINS)
def test_every_step_agrees_with_transform(engine, chain):
    engine.assert_agrees(raw().ml.fit(*CHAINS[chain]()), awkward())


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("chain", ["standardize", "recode", "all in a row", "an outside step"])
def test_every_dialect_parses(dialect, chain):
    query = raw().ml.fit(*CHAINS[chain]()).to_sql("sales.t", dialect)
    [parsed] = sqlglot.parse(query, dialect)
    assert isinstance(parsed, exp.Select)
    assert [table.name.lower() for table in parsed.find_all(exp.Table) if table.db] == ["t"]


def test_a_prepared_retail_model(engine):
    model = retail.customers().ml.fit(*retail.steps()).name_clusters({0: "Regulars"})
    engine.assert_agrees(model, retail.arrivals())


def test_a_log_keeps_the_digits_of_small_values(engine):
    frame = pl.DataFrame({"x": [1e-300, -1e-17, 3e-12, 0.0, 1e100]})
    engine.assert_agrees(frame.ml.fit(pml.Log()), frame, abs_tol=0)


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (1e15, 1), (0, 1e-12), (0, 1e100)])
def test_large_offsets_and_odd_units(engine, offset, unit):
    frame = customers().with_columns(pl.col(FEATURES) * unit + offset)
    model = frame.ml.fit(pml.PCA(2, keep=True), pml.KMeans(3, FEATURES, distance=True))
    engine.assert_agrees(model, frame, abs_tol=0)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("width", [1, 150])
def test_an_exact_tie_goes_to_the_lowest_cluster(engine, standardize, width):
    def repeated(values):
        return pl.DataFrame({f"x{j}": values for j in range(width)})

    for first, second in (3, 11), (11, 3):
        frame = repeated([first] * 5 + [second] * 2 + [1000])
        model = frame.ml.fit(pml.KMeans(3, standardize=standardize))
        assert engine.score(model, repeated([7, first, second]))["cluster"].to_list() == [0, 0, 1]


def test_codes_match_as_integers_and_as_floats(engine):
    model = pl.DataFrame({"code": [1, 2, None]}).ml.fit(pml.Encode("code"))
    engine.assert_agrees(model, pl.DataFrame({"code": [1.0, 2.5, float("nan"), None]}))


def odd_model():
    frame = pl.DataFrame({name: np.roll(np.arange(9.0), i) for i, name in enumerate(ODD)})
    frame = frame.with_columns(label=pl.Series([*ODD[:-1], "${env:X}\n"]))
    model = frame.ml.fit(pml.KMeans(9, frame.columns, standardize=True, prefix='p"`'))
    return model.name_clusters(dict(enumerate(frame["label"]))), frame


def test_names_and_labels_stay_text(engine):
    engine.assert_agrees(*odd_model())


@pytest.mark.parametrize("dialect", DIALECTS)
def test_names_and_labels_read_back_from_every_dialect(dialect):
    model, frame = odd_model()
    [parsed] = sqlglot.parse(model.to_sql("t", dialect), dialect)
    names = set(frame.columns) - ({"a.b"} if dialect == "bigquery" else set())  # It has no such.
    assert names <= {column.name for column in parsed.find_all(exp.Column)}
    assert set(ODD[:-1]) <= {literal.name for literal in parsed.find_all(exp.Literal)}


def test_bad_values_are_errors_that_name_the_column(engine):
    with pytest.raises(engine.Error, match=r"spend.* holds infinity"):
        engine.score(segments(), customers().with_columns(spend=-np.inf))
    recoding = raw().ml.fit(*CHAINS["recode"]())
    with pytest.raises(engine.Error, match=r"ease.* holds a label.*Moyen"):
        engine.score(recoding, raw().with_columns(ease=pl.lit("Moyen")))
    with pytest.raises(engine.Error, match=r"score.* neither a number.*12 kg"):
        engine.score(recoding, raw().with_columns(score=pl.lit("12 kg")))
    with pytest.raises(engine.Error, match=r"vector.* needs 3 elements, but has 4"):
        engine.score(raw().ml.fit(pml.PCA(1, "vector")), pl.DataFrame({"vector": np.ones((1, 4))}))
    with pytest.raises(engine.Error, match="visits"):
        engine.score(segments(), customers().drop("visits"))


def test_sqlite_does_not_read_a_word_as_0():
    engine = SQLite()
    as_text = customers().with_columns(pl.col("spend").cast(pl.String))
    assert engine.score(segments(), as_text)["cluster"].equals(
        segments().transform(customers())["cluster"]
    )
    with pytest.raises(engine.Error, match=r"spend.* holds text: NA"):
        engine.score(segments(), customers().with_columns(spend=pl.lit("NA")))


def test_which_columns_come_back(engine):
    frame = customers()
    has_exclude = engine.dialect not in ("postgres", "sqlite")

    def columns(step, **options):
        return engine.score(frame.ml.fit(step), frame, **options).columns

    assert columns(pml.KMeans(2)) == [*frame.columns, "cluster"]
    assert columns(pml.PCA(1)) == [*(["customer_id"] if has_exclude else frame.columns), "pc1"]
    assert columns(pml.Log()) == (frame.columns if has_exclude else FEATURES)
    assert columns(pml.Log(), keep=["customer_id"]) == frame.columns
    assert columns(pml.KMeans(2), keep=[]) == ["cluster"]


@pytest.mark.parametrize(
    "source",
    [
        "select * from t where customer_id < 7;",
        "(select * from t where customer_id < 7)",
        "-- A few.\nWITH few AS (select * from t where customer_id < 7) select * from few --",
    ],
)
def test_a_subquery(engine, source):
    engine.load(customers())
    found = engine.fetch(segments().to_sql(source, engine.dialect))
    assert found["cluster"].to_list() == segments().transform(customers(7))["cluster"].to_list()


def test_a_dbt_model_renders_to_the_plain_query():
    jinja2 = pytest.importorskip("jinja2")
    model, _ = odd_model()
    template = jinja2.Template(model.to_sql("{{ ref('t') }}"))
    assert template.render(ref=lambda name: f'"{name}"') == model.to_sql("t")


def test_an_unquoted_table_name_takes_the_engines_case():
    assert '"SALES"."Rows"' in segments().to_sql('Sales."Rows"', "snowflake")
    assert '"sales"."Rows"' in segments().to_sql('Sales."Rows"', "postgres")
    assert "`my-project`.`sales`.`t`" in segments().to_sql("`my-project`.sales.t", "bigquery")


@pytest.fixture(scope="module")
def wide():
    values = np.random.default_rng(0).normal(size=(300, 200))
    frame = pl.DataFrame(values, orient="row")
    steps = [pml.Impute(), pml.Clip(), pml.Log(), pml.Standardize()]
    return frame.ml.fit(*steps, pml.KMeans(100, distance=True, n_init=1)), frame


def test_200_prepared_features_and_100_clusters(engine, wide):
    model, frame = wide
    engine.assert_agrees(model, frame.head(40) + 0.1)


@pytest.mark.parametrize("standardize", [False, True])
def test_duckdb_skips_no_centre_that_could_be_the_nearest(standardize):
    """With many centres it measures only those that a cheap bound cannot rule out."""
    rng = np.random.default_rng(0)
    centres = rng.integers(-40, 40, (70, 5)) @ rng.integers(-3, 4, (5, 70)) * 2.0 + 1e6
    model = pl.DataFrame(centres, orient="row").ml.fit(
        pml.KMeans(70, standardize=standardize, distance=True, init=centres)
    )
    pairs = np.square(centres[:, None] - centres).sum(axis=2).argsort(axis=1)[:, 1]
    ties = (centres + centres[pairs]) / 2
    rows = np.vstack([centres, ties, centres + rng.normal(0, 50, centres.shape), [[np.nan] * 70]])
    frame = pl.DataFrame(rows, orient="row")
    DuckDB().assert_agrees(model, frame)
    with pytest.raises(DuckDB.Error, match="column 'column_9' holds infinity"):
        DuckDB().score(model, frame.head(2).with_columns(column_3=np.nan, column_9=-np.inf))


def test_names_that_postgres_would_cut_to_the_same_are_refused():
    question = "How satisfied were you with the time that it took to get an answer?"
    frame = pl.DataFrame({question: ["Very", "Not at all"] * 3})
    with pytest.raises(pml.LimitError, match="first 63 bytes"):
        frame.ml.fit(pml.Encode(question)).to_sql("t", "postgres")
    assert frame.ml.fit(pml.Encode(question), pml.KMeans(2)).to_sql("t", "postgres")


def test_a_query_past_an_engines_limit_is_refused():
    values = np.random.default_rng(0).normal(size=(4, 1700))
    with pytest.raises(pml.LimitError, match=r"1,700 columns.*postgres takes at most 1,664"):
        pl.DataFrame(values, orient="row").ml.fit(pml.Log()).to_sql("t", "postgres")
    frame = pl.DataFrame({"e": np.random.default_rng(0).normal(size=(700, 400))})
    with pytest.raises(pml.LimitError, match="multiplications"):
        frame.ml.fit(pml.PCA(400, reconstruction_error=True)).to_sql("t", "sqlite")
    with pytest.raises(pml.LimitError, match="bigquery takes at most 1,024,000"):
        frame.ml.fit(pml.PCA(90)).to_sql("t", "bigquery")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dialect": "mysql"}, "`dialect` must be one of 'duckdb'"), ({"keep": 3}, "`keep` must be")],
)
def test_wrong_arguments(options, message):
    with pytest.raises(pml.InputError, match=message):
        segments().to_sql("t", **options)


def test_duckdb_needs_no_sqlglot():
    code = (
        "import sys, polars as pl, polars_ml as pml\n"
        "pl.DataFrame({'x': [1.0, 2.0]}).ml.fit(pml.Log()).to_sql('t')\n"
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
