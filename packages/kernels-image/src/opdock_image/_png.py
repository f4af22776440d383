"""PNG: its chunks, and its samples as the pixels that TensorFlow has libpng make of them."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from deflate import DeflateError, crc32, zlib_decompress

from opdock.errors import DataLossError
from opdock_image._header import Header, Pixels, damaged, store
from opdock_image._png_filters import unfilter
from opdock_image._png_grey import Greying

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHUNK_START = struct.Struct(">I4s").unpack_from
_DESCRIBING = (b"IHDR", b"PLTE", b"tRNS", b"gAMA", b"sRGB", b"sBIT")
_AFTER_IDAT = crc32(b"IDAT")
_PALETTE = 3
# Colour type: the samples in a pixel, and their possible bits.
_COLOUR_TYPES = {
    0: (1, (1, 2, 4, 8, 16)),
    2: (3, (8, 16)),
    _PALETTE: (1, (1, 2, 4, 8)),
    4: (2, (8, 16)),
    6: (4, (8, 16)),
}
# The first row and column of each pass of an interlaced image, and its steps down and across.
_PASSES = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]
_SRGB_GAMMA = 0.45455


@dataclass(frozen=True)
class Png(Header):
    kind = "PNG"
    samples: int
    bits: int
    is_interlaced: bool
    palette: bytes
    transparency: bytes
    greying: Greying

    def decode(self, payloads: Sequence[bytes], out: Pixels) -> None:
        is_plain = self.bits == 8 and not self.palette and not self.is_interlaced
        if is_plain and out.dtype == np.uint8 and out.shape[-1] == self.samples:
            size = self.height * (self._row_size(self.width) + 1)
            self._unfilter(_inflate(payloads, size), out, self.height, self.width)
            return
        wants_alpha = out.shape[-1] % 2 == 0
        pixels = self._expand(self._read_samples(payloads), wants_alpha)
        if out.shape[-1] <= 2 < pixels.shape[-1]:
            grey = self.greying.apply(pixels[..., :3], is_for_8_bits=out.dtype == np.uint8)
            pixels = np.concatenate([grey.astype(pixels.dtype)[..., None], pixels[..., 3:]], -1)
        if self.bits == 16 and out.dtype == np.uint8:
            pixels = (pixels >> 8).astype(np.uint8)
        elif self.bits < 16 and out.dtype != np.uint8:
            pixels = np.multiply(pixels, 257, dtype=np.uint16)
        store(pixels, out)

    def _row_size(self, width: int) -> int:
        return (width * self.samples * self.bits + 7) // 8

    def _unfilter(self, raw: Pixels, out: Pixels, height: int, width: int) -> None:
        if not unfilter(
            raw.ravel(), out.reshape(-1), height, self._row_size(width), self._row_size(1)
        ):
            raise damaged("PNG", "a row has an unknown filter")

    def _read_samples(self, payloads: Sequence[bytes]) -> Pixels:
        shape = (len(payloads), self.height, self.width, self.samples)
        samples = np.empty(shape, np.uint16 if self.bits == 16 else np.uint8)
        steps = _PASSES if self.is_interlaced else [(0, 0, 1, 1)]
        parts = [samples[:, y::down, x::across] for y, x, down, across in steps]
        parts = [part for part in parts if part.size]
        sizes = [part.shape[1] * (self._row_size(part.shape[2]) + 1) for part in parts]
        raws = np.split(_inflate(payloads, sum(sizes)), np.cumsum(sizes[:-1], dtype=int), axis=1)
        for part, raw in zip(parts, raws, strict=True):
            count, height, width, _ = part.shape
            rows: Pixels = np.empty((count, height, self._row_size(width)), np.uint8)
            self._unfilter(raw, rows, height, width)
            if self.bits == 16:
                rows = rows.view(">u2")
            elif self.bits < 8:
                shifts = np.arange(8 - self.bits, -1, -self.bits).astype(np.uint8)
                rows = rows[..., None] >> shifts & (1 << self.bits) - 1
                rows = rows.reshape(count, height, -1)[..., :width]
            part[...] = rows.reshape(part.shape)
        return samples

    def _expand(self, samples: Pixels, wants_alpha: bool) -> Pixels:
        """Colours of 8 or 16 bits, and then alpha if the file has it or the caller wants it."""
        largest = (1 << self.bits) - 1
        # TensorFlow's alpha, where a file has none, is the largest sample: not 255 below 8 bits.
        opaque = max(largest, 255) if self.transparency else largest
        if self.palette:
            table = np.full((256, 4), (0, 0, 0, opaque), np.uint8)
            entries = np.frombuffer(self.palette, np.uint8).reshape(-1, 3)
            table[: len(entries), :3] = entries
            table[: len(self.transparency), 3] = np.frombuffer(self.transparency, np.uint8)
            return table[:, : 3 + wants_alpha].take(samples[..., 0], axis=0)
        colours = samples * np.uint8(255 // largest) if self.bits < 8 else samples
        if not wants_alpha or self.samples % 2 == 0:
            return colours
        alpha = np.full((*samples.shape[:-1], 1), opaque, samples.dtype)
        if self.transparency:
            alpha[(samples == np.frombuffer(self.transparency, ">u2") & largest).all(-1)] = 0
        return np.concatenate([colours, alpha], -1)


def read(data: bytes) -> tuple[Png, bytes]:
    """The header, and the compressed rows."""
    describing: list[bytes] = []
    rows: list[bytes] = []
    at, last = len(SIGNATURE), len(data) - 12
    while at <= last:
        size, name = _CHUNK_START(data, at)
        start, at = at + 8, at + 12 + size
        if name == b"IDAT":
            rows.append(part := data[start : at - 4])
            if crc32(part, _AFTER_IDAT).to_bytes(4, "big") != data[at - 4 : at]:
                raise _unsound(name)
        elif name == b"IEND":
            return _header(*describing), b"".join(rows)
        elif name in _DESCRIBING and not rows:
            if size > 3 * 256:
                raise damaged("PNG", f"its {name.decode()} chunk has {size:,} bytes")
            describing.append(data[start - 4 : at])
        elif not name[0] & 0x20 or len(describing) > 2 * len(_DESCRIBING):
            raise damaged("PNG", f"it has an unknown or misplaced chunk, {name!r}")
    raise damaged("PNG", f"it ends after {len(data):,} bytes, with no IEND chunk")


def _unsound(name: bytes) -> DataLossError:
    return damaged("PNG", f"its {name.decode()} chunk is short or fails its checksum")


@functools.lru_cache(256)
def _header(*describing: bytes) -> Png:
    chunks: dict[bytes, bytes] = {}
    for chunk in describing:
        if crc32(chunk[:-4]).to_bytes(4, "big") != chunk[-4:]:
            raise _unsound(chunk[:4])
        if b"PLTE" not in chunks or chunk[:4] == b"tRNS":  # libpng passes over others so late.
            chunks.setdefault(chunk[:4], chunk[4:-4])
    if len(chunks.get(b"IHDR", b"")) != 13:
        raise damaged("PNG", "it has no IHDR chunk of 13 bytes")
    width, height, bits, colour_type, methods, interlace = struct.unpack(">IIBBHB", chunks[b"IHDR"])
    samples, possible_bits = _COLOUR_TYPES.get(colour_type, (0, ()))
    if bits not in possible_bits or methods or interlace > 1:
        raise damaged("PNG", f"no PNG has its header, {chunks[b'IHDR'].hex()}")
    channels, palette, transparency = samples, b"", chunks.get(b"tRNS", b"")
    # As in libpng, transparency that does not fit the image is passed over.
    if colour_type == _PALETTE:
        palette = chunks.get(b"PLTE", b"")[: 3 << bits]
        if not palette or len(palette) % 3:
            raise damaged("PNG", f"its palette has {len(palette)} bytes")
        if len(transparency) > len(palette) // 3:
            transparency = b""
        channels = 4 if transparency else 3
    elif len(transparency) != 2 * samples:
        transparency = b""
    stated = int.from_bytes(chunks.get(b"gAMA", b"")[:4], "big") / 100_000
    gamma = _SRGB_GAMMA if b"sRGB" in chunks else stated or 1
    greying = Greying(gamma, max(chunks.get(b"sBIT", b"")[:3], default=0))
    layout = samples, bits, bool(interlace)
    return Png(height, width, channels, *layout, palette, transparency, greying)


def _inflate(payloads: Sequence[bytes], size: int) -> Pixels:
    """A row of `size` bytes for each."""
    problem = f"its rows do not inflate to the {size:,} bytes that its header implies"
    try:  # With no Python between the calls, other threads seldom find the GIL taken.
        raws = b"".join(map(zlib_decompress, payloads, repeat(size)))
    except DeflateError:
        raise damaged("PNG", problem) from None
    if len(raws) != size * len(payloads):  # None is longer.
        raise damaged("PNG", problem)
    return np.frombuffer(raws, np.uint8).reshape(len(payloads), size)
