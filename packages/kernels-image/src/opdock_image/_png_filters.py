"""Undoes PNG's row filters, each of which stores a byte's difference from a prediction.

A prediction needs the pixels to the left and above, so one row alone waits for each pixel in turn.
A *band* of rows is restored together in one vector, each row a pixel behind the row above it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from opdock_io.compiling import (
    BYTES,
    INT,
    OUT_BYTES,
    Bytes,
    compiled,
    copy_bytes,
    inlined,
    load8,
    primitive,
    store8,
)

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_BAND, _LANE = 8, 4  # The rows in a vector, and the bytes that each has there.
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_OCTETS, _LANES = ir.VectorType(_I8, _BAND * _LANE), ir.VectorType(_I32, _BAND)


def unfilter(raw: Bytes, out: Bytes, height: int, row_size: int, pixel_size: int) -> bool:
    """`raw` has the rows of `out`, each after its filter's number. False if one is unknown.

    They may be those of several images, of `height` rows each.
    """
    pitch = row_size + (_BAND - 1) * pixel_size + _LANE
    lines = np.zeros((2 * min(height, _BAND) + 1) * pitch, np.uint8)
    return _unfilter(raw, out, height, row_size, pixel_size, lines, pitch)


def _predict(b: Any, kinds: Any, left: Any, above: Any, corner: Any) -> Any:
    def everywhere(value: int) -> Any:
        return _OCTETS([value] * _OCTETS.count)

    def excess(x: Any, y: Any) -> Any:
        return b.select(b.icmp_unsigned(">", x, y), b.sub(x, y), everywhere(0))

    def is_within_half(x: Any, y: Any) -> Any:
        return b.icmp_unsigned("<=", x, excess(y, x))

    # Paeth's is the nearest of the three to left + above - corner. This form needs only 8 bits.
    is_lower = b.icmp_unsigned("<", left, above)
    low, high = b.select(is_lower, left, above), b.select(is_lower, above, left)
    to_low, to_high = excess(high, corner), excess(corner, low)
    paeth = b.select(is_within_half(to_high, to_low), high, corner)
    paeth = b.select(is_within_half(to_low, to_high), low, paeth)
    average = b.add(b.and_(left, above), b.lshr(b.xor(left, above), everywhere(1)))
    prediction = everywhere(0)
    for kind, value in (_SUB, left), (_UP, above), (_AVERAGE, average), (_PAETH, paeth):
        prediction = b.select(b.icmp_unsigned("==", kinds, everywhere(kind)), value, prediction)
    return prediction


@primitive(types.void, None, INT, INT, INT, INT)
def _sweep(context: Any, b: Any, lines: Any, pitch: Any, step: Any, rows: Any, kinds: Any) -> None:
    """Restores the first 4 bytes of each pixel. `kinds` has a byte for each row.

    `lines` has the row above the band, its `rows` as they are stored, and room for as many again.
    """

    def pointer(line: Any, at: Any) -> Any:
        return lines.pointer(b.add(b.mul(line, pitch), at), _I64(_LANE), _I32)

    def shuffled(first: Any, second: Any, order: list[int]) -> Any:
        mask = ir.VectorType(_I32, len(order))(order)
        return b.bitcast(b.shuffle_vector(first, second, mask), _OCTETS)

    kinds = b.bitcast(kinds, ir.VectorType(_I8, _BAND))
    kinds = shuffled(kinds, kinds, [i // _LANE for i in range(_OCTETS.count)])
    # Spare lanes share the last line, and are stored before its own.
    own = [b.select(b.icmp_signed("<", _I64(i), rows), _I64(i + 1), rows) for i in range(_BAND)]
    lefts, corners = (cgutils.alloca_once(b, _OCTETS, zfill=True) for _ in range(2))
    stop = b.sub(pitch, _I64(_LANE))
    with cgutils.for_range_slice(b, _I64(0), stop, step) as (at, _):
        stored, left = _LANES(None), b.load(lefts)
        for lane, line in enumerate(own):
            stored = b.insert_element(stored, b.load(pointer(line, at), align=1), _I32(lane))
        top = b.insert_element(_LANES(None), b.load(pointer(_I64(0), at), align=1), _I32(0))
        above = shuffled(b.bitcast(left, _LANES), top, [_BAND, *range(_BAND - 1)])
        pixels = b.add(b.bitcast(stored, _OCTETS), _predict(b, kinds, left, above, b.load(corners)))
        b.store(pixels, lefts)
        b.store(above, corners)
        for lane, line in reversed(list(enumerate(own))):
            pixel = b.extract_element(b.bitcast(pixels, _LANES), _I32(lane))
            b.store(pixel, pointer(b.add(line, rows), at), align=1)


@inlined
def _restore_band(
    raw: Bytes, out: Bytes, rows: int, size: int, step: int, lines: Bytes, pitch: int
) -> bool:
    """The first rows of `raw`, under the first of `lines`."""
    kinds = 0
    for row in range(rows):
        kind = load8(raw, row * (size + 1))
        if kind > _PAETH:
            return False
        kinds |= kind << 8 * row
        for i in range(row * step):  # Zeros restore to zeros, which lie left of an image.
            store8(lines, (row + 1) * pitch + i, 0)
        copy_bytes(lines, (row + 1) * pitch + row * step, raw, row * (size + 1) + 1, size)
    # What a lane spills into the next pixel is overwritten, if the later bytes go first.
    for first in range((step - 1) // _LANE * _LANE, -1, -_LANE):
        _sweep(lines[first:], pitch, step, rows, kinds)
    for row in range(rows):
        copy_bytes(out, row * size, lines, (rows + row + 1) * pitch + row * step, size)
    return True


@compiled(BYTES, OUT_BYTES, INT, INT, INT, OUT_BYTES, INT)
def _unfilter(
    raw: Bytes, out: Bytes, height: int, size: int, step: int, lines: Bytes, pitch: int
) -> bool:
    row = 0
    while row * size < len(out):
        source, target, rows = row * (size + 1), row * size, 1
        kind, has_above = load8(raw, source), row % height > 0
        if kind == _NONE or (kind == _UP and not has_above):
            copy_bytes(out, target, raw, source + 1, size)
        elif kind == _UP:
            for i in range(size):
                store8(out, target + i, load8(raw, source + 1 + i) + load8(out, target - size + i))
        else:
            for i in range(size):
                store8(lines, i, load8(out, target - size + i) if has_above else 0)
            rows = min(_BAND, height - row % height)
            if not _restore_band(raw[source:], out[target:], rows, size, step, lines, pitch):
                return False
        row += rows
    return True
