"""The bridge between Python objects and the raw addresses that compiled loops work on.

An object's identity is its address, and stays valid only while something else refers to the object.
`_check_layouts` tests, at import, all that is assumed of what lies there.
"""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from opdock.errors import FailedPreconditionError
from opdock_io._native.jit import (
    I8,
    I64,
    INT,
    TABLE,
    Ints,
    compiled,
    copy_bytes,
    inlined,
    load64,
    memory_at,
    primitive,
    store64,
)
from opdock_io._native.pages import prefer_huge_pages
from opdock_io._native.repeats import without_repeats

BYTES_HEADER = bytes.__basicsize__ - 1
_OBJECT_HEADER, _TUPLE_HEADER = object.__basicsize__, tuple.__basicsize__
_LARGE = 4096  # Strings from this size on are copied without the GIL.
_HUGE = 32 << 20  # From this size on, glibc maps new memory for each.


def _check_layouts() -> None:
    def word_at(owner: object, offset: int) -> int:
        return ctypes.c_int64.from_address(id(owner) + offset).value

    string, array = b"8 bytes.", np.empty(1)
    strings = (string,)
    if (sys.implementation.name, sys.maxsize, sys.byteorder) != ("cpython", 2**63 - 1, "little"):
        problem = "is not a 64-bit, little-endian CPython"
    elif word_at(string, _OBJECT_HEADER) != len(string):
        problem = "keeps the size of a bytes elsewhere"
    elif word_at(string, BYTES_HEADER) != int.from_bytes(string, "little"):
        problem = "keeps the contents of a bytes elsewhere"
    elif word_at(strings, _TUPLE_HEADER) != id(string):
        problem = "keeps the items of a tuple elsewhere"
    elif word_at(array, _OBJECT_HEADER) != array.ctypes.data:
        problem = "keeps the address of an array's data elsewhere"
    else:
        return
    raise FailedPreconditionError(
        f"opdock's compiled loops read objects in place, and this {sys.implementation.name} "
        f"{sys.version.split()[0]} with NumPy {np.__version__} {problem}.",
        remedy="Use a standard 64-bit CPython, or a newer opdock.",
    )


_check_layouts()

identity = id


def contents_address(string: bytes) -> int:
    return id(string) + BYTES_HEADER


def identities(objects: Sequence[Any]) -> Ints:
    return np.fromiter(map(id, objects), np.int64, len(objects))


@inlined
def data_address(array_identity: int) -> Any:
    return load64(memory_at(array_identity + _OBJECT_HEADER, 8), 0)


@inlined
def string_at(tuple_identity: int, i: int) -> tuple[int, int]:
    """The address and size of item `i` of a tuple of bytes."""
    string = load64(memory_at(tuple_identity + _TUPLE_HEADER + 8 * i, 8), 0)
    return string + BYTES_HEADER, load64(memory_at(string + _OBJECT_HEADER, 8), 0)


def to_bytes(spans: Ints) -> NDArray[np.object_]:
    """An array of `bytes`, from rows that start with an address and a length."""
    if fewer := without_repeats(spans):
        distinct, which = fewer
        return _each_to_bytes(distinct).take(which)
    return _each_to_bytes(spans)


def _each_to_bytes(spans: Ints) -> NDArray[np.object_]:
    strings = np.empty(len(spans), object)
    largest = _create_strings(spans, id(strings))
    if largest < 0:
        raise MemoryError
    for string in strings[spans[:, 1] >= _HUGE] if largest >= _HUGE else ():
        prefer_huge_pages(contents_address(string), len(string))
    if largest >= _LARGE:
        _fill_large_strings(spans, id(strings))
    return strings


@primitive(INT, INT, INT)
def new_bytes(context: Any, builder: Any, address: Any, size: Any) -> Any:
    """A new reference, or 0 if memory ran out. An `address` of 0 leaves the contents unset."""
    python = context.get_python_api(builder)
    made = python.bytes_from_string_and_size(builder.inttoptr(address, I8.as_pointer()), size)
    with builder.if_then(builder.icmp_unsigned("==", made, made.type(None)), likely=False):
        python.err_clear()
    return builder.ptrtoint(made, I64)


@primitive(types.void, INT)
def release(context: Any, builder: Any, identity: Any) -> None:
    python = context.get_python_api(builder)
    python.decref(builder.inttoptr(identity, python.pyobj))


@compiled(TABLE, INT, nogil=False)
def _create_strings(spans: Ints, array_identity: int) -> int:
    """Large ones are left unset. Returns the size of the largest, or -1 if memory ran out."""
    slots = memory_at(data_address(array_identity), 8 * len(spans))
    largest = 0
    for i in range(len(spans)):
        size = spans[i, 1]
        string = new_bytes(0 if size >= _LARGE else spans[i, 0], size)
        if string == 0:
            return -1
        release(load64(slots, 8 * i))
        store64(slots, 8 * i, string)
        largest = max(largest, size)
    return largest


@compiled(TABLE, INT)
def _fill_large_strings(spans: Ints, array_identity: int) -> None:
    slots = memory_at(data_address(array_identity), 8 * len(spans))
    for i in range(len(spans)):
        size = spans[i, 1]
        if size >= _LARGE:
            contents = memory_at(load64(slots, 8 * i) + BYTES_HEADER, size)
            copy_bytes(contents, 0, memory_at(spans[i, 0], size), 0, size)
