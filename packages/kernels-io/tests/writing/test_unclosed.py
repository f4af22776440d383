"""Which ends of a program publish what it wrote."""

import os
import subprocess
import sys
import textwrap
import time

import pytest

import opdock_io as io

PRELUDE = """
import atexit, multiprocessing, sys, threading, time, opdock_io as io
def start():
    writer = io.RecordWriter(sys.argv[1])
    writer.write(b"new")
    return writer
def hold():
    global writer
    writer = start()
def fail_holding():
    writer = start()
    1 / 0
def in_worker(work):
    multiprocessing.get_context("fork").Process(target=work).start()
def write_late():
    global writer
    writer = io.RecordWriter(sys.argv[1])
    threading.Thread(target=lambda: (time.sleep(0.2), writer.write(b"new"))).start()
"""
CLEAN = [
    "start()",
    "hold()",
    "hold(); sys.exit()",
    "write_late()",
    "writer = io.RecordWriter(sys.argv[1]); atexit.register(writer.write, b'new')",
    "in_worker(hold)",
    "in_worker(write_late)",
]
FAILED = [
    "hold(); 1 / 0",
    "fail_holding()",
    "hold(); raise KeyboardInterrupt",
    "threading.Thread(target=fail_holding).start()",
    "in_worker(fail_holding)",
    "in_worker(lambda: (hold(), 1 / 0))",
    "in_worker(lambda: (hold(), sys.exit(3)))",
]


def run(code, path):
    if "in_worker" in code and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), path]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stderr


def write(path, record):
    with io.RecordWriter(path) as writer:
        writer.write(record)


@pytest.mark.parametrize("code", CLEAN)
def test_a_clean_end_publishes(tmp_path, records_in, code):
    assert run(code, tmp_path / "data") == ""
    assert os.listdir(tmp_path) == ["data"]
    assert records_in(tmp_path / "data") == [b"new"]


@pytest.mark.parametrize("code", FAILED)
def test_a_failure_keeps_a_hidden_file(tmp_path, records_in, code):
    stderr = run(code, tmp_path / "data")
    (hidden,) = tmp_path.iterdir()
    assert hidden.name.startswith(".")
    assert hidden.name in stderr
    assert records_in(hidden) == [b"new"]


def test_an_unclosed_writer_replaces_nothing_and_its_file_is_never_cleared(tmp_path, records_in):
    write(tmp_path / "data", b"old")
    stderr = run("hold()", tmp_path / "data")
    assert records_in(tmp_path / "data") == [b"old"]
    write(tmp_path / "data", b"later")
    (hidden,) = tmp_path.glob(".*")
    assert hidden.name in stderr
    assert records_in(hidden) == [b"new"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes")
def test_a_dropped_writer_leaves_a_pipe_in_its_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        io.RecordWriter(pipe).write(b"new")
        assert reader.read()[12:-4] == b"new"
    assert os.listdir(tmp_path) == ["pipe"]


def test_dropped_shards_are_published(tmp_path):
    io.RecordWriter(tmp_path / "s@2").write_many([b"a", b"b"])
    assert list(io.read_records(tmp_path / "s@2")) == [b"a", b"b"]


@pytest.mark.parametrize(
    ("end", "kept"),
    [
        (SystemExit(), b"new"),
        (SystemExit(0), b"new"),
        (GeneratorExit(), b"new"),
        (SystemExit(1), b"old"),
        (SystemExit("bad input"), b"old"),
    ],
)
def test_how_a_with_block_ends(tmp_path, records_in, end, kept):
    write(tmp_path / "data", b"old")
    with pytest.raises(type(end)), io.RecordWriter(tmp_path / "data") as writer:  # noqa: PT012
        writer.write(b"new")
        raise end
    assert records_in(tmp_path / "data") == [kept]


@pytest.mark.parametrize("end", [SystemExit, GeneratorExit])
def test_an_exit_may_follow_an_abort(tmp_path, end):
    with pytest.raises(end), io.RecordWriter(tmp_path / "data") as writer:  # noqa: PT012
        writer.write(b"new")
        writer.abort()
        raise end
    assert os.listdir(tmp_path) == []


def test_a_call_that_an_exit_cuts_short_publishes_nothing(tmp_path):
    def rows():
        yield from [{"id": 1}] * 3
        sys.exit(0)  # As a handler of SIGTERM may.

    with pytest.raises(SystemExit):
        io.write_examples(tmp_path / "data", rows())
    assert os.listdir(tmp_path) == []
    source = io.write_examples(tmp_path / "source", [{"id": 1}])
    with pytest.raises(SystemExit):
        io.convert(source, tmp_path / "data.tfrecord", progress=lambda *_: sys.exit(0))
    assert os.listdir(tmp_path) == ["source"]


@pytest.mark.skipif(os.name != "posix", reason="needs to ask whether a process lives")
def test_only_dead_writers_of_the_same_name_are_cleared_away(tmp_path, records_in):
    long = "x" * 60
    for name in (f"{long}1", f"{long}2"):
        run("hold(); import os; os._exit(0)", tmp_path / name)
    before = set(tmp_path.iterdir())
    with io.RecordWriter(tmp_path / f"{long}1") as living:
        write(tmp_path / f"{long}1", b"first")
        living.write(b"second")
    assert records_in(tmp_path / f"{long}1") == [b"second"]
    assert len(before) == 2
    assert len(before & set(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("days", "stays"), [(6, True), (8, False)])
def test_a_writer_on_another_machine_gets_a_week(tmp_path, days, stays):
    with io.RecordWriter(tmp_path / "data"):
        (own,) = os.listdir(tmp_path)
        other = tmp_path / f"{own.partition('-')[0]}-00000000-1-00000000.tmp"
        other.touch()
        os.utime(other, (time.time() - days * 86400,) * 2)
    assert other.exists() == stays
