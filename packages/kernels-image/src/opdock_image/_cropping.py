"""`decode_and_resize`: images of any size, cropped and brought to one size."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_image._batches import Batch
from opdock_image._header import MAX_PIXELS, Header, Pixels
from opdock_image._jpeg import Jpeg
from opdock_image._resampling import Box, resize
from opdock_io.compiling import recycled

_ATTEMPTS = 10


def decode_and_resize(
    data: Any,
    size: Sequence[int],
    crop: Literal["center", "random"] | None = None,
    flip: bool = False,
    rng: np.random.Generator | None = None,
    *,
    channels: int = 3,
    fraction: float = 1.0,
    area: tuple[float, float] = (0.08, 1.0),
    aspect: tuple[float, float] = (3 / 4, 4 / 3),
    threads: int | None = None,
) -> Pixels:
    """`bytes`, or an array of them, as uint8 of [..., height, width, channels], for that `size`.

    A "center" crop has the shape of `size`, and `fraction` of the longest sides that fit. A
    "random" one draws its share of the image from `area`, and its width over height from `aspect`.
    `flip` mirrors each image with a chance of one half.
    """
    height, width = _checked(size)
    _require(crop in (None, "center", "random"), "crop", 'None, "center" or "random"', crop)
    _require(channels in (1, 2, 3, 4), "channels", "1 to 4", channels)
    _require(0 < fraction <= 1, "fraction", "above 0 and at most 1", fraction)
    _require(0 < area[0] <= area[1] <= 1, "area", "a range above 0 and up to 1", area)
    _require(0 < aspect[0] <= aspect[1] < math.inf, "aspect", "a range above 0", aspect)
    batch = Batch(data)
    if crop == "random" or flip:
        rng = np.random.default_rng(rng)
    boxes, flips = [], []
    for header in batch.headers:
        if crop == "random" and rng:
            boxes.append(_random_box(header, area, aspect, rng))
        elif crop == "center":
            boxes.append(_central_box(header, width / height, fraction))
        else:
            boxes.append(Box(0, 0, header.height, header.width))
        flips.append(bool(flip and rng and rng.random() < 0.5))
    out = recycled((len(boxes), height, width, channels), np.uint8)

    def fill(start: int, stop: int) -> None:
        for i in range(start, stop):
            pixels, box = _decode_for(batch.headers[i], batch.payloads[i], boxes[i], out[i])
            resize(pixels, box, flips[i], out[i])

    batch.run(fill, threads)
    return out.reshape(batch.shape + out.shape[1:])


def _require(holds: bool, name: str, wanted: str, value: object) -> None:
    if not holds:
        raise InvalidArgumentError(f"{name} must be {wanted}, not {value!r}.")


def _checked(size: Sequence[int]) -> tuple[int, int]:
    sides = np.asarray(size)
    _require(sides.shape == (2,) and sides.dtype.kind in "iu", "size", "(height, width)", size)
    height, width = sides.tolist()
    fits = min(height, width) > 0 and height * width <= MAX_PIXELS
    _require(fits, "size", f"from 1 to {MAX_PIXELS:,} pixels", size)
    return height, width


def _central_box(header: Header, aspect: float, fraction: float = 1.0) -> Box:
    height = max(1, round(fraction * min(header.height, header.width / aspect)))
    width = max(1, round(fraction * min(header.width, header.height * aspect)))
    return Box((header.height - height) // 2, (header.width - width) // 2, height, width)


def _random_box(
    header: Header, area: tuple[float, float], aspect: tuple[float, float], rng: np.random.Generator
) -> Box:
    """The crop of Inception's training, which torchvision calls RandomResizedCrop."""
    for _ in range(_ATTEMPTS):
        for_area, for_aspect, down, across = rng.random(4).tolist()
        pixels = header.height * header.width * (area[0] + for_area * (area[1] - area[0]))
        ratio = aspect[0] * (aspect[1] / aspect[0]) ** for_aspect
        height, width = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < height <= header.height and 0 < width <= header.width:
            top, left = down * (header.height - height + 1), across * (header.width - width + 1)
            return Box(int(top), int(left), height, width)
    return _central_box(header, min(max(header.width / header.height, aspect[0]), aspect[1]))


def _decode_for(header: Header, data: bytes, box: Box, out: Pixels) -> tuple[Pixels, Box]:
    """The image and the box, at the smallest scale where the box is no smaller than `out`."""
    height, width, channels = out.shape
    if isinstance(header, Jpeg):
        # libjpeg has the other eighths too, but they are slower than the whole size.
        spare = min(box.height / height, box.width / width)
        ratio = next((ratio for ratio in (8, 4, 2) if ratio <= spare), 1)
        return header.pixels(data, channels, ratio), Box(*(side / ratio for side in box))
    pixels = np.empty((1, header.height, header.width, channels), np.uint8)
    header.decode([data], pixels)
    return pixels[0], box
