import gc
import os
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import opdock
import opdock_io as io
from opdock import errors
from opdock_testing import FaultyFileSystem, MemoryFileSystem, isolated_runtime


@pytest.fixture
def expected(write):
    """Files f0 to f5, which mix empty files, empty records and records larger than a read."""
    rng = random.Random(0)
    sizes = [
        [],
        [0, 5, 0],
        [],
        [rng.randrange(900) for _ in range(3000)],
        [1 << 21, 3],
        [50_000] * 60,
    ]
    files = [[rng.randbytes(size) for size in each] for each in sizes]
    for number, records in enumerate(files):
        write(f"f{number}", records)
    return [record for records in files for record in records]


def test_it_behaves_as_a_list(expected):
    records, rng = io.IndexedRecords("f*"), random.Random(1)
    assert len(records) == len(expected)
    assert list(records) == expected
    assert [records[i] for i in range(-len(expected), len(expected))] == expected * 2
    assert records[np.int32(2)] == records[np.array(2)] == expected[2]
    for rows in [np.s_[:], np.s_[1:6], np.s_[::-7], np.s_[5:5], np.s_[-3 : 10**30]]:
        assert records[rows] == expected[rows]
    for count in (0, 1, 2, 50, 4000):
        indices = rng.choices(range(-len(expected), len(expected)), k=count)
        wanted = [expected[i] for i in indices]
        assert records[indices] == records[np.array(indices)] == wanted
        assert records.__getitems__(iter(indices)) == wanted


def test_no_records(write):
    records = io.IndexedRecords(write("none", []))
    assert (len(records), list(records), records[:]) == (0, [], [])


@pytest.mark.parametrize("index", [2, -3, 1 << 70, [0, 2], [-3], np.array([1 << 63], np.uint64)])
def test_an_index_out_of_range(write, index):
    with pytest.raises(IndexError, match="there are 2"):
        io.IndexedRecords(write("a", [b"1", b"2"]))[index]


@pytest.mark.parametrize("index", [1.0, "1", b"\1", None, [0.5], [[0]], [[0], 1], [True, False]])
def test_what_is_no_index(write, index):
    with pytest.raises(errors.InvalidArgumentError, match="must be an integer"):
        io.IndexedRecords(write("a", [b"1", b"2"]))[index]


def test_features_give_examples_and_batches():
    io.write_examples("e", ({"id": i, "tokens": [i] * (i + 1)} for i in range(9)), shards=2)
    features = {"id": io.FixedLenFeature([], "int64"), "tokens": io.RaggedFeature("int64")}
    ids = [row["id"] for row in io.read_examples("e-*", features)]
    records = pickle.loads(pickle.dumps(io.IndexedRecords("e-*", features)))
    assert records[-2]["tokens"].tolist() == [ids[7]] * (ids[7] + 1)
    assert [row["id"] for row in records] == ids
    assert [row["id"] for row in records.__getitems__([8, 0])] == [ids[8], ids[0]]
    assert records[[8, 0]]["tokens"].row_lengths().tolist() == [ids[8] + 1, ids[0] + 1]
    assert records[[]]["id"].shape == (0,)
    assert records.__getitems__([]) == []
    with pytest.raises(errors.InvalidArgumentError, match=r"e-00001-of-00002: record \d.*'other'"):
        io.IndexedRecords("e-*", {"other": features["id"]})[8]


def test_one_example_is_as_it_is_in_a_list():
    rng = random.Random(0)
    values = {
        "int64": lambda: rng.getrandbits(40),
        "float32": rng.random,
        "string": lambda: b"s" * rng.randrange(9),
    }
    features, counts = {}, {}
    for dtype, value in values.items():
        for name, feature, count in [
            ("scalar", io.FixedLenFeature([], dtype), [1]),
            ("grid", io.FixedLenFeature([2, 3], dtype), [6]),
            ("none", io.FixedLenFeature([2, 0], dtype), [0]),
            ("default", io.FixedLenFeature([2], dtype, [value(), value()]), [0, 2]),
            ("ragged", io.RaggedFeature(dtype), [0, 1, 5]),
            ("pairs", io.FixedLenSequenceFeature([2], dtype, allow_missing=True), [0, 2, 6]),
        ]:
            features[f"{name} {dtype}"], counts[f"{name} {dtype}"] = feature, count
    with io.RecordWriter("e") as writer:
        for _ in range(60):
            drawn = {key: rng.choice(counts[key]) for key in rng.sample(list(counts), len(counts))}
            row = {
                key: [values[key.split()[1]]() for _ in range(n)] for key, n in drawn.items() if n
            }
            writer.write(io.encode_example(row))
    for spec in ({}, features, features | {"ragged int64": io.VarLenFeature("int64")}):
        records = io.IndexedRecords("e", spec)
        with ThreadPoolExecutor(4) as pool:
            singly = list(pool.map(records.__getitem__, range(60)))
        assert repr(singly) == repr(records.__getitems__(range(60)))
        assert repr(pickle.loads(pickle.dumps(records))[7]) == repr(singly[7])


def test_what_is_no_example_is_named(write):
    records = io.IndexedRecords(write("a", [b"", b"\xff"]), {"x": io.RaggedFeature("int64")})
    with pytest.raises(errors.InvalidArgumentError, match="a: record 1 is not an Example"):
        records[1]


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_an_index_that_gives_no_bytes_is_not_read_as_though_it_did(write, monkeypatch, kind):
    path = write("a", [io.encode_example({"x": 7})])
    records = io.IndexedRecords(path, {"x": io.FixedLenFeature([], "int64", 0)})
    record = records._index.record
    monkeypatch.setattr(records._index, "record", lambda index: kind(record(index)))
    monkeypatch.setattr("opdock_io._examples.parsing.lone.contents_address", None)
    assert records[0] == {"x": 7}


def test_a_thread_that_outlasts_ctrl_c_keeps_the_bytes_that_it_fills(write, monkeypatch):
    def interrupted(fill, *how):
        left_running.append(fill)
        raise KeyboardInterrupt

    records, left_running = io.IndexedRecords(write("a", [bytes(1 << 20)])), []
    monkeypatch.setattr("opdock_io._formats.tfrecord.look_up.map_all", interrupted)
    tracemalloc.start()
    with suppress(KeyboardInterrupt):
        records[[0]]
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held > 1 << 20


def test_large_records_are_ordinary_bytes(write):
    rng = random.Random(0)
    expected = [rng.randbytes(size) for size in (0, 1, 5, *[100_000] * 57)]
    paths = [write(f"f{at}", expected[at : at + 6]) for at in range(0, 60, 6)]
    records, order = io.IndexedRecords(paths, max_open_files=8), rng.choices(range(60), k=400)
    assert list(records) == expected
    assert records[[]] == []
    for found in (records[order], [records[i] for i in order]):
        assert [(hash(each), each) for each in found] == [
            (hash(expected[i]), expected[i]) for i in order
        ]
    # Python reads a number up to the NUL that follows every `bytes`.
    digits = io.IndexedRecords(write("digits", [b"%d" % i for i in range(200)]))
    assert [float(digits[i]) for i in range(200)] == list(range(200))


@pytest.mark.parametrize("size", [3, 100_000])
def test_look_ups_leak_no_memory(write, size):
    records = io.IndexedRecords(write("a", [bytes(size)] * 2))
    records[0], records[[0]]
    os.truncate("a", size + 20)
    tracemalloc.start()
    for _ in range(2000):
        records[0]
    for index in [1, [0, 1]] * 50:
        with pytest.raises(errors.DataLossError):
            records[index]
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 50_000


@pytest.mark.parametrize("files", [1, 40])
def test_building_an_index_takes_little_more_than_the_index(write, files):
    one = Path(write("a", [b""])).read_bytes()
    for file in range(files):
        Path(f"f{file}").write_bytes(one * (4_000_000 // files))
    io.IndexedRecords("a")
    tracemalloc.start()
    with (
        mock.patch.object(type(opdock.env()), "num_schedulable_cpus", return_value=1),
        mock.patch("opdock_io._formats.tfrecord.scan.reserve"),  # It takes only addresses.
    ):
        records = io.IndexedRecords("f*")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 11 * len(records)


@pytest.mark.parametrize("last", [b"six", bytes(100_000)], ids=["small", "large"])
def test_every_byte_of_a_record_is_checked(write, last):
    clean = Path(write("a", [b"one", b"two", last])).read_bytes()
    records = io.IndexedRecords("a")
    for at in range(19, 38):
        Path("a").write_bytes(clean[:at] + bytes([clean[at] ^ 1]) + clean[at + 1 :])
        assert (records[0], records[[2]]) == (b"one", [last])
        for index in (1, [2, 1], np.s_[:]):
            with pytest.raises(errors.DataLossError, match="a: record 1 at byte 19"):
                records[index]


def test_a_file_that_changes_is_noticed(write):
    records = io.IndexedRecords(write("a", [b"one", b"two", b"six"]))
    assert records[0] == b"one"
    os.truncate("a", 40)
    for index in (2, [0, 1, 2]):
        with pytest.raises(errors.DataLossError, match=r"record 2 .* stale"):
            records[index]
    records.close()
    with pytest.raises(errors.FailedPreconditionError, match="stale"):
        records[0]


def test_relative_paths_outlast_a_change_of_folder(write):
    records = io.IndexedRecords(write("a", [b"one"]))
    os.mkdir("other")
    os.chdir("other")
    write("a", [b"two"])
    assert records[0] == b"one"


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_files_are_refused(write, compression):
    write("a", [b"one"], compression=compression)
    for attempt in (io.IndexedRecords, io.write_indexes):
        with pytest.raises(
            errors.InvalidArgumentError, match=f"a is compressed with {compression}"
        ):
            attempt("a")


@pytest.mark.parametrize("size", [5, 18, 25, 37])
def test_a_cut_file_cannot_be_indexed(write, size):
    os.truncate(write("a", [b"one", b"two"]), size)
    with pytest.raises(errors.DataLossError, match=f"record {size // 19} .* cut short"):
        io.IndexedRecords("a")


class Remote(MemoryFileSystem):
    is_remote = True

    def __init__(self):
        super().__init__()
        self.open = []

    def open_read(self, path):
        file = super().open_read(path)
        self.open.append(file)
        file.close = lambda: self.open.remove(file)
        return file


def test_remote_files_from_threads_with_few_open(write):
    remote = Remote()
    with isolated_runtime(file_systems={"far": remote}).activate():
        remote.make_dirs("far://b")
        for file in range(20):
            write(f"far://b/f{file:02}", [b"%d" % (5 * file + i) for i in range(5)])
        io.write_indexes("far://b/f*", "far://b/index")
        records = io.IndexedRecords("far://b/f*", index="far://b/index", max_open_files=3)
    order = random.Random(0).choices(range(100), k=2000)
    with ThreadPoolExecutor(4) as pool:
        assert list(map(int, pool.map(records.__getitem__, order))) == order
    assert list(map(int, records[order])) == order
    records[0], records[50]
    assert 0 < len(remote.open) <= 3
    del records
    assert not remote.open


@pytest.mark.parametrize("feature", [io.RaggedFeature("int64"), io.VarLenFeature("int64")])
def test_one_example_takes_one_read(write, feature):
    files = FaultyFileSystem(Remote())
    with isolated_runtime(file_systems={"far": files}).activate():
        files.make_dirs("far://b")
        records = io.IndexedRecords(
            write("far://b/e", [io.encode_example({"x": 1})]), {"x": feature}
        )
    records[0]
    files.calls.clear()
    records[0]
    assert [call.name for call in files.calls] == ["read"]


def test_a_low_limit_on_open_files_is_lived_with(write):
    resource = pytest.importorskip("resource")
    records = io.IndexedRecords([write(f"f{i}", [b"%d" % i]) for i in range(100)])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with open("f0", "rb") as probe:
        resource.setrlimit(resource.RLIMIT_NOFILE, (probe.fileno() + 20, limits[1]))
    try:
        assert list(map(int, records[:])) == list(range(100))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_shares_the_open_files(expected):
    records = io.IndexedRecords("f*")
    assert records[:] == expected
    if not (child := os.fork()):
        try:
            os._exit(records[::-1] != expected[::-1])
        finally:
            os._exit(2)
    assert records[:] == expected
    assert os.waitpid(child, 0)[1] == 0
