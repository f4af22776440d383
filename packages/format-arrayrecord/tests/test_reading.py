import importlib
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest

import opdock
import opdock_io as io
from opdock.errors import InvalidArgumentError
from opdock_arrayrecord import _codecs
from opdock_testing import (
    FaultyFileSystem,
    MemoryFileSystem,
    PluginContract,
    ReaderContract,
    isolated_runtime,
)

from .riegeli_writer import CODECS, Writer, build, digest


class TestPlugin(PluginContract):
    name = "format-arrayrecord"


class TestOneToAChunk(ReaderContract):
    claimed_by, codec, group = "ArrayRecordReader", "zstd", 1

    def make(self):
        return opdock.raw_ops.ArrayRecordReader()

    def write(self, path, payloads):
        Path(path).write_bytes(build(payloads, self.codec, self.group)[0])


class TestUncompressedGroups(TestOneToAChunk):
    codec, group = "none", 4


class TestSnappyPairs(TestOneToAChunk):
    codec, group = "snappy", 2


class TestOneBrotliGroup(TestOneToAChunk):
    codec, group = "brotli", 100


def some_records(count, longest=3000):
    chance = random.Random(count)
    return [b"%d" % i + chance.randbytes(chance.randrange(longest)) for i in range(count)]


def saved(path, records, *settings):
    path.write_bytes(build(records, *settings)[0])
    return str(path)


def test_the_hash_gives_the_signature_that_every_file_starts_with():
    assert digest(b"") == bytes.fromhex("e19f13c0e9b1c372")
    assert Writer().file[:8] == bytes.fromhex("83af70d10d884a3f")
    assert Writer().file[24:32] == bytes.fromhex("91bac23c9287e1a9")


@pytest.mark.parametrize("group", [1, 30])
@pytest.mark.parametrize("codec", CODECS)
def test_batches_of_look_ups_across_files(tmp_path, codec, group):
    records = some_records(2000)
    parts = records[:700], [], records[700:]
    paths = [saved(tmp_path / str(i), part, codec, group) for i, part in enumerate(parts)]
    indexed = io.IndexedRecords(paths, max_open_files=1)
    wanted = random.Random(0).choices(range(2000), k=1500)
    assert indexed[wanted] == [indexed[i] for i in wanted] == [records[i] for i in wanted]
    assert indexed[[5, 5]] == [records[5]] * 2
    assert list(pickle.loads(pickle.dumps(indexed))) == list(io.read_records(paths)) == records


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_small_chunks_are_decompressed_in_one_call(tmp_path, codec, monkeypatch):
    chance = random.Random(0)
    records = [chance.randbytes(chance.randrange(300)) * chance.randrange(4) for _ in range(300)]
    indexed = io.IndexedRecords(saved(tmp_path / "a", records, codec))
    monkeypatch.setattr(_codecs, "inflate", None)
    assert indexed[:200] == records[:200]


def test_chunks_may_differ_in_codec(tmp_path):
    records, writer = some_records(16), Writer()
    for start, codec in zip(range(0, 16, 2), [*CODECS] * 2, strict=True):
        writer.add(records[start : start + 2], codec)
    (path := tmp_path / "a").write_bytes(writer.finish())
    assert list(io.read_records(path)) == io.IndexedRecords(path)[:] == records


@pytest.mark.parametrize("group", [1, 7])
def test_the_index_gives_where_each_record_starts(tmp_path, group):
    paths = [saved(tmp_path / str(n), some_records(n), "zstd", group) for n in (3, 0, 100)]
    reader = opdock.raw_ops.ArrayRecordReader()
    index = reader.index(paths)
    for file, path in enumerate(paths):
        following = [position for _, position in reader.read(path, 0)]
        assert index.positions(file).tolist() == [0, *following][:-1]


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_dataset_resumes_inside_a_group(tmp_path, shuffle):
    records = some_records(500)
    path = saved(tmp_path / "a", records, "zstd", 64)
    first, second = (iter(io.read_records(path, shuffle=shuffle, seed=1)) for _ in range(2))
    given = [next(first) for _ in range(100)]
    second.load_state_dict(first.state_dict())
    rest = list(second)
    assert rest == list(first)
    assert sorted(given + rest) == sorted(records)
    assert (given + rest == records) == (not shuffle)


def test_shards_of_one_file_hold_each_record_once(tmp_path):
    records = some_records(500)
    path = saved(tmp_path / "a", records, "zstd", 64)
    shards = [list(io.read_records(path, shard=(i, 3))) for i in range(3)]
    assert all(shards)
    assert sorted(record for shard in shards for record in shard) == sorted(records)


@pytest.mark.parametrize("codec", ["zstd", "snappy"])
def test_a_remote_file_takes_few_requests(codec):
    store, records = MemoryFileSystem(), some_records(3000)
    with store.open_write("far://a") as file:
        file.write(build(records, codec)[0])  # 4.7 MB, in 3,000 chunks.
    logged = FaultyFileSystem(store)
    logged.is_remote = True

    def reads():
        count = sum(call.name == "read" for call in logged.calls)
        logged.calls.clear()
        return count

    with isolated_runtime(file_systems={"far": logged}).activate():
        assert list(io.read_records("far://a")) == records
        assert 0 < reads() <= 6
        indexed = io.IndexedRecords("far://a", reader="ArrayRecordReader")
        assert reads() == 1
        assert indexed[[9, 2000, 8, 7]] == [records[i] for i in (9, 2000, 8, 7)]
        assert reads() == 2
        assert indexed[5] == records[5]
        assert reads() == 1


def test_a_stored_index_is_refused(tmp_path):
    with pytest.raises(InvalidArgumentError, match="their own index"):
        io.IndexedRecords(saved(tmp_path / "a", [b"x"]), index=str(tmp_path))


def test_another_kind_of_file_among_them_is_named(tmp_path):
    (tmp_path / "b").write_text("A note, and no records")
    with pytest.raises(InvalidArgumentError, match=r"b: it is not an ArrayRecord file"):
        list(io.read_records([saved(tmp_path / "a", [b"x"]), tmp_path / "b"], on_error="skip"))


def test_reading_other_formats_loads_only_the_entry_point(tmp_path):
    with io.RecordWriter(tmp_path / "a") as writer:
        writer.write(b"x")
    code = (
        "import sys, opdock_io; list(opdock_io.read_records(sys.argv[1]));"
        "print([name for name in sys.modules if name.startswith('opdock_arrayrecord.')])"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a"], text=True)
    assert output.strip() == "['opdock_arrayrecord.plugin']"


def test_without_the_plugin_the_error_names_it(tmp_path):
    path = saved(tmp_path / "a", [b"x"])
    platform = "opdock_windows" if os.name == "nt" else "opdock_posix"
    plugins = [importlib.import_module(f"{name}.plugin") for name in ("opdock_io", platform)]
    refusal = pytest.raises(InvalidArgumentError, match=r"needs opdock\[format-arrayrecord\]")
    with opdock.Runtime(plugins=plugins).activate(), refusal:
        list(io.read_records(path))
