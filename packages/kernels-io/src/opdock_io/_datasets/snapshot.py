"""The files as they were when a pass began, so that it gives no mix of old and new."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import opdock
from opdock import FileStatistics
from opdock.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from opdock_io._files.compression import compression_of_numbers
from opdock_io._files.matches import family_of
from opdock_io._files.patterns import Expansion, is_remote, stat_if_present, statistics_of
from opdock_io._files.pinned import as_given

T = TypeVar("T")

_SAMPLE_SIZE = 4096
_MOST_SAMPLES = 8
_CLOCK_TICK_NSEC = 2 * 10**9  # FAT's, which is the longest.


class Snapshot:
    """It is taken once. A file that has grown at its end is still the same."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._is_remote = paths, is_remote(paths[0])
        self._samples: dict[int, bytes] = {}
        self._compressions: dict[object, str] = {}
        #: Empty until it is taken.
        self.statistics: list[FileStatistics | None] = []
        self._time = 0

    def sizes(self) -> list[int]:
        """A file that has gone counts as empty here, and is an error when it is read."""
        self.take()
        return [each.length if each else 0 for each in self.statistics]

    def stamps(self) -> list[tuple[int, int]]:
        self.take()
        return [(each.length, each.mtime_nsec) if each else (0, 0) for each in self.statistics]

    def take(self) -> None:
        if self.statistics:
            return
        self._time, found = time.time_ns(), statistics_of(self._paths)
        if isinstance(given := as_given(self._paths), Expansion):
            given.forget()  # The next pass must look for itself.
        self.statistics = found

    def sample(self, files: Sequence[int]) -> None:
        """Only the bytes tell an append from a longer file in its place, so some are kept."""
        self.take()
        if self._is_remote or self._samples or not files:
            return
        last, steps = len(files) - 1, _MOST_SAMPLES - 1
        for file in {files[last * step // steps] for step in range(_MOST_SAMPLES)}:
            if (each := self.statistics[file]) and each.length and not each.is_directory:
                with suppress(NotFoundError, PermissionDeniedError):  # Raised in its turn.
                    head, now = self._head(file)
                    if now is None or now == each:
                        self._samples[file] = head[: each.length]

    def contents(self, follows_growth: bool) -> tuple[list[int], list[bytes | None]]:
        """For a state: the sizes, and how the first and the last file start.

        With `follows_growth`, files that were only appended to count as they are now.
        """
        sizes = self.sizes()
        if follows_growth and not self._is_remote:
            self.sample(range(len(sizes)))
            for file, now in enumerate(statistics_of(self._paths)):
                if now and now.length > sizes[file] and self._is_same(file, now):
                    sizes[file] = now.length
        return sizes, [self._sample(file, sizes[file]) for file in (0, len(sizes) - 1)]

    def watched(
        self, file: int, request: opdock.ChunkRequest, items: Iterator[T], every: int
    ) -> Iterator[T]:
        """`items`, from `file`, which is looked at again after `every` so many."""
        request.opened, count = None, 0
        if self._is_remote:
            request.expected = self.statistics[file]
        try:
            for item in items:
                if not count:
                    self._check(file, request.opened or stat_if_present(request.path))
                elif not (count % every or self._is_remote):
                    self._check_in_place(file)
                count += 1
                yield item
        except (DataLossError, InvalidArgumentError):
            self._check(file, None if count else request.opened)
            self._check_in_place(file)
            raise
        if count:  # A rewrite may have ended the read early.
            if not self._is_remote and (count > every or self._size(file) > request.size):
                self._check_in_place(file)
        else:
            self._check(file, request.opened or stat_if_present(request.path))
            if not self._size(file) and (compression := self._compression_of_siblings(file)):
                problem = f"it is empty, unlike any {compression} file, and its siblings are such"
                request.report(f"{problem}: it was cut to 0 bytes", "the file")

    def check(self, files: Sequence[int]) -> None:
        """Raises if one of `files` has been rewritten."""
        found = statistics_of([self._paths[file] for file in files])
        for file, now in zip(files, found, strict=True):
            self._check(file, now)

    def _size(self, file: int) -> int:
        return each.length if (each := self.statistics[file]) else 0

    def _check_in_place(self, file: int) -> None:
        """A file that is open stays whole when another takes its name."""
        old, now = self.statistics[file], stat_if_present(self._paths[file])
        if old and now and old.identity is not None and old.identity == now.identity:
            self._check(file, now)

    def _check(self, file: int, now: FileStatistics | None) -> None:
        if now and not self._is_same(file, now):
            raise FailedPreconditionError(
                "it was rewritten or touched after this pass began, which may mix old and new.",
                path=self._paths[file],
                remedy="Begin a new pass, and write new versions of data under new names.",
            ) from None

    def _is_same(self, file: int, now: FileStatistics) -> bool:
        old = self.statistics[file]
        if old is None or old == now or old.length == now.length == 0:
            return True
        if self._is_remote:
            is_known = old.version is not None and now.version is not None
            return old.length == now.length and (old.version == now.version or not is_known)
        if old.length == now.length:  # Changed permissions, or a mount that numbers files anew.
            is_settled = 0 < old.mtime_nsec < self._time - _CLOCK_TICK_NSEC
            is_in_place = old.identity is not None and old.identity == now.identity
            return old.mtime_nsec == now.mtime_nsec and (is_settled or is_in_place)
        return old.identity == now.identity and old.length < now.length and self._samples_hold()

    def _samples_hold(self) -> bool:
        """Whether the sampled files that are still in place start as they did."""
        for file, sample in self._samples.items():
            old, now = self.statistics[file], stat_if_present(self._paths[file])
            has_changed = old and now and old != now and old.identity == now.identity
            if has_changed and not self._head(file)[0].startswith(sample):
                return False
        return True

    def _sample(self, file: int, size: int) -> bytes | None:
        """None where the bytes that the pass began with have gone, so that no file matches."""
        if not size:
            return b""
        if file in self._samples and size == self._size(file):
            return self._samples[file]
        head, now = self._head(file)
        now = now or stat_if_present(self._paths[file])
        return head if now and self._is_same(file, now) else None

    def _head(self, file: int) -> tuple[bytes, FileStatistics | None]:
        path = self._paths[file]
        with opdock.env().file_system(path).open_read(path) as opened:
            return opened.read(0, _SAMPLE_SIZE), opened.statistics

    def _compression_of_siblings(self, file: int) -> str:
        """Empty, unless it is one whose files have bytes even when they have no records."""
        from opdock_io._formats.tfrecord.framing import detect_compression  # Compiles on import.

        if (family := family_of(self._paths[file])) is None:
            return ""
        if family not in self._compressions:
            sizes = enumerate(self.sizes())
            siblings = (i for i, size in sizes if size and family_of(self._paths[i]) == family)
            head = b"" if (sibling := next(siblings, None)) is None else self._head(sibling)[0]
            found = compression_of_numbers(head)
            is_compressed = found != "none" and found == detect_compression(head)
            self._compressions[family] = found if is_compressed else ""
        return self._compressions[family]
