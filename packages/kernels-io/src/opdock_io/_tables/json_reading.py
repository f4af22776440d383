"""JSON Lines as batches of Examples."""

import base64
import codecs
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock.errors import DataLossError
from opdock_io._files.patterns import sizes_of
from opdock_io._reading.read import read_lines
from opdock_io._tables.file_types import named_format
from opdock_io._tables.floats import snapped
from opdock_io._tables.importing import Cells, Importer, Piece, Unfit
from opdock_io._tables.json_numbers import Numbers
from opdock_io._tables.json_parsing import columns_of, loaded, parse_lines
from opdock_io._tables.json_text import json_text

_PIECE_ROWS, _PIECE_BYTES = 1024, 4 << 20
_KINDS = {int: "int64", bool: "int64", float: "float32", str: "string", bytes: "string"}
_UNFIT = {dict: "a nested object", list: "a list of lists", type(None): "a null inside a list"}
_EMPTY_LISTS: dict[str, Any] = {dtype: {dtype: []} for dtype in ("int64", "float32", "string")}


class JsonLinesFiles(Importer):
    row_noun = "line"

    def count(self) -> int:
        lines = chain.from_iterable(map(_numbered_lines, self.paths, self.labels))
        return sum(1 for _ in islice(lines, self.limit))

    def pieces(self) -> Iterator[Piece]:
        self.meter.start(lambda: sizes_of(self.paths))
        for file, (path, label) in enumerate(zip(self.paths, self.labels, strict=True)):
            offset, (_, compression) = 0, named_format(path)
            wanted = islice(_numbered_lines(path, label), self.limit - self.meter.total)
            for lines, size in _groups(wanted):
                yield Piece(label, list(lines), size, parse_lines(label, lines, self.dtypes))
                offset += size
                self.meter.advance(len(lines), file, None if compression else offset)

    def fields(self, column: list[Any] | Numbers) -> list[tuple[str, Any]] | None:
        if isinstance(column, Numbers) or type(next(filter(None, column), None)) is not dict:
            return None
        objects: list[Any] = [{} if cell is None else cell for cell in column]
        if not all(type(cell) is dict and not _is_tagged(cell) for cell in objects):
            return None
        return list(columns_of("An object", objects).items())

    def cells(self, name: str, column: list[Any] | Numbers) -> Cells:
        if isinstance(column, Numbers):
            return column.cells
        return json_cells(column, self.dtypes.get(name), partial(self.note, name=name))

    def texts(self, column: list[Any] | Numbers) -> list[bytes | None]:
        return list(map(json_text, loaded(column.texts) if isinstance(column, Numbers) else column))


def json_cells(column: list[Any], dtype: str | None, note: Callable[[str], None]) -> Cells:
    """Parsed values of JSON as cells. `dtype` is the one that was asked for."""
    types, kinds = set(map(type, column)), set[str]()
    if dict in types:
        kinds = {kind for kind, empty in _EMPTY_LISTS.items() if empty in column}
        column = [[] if cell in _EMPTY_LISTS.values() else cell for cell in column]
        column = [None if cell == {} else cell for cell in column]  # It has no fields.
    cells = _flattened(column, set(map(type, column)) if dict in types else types)
    values: Any = cells.values
    if types & {list, dict, type(None)}:
        types = set(map(type, values))
    if dict in types:
        values = [_untagged(value) if type(value) is dict else value for value in values]
        types = set(map(type, values))
    if unfit := types & _UNFIT.keys():
        first = next(i for i, value in enumerate(values) if type(value) in unfit)
        raise Unfit(_UNFIT[type(values[first])], cells.row_of(first))
    if dtype == "string":
        values = [value if type(value) in (str, bytes) else json_text(value) for value in values]
        types, kinds = {bytes}, set()
    if bool in types:
        note("Stored true and false as 1 and 0")
    kinds.update(_KINDS[each] for each in types)
    return _typed(cells._replace(values=values), kinds, types, dtype)


def _is_tagged(cell: dict[str, Any]) -> bool:
    return len(cell) == 1 and (_untagged(cell) is not cell or cell in _EMPTY_LISTS.values())


def _numbered_lines(path: str, label: str) -> Iterator[tuple[int, bytes]]:
    try:
        for number, line in enumerate(read_lines(path), 1):
            # Files that were joined have byte order marks within.
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, line
    except DataLossError as error:  # Its remedy, to skip the damage, is only for records.
        raise DataLossError(error.problem, path=label) from None


def _groups(lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[dict[int, bytes], int]]:
    group, size = {}, 0
    for number, line in lines:
        group[number] = line
        size += len(line) + 1
        if len(group) == _PIECE_ROWS or size >= _PIECE_BYTES:
            yield group, size
            group, size = {}, 0
    if group:
        yield group, size


def _flattened(column: list[Any], types: set[type]) -> Cells:
    """Cells of no kind yet, whose values are a list."""
    missing = np.zeros(len(column), bool)
    if type(None) in types:
        missing = np.array([cell is None for cell in column])
        column = [cell for cell in column if cell is not None]
    lengths = (~missing).astype(np.int64)
    values: Any = column
    if list in types:
        lists = [cell if type(cell) is list else (cell,) for cell in column]
        lengths[~missing] = list(map(len, lists))
        values = list(chain.from_iterable(lists))
    return Cells(None, values, lengths, missing)


def _untagged(value: dict[str, Any]) -> Any:
    """The bytes or the float that an object stands for, or else the object."""
    if len(value) == 1 and value.get("float") in ("NaN", "Infinity", "-Infinity"):
        return float(value["float"])
    if len(value) == 1 and isinstance(value.get("b64"), str):
        with suppress(ValueError):
            return base64.b64decode(value["b64"], validate=True)
    return value


def _typed(cells: Cells, kinds: set[str], types: set[type], dtype: str | None) -> Cells:
    values: Any = cells.values
    if "string" in kinds and len(kinds) > 1:
        is_text = [type(value) in (str, bytes) for value in values]
        rarer = 2 * sum(is_text) < len(is_text)
        if rarer not in is_text:  # Only an empty list claims the other kind.
            raise Unfit("both numbers and strings")
        odd = is_text.index(rarer)
        raise Unfit(f"both numbers and strings, such as {values[odd]!r:.40}", cells.row_of(odd))
    if "string" in kinds:
        return cells._replace(kind="string", values=_strings(cells, types))
    if "float32" not in kinds:
        return cells._replace(kind="int64" if kinds else None, values=_integers(cells, values))
    if dtype == "int64":  # 1e18 is not the float32 next to it.
        return cells._replace(kind="float32", values=np.array(values, object))
    if int not in types:
        return cells._replace(kind="float32", values=snapped(np.array(values, np.float64)))
    # Integers stay as they are, so that float32 has to hold them exactly.
    _integers(cells, [value if type(value) is int else 0 for value in values])
    mixed = np.array(values, object)
    is_float = np.array([type(value) is float for value in values])
    mixed[is_float] = snapped(mixed[is_float].astype(np.float64))
    return cells._replace(kind="float32", values=mixed)


def _strings(cells: Cells, types: set[type]) -> NDArray[Any]:
    mixed = (value.encode() if type(value) is str else value for value in cells.values)
    encoded = mixed if bytes in types else map(str.encode, cells.values)
    try:
        return np.fromiter(encoded, object, len(cells.values))
    except UnicodeEncodeError as error:
        first = list(cells.values).index(error.object)
        raise Unfit("text that is not valid Unicode", cells.row_of(first)) from None


def _integers(cells: Cells, values: list[int]) -> NDArray[np.int64]:
    try:
        return np.array(values, np.int64)
    except OverflowError:
        first = next(i for i, value in enumerate(values) if not -(2**63) <= value < 2**63)
        raise Unfit(f"{values[first]}, which is beyond int64", cells.row_of(first)) from None
