"""Execute the notebooks in a temporary folder, and fail on any error: `python notebooks/run.py`."""

import argparse
import os
import sys
import tempfile
import time
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from PIL import Image
from traitlets.config import Config

HERE = Path(__file__).resolve().parent


def execute(path):
    """The notebook with fresh outputs. A cell that raises is a `CellExecutionError`."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        # A socket in this private folder, where there is such a thing, in place of a TCP port.
        private = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        client = NotebookClient(
            notebook,
            config=Config(KernelManager=Config(private)),
            timeout=300,
            record_timing=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
        )
        client.execute()
    return notebook


def tidy(notebook):
    """Drop what belongs to this machine, and shrink the pictures."""
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        # Progress bars and warnings go to stderr, and name local paths.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = shrunk(output.data["image/png"])
    return notebook


def shrunk(png):
    """A base64 PNG with a palette in place of full colour, at about a third of the size."""
    image, out = Image.open(BytesIO(b64decode(png))).convert("RGB"), BytesIO()
    image.quantize(255, Image.Quantize.MAXCOVERAGE).save(out, "PNG", optimize=True)
    return b64encode(out.getvalue()).decode()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="the notebooks; all by default")
    parser.add_argument("--write", action="store_true", help="refresh the committed outputs")
    options = parser.parse_args()
    failures = 0
    for path in options.paths or sorted(HERE.glob("*.ipynb")):
        start = time.monotonic()
        try:
            notebook = execute(path)
        except CellExecutionError as error:
            failures += 1
            print(f"{path.name} failed:\n{error}", flush=True)
            continue
        if options.write:
            nbformat.write(tidy(notebook), path)
        print(f"{path.name} ran in {time.monotonic() - start:.0f} s", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
