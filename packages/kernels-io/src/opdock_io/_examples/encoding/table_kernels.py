"""The compiled loops that encode rows of columns. They do not hold the GIL."""

from opdock_io._examples.encoding.prepending import (
    FIELD_1,
    MAX_HEAD,
    prepend_bytes,
    prepend_head,
    prepend_heads,
    prepend_string,
    prepend_varint,
)
from opdock_io._examples.encoding.wire import BYTES_LIST, FLOAT_LIST, INT_LIST
from opdock_io._native.jit import (
    INT,
    INTS,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    address_of,
    compiled,
    inlined,
    load8,
    load64,
    memory_at,
)
from opdock_io._native.objects import data_address, string_at

# A row of int64s for each column. The tag is 0 where the values are the bytes of whole entries.
# Objects are given by identity: arrays, but for a tuple of strings, or 0 where there is none.
# Without splits, each row has `_WIDTH` values.
_LIST_TAG, _RULE, _RULE_SIZE, _VALUES, _COUNT, _WIDTH, _SPLITS, _MISSING = range(0, 64, 8)


@compiled(INT, INTS)
def add_up_strings(strings: int, totals: Ints) -> None:
    """`totals[i]` becomes the most bytes that the first `i` strings take."""
    for i in range(len(totals) - 1):
        totals[i + 1] = totals[i] + MAX_HEAD + string_at(strings, i)[1]


@inlined
def _prepend_entry(out: Bytes, end: int, column: Bytes, row: int, rows: int) -> int:
    missing, splits = load64(column, _MISSING), load64(column, _SPLITS)
    if missing and load8(memory_at(data_address(missing), rows), row):
        return end
    first, last = row * load64(column, _WIDTH), (row + 1) * load64(column, _WIDTH)
    if splits:
        places = memory_at(data_address(splits), 8 * rows + 8)
        first, last = load64(places, 8 * row), load64(places, 8 * row + 8)
    tag, values, count = load64(column, _LIST_TAG), load64(column, _VALUES), load64(column, _COUNT)
    at, rule = end, memory_at(data_address(load64(column, _RULE)), load64(column, _RULE_SIZE))
    if tag == INT_LIST:
        integers = memory_at(data_address(values), 8 * count)
        if last - first == 1:  # On its own, the commonest case folds into far less code.
            at = prepend_varint(out, at, load64(integers, 8 * first))
            return prepend_heads(out, at, end, INT_LIST, rule)
        while last > first:
            last -= 1
            at = prepend_varint(out, at, load64(integers, 8 * last))
    elif tag == FLOAT_LIST:
        floats = memory_at(data_address(values), 4 * count)
        if last - first == 1:
            at = prepend_bytes(out, at, floats, 4 * first, 4)
            return prepend_heads(out, at, end, FLOAT_LIST, rule)
        at = prepend_bytes(out, at, floats, 4 * first, 4 * (last - first))
    elif tag == BYTES_LIST:
        while last > first:
            last -= 1
            at = prepend_string(out, at, memory_at(*string_at(values, last)))
    else:
        return prepend_bytes(out, at, memory_at(data_address(values), count), first, last - first)
    return prepend_heads(out, at, end, tag, rule)


@compiled(TABLE, INT, INT, INT, OUT_BYTES, INTS, INTS)
def encode_rows(
    columns: Ints, rows: int, first: int, gap: int, out: Bytes, starts: Ints, lengths: Ints
) -> None:
    """Fills the end of `out` with Examples from row `first` on, each with `gap` bytes after it."""
    at = len(out)
    for i in range(len(starts) - 1, -1, -1):
        at = end = at - gap
        for number in range(len(columns) - 1, -1, -1):
            column = memory_at(address_of(columns) + 64 * number, 64)
            at = _prepend_entry(out, at, column, first + i, rows)
        starts[i] = at = prepend_head(out, at, end, FIELD_1)
        lengths[i] = end - at
