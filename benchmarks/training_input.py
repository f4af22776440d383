"""Single records, and the other readers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks import workloads
from benchmarks.harness import Result
from benchmarks.tf_data import (
    compare_datasets,
    compare_examples,
    fastest_buffer,
    set_ups,
    tf_features,
)


def run(folder: Path) -> Iterator[Result]:
    yield compare_examples(workloads.scalars(folder, 0.02)._replace(batch_size=None))
    yield compare_examples(workloads.tokens(folder, 0.1)._replace(batch_size=None))
    yield _small_files(folder)
    yield _lines(folder)
    yield _fixed_records(folder)
    yield _sequence_examples(folder)


def _small_files(folder: Path, count: int = 20_000) -> Result:
    rng = np.random.default_rng(0)
    (folder / "small").mkdir()
    files = [str(folder / "small" / f"{i:05}") for i in range(count)]
    for path in files:
        Path(path).write_bytes(rng.bytes(4096))
    names = tf.data.Dataset.from_tensor_slices(files)
    theirs = set_ups(files[:1], lambda _: names.map(tf.io.read_file), 256)
    parallel = names.map(tf.io.read_file, num_parallel_calls=tf.data.AUTOTUNE)
    theirs["tf.data, parallel map"] = parallel.batch(256).prefetch(tf.data.AUTOTUNE)
    return compare_datasets(
        "20,000 files of 4 KB", lambda: io.read_files(files, batch_size=256), theirs, count
    )


def _lines(folder: Path, count: int = 1_000_000) -> Result:
    lengths = np.random.default_rng(0).integers(10, 150, count // 4)
    files = [str(folder / f"lines-{i}.txt") for i in range(4)]
    for path in files:
        Path(path).write_bytes(b"".join(b"w" * length + b"\n" for length in lengths))
    theirs = set_ups(files, tf.data.TextLineDataset, 1000)
    return compare_datasets(
        "Text lines", lambda: io.read_lines(files, batch_size=1000), theirs, count
    )


def _fixed_records(folder: Path, count: int = 60_000) -> Result:
    files = [str(folder / "images.bin")]
    Path(files[0]).write_bytes(np.random.default_rng(0).bytes(3073 * count))
    theirs = set_ups(files, lambda paths: tf.data.FixedLengthRecordDataset(paths, 3073), 256)

    def ours() -> io.Dataset:
        return io.read_fixed_records(files, 3073, batch_size=256)

    return compare_datasets("Fixed records of 3 KB", ours, theirs, count)


def _sequence_examples(folder: Path, count: int = 40_000) -> Result:
    rng = np.random.default_rng(0)
    records = [
        io.encode_sequence_example(
            {"id": i},
            {"word": rng.integers(0, 30_000, steps), "vector": rng.random((steps, 8), np.float32)},
        )
        for i, steps in enumerate(rng.integers(5, 60, count // 8))
    ]
    files = [str(folder / f"sequences-{i}") for i in range(8)]
    for path in files:
        with io.RecordWriter(path) as writer:
            writer.write_many(records)
    context = {"id": io.FixedLenFeature([], "int64")}
    lists = {
        "word": io.FixedLenSequenceFeature([], "int64"),
        "vector": io.FixedLenSequenceFeature([8], "float32"),
    }
    specs = tf_features(context), tf_features(lists)
    theirs = set_ups(
        files, fastest_buffer(files), 256, lambda data: tf.io.parse_sequence_example(data, *specs)
    )

    def ours() -> io.Dataset:
        return io.read_sequence_examples(files, context, lists, batch_size=256)

    return compare_datasets("SequenceExamples of 5 to 60 steps", ours, theirs, count)
