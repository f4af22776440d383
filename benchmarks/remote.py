"""`read_records` from a loopback server that adds 30 ms to a request and caps each connection.

Every peer reads 16 files at once. fsspec has its default settings, and is used in two ways: under
the same `read_records`, and to fetch whole files, which are then cut up with no check of their
CRCs. tf.data can reach `gs://` alone.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import tensorflow as tf

import opdock
import opdock_io as io
from benchmarks.harness import compare
from benchmarks.loopback import serving
from opdock_testing import isolated_runtime

RECORD_BYTES, BATCH, FILES_AT_ONCE = 10_000, 100, 16
#: Name: (files, records in each).
WORKLOADS = {"one 100 MB file": (1, 10_000), "32 files of 5 MB": (32, 500)}


class PlainFsspec(opdock.FileSystem):
    is_remote = True

    def open_read(self, path):
        return PlainFile(fsspec.open(path).open())

    def stat(self, path):
        files, key = fsspec.url_to_fs(path)
        return opdock.FileStatistics(files.size(key))


class PlainFile(opdock.RandomAccessFile):
    def __init__(self, file):
        self.file, self.lock = file, threading.Lock()
        self.statistics = opdock.FileStatistics(file.size)

    def size(self):
        return self.file.size

    def read_into(self, offset, buffer):
        with self.lock:
            self.file.seek(offset)
            return self.file.readinto(buffer)

    def close(self):
        self.file.close()


def run(folder):
    with serving(folder) as web:
        for workload, (files, records) in WORKLOADS.items():
            names = [_write(folder, f"{files}-{index}", records) for index in range(files)]
            for label, root in [("HTTP", web), ("S3", "s3://bucket"), ("GCS", "gs://bucket")]:
                urls = [f"{root}/{name}" for name in names]
                yield _compare(f"{label}, {workload}", urls, files * records)


def _compare(workload, urls, records):
    """Each job gives the last record of each batch."""
    plain = isolated_runtime(file_systems=dict.fromkeys(("http", "s3", "gs"), PlainFsspec()))

    def ours():
        return [batch[-1] for batch in io.read_records(urls, batch_size=BATCH)]

    def opened():
        with plain.activate():
            return ours()

    def whole():
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            files = pool.map(fsspec.url_to_fs(urls[0])[0].cat_file, urls)
            return [last for data in files for last in list(_split(data))[BATCH - 1 :: BATCH]]

    def interleaved():
        dataset = tf.data.Dataset.from_tensor_slices(urls).interleave(
            lambda url: tf.data.TFRecordDataset(url, buffer_size=8 << 20).batch(BATCH),
            cycle_length=FILES_AT_ONCE,
            num_parallel_calls=FILES_AT_ONCE,
            deterministic=False,
        )
        return [batch[-1] for batch in dataset.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()]

    peers = {"fsspec open, read": opened, "fsspec cat_file": whole}
    if urls[0].startswith("gs:"):
        peers["tf.data, interleave"] = interleaved
    expected = sorted(ours())
    assert all(sorted(peer()) == expected for peer in peers.values())
    return compare(workload, ours, peers, count=records * RECORD_BYTES / 1e6, unit="MB")


def _split(data):
    at = 0
    while at < len(data):
        end = at + 12 + int.from_bytes(data[at : at + 8], "little")
        yield data[at + 12 : end]
        at = end + 4


def _write(folder, name, records):
    rng = random.Random(name)
    with io.RecordWriter(folder / name) as writer:
        for _ in range(records):
            writer.write(rng.randbytes(RECORD_BYTES))
    return name
