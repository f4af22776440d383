import gc
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import opdock
import opdock_io as io
from opdock import errors
from opdock.local import staging_path
from opdock_fsspec import s3 as s3_module
from opdock_io import gfile, read_file, write_file


@pytest.fixture(autouse=True)
def _only_a_failure_leaves_a_local_copy(request, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("spool")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert bool(list(folder.glob("*opdock*"))) == ("keeps_a_copy" in request.fixturenames)


@pytest.fixture
def keeps_a_copy():
    pass


fails = pytest.mark.usefixtures("keeps_a_copy")


def refuse(condition):
    def fault(environ, app, start_response):
        if not condition(environ):
            return None
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response("403 Forbidden", [("Content-Length", "0")])
        return []

    return fault


@fails
def test_a_large_upload_is_whole_or_absent(s3, monkeypatch):
    monkeypatch.setattr(s3_module, "_PART", 5 << 20)
    url, data = s3.put("big", b"old"), random.Random(0).randbytes(11 << 20)
    for step in ("uploads", "partNumber=2"):
        s3.fault = refuse(lambda environ, step=step: step in environ["QUERY_STRING"])
        with pytest.raises(errors.PermissionDeniedError):
            write_file(url, data)
        s3.fault = None
        assert (s3.keys(), read_file(url)) == (["big"], b"old")
        assert not s3.client.list_multipart_uploads(Bucket=s3.bucket).get("Uploads")
    write_file(url, data)
    assert read_file(url) == data


@fails
def test_a_driver_that_fails_half_way_leaves_the_old_file(monkeypatch):
    def put_half(self, local, remote):
        self.pipe_file(remote, b"ne")
        raise OSError(28, "full")

    write_file("memory://half/file", b"old")
    monkeypatch.setattr(MemoryFileSystem, "put_file", put_half)
    with pytest.raises(errors.ResourceExhaustedError):
        write_file("memory://half/file", b"new")
    assert (gfile.listdir("memory://half"), read_file("memory://half/file")) == (["file"], b"old")


@pytest.mark.parametrize("mode", ["w", "wb", "a", "r+"])
def test_a_with_block_that_fails_uploads_nothing(s3, mode):
    def write_half():
        with gfile.GFile(url, mode) as file:
            file.write("half")
            file.flush()
            raise KeyError

    url = s3.put("file", b"old")
    with pytest.raises(KeyError):
        write_half()
    assert read_file(url) == b"old"


@fails
def test_an_upload_that_is_dropped_warns(s3):
    files = opdock.env().file_system(s3.url)
    with pytest.warns(errors.DataLossWarning, match="never closed"):
        files.open_atomic(f"{s3.url}/file").write(b"half")
    gc.collect()
    assert s3.keys() == []


@fails
def test_an_append_does_not_undo_another_writers(s3):
    file = gfile.GFile(s3.put("log", b"one"), "a")
    file.write("two")
    s3.put("log", b"theirs")
    with pytest.raises(errors.AbortedError, match="another writer"):
        file.close()
    assert read_file(f"{s3.url}/log") == b"theirs"


def test_gfile_modes(s3):
    url = f"{s3.url}/deep/arrays.npz"
    with gfile.GFile(url, "wb") as file:
        np.savez(file, x=np.arange(100_000))
    with gfile.GFile(url, "rb") as file:
        assert np.load(file)["x"].tolist() == list(range(100_000))
    for mode, text in [("w+", "abc"), ("a", "é"), ("r+", "X"), ("a+", "!")]:
        with gfile.GFile(url, mode) as file:
            file.write(text)
    assert read_file(url).decode() == "Xbcé!"


def test_folders(s3):
    gfile.makedirs(f"{s3.url}/a/empty")
    s3.put("a/x[1]", b"1")
    s3.put("a/sub/y", b"2")
    s3.put("ab", b"3")
    assert gfile.listdir(f"{s3.url}/a/empty/") == []
    gfile.rename(f"{s3.url}/a", f"{s3.url}/z")
    assert s3.keys() == ["ab", "z/", "z/empty/", "z/sub/", "z/sub/y", "z/x[1]"]
    assert [(sorted(d), f) for _, d, f in gfile.walk(f"{s3.url}/z")] == [
        (["empty", "sub"], ["x[1]"]),
        ([], []),
        ([], ["y"]),
    ]
    for call in (gfile.remove, read_file, lambda path: write_file(path, b"")):
        with pytest.raises(errors.FailedPreconditionError):
            call(f"{s3.url}/z")
    with pytest.raises(errors.InvalidArgumentError):
        gfile.rename(f"{s3.url}/z", f"{s3.url}/z/inside")
    gfile.rmtree(f"{s3.url}/z")
    assert s3.keys() == ["ab"]


@fails
def test_buckets_are_neither_made_nor_deleted(s3):
    for call in (gfile.makedirs, read_file, lambda path: write_file(path, b"")):
        with pytest.raises(errors.NotFoundError):
            call("s3://no-such-bucket/x")
    s3.put("x", b"")
    gfile.rmtree(s3.url)
    assert gfile.listdir(s3.url) == []


def test_an_empty_bucket_name_deletes_nothing(s3):
    s3.put("x", b"")
    for path in ("s3://", "s3:///", f"s3:///{s3.bucket}"):
        with pytest.raises(errors.InvalidArgumentError, match="no bucket"):
            gfile.rmtree(path)
    assert s3.keys() == ["x"]


def test_an_object_that_no_listing_shows_is_not_left_behind_silently(s3):
    url = s3.put("run//model", b"kept")
    with pytest.raises(errors.FailedPreconditionError, match="doubled slash"):
        gfile.rename(f"{s3.url}/run", f"{s3.url}/moved")
    assert read_file(url) == b"kept"
    with pytest.raises(errors.FailedPreconditionError, match="doubled slash"):
        gfile.rmtree(f"{s3.url}/run")


def test_another_spelling_of_the_same_object_loses_nothing(s3):
    url = s3.put("x", b"kept")
    gfile.copy(url, url.replace("s3://", "S3://"), overwrite=True)
    gfile.rename(url, url.replace("s3://", "S3://"), overwrite=True)
    assert read_file(url) == b"kept"


def test_a_final_slash_never_names_a_file(s3):
    url = s3.put("x", b"kept")
    for call in (gfile.copy, gfile.rename):
        for folder in (f"{url}/", f"{s3.url}/new/"):
            with pytest.raises(errors.FailedPreconditionError):
                call(url, folder, overwrite=True)
    with pytest.raises(errors.NotFoundError):
        gfile.remove(f"{url}/")
    s3.put("x/inside", b"")
    gfile.rmtree(f"{url}/")
    assert (s3.keys(), read_file(url)) == (["x"], b"kept")


def test_copies_between_schemes(s3, http, tmp_path):
    data = os.urandom(5 << 20)
    gfile.copy(http.put("data", data), f"{s3.url}/data")
    gfile.copy(f"{s3.url}/data", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data
    with pytest.raises(errors.UnimplementedError, match="Copy it"):
        gfile.rename(tmp_path / "copy", f"{s3.url}/moved")


def test_listings_are_fresh_and_complete(s3):
    from moto.s3.models import s3_backends

    s3.put("many/first", b"")
    assert gfile.listdir(f"{s3.url}/many") == ["first"]
    assert not gfile.exists(f"{s3.url}/many/1000")
    for number in range(1100):
        s3_backends["123456789012"]["aws"].put_object(s3.bucket, f"many/{number}", b"")
    assert len(gfile.glob(f"{s3.url}/many/*")) == 1101
    assert gfile.exists(f"{s3.url}/many/1000")


def test_a_lost_race_for_a_name_leaves_no_local_copy(bucket):
    def lose():
        with opdock.env().file_system(url).open_atomic(url, overwrite=False) as file:
            file.write(b"mine")
            bucket.put("prize", b"theirs")

    url = f"{bucket.url}/prize"
    with pytest.raises(errors.AlreadyExistsError):
        lose()


def test_a_failed_copy_leaves_no_second_one(s3, tmp_path):
    write_file(tmp_path / "source", b"data")
    write_file("memory://failed-copy", b"data")
    s3.fault = refuse(lambda environ: environ["REQUEST_METHOD"] == "PUT")
    for source in (tmp_path / "source", "memory://failed-copy"):
        with pytest.raises(errors.PermissionDeniedError) as caught:
            gfile.copy(source, f"{s3.url}/target")
        assert "kept" not in caught.value.remedy


@fails
@pytest.mark.skipif(sys.platform == "win32", reason="a process's end cannot be told there")
def test_the_next_write_clears_a_killed_one_away_but_not_a_kept_one():
    code = (
        "import opdock, os; files = opdock.env().file_system('memory://');"
        "kept, lost = map(files.open_write, ['memory://a', 'memory://b']);"
        "kept.write(b'kept'), kept.keep(), lost.write(b'lost'), os.kill(os.getpid(), 9)"
    )
    folder = tempfile.gettempdir()
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": folder})
    assert (done.returncode, len(os.listdir(folder))) == (-signal.SIGKILL, 2)
    write_file("memory://after-a-kill", b"")
    assert [read_file(f"{folder}/{name}") for name in os.listdir(folder)] == [b"kept"]


@fails
def test_the_idle_copy_of_a_process_that_may_be_alive_stays():
    """It is in another container, or on Windows."""
    ours = staging_path(os.path.join(tempfile.gettempdir(), "opdock"))
    theirs = Path(re.sub(r"-\w{8}(-\d+-\w{8}\.tmp)$", r"-00000000\1", ours))
    theirs.write_bytes(b"a long run's only log")
    os.utime(theirs, (1e9, 1e9))
    write_file("memory://beside-an-idle-one", b"")
    assert theirs.exists()


def test_a_set_may_have_more_shards_than_a_process_has_files():
    resource = pytest.importorskip("resource")
    io.write_examples("memory://wide/warm@2", {"id": np.arange(2)})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = len(os.listdir("/dev/fd")) + 100
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        io.write_examples("memory://wide/d@300", {"id": np.arange(600)})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(list(io.read_records("memory://wide/d@300"))) == 600


@fails
def test_an_append_does_not_undo_one_that_ends_during_its_upload(bucket):
    def overtake(method):
        if method in ("PUT", "POST"):
            bucket.fault = None
            bucket.put("log", b"theirs")

    async def on_google(request):
        overtake(request.method)

    file = gfile.GFile(bucket.put("log", b"one"), "a")
    file.write("two")
    is_s3 = bucket.url.startswith("s3")
    bucket.fault = (lambda environ, *_: overtake(environ["REQUEST_METHOD"])) if is_s3 else on_google
    with pytest.raises(errors.AbortedError, match="another writer"):
        file.close()
    assert read_file(f"{bucket.url}/log") == b"theirs"


def test_an_append_works_on_a_store_that_takes_no_condition(s3):
    def no_conditions(environ, app, start_response):
        if "HTTP_IF_MATCH" in environ:
            environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            start_response("501 Not Implemented", [("Content-Length", "0")])
            return []
        return None

    url, s3.fault = s3.put("log", b"one"), no_conditions
    with gfile.GFile(url, "a") as file:
        file.write("two")
    assert read_file(url) == b"onetwo"
