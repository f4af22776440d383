"""Many records at once, as one table that points into the buffers they were read into."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray
from typing_extensions import Self

import opdock
from opdock.errors import InvalidArgumentError
from opdock_io._native.jit import (
    BYTES,
    INT,
    TABLE,
    Bytes,
    Ints,
    address_of,
    compiled,
    inlined,
    load64,
    prefetch,
)
from opdock_io._native.objects import BYTES_HEADER, identities, to_bytes

# A row per record: where it is in memory, which file it is from, which record of that file it
# is, and the position in the file that follows it.
ADDRESS, LENGTH, FILE, NUMBER, NEXT = range(5)
COLUMNS = 5

_COLUMN = types.Array(types.int64, 1, "A", readonly=True)


class Records(opdock.Resource):
    """`owner` keeps the memory that `rows` point to alive. `size` is about how many bytes.

    `inflated` lists the files whose positions count inflated bytes.
    """

    def __init__(
        self,
        rows: Ints,
        owner: object,
        size: int,
        paths: Sequence[str] = (),
        inflated: Sequence[int] = (),
    ) -> None:
        self.rows = rows
        self.owner = owner
        self.size = size
        self.paths = paths
        self.inflated = inflated

    @classmethod
    def of(cls, strings: Sequence[bytes], paths: Sequence[str] = ()) -> Self:
        """Records that share the memory of `strings`."""
        rows = np.zeros((len(strings), COLUMNS), np.int64)
        try:
            lengths = list(map(bytes.__len__, strings))  # No other type has the layout of `bytes`.
        except TypeError:
            other = next(string for string in strings if not isinstance(string, bytes))
            raise InvalidArgumentError(f"A record must be bytes, not {other!r:.80}.") from None
        rows[:, ADDRESS] = identities(strings) + BYTES_HEADER
        rows[:, LENGTH] = lengths
        rows[:, NUMBER] = np.arange(len(strings))
        return cls(rows, strings, sum(lengths), paths)

    @classmethod
    def in_chunk(cls, chunk: opdock.Chunk, paths: Sequence[str], file: int, number: int) -> Self:
        """A chunk may be a plugin's, so nothing in it is trusted."""
        rows = np.empty((len(chunk.offsets), COLUMNS), np.int64)
        try:
            data = np.frombuffer(chunk.data, np.uint8)
            size = _fill_rows(
                data, chunk.offsets, chunk.lengths, chunk.positions, file, number, rows
            )
        except (TypeError, ValueError):  # It is of other types.
            size = -1
        if size < 0:
            raise InvalidArgumentError(
                "a Chunk needs a contiguous buffer, and int64 arrays of offsets and lengths that "
                "are as long as each other and lie within it.",
                path=paths[file],
            )
        return cls(rows, data, size, paths, [file] if chunk.is_inflated else ())

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([part.rows for part in parts])
        owners = [part.owner for part in parts]
        inflated = [file for part in parts for file in part.inflated]
        return cls(rows, owners, sum(part.size for part in parts), parts[0].paths, inflated)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | Ints) -> "Records":
        if isinstance(which, slice):
            rows = np.ascontiguousarray(self.rows[which])
        else:
            rows = self.rows.take(which, axis=0)
        return Records(rows, self.owner, self.size * len(rows) // (len(self) or 1), self.paths)

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing to a copy, so it gets the contents."""
        return _copied, (self.to_bytes().tolist(), self.rows[:, FILE:].copy(), list(self.paths))

    def by_file(self) -> list["Records"]:
        """The stretches of records that are in file order."""
        files = self.rows[:, FILE]
        if files[0] == files[-1]:
            return [self]
        cuts = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(files)]
        return [self[start:stop] for start, stop in pairwise(cuts)]

    def to_bytes(self) -> NDArray[np.object_]:
        return to_bytes(self.rows)

    def describe(self, index: int) -> str:
        """Where a record came from, to start an error message."""
        source = f"{self.paths[self.rows[index, FILE]]}: " if self.paths else ""
        return f"{source}record {self.rows[index, NUMBER]:,}"


def _copied(strings: list[bytes], places: Ints, paths: list[str]) -> Records:
    records = Records.of(strings, paths)
    records.rows[:, FILE:] = places
    return records


NO_RECORDS = Records(np.empty((0, COLUMNS), np.int64), None, 0)


@inlined
def extent_of(rows: Ints, index: int) -> tuple[int, int]:
    """The arguments of `memory_at` for a record."""
    row = 8 * COLUMNS * index
    return load64(rows, row + 8 * ADDRESS), load64(rows, row + 8 * LENGTH)


@inlined
def prefetch_record(rows: Ints, index: int) -> None:
    """Shuffled records are scattered over more memory than the cache holds. Any index is safe."""
    if index < len(rows):
        address, length = extent_of(rows, index)
        end = address + min(length + 63, 4096)
        while address < end:
            prefetch(address)
            address += 64


@compiled(BYTES, _COLUMN, _COLUMN, _COLUMN, INT, INT, TABLE, nogil=False)
def _fill_rows(
    data: Bytes, offsets: Ints, lengths: Ints, positions: Ints, file: int, number: int, rows: Ints
) -> int:
    """Returns the sum of the lengths, or -1 if a record is not within `data`."""
    if len(lengths) != len(rows):
        return -1
    total = 0
    for i in range(len(rows)):
        offset, length = offsets[i], lengths[i]
        if not (0 <= offset <= len(data) and 0 <= length <= len(data) - offset):
            return -1
        rows[i, ADDRESS], rows[i, LENGTH] = address_of(data) + offset, length
        rows[i, FILE], rows[i, NUMBER] = file, number + i
        rows[i, NEXT] = positions[i] if i < len(positions) else 0
        total += length
    return total


@compiled(TABLE, INT, INT, INT, nogil=False)
def count_until(rows: Ints, quota: int, per_byte: int, per_record: int) -> tuple[int, int]:
    """How many records it takes for their cost to reach `quota`, if all do, and that cost."""
    count = cost = 0
    while count < len(rows) and cost < quota:
        cost += per_byte * rows[count, LENGTH] + per_record
        count += 1
    return count, cost
