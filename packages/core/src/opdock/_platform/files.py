"""The open files that a `FileSystem` hands out."""

import io
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from typing_extensions import Self

from opdock.errors import DataLossError

# A longer read is first checked against the file's size, so that it allocates no more.
_TRUSTED_BYTES = 1 << 30


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int = 0
    is_directory: bool = False
    #: Changes whenever the contents may have, even within one clock tick: an ETag, say.
    version: Hashable = None
    #: Stays while a file is changed in place, and differs for one that replaces it: an inode, say.
    identity: Hashable = None


def as_bytes(data: bytes | memoryview) -> memoryview:
    """A flat view of any contiguous buffer, so that its slices count bytes and copy nothing."""
    view = memoryview(data)
    return view.cast("B") if view.nbytes else memoryview(bytearray())


class RandomAccessFile(ABC):
    """A file to read. It has no position, so threads and forked children can share it."""

    #: What the file was when it was opened, where that is known without asking again.
    statistics: FileStatistics | None = None

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Reads some bytes at `offset` and returns how many. 0 means the end of the file."""

    @abstractmethod
    def size(self) -> int:
        """The size that the file reports. Some, such as those in /proc, report 0."""

    def fill(self, offset: int, buffer: memoryview) -> int:
        """Like `read_into`, but stops short only at the end of the file."""
        buffer, filled = as_bytes(buffer), 0
        while filled < len(buffer) and (count := self.read_into(offset + filled, buffer[filled:])):
            filled += count
        return filled

    def read(self, offset: int, length: int) -> bytes:
        """`length` bytes at `offset`, or fewer at the end of the file."""
        if length > _TRUSTED_BYTES:
            size = self.size()
            length = min(length, max(size - offset, 0)) if size else _TRUSTED_BYTES
        # BytesIO lends out the bytes object that it later returns, so nothing is copied.
        result = io.BytesIO(bytes(length))
        count = self.fill(offset, result.getbuffer())
        return result.getvalue()[:count]

    def read_all(self, path: str) -> bytes:
        """The whole file. DataLossError, naming `path`, if it is shorter than its size."""
        size = self.size()
        contents = self.read(0, size) if size else b"".join(self.pieces())
        if len(contents) < size:
            raise DataLossError(
                f"{path} is cut short: it ended at byte {len(contents):,} of {size:,}."
            )
        return contents

    def pieces(self, offset: int = 0) -> Iterator[bytes]:
        """The file from `offset` to its end, whatever size it reports."""
        while piece := self.read(offset, 1 << 20):
            yield piece
            offset += len(piece)

    def prefetch(self, offset: int, length: int) -> None:  # noqa: B027
        """Advises that this range will be read soon."""

    def close(self) -> None:  # noqa: B027
        """Releases the file. Closing twice is harmless."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class UpdatableFile(RandomAccessFile):
    """A file to read and to change in place."""

    @abstractmethod
    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        """Writes all of `data` at `offset`, or raises. A gap is filled with zeros."""

    @abstractmethod
    def truncate(self, size: int) -> None: ...


class WritableFile(ABC):
    """A file to write from start to end. It need not buffer, so write in large pieces."""

    #: Where the bytes of an atomic write are until it is closed, if they have a name.
    staging_path: str | None = None
    #: Cleared by one who copies a file, so that a failed upload need not keep its bytes.
    is_only_copy = True

    @abstractmethod
    def write(self, data: bytes | memoryview) -> None:
        """Appends all of `data`, or raises."""

    @abstractmethod
    def close(self) -> None:
        """Finishes the file. Closing twice is harmless."""

    def flush(self) -> None:  # noqa: B027
        """Makes what was written visible to readers, where the file system can."""

    def sync(self) -> None:
        """Makes what was written survive a power cut, where the file system can."""
        self.flush()

    def abort(self) -> None:
        """Releases the file after a failure. An atomic write publishes nothing."""
        self.close()

    def keep(self) -> str | None:
        """Ends an atomic write without publishing it, and returns where its bytes stay.

        A file with no `staging_path`, such as an upload, overrides this.
        """
        if self.staging_path is None:
            self.abort()
            raise DataLossError(f"{type(self).__name__} cannot keep what it does not publish.")
        self.flush()
        return self.staging_path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()
