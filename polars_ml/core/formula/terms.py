"""Terms: the values of one row, and the operators on them."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["real", "whole", "flag", "text"]
Operand: TypeAlias = "Term | float | str | None"

PADDING = " \t\n\r\xa0"
_MAX_EXPONENT = 708.0  # Beyond this, exp leaves the normal floats, and PostgreSQL raises.


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Term:
    """A number, a condition or a text that is computed from one row.

    Combine terms with `+ - * / **`, `< <= > >=` and `& | ~`. Arithmetic is in float64. A missing
    operand gives a missing result, and so does an operation that has no answer, such as a
    division by 0. A term that is used twice is computed once.
    """

    op: str
    args: tuple["Term", ...] = ()
    value: Any = None  # What the operation needs besides terms: a constant, a name, weights.
    kind: Kind = "real"

    __array_ufunc__ = None  # So that `np.float64(2) * term` comes to `__rmul__`.

    def __add__(self, other: Operand) -> "Term":
        # A long sum stays flat, since SQL engines limit the depth of an expression.
        return Term("add", (*(self.args if self.op == "add" else (real(self),)), real(other)))

    def __radd__(self, other: Operand) -> "Term":
        return real(other) + self

    def __sub__(self, other: Operand) -> "Term":
        return Term("subtract", (real(self), real(other)))

    def __rsub__(self, other: Operand) -> "Term":
        return real(other) - self

    def __mul__(self, other: Operand) -> "Term":
        return Term("multiply", (real(self), real(other)))

    def __rmul__(self, other: Operand) -> "Term":
        return real(other) * self

    def __truediv__(self, other: Operand) -> "Term":
        divisor = real(other)
        if divisor.op != "constant" or not divisor.value:
            divisor = when(~divisor.eq(0), divisor)
        return Term("divide", (real(self), divisor))

    def __rtruediv__(self, other: Operand) -> "Term":
        return real(other) / self

    def __pow__(self, power: int) -> "Term":
        if power != int(power) or power < 1:
            raise TypeError("a term's power is a whole number from 1; use `sqrt`, `exp` or `log`")
        if power == 1:
            return real(self)
        square = Term("square", (self ** (power // 2),))
        return square * self if power % 2 else square

    def __neg__(self) -> "Term":
        return 0.0 - self

    def __abs__(self) -> "Term":
        return Term("abs", (real(self),))

    def __lt__(self, other: Operand) -> "Term":
        return Term("less", (real(self), real(other)), kind="flag")

    def __le__(self, other: Operand) -> "Term":
        return Term("at_most", (real(self), real(other)), kind="flag")

    def __gt__(self, other: Operand) -> "Term":
        return real(other) < self

    def __ge__(self, other: Operand) -> "Term":
        return real(other) <= self

    def __and__(self, other: "Term") -> "Term":
        return Term("and", (*(self.args if self.op == "and" else (self,)), other), kind="flag")

    def __or__(self, other: "Term") -> "Term":
        return Term("or", (self, other), kind="flag")

    def __invert__(self) -> "Term":
        return Term("not", (self,), kind="flag")

    def __bool__(self) -> bool:
        raise TypeError("a term has no value yet: use `when`, `&` and `|`, not `if`, `and`, `or`")

    def __repr__(self) -> str:
        return f"<{self.kind} term: {self.op}>"

    def eq(self, other: Operand) -> "Term":
        """Whether the two are equal. `==` compares the Python objects."""
        return Term("equal", _alike(self, other), kind="flag")

    def is_null(self) -> "Term":
        """Whether the value is missing."""
        return Term("is_null", (self,), kind="flag")

    def fill_null(self, other: Operand) -> "Term":
        """This value, or the other where this one is missing."""
        args = _alike(self, other)
        return Term("coalesce", args, kind=args[0].kind)

    def clip(self, low: Operand, high: Operand) -> "Term":
        """The nearest value from `low` to `high`. A missing limit is no limit."""
        return Term("clip", (real(self), real(low), real(high)))

    def sign(self) -> "Term":
        """-1, 0 or 1."""
        return Term("sign", (real(self),))

    def sqrt(self) -> "Term":
        """The square root; missing below 0."""
        return Term("sqrt", (when(self >= 0, real(self)),))

    def log(self) -> "Term":
        """The natural logarithm; missing at 0 and below."""
        return Term("log", (when(self > 0, real(self)),))

    def log1p(self) -> "Term":
        """ln(1 + x), accurate for a small x too; missing at -1 and below."""
        # SQL has no log1p, and Polars' is slow. The quotient undoes the rounding of 1 + x
        # (Goldberg 1991, theorem 4).
        rounded = 1 + self
        return when(rounded.eq(1), self, rounded.log() * (self / (rounded - 1)))

    def exp(self) -> "Term":
        """The exponential, of a value that is first limited to ±708."""
        return Term("exp", (self.clip(-_MAX_EXPONENT, _MAX_EXPONENT),))

    def folded(self) -> "Term":
        """The text in lower case and without padding, as `fold` makes it."""
        return Term("fold", (text(self),), kind="text")

    def parsed(self) -> "Term":
        """The finite number that the text spells; missing if it spells none."""
        number = Term("parse", (text(self),))
        return when(abs(number) <= sys.float_info.max, number)

    def lookup(self, mapping: Mapping[Any, Operand], default: Operand = None) -> "Term":
        """The mapping's entry for this text or number, or else `default`.

        A missing value takes the entry of the key None, and stays missing if there is none.
        """
        keys = [key for key in mapping if key is not None]
        *values, other, gap = _alike(*(mapping[key] for key in keys), default, mapping.get(None))
        if not keys or any(term.op != "constant" for term in (*values, other)):
            branches = [(self.eq(key), value) for key, value in zip(keys, values, strict=True)]
            return first_of([(self.is_null(), gap), *branches], other)
        subject, *known = _alike(self, *keys)
        pairs = {key.value: value.value for key, value in zip(known, values, strict=True)}
        found = Term("lookup", (subject,), (pairs, other.value), other.kind)
        if gap.op == "constant" and gap.value == other.value:
            return found
        return when(self.is_null(), gap, found)

    def unless(self, offender: "Term", message: str, hint: str | None = None) -> "Term":
        """This value, but an error if any row has an `offender`, which is shown after `message`."""
        return Term("check", (self, text(offender)), (message, hint), self.kind)


def constant(value: Operand) -> Term:
    """The same value in every row. None and NaN are missing. Operators wrap plain values so."""
    if isinstance(value, Term):
        return value
    plain = value.item() if isinstance(value, np.generic) else value
    if plain is None or (isinstance(plain, float) and math.isnan(plain)):
        return Term("constant")
    kinds: dict[type, Kind] = {bool: "flag", int: "whole", float: "real", str: "text"}
    if type(plain) not in kinds or (isinstance(plain, float) and math.isinf(plain)):
        raise TypeError(f"a formula takes terms, finite numbers and text, got {value!r}")
    return Term("constant", value=plain, kind=kinds[type(plain)])


def real(value: Operand) -> Term:
    """A number or a condition, as a float."""
    term = constant(value)
    if term.kind == "real":
        return term
    if term.kind == "text":
        raise TypeError("text is not a number: use `lookup` or `eq`")
    if term.op == "constant":
        return Term("constant", value=None if term.value is None else float(term.value))
    return Term("flag_as_real" if term.kind == "flag" else "as_real", (term,))


def text(term: Term) -> Term:
    """Any value as text. The code 3 is the same label as an integer and as a float."""
    if term.kind == "text":
        return term
    return Term("label" if term.kind == "real" else "as_text", (term,), kind="text")


def fold(label: str) -> str:
    """A label in lower case and without padding."""
    return label.strip(PADDING).lower()


def when(condition: Term, then: Operand, otherwise: Operand = None) -> Term:
    """`then` where the condition holds, and `otherwise` where it fails or is missing."""
    return first_of([(condition, then)], otherwise)


def first_of(branches: list[tuple[Term, Any]], otherwise: Operand = None) -> Term:
    """The value of the first condition that holds."""
    if not all(isinstance(test, Term) and test.kind == "flag" for test, _ in branches):
        raise TypeError("a condition is a term such as `x > 0` or `x.eq(1)`")
    *values, last = _alike(*(value for _, value in branches), otherwise)
    args = [term for (test, _), x in zip(branches, values, strict=True) for term in (test, x)]
    return Term("case", (*args, last), kind=last.kind)


def is_null(term: Term) -> bool:
    """Whether a term is the missing constant."""
    return term.op == "constant" and term.value is None


def _alike(*operands: Operand) -> tuple[Term, ...]:
    """The operands as terms of one kind."""
    terms = [constant(operand) for operand in operands]
    kinds = {term.kind for term in terms if not is_null(term)}
    if len(kinds) != 1:
        return tuple(map(real, terms))
    null = Term("constant", kind=kinds.pop())
    return tuple(null if is_null(term) else term for term in terms)
