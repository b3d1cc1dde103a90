"""Key drivers, beside scikit-learn, XGBoost, ls-spa and plain NumPy."""

import tempfile
import time
import warnings
from functools import partial
from math import comb
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import polars_ml as pml
from benchmarks.harness import Contest, Job
from benchmarks.synthetic import AWKWARD, frame_of, label
from polars_ml.steps.drivers.kernels.training import folds_of
from tests import reference

warnings.simplefilter("ignore", pml.PolarsMLWarning)

_TIMED_RESAMPLES = 100


def survey(n, d, seed=0):
    """Correlated synthetic answers, and a target with a trend, a U-shape and an interaction."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(d, n)) + 0.6 * rng.normal(size=n)
    y = 0.8 ** np.arange(d) @ x + 0.4 * x[1] ** 2 + 0.6 * x[2] * x[3] + 1.5 * rng.normal(size=n)
    return frame_of(x).with_columns(y=y)


def arrays(frame):
    values = frame.drop_nulls().cast(pl.Float64).to_numpy()
    return values[:, :-1], values[:, -1]


def in_column_order(table, frame, method="lmg"):
    return table.sort(pl.col("driver").cast(pl.Enum(frame.columns)))[method].to_numpy()


def default_models(frame):
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance
    from sklearn.neural_network import MLPRegressor
    from xgboost import XGBRegressor

    x, y = arrays(frame)
    # The fifth of the rows that we hold out, so that the two R² differ by the models alone.
    test = folds_of(np.arange(len(y)), 5, np.random.default_rng([0, 0])) == 0
    models = {
        "forest": RandomForestRegressor(n_jobs=-1, random_state=0),
        "xgboost": XGBRegressor(importance_type="total_gain"),
        "nn": MLPRegressor(random_state=0),
    }
    columns, scores = {}, {}
    for name, model in models.items():
        scores[name] = model.fit(x[~test], y[~test]).score(x[test], y[test])
        if name != "nn":
            columns[f"{name} gain"] = model.feature_importances_
        if name != "xgboost":
            found = permutation_importance(model, x[test], y[test], random_state=0)
            columns[f"{name} permutation"] = found.importances_mean
    return pl.DataFrame(columns), scores


def all_methods(n, d, same_rows=True):
    frame = survey(n, d)

    def check(model, peers):
        table, scores = peers["default models"]
        found = dict(model.tables["model_metrics"].select("metric", "value").rows())
        ours = {name: found[f"holdout_r2_{name}"] for name in scores}
        shuffled = in_column_order(model.tables["driver_rankings"], frame, "permutation")
        assert np.corrcoef(shuffled, table["forest permutation"])[0, 1] > 0.8
        if not same_rows:  # We score every fold of small data, and the peer one.
            return None
        assert all(ours[name] >= scores[name] - 0.005 for name in scores), (ours, scores)
        return "held-out R²: " + ", ".join(f"{k} {ours[k]:.3f} to {scores[k]:.3f}" for k in scores)

    peers = {"default models": partial(default_models, frame)}
    return Contest(lambda: frame.ml.fit(pml.KeyDrivers("y")), peers, check)


def sampled_shapley(frame):
    from ls_spa import ls_spa

    x, y = arrays(frame)
    x, y = x - x.mean(axis=0), y - y.mean()
    return pl.DataFrame({"lmg": ls_spa(x, x, y, y, tolerance=1e-3).attribution})


def linear(n, d, change=lambda frame: frame, lazy=False):
    frame = change(survey(n, d))
    frame = frame.rename({frame.columns[-1]: "y"})

    def ours():
        table = (frame.lazy() if lazy else frame).ml.key_drivers(
            "y", methods="linear", missing="drop"
        )
        return table.collect() if lazy else table

    def check(table, peers):
        gap = np.abs(in_column_order(table, frame) - peers["ls-spa"]["lmg"].to_numpy()).max()
        assert gap < 3e-3, gap
        return f"the peer's sampled shares are within {gap:.1g} of ours"

    return Contest(ours, {"ls-spa": partial(sampled_shapley, frame)}, check, 8 * n * (d + 1))


def lmg_by_solves(covariance):
    """LMG with one NumPy solve for each subset."""
    k = len(covariance) - 1
    subsets = np.arange(1 << k)
    held = (subsets[:, None] >> np.arange(k) & 1).astype(bool)
    r2 = np.zeros(len(subsets))
    for subset in subsets[1:]:
        used = np.flatnonzero(held[subset])
        right = covariance[used, k]
        r2[subset] = right @ np.linalg.solve(covariance[used[:, None], used], right)
    return shapley_of(r2 / covariance[k, k], held)


def shapley_of(worth, held):
    k = held.shape[1]
    weights = np.array([1 / (k * comb(k - 1, size)) for size in range(k)])
    without = [np.flatnonzero(~held[:, j]) for j in range(k)]
    return np.array(
        [weights[held[s].sum(1)] @ (worth[s | 1 << j] - worth[s]) for j, s in enumerate(without)]
    )


def bootstrap(n=None, d=None):
    if n is None and (reference.FOLDER / "survey.csv").exists():
        frame = reference.read("survey.csv").select(pl.nth(range(3, 12)), y="satisfaction")
        source = "the reference survey"
    else:
        frame, source = survey(n or 2553, d or 9), "a synthetic survey"

    def peer():
        start, rng, values = time.perf_counter(), np.random.default_rng(0), frame.to_numpy()
        rows = (rng.integers(len(values), size=len(values)) for _ in range(_TIMED_RESAMPLES))
        draws = [lmg_by_solves(np.cov(values[each].T)) for each in rows]
        return np.quantile(draws, [0.025, 0.975], axis=0), time.perf_counter() - start

    def check(model, peers):
        table = model.tables["driver_importance"].filter(method="lmg")
        ends = np.array([in_column_order(table, frame, end) for end in ("low", "high")])
        assert (np.abs(ends - peers["NumPy solves"][0]) < 0.3 * np.diff(ends, axis=0)).all()
        return f"{source}; the peer's time is ten times that of {_TIMED_RESAMPLES} resamples"

    return Contest(
        lambda: frame.ml.fit(pml.KeyDrivers("y", methods="linear", bootstrap=1000)),
        {"NumPy solves": peer},
        check,
        frame.estimated_size(),
        seconds={"NumPy solves": lambda result: result[1] * 1000 / _TIMED_RESAMPLES},
    )


def by_solves(n, d, segments=0, weights=False, streamed=False):
    """Few drivers on many rows, where the best glue is `np.cov` and a solve for each subset."""
    frame, rng = survey(n, d), np.random.default_rng(1)
    names, options = frame.columns[:-1], {"methods": "linear"}
    if segments:
        frame, options["by"] = frame.with_columns(part=rng.integers(segments, size=n)), "part"
    if weights:
        frame, options["weights"] = frame.with_columns(w=rng.uniform(0.5, 2, n)), "w"
    folder = tempfile.TemporaryDirectory()
    if streamed:
        frame.write_parquet(Path(folder.name) / "rows.parquet")

    def ours():
        if not streamed:
            return frame.ml.key_drivers("y", names, **options)
        with pml.Config(memory_limit=1):
            step = pml.KeyDrivers("y", names, **options)
            return pl.scan_parquet(folder.name).ml.fit(step).tables["driver_rankings"]

    def peer():
        whole = pl.read_parquet(folder.name) if streamed else frame
        parts = whole.partition_by("part") if segments else [whole]
        covariances = (
            np.cov(part[[*names, "y"]].to_numpy().T, aweights=part["w"] if weights else None)
            for part in parts
        )
        return pl.DataFrame({"lmg": np.concatenate([lmg_by_solves(c) for c in covariances])})

    def check(table, peers):
        np.testing.assert_allclose(table["lmg"].sort(), peers["NumPy"]["lmg"].sort(), rtol=1e-7)

    return Contest(ours, {"NumPy": peer}, check, 8 * n * frame.width)


def logistic(n, d):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    frame = survey(n, d).with_columns(pl.col("y") >= 1)

    def peer():
        x, y = arrays(frame)
        held = (np.arange(1 << d)[:, None] >> np.arange(d) & 1).astype(bool)
        losses = [log_loss(y, np.full(n, y.mean()))]
        for used in held[1:]:
            model = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(x[:, used], y)
            losses.append(log_loss(y, model.predict_proba(x[:, used])))
        return pl.DataFrame({"lmg": shapley_of(1 - np.array(losses) / losses[0], held)})

    def check(table, peers):
        np.testing.assert_allclose(
            in_column_order(table, frame), peers["scikit-learn"]["lmg"], 1e-3
        )

    ours = partial(frame.ml.key_drivers, "y", methods="linear", logistic=True)
    return Contest(ours, {"scikit-learn": peer}, check, frame.estimated_size())


def with_gaps(n, d, share=0.15):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    whole = survey(n, d)
    rng = np.random.default_rng(1)
    frame = whole.with_columns(
        pl.when(pl.Series(rng.random(n) > share)).then(name) for name in whole.columns[:-1]
    )

    def analyse(frame):
        return frame.ml.key_drivers("y", methods="linear")

    def peer():
        filled = IterativeImputer(random_state=0).fit_transform(frame.to_numpy())
        return analyse(pl.DataFrame(filled, schema=frame.columns, orient="row"))

    def check(table, peers):
        truth = in_column_order(analyse(whole), whole)
        ours, theirs = (
            np.abs(in_column_order(each, frame) - truth).max()
            for each in (table, peers["IterativeImputer"])
        )
        assert ours < 2e-3, ours
        return f"lmg is within {ours:.1g} of that without gaps; the peer's within {theirs:.1g}"

    peers = {"IterativeImputer": peer}
    return Contest(partial(analyse, frame), peers, check, frame.estimated_size())


def explain(n, d):
    frame = survey(n, d)
    model = frame.ml.fit(pml.KeyDrivers("y", methods="linear"))
    slopes = dict(model.tables["driver_coefficients"][1:].select("term", "coef").rows())
    means = frame.mean().row(0, named=True)

    def by_hand(rows):
        parts = [(pl.col(n).fill_null(means[n]) - means[n]) * b for n, b in slopes.items()]
        return rows.with_columns(
            prediction=means["y"] + pl.sum_horizontal(parts),
            baseline=means["y"],
            contributions=pl.struct(parts),
        )

    def check(ours, peers):
        assert_frame_equal(ours.gather_every(997), peers["Polars"].gather_every(997))

    peers = {
        "Polars": partial(by_hand, frame),
        "Polars, lazy": lambda: by_hand(frame.lazy()).collect(),
    }
    return Contest(partial(model.explain, frame), peers, check, 8 * n * d)


def tuned_model(n, d, name):
    """One learned method, beside a scikit-learn model that is configured with care."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance
    from sklearn.neural_network import MLPRegressor

    frame = survey(n, d)
    method, model = {
        "forest": (
            "permutation",
            RandomForestRegressor(64, max_features=1 / 3, min_samples_leaf=5, n_jobs=-1),
        ),
        "nn": ("nn_permutation", MLPRegressor(hidden_layer_sizes=(64, 32), early_stopping=True)),
    }[name]

    def peer():
        x, y = arrays(frame)
        test = folds_of(np.arange(len(y)), 5, np.random.default_rng([0, 0])) == 0
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        r2 = model.set_params(random_state=0).fit(x[~test], y[~test]).score(x[test], y[test])
        found = permutation_importance(model, x[test], y[test], n_repeats=1, random_state=0)
        return pl.DataFrame({"permutation": found.importances_mean}), r2

    def check(fitted, peers):
        ours = fitted.steps[0].metric(f"holdout_r2_{name}")
        theirs = peers["scikit-learn"][1]
        assert ours >= theirs - 0.005, (ours, theirs)
        return f"held-out R² {ours:.3f} to {theirs:.3f}"

    ours = partial(frame.ml.fit, pml.KeyDrivers("y", methods=method))
    return Contest(ours, {"scikit-learn": peer}, check)


def wide(name, size, setup, *arguments, **options):
    job = partial(setup, *size, *arguments, **options)
    return Job(f"key_drivers, {name}", label(*size), job, suite="wide")


JOBS = [
    Job("key_drivers, all methods", "60k×20", partial(all_methods, 60_000, 20), 10, 25),
    Job("key_drivers, linear", "5k×20", partial(linear, 5000, 20), 20, 100),
    Job("bootstrap=1000", "2,553×9", bootstrap, 30, 100),
    Job("key_drivers, 15% gaps", "100k×20", partial(with_gaps, 100_000, 20), 5, 25, slack=0),
    Job("explain", "10M×10", partial(explain, 10_000_000, 10), 1, 3, slack=0),
    Job("key_drivers, tuned forest", "60k×20", partial(tuned_model, 60_000, 20, "forest")),
    Job("key_drivers, tuned network", "60k×20", partial(tuned_model, 60_000, 20, "nn")),
    wide("all methods", (300, 9), all_methods, same_rows=False),
    wide("all methods", (3000, 9), all_methods, same_rows=False),
    wide("linear", (300, 9), linear),
    wide("linear, lazy", (100_000, 20), linear, lazy=True),
    wide("linear", (5000, 30), linear),
    wide("linear", (5000, 60), linear),
    *(wide(f"linear, {name}", (100_000, 12), linear, change) for name, change in AWKWARD.items()),
    wide("linear", (10_000_000, 8), by_solves),
    wide("linear, weights", (10_000_000, 8), by_solves, weights=True),
    wide("linear, 10 segments", (10_000_000, 8), by_solves, segments=10),
    wide("linear, 1,000 segments", (200_000, 8), by_solves, segments=1000),
    wide("linear, streamed", (10_000_000, 8), by_solves, streamed=True),
    wide("logistic", (5000, 9), logistic),
    wide("logistic", (2_000_000, 4), logistic),
    wide("bootstrap=1000", (1_000_000, 9), bootstrap),
]
