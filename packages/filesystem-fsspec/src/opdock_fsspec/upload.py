"""A remote file that is written locally, and sent when it is closed."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

import opdock
from opdock import errors
from opdock_fsspec import spool


class Upload(opdock.WritableFile, opdock.UpdatableFile):  # type: ignore[misc]
    """`publish(local_path)` sends it. A forked child neither writes, sends nor deletes it.

    A failed upload keeps the local copy, and `staging_path` then names it. The copy is open only
    during a call, since a set may have more shards than a process may have open files.
    """

    _owner: int | None = None
    _is_scoped = False
    #: Cleared by a caller who has loaded the remote contents, so that they are not sent back.
    changed = True

    def __init__(self, path: str, publish: Callable[[str], None]) -> None:
        self._path, self._publish, self._local = path, publish, spool.new_spool()
        self._files = opdock.env().file_system(self._local)
        self._size, self._owner = 0, os.getpid()

    def size(self) -> int:
        return self._size

    def read_into(self, offset: int, buffer: memoryview) -> int:
        with self._files.open_read(self._local) as file:
            return file.read_into(offset, buffer)

    def write(self, data: bytes | memoryview) -> None:
        self.write_at(self._size, data)

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        if length := memoryview(data).nbytes:
            self._change(lambda file: file.write_at(offset, data))
            self._size = max(self._size, offset + length)

    def truncate(self, size: int) -> None:
        self._change(lambda file: file.truncate(size))
        self._size = size

    def close(self) -> None:
        """After a failure, closing again tries again."""
        if sys.is_finalizing():  # The threads that would send it have stopped.
            self._abandon()
        if self._owner != os.getpid():
            return
        if self.changed:
            self._send()
        self.staging_path = None
        self.abort()

    def abort(self) -> None:
        if self._is_open():
            self._owner = None
            with suppress(OSError):
                os.remove(self._local)

    def keep(self) -> str | None:
        if self._owner == os.getpid():
            self._preserve()
            self._owner = None
        return self.staging_path

    def __enter__(self) -> "Upload":
        self._is_scoped = True
        return self

    def __del__(self) -> None:
        self._abandon()

    def _abandon(self) -> None:
        if not self.changed:
            self.abort()
        elif self._is_open():
            problem = f"was never closed, so it was not uploaded. Its bytes are in {self.keep()}."
            warnings.warn(errors.DataLossWarning(problem, path=self._path), stacklevel=1)

    def _send(self) -> None:
        try:
            self._publish(self._local)
        except BaseException as error:
            # To lose a race for a name is an outcome that a `with` block has asked for.
            is_outcome = self._is_scoped and isinstance(error, errors.AlreadyExistsError)
            if is_outcome or not self.is_only_copy:
                self.abort()
                raise
            kept = f"What was written is kept in {self._preserve()}."
            if not isinstance(error, errors.OpError):
                errors.add_note(error, kept)
                raise
            remedy = f"{error.remedy} {kept}".lstrip()
            raise type(error)(error.problem, path=error.path, remedy=remedy) from None

    def _preserve(self) -> str:
        self.staging_path = self._local = self.staging_path or spool.preserve(self._local)
        return self._local

    def _is_open(self) -> bool:
        return self._owner == os.getpid() and not self.staging_path

    def _change(self, change: Callable[[opdock.UpdatableFile], None]) -> None:
        if not self._is_open():
            raise errors.FailedPreconditionError(
                f"{self._path} is closed, or was opened by another process."
            )
        self.changed = True
        try:
            with self._files.open_update(self._local) as file:
                change(file)
        except BaseException:
            self.abort()  # Part of the change may be missing, so a later close must not publish.
            raise
