"""Strings end to end in one buffer, as the writers of tables take them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock.errors import InvalidArgumentError
from opdock_io._native.jit import INT, INTS, OUT_BYTES, Bytes, Ints, compiled, copy_bytes, memory_at
from opdock_io._native.objects import identity, string_at
from opdock_io._native.plain import item_of, type_of
from opdock_io.columns import Ragged

#: Bytes after the last string, so that compiled code can move a short one in whole words.
SLACK = 32


@compiled(INT, INT, INTS)
def _find_offsets(strings: int, bytes_type: int, offsets: Ints) -> bool:
    for i in range(len(offsets) - 1):
        if type_of(item_of(strings, i)) != bytes_type:
            return False
        offsets[i + 1] = offsets[i] + string_at(strings, i)[1]
    return True


@compiled(INT, INTS, OUT_BYTES)
def _copy(strings: int, offsets: Ints, out: Bytes) -> None:
    for i in range(len(offsets) - 1):
        address, size = string_at(strings, i)
        copy_bytes(out, offsets[i], memory_at(address, size), 0, size)


def packed(strings: NDArray[Any] | list[bytes]) -> Ragged:
    """A row of uint8 for each."""
    items = tuple(strings if isinstance(strings, list) else strings.tolist())
    offsets = np.zeros(len(items) + 1, np.int64)
    if not _find_offsets(identity(items), identity(bytes), offsets):
        raise InvalidArgumentError("A column of strings holds something other than bytes.")
    _copy(identity(items), offsets, out := np.empty(offsets[-1] + SLACK, np.uint8))
    return Ragged(out, offsets)


def contents(strings: Ragged) -> memoryview:
    return memoryview(strings.values[: strings.row_splits[-1]])


def are_text(strings: Ragged) -> bool:
    """Whether each is UTF-8: all are together, and none starts within a character."""
    data, starts = np.asarray(contents(strings)), strings.row_splits
    if data.max(initial=0) < 0x80:
        return True
    try:
        str(data.data, "utf-8")
    except UnicodeDecodeError:
        return False
    return not (data[starts[starts < len(data)]] >> 6 == 2).any()
