"""The loops that frame many records. They stand alone so that few records load no numba."""

from opdock_io._native.crc32c import masked_crc, masked_crc_of_length
from opdock_io._native.jit import (
    BYTES,
    INTS,
    OUT_BYTES,
    Bytes,
    Ints,
    compiled,
    copy_bytes,
    inlined,
    store32,
    store64,
)


@inlined
def _surround(data: Bytes, start: int, length: int) -> None:
    store64(data, start - 12, length)
    store32(data, start - 4, masked_crc_of_length(length))
    store32(data, start + length, masked_crc(data, start, start + length))


@compiled(BYTES, INTS, INTS, OUT_BYTES)
def frame(data: Bytes, starts: Ints, lengths: Ints, out: Bytes) -> None:
    """Writes each record between its length and the two checksums."""
    at = 12
    for i in range(len(starts)):
        copy_bytes(out, at, data, starts[i], lengths[i])
        _surround(out, at, lengths[i])
        at += 16 + lengths[i]


@compiled(OUT_BYTES, INTS, INTS)
def frame_in_place(data: Bytes, starts: Ints, lengths: Ints) -> None:
    """The same for records that have room around them."""
    for i in range(len(starts)):
        _surround(data, starts[i], lengths[i])
