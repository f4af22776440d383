"""Memory for large outputs, which is used again once nothing refers to it.

The allocator hands blocks this large back to the system, and to clear new ones takes as long as
to encode Examples into them, or a third as long as to decode JPEGs.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SMALLEST, _LARGEST = 1 << 19, 1 << 26

_spare: deque[NDArray[np.uint8]] = deque(maxlen=4)  # With no lock, a finalizer may add to it.


def recycled(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _SMALLEST <= size <= _LARGEST:
        return np.empty(shape, dtype)
    memory = _memory(size)
    lent = np.frombuffer(memory.data, dtype)  # Every view keeps this array as its base.
    weakref.finalize(lent, _spare.append, memory).atexit = False
    return lent.reshape(shape)


def _memory(size: int) -> NDArray[np.uint8]:
    with suppress(IndexError):  # Other threads took them.
        for _ in range(len(_spare)):
            if len(memory := _spare.pop()) == size:
                return memory
            _spare.appendleft(memory)
    return np.empty(size, np.uint8)
