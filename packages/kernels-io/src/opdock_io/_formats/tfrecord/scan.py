"""Finds where each record of a file starts, by hopping from header to header."""

from array import array
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

import opdock
from opdock.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from opdock.parallel import Pool
from opdock_io._files.compression import HEAD_SIZE, UNINDEXABLE, compression_of_file
from opdock_io._files.kinds import refuse_if_not_tfrecord
from opdock_io._formats.tfrecord.framing import (
    HEADER_SIZE,
    MAX_RECORD_SIZE,
    OVERHEAD,
    detect_compression,
    find_header,
    is_header,
)
from opdock_io._native.jit import BYTES, INT, INTS, Bytes, Ints, compiled, load64
from opdock_io._native.reserve import reserve

_BLOCK_SIZE = 1 << 20
_WORTH_SKIPPING = 1 << 15  # Past a local record of this size, only the next header is read.


def scan(path: str, threads: int = 1, advance: Callable[[int], object] = int) -> Ints:
    """The offset of each record, and then the size of the file. Payloads are not checked.

    `advance` is told of the bytes that are done.
    """
    files = opdock.env().file_system(path)
    worth_skipping = _BLOCK_SIZE if files.is_remote else _WORTH_SKIPPING
    with files.open_read(path) as file, closing(Pool(threads - 1)) as pool:
        hopper = _Hopper(file, path, advance)
        while hopper.offset < hopper.size:
            # While records are small, whole blocks are read ahead.
            starts = range(hopper.offset, hopper.size, _BLOCK_SIZE)
            with closing(pool.map(hopper.read, starts, lambda: 2 * (threads - 1))) as blocks:
                for block in blocks:
                    if hopper.hop(block) >= worth_skipping:
                        break
            # While they are large, only their headers are read.
            while hopper.offset < hopper.size:
                if hopper.hop(hopper.read(hopper.offset, 1)) < worth_skipping:
                    break
    return np.frombuffer(hopper.found, np.int64)


class _Block(NamedTuple):
    """`data` has every header that begins from `start` up to `stop`, if the file does."""

    start: int
    stop: int
    data: Bytes
    #: The first likely header, and the ends of the records from there. A payload may hold framed
    #: records, so they count only if the hop arrives at that header.
    guess: int
    ends: Ints


class _Hopper:
    """`found` has the offsets of records so far. The last is `offset`, whose header is next."""

    def __init__(
        self, file: opdock.RandomAccessFile, path: str, advance: Callable[[int], object]
    ) -> None:
        self._file, self._path, self._advance = file, path, advance
        self.size, self.offset = size_if_plain(file, path), 0
        self.found = array("q", [0])  # It grows in place, where to join pieces would double it.

    def read(self, start: int, length: int = _BLOCK_SIZE) -> _Block:
        reserve(self.size > 16 * _BLOCK_SIZE)
        data = np.empty(min(length + HEADER_SIZE - 1, self.size - start), np.uint8)
        data = data[: self._file.fill(start, data.data)]
        at = max(0, find_header(data, 0, len(data))) if length > 1 else 0
        ends = _ends_in(data[at:], start + at)  # Here, while the block is in this core's cache.
        return _Block(start, min(start + length, self.size), data, start + at, ends)

    def hop(self, block: _Block) -> int:
        """Passes the records that begin in `block`, and returns their mean size, or 0."""
        first, count = self.offset, 0
        while self.offset < block.stop:
            count += self._pass_sound_headers(block)
        self._advance(self.offset - first)
        return (self.offset - first) // max(1, count)

    def _pass_sound_headers(self, block: _Block) -> int:
        data = block.data[self.offset - block.start :]
        ends = block.ends if self.offset == block.guess else _ends_in(data, self.offset)
        if not len(ends):
            raise self._damage(
                "is cut short" if len(data) < HEADER_SIZE else "has a corrupt length"
            )
        self.offset = int(ends[-1])
        self.found.frombytes(ends.data.cast("B"))
        if self.offset > self.size:
            self.found.pop()
            raise self._damage("is cut short")
        return len(ends)

    def _damage(self, problem: str) -> DataLossError:
        starts = self.found
        doubt = " Is it a TFRecord file?" if len(starts) == 1 else ""
        return DataLossError(
            f"record {len(starts) - 1:,} at byte {starts[-1]:,} {problem}, so the file cannot be "
            f"indexed.{doubt}",
            path=self._path,
            remedy='read_records with on_error="skip" reads past damage.',
        )


def size_if_plain(file: opdock.RandomAccessFile, path: str) -> int:
    head, size = file.read(0, HEAD_SIZE), file.size()
    if head and (compression := compression_of_file(path, head, detect_compression)) != "none":
        raise InvalidArgumentError(
            f"{path} is compressed with {compression}, so its records cannot be reached by index.",
            remedy=UNINDEXABLE,
        )
    if find_header(np.frombuffer(head, np.uint8), 0, 1) < 0:
        refuse_if_not_tfrecord(path, head)
    if head and not size:
        raise FailedPreconditionError(
            f"{path} is a stream, which cannot be indexed. Save it first."
        )
    return size


def _ends_in(data: Bytes, offset: int) -> Ints:
    ends = np.empty(len(data) // OVERHEAD + 2, np.int64)
    return ends[: _find_ends(data, offset, ends)]


@compiled(BYTES, INT, INTS)
def _find_ends(data: Bytes, offset: int, ends: Ints) -> int:
    """Fills `ends` for each record whose header is in `data` and sound. Returns their count."""
    at = count = 0
    while len(data) - at >= HEADER_SIZE and is_header(data, at):
        if not 0 <= load64(data, at) <= MAX_RECORD_SIZE:
            break
        at += load64(data, at) + OVERHEAD
        ends[count] = offset + at
        count += 1
    return count
