"""`decode_image`: images at their own size."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdock.errors import InvalidArgumentError
from opdock_image._batches import Batch
from opdock_image._header import Pixels
from opdock_io.compiling import recycled


def decode_image(
    data: Any,
    channels: int | None = 3,
    dtype: DTypeLike = np.uint8,
    *,
    expand_animations: bool = False,
    threads: int | None = None,
) -> Pixels:
    """`bytes` as [height, width, channels], or an array of them as [..., height, width, channels].

    `channels` of 0 or None are the file's own. `dtype` is uint8, uint16, or float32 from 0 to 1.
    A GIF or WebP gives its first frame, or with `expand_animations` an axis of them all.
    """
    if channels not in (None, 0, 1, 2, 3, 4):
        raise InvalidArgumentError(f"channels must be 0 to 4, not {channels!r}.")
    if np.dtype(dtype) not in (np.uint8, np.uint16, np.float32):
        raise InvalidArgumentError(
            f"dtype must be uint8, uint16 or float32, not {np.dtype(dtype)}."
        )
    batch = Batch(data)
    shapes: dict[tuple[int, ...], int] = {}  # With the first image of each.
    for start, _ in batch.runs:
        header = batch.headers[start]
        frames = [header.frames] if expand_animations and header.frames else []
        shapes.setdefault(
            (*frames, header.height, header.width, channels or header.channels), start
        )
    shape = _common_shape(batch, shapes) if shapes else (0, 0, channels or 0)
    out = recycled((len(batch.headers), *shape), dtype)

    def fill(start: int, stop: int) -> None:
        batch.headers[start].decode(batch.payloads[start:stop], out[start:stop])

    batch.run(fill, threads)
    return out.reshape(batch.shape + shape)


def _common_shape(batch: Batch, shapes: dict[tuple[int, ...], int]) -> tuple[int, ...]:
    first = next(iter(shapes))
    for shape, index in shapes.items():
        if shape != first:
            raise InvalidArgumentError(
                f"A batch has one shape, but {batch.name_of(0)} is {first} "
                f"and {batch.name_of(index)} is {shape}.",
                remedy="Pass channels=."
                if shape[:-1] == first[:-1]
                else "Use decode_and_resize, or decode each image before you batch.",
            )
    return first
