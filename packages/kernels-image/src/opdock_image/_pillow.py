"""GIF, BMP and WebP, through Pillow.

Each file's end is checked here, since a program may have told Pillow to accept cut files.
"""

import io
import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import BmpImagePlugin, Image, WebPImagePlugin

from opdock.errors import OpError
from opdock_image._header import Header, Pixels, check_size, damaged, store

_BGR_MASKS = struct.pack("<3I", 0xFF0000, 0xFF00, 0xFF)


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except OpError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, LookupError, struct.error) as error:
        raise damaged(kind, error) from None


@dataclass(frozen=True)
class _Frames(Header):
    def decode(self, payloads: Sequence[bytes], out: Pixels) -> None:
        for data, image in zip(payloads, out, strict=True):
            targets = image if image.ndim == 4 else image[None]
            with _reading(self.kind):
                for target, frame in zip(targets, self._frames(data), strict=False):
                    store(frame, target)

    @abstractmethod
    def _frames(self, data: bytes) -> Iterator[Pixels]: ...


class Gif(_Frames):
    kind = "GIF"

    def _frames(self, data: bytes) -> Iterator[Pixels]:
        """As in TensorFlow, each frame is drawn over the last, and the first over black."""
        canvas = np.zeros((self.height, self.width, 3), np.uint8)
        for patch in _patches(data):
            size, how = (patch.width, patch.height), (patch.codes[0], patch.is_interlaced, -1)
            indices = np.asarray(Image.frombytes("P", size, patch.codes[1:], "gif", *how))
            colours = np.frombuffer(patch.palette, np.uint8).reshape(-1, 3)
            is_drawn = indices != patch.transparent
            area = canvas[patch.top :, patch.left :][: patch.height, : patch.width]
            area[is_drawn] = colours[indices[is_drawn]]
            yield canvas


class _Patch(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent: int
    codes: bytes


def _patches(data: bytes) -> Iterator[_Patch]:
    def palette_at(start: int, flags: int) -> bytes:
        return data[start : start + (6 << (flags & 7))] if flags & 0x80 else b""

    def after_blocks(start: int) -> int:
        while data[start]:
            start += 1 + data[start]
        return start + 1

    shared = palette_at(13, data[10])
    at, transparent = 13 + len(shared), -1
    while (introducer := data[at : at + 1]) != b";":
        if introducer == b"!":
            if data[at + 1] == 0xF9:
                transparent = data[at + 6] if data[at + 3] & 1 else -1
            at = after_blocks(at + 2)
        elif introducer == b",":
            left, top, width, height, flags = struct.unpack_from("<4HB", data, at + 1)
            own = palette_at(at + 10, flags)
            start = at + 10 + len(own)
            at = after_blocks(start + 1)
            rest = bool(flags & 0x40), own or shared, transparent, data[start:at]
            yield _Patch(left, top, width, height, *rest)
            transparent = -1
        elif introducer == b"\0":  # Some programs end a frame's blocks twice.
            at += 1
        else:
            raise damaged("GIF", f"no block starts at byte {at:,}")


def read_gif(data: bytes) -> tuple[Header, bytes]:
    with _reading("GIF"):
        ends = [(p.top + p.height, p.left + p.width) for p in _patches(data)]
    if not ends:
        raise damaged("GIF", "it has no frame")
    # TensorFlow goes by the frames, and not by the size of the screen that the file states.
    height, width = map(max, zip(*ends, strict=True))
    return Gif(height, width, 3, frames=len(ends)), data


class Bmp(_Frames):
    kind = "BMP"

    def _frames(self, data: bytes) -> Iterator[Pixels]:
        file = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
        codec, _, start, how = file.tile[0]
        if codec == "raw" and isinstance(how, tuple):
            _, row_size, direction = how
            if start + row_size * self.height > len(data):
                raise damaged("BMP", f"its rows do not fit in its {len(data):,} bytes")
            if _is_bgra(
                data
            ):  # Pillow would drop the fourth byte, which TensorFlow takes for alpha.
                rows = data[start:]
                yield np.asarray(
                    Image.frombytes("RGBA", file.size, rows, "raw", "BGRA", 0, direction)
                )
                return
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[self.channels]
        yield np.atleast_3d(np.asarray(file.convert(mode)))


def _is_bgra(data: bytes) -> bool:
    header_size, bits, compression = struct.unpack_from("<I10xHI", data.ljust(34), 14)
    return bool(header_size >= 40 and bits == 32 and (not compression or data[54:66] == _BGR_MASKS))


def read_bmp(data: bytes) -> tuple[Header, bytes]:
    with _reading("BMP"):
        file = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    channels = 4 if _is_bgra(data) else {"1": 1, "L": 1, "RGBA": 4}.get(file.mode, 3)
    return Bmp(file.height, file.width, channels), data


class WebP(_Frames):
    kind = "WebP"

    def _frames(self, data: bytes) -> Iterator[Pixels]:
        file = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
        for index in range(self.frames):
            file.seek(index)
            yield np.asarray(file)


def read_webp(data: bytes) -> tuple[Header, bytes]:
    if len(data) < 8 + int.from_bytes(data[4:8], "little"):
        raise damaged("WebP", f"it ends after {len(data):,} bytes")
    check_size(*_webp_size(data))  # Opening it allocates the canvas.
    with _reading("WebP"):
        file = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
    is_animated = data[12:16] == b"VP8X" and data[20] & 2
    channels = 4 if is_animated else len(file.mode)
    return WebP(file.height, file.width, channels, frames=file.n_frames), data


def _webp_size(data: bytes) -> tuple[int, int]:
    fields = int.from_bytes(data[20:30], "little")
    if data[12:16] == b"VP8X":
        return (fields >> 56) + 1, (fields >> 32 & 0xFFFFFF) + 1
    if data[12:16] == b"VP8L":
        return (fields >> 22 & 0x3FFF) + 1, (fields >> 8 & 0x3FFF) + 1
    return fields >> 64 & 0x3FFF, fields >> 48 & 0x3FFF
