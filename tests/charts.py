"""Read what a chart holds, and what it looks like once Vega has drawn it."""

from itertools import combinations

import numpy as np
import polars as pl
import vl_convert
from PIL import ImageFont

AWKWARD_NAMES = [
    "a.b",
    "x[0]",
    'it\'s "quoted"',
    "</script><!--",
    "back\\slash\nline\x00",
    "*",
    "^a$",
    "constructor",
    "__proto__",
]
MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
PAIR = ["bill_length_mm", "flipper_length_mm"]
QUESTIONS = [
    f"Thinking of your last visit, how did you find part {j} of it all?" for j in range(30)
]


def layers(chart, mark):
    """The data of each layer with this mark, in order, through all panels."""
    spec = chart.to_dict()

    def walk(node, data):
        data = node.get("data", data)
        if node.get("mark", {}).get("type") == mark:
            yield pl.DataFrame(spec["datasets"][data["name"]], infer_schema_length=None)
        for child in node.get("layer", node.get("concat", [])):
            yield from walk(child, data)

    return list(walk(spec, None))


def subtitle(chart):
    return " ".join(chart.to_dict()["title"].get("subtitle", []))


def drawn(chart, kind):
    """The items of this kind that Vega draws, with their `role` and their place on the page."""

    def walk(mark, x, y):
        for item in mark["items"]:
            at = {"x": x + (item.get("x") or 0), "y": y + (item.get("y") or 0)}
            if mark["marktype"] == kind:
                yield {**item, **at, "role": mark["role"]}
            for child in item.get("items", []):
                yield from walk(child, at["x"], at["y"])

    scene = vl_convert.vegalite_to_scenegraph(chart.to_dict())["scenegraph"]
    return [item for item in walk(scene, 0, 0) if item.get("opacity") != 0]


def texts(chart, role):
    """What is written in this role, such as "axis-title", without the halos."""
    items = [item for item in drawn(chart, "text") if item["role"] == role and "stroke" not in item]
    return [
        " ".join(np.atleast_1d(item["text"])).replace("\u2060", "").replace("\n", " ")
        for item in items
        if item["text"]
    ]


def overlaps(chart):
    """The pairs of labels on the marks that run into each other."""
    font, boxes = ImageFont.load_default(12), []
    for item in drawn(chart, "text"):
        if item["role"] == "mark" and "stroke" not in item:
            for place, line in enumerate(item["text"].split("\n")):
                width = font.getlength(line)
                left = item["x"] + item.get("dx", 0)
                left -= width * {"left": 0, "center": 0.5, "right": 1}[item["align"]]
                top = item["y"] + item.get("dy", 0) + place * item.get("lineHeight", 0)
                boxes.append((line, left, left + width, top))
    assert len(boxes) > 1
    return [
        (a[0], b[0])
        for a, b in combinations(boxes, 2)
        if a[1] < b[2] and b[1] < a[2] and abs(a[3] - b[3]) < 12
    ]


def blobs(names, n, k, seed=0):
    """Synthetic clusters, far apart."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(scale=8, size=(len(names), k))
    values = centres[:, rng.integers(k, size=n)] + rng.normal(size=(len(names), n))
    return pl.DataFrame(dict(zip(names, values, strict=True)))


def ratings(names, n=400, seed=0):
    """A synthetic survey in two regions. The last driver lowers `y`, and the others raise it."""
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.uniform(2, 4, len(names)), size=(n, len(names)))
    effects = np.r_[np.linspace(1, 0.3, len(names) - 1), -0.6]
    return pl.DataFrame(dict(zip(names, values.T, strict=True))).with_columns(
        y=values @ effects + rng.normal(size=n), region=np.resize(["north", "south"], n)
    )


def choices(names, people=80, seed=0):
    """Synthetic choices among three alternatives, by two kinds of people with opposite tastes."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(people, 8, 3, len(names)))
    taste = np.where(np.arange(people) % 3, 1.0, -1.0)[:, None, None]
    utility = values.sum(axis=3) * taste + rng.gumbel(size=values.shape[:3])
    return pl.DataFrame(
        {name: values[..., j].ravel() for j, name in enumerate(names)}
    ).with_columns(
        person=np.arange(people).repeat(24),
        occasion=np.arange(people * 8).repeat(3),
        chosen=(utility == utility.max(axis=2, keepdims=True)).ravel(),
    )
