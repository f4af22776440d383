"""Reading training curves, against TensorBoard's EventAccumulator."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

import opdock_io as io
from benchmarks.harness import Result, compare

TAGS = [f"train/metric_{number}" for number in range(10)]


def run(folder: Path, points: int = 1_000_000) -> Iterator[Result]:
    """One point to a record, as PyTorch writes them: the form that TensorBoard reads fastest."""
    values = np.random.default_rng(0).random(points, np.float32).tolist()
    with io.RecordWriter(folder / "events.out.tfevents.1") as writer:
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        for number, value in enumerate(values):
            summary = {"value": [{"tag": TAGS[number % len(TAGS)], "simple_value": value}]}
            event = Event(wall_time=1.7e9 + number, step=number // len(TAGS), summary=summary)
            writer.write(event.SerializeToString())

    def accumulate() -> None:
        accumulator = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False)
        assert [point.value for point in accumulator.Reload().Scalars(TAGS[0])] == values[::10]

    assert io.read_scalars(folder)["value"].tolist() == values
    yield compare(
        f"read_scalars, {points:,} points",
        lambda: io.read_scalars(folder),
        {"EventAccumulator": accumulate},
        count=points,
        unit="points",
    )
