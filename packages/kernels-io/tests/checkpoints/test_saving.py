import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import opdock
import opdock_io as io
from opdock import errors
from opdock_testing import FaultyFileSystem, MemoryFileSystem, isolated_runtime

PREFIX = "mem://run/model"
BUNDLE = ["checkpoint", "model.data-00000-of-00001", "model.index"]


def version(number):
    a, b = (np.full(count, number, np.int64) for count in (3, 20_000))
    return {"a": a, "b": b, "same": np.zeros(2, int)}


def whole_copy(prefix):
    """Which version is at `prefix`."""
    loaded = dict(io.load_checkpoint(prefix).items())
    np.testing.assert_equal(loaded, version(number := loaded["a"][0]))
    return number


class Mortal(FaultyFileSystem):
    """With `dies`, nothing works after the first failure, so no clean-up runs: as in a kill."""

    dies = False

    def _call(self, name, path):
        if self.dies and self.fail_at is not None and len(self.calls) > self.fail_at:
            raise errors.UnavailableError("dead")
        return super()._call(name, path)


def try_to_save(files, number, step):
    """Whether the save reached `step`, at which it is made to fail."""
    files.calls.clear()
    files.fail_at = step
    try:
        io.save_checkpoint(PREFIX, version(number), overwrite=True)
    except errors.OpError:
        return True
    finally:
        files.fail_at = None
    assert whole_copy(PREFIX) == number
    return len(files.calls) > step


@pytest.mark.parametrize("dies", [False, True], ids=["fault", "kill"])
def test_a_first_save_that_stops_at_any_step_is_whole_or_absent(dies):
    for step in itertools.count():
        files = Mortal(MemoryFileSystem())
        files.dies = dies
        with isolated_runtime(file_systems={"mem": files}).activate():
            if not try_to_save(files, 1, step):
                break
            if files.exists(f"{PREFIX}.index"):
                assert whole_copy(PREFIX) == 1
            else:
                assert not files.exists("mem://run/checkpoint")
                assert dies or not files.exists("mem://run") or not files.list_dir("mem://run")
                io.save_checkpoint(PREFIX, version(1))
    assert step > 10


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
@pytest.mark.parametrize("dies", [False, True], ids=["fault", "kill"])
def test_overwrites_that_stop_at_any_steps_leave_a_whole_copy(dies, is_remote):
    files, found = Mortal(MemoryFileSystem()), set()
    files.dies, files.is_remote = dies, is_remote
    with isolated_runtime(file_systems={"mem": files}).activate():
        for first in itertools.count():
            for second in range(first % 5, 50, 5):
                io.save_checkpoint(PREFIX, version(1), overwrite=True)
                if not try_to_save(files, 2, first):
                    assert found == {1, 2, 3}
                    return
                assert (survivor := whole_copy(PREFIX)) in (1, 2)
                try_to_save(files, 3, second)
                assert whole_copy(PREFIX) in (survivor, 3)
                found.add(whole_copy(PREFIX))
                files.inner.delete_tree("mem://run")


KILLED_SAVES = """
import itertools, os, signal, sys
import numpy as np
import opdock_io as io

def version(number):
    return {"a": np.full(3, number), "b": np.full(20_000, number), "same": np.zeros(2, int)}

def die_at(step):
    events = itertools.count()
    def hook(event, arguments):
        if event in ("open", "os.rename", "os.remove", "os.link") and next(events) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

for step in itertools.count():
    prefix = io.save_checkpoint(f"{sys.argv[1]}/{step}/model", version(1))
    if os.fork() == 0:
        die_at(step)
        io.save_checkpoint(prefix, version(2), overwrite=True)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_a_real_kill_before_each_system_call_leaves_a_whole_copy(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_SAVES, tmp_path], check=True)
    survivors = [whole_copy(tmp_path / step) for step in sorted(os.listdir(tmp_path), key=int)]
    assert survivors == sorted(survivors)
    assert min(survivors.count(1), survivors.count(2)) > 3
    for folder in tmp_path.iterdir():
        io.save_checkpoint(folder / "model", version(3), overwrite=True)
        assert sorted(os.listdir(folder)) == BUNDLE


def test_a_spare_copy_of_the_first_release_is_named_and_then_cleared(tmp_path):
    prefix = io.save_checkpoint(tmp_path / "model.saving-0", version(2)).removesuffix(".saving-0")
    io.save_checkpoint(prefix, version(1))
    (tmp_path / BUNDLE[1]).write_bytes(b"")
    with pytest.raises(errors.DataLossError, match=r"whole copy is .*saving-0"):
        whole_copy(prefix)
    io.save_checkpoint(prefix, version(3), overwrite=True)
    assert sorted(os.listdir(tmp_path)) == BUNDLE


def test_an_array_that_a_thread_is_changing_still_loads(tmp_path):
    weights, is_done = np.zeros(2_000_000, np.float32), threading.Event()

    def train():
        while not is_done.is_set():
            np.add(weights, 1, out=weights)

    (thread := threading.Thread(target=train)).start()
    try:
        for _ in range(5):
            prefix = io.save_checkpoint(tmp_path / "model", {"w": weights}, overwrite=True)
            assert io.load_checkpoint(prefix).verify() == {}
    finally:
        is_done.set()
        thread.join()


def test_savers_of_one_prefix_take_turns(tmp_path):
    def save(number):
        io.save_checkpoint(tmp_path / "model", version(number), overwrite=True)

    opdock.parallel.map_all(save, range(24), threads=4)
    assert whole_copy(tmp_path / "model") in range(24)
    assert sorted(os.listdir(tmp_path)) == BUNDLE


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_an_overwrite_replaces_links_and_keeps_modes(tmp_path):
    io.save_checkpoint(tmp_path / "base/model", version(1))
    (tmp_path / "tuned").mkdir()
    for name in BUNDLE:
        (tmp_path / "base" / name).chmod(0o600)
        (tmp_path / "tuned" / name).symlink_to(tmp_path / "base" / name)
    io.save_checkpoint(tmp_path / "tuned/model", version(2), overwrite=True)
    io.save_checkpoint(tmp_path / "tuned/next", version(3))
    assert [whole_copy(tmp_path / name) for name in ("base", "tuned/model", "tuned")] == [1, 2, 3]
    io.save_checkpoint(tmp_path / "base/model", version(4), overwrite=True)
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "base").iterdir()} == {0o600}


def test_a_prefix_beside_a_folder_of_its_name(tmp_path):
    prefix = io.save_checkpoint(tmp_path / "m", version(1))
    io.save_checkpoint(tmp_path / "m/inner", version(2))
    assert pickle.loads(pickle.dumps(io.load_checkpoint(f"{prefix}.index")))["a"][0] == 1
    (restored,) = opdock.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=["a"], shape_and_slices=[""], dtypes=["int64"]
    )
    assert restored[0] == 1


def test_readers_that_outlive_their_modules_exit_quietly(tmp_path):
    code = """if True:
        import os, sys, opdock_io as io
        checkpoint = io.load_checkpoint(io.save_checkpoint(sys.argv[1] + "/m", {"a": 1}))
        records = io.IndexedRecords(io.write_examples(sys.argv[1] + "/r", [{"a": 1}]))
        os.alive = checkpoint, checkpoint["a"], records, records[0]
    """
    ended = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, check=True)
    assert ended.stderr == b""


def test_an_exit_handler_can_save(tmp_path):
    code = """if True:
        import atexit, sys, threading, numpy as np, opdock_io as io
        threading.Thread.start = None  # Python 3.12 refuses there.
        atexit.register(io.save_checkpoint, sys.argv[1] + "/m", {"a": np.arange(3e6)})
    """
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert np.array_equal(io.load_variable(tmp_path, "a"), np.arange(3e6))


def test_overwriting_with_tensors_of_several_pieces(tmp_path, assert_holds):
    tensors = {"large": np.arange(1_300_000), "small": np.arange(3), "strided": np.eye(400).T[::2]}
    prefix = io.save_checkpoint(tmp_path / "model", version(1))
    assert_holds(io.load_checkpoint(io.save_checkpoint(prefix, tensors, overwrite=True)), tensors)


def test_a_full_disk_keeps_the_old_checkpoint(files):
    io.save_checkpoint(PREFIX, version(1))
    for room in (0, 100_000):
        files.capacity = files.bytes_written + room
        with pytest.raises(errors.ResourceExhaustedError):
            io.save_checkpoint(PREFIX, version(2), overwrite=True)
        assert whole_copy(PREFIX) == 1


@pytest.mark.parametrize("room", [1 << 20, 9 << 20, 13 << 20])
def test_a_write_that_fails_on_the_other_thread_is_raised(files, room):
    files.capacity = room
    with pytest.raises(errors.ResourceExhaustedError):
        io.save_checkpoint(PREFIX, {"w": np.zeros(14 << 20, np.uint8)})
    assert not files.list_dir("mem://run")
    assert not files.open_files


def test_strings_of_every_size_in_any_place(tmp_path, assert_holds):
    sizes = [*[3] * 5000, *[300] * 5000, 5 << 20, 0, *[37] * 3000]
    words = np.array([bytes([i % 256]) * size for i, size in enumerate(sizes)], object)
    tensors = {"flat": words, "strided": words.reshape(2, -1).T, "%": np.ones(37, np.uint8)}
    assert_holds(io.load_checkpoint(io.save_checkpoint(tmp_path / "model", tensors)), tensors)
    words[-1] = "é"
    assert (
        io.load_variable(io.save_checkpoint(tmp_path / "text", {"w": words}), "w")[-1]
        == b"\xc3\xa9"
    )


def test_an_existing_prefix_needs_overwrite(tmp_path):
    prefix = io.save_checkpoint(tmp_path / "model", version(1))
    with pytest.raises(errors.AlreadyExistsError, match="overwrite=True"):
        io.save_checkpoint(prefix, version(2))
    doubled = ((name, value * 2) for name, value in io.load_checkpoint(prefix).load())
    io.save_checkpoint(prefix, doubled, overwrite=True)
    assert whole_copy(prefix) == 2
    assert sorted(os.listdir(tmp_path)) == BUNDLE


def test_the_state_file_is_written_last_and_keeps_the_history(files):
    for name in "aba":
        io.save_checkpoint(f"mem://run/{name}", {}, overwrite=True)
        assert "checkpoint" in [call.path for call in files.calls if call.name == "rename"][-1]
    assert io.read_file("mem://run/checkpoint").decode().splitlines() == [
        'model_checkpoint_path: "a"',
        'all_model_checkpoint_paths: "b"',
        'all_model_checkpoint_paths: "a"',
    ]


def test_another_file_called_checkpoint_is_kept(tmp_path):
    (tmp_path / "checkpoint").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(errors.DataLossError, match="is saved, but"):
        io.save_checkpoint(tmp_path / "model", version(1))
    assert (tmp_path / "checkpoint").read_bytes() == b"PK\x03\x04\xff"
    assert whole_copy(tmp_path / "model") == 1


def test_python_values(tmp_path, assert_holds):
    given = {"step": 3, "rate": [0.5], "text": "é", "names": np.array(["a", "bc"])}
    expected = {
        "step": np.array(3, np.int32),
        "rate": np.array([0.5], np.float32),
        "text": "é".encode(),
        "names": np.array([b"a", b"bc"], object),
    }
    assert_holds(io.load_checkpoint(io.save_checkpoint(tmp_path / "model", given)), expected)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"": 1}, "not empty"),
        ({"\0a": 1}, "NUL"),
        ({3: 1}, "a name is a string"),
        ({"\ud800": 1}, "a name is a string"),
        ([("a", 1), ("a", 2)], "'a'.*twice"),
        ({"a": {"b": 1}}, "'a'"),
        ({"a": None}, "'a'"),
        ({"a": np.zeros(1, "datetime64[s]")}, "'a'.*datetime64"),
        ({"a": np.array([b"x", 1], object)}, "'a'"),
        ({"a": np.array([b"x"] * 5000 + [(1,)], object)}, "'a'"),
        ({"a": np.array([(1, b"x")], "i8,O")}, "'a'.*only numbers and strings"),
        (np.zeros((2, 2)), "mapping"),
        ([np.zeros(2)], "pair"),
    ],
)
def test_bad_tensors_change_nothing(tmp_path, tensors, message):
    prefix = io.save_checkpoint(tmp_path / "model", version(1))
    with pytest.raises(errors.InvalidArgumentError, match=message):
        io.save_checkpoint(prefix, tensors, overwrite=True)
    assert whole_copy(prefix) == 1
    assert sorted(os.listdir(tmp_path)) == BUNDLE


def test_a_folder_is_not_a_prefix(tmp_path):
    for path in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(errors.InvalidArgumentError, match="is a folder"):
            io.save_checkpoint(path, {})


MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (MASKED, "masked or null"),
        ([[MASKED], [MASKED]], "masked or null"),
        (list(MASKED), "masked or null"),
        (123456789.0, "float32 would change 123456789.0 to 123456792"),
        (1e300, "to inf"),
        ([[0.5], [2**60 + 1]], "would change 1152921504606846977"),
        ([[0.5], np.array([2.0**24 + 1])], "would change 16777217"),
        ([np.ones(1), np.array([2**60 + 1])], "float64 would change 1152921504606846977"),
    ],
    ids=range(8),
)
def test_a_value_that_would_change_is_refused(tmp_path, value, message):
    with pytest.raises(errors.InvalidArgumentError, match=f"'x'.*{message}"):
        io.save_checkpoint(tmp_path / "model", {"x": value})
    assert not list(tmp_path.iterdir())


def test_fractions_are_rounded_and_an_unused_mask_is_dropped(tmp_path):
    tensors = {"rate": [0.1, np.nan], "all": np.ma.array([2**60 + 1]), "rows": [np.array([np.nan])]}
    with io.load_checkpoint(io.save_checkpoint(tmp_path / "model", tensors)) as saved:
        np.testing.assert_array_equal(saved["rate"], np.float32([0.1, np.nan]), strict=True)
        assert (saved["all"].tolist(), saved["rows"].dtype) == ([2**60 + 1], np.float64)
