"""gfile and the file kernels against TensorFlow's, on local files."""

import gzip
import os
import random
from functools import partial

import numpy as np
import tensorflow as tf

import opdock
from benchmarks.harness import compare
from opdock_io import gfile

REPEATS = 2000


def run(folder):
    _fill(folder)
    small = f"{folder}/small"
    # A call may cost 2 µs more than the os module's: compare the inverses of the two rates.
    for ours, theirs in [(gfile.exists, os.path.exists), (gfile.stat, os.stat)]:
        peers = {f"os {theirs.__name__}": _repeat(partial(theirs, small), REPEATS)}
        job = _repeat(partial(ours, small), REPEATS)
        yield compare(f"gfile.{ours.__name__}", job, peers, count=REPEATS)
    for name, (job, repeats) in _jobs(str(folder)).items():
        assert _plain(job(gfile)) == _plain(job(tf.io.gfile)), name
        ours, theirs = (_repeat(partial(job, api), repeats) for api in (gfile, tf.io.gfile))
        yield compare(f"gfile: {name}", ours, {"tf.io.gfile": theirs}, count=repeats)
    for name, (op, arguments, repeats) in _kernels(str(folder)).items():
        ours = partial(getattr(opdock.raw_ops, op), **arguments)
        theirs = partial(_numpy, partial(getattr(tf.raw_ops, op), **arguments))
        assert np.array_equal(np.array(ours(), object), np.array(theirs(), object)), name
        peers = {"tf.raw_ops": _repeat(theirs, repeats)}
        yield compare(f"{op}: {name}", _repeat(ours, repeats), peers, count=repeats)


def _fill(folder):
    (folder / "small").write_bytes(bytes(1000))
    (folder / "big").write_bytes(random.Random(0).randbytes(32 << 20))
    (folder / "lines").write_text("".join(f"line é {i}\n" for i in range(100_000)), "utf-8")
    (folder / "many").mkdir()
    for number in range(20_000):
        (folder / "many" / f"train-{number:05}.tfrecord").touch()
    _make_tree(f"{folder}/tree")


def _jobs(root):
    return {
        "glob 20,000 files": (lambda api: api.glob(f"{root}/many/train-*.tfrecord"), 1),
        "listdir 20,000 files": (lambda api: api.listdir(f"{root}/many"), 1),
        "walk 200 files": (lambda api: [top for top, _, _ in api.walk(f"{root}/tree")], 10),
        "isdir": (lambda api: api.isdir(root), REPEATS),
        "stat": (lambda api: api.stat(f"{root}/small").length, REPEATS),
        "join": (lambda api: api.join(root, "a", "b"), REPEATS),
        "mkdir that exists": (lambda api: api.mkdir(root), REPEATS),
        "makedirs that exist": (lambda api: api.makedirs(f"{root}/tree/0"), REPEATS),
        "rename and back": (lambda api: _rename(api, f"{root}/small"), 200),
        "makedirs, rmtree": (lambda api: _make_and_delete(api, f"{root}/new"), 50),
        "copy 1 KB, remove": (lambda api: _copy(api, f"{root}/small"), 200),
        "copy 32 MB, remove": (lambda api: _copy(api, f"{root}/big"), 1),
        "read 1 KB": (lambda api: _read(api, f"{root}/small"), 500),
        "read 1 KB of text": (lambda api: _read(api, f"{root}/small", "r"), 500),
        "read 32 MB": (lambda api: _read(api, f"{root}/big"), 1),
        "read 100,000 lines": (lambda api: list(api.GFile(f"{root}/lines")), 1),
        "write 1 KB, remove": (lambda api: _write(api, f"{root}/out", [bytes(1000)]), 200),
        "write 100,000 lines": (lambda api: _write(api, f"{root}/out", ["line é\n"] * 100_000), 1),
    }


def _kernels(root):
    rows = np.array([random.Random(i).randbytes(3072) for i in range(256)], object)
    text = np.array([gzip.compress(row.hex().encode()) for row in rows], object)
    return {
        "1 KB": ("ReadFile", {"filename": f"{root}/small"}, 500),
        "32 MB": ("ReadFile", {"filename": f"{root}/big"}, 1),
        "256 x 3 KB": ("DecodeRaw", {"bytes": rows, "out_type": "uint8"}, 20),
        "256 x 6 KB": ("DecodeCompressed", {"bytes": text, "compression_type": "GZIP"}, 1),
    }


def _make_tree(top):
    for number in range(20):
        os.makedirs(f"{top}/{number}")
        for name in range(10):
            open(f"{top}/{number}/{name}", "w").close()


def _rename(api, path):
    api.rename(path, f"{path}.moved")
    api.rename(f"{path}.moved", path, overwrite=True)


def _make_and_delete(api, top):
    api.makedirs(f"{top}/a/b")
    api.rmtree(top)


def _copy(api, path):
    api.copy(path, f"{path}.copy")
    return _size_then_remove(api, f"{path}.copy")


def _read(api, path, mode="rb"):
    with api.GFile(path, mode) as file:
        return file.read()


def _write(api, path, pieces):
    with api.GFile(path, "w") as file:
        for piece in pieces:
            file.write(piece)
    return _size_then_remove(api, path)


def _size_then_remove(api, path):
    size = os.path.getsize(path)
    api.remove(path)
    return size


def _repeat(job, times):
    def repeated():
        for _ in range(times):
            job()

    return repeated


def _numpy(op):
    return op().numpy()


def _plain(result):
    return sorted(result) if isinstance(result, list) else result
