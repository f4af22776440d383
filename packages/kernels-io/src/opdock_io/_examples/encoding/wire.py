"""The protobuf encoding of an Example's parts, for one value at a time.

    Example     { 1: Features { 1: entry* } }       entry { 1: key, 2: Feature }
    Feature     { 1: BytesList | 2: FloatList | 3: Int64List }
    BytesList   { 1: bytes* }                       the other two: { 1: packed numbers }

A list's *payload* is its packed numbers or, for bytes, its whole content.
"""

import struct

from opdock.errors import InvalidArgumentError
from opdock_io._examples.encoding.values import FLOAT, INT, STRING
from opdock_io.features import KINDS
from opdock_protos.wire import varint

MAX_MESSAGE_BYTES = 2**31 - 1
FIELD_1, FIELD_2 = b"\x0a", b"\x12"
LIST_TAGS = {kind: number << 3 | 2 for kind, number in KINDS.items()}
BYTES_LIST, FLOAT_LIST, INT_LIST, ANY_LIST = LIST_TAGS[STRING], LIST_TAGS[FLOAT], LIST_TAGS[INT], 1

#: A *rule* is a feature as compiled code sees it: int64s at these offsets, and then its key.
#: The tag is its list's, ANY_LIST, or 0 until that is known. The count is its spec's, or -1.
RULE_TAG, RULE_COUNT, RULE_REPEATS, RULE_IS_DECLARED, RULE_SIZE = range(0, 40, 8)
pack_rule = struct.Struct("<4q").pack


def delimited(tag: bytes, content: bytes) -> bytes:
    return tag + varint(len(content)) + content


def entry_head(key: bytes, value_head: bytes, size: int) -> bytes:
    """An entry or a step up to the last `size` bytes of its value."""
    head = key + FIELD_2 + varint(len(value_head) + size) + value_head if key else value_head
    return FIELD_1 + varint(len(head) + size) + head


def check_size(size: int, what: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise InvalidArgumentError(
            f"{what} takes {size:,} bytes, and readers refuse 2 GiB or more. Split it."
        )
