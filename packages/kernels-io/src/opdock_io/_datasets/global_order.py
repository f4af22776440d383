"""`shuffle="global"`: a uniform permutation of all records, the same for any number of ranks.

Shard `r` of `W` takes every `W`th position, so after each step all shards together have given a
prefix of the order. The length of that prefix is the whole place.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import opdock
from opdock.errors import DataLossError, DataLossWarning
from opdock_io._datasets.options import count_in_state, integer
from opdock_io._datasets.parts import default_threads
from opdock_io._datasets.snapshot import Snapshot
from opdock_io._datasets.source import Source
from opdock_io._datasets.stream import Bundle, Bundles, Outcome, Pass, Place, Shard, delivered
from opdock_io._datasets.tasks import origin_of
from opdock_io._examples.parsing.decoder import parse_in_turn
from opdock_io._files.patterns import is_remote
from opdock_io._formats.indexing import records_at
from opdock_io._native.jit import Ints
from opdock_io._native.permutation import permuted
from opdock_io._native.records import FILE, Records
from opdock_io._native.reserve import reserve

_TASK_SIZE = 1 << 20
_REMOTE_TASK_RECORDS, _REMOTE_THREADS = 64, 4  # Each task has many requests in flight.
_RECHECKS = 8  # Local files that a task looks at again. They are random, as its records are.


class _Span(NamedTuple):
    """Positions of one epoch. Those below 0 were carried over, and those past its end pad."""

    epoch: int
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class GlobalSource(Source):
    """It levels its shards by itself, so that a state can go on under any number of them."""

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        snapshot = self.snapshot or Snapshot(self.paths)
        index = self.catalog.index(snapshot.stamps())
        count, threads = len(index), self.threads or default_threads()
        records = min(_TASK_SIZE * count // (sum(snapshot.sizes()) + 1), self.decoder.most_records)
        if is_remote(self.paths[0]):
            records, threads = min(records, _REMOTE_TASK_RECORDS), max(threads, _REMOTE_THREADS)
        tasks = self._spans(place or {"epoch": 0, "taken": 0}, count, records)
        fetcher = _Fetcher(self, index, snapshot, this_pass.number)
        return delivered(this_pass.map(fetcher.fetch, tasks, threads, threads + 2))

    def checked(self, place: Any) -> Place:
        taken = integer("taken", place["taken"], range(-(1 << 40), 1 << 62))
        return {"epoch": count_in_state("epoch", place["epoch"]), "taken": taken}

    def is_level(self) -> bool:
        return self.uneven in ("pad", "drop") or self.drop_remainder

    def numbers(self) -> Sequence[range]:
        return list(map(range, self.catalog.index().counts))

    def elements(self, numbers: Sequence[range], shards: Sequence[Sequence[Shard]]) -> list[int]:
        count, size, totals = sum(map(len, numbers)), self.batch_size or 1, []
        for index, every in map(_flattened, shards):
            spans = self._epochs(0, 0, count, every)
            totals.append(
                sum(-(-len(range(s.start + index, s.stop, every)) // size) for s in spans)
            )
        return totals

    def _epochs(self, epoch: int, start: int, count: int, shards: int) -> Iterator[_Span]:
        """Records too few for every shard to have one wait for the next epoch, if there is one."""
        step = shards * (self.batch_size or 1)
        while self.epochs is None or epoch < self.epochs:
            tail, is_last = max(0, count - start) % step, epoch + 1 == self.epochs
            stop, carried = count, 0
            if self.drop_remainder or (tail < shards and is_last and self.uneven == "drop"):
                stop -= tail
            elif tail < shards and not is_last:
                stop, carried = count - tail, tail
            elif 0 < tail < shards and self.uneven == "pad":
                stop += shards - tail
            if count < (step if self.drop_remainder else 1):
                if self.epochs is None and not self.may_be_empty:
                    raise self.starved(count // shards)
                return
            yield _Span(epoch, start, stop)
            epoch, start = epoch + 1, -carried

    def _spans(self, place: Place, count: int, records: int) -> Iterator[_Span]:
        shards, size = _flattened(self.shards)[1], self.batch_size or 1
        length = max(1, records // size) * size * shards
        for epoch, start, stop in self._epochs(place["epoch"], place["taken"], count, shards):
            yield from (
                _Span(epoch, at, min(at + length, stop)) for at in range(start, stop, length)
            )


def _flattened(shards: Sequence[Shard]) -> Shard:
    index, count = 0, 1
    for inner, among in shards:
        index, count = index + count * inner, count * among
    return index, count


class _Fetcher:
    def __init__(
        self, source: GlobalSource, index: opdock.RecordIndex, snapshot: Snapshot, pass_number: int
    ) -> None:
        self._source, self._index, self._pass = source, index, pass_number
        self._count, self._shard = len(index), _flattened(source.shards)
        self._size = source.batch_size or 1
        self._snapshot, self._is_checked = snapshot, np.zeros(len(source.paths), bool)
        self._rechecks = 0 if is_remote(source.paths[0]) else _RECHECKS

    def fetch(self, span: _Span) -> Outcome:
        reserve(True)
        indices, batch_size = self._indices(span), self._source.batch_size or 0
        steps: Sequence[int] = range(-(-len(indices) // self._size))
        try:
            parsed = self._parse(self._records(indices)) if len(indices) else ((), 0, [])
            items, count, errors = parsed
        except DataLossError:
            items, steps, errors = self._fetch_around_damage(indices)
            count = len(items)
        place_after = partial(self._place_after, span, steps)
        origin = partial(self._origin, indices, steps, bool(batch_size))
        epoch = span.epoch if self._source.epochs is None else 0
        return Bundle(items, count, place_after, origin, epoch), errors

    def _indices(self, span: _Span) -> Ints:
        index, every = self._shard
        positions = np.arange(span.start + index, span.stop, every, dtype=np.int64)
        earlier, indices = np.minimum(positions // self._count, 0), positions % self._count
        for back in np.unique(earlier).tolist() if span.start < 0 else [0]:
            seed = ascii((self._source.seed, self._pass, span.epoch + back)).encode()
            indices[earlier == back] = permuted(indices[earlier == back], self._count, seed)
        return indices

    def _records(self, indices: Ints) -> Records:
        try:
            records = records_at(self._index, indices, self._source.paths)
        except DataLossError:  # A rewrite looks like damage, and must not be skipped.
            self._snapshot.check(np.unique(self._index.locate(indices)[0]).tolist())
            raise
        # A file that is open stays whole when another takes its name, so most need one look.
        files = records.rows[:, FILE]
        again = list(dict.fromkeys(files[:64].tolist()))[: self._rechecks]
        due = sorted({*files[~self._is_checked[files]].tolist(), *again})
        self._snapshot.check(due)
        self._is_checked[due] = True
        return records

    def _parse(self, records: Records) -> tuple[Any, int, list[Exception]]:
        return parse_in_turn(self._source.decoder, records, self._source.batch_size or 0)

    def _fetch_around_damage(self, indices: Ints) -> tuple[list[Any], list[int], list[Exception]]:
        """The elements, and the step of each. A batch is short of the records that it skips."""
        items: list[Any] = []
        steps: list[int] = []
        for step, at in enumerate(range(0, len(indices), self._size)):
            sound = []
            for each in indices[at : at + self._size].reshape(-1, 1):
                try:
                    sound.append(self._records(each))
                except DataLossError as error:
                    if self._source.on_error != "skip":
                        return items, steps, [error.with_traceback(None)]
                    warning = DataLossWarning(f"{error.problem} Skipped it.", path=error.path)
                    warnings.warn(warning, stacklevel=2)
            if sound:
                made, count, errors = self._parse(Records.join(sound))
                items, steps = [*items, *made], steps + [step] * count
                if errors:
                    return items, steps, errors
        return items, steps, []

    def _place_after(self, span: _Span, steps: Sequence[int], count: int) -> Place:
        taken = span.start + (steps[count - 1] + 1) * self._size * self._shard[1]
        return {"epoch": span.epoch, "taken": min(taken, span.stop, self._count)}

    def _origin(
        self, indices: Ints, steps: Sequence[int], is_batched: bool, index: int, row: int = -1
    ) -> str:
        record = indices[steps[index] * self._size + max(row, 0) * is_batched]
        file, number = self._index.locate(record)
        return origin_of(self._source.paths[file], number, is_batched and row < 0)
