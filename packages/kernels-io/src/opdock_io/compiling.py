"""What a plugin needs to write loops that numba compiles, caches and runs without the GIL."""

from opdock_io._native.jit import (
    BYTES,
    INT,
    INTS,
    OUT_BYTES,
    TABLE,
    Bytes,
    Ints,
    compiled,
    copy_bytes,
    inlined,
    load8,
    load32,
    load64,
    outlined,
    primitive,
    shift_right,
    store8,
    store32,
    store64,
)
from opdock_io._native.recycling import recycled
from opdock_io._native.varints import read_varint

__all__ = [
    "BYTES",
    "INT",
    "INTS",
    "OUT_BYTES",
    "TABLE",
    "Bytes",
    "Ints",
    "compiled",
    "copy_bytes",
    "inlined",
    "load8",
    "load32",
    "load64",
    "outlined",
    "primitive",
    "read_varint",
    "recycled",
    "shift_right",
    "store8",
    "store32",
    "store64",
]
