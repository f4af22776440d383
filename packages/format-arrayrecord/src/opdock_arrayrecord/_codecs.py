"""Decompresses streams. Each must give its own size, and output never grows past that."""

import threading
from contextlib import suppress
from typing import Any

import cramjam
import numpy as np
import zstandard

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
    store8,
    store32,
)

_CRAMJAM: Any = cramjam  # Its stubs do not take arrays.
_SMALL_FRAME = 1 << 14
_UNSTATED = _APART = -1
_ZSTD_MAGIC, _RUN_BLOCK = 0xFD2FB528, 1
_HAS_DICTIONARY, _HAS_CHECKSUM, _HAS_NO_WINDOW, _HAS_SIZE_IN_4_BYTES = 0x03, 0x04, 0x20, 0x80


class _Own(threading.local):
    """A new decompressor takes longer to make than a small record takes to decompress."""

    def __init__(self) -> None:
        self.zstd: Any = zstandard.ZstdDecompressor(max_window_size=1 << zstandard.WINDOWLOG_MAX)


_own = _Own()


def inflate(codec: int, stream: memoryview, size: int) -> Any:
    """A buffer of `size` bytes, or None if the stream is corrupt. It may be `stream` itself."""
    try:
        if codec == NONE:
            inflated: Any = stream
        elif codec == ZSTD:
            if zstandard.frame_content_size(stream) not in (size, _UNSTATED):
                return None
            inflated = _own.zstd.decompress(stream, size or 1, False, False)  # Only one frame.
        elif codec == SNAPPY:
            inflated = _CRAMJAM.snappy.decompress_raw(stream)  # It starts with `size`.
        else:
            inflated = np.empty(size + 1, np.uint8)  # A stream that is too long fills it.
            inflated = inflated[: _CRAMJAM.brotli.decompress_into(stream, inflated)]
    except (cramjam.DecompressionError, zstandard.ZstdError):
        return None
    return inflated if len(inflated) == size else None


def inflate_all(data: Bytes, streams: Ints, size: int, spare: Bytes) -> Bytes | None:
    """The `size` bytes of all. A row of `streams` is a codec, a start, an end and a size.

    Several are joined in `spare`, which is as long as `data` and may be `data`.
    """
    codec, length = _join(data, streams, spare) if len(streams) > 1 else (_APART, 0)
    if codec == NONE:
        return spare[:length]
    if codec == ZSTD:
        out = np.empty(size + 1, np.uint8)
        with suppress(cramjam.DecompressionError, zstandard.ZstdError):
            return out[:size] if _frames(spare[:length], len(streams), out) == size else None
        return None
    view = data.data
    parts = [inflate(codec, view[start:end], own) for codec, start, end, own in streams.tolist()]
    if any(part is None for part in parts):
        return None
    return np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), np.uint8)


def _frames(frames: Bytes, count: int, out: Bytes) -> int:
    # zstandard copies less, but takes the GIL back after each frame.
    if count > 8 and len(out) < count * _SMALL_FRAME:
        return int(_CRAMJAM.zstd.decompress_into(frames, out))
    reader = _own.zstd.stream_reader(frames, len(frames) + 1, read_across_frames=True)
    return int(reader.readinto(out))


@inlined
def _number(data: Bytes, at: int, size: int, end: int) -> int:
    value = 0
    for i in range(min(size, end - at)):
        value |= load8(data, at + i) << 8 * i
    return value


@inlined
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


@compiled(BYTES, TABLE, OUT_BYTES)
def _join(data: Bytes, streams: Ints, out: Bytes) -> tuple[int, int]:
    """Their codec and joined length, or `_APART` if one could make up for another.

    Each zstd frame is made to state its size, which zstd then holds it to. The header of its chunk
    gives the room.
    """
    codec, to = streams[0, 0], 0
    for i in range(len(streams)):
        start, end, size = streams[i, 1], streams[i, 2], streams[i, 3]
        is_whole = codec == NONE or (codec == ZSTD and _first_block(data, start, end, size) >= 0)
        if streams[i, 0] != codec or not is_whole:
            return _APART, 0
    for i in range(len(streams)):
        start, end, size = streams[i, 1], streams[i, 2], streams[i, 3]
        if codec == ZSTD:
            flags, first = load8(data, start + 4), _first_block(data, start, end, size)
            move_bytes(out, to, data, start, 6)
            store8(out, to + 4, flags & 0x3F | _HAS_SIZE_IN_4_BYTES)
            to += 5 if flags & _HAS_NO_WINDOW else 6
            store32(out, to, size)
            start, to = first, to + 4
        move_bytes(out, to, data, start, end - start)
        to += end - start
    return codec, to
