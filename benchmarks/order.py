"""The two shuffles: their rates, their first batches, and resuming."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import grain
import numpy as np
import tensorflow as tf
from array_record.python.array_record_module import ArrayRecordWriter

import opdock_io as io
from benchmarks import workloads
from benchmarks.harness import Result, compare
from benchmarks.tf_data import AUTOTUNE, ROUNDS, drain, tf_features
from benchmarks.workloads import Workload

WINDOW_BYTES = 32 << 20


def run(folder: Path) -> Iterator[Result]:
    for make in (workloads.scalars, workloads.tokens, workloads.blobs):
        yield from _streaming(make(folder))
    tokens = workloads.tokens(folder, 0.25)
    yield _global(tokens)
    yield from _first_batch(folder, tokens)
    yield _resuming(folder)


def _streaming(workload: Workload) -> Iterator[Result]:
    """Each side reads a dataset that it has read before, as in every epoch but the first."""
    name, files, features, count, batch_size, _ = workload
    shuffled, in_order = (
        io.read_examples(files, features, batch_size=batch_size, shuffle=shuffle)
        for shuffle in (True, False)
    )
    window = WINDOW_BYTES * count // sum(Path(path).stat().st_size for path in files)
    spec = tf_features(features)

    def parsed(records):
        batches = records.shuffle(window).batch(batch_size)
        return batches.map(lambda batch: tf.io.parse_example(batch, spec), AUTOTUNE).prefetch(2)

    def records(path):
        return tf.data.TFRecordDataset(path, buffer_size=1 << 20)

    names = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    theirs = {
        "tf.data, the same buffer": parsed(names.interleave(records, len(files))),
        "tf.data, the same buffer, files in turn": parsed(records(names)),
    }
    how = {"count": count, "unit": "records", "min_rounds": ROUNDS}
    for peers in ({"opdock, in order": in_order}, theirs):
        jobs = {peer: lambda dataset=dataset: drain(dataset) for peer, dataset in peers.items()}
        yield compare(f"{name}, shuffle=True", lambda: drain(shuffled), jobs, **how)


def _global(workload: Workload) -> Result:
    _, files, features, count, batch_size, _ = workload
    for path in files:
        writer = ArrayRecordWriter(f"{path}.array_record", "group_size:1,uncompressed")
        for record in io.read_records(path):
            writer.write(record)
        writer.close()
    source = grain.sources.ArrayRecordDataSource([f"{path}.array_record" for path in files])
    spec = tf_features(features)
    parse = tf.function(lambda batch: tf.io.parse_example(batch, spec))
    batches = grain.MapDataset.source(source).shuffle(0).batch(batch_size, batch_fn=list)
    parsed = batches.map(lambda batch: parse(tf.constant(batch)))
    peers = {
        f"Grain on ArrayRecord, {threads} threads": lambda threads=threads: drain(
            parsed.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
        )
        for threads in (0, 2)
    }
    ours = io.read_examples(files, features, batch_size=batch_size, shuffle="global")
    name = f'{workload.name}, shuffle="global"'
    return compare(name, lambda: drain(ours), peers, count=count, unit="records")


def _first_batch(folder: Path, workload: Workload, size: int = 10 * 10**9) -> Iterator[Result]:
    path, contents = folder / "large", b"".join(Path(each).read_bytes() for each in workload.files)
    with path.open("wb") as file:
        for _ in range(size // len(contents)):
            file.write(contents)

    def read_through():
        buffer = bytearray(1 << 20)
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    read_through()
    for shuffle in (True, "global"):
        yield compare(
            f"First batch of one warm {size / 1e9:.0f} GB file, shuffle={shuffle}",
            lambda s=shuffle: next(
                iter(io.read_examples(path, workload.features, batch_size=256, shuffle=s))
            ),
            {"Reading the file through": read_through},
            unit="runs",
        )
    path.unlink()


def _resuming(folder: Path, count: int = 10_000_000) -> Result:
    (first,) = io.write_examples(folder / "ids", {"id": np.arange(count // 10)})
    files = [shutil.copy(first, f"{first}{copy}") for copy in range(10)]
    features = {"id": io.FixedLenFeature([], "int64")}
    dataset = io.read_examples(files, features, batch_size=4096, shuffle="global")
    batches = iter(dataset)
    drain(itertools.islice(batches, count * 9 // 10 // 4096))
    state = batches.state_dict()
    batches.close()

    def resume():
        batches = iter(dataset)
        batches.load_state_dict(state)
        next(batches)

    name = 'Resuming "global" at 90% of 10 million records'
    return compare(name, resume, {"Starting it": lambda: next(iter(dataset))}, unit="runs")
