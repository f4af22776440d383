"""One epoch, shuffled.

The files, or the stretches that a few large ones are cut into, are shuffled and dealt into groups.
A window takes records from all of a group in proportion to their sizes, so that they end together,
and is then permuted. The order depends on the records and the seed alone, never on how reads were
chunked: saved states rely on it.
"""

import warnings
from collections.abc import Generator
from contextlib import closing, suppress

import numpy as np

from opdock.errors import DataLossError, InvalidArgumentError
from opdock.parallel import map_all
from opdock.paths import redact
from opdock_io._datasets.catalog import MOST_FILES_TO_CUT, Catalog
from opdock_io._datasets.cutting import Stretch, cut
from opdock_io._datasets.parts import CHUNK_SIZE, PartReader, Supply
from opdock_io._datasets.position import Bookmark, Position, Run
from opdock_io._datasets.sharding import Part
from opdock_io._formats.cursor import gives_chunks
from opdock_io._native.jit import Ints
from opdock_io._native.records import LENGTH, NEXT, NUMBER, Records, count_until

FILES_PER_GROUP = 64
WINDOW_BYTES = 32 << 20
_FIRST_RECORDS = 128 << 20  # The most that one record from each file of a group should take.
_BYTES_PER_ROW = 96  # What a record takes in a window beside its contents.
_ENOUGH_FILES = 12  # So many files of one size mix well enough in a batch, even whole.
_PAST_STRETCH = 4096
_SMALL_GROUP = 4 << 20  # Below this many bytes, threads cost more than they save.


class Shuffle:
    """`window` is in records, and None means WINDOW_BYTES. `cuts` is `Source.cuts`."""

    def __init__(self, seed: int, window: int | None, catalog: Catalog, cuts: bool | None) -> None:
        self.seed, self.window, self._catalog, self._cuts = seed, window, catalog, cuts
        # NumPy never changes what RandomState gives, as it may for Generator.
        self._random = np.random.RandomState()

    def runs(self, supply: Supply, number: int, start: Position) -> Generator[Run, None, None]:
        """The windows of the epoch `number`, from `start` on."""
        key = (self.seed & 0xFFFFFFFF, self.seed >> 32, number, *np.ravel(supply.shards).tolist())
        stretches = self._stretches(supply)
        order = self._permutation(len(stretches), *key)
        groups = -(-len(stretches) // _files_per_group(supply, len(stretches)))
        if len(stretches) > len(supply.parts):
            dealt = _dealt_evenly(order, groups)
        else:
            dealt = [order[group::groups] for group in range(groups)]
        for group in range(start.group, groups):
            yield from self._windows(supply, [stretches[i] for i in dealt[group]], key, start)
            start = Position(start.epoch, group + 1)

    def _stretches(self, supply: Supply) -> list[Stretch]:
        """Whole files, unless a few hold most of the data and outgrow the window."""
        parts, sizes = supply.parts, supply.sizes
        whole = [Stretch(part, sizes[part.file] // part.stride) for part in parts]
        are_few = len(sizes) <= FILES_PER_GROUP or max(sizes) * _ENOUGH_FILES > sum(sizes)
        may_cut = self._cuts and are_few and len(sizes) <= MOST_FILES_TO_CUT
        size = sum(sizes[part.file] for part in parts)
        if not (may_cut and gives_chunks(supply.reader) and self._outgrows(size, size // 8)):
            return whole
        self._catalog.make_room_for_marks()
        stamps = supply.snapshot.stamps()
        marks = map_all(lambda part: self._catalog.marks(part.file, stamps), parts, supply.threads)
        stretches = cut(parts, sizes, marks)
        return stretches if self._outgrows(size, sum(s.records for s in stretches)) else whole

    def _outgrows(self, size: int, records: int) -> bool:
        if self.window is None:
            return size + _BYTES_PER_ROW * records > WINDOW_BYTES
        return records > self.window

    def _windows(
        self, supply: Supply, stretches: list[Stretch], key: tuple[int, ...], start: Position
    ) -> Generator[Run, None, None]:
        places = start.places or [stretch.start for stretch in stretches]
        if len(places) != len(stretches):
            raise InvalidArgumentError(
                f"The state has {len(places)} places for {len(stretches)} files."
            )
        chunk_size = min(CHUNK_SIZE, WINDOW_BYTES // 4 // len(stretches))
        by_count = self.window is not None and all(stretch.records for stretch in stretches)
        feeds = [
            _Feed(supply, stretch, place, chunk_size, self.window is None, by_count)
            for stretch, place in zip(stretches, places, strict=True)
        ]
        is_small = sum(each.size for each in stretches) <= _SMALL_GROUP and not supply.is_remote
        ahead = 0 if is_small or supply.pool.threads == 1 else len(feeds)
        for feed in feeds:
            feed.reader.request.threads = supply.threads // len(feeds)
        try:
            while live := [feed for feed in feeds if feed.place]:
                position = start._replace(places=tuple(feed.place for feed in feeds))
                shares = _shares(live, self.window or WINDOW_BYTES, start.window)
                taken = supply.pool.map(lambda s: s[0].take(s[1]), shares, lambda: ahead)
                if chunks := [chunk for chunks in taken for chunk in chunks]:
                    if start.window > 1 and not self._catalog.has_warned:
                        self._warn_if_uncut(supply, stretches)
                    window = Records.join(chunks)
                    order = self._permutation(len(window), *key, start.group, start.window)
                    yield Run(window[order[start.taken :]], position)
                    del window, chunks
                start = start._replace(window=start.window + 1, taken=0)
        finally:
            for feed in feeds:
                feed.reader.close()

    def _warn_if_uncut(self, supply: Supply, stretches: list[Stretch]) -> None:
        largest = max(stretches, key=lambda stretch: stretch.size)
        is_dominant = largest.size * _ENOUGH_FILES * largest.part.stride > sum(supply.sizes)
        if self._cuts is not None and is_dominant and not largest.records:
            self._catalog.has_warned = True
            warnings.warn(
                f"The data outgrows the shuffle's window, and "
                f"{redact(supply.paths[largest.part.file])} cannot be cut into parts as a plain "
                "local file can, so its records keep roughly their order. Write it as "
                f'{FILES_PER_GROUP} or more shards, or uncompressed and read with shuffle="global",'
                " or raise shuffle_window.",
                stacklevel=2,
            )

    def _permutation(self, count: int, *key: int) -> np.ndarray:
        self._random.seed(np.array(key, np.uint32))  # Making a new one takes ten times as long.
        return self._random.permutation(count)


def _dealt_evenly(order: Ints, groups: int) -> list[Ints]:
    """Each group gets one of every few neighbours, so it is a fair sample of sorted data."""
    numbers = np.arange(len(order))
    group_of = np.empty_like(numbers)
    group_of[np.lexsort((order, numbers // groups))] = numbers % groups
    return [order[group_of[order] == group] for group in range(groups)]


def _files_per_group(supply: Supply, stretches: int) -> int:
    """A window holds a record of each file at least, so large records need smaller groups.

    Their size is judged by the first of the median file.
    """
    files = sorted((part.file for part in supply.parts), key=supply.sizes.__getitem__)
    if stretches < 2 or supply.sizes[files[len(files) // 2]] <= _FIRST_RECORDS // FILES_PER_GROUP:
        return FILES_PER_GROUP
    reader = PartReader(supply, Part(files[len(files) // 2]), chunk_size=1)
    reader.request.skips_damage = False
    with closing(reader), suppress(DataLossError):  # It is reported in its turn.
        if chunk := reader.read():
            return min(FILES_PER_GROUP, max(1, _FIRST_RECORDS // int(chunk.rows[0, LENGTH] or 1)))
    return FILES_PER_GROUP


class _Feed:
    """One stretch's supply to the windows. `place` is that of the next record that it will give."""

    def __init__(
        self,
        supply: Supply,
        stretch: Stretch,
        place: Bookmark,
        chunk_size: int,
        counts_bytes: bool,
        weighs_records: bool,
    ) -> None:
        self.place, self._stop, self._stride = place, stretch.stop, stretch.part.stride
        self.weight = max(1, stretch.size + _BYTES_PER_ROW * stretch.records)
        if weighs_records:
            self.weight = stretch.records
        #: The bytes that it is likely to have left.
        self._left = stretch.size * self._stride + _PAST_STRETCH if stretch.records else 1 << 62
        self._chunk_size = chunk_size
        self.reader = PartReader(supply, stretch.part, *place or (0, 0), chunk_size)
        self._counts_bytes = counts_bytes
        self._has_ended = False
        self._rest: Records | None = None

    def _read(self, quota: int) -> Records | None:
        """One read for each window is fastest, and leaves the least over."""
        wanted = max(self._chunk_size, min(quota, CHUNK_SIZE) if self._counts_bytes else 0)
        self.reader.request.size = size = min(wanted, max(self._left, _PAST_STRETCH))
        self._left = self._left - size if self._left > size else 2 * size  # Or it was too low.
        if self._has_ended or not (chunk := self.reader.read()):
            return None
        if self._stop is not None and chunk.rows[-1, NEXT] >= self._stop:
            self._has_ended = True
            return chunk[: chunk.rows[:, NEXT].searchsorted(self._stop, "right")]
        return chunk

    def take(self, quota: int) -> list[Records]:
        """Records until their count, or the memory that they hold, reaches `quota`."""
        chunks: list[Records] = []
        while quota > 0:
            chunk, self._rest = self._rest or self._read(quota), None
            if not chunk:
                self.place = None
                self.reader.close()
                return chunks
            count, cost = min(len(chunk), quota), len(chunk)
            if self._counts_bytes:
                count, cost = count_until(chunk.rows, quota, self._stride, _BYTES_PER_ROW)
            if count < len(chunk):
                self._rest = chunk[count:]
                chunk = chunk[:count]
            chunks.append(chunk)
            quota -= cost
        self.place = int(chunks[-1].rows[-1, NEXT]), int(chunks[-1].rows[-1, NUMBER]) + 1
        return chunks


def _shares(feeds: list[_Feed], total: int, window: int) -> list[tuple[_Feed, int]]:
    """Whole shares of `total` by size. Rounding moves on each window, so small files get turns."""
    whole = sum(feed.weight for feed in feeds)
    rounding = whole * (window * 40503 % 65536) // 65536  # Steps of the golden ratio.
    shares, reached, given = [], 0, 0
    for feed in feeds:
        reached += feed.weight
        share = (reached * total + rounding) // whole - given
        given += share
        shares += [(feed, share)] if share else []
    return shares
