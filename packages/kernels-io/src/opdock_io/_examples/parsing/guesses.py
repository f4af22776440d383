"""Writers keep the order of their keys, so each entry is first compared with an earlier record's.

A guess is a row for the entry at one place in a map. It is only ever a shortcut: an entry that
does not fit it byte for byte, apart from its value, is read in full and looked up by its hash.
"""

import numpy as np

from opdock_io._examples.parsing.keys import ABSENT
from opdock_io._examples.parsing.wire import make_span
from opdock_io._native.jit import (
    Bytes,
    Ints,
    address_of,
    inlined,
    is_not_inlined,
    load8,
    load32,
    load64,
    memory_at,
    outlined,
    store64,
)
from opdock_io._native.records import Records

# The offsets within a row. TAIL is the last bytes of the key and the value's tag, under MASK.
_KEY_SIZE, _KEY_ADDRESS, _TAIL, _MASK, _SLOT = range(0, 40, 8)
_ROW_SIZE, _MOST_ROWS = 64, 4096
_NO_KEY = 0xFF  # A size of key that fits no short entry.
_TAIL_OF_KEY = 6
ENTRY_THEN_KEY = 0x000A000A  # The tags of both, each before a byte of size.
_VALUE_TAG = 0x12


def room_for_guesses(records: Records) -> Ints:
    """A power of two of rows: as many as a record is likely to have entries, if any can help."""
    entries = min(records.size // len(records) // 16, _MOST_ROWS - 1) if len(records) > 1 else 0
    return np.empty(_ROW_SIZE // 8 << entries.bit_length(), np.int64)


@inlined
def forget(guesses: Ints) -> None:
    for row in range(0, 8 * len(guesses), _ROW_SIZE):
        store64(guesses, row + _KEY_SIZE, _NO_KEY)


@inlined
def next_row(guesses: Ints, row: int) -> int:
    return row + _ROW_SIZE & 8 * len(guesses) - 1


@inlined
def remember(guesses: Ints, row: int, data: Bytes, key_start: int, key_end: int, slot: int) -> None:
    """Guesses a key, from a record that outlives the guesses."""
    if key_start == key_end or key_end + 2 > len(data):
        return
    mask = -1 << 8 * max(0, _TAIL_OF_KEY - (key_end - key_start))
    tail = load64(data, key_end - _TAIL_OF_KEY) & 0xFFFFFFFFFFFF | _VALUE_TAG << 48
    store64(guesses, row + _KEY_SIZE, key_end - key_start)
    store64(guesses, row + _KEY_ADDRESS, address_of(data) + key_start)
    store64(guesses, row + _TAIL, tail & mask)
    store64(guesses, row + _MASK, mask)
    store64(guesses, row + _SLOT, slot)


@outlined
def follow(guesses: Ints, data: Bytes, at: int, end: int, spans: Bytes) -> tuple[int, int]:
    """Stores the spans of entries for as long as they fit. Returns the next row and offset."""
    is_not_inlined()
    row = 0
    while at + 2 <= end:
        size, key_size = load8(data, at + 1), load64(guesses, row + _KEY_SIZE)
        value, following = at + 4 + key_size, at + 2 + size
        if size >= 0x80 or not value + 2 <= following <= end:
            break
        tail = load64(guesses, row + _TAIL) | following - value - 2 << 56
        if load64(data, value - _TAIL_OF_KEY) & load64(guesses, row + _MASK) != tail:
            break
        if load32(data, at) != ENTRY_THEN_KEY | size << 8 | key_size << 24:
            break
        if key_size > _TAIL_OF_KEY and not _starts_alike(guesses, row, data, at + 4, key_size):
            break
        slot = load64(guesses, row + _SLOT)
        if slot != ABSENT:
            if following == value + 2 and load64(spans, 8 * slot):  # A repeat that has no kind.
                break
            store64(spans, 8 * slot, make_span(value, following))
        row, at = next_row(guesses, row), following
    return row, at


@inlined
def _starts_alike(guesses: Ints, row: int, data: Bytes, start: int, size: int) -> bool:
    """Compares what the tail leaves out. The last word may take in the value's tag too."""
    key = memory_at(load64(guesses, row + _KEY_ADDRESS), size + 1)
    at = 0
    while at < size - _TAIL_OF_KEY:
        if load64(data, start + at) != load64(key, at):
            return False
        at += 8
    return True
