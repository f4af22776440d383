"""`GFile`: the io module's own file objects, with what TensorFlow adds to them."""

# The classes here are mixed into the io module's, whose signatures are narrower.
# mypy: disable-error-code="misc, override, call-arg"

import codecs
import io
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, cast

from opdock.errors import FailedPreconditionError, InvalidArgumentError, PermissionDeniedError
from opdock.paths import PathLike, redact
from opdock.unclosed import is_normal_end
from opdock_io.gfile._functions import locate, stat
from opdock_io.gfile._raw import RawFile

_BUFFER_SIZE = 1 << 16
_new_file = io.IOBase.__new__


class WrongModeError(PermissionDeniedError, io.UnsupportedOperation):
    """What both TensorFlow's callers and Python's expect."""


class BadSeekError(InvalidArgumentError, OSError):
    """An OSError too, which is how zipfile learns that a file is short."""


class GFile(io.IOBase):
    """Opens a file on any registered scheme, in mode r, w or a, with + and b as for `open`.

    Text is UTF-8 with no newline translation. Every mode that writes takes both str and bytes.
    """

    name: str
    mode = "r"
    _encoding = "utf-8"
    _buffer_class: Any

    def __new__(cls, name: PathLike, mode: str = "r", encoding: str = "utf-8") -> "GFile":
        if (kind := _CLASS_OF_MODE.get(mode)) is None:
            raise InvalidArgumentError(f"The mode is r, w or a, with + or b or both, not {mode!r}.")
        if cls is not GFile:
            raise TypeError(f"{cls.__name__} cannot extend GFile. Wrap one instead.")
        return _new_file(kind)

    def __init__(self, name: PathLike, mode: str = "r", encoding: str = "utf-8") -> None:
        if encoding != "utf-8":
            codecs.lookup(encoding)  # A misspelt one must fail before the file is emptied.
            self._encoding = encoding
        self.mode = mode
        files, path = locate(name)
        self._raw = raw = RawFile(files, path, _ACCESS_OF_MODE[mode])
        self._wrap(raw)
        if files.is_remote and self._raw.writable():
            # A text file's buffer is held, or the collector might close it, and so publish, first.
            buffer = getattr(self, "buffer", None)
            self._raw.end_if_unclosed(buffer.flush if buffer else _flusher(weakref.ref(self)))

    def size(self) -> int:
        """The size in bytes, with all that has been written."""
        if self.closed:
            return stat(self.name).length
        self.flush()
        return self._raw.size()

    def read(self, n: int | None = -1) -> Any:
        return super().read(n)

    def write(self, file_content: Any) -> int:
        if isinstance(file_content, str):
            file_content = file_content.encode(self._encoding)
        count: int = super().write(file_content)
        return count

    def seek(
        self, offset: int | None = None, whence: int = os.SEEK_SET, position: int | None = None
    ) -> int:
        """Moves to a byte offset, in text modes too. `position` is its old name in TensorFlow."""
        if offset is None and position is not None:
            offset = position
        elif offset is None or position is not None:
            raise TypeError("seek takes an offset or a position, and not both.")
        self._before_seek()
        if whence == os.SEEK_CUR:
            offset += self.tell()
        elif whence == os.SEEK_END:
            offset += self.size()
        elif whence != os.SEEK_SET:
            raise InvalidArgumentError(f"whence is 0, 1 or 2, not {whence!r}.")
        if offset < 0:
            raise BadSeekError(f"Cannot seek to byte {offset:,} of {self.name}.")
        return super().seek(offset)

    def flush(self) -> None:
        super().flush()
        self._raw.flush_writer()

    def next(self) -> Any:
        return next(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._raw.has_failed = not is_normal_end(error)
        self.close()

    def __repr__(self) -> str:
        return f"<GFile name={redact(self.name)!r} mode={self.mode!r}>"

    def _wrap(self, raw: RawFile) -> None:
        self._buffer_class.__init__(self, raw, _BUFFER_SIZE)

    def _before_seek(self) -> None:
        pass


def _flusher(file: "weakref.ref[GFile]") -> Callable[[], None]:
    def flush() -> None:
        if (alive := file()) is not None:  # One that is being dropped has flushed itself.
            alive.flush()

    return flush


class _Writing(GFile):
    def close(self) -> None:
        if unsent := self._raw.unsent:  # To return quietly would say that it has been sent.
            unsent.close()
        super().close()

    def __del__(self) -> None:
        if not hasattr(self, "_raw"):  # It failed to open.
            return
        if watch := self._raw.watch:
            try:
                with suppress(FailedPreconditionError):  # It is the parent process's.
                    self.flush()
            finally:
                watch.settle()
        if not self._raw.closed:
            super().__del__()


class _ReadOnly(GFile):
    _buffer_class = io.BufferedReader
    flush = io.IOBase.flush
    __exit__ = io.IOBase.__exit__  # type: ignore[assignment]

    def write(self, file_content: Any) -> NoReturn:
        raise WrongModeError(f"{self.name} is not open for writing.")

    def _before_seek(self) -> None:
        """np.load and PIL read lazily, and TensorFlow lets them go on after the file is closed."""
        if self._raw.closed:
            self._raw = self._raw.reopened()
            self._wrap(self._raw)
        self._raw.may_be_reopened = True


class _WriteOnly(_Writing):
    _buffer_class = io.BufferedWriter

    def read(self, n: int | None = -1) -> NoReturn:
        raise WrongModeError(f"{self.name} is not open for reading.")

    readline = read


class _Text(GFile, io.TextIOWrapper):
    def write(self, file_content: Any) -> int:
        if isinstance(file_content, str):
            return io.TextIOWrapper.write(self, file_content)
        return cast(int, self.buffer.write(file_content))  # Text is written through, so in order.

    def __next__(self) -> str:  # TextIOWrapper's own turns `tell` off.
        if line := self.readline():
            return line
        raise StopIteration

    def _wrap(self, raw: RawFile) -> None:
        buffer = self._buffer_class(raw, _BUFFER_SIZE)
        io.TextIOWrapper.__init__(self, buffer, self._encoding, newline="\n", write_through=True)


class _Updating(_Writing):
    """Settles each turn between reading and writing.

    Left alone, io writes text after what it has read ahead, and `read1` overlooks pending writes.
    """

    _buffer_class = io.BufferedRandom
    _is_writing = False

    def read(self, n: int | None = -1) -> Any:
        self._stop_writing()
        return super().read(n)

    def readline(self, size: int = -1) -> Any:
        self._stop_writing()
        return super().readline(size)

    def write(self, file_content: Any) -> int:
        if not self._is_writing:
            self.seek(0, os.SEEK_END if "a" in self.mode else os.SEEK_CUR)
            self._is_writing = True
        return super().write(file_content)

    def _stop_writing(self) -> None:
        if self._is_writing:
            self._is_writing = False
            self.flush()

    _before_seek = _stop_writing


class _BinaryReader(_ReadOnly, io.BufferedReader):
    pass


class _BinaryWriter(_WriteOnly, io.BufferedWriter):
    pass


class _BinaryUpdater(_Updating, io.BufferedRandom):
    def read1(self, size: int = -1, /) -> bytes:
        self._stop_writing()
        return super().read1(size)


class _TextReader(_ReadOnly, _Text):
    pass


class _TextWriter(_WriteOnly, _Text):
    pass


class _TextUpdater(_Updating, _Text):
    pass


_CLASS_OF_MODE: dict[str, type[GFile]] = {
    mode: cls
    for modes, cls in [
        ("rb", _BinaryReader),
        ("wb ab", _BinaryWriter),
        ("r+b rb+ w+b wb+ a+b ab+", _BinaryUpdater),
        ("r rt", _TextReader),
        ("w wt a at", _TextWriter),
        ("r+ w+ a+", _TextUpdater),
    ]
    for mode in modes.split()
}
_ACCESS_OF_MODE = {mode: mode[0] + "+" * ("+" in mode) for mode in _CLASS_OF_MODE}
