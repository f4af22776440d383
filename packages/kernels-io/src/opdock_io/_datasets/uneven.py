"""Gives every shard the same number of elements, with no message between them."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opdock.errors import DataLossWarning, InvalidArgumentError
from opdock.parallel import map_all
from opdock_io._datasets.catalog import checked_counts
from opdock_io._datasets.counting import explained, known_records, lengths
from opdock_io._datasets.levelled import LevelledIterator
from opdock_io._datasets.options import Uneven
from opdock_io._datasets.parts import PartReader
from opdock_io._datasets.passes import Passes
from opdock_io._datasets.sharding import Part
from opdock_io._datasets.source import Source
from opdock_io._datasets.stream import WHOLE, Shard, Stream, UnknownCount
from opdock_io._native.jit import Ints
from opdock_io._native.records import NUMBER

_UNCOUNTED = -1
_NOTABLE_SHARE = 0.1


class Levelling:
    """A stream, and how its shards are levelled. `rank` serves sources with no shard of their own.

    `counts` has the records in every file. Workers may share it, and fill it in together.
    """

    def __init__(
        self, stream: Stream, uneven: Uneven | None = None, counts: Sequence[int] | None = None
    ) -> None:
        chosen = sorted({uneven} - {None} or {each.uneven for each in stream.sources()} - {None})  # type: ignore[type-var]
        if len(chosen) > 1:
            raise InvalidArgumentError(
                f"A mix is levelled once, but its inputs have uneven={chosen}."
            )
        self.uneven = uneven = chosen[0] if chosen else None
        self._stream = stream.with_sources(lambda source: replace(source, uneven=uneven))
        files = sum(len(source.paths) for source in stream.sources())
        listed = [_UNCOUNTED] * files if counts is None else checked_counts(counts, files)
        self.counts = np.array(listed, np.int64)
        if uneven in ("pad", "drop") and not stream.is_endless():
            _check_can_level(stream, uneven)

    def of(self, rank: Shard) -> Stream:
        def sharded(source: Source) -> Source:
            source = replace(source, shards=source.shards or (() if rank == WHOLE else (rank,)))
            # A global shuffle would otherwise level the workers of a lone rank.
            return source if source.ranks() > 1 else replace(source, uneven=None)

        return self._stream.with_sources(sharded)

    def shard(self, rank: Shard) -> Shard | None:
        """The shard whose count is to be levelled with the others', if there is one."""
        sources = list(self._stream.sources())
        if self.uneven == "keep" or is_level(self._stream):
            return None
        if self.uneven is None:
            if rank[1] > 1 and not all(source.shards for source in sources):
                raise InvalidArgumentError(
                    f"The {rank[1]} ranks may get unequal numbers of batches, which would hang a "
                    'collective. Pass uneven="pad" to repeat a few, "drop" to leave a few out, or '
                    '"keep" if the ranks do not wait for each other.'
                )
            return None
        shard, *others = {source.shards[0] if source.shards else rank for source in sources}
        if others:
            raise InvalidArgumentError(
                f'uneven="{self.uneven}" needs one shard for all that is mixed, not {shard} and '
                f"{others[0]}."
            )
        return None if shard == WHOLE else shard

    def lengths(
        self, rank: Shard = WHOLE, workers: int = 1, may_read: bool = False
    ) -> Sequence[int]:
        """Of each worker of one rank. Levelling must count the files: `may_read` does it now."""
        if shard := self.shard(rank):
            with explained():
                return self._quotas(shard, (0, workers), may_read)[0]
        return lengths(self.of(rank), workers, self._known)

    def iterate(
        self, passes: Passes, rank: Shard = WHOLE, worker: Shard = WHOLE, threads: int | None = None
    ) -> LevelledIterator:
        quota = None
        if shard := self.shard(rank):
            shares, held = self._quotas(shard, worker, may_read=True)
            quota = shares[worker[0]]
            if worker[0] == 0:
                _warn_of_large_drop(held, sum(shares), worker[1])
        stream = self.of(rank).divided(worker)
        stream = stream.with_sources(lambda s: replace(s, threads=s.threads or threads))
        return LevelledIterator(stream, passes, quota, may_drop=self.uneven == "drop")

    def _quotas(self, shard: Shard, worker: Shard, may_read: bool) -> tuple[list[int], int]:
        """How many elements each worker of one shard must give, and how many the shard has."""

        def counter(source: Source, workers: int) -> Ints:
            numbers = self._counted(source, worker) if may_read else self._known(source)
            shards = [
                [(i, shard[1]), (j, workers)] for i in range(shard[1]) for j in range(workers)
            ]
            return np.array(source.elements(numbers, shards), np.int64).reshape(-1, workers)

        table = self._stream.count(counter, worker[1])
        level = np.max if self.uneven == "pad" else np.min
        if self._stream.batched_by() is None:  # A DataLoader may batch them, each worker's apart.
            shares = level(table, axis=0).tolist()
        else:
            shares = _in_proportion(int(level(table.sum(axis=1))), table[shard[0]].tolist())
        return shares, int(table[shard[0]].sum())

    def _counts_of(self, source: Source) -> Ints:
        first = 0
        for each in self._stream.sources():
            if each.catalog is source.catalog:
                break
            first += len(each.paths)
        return self.counts[first : first + len(source.paths)]

    def _known(self, source: Source) -> Sequence[range]:
        counts = self._counts_of(source)
        is_counted = _UNCOUNTED not in counts and source.on_error != "skip"
        return list(map(range, counts.tolist())) if is_counted else known_records(source)

    def _counted(self, source: Source, worker: Shard) -> Sequence[range]:
        """Each worker starts on other files, so that they share the reading."""

        def count(file: int) -> None:
            if counts[file] == _UNCOUNTED:
                reader, total = PartReader(supply, Part(file)), 0
                while chunk := reader.read():
                    total = chunk.rows[-1, NUMBER] + 1  # Shards go by number, so damage counts.
                counts[file] = total

        counts = self._counts_of(source)
        if _UNCOUNTED in counts:
            if (numbers := source.numbers()) is not None:
                return numbers
            supply = replace(source, shards=()).supply()
            files = np.roll(np.arange(len(counts)), -(len(counts) * worker[0] // worker[1]))
            map_all(count, files[counts[files] == _UNCOUNTED].tolist(), supply.pool.threads)
        return list(map(range, counts.tolist()))


def is_level(stream: Stream) -> bool:
    """Whether every shard has the same number of elements, whatever the files."""

    def counter(source: Source, workers: int) -> Ints:
        if not source.is_level():
            raise UnknownCount
        return np.zeros((1, 1), np.int64)

    with suppress(UnknownCount):
        return stream.is_endless() or stream.count(counter, 1) is not None
    return False


def _check_can_level(stream: Stream, uneven: Uneven) -> None:
    try:
        stream.count(lambda *_: np.zeros((1, 1), np.int64), 1)
    except UnknownCount as error:
        raise InvalidArgumentError(
            f'uneven="{uneven}" must know how many elements each shard has, but {error}.',
            remedy="Read with epochs=None, and end the chain with take(n).",
        ) from None


def _in_proportion(total: int, counts: list[int]) -> list[int]:
    """Whole shares of `total`. If it is below the sum, none is above its count, and vice versa."""
    weights = np.array(counts if any(counts) else [1] * len(counts), object)
    shares: list[int] = np.diff(weights.cumsum() * total // weights.sum(), prepend=0).tolist()
    return shares


def _warn_of_large_drop(held: int, given: int, workers: int) -> None:
    if held - given > max(2 * workers, held * _NOTABLE_SHARE):
        warnings.warn(
            f'uneven="drop" leaves out {held - given:,} of the {held:,} elements of this rank in '
            "each pass. More files, of like sizes, would divide more evenly.",
            DataLossWarning,
            2,
        )
