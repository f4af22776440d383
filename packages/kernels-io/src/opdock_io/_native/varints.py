"""Varints in compiled code. `opdock_protos.wire` has them for code that must not load numba."""

from typing import Any

from opdock_io._native.jit import (
    Bytes,
    bytes_below,
    count_ones,
    inlined,
    is_not_inlined,
    leading_zeros,
    load8,
    load64,
    outlined,
    shift_right,
    store64,
    trailing_zeros,
)

MAX_SIZE = 10
HIGH_BITS = 0x8080808080808080 - (1 << 64)
# Short varints are stored a group at a time, to spare branches. So the last group of a block may
# store too many, and load from up to _REACH bytes past the block's start.
_GROUP, _REACH = 8, 64 + 9


@inlined
def continuation_bits(size: int) -> int:
    """Those that are set in a varint of 1 to 8 bytes."""
    return 0x0080808080808080 >> 64 - 8 * size


@inlined
def varint_size(value: int) -> int:
    bits: int = 64 - leading_zeros(value | 1)
    return (bits + 6) * 37 >> 8  # Divides by 7.


@outlined
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The value and the offset after it. That offset is past `end` if the varint is malformed."""
    is_not_inlined()
    value = 0
    for i in range(min(MAX_SIZE, end - at)):
        byte = load8(data, at + i)
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    return 0, end + 1


@inlined
def word_ending_at(data: Bytes, end: int, size: int) -> Any:
    """The 1 to 8 bytes before `end`. Loading backwards is safe: headers precede every value."""
    return shift_right(load64(data, end - 8), 64 - 8 * size)


@inlined
def varint_of_word(word: int) -> int:
    """Squeezes the continuation bits out of a varint of up to 8 bytes, without a branch."""
    word = word & 0x007F007F007F007F | (word & 0x7F007F007F007F00) >> 1
    word = word & 0x00003FFF00003FFF | (word & 0x3FFF00003FFF0000) >> 2
    return word & 0x000000000FFFFFFF | (word & 0x0FFFFFFF00000000) >> 4


@inlined
def varint_ending_at(data: Bytes, end: int, size: int) -> tuple[bool, int]:
    """Whether the 1 to MAX_SIZE bytes before `end` are one varint, and its value."""
    extra = max(0, size - 8)
    low = word_ending_at(data, end - extra, size - extra)
    high = shift_right(word_ending_at(data, end, 2), 16 - 8 * extra)
    low_bits = HIGH_BITS if extra else continuation_bits(size)
    is_sound = (low & HIGH_BITS == low_bits) & (high & 0x8080 == (extra >> 1) << 7)
    return is_sound, varint_of_word(low) | varint_of_word(high) << 56


@inlined
def _last_bytes(data: Bytes, at: int, end: int) -> int:
    """A bit for each byte that ends a varint, in the 64 from `at` that lie before `end`."""
    if at + 64 <= end:
        return int(bytes_below(data, at, 0x80))
    if end >= 64:
        return int(shift_right(bytes_below(data, end - 64, 0x80), 64 - (end - at)))
    if at + 64 <= len(data):
        return int(bytes_below(data, at, 0x80) & (1 << end - at) - 1)
    bits = 0
    for i in range(end - at):
        bits |= (load8(data, at + i) < 0x80) << i
    return bits


@outlined
def count_varints(data: Bytes, start: int, end: int) -> int:
    """-1 if the last is cut short. One mask marks the ends in 64 bytes, so none waits its turn."""
    is_not_inlined()
    if end > start and load8(data, end - 1) >= 0x80:
        return -1
    count = 0
    for block in range(start, end, 64):
        count += count_ones(_last_bytes(data, block, end))
    return count


@outlined
def decode_varints(data: Bytes, start: int, end: int, out: Bytes, to: int) -> bool:
    """Stores the values from byte `to` of `out` on, and says whether all were well formed."""
    is_not_inlined()
    unsqueezed = to
    if start + _REACH <= end:
        start, to = _store_short_ones(data, start, end, out, to)
    for block in range(start, end, 64):
        last_bytes = _last_bytes(data, block, end)
        while last_bytes:
            following = block + trailing_zeros(last_bytes) + 1
            last_bytes &= last_bytes - 1
            if following - start <= 8:
                store64(out, to, word_ending_at(data, following, following - start))
            elif following - start <= MAX_SIZE:
                if unsqueezed < to:
                    squeeze(out, unsqueezed, to)
                store64(out, to, varint_ending_at(data, following, following - start)[1])
                unsqueezed = to + 8
            else:
                return False
            start, to = following, to + 8
    squeeze(out, unsqueezed, to)
    return True


@outlined
def _store_short_ones(data: Bytes, start: int, end: int, out: Bytes, to: int) -> tuple[int, int]:
    """Stores the word at each varint's start, in whole blocks. Returns `start` and `to` after."""
    is_not_inlined()
    block = start
    while block + _REACH <= end:
        last_bytes = bytes_below(data, block, 0x80)
        stop = to + 8 * count_ones(last_bytes)
        if stop + 8 * _GROUP > len(out) or not _fit_words(last_bytes, block - start):
            break
        following = block + 64 - leading_zeros(last_bytes)
        while to < stop:
            for _ in range(_GROUP):
                store64(out, to, load64(data, start))
                start, to = block + trailing_zeros(last_bytes) + 1, to + 8
                last_bytes &= last_bytes - 1
        block, start, to = block + 64, following, stop
    return start, to


@inlined
def _fit_words(last_bytes: int, begun: int) -> bool:
    """Whether a block's varints have at most 8 bytes. The first has `begun` before the block."""
    runs = ~last_bytes
    runs &= shift_right(runs, 1)
    runs &= shift_right(runs, 2)
    return bool(runs & shift_right(runs, 4) == 0 and begun + trailing_zeros(last_bytes) < 8)


@outlined
def squeeze(out: Bytes, start: int, end: int) -> None:
    """Turns words that start with a varint into its value. On its own, this loop is vectorised."""
    is_not_inlined()
    for i in range((end - start) >> 3):
        word = load64(out, start + 8 * i)
        last_bytes = ~word & HIGH_BITS
        store64(out, start + 8 * i, varint_of_word(word & (last_bytes ^ last_bytes - 1)))
