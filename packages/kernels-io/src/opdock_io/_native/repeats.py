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

_LONGEST, _FEWEST, _MOST_SEEN = 16, 512, 1 << 14
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def without_repeats(spans: Ints) -> tuple[Ints, Ints] | None:
    """Fewer rows of (address, length), and which of those each row equals. None, if few repeat.

    It may miss a repeat, where another string has taken its place in the table.
    """
    if len(spans) < _FEWEST:
        return None
    seen = np.zeros((min(_MOST_SEEN, 1 << len(spans).bit_length()), 4), np.int64)
    distinct, which = np.empty((len(spans), 2), np.int64), np.empty(len(spans), np.int64)
    count = _find(spans, seen, distinct, which)
    return (distinct[:count], which) if 4 * count < 3 * len(spans) else None


@inlined
def _both_ends(string: Bytes) -> tuple[int, int]:
    """Two words that, with its length, tell a short string from every other."""
    size = len(string)
    if size >= 8:
        return load64(string, 0), load64(string, size - 8)
    if size >= 4:
        return load32(string, 0), load32(string, size - 4)
    return load8(string, 0), load8(string, size >> 1) << 8 | load8(string, size - 1)


@compiled(TABLE, TABLE, TABLE, INTS)
def _find(spans: Ints, seen: Ints, distinct: Ints, which: Ints) -> int:
    """A row of `seen` is a string's size, its two ends, and its index in `distinct`."""
    count = 0
    for i in range(len(spans)):
        address, size = spans[i, 0], spans[i, 1]
        if 0 < size <= _LONGEST:
            head, tail = _both_ends(memory_at(address, size))
            digest = (head * _ODD_MULTIPLIER + tail + size) * _ODD_MULTIPLIER
            row = shift_right(digest, 50) & len(seen) - 1
            if seen[row, 0] == size and seen[row, 1] == head and seen[row, 2] == tail:
                which[i] = seen[row, 3]
                continue
            seen[row, 0], seen[row, 1], seen[row, 2], seen[row, 3] = size, head, tail, count
        distinct[count, 0], distinct[count, 1], which[i] = address, size, count
        count += 1
    return count
