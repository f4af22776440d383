"""Reads ranges of a checkpoint's files straight into arrays, and checksums them on the way."""

import functools
import itertools
import operator
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

import opdock
from opdock.errors import DataLossError, OpError
from opdock.parallel import map_all
from opdock_io._checkpoint.layout import raw_bytes
from opdock_io._native.checksum import crc32c, join_crcs
from opdock_io._native.pages import HUGE_PAGE_BYTES, Room, fault_in

#: A path, what to add to an offset in memory to get that in the file, and a start and an end.
_Piece = tuple[str, int, int, int]

_MAX_OPEN_FILES = 64
_MAX_THREADS = 8
_LOCAL_PIECE_BYTES = 2 * HUGE_PAGE_BYTES
_REMOTE_PIECE_BYTES = 4 * HUGE_PAGE_BYTES
_SHORT_BYTES = 256 << 10  # Their CRC takes less time than to get the GIL back.


def thread_count(is_remote: bool) -> int:
    return _MAX_THREADS if is_remote else min(_MAX_THREADS, opdock.env().num_schedulable_cpus())


class DataFile:
    """An open file. It closes when the last reader lets go of it, if not before."""

    def __init__(self, path: str) -> None:
        file_system = opdock.env().file_system(path)
        self.path = path
        self.is_remote = file_system.is_remote
        self._file = file_system.open_read(path)
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False  # Other exit handlers may still be reading.
        self.size = self._file.size()
        #: In a V1 file, the number and entries of the block last read, which holds its neighbours.
        self.last_block: tuple[int, dict[bytes, bytes]] | None = None

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise self.cut_short(offset + length, self.size)
        data = self._file.read(offset, length)
        if len(data) < length:
            raise self.cut_short(offset + length, offset + len(data))
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if (count := self._file.fill(offset, buffer)) < len(buffer):
            raise self.cut_short(offset + len(buffer), offset + count)

    def cut_short(self, needed: int, found: int) -> DataLossError:
        return DataLossError(
            f"{self.path} is cut short: it needs {needed:,} bytes, but has {found:,}."
        )


class DataFiles(dict[str, DataFile]):
    """Files by path, opened on first use."""

    def __missing__(self, path: str) -> DataFile:
        if len(self) >= _MAX_OPEN_FILES:
            self.clear()
        return self.setdefault(path, DataFile(path))

    def close(self) -> None:
        while self:
            self.popitem()[1].close()

    def read_array(self, path: str, offset: int, target: np.ndarray) -> int:
        """Fills `target`, which may be a strided view, and returns the CRC of what was read."""
        file = self[path]
        limit = _piece_bytes(file.is_remote)
        if target.nbytes > limit and target.flags.c_contiguous:
            memory = np.frombuffer(target, np.uint8)
            (crc,) = self.fill([(path, offset, Room(memory, memory, 0))], file.is_remote)
            if isinstance(crc, OpError):
                raise crc
            return crc
        if target.nbytes <= limit:
            return _read_view(file, (offset, target))
        views = list(_split(target, limit))
        offsets = itertools.accumulate((view.nbytes for view in views), initial=offset)
        jobs = zip(offsets, views, strict=False)
        crcs = map_all(functools.partial(_read_view, file), jobs, thread_count(file.is_remote))
        crc = 0
        for view, view_crc in zip(views, crcs, strict=True):
            crc = join_crcs(crc, view_crc, view.nbytes)
        return crc

    def fill(self, reads: Sequence[tuple[str, int, Room]], is_remote: bool) -> list[int | OpError]:
        """Fills each room from a path and an offset, and gives its CRC or its error.

        A job is whole huge pages, since two threads that fault on one would each clear it.
        """
        job_bytes = _piece_bytes(is_remote)
        jobs: list[tuple[np.ndarray, list[_Piece]]] = []
        job_end = total = 0
        for path, offset, (array, whole, start) in reads:
            shift, end, total = offset - start, start + len(array), total + len(array)
            while start < end:
                if start >= job_end or whole is not jobs[-1][0]:
                    job_end = start + job_bytes - (whole.ctypes.data + start) % job_bytes
                    jobs.append((whole, []))
                jobs[-1][1].append((path, shift, start, start := min(end, job_end)))
        threads = thread_count(is_remote) if is_remote or total > job_bytes else 1
        found = itertools.chain.from_iterable(map_all(self._fill_pieces, jobs, threads))
        pieces = zip((piece for _, pieces in jobs for piece in pieces), found, strict=True)
        outcomes = []
        for _, _, room in reads:
            (_, _, _, end), outcome = next(pieces)
            while end < room.start + len(room.array):
                (_, _, start, end), crc = next(pieces)
                if isinstance(outcome, int):
                    outcome = join_crcs(outcome, crc, end - start) if isinstance(crc, int) else crc
            outcomes.append(outcome)
        return outcomes

    def _fill_pieces(self, job: tuple[np.ndarray, list[_Piece]]) -> list[int | OpError]:
        """Pieces that are spaced alike in the file and in memory take one read."""
        memory, pieces = job[0].data, job[1]
        fault_in(memory[pieces[0][2] : pieces[-1][3]])
        outcomes: list[int | OpError] = []
        for (path, shift), group in itertools.groupby(pieces, operator.itemgetter(0, 1)):
            alike = list(group)
            try:
                self[path].read_into(alike[0][2] + shift, memory[alike[0][2] : alike[-1][3]])
            except OpError as error:
                outcomes += [error.with_traceback(None)] * len(alike)
                continue
            for _, _, start, end in alike:
                outcomes.append(crc32c(memory[start:end], 0, end - start > _SHORT_BYTES))
        return outcomes


def _piece_bytes(is_remote: bool) -> int:
    return _REMOTE_PIECE_BYTES if is_remote else _LOCAL_PIECE_BYTES


def _read_view(file: DataFile, job: tuple[int, np.ndarray]) -> int:
    offset, view = job
    staging = view if view.flags.c_contiguous else np.empty(view.shape, view.dtype)
    fault_in(buffer := raw_bytes(staging))
    file.read_into(offset, buffer)
    if staging is not view:
        view[...] = staging
    return crc32c(buffer)


def _split(array: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Views of at most `limit` bytes that cover `array` in C order."""
    if rows := limit // (array.nbytes // len(array)):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _split(row, limit)
