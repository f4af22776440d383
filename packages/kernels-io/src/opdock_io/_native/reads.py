"""Reads from compiled code: many in one call, and straight into the `bytes` that is given out."""

import os
from typing import Any

from numba import types
from numba.extending import box, models, register_model

from opdock_io._native.jit import (
    I8,
    I32,
    I64,
    INT,
    INTS,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    Memory,
    call,
    compiled,
    inlined,
    load64,
    memory_at,
    primitive,
    store8,
    store64,
)
from opdock_io._native.objects import BYTES_HEADER

_SIZE = object.__basicsize__  # Where a `bytes` has it, as `objects` has checked.


@primitive(INT, INT, INT, None, INT, INT)
def pread(
    context: Any, builder: Any, descriptor: Any, offset: Any, data: Memory, at: Any, size: Any
) -> Any:
    if not hasattr(os, "pread"):
        return I64(-1)
    return call(
        builder, "pread", I64, builder.trunc(descriptor, I32), data.pointer(at, size), size, offset
    )


@primitive(INT)
def drop_gil(context: Any, builder: Any) -> Any:
    """Gives what `take_gil` needs."""
    return builder.ptrtoint(context.get_python_api(builder).save_thread(), I64)


@primitive(types.void, INT)
def take_gil(context: Any, builder: Any, thread: Any) -> None:
    context.get_python_api(builder).restore_thread(builder.inttoptr(thread, I8.as_pointer()))


class _Reference(types.Opaque):  # type: ignore[misc]
    """To an object, which is handed to Python as it is."""


register_model(_Reference)(models.OpaqueModel)
box(_Reference)(lambda kind, value, context: value)


@primitive(_Reference("opdock reference"), INT, types.boolean)
def as_object(context: Any, builder: Any, identity: Any, is_wanted: Any) -> Any:
    """A new reference as a function's result. If it is not wanted it is released, for None."""
    python = context.get_python_api(builder)
    made = builder.inttoptr(identity, python.pyobj)
    result = builder.select(is_wanted, made, python.borrow_none())
    python.incref(result)
    python.decref(made)
    return result


@inlined
def lend_header(string: int) -> tuple[Bytes, int, tuple[int, int]]:
    """Lets the 16 bytes before the contents of a new, unshared `bytes` be written over.

    Gives the whole object, where its contents start, and what `restore_header` needs.
    """
    whole = memory_at(string, BYTES_HEADER + load64(memory_at(string + _SIZE, 8), 0))
    return whole, BYTES_HEADER, (load64(whole, BYTES_HEADER - 16), load64(whole, BYTES_HEADER - 8))


@inlined
def restore_header(whole: Bytes, covered: tuple[int, int], length: int) -> None:
    """It also cuts the contents short, to `length`."""
    store64(whole, BYTES_HEADER - 16, covered[0])
    store64(whole, BYTES_HEADER - 8, covered[1])
    store64(whole, _SIZE, length)
    store8(whole, BYTES_HEADER + length, 0)  # C expects it.


@compiled(INTS, TABLE, OUT_BYTES, INTS)
def read_ranges(descriptors: Ints, requests: Ints, data: Bytes, filled: Ints) -> None:
    """One try at each of `OpenFiles.fill`'s requests. It finishes those that are short.

    Threads that took the GIL back after each would starve.
    """
    for i in range(len(requests)):
        if descriptors[i] >= 0:
            count = pread(descriptors[i], requests[i, 1], data, requests[i, 2], requests[i, 3])
            filled[i] = max(0, count)
