import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest

import opdock
import opdock_io as io
from opdock import errors
from opdock_testing import MemoryFileSystem, isolated_runtime

COMPRESSIONS = [None, "gzip", "zlib"]


def some_records(seed=0):
    rng = random.Random(seed)
    sizes = [rng.choice([0, 1, 7, 200, 3000]) for _ in range(3000)] + [700_000, 5, 20_000]
    return [rng.randbytes(size // 2) + bytes(size - size // 2) for size in sizes]


def write(path, records, *options, **keywords):
    with io.RecordWriter(path, *options, **keywords) as writer:
        for record in records:
            writer.write(record)
    return writer.paths


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("records", [[], [b""], some_records()], ids=["none", "empty", "many"])
def test_records_come_back(tmp_path, records_in, compression, records):
    write(tmp_path / "data", records, compression and compression.upper())
    assert records_in(tmp_path / "data", compression) == records
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_bytes_do_not_depend_on_how_records_arrive(tmp_path, compression):
    records = some_records()
    rows = io.Ragged.from_lengths(
        np.frombuffer(b"".join(records), np.uint8), np.array([len(r) for r in records])
    )
    write(tmp_path / "single", records, compression)
    with io.RecordWriter(tmp_path / "mixed", compression) as writer:
        writer.write_many(np.array(records[:10], object))
        writer.write_many(rows[10:2000])
        writer.write_many(rows[:0])
        writer.write_many(records[2000:])
    assert (tmp_path / "mixed").read_bytes() == (tmp_path / "single").read_bytes()


def test_a_reused_buffer_is_copied_and_text_is_utf8(tmp_path, records_in):
    buffer = bytearray(b"one")
    with io.RecordWriter(tmp_path / "data") as writer:
        writer.write(buffer)
        buffer[:] = b"two"
        writer.write(memoryview(buffer))
        writer.write("é")
    assert records_in(tmp_path / "data") == [b"one", b"two", "é".encode()]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.write({"a": 1}), "not dict. Use encode_example"),
        (lambda w: w.write(7), "not int"),
        (lambda w: w.write("\ud800"), "not valid Unicode"),
        (lambda w: w.write_many(b"abc"), "For one, call write"),
        (lambda w: w.write_many(io.Ragged(np.zeros(2), np.array([0, 2]))), "uint8"),
        (lambda w: w.write_many(io.Ragged(np.zeros(2, "u1"), np.array([0, 9]))), "row_splits"),
        (lambda w: w.write(bytes(2**31)), "2 GiB"),
    ],
)
def test_a_refused_record_leaves_the_writer_usable(tmp_path, records_in, call, message):
    with io.RecordWriter(tmp_path / "data") as writer:
        writer.write(b"before")
        with pytest.raises(errors.InvalidArgumentError, match=message):
            call(writer)
        writer.write(b"after")
    assert records_in(tmp_path / "data") == [b"before", b"after"]


def test_an_unknown_compression_creates_nothing(tmp_path):
    with pytest.raises(errors.InvalidArgumentError, match="not 'zstd'"):
        io.RecordWriter(tmp_path / "data", "zstd")
    assert os.listdir(tmp_path) == []


def test_the_name_appears_at_close(tmp_path):
    writer = io.RecordWriter(tmp_path / "data")
    writer.write(b"a")
    writer.flush()
    assert [name[0] for name in os.listdir(tmp_path)] == ["."]
    writer.close()
    writer.close()
    assert os.listdir(tmp_path) == ["data"]
    with pytest.raises(errors.FailedPreconditionError, match="is closed"):
        writer.write(b"b")


def test_an_exception_keeps_the_old_file(tmp_path, records_in):
    def failing():
        yield from some_records()
        raise KeyboardInterrupt

    write(tmp_path / "data", [b"old"])
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "data", failing())
    assert records_in(tmp_path / "data") == [b"old"]
    assert os.listdir(tmp_path) == ["data"]


def test_a_full_disk_cannot_be_ignored(tmp_path, records_in, disk):
    write(tmp_path / "data", [b"old"])
    disk.capacity = 1000
    writer = io.RecordWriter(tmp_path / "data")
    with pytest.raises(errors.ResourceExhaustedError):
        writer.write_many(some_records())
    disk.capacity = None
    for call in (lambda: writer.write(b"more"), writer.close):
        with pytest.raises(errors.FailedPreconditionError, match="failed earlier"):
            call()
    assert records_in(tmp_path / "data") == [b"old"]
    assert os.listdir(tmp_path) == ["data"]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_dropped_writer_says_where_its_records_are(tmp_path, records_in, compression):
    write(tmp_path / "data", [b"old"])
    writer = io.RecordWriter(tmp_path / "data", compression)
    writer.write_many(some_records())
    with pytest.warns(errors.DataLossWarning, match="never closed") as caught:  # noqa: PT031
        del writer
        gc.collect()
    (hidden,) = tmp_path.glob(".*")
    assert hidden.name in str(caught[0].message)
    assert records_in(hidden, compression) == some_records()
    assert records_in(tmp_path / "data") == [b"old"]


def test_a_dropped_upload_is_kept_too():
    class ObjectStore(MemoryFileSystem):
        def open_atomic(self, path, *, overwrite=True):
            file = super().open_atomic(path)
            upload = type(
                "Upload", (opdock.WritableFile,), {"write": file.write, "close": file.close}
            )
            return upload()

    store = ObjectStore()
    store.make_dir("store://bucket")
    with isolated_runtime(file_systems={"store": store}).activate():
        write("store://bucket/data", [b"old"])
        with pytest.warns(errors.DataLossWarning, match="never closed"):
            io.RecordWriter("store://bucket/data").write(b"new")
        hidden, shown = sorted(store.list_dir("store://bucket"))
        assert b"new" in io.read_file(f"store://bucket/{hidden}")
        assert b"old" in io.read_file(f"store://bucket/{shown}")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("atomic", [True, False])
def test_a_forked_child_leaves_the_writer_alone(tmp_path, records_in, atomic):
    code = """if True:
        import os, sys, opdock_io as io
        with io.RecordWriter(sys.argv[1], "gzip", sys.argv[2] == "True") as writer:
            writer.write(b"before")
            for leave in (sys.exit, writer.close, lambda: writer.write(b"child")):
                if os.fork() == 0:
                    leave()
                    break
                os.wait()
            else:
                assert sys.argv[2] == "False" or not os.path.exists(sys.argv[1])
                writer.write(b"after")
    """
    stderr = run_python(code, tmp_path / "data", atomic).stderr
    assert stderr.count("belongs to the parent process") == 1
    assert "Warning" not in stderr
    assert records_in(tmp_path / "data", "gzip") == [b"before", b"after"]


def test_a_log_shows_what_was_flushed(tmp_path, records_in):
    with io.RecordWriter(tmp_path / "log", atomic=False) as writer:
        for count in range(1, 4):
            writer.write(b"event")
            writer.flush()
            assert records_in(tmp_path / "log") == [b"event"] * count


def test_a_compressed_log_can_be_followed(tmp_path):
    with io.RecordWriter(tmp_path / "log", "zlib", atomic=False) as writer:
        writer.write(b"event")
        writer.flush()
        assert zlib.decompressobj().decompress((tmp_path / "log").read_bytes())[12:-4] == b"event"


def test_a_log_keeps_its_records_after_an_exception_or_with_no_close(tmp_path, records_in):
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "failed", (b"%d" % (1 // n) for n in (1, 0)), atomic=False)
    io.RecordWriter(tmp_path / "dropped", "gzip", atomic=False).write(b"1")
    assert records_in(tmp_path / "failed") == records_in(tmp_path / "dropped", "gzip") == [b"1"]


def test_threads_share_a_writer(tmp_path, records_in):
    parts = [[b"%d %d" % (thread, i) * 20 for i in range(10_000)] for thread in range(4)]
    with io.RecordWriter(tmp_path / "data") as writer:
        threads = [threading.Thread(target=writer.write_many, args=(part,)) for part in parts]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    found = records_in(tmp_path / "data")
    assert [[r for r in found if r[0] == part[0][0]] for part in parts] == parts


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [("a.gz", None, "gzip"), ("a@2.GZ", None, "gzip"), ("a.gz", "none", None), ("a.gz", "", None)],
)
def test_compression_follows_the_name(tmp_path, records_in, name, given, stored):
    assert records_in(write(tmp_path / name, [b"x"], given)[0], stored) == [b"x"]


def test_a_close_keeps_exactly_what_other_threads_had_written(tmp_path, records_in):
    def work(writer, accepted):
        with pytest.raises(errors.FailedPreconditionError, match="is closed"):  # noqa: PT012
            while True:
                writer.write(b"same")
                accepted.append(None)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for round in range(30):
            writer, accepted = io.RecordWriter(tmp_path / str(round)), []
            threads = [threading.Thread(target=work, args=(writer, accepted)) for _ in range(3)]
            for thread in threads:
                thread.start()
            writer.close()
            for thread in threads:
                thread.join()
            assert len(records_in(writer.paths[0])) == len(accepted)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("step", range(4))
def test_ctrl_c_during_a_write_loses_nothing_of_a_log(
    tmp_path, records_in, disk, compression, step
):
    def interrupt(name, path):
        if name == "write" and next(writes) == step:
            signal.raise_signal(signal.SIGINT)
        return disk.inner

    rng, accepted, writes, disk._call = random.Random(0), [], itertools.count(), interrupt
    log = io.RecordWriter(tmp_path / "log", compression, atomic=False)
    with pytest.raises(KeyboardInterrupt), log:  # noqa: PT012
        for _ in range(10_000):
            accepted.append(rng.randbytes(1000))
            log.write(accepted[-1])
    assert records_in(tmp_path / "log", compression) == accepted
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_only_a_replacement_is_synced(tmp_path, disk):
    for name in ("one", "set@2"):
        write(tmp_path / name, [b"old"])
        assert "sync" not in [call.name for call in disk.calls]
        disk.calls.clear()
        paths = write(tmp_path / name, [b"new"])
        synced = set()
        for call in disk.calls:
            synced |= {call.path} if call.name == "sync" else set()
            assert call.name != "rename" or call.path in synced
        assert len(synced) >= len(paths)
        disk.calls.clear()


def test_a_small_write_does_not_load_the_compiler(tmp_path):
    code = """if True:
        import sys, opdock_io as io
        io.write_examples(sys.argv[1], [{"a": 1, "b": [0.5], "c": "text"}] * 100)
        io.write_examples(sys.argv[1], [dict.fromkeys(map(str, range(3000)), 1)] * 5)
        for number in range(5000):
            io.encode_example({"a": number, "b": 0.5})
        print("numba" in sys.modules)
    """
    assert run_python(code, tmp_path / "data").stdout.strip() == "False"


def test_an_exit_handler_writes_with_no_new_thread(tmp_path, records_in):
    code = """if True:
        import atexit, sys, threading, numpy as np, opdock_io as io

        def write():
            threading.Thread.start = None
            io.write_examples(sys.argv[1], {"x": np.zeros((3, 1 << 20), np.float32)})
            with io.RecordWriter(sys.argv[1], append=True) as writer:
                writer.write(bytes(5 << 20))

        io.write_examples(sys.argv[1], {"x": [1]})
        atexit.register(write)
    """
    run_python(code, tmp_path / "data")
    assert [len(record) >> 20 for record in records_in(tmp_path / "data")] == [4, 4, 4, 5]
