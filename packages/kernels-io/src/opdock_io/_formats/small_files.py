"""Reads many small files as one chunk, where a chunk for each would cost more than its bytes.

It is only a shortcut. It stops before any file that is out of the ordinary, and that one is then
read by itself, which raises, skips or inflates as it should.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

import opdock
from opdock.errors import OpError
from opdock_io._native.records import FILE, NEXT, NO_RECORDS, NUMBER, Records

#: What each file was when the pass began.
Known = Sequence[opdock.FileStatistics | None]


def read_together(
    reader: opdock.Format,
    paths: Sequence[str],
    files: Sequence[int],
    known: Known,
    claimed: Sequence[range] | None,
    size: int,
) -> tuple[Records, int]:
    """All the records of the first so many of `files`, which have up to `size` bytes."""
    contents = _unchanged_contents(paths, files, known, size)
    chunk = reader.records_in(b"".join(contents)) if contents else None
    if chunk is None or not len(chunk.positions):
        return NO_RECORDS, 0
    lengths = np.array(list(map(len, contents)), np.int64)
    ends = lengths.cumsum()
    stops = chunk.positions.searchsorted(ends, "right")
    counts = np.diff(stops, prepend=0)
    is_whole = chunk.positions[stops - 1] == ends
    if claimed:
        is_whole &= counts == [len(claimed[file]) for file in files[: len(counts)]]
    if not (whole := int(np.append(is_whole, False).argmin())):
        return NO_RECORDS, 0
    records = Records.in_chunk(chunk, paths, files[0], 0)[: stops[whole - 1]]
    which = np.arange(whole).repeat(counts[:whole])
    records.rows[:, FILE] = np.array(files[:whole], np.int64)[which]
    records.rows[:, NUMBER] -= (stops - counts)[which]
    records.rows[:, NEXT] -= (ends - lengths)[which]
    return records, whole


def _unchanged_contents(
    paths: Sequence[str], files: Sequence[int], known: Known, size: int
) -> list[bytes]:
    contents, file_system = [], opdock.env().file_system
    with suppress(OpError):
        for file in files:
            path, expected = paths[file], known[file]
            if not (expected and 0 < expected.length <= size):  # A pipe has no length.
                break
            with file_system(path).open_read(path) as opened:
                data = opened.read(0, expected.length) if opened.statistics == expected else b""
            if len(data) != expected.length:
                break
            contents.append(data)
            size -= len(data)
    return contents
