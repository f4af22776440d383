import errno
import glob
import os
import random
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import pytest

import opdock
from opdock import errors

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or /dev/full")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return opdock.env().file_system("")


def write(files, path, data, **options):
    with files.open_atomic(path, **options) as file:
        file.write(data)


def test_a_file_uri_with_two_slashes_is_refused(files):
    with pytest.raises(errors.InvalidArgumentError, match="three slashes"):
        files.stat("file://tmp/data")
    assert files.is_dir("file://localhost/")


def test_a_nul_never_cuts_a_path_short(files):
    write(files, "a", b"")
    assert not files.exists("a\0b")
    for call in (files.stat, files.open_write, files.delete_file, files.open_atomic):
        with pytest.raises(errors.InvalidArgumentError):
            call("a\0b")
    with pytest.raises(errors.InvalidArgumentError):
        files.rename("a", "c\0d", overwrite=False)


def test_bad_offsets_and_closed_files_are_opdock_errors(files):
    write(files, "a", b"data")
    with files.open_read("a") as file:
        for offset in (-1, 2**64):
            with pytest.raises(errors.InvalidArgumentError):
                file.read(offset, 1)
    with pytest.raises(errors.FailedPreconditionError):
        file.read(0, 1)


def test_a_read_allocates_its_bytes_once(files):
    write(files, "a", bytes(8 << 20))
    with files.open_read("a") as file:
        for read in (type(file).read, opdock.RandomAccessFile.read):
            tracemalloc.start()
            read(file, 0, 8 << 20)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 9 << 20


@linux_only
def test_a_dropped_file_frees_its_descriptor(files):
    write(files, "a", b"")
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        files.open_read("a"), files.open_append("a"), files.map("a")
    assert len(os.listdir("/proc/self/fd")) <= before


@linux_only
def test_files_that_report_no_size_are_copied_and_mapped_whole(files):
    files.copy("/proc/version", "copy")
    assert bytes(files.map("/proc/version")).startswith(b"Linux")
    assert files.map("copy") == files.map("/proc/version")


@linux_only
def test_a_full_device_is_resource_exhausted(files):
    with pytest.raises(errors.ResourceExhaustedError, match="/dev/full"):
        write(files, "/dev/full", b"data")


def test_a_pipe_is_read_in_order_and_its_start_again(files):
    os.mkfifo("pipe")
    data = random.Random(0).randbytes(300_000)
    threading.Thread(target=write, args=(files, "pipe", data), daemon=True).start()
    with files.open_read("pipe") as file:
        assert file.read(0, 12) == data[:12]
        assert b"".join(file.pieces()) == data
        with pytest.raises(errors.FailedPreconditionError, match="stream"):
            file.read(100_000, 1)


def test_stdout_is_written_where_the_shell_left_it(tmp_path):
    code = """
import opdock
files = opdock.env().file_system("")
for open_file in (files.open_atomic, files.open_write):
    with open_file("/dev/stdout") as file:
        file.write(b"2")
        file.sync()
print(3)
"""
    with (tmp_path / "out").open("wb", buffering=0) as out:
        out.write(b"1")
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True)
    assert (tmp_path / "out").read_bytes() == b"1223\n"


def test_an_atomic_write_keeps_permissions_and_links(files):
    write(files, "real", b"old")
    os.chmod("real", 0o640)
    os.symlink("real", "link")
    write(files, "link", b"new")
    assert os.path.islink("link")
    assert (files.map("real"), os.stat("real").st_mode & 0o777) == (b"new", 0o640)


def test_a_copy_of_a_private_file_is_private(files):
    write(files, "secret", b"data", mode=0o600)
    files.copy("secret", "copy")
    assert os.stat("copy").st_mode & 0o777 == 0o600


@linux_only
@pytest.mark.parametrize("call", ["sendfile", "link"])
def test_a_copy_goes_on_where_the_kernel_gives_up(files, call, monkeypatch):
    def refuse(*arguments, real=os.sendfile, **options):
        if call == "sendfile" and arguments[2] == 0:
            return real(*arguments[:3], 2)
        raise OSError(errno.EINVAL, "Not on this file system")

    write(files, "source", b"data")
    monkeypatch.setattr(os, call, refuse)
    files.copy("source", "copy")
    assert (sorted(os.listdir()), files.read_all("copy")) == (["copy", "source"], b"data")


@linux_only
def test_a_copy_replaces_nothing_that_appears_meanwhile(files, monkeypatch):
    def send_and_lose_the_race(*arguments, real=os.sendfile):
        write(files, "copy", b"theirs")
        return real(*arguments)

    write(files, "source", b"data")
    monkeypatch.setattr(os, "sendfile", send_and_lose_the_race)
    with pytest.raises(errors.AlreadyExistsError):
        files.copy("source", "copy", overwrite=False)
    assert (sorted(os.listdir()), files.read_all("copy")) == (["copy", "source"], b"theirs")


def test_a_copy_goes_through_a_link_to_nothing_yet(files):
    write(files, "source", b"data")
    os.symlink("real", "link")
    files.copy("source", "link")
    assert (os.path.islink("link"), files.read_all("real")) == (True, b"data")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_copy_onto_a_link_to_itself_loses_nothing(files, link):
    write(files, "a", b"data")
    link("a", "b")
    files.copy("a", "b")
    assert files.same_file("a", "b")
    assert files.map("a") == b"data"


@pytest.mark.parametrize("name", ["n" * 255, "😀" * 63], ids=["ascii", "emoji"])
def test_an_atomic_write_takes_the_longest_name(files, name):
    write(files, name, b"data")
    assert os.listdir() == [name]


def test_a_name_that_is_too_long_is_refused_before_any_write(files):
    with pytest.raises(errors.InvalidArgumentError):
        files.open_atomic("n" * 256)


@linux_only
def test_a_read_goes_on_past_the_kernels_short_answers(files):
    with files.open_read("/proc/self/smaps") as file:  # It answers with a page at a time.
        assert len(file.read(0, 20_000)) == 20_000


def test_an_atomic_write_survives_a_change_of_folder(files, tmp_path):
    os.mkdir("elsewhere")
    with files.open_atomic("a") as file:
        file.write(b"data")
        os.chdir("elsewhere")
    assert (tmp_path / "a").read_bytes() == b"data"


def test_an_unclosed_write_keeps_its_bytes_and_publishes_nothing(files):
    file = files.open_atomic("a")
    file.write(b"data")
    staging = file.staging_path
    del file
    assert files.map(staging) == b"data"
    assert not files.exists("a")


def test_a_kill_leaves_one_whole_version(files):
    code = """
import itertools, opdock
for version in itertools.cycle(b"ab"):
    with opdock.env().file_system("").open_atomic("data") as file:
        for _ in range(10):
            file.write(bytes([version]) * 1000)
    print(flush=True)
"""
    for delay in (0, 0.003, 0.011):
        with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(delay)
            writer.send_signal(signal.SIGKILL)
        assert files.map("data") in (b"a" * 10_000, b"b" * 10_000)


def test_delete_tree_follows_no_link(files):
    files.make_dirs("tree/sub")
    files.make_dirs("kept/inside")
    os.symlink("../../kept", "tree/sub/link")
    os.symlink("kept", "link")
    files.delete_tree("tree")
    files.delete_tree("link/")
    assert (os.listdir(), os.listdir("kept")) == (["kept"], ["inside"])


def test_delete_tree_stops_at_a_link_that_is_swapped_in(files, monkeypatch):
    def swap_and_open(name, *arguments, real=os.open, **options):
        if name == "sub":
            os.rmdir("tree/deep/sub")
            os.symlink("../../kept", "tree/deep/sub")
        return real(name, *arguments, **options)

    files.make_dirs("tree/deep/sub")
    files.make_dirs("kept/inside")
    monkeypatch.setattr(os, "open", swap_and_open)
    with pytest.raises(errors.OpError, match="Cannot delete sub in tree/deep"):
        files.delete_tree("tree")
    assert os.listdir("kept") == ["inside"]


@pytest.mark.parametrize("kind", ["file", "folder", "file with no hard links"])
def test_rename_where_the_kernel_cannot_refuse_to_replace(files, kind, monkeypatch):
    from opdock_posix.libc import rename_by_claim

    def refuse(*args, **options):
        raise OSError(errno.EPERM, "No hard links")

    if kind.endswith("links"):
        monkeypatch.setattr(os, "link", refuse)
    for name in ("source", "taken"):
        os.mkdir(name) if kind == "folder" else write(files, name, b"")
    inode = os.stat("source").st_ino
    with pytest.raises(FileExistsError):
        rename_by_claim("source", "taken")
    rename_by_claim("source", "free")
    assert (sorted(os.listdir()), os.stat("free").st_ino) == (["free", "taken"], inode)


def test_a_recursive_match_follows_links_but_not_loops(files):
    files.make_dirs("data/sub")
    files.make_dirs("other")
    write(files, "other/a.rec", b"")
    os.symlink("../other", "data/linked")
    os.symlink("..", "data/sub/up")
    os.symlink("self", "data/self")
    assert files.match("data/**/*.rec", recursive=True) == ["data/linked/a.rec"]


def test_a_backslash_escapes(files):
    for name in ("a*", "ab", "[a]"):
        write(files, name, b"")
    assert (files.match(r"a\*"), files.match(r"\[a\]")) == (["a*"], ["[a]"])


def test_match_agrees_with_pythons_glob(files):
    rng, names = random.Random(0), ["a", "b", "ab", ".a", "a.b", "]"]
    for _ in range(40):
        files.make_dirs("/".join(rng.choices(names, k=rng.randint(1, 3))))
    for folder, _, _ in list(os.walk(".")):
        write(files, f"{folder}/{rng.choice(names)}f", b"")
    parts = [*names, "*", "**", "?", "*f", "[ab]*", "[!a]", ".*", "[]a]"]
    matched = 0
    for _ in range(300):
        pattern = "/".join([*rng.choices(parts, k=rng.randint(0, 2)), rng.choice(parts) + "*f"])
        expected = sorted(set(glob.glob(pattern, recursive=True)))
        assert files.match(pattern, recursive=True, hidden=False) == expected, pattern
        matched += bool(expected)
    assert matched > 100


def test_files_are_told_apart_where_every_inode_is_zero(tmp_path, monkeypatch):
    def stat_without_inode(*arguments, real=os.stat, **options):
        mode, _, *rest = real(*arguments, **options)
        return os.stat_result((mode, 0, *rest))

    source, target = tmp_path / "source", tmp_path / "target"
    source.write_bytes(b"new")
    target.write_bytes(b"old")
    monkeypatch.setattr(os, "stat", stat_without_inode)
    files = opdock.env().file_system(str(source))
    assert files.same_file(str(source), f"{tmp_path}/./source")
    files.copy(str(source), str(target))
    assert target.read_bytes() == b"new"


def test_large_writes_to_a_new_file_reserve_nothing_beyond_it(tmp_path):
    data, path = os.urandom(3 << 20), tmp_path / "new"
    with opdock.env().file_system("").open_atomic(str(path)) as file:
        for piece in (b"head", data, data):
            file.write(piece)
    assert path.read_bytes() == b"head" + data + data
    assert path.stat().st_blocks * 512 < 7 << 20
