"""ArrayRecord files, against the format's own reader. Both verify hashes, and give `bytes`.

The peer gets the best of the settings and calls that its documentation offers: with and without
its threads and read-ahead, whole or in ranges. Records are text-like, as compressible as prose.
Both sides spend most of their time in the same zstd library, on all cores.
"""

from collections import deque

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

import opdock_io as io
from benchmarks.harness import compare

BATCH_SIZE = 256
FOR_LOOK_UPS = "readahead_buffer_size:0,max_parallelism:0"
SETTINGS = {"defaults": "", "4 MB ahead": "readahead_buffer_size:4M", "no threads": FOR_LOOK_UPS}
#: The size of records, how many there are, and how many share a chunk. TFDS writes one.
SHAPES = [
    ("200 B", 200, 100_000, 1),
    ("2 KB", 2000, 20_000, 1),
    ("110 KB", 110_000, 1024, 1),
    ("200 B", 200, 200_000, 256),
    ("2 KB", 2000, 20_000, 64),
]


def run(folder):
    for name, size, count, group in SHAPES:
        path = str(folder / f"{size}-{group}.array_record")
        write(path, size, count, group)
        shape = f"{name}, {group} to a chunk"
        # Batches of 28 MB would time page faults, on both sides.
        yield _in_order(path, shape, count, 32 if size > 100_000 else BATCH_SIZE)
        yield from _at_random(path, shape, count, min(count, 8192 if group == 1 else 1024))


def write(path, size, count, group):
    random = np.random.default_rng(size)
    if size > 100_000:  # Like photos, which do not compress.
        text = random.bytes(size * count)
    else:
        letters = np.frombuffer(b"eeetttaaooiinnsshhrrdlcumwfgypbvk", np.uint8)
        words = [random.choice(letters, n).tobytes() for n in random.integers(2, 10, 20_000)]
        picks = (len(words) ** random.random(size * count // 5)).astype(np.int64) - 1
        text = b" ".join([words[i] for i in picks.tolist()])
    writer = ArrayRecordWriter(path, f"group_size:{group}")
    for start in range(0, size * count, size):
        writer.write(text[start : start + size])
    writer.close()


def _each(function, items):
    return lambda: deque(map(function, items), 0)


def _in_order(path, shape, count, batch_size):
    def ours():
        return io.read_records(path, batch_size=batch_size)

    def ranges(options, step):
        def job():
            reader = ArrayRecordReader(path, options)
            for start in range(0, count, step):
                reader.read(start, min(start + step, count))

        return job

    def singly():
        reader = ArrayRecordReader(path)
        for _ in range(count):
            reader.read()

    assert [record for batch in ours() for record in batch] == ArrayRecordReader(path).read_all()
    peers = {"array_record, read()": singly}
    for name, options in SETTINGS.items():
        peers[f"array_record, {name}, whole"] = ranges(options, count)
        peers[f"array_record, {name}, in ranges"] = ranges(options, 4 * batch_size)
    rate = {"count": count, "unit": "records"}
    return compare(f"ArrayRecord in order, {shape}", lambda: deque(ours(), 0), peers, **rate)


def _at_random(path, shape, count, look_ups):
    order = np.random.default_rng(0).permutation(count)[:look_ups].tolist()
    batches = [order[i : i + BATCH_SIZE] for i in range(0, look_ups, BATCH_SIZE)]
    ours = io.IndexedRecords(path)
    readers = {
        "array_record": ArrayRecordReader(path, FOR_LOOK_UPS),
        "array_record, 32 KB buffer": ArrayRecordReader(
            path, FOR_LOOK_UPS, file_reader_buffer_size=1 << 15
        ),
    }
    assert (
        ours[batches[0]]
        == [ours[i] for i in batches[0]]
        == readers["array_record"].read(batches[0])
    )
    rate = {"count": look_ups, "unit": "records"}
    peers = {name: _each(reader.read, batches) for name, reader in readers.items()}
    batched = _each(ours.__getitem__, batches)
    yield compare(f"ArrayRecord at random, {shape}, in batches", batched, peers, **rate)
    peers = {name: _each(reader.read, [[i] for i in order]) for name, reader in readers.items()}
    singly = _each(ours.__getitem__, order)
    yield compare(f"ArrayRecord at random, {shape}, one at a time", singly, peers, **rate)
