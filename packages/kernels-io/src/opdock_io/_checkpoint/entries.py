"""The entries of a V2 index, without a message for each, which costs more than a small tensor.

The decoder takes those of whole tensors, with their fields in the order that every writer uses. It
leaves any other to protobuf, which also finds what is wrong with a damaged one.
"""

import functools
import itertools
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from opdock.errors import DataLossError
from opdock_io._checkpoint.layout import Layout, decode_layout, encode_layout
from opdock_io._native.checksum import mask, unmask
from opdock_protos.checkpoint import BundleEntryProto
from opdock_protos.wire import varint

#: A shard, an offset, a size, a CRC and the number of a layout. Bytes cost the collector nothing.
ROW = struct.Struct("5q")
SHARD, OFFSET, SIZE, CRC, LAYOUT = range(5)
UNUSUAL = 0  # In place of a layout's number.

_DTYPE_TAG, _SHAPE_TAG, _SHARD_TAG, _OFFSET_TAG, _SIZE_TAG, _CRC_TAG = b"\x08\x12\x18\x20\x28\x35"
_VARINT_BITS = 56


def encode_entry(array: np.ndarray, offset: int, size: int, crc: int) -> bytes:
    """Of a tensor in the first shard."""
    form = _form(array.dtype, array.shape, size)
    return form % (varint(offset), mask(crc).to_bytes(4, "little"))


@functools.lru_cache(maxsize=4096)
def _form(numpy: np.dtype[Any], shape: tuple[int, ...], size: int) -> bytes:
    dtype, encoded_shape = encode_layout(numpy, shape)
    head = BundleEntryProto(dtype=dtype, shape=encoded_shape).SerializeToString()
    fixed = b"%b%c" % (head, _OFFSET_TAG), b"%c%b%c" % (_SIZE_TAG, varint(size), _CRC_TAG), b""
    return b"%b".join(text.replace(b"%", b"%%") for text in fixed)


class EntryDecoder:
    """Numbers the layouts of one index as it meets them. Threads may share it."""

    def __init__(self, shard_count: int) -> None:
        self.layouts: dict[int, Layout] = {}
        self._shard_count = shard_count
        self._numbers = itertools.count(UNUSUAL + 1)

    def rows(self, entries: Collection[bytes]) -> list[bytes]:
        fields = _Fields(entries)
        starts = fields.at
        fields.varint(_DTYPE_TAG)
        fields.skip(fields.varint(_SHAPE_TAG))
        lengths = (fields.at - starts).tolist()
        heads = [entry[:length] for entry, length in zip(entries, lengths, strict=True)]
        distinct = {head: place for place, head in enumerate(set(heads))}
        places = np.fromiter(map(distinct.__getitem__, heads), np.intp, len(heads))
        described = np.array(list(map(self._describe, distinct)), np.int64).reshape(-1, 3)
        layouts, fewest, too_many = described.take(places, axis=0).T
        shards, offsets, sizes = map(fields.varint, (_SHARD_TAG, _OFFSET_TAG, _SIZE_TAG))
        crcs = unmask(fields.fixed32(_CRC_TAG))
        is_usual = (fields.at == fields.ends) & (shards < self._shard_count)
        is_usual &= (fewest <= sizes) & (sizes < too_many)
        rows = np.stack([shards, offsets, sizes, crcs, layouts], axis=1) * is_usual[:, None]
        packed: list[bytes] = rows.view(f"V{ROW.size}").ravel().tolist()
        return packed

    def _describe(self, head: bytes) -> tuple[int, int, int]:
        """The number of the layout that an entry starts with, and the range of its sizes."""
        with suppress(DecodeError, DataLossError):
            entry = BundleEntryProto.FromString(head)
            layout = decode_layout(entry.dtype, entry.shape)
            self.layouts[number := next(self._numbers)] = layout
            return number, layout.sizes.start, layout.sizes.stop
        return UNUSUAL, 0, 0


class _Fields:
    """A place in each of many messages. A field that is not next in one is 0 there."""

    def __init__(self, messages: Collection[bytes]) -> None:
        lengths = np.fromiter(map(len, messages), np.int64, len(messages))
        self.ends = np.cumsum(lengths)
        self.at = self.ends - lengths
        self._data = np.frombuffer(b"".join([*messages, b"\0"]), np.uint8)

    def skip(self, counts: np.ndarray) -> None:
        self.at = self.at + counts

    def varint(self, tag: int) -> np.ndarray:
        values, goes_on = np.zeros_like(self.at), self._enter(tag)
        for shift in range(0, _VARINT_BITS, 7):
            if not goes_on.any():
                return values
            byte = self._take(goes_on)
            values |= (byte & 0x7F) << shift
            goes_on = byte >= 0x80
        self.at = np.where(goes_on, self.ends + 1, self.at)
        return values

    def fixed32(self, tag: int) -> np.ndarray:
        values, is_present = np.zeros_like(self.at), self._enter(tag)
        for shift in range(0, 32, 8):
            values |= self._take(is_present) << shift
        return values

    def _enter(self, tag: int) -> np.ndarray:
        is_present: np.ndarray = self._data.take(self.at, mode="clip") == tag
        is_present &= self.at < self.ends
        self.skip(is_present)
        return is_present

    def _take(self, where: np.ndarray) -> np.ndarray:
        byte: np.ndarray = self._data.take(self.at, mode="clip") * where
        self.skip(where)
        return byte.astype(np.int64)
