"""Run code in a Python process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or permissions")


def run_python(code, *, cwd=None, **environment):
    """What the code prints. It must succeed."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    result = subprocess.run(
        [sys.executable, "-c", code],
        env={name: str(value) for name, value in environment.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
