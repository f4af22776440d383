"""A dataset as a Dask bag, with a partition for each shard."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask.bag
from dask.delayed import delayed

from opdock.errors import InvalidArgumentError
from opdock_io._datasets.iterator import DatasetIterator
from opdock_io._datasets.options import integer
from opdock_io._datasets.parts import Supply
from opdock_io._datasets.passes import Passes
from opdock_io._datasets.sharding import Division
from opdock_io._datasets.source import Source
from opdock_io._datasets.stream import Stream
from opdock_io._files.pinned import pinned

_MOST_SMALL_SHARDS = 64
_SHARD_SIZE = 128 << 20


def to_dask(stream: Stream, passes: Passes, shards: int | None) -> Any:
    if stream.is_endless():
        raise InvalidArgumentError(
            "A Dask bag must end, so to_dask needs a number of epochs, or take(n)."
        )
    if shards is None:
        shards = max(_fitting_count(source.supply()) for source in stream.sources())
    count = integer("shards", shards, range(1, 1 << 20))
    number = passes.upcoming
    passes.began(number)
    narrowed = partial(_narrowed, {})
    parts = [stream.divided((index, count)).with_sources(narrowed) for index in range(count)]
    # As an argument, a stream would be taken apart in search of other tasks.
    partitions = [delayed(partial(_read, part, number), pure=False)() for part in parts]
    return dask.bag.from_delayed(partitions)  # type: ignore[no-untyped-call]


def _fitting_count(supply: Supply) -> int:
    """As many shards as keep the files whole, but many small files go together."""
    sizes = [supply.sizes[part.file] // part.stride + 1 for part in supply.parts] or [1]
    whole = round(sum(sizes) / max(sizes))
    return min(whole, max(_MOST_SMALL_SHARDS, sum(sizes) // _SHARD_SIZE))


def _narrowed(divisions: dict[object, tuple[Division, list[int]]], source: Source) -> Source:
    """Given only its own files, a task need not ask for the size of every other."""
    # Dask runs a task on each CPU, and partitions do not wait for each other.
    source = replace(source, threads=source.threads or 1, uneven=None)
    if source.shuffle or not source.shards:
        return source
    outer, (index, count) = source.shards[:-1], source.shards[-1]
    if (key := (source.catalog, outer, count)) not in divisions:
        supply = replace(source, shards=outer).supply()
        divisions[key] = Division(supply.parts, supply.sizes, count), supply.sizes
    division, sizes = divisions[key]
    parts = division.shard(index)
    # Only its siblings tell whether an empty file was cut.
    if not parts or any(part.stride > 1 or not sizes[part.file] for part in parts):
        return source
    files = [part.file for part in parts]
    paths = pinned([source.paths[file] for file in files])
    catalog = source.catalog.only(files, paths)
    return replace(source, paths=paths, catalog=catalog, shards=(), partition=source.shards)


def _read(stream: Stream, pass_number: int) -> list[Any]:
    return list(DatasetIterator(stream, Passes.starting_at(pass_number)))
