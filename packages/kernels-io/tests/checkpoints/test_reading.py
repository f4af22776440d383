import gc
import mmap
import pickle
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opdock
import opdock_io as io
from opdock import errors
from opdock_io._checkpoint import batches
from opdock_protos.checkpoint import BundleHeaderProto
from opdock_protos.tensor import dtype_to_enum, shape_to_proto
from opdock_testing import MemoryFileSystem, isolated_runtime

DATA = "model.data-00000-of-00001"
TENSORS = {
    "dense/kernel": np.arange(12, dtype=np.float32).reshape(3, 4),
    "bias": np.array([1, 2], ml_dtypes.bfloat16),
    "empty": np.zeros((2, 0), np.int64),
    "flag": np.array(True),
    "large": np.arange(20_000, dtype=np.complex64),
    "note": b"ends in NUL\0",
    "words": np.array([[b"", b"x" * 300]], object),
}


@pytest.fixture
def prefix(tmp_path):
    return io.save_checkpoint(tmp_path / "model", TENSORS)


def test_a_read_only_mapping(prefix, assert_holds):
    checkpoint = io.load_checkpoint(prefix)
    assert_holds(checkpoint, TENSORS)
    assert_holds(dict(checkpoint), TENSORS)
    assert_holds(dict(zip(checkpoint, checkpoint.values(), strict=True)), TENSORS)
    assert_holds(pickle.loads(pickle.dumps(checkpoint)), TENSORS)
    assert len(checkpoint) == len(TENSORS)
    assert checkpoint.has_tensor(b"bias")
    assert not any(name in checkpoint for name in ("", "zzz", 3, "\ud800"))
    assert checkpoint.get("zzz", 7) == 7
    for name in ("", 3):
        with pytest.raises(errors.NotFoundError, match="has no tensor"):
            checkpoint[name]
    with pytest.raises(TypeError):
        checkpoint["bias"] = 1


def test_describes_tensors_from_the_index_alone(prefix, tmp_path):
    (tmp_path / DATA).unlink()
    checkpoint = io.load_checkpoint(prefix)
    assert checkpoint.info("dense/kernel") == ("float32", (3, 4), 48)
    assert checkpoint.get_variable_to_dtype_map()["bias"] == "bfloat16"
    assert io.list_variables(prefix)[:2] == [("bias", [2]), ("dense/kernel", [3, 4])]


def test_arrays_are_writable_aligned_and_apart(prefix):
    checkpoint = io.load_checkpoint(prefix)
    for array in [*checkpoint.values(), *dict(checkpoint).values()]:
        if not isinstance(array, bytes):
            assert array.flags.carray
    checkpoint["dense/kernel"][:] = 0
    assert checkpoint["dense/kernel"].any()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.dictionaries(
        st.text(min_size=1).filter(lambda name: name[0] != "\0"),
        arrays.arrays(
            arrays.integer_dtypes() | arrays.floating_dtypes(),
            arrays.array_shapes(min_dims=0, min_side=0),
        ).map(np.transpose)
        | st.lists(st.binary(max_size=200)).map(lambda items: np.array(items, object)),
    )
)
def test_round_trip(tensors):
    with isolated_runtime(file_systems={"mem": MemoryFileSystem()}).activate():
        found = dict(io.load_checkpoint(io.save_checkpoint("mem://a/model", tensors)).items())
    assert list(found) == sorted(tensors)
    for name, value in tensors.items():
        assert found[name].dtype == value.dtype.newbyteorder("=")
        assert found[name].shape == value.shape
        np.testing.assert_array_equal(found[name], value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("layer_123/kernal", "layer_123/kernel"),
        ("Layer_700/kernel", "layer_700/kernel"),
        ("v", "v/.ATTRIBUTES/VARIABLE_VALUE"),
    ],
)
def test_an_unknown_name_suggests_the_nearest(tmp_path, typed, meant):
    names = ["v/.ATTRIBUTES/VARIABLE_VALUE", *(f"layer_{i}/kernel" for i in range(1000))]
    prefix = io.save_checkpoint(tmp_path / "model", dict.fromkeys(names, np.zeros(1)))
    with pytest.raises(KeyError, match=f"Did you mean '{meant}'") as raised:
        io.load_variable(prefix, typed)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), errors.NotFoundError)


def test_every_damaged_data_byte_is_pinned_on_its_tensor(tmp_path):
    tensors = {name: value for name, value in TENSORS.items() if name != "large"}
    prefix = io.save_checkpoint(tmp_path / "model", tensors)
    good, checkpoint = (tmp_path / DATA).read_bytes(), io.load_checkpoint(prefix)
    owners = [name for name in tensors for _ in range(checkpoint.info(name).nbytes)]
    assert len(owners) == len(good)
    for place, owner in enumerate(owners):
        (tmp_path / DATA).write_bytes(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
        assert list(checkpoint.verify()) == [owner]
        with pytest.raises(errors.DataLossError, match=f"{owner}.*{DATA}"):
            checkpoint[owner]


def test_every_damaged_index_byte_is_noticed_or_harmless(prefix, tmp_path, assert_holds):
    index = tmp_path / "model.index"
    good, harmless = index.read_bytes(), 0
    for place in range(len(good)):
        index.write_bytes(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
        try:
            checkpoint = io.load_checkpoint(prefix)
        except errors.DataLossError:
            continue
        assert_holds(checkpoint, TENSORS)
        harmless += 1
    assert harmless < 40  # The footer's padding.


def test_a_file_that_is_cut_short_or_missing(prefix, tmp_path):
    (tmp_path / DATA).write_bytes((tmp_path / DATA).read_bytes()[:100])
    with io.load_checkpoint(prefix) as checkpoint:
        assert list(checkpoint.verify()) == ["large", "note", "words"]
        assert list(checkpoint.verify(["note", "bias"])) == ["note"]
        with pytest.raises(errors.DataLossError, match=f"'large'.*{DATA} is cut short"):
            dict(checkpoint.items())
    (tmp_path / DATA).unlink()
    with pytest.raises(errors.NotFoundError, match=f"{DATA}.*'bias'"):
        checkpoint["bias"]


def shape(*sizes):
    return shape_to_proto(sizes).SerializeToString()


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": shape(1 << 40), "size": 4 << 40},
        {"shape": shape(1 << 40)},
        {"shape": shape(1 << 40), "dtype": dtype_to_enum("string")},
        {"shape": shape(0, 1 << 62, 1 << 62), "size": 0},
        {"shape": shape(-3, -4)},
        {"offset": -1},
        {"offset": (1 << 63) - 1},
        {"shard_id": 1},
    ],
)
def test_a_false_entry_is_refused_before_any_allocation(prefix, tmp_path, tables, fields):
    tables.edit(tmp_path / "model.index", b"dense/kernel", **fields)
    with pytest.raises(errors.DataLossError, match=r"dense/kernel.*model\."):
        io.load_variable(prefix, "dense/kernel")
    assert list(io.load_checkpoint(prefix).verify()) == ["dense/kernel"]


def test_an_unknown_dtype_is_listed_and_blocks_nothing(prefix, tmp_path, tables):
    tables.edit(tmp_path / "model.index", b"bias", dtype=77)
    checkpoint = io.load_checkpoint(prefix)
    assert ("bias", [2]) in io.list_variables(prefix)
    with pytest.raises(errors.UnimplementedError, match=r"bias.*77"):
        dict(checkpoint.load())
    loaded = dict(zip(checkpoint.keys(), checkpoint.values(), strict=True))
    assert np.array_equal(loaded["dense/kernel"], TENSORS["dense/kernel"])
    assert isinstance(loaded["bias"], io.UnloadableTensor)
    with pytest.raises(errors.UnimplementedError, match=r"bias.*77"):
        np.asarray(loaded["bias"])
    with pytest.raises(errors.InvalidArgumentError, match=r"bias.*77"):
        io.save_checkpoint(tmp_path / "copy", loaded)


def test_names_with_nuls_or_that_are_no_text(tmp_path):
    for names in (["a\udcc3", "\udca9b"], ["a\0b", "c"], []):
        prefix = io.save_checkpoint(tmp_path / "model", dict.fromkeys(names, 1), overwrite=True)
        assert list(io.load_checkpoint(prefix)) == names


def test_one_name_is_not_taken_for_its_letters(prefix):
    assert list(dict(io.load_checkpoint(prefix).load("bias"))) == ["bias"]


def test_a_file_has_no_latest_checkpoint(prefix):
    assert io.latest_checkpoint(f"{prefix}.index") is None


@pytest.mark.parametrize("fields", [{"endianness": 1}, {"version": {"min_consumer": 2}}])
def test_a_header_that_asks_for_another_reader(prefix, tmp_path, tables, fields):
    tables.edit(tmp_path / "model.index", b"", BundleHeaderProto, **fields)
    with pytest.raises(errors.UnimplementedError, match=r"model\.index"):
        io.load_checkpoint(prefix)


def test_large_tensors_are_checked_in_every_piece(tmp_path):
    value = np.arange(3_000_001, dtype=np.int32)
    prefix = io.save_checkpoint(tmp_path / "model", {"a": value, "b": value})
    with (tmp_path / DATA).open("r+b") as file:
        file.seek(value.nbytes + 5_000_000)
        file.write(b"!")
    assert list(io.load_checkpoint(prefix).verify()) == ["b"]
    assert np.array_equal(io.load_variable(prefix, "a"), value)


@pytest.fixture
def allocated_bytes():
    if sys.platform == "linux":  # There large arrays are maps, which tracemalloc does not see.
        yield lambda: int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        return
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_memory_follows_the_arrays_that_are_kept(tmp_path, allocated_bytes):
    count, size = 300, 500_001
    pairs = ((f"{i:03}", np.full(size, i % 250 + 1, np.uint8)) for i in range(count))
    checkpoint = io.load_checkpoint(io.save_checkpoint(tmp_path / "model", pairs))
    before = allocated_bytes()
    assert max(allocated_bytes() for _ in checkpoint.values()) - before < 80 << 20
    arrays = list(checkpoint.values())
    assert allocated_bytes() - before < 1.1 * count * size
    views = [array[1:][::-1] for array in arrays[::30]]
    del arrays
    assert allocated_bytes() - before < 0.25 * count * size
    assert all((view == i * 30 % 250 + 1).all() for i, view in enumerate(views))


def test_it_reads_further_ahead_only_when_told_that_all_is_kept(files, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_BYTES", 400_000)
    files.is_remote = False
    tensors = {f"{i:02}": np.zeros(100_000, np.uint8) for i in range(20)}
    checkpoint = io.load_checkpoint(io.save_checkpoint("mem://a/model", tensors))
    for keeps_all, expected in [(False, {4, 8, 12, 16, 20}), (True, {20})]:
        files.bytes_read = 0
        kept = [
            (files.bytes_read // 100_000, pair) for pair in checkpoint.load(keeps_all=keeps_all)
        ]
        assert {read for read, _ in kept} == expected


def test_kept_biases_hold_no_memory_of_matrices(tmp_path, allocated_bytes):
    layer = {"bias": np.ones(4096, np.float32), "matrix": np.ones(2 << 20, np.uint8)}
    tensors = {f"{i:02}/{name}": value for i in range(30) for name, value in layer.items()}
    checkpoint = io.load_checkpoint(io.save_checkpoint(tmp_path / "model", tensors))
    before = allocated_bytes()
    biases = [array for name, array in checkpoint.items() if name.endswith("bias")]
    assert allocated_bytes() - before < 10 << 20
    np.testing.assert_equal(biases, [layer["bias"]] * 30)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_kept_array_holds_no_addresses_of_the_others(tmp_path):
    """`ulimit -v` counts those."""

    def mapped_bytes():
        return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

    tensors = {str(i): np.full(1 << 20, i, np.uint8) for i in range(40)}
    loaded = io.load_weights(io.save_checkpoint(tmp_path / "model", tensors))
    before, view = mapped_bytes(), memoryview(loaded["20"][5:])
    del loaded
    assert before - mapped_bytes() > 35 << 20
    assert set(view) == {20}


def test_a_lone_array_takes_no_more_memory_than_its_size(tmp_path, allocated_bytes):
    value = np.ones((4 << 20) + 1, np.uint8)
    checkpoint = io.load_checkpoint(io.save_checkpoint(tmp_path / "model", {"w": value}))
    before = allocated_bytes()
    arrays = [checkpoint["w"] for _ in range(20)]
    assert allocated_bytes() - before < 1.1 * len(arrays) * value.nbytes


def test_a_finalizer_in_a_cycle_still_finds_the_values(tmp_path):
    prefix = io.save_checkpoint(tmp_path / "model", dict.fromkeys("ab", np.ones(600_000)))
    sums = []

    class Model:
        def __del__(self):
            sums.extend(array.sum() for array in self.weights)

    weights = list(io.load_checkpoint(prefix).values())
    model = Model()
    model.weights, model.itself = weights, model
    del weights, model
    gc.collect()
    assert sums == [600_000] * 2


def mixed_tensors(seed):
    """Of every size that is read in its own way, in another order than their names'."""
    rng, values = random.Random(seed), np.random.default_rng(seed).bytes(6 << 20)
    tensors = {"words": np.array([b"x" * 40_000], object), "note": b"n"}
    for name in rng.sample(range(1000), 60):
        dtype = np.dtype(rng.choice(["u1", "u2", "i4", "i8"]))
        count = int(2 ** rng.uniform(rng.choice([0, 13, 14]), 22.5)) // dtype.itemsize
        tensors[str(name)] = np.frombuffer(values, dtype, count, rng.randrange(1000))
    return tensors


@pytest.mark.parametrize("seed", range(3))
def test_tensors_of_mixed_sizes(files, seed, assert_holds):
    tensors = mixed_tensors(seed)
    checkpoint = io.load_checkpoint(io.save_checkpoint("mem://a/model", tensors))
    assert_holds(checkpoint, tensors)
    assert_holds(dict(checkpoint), tensors)
    names = random.Random(seed).choices(list(tensors), k=40)
    loaded = list(checkpoint.load(names))
    assert [name for name, _ in loaded] == names
    for name, array in loaded:
        np.testing.assert_array_equal(array, tensors[name])
        if isinstance(array, np.ndarray) and not array.dtype.hasobject:
            assert array.flags.carray
            array[...] = 0  # Which must change no later one.


def test_damage_among_tensors_that_share_reads_is_pinned_on_its_own(tmp_path):
    tensors = {f"{i:03}": np.full(5001, i, np.int32) for i in range(500)}
    prefix, size = io.save_checkpoint(tmp_path / "model", tensors), 20_004
    with (tmp_path / DATA).open("r+b") as file:
        for place in (7 * size, 300 * size - 1, 4 << 20):
            file.seek(place)
            file.write(b"!")
        file.truncate(498 * size + 1)
    assert list(io.load_checkpoint(prefix).verify()) == ["007", "209", "299", "498", "499"]


def test_arrays_outlast_the_exit_handlers(tmp_path):
    prefix = io.save_checkpoint(tmp_path / "model", dict.fromkeys("ab", np.ones(300_000)))
    script = """import atexit, os, sys, opdock_io
atexit.register(lambda: os._exit(0 if loaded["a"].all() and checkpoint["b"].all() else 1))
checkpoint = opdock_io.load_checkpoint(sys.argv[1])
loaded = dict(checkpoint.items())
sys.exit(2)"""
    subprocess.run([sys.executable, "-c", script, prefix], check=True)


def test_threads_share_one_checkpoint(prefix, assert_holds):
    checkpoint = io.load_checkpoint(prefix)
    with ThreadPoolExecutor(4) as pool:
        for loaded in pool.map(dict, [checkpoint] * 20):
            assert_holds(loaded, TENSORS)


def test_one_tensor_costs_the_index_once_and_its_own_bytes(files):
    prefix = io.save_checkpoint("mem://a/model", TENSORS)
    files.bytes_read = 0
    for _ in range(3):
        io.load_variable(prefix, "dense/kernel:0")
    assert files.bytes_read == files.stat(f"{prefix}.index").length + 3 * 48
    assert not files.open_files


@pytest.mark.parametrize("path", ["mem://a/model", "mem://a"])
def test_finding_and_loading_ask_for_each_file_once(files, path):
    files.is_remote = True
    io.save_checkpoint("mem://a/model", TENSORS)
    files.calls.clear()
    io.find_inputs(path)
    assert ("open_read", "mem://a/model.index") not in files.calls
    files.calls.clear()
    io.load_weights(path)
    asked = [call.path for call in files.calls if call.name in ("stat", "open_read")]
    assert len(asked) == len(set(asked))


def test_many_small_tensors_take_few_reads(files, assert_holds):
    tensors = {str(i): np.full(3, i) for i in range(5000)}
    prefix = io.save_checkpoint("mem://a/model", tensors)
    files.calls.clear()
    assert_holds(io.load_checkpoint(prefix), tensors)
    assert len(files.calls) < (12 if files.is_remote else 20)
    assert not files.open_files


def test_short_reads_and_a_failure_of_each_call(files, assert_holds):
    io.save_checkpoint("mem://a/model", TENSORS)
    files.max_read = 30_000
    files.calls.clear()
    assert_holds(io.load_checkpoint("mem://a"), TENSORS)
    for step in range(len(files.calls)):
        files.fail_at = step
        files.calls.clear()
        with pytest.raises(errors.OpError, match="injected"):
            dict(io.load_checkpoint("mem://a").items())


@pytest.mark.parametrize("has_versions", [True, False])
def test_load_variable_is_never_stale(files, monkeypatch, has_versions):
    if not has_versions:
        stat = files.stat
        monkeypatch.setattr(files, "stat", lambda p: stat(p)._replace(version=None, mtime_nsec=0))
    for sizes in [(2, 3), (3, 2), (1, 6)]:  # The same data, and indexes of the same length.
        io.save_checkpoint("mem://a/model", {"w": np.zeros(sizes)}, overwrite=True)
        assert io.load_variable("mem://a/model", "w").shape == sizes


def test_the_runtimes_do_not_share_cached_indexes():
    for value in (1, 2):
        with isolated_runtime(file_systems={"mem": MemoryFileSystem()}).activate():
            opdock.env().file_system("mem://").make_dirs("mem://a")
            assert io.load_variable(io.save_checkpoint("mem://a/m", {"w": value}), "w") == value


def test_loading_imports_no_compiler(prefix):
    script = "import sys, opdock_io; dict(opdock_io.load_checkpoint(sys.argv[1]).items())"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'numba' not in sys.modules", prefix], check=True
    )
