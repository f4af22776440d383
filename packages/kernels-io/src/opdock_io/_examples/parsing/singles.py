"""The usual Feature has one short value. Runs of such are read down a column, in a tight loop."""

from opdock_io._examples.parsing.values import FLOAT, INT64, STRING, store_string, value_size
from opdock_io._examples.parsing.wire import DELIMITED, ends_of, nested_sizes, tag_of
from opdock_io._native.jit import (
    Bytes,
    Ints,
    inlined,
    is_not_inlined,
    load32,
    load64,
    memory_at,
    outlined,
    store32,
    store64,
)
from opdock_io._native.records import extent_of
from opdock_io._native.varints import (
    HIGH_BITS,
    MAX_SIZE,
    continuation_bits,
    squeeze,
    varint_ending_at,
    word_ending_at,
)

_LONGEST_STRING = 123  # With one more byte, the outermost header would need two for its size.
# INT64 takes only integers that fit a word as varints. This takes negative ones and hashes too.
_ANY_INT64 = INT64 + 4


@inlined
def span_at(spans: Ints, index: int, slot: int) -> int:
    return int(load64(spans, 8 * (index * spans.shape[1] + slot)))


@outlined
def read_singles(
    rows: Ints, spans: Ints, field: int, slot: int, kind: int, target: int, i: int, stop: int
) -> int:
    """Reads from the record `i` for as long as each has one value of `kind`. Returns where it got.

    `target` is the address for the value of record 0. With a `target` of 0, it stores nothing.
    """
    is_not_inlined()
    if not target:
        return _read_run(rows, spans, field, slot, kind, 0, i, stop)
    if kind == FLOAT:  # With a constant for its kind, each loop is compiled apart.
        return _read_run(rows, spans, field, slot, FLOAT, target, i, stop)
    if kind == STRING:
        return _read_run(rows, spans, field, slot, STRING, target, i, stop)
    reached = _read_run(rows, spans, field, slot, INT64, target, i, stop)
    if reached > i:
        squeeze(memory_at(target, 8 * reached), 8 * i, 8 * reached)
    return _read_run(rows, spans, field, slot, _ANY_INT64, target, reached, stop)


@inlined
def _read_run(
    rows: Ints, spans: Ints, field: int, slot: int, kind: int, target: int, i: int, stop: int
) -> int:
    size = value_size(kind) if target else 0
    while i < stop:
        data, out = memory_at(*extent_of(rows, i)), memory_at(target + i * size, size)
        if not _read_single(data, span_at(spans, i, slot), field, kind, out):
            break
        i += 1
    return i


@inlined
def _read_single(data: Bytes, span: int, field: int, kind: int, out: Bytes) -> bool:
    """The value is behind three headers, which one load tests. An INT64 is left for `squeeze`."""
    start, end = ends_of(span)
    size = end - start - 6
    longest = 8 if kind == INT64 else MAX_SIZE if kind == _ANY_INT64 else _LONGEST_STRING
    if not (size == 4 if kind == FLOAT else 0 < size <= longest):
        return False
    tags = tag_of(field, DELIMITED) | tag_of(kind & 3, DELIMITED) << 16 | 0x0A << 32
    if load64(data, start - 2) >> 16 & 0xFFFFFFFFFFFF != tags + nested_sizes(size):
        return False
    if kind == STRING:
        if len(out):
            store_string(data, end - size, end, out, 0)
    elif kind == FLOAT:
        if len(out):
            store32(out, 0, load32(data, end - 4))
    elif kind == _ANY_INT64:
        is_sound, value = varint_ending_at(data, end, size)
        if not is_sound:
            return False
        store64(out, 0, value)
    else:
        word = word_ending_at(data, end, size)
        if word & HIGH_BITS != continuation_bits(size):
            return False
        if len(out):
            store64(out, 0, word)
    return True
