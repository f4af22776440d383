"""Reads the parts of files that one pass is to deliver."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import opdock
from opdock.errors import CancelledError
from opdock.parallel import Job, Pool
from opdock_io._datasets.sharding import Division, Part
from opdock_io._datasets.snapshot import Snapshot
from opdock_io._files.patterns import REMOTE_REQUESTS, is_remote
from opdock_io._formats.cursor import Cursor, Watch, read_chunk, unwatched
from opdock_io._formats.whole_file import IdentityReader, WholeFileReader
from opdock_io._native.records import NUMBER, Records

T = TypeVar("T")
R = TypeVar("R")

CHUNK_SIZE = opdock.ChunkRequest.size
_MOST_DEFAULT_THREADS = 16  # Each chunk needs the GIL for a moment, so more would gain little.


def default_threads() -> int:
    return min(opdock.env().num_schedulable_cpus(), _MOST_DEFAULT_THREADS)


class Supply:
    """The files of one pass, and the threads that read them."""

    def __init__(
        self,
        reader: opdock.Reader,
        paths: Sequence[str],
        shards: Sequence[tuple[int, int]],
        skips_damage: bool,
        threads: int | None,
        claimed: Sequence[range] | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        self.reader, self.paths, self.shards = reader, paths, shards
        self.claimed, self.snapshot = claimed, snapshot or Snapshot(paths)
        self.watch: Watch = unwatched
        if not isinstance(reader, WholeFileReader | IdentityReader):  # Theirs are not shards.
            self.snapshot.sample(
                [part.file for part in self.parts] if shards else range(len(paths))
            )
            self.watch = self.snapshot.watched
        self.skips_damage, self.is_remote = skips_damage, is_remote(paths[0])
        self.threads = threads or default_threads()
        self.files_at_once = max(self.threads, REMOTE_REQUESTS) if self.is_remote else self.threads
        #: For the map over what is read. To stop that stops the reads too.
        self.workers = Pool(self.threads)
        #: For the reads. Remote ones wait on many threads, which would each fault in a heap of
        #: their own if they parsed too.
        self.pool = Pool(self.threads + self.files_at_once) if self.is_remote else self.workers

    def then_close(self, items: Iterable[T]) -> Generator[T, None, None]:
        """`items`, for the map on `workers`, which ends only its own threads."""
        try:
            yield from items
        finally:
            if self.is_remote:
                self.pool.close()

    @cached_property
    def sizes(self) -> list[int]:
        lengths = self.snapshot.sizes()
        if isinstance(self.reader, opdock.Format):
            return list(map(self.reader.bytes_given, self.paths, lengths))
        return lengths

    @cached_property
    def parts(self) -> list[Part]:
        parts = [Part(file) for file in range(len(self.paths))]
        for index, count in self.shards:
            parts = Division(parts, self.sizes, count).shard(index)
        return parts


@dataclass
class _Request(opdock.ChunkRequest):
    pool: Pool = field(kw_only=True)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        return self.pool.map(function, items, self._ahead)

    def _ahead(self) -> int:
        """A thread is left for the next turn, which would otherwise wait behind slow reads."""
        return self.threads - 2 if self.threads > 3 else self.threads - 1 if self.threads else 0


class PartReader:
    """The chunks of one part, from the record `number`, which is at `position`.

    It goes on into `later_files`, where a chunk for each small file would be slow.
    """

    def __init__(
        self,
        supply: Supply,
        part: Part,
        position: int = 0,
        number: int = 0,
        chunk_size: int = CHUNK_SIZE,
        later_files: Sequence[int] = (),
    ) -> None:
        path, skips = supply.paths[part.file], supply.skips_damage
        self.request = _Request(path, position, number, chunk_size, skips, pool=supply.pool)
        self._cursor = Cursor(
            supply.reader,
            self.request,
            supply.paths,
            (part.file, *later_files),
            supply.claimed,
            supply.watch,
            supply.snapshot.statistics,
        )
        self._pool, self._workers, self._part = supply.pool, supply.workers, part
        self._loaded: deque[Records] = deque()
        self._loading: Job[None] | None = None
        self._is_wanted = False
        #: How long the last chunk took to read.
        self.seconds = 0.0

    def read(self) -> Records | None:
        """The next chunk, or None at the end."""
        self._is_wanted = True
        if not self._loaded and (loading := self._loading):
            self._loading = None
            loading.wait()
            if self._loaded:  # An error waits behind the chunks that precede it.
                self._loading = loading
            else:
                loading.result()
        return self._loaded.popleft() if self._loaded else self._read()

    def begin(self, size: int, worth_seconds: float) -> None:
        """Has the pool read a chunk, and up to `size` bytes while chunks take `worth_seconds`."""

        def load() -> None:
            left = size
            while chunk := self._read():
                self._loaded.append(chunk)
                left -= chunk.size * self._part.stride
                if left <= 0 or self.seconds < worth_seconds or self._is_wanted:
                    return

        self._loading = self._pool.submit(load)

    def close(self) -> None:
        self._is_wanted = True
        if loading := self._loading:
            self._loading = None
            loading.cancel()
        self._cursor.close()

    def _read(self) -> Records | None:
        _, stride, phase = self._part
        while not self._workers.is_stopped:
            began = time.perf_counter()
            chunk = read_chunk(self._cursor)
            if not len(chunk):
                return None
            self.seconds = time.perf_counter() - began
            if stride > 1:
                chunk = chunk[(phase - chunk.rows[0, NUMBER]) % stride :: stride]
            if len(chunk):
                return chunk
        raise CancelledError("The read was stopped.")
