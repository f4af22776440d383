"""The stream that every dataset starts with: the records of files, decoded."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import opdock
from opdock.errors import FailedPreconditionError
from opdock_io._datasets.catalog import Catalog
from opdock_io._datasets.fingerprint import fingerprint
from opdock_io._datasets.in_order import in_order
from opdock_io._datasets.options import Uneven
from opdock_io._datasets.parts import Supply
from opdock_io._datasets.position import Position
from opdock_io._datasets.sharding import Division, Part
from opdock_io._datasets.shuffled import Shuffle
from opdock_io._datasets.snapshot import Snapshot
from opdock_io._datasets.stream import (
    WHOLE,
    Bundle,
    Bundles,
    Counter,
    Outcome,
    Pass,
    Place,
    Shard,
    Stream,
    delivered,
)
from opdock_io._datasets.tasks import Batcher, Task
from opdock_io._examples.parsing.decoder import Decoder, parse_in_turn
from opdock_io._files.patterns import Expansion
from opdock_io._files.pinned import as_given, pinned
from opdock_io._native.jit import Ints
from opdock_io._native.reserve import reserve
from opdock_io._rows import Rows

_MADE_ON_THE_POOL = 16  # More elements than this would leave the cache before they are used.
_ORDER = "batch_size", "drop_remainder", "shuffle", "shuffle_window", "seed", "epochs"


@dataclass(frozen=True, eq=False)
class Source(Stream):
    """`shards` are applied in turn: a worker's shard divides its rank's."""

    reader: opdock.Reader
    paths: Sequence[str]
    decoder: Decoder
    catalog: Catalog
    batch_size: int | None = None
    drop_remainder: bool = False
    shuffle: bool | str = False
    shuffle_window: int | None = None
    seed: int = 0
    epochs: int | None = 1
    shards: tuple[Shard, ...] = ()
    on_error: str = "raise"
    threads: int | None = None
    uneven: Uneven | None = None
    #: The shards that it was cut from, where it was given only its own files.
    partition: tuple[Shard, ...] = ()
    #: Lets an endless source end, where it has nothing.
    may_be_empty: bool = False
    #: Whether a shuffle may cut files, as it does local ones. None, after a state of version 1.
    cuts: bool | None = False
    #: Whether the last of `shards` is that of a worker or a partition.
    has_workers: bool = False
    #: Only an iterator's own copy has one.
    snapshot: Snapshot | None = None

    def for_a_pass(self) -> "Source":
        return replace(self, snapshot=Snapshot(self.paths))

    def unthinned(self) -> "Source":
        """With the aliases, indexes and markers that its patterns matched, as 0.1.0 had it."""
        given = as_given(self.paths)
        if not isinstance(given, Expansion) or len(given.unthinned) == len(given):
            return self
        paths = pinned(given.unthinned)
        return replace(self, paths=paths, catalog=Catalog(self.reader, paths))

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        supply = self.supply()
        tasks = supply.then_close(self._tasks(supply, this_pass.number, Position.of(place)))
        return delivered(this_pass.map(self._parse, tasks, supply.workers, supply.threads + 2))

    def supply(self) -> Supply:
        how = self.on_error == "skip", self.threads, self.catalog.claimed, self.snapshot
        reader: Any = self.reader
        if self.cuts is None and hasattr(reader, "names_other_kinds"):
            # 0.1.0 skipped a README among the shards, and its states do not load without that file.
            reader = replace(reader, names_other_kinds=False)
        return Supply(reader, self.paths, self.shards, *how)

    def identity(self, version: int = 2) -> dict[str, Any]:
        follows_growth = not (self.shuffle or self.shards)  # Those go by the sizes.
        contents = (self.snapshot or Snapshot(self.paths)).contents(follows_growth)
        return {
            **fingerprint(self.reader, self.paths, *contents, version),
            "shard": [list(shard) for shard in self.shards],
            **{name: getattr(self, name) for name in _ORDER},
        }

    def checked(self, place: Any) -> Place:
        return Position.of(place).to_place()

    def sources(self) -> Iterator["Source"]:
        yield self

    def key(self) -> tuple[Any, ...]:
        return self.seed, self.partition + self.shards

    def count(self, counter: Counter, workers: int) -> Ints:
        return counter(self, workers)

    def is_endless(self) -> bool:
        return self.epochs is None

    def batched_by(self) -> int | None:
        return self.batch_size

    def divided(self, worker: Shard) -> "Source":
        shards = tuple(each for each in (*self.shards, worker) if each != WHOLE)
        return replace(self, shards=shards, has_workers=worker != WHOLE)

    def ranks(self) -> int:
        return self.shards[0][1] if len(self.shards) > self.has_workers else 1

    def is_level(self) -> bool:
        """Whether it gives every shard the same number of elements by itself."""
        return False

    def numbers(self) -> Sequence[range] | None:
        """The numbers of each file's records, if they are known."""
        return self.catalog.numbers()

    def elements(self, numbers: Sequence[range], shards: Sequence[Sequence[Shard]]) -> list[int]:
        """How many elements a pass has, for each way to shard files that hold `numbers`."""
        whole = replace(self, shards=()).supply()

        @cache
        def division(outer: tuple[Shard, ...], count: int) -> Division:
            return Division(parts(outer), whole.sizes, count)

        def parts(nested: tuple[Shard, ...]) -> list[Part]:
            return (
                division(nested[:-1], nested[-1][1]).shard(nested[-1][0]) if nested else whole.parts
            )

        nests = (tuple(shard for shard in nested if shard != WHOLE) for nested in shards)
        counts = (sum(p.count_among(numbers[p.file]) for p in parts(nested)) for nested in nests)
        size = self.batch_size or 1
        spare = 0 if self.drop_remainder else size - 1
        return [(count + spare) // size * (self.epochs or 0) for count in counts]

    def with_sources(self, change: Callable[["Source"], Stream]) -> Stream:
        return change(self)

    def _tasks(
        self, supply: Supply, pass_number: int, start: Position
    ) -> Generator[Task, None, None]:
        shuffle = Shuffle(self.seed, self.shuffle_window, self.catalog, self.cuts)
        while self.epochs is None or start.epoch < self.epochs:
            number = (pass_number * (self.epochs or 1) + start.epoch) % (1 << 32)
            runs = shuffle.runs(supply, number, start) if self.shuffle else in_order(supply, start)
            batcher = Batcher(start.epoch, self.batch_size or 1, self.decoder.most_records)
            with closing(runs):
                yield from batcher.tasks(runs, self.drop_remainder)
            if not batcher.has_given and start == Position(start.epoch):
                if number:
                    self._refuse_pipes()
                if self.epochs is None and not self.may_be_empty:
                    raise self.starved(batcher.waiting)
                return  # Every other epoch would be empty too.
            start = Position(start.epoch + 1)

    def _parse(self, task: Task) -> Outcome:
        reserve(task.records.size > 1 << 17)
        items, count, errors = parse_in_turn(self.decoder, task.records, self.batch_size or 0)
        if count <= _MADE_ON_THE_POOL and not isinstance(items, Rows):
            items = list(items)
        trail = task.trail
        origin = partial(trail.origin, self.paths, self.batch_size is not None)
        epoch = trail.epoch if self.epochs is None else 0
        return Bundle(items, count, trail.place_after, origin, epoch), errors

    def starved(self, records: int) -> FailedPreconditionError:
        whose = f"shard {' then '.join(map(str, self.shards))}" if self.shards else "it"
        return FailedPreconditionError(
            f"An endless dataset gives nothing in a whole epoch: {whose} has {records:,} records"
            + (f", fewer than a batch of {self.batch_size:,}." if records else "."),
            path=self.paths[0],
            remedy="Read single records and call batch, whose batches run across epochs."
            if records
            else "Use fewer shards or workers, or other files.",
        )

    def _refuse_pipes(self) -> None:
        if pipe := next((path for path in self.paths if Path(path).is_fifo()), None):
            raise FailedPreconditionError(
                f"{pipe} is a pipe, and has no records left for another epoch. Save it to a file."
            )
