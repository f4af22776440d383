"""`IndexedRecords`: the records of many files as one sequence."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

import opdock
from opdock.errors import InvalidArgumentError, OutOfRangeError
from opdock.parallel import map_all
from opdock_io._datasets.options import integer
from opdock_io._examples.parsing.decoder import batch_slices
from opdock_io._files.patterns import Files, is_remote
from opdock_io._formats.choosing import Choice, paths_and_reader
from opdock_io._formats.indexing import index_of, records_at
from opdock_io._native.jit import Ints
from opdock_io._native.records import Records
from opdock_io.features import Features

if TYPE_CHECKING:
    from opdock_io._examples.parsing.examples import ExampleDecoder

_GROUP_BYTES, _MOST_IN_GROUP = 1 << 20, 1 << 12
_LARGE_RECORD = 1 << 15  # Below this size, threads spend their time waiting for the GIL.


class IndexedRecords:
    """The records of files, by index: `bytes`, or dicts with `features`. TFRecords must be plain.

    `index` is a folder that `write_indexes` filled, or DALI index files in the order of `files`.
    Without it, the files are scanned now. Every look-up verifies its record's checksums.
    """

    def __init__(
        self,
        files: Files,
        features: Features | None = None,
        *,
        reader: Choice = None,
        index: Files | None = None,
        max_open_files: int = 128,
    ) -> None:
        limit = integer("max_open_files", max_open_files, range(1, 1 << 30))
        self._decoder = None if features is None else _example_decoder(features)
        paths, reader = paths_and_reader(files, reader)
        self._paths, self._index = paths, index_of(reader, paths, index, limit)
        self._count, self._is_remote = len(self._index), is_remote(paths[0])
        self._typical_size = 1 << 12  # Until some records have been read.
        self._parsers: list[Callable[[bytes], Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parsers": []}

    @property
    def files(self) -> list[str]:
        return list(self._paths)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        """One record or, for a slice or a list of indices, a list of `bytes` or one batch."""
        if type(index) is not int or not 0 <= index < self._count:
            if isinstance(index, slice | Iterable) and getattr(index, "ndim", None) != 0:
                return self._batch(self._checked_all(index))
            index = self._checked(index)
        if self._decoder is None:
            return self._index.record(index)
        # Each call has a parser to itself, which it leaves for the next.
        try:
            parse = self._parsers.pop()
        except IndexError:
            parse = self._decoder.lone_parser()
        example = parse(self._index.record(index))
        self._parsers.append(parse)
        return self.__getitems__([index])[0] if example is None else example

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """`[self[i] for i in indices]`, at the speed of a batch. PyTorch calls it."""
        checked = self._checked_all(indices)
        if self._decoder is None:
            return self._strings(checked)
        return list(self._decoder.singles(self._records(checked)))

    _getitems = __getitems__  # Grain's name for it.

    def __iter__(self) -> Iterator[Any]:
        done = 0
        while done < self._count:
            group = self.__getitems__(range(self._count)[done : done + self._group_size() // 4 + 1])
            done += len(group)
            yield from group

    def close(self) -> None:
        """Releases the open files. A later look-up opens them again."""
        self._index.close()

    def __repr__(self) -> str:
        """The same in every process, and for the same records: Grain's checkpoints compare it."""
        layout = hashlib.sha256(self._index.layout()).hexdigest()[:16]
        return f"<IndexedRecords of {self._count:,} in {len(self.files):,} files, layout {layout}>"

    def _batch(self, indices: Ints) -> Any:
        if self._decoder is None:
            return self._strings(indices)
        (batch,) = self._decoder.batches(self._records(indices), max(1, len(indices)))
        return batch

    def _records(self, indices: Ints) -> Records:
        records = records_at(self._index, indices, self._paths)
        self._typical_size = records.size // max(1, len(records)) + 1
        return records

    def _strings(self, indices: Ints) -> list[bytes]:
        """A large batch is read a group at a time, so that it stays in the cache."""
        if (found := self._index.records(indices)) is not None:
            self._typical_size = sum(map(len, found)) // max(1, len(found)) + 1
            return found
        step = len(indices) + 1 if self._is_remote else self._group_size()
        groups = [indices[rows] for rows in batch_slices(len(indices), step)]
        useful = len(groups) // 2 if self._typical_size >= _LARGE_RECORD else 1
        threads = min(useful, opdock.env().num_schedulable_cpus()) if useful > 1 else 1
        strings = map_all(lambda group: self._records(group).to_bytes().tolist(), groups, threads)
        return list(chain.from_iterable(strings))

    def _group_size(self) -> int:
        return min(_GROUP_BYTES // self._typical_size + 1, _MOST_IN_GROUP)

    def _checked(self, index: Any) -> int:
        try:
            number = operator.index(index)
        except TypeError:
            raise _not_indices(index) from None
        if not -self._count <= number < self._count:
            raise OutOfRangeError(f"There is no record {number:,}: there are {self._count:,}.")
        return number % self._count

    def _checked_all(self, given: Any) -> Ints:
        if isinstance(given, slice):
            return np.arange(*given.indices(self._count), dtype=np.int64)
        try:
            indices = np.asarray(given if hasattr(given, "ndim") else list(given))
        except ValueError:  # A nested list of uneven depth.
            raise _not_indices(given) from None
        if not indices.size:
            return np.empty(0, np.int64)
        if indices.ndim != 1 or indices.dtype.kind not in "iu" or isinstance(given, bytes):
            raise _not_indices(given)
        for extreme in (indices.min(), indices.max()):
            self._checked(extreme)
        return indices.astype(np.int64) % self._count


def _not_indices(given: Any) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"An index must be an integer, a slice or a flat list of integers, not {given!r:.80}."
    )


def _example_decoder(features: Features) -> "ExampleDecoder":
    from opdock_io._examples.parsing.examples import ExampleDecoder  # Compiles on import.

    return ExampleDecoder(features)
