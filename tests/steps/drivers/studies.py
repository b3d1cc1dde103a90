"""Simulated studies with a known truth. The tests run a few; run this file for many."""

import sys
import warnings
from functools import cache

import numpy as np
import polars as pl

import polars_ml as pml
from tests.driver_data import column, fit, shapley, xs

SLOPES = np.array([0.6, 0.4, 0.3, 0.2, 0.0])
NOISE = 1.2


def covariance(k, shared=0.4):
    return shared + (1 - shared) * np.eye(k)


def survey(seed, n=500, slopes=SLOPES, skipped=0.2, noise=NOISE):
    """Equally correlated normal answers, of which some are skipped at random."""
    rng = np.random.default_rng(seed)
    k = len(slopes)
    x = rng.multivariate_normal(np.zeros(k), covariance(k), n, method="cholesky")
    y = x @ slopes + noise * rng.normal(size=n)
    x[rng.random(x.shape) < skipped] = np.nan
    return pl.DataFrame(x, schema=xs(k), orient="row").with_columns(y=y)


@cache
def true_shares(slopes=tuple(SLOPES)):
    sigma = covariance(len(slopes))
    with_target = sigma @ slopes

    def explained(own):
        return with_target[own] @ np.linalg.solve(sigma[np.ix_(own, own)], with_target[own])

    values = shapley(
        {f"x{j}": [j] for j in range(len(slopes))}, lambda own: (own and explained(own)) or 0
    )
    return {name: value / sum(values.values()) for name, value in values.items()}


def weighted(frame, seed):
    return frame.with_columns(w=np.random.default_rng([seed, 1]).lognormal(0, 0.5, len(frame)))


def tripled(frame, _):
    return pl.concat([frame.with_row_index("person")] * 3)


def skipped_by_the_unhappy(frame, seed):
    """Missing at random, but not completely: low targets skip two more questions."""
    skips = (pl.col("y") < 0) & pl.Series(np.random.default_rng([seed, 2]).random(len(frame)) < 0.5)
    return frame.with_columns(pl.when(~skips).then(pl.col("x0", "x1")))


DESIGNS = {
    "plain": (lambda frame, _: frame, {}),
    "weights": (weighted, {"weights": "w"}),
    "respondent": (tripled, {"respondent": "person"}),
    "skipped by the unhappy": (skipped_by_the_unhappy, {}),
}


def coverage(count, design="plain", bootstrap=200):
    """How often the 95% intervals of coefficients and of shares hold the truth."""
    change, options = DESIGNS[design]
    coefs, shares = [], []
    for seed in range(count):
        frame = change(survey(seed), seed)
        tables = fit(frame, "y", xs(5), methods="lmg", bootstrap=bootstrap, **options).tables
        found = tables["driver_coefficients"][1:]
        coefs.append((found["coef"] - SLOPES).abs() < 1.96 * found["se"])
        table = tables["driver_rankings"].sort("driver")
        truth = table["driver"].replace_strict(true_shares())
        shares.append(truth.is_between(table["share_low"], table["share_high"]))
    return np.mean(coefs), np.mean(shares)


def logistic_coverage(count, bootstrap=0, **options):
    """The same for a logistic model. The true shares are those of one huge complete sample."""

    def sample(seed, n, skipped):
        frame = survey(seed, n, SLOPES[:3] * 1.5, noise=0.0, skipped=skipped)
        rng = np.random.default_rng([seed, 3])
        return weighted(frame.with_columns(y=pl.col("y") + rng.logistic(size=n) > 0), seed)

    def analyse(frame, **more):
        return fit(frame, "y", xs(3), methods="lmg", logistic=True, **options, **more).tables

    coefs, shares = [], []
    truth = column(analyse(sample(0, 400_000, 0))["driver_rankings"], "share") if bootstrap else {}
    for seed in range(count):
        tables = analyse(sample(seed, 600, 0.2), bootstrap=bootstrap)
        found = tables["driver_coefficients"][1:]
        coefs.append((found["coef"] - SLOPES[:3] * 1.5).abs() < 1.96 * found["se"])
        ends = tables["driver_rankings"].select("driver", "share_low", "share_high").rows()
        shares.append([low <= truth[name] <= high for name, low, high in ends] if truth else np.nan)
    return np.mean(coefs), np.mean(shares)


def false_differences(count, skipped=0.0):
    """How often two equal segments show any significant difference."""
    found = []
    for seed in range(count):
        frame = survey(seed, 800, skipped=skipped).with_columns(wave=pl.int_range(800) % 2)
        model = fit(frame, "y", methods="lmg", by="wave", bootstrap=200)
        found.append(model.tables["driver_differences"]["p_value"].min() < 0.05)
    return np.mean(found)


def false_directions(count, skipped=0.0):
    """How often a driver without an effect of its own points against its correlation."""
    found = []
    for seed in range(count):
        table = survey(seed, skipped=skipped).ml.key_drivers("y", methods="pearson")
        found.append(
            table.filter(driver="x4").select(pl.col("direction") * pl.col("pearson")).item() < 0
        )
    return np.mean(found)


def ranked_by_lmg(count, sizes=((60, 10), (150, 15), (400, 5), (1000, 8))):
    """How often data that is really linear is ranked by `lmg`."""
    found = []
    for seed in range(count):
        n, k = sizes[seed % len(sizes)]
        frame = survey(seed, n, 0.6 * 0.7 ** np.arange(k), skipped=0.1 * (seed % 3 == 0))
        found.append(frame.ml.key_drivers("y")["ranked_by"][0] == "lmg")
    return np.mean(found)


def fifteen_questions(count):
    """For 1,000 people who skip 20%: how often the top driver leads, and the shares' error."""
    slopes = np.array([0.4, 0.25, 0.2, 0.2, 0.15, 0.15] + [0.1] * 4 + [0.05] * 3 + [0.0] * 2)
    large = survey(0, 500_000, slopes, skipped=0).ml.key_drivers("y", methods="lmg")
    truth = column(large, "share")
    leads, errors = [], []
    for seed in range(count):
        table = survey(seed, 1000, slopes).ml.key_drivers("y", methods="lmg")
        leads.append(table["driver"][0] == "x0")
        errors.append(table["share"] - table["driver"].replace_strict(truth))
    return np.mean(leads), np.sqrt(np.mean(np.square(errors)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", pml.PolarsMLWarning)
    many = int(sys.argv[1])
    for name in DESIGNS:
        print(f"coverage, {name}:", coverage(many, name), flush=True)
    print("logistic coverage:", logistic_coverage(many // 4, 100), flush=True)
    print("logistic coverage, weights:", logistic_coverage(many, weights="w"), flush=True)
    for share in (0.0, 0.2):
        print(f"false differences, {share:.0%} skipped:", false_differences(many, share))
        print(f"false directions, {share:.0%} skipped:", false_directions(many, share))
    print("fifteen questions:", fifteen_questions(many), flush=True)
    print("ranked by lmg:", ranked_by_lmg(many // 2))
