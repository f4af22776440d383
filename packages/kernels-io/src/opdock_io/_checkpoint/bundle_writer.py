"""Encodes one V2 bundle: its data file, and the index that makes it a checkpoint."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from opdock import WritableFile, dtypes
from opdock.errors import InvalidArgumentError
from opdock_io._checkpoint import objects, slices
from opdock_io._checkpoint.bundle import HEADER_KEY, VERSION
from opdock_io._checkpoint.entries import encode_entry
from opdock_io._checkpoint.index import key_of, name_of, reworded
from opdock_io._checkpoint.layout import encode_layout, from_torch
from opdock_io._checkpoint.sink import Sink
from opdock_io._checkpoint.slices import Slice
from opdock_io._checkpoint.table import build_table
from opdock_io._examples.encoding.floats import to_float32
from opdock_io._examples.encoding.values import has_gaps
from opdock_protos.checkpoint import BundleEntryProto, BundleHeaderProto

#: A name, a value and, if the value is only part of a tensor, which part.
Item = tuple[str | bytes, Any, Slice | None]

_SMALL_BYTES = 64 << 10


class BundleWriter:
    """Writes tensors to a data file, and then gives their index."""

    def __init__(self, file: WritableFile, items: Iterable[Item]) -> None:
        self._size = 0
        self._entries: dict[bytes, bytes] = {}
        self._parts: dict[bytes, list[tuple[Slice, np.dtype[Any]]]] = {}
        with closing(Sink(file)) as sink:
            for name, value, part in items:
                self._add(sink, name, value, part)
                del value  # So that it is not held while the next one is made.
            sink.finish()
        for key, parts in self._parts.items():
            self._entries[key] = _partitioned_entry(key, parts)

    def index(self, shards: int = 1) -> bytes:
        """For a data file that is named as the first of `shards`. No reader opens the others."""
        header = BundleHeaderProto(num_shards=shards, version={"producer": VERSION})
        self._entries[HEADER_KEY] = header.SerializeToString()
        return build_table(self._entries)

    def _add(self, sink: Sink, name: str | bytes, value: Any, part: Slice | None) -> None:
        try:
            if (key := key_of(name)) < b"\x01":
                raise InvalidArgumentError(
                    "a name is a string that is not empty and starts with no NUL."
                )
            is_plain = type(value) is np.ndarray and value.dtype.isbuiltin
            array = value if is_plain else _as_array(value)
            if part is not None:
                key = self._add_part(key, array, part)
            if key in self._entries or key in self._parts:
                raise InvalidArgumentError("it is given twice.")
            if array.dtype.hasobject:
                size, crc = _write_strings(sink, array)
            elif (size := array.nbytes) <= _SMALL_BYTES:
                crc = sink.add(array.tobytes())
            else:
                crc = sink.add_array(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            self._entries[key] = encode_entry(array, self._size, size, crc)
            self._size += size
        except InvalidArgumentError as error:
            raise reworded(error, f"Cannot save the tensor {name!r}: ") from None

    def _add_part(self, key: bytes, array: np.ndarray, part: Slice) -> bytes:
        """The key to store the part under."""
        if array.shape != part.own_shape:
            raise InvalidArgumentError(
                f"its shape is {list(array.shape)}, but its slice's is {list(part.own_shape)}."
            )
        if part.own_shape == part.shape or key in self._entries:
            return key
        self._parts.setdefault(key, []).append((part, array.dtype))
        return part.key(key)


def _write_strings(sink: Sink, array: np.ndarray) -> tuple[int, int]:
    """Their size and CRC."""
    encoded = objects.encode_strings(array) or objects.encode_strings(_as_array(array))
    if encoded is None:
        raise InvalidArgumentError("only numbers and strings can be saved.")
    lengths, crc, pieces = encoded
    size = len(lengths)
    sink.add(lengths)
    for piece in pieces:
        size, crc = size + len(piece), sink.add(piece, crc)
    return size, crc


def _as_array(value: Any) -> np.ndarray:
    """`value` on the host, with numbers in this machine's byte order and strings as bytes."""
    if has_gaps(value):
        raise InvalidArgumentError(
            "it has masked or null values.", remedy="Fill them, and save the mask as a tensor too."
        )
    try:
        with np.errstate(over="ignore"):  # It is refused below.
            tensor = dtypes.convert(from_torch(value))
        array = np.asarray(tensor, object if isinstance(tensor, bytes) else None)
    except (TypeError, RuntimeError) as error:  # From the value's `__array__`.
        raise InvalidArgumentError(f"it does not convert to a NumPy array: {error}") from None
    if array.dtype.kind == "f" and not _has_kept_dtype(value, array.dtype):
        _check_floats(np.array(value, object).ravel(), array.ravel())
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _has_kept_dtype(value: Any, dtype: np.dtype[Any]) -> bool:
    if not isinstance(value, list | tuple):
        return hasattr(value, "__array__")
    return all(isinstance(item, np.ndarray) and item.dtype == dtype for item in value)


def _check_floats(given: np.ndarray, stored: np.ndarray) -> None:
    """Python's floats are rounded as in an Example, and a list's integers must stay as they are."""
    given = np.array([n.item() if isinstance(n, np.generic) else n for n in given], object)
    if stored.dtype == np.float32:
        misfit = to_float32(given)[1]
    else:
        is_changed = (given != stored.astype(object)) & ~np.isnan(stored)
        misfit = int(is_changed.argmax()) if is_changed.any() else None
    if misfit is not None:
        raise InvalidArgumentError(
            f"{stored.dtype} would change {given[misfit]} to {float(stored[misfit])}.",
            remedy="Pass a NumPy array of the dtype that you want.",
        )


def _partitioned_entry(key: bytes, typed_parts: list[tuple[Slice, np.dtype[Any]]]) -> bytes:
    parts = [part for part, _ in typed_parts]
    layouts = {encode_layout(dtype, part.shape) for part, dtype in typed_parts}
    if len(layouts) > 1 or slices.overlap([part.box for part in parts]):
        raise InvalidArgumentError(
            f"Cannot save the tensor {name_of(key)!r}: its slices overlap, or differ in dtype or "
            "whole shape."
        )
    ((dtype, shape),) = layouts
    entry = BundleEntryProto(dtype=dtype, shape=shape, slices=[part.to_proto() for part in parts])
    encoded: bytes = entry.SerializeToString()
    return encoded
