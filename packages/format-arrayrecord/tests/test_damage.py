import functools
import os
import random
import warnings
from collections import Counter

import numpy as np
import pytest

import opdock
import opdock_io as io
from opdock.errors import (
    DataLossError,
    DataLossWarning,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from opdock_arrayrecord._decoding import Damage
from opdock_arrayrecord._file import ArrayRecordFile
from opdock_testing import MemoryFileSystem, isolated_runtime

from .riegeli_writer import BLOCK, CODECS, Writer, build, encode, message, varint

RECORDS = [random.Random(i).randbytes(5000) for i in range(40)]
WHOLE, ENTRIES = build(RECORDS, "zstd", 2)
BEGINS = [begin for begin, _, _ in ENTRIES]


@pytest.fixture
def put():
    """Gives some bytes a path, in memory."""
    store = MemoryFileSystem()

    def put(contents):
        with store.open_write("memory://a") as file:
            file.write(contents)
        return "memory://a"

    with isolated_runtime(file_systems={"memory": store}).activate():
        yield put


def read(path, **options):
    chunks = opdock.raw_ops.ArrayRecordReader().chunks(opdock.ChunkRequest(path, **options))
    return (record for chunk in chunks for record in chunk.records())


def before_the_error(path, match=None):
    given = []
    with pytest.raises(DataLossError, match=match):
        given.extend(read(path))
    return given


def when_skipping(path):
    with pytest.warns(DataLossWarning):
        return list(read(path, skips_damage=True))


def flipped(contents, at):
    return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]


def test_a_file_that_is_cut_anywhere_gives_its_whole_chunks_and_an_error(put):
    whole, entries = build([*RECORDS, b"last"], "zstd", 2)
    ends = [begin for begin, _, _ in entries[1:]]
    edges = [*ends, *range(0, len(whole), BLOCK)]
    cuts = {edge + step for edge in edges for step in (-1, 0, 1, 24, 40)} | {*range(70)}
    for cut in sorted(cuts - {-1}):
        path, kept = put(whole[:cut]), [*RECORDS, b"last"]
        if cut <= ends[-1] + 40:
            kept = RECORDS[: 2 * sum(end <= cut for end in ends)]
        assert before_the_error(path, "cut short") == when_skipping(path) == kept
        with pytest.raises(DataLossError, match="cut short"):
            io.IndexedRecords(path, reader="ArrayRecordReader")


def test_any_changed_byte_is_noticed(put):
    headers = [*BEGINS[:2], *range(0, len(WHOLE), BLOCK)]
    places = {start + step for start in headers for step in range(0, 64, 3)}
    for at in sorted(places - {0, 3, 6} | {*range(8, len(WHOLE), 1999), len(WHOLE) - 1}):
        path = put(flipped(WHOLE, at))
        given, kept = before_the_error(path), when_skipping(path)
        assert given == RECORDS[: len(given)]
        assert len(kept) >= len(RECORDS) - 2
        assert kept == [record for record in RECORDS if record in kept]


def test_a_corrupt_chunk_is_named_and_costs_only_its_records(tmp_path):
    (path := tmp_path / "a").write_bytes(flipped(WHOLE, BEGINS[3] + 100))
    named = rf"chunk at byte {BEGINS[3]:,} \(records 6 to 7\) is corrupt"
    assert before_the_error(str(path), named) == RECORDS[:6]
    with pytest.warns(DataLossWarning, match=named):
        assert list(io.read_records(path, on_error="skip")) == RECORDS[:6] + RECORDS[8:]
    (tmp_path / "sound").write_bytes(WHOLE)
    indexed = io.IndexedRecords([tmp_path / "sound", path])
    assert indexed[[45, 48]] == [RECORDS[5], RECORDS[8]]
    for wanted in (46, [0, 47, 60]):
        with pytest.raises(DataLossError, match=named) as caught:
            indexed[wanted]
        assert caught.value.path == str(path)


@pytest.mark.parametrize("codec", CODECS)
def test_a_lone_record_is_verified_too(put, codec):
    whole, entries = build(RECORDS[:3], codec)
    indexed = io.IndexedRecords(put(flipped(whole, entries[1][0] + 100)))
    assert indexed[2] == RECORDS[2]
    with pytest.raises(DataLossError, match=r"\(record 1\) is corrupt"):
        indexed[1]


def test_with_no_footer_a_corrupt_header_costs_the_rest_of_its_block(put):
    path = put(flipped(WHOLE, BEGINS[2] + 9)[: BEGINS[-1]])
    assert before_the_error(path, f"header of the chunk at byte {BEGINS[2]:,}") == RECORDS[:4]
    following = sum(begin < BLOCK for begin in BEGINS) - 1  # The block header interrupts it.
    assert when_skipping(path) == RECORDS[:4] + RECORDS[2 * following : -2]


def test_a_long_file_with_no_footer_is_read_through(put):
    records = [bytes([i]) * 300_000 for i in range(60)]
    assert when_skipping(put(build(records, "none")[0][:-BLOCK])) == records


def test_joined_files_are_not_taken_for_the_first_alone(put):
    path = put(WHOLE + WHOLE)
    assert before_the_error(path, "footer") == when_skipping(path) == RECORDS * 2


@pytest.mark.parametrize("left_out", [0, 1, 2])
def test_a_chunk_that_the_footer_leaves_out_is_noticed(put, left_out):
    writer = Writer()
    for record in RECORDS[:3]:
        writer.add([record])
    del writer.entries[left_out]
    before_the_error(put(writer.finish()), "corrupt")


def test_a_footer_whose_total_is_not_that_of_its_chunks_is_noticed(put):
    writer = Writer()
    writer.add(RECORDS[:3])
    totals = message(1, 1, 4)
    footer = [b"\x0a" + varint(len(totals)) + totals, *writer.footer()[1:]]
    before_the_error(put(writer.finish(footer=footer)), "footer")


def test_a_file_that_shrinks_under_its_index(tmp_path):
    (path := tmp_path / "a").write_bytes(WHOLE)
    opened, unopened = io.IndexedRecords(path), io.IndexedRecords(path)
    assert opened[0] == RECORDS[0]
    os.truncate(path, BEGINS[5])
    for wanted in (30, [2, 30]):
        with pytest.raises(DataLossError, match="cut short"):
            opened[wanted]
    with pytest.raises(FailedPreconditionError, match="stale"):
        unopened[0]


@pytest.mark.parametrize("codec", ["brotli", "snappy", "zstd"])
@pytest.mark.parametrize("claim", [0, 99, 101, 1 << 39])
def test_a_size_that_is_sealed_but_wrong_is_corrupt(put, codec, claim):
    mark, compress = CODECS[codec]
    writer, data = Writer(), mark + b"\0" + varint(claim) + bytes(compress(bytes(100)))
    writer.add([b""], data=data, size=claim)
    path = put(writer.finish())
    before_the_error(path, "corrupt")
    with pytest.raises(DataLossError, match="corrupt"):
        io.IndexedRecords(path)[0]


@pytest.mark.parametrize("others", [0, 20])
@pytest.mark.parametrize("codec", ["brotli", "snappy", "zstd"])
def test_chunks_do_not_make_up_for_each_other(put, codec, others):
    """The first of two streams is a byte short, and the second a byte long."""
    mark, compress = CODECS[codec]
    first, second = (bytes(compress(record[:50])) for record in RECORDS[:2])
    cut = first[:-1], second[:1] + b"?" + second[1:] if codec == "snappy" else b"?" + second
    for pair in cut, (bytes(compress(bytes(49))), bytes(compress(bytes(51)))):
        writer = Writer()
        for stream in pair:
            writer.add([bytes(50)], data=mark + b"\0" + varint(50) + stream)
        for _ in range(others):
            writer.add([b"sound"], codec)
        path = put(writer.finish())
        assert when_skipping(path) == [b"sound"] * others
        with pytest.raises(DataLossError, match=r"\(record 0\) is corrupt"):
            io.IndexedRecords(path)[:]


def test_snappy_copies_nothing_from_the_chunk_before(put):
    writer = Writer()
    writer.add([b"sound"], "snappy")
    writer.add([bytes(4)], data=b"s\0\4\4" + b"\1\4")  # Four bytes, from four before.
    assert when_skipping(put(writer.finish())) == [b"sound"]


def test_a_chunk_past_the_limit_is_refused(put):
    writer = Writer()
    writer.add([b""], data=b"z\0" + varint(1 << 32) + bytes(1 << 18), size=1 << 32)
    with pytest.raises(ResourceExhaustedError, match="under 4 GiB"):
        list(read(put(writer.finish())))


def test_a_later_version_is_refused(put):
    writer = Writer()
    with pytest.raises(UnimplementedError, match="version 2"):
        list(read(put(writer.finish(footer=writer.footer(version=2)))))


def _mutated(chance, data):
    data, at = bytearray(data), chance.randrange(len(data) + 1)
    put_in = [b"", chance.randbytes(1), b"\0", b"\xff" * 9, varint(_odd_number(chance, at))]
    data[at : at + chance.choice([0, 1, 1, 2, len(data)])] = chance.choice(put_in)
    return bytes(data)


def _odd_number(chance, near):
    return chance.choice([0, near + 1, max(0, near - 1), (1 << chance.randrange(1, 65)) - 1])


@functools.cache
def _group(number, codec):
    """Records, and their chunk's data. To compress takes longer than to read."""
    chance = random.Random(number)
    records = [chance.randbytes(3) * chance.randrange(9) for _ in range(chance.randrange(1, 4))]
    return records, encode(records, codec)


def _fuzzed_file(chance):
    """Hashes are made after each change. Gives the file, and the records that are untouched."""
    writer, sound = Writer(), []
    if chance.random() < 0.2:  # A block header then falls among the chunks.
        writer.chunk(bytes(BLOCK - 104 - chance.randrange(150)), b"p")
    codec, count = chance.choice(list(CODECS)), chance.choice([1, 1, 1, 2, 2, 2, 3, 3, 11, 11])
    for _ in range(count):
        records, data = _group(chance.randrange(200), codec)
        changes, change = {}, chance.randrange(5 + 5 * count)
        if change == 0:
            changes = {"count": _odd_number(chance, len(records)) % 300}
        elif change == 1:
            changes = {"size": _odd_number(chance, sum(map(len, records)))}
        elif change == 2:
            changes = {"kind": chance.choice([b"p", b"m", b"\0"])}
        elif change < 8:
            changes = {"data": _mutated(chance, data)}
        writer.add(records, **{"data": data} | changes)
        sound += [] if changes else records
    footer, change = writer.footer(), chance.randrange(8)
    at = chance.randrange(len(writer.entries))
    if change == 0:
        footer[at] = _mutated(chance, footer[at])
    elif change == 1:
        footer[at + 1] = message(*(_odd_number(chance, value) for value in writer.entries[at]))
    contents = writer.finish(codec if chance.random() < 0.1 else "none", footer)
    if change == 2:
        contents = contents[: chance.randrange(writer.entries[-1][0] + 200)]
    return contents, sound if change > 2 else []


def test_fuzz_sealed_chunks_and_footers(put):
    chance = random.Random(os.environ.get("OPDOCK_FUZZ_SEED", "0"))
    reader = opdock.raw_ops.ArrayRecordReader()
    refusals = DataLossError, InvalidArgumentError, ResourceExhaustedError, UnimplementedError
    indexed = 0
    for _ in range(int(os.environ.get("OPDOCK_FUZZ_RUNS", 500))):
        contents, sound = _fuzzed_file(chance)
        path = put(contents)
        with warnings.catch_warnings(record=True) as losses:
            warnings.simplefilter("always")
            try:
                records = list(read(path, skips_damage=True))
                index = reader.index([path])
            except refusals:
                continue
        assert set(sound) <= set(records)
        try:
            taken = index.take(np.arange(len(index), dtype=np.int64)).records()
        except refusals:
            assert losses
        else:
            indexed += 1
            assert taken == records
        for i in range(min(len(index), 3)):
            try:
                record = index.record(i)
            except refusals:
                assert losses
            else:
                assert record in records
    assert indexed


def test_fuzz_one_chunk_of_messages():
    """With no padding and no footer an input is quick, so this one can have many more."""
    chance, store = random.Random(os.environ.get("OPDOCK_FUZZ_SEED", "0")), MemoryFileSystem()
    runs, outcomes = int(os.environ.get("OPDOCK_FUZZ_RUNS", 2000)), Counter()
    with store.open_write("a") as output, store.open_read("a") as opened:
        for run in range(runs):
            if run % 50 == 0:
                rows = [[_odd_number(chance, 9) >> 1 for _ in range(3)] for _ in range(run % 7 + 1)]
                records, codec = [message(*row) for row in rows], chance.choice(list(CODECS))
                whole = encode(records, codec)
            writer, given, data, change = Writer(), records, whole, chance.randrange(12)
            if change < 3:
                data = encode(given := [*records[1:], _mutated(chance, records[0])])
            elif change < 9:
                data = _mutated(chance, _mutated(chance, data) if change < 5 else data)
            count, size = len(given), sum(map(len, given))
            count = _odd_number(chance, count) % 300 if change == 9 else count
            size = _odd_number(chance, size) if change == 10 else size
            begin = writer.chunk(data, b"r", count, size)
            output.write_at(0, writer.file)
            try:
                fields = ArrayRecordFile("a", opened).messages(begin, len(writer.file)).tolist()
            except Damage:
                fields = None
            assert fields == rows or change < 11
            outcomes[fields is None] += 1
    assert min(outcomes[False], outcomes[True]) > runs // 10
