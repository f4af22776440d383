"""Riegeli's blocks and chunks, in compiled code. docs/formats/arrayrecord.md has the layout.

A *layout* is a table with a column for each chunk, and one for the end of the last. A chunk's
*extent* reaches to the next one's beginning, and may end with chunks that hold no records.
"""

from typing import Any

from numba.core import cgutils, types

from opdock_arrayrecord._hash import hash_of
from opdock_io.compiling import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    compiled,
    inlined,
    load8,
    load64,
    outlined,
    primitive,
    read_varint,
    shift_right,
)

BLOCK, BLOCK_HEADER, CHUNK_HEADER = 1 << 16, 24, 40
_USABLE = BLOCK - BLOCK_HEADER
_SIMPLE, _TRANSPOSED = b"rt"
NONE, BROTLI, SNAPPY, ZSTD = b"\0bsz"

#: The rows of a layout: a chunk's offset, and how many records and decoded bytes precede it.
BEGIN, NUMBER, DECODED = range(3)
#: What `unpack` finds.
SOUND, BAD_HASH, MALFORMED, IS_TRANSPOSED = range(4)


@primitive(types.void, None, INT, None, INT, INT)
def move_bytes(
    context: Any, builder: Any, target: Any, to: Any, source: Any, start: Any, size: Any
) -> None:
    """Like `copy_bytes`, between ranges that may overlap."""
    cgutils.raw_memmove(builder, target.pointer(to, size), source.pointer(start, size), size, 1)


@inlined
def without_headers(offset: int) -> int:
    """How many bytes of chunks precede `offset`, which is not within a block header."""
    return offset - (offset + BLOCK - 1) // BLOCK * BLOCK_HEADER


def with_headers(count: int) -> int:
    """The offset in the file that follows `count` bytes of chunks."""
    return count + (count + _USABLE - 1) // _USABLE * BLOCK_HEADER


@inlined
def chunk_length(begin: int, data_size: int, count: int) -> int:
    """Without block headers. A chunk is padded so that each record has an offset of its own."""
    end = begin + count
    if end % BLOCK:
        end += max(0, BLOCK_HEADER + 1 - end % BLOCK)
    return max(CHUNK_HEADER + data_size, without_headers(end) - without_headers(begin))


@inlined
def _is_header(data: Bytes, at: int, size: int) -> bool:
    return bool(load64(data, at) == hash_of(data, at + 8, size - 8))


@compiled(BYTES, nogil=False)
def is_header(header: Bytes) -> bool:
    """Whether the header of a block or a chunk starts with the hash of its other bytes."""
    return len(header) >= BLOCK_HEADER and _is_header(header, 0, len(header))


@outlined
def _drop_block_headers(data: Bytes, at: int, begin: int, end: int) -> int:
    """Closes up the extent at `at`, and gives its new end, or -1 if a header is corrupt."""
    first = -begin % BLOCK
    to = at + min(first, end - begin)
    for block in range(at + first, at + end - begin, BLOCK):
        size = min(BLOCK, at + end - begin - block) - BLOCK_HEADER
        if size <= 0 or not _is_header(data, block, BLOCK_HEADER):
            return -1
        move_bytes(data, to, data, block + BLOCK_HEADER, size)
        to += size
    return to


@outlined
def _verify(data: Bytes, at: int, end: int, begin: int, count: int, size: int) -> int:
    """Checks every chunk of an extent. Only the first may have records, and those expected."""
    while True:
        if end - at < CHUNK_HEADER:
            return MALFORMED
        if not _is_header(data, at, CHUNK_HEADER):
            return BAD_HASH
        data_size, kind = load64(data, at + 8), load8(data, at + 24)
        if not 0 <= data_size <= end - at - CHUNK_HEADER:
            return MALFORMED
        if load64(data, at + 16) != hash_of(data, at + CHUNK_HEADER, data_size):
            return BAD_HASH
        if count and kind == _TRANSPOSED:
            return IS_TRANSPOSED
        if shift_right(load64(data, at + 24), 8) != count:
            return MALFORMED
        if count and (kind != _SIMPLE or load64(data, at + 32) != size or not data_size):
            return MALFORMED
        at += chunk_length(begin, data_size, count)
        if at == end:
            return SOUND
        count = 0


@outlined
def _stream(data: Bytes, at: int, end: int, codec: int) -> tuple[int, int]:
    """Where the compressed bytes start, and what they decode to, or -1 if they cannot."""
    if codec == NONE:
        return at, end - at
    size, at = read_varint(data, at, end)
    if codec == SNAPPY and read_varint(data, at, end)[0] != size:  # Its own stream says it again.
        return at, -1
    most = 22 if codec == SNAPPY else 1 << 15 if codec == ZSTD else 1 << 21  # For each byte.
    return at, size if at <= end and size // most <= end - at else -1


@inlined
def measure(layout: Ints, chunk: int) -> tuple[int, int, int]:
    """A chunk's extent, count and decoded size."""
    return (
        layout[BEGIN, chunk + 1] - layout[BEGIN, chunk],
        layout[NUMBER, chunk + 1] - layout[NUMBER, chunk],
        layout[DECODED, chunk + 1] - layout[DECODED, chunk],
    )


@outlined
def open_chunk(data: Bytes, at: int, layout: Ints, chunk: int) -> tuple[int, ...]:
    """Verifies the extent at `at`, and closes it up over its block headers.

    Gives a status, the codec, where the sizes start and end, what they decode to, and where the
    values start and end. A chunk of one record needs no sizes, so gives none.
    """
    begin = layout[BEGIN, chunk]
    extent, count, size = measure(layout, chunk)
    if 0 < begin % BLOCK <= BLOCK_HEADER:
        return MALFORMED, NONE, 0, 0, 0, 0, 0
    extent_end = _drop_block_headers(data, at, begin, begin + extent)
    status = BAD_HASH if extent_end < 0 else _verify(data, at, extent_end, begin, count, size)
    if status or not count:
        return status if status or not size else MALFORMED, NONE, 0, 0, 0, 0, 0
    codec, end = load8(data, at + CHUNK_HEADER), at + CHUNK_HEADER + load64(data, at + 8)
    length, sizes = read_varint(data, at + CHUNK_HEADER + 1, end)
    if codec not in (NONE, BROTLI, SNAPPY, ZSTD) or not 0 <= length <= end - sizes:
        return MALFORMED, NONE, 0, 0, 0, 0, 0
    sizes_end = sizes + length
    values, decoded = _stream(data, sizes_end, end, codec)
    status = SOUND if decoded == size >= 0 else MALFORMED
    if count == 1:
        return status, codec, 0, 0, 0, values, end
    sizes, decoded = _stream(data, sizes, sizes_end, codec)
    status = status if count <= decoded <= 10 * count else MALFORMED
    return status, codec, sizes, sizes_end, decoded, values, end


@compiled(OUT_BYTES, TABLE, INTS, TABLE, TABLE)
def unpack(data: Bytes, layout: Ints, chunks: Ints, sizes: Ints, values: Ints) -> tuple[int, ...]:
    """Verifies the extents of `chunks`, which `data` holds end to end, and lists their streams.

    Each gets a row: its codec, start, end and decoded size. The result is a status, the
    number of records, and the rows and decoded bytes of the sizes, then of the values.
    """
    at = records = size_rows = size_bytes = value_rows = value_bytes = 0
    for chunk in chunks:
        extent, count, size = measure(layout, chunk)
        status, codec, first, last, decoded, start, end = open_chunk(data, at, layout, chunk)
        if status:
            return status, 0, 0, 0, 0, 0
        for i, value in enumerate((codec, first, last, decoded)):
            sizes[size_rows, i] = value
        for i, value in enumerate((codec, start, end, size)):
            values[value_rows, i] = value
        size_rows, size_bytes = size_rows + (count > 1), size_bytes + decoded
        value_rows, value_bytes = value_rows + (count > 0), value_bytes + size
        at, records = at + extent, records + count
    return SOUND, records, size_rows, size_bytes, value_rows, value_bytes


@compiled(BYTES, TABLE, INTS, TABLE, nogil=False)
def place_records(sizes: Bytes, layout: Ints, chunks: Ints, out: Ints) -> bool:
    """Fills `out` with each record's offset, length and following position, if sizes add up."""
    at = record = offset = 0
    for k in chunks:
        _, count, left = measure(layout, k)
        for i in range(count):
            length = left
            if count > 1:
                length, at = read_varint(sizes, at, len(sizes))
                if at > len(sizes) or not 0 <= length <= left:
                    return False
            out[0, record], out[1, record] = offset, length
            out[2, record] = layout[BEGIN, k] + i + 1
            record, offset, left = record + 1, offset + length, left - length
        if left:
            return False
    return at == len(sizes)
