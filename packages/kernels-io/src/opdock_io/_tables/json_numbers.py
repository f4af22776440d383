"""Reads a column of JSON's numbers, or of flat lists of them, with no object for each number."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from opdock_io._native.jit import (
    BYTES,
    INT,
    INTS,
    Bytes,
    Ints,
    compiled,
    inlined,
    load8,
    load32,
    store64,
)
from opdock_io._tables.floats import snapped
from opdock_io._tables.importing import Cells

_DOUBT, _HAS_FLOATS = -1, -2
_ZERO, _MINUS, _PLUS, _POINT, _E, _COMMA, _SPACE, _OPEN, _CLOSE, _NEWLINE = b"0-+.e, []\n"
_NULL, _LOWER_CASE = int.from_bytes(b"null", "little"), 0x20
_MOST_DIGITS, _FITS_FLOAT32, _MOST_EXPONENT = 10**18, 2**24, 64
_POWERS = [Fraction(10) ** n for n in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
_HIGH, _LOW = np.array([(float(p), float(p - Fraction(float(p)))) for p in _POWERS]).T.copy()


@inlined
def _halves(number: float) -> tuple[float, float]:
    """Each has so few bits that their products are exact."""
    scaled = number * (2**27 + 1)
    high = scaled - (scaled - number)
    return high, number - high


@inlined
def _scaled(digits: int, exponent: int) -> Any:
    """The nearest float64, worked out to twice its precision. NaN if that is too close to call."""
    size, power = float(digits), _HIGH[exponent + _MOST_EXPONENT]
    (a, b), (c, d), product = _halves(size), _halves(power), size * power
    rest = a * c - product + a * d + b * c + b * d
    rest += (digits - int(size)) * power + size * _LOW[exponent + _MOST_EXPONENT]
    nearest = product + (rest + product * 2.0**-90)
    return nearest if nearest == product + (rest - product * 2.0**-90) else np.nan


@inlined
def _read_digits(text: Bytes, at: int, value: int) -> tuple[int, int]:
    """Appends them to `value`. That becomes negative if there are none, or too many."""
    start = at
    while 0 <= load8(text, at) - _ZERO <= 9:
        value = value * 10 + load8(text, at) - _ZERO if 0 <= value < _MOST_DIGITS // 10 else _DOUBT
        at += 1
    return value if at > start else _DOUBT, at


@inlined
def _read_number(text: Bytes, at: int, as_float: int, out: Ints, to: int) -> int:
    """Gives its end."""
    is_negative = load8(text, at) == _MINUS
    start, exponent = at + is_negative, 0
    digits, at = _read_digits(text, start, 0)
    if at > start + 1 and load8(text, start) == _ZERO:
        return _DOUBT
    whole_end = at
    if load8(text, at) == _POINT:
        digits, at = _read_digits(text, at + 1, digits)
        exponent = whole_end + 1 - at
    if load8(text, at) | _LOWER_CASE == _E:
        sign = load8(text, at + 1)
        shift, at = _read_digits(text, at + 1 + (sign in (_MINUS, _PLUS)), 0)
        if shift < 0:
            return _DOUBT
        exponent += -shift if sign == _MINUS else shift
    if digits < 0 or abs(exponent) > _MOST_EXPONENT:
        return _DOUBT
    if not as_float:
        store64(out, 8 * to, -digits if is_negative else digits)
        return at if at == whole_end else _HAS_FLOATS
    number = _scaled(digits, exponent)
    if number != number or (at == whole_end and digits > _FITS_FLOAT32):
        return _DOUBT
    is_negative &= at > whole_end or digits > 0  # Only a float has a negative zero.
    store64(out, 8 * to, np.float64(-number if is_negative else number).view(np.int64))
    return at


@inlined
def _past_spaces(text: Bytes, at: int) -> int:
    while load8(text, at) == _SPACE:
        at += 1
    return at


@compiled(BYTES, INT, INTS, INTS)
def _read_cells(text: Bytes, as_floats: int, lengths: Ints, out: Ints) -> int:
    """Gives the count of numbers. A null has the length -1. Four zeros must end `text`."""
    at = count = 0
    for row in range(len(lengths)):
        first, is_list = count, load8(text, at) == _OPEN
        is_null = load32(text, at) == _NULL
        at = at + 4 if is_null else _past_spaces(text, at + is_list)
        has_more = not is_null and not (is_list and load8(text, at) == _CLOSE)
        while has_more:
            at = _read_number(text, at, as_floats, out, count)
            if at < 0:
                return at
            count, has_more = count + 1, is_list and load8(text, at) == _COMMA
            at = _past_spaces(text, at + has_more)
        if is_list and load8(text, at) != _CLOSE:
            return _DOUBT
        at += is_list
        if load8(text, at) != _COMMA or load8(text, at + 1) != _NEWLINE:
            return _DOUBT
        at, lengths[row] = at + 2, -1 if is_null else count - first
    return count if at == len(text) - 4 else _DOUBT


class Numbers(NamedTuple):
    cells: Cells
    texts: list[Any]


def numbers_in(texts: list[Any], dtype: str | None) -> Numbers | None:
    """Of a text for each cell. None if one holds anything else, or anything that is in doubt."""
    if dtype == "string" or (texts and bytes(memoryview(texts[0])[:1]) == b'"'):
        return None
    text = np.frombuffer(b",\n".join([*texts, bytes(4)]), np.uint8)
    lengths, values = np.empty(len(texts), np.int64), np.empty(len(text) // 2, np.int64)
    count = _read_cells(text, False, lengths, values)
    if has_floats := count == _HAS_FLOATS and dtype != "int64":
        count = _read_cells(text, True, lengths, values)
    if count <= 0:
        return None
    numbers = snapped(values[:count].view(np.float64)) if has_floats else values[:count]
    kind = "float32" if has_floats else "int64"
    return Numbers(Cells(kind, numbers, np.maximum(lengths, 0), lengths < 0), texts)
