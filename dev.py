"""Run a project task in `.venv`, which is made and filled as needed. Needs only Python and pip.

python dev.py tour         a short tour on real data
python dev.py test         the tests; further arguments go to pytest
python dev.py lint         ruff, mypy and the import rules
python dev.py notebooks    run the notebooks; `--write` refreshes their outputs
python dev.py benchmarks   time the library beside its peers
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"polars_ml needs Python 3.11 or later, and this is {sys.version.split()[0]}.")

import tomllib

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")

# Each task's extras, dependency groups and commands.
TASKS: dict[str, tuple[list[str], list[str], list[str]]] = {
    "tour": ([], [], ["python -m polars_ml"]),
    "test": (["plot", "distributed"], ["test"], ["python -m pytest"]),
    "lint": (
        ["plot", "distributed"],
        ["lint"],
        ["ruff check .", "ruff format --check .", "mypy", "lint-imports"],
    ),
    "notebooks": (["plot"], ["notebooks"], ["python notebooks/run.py"]),
    "benchmarks": (["plot"], ["peers"], ["python -m benchmarks"]),
}


def run(command: list[str]) -> None:
    """Run a program of the environment, and stop if it fails."""
    code = subprocess.run([str(BIN / command[0]), *command[1:]], cwd=ROOT).returncode
    if code:
        sys.exit(code)


def set_up(task: str) -> None:
    """Install what a task needs, unless that was done since `pyproject.toml` last changed."""
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    stamp = VENV / f"{task}.done"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == project:
        return
    print(f"Installing what {task!r} needs into {VENV.name} ...", flush=True)
    if not BIN.exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    extras, groups, _ = TASKS[task]
    package = f".[{','.join(extras)}]" if extras else "."
    tools = [tool for name in groups for tool in tomllib.loads(project)["dependency-groups"][name]]
    # An older wheel is better than a newer release that would have to be built from source.
    install = ["python", "-m", "pip", "install", "--quiet", "--prefer-binary"]
    run([*install, "--editable", package, *tools])
    stamp.write_text(project, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    set_up(sys.argv[1])
    for line in TASKS[sys.argv[1]][2]:
        run([*line.split(), *sys.argv[2:]])
