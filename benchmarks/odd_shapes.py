"""Data unlike the headline's, and parsing of records that are already in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks import workloads
from benchmarks.harness import Result, compare
from benchmarks.tf_data import (
    assert_same,
    compare_examples,
    drain,
    fastest_buffer,
    set_ups,
    tf_features,
)
from benchmarks.workloads import Workload

INTEGER = io.FixedLenFeature([], "int64")


def run(folder: Path) -> Iterator[Result]:
    yield from map(compare_examples, _workloads(folder))
    yield from _distinct_strings(folder)
    workload = workloads.scalars(folder, 0.01)
    serialized = list(io.read_records(workload.files))
    for count in (1, 1024):
        yield _parse_example(serialized[:count], workload)


def _workloads(folder: Path) -> Iterator[Workload]:
    rng = np.random.default_rng(0)

    def integers(names: list[str], count: int) -> dict[str, Any]:
        return {name: rng.integers(0, 1000, count) for name in names}

    def write(name: str, columns: dict[str, Any], spec: Any = INTEGER, **options: Any) -> Workload:
        features = spec if isinstance(spec, dict) else dict.fromkeys(columns, spec)
        return workloads.write(
            folder, name, columns, features, options.pop("batch_size", 256), **options
        )

    def ragged(values: Any, lengths: Any) -> io.Ragged:
        return io.Ragged.from_lengths(values[: lengths.sum()], lengths)

    wide = integers([f"feature_{i}" for i in range(2000)], 2_000)
    yield write("5 of 2,000 features", wide, dict.fromkeys(list(wide)[::400], INTEGER))
    long_keys = [f"model/encoder/layer/attention/output/dense/statistics/{i:03}" for i in range(40)]
    yield write("Long keys with a common prefix", integers(long_keys, 30_000))
    yield _keys_in_any_order(folder, 40, 40, "Key order that changes in every record")
    yield _keys_in_any_order(folder, 500, 10, "10 of 500 features present")
    words = np.array([b"word%d" % i for i in range(1000)], object)[rng.integers(0, 1000, 10**6)]
    lengths = rng.integers(10, 90, 16_000)
    yield write("Many short strings", {"w": ragged(words, lengths)}, io.RaggedFeature("string"))
    many = {"w": words[: 200 * 5000].reshape(-1, 200)}
    yield write("200 short strings, of 1,000 words", many, io.FixedLenFeature([200], "string"))
    floats = {"x": rng.random((10_000, 4_096), np.float32)}
    yield write("4,096 floats", floats, io.FixedLenFeature([4_096], "float32"), batch_size=64)
    hashes = ragged(rng.integers(-(2**63), 2**63, 10**7), rng.integers(1, 200, 40_000))
    yield write("64-bit ids, as a Sparse", {"ids": hashes}, io.VarLenFeature("int64"))
    padded = ragged(rng.integers(0, 50_000, 10**7), rng.integers(1, 400, 40_000))
    yield write("Padded token ids", {"ids": padded}, io.FixedLenSequenceFeature([], "int64", True))
    yield write("20-byte records", integers(["label"], 600_000), batch_size=1024)
    huge = {"blob": [rng.bytes(50_000_000)] * 8}
    yield write("50 MB records", huge, io.FixedLenFeature([], "string"), batch_size=1)
    yield write("15,000 files of 3 KB", integers(list("abcdefgh"), 360_000), shards=15_000)
    yield write("One file", integers([f"f{i}" for i in range(10)], 500_000), shards=1)
    yield write("Ten records", integers(["a", "b"], 10), shards=1)
    yield workloads.scalars(folder, 0.01)._replace(batch_size=1)


def _distinct_strings(folder: Path) -> Iterator[Result]:
    words = np.array([b"word%d" % i for i in range(10**6)], object).reshape(-1, 200)
    features: Any = {"w": io.FixedLenFeature([200], "string")}
    workload = workloads.write(folder, "200 short strings, none twice", {"w": words}, features, 256)
    yield compare_examples(workload)
    files, spec = workload.files, tf_features(features)
    theirs = set_ups(
        files, fastest_buffer(files), 256, lambda data: tf.io.parse_example(data, spec)
    )
    yield compare(
        "The same, with tf.data's converted to NumPy",
        lambda: drain(io.read_examples(files, features, batch_size=256)),
        {peer: lambda d=d: drain(d.as_numpy_iterator()) for peer, d in theirs.items()},
        count=len(words),
        unit="records",
    )


def _keys_in_any_order(folder: Path, keys: int, present: int, name: str) -> Workload:
    """Writers sort their keys, so these records are put together from single map entries."""
    rng, count = np.random.default_rng(0), 60_000
    entries = [io.encode_example({f"f{i:03}": i % 100})[2:] for i in range(keys)]
    size = len(entries[0]) * present
    header = bytes([0x0A, size & 0x7F | 0x80, size >> 7])
    records = [
        header + b"".join(entries[i] for i in rng.permutation(keys)[:present])
        for _ in range(count // 4)
    ]
    files = [str(folder / f"any-order-{keys}-{shard}") for shard in range(4)]
    for path in files:
        with io.RecordWriter(path) as writer:
            writer.write_many(records)
    features = {f"f{i:03}": io.FixedLenFeature([], "int64", -1) for i in range(keys)}
    return Workload(name, files, dict(features), count, 256)


def _parse_example(serialized: list[bytes], workload: Workload) -> Result:
    spec = tf_features(workload.features)
    traced = tf.function(lambda data: tf.io.parse_example(data, spec))
    tensor = tf.constant(serialized)
    assert_same(io.parse_example(serialized, workload.features), traced(tensor))
    return compare(
        f"parse_example, {len(serialized):,} of 40 scalar features",
        lambda: io.parse_example(serialized, workload.features),
        {
            "tf.io.parse_example": lambda: tf.io.parse_example(tensor, spec),
            "tf.io.parse_example, traced": lambda: traced(tensor),
        },
    )
