"""Examples in columns: what passes from the reader of one format to the writer of another."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

import opdock
from opdock.parallel import OrderedMap
from opdock_io._native.reserve import reserve
from opdock_io._tables.choices import FeatureChoice, listed
from opdock_io._tables.progress import Meter
from opdock_io.columns import Ragged

T = TypeVar("T")

_MOST_THREADS = 6  # Each may hold a row group.
_DTYPES = {"O": "string", "f": "float32", "i": "int64"}


class TableBatch(NamedTuple):
    """`size` is about how many bytes. Every column has a `missing` mask."""

    rows: int
    size: int
    columns: dict[str, Ragged]


class Request(NamedTuple):
    """What to read, and how. `names` are the paths and patterns that `paths` were found by.

    `labels` stand for `paths` in messages, since a pipe is read from a copy.
    """

    paths: Sequence[str]
    labels: Sequence[str]
    names: Sequence[str]
    meter: Meter
    choices: FeatureChoice
    lossy: bool = False
    reader: str | opdock.Reader | None = None
    on_error: Literal["raise", "skip"] = "raise"
    limit: int = sys.maxsize
    delimiter: str | None = None


class Notes(dict[str, set[str]]):
    """Each change that was made to the data, with the features that it was made to."""

    def add(self, change: str, name: str) -> None:
        self.setdefault(change, set()).add(name)

    def sentences(self) -> list[str]:
        return [f"{change}: {listed(names)}." for change, names in self.items()]


class TableSource(Protocol):
    """Files of Examples in one format. `notes` tell what the last pass changed."""

    def count(self) -> int: ...
    def batches(self) -> Iterator[TableBatch]: ...
    def notes(self) -> Iterable[str]: ...


class StartAgain(Exception):
    """Later rows proved a guess wrong. Whoever guessed has now seen every row, and knows better."""


def read_ahead(items: Iterable[T]) -> OrderedMap[T]:
    """Draws the next item on a thread, while the caller writes this one."""
    return OrderedMap(lambda item: item, _with_room(items), 1, 1)


def in_parallel(jobs: Iterable[Callable[[], T]]) -> OrderedMap[T]:
    """Draws the jobs and runs them on threads, while the caller writes what they give."""
    threads = min(opdock.env().num_schedulable_cpus(), _MOST_THREADS)
    return OrderedMap(lambda job: job(), _with_room(jobs), threads, threads + 1)


def _with_room(items: Iterable[T]) -> Iterator[T]:
    reserve(True)
    for item in items:
        yield item
        del item
        reserve(True)  # Another thread may draw the next.


def dtype_of(column: Ragged) -> str:
    return "string" if isinstance(column.values, Ragged) else _DTYPES[column.values.dtype.kind]


def missing_of(column: Ragged) -> NDArray[np.bool_]:
    return np.zeros(len(column), bool) if column.missing is None else column.missing


def is_single(column: Ragged) -> bool:
    """Whether every row that has the feature has one value."""
    count, splits = len(column) - np.count_nonzero(missing_of(column)), column.row_splits
    return bool(len(column.values) == count == np.count_nonzero(splits[1:] != splits[:-1]))
