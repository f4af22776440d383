"""`batch`: elements joined into columns, on a pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from opdock_io._datasets.assorted import Assorted, joined
from opdock_io._datasets.steps.inlet import Inlet
from opdock_io._datasets.stream import (
    Bundle,
    Bundles,
    Counter,
    Outcome,
    Pass,
    Place,
    Step,
    delivered,
)
from opdock_io._native.jit import Ints
from opdock_io._native.reserve import reserve
from opdock_io._rows import Rows

_MOST_THREADS = 4  # Joining is copying, which few threads do as fast as many.

#: The parts of one batch, and any one bundle of further whole batches that needed no waiting.
_Task = tuple[list[Bundle], list[Bundle]]


@dataclass(frozen=True)
class Batch(Step):
    size: int
    drop_remainder: bool = False
    #: The keys whose columns are a `Ragged` even where their rows are of one length.
    ragged: tuple[str, ...] = ()

    def label(self) -> str:
        return f"batch({self.size}{', drop_remainder=True' * self.drop_remainder})"

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        tasks = self._tasks(Inlet(self.input.run(place, this_pass), place))
        threads = min(self.input.cpus(), _MOST_THREADS)
        return delivered(this_pass.map(self._join_all, tasks, threads, threads + 2))

    def _tasks(self, inlet: Inlet) -> Iterator[_Task]:
        while first := inlet.take(self.size):
            if not self.drop_remainder or sum(part.count for part in first) == self.size:
                yield first, inlet.take(inlet.at_hand() // self.size * self.size)

    def _join_all(self, task: _Task) -> Outcome:
        (first, rest), size = task, self.size
        reserve(len(first) > 1 and not rest)
        batches: list[Any] = []
        errors: list[Exception] = []
        try:
            batches.append(self._batch([part.listed() for part in first]))
            for listed in (part.listed() for part in rest):
                starts = range(0, len(listed), size)
                batches.extend(self._batch([listed[at : at + size]]) for at in starts)
        except Exception as error:
            failed = rest[0][(len(batches) - 1) * size :] if batches else first[0]
            failed.blame(error, 0, "The batch that begins with it")
            errors.append(error)
        last = (rest or first)[-1]
        after_first, later = partial(first[-1].place_after, first[-1].count), last.place_after
        origin_of_first, later_origin = first[0].origin, last.origin

        def origin(index: int, *_: int) -> str:
            where = later_origin((index - 1) * size) if index else origin_of_first(0)
            return where and f"the batch that begins with {where}"

        def place_after(count: int) -> Place:
            return later((count - 1) * size) if count > 1 else after_first()

        return Bundle(batches, len(batches), place_after, origin, last.epoch), errors

    def _batch(self, parts: list[Any]) -> Any:
        rows = Rows.join(parts) if set(map(type, parts)) == {Rows} else joined(parts)
        return Rows.of(rows.to_rows() if isinstance(rows, Assorted) else rows).to_batch(self.ragged)

    def count(self, counter: Counter, workers: int) -> Ints:
        rows = self.input.count(counter, workers)
        return rows // self.size if self.drop_remainder else -(-rows // self.size)

    def batched_by(self) -> int:
        return self.size
