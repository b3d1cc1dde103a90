"""A scoring query, built as layers of working columns over the source."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from polars_ml.model.sql.text import identifier, literal, literals, refuse_same_names


class Query:
    """Leaves the source's columns alone until the last select, which names the results.

    The layers are subqueries, since a named CTE could hide the user's table of that name.
    """

    def __init__(self, source: str, inputs: Mapping[str, int | None]) -> None:
        """`inputs` are the columns to read, with the width of those that are arrays."""
        self._source, self._inputs = source, list(inputs)
        self._layers: list[dict[str, str]] = []
        self._numbers = count(1)
        self._consumed: set[str] = set()
        self._outputs: dict[str, str] = {}
        self._rewritten: set[str] = set()
        read = self.compute(_finite(name, width) for name, width in inputs.items())
        self._values = dict(zip(inputs, read, strict=True))

    def value(self, column: str) -> str:
        """The working column that holds a column of the frame, as the steps so far left it."""
        return self._values[column]

    def compute(self, expressions: Iterable[str]) -> list[str]:
        """Add a layer of working columns, and return their names."""
        layer = {f"_pml_{next(self._numbers)}": expression for expression in expressions}
        self._layers.append(layer)
        return list(layer)

    def write(self, outputs: Mapping[str, str], consumed: Sequence[str]) -> None:
        """End a step: its outputs join the frame, and the columns that it consumes leave."""
        for name in consumed:
            if name in outputs and name in self._inputs and name not in self._consumed:
                self._rewritten.add(name)
            elif name not in outputs:
                self._rewritten.discard(name)
                self._outputs.pop(name, None)
        self._consumed.update(name for name in consumed if name in self._inputs)
        written = dict(zip(outputs, self.compute(outputs.values()), strict=True))
        self._values.update(written)
        self._outputs.update(written)

    def text(self) -> str:
        """The query."""
        added = [name for name in self._outputs if name not in self._rewritten]
        kept = [n for n in self._inputs if n in self._rewritten or n not in self._consumed]
        for names in (self._inputs, kept + added):
            refuse_same_names(names, "rename one of them, and fit again.")
        query = self._source
        for depth, layer in enumerate(self._layers):
            items = "".join(f",\n    {sql} as {name}" for name, sql in layer.items())
            guard = f"\nwhere {self._guard(added)}" if depth == 1 else ""
            query = f"(\nselect *{items}\nfrom {query}{guard}\n)"
        results = "".join(f",\n    {self._outputs[name]} as {identifier(name)}" for name in added)
        return f"select {self._passed_through()}{results}\nfrom {query}"

    def _passed_through(self) -> str:
        """The source's columns that are still in the frame, in their places."""
        gone = [identifier(n) for n in self._inputs if n in self._consumed - self._rewritten]
        working = [name for layer in self._layers for name in layer]
        star = f"* exclude ({', '.join(gone + working)})"
        replaced = [
            f"{column} as {identifier(name)}"
            for name, column in self._outputs.items()
            if name in self._rewritten
        ]
        return f"{star}\n    replace ({', '.join(replaced)})" if replaced else star

    def _guard(self, added: list[str]) -> str:
        """A condition that fails on a column which SQL would take for an input or an output.

        DuckDB ignores case and renames a repeated column, both in silence. COLUMNS must match
        something, so the first working column always does: its message is NULL, and no error.
        """
        names = self._inputs + added
        lowered = literals(name.lower() for name in names)
        suspects = (
            f"columns(lambda c: c = '_pml_1' or list_contains({lowered}, lower(c))\n"
            f"        and not list_contains({literals(self._inputs)}, c))"
        )
        message = (
            "'the table has a column \"' || c || '\", which clashes with the model''s \"'\n"
            f"        || {literals(names)}[list_position({lowered}, lower(c))]\n"
            "        || '\". Rename it, or leave it out.'"
        )
        return (
            f"error(list_transform(\n    [alias({suspects})],\n    lambda c: {message})[1]) is null"
        )


def _finite(name: str, width: int | None) -> str:
    """A column as DOUBLE, with NULL for NaN. Infinity is an error."""
    refusal = f"error({literal(f'column {name!r} holds infinity')})"

    def checked(x: str) -> str:
        return f"case when isfinite({x}) then {x} when isinf({x}) then {refusal} end"

    if width is None:
        return checked(f"{identifier(name)}::double")
    return f"list_transform({identifier(name)}::double[{width}], lambda x: {checked('x')})"
