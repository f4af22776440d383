"""Finds the kinds, lengths and range of features, without making their columns."""

import struct
from typing import NamedTuple

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._examples.parsing.singles import read_singles
from opdock_io._examples.parsing.values import (
    FLOAT,
    NO_KIND,
    STRING,
    read_feature,
    value_size,
)
from opdock_io._examples.parsing.wire import MALFORMED
from opdock_io._native.jit import (
    INT,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    address_of,
    compiled,
    inlined,
    load32,
    load64,
    memory_at,
)
from opdock_io._native.records import Records, extent_of

_MOST = np.iinfo(np.int64).max
# The fields of a `Tally`, then the kind to try first.
_UNSEEN = np.array([0, 0, _MOST, -_MOST - 1, _MOST, -_MOST - 1, 0, STRING], np.int64)
_SIGN, _MAGNITUDE, _INFINITY = 1 << 31, (1 << 31) - 1, 0x7F800000
_TILE = 64  # Records that are tallied feature by feature while they are in the nearest cache.
_FIRST_SCRATCH_BYTES = 1 << 16


class Tally(NamedTuple):
    """`kinds` has a bit for each, NO_KIND too. Values are sizes for strings, ranks for floats."""

    kinds: int
    present: int
    shortest: int
    longest: int
    low: int
    high: int
    nans: int


def tally(records: Records, spans: Ints, field: int) -> list[Tally]:
    """One for each column of `spans`, whose Features are their field `field`."""
    size = _FIRST_SCRATCH_BYTES
    while True:
        table = np.tile(_UNSEEN, (spans.shape[1], 1))
        needed = _tally(records.rows, spans, field, table, np.empty(size, np.uint8))
        if needed == MALFORMED:
            raise InvalidArgumentError("A feature is not a valid Feature message.")
        if not needed:
            return list(map(Tally._make, table[:, :-1].tolist()))
        size = 2 * needed


def float_of_rank(rank: int) -> float:
    return float(struct.unpack("<f", struct.pack("<I", _SIGN | ~rank if rank < 0 else rank))[0])


@inlined
def _widen(values: Bytes, count: int, kind: int, low: int, high: int) -> tuple[int, int, int]:
    """`low` and `high` with `count` more values, and how many of those are NaN."""
    nans = 0
    if kind == FLOAT:
        for i in range(count):
            bits = load32(values, 4 * i)
            magnitude = bits & _MAGNITUDE
            if magnitude > _INFINITY:
                nans += 1
            else:
                rank = ~magnitude if bits & _SIGN else magnitude
                low, high = min(low, rank), max(high, rank)
    elif kind == STRING:
        for i in range(count):
            size = load64(values, 16 * i + 8)
            low, high = min(low, size), max(high, size)
    else:
        for i in range(count):
            value = load64(values, 8 * i)
            low, high = min(low, value), max(high, value)
    return low, high, nans


@inlined
def _read(data: Bytes, span: int, field: int, guess: int, scratch: Bytes) -> tuple[int, int]:
    """The kind and the count of a Feature, whose values are put in `scratch` if they fit."""
    kind, count = read_feature(data, span, field, guess, scratch)
    if kind > NO_KIND and kind != guess:
        return read_feature(data, span, field, kind, scratch)
    return kind, count


@inlined
def _tally_feature(
    rows: Ints, spans: Ints, field: int, slot: int, found: Ints, scratch: Bytes
) -> int:
    kinds, present, shortest, longest, low, high, nans, guess = found
    i = 0
    while i < len(rows):
        kind, length = guess, 1
        origin = address_of(scratch) - i * value_size(guess)
        records = read_singles(rows, spans, field, slot, guess, origin, i, len(rows)) - i
        if not records:
            records = 1
            kind, length = _read(
                memory_at(*extent_of(rows, i)), spans[i, slot], field, guess, scratch
            )
            if kind == MALFORMED or length * value_size(kind) > len(scratch):
                return MALFORMED if kind == MALFORMED else length * value_size(kind)
        if spans[i, slot]:
            kinds |= 1 << kind
        if kind != NO_KIND:
            low, high, new_nans = _widen(scratch, records * length, kind, low, high)
            guess, present, nans = kind, present + records, nans + new_nans
            shortest, longest = min(shortest, length), max(longest, length)
        i += records
    for column, value in enumerate((kinds, present, shortest, longest, low, high, nans, guess)):
        found[column] = value
    return 0


@compiled(TABLE, TABLE, INT, TABLE, OUT_BYTES)
def _tally(rows: Ints, spans: Ints, field: int, table: Ints, scratch: Bytes) -> int:
    """Returns 0, or MALFORMED, or the size that `scratch` needs and lacks."""
    for start in range(0, len(rows), _TILE):
        end = start + _TILE
        for slot in range(len(table)):
            stop = _tally_feature(
                rows[start:end], spans[start:end], field, slot, table[slot], scratch
            )
            if stop:
                return stop
    return 0
