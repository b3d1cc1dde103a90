"""Functions of several terms. Each is missing where any of its terms is."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polars_ml.core.formula.graph import Rules
from polars_ml.core.formula.terms import Operand, Term, constant, real, when
from polars_ml.numerics.arrays import Matrix, Vector


class Centres(NamedTuple):
    """The points (k, d) that `nearest` chooses from, and the factors (d) of their gaps."""

    points: Matrix
    factor: Vector


def total(terms: Iterable[Operand]) -> Term:
    """The sum; 0 for no terms."""
    args = tuple(map(real, terms))
    return Term("add", args) if len(args) > 1 else args[0] if args else constant(0.0)


def dot(terms: Sequence[Term], weights: ArrayLike) -> Term:
    """The sum of each term times its weight. SQL is far faster with it than with `total`."""
    vector = np.asarray(weights, dtype=np.float64)
    if vector.shape != (len(terms),):
        raise ValueError(f"{len(terms)} terms need as many weights, got the shape {vector.shape}")
    if np.isnan(vector).any():
        return constant(None)
    return Term("dot", tuple(map(real, terms)), vector)


def least(terms: Iterable[Operand]) -> Term:
    """The smallest value."""
    return _extreme("least", terms)


def greatest(terms: Iterable[Operand]) -> Term:
    """The largest value."""
    return _extreme("greatest", terms)


def argmin(terms: Sequence[Term]) -> Term:
    """The place of the smallest value, from 0. A tie goes to the first."""
    return _place_of(least(terms), terms)


def argmax(terms: Sequence[Term]) -> Term:
    """The place of the largest value, from 0. A tie goes to the first."""
    return _place_of(greatest(terms), terms)


def sigmoid(log_odds: Term) -> Term:
    """The logistic function: from log-odds to a probability."""
    return 1 / (1 + (-log_odds).exp())


def softmax(scores: Sequence[Term]) -> list[Term]:
    """Probabilities in proportion to exp(score)."""
    top = greatest(scores)
    # The floor keeps the quotients from underflowing, which is an error in PostgreSQL.
    odds = [(score - top).clip(-690, 0).exp() for score in scores]
    whole = total(odds)
    return [each / whole for each in odds]


def nearest(
    terms: Sequence[Term], centres: ArrayLike, factor: ArrayLike | None = None
) -> tuple[Term, Term]:
    """The place of the nearest of the centres (k, d), from 0, and the Euclidean distance to it.

    Each gap is multiplied by its `factor` after the subtraction, so that an exact tie stays one.
    It goes to the first centre.
    """
    points = np.asarray(centres, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != len(terms):
        raise ValueError(f"{len(terms)} terms need centres (k, {len(terms)}), got {points.shape}")
    factors = np.ones(len(terms)) if factor is None else np.asarray(factor, dtype=np.float64)
    both = Term("nearest", tuple(map(real, terms)), Centres(points, factors))
    return Term("part", (both,), 0, "whole"), Term("part", (both,), 1)


def _extreme(op: str, terms: Iterable[Operand]) -> Term:
    args = tuple(map(real, terms))
    # Engines differ on whether `least` skips a null, so it never decides that.
    return when(~total(args).is_null(), Term(op, args)) if len(args) > 1 else args[0]


def _place_of(value: Term, terms: Sequence[Term]) -> Term:
    return Term("place", (value, *map(real, terms)), kind="whole")


def _spelled_dot(term: Term) -> Term:
    return total(x * weight for x, weight in zip(term.args, term.value.tolist(), strict=True))


def _spelled_nearest(term: Term) -> Term:
    factors = term.value.factor.tolist()
    squares = [
        total(
            (x - at if factor == 1 else (x - at) * factor) ** 2
            for x, at, factor in zip(term.args, point, factors, strict=True)
        )
        for point in term.value.points.tolist()
    ]
    smallest = Term("least", tuple(squares)) if len(squares) > 1 else squares[0]
    return Term("parts", (_place_of(smallest, squares), Term("sqrt", (smallest,))))


# The operations on whole rows in plain arithmetic, for an engine that has nothing faster.
SPELLED_OUT: Rules = {
    "dot": _spelled_dot,
    "nearest": _spelled_nearest,
    "part": lambda term: term.args[0].args[term.value],
}
