"""The sorted key-value table, LevelDB's, that holds a V2 index or a whole V1 checkpoint."""

import bisect
import itertools
import struct
from collections.abc import Callable

from opdock.errors import DataLossError, InvalidArgumentError
from opdock_io._native.checksum import crc32c, mask
from opdock_protos.wire import read_varints, varint

Read = Callable[[int, int], bytes]  # (offset, length) -> that many bytes
Entries = dict[bytes, bytes]

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")  # Compression and CRC, after each block.
_PLAIN, _SNAPPY = 0, 1
_RESTART_INTERVAL = 16
_ENTRIES_PER_BLOCK = 256 * _RESTART_INTERVAL
# Writers spell a key out at every restart, so real keys come to at most 16 times their block.
_MAX_KEY_GROWTH = 64


class SortedTable:
    """Knows where the blocks are. It keeps no file open, so each call is told how to read."""

    def __init__(self, path: str, size: int, read: Read) -> None:
        self.path = path
        self._end = size - FOOTER_BYTES
        footer = read(self._end, FOOTER_BYTES) if self._end >= 0 else b""
        if not footer.endswith(MAGIC):
            raise DataLossError(
                f"{path} is not a TensorFlow checkpoint, or is cut short: its {size:,} bytes do "
                f"not end as a table does.{_pointer_hint(size, read)}"
            )
        try:
            _, index_start = read_varints(footer, 2)
            self._read_block(footer, read)  # The metaindex is unused, but has a CRC too.
            index = self._read_block(footer[index_start:], read)
        except (DataLossError, InvalidArgumentError) as error:
            raise self._damaged(error.problem) from None
        self._limits = list(index)
        self._handles = list(index.values())
        if len(set(self._handles)) < len(index) or not index:
            raise self._damaged("it lists no blocks, or one block twice.")

    def __len__(self) -> int:
        """The number of blocks."""
        return len(self._limits)

    def find(self, key: bytes) -> int:
        """The number of the only block that may hold `key`."""
        return bisect.bisect_left(self._limits, key, hi=len(self._limits) - 1)

    def block(self, number: int, read: Read) -> Entries:
        try:
            block = self._read_block(self._handles[number], read)
        except (DataLossError, InvalidArgumentError) as error:
            raise self._damaged(error.problem) from None
        if block and not self.find(next(iter(block))) == number == self.find(next(reversed(block))):
            raise self._damaged(f"block {number} holds keys that belong in another.")
        return block

    def _read_block(self, handle: bytes, read: Read) -> Entries:
        (offset, size), _ = read_varints(handle, 2)
        if offset + size + _TRAILER.size > self._end:
            raise DataLossError(
                f"a block of {size:,} bytes at byte {offset:,} is outside the file."
            )
        stored = read(offset, size + _TRAILER.size)
        compression, crc = _TRAILER.unpack_from(stored, size)
        if mask(crc32c(memoryview(stored)[: size + 1])) != crc:
            raise DataLossError(f"the block at byte {offset:,} fails its checksum.")
        if compression == _SNAPPY:
            from opdock_io import snappy  # Only some tables need it.

            contents = snappy.uncompress(memoryview(stored)[:size])
            return _parse_block(contents, len(contents))
        if compression != _PLAIN:
            raise DataLossError(f"the block at byte {offset:,} has the compression {compression}.")
        return _parse_block(stored, size)

    def _damaged(self, reason: str) -> DataLossError:
        return DataLossError(f"{self.path} is damaged: {reason}")


def _pointer_hint(size: int, read: Read) -> str:
    is_pointer = read(0, min(size, 64)).startswith(b"version https://git-lfs")
    return " It is a Git LFS pointer: run `git lfs pull`." if is_pointer else ""


def _parse_block(data: bytes, size: int) -> Entries:
    restarts = int.from_bytes(data[size - 4 : size], "little")
    end = size - 4 * (restarts + 1)
    block: Entries = {}
    key, position, key_budget = b"", 0, size * _MAX_KEY_GROWTH
    while position < end:
        shared, fresh, length = data[position], data[position + 1], data[position + 2]
        if shared | fresh | length < 0x80:
            position += 3
        else:
            (shared, fresh, length), position = read_varints(data, 3, position)
            if (key_budget := key_budget - shared) < 0:
                raise DataLossError("a block's keys are far larger than the block.")
        value_start = position + fresh
        previous, key = key, key[:shared] + data[position:value_start]
        if key <= previous and block:
            raise DataLossError("a block's keys are out of order.")
        position = value_start + length
        block[key] = data[value_start:position]
    if position != end:
        raise DataLossError("a block's entries overrun it.")
    return block


def build_table(entries: Entries) -> bytes:
    table, index, keys = bytearray(), {}, sorted(entries)
    for start in range(0, len(keys), _ENTRIES_PER_BLOCK):
        own = keys[start : start + _ENTRIES_PER_BLOCK]
        index[own[-1]] = _append_block(table, own, entries)
    handles = _append_block(table, [], {}) + _append_block(table, list(index), index)
    return bytes(table + handles.ljust(FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)


def _append_block(table: bytearray, keys: list[bytes], entries: Entries) -> bytes:
    """Returns its handle. Keys are written whole: shared prefixes would cost time to find."""
    values = list(map(entries.__getitem__, keys))
    texts = [b"\0"] * (5 * len(keys))
    texts[1::5], texts[2::5] = _lengths(keys), _lengths(values)
    texts[3::5], texts[4::5] = keys, values
    step = 5 * _RESTART_INTERVAL
    runs = [b"".join(texts[start : start + step]) for start in range(0, len(texts), step)]
    restarts = [0, *itertools.accumulate(map(len, runs[:-1]))]
    block = b"".join([*runs, struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))])
    handle = varint(len(table)) + varint(len(block))
    table += block + _TRAILER.pack(_PLAIN, mask(crc32c(bytes([_PLAIN]), crc32c(block))))
    return handle


def _lengths(texts: list[bytes]) -> list[bytes]:
    lengths = list(map(len, texts))
    encoded = {length: varint(length) for length in set(lengths)}
    return list(map(encoded.__getitem__, lengths))
