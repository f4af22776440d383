"""Python's and NumPy's plain values, as compiled code reads them. It must hold the GIL.

A type is plain if reading it runs no Python code, so that nothing can change meanwhile.
Subclasses are therefore not.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from opdock.errors import FailedPreconditionError
from opdock_io._native.jit import (
    I8,
    I32,
    I64,
    INT,
    Bytes,
    Ints,
    address_of,
    call,
    inlined,
    load8,
    load32,
    load64,
    memory_at,
    primitive,
)
from opdock_io._native.objects import BYTES_HEADER, data_address, new_bytes, release

#: What `form_of` says of an object. The first three are integers, and the next two floats.
INTEGER, NUMPY_INTEGER, BOOL, DOUBLE, SINGLE = range(5)
BYTES, TEXT, LIST, TUPLE, ARRAY, NONE, OTHER = range(5, 12)
#: What `integer_of` gives for one that int64 cannot hold.
OVERFLOW = -(2**63)

_FORMS: dict[type, int] = {  # The commonest are found first.
    int: INTEGER,
    float: DOUBLE,
    bytes: BYTES,
    str: TEXT,
    list: LIST,
    np.ndarray: ARRAY,
    type(None): NONE,
    np.int64: NUMPY_INTEGER,
    np.float32: SINGLE,
    np.float64: DOUBLE,
    bool: BOOL,
    tuple: TUPLE,
    np.bool_: BOOL,
    np.str_: TEXT,
    np.bytes_: BYTES,
    **{np.dtype(code).type: NUMPY_INTEGER for code in "bhilqBHILQ"},
}
#: Addresses differ between runs, so compiled code takes this table as an argument.
FORMS = np.array([*((id(each), form) for each, form in _FORMS.items()), (0, OTHER)], np.int64)

_HEADER = object.__basicsize__
_TYPE, _SIZE, _LIST_ITEMS, _TUPLE_ITEMS = _HEADER - 8, _HEADER, _HEADER + 8, tuple.__basicsize__
_RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + offset for offset in (8, 16, 40, 48))  # Of an array.
_BYTE_ORDER, _NUMBER = _HEADER + 10, _HEADER + 12  # Of a dtype.
# An int has this in place of a size if it is positive and has one digit, which follows.
_ONE_DIGIT, _DIGIT = 1 if sys.version_info < (3, 12) else 8, _HEADER + 8
_CONTIGUOUS, _BIG_ENDIAN = 1, ord(">")


def _check_layouts() -> None:
    def word_at(address: int, kind: Any = ctypes.c_int64) -> int:
        return int(kind.from_address(address).value)

    array, whole, fraction = np.empty((3, 5), ">i2"), 2**30 - 1, np.float64(0.1)
    items, at, dtype = [array], id(array), id(array.dtype)
    if (
        (word_at(at + _TYPE), word_at(id(items) + _SIZE)) != (id(np.ndarray), 1)
        or (word_at(at + _RANK, ctypes.c_int), word_at(at + _DTYPE)) != (2, dtype)
        or word_at(at + _FLAGS, ctypes.c_int) != array.flags.num
        or word_at(dtype + _BYTE_ORDER, ctypes.c_uint8) != _BIG_ENDIAN
        or word_at(dtype + _NUMBER, ctypes.c_int) != array.dtype.num
        or word_at(id(whole) + _SIZE) != _ONE_DIGIT
        or word_at(id(whole) + _DIGIT, ctypes.c_int) != whole
        or ctypes.c_double.from_address(id(fraction) + _HEADER).value != fraction
        or word_at(word_at(at + _SHAPE) + 8) != 5
        or word_at(word_at(id(items) + _LIST_ITEMS)) != at
    ):
        raise FailedPreconditionError(
            "opdock's compiled loops read values in place, and this Python with NumPy "
            f"{np.__version__} keeps their parts elsewhere.",
            remedy="Use a standard 64-bit CPython, or a newer opdock.",
        )


_check_layouts()

_OBJECT = I8.as_pointer()


def _api(name: str, result: Any, count: int = 1) -> Any:
    """A function of Python's C API that takes `count` objects."""

    def emit(context: Any, builder: Any, *objects: Any) -> Any:
        value = call(builder, name, result, *(builder.inttoptr(each, _OBJECT) for each in objects))
        if result is _OBJECT:
            return builder.ptrtoint(value, I64)
        return builder.sext(value, I64) if result is I32 else value

    kind = {ir.DoubleType: types.float64, ir.VoidType: types.void}.get(type(result), INT)
    return primitive(kind, *[INT] * count)(emit)


_as_double, _truth_of = _api("PyFloat_AsDouble", ir.DoubleType()), _api("PyObject_IsTrue", I32)
_bytearray_address = _api("PyByteArray_AsString", _OBJECT)
_utf8_of = _api("PyUnicode_AsUTF8String", _OBJECT)
_pause_collector, _resume_collector = _api("PyGC_Disable", I32, 0), _api("PyGC_Enable", I32, 0)
_append, _clear_error = _api("PyList_Append", I32, 2), _api("PyErr_Clear", ir.VoidType(), 0)


@primitive(INT, INT)
def _as_int64(context: Any, builder: Any, integer: Any) -> Any:
    with builder.goto_entry_block():
        flag = builder.alloca(I32)
    arguments = builder.inttoptr(integer, _OBJECT), flag
    value = call(builder, "PyLong_AsLongLongAndOverflow", I64, *arguments)
    return builder.select(
        builder.icmp_signed("==", builder.load(flag), I32(0)), value, I64(OVERFLOW)
    )


@inlined
def word_at(address: int) -> Any:
    return load64(memory_at(address, 8), 0)


@inlined
def type_of(value: int) -> Any:
    return word_at(value + _TYPE) if value else 0  # An array of objects may hold a null.


@inlined
def form_of(forms: Ints, value: int) -> Any:
    value_type, at = type_of(value), 0
    while load64(forms, at) != value_type and load64(forms, at):
        at += 16
    return load64(forms, at + 8)


@inlined
def integer_of(value: int, form: int) -> Any:
    if form == INTEGER and word_at(value + _SIZE) == _ONE_DIGIT:
        return load32(memory_at(value + _DIGIT, 4), 0)
    return _truth_of(value) if form == BOOL else _as_int64(value)


@inlined
def float_at(address: int) -> Any:
    return np.int64(word_at(address)).view(np.float64)


@inlined
def float_of(value: int, form: int) -> Any:
    return float_at(value + _HEADER) if form == DOUBLE else _as_double(value)


@inlined
def item_of(items: int, i: int) -> Any:
    """Of a tuple."""
    return word_at(items + _TUPLE_ITEMS + 8 * i)


@inlined
def items_of(sequence: int, form: int) -> tuple[int, int]:
    """The address and count of the objects in a LIST or a TUPLE."""
    items = word_at(sequence + _LIST_ITEMS) if form == LIST else sequence + _TUPLE_ITEMS
    return items, word_at(sequence + _SIZE)


@inlined
def elements_of(array: int) -> tuple[int, int, int]:
    """An ARRAY's address, count and `dtype.num`. That is -1 unless it is contiguous and native."""
    count, shape, dtype = 1, word_at(array + _SHAPE), word_at(array + _DTYPE)
    for axis in range(load32(memory_at(array + _RANK, 4), 0)):
        count *= word_at(shape + 8 * axis)
    is_plain = load8(memory_at(array + _FLAGS, 1), 0) & _CONTIGUOUS and (
        load8(memory_at(dtype + _BYTE_ORDER, 1), 0) != _BIG_ENDIAN
    )
    return data_address(array), count, load32(memory_at(dtype + _NUMBER, 4), 0) if is_plain else -1


@inlined
def bytes_in(string: int) -> tuple[int, int]:
    """The arguments of `memory_at`."""
    return string + BYTES_HEADER, word_at(string + _SIZE)


@inlined
def bytes_in_bytearray(array: int) -> tuple[int, int]:
    return _bytearray_address(array), word_at(array + _SIZE)


@inlined
def utf8_of(text: int) -> Any:
    """A new reference to bytes, or 0 if `text` has a surrogate.

    Before Python 3.12, making that exception could start the collector, which runs any code.
    """
    was_collecting = _pause_collector()
    string = _utf8_of(text)
    if not string:
        _clear_error()
    if was_collecting:
        _resume_collector()
    return string


@inlined
def append_bytes(strings: int, data: Bytes, size: int) -> bool:
    """Appends the start of `data` to a list. False if memory ran out."""
    string = new_bytes(address_of(data), size)
    if not string:
        return False
    has_failed = _append(strings, string)
    release(string)
    _clear_error()
    return not has_failed
