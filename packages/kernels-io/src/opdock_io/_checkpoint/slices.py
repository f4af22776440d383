"""Partitioned tensors: the keys of their parts, and how the parts fit together."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdock.errors import DataLossError, InvalidArgumentError
from opdock_protos.checkpoint import TensorSliceProto

Extents = tuple[tuple[int, int], ...]  # A start and a length for each axis.
Box = tuple[range, ...]  # The same, resolved against a shape.

WHOLE_AXIS = (0, -1)
_SPEC = re.compile(rb"((?:\d{1,18} )+)((?:-|\d{1,18},\d{1,18})(?::(?:-|\d{1,18},\d{1,18}))*)")
_ESCAPED = re.compile(b"[\x00\xff]")
_NAME_ESCAPES = {b"\x00": b"\x00\xff", b"\xff": b"\xff\x00"}
_NAME_END = b"\x00\x01"
_cached = functools.lru_cache(maxsize=1024)  # A model's variables are mostly cut in a few ways.


class Slice(NamedTuple):
    """A part of a tensor whose whole has `shape`."""

    shape: tuple[int, ...]
    extents: Extents

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Slice":
        return cls(shape, (WHOLE_AXIS,) * len(shape))

    @property
    @_cached
    def box(self) -> Box:
        return tuple(
            range(size) if extent == WHOLE_AXIS else range(extent[0], sum(extent))
            for size, extent in zip(self.shape, self.extents, strict=True)
        )

    @property
    @_cached
    def own_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.box))

    def fits(self) -> bool:
        return len(self.shape) == len(self.extents) and all(
            extent == WHOLE_AXIS or (min(extent) >= 0 and sum(extent) <= size)
            for size, extent in zip(self.shape, self.extents, strict=True)
        )

    def key(self, name: bytes) -> bytes:
        """The table key of this part of the tensor `name`."""
        escaped = _ESCAPED.sub(lambda found: _NAME_ESCAPES[found[0]], name)
        return b"\0" + escaped + _NAME_END + _key_of_extents(self.extents)

    def to_proto(self) -> Any:
        return TensorSliceProto(
            extent=[
                {} if extent == WHOLE_AXIS else {"start": extent[0], "length": extent[1]}
                for extent in self.extents
            ]
        )


def is_part_key(key: bytes) -> bool:
    return key.startswith(b"\0") and _NAME_END in key


@_cached
def _key_of_extents(extents: Extents) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return rank + b"".join(_ordered(number) for extent in extents for number in extent)


def _ordered(number: int) -> bytes:
    """Two's complement, with a leading bit flipped for each byte, so that it sorts as bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ flipped).to_bytes(size, "big")


def from_proto(shape: tuple[int, ...], proto: Any) -> Slice:
    extents = tuple((e.start, e.length if e.HasField("length") else -1) for e in proto.extent)
    if not (part := Slice(shape, extents)).fits():
        raise DataLossError(f"the part {extents!r:.200} is outside the shape {list(shape)}.")
    return part


def from_spec(spec: bytes) -> Slice:
    """Parses an item of `shape_and_slices`, such as "8 4 0,2:-"."""
    if found := _SPEC.fullmatch(spec.strip()):
        pairs = [axis.partition(b",") for axis in found[2].split(b":")]
        extents = [
            (int(start), int(length)) if length else WHOLE_AXIS for start, _, length in pairs
        ]
        if (part := Slice(tuple(map(int, found[1].split())), tuple(extents))).fits():
            return part
    raise InvalidArgumentError(
        f"{spec!r:.200} is not a shape and a slice within it. Give the sizes and then, for each "
        'axis, "start,length" or "-", as in "8 4 0,2:-".'
    )


@functools.lru_cache(maxsize=16)
def parts_within(wanted: Box, parts: tuple[Slice, ...], path: str) -> Sequence[Slice]:
    """The parts that have values in `wanted`, of which they must hold each exactly once."""
    shared = [(part, box) for part in parts if _volume(box := _common(part.box, wanted))]
    boxes = [box for _, box in shared]
    if overlap(boxes):
        raise DataLossError(f"its parts in {path} overlap.")
    if (held := sum(map(_volume, boxes))) != _volume(wanted):
        raise DataLossError(
            f"its parts in {path} leave a gap: they hold {held:,} of {_volume(wanted):,} values."
        )
    return [part for part, _ in shared]


def overlap(boxes: Sequence[Box]) -> bool:
    if len(boxes) < 2 or not boxes[0]:
        return len(boxes) > 1
    # Sweeping along the axis with the most cuts compares each box with few others.
    axis = max(range(len(boxes[0])), key=lambda axis: len({box[axis].start for box in boxes}))
    unfinished: list[Box] = []
    for box in sorted(boxes, key=lambda box: box[axis].start):
        unfinished = [other for other in unfinished if other[axis].stop > box[axis].start]
        if any(_volume(_common(box, other)) for other in unfinished):
            return True
        unfinished.append(box)
    return False


def place(part: Box, wanted: Box, result: np.ndarray, fill: Callable[[np.ndarray], None]) -> None:
    """Puts what `part` has of `wanted` in `result`. `fill` writes the whole part into an array."""
    in_result, in_part = _indexes(part, wanted)
    if in_part is None:
        fill(result[in_result])
    else:
        fill(whole := np.empty(tuple(map(len, part)), result.dtype))
        result[in_result] = whole[in_part]


@_cached
def _indexes(part: Box, wanted: Box) -> tuple[tuple[Any, ...], tuple[Any, ...] | None]:
    """Of what they share, in `wanted` and in `part`. The second is None if it is all of `part`."""
    shared = _common(part, wanted)
    return _index(shared, wanted), None if shared == part else _index(shared, part)


def _common(first: Box, second: Box) -> Box:
    return tuple(
        range(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(first, second, strict=True)
    )


def _volume(box: Box) -> int:
    return math.prod(map(len, box))


def _index(inner: Box, outer: Box) -> tuple[Any, ...]:
    """Selects `inner` from an array that holds `outer`. The ellipsis keeps a scalar a view."""
    pairs = zip(inner, outer, strict=True)
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in pairs), ...)
