"""Time polars_ml beside its peers: `python -m benchmarks [--suite all] [words…]`."""

import argparse
import json
import os
import pkgutil
import subprocess
import sys
from importlib import import_module

from benchmarks import harness, jobs

HEADER = """\
| Job | Input | Ours | Peer | Its time | Ratio | Must | Goal | Memory added | Note |
|---|---|--:|---|--:|--:|--:|--:|--:|---|"""


def find_jobs(areas):
    names = areas or [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    for area in names:
        for place, job in enumerate(import_module(f"benchmarks.jobs.{area}").JOBS):
            yield area, place, job


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def report(area, place, job):
    """Run a job in a process of its own, print its row, and say whether it met its Must."""
    # These would pin OpenBLAS to an older kernel, and make every import compile its source.
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
    child = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--area", area, "--child", str(place)],
        env={name: value for name, value in os.environ.items() if name not in pinned},
        capture_output=True,
        text=True,
    )
    if child.returncode:
        print(f"| {job.name} | {job.input} | failed |\n{child.stderr[-2000:]}", flush=True)
        return False
    found = json.loads(child.stdout.splitlines()[-1])
    if "skipped" in found:
        print(f"| {job.name} | {job.input} | skipped: {found['skipped']} |", flush=True)
        return None
    peer = job.peer(found["peers"])
    seconds = found["peers"][peer]
    ratio = seconds / found["ours"]
    is_met = job.meets_must(found)
    must = f"{job.must:g} {'met' if is_met else 'missed'}"
    if not found["quality"]:
        must += " on quality"
    elif is_met and ratio < job.must:
        is_quick = found["ours"] < job.enough
        must += f" (under {duration(job.enough)})" if is_quick else " (a negligible gap)"
    goal = ""
    if job.goal is not None:
        against = f" × {job.goal_against}" if job.goal_against else ""
        goal = f"{job.goal:g}{against} {'met' if job.meets_goal(found) else 'missed'}"
    memory = f"{found['peak'] / 1e6:,.0f} MB"
    if found["input_bytes"] > 10e6:
        memory += f" ({found['peak'] / found['input_bytes']:.1f}×)"
    cells = [
        job.name,
        job.input,
        duration(found["ours"]),
        peer,
        duration(seconds),
        f"**{ratio:,.2f}**" if ratio < 10 else f"**{ratio:,.0f}**",
        must,
        goal,
        memory,
        found["note"],
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the jobs whose name and input hold all these")
    parser.add_argument("--suite", choices=["headline", "wide", "all"], default="headline")
    parser.add_argument("--area", action="append", help="a module of benchmarks/jobs")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    found = list(find_jobs(options.area))
    if options.child is not None:
        print(f"\n{json.dumps(harness.run(found[options.child][2]))}")
        return 0
    print(HEADER)
    met = [
        report(area, place, job)
        for area, place, job in found
        if options.suite in ("all", job.suite)
        and all(word in f"{job.name} {job.input}" for word in options.words)
    ]
    met = [outcome for outcome in met if outcome is not None]
    print(f"\n{sum(met)} of {len(met)} jobs met their Must.")
    return 0 if met and all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
