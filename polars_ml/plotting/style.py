"""The colours, shapes and type that all charts share."""

INK = "#222222"
MUTED = "#666666"
GREY = "#999999"
FAINT = "#b8b8b8"
# Okabe and Ito's colours, then Paul Tol's. Both sets are made for colour-blind readers.
_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#ddcc77", "#882255", "#999933", "#444444", "#aa4499"),
)
BLUE = _PALETTE[0]
RED = _PALETTE[5]
# No twelve colours are distinct to everyone, so each run of six also has its own shape.
_SHAPES = ("circle", "triangle-up", "square", "diamond", "cross")
MOST_IN_LEGEND = 24
LEGEND_WIDTH = 260  # In pixels. A longer name is wrapped.
SIGNIFICANCE = 0.05  # The p-value under which a chart marks a difference.
TEXT_SIZE = 12
LINE_HEIGHT = 14

CONFIG = {
    "font": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "view": {"stroke": None},
    "title": {
        "anchor": "start",
        "color": INK,
        "fontSize": 16,
        "offset": 12,
        "subtitleColor": MUTED,
        "subtitleFontSize": TEXT_SIZE,
        "subtitleLineHeight": 16,
        "subtitlePadding": 6,
    },
    "axis": {
        "domainColor": FAINT,
        "gridColor": "#eeeeee",
        "labelColor": "#444444",
        "labelFontSize": TEXT_SIZE,
        "tickColor": FAINT,
        "titleColor": INK,
        "titleFontSize": TEXT_SIZE,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {"labelFontSize": TEXT_SIZE, "titleFontSize": TEXT_SIZE, "titleFontWeight": "normal"},
    "text": {"color": INK, "fontSize": TEXT_SIZE},
}


def colour_of(number: int) -> str:
    """The colour of a cluster or class, in every chart."""
    return _PALETTE[number % len(_PALETTE)]


def shape_of(number: int) -> str:
    """The shape of a cluster's or class's points."""
    return _SHAPES[number // 6 % len(_SHAPES)]
