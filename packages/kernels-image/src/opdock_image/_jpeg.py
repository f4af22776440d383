"""JPEG, through libjpeg-turbo."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from opdock.errors import DataLossError, UnimplementedError
from opdock_image._header import Header, Pixels, damaged, store

_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # Those that a length follows.
_SEQUENTIAL, _START_OF_SCAN = (b"\xff\xc0", b"\xff\xc1"), b"\xff\xda"
_FRAMES = (*_SEQUENTIAL, b"\xff\xc2")
_JFIF, _PROFILE, _ADOBE, _END = b"\xff\xe0", b"\xff\xe2", b"\xff\xee", b"\xff\xd9"


@dataclass(frozen=True)
class Jpeg(Header):
    kind = "JPEG"
    is_cmyk: bool

    def decode(self, payloads: Sequence[bytes], out: Pixels) -> None:
        channels = out.shape[-1]
        is_direct = out.dtype == np.uint8 and channels != 2 and not self.is_cmyk
        for data, image in zip(payloads, out, strict=True):
            if is_direct:
                _decompress(data, _COLOUR_SPACES[channels], buffer=image)
            else:
                store(self.pixels(data, channels), image)

    def pixels(self, data: bytes, channels: int, ratio: int = 1, **options: bool) -> Pixels:
        """The image at 1 / `ratio` of its size, rounded up. `ratio` is 1, 2, 4 or 8."""
        size = {"min_height": -(-self.height // ratio), "min_width": -(-self.width // ratio)}
        space = "CMYK" if self.is_cmyk else _COLOUR_SPACES.get(channels, "GRAY")
        pixels = _decompress(data, space, **options, **(size if ratio > 1 else {}))
        if self.is_cmyk:
            is_inverted = any(map(_is_adobe, _segments(data)))
            light = (pixels if is_inverted else ~pixels).astype(np.uint16)
            pixels = (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
        if pixels.shape[-1] != channels:
            store(pixels, pixels := np.empty((*pixels.shape[:2], channels), np.uint8))
        return pixels


def read(data: bytes) -> tuple[Jpeg, bytes]:
    try:
        height, width, space, _ = _strictly(simplejpeg.decode_jpeg_header, data)
    except DataLossError:
        # simplejpeg decodes 4:4:1, which is 4:1:1 on its side, but has no name to give it.
        sampling = (frame := _frame(data))[11::3]
        if sampling == b"\x14\x11\x11":
            height, width = struct.unpack_from(">HH", frame, 5)
            return Jpeg(height, width, 3, False), data
        if _is_unusual(sampling):
            raise UnimplementedError(
                f"The JPEG's components have the sampling factors {sampling.hex(' ')}, "
                "which TurboJPEG does not decode.",
                remedy="Save it again with a usual subsampling, such as 4:2:0.",
            ) from None
        raise
    return Jpeg(height, width, 1 if space == "Gray" else 3, space in ("CMYK", "YCCK")), data


def _is_unusual(sampling: bytes) -> bool:
    """Each byte is a component's factor across, then down. Valid ones are from 1 to 4."""
    is_valid = len(sampling) in (3, 4) and set(sampling.hex()) <= set("1234")
    usual = {bytes([luma, 0x11, 0x11, luma][: len(sampling)]) for luma in b"\x11\x12\x21\x22\x41"}
    return is_valid and sampling not in usual


def _decompress(data: bytes, space: str, **options: object) -> Pixels:
    """The fast transform is TensorFlow's default."""
    pixels: Pixels = _strictly(
        simplejpeg.decode_jpeg, data, colorspace=space, **{"fastdct": True, **options}
    )
    return pixels


def _strictly(function: Callable[..., Any], data: bytes, **options: object) -> Any:
    """Every warning of the library is an error, unless the file is whole but for its quirks."""
    try:
        return function(data, **options)
    except (ValueError, KeyError) as error:
        with suppress(ValueError, KeyError):
            if (tidy := _without_quirks(data)) != data:
                return function(tidy, **options)
        raise damaged("JPEG", error) from None


def _without_quirks(data: bytes) -> bytes:
    """Undoes what some cameras and programs write, which harms no pixel.

    That is odd metadata, bytes between segments, a sequential scan that states less than all
    coefficients, and zeros before the end. The last two zeros may be data, and the library passes
    over so few.
    """
    components = len(_frame(data)[11::3])
    segments = [data[:2], *(_as_assumed(segment, components) for segment in _segments(data))]
    if segments[-1].startswith(_START_OF_SCAN):
        scan = segments.pop()
        start = 2 + int.from_bytes(scan[2:4], "big")
        if 8 <= start <= len(scan) and any(s.startswith(_SEQUENTIAL) for s in segments):
            scan = scan[: start - 3] + b"\0\x3f\0" + scan[start:]
        coded, end, _ = scan.partition(_END)
        segments += [coded[: len(coded.rstrip(b"\0")) + 2], end]
    return b"".join(segments)


def _as_assumed(segment: bytes, components: int) -> bytes:
    """Metadata that the library would warn of, as it would take it."""
    if segment.startswith(_JFIF) and segment[4:9] == b"JFIF\0":
        return segment[:9] + b"\1" + segment[10:]  # The major version.
    if _is_adobe(segment) and any(segment[15:16]):  # Its colours are YCbCr, or YCCK.
        return segment[:15] + (b"\2" if components == 4 else b"\1") + segment[16:]
    return b"" if segment.startswith(_PROFILE) else segment


def _is_adobe(segment: bytes) -> bool:
    return segment.startswith(_ADOBE) and segment[4:9] == b"Adobe"


def _frame(data: bytes) -> bytes:
    return next((segment for segment in _segments(data) if segment.startswith(_FRAMES)), b"")


def _segments(data: bytes) -> Iterator[bytes]:
    """Each segment of the header, and then all the rest."""
    at = 2
    while marker := _MARKER.search(data, at):
        start = marker.start()
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        if marker[0] == _START_OF_SCAN:
            yield data[start:]
            return
        yield data[start:at]
