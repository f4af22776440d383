"""Batches of Examples as CSV. A list, and bytes that are not text, are spelled as in JSON Lines."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._tables.batches import Notes, TableBatch, TableSource, missing_of
from opdock_io._tables.json_writing import spelled
from opdock_io._tables.lines import Place, joined, write_lines
from opdock_io._tables.shapes import Shape, Shapes
from opdock_io._tables.spelling import csv_texts, number_texts, string_texts
from opdock_io._tables.strings import packed
from opdock_io._tables.target import Target
from opdock_io.columns import Ragged


def write_csv(source: TableSource, target: Target, shapes: Shapes, delimiter: str) -> Notes:
    notes = Notes()
    with target.open_text() as file:
        write_lines(file, _jobs(source, shapes, delimiter.encode(), notes))
    return Notes(sorted(notes.items()))  # Threads have added them in any order.


def _jobs(
    source: TableSource, shapes: Shapes, delimiter: bytes, notes: Notes
) -> Iterator[Callable[[], Ragged]]:
    for number, group in enumerate(shapes.groups(source.batches())):
        if not shapes and group:
            raise InvalidArgumentError("No record has a feature, and CSV rows need a column.")
        settled = dict(sorted(shapes.items()))
        if settled and not number:
            one = np.arange(2, dtype=np.int64)
            header = {name: Ragged(packed([name.encode()]), one) for name in settled}
            all_text = dict.fromkeys(settled, Shape("string"))
            yield partial(_lines, TableBatch(1, 0, header), all_text, delimiter, Notes())
        for batch in group:
            yield partial(_lines, batch, settled, delimiter, notes)


def _lines(batch: TableBatch, shapes: dict[str, Shape], delimiter: bytes, notes: Notes) -> Ragged:
    is_blank = np.ones(batch.rows, bool)
    for missing in map(missing_of, batch.columns.values()):
        is_blank &= missing
    nothing = Ragged(packed([]), np.zeros(batch.rows + 1, np.int64), np.ones(batch.rows, bool))
    # Readers pass over a blank row, but not one with "" in it.
    places = [Place(replace(nothing, missing=~is_blank), b'""', b"")]
    for name, shape in shapes.items():
        column = batch.columns.get(name)
        cells, head, tail = _cells(name, column, shape, notes) if column else (nothing, b"", b"")
        places.append(Place(cells, head, tail + delimiter, delimiter))
    return joined(batch.rows, b"", places, b"\n")


def _cells(name: str, column: Ragged, shape: Shape, notes: Notes) -> tuple[Ragged, bytes, bytes]:
    values, head, tail = column.values, b"", b""
    if not shape.is_single:
        cells, head, tail = spelled(column, shape)
        is_plain = shape.dtype == "int64" or (
            shape.dtype == "float32" and np.isfinite(values).all()
        )
        texts = cells.values if is_plain else csv_texts(cells.values, are_raw=False)[0]
    elif shape.dtype != "string":
        return replace(column, values=number_texts(values, is_json=False)), head, tail
    elif not shape.is_text:
        texts, _ = csv_texts(string_texts(values, are_bytes=True), are_raw=False)
    else:
        texts, has_guarded = csv_texts(values, are_raw=True)
        if has_guarded:
            notes.add("Put an apostrophe before text that a spreadsheet would run", name)
        if not values.row_lengths().all():
            notes.add("Wrote empty text, which is read back as missing", name)
    return replace(column, values=texts), b'"' + head.replace(b'"', b'""'), tail + b'"'
