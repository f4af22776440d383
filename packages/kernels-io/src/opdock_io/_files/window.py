"""The bytes of a file in order, inflated if need be, through a sliding buffer."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

import opdock
from opdock_io._files.compression import HEAD_SIZE, compression_of_file
from opdock_io._files.inflated import InflatedFile
from opdock_io._native.jit import Bytes

_NO_BYTES = np.empty(0, np.uint8)
_LEAST_HEADROOM = 1 << 14
_PAST_LARGE = 1 << 12  # A large record is read with the start of the next, which gives its size.


class _Piece(NamedTuple):
    """Bytes that were read ahead, at `buffer[start:]`. The room before them takes unread ones."""

    buffer: Bytes
    start: int
    is_last: bool
    prepared: Any


class Window:
    """`data` holds the unread bytes from `offset` on. Its buffers are never written again.

    Once `is_over`, there is no more than `data`, and `damage` says why if the end came early.

    A plain file is read in pieces, on many threads. Each thread also calls `prepare(its bytes,
    their offset)`, and `prepared` is what that gave for the piece that `data` ends with.
    """

    def __init__(
        self,
        request: opdock.ChunkRequest,
        position: int,
        compression: str,
        detect: Callable[[bytes], str],
        on_gap: Callable[[str], None] | None = None,
        prepare: Callable[[Bytes, int], Any] | None = None,
    ) -> None:
        files = opdock.env().file_system(request.path)
        if request.expected and not position:
            file = files.open_ahead(request.path, request.size, request.expected)
        else:
            file = files.open_read(request.path)
        self._file, self._request, self._first, self._prepare = file, request, position, prepare
        self.data, self.offset, self.is_over = _NO_BYTES, position, False
        self.prepared: Any = None
        self._pieces: Generator[_Piece, None, None] | None = None
        self._inflated: InflatedFile | None = None
        self._headroom = _LEAST_HEADROOM
        try:
            request.opened = file.statistics
            self._size = file.statistics.length if file.statistics else file.size()
            if position == 0:
                self.extend(HEAD_SIZE)
            if compression == "auto":
                head = file.read(0, HEAD_SIZE) if position else self.data[:HEAD_SIZE]
                compression = compression_of_file(request.path, bytes(head), detect)
        except BaseException:
            self.__exit__()
            raise
        self.is_inflated = compression != "none"
        if self.is_inflated:
            self._inflated = InflatedFile(file, compression, position, self.data, on_gap)
            self.data, self.is_over = _NO_BYTES, False

    @property
    def damage(self) -> str | None:
        if self._inflated:
            return self._inflated.damage
        if self._first > self._size > 0:
            return f"the file has only {self._size:,} bytes"
        if self.is_over and self.offset + len(self.data) < self._size:
            return f"the file is cut short of its size, {self._size:,} bytes"
        return None

    def head(self) -> bytes:
        """Enough of the unread bytes to tell what they are."""
        self.extend(HEAD_SIZE)
        return bytes(self.data[:HEAD_SIZE])

    def consume(self, count: int) -> None:
        self.data = self.data[count:]
        self.offset += count

    def extend(self, wanted: int) -> bool:
        """Reads until `data` has `wanted` bytes, and says if it does.

        Memory is taken only for bytes that the file has, so `wanted` need not be trusted.
        """
        size, is_shared = self._request.size, self._request.threads > 1
        while (held := len(self.data)) < wanted and not self.is_over:
            self.prepared = None
            left = self._size - self.offset - held
            if self._inflated or left < 0 or not self._size:  # A pipe, or a file that has grown.
                self._append(max(size, min(wanted - held, held)), self._fill)
            elif wanted > size and left > size:
                self._append(min(wanted - held + _PAST_LARGE, left + 1), self._fill_in_parallel)
            elif self._pieces or (left > size and self.offset > self._first and is_shared):
                self._append_piece(wanted)
            else:
                self._append(min(size, left + 1), self._fill)  # The extra byte finds the end.
        return held >= wanted

    def _append(self, room: int, fill: Callable[[int, Bytes], int]) -> None:
        held = len(self.data)
        buffer = np.empty(held + room, np.uint8)
        if held:
            buffer[:held] = self.data
        filled = fill(self.offset + held, buffer[held:] if held else buffer)
        self.data, self.is_over = buffer[: held + filled], filled < room

    def _fill(self, offset: int, buffer: Bytes) -> int:
        if self._inflated:
            return self._inflated.fill(buffer)
        count = self._file.read_into(offset, buffer.data)
        if count and count < len(buffer) and offset + count != self._size:
            count += self._file.fill(offset + count, buffer[count:].data)
        return count

    def _fill_in_parallel(self, offset: int, buffer: Bytes) -> int:
        self._drop_pieces()
        step, filled = max(self._request.size, 1 << 20), 0
        counts = self._request.map(
            lambda at: self._fill(offset + at, buffer[at : at + step]), range(0, len(buffer), step)
        )
        with closing(counts):
            for count in counts:
                filled += count
                if count < step:
                    break
        return filled

    def _append_piece(self, wanted: int) -> None:
        held = len(self.data)
        self._headroom = max(self._headroom, min(2 * wanted, self._request.size))
        if self._pieces is None:
            offsets = range(self.offset + held, self._size + 1, self._request.size)
            self._pieces = self._request.map(partial(self._read_piece, offsets.step), offsets)
        buffer, start, self.is_over, self.prepared = next(self._pieces)
        if held <= start:
            buffer[start - held : start] = self.data
            self.data = buffer[start - held :]
        else:
            self.data = np.concatenate([self.data, buffer[start:]])

    def _read_piece(self, size: int, offset: int) -> _Piece:
        start, room = self._headroom, min(size, self._size + 1 - offset)
        buffer = np.empty(start + room, np.uint8)
        filled = self._fill(offset, buffer[start:])
        buffer = buffer[: start + filled]
        prepared = self._prepare and self._prepare(buffer[start:], offset)
        return _Piece(buffer, start, filled < room, prepared)

    def _drop_pieces(self) -> None:
        pieces, self._pieces = self._pieces, None
        if pieces:
            pieces.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._drop_pieces()
        (self._inflated or self._file).close()
