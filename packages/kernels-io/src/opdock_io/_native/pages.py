"""New memory for large arrays, which costs more to fault in than to fill.

On Linux, huge pages are several times cheaper than small ones, or else far dearer: a virtual
machine that lends idle memory to its host must get each one back. Nothing says which, so faults
are timed, and a slow one turns huge pages off for a while. The exception is a program that keeps
freeing and loading: it gets the same pages each time, and pays only once.
"""

import ctypes
import functools
import mmap
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

HUGE_PAGE_BYTES = 2 << 20
_MIN_BYTES = 4 << 20  # Below this, the allocator often has memory that needs no fault.
_ALIGNMENT = 64
_SMALL_BYTES = 64 << 10
_SLOW_SECONDS = 0.001  # For a huge page. Clearing one takes a tenth of it.
_PAUSE_SECONDS = 0.2
_IDLE_SECONDS = 1.0  # Linux lends free memory out after two.
# Advice. A kernel that lacks one refuses it.
_HUGE, _NOT_HUGE, _POPULATE_WRITE = 14, 15, 23

_last_slow = float("-inf")
_being_filled: deque[weakref.ref[np.ndarray]] = deque(maxlen=64)

_libc: ctypes.CDLL
if sys.platform == "linux":  # The `mmap` module would hold the GIL, and cannot unmap a part.
    _libc, _RANGE = ctypes.CDLL(None), (ctypes.c_void_p, ctypes.c_size_t)
    _libc.mmap.argtypes = *_RANGE, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.madvise.argtypes = *_RANGE, ctypes.c_int
    _libc.munmap.argtypes = _RANGE


class Room(NamedTuple):
    """`array` lies at `start` in `whole`, which is for filling it along with its neighbours."""

    array: np.ndarray
    whole: np.ndarray
    start: int


def allocate(sizes: Sequence[int]) -> list[Room]:
    """Byte arrays, none empty. A huge page that some share is freed with the last of them."""
    starts, total = [], 0
    for size in sizes:
        # Small ones are packed as tightly as any dtype allows, so that one read can fill several.
        alignment = _ALIGNMENT if size >= _SMALL_BYTES else min(_ALIGNMENT, size & -size)
        starts.append(start := total + -total % alignment)
        total = start + size
    if total < _MIN_BYTES or not (pages := _map(total)):
        return [Room(array := np.empty(size, np.uint8), array, 0) for size in sizes]

    @functools.cache
    def span(first: int, last: int) -> np.ndarray:
        return np.asarray(_Span(pages[first : last + 1]))

    whole, rooms = np.asarray(_Span(pages)), []
    _advise(whole.ctypes.data, len(whole), _HUGE if _wants_huge_pages() else _NOT_HUGE)
    _being_filled.append(weakref.ref(whole))
    for start, size in zip(starts, sizes, strict=True):
        first, offset = divmod(start, HUGE_PAGE_BYTES)
        array = span(first, (start + size - 1) // HUGE_PAGE_BYTES)[offset : offset + size]
        rooms.append(Room(array, whole, start))
    return rooms


def fault_in(buffer: memoryview) -> None:
    """Takes the faults of `buffer` in one call, rather than one for each page."""
    global _last_slow
    if len(buffer) < _SMALL_BYTES:
        return
    start = time.thread_time()
    _advise(ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer), _POPULATE_WRITE)
    limit = _SLOW_SECONDS * max(1, len(buffer) / HUGE_PAGE_BYTES)
    if time.thread_time() - start > limit and _wants_huge_pages():
        _last_slow = time.monotonic()
        for reference in () if _wants_huge_pages() else _being_filled.copy():
            if (whole := reference()) is not None:
                _advise(whole.ctypes.data, len(whole), _NOT_HUGE)


def prefer_huge_pages(address: int, size: int) -> None:
    """For memory that another allocator has just mapped."""
    if _wants_huge_pages():
        _advise(address, size, _HUGE)


class _Page:
    """Up to a huge page of a map. It is unmapped when this is freed."""

    last_freed = float("-inf")
    _now = staticmethod(time.monotonic)  # Late in the exit, this module's own names are None.

    def __init__(self, address: int, size: int, unmap: Callable[[int, int], int]) -> None:
        self.address, self.size, self._unmap = address, size, unmap

    def __del__(self) -> None:
        self._unmap(self.address, self.size)
        self.__class__.last_freed = self._now()


class _Span:
    """The base of arrays. The collector cannot see through one, so it never ends a page early."""

    def __init__(self, pages: list[_Page]) -> None:
        self._pages = pages
        address, size = pages[0].address, sum(page.size for page in pages)
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "u1"}


def _map(size: int) -> list[_Page]:
    """Pages that lie side by side from the start of a huge one, or none if mapping fails."""
    if sys.platform != "linux":
        return []
    # A last huge page would waste too large a share of a small map.
    size += -size % (mmap.PAGESIZE if size < 16 * HUGE_PAGE_BYTES else HUGE_PAGE_BYTES)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    if (address := _libc.mmap(None, size + HUGE_PAGE_BYTES, access, flags, -1, 0)) == -1:
        return []
    skipped = -address % HUGE_PAGE_BYTES
    start, end = address + skipped, address + skipped + size
    _libc.munmap(address, skipped)
    _libc.munmap(end, HUGE_PAGE_BYTES - skipped)
    return [
        _Page(at, min(HUGE_PAGE_BYTES, end - at), _libc.munmap)
        for at in range(start, end, HUGE_PAGE_BYTES)
    ]


def _wants_huge_pages() -> bool:
    now = time.monotonic()
    return now - _last_slow > _PAUSE_SECONDS or now - _Page.last_freed < _IDLE_SECONDS


def _advise(address: int, size: int, advice: int) -> None:
    if sys.platform == "linux":
        before = address % mmap.PAGESIZE
        _libc.madvise(address - before, before + size, advice)
