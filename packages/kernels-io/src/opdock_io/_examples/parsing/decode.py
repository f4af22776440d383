"""The second pass: turns a table of spans into one array per column."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdock.errors import InvalidArgumentError
from opdock_io._examples.parsing.absence import missing_error
from opdock_io._examples.parsing.locate import FEATURES, VALUE
from opdock_io._examples.parsing.singles import read_singles, span_at
from opdock_io._examples.parsing.values import (
    FLOAT,
    INT64,
    NO_KIND,
    STRING,
    read_feature,
    value_size,
)
from opdock_io._examples.parsing.wire import MALFORMED
from opdock_io._native.jit import (
    INT,
    INTS,
    TABLE,
    Ints,
    compiled,
    copy_bytes,
    is_not_inlined,
    memory_at,
)
from opdock_io._native.objects import data_address, identities, identity, to_bytes
from opdock_io._native.records import Records, extent_of, prefetch_record
from opdock_io.columns import Ragged
from opdock_io.features import KINDS

DTYPES = {kind: dtype for dtype, kind in KINDS.items()}
STORAGE = {STRING: np.dtype((np.int64, 2)), FLOAT: np.dtype("float32"), INT64: np.dtype("int64")}

# A row of a plan. WIDTH is the values per record, or minus the number they are a multiple of.
# DEFAULT is the identity of an array. SPLITS is the column's row among the ragged ones.
_SLOT, _KIND, _WIDTH, _IS_REQUIRED, _DEFAULT, _SPLITS = range(6)
_TILE = 32  # Records that are decoded column by column while they are in the nearest cache.
SUCCESS = -1


class Column(NamedTuple):
    """What to decode from one slot. A ragged column holds any number of arrays of `shape`."""

    name: str
    slot: int
    kind: int
    shape: tuple[int, ...] = ()
    is_ragged: bool = True
    is_required: bool = False
    default: NDArray[Any] | None = None


class Survey(NamedTuple):
    """For each slot that was asked for, the kind in each record and the running count."""

    kinds: Ints
    row_splits: Ints


def survey(records: Records, spans: Ints, field: int, slots: Ints) -> Survey:
    kinds = np.empty((len(slots), len(records)), np.int64)
    row_splits = np.empty((len(slots), len(records) + 1), np.int64)
    if len(slots):
        survey_rows(records.rows, spans, field, slots, kinds, row_splits)
    return Survey(kinds, row_splits)


class Plan:
    """Decodes `columns`, from the Features that are field `field` of each span."""

    def __init__(self, columns: Sequence[Column], field: int) -> None:
        self.columns, self._field = columns, field
        self.ragged_slots = np.array([c.slot for c in columns if c.is_ragged], np.int64)
        self._kept_alive: list[object] = []
        rows, ragged_count = [], 0
        for c in columns:
            width = -max(1, math.prod(c.shape)) if c.is_ragged else math.prod(c.shape)
            rows.append((c.slot, c.kind, width, c.is_required, self._default(c), ragged_count))
            ragged_count += c.is_ragged
        self.table = np.array(rows, np.int64).reshape(len(columns), _SPLITS + 1)
        self._needs_wrapping = [i for i, c in enumerate(columns) if c.is_ragged or c.kind == STRING]

    def _default(self, column: Column) -> int:
        if column.default is None:
            return 0
        values = column.default
        if column.kind == STRING:
            values = Records.of(values.tolist()).rows[:, :2].copy()
        self._kept_alive.append(values)
        return identity(values)

    def decode(self, records: Records, spans: Ints, row_splits: Ints | None = None) -> list[Any]:
        """An array or a `Ragged` for each column. Pass `row_splits` if a survey has found them."""
        if row_splits is None:
            row_splits = survey(records, spans, self._field, self.ragged_slots).row_splits
        totals, count = iter(row_splits[:, -1].tolist()), len(records)
        arrays: list[Any] = [
            np.empty(next(totals) if c.is_ragged else (count, *c.shape), STORAGE[c.kind])
            for c in self.columns
        ]
        record, failed = decode_rows(
            records.rows, spans, self._field, self.table, row_splits, identities(arrays)
        )
        if record != SUCCESS:
            rows = slice(record, record + 1)
            raise self._explain(self.columns[failed], records[rows], spans[rows])
        splits_of_columns = iter(row_splits)
        for i in self._needs_wrapping:
            column, array = self.columns[i], arrays[i]
            if column.kind == STRING:
                array = to_bytes(array.reshape(-1, 2)).reshape(array.shape[:-1])
            arrays[i] = (
                _ragged(array, next(splits_of_columns), column) if column.is_ragged else array
            )
        return arrays

    def _explain(self, column: Column, record: Records, spans: Ints) -> InvalidArgumentError:
        found = survey(record, spans, self._field, np.array([column.slot], np.int64))
        kind, count = found.kinds.item(), found.row_splits.item(1)
        width, dtype = math.prod(column.shape), DTYPES[column.kind]
        expected = f"{width} {dtype} value{'s' * (width != 1)} (shape {list(column.shape)})"
        if column.is_ragged:
            expected = f"a multiple of {expected}" if column.shape else f"{dtype} values"
        if kind == NO_KIND and self._field == VALUE:
            problem = f"feature {column.name!r} is missing: expected {expected}"
            remedy = "allow_missing=True" if column.is_ragged else "a default_value"
            return missing_error(record, FEATURES, column.name, problem, remedy)
        if kind == NO_KIND:
            problem = f"has a step with no values: expected {expected}. Use a RaggedFeature"
        elif kind == MALFORMED or (kind == column.kind and _fits(count, width, column.is_ragged)):
            problem = "is not a valid Feature message"
        else:
            problem = f"has {count} {DTYPES[kind]} value{'s' * (count != 1)}: expected {expected}"
        return InvalidArgumentError(f"{record.describe(0)}: feature {column.name!r} {problem}.")


def _fits(count: int, width: int, is_ragged: bool) -> bool:
    return count % max(1, width) == 0 if is_ragged else count == width


def _ragged(values: NDArray[Any], row_splits: Ints, column: Column) -> Ragged:
    if not column.shape:
        return Ragged(values, row_splits.copy())
    return Ragged(values.reshape(-1, *column.shape), row_splits // math.prod(column.shape))


@compiled(TABLE, TABLE, INT, INTS, TABLE, TABLE)
def survey_rows(
    rows: Ints, spans: Ints, field: int, slots: Ints, kinds: Ints, splits: Ints
) -> None:
    is_not_inlined()
    nowhere = memory_at(0, 0)
    for column in range(len(slots)):
        splits[column, 0] = 0
    for tile in range(0, len(rows), _TILE):
        stop = min(tile + _TILE, len(rows))
        for column in range(len(slots)):
            i, slot, total = tile, slots[column], splits[column, tile]
            while i < stop:
                kind, count, following = NO_KIND, 0, i + 1
                span = span_at(spans, i, slot)
                if span:
                    data = memory_at(*extent_of(rows, i))
                    kind, count = read_feature(data, span, field, MALFORMED, nowhere)
                    if count == 1:
                        following = read_singles(rows, spans, field, slot, kind, 0, i + 1, stop)
                while i < following:
                    total += count
                    kinds[column, i], splits[column, i + 1] = kind, total
                    i += 1


@compiled(TABLE, TABLE, INT, TABLE, TABLE, INTS)
def decode_rows(
    rows: Ints, spans: Ints, field: int, plan: Ints, splits: Ints, arrays: Ints
) -> tuple[int, int]:
    """Fills the arrays with these identities. Returns the first record and column that fail."""
    is_not_inlined()
    for tile in range(0, len(rows), _TILE):
        failed, stop = SUCCESS, min(tile + _TILE, len(rows))
        for column in range(len(plan)):
            slot, wanted, width = plan[column, _SLOT], plan[column, _KIND], plan[column, _WIDTH]
            target, size = data_address(arrays[column]), value_size(wanted)
            if column < _TILE:  # The next tile arrives while the columns of this one are decoded.
                prefetch_record(rows, tile + _TILE + column)
            i = tile
            while i < stop:
                first, expected = i * width, width
                if width < 0:
                    first = splits[plan[column, _SPLITS], i]
                    expected = splits[plan[column, _SPLITS], i + 1] - first
                if expected == 1 and width >= -1:
                    origin = target + (first - i) * size
                    following = read_singles(rows, spans, field, slot, wanted, origin, i, stop)
                    if following > i:
                        i = following
                        continue
                out = memory_at(target + first * size, expected * size)
                kind, count = NO_KIND, 0
                span = span_at(spans, i, slot)
                if span:
                    data = memory_at(*extent_of(rows, i))
                    kind, count = read_feature(data, span, field, wanted, out)
                if kind == NO_KIND and not plan[column, _IS_REQUIRED]:
                    if plan[column, _DEFAULT]:
                        default = memory_at(data_address(plan[column, _DEFAULT]), len(out))
                        copy_bytes(out, 0, default, 0, len(out))
                elif kind != wanted or count != expected or (width < -1 and count % -width):
                    failed, stop = column, i
                i += 1
        if failed != SUCCESS:
            return stop, failed
    return SUCCESS, SUCCESS
