"""Side-by-side timing.

A topic is a module with a generator `run(folder)`, which makes its data in that temporary folder,
checks that both sides give the same values, and yields one `compare(...)` per workload.
"""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

Job = Callable[[], object]

MIN_SECONDS = 1.0


class Result(NamedTuple):
    workload: str
    unit: str
    our_rate: float
    peer: str
    peer_rate: float
    #: The lowest and highest ratio within one round.
    range: tuple[float, float] | None = None

    @property
    def ratio(self) -> float:
        return self.our_rate / self.peer_rate


class Cost(NamedTuple):
    """A measurement that has no peer."""

    workload: str
    value: float
    unit: str


def compare(
    workload: str,
    ours: Job,
    peers: Mapping[str, Job],
    *,
    count: float = 1,
    unit: str = "calls",
    min_rounds: int = 3,
    prepare: Job = lambda: None,
) -> Result:
    """Times jobs that each do `count` units of work, in turns, and keeps each one's median time.

    The result sets opdock against the fastest of `peers`.
    `prepare` runs before each job, and is not timed.
    """
    jobs = [ours, *peers.values()]
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + MIN_SECONDS
    while len(rounds) < min_rounds or time.perf_counter() < deadline:
        rounds.append([_seconds(job, prepare) for job in jobs])
    our_times, *peer_times = zip(*rounds, strict=True)
    times, peer = min(zip(peer_times, peers, strict=True), key=lambda pair: median(pair[0]))
    ratios = sorted(theirs / own for own, theirs in zip(our_times, times, strict=True))
    spread = len(ratios) // 20  # Of very many short rounds, the outer twentieths are only noise.
    rates = count / median(our_times), peer, count / median(times)
    return Result(workload, unit, *rates, (ratios[spread], ratios[-1 - spread]))


def _seconds(job: Job, prepare: Job) -> float:
    prepare()
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
