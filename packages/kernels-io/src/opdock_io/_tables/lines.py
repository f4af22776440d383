"""Joins the texts of columns into rows, and writes a table of those."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._native.jit import (
    BYTES,
    INTS,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    compiled,
    copy_bytes,
    inlined,
    load8,
    load64,
    memory_at,
    store64,
)
from opdock_io._native.objects import data_address, identity
from opdock_io._tables.batches import in_parallel, missing_of
from opdock_io._tables.strings import SLACK, contents, packed
from opdock_io.columns import Ragged


class Place(NamedTuple):
    """A column whose values are texts, and what stands around a row's, or for a missing row."""

    column: Ragged
    head: bytes
    tail: bytes
    absent: bytes = b""


# What `_join` is told of each column: the sizes of its first two arrays, and the four by identity.
_DATA_SIZE, _OFFSET_COUNT, _DATA, _OFFSETS, _SPLITS, _MISSING = range(6)


@inlined
def _put(out: Bytes, at: int, data: Bytes, start: int, end: int) -> int:
    if end - start <= 16:
        store64(out, at, load64(data, start))
        store64(out, at + 8, load64(data, start + 8))
    else:
        copy_bytes(out, at, data, start, end - start)
    return at + end - start


@inlined
def _put_mark(out: Bytes, at: int, marks: Bytes, splits: Ints, i: int) -> int:
    return _put(out, at, marks, load64(splits, 8 * i), load64(splits, 8 * i + 8))


@compiled(TABLE, BYTES, INTS, INTS, OUT_BYTES)
def _join(columns: Ints, marks: Bytes, mark_splits: Ints, ends: Ints, out: Bytes) -> bool:
    """The marks are a row's head and tail, and then the three of each `Place`."""
    at, rows = 0, len(ends) - 1
    for row in range(rows):
        at = start = _put_mark(out, at, marks, mark_splits, 0)
        for i in range(len(columns)):
            splits = memory_at(data_address(columns[i, _SPLITS]), 8 * rows + 8)
            first, last = load64(splits, 8 * row), load64(splits, 8 * row + 8)
            if not 0 <= first <= last < columns[i, _OFFSET_COUNT]:
                return False
            if load8(memory_at(data_address(columns[i, _MISSING]), rows), row):
                at = _put_mark(out, at, marks, mark_splits, 3 * i + 4)
                continue
            data = memory_at(data_address(columns[i, _DATA]), columns[i, _DATA_SIZE])
            offsets = memory_at(data_address(columns[i, _OFFSETS]), 8 * columns[i, _OFFSET_COUNT])
            first, last = load64(offsets, 8 * first), load64(offsets, 8 * last)
            at = _put_mark(out, at, marks, mark_splits, 3 * i + 2)
            at = _put(out, at, data, first, max(last - 1, first))
            at = _put_mark(out, at, marks, mark_splits, 3 * i + 3)
        ends[row + 1] = at = _put_mark(out, max(at - 1, start), marks, mark_splits, 1)
    return True


def joined(rows: int, head: bytes, places: Sequence[Place], tail: bytes) -> Ragged:
    """A packed string for each row. `tail` replaces the last byte of its last cell."""
    marks, size, table, kept_alive = [head, tail], rows * len(head + tail), [], []
    for column, before, after, absent in places:
        texts, missing = column.values, np.ascontiguousarray(missing_of(column), bool)
        splits = np.ascontiguousarray(column.row_splits, np.int64)
        arrays = texts.values, texts.row_splits, splits, missing
        if not len(column) == len(missing) == rows:
            raise InvalidArgumentError(f"A column has {len(column):,} rows, not {rows:,}.")
        kept_alive.append(arrays)
        table.append((len(texts.values), len(texts) + 1, *map(identity, arrays)))
        marks += before, after, absent
        present = rows - np.count_nonzero(missing)
        size += int(texts.row_splits[-1]) + present * len(before + after) + rows * len(absent)
    ends, out, each = np.zeros(rows + 1, np.int64), np.empty(size + SLACK, np.uint8), packed(marks)
    if not _join(np.array(table, np.int64).reshape(-1, 6), each.values, each.row_splits, ends, out):
        raise InvalidArgumentError("A column has row_splits that do not rise within its values.")
    return Ragged(out, ends)


def write_lines(file: IO[bytes], jobs: Iterator[Callable[[], Ragged]]) -> None:
    with in_parallel(jobs) as results:
        for lines in results:
            file.write(contents(lines))
