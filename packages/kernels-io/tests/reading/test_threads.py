"""Threads share the reading of files, and change nothing that comes out."""

import gzip
import os
import random
import threading
import warnings
from contextlib import closing
from dataclasses import replace
from itertools import accumulate

import pytest

import opdock
import opdock_io as io
from opdock import raw_ops
from opdock.parallel import Pool
from opdock_io._files.inflated import InflatedFile
from opdock_io._formats.tfrecord.scan import scan
from opdock_testing import MemoryFileSystem, isolated_runtime

THREADS = 1, 2, 5, 16
PATIENCE = 20


class InSmallPieces(opdock.Format):
    """TFRecord, with as many edges of pieces in a small file as a huge one has."""

    def __init__(self, size):
        self.size = size

    def chunks(self, request):
        request.size = self.size
        return raw_ops.TFRecordReader().chunks(request)


def misleading_records(rng, frame, size):
    def payload():
        length = rng.choice([0, 5, size // 3, size - 16, size, 3 * size]) + rng.randrange(3)
        inner = frame([rng.randbytes(rng.randrange(20)) for _ in range(1 + length // 26)])
        return rng.choice([rng.randbytes(length), bytes(length), inner, inner[:length]])

    return [payload() if rng.random() < 0.4 else rng.randbytes(9) for _ in range(60)]


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(3):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 40])] = rng.choice([bytes([data[at] ^ 1]), bytes(40)])
    return bytes(data[: len(data) - rng.randrange(2) * 5])


def with_warnings(records):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return list(records), sorted(str(each.message) for each in caught)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("is_damaged", [False, True])
@pytest.mark.parametrize("size", [64, 300, 1000])
def test_the_output_is_the_same_on_any_threads(save, tfrecord, rng, size, is_damaged, shuffle):
    contents = [misleading_records(rng, tfrecord.frame, size) for _ in range(3)]
    data = [tfrecord.frame(records) for records in contents]
    data = [damaged(rng, each) for each in data] if is_damaged else data
    paths = [save(data[0]), save(gzip.compress(data[1])), save(data[2])]
    options = {"shuffle": shuffle, "on_error": "skip", "reader": InSmallPieces(size)}
    first, *others = (with_warnings(io.read_records(paths, threads=n, **options)) for n in THREADS)
    assert others == [first] * 3
    assert bool(first[1]) == is_damaged
    if not is_damaged:
        written = [record for records in contents for record in records]
        assert sorted(first[0]) == sorted(written)
        assert (first[0] != written) == shuffle


@pytest.mark.parametrize("seed", range(30))
def test_pieces_give_what_one_read_of_the_file_does(save, tfrecord, seed):
    def items(request):
        for chunk in raw_ops.TFRecordReader().chunks(request):
            for row, record in enumerate(chunk.records()):
                yield record, chunk.positions[row], chunk.number + row

    rng = random.Random(seed)
    size = rng.choice([17, 64, 200])
    data = tfrecord.frame(misleading_records(rng, tfrecord.frame, size))
    whole = opdock.ChunkRequest(save(damaged(rng, data) if seed % 3 else data), skips_damage=True)
    with closing(Pool(4)) as pool:
        in_pieces = replace(whole, size=size)
        in_pieces.map = lambda function, items: pool.map(function, items, lambda: 4)
        assert with_warnings(items(in_pieces)) == with_warnings(items(whole))


def test_records_around_and_above_the_real_size_of_a_piece(save, tfrecord, rng):
    nested = tfrecord.frame([bytes(100)] * 1000)
    records = [rng.randbytes(5) + nested * n for n in [3] * 20 + [40, 0, 18, 19] + [2] * 20]
    path = save(records)
    for threads in THREADS:
        assert list(io.read_records(path, threads=threads)) == records


def test_large_records_after_small_ones_outgrow_the_room_before_a_piece(save, rng):
    records = [rng.randbytes(size) for size in [100] * 3000 + [60_000] * 20]
    reader = InSmallPieces(1 << 16)
    assert list(io.read_records(save(records), reader=reader, threads=4)) == records


def test_a_file_that_is_cut_between_records_while_it_is_read(save, tfrecord):
    path = save([b"record"] * 1000)
    chunks = raw_ops.TFRecordReader().chunks(opdock.ChunkRequest(path, size=200))
    next(chunks)
    os.truncate(path, len(tfrecord.frame([b"record"] * 800)))
    with pytest.raises(opdock.errors.DataLossError, match="cut short of its size"):
        list(chunks)


class Meeting:
    """The first `count` threads to `attend` wait for each other."""

    def __init__(self, count):
        self.count, self.threads, self.has_met = count, set(), threading.Event()
        self.was_missed = False

    def attend(self):
        self.threads.add(threading.get_ident())
        if len(self.threads) >= self.count:
            self.has_met.set()
        if not self.has_met.wait(PATIENCE):
            self.was_missed = True
            self.has_met.set()


def test_several_reads_of_one_file_are_in_flight_at_once(tfrecord, monkeypatch):
    records, files, meeting = [bytes(1000)] * 20_000, MemoryFileSystem(), Meeting(4)
    with isolated_runtime(file_systems={"": files}).activate():
        io.write_file("/data", tfrecord.frame(records))
        with files.open_read("/data") as file:
            kind, read_into = type(file), type(file).read_into

        def read_together(self, offset, buffer):
            if offset >= 4 << 20:
                meeting.attend()
            return read_into(self, offset, buffer)

        monkeypatch.setattr(kind, "read_into", read_together)
        assert list(io.read_records("/data", threads=8)) == records
    assert meeting.has_met.is_set()
    assert not meeting.was_missed


@pytest.mark.parametrize("shuffle", [False, True])
def test_several_gzip_files_inflate_at_once(save, tfrecord, monkeypatch, rng, shuffle):
    data = gzip.compress(tfrecord.frame([rng.randbytes(1000) for _ in range(5000)]), 1)
    paths, meeting, fill, begun = [save(data) for _ in range(4)], Meeting(3), InflatedFile.fill, []

    def fill_together(self, buffer):
        if len(buffer) > 1 << 16:  # A shuffle first looks at one record.
            if begun or shuffle:  # In order, the first chunk shows that threads are worth it.
                meeting.attend()
            begun.append(True)
        return fill(self, buffer)

    monkeypatch.setattr(InflatedFile, "fill", fill_together)
    assert (
        sum(map(len, io.read_records(paths, threads=8, shuffle=shuffle, batch_size=500))) == 20_000
    )
    assert meeting.has_met.is_set()
    assert not meeting.was_missed


@pytest.mark.parametrize("threads", [1, 3])
def test_an_index_takes_no_framed_payload_for_records(save, tfrecord, threads):
    records = [tfrecord.frame([b"inner"] * 333)] * 500  # The scan's blocks begin within them.
    path = save(records)
    assert scan(path, threads).tolist() == [0, *accumulate(len(each) + 16 for each in records)]
