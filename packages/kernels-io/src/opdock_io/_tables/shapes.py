"""What the writer of a table must know of each column before the first row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opdock.errors import InvalidArgumentError
from opdock_io._tables.batches import StartAgain, TableBatch, dtype_of, is_single
from opdock_io._tables.strings import are_text, packed
from opdock_io.columns import Ragged

_GROUP_BYTES, _BYTES_PER_COLUMN = 32 << 20, 8 << 20


def with_packed_strings(column: Ragged) -> Ragged:
    is_strings = column.values.dtype == object
    return replace(column, values=packed(column.values)) if is_strings else column


class Shape(NamedTuple):
    """What holds for a feature in every row that has it."""

    dtype: str
    is_single: bool = True
    is_empty: bool = True
    is_text: bool = True

    def including(self, column: Ragged) -> "Shape":
        """`column` has its strings packed."""
        return Shape(
            self.dtype,
            self.is_single and is_single(column),
            self.is_empty and not len(column.values),
            self.is_text and self.dtype == "string" and are_text(column.values),
        )


class Shapes(dict[str, Shape]):
    """The shape of each feature, which a table needs before its first row."""

    def groups(self, batches: Iterator[TableBatch]) -> Iterator[list[TableBatch]]:
        """The batches, some MiB at a time. The first group sets the shapes, until `StartAgain`.

        Their strings are packed.
        """
        group: list[TableBatch] = []
        size, is_settled = 0, False
        batches = self._packed(batches)
        for batch in batches:
            if self._learn(batch) and is_settled:
                for later in batches:
                    self._learn(later)
                raise StartAgain
            group.append(batch)
            size += batch.size
            if size >= min(_GROUP_BYTES, _BYTES_PER_COLUMN * (len(self) or 1)):
                yield group
                group, size, is_settled = [], 0, True
        if group or not is_settled:
            yield group

    def _packed(self, batches: Iterator[TableBatch]) -> Iterator[TableBatch]:
        try:
            for rows, size, columns in batches:
                decoded = sum(column.values.nbytes for column in columns.values())
                ready = {name: with_packed_strings(column) for name, column in columns.items()}
                yield TableBatch(rows, max(size, decoded), ready)
        except StartAgain:  # The source's dtypes are about to change.
            self.clear()
            raise

    def _learn(self, batch: TableBatch) -> bool:
        """Returns whether a shape changed."""
        has_changed = False
        for name, column in batch.columns.items():
            known, dtype = self.get(name), dtype_of(column)
            if known and known.dtype != dtype:
                raise InvalidArgumentError(
                    f"The feature {name!r} is {known.dtype} in some records and {dtype} in others, "
                    "and a column has one type.",
                    remedy="Give it a dtype. `opdock cat --json` prints them as they are.",
                )
            self[name] = (known or Shape(dtype)).including(column)
            has_changed |= self[name] != known
        return has_changed
