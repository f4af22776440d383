"""Where every record of many plain TFRecord files is, and the reading of many at once."""

import sys
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

import opdock
from opdock.errors import DataLossError
from opdock.parallel import Pool, map_all
from opdock_io._files.open_files import OpenFiles
from opdock_io._files.patterns import REMOTE_REQUESTS, Files, is_remote, sizes_of, threads_for
from opdock_io._formats.tfrecord import dali
from opdock_io._formats.tfrecord.framing import FOOTER_SIZE, HEADER_SIZE, OVERHEAD
from opdock_io._formats.tfrecord.look_up import first_unsound, is_sound, read_record, read_records
from opdock_io._formats.tfrecord.scan import scan
from opdock_io._native.jit import INTS, TABLE, Bytes, Ints, compiled
from opdock_io._native.objects import contents_address, identity

_LONG_SECONDS = 2
_LARGE = 1 << 14  # From this size, to save a copy matters more than to read neighbours together.
_PAYLOAD = slice(HEADER_SIZE, -FOOTER_SIZE)


class OffsetIndex(opdock.RecordIndex):
    """Offsets count as though the files were joined: record `i` is `bounds[i]` to `bounds[i + 1]`.

    File `f` starts at the offset `bases[f]`, with the record `firsts[f]`.
    """

    def __init__(self, paths: Sequence[str], stored: Files | None, max_open_files: int) -> None:
        self.counts, self._bounds = _joined(_offsets(paths, stored), len(paths))
        self._paths, self._is_remote = paths, is_remote(paths[0])
        self._bases = self._bounds[self.firsts]
        self._reads_each = not self._is_remote and self._bases[-1] > _LARGE * len(self)
        # Files are opened late and again, when the working folder may be another.
        absolute = list(map(opdock.paths.absolute, paths))
        self._files = OpenFiles(absolute, np.diff(self._bases).tolist(), max_open_files)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_as_ints": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # For one record, `locate` and NumPy's integers would take longer than the read.
        self._as_ints = identity(self._bounds), self._bases.tolist(), self.firsts[1:].tolist()

    def record(self, index: int) -> bytes:
        bounds, bases, ends = self._as_ints
        file = bisect_right(ends, index)
        opened = self._files[file]  # Held, so that it stays open for the read.
        if record := read_record(opened.descriptor, bases[file], bounds, index):
            return record  # type: ignore[no-any-return]
        start, end = self._bounds.data[index : index + 2]
        data = opened.read(start - bases[file], size := end - start)
        if len(data) != size or not is_sound(contents_address(data), size):
            raise self._damage(index)
        return data[_PAYLOAD]

    def records(self, indices: Ints) -> list[bytes] | None:
        if not self._reads_each:
            return None
        order, found = indices.argsort(), []
        ascending = indices[order]
        files, starts = self.locate(ascending)[0], self._bounds[ascending]
        offsets, sizes = starts - self._bases[files], self._bounds[ascending + 1] - starts
        for rows, descriptors, _ in self._files.in_groups(files):
            found += read_records(descriptors, offsets[rows], sizes[rows])
        places = zip(order.argsort().tolist(), indices.tolist(), strict=True)
        return [found[place] or self.record(index) for place, index in places]

    def take(self, indices: Ints) -> opdock.Chunk:
        """The records are read in file order, and neighbours together."""
        spans, requests = (
            np.empty((2, len(indices)), np.int64),
            np.empty((len(indices), 4), np.int64),
        )
        files = self.locate(indices)[0]
        count, size = _plan(
            indices, indices.argsort(), files, self._bounds, self._bases, spans, requests
        )
        data, (offsets, lengths) = self._read(requests[:count], size), spans
        if (bad := first_unsound(data, offsets, lengths)) >= 0:
            raise self._damage(indices[bad])
        return opdock.Chunk(data, offsets, lengths)

    def positions(self, file: int) -> Ints:
        starts: Ints = self._bounds[self.firsts[file] : self.firsts[file + 1]] - self._bases[file]
        return starts

    def layout(self) -> memoryview:
        return self._bounds.data

    def close(self) -> None:
        self._files.clear()

    def _read(self, requests: Ints, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        if self._is_remote:
            each = map_all(partial(self._files.fill, data), requests[:, None], REMOTE_REQUESTS)
            filled = np.concatenate([requests[:0, 0], *each])
        else:
            filled = self._files.fill(data, requests)
        if filled.sum() != size:
            short = (filled != requests[:, 3]).argmax()
            cut = self._bases[requests[short, 0]] + requests[short, 1] + filled[short]
            raise self._damage(int(self._bounds.searchsorted(cut, "right")) - 1)
        return data

    def _damage(self, index: int) -> DataLossError:
        file, number = self.locate(index)
        return DataLossError(
            f"record {number:,} at byte {self._bounds[index] - self._bases[file]:,} (index "
            f"{index:,}) fails its checksums or is cut short. The file is damaged, or has changed "
            "and its index is stale.",
            path=self._paths[file],
        )


def _offsets(paths: Sequence[str], stored: Files | None) -> Iterator[Ints]:
    """Those of each file in turn. Only a few are in memory at once."""
    threads = min(threads_for(paths[0]), len(paths))
    with closing(Pool(threads - 1)) as pool:
        each = partial(pool.map, ahead=lambda: 4 * (threads - 1))
        if stored is None:
            within = threads_for(paths[0]) // threads
            with _progress(paths) as advance:
                yield from each(lambda path: scan(path, within, advance), paths)
        else:
            pairs = zip(paths, dali.find_indexes(stored, paths), strict=True)
            yield from each(lambda pair: dali.read_index(*pair), pairs)


def _joined(offsets: Iterator[Ints], files: int) -> tuple[list[int], Ints]:
    """The number of records in each file, and the bounds of all."""
    if files == 1:
        (bounds,) = offsets
        return [len(bounds) - 1], bounds
    counts, joined = [], array("q", [0])
    for each in offsets:
        counts.append(len(each) - 1)
        each += joined[-1]
        joined.frombytes(each.data.cast("B")[each.itemsize :])
    return counts, np.frombuffer(joined, np.int64)


@contextmanager
def _progress(paths: Sequence[str]) -> Iterator[Callable[[int], object]]:
    """On a terminal, a bar that shows once the wait is long."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield int
        return
    from tqdm import tqdm

    style: Any = {"unit": "B", "unit_scale": True, "leave": False, "delay": _LONG_SECONDS}
    with tqdm(desc="opdock: indexing", total=sum(sizes_of(paths)), **style) as bar:
        yield bar.update


@compiled(INTS, INTS, INTS, INTS, INTS, TABLE, TABLE, nogil=False)
def _plan(
    indices: Ints, order: Ints, files: Ints, bounds: Ints, bases: Ints, spans: Ints, requests: Ints
) -> tuple[int, int]:
    """Fills in `OpenFiles.fill`'s requests, and where each payload then is and its length.

    Returns the number of requests, and their size in all.
    """
    count = size = end = 0
    for i in order:
        start = bounds[indices[i]]
        if not count or start != end or files[i] != requests[count - 1, 0]:
            requests[count, 0], requests[count, 1] = files[i], start - bases[files[i]]
            requests[count, 2] = size
            count += 1
        end = bounds[indices[i] + 1]
        spans[0, i], spans[1, i] = size + HEADER_SIZE, end - start - OVERHEAD
        size += end - start
        requests[count - 1, 3] = size - requests[count - 1, 2]
    return count, size
