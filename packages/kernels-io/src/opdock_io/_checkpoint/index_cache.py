"""Opens indexes, and keeps the last few for as long as their files do not change."""

import functools

import opdock
from opdock import FileStatistics, FileSystem
from opdock_io._checkpoint.bundle import BundleIndex
from opdock_io._checkpoint.index import TensorIndex
from opdock_io._checkpoint.legacy import LegacyIndex
from opdock_io._checkpoint.locating import Whereabouts, read_index

_CAPACITY = 4


def open_index(location: Whereabouts) -> TensorIndex:
    """The index, read afresh."""
    prefix, first, is_bundle = location
    if is_bundle:
        return BundleIndex(prefix, first if isinstance(first, bytes) else read_index(prefix))
    return LegacyIndex(prefix)


def cached_index(location: Whereabouts) -> TensorIndex:
    """The index, parsed again only if it has changed."""
    if isinstance(location.first, FileStatistics) and location.first.version is not None:
        return _by_version(opdock.env().file_system(location.prefix), location)
    # Without a version, only the bytes themselves can tell.
    if location.is_bundle:
        return _by_contents(location.prefix, read_index(location.prefix))
    return open_index(location)


@functools.lru_cache(maxsize=_CAPACITY)
def _by_version(file_system: FileSystem, location: Whereabouts) -> TensorIndex:
    """`file_system` is part of the key, as two runtimes may mean different files by one path."""
    return open_index(location)


_by_contents = functools.lru_cache(maxsize=_CAPACITY)(BundleIndex)
