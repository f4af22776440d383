"""Mutations behind the CRCs. Each gives sound values or an opdock error, in bounded memory."""

import os
import random
import struct
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

import opdock
import opdock_io as io
from opdock.errors import OpError
from opdock_io import snappy
from opdock_io._checkpoint import objects, slices
from opdock_io._checkpoint.entries import ROW, UNUSUAL, EntryDecoder
from opdock_io._checkpoint.layout import decode_layout
from opdock_io._checkpoint.table import MAGIC, build_table
from opdock_io._native.checksum import crc32c, mask
from opdock_protos.checkpoint import BundleEntryProto, SavedTensorSlices
from opdock_protos.tensor import dtype_to_enum, shape_to_proto
from opdock_protos.wire import varint
from opdock_testing import MemoryFileSystem, isolated_runtime

RUNS = int(os.environ.get("OPDOCK_FUZZ_RUNS", 500))
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)
WORDS = np.array([b"", b"a" * 130, b"bc"], object)
PARTS = {"3 4 -:0,1": MATRIX[:, :1], "3 4 -:1,3": MATRIX[:, 1:]}


@pytest.fixture(autouse=True)
def _in_bounded_memory():
    with isolated_runtime(file_systems={"mem": MemoryFileSystem()}).activate():
        tracemalloc.start()
        yield
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 32 << 20


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(data) + 1)
        extreme = varint((1 << rng.randrange(65)) - rng.randrange(2))
        new = rng.choice([rng.randbytes(1), bytes([rng.randrange(32)]), extreme, b""])
        data[start : start + rng.choice([len(new), len(new), 1, 0])] = new
    return bytes(data)


def mutate_entry(rng, entries):
    key = rng.choice(list(entries))
    return build_table({**entries, key: mutate(rng, entries[key])})


def table_of_block(block, compression, change_index=bytes):
    """A table around one data block, with right CRCs whatever the blocks hold."""

    def add(contents, compression=0):
        handle = varint(len(table)) + varint(len(contents))
        stored = contents + bytes([compression])
        table.extend(stored + struct.pack("<I", mask(crc32c(stored))))
        return handle

    table, restarts = bytearray(), struct.pack("<II", 0, 1)
    handle = add(block, compression)
    index = bytes([0, 1, len(handle), 0xFF]) + handle + restarts
    handles = add(restarts) + add(change_index(index))
    return bytes(table) + handles.ljust(40, b"\0") + MAGIC


def block_of(entries):
    """With shared prefixes, which opdock's own writer does not use."""
    block, previous = b"", b""
    for key, value in entries.items():
        shared = len(os.path.commonprefix([previous, key]))  # noqa: RUF071
        lengths = map(varint, (shared, len(key) - shared, len(value)))
        block, previous = block + b"".join(lengths) + key[shared:] + value, key
    return block + struct.pack("<II", 0, 1)


def load_what_loads(path):
    """Tries every way to read, and checks that they agree."""
    try:
        checkpoint = io.load_checkpoint(path)
        damage = checkpoint.verify()
    except OpError:
        return {}
    loaded = {}
    with suppress(OpError):
        checkpoint.get_variable_to_shape_map()
    for name in checkpoint:
        with suppress(OpError):
            loaded[name] = checkpoint[name]
            assert np.shape(loaded[name]) == checkpoint.info(name).shape
    assert not loaded.keys() & damage.keys()
    return loaded


@pytest.fixture
def bundle(tables):
    opdock.raw_ops.SaveV2(
        prefix="mem://a/model",
        tensor_names=["matrix", "matrix/words", "parts", "parts"],
        shape_and_slices=["", "", *PARTS],
        tensors=[MATRIX, WORDS, *PARTS.values()],
    )
    return tables.entries(io.read_file("mem://a/model.index"))


def check_bundle(index):
    """A changed name, dtype or shape cannot be noticed, but the values must be the saved bytes."""
    io.write_file("mem://a/model.index", index)
    loaded = load_what_loads("mem://a/model")
    for array in loaded.values():
        if array.dtype == object:
            assert array.ravel().tolist() == WORDS.tolist()
        elif array.size:
            assert array.tobytes() in [saved.tobytes() for saved in (MATRIX, *PARTS.values())]
    return len(loaded)


def test_fuzz_bundle_entries(bundle):
    rng = random.Random(RUNS)
    assert {check_bundle(mutate_entry(rng, bundle)) for _ in range(RUNS)} >= {0, 2, 3}


def test_entries_are_decoded_as_protobuf_does_or_left_to_it():
    for seed in range(RUNS // 250 + 1):
        check_decoding(random.Random(seed))


def check_decoding(rng):
    sound = []
    for _ in range(500):
        count, offset, crc = (rng.getrandbits(rng.randrange(bits)) for bits in (40, 56, 33))
        entry = BundleEntryProto(
            dtype=dtype_to_enum(rng.choice(["int32", "string", "variant"])),
            shape=shape_to_proto([1] * rng.randrange(3) + [count]).SerializeToString(),
            shard_id=rng.randrange(300),
            offset=offset,
            size=4 * count,
            crc32c=crc,
        )
        sound.append(entry.SerializeToString())
    given = [*sound, *(mutate(rng, entry) for entry in sound), b""]
    decoder = EntryDecoder(shard_count=300)
    rows = list(map(ROW.unpack, decoder.rows(given)))
    assert all(row[-1] != UNUSUAL for row in rows[: len(sound)])
    for encoded, (shard, offset, size, crc, number) in zip(given, rows, strict=True):
        if number != UNUSUAL:
            entry = BundleEntryProto.FromString(encoded)
            assert (shard, offset, size) == (entry.shard_id, entry.offset, entry.size)
            assert (mask(crc), len(entry.slices)) == (entry.crc32c, 0)
            assert decoder.layouts[number] == decode_layout(entry.dtype, entry.shape)
            assert shard < 300
            assert size in decoder.layouts[number].sizes


def test_an_entry_with_its_fields_in_another_order(bundle):
    entry = BundleEntryProto.FromString(bundle[b"matrix"])
    fields = [BundleEntryProto(**{field.name: value}) for field, value in entry.ListFields()]
    bundle[b"matrix"] = b"".join(field.SerializeToString() for field in reversed(fields))
    assert check_bundle(build_table(bundle)) == 3
    assert io.list_variables("mem://a/model")[0] == ("matrix", [3, 4])


@pytest.mark.parametrize("compression", [0, 1], ids=["plain", "snappy"])
def test_fuzz_table_blocks(bundle, compression):
    rng = random.Random(RUNS)
    block = snappy.compress(block_of(bundle)) if compression else block_of(bundle)
    assert check_bundle(table_of_block(block, compression)) == 3
    for _ in range(RUNS):
        check_bundle(table_of_block(mutate(rng, block), compression))
        check_bundle(table_of_block(block, compression, lambda index: mutate(rng, index)))


def test_keys_cannot_grow_without_bound():
    long_key = b"\0" + varint(50_000) + b"\0" + b"k" * 50_000
    longer = b"".join(varint(50_000 + i) + b"\x01\0k" for i in range(50_000))
    io.write_file("mem://a/model.index", table_of_block(long_key + longer + bytes(4), 0))
    with pytest.raises(OpError, match="far larger"):
        io.load_checkpoint("mem://a/model")


def test_fuzz_strings_and_variants():
    rng = random.Random(RUNS)
    lengths, _, pieces = objects.encode_strings(WORDS)
    good = lengths + b"".join(pieces)
    _, good_crc = objects.decode_strings(good, WORDS.shape)
    for _ in range(RUNS * 4):
        data, shape = mutate(rng, good), rng.choice([(3,), (3,), (), (0,), (2, 70)])
        with suppress(OpError):
            objects.variants_crc(data, shape)
        with suppress(OpError):
            strings, crc = objects.decode_strings(data, shape)
            assert crc != good_crc or strings.tolist() == WORDS.tolist()


def test_fuzz_v1():
    rng = random.Random(RUNS)
    parts = {slices.from_spec(spec.encode()): values for spec, values in PARTS.items()}
    listed = {
        "name": b"m",
        "shape": shape_to_proto(MATRIX.shape).SerializeToString(),
        "type": dtype_to_enum("float32"),
        "slice": [part.to_proto() for part in parts],
    }
    entries = {b"": SavedTensorSlices(meta={"tensor": [listed]}).SerializeToString()}
    for part, values in parts.items():
        message = SavedTensorSlices(data={"data": {"float_val": values.ravel().tolist()}})
        entries[part.key(b"m")] = message.SerializeToString()
    io.write_file("mem://a/v1", build_table(entries))
    assert np.array_equal(load_what_loads("mem://a/v1")["m"], MATRIX)
    for _ in range(RUNS):
        io.write_file("mem://a/v1", mutate_entry(rng, entries))
        assert all(array.size <= MATRIX.size for array in load_what_loads("mem://a/v1").values())
