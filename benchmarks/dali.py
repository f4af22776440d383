"""Large blobs, against NVIDIA DALI's CPU reader, which checks no CRC and makes no `bytes`.

DALI is about 1 GB and Linux-only, so install it yourself: `pip install nvidia-dali-cuda120`.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nvidia import dali

import opdock_io as io
from benchmarks import workloads
from benchmarks.harness import Result, compare


def run(folder: Path) -> Iterator[Result]:
    name, files, features, count, batch_size, _ = workloads.blobs(folder)
    indexes = io.write_indexes(files)

    def pipeline(**options):
        @dali.pipeline_def(batch_size=batch_size, num_threads=2, device_id=None)
        def define():
            spec = {
                "blob": dali.tfrecord.FixedLenFeature((), dali.tfrecord.string, ""),
                "label": dali.tfrecord.FixedLenFeature((), dali.tfrecord.int64, -1),
            }
            read = dali.fn.readers.tfrecord(
                path=files, index_path=indexes, features=spec, **options
            )
            return read["blob"], read["label"]

        return define()

    def epoch(reader):
        return (reader.run() for _ in range(count // batch_size))

    def drain_epoch(reader):
        deque(epoch(reader), maxlen=0)

    def ours():
        return io.read_examples(files, features, batch_size=batch_size)

    readers = {"DALI": pipeline(), "DALI, no mmap": pipeline(dont_use_mmap=True)}
    for batch, (blobs, labels) in zip(ours(), epoch(readers["DALI"]), strict=True):
        assert batch["label"].tolist() == labels.as_array().ravel().tolist()
        assert batch["blob"][-1] == blobs.at(batch_size - 1).tobytes()
    peers = {peer: partial(drain_epoch, reader) for peer, reader in readers.items()}
    yield compare(name, lambda: deque(ours(), 0), peers, count=count, unit="records", min_rounds=9)
