"""The `tf.data` side of the reading benchmarks, and the check that both sides agree."""

import os
import timeit
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks.harness import Job, Result, compare
from benchmarks.workloads import Workload
from opdock_io.features import Features

AUTOTUNE = tf.data.AUTOTUNE
ROUNDS = 7  # Threaded jobs vary more from round to round.
_READERS = 8
_PLAIN = "tf.data, batch().map()"


def drain(elements: Iterable[Any]) -> None:
    deque(elements, maxlen=0)


def tf_features(features: Features) -> dict[str, Any]:
    converted = {}
    for name, feature in features.items():
        fields = {**vars(feature), "dtype": tf.as_dtype(feature.dtype)}
        fields.pop("optional", None)
        if isinstance(feature, io.RaggedFeature):
            fields["row_splits_dtype"] = tf.int64
        converted[name] = getattr(tf.io, type(feature).__name__)(**fields)
    return converted


class _Rows:
    """The records of a dataset of dicts, for which making tensors one at a time is far slower."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._batches:
            for row in zip(*map(_rows_of, batch.values()), strict=True):
                yield dict(zip(batch, row, strict=True))


def _rows_of(column: Any) -> Iterable[Any]:
    if not isinstance(column, tf.RaggedTensor):
        return column.numpy()
    values, splits = column.values.numpy(), column.row_splits.numpy().tolist()
    return [values[start:stop] for start, stop in pairwise(splits)]


def set_ups(
    files: list[str],
    read: Callable[[Any], Any],
    batch_size: int | None,
    parse: Callable[[Any], Any] | None = None,
    parse_single: Callable[[Any], Any] | None = None,
    has_large_records: bool = False,
) -> dict[str, Any]:
    """The pipelines that are fastest on some workload. The first keeps opdock's order."""

    def pipeline(paths: Any, parallel: int | None = None, size: int | None = batch_size) -> Any:
        dataset = read(paths).batch(size) if size else read(paths)
        parser = parse if size or not parse else parse_single or parse
        return dataset.map(parser, num_parallel_calls=parallel) if parse else dataset

    datasets = {_PLAIN: pipeline(files, AUTOTUNE).prefetch(AUTOTUNE)}
    if len(files) > 1:  # Many files are dealt to a few readers, as a pipeline for each is slow.
        lists = tf.ragged.constant([files[i::_READERS] for i in range(min(len(files), _READERS))])
        datasets["tf.data, interleave"] = (
            tf.data.Dataset.from_tensor_slices(lists)
            .interleave(pipeline, num_parallel_calls=AUTOTUNE, deterministic=False)
            .prefetch(AUTOTUNE)
        )
    if not batch_size or (batch_size < 16 and not has_large_records):
        rows = pipeline(files, AUTOTUNE, 1024).prefetch(2).unbatch()
        datasets["tf.data, batch, parse, unbatch"] = rows.batch(batch_size) if batch_size else rows
    if not batch_size:
        datasets["tf.data's batches, split in NumPy"] = _Rows(
            pipeline(files, AUTOTUNE, 1024).prefetch(2)
        )
    return datasets


def fastest_buffer(files: list[str], compression: str = "") -> Callable[[Any], Any]:
    """A `TFRecordDataset` with the `buffer_size` that reads these files soonest."""

    def seconds(size: int) -> float:
        records = tf.data.TFRecordDataset(files[: 1 + len(files) // 16], compression, size)
        last = records.batch(256).skip(1 << 40)  # It reads all, and hands nothing to Python.
        return min(timeit.repeat(lambda: drain(last), number=1, repeat=3))

    best = min((1 << 16, 1 << 18, 1 << 20, 1 << 23), key=seconds)
    return lambda paths: tf.data.TFRecordDataset(paths, compression, best)


def assert_same(ours: Any, theirs: Any) -> None:
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for name in ours:
            assert_same(ours[name], theirs[name])
    elif isinstance(ours, io.Ragged):
        assert_same(ours.values, theirs.values)
        assert_same(ours.row_splits, theirs.row_splits)
    elif isinstance(ours, io.Sparse):
        assert_same(tuple(ours), (theirs.indices, theirs.values, theirs.dense_shape))
    elif isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, bytes):
        assert ours == theirs.numpy()
    else:
        assert np.array_equal(ours, theirs.numpy())


def compare_datasets(
    name: str, ours: Callable[[], Any], theirs: dict[str, Any], count: int
) -> Result:
    """`ours` makes the dataset anew each time, while the `tf.data` ones are built in advance."""
    for pair in zip(ours(), theirs[_PLAIN], strict=True):
        assert_same(*pair)
    peers: dict[str, Job] = {peer: lambda d=d: drain(d) for peer, d in theirs.items()}  # type: ignore[misc]
    return compare(
        name,
        lambda: drain(ours()),
        peers,
        count=count,
        unit="records",
        min_rounds=ROUNDS,
    )


def compare_examples(workload: Workload) -> Result:
    name, files, features, count, batch_size, compression = workload
    spec = tf_features(features)
    theirs = set_ups(
        files,
        fastest_buffer(files, (compression or "").upper()),
        batch_size,
        lambda serialized: tf.io.parse_example(serialized, spec),
        lambda serialized: tf.io.parse_single_example(serialized, spec),
        has_large_records=os.path.getsize(files[0]) * len(files) > count << 20,
    )
    name += f", batch {batch_size:,}" if batch_size else ", one at a time"
    return compare_datasets(
        name,
        lambda: io.read_examples(files, features, batch_size=batch_size),
        theirs,
        count,
    )
