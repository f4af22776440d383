"""Turns the bytes that a V2 entry points at into a checked array."""

from typing import NamedTuple

import numpy as np

from opdock.errors import DataLossError, InvalidArgumentError
from opdock_io._checkpoint import objects
from opdock_io._checkpoint.data_files import DataFile, DataFiles
from opdock_io._checkpoint.layout import Layout, UnloadableError
from opdock_io._native.checksum import crc32c
from opdock_io._native.pages import allocate

_COPIED_BYTES = 64 << 10  # From this size, a tensor is read straight into its array.
_WRONG_CRC = "they fail their checksum."


class Stored(NamedTuple):
    """A whole tensor, or one part of a partitioned one."""

    path: str
    offset: int
    size: int
    crc: int
    layout: Layout

    def check_inside(self, file: DataFile) -> None:
        if self.offset + self.size > file.size:
            raise file.cut_short(self.offset + self.size, file.size)

    def load_into(self, files: DataFiles, target: np.ndarray) -> None:
        if not self.layout.nbytes:
            target[...] = load(files, *self)
        elif files.read_array(self.path, self.offset, target) != self.crc:
            raise _damaged(self.path, self.offset, self.size, _WRONG_CRC)


def load(
    files: DataFiles, path: str, offset: int, size: int, crc: int, layout: Layout
) -> np.ndarray:
    """Takes the fields of a `Stored`, since making one costs a tenth of a small tensor's load."""
    if size < _COPIED_BYTES or layout.nbytes is None:
        data = files[path].read(offset, size)
        try:
            return decode(data if layout.nbytes is None else bytearray(data), crc, layout)
        except DataLossError as error:
            raise _damaged(path, offset, size, error.problem) from None
    stored = Stored(path, offset, size, crc, layout)
    stored.check_inside(files[path])
    stored.load_into(files, memory := allocate([size])[0].array)
    array: np.ndarray = np.ndarray(layout.shape, layout.numpy, memory)
    return array


def decode(data: bytes | bytearray, crc: int, layout: Layout) -> np.ndarray:
    """An array of numbers takes `data` over as its memory."""
    dtype, shape, numpy, nbytes = layout
    array: np.ndarray | None = None
    try:
        if nbytes is not None:
            array, found = np.ndarray(shape, numpy, data), crc32c(data)
        elif dtype == "string":
            array, found = objects.decode_strings(bytes(data), shape)
        else:
            found = objects.variants_crc(bytes(data), shape) if dtype == "variant" else crc32c(data)
    except InvalidArgumentError as error:
        raise DataLossError(error.problem) from None
    if found != crc:
        raise DataLossError(_WRONG_CRC)
    if array is None:
        raise UnloadableError.of(dtype)
    return array


def _damaged(path: str, offset: int, size: int, reason: str) -> DataLossError:
    return DataLossError(
        f"the {size:,} bytes at byte {offset:,} of {path} are damaged, or were replaced after the "
        f"index was written: {reason}"
    )
