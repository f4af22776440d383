"""What ranks that share an order must agree on. Each framework has its own place to compare it."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from zlib import crc32

from opdock.errors import FailedPreconditionError
from opdock_io._datasets.levelled import LevelledIterator
from opdock_io._datasets.source import Source
from opdock_io._datasets.steps.mapping import RandomMap
from opdock_io._datasets.steps.mixing import Mix
from opdock_io._datasets.steps.shuffling import WindowShuffle
from opdock_io._datasets.stream import Step, Stream

_MORE_THAN_A_LOOK = 8  # Batches of one worker, those that it prefetches included.
_REMEDIES = {
    "num_workers": "Give every rank's DataLoader the same num_workers.",
    "seed": "Give every rank the same seed.",
    "pass": "Call set_epoch(n) on every rank before each pass.",
    "starting place": "Load a state from the same step on every rank.",
}


def name_of(stream: Stream) -> int:
    """The same on every rank, wherever it keeps the files."""
    names = [os.path.basename(path) for source in stream.sources() for path in source.paths]
    return crc32(ascii(names).encode())


def seeds(stream: Stream, of_values: bool = False) -> Iterator[int]:
    """Those that decide the order of the elements, and perhaps those `of_values` too."""
    if isinstance(stream, Mix | WindowShuffle) or (isinstance(stream, Source) and stream.shuffle):
        yield stream.seed
    elif of_values and isinstance(stream, RandomMap):
        yield from (stream.seed, *(source.seed for source in stream.sources()))
    if isinstance(stream, Mix | Step):
        for each in stream.inputs if isinstance(stream, Mix) else [stream.input]:
            yield from seeds(each, of_values)


def global_seeds(stream: Stream, ranks: int) -> list[int]:
    """Those of the global shuffles that so many ranks take turns through."""
    return [s.seed for s in stream.sources() if s.shuffle == "global" and s.ranks() == ranks]


def order_of(elements: LevelledIterator, seeds: list[int], in_step: bool = True) -> dict[str, Any]:
    """Ranks that are not `in_step` may have saved their states at other places."""
    order: dict[str, Any] = {"seed": seeds, "pass": elements.pass_number} if seeds else {}
    return order | {"starting place": elements.began_at} if in_step else order


def compare(rank: int, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
    for name, value in ours.items():
        if theirs.get(name, value) != value:
            raise FailedPreconditionError(
                f"Rank {rank} has {name} {value} and another has {theirs[name]}, so they would "
                "lose records or wait for each other for ever.",
                remedy=_REMEDIES[name],
            )


class Countdown:
    """Runs `check` once, when a pass proves to be more than a look at a batch."""

    def __init__(self, check: Callable[[], None], batch_size: int = 1) -> None:
        self._check, self._left = check, _MORE_THAN_A_LOOK * batch_size

    def count(self, is_end: bool) -> None:
        if self._left:
            self._left = 0 if is_end else self._left - 1
            if not self._left:
                self._check()
