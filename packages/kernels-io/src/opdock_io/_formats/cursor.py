"""Reads any `Reader`'s files as `Records`, from any record on."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias, TypeGuard, TypeVar

import opdock
from opdock.errors import DataLossError, InvalidArgumentError, OpError, add_note
from opdock_io._formats.small_files import Known, read_together
from opdock_io._native.records import FILE, NEXT, NO_RECORDS, NUMBER, Records

T = TypeVar("T")
_Found = tuple[bytes, int, int, int]  # A record, and its FILE, NUMBER and NEXT.

_MOST_IN_GROUP = 1024
_RECORDS_TO_A_LOOK = 256

#: Passes on what is being read from a file, and raises if it finds that the file has changed.
#: It is given the file's number, and how many items there are to about a chunk.
Watch: TypeAlias = Callable[[int, opdock.ChunkRequest, Iterator[Any], int], Iterator[Any]]


def unwatched(
    file: int, request: opdock.ChunkRequest, items: Iterator[T], every: int
) -> Iterator[T]:
    return items


class Cursor(opdock.Resource):
    """A place in `files`, of `paths`. A file is open from its first read to its end, or `close`.

    `request` says where to start in the first, and is changed for each of the others. `claimed`
    has the numbers that the records of each of `paths` should have. With `known`, small files
    may be read together.
    """

    def __init__(
        self,
        reader: opdock.Reader,
        request: opdock.ChunkRequest,
        paths: Sequence[str] = (),
        files: Sequence[int] = (0,),
        claimed: Sequence[range] | None = None,
        watch: Watch = unwatched,
        known: Known = (),
    ) -> None:
        paths = paths or [request.path]
        if not gives_chunks(reader):
            found = _records(reader, request, _each_file(request, paths, files, claimed), watch)
            join = partial(_joined, paths)
            self.chunks = _grouped(found, request.size, lambda each: len(each[0]), join)
        elif len(files) > 1:
            chunks = _from_small_files(reader, request, paths, files, claimed, watch, known)
            self.chunks = _grouped(chunks, request.size, attrgetter("size"), Records.join)
        else:
            each_file = _each_file(request, paths, files, claimed)
            self.chunks = _from_chunks(reader, request, paths, each_file, watch)

    def close(self) -> None:
        self.chunks.close()


@opdock.op("ReadChunk")
def read_chunk(cursor: Cursor) -> Records:
    """The next records of a file, or none at its end."""
    return next(cursor.chunks, NO_RECORDS)


def gives_chunks(reader: opdock.Reader) -> TypeGuard[opdock.Format]:
    return isinstance(reader, opdock.Format) and type(reader).chunks is not opdock.Format.chunks


def note_place(error: Exception, reader: opdock.Reader, path: str, position: int) -> None:
    """Says where a reader was when it failed, unless the error names its file."""
    if not (isinstance(error, OpError) and error.path):
        where = f"{opdock.paths.redact(path)}, at position {position}"
        add_note(error, f"While reading {where}, with {type(reader).__name__}.")


def miscounted(path: str, count: int, claimed: int) -> DataLossError:
    return DataLossError(
        f"it has {count:,} records, and should have {claimed:,}.",
        path=path,
        remedy="The file has changed, or the counts that came with it are wrong.",
    )


def _each_file(
    request: opdock.ChunkRequest,
    paths: Sequence[str],
    files: Sequence[int],
    claimed: Sequence[range] | None,
) -> Iterator[int]:
    """Whoever reads a file leaves the number after its last record in `request`."""
    for index, file in enumerate(files):
        if index:
            request.path, request.position, request.number = paths[file], 0, 0
        yield file
        if claimed and (count := max(0, request.number - claimed[file].start)) != len(
            claimed[file]
        ):
            error = miscounted(request.path, count, len(claimed[file]))
            if not request.skips_damage:
                raise error
            request.report(error.problem.rstrip("."), "none of those")


def _from_chunks(
    reader: opdock.Format,
    request: opdock.ChunkRequest,
    paths: Sequence[str],
    files: Iterator[int],
    watch: Watch,
) -> Generator[Records, None, None]:
    for file in files:
        number, position = request.number, request.position
        try:
            for chunk in watch(file, request, reader.chunks(request), 1):
                if len(chunk.positions) != (count := len(chunk.offsets)):
                    raise InvalidArgumentError(
                        f"{type(reader).__name__}.chunks must give a position for each record."
                    )
                if count:
                    number = number if chunk.number is None else chunk.number
                    yield Records.in_chunk(chunk, paths, file, number)
                    number, position = number + count, chunk.positions[-1]
        except Exception as error:
            note_place(error, reader, request.path, position)
            raise
        request.number = number


def _from_small_files(
    reader: opdock.Format,
    request: opdock.ChunkRequest,
    paths: Sequence[str],
    files: Sequence[int],
    claimed: Sequence[range] | None,
    watch: Watch,
    known: Known,
) -> Iterator[Records]:
    """Whole files. One is tried alone first, since all that are read in vain are read twice."""
    tried = files[:1] if known and type(reader).records_in is not opdock.Format.records_in else ()
    while tried:
        records, count = read_together(reader, paths, tried, known, claimed, request.size)
        if not count:
            break
        yield records
        tried = files = files[count:]
    if files:
        request.path = paths[files[0]]
        each_file = _each_file(request, paths, files, claimed)
        yield from _from_chunks(reader, request, paths, each_file, watch)


def _records(
    reader: opdock.Reader, request: opdock.ChunkRequest, files: Iterator[int], watch: Watch
) -> Iterator[_Found]:
    for file in files:
        number, position = request.number, request.position
        try:
            items = reader.read(request.path, request.position)
            for item in watch(file, request, items, _RECORDS_TO_A_LOOK):
                if not (isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], bytes)):
                    raise InvalidArgumentError(
                        f"A record must be bytes: {type(reader).__name__}.read must yield "
                        f"(bytes, position), not {item!r:.80}."
                    )
                record, position = item
                yield record, file, number, position
                number += 1
        except Exception as error:
            if not (isinstance(error, DataLossError) and request.skips_damage):
                note_place(error, reader, request.path, position)
                raise
            lost = f"from record {number:,} to the end of the file"
            request.report(error.problem.rstrip("."), lost)
        request.number = number


def _joined(paths: Sequence[str], found: list[_Found]) -> Records:
    strings, files, numbers, positions = zip(*found, strict=True)
    records = Records.of(strings, paths)
    rows = records.rows
    rows[:, FILE], rows[:, NUMBER], rows[:, NEXT] = files, numbers, positions
    return records


def _grouped(
    items: Iterator[T],
    chunk_size: int,
    size_of: Callable[[T], int],
    join: Callable[[list[T]], Records],
) -> Generator[Records, None, None]:
    """What precedes an error is given before it."""
    group: list[T] = []
    size = 0
    try:
        for item in items:
            group.append(item)
            size += size_of(item)
            if size >= chunk_size // 2 or len(group) == _MOST_IN_GROUP:
                full, group, size = group, [], 0
                yield join(full)
    except Exception:
        if group:
            yield join(group)
        raise
    if group:
        yield join(group)
