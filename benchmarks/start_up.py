"""New processes: the time to the first batch, to import and to compile, and their peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.harness import Cost, Result, compare

OURS = """
import opdock_io as io
from opdock_io import FixedLenFeature, RaggedFeature
batches = iter(io.read_examples({files!r}, {features!r}, batch_size={batch_size}))
"""
THEIRS = """
import tensorflow as tf
spec = {{name: tf.io.FixedLenFeature([], dtype) for name, dtype in {dtypes!r}.items()}}
dataset = tf.data.TFRecordDataset({files!r}).batch(1024)
batches = iter(dataset.map(lambda records: tf.io.parse_example(records, spec)))
"""
PEAK_MEMORY = """
for batch in batches: pass
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def run(folder: Path) -> Iterator[Result | Cost]:
    small = workloads.scalars(folder, 0.01)
    dtypes = {name: feature.dtype for name, feature in small.features.items()}
    ours = OURS.format(**small._asdict()) + "next(batches)"
    theirs = THEIRS.format(files=small.files, dtypes=dtypes) + "next(batches)"
    peers = {"tf.data": partial(_python, theirs)}
    yield compare("First batch of a new process", partial(_python, ours), peers, unit="runs")

    extra = median(_import_seconds("numpy; import opdock") for _ in range(5))
    extra -= median(_import_seconds("numpy") for _ in range(5))
    yield Cost("`import opdock`, beyond NumPy", extra * 1000, "ms")

    began = time.perf_counter()
    _python(ours, NUMBA_CACHE_DIR=str(folder / "cold"))
    yield Cost("The very first run, which compiles", time.perf_counter() - began, "s")

    gzip = partial(workloads.scalars, compression="gzip")
    for make in (workloads.scalars, gzip, workloads.tokens, workloads.blobs):
        workload = make(folder)
        for times in (1, 10):
            code = OURS.format(**workload._replace(files=workload.files * times)._asdict())
            name = f"Peak memory: {workload.name}, {workload.records * times:,} records"
            yield Cost(name, int(_python(code + PEAK_MEMORY)) * 1024 / 1e6, "MB")


def _import_seconds(modules: str) -> float:
    code = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter() - t)"
    return float(_python(code))


def _python(code: str, **variables: str) -> bytes:
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, check=True, capture_output=True).stdout
