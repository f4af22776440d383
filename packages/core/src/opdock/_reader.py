"""The interfaces that a record-format plugin implements."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from opdock._platform.files import FileStatistics
from opdock.dtypes import Resource
from opdock.errors import SKIP_DAMAGE, DataLossError, DataLossWarning, UnimplementedError

T = TypeVar("T")
R = TypeVar("R")
_Ints: TypeAlias = NDArray[np.int64]


class Reader(Resource, ABC):
    """Splits files of one format into records. Register an op that returns one.

    Datasets and the reader ops add batching, shuffling, sharding and resuming. They call `read`
    from many threads and pickle the reader, so keep only its settings on `self`.
    """

    @abstractmethod
    def read(self, path: str, position: int) -> Iterator[tuple[bytes, int]]:
        """Yields each record from `position` on, with the position that follows it.

        A file starts at position 0. Other positions, usually byte offsets, are ones that this
        method gave before. Damage is a `DataLossError`.
        """


class Chunk(NamedTuple):
    """Many records in one buffer, which must not change: record `i` starts at `offsets[i]`."""

    data: Any
    offsets: _Ints
    lengths: _Ints
    #: The position that follows each record. A `RecordIndex` gives none.
    positions: _Ints = np.empty(0, np.int64)
    #: The first record's number in its file, if records before it were passed over.
    number: int | None = None
    #: Whether positions count inflated bytes, and not those of the file.
    is_inflated: bool = False

    def records(self) -> list[bytes]:
        data = memoryview(self.data).cast("B")
        spans = zip(self.offsets.tolist(), self.lengths.tolist(), strict=True)
        return [bytes(data[offset : offset + length]) for offset, length in spans]


@dataclass
class ChunkRequest:
    """What `Format.chunks` is to read: `path`, from the record `number`, at `position`."""

    path: str
    position: int = 0
    number: int = 0
    #: About how many bytes the next chunk should have.
    size: int = 2 << 20
    skips_damage: bool = False
    #: How many threads `map` may use now.
    threads: int = field(default=1, kw_only=True)
    #: What a remote file was when the pass began, for `FileSystem.open_ahead`.
    expected: FileStatistics | None = field(default=None, kw_only=True)
    #: A format may put its open file's `statistics` here, which saves a dataset from asking.
    opened: FileStatistics | None = field(default=None, kw_only=True)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """`function(item)` in order. In a dataset, threads work on later items meanwhile.

        Close it before the file that `function` reads.
        """
        yield from map(function, items)

    def raise_unless_skipping(self, problem: str) -> None:
        if not self.skips_damage:
            raise DataLossError(f"{problem}.", path=self.path, remedy=SKIP_DAMAGE)

    def report(self, problem: str, lost: str) -> None:
        """Raises for damage or, when skipping, warns of what it cost."""
        self.raise_unless_skipping(problem)
        warnings.warn(DataLossWarning(f"{problem}. Skipped {lost}.", path=self.path), stacklevel=2)


class RecordIndex(ABC):
    """The records of some files, numbered through. It is shared by threads, and pickled."""

    #: The number of records in each file.
    counts: Sequence[int]

    def __len__(self) -> int:
        return sum(self.counts)

    @cached_property
    def firsts(self) -> _Ints:
        """The index of each file's first record, and then the number of all."""
        return np.cumsum([0, *self.counts], dtype=np.int64)

    def locate(self, indices: Any) -> tuple[Any, Any]:
        """For an index, or an array of them: which file has the record, and its number there."""
        files = self.firsts.searchsorted(indices, "right") - 1
        return files, indices - self.firsts[files]

    @abstractmethod
    def take(self, indices: _Ints) -> Chunk:
        """The checked records at `indices`, which are in range, in any order, and may repeat."""

    def record(self, index: int) -> bytes:
        return self.take(np.array([index], np.int64)).records()[0]

    def records(self, indices: _Ints) -> list[bytes] | None:
        """What `take` gives, as `bytes`, where that is quicker than to copy them out of a chunk."""
        return None

    def positions(self, file: int) -> _Ints | None:
        """Where `read` starts each record of a file, ascending. It lets a shuffle cut the file."""
        return None

    def layout(self) -> bytes | memoryview:
        """Bytes that differ where an index would mean another record."""
        return np.array(self.counts, "<i8").tobytes()

    def close(self) -> None:  # noqa: B027
        """Releases open files. A later look-up opens them again."""


class Format(Reader):
    """A `Reader` that can do more. It needs `read` or `chunks`, and the rest is optional."""

    def read(self, path: str, position: int) -> Iterator[tuple[bytes, int]]:
        for chunk in self.chunks(ChunkRequest(path, position)):
            yield from zip(chunk.records(), chunk.positions.tolist(), strict=True)

    def chunks(self, request: ChunkRequest) -> Iterator[Chunk]:
        """The same records as `read`, with no object for each. Tell `request` of damage."""
        raise UnimplementedError(f"{type(self).__name__} needs a method read or chunks.")

    def records_in(self, data: bytes) -> Chunk | None:
        """The sound records that `data` starts with, where small files lie in it end to end.

        Only for a format whose positions are byte offsets, and whose files can be joined so.
        """
        return None

    def index(
        self, paths: Sequence[str], stored: Any = None, max_open_files: int = 128
    ) -> RecordIndex | None:
        """Random access to `paths`. `stored` is the user's `index=`.

        With None, the files are read through, and `read` is called for each look-up.
        """
        return None

    def bytes_given(self, path: str, length: int) -> int:
        """About how many of a file's `length` bytes it gives. Shards and shuffles go by this."""
        return length

    def identity(self) -> tuple[str, dict[str, Any]] | None:
        """A lasting name, and the settings that decide what a position means, for saved states.

        With None, they are the class's name and the attributes that are plain values.
        """
        return None
