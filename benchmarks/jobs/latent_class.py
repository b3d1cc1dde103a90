"""Latent-class logits, beside R's flexmix, and the plain logit beside R's survival."""

import io
import shutil
import subprocess
from functools import partial

import numpy as np
import polars as pl

import polars_ml as pml
from benchmarks.harness import Contest, Job, Skip
from benchmarks.synthetic import AWKWARD, frame_of
from tests.reference import FOLDER, REASON

# R times itself, so that neither its start nor the reading of the rows counts against it.
_SCRIPT = """
suppressMessages({{library(flexmix); library(survival)}})
rows <- read.csv(file("stdin"))
set.seed(0)
seconds <- system.time(loglik <- {call})[["elapsed"]]
cat(seconds, format(loglik, digits = 15))
"""
_FLEXMIX = """max(unlist(parallel::mclapply(1:{starts}, mc.cores = parallel::detectCores(),
  function(start) {{
    set.seed(start)
    flexmix(chosen ~ {terms} | person, data = rows, k = {classes}, control = list(minprior = 0),
            model = FLXMRcondlogit(strata = ~occasion))@logLik
  }})))"""
_CLOGIT = 'clogit(chosen ~ {terms} + strata(occasion), rows, method = "approximate")$loglik[2]'


def in_r(frame, call):
    """The seconds that a call takes in R, and the log-likelihood that it returns."""
    rows = io.BytesIO()
    frame.cast({pl.Boolean: pl.Int8}).write_csv(rows)
    script = _SCRIPT.format(call=call)
    done = subprocess.run(
        ["Rscript", "-e", script], input=rows.getvalue(), capture_output=True, check=True
    )
    return [float(word) for word in done.stdout.split()]


def has_r():
    check = ["Rscript", "-e", "library(flexmix); library(survival)"]
    return shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode


def yogurt():
    if not FOLDER.is_dir():
        raise Skip(REASON)
    return pl.read_csv(FOLDER / "yogurt_panel.csv", infer_schema_length=None).drop("alt")


def synthetic(persons, occasions, d, awkward=None):
    """Three classes that choose among four alternatives."""
    rng, n = np.random.default_rng(0), persons * occasions * 4
    frame = frame_of(rng.normal(size=(d, n)))
    frame = frame if awkward is None else AWKWARD[awkward](frame)
    person, utility = np.arange(n) // (4 * occasions), rng.gumbel(size=n)
    for column, tastes in zip(frame, rng.normal(scale=2 / d**0.5, size=(d, 3)), strict=True):
        utility += column.cast(pl.Float64).fill_null(0).to_numpy() * tastes[person % 3]
    chosen = (utility.reshape(-1, 4).argmax(axis=1)[:, None] == np.arange(4)).ravel()
    # flexmix uses the ids as indices, from 1.
    return frame.with_columns(person=person + 1, occasion=np.arange(n) // 4 + 1, chosen=chosen)


def contest(make, classes, starts=20, lazy=False, fit_alone=False):
    """With fewer than 20 `starts`, R runs only those and its time is scaled up."""
    if not has_r():
        raise Skip("needs Rscript with the packages flexmix and survival")
    frame = make()
    names = [name for name in frame.columns if name not in ("person", "occasion", "chosen")]
    options = {"person": "person", "n_init": 20}
    complete = frame.filter(pl.all_horizontal(pl.all().is_not_null()).all().over("occasion"))
    peer, call = ("R flexmix", _FLEXMIX) if classes > 1 else ("R survival", _CLOGIT)
    call = call.format(terms=" + ".join(names), classes=classes, starts=starts)

    def ours():
        result = pml.ml(frame.lazy() if lazy else frame).latent_class("chosen", classes, **options)
        return result.collect() if lazy else result

    def fit():
        return pml.ml(frame).fit(pml.LatentClass("chosen", classes, **options))

    def check(_, peers):
        model = fit()
        loglik, theirs = model.tables["class_selection"]["loglik"].item(), peers[peer][1]
        assert loglik >= theirs - 1e-4, f"our log-likelihood is {loglik}, and R's {theirs}"
        scaled = "" if starts == 20 else f"; R's time is scaled from {starts} starts"
        return f"log-likelihood {loglik:,.2f} against {theirs:,.2f}{scaled}"

    peers = {peer: partial(in_r, complete, call)}
    seconds = {peer: lambda result: result[0] * 20 / starts}
    return Contest(fit if fit_alone else ours, peers, check, 8 * len(frame) * len(names), seconds)


def wide(text, classes, *shape, **options):
    starts = 2 if classes > 1 else 20
    setup = partial(contest, partial(synthetic, *shape), classes, starts, **options)
    return Job("latent_class", text, setup, suite="wide")


JOBS = [
    Job("latent_class", "yogurt panel, 3 classes, 20 starts", partial(contest, yogurt, 3), 20, 100),
    wide("320×3, 1 class", 1, 10, 8, 3),
    wide("1M×5, 1 class", 1, 25_000, 10, 5),
    wide("1M×5, 1 class, fit alone", 1, 25_000, 10, 5, fit_alone=True),
    wide("100k×5, 3 classes", 3, 2_500, 10, 5),
    wide("10k×5, 3 classes, lazy", 3, 250, 10, 5, lazy=True),
    wide("10k×3, 2 classes, one occasion each", 2, 2_500, 1, 3),
    wide("20k×40, 3 classes", 3, 250, 20, 40),
    *(
        wide(f"10k×5, 3 classes, {name}", 3, 250, 10, 5, name)
        for name in ("1,000 chunks", "Float32", "Int8 and Boolean", "skewed and sorted")
    ),
]
