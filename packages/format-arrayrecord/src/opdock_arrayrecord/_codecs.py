"""Decompresses streams. Each must give its own size, and output never grows past that."""

import threading
from contextlib import suppress
from typing import Any

import cramjam
import numpy as np
import zstandard

from opdock_arrayrecord._framing import NONE, SNAPPY, ZSTD
from opdock_arrayrecord._joining import APART, join
from opdock_io.compiling import Bytes, Ints

_CRAMJAM: Any = cramjam  # Its stubs do not take arrays.
_SMALL_FRAME = 1 << 14
_UNSTATED = -1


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
    codec, length = join(data, streams, spare) if len(streams) > 1 else (APART, 0)
    if codec == NONE:
        return spare[:length]
    if codec != APART:
        out = np.empty(size + 1, np.uint8)
        with suppress(cramjam.DecompressionError, zstandard.ZstdError):
            return out[:size] if _fill(codec, spare[:length], len(streams), out) == size else None
        return None
    view = data.data
    parts = [inflate(codec, view[start:end], own) for codec, start, end, own in streams.tolist()]
    if any(part is None for part in parts):
        return None
    return np.frombuffer(parts[0] if len(parts) == 1 else b"".join(parts), np.uint8)


def _fill(codec: int, joined: Bytes, count: int, out: Bytes) -> int:
    if codec == SNAPPY:
        return int(_CRAMJAM.snappy.decompress_raw_into(joined, out))
    # zstandard copies less, but takes the GIL back after each frame.
    if count > 8 and len(out) < count * _SMALL_FRAME:
        return int(_CRAMJAM.zstd.decompress_into(joined, out))
    reader = _own.zstd.stream_reader(joined, len(joined) + 1, read_across_frames=True)
    return int(reader.readinto(out))
