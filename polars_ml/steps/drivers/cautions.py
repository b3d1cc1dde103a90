"""What a reader should know before trusting a table: errors for the whole, warnings for parts."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError, TooFewRowsError, quoted, warn
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels.cases import Units
from polars_ml.steps.drivers.linear import LinearFit
from polars_ml.steps.drivers.logistic import LogisticFit
from polars_ml.steps.drivers.rows import Reader
from polars_ml.steps.drivers.summary import Summary

SMALL_BASE = 100
ROWS_PER_TERM = 5
HEAVY_LOSS = 0.2
HIGH_VIF = 10.0
MANY_TERMS = 5
CHANCE_SHARE = 0.1
_MOST_WARNINGS = 20


class Cautions:
    """Warnings, gathered so that one cause gives one warning however many segments share it."""

    def __init__(self) -> None:
        self._subjects: dict[str, list[str]] = {}

    def add(self, message: str, segment: str | None = None, detail: str = "") -> None:
        """Note a message, where it applies, and a figure that goes with that place."""
        subject = detail if segment is None else f"segment {segment!r}"
        if segment is not None and detail:
            subject += f" ({detail})"
        self._subjects.setdefault(message, []).extend([subject] if subject else [])

    def issue(self) -> None:
        """Warn, once for each message."""
        for message, subjects in list(self._subjects.items())[:_MOST_WARNINGS]:
            where = ", ".join(subjects[:12])
            if len(subjects) > 12:
                where += f" and {len(subjects) - 12:,} more"
            warn(f"{where}: {message}" if where else message)
        if (rest := len(self._subjects) - _MOST_WARNINGS) > 0:
            warn(f"{rest:,} more warnings about the drivers are not shown.")


def refuse_unusable(summary: Summary, reader: Reader, designs: Sequence[Design]) -> None:
    """Raise if the data as a whole allows no fit. One segment alone never stops the others."""
    moments = summary.moments
    needed = 2 + (len(designs[0].terms) if not reader.segments.columns else 0)
    if moments.n_rows < needed:
        gaps = _gaps(summary, reader)
        raise TooFewRowsError(
            f"key drivers need more rows than terms, so at least {needed:,}, but "
            f"{moments.n_rows:,} of {moments.n_seen:,} rows can be used",
            f"{gaps}; fill the gaps or name fewer drivers."
            if gaps
            else "use more rows, or name fewer drivers.",
        )
    if moments.complete.squares[-1] > 0:
        return
    value = moments.complete.mean[-1]
    if reader.target.at_least is None:
        raise InputError(
            f"target {reader.target.name!r} is constant: it is {value:g} in every usable row",
            "choose a target that varies, or check the filter that made the frame.",
        )
    raise InputError(
        f"target {reader.target.name!r} is constant under `at_least={reader.target.at_least}`: "
        f"{'every' if value else 'no'} usable row reaches it",
        "choose a threshold inside the target's range.",
    )


def require_two_outcomes(summary: Summary, data: Dataset, reader: Reader) -> None:
    """Refuse a target with more than two values."""
    low = summary.moments.low[-1]
    high = summary.moments.high[-1]
    target = reader.target.read(data.frame())
    if (between := (target > low) & (target < high)).any():
        raise InputError(
            f"`logistic=True` needs a target with two values, but {reader.target.name!r} "
            f"holds {low:g}, {target[between.argmax()]:g} and {high:g}",
            f"say which values count as a yes, as in `at_least={high:g}`.",
        )


def can_fit(design: Design, target: str, cautions: Cautions) -> bool:
    """Whether a segment allows a fit; if not, a warning says why."""
    if design.n_rows <= len(design.terms) + 1:
        detail = f"{design.n_rows:,} rows, {len(design.terms) + 1:,} terms"
        cautions.add("too small to fit, so its results are null.", design.segment, detail)
        return False
    if design.std[-1] == 0:
        cautions.add(f"target {target!r} is constant, so its results are null.", design.segment)
        return False
    return True


def can_resample(design: Design, units: Units | None, cautions: Cautions) -> bool:
    """Whether resamples can differ. Those of one respondent would claim perfect certainty."""
    if units is not None and units.total < 2:
        cautions.add("one respondent cannot be resampled, so intervals are null.", design.segment)
        return False
    return True


def check_keys(design: Design, repeating: Sequence[str], cautions: Cautions) -> None:
    """Warn of key columns which suggest that the resampled rows are not independent."""
    if repeating:
        cautions.add(
            f"key column {quoted(repeating)} repeats, but the bootstrap resamples single "
            "rows, so its intervals may be too narrow. If rows share a respondent, pass "
            f"`respondent={repeating[0]!r}`.",
            design.segment,
        )


def check_separation(fit: LogisticFit, target: str, cautions: Cautions) -> None:
    """Warn if some coefficient has no bound."""
    if fit.is_separated:
        cautions.add(
            f"the drivers separate some outcomes of {target!r} perfectly, so "
            "coefficients, `std_coef` and `johnson` mean little. `lmg` still holds.",
            fit.design.segment,
        )


def check_losses(
    summary: Summary, reader: Reader, designs: Sequence[Design], cautions: Cautions
) -> None:
    """Warn where missing answers cost many rows, overall or else in single segments."""
    parts: list[tuple[str | None, float, float]] = [
        (None, summary.moments.n_rows, summary.moments.n_weighted),
        *((d.segment, d.n_rows, n) for d, n in zip(designs, summary.n_weighted, strict=True)),
    ]
    for segment, used, offered in parts:
        if offered - used > HEAVY_LOSS * offered:
            cautions.add(
                "dropped for missing answers, and the rest may not be typical. In all, "
                f"{_gaps(summary, reader)}. Fill the gaps or leave those columns out.",
                segment,
                f"{offered - used:,.0f} of {offered:,.0f} rows, or {1 - used / offered:.0%}",
            )
            if segment is None:
                break


def _gaps(summary: Summary, reader: Reader) -> str:
    moments = summary.moments
    counts = moments.n_weighted - moments.by_column.count
    names = [*reader.features.names, reader.target.name]
    worst = [j for j in np.argsort(-counts, kind="stable")[:5] if counts[j]]
    return ", ".join(f"{names[j]!r} is missing in {counts[j]:,.0f}" for j in worst)


def check_base(design: Design, metrics: dict[str, float], cautions: Cautions) -> None:
    """Warn if the rows, the respondents or the rows' effective number under weights are few."""
    bases = {"n_rows": "rows", "n_respondents": "respondents", "n_effective": "effective rows"}
    for metric, unit in bases.items():
        least = max(SMALL_BASE, ROWS_PER_TERM * len(design.terms) if metric == "n_rows" else 0)
        if round(metrics.get(metric, least)) < least:
            cautions.add(
                "a small base, on which shares and ranks are unstable. `bootstrap=1000` shows "
                "how far they could move.",
                design.segment,
                f"{metrics[metric]:,.0f} {unit}",
            )
            return


def check_chance(fit: LinearFit, drivers: Sequence[str], cautions: Cautions) -> None:
    """Warn of drivers with so many terms that noise alone would earn them a large share."""
    design, r2 = fit.design, float(fit.regression.r2[0])
    widths = design.drivers.widths
    by_chance = widths * (1 - r2) / (design.n_rows - fit.n_coefs)
    if (flattered := (widths >= MANY_TERMS) & (by_chance > CHANCE_SHARE * r2)).any():
        cautions.add(
            f"driver {quoted(compress(drivers, flattered))} has so many levels or columns for "
            f"these rows that chance alone would give it over {CHANCE_SHARE:.0%} of R² on the "
            "linear methods. Merge its rare levels, or compare with the learned methods.",
            design.segment,
        )


def check_terms(fit: LinearFit, cautions: Cautions) -> None:
    """Warn of constant, collinear and nearly collinear drivers."""
    design, vif = fit.design, fit.regression.vif()[0]
    if (constant := design.columns.total(design.std[:-1]) == 0).any():
        names = quoted(compress(design.features, constant))
        cautions.add(f"driver {names} is constant, so it explains nothing.", design.segment)
    if (exact := np.isinf(vif)).any():
        cautions.add(
            f"drivers {quoted(compress(design.features, exact))} are exactly collinear. They "
            "share their importance, and their coefficients have no standard errors. Leave "
            "one out, or join them with `groups`.",
            design.segment,
        )
    # A category's GVIF grows with its number of terms, so it is judged per term.
    per_term = np.where(exact, 0, np.abs(vif) ** (1 / design.columns.widths))
    # Overlap within a group moves nothing in the rankings, so a group is judged as a whole.
    if (high := per_term > HIGH_VIF).any():
        owners = design.drivers.owners[design.columns.starts]
        high &= len(set(owners[high])) > 1 or design.is_numeric[owners[high][0]]
    if high.any():
        cautions.add(
            f"drivers {quoted(compress(design.features, high))} are highly collinear (VIF over "
            f"{HIGH_VIF:g}), so their coefficients, directions and `usefulness` are unstable. "
            "Report `lmg` or `johnson`, or join them with `groups`.",
            design.segment,
        )
