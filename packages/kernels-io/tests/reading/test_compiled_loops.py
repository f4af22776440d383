"""The loops that split files, called directly so that a million inputs take seconds.

Each is compared with a plain reading of its format. tools/fuzz.py runs them with bounds checks.
"""

import os
import re

import numpy as np
import pytest

import opdock
from opdock_io._formats import lines
from opdock_io._formats.tfrecord import dali, framing, look_up, scan
from opdock_io._native.objects import contents_address

RUNS = int(os.environ.get("OPDOCK_FUZZ_RUNS", 1500))


def array_of(data):
    return np.frombuffer(data, np.uint8)


@pytest.fixture
def damaged_files(rng, mutated, tfrecord):
    """Some edits put in a header whose checksum holds and whose length lies."""
    sizes = [0, 1, 7, 8, 9, 30, 30, 511, 530]
    seeds = [
        tfrecord.frame(map(rng.randbytes, rng.choices(sizes, k=rng.randrange(4))))
        for _ in range(200)
    ]
    lies = [tfrecord.header(n) for n in (0, 5, 40, 2**31, 2**31 + 1, 2**63, 2**64 - 16, 2**64 - 1)]
    return (
        rng.choice([b"", b"", rng.choice(seeds), rng.choice(lies)])
        + mutated(rng, rng.choice(seeds), rng.choice(lies))
        for _ in range(RUNS)
    )


def extents(tfrecord, data):
    """The start and end of each record, for as long as the headers are sound."""
    at = 0
    while data[at : at + 12] == tfrecord.header(
        size := int.from_bytes(data[at : at + 8], "little")
    ):
        if size > 2**31:
            return
        yield at, at + size + 16
        at += size + 16


def is_one_record(tfrecord, data):
    return data == tfrecord.frame([data[12:-4]])


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="needs NUMBA_BOUNDSCHECK=1")
def test_fuzzing_would_see_a_load_out_of_bounds():
    with pytest.raises(IndexError):
        framing.find_header(array_of(bytes(20)), -1, 0)


def first_header(tfrecord, data, start):
    for at in range(start, len(data)):
        if data[at : at + 12] == tfrecord.header(int.from_bytes(data[at : at + 4], "little")):
            return at
    return -1


def test_fuzz_framing(damaged_files, tfrecord, rng):
    found = 0
    for data in damaged_files:
        expected = [0]
        for start, end in extents(tfrecord, data):
            if not is_one_record(tfrecord, data[start:end]):
                break
            expected.append(end)
        assert (framing.frame(array_of(data), 7).bounds - 7).tolist() == expected
        start = rng.randrange(20)
        at = framing.find_header(array_of(data), start, len(data))
        assert at == first_header(tfrecord, data, start)
        found += len(expected) - 1
    assert found > RUNS // 10


def test_fuzz_indexing(damaged_files, tfrecord):
    sound = 0
    for data in damaged_files:
        expected = list(extents(tfrecord, data))
        ends = np.empty(len(data) // 16 + 1, np.int64)
        count = scan._find_ends(array_of(data), 0, ends)
        assert ends[:count].tolist() == [end for _, end in expected]
        piece = (data[: expected[0][1]] if expected else data).ljust(16)
        is_sound = is_one_record(tfrecord, piece)
        assert look_up.is_sound(contents_address(piece), len(piece)) == is_sound
        spans = np.array([[12], [len(piece) - 16]], np.int64)
        assert look_up.first_unsound(array_of(piece), *spans) == (-1 if is_sound else 0)
        sound += is_sound
    assert sound > RUNS // 10


def test_fuzz_index_text(rng, mutated):
    seeds = [b"", b"0 16", b"0 16\n16 1000\r\n1016\t17\n", b"1 2 3 4 5 6 7"]
    for _ in range(RUNS):
        text = mutated(rng, rng.choice(seeds), b"9" * 9, b"9" * 18, b" ", b"\n", b"7")
        numbers = np.empty(len(text) // 2 + 1, np.int64)
        count = dali._parse_numbers(array_of(text), numbers)
        if re.search(rb"[^\d \t\r\n]|\d{19}", text):
            assert count == -1
        else:
            assert numbers[:count].tolist() == list(map(int, text.split()))


def test_fuzz_line_splitting(rng, mutated):
    seeds = [
        bytes(rng.choices(b"\r\n\x8aa", [1, rng.random() * 4, 9, 9], k=size)) for size in range(200)
    ]
    for _ in range(RUNS):
        text = mutated(rng, rng.choice(seeds), b"\r\n", b"\n", b"\r") or b"\n"
        count = lines._count_line_ends(array_of(text)) + (not text.endswith(b"\n"))
        table = np.empty((3, count), np.int64)
        assert lines._split_lines(array_of(text), table, 0) == len(text)
        expected = [line.removesuffix(b"\r") for line in text.removesuffix(b"\n").split(b"\n")]
        assert opdock.Chunk(text, *table).records() == expected


def test_checksums_of_every_length_around_the_wide_loops(rng, tfrecord):
    for size in [*range(500, 530), *range(2030, 2600), 110_001]:
        data = tfrecord.frame([rng.randbytes(size)])
        assert framing.frame(array_of(data), 0).bounds.tolist() == [0, len(data)]
        at = rng.randrange(12, len(data))
        damaged = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        assert framing.frame(array_of(damaged), 0).status == framing.BAD_PAYLOAD
