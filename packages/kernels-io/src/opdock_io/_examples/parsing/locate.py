"""The first pass: finds where each wanted feature is in each record.

The result is a table of spans, a row per record and a column per key. A span packs the start and
the end of a map entry's value fields into one integer, and is 0 for a key that is not there.
"""

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._examples.parsing.guesses import (
    ENTRY_THEN_KEY,
    follow,
    forget,
    next_row,
    remember,
    room_for_guesses,
)
from opdock_io._examples.parsing.keys import ABSENT, OUTLASTS, KeyTable, add_key, find_key
from opdock_io._examples.parsing.wire import DELIMITED, MALFORMED, make_span, read_field, tag_of
from opdock_io._native.jit import (
    INT,
    INTS,
    TABLE,
    Bytes,
    Ints,
    address_of,
    compiled,
    inlined,
    is_not_inlined,
    load32,
    load64,
    memory_at,
    outlined,
    store64,
)
from opdock_io._native.records import Records, extent_of, prefetch_record

# Field numbers: of the maps in an Example or SequenceExample, and within a map.
FEATURES, FEATURE_LISTS = 1, 2
_ENTRY, _KEY, VALUE = 1, 1, 2

_NOT_AN_ENTRY = _TABLE_IS_FULL = -2
NOT_ADDING = 1 << 62
_PREFETCH_DISTANCE = 8
_RECORDS_PER_GUESS = 32  # Guessing anew from each record would slow those whose order varies.
# An Event starts with a double. Its step, its file's version, a graph or a summary follows.
_WALL_TIME, _AFTER_WALL_TIME = b"\x09", (b"\x10", b"\x1a", b"\x22", b"\x2a")
_NO_SPANS = np.empty((0, 0), np.int64)


def locate(records: Records, table: KeyTable, field: int = FEATURES) -> Ints:
    spans = np.zeros((len(records), table.count), np.int64)
    _check(records, _walk(records, field, table, spans, NOT_ADDING)[0])
    return spans


def find_all_keys(records: Records, field: int = FEATURES) -> KeyTable:
    table = KeyTable(255, records)
    while True:
        done, table.count, table.has_other_fields = _walk(records, field, table, _NO_SPANS, 0)
        if table.count != _TABLE_IS_FULL:
            _check(records, done)
            return table
        table = KeyTable(8 * len(table.keys), records)


def _walk(
    records: Records, field: int, table: KeyTable, spans: Ints, added: int
) -> tuple[int, int, bool]:
    guesses = room_for_guesses(records)
    return locate_rows(records.rows, field, table.buckets, table.keys, guesses, spans, added)


def _check(records: Records, done: int) -> None:
    if done < len(records):
        raise not_an_example(records, done)


def not_an_example(records: Records, index: int) -> InvalidArgumentError:
    start = records[index : index + 1].to_bytes()[0][:24]
    if start.startswith(_WALL_TIME) and start[9:10] in _AFTER_WALL_TIME:
        return InvalidArgumentError(
            f"{records.describe(index)} is not an Example, but looks like a TensorBoard event.",
            remedy="Use read_scalars for its curves, or read_records for its bytes.",
        )
    return InvalidArgumentError(
        f"{records.describe(index)} is not an Example. It starts {start!r}.",
        remedy="Use read_records for other payloads.",
    )


@inlined
def _read_entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """For the field at `at`: its key's start and end, its value's start, and its own end.

    The key's start is MALFORMED or _NOT_AN_ENTRY where there is no key to find.
    """
    if at + 8 <= end:
        # Most entries are short, with a key and then a value, which two loads can test.
        headers = load32(data, at)
        entry_end, key_end = at + 2 + (headers >> 8 & 0xFF), at + 4 + (headers >> 24)
        if headers & 0x80FF80FF == ENTRY_THEN_KEY and key_end + 4 <= entry_end <= end:
            value_header = tag_of(VALUE, DELIMITED) | entry_end - key_end - 2 << 8
            if load32(data, key_end) & 0xFFFF == value_header:
                return at + 4, key_end, key_end, entry_end
    return _read_any_entry(data, at, end)


@outlined
def _read_any_entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    is_not_inlined()
    tag, at, end = read_field(data, at, end)
    if tag != tag_of(_ENTRY, DELIMITED):
        return MALFORMED if tag == MALFORMED else _NOT_AN_ENTRY, 0, 0, end
    key_start = key_end = 0
    value_start = end
    while at < end:
        tag, start, following = read_field(data, at, end)
        if tag == tag_of(_KEY, DELIMITED):
            key_start, key_end = start, following
        elif tag == tag_of(VALUE, DELIMITED):
            value_start = min(value_start, at)
        elif tag == MALFORMED:
            key_start = MALFORMED
        at = following
    return key_start, key_end, value_start, end


@outlined
def _locate_in_map(
    data: Bytes,
    at: int,
    end: int,
    buckets: Ints,
    keys: Ints,
    guesses: Ints,
    learns: bool,
    spans: Bytes,
    added: int,
) -> int:
    """Returns the new count of added keys, or MALFORMED or _TABLE_IS_FULL."""
    is_not_inlined()
    row, at = follow(guesses, data, at, end, spans)
    while at < end:
        key_start, key_end, value_start, at = _read_entry(data, at, end)
        if key_start < 0:
            if key_start == MALFORMED:
                return MALFORMED
            continue
        slot = find_key(data, key_start, key_end, buckets, keys)
        if learns:
            remember(guesses, row, data, key_start, key_end, slot if len(spans) else ABSENT)
            row = next_row(guesses, row)
        if added == NOT_ADDING:
            if slot == ABSENT:
                continue
            has_kind = at > value_start + 2
            if has_kind or not (keys[slot, OUTLASTS] and load64(spans, 8 * slot)):
                store64(spans, 8 * slot, make_span(value_start, at))
        elif slot == ABSENT:
            if added == len(keys):
                return _TABLE_IS_FULL
            add_key(data, key_start, key_end, buckets, keys, added)
            added += 1
    return added


@compiled(TABLE, INT, INTS, TABLE, INTS, TABLE, INT)
def locate_rows(
    rows: Ints, field: int, buckets: Ints, keys: Ints, guesses: Ints, spans: Ints, added: int
) -> tuple[int, int, bool]:
    """Fills `spans` or, unless `added` is NOT_ADDING, adds to the table every key that it lacks.

    Returns how many records are done, the result for the last, and whether any had other fields.
    """
    is_not_inlined()
    forget(guesses)
    row_size, has_others = 8 * spans.shape[1], False
    for i in range(len(rows)):
        prefetch_record(rows, i + _PREFETCH_DISTANCE)
        data = memory_at(*extent_of(rows, i))
        row = memory_at(address_of(spans) + i * row_size, row_size)
        end, learns = 0, i % _RECORDS_PER_GUESS == 0
        while end < len(data):
            tag, start, end = read_field(data, end, len(data))
            if tag == tag_of(field, DELIMITED):
                added = _locate_in_map(data, start, end, buckets, keys, guesses, learns, row, added)
            else:
                has_others = True
            if tag == MALFORMED or added < 0:
                return i, MALFORMED if tag == MALFORMED else added, has_others
    return len(rows), added, has_others
