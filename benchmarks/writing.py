"""Writing records and Examples, against TFRecordWriter and tf.train.Example."""

import os
from functools import partial

import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks.harness import compare


def in_place_example(row):
    """The fastest way, which copies no message."""
    example = tf.train.Example()
    features = example.features.feature
    for name, value in row.items():
        values = value if type(value) is list else [value]
        if type(values[0]) is int:
            features[name].int64_list.value.extend(values)
        elif type(values[0]) is float:
            features[name].float_list.value.extend(values)
        else:
            features[name].bytes_list.value.extend(values)
    return example


PEER = "tf.train.Example, filled in place"


def scalars(rng, count):
    columns = {f"int_{i}": rng.integers(0, 10 ** (1 + i % 6), count) for i in range(20)}
    columns |= {f"float_{i}": rng.random(count, np.float32) for i in range(15)}
    words = np.array([b"word-%d" % i for i in range(1000)], object)
    return columns | {f"text_{i}": rng.choice(words, count) for i in range(5)}


def tokens(rng, count):
    lengths = rng.integers(64, 1025, count)
    ids = io.Ragged.from_lengths(rng.integers(0, 50_000, lengths.sum()), lengths)
    return {"tokens": ids, "label": rng.integers(0, 10, count)}


def blobs(rng, count):
    images = [rng.bytes(110_000) for _ in range(count)]
    return {"image": np.array(images, object), "label": rng.integers(0, 1000, count)}


def rows_of(columns):
    lists = [c.to_list() if isinstance(c, io.Ragged) else c.tolist() for c in columns.values()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*lists, strict=True)]


def clearing(*paths):
    """Deletes the last round's files, so that each side writes a new one."""
    return lambda: [path.unlink(missing_ok=True) for path in paths]


def write_records(writer_type, path, records, compression):
    with writer_type(str(path), compression) as writer:
        for record in records:
            writer.write(record)


def read_back(path, compression):
    batches = tf.data.TFRecordDataset(str(path), compression).batch(1024)
    return [record for batch in batches.as_numpy_iterator() for record in batch]


def as_small(folder, data, compression):
    """TensorFlow's fastest level of compression whose file is no larger than opdock's."""
    for level in range(1, 10) if compression else ():
        options = tf.io.TFRecordOptions(compression, compression_level=level)
        write_records(tf.io.TFRecordWriter, folder / "theirs", data, options)
        if (folder / "theirs").stat().st_size <= (folder / "ours").stat().st_size:
            return options
    return compression


def against(folder, workload, ours, peers, count):
    prepare = clearing(folder / "ours", folder / "theirs")
    return compare(workload, ours, peers, count=count, unit="records", prepare=prepare)


def examples(folder, name, columns, compression=""):
    rows = rows_of(columns)

    def ours(data):
        io.write_examples(folder / "ours", data, compression=compression)

    def theirs(data):
        dicts = rows_of(data) if data is columns else data
        serialized = (in_place_example(row).SerializeToString() for row in dicts)
        write_records(tf.io.TFRecordWriter, folder / "theirs", serialized, options)

    ours(columns)
    written = read_back(folder / "ours", compression)
    assert list(map(tf.train.Example.FromString, written)) == list(map(in_place_example, rows))
    options = as_small(folder, written, compression)
    ours(rows)
    assert read_back(folder / "ours", compression) == written
    for form, data in (("columns", columns), ("dicts", rows)):
        workload = f"write_examples from {form}: {name}"
        job, peers = partial(ours, data), {PEER: partial(theirs, data)}
        yield against(folder, workload, job, peers, len(rows))


def encoding(name, rows):
    def ours():
        return [io.encode_example(row) for row in rows]

    def theirs():
        return [in_place_example(row).SerializeToString() for row in rows]

    parse = tf.train.Example.FromString
    assert list(map(parse, ours())) == list(map(parse, theirs()))
    peers = {PEER: theirs}
    return compare(f"encode_example: {name}", ours, peers, count=len(rows))


def records(folder, name, data, compression=""):
    ours = partial(write_records, io.RecordWriter, folder / "ours", data, compression)
    ours()
    options = as_small(folder, data, compression)
    theirs = partial(write_records, tf.io.TFRecordWriter, folder / "theirs", data, options)
    assert read_back(folder / "ours", compression) == data
    workload, peers = f"RecordWriter.write: {name}", {"TFRecordWriter": theirs}
    return against(folder, workload, ours, peers, len(data))


def run(folder):
    rng = np.random.default_rng(0)
    table, ids = scalars(rng, 10_000), tokens(rng, 4000)
    integers = {f"int_{i}": rng.integers(0, 10**6, 10_000) for i in range(30)}
    yield from examples(folder, "30 integer features", integers)
    yield from examples(folder, "40 scalar features", table)
    yield from examples(folder, "40 scalar features, gzip", table, compression="GZIP")
    yield from examples(folder, "64 to 1,024 token ids", ids)
    yield from examples(folder, "110 KB blobs and a label", blobs(rng, 400))
    yield encoding("40 scalar features", rows_of(table)[:1000])
    yield encoding("3 scalar features", [{"id": i, "x": 0.5, "y": b"cat"} for i in range(5000)])
    yield records(folder, "16 bytes", [rng.bytes(16) for _ in range(1000)] * 30)
    yield records(folder, "16 MB", [os.urandom(16 << 20)] * 4)
    yield records(folder, "Examples, gzip", list(map(io.encode_example, rows_of(table))), "GZIP")
