"""Appends to a data file: a thread writes one buffer while the next is filled and checksummed."""

import functools
import threading

import numpy as np

from opdock import WritableFile
from opdock.parallel import Job, Pool
from opdock_io._native.checksum import crc32c

# Larger ones would get huge pages, from NumPy and from the page cache. `pages` tells of their cost.
_BUFFER_BYTES, _WRITE_BYTES = 3 << 20, 1 << 20


class Sink:
    """What is checksummed is a copy, so it fits the file even while a thread changes an array."""

    def __init__(self, file: WritableFile) -> None:
        self._file = file
        self._filling, self._spare = (np.empty(_BUFFER_BYTES, np.uint8).data for _ in range(2))
        self._used = 0
        self._pool = Pool(int(threading.main_thread().is_alive()))  # Exit handlers may start none.
        self._writing: Job[None] | None = None

    def add(self, data: bytes, crc: int = 0) -> int:
        """Returns `crc`, carried on over `data`."""
        if (end := self._used + len(data)) > _BUFFER_BYTES:
            return self.add_array(np.frombuffer(data, np.uint8), crc)
        self._filling[self._used : end] = data
        self._used = end
        return crc32c(data, crc)

    def add_array(self, data: np.ndarray, crc: int = 0) -> int:
        """The same for an array of bytes, which is copied without the GIL."""
        while len(data):
            if self._used == _BUFFER_BYTES:
                self._wait()
                self._writing = self._pool.submit(functools.partial(self._write, self._filling))
                self._filling, self._spare, self._used = self._spare, self._filling, 0
            copy = self._filling[self._used : self._used + len(data)]
            np.frombuffer(copy, np.uint8)[:] = data[: len(copy)]
            crc, data = crc32c(copy, crc), data[len(copy) :]
            self._used += len(copy)
        return crc

    def finish(self) -> None:
        self._wait()
        self._write(self._filling[: self._used])

    def close(self) -> None:
        """After this nothing writes to the file, so it may be closed or aborted."""
        if self._writing:
            self._writing.cancel()
        self._pool.close()

    def _write(self, data: memoryview) -> None:
        for start in range(0, len(data), _WRITE_BYTES):
            self._file.write(data[start : start + _WRITE_BYTES])

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()
            self._writing = None
