"""TFRecord framing: length (8 bytes), its CRC (4), the payload, and its CRC (4)."""

from typing import NamedTuple

import numpy as np

from opdock_io._files.compression import compression_of_binary, compression_of_text
from opdock_io._native.checksum import crc32c, mask
from opdock_io._native.crc32c import masked_crc, masked_crc_of_length
from opdock_io._native.jit import (
    BYTES,
    INT,
    INTS,
    TABLE,
    Bytes,
    Ints,
    bytes_equal,
    compiled,
    inlined,
    load32,
    load64,
)

HEADER_SIZE, FOOTER_SIZE = 12, 4
OVERHEAD = HEADER_SIZE + FOOTER_SIZE
MAX_RECORD_SIZE = 1 << 31

BAD_HEADER, BAD_PAYLOAD, TOO_LONG = -1, -2, -3
_FULL = 0
_USUAL_SIZE = 256  # Room is first made for records of this size or more.


class Framed(NamedTuple):
    #: Where each record starts in its file, and then where the last one ends.
    bounds: Ints
    #: The bytes that the next record needs, or one of the negative codes above.
    status: int


def frame(data: Bytes, offset: int) -> Framed:
    """The whole, checked records that `data` starts with. It is at `offset` in its file."""
    bounds = np.empty(len(data) // _USUAL_SIZE + 64, np.int64)
    count, status = _frame(data, offset, bounds, 0)
    if status == _FULL:
        left = offset + len(data) - int(bounds[count])
        bounds, found = np.empty(count + left // OVERHEAD + 2, np.int64), bounds
        bounds[: count + 1] = found
        count, status = _frame(data, offset, bounds, count)
    return Framed(bounds[: count + 1], status)


def spans_of(lead: Ints, rest: Ints, offset: int) -> Ints:
    """For the bounds `lead` and then `rest`: payloads' offsets from `offset`, lengths and ends."""
    table = np.empty((3, len(lead) + len(rest) - 1), np.int64)
    _fill_spans(lead, rest, offset, table)
    return table


def detect_compression(head: bytes) -> str:
    """A valid plain header wins, since a record's length can look like a gzip or zlib magic."""
    if mask(crc32c(head[:8])).to_bytes(4, "little") == head[8:12]:
        return "none"
    return (compression_of_text if head.isascii() else compression_of_binary)(head)


@inlined
def is_header(data: Bytes, at: int) -> bool:
    return bool(masked_crc_of_length(load64(data, at)) == load32(data, at + 8))


@inlined
def is_payload(data: Bytes, start: int, end: int) -> bool:
    return bool(masked_crc(data, start, end) == load32(data, end))


@compiled(BYTES, INT, INTS, INT)
def _frame(data: Bytes, offset: int, bounds: Ints, done: int) -> tuple[int, int]:
    at = bounds[done] - offset if done else 0
    for count in range(done, len(bounds)):
        bounds[count] = offset + at
        if len(data) - at < HEADER_SIZE:
            return count, HEADER_SIZE
        if not is_header(data, at):
            return count, BAD_HEADER
        length = load64(data, at)
        if not 0 <= length <= MAX_RECORD_SIZE:
            return count, TOO_LONG
        if len(data) - at < length + OVERHEAD:
            return count, length + OVERHEAD
        if not is_payload(data, at + HEADER_SIZE, at + HEADER_SIZE + length):
            return count, BAD_PAYLOAD
        at += length + OVERHEAD
    return len(bounds) - 1, _FULL


@compiled(INTS, INTS, INT, TABLE, nogil=False)
def _fill_spans(lead: Ints, rest: Ints, offset: int, table: Ints) -> None:
    start = lead[0]
    for i in range(table.shape[1]):
        end = lead[i + 1] if i + 1 < len(lead) else rest[i + 1 - len(lead)]
        table[0, i], table[1, i] = start - offset + HEADER_SIZE, end - start - OVERHEAD
        table[2, i] = start = end


@compiled(BYTES, INT, INT)
def find_header(data: Bytes, start: int, stop: int) -> int:
    """The first offset from `start` and below `stop` that holds a whole, valid header, or -1.

    Its length is below 2^32, so stretches without four zero bytes in a row are passed at once.
    """
    stop = min(stop, len(data) - HEADER_SIZE + 1)
    for first in range(start, stop, 60):
        if first + 68 <= len(data):
            zeros = bytes_equal(data, first + 4, 0)
            if zeros & zeros >> 1 & zeros >> 2 & zeros >> 3 == 0:
                continue
        for at in range(first, min(first + 60, stop)):
            if load32(data, at + 4) == 0 and is_header(data, at):
                return at
    return -1
