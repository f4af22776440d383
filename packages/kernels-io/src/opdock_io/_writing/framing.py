"""Puts records between their length and checksums."""

import struct
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

import opdock
from opdock.parallel import Pool
from opdock_io._native.checksum import crc32c, mask

FRAME_BYTES, _HEADER_BYTES = 16, 12

# A library call per record is the cheaper way for large records, and spares a few the compiler.
_LARGE_RECORD = 16 << 10
_FEW_RECORDS = 256
_TOO_LARGE_TO_COPY = 256 << 10
_WORTH_A_THREAD = 4 << 20
_PIECE_BYTES = 256 << 10  # Stays in cache, and is reused by the allocator without page faults.


class Spans(NamedTuple):
    """Record `i` has `lengths[i]` bytes from `starts[i]` on. Those that `are_framed` are a file."""

    data: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    are_framed: bool = False

    def pieces(self, rows: slice) -> Iterator[memoryview]:
        """The bytes of a TFRecord file that holds some of the records."""
        starts, lengths = self.starts[rows], self.lengths[rows]
        if self.are_framed and rows.step in (None, 1):
            yield self.data.data[starts[0] - _HEADER_BYTES : starts[-1] + lengths[-1] + 4]
        else:
            yield from _frame(self.data, starts.copy(), lengths.copy())


def spare_threads(most: int) -> int:
    """An exit handler may write, when newer Pythons start no thread."""
    is_exiting = not threading.main_thread().is_alive()
    return 0 if is_exiting else min(opdock.env().num_schedulable_cpus() - 1, most)


def frame_list(records: list[bytes]) -> Iterator[bytes | memoryview]:
    """The bytes of a TFRecord file that holds `records`, in pieces."""
    if len(records) > _FEW_RECORDS:
        lengths = np.fromiter(map(len, records), np.int64, len(records))
        ends = lengths.cumsum()
        if ends[-1] < _LARGE_RECORD * len(records):
            yield from _frame(np.frombuffer(b"".join(records), np.uint8), ends - lengths, lengths)
            return
    yield from frame_each(records, may_use_threads=True)


def frame_each(records: list[bytes], *, may_use_threads: bool = False) -> Iterator[bytes]:
    """Like `frame_list`, and never compiles."""
    parts = []
    for record in records:
        length = struct.pack("<Q", len(record))
        parts += [length, _checksum(length)]
        if len(record) < _TOO_LARGE_TO_COPY:
            parts += [record, _checksum(record)]
            continue
        wants_thread = may_use_threads and len(record) >= _WORTH_A_THREAD
        with closing(Pool(spare_threads(1) if wants_thread else 0)) as pool:
            checksum = pool.submit(partial(_checksum, record))
            yield b"".join(parts)
            yield record
            parts = [checksum.result()]
    yield b"".join(parts)


def _frame(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Iterator[memoryview]:
    from opdock_io._writing.compiled_framing import frame

    step = _PIECE_BYTES // (int(lengths.sum()) // len(lengths) + FRAME_BYTES) + 1
    for first in range(0, len(lengths), step):
        piece = lengths[first : first + step]
        out = np.empty(piece.sum() + FRAME_BYTES * len(piece), np.uint8)
        frame(data, starts[first : first + step], piece, out)
        yield out.data


def _checksum(data: bytes) -> bytes:
    return mask(crc32c(data)).to_bytes(4, "little")
