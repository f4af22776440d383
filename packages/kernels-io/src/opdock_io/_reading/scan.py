"""Reads files in blocks of bounded size, with no object per record."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Literal, TypeVar

from opdock.errors import OpError
from opdock.parallel import OrderedMap
from opdock_io._datasets.in_order import in_order
from opdock_io._datasets.position import Position, Run
from opdock_io._examples.summarising.blocks import Block
from opdock_io._files.compression import compression_of_file
from opdock_io._files.patterns import Files
from opdock_io._formats.choosing import Choice, claimant_of, head_of
from opdock_io._formats.tfrecord.framing import detect_compression
from opdock_io._native.records import FILE, Records
from opdock_io._reading.read import source_of

T = TypeVar("T")

_BYTES_PER_FEATURE, _MOST_BLOCK_BYTES = 32 << 10, 32 << 20  # Each feature costs some calls.


def scan_records(
    files: Files,
    function: Callable[[Block], T],
    *,
    on_error: Literal["raise", "skip"] = "raise",
    reader: Choice = None,
    record_counts: Sequence[int] | None = None,
    decodes: bool = False,
) -> Generator[T, None, None]:
    """`function(block)` for each block of checked records, run on a pool and given in order.

    Where it `decodes` them, records of many features come in larger blocks.
    """

    def apply(run: Run) -> list[T]:
        parts, inflated = run.records.by_file(), run.records.inflated
        return [function(Block(part, part.rows[0, FILE] in inflated)) for part in parts]

    supply = source_of(
        files, reader, {"on_error": on_error, "record_counts": record_counts}
    ).supply()
    runs = in_order(supply, Position())
    if decodes:
        from opdock_io._examples.parsing.forms import flags_of  # Compiles on import.

        runs = _extended(runs, lambda first: int(flags_of(first)[1][0]))
    with OrderedMap(apply, supply.then_close(runs), supply.workers, supply.threads + 2) as results:
        for each in results:
            yield from each


def _extended(
    runs: Generator[Run, None, None], features_in: Callable[[Records], int]
) -> Generator[Run, None, None]:
    with closing(runs):
        for run in runs:
            wanted = min(_BYTES_PER_FEATURE * features_in(run.records[:1]), _MOST_BLOCK_BYTES)
            parts, room = [run.records], wanted - run.records.size
            try:
                while room > 0 and (later := next(runs, None)):
                    parts.append(later.records)
                    room -= later.records.size
            except OpError:  # The records before the damage are still given.
                yield Run(Records.join(parts))
                raise
            yield Run(Records.join(parts))


def record_compression(path: str) -> str:
    """How a TFRecord file is compressed, by its contents: "none", "gzip", "zlib" and so on.

    It is "unknown" for a file that a plugin's format claims, which may compress within itself.
    """
    if claimant_of(path, head := head_of(path)):
        return "unknown"
    return compression_of_file(path, head, detect_compression)
