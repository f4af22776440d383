"""The main job: TFRecords into NumPy batches, with default settings and every CRC checked."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import Result
from benchmarks.tf_data import compare_examples


def run(folder: Path) -> Iterator[Result]:
    yield compare_examples(workloads.scalars(folder))
    yield compare_examples(workloads.scalars(folder, compression="gzip"))
    yield compare_examples(workloads.tokens(folder))
    yield compare_examples(workloads.blobs(folder))
