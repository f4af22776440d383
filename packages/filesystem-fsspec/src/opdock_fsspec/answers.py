"""Reads the answer to an HTTP range request, whatever part of the file the server chose to send."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from opdock import FileStatistics
from opdock_fsspec.failures import TransferCutError
from opdock_fsspec.location import UNKNOWN_LENGTH, Location, nanoseconds

PIECE = 1 << 20
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-\d+/(\d+)", re.IGNORECASE)


def describe(status: int, headers: Mapping[str, str]) -> tuple[int, FileStatistics]:
    """The offset at which the body starts, and the state of the whole file."""
    offset, length = 0, UNKNOWN_LENGTH
    if status != 206:
        length = int(headers.get("content-length", UNKNOWN_LENGTH))
    elif found := _CONTENT_RANGE.match(headers.get("content-range", "")):
        offset, length = int(found[1]), int(found[2])
    try:
        modified = nanoseconds(parsedate_to_datetime(headers.get("last-modified", "")))
    except ValueError:
        modified = 0
    version = headers.get("x-goog-generation") or bare(headers.get("etag", ""))
    return offset, FileStatistics(length, modified, False, version or modified or None)


def bare(etag: str) -> str:
    """A cache may weaken a tag on some answers only, and listings may leave its quotes out."""
    return etag.removeprefix("W/").strip('"')


async def receive(
    location: Location, read: Callable[[int], Awaitable[bytes]], offset: int, start: int, stop: int
) -> list[bytes]:
    """The bytes from `start` to `stop` of a body that begins at `offset`: as many as arrive."""
    pieces = []
    with suppress(Exception):  # What came before a break is good, and the rest is asked for again.
        while offset <= start < stop and not location.is_abandoned and (piece := await read(PIECE)):
            pieces.append(piece[start - offset : stop - offset])
            start += len(pieces[-1])
            offset += len(piece)
    if start < stop and not any(pieces):
        raise TransferCutError
    return list(filter(None, pieces))
