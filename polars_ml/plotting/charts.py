"""The Altair charts that plots return, made from plain specs.

Altair takes milliseconds a layer to check, copy and write a chart. So a chart keeps the spec that
it was made from, and writes its layers straight from that for as long as they are unchanged. The
tests validate those specs; Altair still validates whatever a user sets.
"""

from pathlib import Path
from typing import IO, Any, Self, TypeAlias

import altair as alt
from altair.utils import update_nested

from polars_ml.plotting.convert import copied, filled, written
from polars_ml.plotting.spec import Spec
from polars_ml.plotting.style import CONFIG

# What a chart draws. The rest, such as its title, size and config, is its surround.
_CONTENT = ("layer", "concat", "data", "encoding", "transform", "params")
# The content of each chart that is as we made it, by its place among nested panels.
_Contents: TypeAlias = dict[tuple[int, ...], Spec]

_Base: Any = object


class _Standalone(_Base):  # type: ignore[misc]
    """What our charts add to Altair's: speed, a default style, and HTML that needs no network."""

    _content: Spec | None = None  # As it was made.

    @classmethod
    def of(cls, spec: Spec, title: Spec) -> Self:
        """The chart of a spec that `panel` or `grid` made."""
        chart = filled(cls(), {**spec, "title": title})
        vars(chart)["_content"] = {key: spec[key] for key in _CONTENT if key in spec}
        return chart  # type: ignore[no-any-return]

    def copy(self, *args: Any, **options: Any) -> Any:
        chart = super().copy(*args, **options)
        _pass_on_content(self, chart)
        return chart

    def to_dict(self, validate: bool = True, **options: Any) -> Any:
        # Every chart bounds its own rows, and `max_points` may pass Altair's limit on purpose.
        with alt.data_transformers.disable_max_rows():
            spec = _written_directly(self, validate, options)
            spec = spec or super().to_dict(validate, **options)
        # A chart that holds a config cannot be combined with others, so the style joins only
        # here, under whatever a theme or `configure_*` has set.
        if "$schema" in spec:
            spec["config"] = update_nested(copied(CONFIG), spec.get("config", {}))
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


def _pass_on_content(original: Any, copy: Any) -> None:
    """Altair copies nested panels without calling their `copy`."""
    if isinstance(original, _Standalone):
        vars(copy)["_content"] = original._content
        for pair in zip(getattr(original, "concat", ()), getattr(copy, "concat", ()), strict=True):
            _pass_on_content(*pair)


def _written_directly(chart: _Standalone, validate: bool, options: Spec) -> Spec | None:
    """The spec with its unchanged content written by us, or None if Altair must write it all."""
    rows = alt.data_transformers
    is_inline = rows.active == "default" and rows.consolidate_datasets
    if not is_inline or options.get("format", "vega-lite") != "vega-lite" or options.get("ignore"):
        return None
    contents: _Contents = {}
    hollow = _hollowed(chart, (), contents)
    spec: Spec = hollow.to_dict(validate, **options) if contents else {}
    if "$schema" not in spec:  # A part of some other chart leaves its data to that chart.
        return None
    for path, content in contents.items():
        part = spec
        for place in path:
            part = part["concat"][place]
        part |= written(content, spec.setdefault("datasets", {}))
    return spec


def _hollowed(chart: Any, path: tuple[int, ...], contents: _Contents) -> Any:
    """The chart without its unchanged content, which goes in `contents`."""
    if not isinstance(chart, _Standalone):
        return chart
    now = {key: getattr(chart, key, alt.Undefined) for key in _CONTENT}
    now = {key: value for key, value in now.items() if value is not alt.Undefined}
    if chart._content and _is_same(filled({}, chart._content), now):
        contents[path], panels = chart._content, []
    elif set(now) == {"concat"}:
        panels = [_hollowed(part, (*path, i), contents) for i, part in enumerate(chart.concat)]
    else:
        return chart
    surround = alt.SchemaBase.to_dict(chart, validate=False, ignore=list(_CONTENT))
    if "concat" in now:
        return alt.ConcatChart(concat=panels, **surround)
    return alt.LayerChart(**surround)


def _is_same(made: Spec, now: Spec) -> bool:
    try:
        return made == now
    except Exception:  # Only a frame or an array that the user has put in fails to compare.
        return False
