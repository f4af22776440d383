"""Encodes Python objects as the values of features: in compiled code, where they are plain."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from opdock_io._examples.encoding.schema import Field
from opdock_io._examples.encoding.values import FLOAT, INT, STRING, BadValue, Values
from opdock_io._examples.encoding.wire import FIELD_1, LIST_TAGS, entry_head
from opdock_protos.wire import varint

_FEW = 12  # Up to this many integers cost less to pack here than a call of compiled code does.
_NO_KIND = Values(None, [])
_FEW_ROWS = 256  # A write of more loads numba to frame them.
_values_before_compiling = 100_000  # Python encodes these in the time that numba takes to load.
_compiled: tuple[Callable[[int, int], int], Callable[[object], int], object] | None = None


def entries(
    values: tuple[Any, ...],
    fields: Sequence[Field],
    rules: tuple[bytearray, ...],
    place: str,
    first: int | None,
    sizes: Any = None,
) -> list[Any]:
    """The parts of each value's entry. There is a field for each value, or one for all.

    `rules` are the fields'. Errors give the `place`, such as "in row", with a number that counts
    a field's values from `first`. An array of int64 `sizes` gets the size of each entry.
    """
    parts: list[Any] = []
    encode_plain, identity, workspace = _compiled or _compile_in_time(len(values), first or 0)
    job, i = (workspace, values, rules, parts, sizes), 0
    while (i := encode_plain(identity(job), i)) < len(values):
        field = fields[number := min(i, len(fields) - 1)]
        try:
            found = field.values_of(values[i])
        except BadValue as problem:
            where = "" if first is None else f" {place} {first + i - number:,}"
            raise field.error(problem, where) from None
        if found or not field.prefix:
            parts += (made := _entry(field.prefix, found or _NO_KIND))
            if sizes is not None:
                sizes[i] = sum(map(len, made))
        i += 1
    return parts


def _compile_in_time(count: int, row: int) -> Any:
    """Until then no value is taken for plain. The compiled loop relies on the GIL."""
    global _compiled, _values_before_compiling
    loads_numba_anyway = row > _FEW_ROWS or "numba" in sys.modules
    _values_before_compiling -= 20 * count if loads_numba_anyway else count
    if _values_before_compiling > 0 or not getattr(sys, "_is_gil_enabled", lambda: True)():
        return lambda job, start: start, bool, None
    from opdock_io._examples.encoding.value_kernels import WORKSPACE, encode_values
    from opdock_io._native.objects import identity

    _compiled = encode_values, identity, WORKSPACE
    return _compiled


def _entry(key: bytes, values: Values) -> list[Any]:
    """The parts of a map entry, whose `key` is a whole field, or of a step if that is empty."""
    kind, parts = values.kind, _payload(values)
    size, head = sum(map(len, parts)), b""
    if kind:
        head = FIELD_1 + varint(size) if size and kind != STRING else b""
        head = varint(LIST_TAGS[kind]) + varint(len(head) + size) + head
    return [entry_head(key, head, size), *parts]


def _payload(values: Values) -> list[Any]:
    kind, items = values
    if kind == FLOAT:
        return [items.tobytes()]
    if kind != INT:
        return [part for item in items for part in (FIELD_1 + varint(len(item)), item)]
    if len(items) <= _FEW:
        return list(map(varint, items.tolist()))
    from opdock_io._examples.encoding.value_kernels import pack_integers  # It loads numba.

    return [pack_integers(items)]
