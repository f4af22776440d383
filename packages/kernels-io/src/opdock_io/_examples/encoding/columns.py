"""Encodes columns into Examples, a block of rows at a time, with no Python object per value."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdock.errors import InvalidArgumentError
from opdock_io._examples.encoding import wire as _wire
from opdock_io._examples.encoding.entries import entries
from opdock_io._examples.encoding.prepending import MAX_HEAD, MAX_HEADS, MAX_VARINT, SLACK
from opdock_io._examples.encoding.schema import Field, Schema, as_dict
from opdock_io._examples.encoding.table_kernels import add_up_strings, encode_rows
from opdock_io._examples.encoding.values import (
    FLOAT,
    INT,
    STRING,
    BadValue,
    Values,
    as_column,
    find_nans,
    flatten,
)
from opdock_io._native.objects import identity
from opdock_io._native.recycling import recycled
from opdock_io.columns import Ragged

# Rows are checked and converted in long stretches, since that costs some calls for each column.
# A stretch is encoded in blocks, which stay in cache until they are written.
_STRETCH_BYTES, _BYTES_PER_COLUMN, _MAX_STRETCH_BYTES = 8 << 20, 256 << 10, 128 << 20
_BLOCK_BYTES = 2 << 20
_SAMPLE_ROWS = 8


Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
#: Bytes, and the starts and lengths of the Examples in them.
Encoded = tuple[NDArray[np.uint8], Ints, Ints]


class _Column(NamedTuple):
    field: Field
    rows: Any
    size: int
    missing: Mask | None


class _Cells(NamedTuple):
    """A stretch of a column. Without a `kind`, its values are the bytes of whole entries.

    `splits` are the rows' in `values`, or how many values each row has.
    """

    rule: NDArray[np.uint8]
    kind: str | None
    values: Any
    splits: Ints | int
    missing: Mask | None

    def as_row(self) -> tuple[int, ...]:
        """For `encode_rows`."""
        splits = (self.splits, 0) if isinstance(self.splits, int) else (0, identity(self.splits))
        missing = 0 if self.missing is None else identity(self.missing)
        tag, rule, values = _wire.LIST_TAGS[self.kind] if self.kind else 0, self.rule, self.values
        return tag, identity(rule), len(rule), identity(values), len(values), *splits, missing


class Table:
    """Columns of one length. `missing` has a flag per row for some of them."""

    def __init__(
        self, schema: Schema, columns: Any, missing: Mapping[str, Any] | None = None
    ) -> None:
        columns, missing = as_dict(columns, "A batch"), missing or {}
        if stray := missing.keys() - columns.keys():
            raise InvalidArgumentError(f"missing= names {min(stray)!r}, which is not a column.")
        self._columns = [
            _checked(field, columns[field.name], missing.get(field.name))
            for field in schema.fields(columns)
            if columns[field.name] is not None
        ]
        for field, _, size, _ in self._columns:
            if size != len(self):
                raise InvalidArgumentError(
                    f"The feature {field.name!r} has {size:,} rows, but "
                    f"{self._columns[0].field.name!r} has {len(self):,}. Columns have one length."
                )

    def __len__(self) -> int:
        return self._columns[0].size if self._columns else 0

    def blocks(self, first_row: int, gap: int) -> Iterator[Callable[[], Encoded]]:
        """Calls that give the Examples, on any thread, with `gap` spare bytes around and between.

        Errors count rows from `first_row`.
        """
        most = min(_STRETCH_BYTES + _BYTES_PER_COLUMN * len(self._columns), _MAX_STRETCH_BYTES)
        start, count = 0, self._first_count(most)
        while start < len(self):
            rows = slice(start, min(start + count, len(self)))
            found = (_cells(column, rows, first_row + start) for column in self._columns)
            stretch = _Stretch(list(filter(None, found)), rows.stop - start, first_row + start, gap)
            yield from stretch.blocks()
            start, count = rows.stop, min(most * count // int(stretch.room[-1]) + 1, 1024 * count)

    def _first_count(self, most: int) -> int:
        """The size of objects is not known until some have been encoded."""
        size = 1
        for _, rows, _, _ in self._columns:
            values = rows.values if isinstance(rows, Ragged) else rows
            if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
                return _SAMPLE_ROWS
            size += MAX_VARINT * values.size + MAX_HEADS * len(rows)
        return most * len(self) // size + 1


class _Stretch:
    """`room[i]` is the most bytes that the first `i` of its rows can take."""

    def __init__(self, columns: list[_Cells], count: int, first_row: int, gap: int) -> None:
        self._columns, self._count, self._first_row, self._gap = columns, count, first_row, gap
        self._table = np.array([each.as_row() for each in columns], np.int64).reshape(-1, 8)
        self.room, each_row = np.zeros(count + 1, np.int64), gap + MAX_HEAD
        rows = np.arange(count + 1, dtype=np.int64)
        for rule, kind, values, splits, _ in columns:
            each_row += MAX_HEADS + len(rule) - _wire.RULE_SIZE
            value_size = MAX_VARINT if kind == INT else 4 if kind == FLOAT else 1
            if kind == STRING:
                add_up_strings(identity(values), totals := np.zeros(len(values) + 1, np.int64))
                self.room += totals[rows * splits if isinstance(splits, int) else splits]
            elif isinstance(splits, int):
                each_row += value_size * splits
            else:
                self.room += value_size * splits
        self.room += rows * each_row

    def blocks(self) -> Iterator[Callable[[], Encoded]]:
        start = 0
        while start < self._count:
            most = self.room[start] + _BLOCK_BYTES - self._gap - SLACK
            stop = max(int(self.room.searchsorted(most)) - 1, start + 1)
            yield partial(self._encode, start, start := stop)

    def _encode(self, start: int, stop: int) -> Encoded:
        out = _buffer(int(self.room[stop] - self.room[start]) + self._gap + SLACK)
        starts, lengths = np.empty((2, stop - start), np.int64)
        encode_rows(self._table, self._count, start, self._gap, out, starts, lengths)
        if len(out) > _wire.MAX_MESSAGE_BYTES:
            row = self._first_row + start + lengths.argmax()
            _wire.check_size(int(lengths.max()), f"The Example in row {row:,}")
        return out, starts, lengths


def _buffer(size: int) -> NDArray[np.uint8]:
    """Blocks of one size can take each other's memory."""
    if not _BLOCK_BYTES // 16 < size <= _BLOCK_BYTES:
        return np.empty(size, np.uint8)
    return recycled((_BLOCK_BYTES,), np.uint8)[-size:]


def _checked(field: Field, column: Any, missing: Any) -> _Column:
    try:
        rows = as_column(column)
        count = len(rows)
        masks = [] if missing is None else [_checked_mask(missing, count)]
        if isinstance(column, Ragged) and column.missing is not None:
            masks.append(_checked_mask(column.missing, count))
    except BadValue as problem:
        raise field.error(problem) from None
    mask = np.any(masks, axis=0) if any(map(np.count_nonzero, masks)) else None
    if field.kind is None and count and (mask is None or not mask.all()):
        field.look_ahead(_samples(rows, mask))
    return _Column(field, rows, count, mask)


def _samples(rows: Any, missing: Mask | None) -> Iterable[Any]:
    """Values that can tell a column's kind. A typed array's dtype does so at once."""
    values = rows.values if isinstance(rows, Ragged) else rows
    if isinstance(values, np.ndarray) and (values.dtype != object or not values.size):
        return [values[:0]]
    return rows if missing is None else compress(rows, ~missing)


def _checked_mask(missing: Any, rows: int) -> Mask:
    mask = np.asarray(missing)
    if mask.shape != (rows,) or (rows and mask.dtype != bool):
        raise BadValue(f"needs a missing mask of {rows:,} bools, one for each row")
    return mask


def _cells(column: _Column, rows: slice, first_row: int) -> _Cells | None:
    field, block = column.field, column.rows[rows]
    missing = None if column.missing is None else column.missing[rows]
    if isinstance(block, np.ndarray) and block.dtype == object:
        block = block.tolist()
    if isinstance(block, list):
        block = tuple(block)
    if len(block) != rows.stop - rows.start or len(column.rows) != column.size:
        raise field.error(BadValue("changed its length while it was being written. Pass a copy"))
    if missing is not None and missing.all():  # Its dtype is a guess, and must not settle the kind.
        return None
    rule = np.frombuffer(field.rule, np.uint8)
    with suppress(BadValue):  # The row is found below, unless the bad value is under the mask.
        if (found := _all_at_once(block)) and found[0].kind:
            values, splits, absent = _without_nans(field, *found, missing, len(block))
            counts = splits if isinstance(splits, int) or field.spec is None else np.diff(splits)
            if field.spec is None or np.all(field.allows(counts) | (absent is not None and absent)):
                kind, items = field.conform(values)
                return _Cells(rule, kind, tuple(items) if kind == STRING else items, splits, absent)
    cells = tuple(block)
    if missing is not None:
        cells = tuple(None if skip else c for c, skip in zip(cells, missing.tolist(), strict=True))
    sizes = np.zeros(len(cells), np.int64)
    parts = entries(cells, [field], (field.rule,), "in row", first_row, sizes)
    encoded = Ragged.from_lengths(np.frombuffer(b"".join(parts), np.uint8), sizes)
    return _Cells(rule, None, encoded.values, encoded.row_splits, None)


def _all_at_once(block: Any) -> tuple[Values, Ints | int] | None:
    """The values and their splits, unless each row is an object that must be looked into."""
    if isinstance(block, Ragged):
        values = flatten(block.values)
        return values, block.row_splits * (len(values.items) // max(len(block.values), 1))
    if isinstance(block, np.ndarray):
        return flatten(block), block.size // len(block)
    if type(block[0]) is bytes and set(map(type, block)) == {bytes}:
        return Values(STRING, block), 1
    return None


def _without_nans(
    field: Field, values: Values, splits: Ints | int, missing: Mask | None, count: int
) -> tuple[Values, Ints | int, Mask | None]:
    """Makes the rows missing whose one value is a NaN that stands for that."""
    if not field.takes_nan_as_missing(values) or not (nans := find_nans(values.items)).any():
        return values, splits, missing
    if isinstance(splits, int):
        splits = np.arange(count + 1, dtype=np.int64) * splits
    counts = np.diff(splits)
    is_lone_nan = (counts == 1) & np.append(nans, False)[splits[:-1]]
    kept = np.repeat(~is_lone_nan, counts)
    items = values.items
    items = tuple(compress(items, kept.tolist())) if type(items) is tuple else items[kept]
    missing = is_lone_nan if missing is None else missing | is_lone_nan
    return Values(FLOAT, items), splits - np.append(0, is_lone_nan.cumsum()), missing
