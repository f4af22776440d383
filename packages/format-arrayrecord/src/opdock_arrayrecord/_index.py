"""Random access to many files, through their footers."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import opdock
from opdock.errors import DataLossError
from opdock.parallel import map_all
from opdock_arrayrecord._codecs import inflate
from opdock_arrayrecord._decoding import Damage, decode, describe, spans
from opdock_arrayrecord._file import ArrayRecordFile
from opdock_arrayrecord._framing import BEGIN, NUMBER, measure, open_chunk, place_records
from opdock_io import OpenFiles
from opdock_io.compiling import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    compiled,
    copy_bytes,
    inlined,
)

_REMOTE_REQUESTS = 16
#: How much is decoded at a time: enough to be worth a thread, or a round of requests.
_LOCAL_SPAN, _REMOTE_SPAN = 5 << 18, 1 << 26
_CHUNK_COST = 4096  # A chunk takes as long as this many more bytes would.
_SCRATCH_SIZE = 1 << 20
_SMALL_READ = 1 << 14  # Below this, to read and copy is quicker than to fill.


class _Scratch(threading.local):
    """Where a thread reads a lone chunk."""

    def __init__(self) -> None:
        data = np.empty(_SCRATCH_SIZE, np.uint8)
        self.views = data, data.data


_scratch = _Scratch()


class FooterIndex(opdock.RecordIndex):
    """The files' layouts side by side, with their records numbered through."""

    def __init__(self, paths: Sequence[str], max_open_files: int) -> None:
        self._paths, self._is_remote = paths, opdock.env().file_system(paths[0]).is_remote
        threads = _REMOTE_REQUESTS if self._is_remote else opdock.env().num_schedulable_cpus()
        layouts, sizes = zip(*map_all(_layout_and_size, paths, threads), strict=True)
        self.counts = [int(layout[NUMBER, -1]) for layout in layouts]
        self._columns = np.cumsum([0, *(layout.shape[1] for layout in layouts)], dtype=np.int64)
        for layout, first in zip(layouts, self.firsts, strict=False):
            layout[NUMBER] += first
        self._layout = np.concatenate(layouts, axis=1)
        # Files are opened late and again, when the working folder may be another.
        self._files = OpenFiles(list(map(opdock.paths.absolute, paths)), sizes, max_open_files)
        self._latest: tuple[int, opdock.Chunk] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def record(self, index: int) -> bytes:
        """A small, sound chunk takes fewer calls than `_decode` makes."""
        chunk, row, file, begin, extent, count, size = _locate(self._layout, self._columns, index)
        is_small = extent <= _SCRATCH_SIZE and size <= _SCRATCH_SIZE
        if is_small and not (count > 1 and self._kept(chunk)):
            data, view = _scratch.views
            opened = self._files[file]  # Held, so that it stays open for the read.
            if extent < _SMALL_READ:
                filled = len(raw := opened.read(begin, extent))
                view[:filled] = raw
            else:
                filled = opened.fill(begin, view[:extent])
            status, codec, first, last, decoded, start, end = _open(data, self._layout, chunk)
            is_sound = filled == extent and not status
            if is_sound and (values := inflate(codec, view[start:end], size)) is not None:
                if count == 1:
                    return bytes(values)
                if (sizes := inflate(codec, view[first:last], decoded)) is not None:
                    self._keep(chunk, count, sizes, bytes(values))
        found = self._kept(chunk) or self._decode(np.array([chunk], np.int64))
        return bytes(found.data.data[(at := found.offsets[row]) : at + found.lengths[row]])

    def take(self, indices: Ints) -> opdock.Chunk:
        """Each chunk is decoded once, and only the records asked for are kept."""
        offsets, lengths = np.empty((2, len(indices)), np.int64)
        if not len(indices):
            return opdock.Chunk(b"", offsets, lengths)
        order, plan = indices.argsort(), np.zeros((5, len(indices) + 1), np.int64)
        used = _plan(self._layout, indices[order], plan)
        rows, chunks, firsts, before, weights = plan

        def pick(run: tuple[int, int]) -> tuple[Bytes, Ints]:
            start, stop = run
            found = self._decode(chunks[start:stop])
            wanted = rows[firsts[start] : firsts[stop]] - before[start]
            sizes = found.lengths[wanted]
            if len(wanted) == len(found.lengths) and (wanted[1:] > wanted[:-1]).all():
                return found.data, sizes
            kept = np.empty(sizes.sum(), np.uint8)
            _gather(found.data, found.offsets[wanted], sizes, kept)
            return kept, sizes

        total = int(weights[used])
        pieces = total // (_REMOTE_SPAN if self._is_remote else _LOCAL_SPAN) + 1
        if pieces == 1:
            data, sizes = pick((0, used))
        else:
            runs = spans(weights[: used + 1], total // pieces + total // used)
            # Any other thread belongs to a pool, which keeps the cores busy already.
            is_alone = threading.current_thread() is threading.main_thread()
            parts = map_all(pick, runs, opdock.env().num_schedulable_cpus() if is_alone else 1)
            data, sizes = map(np.concatenate, zip(*parts, strict=True))
        offsets[order], lengths[order] = sizes.cumsum() - sizes, sizes
        return opdock.Chunk(data, offsets, lengths)

    def positions(self, file: int) -> Ints:
        begins, numbers, _ = self._layout[:, self._columns[file] : self._columns[file + 1]]
        following = np.repeat((begins - numbers + 1)[:-1], np.diff(numbers))
        following += np.arange(numbers[0], numbers[-1], dtype=np.int64)
        return np.concatenate([np.zeros(1, np.int64), following])[:-1]

    def layout(self) -> memoryview:
        return self._layout.data

    def close(self) -> None:
        self._files.clear()
        self._latest = None

    def _read(self, chunks: Ints) -> Bytes:
        """The extents of ascending chunks, end to end."""
        requests = np.empty((len(chunks), 4), np.int64)
        count, size = _requests(self._layout, self._columns, chunks, requests)
        data, requests = np.empty(size, np.uint8), requests[:count]
        if count == 1:
            opened = self._files[int(requests[0, 0])]  # Held, so that it stays open for the read.
            filled = np.array([opened.fill(int(requests[0, 1]), data.data)], np.int64)
        elif self._is_remote:
            each = map_all(partial(self._files.fill, data), requests[:, None], _REMOTE_REQUESTS)
            filled = np.concatenate(each)
        else:
            filled = self._files.fill(data, requests)
        if filled.sum() != size:
            file, offset, *_ = requests[filled != requests[:, 3]][0]
            problem = f"it was cut short while open, and lacks what followed byte {offset:,}."
            raise DataLossError(problem, path=self._paths[file])
        return data

    def _kept(self, chunk: int) -> opdock.Chunk | None:
        """The latest group is kept, since look-ups in order ask for it many times."""
        return latest[1] if (latest := self._latest) and latest[0] == chunk else None

    def _keep(self, chunk: int, count: int, sizes: bytes, values: bytes) -> None:
        places, chunks = np.empty((3, count), np.int64), np.array((chunk,), np.int64)
        if place_records(np.frombuffer(sizes, np.uint8), self._layout, chunks, places):
            data = np.frombuffer(values, np.uint8)
            self._latest = chunk, opdock.Chunk(data, places[0], places[1])

    def _decode(self, chunks: Ints) -> opdock.Chunk:
        first = int(chunks[0])
        if len(chunks) == 1 and (kept := self._kept(first)):
            return kept
        file = int(self._columns.searchsorted(first, "right")) - 1
        try:
            found = decode(self._paths[file], self._read(chunks), self._layout, chunks)
        except Damage as damage:
            if len(chunks) == 1:
                place = describe(self._layout, first, int(self.firsts[file]))
                raise DataLossError(f"{place} {damage}.", path=self._paths[file]) from None
        else:
            if len(chunks) == 1 and len(found.lengths) > 1:
                self._latest = first, found
            return found
        # To name the one that is damaged.
        each = [self._decode(one) for one in chunks.reshape(-1, 1)]
        lengths = np.concatenate([found.lengths for found in each])
        values = np.concatenate([found.data for found in each])
        return opdock.Chunk(values, lengths.cumsum() - lengths, lengths)


def _layout_and_size(path: str) -> tuple[Ints, int]:
    with opdock.env().file_system(path).open_read(path) as opened:
        file = ArrayRecordFile(path, opened)
        try:
            return file.layout(), file.size
        except Damage:
            remedy = 'Reading it in order, with on_error="skip", gives what is left.'
            raise DataLossError(f"{file.diagnose()}.", path=path, remedy=remedy) from None


@inlined
def _last_at_most(ascending: Ints, value: int) -> int:
    low, high = 0, len(ascending)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if ascending[middle] <= value else (low, middle)
    return low


@compiled(TABLE, INTS, INT, nogil=False)
def _locate(layout: Ints, columns: Ints, index: int) -> tuple[int, ...]:
    chunk = _last_at_most(layout[NUMBER], index)
    extent, count, size = measure(layout, chunk)
    row, file = index - layout[NUMBER, chunk], _last_at_most(columns, chunk)
    return chunk, row, file, layout[BEGIN, chunk], extent, count, size


@compiled(OUT_BYTES, TABLE, INT)
def _open(data: Bytes, layout: Ints, chunk: int) -> tuple[int, ...]:
    return open_chunk(data, 0, layout, chunk)


@compiled(TABLE, INTS, TABLE, nogil=False)
def _plan(layout: Ints, ascending: Ints, plan: Ints) -> int:
    """Counts the chunks that hold some records, and fills the rows of `plan`.

    The first has each record's place among all that those chunks hold. The rest have, for each
    chunk: its column in `layout`, and the wanted records, records and cost that come before it.
    """
    rows, chunks, firsts, before, weights = plan[0], plan[1], plan[2], plan[3], plan[4]
    used = chunk = 0
    for i in range(len(ascending)):
        if not used or ascending[i] >= layout[NUMBER, chunk + 1]:
            chunk = _last_at_most(layout[NUMBER], ascending[i])
            extent, count, size = measure(layout, chunk)
            chunks[used], before[used + 1] = chunk, before[used] + count
            weights[used + 1] = weights[used] + max(extent, size) + _CHUNK_COST
            used += 1
        rows[i], firsts[used] = before[used - 1] + ascending[i] - layout[NUMBER, chunk], i + 1
    return used


@compiled(TABLE, INTS, INTS, TABLE, nogil=False)
def _requests(layout: Ints, columns: Ints, chunks: Ints, out: Ints) -> tuple[int, int]:
    """What to ask of `OpenFiles.fill`, with neighbours joined. Gives their number and size."""
    count = size = 0
    for i in range(len(chunks)):
        chunk = chunks[i]
        if not i or chunk != chunks[i - 1] + 1:
            out[count, 0], out[count, 1] = _last_at_most(columns, chunk), layout[BEGIN, chunk]
            out[count, 2], out[count, 3] = size, 0
            count += 1
        extent = measure(layout, chunk)[0]
        out[count - 1, 3] += extent
        size += extent
    return count, size


@compiled(BYTES, INTS, INTS, OUT_BYTES)
def _gather(data: Bytes, offsets: Ints, lengths: Ints, out: Bytes) -> None:
    to = 0
    for i in range(len(offsets)):
        copy_bytes(out, to, data, offsets[i], lengths[i])
        to += lengths[i]
