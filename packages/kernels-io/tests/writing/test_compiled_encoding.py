"""Seeded values in every form, through the compiled encoders, against the protobuf library."""

import gc
import pickle
import random
import tracemalloc

import numpy as np
import pytest

import opdock_io as io
from opdock.errors import InvalidArgumentError
from opdock_io._examples.encoding import columns
from opdock_io._examples.encoding.schema import Field
from opdock_io._writing.deflate import Deflater
from opdock_protos.example import Example, SequenceExample

DTYPES = {"int64": "int64", "float": "float32", "bytes": "string"}
INTEGER_TYPES = [np.dtype(code) for code in "bBhHiIlLqQ"]


def count_of(rng):
    return rng.choice([1, 1, 1, 0, 2, rng.randrange(40), rng.randrange(140)])


def draw(rng, kind, count):
    """Values that sit at the edges of each length of a varint."""
    if kind == "int64":
        bits = rng.choice([1, 7, 8, 16, 32, 63])
        sign = rng.choice([1, 1, -1])
        edges = (2 ** rng.randrange(bits + 1) - rng.randrange(2) for _ in range(count))
        return [min(sign * rng.choice([e, rng.randrange(e + 1)]), 2**63 - 1) for e in edges]
    if kind == "float":
        usual = [0.0, -0.0, 0.1, 2.0**24, -1e30, 1e-45, float("inf")]
        return [rng.choice([*usual, rng.uniform(-1e6, 1e6)]) for _ in range(count)]
    longest = rng.choice([3, 3, 130, 130, 17_000, 40_000]) if count < 3 else 9
    sizes = [rng.randrange(max(longest - 40, 0), longest) for _ in range(count)]
    return [(rng.choice(["a", "é", "\0", "😀"]) + "x" * size)[:size].encode() for size in sizes]


def in_some_form(rng, kind, values):
    if kind == "bytes":
        item = rng.choice([bytes, bytes.decode, bytearray])
        array = np.array([*map(item, values), None], object)[:-1]
    elif kind == "float":
        item, array = (
            rng.choice([float, np.float64, np.float32]),
            np.array(values, rng.choice("fd")),
        )
    else:
        low, high = min(values, default=0), max(values, default=0)
        fitting = [t for t in INTEGER_TYPES if np.iinfo(t).min <= low and high <= np.iinfo(t).max]
        dtype = rng.choice(fitting + [np.dtype(bool)] * 5 * (low >= 0 and high <= 1))
        item, array = rng.choice([int, dtype.type]), np.array(values, dtype)
    forms = [array, np.repeat(array, 2)[::2], pickle.loads(pickle.dumps(array))]
    forms.append(array.astype(array.dtype.newbyteorder()))
    if len(values) % 2 == 0:
        forms += [array.reshape(2, -1), np.asfortranarray(array.reshape(2, -1))]
        shapes = [(2, -1), (1, 2, 1, -1), (-1, 2, 1)] * bool(values)
        forms += [array.reshape(shape).tolist() for shape in shapes]
    if values:
        forms += [list(map(item, values)), tuple(map(item, values))] * 3
    if len(values) == 1:
        forms += [item(values[0])] * 9 + [array.reshape(())]
    return rng.choice(forms)


def fill(feature, kind, values):
    getattr(feature, f"{kind}_list").SetInParent()
    getattr(feature, f"{kind}_list").value.extend(values)


def serialized(row, kinds):
    """An entry at a time, since the library orders keys in its own way."""
    example, entries = Example(), b""
    for name in sorted(row):
        if row[name] is not None:
            example.Clear()
            fill(example.features.feature[name], kinds[name], row[name])
            entries += example.features.SerializeToString()
    size, head = len(entries), b"\n"
    while size > 127:
        size, head = size >> 7, head + bytes([size & 127 | 128])
    return head + bytes([size]) + entries


def draw_kinds(rng):
    sizes = [rng.choice([0, 3, 13, 14, 15, rng.randrange(100, 130)]) for _ in range(6)]
    return {f"{i}".rjust(size, "k")[:size]: rng.choice([*DTYPES]) for i, size in enumerate(sizes)}


@pytest.fixture(autouse=True)
def _compiled(compile_values):
    compile_values(True)


@pytest.mark.parametrize("seed", range(25))
def test_fuzz_rows_and_columns(tmp_path, records_in, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(columns, "_BLOCK_BYTES", rng.choice([1, 5000, 1 << 20]))
    monkeypatch.setattr(columns, "_MAX_STRETCH_BYTES", rng.choice([20_000, 1 << 20]))
    kinds, table = draw_kinds(rng), {}
    for name, kind in kinds.items():
        width, gaps = rng.choice([None, None, 1, count_of(rng)]), rng.choice([0, 0.3])
        counts = [count_of(rng) if width is None else width for _ in range(40)]
        table[name] = [None if rng.random() < gaps else draw(rng, kind, n) for n in counts]
    rows = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    expected = [serialized(row, kinds) for row in rows]
    specs = {name: DTYPES[kind] for name, kind in kinds.items()}
    objects, arrays = {}, {}
    for name, cells in table.items():
        objects[name] = [None if c is None else in_some_form(rng, kinds[name], c) for c in cells]
        ragged = io.Ragged.from_rows([cell or [] for cell in cells], specs[name])
        missing = np.array([cell is None for cell in cells])
        is_dense = len(set(ragged.row_lengths())) == 1 and not missing.any()
        arrays[name] = (
            ragged.to_dense() if is_dense else io.Ragged(ragged.values, ragged.row_splits, missing)
        )
    dicts = [
        {name: objects[name][i] for name in rng.sample([*kinds], len(kinds))} for i in range(40)
    ]
    assert [io.encode_example(row) for row in dicts] == expected
    for data in (dicts, objects, arrays):
        for features in (None, specs):
            paths = io.write_examples(tmp_path / "data@3", data, features=features)
            assert [record for path in paths for record in records_in(path)] == expected
    paths = io.write_examples(tmp_path / "data@3", [arrays], batched=True)
    assert list(map(records_in, paths)) == [expected[i::3] for i in range(3)]


@pytest.mark.parametrize("seed", range(10))
def test_fuzz_steps(seed):
    rng, expected, lists = random.Random(seed), SequenceExample(), {}
    expected.context.SetInParent()
    for name, kind in draw_kinds(rng).items():
        lists[name] = []
        for _ in range(rng.randrange(1, 30)):
            step = expected.feature_lists.feature_list[name].feature.add()
            if values := rng.random() < 0.9 and [draw(rng, kind, count_of(rng))]:
                fill(step, kind, *values)
            lists[name].append(in_some_form(rng, kind, *values) if values else None)
    assert SequenceExample.FromString(io.encode_sequence_example({}, lists)) == expected


def test_fuzz_both_ways_take_and_refuse_the_same(compile_values):
    items = [0, 2**24, 2**24 + 1, -(2**63), 2**63, True, np.uint64(2**63), np.True_, np.int8(-1)]
    items += [0.5, 2.0, 2.0**24 + 1, 3.4028235e38, 3.5e38, float("nan"), np.float32(2**30), None]
    items += [b"a", "\udc80", "\ud800", np.str_("a\0"), np.bytes_(b"a\0"), np.float16(1), [], [1]]
    values = [*items, *([a, b] for a in items for b in items)]
    nests = [
        [],
        [1],
        [1, 2],
        [[1], [2]],
        [[1, 2]],
        ([0.5], [2]),
        [[1], []],
        [[1], 2],
        [["a"], ["b"]],
    ]
    values += [[a, b] for a in nests for b in nests] + [[[2**53 + 1, 0.5]], [2**40, 1e30]]
    values += [np.array([item]) for item in items] + [np.uint8([2, 0]).view(bool)]
    shapes = io.FixedLenFeature([2], "int64"), io.FixedLenSequenceFeature([2], "float32")

    def outcomes():
        for spec in (None, *DTYPES.values(), *shapes, io.FixedLenFeature([0], "int64")):
            for value in values:
                try:
                    yield io.encode_example({"x": value}, spec and {"x": spec})
                except InvalidArgumentError as error:
                    yield str(error)

    compiled = list(outcomes())
    compile_values(False)
    assert compiled == list(outcomes())


@pytest.mark.parametrize("count", [25_000, 150_000, 288_000, 289_000])
def test_fuzz_values_that_fill_the_scratch_space(count):
    row = {"a": [-1] * 23_000, "b": [-1] * count, "c": [b"x" * 30_000] * (count // 3000), "d": [1]}
    kinds = {"a": "int64", "b": "int64", "c": "bytes", "d": "int64"}
    assert io.encode_example(row) == serialized(row, kinds)


def test_plain_values_stay_in_compiled_code_and_leak_nothing(monkeypatch):
    row = {
        "a": 1,
        "b": [[1e30], [1]],
        "c": "é" * 1000,
        "d": np.ones((2, 2)),
        "e": np.int32(1),
        "f": None,
    }
    io.encode_example(row)
    monkeypatch.delattr(Field, "values_of")
    tracemalloc.start()
    try:
        for _ in range(1000):
            io.encode_example(row)
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def test_a_record_whose_checksum_is_made_on_another_thread(tmp_path, records_in):
    records = [b"small", random.Random(0).randbytes(5 << 20), b"", bytes(4 << 20)]
    with io.RecordWriter(tmp_path / "data") as writer:
        writer.write_many(records)
    assert records_in(tmp_path / "data") == records


def test_a_block_is_not_used_again_while_a_file_holds_it(tmp_path, monkeypatch):
    table, held = {"x": np.random.default_rng(0).random((600, 5000), np.float32)}, []
    io.write_examples(tmp_path / "copied", table)
    monkeypatch.setattr(Deflater, "write", lambda self, data: held.append(data))
    io.write_examples(tmp_path / "held", table)
    assert b"".join(held) == (tmp_path / "copied").read_bytes()


def test_the_collector_cannot_start_another_encoding_within_one():
    """Python makes an exception for a surrogate, and that may start it."""
    row, thresholds = {"a": [1], "b": "\udc80"}, gc.get_threshold()
    expected = serialized({"a": [1], "b": [b"\x80"]}, {"a": "int64", "b": "bytes"})
    encode = io.encode_example  # Finding it may import, which cannot nest on Python 3.10.
    kept = []  # New objects, so that the next one starts it again.
    gc.callbacks.append(lambda *_: kept.append([encode({"z": 2}), *map(set, "123456")]))
    gc.set_threshold(1)
    try:
        found = {encode(row) for _ in range(3)}
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert found == {expected}
    assert gc.isenabled()
