"""Evidence for machines with more cores than this one: slow reads, and work that takes turns."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import opdock
import opdock_io as io
from benchmarks import workloads
from benchmarks.harness import Cost, Result, compare
from benchmarks.workloads import Workload
from opdock import parallel

LATENCY = 0.025
THREADS = 16


def run(folder: Path) -> Iterator[Result | Cost]:
    yield _slow_disk(workloads.blobs(folder), folder)
    gzip = partial(workloads.scalars, compression="gzip")
    for make in (workloads.scalars, gzip, workloads.tokens, workloads.blobs):
        workload = make(folder)
        many = workload._replace(files=workload.files * 8)
        for shuffle in (False, True):
            name = f"CPU time that takes turns: {workload.name}{', shuffled' * shuffle}"
            yield Cost(name, median(_serial_share(many, shuffle) for _ in range(3)), "%")


def _slow_disk(workload: Workload, folder: Path) -> Result:
    path = folder / "one-file"
    path.write_bytes(b"".join(Path(file).read_bytes() for file in workload.files[:6]))
    with opdock.env().file_system(str(path)).open_read(str(path)) as file:
        kind, read_into = type(file), type(file).read_into

    def slow_read(*arguments):
        time.sleep(LATENCY)
        return read_into(*arguments)

    def job(threads):
        batches = io.read_examples(path, workload.features, batch_size=64, threads=threads)
        return lambda: deque(batches, 0)

    with mock.patch.object(kind, "read_into", slow_read):
        name = f"One file, {LATENCY * 1000:.0f} ms a read, {THREADS} threads"
        size = path.stat().st_size / 1e6
        return compare(name, job(THREADS), {"1 thread": job(1)}, count=size, unit="MB")


def _serial_share(workload: Workload, shuffle: bool) -> float:
    """The CPU time of drawing tasks, and of the caller, over that of the process.

    While it draws, a thread may run jobs that were offered to all. Those need not take turns.
    """
    drawn, helped = [], []
    first_of, start_map = parallel._first_of, parallel.OrderedMap.__init__

    def timed(times, function, *arguments):
        began = time.thread_time()
        result = function(*arguments)
        times.append(time.thread_time() - began)
        return result

    def draw(tasks):
        thread = threading.current_thread
        while True:
            drawer[:] = [thread()]
            task = timed(drawn, next, tasks, None)
            drawer.clear()
            if task is None:
                return
            yield task

    def help_out(jobs):
        if drawer != [threading.current_thread()] or len(jobs) == 1:
            return first_of(jobs)
        drawer.clear()
        result = timed(helped, first_of, jobs)
        drawer[:] = [threading.current_thread()]
        return result

    def start(self, function, tasks, *rest):
        start_map(self, function, draw(tasks), *rest)

    drawer: list[threading.Thread] = []
    options = {"batch_size": workload.batch_size, "shuffle": shuffle, "threads": THREADS}
    batches = io.read_examples(workload.files, workload.features, **options)
    with (
        mock.patch.object(parallel, "_first_of", help_out),
        mock.patch.object(parallel.OrderedMap, "__init__", start),
    ):
        began = time.process_time()
        timed(drawn, deque, batches, 0)
        return 100 * (sum(drawn) - sum(helped)) / (time.process_time() - began)
