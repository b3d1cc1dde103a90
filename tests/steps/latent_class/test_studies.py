"""Choice studies as they come: text attributes, gaps, weights, and what is asked of the model."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import approx_fprime
from scipy.special import logsumexp, softmax

import polars_ml as pml
from tests import reference
from tests.steps.latent_class.panels import OUTPUTS, by_class, fit, joint_logs, metrics, synthetic

BRANDS, SIZES = ["Acme", "Bolt", "Cove"], ["1 kg", "500 g"]


@pytest.fixture(scope="module")
def study():
    """A synthetic conjoint: 200 persons in two classes, with tasks numbered 0 to 7 for each."""
    rng = np.random.default_rng(0)
    row = np.arange(200 * 8 * 3)
    brand, size, price = (rng.integers(n, size=len(row)) for n in (3, 2, 5))
    utility = np.where(row // 24 % 3 == 0, 1.5 * brand - 0.3 * price, size - 0.3 * brand - price)
    frame = pl.DataFrame(
        {
            "person": row // 24,
            "occasion": row // 3 % 8,
            "brand": np.array(BRANDS)[brand],
            "size": np.array(SIZES)[size],
            "price": price + 1.0,
            "chosen": utility + rng.gumbel(size=len(row)),
        }
    )
    return frame.with_columns(pl.col("chosen") == pl.col("chosen").max().over("person", "occasion"))


@pytest.fixture(scope="module")
def conjoint(study):
    return fit(study)


def with_dummies(frame):
    return frame.with_columns(
        bolt=pl.col("brand") == "Bolt",
        cove=pl.col("brand") == "Cove",
        small=pl.col("size") == "500 g",
    )


DUMMIES = ["bolt", "cove", "small", "price"]


def estimated(model):
    return model.tables["class_coefficients"].drop_nulls("se").select("coef", "se")


@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum([*BRANDS, "unused"])], ids=str
)
def test_text_attributes_equal_dummies_made_by_hand(study, dtype):
    frame = study.cast({"brand": dtype})
    by_hand = fit(with_dummies(study), columns=DUMMIES)

    model = fit(frame)

    assert_frame_equal(estimated(model), estimated(by_hand))
    assert metrics(model) == pytest.approx(metrics(by_hand))
    first = model.tables["class_coefficients"].filter(cluster=0)
    assert first["level"].to_list() == [*BRANDS, *SIZES, None]
    assert first["attribute"].to_list() == ["brand"] * 3 + ["size"] * 2 + ["price"]
    assert first.filter(pl.col("se").is_null())["feature", "coef"].rows() == [
        ("brand=Acme", 0),
        ("size=1 kg", 0),
    ]
    result = frame.lazy().ml.latent_class("chosen", 2, person="person").collect()
    assert_frame_equal(result[OUTPUTS], by_hand.transform(with_dummies(study))[OUTPUTS])


def test_an_offer_needs_only_the_levels_that_it_has(study, conjoint, tmp_path):
    store = pml.Store(tmp_path / "results.duckdb")
    store.save("tastes", conjoint, rows=study, key="person")
    offer = pl.DataFrame({"occasion": 1, "brand": ["Bolt", "Cove"], "size": SIZES, "price": [2, 3]})
    utilities = by_class(conjoint, "coef") @ np.array([[0, 1, 0, 1, 0, 2], [0, 0, 1, 0, 1, 3]]).T
    shares = conjoint.tables["class_shares"]["share"].to_numpy() @ softmax(utilities, axis=1)

    for model in (conjoint, store.load("tastes")):
        np.testing.assert_allclose(model.transform(offer)["choice_probability"], shares)
        with pytest.raises(pml.InputError, match="no part-worth for 'brand=Dune'"):
            model.transform(offer.with_columns(pl.col("brand").replace("Cove", "Dune")))


def test_importance_is_each_range_of_utility_as_a_share(conjoint):
    coef = by_class(conjoint, "coef")
    ranges = np.column_stack([np.ptp(coef[:, :3], axis=1), abs(coef[:, 4]), 4 * abs(coef[:, 5])])

    table = conjoint.tables["attribute_importance"]

    assert table["attribute"].to_list() == ["brand", "size", "price"] * 2
    np.testing.assert_allclose(table["importance"], (ranges.T / ranges.sum(axis=1)).T.ravel())


@pytest.mark.parametrize("scaling", [[], [pml.Standardize()]], ids=["plain", "standardized"])
def test_an_encode_step_gives_the_same_attributes(study, conjoint, scaling):
    latent = pml.LatentClass("chosen", 2, person="person")

    model = study.ml.fit(pml.Encode(["brand", "size"]), *scaling, latent)

    for table_of in (
        lambda m: m.tables["attribute_importance"].drop("step"),
        lambda m: m.willingness_to_pay("price"),
    ):
        assert_frame_equal(table_of(model), table_of(conjoint), check_row_order=False)
    with pytest.raises(pml.InputError, match="no part-worth for 'brand="):
        model.transform(study.with_columns(pl.col("brand").replace("Cove", "Dune")))


def test_the_default_choice_passes_over_text_that_adds_nothing(study, conjoint):
    region = pl.format("region {}", pl.col("person") % 4)
    frame = with_dummies(study).with_columns(region=region)

    model = fit(frame)

    assert metrics(model)["loglik"] == pytest.approx(metrics(conjoint)["loglik"])
    assert model.tables["skipped_columns"]["column_name"].to_list() == ["brand", "size", "region"]
    with pytest.raises(pml.InputError, match="never varies"):
        fit(frame, columns=["brand", "region"])


@pytest.mark.parametrize("label", [None, "(none)"])
def test_a_row_for_choosing_nothing_gets_one_constant(study, label):
    is_none = pl.int_range(pl.len()) % 3 == 2
    frame = study.with_columns(
        pl.when(~is_none).then(pl.col("brand", "size")).otherwise(pl.lit(label)),
        price=pl.when(~is_none).then("price").otherwise(0),
    )
    by_hand = with_dummies(frame).fill_null(False).with_columns(none=is_none)

    model = fit(frame, 1)

    wanted = fit(by_hand, 1, columns=["bolt", "cove", "none", "small", "price"])
    assert_frame_equal(estimated(model).sort("coef"), estimated(wanted).sort("coef"))
    coef = by_class(wanted, "coef")[0]
    assert model.tables["attribute_importance"]["utility_range"][0] == pytest.approx(
        np.ptp([0, *coef[:2]])
    )
    assert_frame_equal(model.transform(frame)[OUTPUTS], wanted.transform(by_hand)[OUTPUTS])


@pytest.mark.parametrize(
    ("columns", "gap"),
    [
        (["price"], None),
        (["price"], np.nan),
        (["brand"], None),
        (["brand", "size", "price", "chosen"], None),
    ],
)
def test_an_unavailable_alternative_goes_and_its_occasion_stays(study, columns, gap):
    is_out = (pl.int_range(pl.len()) % 4 == 0) & ~pl.col("chosen")
    frame = study.with_columns(
        pl.when(is_out).then(pl.lit(gap)).otherwise(name).alias(name) for name in columns
    )
    out = study.select(is_out).to_series()
    without = fit(study.remove(out))

    model = fit(frame)

    assert_frame_equal(estimated(model), estimated(without))
    assert metrics(model)["n_occasions"] == 1600
    for scorer in (model, without):
        for rows in (frame, frame.drop("chosen")):
            result = scorer.transform(rows)
            assert result.filter(out)["choice_probability"].null_count() == out.sum()
            assert_frame_equal(result.remove(out), without.transform(rows.remove(out)))


def test_losing_most_occasions_is_refused(study):
    frame = study.with_columns(pl.when(pl.col("occasion") < 2).then("price"))

    with pytest.raises(pml.InputError, match="'price' is 75% missing"):
        fit(frame)


@pytest.mark.parametrize(
    "rows",
    [pl.col("person") < 50, pl.col("person") < 2, pl.col("occasion") == 0],
    ids=["fifty persons", "two persons", "one task"],
)
def test_tasks_of_several_persons_are_never_merged(study, conjoint, rows):
    offers = study.filter(rows).drop("person", "chosen")

    for frame in (offers, offers.lazy()):
        with pytest.raises(pml.InputError, match=r"no column 'person'.*merge"):
            conjoint.transform(frame).lazy().collect()
    assert conjoint.transform(offers.with_columns(pl.lit(0).alias("person"))).height == len(offers)


def test_an_offer_may_be_larger_than_the_training_sets(panel, model):
    offer = panel.head(20).select("a", "b", occasion=0)

    assert model.transform(offer)["choice_probability"].sum() == pytest.approx(1)


@pytest.mark.parametrize("case", reference.cases("choice_wtp.json"))
def test_willingness_to_pay_and_weighted_errors_match_r(case):
    params, answer = case["params"], case["expected"]
    frame = reference.read(case["data"]).with_columns(w=1 + pl.col("person") % 3)

    table = fit(frame, 1, columns=params["x"]).willingness_to_pay(params["price"])
    weighted = fit(frame, 1, columns=params["x"], weights="w").tables["class_coefficients"]

    assert table.columns == ["cluster", "feature", "wtp", "se"]
    for found, column, name in [
        (table, "wtp", "wtp"),
        (table, "se", "wtp_se"),
        (weighted, "coef", "weighted_coef"),
        (weighted, "se", "weighted_se"),
    ]:
        assert dict(found["feature", column].rows()) == pytest.approx(answer[name], rel=1e-4)


def test_willingness_to_pay_is_in_money_behind_a_standardization(study, conjoint):
    table = conjoint.willingness_to_pay("price")
    coef = by_class(conjoint, "coef")
    latent = pml.LatentClass("chosen", 2, ["brand", "size", "price"], person="person")

    scaled = study.ml.fit(pml.Standardize("price"), latent)

    np.testing.assert_allclose(table["wtp"], (-coef[:, :5] / coef[:, 5:]).ravel())
    assert table["se"].is_null().to_list() == [True, False, False, True, False] * 2
    assert_frame_equal(scaled.willingness_to_pay("price"), table)
    with pytest.raises(pml.InputError, match="those are 'price'"):
        conjoint.willingness_to_pay("brand")


def test_a_class_that_likes_a_higher_price_draws_a_warning(model):
    with pytest.warns(pml.PolarsMLWarning, match="class 1 does not mind"):
        model.willingness_to_pay("a")


def test_weights_count_as_copies_of_a_person_with_sandwich_errors():
    frame = synthetic(persons=60, occasions=4).with_columns(w=pl.col("person") % 4)
    copies = pl.concat(
        frame.filter(pl.col("w") > i).with_columns(pl.col("person") + 100 * i) for i in range(3)
    )
    weights = np.arange(60) % 4

    def logs(values):
        joint = joint_logs(frame, values[:4].reshape(2, 2), [1 - values[4], values[4]])
        return logsumexp(joint, axis=1) * weights

    model = fit(frame, weights="w")

    np.testing.assert_allclose(
        by_class(model, "coef"), by_class(fit(copies.drop("w")), "coef"), 1e-6
    )
    shares = model.tables["class_shares"]
    top = np.append(by_class(model, "coef"), shares["share"][1])
    scores = approx_fprime(top, logs, 1e-6)
    bread = np.linalg.inv(approx_fprime(top, lambda x: approx_fprime(x, logs, 1e-5).sum(0), 1e-5))
    np.testing.assert_allclose(
        np.append(by_class(model, "se"), shares["se"][1]),
        np.sqrt((bread @ scores.T @ scores @ bread).diagonal()),
        rtol=3e-3,
    )
    assert metrics(model)["n_persons"] == 45
    assert model.transform(frame.drop("w"))["cluster"].null_count() == 0


def test_a_person_has_one_weight(panel):
    frame = panel.with_columns(w=1 + pl.col("occasion") % 2)

    with pytest.raises(pml.InputError, match=r"'w' differs.*person=0") as caught:
        fit(frame, weights="w")

    mended = eval(str(caught.value).split("`")[1])
    assert metrics(fit(mended, weights="w"))["n_persons"] == 150


def test_each_person_has_a_probability_of_each_class(panel, model):
    shares = model.tables["class_shares"]["share"]
    wanted = softmax(joint_logs(panel, by_class(model, "coef"), shares), axis=1)

    table = model.class_probabilities(model.transform(panel.reverse()).lazy())

    assert table["person", "cluster"].rows() == [(p, c) for p in range(150) for c in range(2)]
    np.testing.assert_allclose(table["probability"], wanted.ravel())
    assert model.class_probabilities(panel.clear()).schema == table.schema


@pytest.mark.parametrize("n_rows", [0, 6])
def test_a_file_whose_choices_are_blank_is_scored_as_offers(study, conjoint, n_rows):
    offers = study.head(n_rows).with_columns(chosen=None)

    scored = conjoint.transform(pl.read_csv(offers.write_csv().encode()))

    assert_frame_equal(scored.select(OUTPUTS), conjoint.transform(offers).select(OUTPUTS))


@pytest.mark.filterwarnings("error")
def test_willingness_to_pay_is_in_money_behind_an_imputation(study):
    step = pml.LatentClass("chosen", 1, person="person")

    filled = study.ml.fit(pml.Impute(), step).willingness_to_pay("price")

    assert_frame_equal(filled, study.ml.fit(step).willingness_to_pay("price"))
