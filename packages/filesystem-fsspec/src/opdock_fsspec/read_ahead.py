"""A remote file that fetches ranges in parallel, and ahead of readers who go straight on."""

import copy
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

import opdock
from opdock.errors import FailedPreconditionError, InvalidArgumentError, OpError
from opdock.parallel import OrderedMap

#: `fetch(start, stop)` gives exactly that range. To join its pieces would cost a copy.
Fetch: TypeAlias = Callable[[int, int], list[bytes]]

#: Opening a file fetches this much, so that a small one costs a single request.
HEAD = 256 << 10
#: Any file may hold MIN_WINDOW of unread bytes. For more, it borrows from a budget that all share.
MIN_WINDOW, MAX_WINDOW, BUDGET = 4 << 20, 60 << 20, 56 << 20
#: Blocks that are fetched ahead are smaller, so that more connections share the window.
MAX_BLOCK, MAX_BLOCK_AHEAD = 8 << 20, 4 << 20
#: Bytes fetched ahead for each byte that was read in a row.
RAMP = 32
#: A shorter streak is taken for the header of one record that is being looked up.
MIN_STREAK = 512
#: Threads that share out a file may overtake each other by this many reads. Further is a seek.
DISORDER = 64
_REQUESTS_AT_ONCE = 16

_borrowed: dict[int, int] = {}  # By the id of the file.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_borrowed.clear)


class _Block:
    """Fetched by the first thread to need it. If that fails, a later one tries again."""

    def __init__(self, span: range, fetch: Fetch, data: Iterable[bytes] = ()) -> None:
        self.span, self._fetch, self._data = span, fetch, list(data)
        self._failure: OpError | None = None
        self._lock = threading.Lock()

    def load(self) -> list[bytes]:
        earlier = self._failure
        with self._lock:
            if self._failure and self._failure is not earlier:  # We have waited out its retries.
                raise copy.copy(self._failure)
            try:
                self._data = self._data or self._fetch(self.span.start, self.span.stop)
            except OpError as error:
                self._failure = copy.copy(error)  # Without the frames, which refer to this block.
                raise
            return self._data


class ReadAheadFile(opdock.RandomAccessFile):
    """`size` bytes. Closing it calls `stop_fetching`."""

    _blocks: list[_Block]
    _streaks: list[range]  # What was lately read, in whatever order, with neighbours joined.
    _last_length: int

    def __init__(self, fetch: Fetch, size: int, stop_fetching: Callable[[], object] = int) -> None:
        self._fetch, self._stop_fetching = fetch, stop_fetching
        self._size = size
        self._head = b""
        self._closed = False
        self._reset()

    def begin_with(self, pieces: list[bytes]) -> None:
        """Takes the first bytes. Up to HEAD stay for good, and more only until they are read."""
        if (length := sum(map(len, pieces))) <= HEAD:
            self._head = b"".join(pieces)
        else:
            self._blocks.append(_Block(range(length), self._fetch, pieces))

    def expect(self, length: int) -> None:
        """Starts on what follows a first read of `length` bytes, unless that is only a look."""
        if length >= HEAD:  # No more, as a reader may open many files before it needs them.
            self._run_ahead(length, MIN_WINDOW, MIN_WINDOW)

    def size(self) -> int:
        return self._size

    def read_into(self, offset: int, buffer: memoryview) -> int:
        self._check_open()
        if offset < 0:
            raise InvalidArgumentError(f"An offset cannot be negative, as {offset:,} is.")
        read = range(offset, min(offset + len(buffer), offset + MAX_WINDOW, self._size))
        if not read:
            return 0
        with self._own_lock():
            blocks = self._take(read)
            self._borrow()
        self._check_open()  # Another thread's `close` may have dropped some of the blocks.
        loaded = [block.load() for block in blocks]
        starts = [0, *(block.span.start for block in blocks)]
        for start, pieces in zip(starts, [[self._head], *loaded], strict=True):
            _copy(pieces, start - offset, buffer[: len(read)])
        return len(read)

    def prefetch(self, offset: int, length: int) -> None:
        with self._own_lock():
            self._start(self._missing(range(offset, offset + min(length, self._room())), MAX_BLOCK))
            self._borrow()

    def close(self) -> None:
        self._closed = True
        self._stop_fetching()
        self._blocks = []
        _borrowed.pop(id(self), None)

    def __del__(self) -> None:
        if _borrowed is not None:  # Late in the exit it is None.
            self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError("Cannot read a remote file that has been closed.")

    def _take(self, read: range) -> list[_Block]:
        """The blocks for a read. Each is forgotten once all of it has been read."""
        slack = DISORDER * max(len(read), self._last_length)
        nearby, self._last_length = range(read.start - slack, read.stop + slack), len(read)
        missing = [_Block(span, self._fetch) for span in self._missing(read, MAX_BLOCK)]
        if missing and self._held() > MIN_WINDOW // 2:  # Some were for reads that did not come.
            self._blocks = [block for block in self._blocks if _overlap(block.span, nearby)]
        blocks = [block for block in self._blocks if _overlap(block.span, read)]
        streak = self._join_streaks(read, nearby)
        self._blocks = [block for block in self._blocks if not _is_inside(block.span, streak)]
        if read.start == 0:
            self.expect(read.stop)
        elif (length := read.start - streak.start) >= MIN_STREAK:
            reach = min(RAMP * length, self._window())
            self._run_ahead(read.stop, reach, min(reach // 2, MAX_BLOCK_AHEAD))
        _load_in_background(missing[1:])
        return missing + blocks

    def _join_streaks(self, read: range, nearby: range) -> range:
        """The streak that a read is part of. One who goes back over a streak starts anew."""
        joined, others = read, []
        for streak in self._streaks:
            if streak.stop < read.start or read.stop < streak.start:
                if _overlap(streak, nearby):
                    others.append(streak)
            elif not _is_inside(read, streak):
                joined = range(min(joined.start, streak.start), max(joined.stop, streak.stop))
        self._streaks = [*others, joined]
        return joined

    def _run_ahead(self, start: int, reach: int, step: int) -> None:
        """Only by whole steps, which keep the requests large."""
        room, spans = self._room(), []
        for span in self._missing(range(start, start + reach), step, self._streaks):
            if span.start + step > start + reach or (room := room - len(span)) < 0:
                break
            spans.append(span)
        self._start(spans)

    def _missing(self, wanted: range, step: int, skipped: Iterable[range] = ()) -> Iterator[range]:
        """What no block holds of `wanted`, in pieces of at most `step` bytes."""
        start, stop = max(wanted.start, len(self._head)), min(wanted.stop, self._size)
        known = [*(block.span for block in self._blocks), *skipped, range(stop, stop)]
        for span in sorted(known, key=operator.attrgetter("start")):
            end = min(span.start, stop)
            yield from (range(at, min(at + step, end)) for at in range(start, end, step))
            start = max(start, span.stop)

    def _start(self, spans: Iterable[range]) -> None:
        blocks = [_Block(span, self._fetch) for span in spans]
        self._blocks += blocks
        _load_in_background(blocks)

    def _room(self) -> int:
        return self._window() - self._held()

    def _held(self) -> int:
        return sum(len(block.span) for block in self._blocks)

    def _window(self) -> int:
        lent_to_others = sum(_borrowed.copy().values()) - _borrowed.get(id(self), 0)
        return min(MAX_WINDOW, MIN_WINDOW + max(0, BUDGET - lent_to_others))

    def _borrow(self) -> None:
        _borrowed[id(self)] = max(0, self._held() - MIN_WINDOW)

    def _own_lock(self) -> threading.Lock:
        if self._pid != os.getpid():  # The threads behind the parent's blocks are not here.
            self._reset()
        return self._lock

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._blocks, self._streaks, self._last_length = [], [], 0
        self._pid = os.getpid()


def _load_in_background(blocks: list[_Block]) -> None:
    """The threads end by themselves. Nothing waits for them, so Ctrl-C need not outlast retries."""
    if blocks:
        OrderedMap(_Block.load, blocks, min(len(blocks), _REQUESTS_AT_ONCE), len(blocks) + 1)


def _copy(pieces: list[bytes], at: int, buffer: memoryview) -> None:
    """What falls in `buffer` of pieces that start at `at`, which may be before it.

    NumPy copies without the GIL, which the one thread that receives every transfer is short of.
    """
    out = np.frombuffer(buffer, np.uint8)
    for piece in pieces:
        if (start := max(at, 0)) < (stop := min(at + len(piece), len(buffer))):
            out[start:stop] = np.frombuffer(piece, np.uint8)[start - at : stop - at]
        at += len(piece)


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _is_inside(inner: range, outer: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop
