"""Pipeline steps, against `tf.data` and Grain."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import grain
import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks import workloads
from benchmarks.harness import Cost, Result, compare
from benchmarks.tf_data import AUTOTUNE, assert_same, drain, tf_features

ROUNDS = 5
NO_THREADS = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


def run(folder: Path) -> Iterator[Result | Cost]:
    yield from _packing(folder)
    rng, count = np.random.default_rng(0), 200_000
    columns = {
        "state": rng.random((count, 16), np.float32),
        "action": rng.random((count, 7), np.float32),
        "reward": rng.random(count, np.float32),
        "id": np.arange(count),
    }
    features = {name: io.FixedLenFeature(c.shape[1:], c.dtype) for name, c in columns.items()}
    rows = workloads.write(folder, "rows", columns, dict(features), 1024)
    yield from _rows(rows)
    yield _trivial_steps(folder)


def _packing(folder: Path, count: int = 20_000) -> Iterator[Result | Cost]:
    rng = np.random.default_rng(0)
    lengths = rng.integers(10, 701, count)
    tokens = io.Ragged.from_lengths(rng.integers(1, 50_000, lengths.sum()), lengths)
    files = io.write_examples(folder / "tokens", {"tokens": tokens}, shards=4)

    def ours():
        dataset = io.read_examples(files, {"tokens": io.RaggedFeature("int64")})
        return dataset.pack({"tokens": 1024}, batch_size=8)

    source = grain.MapDataset.source([{"tokens": row} for row in tokens])
    theirs = {
        f"Grain's first fit from memory, {bins} rows": grain.experimental.FirstFitPackIterDataset(
            source.to_iter_dataset(NO_THREADS),
            length_struct={"tokens": 1024},
            num_packing_bins=bins,
        ).batch(8)
        for bins in (64, 256)
    }
    filled = np.concatenate([batch["tokens_segment_ids"] > 0 for batch in ours()])
    assert filled.sum() == lengths.sum()
    yield _compare(
        "pack: 10 to 700 tokens into rows of 1,024", ours, theirs, filled.sum(), "tokens"
    )
    yield Cost("Padding in those rows", 100 * (1 - filled.mean()), "%")


def _rows(workload: workloads.Workload) -> Iterator[Result]:
    _, files, features, count, batch_size, _ = workload
    spec = tf_features(features)

    def read(paths=files, **options):
        return io.read_examples(paths, features, **options)

    def parsed(records, size=batch_size):
        return records.batch(size).map(lambda r: tf.io.parse_example(r, spec), AUTOTUNE)

    records = tf.data.TFRecordDataset(files, buffer_size=1 << 20)
    yield _compare(
        "unbatch, shuffle(10,000), batch(256)",
        lambda: read(batch_size=batch_size).unbatch().shuffle(10_000).batch(256),
        {"tf.data": parsed(records).unbatch().shuffle(10_000).batch(256).prefetch(AUTOTUNE)},
        count,
    )

    def masked(batch):
        return {
            key: tf.boolean_mask(column, batch["reward"] > 0.5) for key, column in batch.items()
        }

    def filtered():
        return read(batch_size=batch_size).filter(lambda batch: batch["reward"] > 0.5)

    theirs = parsed(records).map(masked, AUTOTUNE).prefetch(AUTOTUNE)
    for pair in zip(filtered(), theirs, strict=True):
        assert_same(*pair)
    yield _compare("filter by a row mask", filtered, {"tf.data, boolean_mask": theirs}, count)

    halves = [
        [shutil.copy(path, f"{path}.copy{i}") for i, path in enumerate(half)]
        for half in (files[:6], files[6:])
    ]
    inputs = [tf.data.TFRecordDataset(half, buffer_size=1 << 20) for half in halves]
    sampled = tf.data.Dataset.sample_from_datasets(inputs, [0.75, 0.25])
    choices = (np.random.default_rng(0).permutation(count) >= count * 3 // 4).astype(np.int64)
    chosen = tf.data.Dataset.choose_from_datasets(
        inputs, tf.data.Dataset.from_tensor_slices(choices)
    )
    yield _compare(
        "mix of two, batch(256)",
        lambda: io.mix([read(half) for half in halves], [3, 1]).batch(256),
        {
            "tf.data, sample_from_datasets": parsed(sampled, 256).prefetch(AUTOTUNE),
            "tf.data, choices drawn beforehand": parsed(chosen, 256).prefetch(AUTOTUNE),
        },
        count,
    )


def _trivial_steps(folder: Path, count: int = 40_000) -> Result:
    files = io.write_examples(folder / "numbers", {"x": np.arange(count)})
    features = {"x": io.FixedLenFeature([], "int64")}

    def chain(dataset):
        dataset = dataset.map(lambda row: {"x": row["x"] + 1})
        dataset = dataset.filter(lambda row: row["x"] >= 0)
        return dataset.map(lambda row: {"x": row["x"] * 2})

    parsed = (
        tf.data.TFRecordDataset(files)
        .batch(1024)
        .map(lambda records: tf.io.parse_example(records, tf_features(features)))
        .unbatch()
    )
    in_memory = grain.MapDataset.source([{"x": x} for x in np.arange(count)])
    theirs = {
        "tf.data": chain(parsed),
        "Grain, from memory": chain(in_memory).to_iter_dataset(NO_THREADS),
    }
    name = "map, filter and map, one element at a time"
    return _compare(name, lambda: chain(io.read_examples(files, features)), theirs, count)


def _compare(name, ours, theirs, count, unit="elements") -> Result:
    peers = {peer: lambda dataset=dataset: drain(dataset) for peer, dataset in theirs.items()}
    how = {"count": count, "unit": unit, "min_rounds": ROUNDS}
    return compare(name, lambda: drain(ours()), peers, **how)
