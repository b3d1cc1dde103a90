"""The Altair charts that plots return, with their style and colours."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import altair as alt
from altair.utils import update_nested

from polars_ml.plots.text import wrapped

INK, MUTED, FAINT = "#222222", "#666666", "#b8b8b8"
# Okabe and Ito's colours, then Paul Tol's. Both sets are made for colour-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#ddcc77", "#882255", "#999933", "#444444", "#aa4499"),
)
BLUE, RED = PALETTE[0], PALETTE[5]
# No twelve colours are distinct to everyone, so each run of six also has its own shape.
_SHAPES = ("circle", "triangle-up", "square", "diamond", "cross")
MOST_IN_LEGEND = 24
LABEL_SIZE = 12

_STYLE = {
    "font": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "view": {"stroke": None},
    "title": {
        "anchor": "start",
        "color": INK,
        "fontSize": 16,
        "offset": 12,
        "subtitleColor": MUTED,
        "subtitleFontSize": 12,
        "subtitleLineHeight": 16,
        "subtitlePadding": 6,
    },
    "axis": {
        "domainColor": FAINT,
        "gridColor": "#eeeeee",
        "labelColor": "#444444",
        "labelFontSize": LABEL_SIZE,
        "tickColor": FAINT,
        "titleColor": INK,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {"labelFontSize": LABEL_SIZE, "titleFontSize": 12, "titleFontWeight": "normal"},
    "text": {"color": INK, "fontSize": LABEL_SIZE},
}

_Base: Any = object


class _Standalone(_Base):  # type: ignore[misc]
    """What our charts add to Altair's: a default style, and HTML that needs no network."""

    def to_dict(self, *args: Any, **options: Any) -> Any:
        # Every chart bounds its own rows, and `max_points` may pass Altair's limit on purpose.
        with alt.data_transformers.disable_max_rows():
            spec = super().to_dict(*args, **options)
        # A chart that holds a config cannot be combined with others, so the style joins only
        # here, under whatever a theme or `configure_*` has set.
        if "$schema" in spec:
            spec["config"] = update_nested(_STYLE, spec.get("config", {}), copy=True)
        return spec

    def save(
        self, fp: str | Path | IO[Any], format: Any = None, *args: Any, **options: Any
    ) -> None:
        if (format or Path(str(fp)).suffix[1:]) == "html":
            options.setdefault("inline", True)
        super().save(fp, format, *args, **options)

    def __or__(self, other: Any) -> "Panels":
        return _apart([self, other], columns=2)

    def __and__(self, other: Any) -> "Panels":
        return _apart([self, other], columns=1)


class Layers(_Standalone, alt.LayerChart):
    """An Altair chart of one panel."""


class Panels(_Standalone, alt.ConcatChart):
    """An Altair chart of several panels."""


Chart: TypeAlias = Layers | Panels


def _apart(charts: list[Any], columns: int) -> Panels:
    scales = dict.fromkeys(("color", "fill", "shape"), "independent")
    return Panels(
        concat=charts, columns=columns, spacing=36, align="none", resolve={"scale": scales}
    )


def heading(title: str, *notes: str, width: float) -> alt.TitleParams:
    """A title, with the notes that are not empty as sentences below it."""
    subtitle = wrapped(filter(None, notes), max(width, 420) + 100, 12)
    return alt.TitleParams(title, subtitle=subtitle or alt.Undefined)


def panel_heading(title: str, note: str = "") -> alt.TitleParams:
    """The title of one panel among several."""
    return alt.TitleParams(
        title,
        subtitle=note or alt.Undefined,
        anchor="start",
        frame="group",
        fontSize=13,
        offset=6,
        subtitlePadding=3,
    )


def columns_for(panels: int) -> int:
    """How many narrow panels go in a row, so that the last row is nearly full."""
    return 3 if panels in (5, 6, 9) else min(panels, 4)


def colour_of(number: int) -> str:
    """The colour of a cluster or class, in every chart."""
    return PALETTE[number % len(PALETTE)]


def by_group(
    field: str,
    title: str,
    values: Sequence[Any],
    numbers: Sequence[int] | None = None,
    *,
    legend: bool = True,
) -> dict[str, Any]:
    """The colour and shape channels for clusters, or for other values with these numbers."""
    numbers = values if numbers is None else numbers
    shown = legend and len(values) <= MOST_IN_LEGEND
    key = {"symbolOpacity": 1, "symbolSize": 90, "labelLimit": 0, "titleLimit": 0}
    common: dict[str, Any] = {"type": "nominal", "title": title, "legend": key if shown else None}
    colours = [colour_of(number) for number in numbers]
    shapes = [_SHAPES[number // 6 % len(_SHAPES)] for number in numbers]
    return {
        "color": alt.Color(field, scale=alt.Scale(domain=list(values), range=colours), **common),
        "shape": alt.Shape(field, scale=alt.Scale(domain=list(values), range=shapes), **common),
    }


def tooltips(*fields: str | alt.Tooltip) -> list[alt.Tooltip]:
    """A tooltip of these fields. Altair takes milliseconds to wrap each bare string itself."""
    return [alt.Tooltip(field) if isinstance(field, str) else field for field in fields]


def row_axis(field: str, labels: Sequence[str], *, shown: bool = True) -> alt.Y:
    """A y axis of names, in this order and at their full length."""
    axis = alt.Axis(labelLimit=0, ticks=False, domain=False, labelPadding=8) if shown else None
    return alt.Y(f"{field}:N", scale=alt.Scale(domain=list(labels)), axis=axis, title=None)
