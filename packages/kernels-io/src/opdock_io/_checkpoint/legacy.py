"""Reads the V1 format: a table for each shard, whose first entry lists what the others hold."""

import functools
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from opdock import dtypes
from opdock.errors import DataLossError, InvalidArgumentError
from opdock_io._checkpoint import slices
from opdock_io._checkpoint.data_files import DataFile, DataFiles
from opdock_io._checkpoint.index import TensorIndex, assemble, whole
from opdock_io._checkpoint.layout import Layout, TensorInfo, UnloadableError, decode_layout
from opdock_io._checkpoint.slices import Box, Slice
from opdock_io._checkpoint.table import SortedTable
from opdock_io._files.shard_names import parse_shard
from opdock_protos.checkpoint import SavedTensorSlices
from opdock_protos.schema import parse
from opdock_protos.tensor import held_values

_LISTING_KEY = b""
_EVERY_SHARD = "-?????-of-"


def shard_files(prefix: str) -> list[str]:
    """The files of "m-?????-of-00002", which is what a sharded Saver calls them. Else just one."""
    stem, found, count = prefix.rpartition(_EVERY_SHARD)
    first = parse_shard(f"{stem}-00000-of-{count}") if found else None
    return (first and first[0].paths()) or [prefix]


def is_sharded(prefix: str) -> bool:
    return shard_files(prefix) != [prefix]


class _Listed(NamedTuple):
    """What one shard has of a tensor."""

    path: str
    meta: Any


class LegacyIndex(TensorIndex):
    def __init__(self, prefix: str) -> None:
        self.path = prefix
        self._tables: dict[str, SortedTable] = {}
        self._tensors: dict[bytes, list[_Listed]] = {}
        for path in shard_files(prefix):
            with closing(DataFile(path)) as file:
                self._add_shard(file)

    def _add_shard(self, file: DataFile) -> None:
        self._tables[file.path] = SortedTable(file.path, file.size, file.read)
        listing = self._message(_LISTING_KEY, file)
        if not listing.HasField("meta"):
            raise DataLossError(
                f"{file.path} is a table, but not a V1 checkpoint. If it is a V2 index, its name "
                "must end in .index."
            )
        for meta in listing.meta.tensor:
            self._tensors.setdefault(meta.name, []).append(_Listed(file.path, meta))

    def __contains__(self, name: bytes) -> bool:
        return name in self._tensors

    def names(self) -> list[bytes]:
        return sorted(self._tensors)

    def layouts(self) -> list[Layout]:
        return [self._layout(name) for name in self.names()]

    def info(self, name: bytes) -> TensorInfo:
        layout = self._layout(name)
        return TensorInfo(layout.dtype, layout.shape, layout.nbytes or 0)

    def read(self, name: bytes, files: DataFiles, wanted: Box | None = None) -> np.ndarray:
        layout = self._layout(name)
        if layout.dtype.removeprefix("q") not in (*dtypes.NUMERIC, "string"):
            raise UnloadableError.of(layout.dtype)
        wanted = wanted or whole(layout.shape)
        with self._naming_damage():
            parts = [
                (slices.from_proto(layout.shape, proto), path)
                for path, meta in self._tensors[name]
                for proto in meta.slice
            ]
        holders = dict(parts)
        # Only the values prove the shape, so they are read before the whole is allocated.
        values = {
            part: self._values(name, layout, part, files[holders[part]])
            for part in slices.parts_within(wanted, tuple(part for part, _ in parts), self.path)
        }
        if [part.box for part in values] == [wanted]:
            return values.popitem()[1]
        fills = [(part, functools.partial(np.copyto, src=held)) for part, held in values.items()]
        return assemble(layout, wanted, fills)

    def _layout(self, name: bytes) -> Layout:
        with self._naming_damage():
            layouts = {decode_layout(meta.type, meta.shape) for _, meta in self._tensors[name]}
            if len(layouts) > 1:
                raise DataLossError("its shards disagree on a dtype or a shape.")
        return layouts.pop()

    def _values(self, name: bytes, layout: Layout, part: Slice, file: DataFile) -> np.ndarray:
        proto = self._message(part.key(name), file).data.data
        shape = part.own_shape
        with self._naming_damage():
            values = held_values(proto, layout.dtype.removeprefix("q"))
            if len(values) != math.prod(shape):
                raise DataLossError(f"it has {len(values):,} values for the shape {list(shape)}.")
        return values.reshape(shape)

    def _message(self, key: bytes, file: DataFile) -> Any:
        """The message under `key`, or an empty one."""
        table = self._tables[file.path]
        number = table.find(key)
        last = file.last_block
        if last is None or last[0] != number:
            last = file.last_block = number, table.block(number, file.read)
        with self._naming_damage():
            return parse(SavedTensorSlices, last[1].get(key, b""), DataLossError)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (DataLossError, InvalidArgumentError) as error:
            raise DataLossError(f"{self.path} is damaged: {error}") from None
