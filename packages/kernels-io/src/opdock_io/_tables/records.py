"""Examples in record files, as batches."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from opdock.errors import InvalidArgumentError
from opdock_io._examples.encoding.schema import Schema
from opdock_io._examples.summarising.blocks import Block
from opdock_io._files.patterns import sizes_of
from opdock_io._reading.scan import scan_records
from opdock_io._tables.batches import (
    Request,
    TableBatch,
    TableSource,
    dtype_of,
    is_single,
    missing_of,
    read_ahead,
)
from opdock_io._tables.choices import listed
from opdock_io._tables.importing import Cells, Importer, Piece
from opdock_io._tables.json_text import json_text
from opdock_io._tables.target import Target
from opdock_io._writing.examples import write_batches
from opdock_io.columns import Ragged

T = TypeVar("T")

_BYTES_PER_CELL = 9  # A row split and a flag.


class RecordFiles:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._kindless: Counter[str] = Counter()

    def count(self) -> int:
        return sum(self._scan(len))

    def batches(self) -> Iterator[TableBatch]:
        choices = self._request.choices
        for piece in self.pieces():
            yield TableBatch(len(piece.numbers), piece.size, choices.of(piece.columns))
        choices.check()

    def pieces(self) -> Iterator[Piece]:
        from opdock_io._examples.summarising.stretches import decode_block  # Compiles on import.

        self._kindless.clear()
        for stretches in self._scan(lambda block: list(decode_block(block)), decodes=True):
            for form, block, features, _, kindless in stretches:
                if form != "Example":
                    what = "not an Example" if form == "bytes" else "a SequenceExample"
                    raise InvalidArgumentError(
                        f"record {block.first:,} is {what}, and only Examples make a table.",
                        path=self._request.labels[block.file],
                        remedy="`opdock cat --json` prints any record.",
                    )
                self._kindless.update(kindless)
                cells = len(block) * (len(features) + 1)
                size = int(block.lengths().sum()) + _BYTES_PER_CELL * cells
                numbers = range(block.first, block.first + len(block))
                yield Piece(self._request.labels[block.file], numbers, size, features)

    def notes(self) -> Iterator[str]:
        if self._kindless:
            yield (
                f"Features with a key but no kind ({self._kindless.total():,} in all) became "
                f"missing, which is how TensorFlow reads them: {listed(self._kindless)}."
            )

    def payloads(self) -> Iterator[tuple[int, Any]]:
        """Arrays of payloads of any kind, each with the number of its file."""
        return self._scan(lambda block: (block.file, block.payloads()))

    def _scan(self, function: Callable[[Block], T], decodes: bool = False) -> Iterator[T]:
        request = self._request
        request.meter.start(lambda: sizes_of(request.paths))
        results = scan_records(
            request.paths,
            lambda block: (block, function(block)),
            reader=request.reader,
            on_error=request.on_error,
            decodes=decodes,
        )
        with closing(results):
            while (left := request.limit - request.meter.total) and (found := next(results, None)):
                block, result = found
                if len(block) > left:
                    result = function(block := block[:left])
                offset = None if block.is_compressed else block.end
                request.meter.advance(len(block), block.file, offset)
                yield result


class RetypedRecords(Importer):
    """Examples whose features are given other dtypes."""

    row_noun = "record"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._records = RecordFiles(request)

    def count(self) -> int:
        return self._records.count()

    def pieces(self) -> Iterator[Piece]:
        return self._records.pieces()

    def cells(self, name: str, column: Ragged) -> Cells:
        return Cells(dtype_of(column), column.values, column.row_lengths(), missing_of(column))

    def texts(self, column: Ragged) -> list[bytes | None]:
        rows = zip(column.to_list(), missing_of(column), strict=True)
        return [json_text(None if is_missing else row) for row, is_missing in rows]

    def notes(self) -> list[str]:
        return [*self._records.notes(), *super().notes()]


def write_records(source: TableSource, target: Target) -> None:
    total = source.count() if target.is_sharded else None
    with target.open_records(total) as writer, read_ahead(source.batches()) as batches:
        write_batches(writer, Schema(None), map(_columns_of, batches))


def _columns_of(batch: TableBatch) -> dict[str, Any]:
    """Rows with no feature are counted by a column that all of them lack."""
    columns = {name: _plainest(column) for name, column in batch.columns.items()}
    return columns or {"": [None] * batch.rows}


def _plainest(column: Ragged) -> Any:
    """An array of single values is quicker to encode than the same as a Ragged."""
    return column.values if len(column.values) == len(column) and is_single(column) else column
