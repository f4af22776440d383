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
from collections.abc import Sequence
from contextlib import suppress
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
_DONT_NEED, _HUGE, _NOT_HUGE, _POPULATE_WRITE = 4, 14, 15, 23

_last_slow = _last_freed = float("-inf")
_latest: deque[weakref.ref[mmap.mmap]] = deque(maxlen=64)

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise  # `mmap`'s own would hold the GIL.
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Room(NamedTuple):
    """`array` lies at `start` in `whole`, which is for filling it along with its neighbours."""

    array: np.ndarray
    whole: np.ndarray
    start: int


def allocate(sizes: Sequence[int]) -> list[Room]:
    """Byte arrays, none empty. A huge page that some share is freed with the last of them."""
    if sys.platform == "linux" and sum(sizes) >= _MIN_BYTES:
        with suppress(OSError):
            return _allocate_pages(sizes)
    return [Room(array := np.empty(size, np.uint8), array, 0) for size in sizes]


def fault_in(buffer: memoryview) -> None:
    """Takes the faults of `buffer` in one call, rather than one for each page."""
    global _last_slow
    if sys.platform == "linux" and len(buffer) >= _SMALL_BYTES:
        address, start = _address_of(buffer), time.thread_time()
        before = address % mmap.PAGESIZE
        _madvise(address - before, before + len(buffer), _POPULATE_WRITE)
        limit = _SLOW_SECONDS * max(1, len(buffer) / HUGE_PAGE_BYTES)
        if time.thread_time() - start > limit and _wants_huge_pages():
            _last_slow = time.monotonic()
            if not _wants_huge_pages():
                for reference in _latest.copy():
                    _advise(reference(), _NOT_HUGE)


def prefer_huge_pages(address: int, size: int) -> None:
    """For memory that another allocator has just mapped."""
    if sys.platform == "linux" and _wants_huge_pages():
        before = address % mmap.PAGESIZE
        _madvise(address - before, before + size, _HUGE)


class _Page:
    """A huge page's worth of a map, whose memory goes back when this does."""

    def __init__(self, region: mmap.mmap, start: int) -> None:
        self._free = functools.partial(region.madvise, _DONT_NEED, start, HUGE_PAGE_BYTES)

    def __del__(self) -> None:
        try:  # noqa: SIM105  (late in the exit, this module's own names are None)
            self._free()
        except OSError:  # Locked memory goes with the whole map.
            pass


class _Span:
    """The base of arrays. The collector cannot see through one, so it never ends a page early."""

    def __init__(self, pages: list[_Page], address: int, size: int) -> None:
        self._pages = pages
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "u1"}


def _allocate_pages(sizes: Sequence[int]) -> list[Room]:
    assert sys.platform == "linux"
    starts, total = [], 0
    for size in sizes:
        # Small ones are packed as tightly as any dtype allows, so that one read can fill several.
        alignment = _ALIGNMENT if size >= _SMALL_BYTES else min(_ALIGNMENT, size & -size)
        starts.append(start := total + -total % alignment)
        total = start + size
    region = mmap.mmap(-1, total + HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    skipped = -_address_of(region) % HUGE_PAGE_BYTES
    if total < 16 * HUGE_PAGE_BYTES:  # A last huge page would waste too large a share.
        region.resize(skipped + total)
    _advise(region, _HUGE if _wants_huge_pages() else _NOT_HUGE)
    _latest.append(weakref.ref(region, _note_freeing))
    whole, address = np.frombuffer(region, np.uint8)[skipped:], _address_of(region) + skipped
    pages = [_Page(region, skipped + at) for at in range(0, total, HUGE_PAGE_BYTES)]
    spans: dict[tuple[int, int], np.ndarray] = {}
    rooms = []
    for start, size in zip(starts, sizes, strict=True):
        first, last = start // HUGE_PAGE_BYTES, (start + size - 1) // HUGE_PAGE_BYTES
        begin = first * HUGE_PAGE_BYTES
        if (span := spans.get((first, last))) is None:
            length = min(total, (last + 1) * HUGE_PAGE_BYTES) - begin
            span = np.asarray(_Span(pages[first : last + 1], address + begin, length))
            spans[first, last] = span
        rooms.append(Room(span[start - begin : start - begin + size], whole, start))
    return rooms


def _address_of(buffer: memoryview | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _wants_huge_pages() -> bool:
    now = time.monotonic()
    return now - _last_slow > _PAUSE_SECONDS or now - _last_freed < _IDLE_SECONDS


def _note_freeing(reference: object) -> None:
    global _last_freed
    _last_freed = time.monotonic()


def _advise(region: mmap.mmap | None, advice: int) -> None:
    if sys.platform == "linux" and region is not None:
        with suppress(OSError):
            region.madvise(advice)
