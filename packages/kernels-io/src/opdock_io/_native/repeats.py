"""Finds short strings that repeat, as words and categories do, so that they can share an object.

Making and freeing a `bytes` costs several times as much as finding one, and needs the GIL.
"""

import numpy as np

from opdock_io._native.jit import (
    INTS,
    TABLE,
    Bytes,
    Ints,
    compiled,
    inlined,
    load8,
    load32,
    load64,
    memory_at,
    shift_right,
)

NEW = -1
_LONGEST, _FEWEST, _MOST_SEEN = 16, 512, 1 << 14
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D
_NOT_SOUGHT = np.empty(0, np.int64)


def earlier_equals(spans: Ints) -> Ints:
    """For each (address, length), the index of an equal before it, or NEW. Empty for a few.

    It may miss a repeat, where another string has taken its place in the table.
    """
    if len(spans) < _FEWEST:
        return _NOT_SOUGHT
    seen = np.zeros((min(_MOST_SEEN, 1 << len(spans).bit_length()), 4), np.int64)
    earlier = np.empty(len(spans), np.int64)
    _find(spans, seen, earlier)
    return earlier


@inlined
def _both_ends(string: Bytes) -> tuple[int, int]:
    """Two words that, with its length, tell a short string from every other."""
    size = len(string)
    if size >= 8:
        return load64(string, 0), load64(string, size - 8)
    if size >= 4:
        return load32(string, 0), load32(string, size - 4)
    return load8(string, 0), load8(string, size >> 1) << 8 | load8(string, size - 1)


@compiled(TABLE, TABLE, INTS)
def _find(spans: Ints, seen: Ints, earlier: Ints) -> None:
    """A row of `seen` is a string's size, its two ends, and its index."""
    for i in range(len(spans)):
        size, earlier[i] = spans[i, 1], NEW
        if 0 < size <= _LONGEST:
            head, tail = _both_ends(memory_at(spans[i, 0], size))
            digest = (head * _ODD_MULTIPLIER + tail + size) * _ODD_MULTIPLIER
            row = shift_right(digest, 50) & len(seen) - 1
            if seen[row, 0] == size and seen[row, 1] == head and seen[row, 2] == tail:
                earlier[i] = seen[row, 3]
            else:
                seen[row, 0], seen[row, 1], seen[row, 2], seen[row, 3] = size, head, tail, i
