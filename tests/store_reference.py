"""Rewrite the list of the steps' views in docs/sql.md: `python -m tests.store_reference`."""

import re

from polars_ml.store.drift import MODEL_DRIFT
from polars_ml.store.layout import declared_tables
from tests.store_helpers import ROOT

HEADER = "| View | Holds | Further columns |\n|---|---|---|\n"


def listing():
    tables = sorted(declared_tables(), key=lambda table: table.name)
    return HEADER + "".join(
        f"| `{table.name}` | {table.comment} | {', '.join(f'`{name}`' for name in table)} |\n"
        for table in tables
        if table is not MODEL_DRIFT
    )


if __name__ == "__main__":
    page = ROOT / "docs/sql.md"
    old = re.escape(HEADER) + r"(\|.*\n)+"
    page.write_text(re.sub(old, lambda _: listing(), page.read_text("utf-8")), "utf-8")
