"""Files written whole or not at all, never over an input, and over others only if asked."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast

import opdock
from opdock.errors import (
    OVERWRITE,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from opdock.paths import PathLike
from opdock_io._files.patterns import for_each, stat_if_present
from opdock_io._files.shard_names import parse_set
from opdock_io._tables.file_types import (
    RECORDS,
    TABLES,
    TYPE_OF_EXTENSION,
    named_format,
    type_called,
)

if TYPE_CHECKING:
    from opdock_io._writing.records import RecordWriter

_BUFFER_BYTES = 1 << 20


class Target(NamedTuple):
    path: str
    type: str
    compression: str
    shards: int | None
    inputs: Sequence[str]
    overwrite: bool

    @classmethod
    def named(
        cls,
        path: PathLike,
        inputs: Sequence[str],
        overwrite: bool,
        compression: str | None,
        shards: int | None,
        format_name: str | None = None,
    ) -> "Target":
        """The target that the name and the options ask for, if they agree."""
        path = opdock.paths.expand_home(path)
        target = cls(path, *_format(path, compression, format_name), shards, inputs, overwrite)
        if target.is_sharded and target.type != RECORDS:
            raise InvalidArgumentError(f"Only records are written in shards, and {path} is not.")
        folder = opdock.paths.split(path)[0]
        if folder and not opdock.paths.scheme_of(path) and not _file_system(path).is_dir(folder):
            raise NotFoundError(f"There is no folder {folder} to write {path} in.")
        if not target.is_sharded:
            check_targets([path], inputs, overwrite=overwrite)
        return target

    @property
    def is_sharded(self) -> bool:
        return self.shards is not None or parse_set(self.path) is not None

    @contextmanager
    def open_records(self, total: int | None = None) -> Iterator["RecordWriter"]:
        """With `total`, the number of records to come, shards keep their order."""
        from opdock_io._writing.records import RecordWriter, all_or_nothing

        writer = RecordWriter(self.path, self.compression, shards=self.shards, total=total)
        with all_or_nothing(writer):
            check = partial(check_targets, writer.paths, self.inputs, overwrite=self.overwrite)
            check()
            yield writer
            check()  # One may have appeared.

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _file_system(self.path).open_atomic(self.path, overwrite=self.overwrite) as file:
            raw = _RawOutput(file)
            try:
                yield (buffered := io.BufferedWriter(raw, _BUFFER_BYTES))
                buffered.flush()
            finally:
                raw.close()

    @contextmanager
    def open_text(self) -> Iterator[IO[bytes]]:
        """`open`, with the compression that a file of text has as a whole."""
        from isal import igzip

        with self.open() as file:
            if self.compression == "none":
                yield file
                return
            with igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as packed:  # type: ignore[no-untyped-call]
                yield cast(IO[bytes], packed)


class _RawOutput(io.RawIOBase):
    """An opdock file for libraries that want Python's. Closing it publishes nothing."""

    def __init__(self, file: opdock.WritableFile) -> None:
        self._file, self._position = file, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position


def check_targets(paths: Iterable[str], inputs: Sequence[str], *, overwrite: bool = False) -> None:
    """Raises if one of `paths` is a folder or an input or, unless `overwrite`, exists at all."""
    taken = [path for path in paths if _file_system(path).exists(path)]
    if not taken:
        return
    # A file has one size and time under all its names, so few pairs need to be compared.
    alike = defaultdict(list)
    for each, key in zip(inputs, for_each(_size_and_time, inputs), strict=True):
        alike[key].append(each)
    names = set(inputs)
    for path in taken:
        files = _file_system(path)
        if files.is_dir(path):
            raise FailedPreconditionError(f"{path} is a folder. Give the name of a file to write.")
        suspects = [other for other in alike[_size_and_time(path)] if _file_system(other) is files]
        if path in names or any(files.same_file(each, path) for each in suspects):
            raise InvalidArgumentError(f"{path} is also an input. Write to another name.")
        if not overwrite:
            raise AlreadyExistsError(f"{path} already exists.", remedy=OVERWRITE)


def _size_and_time(path: str) -> tuple[int, int] | None:
    found = stat_if_present(path)  # A checkpoint's prefix is not.
    return (found.length, found.mtime_nsec) if found else None


def _file_system(path: str) -> opdock.FileSystem:
    return opdock.env().file_system(path)


def _format(path: str, asked: str | None, format_name: str | None) -> tuple[str, str]:
    """The type and the compression."""
    if not path:
        raise InvalidArgumentError("The name of the file to write is empty.")
    extension, by_name = named_format(path)
    if not format_name and extension and extension not in TYPE_OF_EXTENSION:
        raise InvalidArgumentError(
            f"Cannot write a {extension} file such as {path}.",
            remedy="Use .tfrecord, .parquet, .jsonl, .csv, .safetensors or .npz, or name the "
            "format: --to in the command, and target_format= in Python.",
        )
    wanted = type_called(format_name or extension or "tfrecord")
    allowed = TABLES.get(wanted, ("none",))
    chosen = (asked or by_name or allowed[0]).lower()
    if by_name not in (None, chosen):
        raise InvalidArgumentError(f"The name {path} says {by_name}, but {chosen} was asked for.")
    if chosen not in allowed:
        raise InvalidArgumentError(
            f"The compression of {wanted} is one of {', '.join(allowed)}, not {chosen!r}."
        )
    return wanted, chosen
