"""Spells values as JSON and CSV do, in compiled code.

*Texts* are packed strings that each end in a comma, so that a list is one run of them.
"""

import re
from typing import Any

import numpy as np
from numba import types

from opdock_io._native.jit import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    Bytes,
    Ints,
    compiled,
    inlined,
    leading_zeros,
    load8,
    load32,
    load64,
    outlined,
    shift_right,
    store8,
    store64,
    trailing_zeros,
)
from opdock_io._tables.file_types import FORMULA
from opdock_io._tables.floats import exponent_of, power_of_ten, shortest_decimals
from opdock_io._tables.strings import SLACK
from opdock_io.columns import Ragged

_LONGEST_NUMBER, _LONGEST_ESCAPE, _TAG_BYTES = 22, 6, 16
_EACH_BYTE, _EIGHT_DIGITS = 0x0101010101010101, 10**8
_ZERO, _MINUS, _POINT, _E, _COMMA, _QUOTE, _BACKSLASH, _APOSTROPHE = b"0-.e,\"\\'"
_ZEROS = _ZERO * _EACH_BYTE


def _table(text: bytes) -> Bytes:
    return np.frombuffer(text, np.uint8)


_NAN, _INF, _INFINITY = _table(b"NaN"), _table(b"inf"), _table(b"Infinity")
_BARE_NAN, _FLOAT_TAG, _BYTES_TAG = _table(b"nan"), _table(b'{"float":"'), _table(b'{"b64":"')
_TAG_END, _UNICODE, _HEX = _table(b'"}'), _table(b"\\u"), _table(b"0123456789abcdef")
_BASE64 = _table(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=")
_SHORT_ESCAPES = _table(b"\0" * 8 + b"btn\0fr" + b"\0" * 18)
_STARTS_FORMULA = _table(bytes(bool(re.match(FORMULA, chr(byte))) for byte in range(256)))


@inlined
def _put(out: Bytes, at: int, byte: int) -> int:
    store8(out, at, byte)
    return at + 1


@outlined
def _put_all(out: Bytes, at: int, text: Bytes) -> int:
    for i in range(len(text)):
        store8(out, at + i, load8(text, i))
    return at + len(text)


@inlined
def _digits(number: int) -> int:
    """Eight, from 0 to 9, with the first in the lowest byte. Each step halves all the fields."""
    word = number // 10_000 | number % 10_000 << 32
    high = word * 10_486 >> 20 & 0x7F0000007F
    word = high | word - high * 100 << 16
    high = word * 103 >> 10 & 0x000F000F000F000F
    return high | word - high * 10 << 8


@inlined
def _put_small(out: Bytes, at: int, number: int) -> int:
    word = _digits(number)
    zeros: int = trailing_zeros(word | 1 << 56) >> 3
    store64(out, at, (word | _ZEROS) >> 8 * zeros)
    return at + 8 - zeros


@compiled(BYTES, INTS, OUT_BYTES)
def _spell_integers(values: Bytes, offsets: Ints, out: Bytes) -> None:
    at = 0
    for i in range(len(offsets) - 1):
        number = load64(values, 8 * i)
        if number < 0:
            at, number = _put(out, at, _MINUS), -number
        if 0 <= number < _EIGHT_DIGITS:
            at = _put_small(out, at, number)
        else:
            # Unsigned, since negating leaves -2**63 as it is.
            high = shift_right(number, 1) // (_EIGHT_DIGITS // 2)
            if high >= _EIGHT_DIGITS:
                at = _put_small(out, at, high // _EIGHT_DIGITS) + 8
                store64(out, at - 8, _digits(high % _EIGHT_DIGITS) | _ZEROS)
            else:
                at = _put_small(out, at, high)
            store64(out, at, _digits(number - high * _EIGHT_DIGITS) | _ZEROS)
            at += 8
        offsets[i + 1] = at = _put(out, at, _COMMA)


@inlined
def _put_decimal(out: Bytes, at: int, size: float) -> int:
    """A number of up to nine digits, with a point or an exponent, so that readers see a float."""
    exponent = exponent_of(size) if size else 0
    nine = int(size * power_of_ten(8 - exponent) + 0.5)
    first, rest = nine // _EIGHT_DIGITS | _ZERO, _digits(nine % _EIGHT_DIGITS)
    more: int = 8 - (leading_zeros(rest) >> 3)  # How many digits follow the first.
    rest |= _ZEROS
    if -5 <= exponent < 0:
        store64(out, at, _ZEROS)
        store8(out, at + 1, _POINT)
        at = _put(out, at + 1 - exponent, first)
        store64(out, at, rest)
        return at + more
    at = _put(out, at, first)
    if 0 <= exponent < 16:
        store64(out, at, rest)
        store64(out, at + 8, _ZEROS)
        at = _put(out, at + exponent, _POINT)
        store64(out, at, rest >> 8 * exponent if exponent < more else _ZEROS)
        return at + max(more - exponent, 1)
    store64(out, _put(out, at, _POINT), rest)
    at = _put(out, at + more + (more > 0), _E)
    return _put_small(out, _put(out, at, _MINUS) if exponent < 0 else at, abs(exponent))


@compiled(types.float64[::1], INT, INTS, OUT_BYTES)
def _spell_floats(values: Any, is_json: int, offsets: Ints, out: Bytes) -> None:
    at = 0
    for i in range(len(values)):
        size = abs(values[i])
        if is_json and not size < np.inf:
            at = _put_all(out, at, _FLOAT_TAG)
        if size == size:
            store8(out, at, _MINUS)
            at += np.signbit(values[i])
        if size < np.inf:
            at = _put_decimal(out, at, size)
        elif is_json:
            at = _put_all(out, _put_all(out, at, _INFINITY if size == size else _NAN), _TAG_END)
        else:
            at = _put_all(out, at, _INF if size == size else _BARE_NAN)
        offsets[i + 1] = at = _put(out, at, _COMMA)


@inlined
def _character_at(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """A code point and its size, which is 0 if the bytes are not UTF-8."""
    code = load8(data, start)
    if code < 0x80:
        return code, 1
    size = leading_zeros(~(code << 56))
    if not 2 <= size <= min(4, end - start):
        return 0, 0
    code &= 0x7F >> size
    for at in range(start + 1, start + size):
        if load8(data, at) >> 6 != 2:
            return 0, 0
        code = code << 6 | load8(data, at) & 0x3F
    least = 0x80 if size == 2 else 0x800 if size == 3 else 0x10000
    return code, size if least <= code <= 0x10FFFF and not 0xD800 <= code < 0xE000 else 0


@inlined
def _is_control(code: int) -> bool:
    """JSON could leave most of them bare, but a terminal or an editor acts on them."""
    is_bidi = code == 0x61C or 0x200E <= code <= 0x200F or 0x2066 <= code <= 0x2069
    return code < 0x20 or 0x7F <= code <= 0x9F or 0x2028 <= code <= 0x202E or is_bidi


@inlined
def _put_text(out: Bytes, at: int, data: Bytes, start: int, end: int) -> int:
    """-1 if it is not UTF-8."""
    at = _put(out, at, _QUOTE)
    while start < end:
        word = load64(data, start)
        store64(out, at, word)
        # A byte's top bit ends up set if it is low, DEL or above, a quote or a backslash.
        odd = word - 0x20 * _EACH_BYTE | word + _EACH_BYTE | word
        odd |= (word ^ _QUOTE * _EACH_BYTE) - _EACH_BYTE
        odd |= (word ^ _BACKSLASH * _EACH_BYTE) - _EACH_BYTE
        usual = min(trailing_zeros(odd >> 7 & _EACH_BYTE) >> 3, end - start)
        at, start = at + usual, start + usual
        if usual == 8 or start == end:
            continue
        code, size = _character_at(data, start, end)
        if not size:
            return -1
        if code in (_QUOTE, _BACKSLASH):
            at = _put(out, _put(out, at, _BACKSLASH), code)
        elif code < 0x20 and load8(_SHORT_ESCAPES, code):
            at = _put(out, _put(out, at, _BACKSLASH), load8(_SHORT_ESCAPES, code))
        elif _is_control(code):
            at = _put_all(out, at, _UNICODE)
            for shift in range(12, -1, -4):
                at = _put(out, at, load8(_HEX, code >> shift & 15))
        else:
            store64(out, at, load32(data, start))
            at += size
        start += size
    return _put(out, at, _QUOTE)


@inlined
def _put_base64(out: Bytes, at: int, data: Bytes, start: int, end: int) -> int:
    """As TensorFlow Serving's REST API spells bytes."""
    at = _put_all(out, at, _BYTES_TAG)
    while start < end:
        count = min(end - start, 3)
        bits = load8(data, start) << 16 | load8(data, start + 1) << 8 | load8(data, start + 2)
        bits &= -1 << 24 - 8 * count
        for i in range(4):
            at = _put(out, at, load8(_BASE64, bits >> 18 - 6 * i & 63 if i <= count else 64))
        start += 3
    return _put_all(out, at, _TAG_END)


@compiled(BYTES, INTS, INT, INTS, OUT_BYTES)
def _spell_strings(data: Bytes, splits: Ints, are_bytes: int, offsets: Ints, out: Bytes) -> None:
    for i in range(len(splits) - 1):
        at = -1 if are_bytes else _put_text(out, offsets[i], data, splits[i], splits[i + 1])
        if at < 0:
            at = _put_base64(out, offsets[i], data, splits[i], splits[i + 1])
        offsets[i + 1] = _put(out, at, _COMMA)


@compiled(BYTES, INTS, INT, INTS, OUT_BYTES)
def _double_quotes(data: Bytes, splits: Ints, are_raw: int, offsets: Ints, out: Bytes) -> bool:
    at, has_guarded = 0, False
    for i in range(len(splits) - 1):
        start, end = splits[i], splits[i + 1]
        first = start
        while first < end and load8(data, first) == _APOSTROPHE:
            first += 1
        if are_raw and first < end and load8(_STARTS_FORMULA, load8(data, first)):
            at, has_guarded = _put(out, at, _APOSTROPHE), True
        while start < end:
            store64(out, at, load64(data, start))
            word = load64(data, start) ^ _QUOTE * _EACH_BYTE
            others = trailing_zeros((word - _EACH_BYTE & ~word) >> 7 & _EACH_BYTE) >> 3
            size = min(others + 1, 8, end - start)
            at, start = _put(out, at + size, _QUOTE) - (size <= others), start + size
        offsets[i + 1] = at = _put(out, at, _COMMA) if are_raw else at
    return has_guarded


def _room(count: int, size: int) -> tuple[Ints, Bytes]:
    return np.zeros(count + 1, np.int64), np.empty(size + SLACK, np.uint8)


def number_texts(values: np.ndarray, *, is_json: bool = True) -> Ragged:
    """Of int64 or float32. In JSON, NaN and the infinities are objects."""
    offsets, out = _room(len(values), _LONGEST_NUMBER * len(values))
    if values.dtype.kind == "i":
        _spell_integers(np.ascontiguousarray(values, np.int64).view(np.uint8), offsets, out)
    else:
        _spell_floats(shortest_decimals(np.asarray(values, np.float32)), is_json, offsets, out)
    return Ragged(out, offsets)


def string_texts(strings: Ragged, *, are_bytes: bool = False) -> Ragged:
    """Of packed strings, in JSON. Those that are not UTF-8 are objects, or all that `are_bytes`."""
    offsets, out = _room(
        len(strings), _LONGEST_ESCAPE * len(strings.values) + _TAG_BYTES * len(strings)
    )
    _spell_strings(strings.values, strings.row_splits, are_bytes, offsets, out)
    return Ragged(out, offsets)


def csv_texts(strings: Ragged, *, are_raw: bool) -> tuple[Ragged, bool]:
    """Texts, or packed strings that `are_raw`, as they stand between quotes in CSV.

    A raw one that a spreadsheet would run gets an apostrophe. The flag says whether any did.
    """
    offsets, out = _room(len(strings), 2 * int(strings.row_splits[-1]) + 2 * len(strings))
    has_guarded = _double_quotes(strings.values, strings.row_splits, are_raw, offsets, out)
    return Ragged(out, offsets), has_guarded
