"""Reads record files block by block, with a progress bar."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Literal, TypeVar

import opdock_io as io
from opdock_cli.inputs import Reader, map_files, size_of
from opdock_cli.progress import progress_bar

T = TypeVar("T")


def scan(
    paths: Sequence[str],
    reader: Reader,
    function: Callable[[io.Block], T],
    *,
    on_error: Literal["raise", "skip"] = "raise",
    hides_progress: bool = False,
    counts: Sequence[int] | None = None,
    decodes: bool = False,
) -> Generator[tuple[io.Block, T], None, None]:
    """Each block in order, with `function(block)`, which runs on a pool. `counts` are checked."""
    results = io.scan_records(
        paths,
        lambda block: (block, function(block)),
        reader=reader,
        on_error=on_error,
        record_counts=counts,
        decodes=decodes,
    )
    with progress_bar(hides_progress) as show, closing(results):
        starts, count = [0, *accumulate(map_files(size_of, paths))] if show else [], 0
        for block, result in results:
            if show:
                show(count := count + len(block), "record", _share(block, starts))
            yield block, result


def _share(block: io.Block, starts: Sequence[int]) -> float | None:
    """Nothing tells how far into a pipe or a compressed file a block is."""
    if not starts[-1] or (block.is_compressed and len(starts) == 2):
        return None
    offset: int = 0 if block.is_compressed else block.end
    start, end = starts[block.file : block.file + 2]
    return min(start + offset, end) / starts[-1]


def count_records(
    paths: Sequence[str], reader: Reader, expected: Sequence[int] | None = None
) -> list[int]:
    counts = [0] * len(paths)
    for block, count in scan(paths, reader, len, counts=expected):
        counts[block.file] += count
    return counts
