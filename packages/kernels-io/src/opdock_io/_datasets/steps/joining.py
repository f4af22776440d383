"""Makes new bundles from the elements of several, and keeps where each came from."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import Any

from opdock_io._datasets.assorted import Elements
from opdock_io._datasets.stream import Bundle, Bundles, Place
from opdock_io._native.jit import Ints


def origins(parts: Iterable[Bundle]) -> Callable[..., str]:
    """The `origin` of bundles that are joined."""
    counts, functions = zip(*((part.count, part.origin) for part in parts), strict=True)
    starts = list(accumulate(counts, initial=0))

    def origin(index: int, *row: int) -> str:
        part = bisect_right(starts, index) - 1
        return str(functions[part](index - starts[part], *row))

    return origin


def reordered(origin: Callable[..., str], order: Ints) -> Callable[..., str]:
    return lambda index, *row: origin(int(order[index]), *row)


def bundles_of(
    pieces: Iterable[Elements],
    done: int,
    place_after: Callable[[int], Place],
    origin: Callable[..., str],
    epoch: int,
) -> Bundles:
    """`pieces` follow the first `done` of the elements that `place_after` and `origin` are for."""
    for piece in pieces:
        if len(piece):
            yield Bundle(
                piece,
                len(piece),
                partial(_later, place_after, done),
                partial(_later, origin, done),
                epoch,
            )
            done += len(piece)


def _later(function: Callable[..., Any], done: int, index: int, *row: int) -> Any:
    return function(done + index, *row)
