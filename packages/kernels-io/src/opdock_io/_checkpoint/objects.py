"""How a V2 data file stores tensors whose values vary in size: strings and variants."""

import io
import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from opdock.errors import DataLossError, InvalidArgumentError
from opdock_io._native.checksum import crc32c, mask
from opdock_io._native.sizes import string_sizes
from opdock_protos.wire import pack_lengths, read_varints, unpack_lengths

_CRC_BYTES = 4
_JOINED_BYTES = 4 << 20
_JOINED_EARLY_BYTES = 256 << 10  # These are all held at once, but take less than their objects.
_JOINED_STRINGS = 4096  # `join` takes 80 bytes of working memory for each.


def decode_strings(data: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """The tensor, and the CRC to compare with its entry's."""
    lengths: Sequence[int]
    if (count := math.prod(shape)) == 1:  # NumPy's calls would cost several times the rest.
        lengths, crc_start = read_varints(data, 1)
        total, crc = lengths[0], crc32c((lengths[0] % 2**32).to_bytes(4, "little"))
    else:
        array, crc_start = unpack_lengths(data, count)
        lengths, total, crc = array.data, int(array.sum()), crc32c(array.astype("<u4").data)
    start = crc_start + _CRC_BYTES
    if data[crc_start:start] != _stored(crc) or start + total != len(data):
        raise DataLossError("the lengths of its strings are wrong.")
    stream = io.BytesIO(data)
    stream.seek(start)
    strings = np.fromiter(map(stream.read, lengths), object, count)
    return strings.reshape(shape), crc32c(memoryview(data)[crc_start:], crc)


def encode_strings(array: np.ndarray) -> tuple[bytes, int, Iterator[bytes]] | None:
    """The encoded lengths, the CRC that stands for them, and what follows them, in pieces.

    None if the array holds anything but `bytes`.
    """
    flat, lengths = array.reshape(-1), np.empty(array.size, "<u4")
    groups: list[tuple[list[bytes], bool]] = []
    for start in range(0, len(flat), _JOINED_STRINGS):
        group = flat[start : start + _JOINED_STRINGS].copy()
        if (sizes := string_sizes(group)) is None:
            return None
        if (total := sizes.sum()) >= 2**32 and sizes.max() >= 2**32:
            raise InvalidArgumentError("it has a string of 4 GiB or more. Split that string.")
        lengths[start : start + len(group)] = sizes
        is_short = total <= _JOINED_EARLY_BYTES  # They are in the CPU's cache now.
        strings = [b"".join(group.tolist())] if is_short else group.tolist()
        groups.append((strings, total <= _JOINED_BYTES))
    crc = crc32c(lengths.data)
    pieces = ([b"".join(strings)] if joins else strings for strings, joins in groups)
    return pack_lengths(lengths), crc, chain([_stored(crc)], chain.from_iterable(pieces))


def variants_crc(data: bytes, shape: tuple[int, ...]) -> int:
    """The CRC to compare with the entry's. Each value is a length, its bytes and a running CRC."""
    crc = position = 0
    for _ in range(math.prod(shape)):
        (length,), start = read_varints(data, 1, position)
        position = start + length + _CRC_BYTES
        if position > len(data):
            raise DataLossError("one of its values is cut short.")
        crc = crc32c(memoryview(data)[start:position], crc32c(length.to_bytes(8, "little"), crc))
    return crc


def _stored(crc: int) -> bytes:
    return mask(crc).to_bytes(_CRC_BYTES, "little")
