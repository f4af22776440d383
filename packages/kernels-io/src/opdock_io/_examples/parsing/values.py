"""Reads the values of one Feature, by protobuf's rules: lists of a kind merge, the last kind wins.

Each function counts all values, and stores those of the `wanted` kind that fit in `out`. A string
is stored as its address and its length.
"""

from opdock_io._examples.parsing.wire import (
    DELIMITED,
    FIXED32,
    MALFORMED,
    VARINT,
    ends_of,
    read_field,
    tag_of,
)
from opdock_io._native.jit import (
    Bytes,
    address_of,
    copy_bytes,
    inlined,
    is_not_inlined,
    outlined,
    store64,
)
from opdock_io._native.varints import count_varints, decode_varints

NO_KIND, STRING, FLOAT, INT64 = range(4)  # The field numbers of a Feature's lists.
_VALUES = 1


@inlined
def value_size(kind: int) -> int:
    return 16 if kind == STRING else 4 if kind == FLOAT else 8


@outlined
def read_feature(data: Bytes, span: int, field: int, wanted: int, out: Bytes) -> tuple[int, int]:
    """The kind (or MALFORMED) and the count of the Feature that is field `field` of `span`."""
    is_not_inlined()
    at, end = ends_of(span)
    kind = count = 0
    while at < end:
        tag, inner, at = read_field(data, at, end)
        is_feature = tag == tag_of(field, DELIMITED)
        while is_feature and inner < at:
            tag, start, inner = read_field(data, inner, at)
            if tag & 7 == DELIMITED and STRING <= tag >> 3 <= INT64:
                if tag >> 3 != kind:
                    kind, count = tag >> 3, 0
                room = len(out) if kind == wanted else 0
                count = _read_list(data, start, inner, kind, count, out, room)
                if count == MALFORMED:
                    return MALFORMED, 0
        if tag == MALFORMED:
            return MALFORMED, 0
    return kind, count


@inlined
def _read_list(data: Bytes, at: int, end: int, kind: int, count: int, out: Bytes, room: int) -> int:
    """Returns `count` plus the values in one list, packed or not, or MALFORMED."""
    while at < end:
        tag, start, at = read_field(data, at, end)
        is_delimited = tag == tag_of(_VALUES, DELIMITED)
        if kind == STRING and is_delimited:
            if 16 * count < room:
                store_string(data, start, at, out, 16 * count)
            count += 1
        elif kind == FLOAT and (is_delimited or tag == tag_of(_VALUES, FIXED32)):
            if (at - start) % 4:
                return MALFORMED
            if 4 * count + at - start <= room:
                copy_bytes(out, 4 * count, data, start, at - start)
            count += (at - start) // 4
        elif kind == INT64 and (is_delimited or tag == tag_of(_VALUES, VARINT)):
            found = count_varints(data, start, at)
            if found < 0:
                return MALFORMED
            if 8 * (count + found) <= room and not decode_varints(data, start, at, out, 8 * count):
                return MALFORMED
            count += found
        elif tag == MALFORMED:
            return MALFORMED
    return count


@inlined
def store_string(data: Bytes, start: int, end: int, out: Bytes, to: int) -> None:
    store64(out, to, address_of(data) + start)
    store64(out, to + 8, end - start)
