"""Makes one stream of many, so that one call decompresses them and none runs on into the next."""

from opdock_arrayrecord._framing import NONE, SNAPPY, ZSTD, move_bytes
from opdock_io.compiling import (
    BYTES,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    compiled,
    inlined,
    load8,
    outlined,
    read_varint,
    store8,
    store32,
)

#: The codec of streams that cannot be joined.
APART = -1
_ZSTD_MAGIC, _RUN_BLOCK = 0xFD2FB528, 1
_HAS_DICTIONARY, _HAS_CHECKSUM, _HAS_NO_WINDOW, _HAS_SIZE_IN_4_BYTES = 0x03, 0x04, 0x20, 0x80
_LARGEST_WALKED = 1 << 10  # A call for each Snappy stream is quicker than to walk a larger one.
_LONGEST_LENGTH = 5


@inlined
def _number(data: Bytes, at: int, size: int, end: int) -> int:
    value = 0
    for i in range(min(size, end - at)):
        value |= load8(data, at + i) << 8 * i
    return value


@outlined
def _first_block(data: Bytes, at: int, end: int, size: int) -> int:
    """That of a zstd frame (RFC 8878) which ends at `end` and states no other size, or else -1."""
    flags = _number(data, at + 4, 1, end)
    if _number(data, at, 4, end) != _ZSTD_MAGIC or flags & _HAS_DICTIONARY:
        return -1
    has_window = not flags & _HAS_NO_WINDOW
    at, width = at + 5 + has_window, 1 << (flags >> 6) if flags >> 6 else 1 - has_window
    if width and _number(data, at, width, end) + 256 * (width == 2) != size:
        return -1
    first = at = at + width
    while at + 3 <= end:
        block = _number(data, at, 3, end)
        at += 3 + (1 if block >> 1 & 3 == _RUN_BLOCK else block >> 3)
        if block & 1:
            return first if at + (4 if flags & _HAS_CHECKSUM else 0) == end else -1
    return -1


@outlined
def _is_whole_snappy(data: Bytes, at: int, end: int, size: int) -> bool:
    """Whether its elements end at `end`, give `size` bytes, and copy only from those."""
    at, filled = read_varint(data, at, end)[1], 0
    while at < end:
        tag = load8(data, at)
        kind, length = tag & 3, tag >> 2
        width = 1 << kind - 1 if kind else max(0, length - 59)
        value, at = _number(data, at + 1, width, end), at + 1 + width
        if not kind:  # A literal.
            length = value if width else length
            at += length + 1
        elif kind == 1:
            length, value = (length & 7) + 3, value | tag >> 5 << 8
        if kind and value > filled:
            return False
        filled += length + 1
    return at == end and filled == size


@inlined
def _may_join(data: Bytes, codec: int, start: int, end: int, size: int) -> bool:
    if codec == SNAPPY:
        return size <= _LARGEST_WALKED and _is_whole_snappy(data, start, end, size)
    return codec == NONE or (codec == ZSTD and _first_block(data, start, end, size) >= 0)


@compiled(BYTES, TABLE, OUT_BYTES)
def join(data: Bytes, streams: Ints, out: Bytes) -> tuple[int, int]:
    """Their codec and joined length. `out` may be `data`, where chunks' headers give the room."""
    codec, total = streams[0, 0], 0
    for i in range(len(streams)):
        start, end, size = streams[i, 1], streams[i, 2], streams[i, 3]
        if streams[i, 0] != codec or not _may_join(data, codec, start, end, size):
            return APART, 0
        total += size
    to = _LONGEST_LENGTH if codec == SNAPPY else 0
    for i in range(to):  # One varint of the total takes the place of each stream's own.
        store8(out, i, total >> 7 * i & 0x7F | (0x80 if i < to - 1 else 0))
    for i in range(len(streams)):
        start, end, size = streams[i, 1], streams[i, 2], streams[i, 3]
        if codec == SNAPPY:
            start = read_varint(data, start, end)[1]
        elif codec == ZSTD:  # Each frame is made to state its size, which zstd then holds it to.
            flags, first = load8(data, start + 4), _first_block(data, start, end, size)
            move_bytes(out, to, data, start, 6)
            store8(out, to + 4, flags & 0x3F | _HAS_SIZE_IN_4_BYTES)
            to += 5 if flags & _HAS_NO_WINDOW else 6
            store32(out, to, size)
            start, to = first, to + 4
        move_bytes(out, to, data, start, end - start)
        to += end - start
    return codec, to
