"""Random look-ups, against the random-access TFRecord readers on PyPI, and against bare pread.

The peers verify no checksum. tfr-reader is driven through its compiled reader, which is far faster
than its public dataset class. tfd-utils gives only parsed Examples. tfrecord has no look-up.
"""

import os
from contextlib import redirect_stdout

import numpy as np
from tfd_utils import TFRecordRandomAccess
from tfr_reader.cython.indexer import TFRecordFileReader
from tfr_reader.example import decode

import opdock_io as io
from benchmarks.harness import compare

BATCH_SIZE = 256


def run(folder):
    for name, size, count in [
        ("200 B", 200, 100_000),
        ("4 KB", 4000, 20_000),
        ("110 KB", 110_000, 768),
    ]:
        yield from _raw(os.path.join(folder, f"{size}.tfrecord"), name, size, count)
    yield from _parsed(os.path.join(folder, "examples.tfrecord"), 10_240)


def _order(count):
    order = np.random.default_rng(0).permutation(count).tolist()
    return order, [order[i : i + BATCH_SIZE] for i in range(0, count, BATCH_SIZE)]


def _each(function, items):
    def job():
        for item in items:
            function(item)

    return job


def _raw(path, name, size, count):
    random = np.random.default_rng(size)
    with io.RecordWriter(path) as writer:
        for _ in range(count):
            writer.write(random.bytes(size))
    ours, peer = io.IndexedRecords(path), TFRecordFileReader(path, False)
    order, batches = _order(count)

    def peer_batch(batch):
        return [peer.get_example(i) for i in batch]

    assert ours[batches[0]] == [ours[i] for i in batches[0]] == peer_batch(batches[0])
    rate = {"count": count, "unit": "records"}
    singly = _each(ours.__getitem__, order)
    peers = {"tfr-reader": _each(peer.get_example, order)}
    yield compare(f"Random look-ups, {name}, one at a time", singly, peers, **rate)
    peers = {"tfr-reader": _each(peer_batch, batches)}
    batched = _each(ours.__getitem__, batches)
    yield compare(f"Random look-ups, {name}, in batches", batched, peers, **rate)
    with open(path, "rb") as file:
        descriptor, framed = file.fileno(), size + 16

        def pread():
            for i in order:
                os.pread(descriptor, framed, i * framed)

        yield compare(
            f"Random look-ups, {name}, against no checks", singly, {"os.pread": pread}, **rate
        )


def _parsed(path, count):
    random = np.random.default_rng(0)
    keys = [str(i) for i in range(count)]
    columns = {"label": np.arange(count), "x": random.random((count, 64), np.float32)}
    io.write_examples(path, {"key": keys, **columns})
    features = {"label": io.FixedLenFeature([], "int64"), "x": io.FixedLenFeature([64], "float32")}
    ours, compiled = io.IndexedRecords(path, features), TFRecordFileReader(path, False)
    with redirect_stdout(None):
        by_key = TFRecordRandomAccess(path, use_pread=True)

    def tfd_utils(i):
        found = by_key.get_record(keys[i]).features.feature
        x = np.array(found["x"].float_list.value, np.float32)
        return {"label": found["label"].int64_list.value[0], "x": x}

    def tfr_reader(i):
        found = decode(compiled.get_example(i))
        return {"label": found["label"].value[0], "x": np.array(found["x"].value, np.float32)}

    def stacked(look_up):
        def batch_of(indices):
            rows = [look_up(i) for i in indices]
            return {name: np.array([row[name] for row in rows]) for name in features}

        return batch_of

    order, batches = _order(count)
    peers = {"tfd-utils": tfd_utils, "tfr-reader": tfr_reader}
    for look_up in (ours.__getitem__, *peers.values()):
        np.testing.assert_equal(ours[batches[0]], stacked(look_up)(batches[0]))
    rate = {"count": count, "unit": "records"}
    jobs = {name: _each(peer, order) for name, peer in peers.items()}
    singly, batched = _each(ours.__getitem__, order), _each(ours.__getitem__, batches)
    yield compare("Random Examples, parsed, one at a time", singly, jobs, **rate)
    jobs = {name: _each(stacked(peer), batches) for name, peer in peers.items()}
    yield compare("Random Examples, parsed, in batches", batched, jobs, **rate)
