"""Turn a spec into Altair's objects, or into the JSON values that Altair would write for them."""

from hashlib import sha256
from typing import Any

import altair as alt
import numpy as np
import polars as pl
import polars.selectors as cs

from polars_ml.plotting.spec import Spec

# Altair validates these classes whenever one is made, but not when one is copied.
_BLANKS = {"mark": alt.MarkDef("point"), "title": alt.TitleParams("")}
_PARTS = {"layer": alt.Chart, "concat": alt.LayerChart}


def filled(target: Any, spec: Spec) -> Any:
    """The target, given the spec's properties as the Altair objects that users expect to edit."""
    for key, value in spec.items():
        if key in _PARTS:
            target[key] = [filled(_PARTS[key](), part) for part in value]
        elif key in _BLANKS:
            target[key] = filled(_BLANKS[key].copy(deep=False), value)
        elif key == "encoding":
            target[key] = alt.FacetedEncoding(**{n: _channel(n, c) for n, c in value.items()})
        else:
            target[key] = copied(value)
    return target


def _channel(name: str, spec: Spec | list[Spec]) -> Any:
    if isinstance(spec, list):
        return [_channel(name, part) for part in spec]
    suffix = "Value" if "value" in spec else "Datum" if "datum" in spec else ""
    return getattr(alt, name[0].upper() + name[1:] + suffix)(**copied(spec))


def written(spec: Spec, datasets: Spec) -> Spec:
    """The spec with a name for each frame, whose rows go in `datasets`."""
    result = {
        key: [written(part, datasets) for part in value] if key in _PARTS else copied(value)
        for key, value in spec.items()
    }
    if "data" in spec:
        name = _name_of(spec["data"])
        if name not in datasets:
            datasets[name] = _records(spec["data"])
        result["data"] = {"name": name}
    return result


def _name_of(frame: pl.DataFrame) -> str:
    """A name that follows from the content, so that the data of two specs can be merged."""
    content = repr(frame.columns).encode() + frame.hash_rows().to_numpy().tobytes()
    return f"data-{sha256(content).hexdigest()[:32]}"


def _records(frame: pl.DataFrame) -> list[Spec]:
    """The rows, with null for the numbers that JSON lacks."""
    if not all(np.isfinite(column.to_numpy()).all() for column in frame if column.dtype.is_float()):
        frame = frame.with_columns(pl.when(cs.float().is_finite()).then(cs.float()))
    return frame.to_dicts()


def copied(value: Any) -> Any:
    """A copy of nested dicts and lists, with Python's numbers for NumPy's."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
