"""Opens a remote file so that all of its bytes come from one version."""

import copy
import functools

import opdock
from opdock import FileStatistics, errors
from opdock_fsspec.location import UNKNOWN_LENGTH, Location
from opdock_fsspec.read_ahead import HEAD, MAX_BLOCK, ReadAheadFile
from opdock_fsspec.spool import new_spool


def open_read(
    location: Location, length: int = 0, expected: FileStatistics | None = None
) -> opdock.RandomAccessFile:
    """The other arguments are `open_ahead`'s."""
    length, file = min(length, MAX_BLOCK), None
    try:
        if expected and expected.version and location.can_start_anywhere:
            # What follows the first read is asked for beside it, which saves a round trip.
            file = _file_of(location, expected)
            file.expect(length)
        head, opened = location.begin(max(HEAD, length))
        if opened.is_directory:
            raise errors.FailedPreconditionError(f"{location.path} is a folder.")
        is_whole = opened.length == sum(map(len, head))
        if is_whole or (opened.length != UNKNOWN_LENGTH and location.serves_ranges):
            if file and expected and _is_same(opened, expected):
                kept, file = file, None
            else:
                kept = _file_of(location, opened)
            kept.begin_with(head)
            kept.statistics = location.comparable(opened)
            return kept
    finally:
        if file:
            file.close()
    return _download(location)


def _file_of(location: Location, opened: FileStatistics) -> ReadAheadFile:
    own = copy.copy(location)
    return ReadAheadFile(functools.partial(_fetch, own, opened), opened.length, own.abandon)


def _is_same(one: FileStatistics, other: FileStatistics) -> bool:
    return (one.length, one.version) == (other.length, other.version)


def _fetch(location: Location, opened: FileStatistics, start: int, stop: int) -> list[bytes]:
    """Exactly this range. A transfer that breaks off is taken up where it stopped."""
    pieces: list[bytes] = []
    while start < stop:
        try:
            more, found = location.get(start, stop, opened)
        except (errors.OutOfRangeError, errors.NotFoundError):
            raise _replaced(location) from None
        if not _is_same(found, opened):
            raise _replaced(location)
        if not more:
            raise errors.DataLossError(
                f"{location.path} ends at byte {start:,}, but its size is {opened.length:,}."
            )
        pieces += more
        start += sum(map(len, more))
    return pieces


def _replaced(location: Location) -> errors.OpError:
    return errors.AbortedError(
        f"{location.path} was replaced or deleted while it was being read.",
        remedy="Open it again for the new version.",
    )


def _download(location: Location) -> opdock.RandomAccessFile:
    """A nameless local copy, of a file that can only be had whole."""
    local = new_spool()
    files = opdock.env().file_system(local)
    try:
        location.download(local)
        file = files.open_read(local)
        file.statistics = FileStatistics(file.size())
        return file
    finally:
        files.delete_file(local)
