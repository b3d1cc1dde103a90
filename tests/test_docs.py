"""The manual's code runs, its links lead somewhere, and it covers the public names."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_ml as pml
from polars_ml.plotting.plots import declared_charts

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")

    result = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings
            ]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")

    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_gives_every_public_call_with_its_arguments():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    calls = re.findall(r"`(?:[\w.]+\.)?(\w+)\(([^`]*)\)`", reference)
    public = [
        (name, list(inspect.signature(method).parameters)[1:])
        for owner in (pl.DataFrame.ml, pl.Expr.ml, pml.Model, pml.Store)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_")
    ]
    for kind in (getattr(pml, name) for name in pml.__all__):
        for name in getattr(kind, "METHODS", ()):
            public.append((name, list(inspect.signature(getattr(kind, name)).parameters)[2:]))
    for name, chart in declared_charts().items():
        if chart.draw.__module__.startswith("polars_ml."):
            public.append((name, list(chart.signature.parameters)))
    for name, wanted in public:
        listed = [re.findall(r"(?:^|, )\*?(\w+)", text) for call, text in calls if call == name]
        assert wanted in listed, (name, wanted)
    assert [name for name in pml.__all__ if name not in reference] == []
