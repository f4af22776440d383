"""Loads many tensors with few reads, on several threads, in bounded memory.

A tensor gives None, and is for loading by itself, if it is damaged, unusual, alone in its batch, or
large and not of numbers.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from opdock.errors import DataLossError, OpError
from opdock.parallel import map_all
from opdock_io._checkpoint.data_files import DataFiles, thread_count
from opdock_io._checkpoint.entries import LAYOUT, OFFSET, SHARD, SIZE, UNUSUAL
from opdock_io._checkpoint.index import Outcome
from opdock_io._checkpoint.layout import Layout, UnloadableError
from opdock_io._checkpoint.stored import decode
from opdock_io._native.pages import allocate

Outcomes = list[Outcome | None]

_BATCH_BYTES = 64 << 20
_KEPT_BATCH_BYTES = 1 << 30  # Threads idle at the end of each batch, so fewer are quicker.
_BATCH_TENSORS = 1 << 16
_DIRECT_BYTES = 16 << 10  # From this size, a tensor is read straight into its array.
_SHARED_READ_BYTES = 2 << 20  # Of smaller tensors, which are copied out of one read.
_APART_BYTES = 256 << 10  # Smaller ones share no pages with larger: a kept bias holds no matrix.


class BatchLoader:
    """Its `rows` are arrays of `entries.ROW`."""

    def __init__(
        self,
        layouts: Mapping[int, Layout],
        data_path: Callable[[int], str],
        files: DataFiles,
        is_remote: bool,
    ) -> None:
        self._layouts, self._data_path, self._files = layouts, data_path, files
        self._is_remote = is_remote

    def load(self, rows: np.ndarray, keeps_all: bool) -> Iterator[Outcome | None]:
        """In the order given. Nothing is read while the caller is not waiting for it."""
        for batch in _batches(rows, _KEPT_BATCH_BYTES if keeps_all else _BATCH_BYTES):
            outcomes: Outcomes = self._batch(batch)[::-1] if len(batch) > 1 else [None]
            while outcomes:  # Each is given away, so its memory goes when the caller lets go.
                yield outcomes.pop()

    def _batch(self, rows: np.ndarray) -> Outcomes:
        # Where requests are slow, it pays to copy larger tensors and to read through larger gaps.
        limit = _SHARED_READ_BYTES if self._is_remote else _DIRECT_BYTES
        places = np.lexsort((rows[:, OFFSET], rows[:, SHARD]))
        places = places[rows[places, LAYOUT] != UNUSUAL]
        is_large = rows[places, SIZE] >= limit
        large, shared = places[is_large], places[~is_large]
        layouts = map(self._layouts.__getitem__, rows[large, LAYOUT].tolist())
        direct = large[np.array([layout.nbytes is not None for layout in layouts], bool)]
        direct = direct[np.argsort(rows[direct, SIZE] < _APART_BYTES, kind="stable")]
        runs = _runs(rows[shared], max_gap=limit // 8)
        threads = thread_count(True) if self._is_remote else 1  # Copying out holds the GIL.
        loaded = list(itertools.chain.from_iterable(map_all(self._copy_out, runs, threads)))
        loaded += self._read_direct(rows[direct]) if len(direct) else []
        sources = np.full(len(rows), len(loaded), np.intp)
        sources[np.append(shared, direct)] = np.arange(len(loaded))
        loaded.append(None)
        return list(map(loaded.__getitem__, sources.tolist()))

    def _read_direct(self, rows: np.ndarray) -> Outcomes:
        shards, offsets, sizes, crcs, numbers = rows.T.tolist()
        kinds = itertools.groupby(sizes, lambda size: size < _APART_BYTES)
        rooms = [room for _, alike in kinds for room in allocate(list(alike))]
        reads = list(zip(map(self._data_path, shards), offsets, rooms, strict=True))
        filled = self._files.fill(reads, self._is_remote)
        outcomes: Outcomes = []
        for found, crc, number, room in zip(filled, crcs, numbers, rooms, strict=True):
            if found == crc:
                layout = self._layouts[number]
                outcomes.append(np.ndarray(layout.shape, layout.numpy, room.array))
            else:
                outcomes.append(None if isinstance(found, int) else _shared(found))
        return outcomes

    def _copy_out(self, rows: np.ndarray) -> Outcomes:
        shard, first = rows[0, : OFFSET + 1].tolist()
        _, starts, sizes, crcs, numbers = (rows - [0, first, 0, 0, 0]).T.tolist()
        try:
            file = self._files[self._data_path(shard)]
            file.read_into(first, memoryview(data := bytearray(starts[-1] + sizes[-1])))
        except OpError as error:
            return [_shared(error)] * len(rows)
        outcomes: Outcomes = []
        layouts = self._layouts
        for start, size, crc, number in zip(starts, sizes, crcs, numbers, strict=True):
            try:
                outcomes.append(decode(data[start : start + size], crc, layouts[number]))
            except DataLossError:
                outcomes.append(None)
            except UnloadableError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes


def _batches(rows: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    totals = np.cumsum(np.append(0, np.minimum(rows[:, SIZE], limit + 1)))
    start = 0
    while start < len(rows):
        fitting = int(totals.searchsorted(totals[start] + limit, "right")) - 1 - start
        yield rows[start : (start := start + max(1, min(fitting, _BATCH_TENSORS)))]


def _shared(error: OpError) -> OpError | None:
    """The outcome for each tensor of a read that failed. A short file may still hold some."""
    return None if isinstance(error, DataLossError) else error.with_traceback(None)


def _runs(rows: np.ndarray, max_gap: int) -> list[np.ndarray]:
    """`rows`, which are in the order of their bytes, in groups that one read should serve."""
    shards, offsets, sizes = rows.T[: SIZE + 1]
    gaps = offsets[1:] - (offsets + sizes)[:-1]
    is_apart = (gaps < 0) | (gaps >= max_gap) | (np.diff(shards) != 0)
    is_apart |= np.diff(offsets // _SHARED_READ_BYTES) != 0
    return np.split(rows, np.flatnonzero(is_apart) + 1) if len(rows) else []
