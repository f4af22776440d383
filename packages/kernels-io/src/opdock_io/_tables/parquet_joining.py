"""Joins Parquet files of one schema into one, since pyarrow encodes a file on a single thread.

A file is a magic number, its pages, a footer in Thrift's compact protocol, the footer's size and
the magic number again. Pages hold no offsets, so only those in the footers must move.
"""

from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from opdock_protos.wire import read_varints, varint

_MAGIC, _MOST_I16 = b"PAR1", 2**15 - 1
_BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 6, 7, 8, 9, 12

# Fields of parquet.thrift, by number: within a struct or a list of them, or else what they count.
_OFFSET, _ORDINAL = "offset", "ordinal"
_COLUMN_METADATA = {9: _OFFSET, 10: _OFFSET, 11: _OFFSET}
_ROW_GROUP = {1: {2: _OFFSET, 3: _COLUMN_METADATA}, 5: _OFFSET, 7: _ORDINAL}
_FILE_METADATA = {4: _ROW_GROUP}


def write_joined(file: IO[bytes], parts: Iterable[memoryview]) -> None:
    """There is at least one part. None has a page index or a Bloom filter."""
    file.write(_MAGIC)
    whole: Any = None
    steps = {_OFFSET: 0, _ORDINAL: 0}
    for part in parts:
        end = len(part) - 8 - int.from_bytes(part[-8:-4], "little")
        footer = _Footer(bytes(part[end:-8]), steps).moved()
        trailer = footer + len(footer).to_bytes(4, "little") + _MAGIC
        metadata = pq.read_metadata(pa.BufferReader(_MAGIC + trailer))
        steps[_OFFSET] += file.write(part[len(_MAGIC) : end])
        steps[_ORDINAL] += metadata.num_row_groups
        if whole is None:
            whole = metadata
        else:
            whole.append_row_groups(metadata)
    whole.write_metadata_file(last := pa.BufferOutputStream())
    file.write(last.getvalue()[len(_MAGIC) :])


class _Footer:
    def __init__(self, data: bytes, steps: dict[str, int]) -> None:
        self._data, self._steps = data, steps
        self._parts: list[bytes] = []
        self._copied = 0

    def moved(self) -> bytes:
        self._pass(0, _STRUCT, _FILE_METADATA)
        return b"".join([*self._parts, self._data[self._copied :]])

    def _pass(self, at: int, kind: int, meaning: Any) -> int:
        """Gives the end of the value at `at`. A bool has no bytes, but for those in lists."""
        data = self._data
        if kind == _STRUCT:
            number = 0
            while head := data[at]:
                at, number = at + 1, number + (head >> 4)
                if head < 16:
                    (doubled,), at = read_varints(data, 1, at)
                    number = doubled >> 1
                at = self._pass(at, head & 15, meaning and meaning.get(number))
            return at + 1
        if kind == _LIST:
            count, kind, at = data[at] >> 4, max(data[at] & 15, _BYTE), at + 1
            (count,), at = read_varints(data, 1, at) if count == 15 else ([count], at)
            for _ in range(count):
                at = self._pass(at, kind, meaning)
            return at
        if kind != _BINARY and not _I16 <= kind <= _I64:
            return at + {1: 0, 2: 0, _BYTE: 1, _DOUBLE: 8}[kind]
        (value,), end = read_varints(data, 1, at)
        if meaning == _ORDINAL or (meaning and value):  # An offset of 0 stands for none.
            doubled = value + 2 * self._steps[meaning]
            moved = varint(doubled if kind == _I64 else min(doubled, 2 * _MOST_I16))
            self._parts += data[self._copied : at], moved
            self._copied = end
        return end + value if kind == _BINARY else end
