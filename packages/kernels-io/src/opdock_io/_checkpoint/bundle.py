"""Reads the V2 format: an index table, and data files that its entries point into."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

import opdock
from opdock.errors import DataLossError, OpError, UnimplementedError
from opdock_io._checkpoint import slices
from opdock_io._checkpoint.batches import BatchLoader
from opdock_io._checkpoint.data_files import DataFiles, thread_count
from opdock_io._checkpoint.entries import LAYOUT, ROW, UNUSUAL, EntryDecoder
from opdock_io._checkpoint.index import Outcome, TensorIndex, assemble, attempt, whole
from opdock_io._checkpoint.layout import Layout, TensorInfo, decode_layout
from opdock_io._checkpoint.slices import Box, Slice
from opdock_io._checkpoint.stored import Stored, load
from opdock_io._checkpoint.table import Entries, SortedTable
from opdock_io._files.shard_names import ShardSet, parse_shard
from opdock_io._native.checksum import unmask
from opdock_protos.checkpoint import BundleEntryProto, BundleHeaderProto
from opdock_protos.schema import parse

INDEX_SUFFIX, DATA_SUFFIX = ".index", ".data"
_OTHER_SUFFIXES = (INDEX_SUFFIX, ".meta")
HEADER_KEY = b""
VERSION = 1

_LARGE_PART_BYTES = 16 << 20  # It is read on several threads by itself.
_SMALL_PART_BYTES = 256 << 10  # It takes less time to read from a disk than to hand to a thread.

_unpack = ROW.unpack


def data_path(prefix: str, shard: int = 0, count: int = 1) -> str:
    return ShardSet(DATA_SUFFIX, count).path(shard).join(split_query(prefix))


def index_path(prefix: str) -> str:
    return INDEX_SUFFIX.join(split_query(prefix))


def prefix_of(member: str) -> str | None:
    """The prefix of the checkpoint that has a file of this name, or None if none could."""
    base, query = split_query(member)
    stem, dot, extension = base.rpartition(".")
    shard = parse_shard(dot + extension)
    is_member = shard[0].stem == DATA_SUFFIX if shard else dot + extension in _OTHER_SUFFIXES
    return stem + query if is_member else None


def split_query(path: str) -> tuple[str, str]:
    """An HTTP URL's query goes with each of a checkpoint's files, after its suffix."""
    base = path.partition("?")[0] if opdock.paths.scheme_of(path) in ("http", "https") else path
    return base, path[len(base) :]


class BundleIndex(TensorIndex):
    """`contents` is the index file. Each of its blocks is parsed when first needed."""

    def __init__(self, prefix: str, contents: bytes) -> None:
        def read(offset: int, length: int) -> bytes:
            return contents[offset : offset + length]

        self.path = index_path(prefix)
        self._is_remote = opdock.env().file_system(self.path).is_remote
        self._table = table = SortedTable(self.path, len(contents), read)
        self._block = block = functools.cache(lambda number: table.block(number, read))
        self.shard_count = count = self._read_header().num_shards
        self._data_path = functools.cache(lambda shard: data_path(prefix, shard, count))
        decoder = EntryDecoder(count)
        self._layouts = decoder.layouts
        self._rows = functools.cache(lambda number: _rows_of(block(number), decoder))
        self._recent: Entries = {}  # Rows of one block. Names are mostly asked for in order.

    def _read_header(self) -> Any:
        encoded = self._value(HEADER_KEY)
        header = attempt(parse, BundleHeaderProto, encoded or b"")
        if encoded is None or isinstance(header, OpError):
            raise DataLossError(f"{self.path} is a table, but not the index of a checkpoint.")
        if header.version.min_consumer > VERSION or VERSION in header.version.bad_consumers:
            raise UnimplementedError(
                f"{self.path} needs a reader newer than version {VERSION} of the format."
            )
        if header.endianness:
            raise UnimplementedError(
                f"{self.path} is big-endian. Save it again with TensorFlow on a little-endian "
                "machine."
            )
        return header

    def __contains__(self, name: bytes) -> bool:
        return name in self._recent or name in self._rows(self._table.find(name))

    def names(self) -> list[bytes]:
        return list(self._tensors)

    def layouts(self) -> list[Layout]:
        numbers = _as_array(self._tensors.values())[:, LAYOUT].tolist()
        pairs = zip(map(self._layouts.get, numbers), self._tensors, strict=True)
        return [layout or self._entry(name)[1] for layout, name in pairs]

    def info(self, name: bytes) -> TensorInfo:
        entry, layout = self._entry(name)
        parts = [self._part(name, layout, part) for part in self._slices(entry, layout)]
        nbytes = sum(part.size for part in parts) if parts else entry.size
        return TensorInfo(layout.dtype, layout.shape, nbytes)

    def read(self, name: bytes, files: DataFiles, wanted: Box | None = None) -> np.ndarray:
        shard, offset, size, crc, number = _unpack(self._recent.get(name) or self._row(name))
        if number != UNUSUAL and wanted is None:
            return load(files, self._data_path(shard), offset, size, crc, self._layouts[number])
        entry, layout = self._entry(name)
        if wanted is None and not entry.slices:
            return load(files, *self._stored(entry, layout))
        return self._assemble(name, entry, layout, files, wanted or whole(layout.shape))

    def read_each(
        self, names: Sequence[bytes] | None, files: DataFiles, keeps_all: bool
    ) -> Iterator[Outcome]:
        rows = self._tensors.values() if names is None else map(self._row, names)
        loader = BatchLoader(self._layouts, self._data_path, files, self._is_remote)
        outcomes = loader.load(_as_array(rows), keeps_all)
        for name in self._tensors if names is None else names:
            outcome = next(outcomes)
            yield attempt(self.read, name, files) if outcome is None else outcome
            del outcome  # So that it is not held while the next one loads.

    @functools.cached_property
    def _tensors(self) -> Entries:
        rows: Entries = {}
        for number in range(len(self._table)):
            rows.update(self._rows(number))
        return rows

    def _row(self, name: bytes) -> bytes:
        if (row := self._recent.get(name)) is not None:
            return row
        self._recent = rows = self._rows(self._table.find(name))
        return rows[name]

    def _value(self, key: bytes) -> bytes | None:
        return self._block(self._table.find(key)).get(key)

    def _entry(self, key: bytes) -> tuple[Any, Layout]:
        if (encoded := self._value(key)) is None:
            raise self._damaged("one of its parts has no entry.")
        try:
            entry = BundleEntryProto.FromString(encoded)
            return entry, decode_layout(entry.dtype, entry.shape)
        except (DecodeError, DataLossError) as error:
            raise self._damaged(error) from None

    def _stored(self, entry: Any, layout: Layout) -> Stored:
        shard, offset, size = entry.shard_id, entry.offset, entry.size
        if not 0 <= shard < self.shard_count or offset < 0 or size < 0:
            raise self._damaged(f"it gives {size:,} bytes at byte {offset:,} of shard {shard}.")
        if size not in layout.sizes:
            raise self._damaged(
                f"it gives {size:,} bytes for {layout.dtype} values of shape {list(layout.shape)}."
            )
        return Stored(self._data_path(shard), offset, size, unmask(entry.crc32c), layout)

    def _slices(self, entry: Any, layout: Layout) -> tuple[Slice, ...]:
        try:
            return _slices_of(entry.SerializeToString(), layout.shape) if entry.slices else ()
        except DataLossError as error:
            raise self._damaged(error) from None

    def _part(self, name: bytes, layout: Layout, part: Slice) -> Stored:
        entry, own = self._entry(part.key(name))
        if (own.dtype, own.shape) != (layout.dtype, part.own_shape):
            raise self._damaged(f"a part has the dtype {own.dtype} and shape {list(own.shape)}.")
        return self._stored(entry, own)

    def _assemble(
        self, name: bytes, entry: Any, layout: Layout, files: DataFiles, wanted: Box
    ) -> np.ndarray:
        if entry.slices:
            needed = slices.parts_within(wanted, self._slices(entry, layout), self.path)
            parts = {part: self._part(name, layout, part) for part in needed}
        else:
            parts = {Slice.whole(layout.shape): self._stored(entry, layout)}
        self._check_parts(parts.values(), files)
        fills = [
            (part, functools.partial(stored.load_into, files)) for part, stored in parts.items()
        ]
        size = max((stored.size for stored in parts.values()), default=0)
        is_parallel = size < _LARGE_PART_BYTES and (self._is_remote or size > _SMALL_PART_BYTES)
        return assemble(layout, wanted, fills, thread_count(self._is_remote) if is_parallel else 1)

    def _check_parts(self, parts: Iterable[Stored], files: DataFiles) -> None:
        """Each part must have bytes of its own, which bounds the whole by the files' sizes."""
        path, end = "", 0
        for part in sorted(parts, key=lambda part: (part.path, part.offset)):
            part.check_inside(files[part.path])
            if part.path == path and part.offset < end:
                raise self._damaged("two of its parts share bytes.")
            path, end = part.path, part.offset + part.size

    def _damaged(self, reason: object) -> DataLossError:
        return DataLossError(f"{self.path} is damaged: {reason}")


@functools.lru_cache(maxsize=16)
def _slices_of(entry: bytes, shape: tuple[int, ...]) -> tuple[Slice, ...]:
    return tuple(slices.from_proto(shape, p) for p in BundleEntryProto.FromString(entry).slices)


def _rows_of(block: Entries, decoder: EntryDecoder) -> Entries:
    """Of its tensors. Their names follow the header's key and those of the parts."""
    rows = dict(zip(block, decoder.rows(block.values()), strict=True))
    for key in itertools.takewhile(lambda key: key < b"\x01", block):
        if key == HEADER_KEY or slices.is_part_key(key):
            del rows[key]
    return rows


def _as_array(rows: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(rows), np.int64).reshape(-1, ROW.size // 8)
