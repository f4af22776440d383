"""Random access to the records of any `Reader`."""

from collections.abc import Sequence

import numpy as np

import opdock
from opdock.errors import DataLossError, InvalidArgumentError
from opdock.parallel import map_all
from opdock_io._files.compression import UNINDEXABLE
from opdock_io._files.patterns import Files, threads_for
from opdock_io._formats.cursor import Cursor, gives_chunks, note_place
from opdock_io._native.jit import Ints
from opdock_io._native.records import FILE, NEXT, NUMBER, Records

_LOOK_UP = 1 << 12


def index_of(
    reader: opdock.Reader, paths: Sequence[str], stored: Files | None, max_open_files: int
) -> opdock.RecordIndex:
    own = reader.index(paths, stored, max_open_files) if isinstance(reader, opdock.Format) else None
    if own is None and stored is not None:
        raise InvalidArgumentError(
            f"{type(reader).__name__} has no index files.", remedy="Leave index= out."
        )
    return PositionIndex(reader, paths) if own is None else own


def records_at(index: opdock.RecordIndex, indices: Ints, paths: Sequence[str]) -> Records:
    records = Records.in_chunk(index.take(indices), paths, 0, 0)
    if len(records) != len(indices):
        raise InvalidArgumentError(
            f"{type(index).__name__}.take must give a record for each index."
        )
    records.rows[:, FILE], records.rows[:, NUMBER] = index.locate(indices)
    return records


class PositionIndex(opdock.RecordIndex):
    """For a reader with no index of its own: every position, found by reading the files."""

    def __init__(self, reader: opdock.Reader, paths: Sequence[str]) -> None:
        self._reader, self._paths = reader, list(map(opdock.paths.absolute, paths))
        starts = map_all(self._starts, self._paths, threads_for(paths[0]))
        self.counts = list(map(len, starts))
        self._positions = np.concatenate(starts)

    def _starts(self, path: str) -> Ints:
        ends = [np.zeros(1, np.int64)]
        for chunk in Cursor(self._reader, opdock.ChunkRequest(path)).chunks:
            if chunk.inflated:
                raise InvalidArgumentError("it is compressed.", path=path, remedy=UNINDEXABLE)
            ends.append(chunk.rows[:, NEXT].copy())
        return np.concatenate(ends)[:-1]

    def positions(self, file: int) -> Ints | None:
        starts = self._positions[self.firsts[file] : self.firsts[file + 1]]
        return starts if (starts[1:] > starts[:-1]).all() else None

    def record(self, index: int) -> bytes:
        path = self._paths[self.locate(index)[0]]
        position = int(self._positions[index])
        try:
            if gives_chunks(self._reader):  # Its `read` would split megabytes to give one record.
                request = opdock.ChunkRequest(path, position, size=_LOOK_UP)
                for chunk in self._reader.chunks(request):
                    if len(chunk.offsets):
                        return bytes(Records.in_chunk(chunk, [path], 0, 0)[:1].to_bytes()[0])
            else:
                for record, _ in self._reader.read(path, position):
                    return record
        except Exception as error:
            note_place(error, self._reader, path, position)
            raise
        raise DataLossError(f"index {index:,} is past its end, so it has changed.", path=path)

    def take(self, indices: Ints) -> opdock.Chunk:
        records = list(map(self.record, indices.tolist()))
        lengths = np.array(list(map(len, records)), np.int64)
        return opdock.Chunk(b"".join(records), lengths.cumsum() - lengths, lengths)
