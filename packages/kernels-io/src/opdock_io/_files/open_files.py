"""A bounded set of open files, for many threads, that takes no lock and so survives a fork."""

import errno
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import opdock
from opdock.errors import FailedPreconditionError, ResourceExhaustedError
from opdock.local import LocalFile
from opdock_io._native.jit import Bytes, Ints
from opdock_io._native.reads import read_ranges

_MOST_HELD = 256  # By one thread, beside those that are kept open.


class OpenFile:
    """Closes when it is let go, so a thread that holds one is never cut off by another."""

    __slots__ = ("_close", "descriptor", "fill", "read")

    def __init__(self, file: opdock.RandomAccessFile) -> None:
        self.read, self.fill, self._close = file.read, file.fill, file.close
        self.descriptor = file.descriptor if isinstance(file, LocalFile) else -1

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # By then the file's own module may have been emptied.
            self._close()


class OpenFiles(OrderedDict[int, OpenFile]):
    """Files by number, opened on demand. Past `limit`, the one that was opened first goes."""

    def __init__(self, paths: Sequence[str], sizes: Sequence[int], limit: int) -> None:
        self._paths, self._sizes, self._limit = paths, sizes, limit
        # Found now, since the threads of other libraries do not inherit the runtime.
        self._file_systems = list(map(opdock.env().file_system, paths))

    def __missing__(self, number: int) -> OpenFile:
        path, file = self._paths[number], self._open(number)
        opened = OpenFile(file)
        if (size := file.size()) != self._sizes[number]:
            raise FailedPreconditionError(
                f"The index of {path} is stale: the file had {self._sizes[number]:,} bytes, and "
                f"now has {size:,}. Make a new IndexedRecords, or begin a new pass."
            )
        self[number] = opened
        self._keep(self._limit)  # Other threads may have opened theirs meanwhile.
        return opened

    def _keep(self, count: int) -> None:
        with suppress(KeyError):  # Other threads have emptied it.
            while len(self) > count:
                self.popitem(last=False)

    def _open(self, number: int) -> opdock.RandomAccessFile:
        while True:
            self._keep(self._limit - 1)
            try:
                return self._file_systems[number].open_read(self._paths[number])
            except ResourceExhaustedError as error:
                if error.errno != errno.EMFILE or self._limit == 1:
                    raise
                self._limit = max(1, len(self) // 2)  # The process may hold fewer than we hoped.

    def fill(self, data: Bytes, requests: Ints) -> Ints:
        """Reads each (file, offset, place in `data`, size), and returns how many bytes each got.

        The requests are sorted by file. Local ones are made together, without the GIL.
        """
        filled = np.zeros(len(requests), np.int64)
        for rows, descriptors, held in self.in_groups(requests[:, 0]):
            wanted, got = requests[rows], filled[rows]
            read_ranges(descriptors, wanted, data, got)
            for i in np.flatnonzero(got < wanted[:, 3]).tolist():
                (number, offset, at, size), have = wanted[i].tolist(), int(got[i])
                got[i] += held[number].fill(offset + have, data[at + have : at + size].data)
        return filled

    def in_groups(self, numbers: Ints) -> Iterator[tuple[slice, Ints, dict[int, OpenFile]]]:
        """Stretches of sorted `numbers`, with each one's descriptor, open until the next."""
        changes = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
        edges, done = np.array([0, *changes.tolist(), len(numbers)], np.int64), 0
        while edges[done] < len(numbers):  # Few are held, so that others can be closed for room.
            group = edges[done : done + 1 + max(1, min(len(self) // 4, _MOST_HELD))]
            held = {number: self[number] for number in numbers[group[:-1]].tolist()}
            descriptors = np.array([file.descriptor for file in held.values()], np.int64)
            yield slice(group[0], group[-1]), descriptors.repeat(group[1:] - group[:-1]), held
            done += len(group) - 1
            held.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._paths, self._sizes, self._limit)
