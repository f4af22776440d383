"""The opdock command and to_arrow.

A conversion is set against a script that does the same with tf.data or tf.train.Example, and with
the fastest library for the table's format. The rest is set against the calls that it is built on.
Both sides run in this process, so that neither pays for Python's start. Only --help is timed as a
process.
"""

import contextlib
import json
import os
import subprocess
import sys
import timeit
from functools import partial
from io import StringIO
from statistics import median

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import opdock_io as io
from benchmarks.harness import Cost, compare
from benchmarks.tf_data import ROUNDS, drain, fastest_buffer, set_ups, tf_features
from benchmarks.writing import clearing, in_place_example, write_records
from opdock_cli.main import run as run_command
from opdock_io._tables.parquet_writing import options_for


def command(*arguments):
    with contextlib.redirect_stdout(StringIO()) as output:
        assert run_command([str(argument) for argument in (*arguments, "--json")]) == 0
    return json.loads(output.getvalue())


def workloads():
    """With the formats in which the peers can hold each."""
    random = np.random.default_rng(0)
    rows = 100_000
    scalars = {f"int_{i}": random.integers(0, 10 ** (i % 6 + 1), rows) for i in range(20)}
    scalars |= {f"float_{i}": random.random(rows, np.float32) for i in range(20)}
    yield "40 scalars", scalars, 4096, ("Parquet", "JSON Lines", "CSV")
    lengths = random.integers(64, 1024, 15_000)
    tokens = io.Ragged.from_lengths(random.integers(0, 50_000, lengths.sum()), lengths)
    yield "token ids", {"tokens": tokens, "label": lengths % 2}, 1024, ("Parquet", "JSON Lines")
    images = [random.bytes(110_000) for _ in range(600)]
    yield "110 KB blobs", {"image": images, "label": np.arange(600)}, 16, ("Parquet",)


def reading(name, path, rows, batch_size):
    spec = io.infer_features(path)
    assert command("count", path)["records"] == rows
    assert command("verify", path)["files"][0]["whole"] == rows
    assert command("inspect", path)["features"].keys() == spec.keys()
    records = {"read_records": lambda: drain(io.read_records(path, batch_size=batch_size))}
    examples = {"read_examples": lambda: drain(io.read_examples(path, spec, batch_size=batch_size))}
    for verb, peers in (("count", records), ("verify", records), ("inspect", examples)):
        ours = partial(command, verb, path)
        yield compare(f"{verb}, {name}", ours, peers, count=rows, unit="records")


def as_arrow(column):
    if isinstance(column, tf.RaggedTensor):
        return pa.ListArray.from_arrays(column.row_splits.numpy(), column.values.numpy())
    return pa.array(column.numpy())


def tables_from(batches, rows):
    """Tables of at least so many rows, while tf.data parses later ones."""
    group = []
    for batch in batches:
        group.append(pa.record_batch({name: as_arrow(column) for name, column in batch.items()}))
        if sum(map(len, group)) >= rows:
            yield pa.Table.from_batches(group)
            group = []
    if group:
        yield pa.Table.from_batches(group)


def write_parquet(batches, path, like):
    """With the schema, the options and the row groups of opdock's file."""
    schema, options, rows = like
    with pq.ParquetWriter(path, schema, **options) as writer:
        for table in tables_from(batches, rows):
            writer.write_table(table)


def write_text(batches, path, rows):
    with path.open("wb") as file:
        for number, frame in enumerate(map(pl.from_arrow, tables_from(batches, rows))):
            if path.suffix == ".csv":
                frame.write_csv(file, include_header=not number)
            else:
                frame.write_ndjson(file)


def rows_in(path):
    """The quickest ways to the rows of a table, as dicts of Python's values."""

    def with_pyarrow():
        for batch in pq.ParquetFile(path).iter_batches(256):
            yield from batch.to_pylist()

    def with_polars():
        read = {".parquet": pl.read_parquet, ".csv": pl.read_csv, ".jsonl": pl.read_ndjson}
        return read[path.suffix](path).iter_rows(named=True)

    def with_msgspec():
        with path.open("rb") as file:
            yield from map(msgspec.json.Decoder().decode, file)

    others = {".parquet": {"pyarrow": with_pyarrow}, ".jsonl": {"msgspec": with_msgspec}}
    return {"Polars": with_polars} | others.get(path.suffix, {})


def write_examples(rows, path):
    serialized = (in_place_example(row).SerializeToString() for row in rows())
    write_records(tf.io.TFRecordWriter, path, serialized, "")


def converting(name, path, rows, batch_size, form):
    extension = {"Parquet": ".parquet", "JSON Lines": ".jsonl", "CSV": ".csv"}[form]
    table, ours, theirs = (path.with_name(stem + extension) for stem in ("table", "ours", "theirs"))
    command("convert", "--force", path, table)
    spec = tf_features(io.infer_features(path))
    parse = partial(tf.io.parse_example, features=spec)
    (batches,) = set_ups([str(path)], fastest_buffer([str(path)]), batch_size, parse).values()
    if form == "Parquet":
        first = pq.ParquetFile(table).read_row_group(0)
        like = first.schema, options_for(first, "snappy"), len(first)
        peers = {"tf.data, pyarrow": partial(write_parquet, batches, theirs, like)}
    else:
        peers = {"tf.data, Polars": partial(write_text, batches, theirs, batch_size)}
    next(iter(peers.values()))()
    assert list(rows_in(theirs)["Polars"]()) == list(rows_in(table)["Polars"]())
    timed = partial(compare, count=rows, unit="records")
    job = partial(command, "convert", path, ours)
    yield timed(f"to {form}, {name}", job, peers, prepare=clearing(ours, theirs), min_rounds=ROUNDS)

    ours, theirs = ours.with_suffix(".tfrecord"), theirs.with_suffix(".tfrecord")
    clearing(ours)()
    (job := partial(command, "convert", table, ours))()
    assert ours.read_bytes() == path.read_bytes()
    peers = {
        f"{library}, tf.train.Example": partial(write_examples, read, theirs)
        for library, read in rows_in(table).items()
    }
    yield timed(f"from {form}, {name}", job, peers, prepare=clearing(ours, theirs))


def to_arrow(name, path, rows, batch_size):
    dataset = io.read_examples(path, io.infer_features(path), batch_size=batch_size)
    table = dataset.to_arrow().read_all()
    for key in table.column_names:
        assert np.array_equal(table[key], np.concatenate([batch[key] for batch in dataset]))
    del table
    peers = {"read_examples": lambda: drain(dataset)}
    ours = lambda: drain(dataset.to_arrow())  # noqa: E731
    return compare(f"to_arrow, {name}", ours, peers, count=rows, unit="records")


def start_up():
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    arguments = [sys.executable, "-m", "opdock_cli", "--help"]
    ours = partial(subprocess.run, arguments, env=environment, check=True, capture_output=True)
    return Cost("`opdock --help`", 1000 * median(timeit.repeat(ours, number=1, repeat=15)), "ms")


def run(folder):
    yield start_up()
    for name, columns, batch_size, forms in workloads():
        path, rows = folder / "data.tfrecord", len(next(iter(columns.values())))
        io.write_examples(path, columns)
        yield from reading(name, path, rows, batch_size)
        if name == "40 scalars":
            yield to_arrow(name, path, rows, batch_size)
        for form in forms:
            yield from converting(name, path, rows, batch_size, form)
