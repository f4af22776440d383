"""For platform authors: local files, as far as Python's `os` is the same everywhere."""

import errno
import os
import stat
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from opdock._platform.files import RandomAccessFile, UpdatableFile, WritableFile, as_bytes
from opdock._platform.filesystem import AtomicFile, FileStatistics, FileSystem, taken
from opdock._platform.glob import PathSyntax
from opdock._platform.staging import cut_name, hidden_path, is_writer_alive, staging_path
from opdock.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    from_os_error,
)
from opdock.paths import absolute

__all__ = [
    "FAILURES",
    "AtomicFile",
    "LocalFile",
    "LocalFileSystem",
    "LocalWriter",
    "PathSyntax",
    "as_bytes",
    "cut_name",
    "failure",
    "hidden_path",
    "is_same_file",
    "is_writer_alive",
    "os_error",
    "staging_path",
]

T = TypeVar("T")

#: What a system call raises: the last two for a NUL in a path, or an offset past 64 bits.
FAILURES = (OSError, ValueError, OverflowError)
_PIPE_HEAD_BYTES = 1 << 16
_new_tuple = tuple.__new__


def failure(error: Exception, path: str) -> OpError:
    """The opdock error for one of `FAILURES`."""
    if isinstance(error, OSError):
        return from_os_error(error, path)
    return error if isinstance(error, OpError) else InvalidArgumentError(f"{path!r}: {error}")


class _Descriptor:
    _close = staticmethod(os.close)  # Late in the exit, this module's own names are None.

    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor, self.path = descriptor, path

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        try:
            if descriptor >= 0:
                self._close(descriptor)
        except OSError as error:
            raise failure(error, self.path) from None

    def __del__(self) -> None:
        if self.descriptor >= 0:
            self.close()


class LocalFile(_Descriptor, UpdatableFile):
    """A platform supplies `read_into` and `write_at`, which must not use the file's position."""

    #: What `fstat` gave when it was opened to read.
    status: os.stat_result | None = None
    _statistics: FileStatistics | None = None

    @property
    def statistics(self) -> FileStatistics | None:
        return self._statistics or (self.status and _statistics(self.status))

    @statistics.setter
    def statistics(self, statistics: FileStatistics | None) -> None:
        self._statistics = statistics

    def size(self) -> int:
        try:
            return os.fstat(self.descriptor).st_size
        except OSError as error:
            raise failure(error, self.path) from None

    def truncate(self, size: int) -> None:
        try:
            os.ftruncate(self.descriptor, size)
        except FAILURES as error:
            raise failure(error, self.path) from None


class LocalWriter(_Descriptor, WritableFile):
    """Unbuffered, so that a fork copies no pending bytes and a kill loses none."""

    def write(self, data: bytes | memoryview) -> None:
        left = as_bytes(data)
        try:
            while left:
                left = left[os.write(self.descriptor, left) :]
        except OSError as error:
            raise failure(error, self.path) from None

    def sync(self) -> None:
        try:
            os.fsync(self.descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # A pipe or a terminal has nothing to sync.
                raise failure(error, self.path) from None


class _Pipe(RandomAccessFile):
    """A pipe or a terminal, read in order. Its start is kept, so that a format can be sniffed."""

    def __init__(self, file: LocalFile) -> None:
        self._file, self._head, self._position = file, b"", 0

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if 0 <= offset < len(self._head):
            data = self._head[offset : offset + len(buffer)]
        elif offset == self._position:
            try:
                data = os.read(self._file.descriptor, min(len(buffer), 1 << 20))
            except OSError as error:
                raise failure(error, self._file.path) from None
            self._position += len(data)
            self._head += data[: _PIPE_HEAD_BYTES - len(self._head)]
        else:
            raise FailedPreconditionError(
                f"{self._file.path} is a stream at byte {self._position:,} and cannot go to byte "
                f"{offset:,}. Save it to a file first."
            )
        buffer[: len(data)] = data
        return len(data)

    def size(self) -> int:
        return 0

    def close(self) -> None:
        self._file.close()


class LocalFileSystem(FileSystem):
    """A platform supplies `file_type` and the abstract methods."""

    file_type: type[LocalFile]
    #: The hidden file of an atomic write that replaces another, and so will be synced.
    replacement_type = LocalWriter
    #: That of one which replaces nothing.
    new_file_type = LocalWriter

    @abstractmethod
    def native(self, path: str) -> str:
        """What the operating system calls a plain path or a file:// URI."""

    @abstractmethod
    def move(self, source: str, target: str, overwrite: bool) -> None:
        """Renames native paths in one atomic step, or raises OSError."""

    @abstractmethod
    def open_descriptor(self, native: str, flags: int, mode: int = 0o666) -> int:
        """Like `os.open`, in binary mode."""

    def failure(self, error: Exception, path: str) -> OpError:
        """The opdock error for a failed call. A platform corrects its own odd codes here."""
        return failure(error, path)

    def open_read(self, path: str) -> RandomAccessFile:
        return self.reader_of(self._open(path, os.O_RDONLY), path)

    def reader_of(self, descriptor: int, path: str) -> RandomAccessFile:
        """Takes over a descriptor that is open for reading."""
        file = self.file_type(descriptor, path)
        file.status = status = os.fstat(descriptor)
        if stat.S_ISREG(mode := status.st_mode) or stat.S_ISBLK(mode):
            return file
        if stat.S_ISDIR(mode):
            file.close()
            raise failure(os_error(errno.EISDIR), path)
        return _Pipe(file)

    def open_update(self, path: str) -> UpdatableFile:
        return self.file_type(self._open(path, os.O_RDWR), path)

    def open_write(self, path: str) -> WritableFile:
        # O_APPEND leaves no offset for a forked child to share.
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
        return LocalWriter(self._open(path, flags), path)

    def open_append(self, path: str) -> WritableFile:
        return LocalWriter(self._open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), path)

    def open_atomic(self, path: str, *, overwrite: bool = True, mode: int = 0o666) -> WritableFile:
        """`mode` is for a new file. One that replaces another takes over its permissions."""
        try:
            target = self.native(path)
            try:
                old = os.stat(target)
            except FileNotFoundError:
                old = None
            if old and not overwrite:
                raise taken(path)
            if (old and not stat.S_ISREG(old.st_mode)) or not os.path.basename(target):
                return self.open_write(path)  # A device or a pipe has no old contents to keep.
            if old and not os.access(target, os.W_OK):
                raise os_error(errno.EACCES)
            target = absolute(self.follow_link(target))
            staging = staging_path(target)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            descriptor = self.open_descriptor(self.native(staging), flags, 0o600 if old else mode)
            staged = (self.replacement_type if old else self.new_file_type)(descriptor, path)
            if old:
                self.inherit_permissions(descriptor, old)
        except FAILURES as error:
            raise self.failure(error, path) from None
        return AtomicFile(self, staged, staging, target, overwrite)

    def follow_link(self, path: str) -> str:
        native = self.native(path)
        return os.path.realpath(native) if os.path.islink(native) else path

    def link(self, source: str, target: str) -> None:
        """A link at `target` is replaced, and not followed."""
        hidden = staging_path(target)
        try:
            try:
                os.link(self.native(source), self.native(hidden))
            except OSError:  # FAT and most FUSE mounts have no hard links.
                self.copy(source, hidden)
                with self.open_append(hidden) as file:
                    file.sync()
            self.rename(hidden, target)
        except BaseException:
            with suppress(OpError):
                self.delete_file(hidden)
            raise

    def inherit_permissions(self, descriptor: int, old: os.stat_result) -> None:
        """Gives a staging file the owner and the mode of the file that it will replace."""

    def map(self, path: str) -> memoryview:
        import mmap

        with self.open_read(path) as file:
            if isinstance(file, LocalFile) and file.size():
                with suppress(OSError):  # /sys and some FUSE mounts cannot be mapped.
                    return memoryview(mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ))
            return memoryview(b"".join(file.pieces()))

    def stat(self, path: str) -> FileStatistics:
        try:
            return _statistics(os.stat(self.native(path)))
        except FAILURES as error:
            raise _absent(self.failure(error, path)) from None

    def exists(self, path: str) -> bool:
        return "\0" not in path and os.access(self.native(path), os.F_OK)

    def is_dir(self, path: str) -> bool:
        return os.path.isdir(self.native(path))

    def is_link(self, path: str) -> bool:
        return os.path.islink(self.native(path).rstrip(self.syntax.separators))

    def same_file(self, first: str, second: str) -> bool:
        try:
            return is_same_file(self.native(first), self.native(second))
        except FAILURES:
            return False

    def list_dir(self, path: str) -> list[str]:
        return self._call(os.listdir, path)

    def scan(self, path: str) -> list[tuple[str, bool]]:
        return self._call(_scan, path)

    def links(self, folder: str) -> list[str]:
        return self._call(_links, folder)

    def real_path(self, path: str) -> str:
        return os.path.realpath(self.native(path))

    def make_dir(self, path: str) -> None:
        self._call(os.mkdir, path)

    def delete_file(self, path: str) -> None:
        try:
            os.unlink(self.native(path))
        except FAILURES as error:
            raise self._file_failure(error, path) from None

    def delete_dir(self, path: str) -> None:
        self._call(os.rmdir, path)

    def rename(self, source: str, target: str, *, overwrite: bool = True) -> None:
        try:
            self.move(self.native(source), self.native(target), overwrite)
        except FAILURES as error:
            raise failure(error, f"Cannot rename {source} to {target}") from None

    def _open(self, path: str, flags: int) -> int:
        try:
            return self.open_descriptor(self.native(path), flags)
        except FAILURES as error:
            raise self._file_failure(error, path) from None

    def _file_failure(self, error: Exception, path: str) -> OpError:
        """Some systems say "permission denied" of a folder where a file was wanted."""
        is_folder = isinstance(error, PermissionError) and os.path.isdir(self.native(path))
        return self.failure(os_error(errno.EISDIR) if is_folder else error, path)

    def _call(self, function: Callable[[str], T], path: str) -> T:
        try:
            return function(self.native(path))
        except FAILURES as error:
            raise self.failure(error, path) from None


def is_same_file(first: str, second: str, *, follow_links: bool = True) -> bool:
    """Of native paths. Where every inode is 0, as on WebDAV under Windows, the names must tell."""
    one, other = (os.stat(path, follow_symlinks=follow_links) for path in (first, second))
    if one.st_ino and other.st_ino:
        return os.path.samestat(one, other)
    resolve = os.path.realpath if follow_links else os.path.abspath
    return os.path.normcase(resolve(first)) == os.path.normcase(resolve(second))


def _scan(native: str) -> list[tuple[str, bool]]:
    with os.scandir(native) as entries:
        return [(e.name, os.path.isdir(e) if e.is_symlink() else e.is_dir()) for e in entries]


def _links(native: str) -> list[str]:
    with os.scandir(native) as entries:
        return [entry.name for entry in entries if entry.is_symlink()]


def _statistics(found: os.stat_result) -> FileStatistics:
    size, modified, inode = found.st_size, found.st_mtime_ns, found.st_ino
    version = found.st_dev, inode, found.st_ctime_ns, modified, size
    fields = size, modified, stat.S_ISDIR(found.st_mode), version, inode or None
    return _new_tuple(FileStatistics, fields)  # A third of the cost of its own constructor.


def _absent(error: OpError) -> OpError:
    """To `stat`, a path below a file is simply not there. The errno still tells."""
    if getattr(error, "errno", None) != errno.ENOTDIR:
        return error
    absent = NotFoundError(error.message)
    absent.errno = errno.ENOTDIR
    return absent


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
