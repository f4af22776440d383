"""The compiled loop that encodes plain values. It leaves all that is in doubt to `Field`."""

import numpy as np

from opdock_io._examples.encoding.floats import BEYOND_INTEGERS
from opdock_io._examples.encoding.prepending import (
    FIELD_1,
    MAX_HEAD,
    MAX_HEADS,
    MAX_VARINT,
    SLACK,
    prepend_bytes,
    prepend_head,
    prepend_heads,
    prepend_string,
    prepend_varint,
)
from opdock_io._examples.encoding.wire import (
    ANY_LIST,
    BYTES_LIST,
    FLOAT_LIST,
    INT_LIST,
    RULE_COUNT,
    RULE_IS_DECLARED,
    RULE_REPEATS,
    RULE_SIZE,
    RULE_TAG,
)
from opdock_io._native import plain
from opdock_io._native.jit import (
    BYTES,
    INT,
    OUT_BYTES,
    Bytes,
    Ints,
    compiled,
    copy_bytes,
    inlined,
    is_not_inlined,
    load8,
    load32,
    load64,
    memory_at,
    outlined,
    prefetch,
    shift_right,
    store32,
    store64,
)
from opdock_io._native.objects import data_address, release

_DOUBT = -1
_SCRATCH_BYTES, _PART_BYTES = 3 << 20, 256 << 10
_LARGE_STRING = 32 << 10  # Python's way copies it fewer times.
_EXACT_AS_DOUBLE, _MOST_LEVELS = 2**53, 8

WORKSPACE = plain.FORMS, np.empty(_SCRATCH_BYTES, np.uint8)  # The GIL keeps it to one call.

# By `dtype.num`. The sizes of integers are negative where they have no sign.
_BOOLS, _SINGLES, _DOUBLES, _OBJECTS = (int(np.dtype(code).num) for code in "?fdO")
_INTEGER_SIZES = tuple(
    -dtype.itemsize if dtype.kind != "i" else dtype.itemsize
    for dtype in sorted(map(np.dtype, "?bBhHiIlLqQ"), key=lambda dtype: dtype.num)
)


@inlined
def _prepend_float(out: Bytes, at: int, number: float, is_declared: int) -> int:
    """A misfit, by the rule in `floats`, is in doubt."""
    change = abs(np.float32(number) - number)
    if change == np.inf or (change >= 1 and abs(number) < BEYOND_INTEGERS and not is_declared):
        return _DOUBT
    store32(out, at - 4, np.float32(number).view(np.int32))
    return at - 4


@inlined
def _prepend_objects(
    out: Bytes, at: int, forms: Ints, items: int, count: int, tag: int, is_declared: int
) -> int:
    """The payload of a list whose kind `tag` tells. Floats may have integers among them."""
    while count and at != _DOUBT:
        count -= 1
        item = plain.word_at(items + 8 * count)
        prefetch(plain.word_at(items + 8 * max(count - 32, 0)))
        form = plain.form_of(forms, item)
        if tag != BYTES_LIST and form <= plain.BOOL:
            integer = plain.integer_of(item, form)
            if tag == INT_LIST and integer != plain.OVERFLOW:
                at = prepend_varint(out, at, integer)
            elif tag == FLOAT_LIST and -_EXACT_AS_DOUBLE < integer < _EXACT_AS_DOUBLE:
                at = _prepend_float(out, at, float(integer), is_declared)
            else:
                return _DOUBT
        elif tag == FLOAT_LIST and form <= plain.SINGLE:
            at = _prepend_float(out, at, plain.float_of(item, form), is_declared)
        elif tag == BYTES_LIST and (form == plain.BYTES or form == plain.TEXT):
            string = item if form == plain.BYTES else plain.utf8_of(item)
            if not string:
                return _DOUBT
            data = memory_at(*plain.bytes_in(string))
            fits = len(data) < min(_LARGE_STRING, at - MAX_HEAD - SLACK)
            at = prepend_string(out, at, data) if fits else _DOUBT
            if form == plain.TEXT:
                release(string)
        else:
            return _DOUBT
    return at


@inlined
def _list_in(forms: Ints, value: int) -> tuple[int, int]:
    """The address and count of the items. That is -1 unless `value` is a list or a tuple."""
    form = plain.form_of(forms, value)
    return plain.items_of(value, form) if form in (plain.LIST, plain.TUPLE) else (0, -1)


@outlined
def _prepend_nested(
    out: Bytes, at: int, forms: Ints, nest: tuple[int, int, int, int], tag: int, is_declared: int
) -> int:
    """`nest` is a list's items and their count, its depth of lists, and how many values it has.

    Each list must be as long as the first of its depth.
    """
    left = nest[3]
    while left and at != _DOUBT:
        items, count, depth, span = nest
        first = items
        for _ in range(depth):
            span //= count
            items, count = _list_in(forms, plain.word_at(items + 8 * ((left - 1) // span % count)))
            first, first_count = _list_in(forms, plain.word_at(first))
            if count != first_count:
                return _DOUBT
        at, left = _prepend_objects(out, at, forms, items, count, tag, is_declared), left - count
    return at


@outlined
def _prepend_integers(out: Bytes, at: int, address: int, count: int, number: int) -> int:
    is_not_inlined()
    size = abs(_INTEGER_SIZES[number])
    data, spare = memory_at(address, size * count), 64 - 8 * size
    is_signed = _INTEGER_SIZES[number] > 0
    for i in range(size * (count - 1), -1, -size):
        if size >= 4:
            word = load64(data, i) if size == 8 else load32(data, i)
        else:
            word = load8(data, i) | load8(data, i + size - 1) << 8
        word = word << spare >> spare if is_signed else shift_right(word << spare, spare)
        if word < 0 and not is_signed:
            return _DOUBT
        at = prepend_varint(out, at, min(word, 1) if number == _BOOLS else word)
    return at


@inlined
def _prepend_numbers(
    out: Bytes, at: int, address: int, count: int, number: int, is_declared: int
) -> tuple[int, int]:
    """The payload of an array with that `dtype.num`, and its list's tag."""
    if number == _SINGLES:
        return prepend_bytes(out, at, memory_at(address, 4 * count), 0, 4 * count), FLOAT_LIST
    if 0 <= number < len(_INTEGER_SIZES):
        return _prepend_integers(out, at, address, count, number), INT_LIST
    if number != _DOUBLES:
        return _DOUBT, 0
    while count and at != _DOUBT:
        count -= 1
        at = _prepend_float(out, at, plain.float_at(address + 8 * count), is_declared)
    return at, FLOAT_LIST


@inlined
def _tag_of(forms: Ints, item: int) -> int:
    form = plain.form_of(forms, item)
    if form == plain.BYTES or form == plain.TEXT:
        return BYTES_LIST
    return FLOAT_LIST if form in (plain.DOUBLE, plain.SINGLE) else INT_LIST


@inlined
def _prepend_entry(out: Bytes, forms: Ints, slot: int, rule: Bytes) -> int:
    """Encodes the object at `slot` at the end of `out`."""
    value, end = plain.word_at(slot), len(out)
    form, items, count, number = plain.form_of(forms, value), slot, 1, _OBJECTS
    if form == plain.NONE:
        return end if len(rule) > RULE_SIZE else prepend_head(out, end, end, FIELD_1)
    if form == plain.LIST or form == plain.TUPLE:
        items, count = plain.items_of(value, form)
    elif form == plain.ARRAY:
        items, count, number = plain.elements_of(value)
    first, outer_count, depth = items, count, 0
    while form in (plain.LIST, plain.TUPLE) and 0 < count < end and depth < _MOST_LEVELS:
        inner, inner_count = _list_in(forms, plain.word_at(first))
        if inner_count <= 0:
            break
        first, count, depth = inner, count * inner_count, depth + 1
    wanted, size = load64(rule, RULE_TAG), load64(rule, RULE_COUNT)
    if size >= 0 and (count % size if load64(rule, RULE_REPEATS) else count - size):
        return _DOUBT
    if not wanted or count > (end - len(rule) - MAX_HEADS - SLACK) // MAX_VARINT:
        return _DOUBT
    is_declared = load64(rule, RULE_IS_DECLARED)
    if number != _OBJECTS:
        at, tag = _prepend_numbers(out, end, items, count, number, is_declared)
    elif not count:
        at, tag = end, wanted
    else:
        nest = items, outer_count, depth, count
        tag = wanted if is_declared else _tag_of(forms, plain.word_at(first))
        at = _prepend_nested(out, end, forms, nest, tag, is_declared)
        if at == _DOUBT and tag == INT_LIST:  # There may be floats too.
            at, tag = _prepend_nested(out, end, forms, nest, FLOAT_LIST, is_declared), FLOAT_LIST
    if at < len(rule) + MAX_HEADS + SLACK or tag == ANY_LIST or wanted not in (tag, ANY_LIST):
        return _DOUBT
    return prepend_heads(out, at, end, tag, rule)


@compiled(INT, INT, nogil=False)
def encode_values(job: int, start: int) -> int:
    """Encodes values from `start` up to one that is in doubt, and returns where it stopped.

    `job` is the identity of a tuple: `WORKSPACE`, then the values, rules, parts and sizes of
    `entries`. Each further argument would cost as much as two values.
    """
    workspace, values, rules = plain.item_of(job, 0), plain.item_of(job, 1), plain.item_of(job, 2)
    parts, sizes = plain.item_of(job, 3), plain.item_of(job, 4)
    scratch = data_address(plain.item_of(workspace, 1))
    forms = memory_at(data_address(plain.item_of(workspace, 0)), 16 * len(plain.FORMS))
    # An entry is made at the end of the scratch space, and then joins the part at its start.
    part = memory_at(scratch, _SCRATCH_BYTES)
    entry = memory_at(scratch + _PART_BYTES, _SCRATCH_BYTES - _PART_BYTES)
    slots, count = plain.items_of(values, plain.TUPLE)
    last_rule = plain.items_of(rules, plain.TUPLE)[1] - 1
    wants_sizes = plain.form_of(forms, sizes) == plain.ARRAY
    done, size = start, 0
    for i in range(start, count):
        rule = memory_at(*plain.bytes_in_bytearray(plain.item_of(rules, min(i, last_rule))))
        at = _prepend_entry(entry, forms, slots + 8 * i, rule)
        if at == _DOUBT or size + len(entry) - at > _PART_BYTES + at:
            count = i
            break
        copy_bytes(part, size, entry, at, len(entry) - at)
        size += len(entry) - at
        if wants_sizes:
            store64(memory_at(data_address(sizes), 8 * count), 8 * i, len(entry) - at)
        if size > _PART_BYTES:
            if not plain.append_bytes(parts, part, size):
                return done
            done, size = i + 1, 0
    return count if not size or plain.append_bytes(parts, part, size) else done


@compiled(BYTES, OUT_BYTES)
def _pack_integers(values: Bytes, out: Bytes) -> int:
    at = len(out)
    for i in range(len(values) - 8, -1, -8):
        at = prepend_varint(out, at, load64(values, i))
    return at


def pack_integers(values: Ints) -> memoryview:
    out = np.empty(MAX_VARINT * len(values) + SLACK, np.uint8)
    return out.data[_pack_integers(values.view(np.uint8), out) :]
