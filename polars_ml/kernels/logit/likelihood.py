"""The log-likelihood of a mixture of logits, with its exact first and second derivatives.

Parameters are a (classes, d + 1) array: each class's coefficients, then the logit of its share.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.threads import parallel_map, stop_if_cancelled

_TASK_VALUES = 1 << 19
_NEGLIGIBLE = 1e-15  # A posterior below this adds nothing to the derivatives.


@dataclass(frozen=True)
class Panel:
    """The alternatives that were not chosen, by occasion, and the occasions by person."""

    gaps: Matrix  # (rows, d): each alternative's features less those of the chosen one.
    occasions: Indices  # Where each occasion's rows start, and where the last one's end.
    persons: Indices  # The same for each person's occasions.

    @property
    def n_persons(self) -> int:
        """The number of independent units."""
        return len(self.persons) - 1

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Ranges of persons, each with a moderate number of rows."""
        marks = np.arange(0, len(self.gaps), max(1, _TASK_VALUES // self.gaps.shape[1]))
        cuts = np.unique([*np.searchsorted(self.occasions[self.persons], marks), self.n_persons])
        return list(zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True))

    @cached_property
    def longest(self) -> int:
        """The most rows that one person has."""
        return int(np.diff(self.occasions[self.persons]).max())

    def of_persons(self, kept: Indices) -> Self:
        """The panel of some of the persons."""
        occasions, persons = _ranges(self.persons, kept)
        rows, starts = _ranges(self.occasions, occasions)
        return type(self)(self.gaps[rows], starts, persons)


def _ranges(starts: Indices, kept: Indices) -> tuple[Indices, Indices]:
    """The members of the kept ranges, and where each range starts among them."""
    sizes = np.diff(starts)[kept]
    new = np.concatenate([[0], sizes.cumsum()])
    return np.arange(new[-1]) + np.repeat(starts[kept] - new[:-1], sizes), new


@dataclass(frozen=True)
class Point:
    """The likelihood at some parameters. Its negative Hessian is `complete` less `missing`."""

    parameters: Matrix
    loglik: float
    gradient: Matrix
    # (classes, d + 1, d + 1): the information if classes were known. The logits get n * share on
    # the diagonal alone, which pins down their common shift and changes no contrast. Only the
    # lower triangles are filled.
    complete: Matrix
    missing: Matrix  # The information lost by not knowing them, over all parameters.
    log_posterior: Matrix  # (persons, classes)

    @property
    def shares(self) -> Vector:
        """The classes' shares of persons."""
        return np.exp(_log_shares(self.parameters))

    def reordered(self, order: Indices) -> Self:
        """The same point with its classes in another order."""
        places = np.arange(self.parameters.size).reshape(self.parameters.shape)[order].ravel()
        return type(self)(
            self.parameters[order],
            self.loglik,
            self.gradient[order],
            self.complete[order],
            self.missing[np.ix_(places, places)],
            self.log_posterior[:, order],
        )


def block_diagonal(blocks: Matrix) -> Matrix:
    """The square matrix with these blocks (classes, width, width) on its diagonal."""
    n_classes, width, _ = blocks.shape
    whole, own = np.zeros((n_classes, width, n_classes, width)), np.arange(n_classes)
    whole[own, :, own, :] = blocks
    return whole.reshape(n_classes * width, -1)


def _log_shares(parameters: Matrix) -> Vector:
    logs: Vector = parameters[:, -1] - np.logaddexp.reduce(parameters[:, -1])
    return logs


def evaluate(panel: Panel, parameters: Matrix, tilt: Matrix | None = None) -> Point:
    """The likelihood and its derivatives. tilt (persons, classes) adds to the log priors."""
    (n_classes, width), log_shares = parameters.shape, _log_shares(parameters)
    logs = np.empty((panel.n_persons, n_classes))
    logs[:] = log_shares if tilt is None else log_shares + tilt

    def part(span: tuple[int, int]) -> tuple[float, Matrix, Matrix, Matrix]:
        stop_if_cancelled()
        gradient, complete = np.zeros(parameters.shape), np.zeros((n_classes, width, width))
        missing = np.zeros((parameters.size, parameters.size))
        loglik = _add_persons(
            panel.gaps, panel.occasions, panel.persons[span[0] : span[1] + 1], parameters,
            logs[span[0] : span[1]], np.empty((n_classes, panel.longest)),
            np.empty((n_classes + 2, width)), gradient, complete, missing,
        )  # fmt: skip
        return loglik, gradient, complete, missing

    parts = map(part, panel.spans) if len(panel.spans) == 1 else parallel_map(part, panel.spans)
    loglik, gradient, complete, missing = next(parts)
    for more in parts:
        loglik, gradient = loglik + more[0], gradient + more[1]
        complete, missing = complete + more[2], missing + more[3]
    complete[:, -1, -1] = panel.n_persons * np.exp(log_shares)
    gradient[:, -1] -= complete[:, -1, -1]
    return Point(
        parameters, loglik, gradient, complete, np.tril(missing) + np.tril(missing, -1).T, logs
    )


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def _add_persons(
    gaps: Matrix,
    occasions: Indices,
    persons: Indices,
    parameters: Matrix,
    logs: Matrix,
    chances: Matrix,
    scores: Matrix,
    gradient: Matrix,
    complete: Matrix,
    missing: Matrix,
) -> float:
    """Add these persons' derivatives, and turn logs (persons, classes) from prior to posterior.

    chances (classes, a person's rows) and scores (classes + 2, d + 1) are room to work in.
    """
    n_classes, width = parameters.shape
    loglik = 0.0
    for p in range(len(persons) - 1):
        own, log = occasions[persons[p] : persons[p + 1] + 1], logs[p]
        top, total = -np.inf, 0.0
        for c in range(n_classes):
            log[c] += _choose(gaps, own, parameters[c], chances[c])
            top = max(top, log[c])
        for c in range(n_classes):
            total += np.exp(log[c] - top)
        total = top + np.log(total)
        loglik += total
        for c in range(n_classes):
            log[c] -= total
        for c in range(n_classes):
            weight, score = np.exp(log[c]), scores[c]
            if not weight > _NEGLIGIBLE:
                continue
            _differentiate(gaps, own, chances[c], weight, score, scores[-1], complete[c])
            for f in range(width):
                gradient[c, f] += weight * score[f]
            for b in range(c + 1):
                # The posterior covariance of the indicators of classes c and b.
                other = np.exp(log[b])
                spread = weight * ((b == c) - other)
                if other > _NEGLIGIBLE and abs(spread) > _NEGLIGIBLE:
                    for f in range(width):
                        row = missing[c * width + f, b * width :]
                        for g in range(width):
                            row[g] += spread * score[f] * scores[b, g]
    return loglik


@kernel(_nrt=False, forceinline=True, fastmath={"reassoc", "contract"})
def _choose(gaps: Matrix, occasions: Indices, coefficients: Vector, chances: Vector) -> float:
    """Write the probabilities of one person's rows, and return the log of that of the choices."""
    log, product, first = 0.0, 1.0, occasions[0]
    for t in range(len(occasions) - 1):
        rows, own = gaps[occasions[t] : occasions[t + 1]], chances[occasions[t] - first :]
        top = 0.0
        for j in range(len(rows)):
            utility = 0.0
            for f in range(rows.shape[1]):
                utility += rows[j, f] * coefficients[f]
            own[j], top = utility, max(top, utility)
        shift = top if top > 200.0 else 0.0
        total = np.exp(-shift) if shift else 1.0
        for j in range(len(rows)):
            own[j] = np.exp(own[j] - shift)
            total += own[j]
        for j in range(len(rows)):
            own[j] *= 1.0 / total
        log, product = log - shift, product * total
        if product > 1e150:  # One logarithm serves many occasions.
            log, product = log - np.log(product), 1.0
    return float(log - np.log(product))


@kernel(_nrt=False, forceinline=True, fastmath={"reassoc", "contract"})
def _differentiate(
    gaps: Matrix,
    occasions: Indices,
    chances: Vector,
    weight: float,
    score: Vector,
    mean: Vector,
    information: Matrix,
) -> None:
    """Write one person's score in one class, and add to the information's lower triangle."""
    d, first = gaps.shape[1], occasions[0]
    for f in range(d + 1):
        score[f] = f == d
    for t in range(len(occasions) - 1):
        rows, own = gaps[occasions[t] : occasions[t + 1]], chances[occasions[t] - first :]
        for f in range(d):
            mean[f] = 0.0
        for j in range(len(rows)):
            for f in range(d):
                part = own[j] * rows[j, f]
                mean[f] += part
                for g in range(f + 1):
                    information[f, g] += weight * part * rows[j, g]
        for f in range(d):
            score[f] -= mean[f]
            for g in range(f + 1):
                information[f, g] -= weight * mean[f] * mean[g]
