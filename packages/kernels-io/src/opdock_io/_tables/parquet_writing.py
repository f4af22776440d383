"""Batches of Examples as a Parquet file. A missing feature is a null."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from opdock.errors import InvalidArgumentError
from opdock_io._adapters.arrow_columns import lists_of, spread, to_array
from opdock_io._tables.batches import TableBatch, TableSource, in_parallel
from opdock_io._tables.parquet_joining import write_joined
from opdock_io._tables.shapes import Shape, Shapes
from opdock_io._tables.target import Target
from opdock_io.columns import Ragged

_LARGE_VALUE_BYTES, _PAGE_BYTES, _MOST_BATCH_VALUES = 4096, 1 << 20, 8192
_MOST_COLUMN_OVERHEAD = 64 << 10  # Its headers, and statistics of up to 4 KiB each.
_SAMPLE_VALUES, _FEW_VALUES = 2048, 4096


def write_parquet(source: TableSource, target: Target, shapes: Shapes) -> None:
    with target.open() as file, in_parallel(_jobs(source, shapes, target.compression)) as parts:
        write_joined(file, parts)


def _jobs(source: TableSource, shapes: Shapes, compression: str) -> Iterator[Callable[[], Any]]:
    options = None
    for table in _tables(source, shapes):
        options = options or options_for(table, compression)
        yield partial(_encoded, table, options)
        del table


def _encoded(table: Any, options: dict[str, Any]) -> memoryview:
    """A buffer that grew would be faulted in again each time. No encoding doubles a size."""
    overhead = sum(_MOST_COLUMN_OVERHEAD + 32 * len(name) for name in ["", *table.column_names])
    buffer = pa.allocate_buffer(3 * table.get_total_buffer_size() + overhead)
    pq.write_table(table, file := pa.FixedSizeBufferWriter(buffer), **options)
    return memoryview(buffer).cast("B")[: file.tell()]


def options_for(table: Any, compression: str) -> dict[str, Any]:
    """For a file that starts with `table`. Large strings are too long to be kept as statistics."""
    small, repetitive, largest = [], [], 1
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if pa.types.is_list(column.type):
            name, column = f"{name}.list.element", pc.list_flatten(column)
        is_text = column.type in (pa.string(), pa.binary())
        size = column.nbytes // max(len(column), 1) if is_text else 8
        largest = max(largest, size)
        if size < _LARGE_VALUE_BYTES:
            small.append(name)
            repetitive += [name] * _repeats(column, _PAGE_BYTES // max(size, 1))
    return {
        "compression": compression,
        "use_dictionary": repetitive,
        "write_statistics": small,
        "write_page_checksum": True,
        "write_page_index": False,
        "write_batch_size": min(_PAGE_BYTES // largest + 1, _MOST_BATCH_VALUES),  # Ends a page.
    }


def _repeats(values: Any, most_distinct: int) -> bool:
    """Whether a dictionary would pay. Trying one that does not takes longer than all the rest.

    Two values drawn from n distinct ones are equal once in n times.
    """
    if len(values) <= _FEW_VALUES:
        return True
    sample = values.take(np.linspace(0, len(values) - 1, _SAMPLE_VALUES, dtype=np.int64))
    counts = pc.value_counts(sample.drop_null()).field("counts").to_numpy()
    distinct = counts.sum() ** 2 / max(counts @ (counts - 1), 1)
    return bool(distinct < min(len(values) / 4, most_distinct))


def _tables(source: TableSource, shapes: Shapes) -> Iterator[Any]:
    featureless = 0
    for group in shapes.groups(source.batches()):
        if shapes:
            yield _table(group, shapes)
        else:
            featureless += sum(batch.rows for batch in group)
    if featureless:
        raise InvalidArgumentError("No record has a feature, and Parquet rows need a column.")
    if not shapes:
        yield pa.table({})


def _table(group: list[TableBatch], shapes: Shapes) -> Any:
    """Empties `group`, so that only what the table needs is held while it is written."""
    table = pa.table({name: _column(group, name, shapes[name]) for name in sorted(shapes)})
    group.clear()
    return table


def _column(group: Sequence[TableBatch], name: str, shape: Shape) -> Any:
    value_type = pa.type_for_alias(
        "binary" if shape.dtype == "string" and not shape.is_text else shape.dtype
    )
    cell_type = value_type if shape.is_single else pa.list_(value_type)
    chunks = [
        _chunk(batch.columns[name], value_type, shape.is_single)
        if name in batch.columns
        else pa.nulls(batch.rows, cell_type)
        for batch in group
    ]
    return pa.chunked_array(chunks, cell_type)


def _chunk(column: Ragged, value_type: Any, is_single: bool) -> Any:
    if isinstance(strings := column.values, Ragged):
        offsets = pa.array(strings.row_splits, pa.int32()).buffers()[1]
        buffers = [None, offsets, pa.py_buffer(strings.values)]
        values = pa.Array.from_buffers(value_type, len(strings), buffers, 0)
    else:
        values = to_array(column.values)
    return spread(values, column.missing) if is_single else lists_of(column, values)
