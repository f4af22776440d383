"""Records as JSON Lines. docs/converting.md gives the spelling, which `json_reading` reads back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from opdock_io._tables.batches import TableSource, dtype_of
from opdock_io._tables.lines import Place, joined, write_lines
from opdock_io._tables.shapes import Shape, Shapes, with_packed_strings
from opdock_io._tables.spelling import number_texts, string_texts
from opdock_io._tables.strings import contents, packed
from opdock_io._tables.target import Target
from opdock_io.columns import Ragged

if TYPE_CHECKING:
    from opdock_io._examples.summarising.stretches import Stretch


def write_json_lines(source: TableSource, target: Target, shapes: Shapes) -> None:
    with target.open_text() as file:
        write_lines(file, _jobs(source, shapes))


def _jobs(source: TableSource, shapes: Shapes) -> Iterator[Callable[[], Ragged]]:
    for group in shapes.groups(source.batches()):
        settled = dict(shapes)  # They change before a `StartAgain`, while jobs still run.
        for rows, _, columns in group:
            yield partial(_objects, rows, columns, settled, b"\n")


def to_json_lines(stretch: "Stretch") -> bytes:
    """A line for each record. Every feature is a list, since later records are not known."""
    count = len(stretch.block)
    if stretch.form == "bytes":
        return _lines(count, bytes=string_texts(packed(stretch.block.payloads()), are_bytes=True))
    columns = {name: with_packed_strings(column) for name, column in stretch.features.items()}
    shapes = {name: Shape(dtype_of(c), False, not len(c.values)) for name, c in columns.items()}
    if stretch.form == "Example":
        return bytes(contents(_objects(count, columns, shapes, b"\n")))
    lists = [
        Place(replace(column, values=_steps(column.values)), _key(name) + b"[", b"],")
        for name, column in stretch.feature_lists.items()
    ]
    context = _objects(count, columns, shapes, b",")
    return _lines(count, context=context, feature_lists=joined(count, b"{", lists, b"},"))


def spelled(column: Ragged, shape: Shape) -> tuple[Ragged, bytes, bytes]:
    """`column` with texts as its values, and what stands before and after a row of them."""
    spell = string_texts if shape.dtype == "string" else number_texts
    column = replace(column, values=spell(column.values))
    if shape.is_single:
        return column, b"", b""
    if shape.is_empty:  # No value will tell a reader the dtype.
        return column, b'{"%s":[' % shape.dtype.encode(), b"]}"
    return column, b"[", b"]"


def _objects(
    count: int, columns: Mapping[str, Ragged], shapes: Mapping[str, Shape], end: bytes
) -> Ragged:
    places = []
    for name, column in columns.items():
        cells, head, tail = spelled(column, shapes[name])
        places.append(Place(cells, _key(name) + head, tail + b","))
    return joined(count, b"{", places, b"}" + end)


def _steps(steps: Ragged) -> Ragged:
    shape = Shape(dtype_of(steps), is_single=False, is_empty=False)
    cells, _, _ = spelled(with_packed_strings(Ragged(steps.values, steps.row_splits)), shape)
    return joined(len(steps), b"[", [Place(cells, b"", b",")], b"],")


def _lines(count: int, **texts: Ragged) -> bytes:
    splits = np.arange(count + 1, dtype=np.int64)
    places = [Place(Ragged(each, splits), _key(name), b",") for name, each in texts.items()]
    return bytes(contents(joined(count, b"{", places, b"}\n")))


@lru_cache(maxsize=1 << 15)
def _key(name: str) -> bytes:
    return bytes(contents(string_texts(packed([name.encode()]))))[:-1] + b":"
