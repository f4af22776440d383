"""A file system's open files, as the unbuffered stream that the io module builds on."""

import io
from collections.abc import Callable
from contextlib import suppress
from os import SEEK_END, SEEK_SET
from typing import TYPE_CHECKING, cast

from opdock import FileSystem, RandomAccessFile, UpdatableFile, WritableFile, errors, paths
from opdock.unclosed import Watch

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_mark_closed = io.RawIOBase.close


class RawFile(io.RawIOBase):
    """`access` is r, w or a, with or without a plus.

    Every file system can write at the end of a file, so that is how writing starts. Only a program
    that goes back into what it wrote needs `open_update`.
    """

    # The io module's classes keep other attributes in a way that is several times slower to reach.
    __slots__ = (
        *("_access", "_end", "_file", "_files", "_path", "_position", "_size_at_close", "_writer"),
        *("has_failed", "may_be_reopened", "name", "unsent", "watch"),
    )

    def __init__(self, files: FileSystem, path: str, access: str) -> None:
        self.name = self._path = path
        self._files, self._access = files, access
        self._position = self._end = 0
        self._file: RandomAccessFile | None = None
        self._writer: WritableFile | None = None
        self._size_at_close: int | None = None
        #: Whether an error cut the `with` block short, so that an upload is not published.
        self.has_failed = False
        #: An upload's, which shows nothing until it is closed.
        self.watch: Watch | None = None
        #: An upload that `close` could not finish.
        self.unsent: WritableFile | None = None
        #: Makes `close` note what `reopened` needs, which files that are read through are spared.
        self.may_be_reopened = False
        if access == "r":
            self._file = files.open_read(path)
        elif access == "r+":
            self._file = file = files.open_update(path)
            if isinstance(file, WritableFile):  # An upload, which can be aborted.
                self._writer, self._end = file, file.size()
        else:
            self._open_writer()

    def _open_writer(self) -> None:
        files, path, appends = self._files, self._path, self._access[0] == "a"
        self._writer = files.open_append(path) if appends else files.open_write(path)
        if isinstance(self._writer, UpdatableFile):
            self._file = self._writer
        elif self._access == "a+":
            self._file = files.open_read(path)
        else:
            self._path = paths.absolute(path)  # It may be reopened after a chdir.
        if appends:
            self._end = self._file.size() if self._file else files.stat(path).length
            self._position = self._end if self._access == "a" else 0

    def end_if_unclosed(self, flush: Callable[[], None]) -> None:
        """Has an upload follow the rule for unclosed writes. `flush` empties the buffer above."""

        def close() -> None:
            flush()
            self.close()

        def keep() -> str | None:
            flush()
            writer, self._writer, self._file = self._writer, None, None
            self.close()
            return writer.keep() if writer else None

        def replaces() -> bool:
            return self._access[0] == "w" and self._files.exists(self._path)

        if self._writer and self._files.is_remote:
            self.watch = Watch(
                None, self.name, close=close, keep=keep, replaces=replaces, is_remote=True
            )

    def readable(self) -> bool:
        return self._access not in ("w", "a")

    def writable(self) -> bool:
        return self._access != "r"

    def seekable(self) -> bool:
        return self._file is not None or type(self._files).open_update is not FileSystem.open_update

    def size(self) -> int:
        return self._end if self._file is None else self._file.size()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = SEEK_SET, /) -> int:
        self._position = offset + (self.size() if whence == SEEK_END else self._position * whence)
        return self._position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        count = (self._file or self._updatable()).read_into(self._position, memoryview(buffer))
        self._position += count
        return count

    def readall(self) -> bytes:
        file, position = self._file or self._updatable(), self._position
        if (length := file.size() - position) > 0:
            contents = file.read(position, length)
        else:  # The size says nothing of a pipe, or of a file in /proc.
            contents = b"".join(file.pieces(position))
        self._position = position + len(contents)
        return contents

    def write(self, data: "ReadableBuffer", /) -> int:
        view = memoryview(data)
        if self._writer and (self._position == self._end or self._access[0] == "a"):
            self._writer.write(view)
            self._position = self._end = self._end + len(view)
        else:
            self._updatable().write_at(self._position, view)
            self._position += len(view)
            self._end = max(self._end, self._position)
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        size = self._position if size is None else size
        if self._access[0] == "a" and not isinstance(self._writer, UpdatableFile):
            with self._files.open_update(self._path) as file:
                file.truncate(size)
        else:
            self._updatable().truncate(size)
        self._end = size
        return size

    def flush_writer(self) -> None:
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        writer, file = self._writer, self._file
        self._writer = self._file = None
        _mark_closed(self)
        if self.watch:
            self.watch.cancel()
            self.watch = None
        try:
            if file and self.may_be_reopened:
                with suppress(OSError):  # Closing a reader does not fail.
                    self._path, self._size_at_close = paths.absolute(self._path), file.size()
            if writer and self.has_failed:
                writer.abort()
            elif writer:
                self.unsent = writer if self._files.is_remote else None
                writer.close()
                self.unsent = None
        finally:
            if file:
                file.close()

    def reopened(self) -> "RawFile":
        """The same file to read, in which the offsets that its reader knows must still hold."""
        raw = RawFile(self._files, self._path, "r")
        raw.name = self.name
        if self._size_at_close not in (None, raw.size()):
            raw.close()
            raise errors.FailedPreconditionError(
                "it has changed since it was closed.",
                path=self.name,
                remedy="Finish reading it inside the with block.",
            )
        return raw

    def _updatable(self) -> UpdatableFile:
        if self._file is None and self._writer:
            self._writer.close()
            file = self._files.open_update(self._path)
            if file.size() != self._end:
                file.close()
                raise errors.FailedPreconditionError(
                    f"Cannot go back in {self.name}: it is a stream, or another writer changed it."
                )
            self._file, self._writer = file, None
        return cast(UpdatableFile, self._file)
