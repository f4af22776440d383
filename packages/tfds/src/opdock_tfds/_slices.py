"""A format that gives only some of the records of another."""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import opdock
from opdock.errors import DataLossError, InvalidArgumentError

_Ints: TypeAlias = NDArray[np.int64]


class Choice(NamedTuple):
    """The records of a file that holds `length`. They come in order, once for each of `ranges`."""

    length: int
    ranges: tuple[range, ...]

    @property
    def total(self) -> int:
        return sum(map(len, self.ranges))

    def given_before(self, record: int) -> int:
        return sum(min(max(record - each.start, 0), len(each)) for each in self.ranges)

    def record_at(self, number: int) -> int:
        """The record that is given as the `number`th, or `length` past the last."""
        return bisect_right(range(1, self.length + 1), number, key=self.given_before)

    def records_in(self, start: int, stop: int) -> _Ints:
        parts = [
            np.arange(max(start, each.start), min(stop, each.stop), dtype=np.int64)
            for each in self.ranges
        ]
        return np.sort(np.concatenate(parts), kind="stable")

    def mismatch(self, count: int) -> str:
        return f"it has {count:,} records, and dataset_info.json says {self.length:,}"


@dataclass(eq=False)
class Slices(opdock.Format):
    """Records are numbered as they are given, and positions are those of `whole`.

    The position after a record is that of the next in the file, or its own if it is to come again.
    """

    whole: opdock.Format
    choices: Mapping[str, Choice]

    def chunks(self, request: opdock.ChunkRequest) -> Iterator[opdock.Chunk]:
        choice, given, position = self.choices[request.path], request.number, request.position
        record = choice.record_at(given) if position else 0
        if position and given:
            record = min(record, choice.record_at(given - 1) + 1)
        end = max(each.stop for each in choice.ranges)
        with closing(self._whole_chunks(request, record)) as chunks:
            for chunk in chunks:
                first = record if chunk.number is None else chunk.number
                record, number = first + len(chunk.offsets), choice.given_before(first)
                rows = choice.records_in(first, record)[max(given - number, 0) :] - first
                bounds = np.concatenate([np.array([position], np.int64), chunk.positions])
                comes_again = np.diff(rows, append=-1) == 0
                yield chunk._replace(
                    offsets=chunk.offsets[rows],
                    lengths=chunk.lengths[rows],
                    positions=bounds[rows + ~comes_again],
                    number=max(given, number),
                )
                if end <= record and end < choice.length:
                    return
                position = int(bounds[-1])
        if record != choice.length:
            request.report(choice.mismatch(record), "the difference")

    def _whole_chunks(
        self, request: opdock.ChunkRequest, record: int
    ) -> Generator[opdock.Chunk, None, None]:
        inner = replace(request, number=record)
        inner.map = request.map  # type: ignore[method-assign]  # A dataset changes its threads.
        yield from self.whole.chunks(inner)

    def bytes_given(self, path: str, length: int) -> int:
        return length * self.choices[path].total // max(1, self.choices[path].length)

    def index(
        self, paths: Sequence[str], stored: Any = None, max_open_files: int = 128
    ) -> opdock.RecordIndex:
        if (whole := self.whole.index(paths, stored, max_open_files)) is None:
            name = type(self.whole).__name__
            raise InvalidArgumentError(f"{name} has no index, which a slice needs for this.")
        choices = [self.choices[path] for path in paths]
        for path, choice, count in zip(paths, choices, whole.counts, strict=True):
            if count != choice.length:
                raise DataLossError(f"{choice.mismatch(count)}.", path=path)
        return _SliceIndex(whole, choices)

    def identity(self) -> tuple[str, dict[str, Any]]:
        bounds = [[(r.start, r.stop) for r in choice.ranges] for choice in self.choices.values()]
        return "a slice of a split", {"format": self.whole.identity(), "records": bounds}


class _SliceIndex(opdock.RecordIndex):
    def __init__(self, whole: opdock.RecordIndex, choices: Sequence[Choice]) -> None:
        self._whole, self._choices = whole, choices
        self.counts = [choice.total for choice in choices]
        records = (choice.records_in(0, choice.length) for choice in choices)
        self._indices = np.concatenate(list(map(np.add, records, whole.firsts[:-1])))

    def take(self, indices: _Ints) -> opdock.Chunk:
        return self._whole.take(self._indices[indices])

    def positions(self, file: int) -> _Ints | None:
        choice, starts = self._choices[file], self._whole.positions(file)
        records = choice.records_in(0, choice.length)
        if starts is None or not np.diff(records).all():
            return None
        return starts.take(np.concatenate([records[:1], records[:-1] + 1]))

    def layout(self) -> bytes:
        return bytes(self._whole.layout()) + self._indices.tobytes()

    def close(self) -> None:
        self._whole.close()
