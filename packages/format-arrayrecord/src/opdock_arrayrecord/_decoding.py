"""Turns the bytes of many chunks into their records, with few calls that need the GIL."""

from collections.abc import Iterator

import numpy as np

import opdock
from opdock.errors import ResourceExhaustedError, UnimplementedError
from opdock_arrayrecord import _framing as framing
from opdock_arrayrecord._codecs import inflate_all
from opdock_arrayrecord._framing import BEGIN, NUMBER
from opdock_io.compiling import Bytes, Ints

_LARGEST_CHUNK = (1 << 32) - 1
_MALFORMED = "is corrupt (its sizes or its type are wrong)"


class Damage(Exception):
    """Says what is wrong with a chunk, in words that follow its name."""


def decode(path: str, data: Bytes, layout: Ints, chunks: Ints) -> opdock.Chunk:
    """The records of `chunks`, whose extents `data` holds end to end. It is overwritten."""
    sizes, values = np.empty((2, len(chunks), 4), np.int64)
    found = framing.unpack(data, layout, chunks, sizes, values)
    status, count, size_rows, size_bytes, value_rows, value_bytes = found
    if status:
        raise _refusal(path, status)
    spare = np.empty(len(data) if size_rows > 1 else 0, np.uint8)
    varints = _inflate(path, data, sizes[:size_rows], size_bytes, spare)
    if not framing.place_records(varints, layout, chunks, places := np.empty((3, count), np.int64)):
        raise Damage(_MALFORMED)
    records = _inflate(path, data, values[:value_rows], value_bytes, data)
    return opdock.Chunk(records, places[0], places[1], places[2])


def spans(weights: Ints, most: int) -> Iterator[tuple[int, int]]:
    """Cuts items into runs that weigh up to `most`, or are one item. `weights` are running sums."""
    start = 0
    while start < len(weights) - 1:
        stop = max(start + 1, int(weights.searchsorted(weights[start] + most, "right")) - 1)
        yield start, stop
        start = stop


def describe(layout: Ints, chunk: int, first_number: int = 0) -> str:
    first, stop = (layout[NUMBER, chunk : chunk + 2] - first_number).tolist()
    records = f" (record {first:,})" if stop > first else ""
    if stop > first + 1:
        records = f" (records {first:,} to {stop - 1:,})"
    return f"the chunk at byte {layout[BEGIN, chunk]:,}{records}"


def _refusal(path: str, status: int) -> Exception:
    if status == framing.IS_TRANSPOSED:
        remedy = "Write it again without the option `transpose`."
        return UnimplementedError("its chunks are transposed.", path=path, remedy=remedy)
    return Damage("is corrupt (it fails a hash)" if status == framing.BAD_HASH else _MALFORMED)


def _inflate(path: str, data: Bytes, streams: Ints, size: int, spare: Bytes) -> Bytes:
    remedy = "Write it again with a smaller group_size."
    if size > _LARGEST_CHUNK:
        problem = f"a chunk has {size:,} bytes of records, and must have under 4 GiB."
        raise ResourceExhaustedError(problem, path=path, remedy=remedy)
    try:
        inflated = inflate_all(data, streams, size, spare)
    except MemoryError:
        problem = f"there is no memory for a chunk of {size:,} bytes."
        raise ResourceExhaustedError(problem, path=path, remedy=remedy) from None
    if inflated is None:
        raise Damage("is corrupt (it does not decompress)")
    return inflated
