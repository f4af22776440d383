"""CSV files as batches of Examples. A first pass finds how each column is spelled."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opdock.errors import InvalidArgumentError
from opdock_io._tables.batches import Request
from opdock_io._tables.csv_cells import (
    BOOLEANS,
    COMMAS,
    ID,
    INTEGERS,
    JSON,
    NUMERIC,
    POINTS,
    TEXT,
    TOTAL,
    UNMARKED,
    Spelling,
    plain,
    unpadded,
    without_placeholders,
)
from opdock_io._tables.csv_rows import CsvFile, Rows
from opdock_io._tables.file_types import FORMULA
from opdock_io._tables.floats import snapped
from opdock_io._tables.importing import Cells, Importer, Piece, Unfit
from opdock_io._tables.json_numbers import numbers_in
from opdock_io._tables.json_reading import json_cells


@dataclass
class Survey:
    """The `spellings` that fit a column of one file so far, and the cells that tell most."""

    spellings: list[Spelling] = field(
        default_factory=lambda: [INTEGERS, POINTS, COMMAS, BOOLEANS, JSON]
    )
    filled: int = 0
    numeric: int = 0
    has_ids: bool = False
    has_placeholders: bool = False
    has_strings: bool = False
    #: The row and the text of the first cell with a point or comma, and of one that is no number.
    fraction: tuple[int, str] | None = None
    stray: tuple[int, str] | None = None

    def learn(self, column: Any, numbers: Any) -> None:
        if not self.spellings:
            return
        cells = without_placeholders(column)
        self.has_placeholders |= cells.null_count > column.null_count
        if not (filled := len(cells) - cells.null_count):
            return
        self.filled += filled
        if _are_int64(cells):
            self.spellings = [each for each in self.spellings if each not in (BOOLEANS, JSON)]
            self.numeric += filled
            return

        def first_but(spelling: Spelling) -> tuple[int, str] | None:
            row = spelling.matches(cells).index(False).as_py()
            return None if row < 0 else (int(numbers[row]), cells[row].as_py())

        self.fraction = self.fraction or first_but(UNMARKED)
        before = self.spellings
        self.spellings = [each for each in before if each is not INTEGERS and each.fits(cells)]
        if INTEGERS.fits(cells) or (JSON in self.spellings and not _are_flat_json(cells)):
            self.spellings = []  # Integers beyond int64 are ids.
        if JSON in self.spellings:
            self.has_strings |= bool(pc.match_substring(cells, '"').true_count)
        elif any(each.mark for each in self.spellings):
            self.numeric += filled
        elif not self.spellings:
            self.numeric += NUMERIC.matches(cells).true_count
            self.has_ids = bool(ID.matches(cells).true_count)
            self.stray = first_but(COMMAS if POINTS not in before else POINTS)

    @property
    def marks(self) -> list[Spelling]:
        return [each for each in self.spellings if each.mark]


def _are_int64(cells: Any) -> bool:
    with suppress(pa.ArrowInvalid):
        return INTEGERS.fits(cells) and plain(cells, INTEGERS).cast(pa.int64()) is not None
    return False


def _are_flat_json(cells: Any) -> bool:
    try:
        _json_cells(cells, None, lambda change: None)
    except (ValueError, RecursionError, Unfit):
        return False
    return True


def _json_cells(cells: Any, dtype: str | None, note: Callable[[str], None]) -> Cells:
    texts = cells.cast(pa.binary()).fill_null(b"null").to_pylist()
    if numbers := numbers_in(texts, dtype):
        return numbers.cells
    return json_cells([json.loads(text.decode()) for text in texts], dtype, note)


def _unclear(
    file: CsvFile, name: str, example: tuple[int, str], meanings: str, other: str
) -> InvalidArgumentError:
    row, cell = example
    return InvalidArgumentError(
        f"{file.label}, row {row:,}: {cell!r:.40} in the column {name!r} may have {meanings}, and "
        "no other cell tells which.",
        remedy=f"Give the column a dtype: float32 for decimals, or {other}.",
    )


class CsvFiles(Importer):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        pairs = zip(request.paths, request.labels, strict=True)
        self._files = [CsvFile(path, label, request.delimiter) for path, label in pairs]
        self._counts = [0] * len(self._files)

    def count(self) -> int:
        return sum(self._counts) if self._surveys else 0

    def _rows(self) -> Iterator[tuple[int, Rows]]:
        left = self.limit
        for number, file in enumerate(self._files):
            for rows in file.rows(left) if left else ():
                left -= len(rows.numbers)
                for name in rows.columns.keys() & self.dtypes.keys():
                    if self.dtypes[name] != "string":
                        rows.columns[name] = unpadded(rows.columns[name])
                yield number, rows

    @cached_property
    def _surveys(self) -> list[dict[str, Survey]]:
        surveys: list[dict[str, Survey]] = [{} for _ in self._files]
        self.meter.start(lambda: self._counts)
        for number, rows in self._rows():
            for name in filter(self.choices.keeps, rows.columns):
                surveys[number].setdefault(name, Survey()).learn(rows.columns[name], rows.numbers)
            self._counts[number] += len(rows.numbers)
            self.meter.advance(len(rows.numbers), number, None)
        return surveys

    def pieces(self) -> Iterator[Piece]:
        spellings = self._spellings()
        self.meter.start(lambda: self._counts)
        for number, (numbers, size, columns) in self._rows():
            spelled = {name: (columns[name], how) for name, how in spellings[number].items()}
            last = next(iter(columns.values()))[-1:]
            if (
                self.meter.counts[number] + len(numbers) == self._counts[number]
                and TOTAL.matches(last).true_count
            ):
                self.note("Kept a last row that looks like a total", self._files[number].label)
            yield Piece(self._files[number].label, numbers.tolist(), size, spelled)
            self.meter.advance(len(numbers), number, self.meter.counts[number] + len(numbers))
        for file in self._files:
            if file.blank_rows:
                self.note(f"Passed over blank rows ({file.blank_rows:,} in all)", file.label)

    def _spellings(self) -> list[dict[str, Spelling]]:
        """A column that is text in one file is text in all."""
        found: list[dict[str, Spelling]] = []
        for file, surveys in zip(self._files, self._surveys, strict=True):
            settled = {each.marks[0] for each in surveys.values() if len(each.marks) == 1}
            found.append({})
            for name, survey in surveys.items():
                if name in file.unnamed and survey.filled:
                    self.note("Named by its place, since the header gives no name", name)
                if NUMERIC.fits(pa.array([name])):
                    self.note("Took the first row as the header, though it has numbers", name)
                if survey.filled or name not in file.unnamed:
                    found[-1][name] = self._spelling(file, name, survey, settled)
        texts = {name for each in found for name in each if each[name] is TEXT}
        return [{name: TEXT if name in texts else each[name] for name in each} for each in found]

    def _spelling(
        self, file: CsvFile, name: str, survey: Survey, settled: set[Spelling]
    ) -> Spelling:
        """`settled` are the decimal marks that some column of the file leaves in no doubt."""
        dtype, spellings = self.dtypes.get(name), survey.spellings
        if dtype == "string":
            return JSON if spellings == [JSON] and survey.has_strings else TEXT
        if not survey.filled and survey.has_placeholders and not dtype:
            return TEXT
        if not spellings and dtype:
            return COMMAS if file.delimiter == ";" and settled != {POINTS} else POINTS
        if spellings == [COMMAS] and file.delimiter == "," and not dtype and survey.fraction:
            raise _unclear(file, name, survey.fraction, "a number or a list", "string for text")
        if not spellings:
            if survey.stray and not survey.has_ids and 2 * survey.numeric > survey.filled:
                row, cell = survey.stray
                cause = f"{cell!r:.40} in row {row:,} of {file.label} is no plain number"
                self.note(f"Kept as text, since {cause}", name)
            return TEXT
        if spellings != [POINTS, COMMAS] or not survey.fraction:
            return spellings[0]
        _, cell = survey.fraction
        as_decimal, as_thousands = (COMMAS, POINTS) if "," in cell else (POINTS, COMMAS)
        if as_decimal is POINTS and file.delimiter == ",":
            return POINTS
        if dtype:
            return as_decimal if dtype == "float32" else as_thousands
        if len(settled) == 1:
            return next(iter(settled))
        if as_decimal is POINTS and file.delimiter != ";":
            return POINTS
        raise _unclear(file, name, survey.fraction, "decimals or thousands", "int64 for thousands")

    def cells(self, name: str, column: tuple[Any, Spelling]) -> Cells:
        given, spelling = column
        cells = given if spelling is TEXT else without_placeholders(given)
        if cells.null_count > given.null_count:
            self.note("Took NA, NULL and the like as missing", name)
        if spelling is JSON:
            return _json_cells(cells, self.dtypes.get(name), partial(self.note, name=name))
        missing = cells.is_null().to_numpy(zero_copy_only=False)
        found = Cells(None, np.empty(0), (~missing).astype(np.int64), missing)
        if missing.all():
            return found
        cells = cells.drop_null()
        if spelling is TEXT:
            return found._replace(kind="string", values=self._strings(name, cells))
        if spelling is BOOLEANS:
            self.note("Stored true and false as 1 and 0", name)
            values = pc.match_substring(cells, "t", ignore_case=True).cast(pa.int64())
            return found._replace(kind="int64", values=values.to_numpy())
        return self._numbers(name, cells, spelling, found)

    def _strings(self, name: str, cells: Any) -> Any:
        if pc.starts_with(cells, "'").true_count:
            given, cells = cells, pc.replace_substring_regex(cells, f"^'({FORMULA})", r"\1")
            if not cells.equals(given):
                self.note("Removed the apostrophe that keeps text from being a formula", name)
        return cells.cast(pa.binary()).to_numpy(zero_copy_only=False)

    def _numbers(self, name: str, cells: Any, spelling: Spelling, found: Cells) -> Cells:
        if name in self.dtypes and (odd := spelling.matches(cells).index(False).as_py()) >= 0:
            raise Unfit(f"{cells[odd].as_py()!r:.40}, which is no plain number", found.row_of(odd))
        cells = plain(cells, spelling)
        with suppress(pa.ArrowInvalid):
            cells[:8].cast(pa.int64())  # Each cell that fails costs a message.
            return found._replace(kind="int64", values=cells.cast(pa.int64()).to_numpy())
        numbers = cells.cast(pa.float64()).to_numpy()
        if (overflows := np.isinf(numbers)).any():
            overflows &= ~pc.match_substring(cells, "inf", ignore_case=True).to_numpy(False)
            numbers = np.where(overflows, np.copysign(sys.float_info.max, numbers), numbers)
        near = numbers if self.dtypes.get(name) == "int64" else snapped(numbers)
        if (np.abs(numbers) >= 1 << 24).any():  # An integer must not be rounded unseen.
            texts = zip(cells.to_pylist(), near.tolist(), strict=True)
            exact = [int(text) if text.lstrip("-").isdigit() else value for text, value in texts]
            return found._replace(kind="float32", values=np.array(exact, object))
        return found._replace(kind="float32", values=near)

    def texts(self, column: tuple[Any, Spelling]) -> list[bytes | None]:
        return list(column[0].cast(pa.binary()).to_pylist())
