"""Time one job against its peers."""

import gc
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import psutil

_SECONDS_PER_SIDE = 1.0
_MOST_RUNS = 15

Clock = Callable[[Any], float]
# Given our result and each peer's by name: whether ours is good enough, and the figures.
Quality = Callable[[Any, dict[str, Any]], tuple[bool, str]]


class Skip(Exception):
    """Raised by a job's setup when this machine lacks its peer or its data."""


@dataclass
class Contest:
    """Calls that do the same work, each from a Polars frame to a Polars frame."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    # Given our result and each peer's by name: raises if they disagree, and may return a note.
    check: Callable[[Any, dict[str, Any]], str | None]
    input_bytes: int = 0  # The size of the columns used, to set peak memory against.
    # For a side that times itself, by its name or "ours": from its result to seconds.
    seconds: dict[str, Clock] = field(default_factory=dict)
    # Conditions that the Must and the Goal have beside speed, such as a lower inertia.
    quality: Quality | None = None
    goal_quality: Quality | None = None


@dataclass
class Job:
    """One row of the report. `must` and `goal` are ratios of the fastest peer's time to ours."""

    name: str
    input: str
    setup: Callable[[], Contest]
    must: float = 1.0
    goal: float | None = None
    suite: str = "headline"  # Or "wide": other interfaces, sizes and awkward inputs.
    # The peer that a target is set against, if not the fastest.
    against: str | None = None
    goal_against: str | None = None
    enough: float = 0.0  # A time under this many seconds meets the Must, whatever the ratio.
    slack: float = 0.05  # So does one within this many seconds of the time that the Must asks for.
    once: bool = False  # For a dear job whose setup has warmed it: time each side's only call.

    def peer(self, peers: dict[str, float]) -> str:
        """The name of the peer that the Must is set against."""
        return self.against or min(peers, key=peers.__getitem__)

    def meets_must(self, found: dict[str, Any]) -> bool:
        """Whether what `run` found is quick enough and good enough."""
        peer = found["peers"][self.peer(found["peers"])]
        is_quick = self.must * (found["ours"] - self.slack) <= peer or found["ours"] < self.enough
        return is_quick and found["quality"]

    def meets_goal(self, found: dict[str, Any]) -> bool:
        """The same for the Goal, which forgives nothing."""
        peer = found["peers"].get(self.goal_against or self.peer(found["peers"]), 0.0)
        return peer / found["ours"] >= self.goal and found["quality"] and found["goal_quality"]


def run(job: Job) -> dict[str, Any]:
    """Check the answers, then take each side's best time. A slow peer runs only once."""
    try:
        contest = job.setup()
    except Skip as reason:
        return {"skipped": str(reason)}
    if not job.once:
        contest.ours()
    timed = partial(_timed, contest.ours, contest.seconds.get("ours"))
    (ours, seconds), peak = _with_peak_memory(timed, contest.input_bytes > 10e6)
    first = {name: _timed(call, contest.seconds.get(name)) for name, call in contest.peers.items()}
    results = {name: result for name, (result, _) in first.items()}
    note = contest.check(ours, results)
    (quality, figures), (goal_quality, goal_figures) = (
        (True, "") if condition is None else condition(ours, results)
        for condition in (contest.quality, contest.goal_quality)
    )
    peers = {name: taken for name, (_, taken) in first.items()}
    del ours, first, results
    for name, call in contest.peers.items():
        if not job.once and peers[name] < 3 * _SECONDS_PER_SIDE:
            peers[name] = min(peers[name], _best(call, contest.seconds.get(name)))
    return {
        "ours": seconds if job.once else _best(contest.ours, contest.seconds.get("ours")),
        "peers": peers,
        "peak": peak,
        "input_bytes": contest.input_bytes,
        "quality": bool(quality),
        "goal_quality": bool(goal_quality),
        "note": "; ".join(filter(None, [note, figures, goal_figures])),
    }


def _timed(call: Callable[[], Any], own_clock: Clock | None) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start if own_clock is None else own_clock(result)


def _best(call: Callable[[], Any], own_clock: Clock | None) -> float:
    gc.collect()
    time.sleep(0.2)  # Lets the other side's OpenMP and BLAS threads stop spinning.
    end = time.monotonic() + _SECONDS_PER_SIDE
    times = [_timed(call, own_clock)[1]]
    while time.monotonic() < end and len(times) < _MOST_RUNS:
        times.append(_timed(call, own_clock)[1])
    return min(times)


def _with_peak_memory(call: Callable[[], Any], large: bool) -> tuple[Any, int]:
    """The result of a call, and the most resident memory that it added, result included."""
    gc.collect()
    time.sleep(1.2 if large else 0)  # Polars' allocator hands freed pages back after a moment.
    process, finished = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.001):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        finished.set()
        watcher.join()
    return result, max(peak, process.memory_info().rss) - before
