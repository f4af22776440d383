"""Writes Examples from dicts and from columns."""

import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from opdock.errors import InvalidArgumentError
from opdock.parallel import Pool
from opdock.paths import PathLike
from opdock_io._examples.encoding.rows import RowEncoder
from opdock_io._examples.encoding.schema import Schema, Specs, is_arrow_table, is_table
from opdock_io._writing.framing import FRAME_BYTES, Spans, spare_threads
from opdock_io._writing.records import RecordWriter, all_or_nothing
from opdock_io.columns import Ragged, Sparse

if TYPE_CHECKING:
    from opdock_io._examples.encoding.columns import Encoded, Table

_BLOCKS_WORTH_THREADS = 2
_MOST_THREADS = 3  # They encode faster than one file is written.


class ExampleWriter(RecordWriter):
    """A `RecordWriter` that also takes dicts and columns, with one kind per feature throughout.

    A call that refuses a value appends nothing, and the writer stays usable.
    """

    def __init__(
        self,
        path: PathLike,
        compression: str | None = None,
        atomic: bool = True,
        *,
        features: Specs | None = None,
        shards: int | None = None,
        total: int | None = None,
        append: bool = False,
    ) -> None:
        self._schema = Schema(features)
        self._encode = RowEncoder(self._schema).encode
        super().__init__(path, compression, atomic, shards=shards, total=total, append=append)

    def write_example(self, example: Mapping[str, Any]) -> None:
        self.write(self._encode(example, self._next_row()))

    def write_columns(
        self, columns: Mapping[str, Any], missing: Mapping[str, Any] | None = None
    ) -> None:
        """Appends an Example per row. `missing[name][row]` leaves a feature out of that row."""
        for block in list(_blocks(_table(self._schema, columns, missing), self._next_row())):
            self._output.write_after_pending(block)

    def _next_row(self) -> int:
        return self._output.count + len(self._output.pending)


def write_examples(
    path: PathLike,
    data: Mapping[str, Any] | Iterable[Any],  # Rows with unlike values are inferred as objects.
    *,
    features: Specs | None = None,
    shards: int | None = None,
    compression: str | None = None,
    batched: bool | None = None,
) -> list[str]:
    """Writes a dict of columns, an iterable of dicts or a dataset. Returns the files written.

    `features` maps names to specs or dtypes. `shards`, or a path "name@N", splits the output.
    `batched` says whether each dict is a batch of rows, where that cannot be seen.
    """
    schema = Schema(features)
    if hasattr(data, "items") or is_arrow_table(data):
        table = _table(schema, data)
        with all_or_nothing(
            RecordWriter(path, compression, shards=shards, total=len(table))
        ) as writer:
            _write_table(writer, table, 0)
        return writer.paths
    if isinstance(data, str | bytes) or not _is_iterable(data):
        raise InvalidArgumentError(
            f"write_examples takes a dict of columns or an iterable of dicts, not {data!r:.60}."
        )
    if isinstance(data, list):
        data = tuple(data)  # Another thread cannot cut it short.
    if _may_have_datasets():
        from opdock_io._writing.copying import elements_of

        data, batched = elements_of(data, batched)
    items = iter(data)
    first = list(itertools.islice(items, 1))
    if batched is None:
        batched = getattr(data, "batch_size", None) is not None or any(map(_is_batch, first))
        if first and _may_have_datasets():  # A generator may only now have made one.
            from opdock_io._writing.copying import refuse_wrapped_batch

            refuse_wrapped_batch(first[0], batched)
    total = len(data) if isinstance(data, tuple) and not batched else None
    with all_or_nothing(RecordWriter(path, compression, shards=shards, total=total)) as writer:
        write_all = write_batches if batched else _write_dicts
        write_all(writer, schema, itertools.chain(first, items))
    return writer.paths


def _may_have_datasets() -> bool:
    """Where there can be none, writing need not import numba."""
    return "opdock_io._datasets.stream" in sys.modules


def _is_iterable(data: Any) -> bool:
    return isinstance(data, Iterable) or hasattr(data, "__getitem__")


def _is_batch(item: Any) -> bool:
    """Only a batch is a table, or can hold a Ragged or a Sparse with rows."""
    if is_table(item):
        return True
    return isinstance(item, Mapping) and any(
        isinstance(value, Ragged) or (isinstance(value, Sparse) and len(value.dense_shape) > 1)
        for value in item.values()
    )


def _write_dicts(writer: RecordWriter, schema: Schema, rows: Iterable[Any]) -> None:
    encode, write = RowEncoder(schema).encode, writer.write
    for number, row in enumerate(rows):
        write(encode(row, number))


def write_batches(writer: RecordWriter, schema: Schema, batches: Iterable[Any]) -> None:
    """In less memory than `write_columns`, since part of a refused batch may have been written."""
    first_row = 0
    for batch in batches:
        if isinstance(batch, Mapping) and not batch:
            raise InvalidArgumentError(
                f"The batch at row {first_row:,} has no features, so its rows cannot be counted.",
                remedy="Read with no batch_size.",
            )
        table = _table(schema, batch)
        _write_table(writer, table, first_row)
        first_row += len(table)


def _table(schema: Schema, columns: Any, missing: Mapping[str, Any] | None = None) -> "Table":
    from opdock_io._examples.encoding.columns import Table  # It loads numba.

    return Table(schema, columns, missing)


def _write_table(writer: RecordWriter, table: "Table", first_row: int) -> None:
    with closing(_blocks(table, first_row)) as blocks:
        for block in blocks:
            writer._output.write_after_pending(block)


def _blocks(table: "Table", first_row: int) -> Generator[Spans, None, None]:
    """Other threads encode while the caller writes. None reads the table afterwards."""
    from opdock_io._writing.compiled_framing import frame_in_place

    def framed(encode: Callable[[], "Encoded"]) -> Spans:
        frame_in_place(*(encoded := encode()))
        return Spans(*encoded, are_framed=True)

    calls = table.blocks(first_row, FRAME_BYTES)
    first = list(itertools.islice(calls, _BLOCKS_WORTH_THREADS))
    if len(first) < _BLOCKS_WORTH_THREADS or not (threads := spare_threads(_MOST_THREADS)):
        yield from map(framed, itertools.chain(first, calls))
        return
    with closing(Pool(threads)) as pool:
        yield from pool.map(framed, itertools.chain(first, calls), lambda: threads + 1)
