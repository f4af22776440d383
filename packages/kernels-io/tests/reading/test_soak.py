"""Nothing may pile up over a long run. OPDOCK_SOAK_EPOCHS=1000 runs these at full size."""

import gc
import gzip
import itertools
import mmap
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import opdock_io as io
from opdock import errors
from opdock_io._files.inflater import Inflater
from opdock_io._native.records import Records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="measures through /proc")

EPOCHS = int(os.environ.get("OPDOCK_SOAK_EPOCHS", 6))
IS_FULL_SIZE = EPOCHS >= 1000
COUNT = 6000
FEATURES = {"id": io.FixedLenFeature([], "int64"), "text": io.RaggedFeature("string")}
MODES = [{}, {"shuffle": True, "shuffle_window": 2000}, {"threads": 16}]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Several tasks' worth. One is compressed, which starts the threads that inflate ahead."""
    columns = {"id": np.arange(COUNT), "text": [b"%600d" % i for i in range(COUNT)]}
    paths = io.write_examples(tmp_path_factory.mktemp("soak") / "part", columns, shards=3)
    Path(paths[0]).write_bytes(gzip.compress(Path(paths[0]).read_bytes(), 1))
    return paths


def chunks_in_memory():
    return sum(type(thing) in (Records, Inflater) for thing in gc.get_objects())


def usage():
    """Threads, descriptors, chunks, Python's allocations and resident MiB."""
    gc.collect()
    deadline = time.monotonic() + 30
    while any(thread.name == "opdock-io" for thread in threading.enumerate()):
        assert time.monotonic() < deadline, "A thread is left running."
        time.sleep(0.01)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20
    descriptors = len(os.listdir("/proc/self/fd"))
    threads, chunks = threading.active_count(), chunks_in_memory()
    return np.array([threads, descriptors, chunks, sys.getallocatedblocks(), resident])


@contextmanager
def no_cycle_collector():
    """Buffers that waited for it would pile up, since it counts objects and not bytes."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def assert_flat(step):
    with no_cycle_collector():
        for turn in range(EPOCHS // 10 + 3):
            step(turn)
        before = usage()
        for turn in range(EPOCHS):
            step(turn)
    growth = usage() - before
    print(f"Threads, descriptors, chunks, allocations and MiB: {before}, then {growth} more.")
    assert (growth <= [0, 0, 0, 900, 150]).all(), growth  # Each thread's arena keeps some memory.


def total(batches):
    return sum(int(batch["id"].sum()) for batch in batches)


@pytest.mark.parametrize("options", MODES)
def test_many_passes(files, options):
    dataset = io.read_examples(files, FEATURES, batch_size=100, **options).map(dict)

    def step(_):
        assert total(dataset) == sum(range(COUNT))

    assert_flat(step)


def test_many_epochs_of_one_iterator(files):
    options = {"batch_size": 100, "shuffle": True, "epochs": None, "threads": 2}
    gc.collect()
    others = chunks_in_memory()  # Each spec that `parse_example` remembers has one, for its keys.
    batches = iter(io.read_examples(files, FEATURES, **options))

    def epoch(_):
        assert total(itertools.islice(batches, COUNT // 100)) == sum(range(COUNT))

    for turn in range(max(EPOCHS, 30)):
        epoch(turn)
    assert chunks_in_memory() - others < 30  # Those of the tasks that are under way.


def test_abandoned_and_failed_iterators(files, save):
    datasets = [io.read_examples(files, batch_size=100, **options) for options in MODES]
    cut = io.read_examples([files[0], save(Path(files[1]).read_bytes()[:-1])], batch_size=100)

    def step(turn):
        next(itertools.islice(datasets[turn % 3], turn % 40, None))
        with pytest.raises(errors.DataLossError):
            list(cut)

    assert_flat(step)


@pytest.mark.parametrize("error", [errors.DataLossError, errors.InvalidArgumentError])
def test_a_failed_read_frees_its_chunks_at_once(files, save, error):
    paths, features = files, {"id": FEATURES["text"]}
    if error is errors.DataLossError:
        paths, features = [files[0], save(Path(files[1]).read_bytes()[:-1])], FEATURES
    dataset = io.read_examples(paths, features, threads=2)
    usage()
    with no_cycle_collector():
        before = chunks_in_memory()
        with pytest.raises(error):
            list(dataset)
        assert chunks_in_memory() == before


def test_16_threads_on_one_index(files):
    records = io.IndexedRecords(files[1:], FEATURES, max_open_files=1)
    first = records[0]["id"]

    def look_up(seed):
        indices = np.random.default_rng(seed).integers(0, len(records), 10)
        assert (records[indices]["id"] == first + indices).all()

    def step(turn):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(look_up, range(16 * turn, 16 * turn + 16)))

    assert_flat(step)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_in_mid_read(files):
    datasets = [io.read_examples(files, FEATURES, batch_size=100, **options) for options in MODES]

    def step(turn):
        batches = iter(datasets[turn % 3])
        rest = sum(range(COUNT)) - total(itertools.islice(batches, 1 + turn % 7))
        if (child := os.fork()) == 0:
            try:
                os._exit(total(batches) != rest)
            finally:
                os._exit(2)
        assert total(batches) == rest
        assert os.waitpid(child, 0)[1] == 0

    assert_flat(step)


def test_processes_fill_one_compile_cache(files, tmp_path, run_python):
    read, processes = ("read_examples", 6) if IS_FULL_SIZE else ("read_records", 2)
    code = f"import sys, opdock_io as io; print(len(list(io.{read}(sys.argv[1:]))))"

    def run(_):
        return int(run_python(code, *files, NUMBA_CACHE_DIR=str(tmp_path)))

    with ThreadPoolExecutor(processes) as pool:
        assert list(pool.map(run, range(processes))) == [COUNT] * processes
