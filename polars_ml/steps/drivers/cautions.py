"""What a reader should know before trusting a table."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polars_ml.data.dataset import Dataset
from polars_ml.data.labels import as_labels
from polars_ml.errors import quoted, warn
from polars_ml.numerics.arrays import Matrix

if TYPE_CHECKING:
    from polars_ml.steps.drivers.design import Design
    from polars_ml.steps.drivers.linear import LinearFit
    from polars_ml.steps.drivers.report import Segment
    from polars_ml.steps.drivers.rows import Reader
    from polars_ml.steps.drivers.sampling import Samples
    from polars_ml.steps.drivers.summary import Summary

SMALL_BASE = 100
ROWS_PER_TERM = 5
FEW_ANSWERS = 30
FEW_EVENTS = 20
EVENTS_PER_TERM = 2
HIGH_VIF = 10.0
_LOSS_TO_GAPS = 0.1
_LOSS_WITHOUT_TARGET = 0.2
_LEAST_TOGETHER = 3
_SIGNAL_QUANTILE = 2.326  # One-sided, at 1%.
_LEARNED_SIGNAL = 0.05  # A held-out R².
_MOST_WARNINGS = 20


class Cautions:
    """Warnings, gathered so that one cause gives one warning however many segments share it."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, message: str, segment: str | None = None, detail: str = "") -> None:
        """Note a message, where it applies, and a figure that goes with that place."""
        subject = detail if segment is None else f"segment {segment!r}"
        if segment is not None and detail:
            subject += f" ({detail})"
        self._subjects.setdefault(message, {}).update({subject: None} if subject else {})

    def issue(self) -> None:
        """Warn, once for each message."""
        for message, subjects in list(self._subjects.items())[:_MOST_WARNINGS]:
            where = ", ".join(list(subjects)[:12])
            if len(subjects) > 12:
                where += f" and {len(subjects) - 12:,} more"
            warn(f"{where}: {message}" if where else message)
        if (rest := len(self._subjects) - _MOST_WARNINGS) > 0:
            warn(f"{rest:,} more warnings about the drivers are not shown.")


def can_fit(design: "Design", target: str, notes: Cautions) -> bool:
    """Whether a segment allows a fit; if not, a warning says why."""
    if design.n_rows <= len(design.terms) + 1:
        detail = f"{design.n_rows:,} rows, {len(design.terms) + 1:,} terms"
        notes.add("too small to fit, so its results are null.", design.segment, detail)
        return False
    if design.std[-1] == 0:
        notes.add(f"target {target!r} is constant, so its results are null.", design.segment)
        return False
    return True


def never_together(design: "Design", counts: Matrix, notes: Cautions) -> tuple[str, str] | None:
    """Two terms that rule out a fit, by the rows that have each pair. Few rows get a warning."""
    counts = np.where(np.outer(design.is_incomplete, design.is_incomplete), counts, np.inf)
    own = counts.diagonal()
    fewest = own.argmin() * (len(own) + 1) if own.min() == counts.min() else counts.argmin()
    first, second = (design.terms[int(place)] for place in divmod(fewest, len(own)))
    count = counts.flat[fewest]
    if count < _LEAST_TOGETHER and first != second:
        notes.add(
            f"drivers {first!r} and {second!r} are never answered together, so its results are "
            "null. Leave one of them out.",
            design.segment,
        )
        return first, second
    if count < FEW_ANSWERS and design.n_rows >= SMALL_BASE:
        notes.add(
            f"few rows answer {' and '.join(map(repr, dict.fromkeys([first, second])))}, so all "
            "shares are unstable. Intervals from `bootstrap` show how far they could move.",
            design.segment,
            f"{count:.0f} rows",
        )
    return None


def check_keys(
    samples: "Samples", designs: Mapping[int, "Design"], keys: Sequence[str], notes: Cautions
) -> None:
    """Warn of key columns which suggest that the rows are not independent."""
    for number, design in designs.items() if keys else ():
        rows = samples.by_segment.get(number, np.empty(0, dtype=np.int64))
        own = (as_labels(samples.frame.get_column(name)).gather(rows).drop_nulls() for name in keys)
        if repeating := list(compress(keys, (1 < key.n_unique() < len(key) for key in own))):
            notes.add(
                f"key column {quoted(repeating)} repeats, but rows are taken as independent, so "
                "standard errors and intervals may be too small. If rows share a respondent, "
                f"pass `respondent={repeating[0]!r}`.",
                design.segment,
            )


def check_losses(data: Dataset, reader: "Reader", summary: "Summary", notes: Cautions) -> None:
    """Warn where missing answers cost many rows, overall or else in single segments."""
    used = np.append(summary.n_rows.sum(), summary.n_rows)
    offered = np.append(summary.moments.n_weighted, summary.n_weighted)
    limit = _LOSS_WITHOUT_TARGET if reader.is_partial else _LOSS_TO_GAPS
    heavy = np.flatnonzero(offered - used > limit * offered)
    if not len(heavy):
        return
    message = (
        "dropped for missing answers, and the rest may not be typical. In all, "
        f"{describe_gaps(data, reader, summary)}."
    )
    if not reader.is_partial:
        message += ' `missing="partial"` keeps every row that has the target and any answer.'
    for place in heavy[:1] if heavy[0] == 0 else heavy:
        lost = offered[place] - used[place]
        notes.add(
            message,
            reader.segments.label(place - 1) if place else None,
            f"{lost:,} of {offered[place]:,} rows, or {lost / offered[place]:.0%}",
        )


def describe_gaps(data: Dataset, reader: "Reader", summary: "Summary") -> str:
    """The columns that cost the most rows."""
    moments = summary.moments
    names = [*reader.features.names, reader.target.name]
    counts = dict(zip(names, moments.n_weighted - moments.by_column.count, strict=True))
    if reader.required:  # A row without a label is read as one without the target, so count again.
        labelled = [*reader.required, reader.target.name]

        def count_nulls(frame: pl.DataFrame, _: int) -> list[int]:
            return [as_labels(frame.get_column(name)).null_count() for name in labelled]

        nulls: list[list[int]] = data.reduce_frames(count_nulls, lambda own: [own], list.__add__)
        counts |= zip(labelled, map(sum, zip(*nulls, strict=True)), strict=True)
    worst = sorted(counts, key=lambda name: -counts[name])[:5]
    return ", ".join(
        f"{name!r} is missing in {counts[name]:,.0f}" for name in worst if counts[name]
    )


def check_base(design: "Design", metrics: Mapping[str, float], notes: Cautions) -> None:
    """Warn if the rows, the respondents or the rows' effective number under weights are few."""
    bases = {
        "rows": (design.n_rows, max(SMALL_BASE, ROWS_PER_TERM * len(design.terms))),
        "respondents": (metrics.get("n_respondents", SMALL_BASE), SMALL_BASE),
        "effective rows": (design.n_effective, SMALL_BASE),
    }
    for unit, (size, least) in bases.items():
        if round(size) < least:
            notes.add(
                "a small base, on which shares and ranks are unstable. Intervals from `bootstrap` "
                "show how far they could move.",
                design.segment,
                f"{size:,.0f} {unit}",
            )
            return


def check_events(design: "Design", summary: "Summary", target: str, notes: Cautions) -> None:
    """Warn if the target has two values, and one of them is rare."""
    low = summary.moments.low[-1]
    span = summary.moments.high[-1] - low
    rate = (design.mean[-1] - low) / span
    # Only a variable that keeps to its two extremes has this much variance.
    variance = (design.std[-1] / span) ** 2 * (1 - 1 / design.n_rows)
    is_binary = variance >= rate * (1 - rate) * (1 - 1e-6)
    events = min(rate, 1 - rate) * design.n_rows
    least = max(FEW_EVENTS, EVENTS_PER_TERM * len(design.terms))
    if is_binary and round(events) < least and design.n_rows >= SMALL_BASE:
        notes.add(
            f"too few events: the rarer outcome of {target!r} is all that the shares rest on, so "
            "they are unstable, and standard errors are too small.",
            design.segment,
            f"{events:,.0f} events in {design.n_rows:,} rows",
        )


def beats_chance(fit: "LinearFit") -> bool:
    """Whether the drivers together clearly add to the R² of least squares."""
    design = fit.design
    p = max(int(np.count_nonzero(design.std[: len(design.drivers.owners)])), 1)
    n = design.n_effective * design.answered[design.is_asked].sum()
    n /= design.n_rows * max(design.is_asked.sum(), 1)
    left = (1 - fit.regression.r2[0]) / max(design.controlled(design.corr[None])[0, -1, -1], 1e-300)
    # Bartlett's chi-square, which Wilson and Hilferty's cube root makes normal.
    statistic = -max(n - 1 - len(design.terms) + p / 2, 1) * np.log(np.clip(left, 1e-300, 1))
    variance = 2 / (9 * p)
    return bool(np.cbrt(statistic / p) - 1 + variance > _SIGNAL_QUANTILE * variance**0.5)


def check_signal(segments: Sequence["Segment"], target: str, notes: Cautions) -> None:
    """Warn where neither the regression nor a learned model finds more than chance would."""
    for each in segments:
        held_out = (r2 for name, r2 in each.metrics.items() if name.startswith("holdout_r2"))
        if not (each.is_clear or any(r2 > _LEARNED_SIGNAL for r2 in held_out)):
            notes.add(
                f"the drivers explain little more of {target!r} than chance would (p > 0.01), so "
                "their shares and ranks may be noise.",
                each.design.segment,
                f"an R² of {each.metrics['r2']:.3f}",
            )


def check_terms(fit: "LinearFit", notes: Cautions) -> None:
    """Warn of drivers that are unasked, constant, collinear or nearly collinear."""
    design = fit.design
    vif = fit.regression.vif()[0]
    is_asked = design.columns.total(design.is_asked) > 0
    # That a segment was never asked a question is routine, and its nulls speak for themselves.
    # Either no row answers a number, or every row is in a category's null level.
    is_routed = design.columns.total(design.answered % design.n_rows) == 0
    is_routed &= design.segment is not None
    if (unasked := ~is_asked & ~is_routed).any():
        names = quoted(compress(design.features, unasked))
        notes.add(f"driver {names} has too few answers, so its results are null.", design.segment)
    if (constant := is_asked & (design.columns.total(design.std[:-1]) == 0)).any():
        names = quoted(compress(design.features, constant))
        notes.add(f"driver {names} is constant, so it explains nothing.", design.segment)
    if (exact := np.isinf(vif)).any():
        notes.add(
            f"drivers {quoted(compress(design.features, exact))} are exactly collinear. They "
            "share their importance, and their coefficients have no standard errors. Leave "
            "one out, or join them with `groups`.",
            design.segment,
        )
    # A category's GVIF grows with its number of terms, so it is judged per term.
    per_term = np.where(exact, 0, np.abs(vif) ** (1 / design.columns.widths))
    # Overlap within a group, or among the controls, moves nothing in the rankings.
    owners = design.column_owners
    high = (per_term > HIGH_VIF) & (owners < design.n_drivers)
    if high.any() and (len(set(owners[high])) > 1 or design.is_numeric[owners[high][0]]):
        notes.add(
            f"drivers {quoted(compress(design.features, high))} are highly collinear (VIF over "
            f"{HIGH_VIF:g}), so their coefficients, directions and `usefulness` are unstable. "
            "Report `lmg` or `johnson`, or join them with `groups`.",
            design.segment,
        )
