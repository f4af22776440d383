"""The open files of one write: which record goes where, and how the write ends."""

import bisect
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from threading import RLock

import opdock
from opdock.errors import FailedPreconditionError, InvalidArgumentError, OpError
from opdock.unclosed import Watch
from opdock_io._writing import framing as _framing
from opdock_io._writing.deflate import Deflater, compression_for
from opdock_io._writing.shards import AtomicSet, shard_paths
from opdock_io._writing.signals import SignalsDeferred

CLOSED = "is closed"

Framer = Callable[[list[bytes]], Iterable[bytes | memoryview]]


class Output:
    """Records go to shards in runs if `total` says how many will come, and in turn if not.

    Any thread may append to `pending`, and must then call `take_back` if it finds `ended` set.
    """

    def __init__(
        self,
        path: str,
        compression: str | None,
        *,
        atomic: bool,
        append: bool,
        shards: int | None,
        total: int | None,
    ) -> None:
        self._files = files = opdock.env().file_system(path)
        self.paths, has_old = shard_paths(files, path, shards)
        chosen = compression_for(self.paths[0], compression)
        targets = [path and opdock.paths.absolute(path) for path in self.paths]
        self.pending: list[bytes] = []
        self.count = 0
        #: Why no more can be written, once that is so.
        self.ended: str | None = None
        self._name, self._pid, self._lock = path, os.getpid(), RLock()
        self._bounds = self._run_bounds(total)
        self._set = AtomicSet(files, targets, has_old) if atomic and not append else None
        self._watch: Watch | None = None
        self._streams: list[Deflater] = []
        with self._ending_on_failure():
            for target in targets:
                if append:
                    from opdock_io._writing.appending import open_to_append  # It loads numba.

                    stream = open_to_append(files, target, chosen, compression is not None)
                else:
                    opener = self._set.open if self._set else files.open_write
                    stream = Deflater(opener(target), chosen)
                self._streams.append(stream)

    def end_with(self, owner: object) -> None:
        """Applies the rule for unclosed writes when `owner` goes, or the process does."""
        self._watch = Watch(
            owner,
            self._name,
            close=partial(self.close, _framing.frame_each),  # A finalizer must not start numba.
            keep=self._keep,
            replaces=self._set.replaces if self._set else bool,
            is_remote=self._files.is_remote,
        )

    def disown(self) -> None:
        """For a forked child."""
        self._lock = RLock()
        self.ended = self.ended or "belongs to the parent process. Open another in this one"

    def _run_bounds(self, total: int | None) -> list[int] | None:
        if total is None:
            return None
        if not hasattr(total, "__index__") or total < 0:
            raise InvalidArgumentError(f"total= is a number of records, not {total!r}.")
        return [-(-total * shard // len(self.paths)) for shard in range(1, len(self.paths))]

    def take_back(self, record: bytes) -> None:
        """Raises, unless a close on another thread came in time to write `record`."""
        with self._lock:
            places = [i for i, each in enumerate(self.pending) if each is record]
            if places:
                del self.pending[places[0]]
            if places or self.ended != CLOSED:
                self._check_open()

    def write_after_pending(self, records: bytes | _framing.Spans) -> None:
        with self._lock, SignalsDeferred():
            self._check_open()
            if isinstance(records, bytes):
                self.pending.append(records)
            with self._ending_on_failure():
                self._drain()
                if isinstance(records, _framing.Spans):
                    for stream, rows in self._route(len(records.starts)):
                        for piece in records.pieces(rows):
                            stream.write(piece)

    def _check_open(self) -> None:
        if self.ended:
            raise FailedPreconditionError(f"The writer of {self._name} {self.ended}.")

    def _drain(self, frame: Framer = _framing.frame_list) -> None:
        """Writes the pending records. Other threads may append more meanwhile."""
        records = self.pending[:]
        del self.pending[: len(records)]
        for stream, rows in self._route(len(records)):
            for piece in frame(records[rows]):
                stream.write(piece)

    def _route(self, count: int) -> Iterator[tuple[Deflater, slice]]:
        first, shards = self.count, len(self._streams)
        self.count += count
        if self._bounds is None:
            for i in range(min(count, shards)):
                yield self._streams[(first + i) % shards], slice(i, None, shards)
            return
        start = 0
        while start < count:
            shard = bisect.bisect_right(self._bounds, first + start)
            stop = self._bounds[shard] - first if shard < len(self._bounds) else count
            yield self._streams[shard], slice(start, stop)
            start = stop

    def flush(self) -> None:
        with self._lock, SignalsDeferred():
            self._check_open()
            with self._ending_on_failure():
                self._drain()
                for stream in self._streams:
                    stream.flush()

    def close(self, frame: Framer = _framing.frame_list) -> None:
        # An upload is whole or absent, and may take too long to keep Ctrl-C waiting.
        with self._lock, contextlib.nullcontext() if self._files.is_remote else SignalsDeferred():
            if self.ended == CLOSED or os.getpid() != self._pid:
                return
            self._check_open()
            with self._ending_on_failure():
                self._finish_streams(CLOSED, frame)
                if self._set:
                    self._set.publish()
                else:
                    for stream in self._streams:
                        stream.file.close()

    def abort(self) -> None:
        """Files that are written in place keep their records."""
        with self._lock:
            if self.ended:
                return
            if self._set:
                self._discard("was aborted")
            else:
                self.close()

    def _keep(self) -> str | None:
        with self._lock:
            if self.ended or not self._set:
                self.close(_framing.frame_each)
                return None
            with self._ending_on_failure():
                self._finish_streams("was never closed", _framing.frame_each)
            return self._set.keep()

    def _finish_streams(self, reason: str, frame: Framer) -> None:
        self._end(reason)  # First, so that no record is accepted after the last are taken.
        self._drain(frame)
        for stream in self._streams:
            stream.finish()

    def _discard(self, reason: str) -> None:
        self._end(reason)
        self.pending.clear()
        for stream in self._streams:
            with contextlib.suppress(OpError):  # The first failure is the one to report.
                stream.file.abort()

    def _end(self, reason: str) -> None:
        self.ended = reason
        if self._watch:
            self._watch.cancel()
            self._watch = None

    @contextlib.contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        """Part of a record may be in a file by now, so nothing can follow it."""
        try:
            yield
        except BaseException as error:
            self._discard(f"failed earlier ({type(error).__name__}: {error}). Write it again")
            raise
