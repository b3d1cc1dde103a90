"""The Altair charts that plots return, made from plain specs. No other module imports Altair."""

from copy import deepcopy
from pathlib import Path
from typing import IO, Any

import altair as alt
import polars as pl
import polars.selectors as cs
from altair.utils import update_nested

from polars_ml.plotting.style import CONFIG
from polars_ml.plotting.text import inert_lines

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
            spec["config"] = update_nested(deepcopy(CONFIG), spec.get("config", {}))
        return spec

    def save(
        self, fp: str | Path | IO[Any], format: Any = None, *args: Any, **options: Any
    ) -> None:
        if (format or Path(str(fp)).suffix[1:]) == "html":
            options.setdefault("inline", True)
        super().save(fp, format, *args, **options)

    def __or__(self, other: Any) -> "Panels":
        return _side_by_side([self, other], columns=2)

    def __and__(self, other: Any) -> "Panels":
        return _side_by_side([self, other], columns=1)


class Layers(_Standalone, alt.LayerChart):
    """An Altair chart of one panel."""


class Panels(_Standalone, alt.ConcatChart):
    """An Altair chart of several panels."""


def figure_of(spec: dict[str, Any]) -> Layers | Panels:
    """The chart of a spec that `panel` or `grid` made."""
    chart = Layers() if "layer" in spec else Panels()
    return _filled(chart, spec)  # type: ignore[no-any-return]


def _side_by_side(charts: list[Any], columns: int) -> Panels:
    scales = dict.fromkeys(("color", "fill", "shape", "strokeDash"), "independent")
    return Panels(
        concat=charts, columns=columns, spacing=36, align="none", resolve={"scale": scales}
    )


def _filled(chart: Any, spec: dict[str, Any]) -> Any:
    """The chart, given the spec's properties as the Altair objects that users expect to edit."""
    for key, value in spec.items():
        match key:
            case "layer":
                chart[key] = [_filled(alt.Chart(), part) for part in value]
            case "concat":
                chart[key] = [_filled(alt.LayerChart(), part) for part in value]
            case "mark":
                chart[key] = alt.MarkDef(**value)
            case "title":
                chart[key] = alt.TitleParams(**value)
            case "encoding":
                chart[key] = alt.FacetedEncoding(**{n: _channel(n, c) for n, c in value.items()})
            case "data":
                finite = pl.when(cs.float().is_finite()).then(cs.float())  # JSON has no others.
                chart[key] = value.with_columns(finite, inert_lines(cs.string()))
            case _:
                chart[key] = value
    return chart


def _channel(name: str, spec: dict[str, Any] | list[dict[str, Any]]) -> Any:
    if isinstance(spec, list):
        return [_channel(name, part) for part in spec]
    suffix = "Value" if "value" in spec else "Datum" if "datum" in spec else ""
    return getattr(alt, name[0].upper() + name[1:] + suffix)(**deepcopy(spec))
