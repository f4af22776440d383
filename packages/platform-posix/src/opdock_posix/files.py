"""Local files on Linux and macOS."""

import os
import re
import sys
from contextlib import AbstractContextManager, suppress
from functools import cached_property

from opdock import RandomAccessFile, WritableFile
from opdock.errors import InvalidArgumentError, OpError
from opdock.local import (
    FAILURES,
    AtomicFile,
    LocalFile,
    LocalFileSystem,
    LocalWriter,
    as_bytes,
    failure,
    hidden_path,
)
from opdock_posix.libc import allocate_at_end, is_on_ext4, rename_exclusive, start_writing_back

# Linux moves under 2 GiB in one call, and macOS refuses to try more.
_CALL_BYTES = 1 << 30
_SMALL_BYTES = 1 << 20
_WRITE_BACK_BYTES, _ALLOCATED_BYTES = 8 << 20, 512 << 10
_FOLDER_AND_NO_LINK = sum(getattr(os, flag, 0) for flag in ("O_DIRECTORY", "O_NOFOLLOW"))
_own_descriptor = re.compile(
    r"/dev/std(?P<name>out|err)|/(dev|proc/self)/fd/(?P<number>[0-9]+)"
).fullmatch


class PosixFile(LocalFile):
    def size(self) -> int:
        """A seek costs a quarter of `fstat`, and nothing here goes by the position."""
        try:
            return os.lseek(self.descriptor, 0, os.SEEK_END)
        except OSError:  # Most files in /proc refuse.
            return super().size()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        try:
            return os.preadv(self.descriptor, [as_bytes(buffer)[:_CALL_BYTES]], offset)
        except FAILURES as error:
            raise failure(error, self.path) from None

    def read(self, offset: int, length: int) -> bytes:
        if length > _CALL_BYTES:
            return super().read(offset, length)
        try:
            data = os.pread(self.descriptor, length, offset)
            count = len(data)
            finished = count == length or not os.pread(self.descriptor, 1, offset + count)
        except FAILURES as error:
            raise failure(error, self.path) from None
        return data if finished else data + super().read(offset + count, length - count)

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        view, done = as_bytes(data), 0
        try:
            while done < len(view):
                done += os.pwrite(self.descriptor, view[done : done + _CALL_BYTES], offset + done)
        except FAILURES as error:
            raise failure(error, self.path) from None

    def prefetch(self, offset: int, length: int) -> None:
        if length > 0 and hasattr(os, "posix_fadvise"):
            with suppress(*FAILURES):  # Advice that is not taken changes no result.
                os.posix_fadvise(self.descriptor, offset, length, os.POSIX_FADV_WILLNEED)


class _Replacement(LocalWriter):
    """Keeps the disk busy as it goes, so that the sync at its end has little to wait for."""

    _waiting_bytes = 0

    def write(self, data: bytes | memoryview) -> None:
        super().write(data)
        self._waiting_bytes += memoryview(data).nbytes
        if self._waiting_bytes >= _WRITE_BACK_BYTES:
            start_writing_back(self.descriptor)
            self._waiting_bytes = 0


class _NewFile(LocalWriter):
    """ext4 takes a large write a third faster if its blocks are reserved in one call.

    Elsewhere that may cost a round trip, or the file's compression.
    """

    _is_on_ext4 = cached_property(lambda self: is_on_ext4(self.descriptor))

    def write(self, data: bytes | memoryview) -> None:
        if len(data) >= _ALLOCATED_BYTES and self._is_on_ext4 and self.descriptor >= 0:
            allocate_at_end(self.descriptor, memoryview(data).nbytes)
        super().write(data)


class PosixFileSystem(LocalFileSystem):
    file_type = PosixFile
    replacement_type, new_file_type = _Replacement, _NewFile

    def native(self, path: str) -> str:
        if "://" not in path or path[:7].lower() != "file://":
            return path
        host, slash, rest = path[7:].partition("/")
        if host not in ("", "localhost"):
            raise InvalidArgumentError(
                f"{path} names the host {host!r}. A local file has three slashes: file:///path."
            )
        return slash + rest

    def read_all(self, path: str) -> bytes:
        """A small file takes four system calls, which cost no more than making a file object."""
        descriptor = self._open(path, os.O_RDONLY)
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            contents = os.pread(descriptor, size, 0) if 0 < size <= _SMALL_BYTES else None
        except OSError:  # A pipe or a folder, say.
            contents = None
        if contents is not None and len(contents) == size:
            os.close(descriptor)
            return contents
        with self.reader_of(descriptor, path) as file:
            return file.read_all(path)

    def move(self, source: str, target: str, overwrite: bool) -> None:
        if overwrite:
            os.replace(source, target)
        else:
            rename_exclusive(source, target)

    def open_descriptor(self, native: str, flags: int, mode: int = 0o666) -> int:
        # Behind /dev/stdout may be a file that the shell opened: never empty or replace that.
        if flags & os.O_WRONLY and (own := _own_descriptor(native)):
            return os.dup(int(own["number"] or {"out": 1, "err": 2}[own["name"]]))
        return os.open(native, flags, mode)

    def open_atomic(self, path: str, *, overwrite: bool = True, mode: int = 0o666) -> WritableFile:
        if _own_descriptor(self.native(path)):
            return self.open_write(path)
        return super().open_atomic(path, overwrite=overwrite, mode=mode)

    def lock(self, path: str) -> AbstractContextManager[bool]:
        from opdock_posix.locks import lock_file

        return lock_file(hidden_path(self.native(path), ".lock"))

    def sync_dir(self, path: str) -> None:
        with suppress(*FAILURES):  # Not every folder can be opened, nor every file system do it.
            descriptor = os.open(self.native(path), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def inherit_permissions(self, descriptor: int, old: os.stat_result) -> None:
        with suppress(OSError):  # Only root may give a file away, and only members set a group.
            os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        with suppress(OSError):  # Some file systems have no permissions to set.
            os.fchmod(descriptor, old.st_mode & 0o777)

    def copy(self, source: str, target: str, *, overwrite: bool = True) -> None:
        """A new copy has the permissions of its source."""
        is_new = not self.exists(target)
        if overwrite and not is_new and self.same_file(source, target):
            return
        with self.open_read(source) as old:
            status = old.status if isinstance(old, LocalFile) else None
            mode = status.st_mode & 0o777 if status else 0o666
            if not (is_new and _copy_namelessly(old, self.native(target), mode)):
                with self.open_atomic(target, overwrite=overwrite, mode=mode) as new:
                    _pour(old, new)

    def delete_tree(self, path: str) -> None:
        try:
            folder = os.open(
                self.native(path).rstrip("/") or self.native(path), _FOLDER_AND_NO_LINK
            )
        except FAILURES as error:
            if self.is_link(path):
                return self.delete_file(path.rstrip("/"))
            if not self.is_dir(path):
                return self.delete_file(path)
            raise failure(error, f"Cannot delete {path}") from None
        _empty(folder, path)
        return self.delete_dir(path)


def _empty(folder: int, path: str) -> None:
    """Closes `folder`. Going by descriptors is safe against a link that is swapped in."""
    name = "."
    try:
        with os.scandir(folder) as entries:
            found = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
        for name, is_folder in found:
            if is_folder:
                _empty(os.open(name, _FOLDER_AND_NO_LINK, dir_fd=folder), os.path.join(path, name))
                os.rmdir(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)
    except OpError:
        raise
    except OSError as error:
        raise failure(error, f"Cannot delete {name} in {path}") from None
    finally:
        os.close(folder)


def _copy_namelessly(old: RandomAccessFile, target: str, mode: int) -> bool:
    """Through a file that has no name until it is whole, so that even a kill leaves nothing.

    False if that cannot be done, for whatever reason. The usual way then works, or tells why.
    """
    if sys.platform == "linux" and isinstance(old, LocalFile):
        try:
            new = os.open(target[: target.rfind("/") + 1] or ".", os.O_WRONLY | os.O_TMPFILE, mode)
            try:
                _send(old.descriptor, new)
                # Python follows this link only when given a folder, which the path then ignores.
                os.link(f"/proc/self/fd/{new}", target, src_dir_fd=new)
                return True
            finally:
                os.close(new)
        except FAILURES:
            pass
    return False


def _pour(old: RandomAccessFile, new: WritableFile) -> None:
    """Copies inside the kernel. If that fails, plain writes go on, or report the cause."""
    copied = 0
    staged = new.staged if isinstance(new, AtomicFile) else None
    if sys.platform == "linux" and isinstance(old, LocalFile) and isinstance(staged, LocalWriter):
        with suppress(OSError):
            _send(old.descriptor, staged.descriptor)
            return
        copied = os.fstat(staged.descriptor).st_size
    for piece in old.pieces(copied):
        new.write(piece)


def _send(source: int, target: int) -> None:
    copied = 0
    while count := os.sendfile(target, source, copied, _CALL_BYTES):
        copied += count
