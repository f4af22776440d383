"""`RecordWriter`: gathers records, and hands them to its output in large pieces."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from typing_extensions import Self

from opdock.errors import InvalidArgumentError
from opdock.paths import PathLike, expand_home
from opdock.unclosed import is_normal_end
from opdock_io._examples.encoding.schema import is_table
from opdock_io._examples.encoding.values import BadValue, as_column, to_bytes
from opdock_io._examples.encoding.wire import check_size
from opdock_io._writing.framing import FRAME_BYTES, Spans
from opdock_io._writing.output import Output
from opdock_io.columns import Ragged

_BUFFER_BYTES = 1 << 20
_MAX_BUFFER_BYTES = 16 << 20

_outputs: "weakref.WeakSet[Output]" = weakref.WeakSet()

W = TypeVar("W", bound="RecordWriter")


class RecordWriter:
    """Writes a TFRecord file, which appears under its name when `close` or `with` completes it.

    With `atomic=False` it is written in place, and `flush` shows readers all records so far.
    `append=True` writes in place too, after the records that are there.
    `shards`, or a path "name@N", splits the records over the files in `paths`: in order if `total`
    says how many there will be, and otherwise in turn. Threads can share a writer.
    """

    def __init__(
        self,
        path: PathLike,
        compression: str | None = None,
        atomic: bool = True,
        *,
        shards: int | None = None,
        total: int | None = None,
        append: bool = False,
    ) -> None:
        self._output = Output(
            expand_home(path), compression, atomic=atomic, append=append, shards=shards, total=total
        )
        self._output.end_with(self)
        _outputs.add(self._output)
        self.paths, self._is_aborted = list(self._output.paths), False
        self._append = self._output.pending.append
        files_in_use = len(self.paths) if total is None else 1
        self._room = self._buffer_bytes = min(_BUFFER_BYTES * files_in_use, _MAX_BUFFER_BYTES)

    def write(self, record: bytes | bytearray | memoryview | str) -> None:
        """Appends one record. Text is stored as UTF-8."""
        if type(record) is not bytes:
            record = _as_bytes(record)
        self._room = room = self._room - len(record) - FRAME_BYTES
        if room > 0:
            self._append(record)
            if self._output.ended:
                self._output.take_back(record)
            return
        check_size(len(record), "A record")
        self._room = self._buffer_bytes
        self._output.write_after_pending(record)

    def write_many(self, records: Iterable[bytes] | Ragged) -> None:
        """Appends the items of a list or array of bytes, or the rows of a Ragged of uint8."""
        if isinstance(records, Ragged):
            self._output.write_after_pending(_as_rows_of_bytes(records))
            return
        if isinstance(records, bytes | str):
            raise InvalidArgumentError("write_many takes a list of records. For one, call write.")
        if isinstance(records, Mapping) or is_table(records):  # Iterating would give the names.
            raise InvalidArgumentError(
                f"write_many takes a list of records, not a {type(records).__name__}.",
                remedy="For features, use ExampleWriter's write_example or write_columns.",
            )
        # Another thread cannot cut a tuple short.
        for record in tuple(records) if isinstance(records, list) else records:
            self.write(record)

    def flush(self) -> None:
        """Passes all records so far to the file system."""
        self._output.flush()

    def close(self) -> None:
        """Completes the file, or raises if a write to it failed. Closing twice is harmless."""
        self._output.close()

    def abort(self) -> None:
        """Ends the write and leaves the old file as it was. A file written in place is closed."""
        self._is_aborted = True
        self._output.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or (is_normal_end(error) and not self._is_aborted):
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> Any:
        raise InvalidArgumentError("A writer stays in its process. Open one in each, by its path.")


@contextmanager
def all_or_nothing(writer: W) -> Iterator[W]:
    """For a call that was given all of its data: cut short in any way, it has not written that."""
    try:
        yield writer
    except BaseException:
        writer.abort()
        raise
    writer.close()


def _as_bytes(record: Any) -> bytes:
    """A copy, since the caller may reuse its buffer."""
    if not isinstance(record, bytes | bytearray | memoryview | str):
        remedy = "Use encode_example for a dict, or SerializeToString for a message"
        raise InvalidArgumentError(f"A record is bytes, not {type(record).__name__}. {remedy}.")
    try:
        return to_bytes(record)
    except BadValue as problem:
        raise InvalidArgumentError(f"A record {problem}.") from None


def _as_rows_of_bytes(records: Ragged) -> Spans:
    try:
        records = as_column(records)
        values = records.values
        if not isinstance(values, np.ndarray) or values.dtype != np.uint8 or values.ndim != 1:
            raise BadValue("must have a flat uint8 array as its values")
    except BadValue as problem:
        raise InvalidArgumentError(f"A Ragged of records {problem}.") from None
    lengths = records.row_lengths()
    check_size(int(lengths.max(initial=0)), "A record")
    return Spans(np.ascontiguousarray(values), records.row_splits[:-1], lengths)


def _disown_after_fork() -> None:
    for output in _outputs:
        output.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
