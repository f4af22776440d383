"""The encoding in `wire`, for compiled code.

It is written backwards, so each length is known when its turn comes and nothing is sized first.
Each function writes before `at`, and returns the new start. It may overwrite `SLACK` bytes more.
"""

from opdock_io._examples.encoding.wire import BYTES_LIST, RULE_SIZE
from opdock_io._native.jit import (
    Bytes,
    copy_bytes,
    inlined,
    load64,
    shift_right,
    store8,
    store32,
    store64,
)
from opdock_io._native.varints import continuation_bits, varint_size

SLACK = 16
#: The most bytes that an integer takes, a tag with a length, and those of an entry.
MAX_VARINT, MAX_HEAD, MAX_HEADS = 10, 7, 28

FIELD_1, FIELD_2 = 0x0A, 0x12


@inlined
def prepend_varint(out: Bytes, at: int, value: int) -> int:
    size, high = varint_size(value), shift_right(value, 56)
    value = value & 0x0FFFFFFF | (value & 0x00FFFFFFF0000000) << 4
    value = value & 0x00003FFF00003FFF | (value & 0x0FFFC0000FFFC000) << 2
    value = value & 0x007F007F007F007F | (value & 0x3F803F803F803F80) << 1
    if high:
        store8(out, at - 1, 1)  # A tenth byte holds the sign, whose bit also continues the ninth.
        store8(out, at - size + 8, high)
        store64(out, at - size, value | continuation_bits(8) | -(2**63))
    else:
        store64(out, at - 8, (value | continuation_bits(size)) << 64 - 8 * size)
    return at - size


@inlined
def prepend_head(out: Bytes, at: int, end: int, tag: int) -> int:
    """Makes a field of `out[at:end]`."""
    at = prepend_varint(out, at, end - at) - 1
    store8(out, at, tag)
    return at


@inlined
def prepend_bytes(out: Bytes, at: int, data: Bytes, start: int, size: int) -> int:
    copy_bytes(out, at - size, data, start, size)
    return at - size


@inlined
def prepend_string(out: Bytes, at: int, string: Bytes) -> int:
    return prepend_head(out, prepend_bytes(out, at, string, 0, len(string)), at, FIELD_1)


@inlined
def prepend_heads(out: Bytes, at: int, end: int, list_tag: int, rule: Bytes) -> int:
    """Makes an entry of the payload `out[at:end]`, or a step if `rule` has no key."""
    size, key_size = end - at, len(rule) - RULE_SIZE
    if size and key_size and size + key_size < 0x80 - 6:  # Each length is one byte.
        if list_tag != BYTES_LIST:
            store32(out, at - 4, (FIELD_1 | size << 8) << 16)
            at, size = at - 2, size + 2
        store32(out, at - 4, FIELD_2 | size + 2 << 8 | list_tag << 16 | size << 24)
        at -= 4
        if key_size <= SLACK:
            store64(out, at - 8, load64(rule, len(rule) - 8))
            store64(out, at - 16, load64(rule, len(rule) - 16))
        else:
            prepend_bytes(out, at, rule, RULE_SIZE, key_size)
        at -= key_size
        store32(out, at - 4, (FIELD_1 | end - at << 8) << 16)
        return at - 2
    if size and list_tag != BYTES_LIST:
        at = prepend_head(out, at, end, FIELD_1)
    at = prepend_head(out, at, end, list_tag)
    if key_size:
        at = prepend_bytes(out, prepend_head(out, at, end, FIELD_2), rule, RULE_SIZE, key_size)
    return prepend_head(out, at, end, FIELD_1)
