"""TFRecord files: plain or compressed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import opdock
from opdock.errors import DataLossError
from opdock_io._files.kinds import refuse_if_not_tfrecord
from opdock_io._files.window import Window
from opdock_io._formats.tfrecord import framing
from opdock_io._formats.tfrecord.framing import HEADER_SIZE, Framed
from opdock_io._formats.tfrecord.salvage import skip_damage
from opdock_io._native.jit import Bytes, Ints

_NO_BOUNDS = np.empty(0, np.int64)


@dataclass(eq=False)
class TFRecordReader(opdock.Format):
    compression: str = "auto"
    #: Whether a file of another kind is refused. Otherwise it is damage, which can be skipped.
    names_other_kinds: bool = True

    def chunks(self, request: opdock.ChunkRequest) -> Iterator[opdock.Chunk]:
        on_gap = None
        if request.skips_damage:
            on_gap = partial(request.report, lost="to its next member")
        how = self.compression, framing.detect_compression, on_gap, _frame_from_first_header
        with Window(request, request.position, *how) as window:
            number, status = request.number, HEADER_SIZE
            while True:
                if status > 0 and window.extend(status):
                    spans, status = _frame(window)
                    if count := spans.shape[1]:
                        data = window.data
                        window.consume(spans.item(-1) - window.offset)
                        yield opdock.Chunk(
                            data, spans[0], spans[1], spans[2], number, window.is_inflated
                        )
                        number += count
                elif len(window.data):
                    _handle_damage(request, window, number, status, self.names_other_kinds)
                    number, status = number + 1, HEADER_SIZE
                else:
                    if window.damage:
                        problem = f"{window.damage}, before {_place(window, number)}"
                        request.report(problem, "whatever followed")
                    return

    def records_in(self, data: bytes) -> opdock.Chunk | None:
        if self.compression not in ("auto", "none"):
            return None
        bounds = framing.frame(np.frombuffer(data, np.uint8), 0).bounds
        return opdock.Chunk(data, *framing.spans_of(bounds, _NO_BOUNDS, 0))

    def index(
        self, paths: Sequence[str], stored: Any = None, max_open_files: int = 128
    ) -> opdock.RecordIndex:
        from opdock_io._formats.tfrecord.index import OffsetIndex  # Compiles on import.

        return OffsetIndex(paths, stored, max_open_files)

    def identity(self) -> tuple[str, dict[str, Any]]:
        return "TFRecordReader", {}


def _frame_from_first_header(piece: Bytes, offset: int) -> Framed | None:
    """Only a guess, since a payload may hold framed records. `_frame` proves it or drops it."""
    at = framing.find_header(piece, 0, len(piece))
    return None if at < 0 else framing.frame(piece[at:], offset + at)


def _frame(window: Window) -> tuple[Ints, int]:
    """The records that the window starts with. Most were checked by the thread that read them."""
    guess: Framed | None = window.prepared
    if guess and (first := int(guess.bounds[0])) >= window.offset:
        lead = framing.frame(window.data[: first - window.offset], window.offset).bounds
        if lead[-1] == first:
            return framing.spans_of(lead, guess.bounds[1:], window.offset), guess.status
    bounds, status = framing.frame(window.data, window.offset)
    return framing.spans_of(bounds, _NO_BOUNDS, window.offset), status


def _handle_damage(
    request: opdock.ChunkRequest, window: Window, number: int, status: int, names_other_kinds: bool
) -> None:
    problem = f"{_place(window, number)} {_problem(window, status)}"
    if window.offset == 0 and status in (framing.BAD_HEADER, HEADER_SIZE):
        if names_other_kinds or not request.skips_damage:
            refuse_if_not_tfrecord(request.path, window.head())
        problem = f"not a TFRecord file, or its first header is damaged: {problem}"
        if not request.skips_damage:
            start = bytes(window.data[:16])
            raise DataLossError(f"{problem}. It starts {start!r}.", path=request.path)
    request.raise_unless_skipping(problem)
    damaged_from = window.offset
    skip_damage(window, status)
    request.report(problem, f"{window.offset - damaged_from:,} bytes, to byte {window.offset:,}")


def _place(window: Window, number: int) -> str:
    inflated = " of the inflated data" if window.is_inflated else ""
    return f"record {number:,} at byte {window.offset:,}{inflated}"


def _problem(window: Window, status: int) -> str:
    if status == framing.BAD_HEADER:
        return "is corrupt (its length fails its checksum)"
    if status == framing.BAD_PAYLOAD:
        return "is corrupt (its contents fail their checksum)"
    if status == framing.TOO_LONG:
        length = int.from_bytes(window.data[:8].data, "little")
        return f"is too large ({length:,} bytes, where the limit is 2 GiB)"
    if window.damage:
        return f"is lost, because {window.damage}"
    return f"is cut short (needs {status:,} bytes, {len(window.data):,} left)"
