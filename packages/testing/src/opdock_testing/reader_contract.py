"""What every `Reader` must do, for datasets and the reader ops to be built on it."""

import ast
import bisect
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import opdock
from opdock import errors, raw_ops

_HEAD_SIZE = 1024
# One byte, and a TFRecord file of one empty record.
_OTHER_HEADS = b"\0", bytes.fromhex("000000000000000029039807d8ea82a2")[:_HEAD_SIZE]


class ReaderContract:
    """Subclass it as `Test...`, and write `make` and `write`.

    The tests of the reader ops are skipped where no plugin serves them, and those of what a
    `Format` may add where it does not.
    """

    #: What to store. Narrow it for a format that cannot hold all of these.
    payloads: Sequence[bytes] = (b"first", b"", b"ends in NUL\0", b"\xff\r\n", b"x" * 70_000, b"z")
    #: False for a format whose every prefix is valid, such as text.
    detects_truncation = True
    #: False for a reader that never opens what it is given.
    opens_files = True
    #: The op of the `FormatSpec` that should claim the files, if there is one.
    claimed_by: str | None = None
    #: False for files that the format's own index refuses, such as compressed ones.
    indexable = True

    def make(self) -> opdock.Reader:
        """A new reader, with the same settings each time."""
        raise NotImplementedError

    def write(self, path: str, payloads: Sequence[bytes]) -> Sequence[bytes] | None:
        """Writes a file. Returns its records if they are other than `payloads`."""
        raise NotImplementedError

    @pytest.fixture
    def file(self, tmp_path: Path) -> tuple[str, list[bytes]]:
        path = str(tmp_path / "récords [1]")
        records = self.write(path, self.payloads)
        return path, list(self.payloads if records is None else records)

    def test_it_reads_what_was_written(self, file: tuple[str, list[bytes]]) -> None:
        path, records = file
        items = list(self.make().read(path, 0))
        assert [record for record, _ in items] == records
        assert all(type(record) is bytes and type(position) is int for record, position in items)

    def test_positions_are_distinct_and_past_the_start(self, file: tuple[str, list[bytes]]) -> None:
        positions = [position for _, position in self.make().read(file[0], 0)]
        assert len(set(positions)) == len(positions)
        assert all(0 < position < 1 << 62 for position in positions)

    def test_a_new_reader_resumes_at_every_position(self, file: tuple[str, list[bytes]]) -> None:
        items = list(self.make().read(file[0], 0))
        for done, (_, position) in enumerate(items, 1):
            assert list(self.make().read(file[0], position)) == items[done:]

    def test_reads_do_not_disturb_each_other(self, file: tuple[str, list[bytes]]) -> None:
        path, records = file
        reader = self.make()
        in_turns = list(zip(reader.read(path, 0), reader.read(path, 0), strict=True))
        assert [(first[0], second[0]) for first, second in in_turns] == [(r, r) for r in records]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: _records(reader, path), range(16))) == [records] * 16

    def test_it_pickles_in_the_middle_of_a_read(self, file: tuple[str, list[bytes]]) -> None:
        path, records = file
        reader = self.make()
        unfinished = reader.read(path, 0)
        next(unfinished)
        assert _records(pickle.loads(pickle.dumps(reader)), path) == records

    def test_a_missing_file_is_not_found(self, tmp_path: Path) -> None:
        if not self.opens_files:
            pytest.skip("the reader opens no file")
        with pytest.raises(FileNotFoundError, match="absent"):
            _records(self.make(), str(tmp_path / "absent"))

    def test_a_cut_record_is_data_loss(self, file: tuple[str, list[bytes]]) -> None:
        if not self.detects_truncation:
            pytest.skip("every prefix of the format is valid")
        path, records = file
        self._cut(path, records)
        given: list[bytes] = []
        with pytest.raises(errors.DataLossError):
            given.extend(record for record, _ in self.make().read(path, 0))
        assert given == records[: len(given)]

    def test_the_ops_read_it_file_after_file(self, file: tuple[str, list[bytes]]) -> None:
        path, records = file
        reader = self.make()
        assert [value for _, value in _drain(reader, _queue([path, path]))] == records * 2
        assert raw_ops.ReaderNumRecordsProduced(reader) == 2 * len(records)
        assert raw_ops.ReaderNumWorkUnitsCompleted(reader) == 2

    def test_the_ops_resume_at_every_record(self, file: tuple[str, list[bytes]]) -> None:
        path, _ = file
        pairs = list(_drain(self.make(), _queue([path])))
        for done in range(1, len(pairs) + 1):
            first, second, queue = self.make(), self.make(), _queue([path])
            assert list(itertools.islice(_drain(first, queue), done)) == pairs[:done]
            raw_ops.ReaderRestoreState(second, raw_ops.ReaderSerializeState(first))
            assert list(_drain(second, queue)) == pairs[done:]

    @pytest.mark.parametrize("size", [1, 7, 100, 1 << 21])
    def test_chunks_equal_read_from_every_position(
        self, file: tuple[str, list[bytes]], size: int
    ) -> None:
        reader, (path, records) = self._format_with("chunks"), file
        items = list(reader.read(path, 0))
        assert [record for record, _ in items] == records
        for done, position in enumerate([0, *(position for _, position in items)]):
            # All are kept before any is looked at, so that a reused buffer shows.
            chunks = list(reader.chunks(opdock.ChunkRequest(path, position, done, size)))
            assert _items(chunks) == items[done:]
            for chunk in chunks:
                assert {np.asarray(column).dtype.name for column in chunk[1:4]} == {"int64"}
                assert all(isinstance(column, np.ndarray) for column in chunk[1:4])
                assert memoryview(chunk.data).c_contiguous
                assert (chunk.offsets >= 0).all()
                assert list(map(len, chunk.records())) == chunk.lengths.tolist()

    def test_records_in_equals_read_of_each_file(self, file: tuple[str, list[bytes]]) -> None:
        reader, (path, _) = self._format_with("records_in"), file
        data, items = Path(path).read_bytes(), list(reader.read(path, 0))
        if chunk := reader.records_in(data * 2):
            again = [(record, position + len(data)) for record, position in items]
            found = _items([chunk])
            assert found == (items + again)[: len(found)]

    @pytest.mark.parametrize("size", [7, 1 << 21])
    def test_chunks_tell_the_request_of_damage(
        self, file: tuple[str, list[bytes]], size: int
    ) -> None:
        reader, (path, records) = self._format_with("chunks"), file
        if not self.detects_truncation:
            pytest.skip("every prefix of the format is valid")
        self._cut(path, records)
        before: list[opdock.Chunk] = []
        with pytest.raises(errors.DataLossError):
            before.extend(reader.chunks(opdock.ChunkRequest(path, size=size)))
        with pytest.warns(errors.DataLossWarning):
            kept = _items(reader.chunks(opdock.ChunkRequest(path, size=size, skips_damage=True)))
        assert kept == _items(before)
        assert [record for record, _ in kept] in (records, records[:-1])

    def test_its_index_equals_read_and_pickles(self, file: tuple[str, list[bytes]]) -> None:
        reader, (path, records) = self._format_with("index"), file
        index = reader.index([path, path]) if self.indexable else None
        if index is None:
            pytest.skip("the format has no index for these files")
        both = records * 2
        wanted = [*reversed(range(len(both))), 0, 0, len(both) - 1]
        assert index.record(0) == both[0]  # So it is pickled with files open.
        copy = pickle.loads(pickle.dumps(index))
        assert bytes(copy.layout()) == bytes(index.layout())
        index.close()
        for each in (index, copy):
            assert (list(each.counts), len(each)) == ([len(records)] * 2, len(both))
            assert each.take(np.array(wanted, np.int64)).records() == [both[i] for i in wanted]
            assert each.take(np.empty(0, np.int64)).records() == []
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(each.record, range(len(both)))) == both
            each.close()

    def test_its_identity_lasts(self, file: tuple[str, list[bytes]]) -> None:
        reader = self._format_with("identity")
        if (identity := reader.identity()) is None:
            pytest.skip("the format leaves its identity to its class")
        name, settings = identity
        assert isinstance(name, str)
        assert ast.literal_eval(ascii(settings)) == settings  # States keep them as this text.
        _records(reader, file[0])
        for other in (reader, self.make(), pickle.loads(pickle.dumps(reader))):
            assert isinstance(other, opdock.Format)
            assert other.identity() == identity

    def test_it_claims_its_first_bytes_alone(self, file: tuple[str, list[bytes]]) -> None:
        if self.claimed_by is None:
            pytest.skip("the format claims no first bytes")
        found = opdock.current_runtime().registry(opdock.FormatSpec).find(self.claimed_by)
        assert found is not None
        claims = found.load()
        assert claims(Path(file[0]).read_bytes()[:_HEAD_SIZE])
        assert not any(map(claims, _OTHER_HEADS))
        assert _records(opdock.find_op(self.claimed_by)(), file[0]) == file[1]

    def _cut(self, path: str, records: list[bytes]) -> None:
        """Cuts the file to one byte less than its records need. What follows may be padding."""
        whole = Path(path).read_bytes()

        def is_enough(size: int) -> bool:
            Path(path).write_bytes(whole[:size])
            try:
                return _records(self.make(), path) == records
            except Exception:
                return False

        needed = bisect.bisect_left(range(len(whole)), True, key=is_enough)
        Path(path).write_bytes(whole[: needed - 1])

    def _format_with(self, method: str) -> opdock.Format:
        reader, default = self.make(), getattr(opdock.Format, method)
        if not isinstance(reader, opdock.Format) or getattr(type(reader), method) is default:
            pytest.skip(f"the reader has no {method} of its own")
        return reader


def _items(chunks: Iterable[opdock.Chunk]) -> list[tuple[bytes, int]]:
    return [
        item
        for chunk in chunks
        for item in zip(chunk.records(), chunk.positions.tolist(), strict=True)
    ]


def _records(reader: opdock.Reader, path: str) -> list[bytes]:
    return [record for record, _ in reader.read(path, 0)]


def _queue(paths: list[str]) -> Any:
    if "WorkQueue" not in dir(raw_ops):
        pytest.skip("no plugin serves the reader ops")
    return raw_ops.WorkQueue(paths)


def _drain(reader: opdock.Reader, queue: Any) -> Iterator[tuple[bytes, bytes]]:
    while True:
        try:
            yield raw_ops.ReaderRead(reader, queue)
        except errors.OutOfRangeError:
            return
