"""Copies sequences into the rows that `pack` chose for them, on a thread of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import types

from opdock.errors import InvalidArgumentError
from opdock_io._datasets.stream import Bundle, Bundles, Pass, Step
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
)
from opdock_io._native.reserve import reserve
from opdock_io._rows import Rows
from opdock_io.columns import Ragged

_TARGET = OUT_BYTES, INT, TABLE, types.int32[:, ::1], types.int32[:, ::1]

Lengths = tuple[tuple[str, int], ...]  # Each key, and the length of its rows.


class Layout(NamedTuple):
    """Sequence `i` of all `parts` goes in the row `rows[i]`, or nowhere if that is -1."""

    bundle: Bundle
    parts: list[Rows]
    rows: Ints
    skipped: int = 0


@dataclass(frozen=True)
class Laying(Step):
    lengths: Lengths
    padding: Any

    def cpus(self) -> int:
        """One keeps up with the memory. More, here or in a `batch` after it, fault more in."""
        return 1

    def _filled(self, layouts: Iterator[Layout], this_pass: Pass) -> Bundles:
        return this_pass.map(self._fill, layouts, self.cpus(), 2)

    def _fill(self, layout: Layout) -> Bundle:
        reserve(True)
        count, parts = layout.bundle.count, layout.parts
        if any(part.form() != parts[0].form() for part in parts[1:]):
            parts = [Rows.join(parts)]  # It widens their dtypes, at the cost of a copy.
        columns: dict[str, Any] = {}
        for key, length in self.lengths:
            if isinstance(model := parts[0].columns[key].values, Ragged):
                raise InvalidArgumentError(
                    f"pack needs the tokens of {key!r} to have one shape.",
                    remedy="Unbatch each input that has batches.",
                )
            packed = np.empty((count, length, *model.shape[1:]), model.dtype)
            ids, positions = np.empty((2, count, length), np.int32)
            filled, rows = np.zeros((count, 2), np.int64), layout.rows
            target = _bytes_of(packed), packed.strides[1], filled, ids, positions
            for part in parts:
                tokens = part.columns[key]
                _lay(_bytes_of(tokens.values), tokens.row_splits, rows, *target)
                rows = rows[len(part) :]
            _pad(_bytes_of(np.full(model.shape[1:], self._padding(model))), *target)
            columns |= {key: packed, f"{key}_segment_ids": ids, f"{key}_positions": positions}
        return replace(layout.bundle, elements=Rows(columns, count))[layout.skipped :]

    def _padding(self, values: Any) -> Any:
        with np.errstate(all="ignore"):
            padding = np.array(self.padding).astype(values.dtype)
        if values.dtype.kind != "f" and padding.item() != self.padding:
            raise InvalidArgumentError(f"{values.dtype} cannot hold the padding {self.padding}.")
        return padding

    def batched_by(self) -> None:
        return None


def _bytes_of(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@compiled(BYTES, INTS, INTS, *_TARGET)
def _lay(
    values: Bytes,
    splits: Ints,
    rows: Ints,
    packed: Bytes,
    size: int,
    filled: Ints,
    ids: Any,
    positions: Any,
) -> None:
    """A token has `size` bytes. `filled` counts each row's tokens and segments."""
    for i in range(len(splits) - 1):
        row, length = rows[i], splits[i + 1] - splits[i]
        if row >= 0:
            at, segment = filled[row, 0], filled[row, 1] + 1
            copy_bytes(
                packed, (row * ids.shape[1] + at) * size, values, splits[i] * size, length * size
            )
            own_ids, own_positions = ids[row, at:], positions[row, at:]
            for position in range(length):
                own_ids[position], own_positions[position] = segment, position
            filled[row, 0], filled[row, 1] = at + length, segment


@compiled(BYTES, *_TARGET)
def _pad(padding: Bytes, packed: Bytes, size: int, filled: Ints, ids: Any, positions: Any) -> None:
    for row in range(len(filled)):
        for at in range(filled[row, 0], ids.shape[1]):
            copy_bytes(packed, (row * ids.shape[1] + at) * size, padding, 0, size)
            ids[row, at] = positions[row, at] = 0
