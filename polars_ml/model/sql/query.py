"""A scoring query, built as layers of working columns over the source."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from polars_ml.core.formula.graph import ordered
from polars_ml.core.formula.row import Input
from polars_ml.core.formula.terms import Term
from polars_ml.errors import LimitError
from polars_ml.model.sql.dialects import DUCKDB, Dialect
from polars_ml.model.sql.text import literals, refuse_same_names
from polars_ml.model.sql.writing import SOURCE, Layers, Writer

HOLE = "\0"  # Where the source goes. No name or text in a query holds this character.

_HINT = "score with `model.transform`, or fit on fewer columns, levels or clusters."


@dataclass(frozen=True)
class Query:
    """Leaves the source's columns alone until the last select, which names the results."""

    dialect: Dialect
    outputs: Mapping[str, Term]
    inputs: Sequence[str]  # The source's columns that the outputs read.
    dropped: Sequence[str]  # Those of them that leave the result.
    keep: Sequence[str] | None = None  # The source's columns to return, if not all.

    @cached_property
    def _rewritten(self) -> list[str]:
        return [name for name in self.inputs if name in self.outputs]

    @cached_property
    def _added(self) -> list[str]:
        return [name for name in self.outputs if name not in self._rewritten]

    def text(self) -> str:
        """The query, with `HOLE` for its source."""
        kept = [name for name in self.inputs if name not in self.dropped]
        returned = kept + self._added if self.keep is None else [*self.keep, *self.outputs]
        for names in (self.inputs, returned):
            refuse_same_names(names, "rename one of them, and fit again.")
        self._require_distinct_starts(returned)
        self._require_room(len(returned))
        writer = Writer(self.dialect)
        results = writer.lowered(list(self.outputs.values()))
        if self.dialect.layout == "correlated":
            sql = self._beside_source([self._of_the_row(writer, [each]) for each in results])
        elif self.dialect.layout == "lateral":
            values = [f"_pml_results._pml_result_{place}" for place in range(len(results))]
            sql = self._beside_source(values)
            sql += f"\ncross join lateral {self._of_the_row(writer, results)} as _pml_results"
        else:
            sql = self._nested(*writer.layers(results))
        if len(sql) > self.dialect.max_characters:
            raise LimitError(
                f"the query has {len(sql):,} characters, and {self.dialect.name} takes at most "
                f"{self.dialect.max_characters:,}",
                _HINT,
            )
        return sql

    def _require_distinct_starts(self, names: Sequence[str]) -> None:
        most = self.dialect.max_name_bytes
        seen: dict[str, str] = {}
        for name in names:
            start = name.encode()[:most].decode(errors="ignore")
            if (earlier := seen.setdefault(start, name)) != name:
                raise LimitError(
                    f"{earlier!r} and {name!r} would be two columns of one name, since "
                    f"{self.dialect.name} keeps only a name's first {most} bytes",
                    "give the column a shorter name, and fit again.",
                )

    def _require_room(self, columns: int) -> None:
        if columns > self.dialect.max_columns:
            raise LimitError(
                f"the query needs {columns:,} columns in one select, and {self.dialect.name} takes "
                f"at most {self.dialect.max_columns:,}",
                _HINT,
            )

    def _nested(self, layers: Layers, values: list[str]) -> str:
        """Subqueries, since a named CTE could hide the user's table of that name."""
        working = [name for layer in layers for name in layer]
        self._require_room(len(self.inputs) + len(working))
        query = f"{HOLE} as {SOURCE}"
        for depth, layer in enumerate(layers):
            query = f"(\n{_select(['*', *_named(layer)])}\nfrom {query}\n) as _pml_layer_{depth}"
            if depth == 0 and self.dialect is DUCKDB and self.keep is None:
                query = f"(select * from {query}\nwhere {self._guard()}\n)"
        quote = self.dialect.identifier
        spellings = self.dialect.spellings
        results = {quote(name): sql for name, sql in zip(self.outputs, values, strict=True)}
        if self.keep is not None:
            return f"{_select([*map(quote, self.keep), *_named(results)])}\nfrom {query}"
        in_place = self._rewritten if "in_place" in spellings else []
        gone = [*self.dropped, *(name for name in self._rewritten if name not in in_place)]
        star = f"* {spellings['except']} ({', '.join([*map(quote, gone), *working])})"
        if replaced := {quote(name): results.pop(quote(name)) for name in in_place}:
            star += f"\n    replace ({', '.join(_named(replaced))})"
        return f"{_select([star if working else '*', *_named(results)])}\nfrom {query}"

    def _beside_source(self, values: list[str]) -> str:
        """For an engine whose `*` leaves nothing out: it would repeat a rewritten column."""
        quote = self.dialect.identifier
        if self.keep is not None:
            passed = [f"{SOURCE}.{quote(name)}" for name in self.keep]
        else:
            passed = [] if self._rewritten else [f"{SOURCE}.*"]
        results = dict(zip(map(quote, self.outputs), values, strict=True))
        return f"{_select([*passed, *_named(results)])}\nfrom {HOLE} as {SOURCE}"

    def _of_the_row(self, writer: Writer, results: list[Term]) -> str:
        """A subquery of one row of the source. Each layer hands on only what is still needed."""
        layers, values = writer.layers(results)
        # An offset keeps the planner from copying a working column into each of its uses.
        fence = self.dialect.spellings["fence"]
        needed = _mentioned(values)
        selects = []
        for depth, layer in reversed(list(enumerate(layers))):
            carried = [name for earlier in layers[:depth] for name in earlier if name in needed]
            self._require_room(len(carried) + len(layer))
            selects.append(f"{_select(carried + _named(layer))}\nfrom _pml_layer_{depth}")
            needed |= _mentioned(layer.values())
        # Once each: PostgreSQL counts every mention of an outer column against its limit.
        read = {term.value.column for term in ordered(results) if isinstance(term.value, Input)}
        raw = [self.dialect.identifier(name) for name in self.inputs if name in read]
        selects.append(_select(_named({name: f"{SOURCE}.{name}" for name in raw}) or ["1"]))
        if layers:
            selects[-2] += f" as {SOURCE}"
        tables = (f"_pml_layer_{i} as (\n{sql} {fence})" for i, sql in enumerate(selects[::-1]))
        last = _select(_named({f"_pml_result_{i}": sql for i, sql in enumerate(values)}))
        return f"(with {', '.join(tables)}\n{last}\nfrom _pml_layer_{len(layers)})"

    def _guard(self) -> str:
        """A condition that fails on a column which SQL would take for an input or an output.

        DuckDB ignores case and renames a repeated column, both in silence. COLUMNS must match
        something, so the first working column always does: its message is NULL, and no error.
        """
        names = [*self.inputs, *self._added]
        lowered = literals(name.lower() for name in names)
        suspects = (
            f"columns(lambda c: c = '_pml_1' or list_contains({lowered}, lower(c))\n"
            f"        and not list_contains({literals(self.inputs)}, c))"
        )
        message = (
            "'the table has a column \"' || c || '\", which clashes with the model''s \"'\n"
            f"        || {literals(names)}[list_position({lowered}, lower(c))]\n"
            "        || '\". Rename it, or leave it out.'"
        )
        return (
            f"error(list_transform(\n    [alias({suspects})],\n    lambda c: {message})[1]) is null"
        )


def _named(columns: Mapping[str, str]) -> list[str]:
    return [f"{sql} as {name}" for name, sql in columns.items()]


def _select(items: Iterable[str]) -> str:
    return "select " + ",\n    ".join(items)


def _mentioned(expressions: Iterable[str]) -> set[str]:
    return {name for sql in expressions for name in re.findall(r"_pml_\d+", sql)}
