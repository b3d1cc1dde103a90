"""How a model shows in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape

from polars_ml.core.step import Fitted
from polars_ml.errors import printable, quoted

_INLINE_CHARACTERS = 70
_LISTED_COLUMNS = 200
_CELL = 'style="text-align:left;vertical-align:top"'


def as_text(steps: Sequence[Fitted]) -> str:
    """Each step's call, columns, rows and headline figures."""
    lines = ["Model"]
    for place, fitted in enumerate(steps):
        columns = f"columns: {quoted(fitted.features.columns)}"
        details = [columns, _skipped(fitted, steps), _rows(fitted), fitted.step.headline(fitted)]
        lines += [f"  {place}: {_call(fitted)}", *(f"     {line}" for line in details if line)]
    return printable("\n".join(lines))


def as_html(steps: Sequence[Fitted], tables: Sequence[str], charts: Sequence[str]) -> str:
    """The same as a table, with the names of what there is to look at next."""
    head = "".join(f"<th {_CELL}>{name}</th>" for name in ("", "Step", "Result", "Rows", "Columns"))
    body = ""
    for place, fitted in enumerate(steps):
        cells = [
            str(place),
            f"<code>{escape(_call(fitted))}</code>",
            escape(fitted.step.headline(fitted)),
            f'<span style="white-space:nowrap">{_rows(fitted)}</span>',
            _columns(fitted.features.columns) + _small(_skipped(fitted, steps)),
        ]
        body += f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in cells)}</tr>"
    footer = "<br>".join(
        f"<code>{owner}</code>: {escape(', '.join(names))}"
        for owner, names in ((".tables", tables), (".plot", charts))
        if names
    )
    return (
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><small>{footer}</small>"
    )


def _call(fitted: Fitted) -> str:
    return fitted.step.describe(skip=("columns",))


def _skipped(fitted: Fitted, steps: Sequence[Fitted]) -> str:
    """The columns that a step's default choice passed over, unless the model uses them anyway."""
    used = {name for each in steps for name in each.step.roles().values()}
    for each in steps:
        if not each.step.intake.user_units:  # To be described is not to be used.
            used.update(each.features.columns)
    for earlier in steps[: steps.index(fitted)]:
        used.update(earlier.tables["skipped_columns"]["column_name"])
    names = [name for name in fitted.tables["skipped_columns"]["column_name"] if name not in used]
    return f"passed over: {quoted(names, 30)}" if names else ""


def _small(text: str) -> str:
    return text and f"<br><small>{escape(text)}</small>"


def _rows(fitted: Fitted) -> str:
    metrics = fitted.tables["model_metrics"]
    used, dropped = (metrics.filter(metric=name)["value"].sum() for name in ("n_rows", "n_dropped"))
    return f"{used:,.0f} rows used, {dropped:,.0f} dropped"


def _columns(names: Sequence[str]) -> str:
    listed = ", ".join(names[:_LISTED_COLUMNS]) + "…" * (len(names) > _LISTED_COLUMNS)
    if len(listed) <= _INLINE_CHARACTERS or len(names) == 1:
        return escape(listed)
    return f"<details><summary>{len(names):,} columns</summary>{escape(listed)}</details>"
