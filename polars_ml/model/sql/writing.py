"""A formula's terms as SQL expressions."""

from collections.abc import Sequence

from polars_ml.core.formula.functions import Centres
from polars_ml.core.formula.graph import Rules, layered, ordered, rewritten
from polars_ml.core.formula.row import Input
from polars_ml.core.formula.terms import PADDING, Term, constant, first_of, is_null, when
from polars_ml.errors import LimitError
from polars_ml.model.sql.centres import table_rules
from polars_ml.model.sql.dialects import DUCKDB, Dialect
from polars_ml.model.sql.lists import NAN, list_rules
from polars_ml.model.sql.snippets import in_runs, snippet

SOURCE = "_pml_source"
MAX_PRODUCTS = 200_000

Layers = list[dict[str, str]]

_INPUTS = ("number", "text", "absent")
_INFIX = {
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "at_most": "<=",
    "equal": "=",
    "or": "or",
}
_CASTS = {"real": "as_real", "text": "as_text", "whole": "as_whole"}


class Writer:
    """Writes terms in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def lowered(self, results: Sequence[Term]) -> list[Term]:
        """The same results, in the operations that `layers` can write."""
        whole_rows = list_rules() if self._dialect is DUCKDB else table_rules(self._dialect)
        if self._dialect is not DUCKDB and (count := _products(results)) > MAX_PRODUCTS:
            raise LimitError(
                f"the model takes {count:,} multiplications a row, and a query in "
                f"{self._dialect.name} spells out at most {MAX_PRODUCTS:,}",
                "score with `model.transform` or in DuckDB, or fit on fewer features.",
            )
        rules: Rules = {
            "clip": _clip,
            "parse": self._as_snippet,
            "label": self._as_snippet,
            "lookup": self._lookup,
            "check": self._check,
        }
        return rewritten(rewritten(results, whole_rows), rules)

    def layers(self, results: Sequence[Term]) -> tuple[Layers, list[str]]:
        """The working columns that lowered results need, and the results' own SQL."""
        return layered(results, self._write, str, named=(*_INPUTS, "raw_list", "named_snippet"))

    def _write(self, term: Term, args: list[str]) -> str:
        op = term.op
        if op in _INFIX:
            return f"({args[0]} {_INFIX[op]} {args[1]})"
        if op in _INPUTS:
            return self._input(op, term.value)
        match op:
            case "constant":
                return self._constant(term.value, term.kind)
            case "snippet" | "named_snippet":
                return str(term.value.format(*args))
            case "raw_list":
                columns = (f"{SOURCE}.{self._dialect.identifier(name)}" for name in term.value)
                return f"[{', '.join(f'coalesce({x}::double, {NAN})' for x in columns)}]"
            case "add" | "and":
                between = " + " if op == "add" else " and "
                return in_runs(args, lambda run: f"({between.join(run)})")
            case "least" | "greatest":
                name = self._dialect.spellings.get(op, op)
                return in_runs(args, lambda run: f"{name}({', '.join(run)})")
            case "not":
                return f"(not {args[0]})"
            case "is_null":
                return f"({args[0]} is null)"
            case "case":
                return _case(
                    "", args[:-1:2], args[1::2], None if is_null(term.args[-1]) else args[-1]
                )
            case "place":
                return _case(f" {args[0]}", args[1:], list(map(str, range(len(args) - 1))))
            case "lookup":
                pairs, default = term.value
                keys = [self._constant(key, term.args[0].kind) for key in pairs]
                values = [self._constant(x, term.kind) for x in (*pairs.values(), default)]
                return _case(f" {args[0]}", keys, values[:-1], values[-1])
            case "fold":
                return self._spell("fold", args[0], self._dialect.string(PADDING))
            case "array":
                array = self._spell("array", ", ".join(args[1:]), term.value or "")
                return f"case when not {args[0]} then {array} end"
        return self._spell(op, *args)

    def _spell(self, key: str, *args: object) -> str:
        return self._dialect.template(key).format(*args)

    def _constant(self, value: object, kind: str) -> str:
        if value is None:
            return self._spell(_CASTS[kind], "null") if kind in _CASTS else "null"
        if isinstance(value, float):
            return self._dialect.number(value)
        return self._dialect.string(value) if isinstance(value, str) else f"({value})".lower()

    def _input(self, op: str, what: Input) -> str:
        """A raw column: a number is a double, with NULL for NaN, and infinity is an error."""
        column = f"{SOURCE}.{self._dialect.identifier(what.column)}"
        if op == "absent":
            return f"({column} is null)"
        if op == "text":
            return self._spell("label", column)
        raw = column
        if what.element is not None:
            raw = self._spell("element", column, what.element, what.element + 1)
        reading = {"number": "as_real", "flag": "flag_as_real", "duration": "days"}[what.form]
        number = self._spell(reading, raw)
        sql = self._spell("finite", number, self._fail(what.column, "holds infinity: ", number))
        if "is_number" in self._dialect.spellings:
            refusal = self._fail(what.column, "holds text: ", raw)
            sql = f"case when not {self._spell('is_number', raw)} then {refusal} else {sql} end"
        if what.element == 0:
            length = self._spell("length", column)
            refusal = self._fail(what.column, f"needs {what.width} elements, but has ", length)
            sql = f"case when {length} <> {what.width} then {refusal} else {sql} end"
        return sql

    def _fail(self, column: str, trouble: str, value: str) -> str:
        """The message holds the row's value, which also keeps a planner from raising it early."""
        message = self._dialect.string(f"column {column!r} {trouble}")
        return self._spell("fail", f"{message} || {self._spell('as_text', value)}")

    def _as_snippet(self, term: Term) -> Term:
        """For a template that may mention its argument more than once."""
        return snippet(self._dialect.template(term.op), *term.args, kind=term.kind)

    def _check(self, term: Term) -> Term:
        value, offender = term.args
        message = snippet("{0} || {1}", constant(f"{term.value[0]} "), offender)
        failure = snippet(self._dialect.template("fail"), message)
        if term.kind in _CASTS and term.kind != "real":
            failure = snippet(self._dialect.template(_CASTS[term.kind]), failure, kind=term.kind)
        elif term.kind == "flag":
            failure = failure.is_null()
        return when(offender.is_null(), value, failure)

    def _lookup(self, term: Term) -> Term:
        """Match the keys in an engine that lowers only ASCII letters, or has no Booleans."""
        [subject] = term.args
        pairs, default = term.value
        if subject.op == "fold" and self._dialect.folds_ascii_only:
            for letter in sorted({letter for key in pairs for letter in key if letter > "\x7f"}):
                if len(capital := letter.upper()) == 1 and capital != letter:
                    args = (subject, constant(capital), constant(letter))
                    subject = Term("replace", args, kind="text")
        if self._dialect.name == "sqlite" and pairs.keys() <= {"false", "true"}:
            pairs = pairs | {str(int(key == "true")): value for key, value in pairs.items()}
        return Term("lookup", (subject,), (pairs, default), term.kind)


def _products(results: Sequence[Term]) -> int:
    weights = (term.value for term in ordered(results) if term.op in ("dot", "nearest"))
    return sum(each.points.size if isinstance(each, Centres) else each.size for each in weights)


def _clip(term: Term) -> Term:
    x, low, high = term.args
    return first_of([(x < low, low), (x > high, high)], x)


def _case(
    subject: str, tests: Sequence[str], values: Sequence[str], otherwise: str | None = None
) -> str:
    branches = "".join(f" when {test} then {x}" for test, x in zip(tests, values, strict=True))
    return f"case{subject}{branches}{f' else {otherwise}' if otherwise else ''} end"
