"""Saves a checkpoint so that a failure or a kill, at any point, leaves the old one or the new."""

import itertools
import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import opdock
from opdock import FileSystem, WritableFile, paths
from opdock.errors import OVERWRITE, AlreadyExistsError, InvalidArgumentError, OpError
from opdock.local import AtomicFile
from opdock.paths import PathLike
from opdock_io._checkpoint.bundle import DATA_SUFFIX, data_path, index_path
from opdock_io._checkpoint.bundle_writer import BundleWriter, Item
from opdock_io._checkpoint.index import reworded
from opdock_io._checkpoint.locating import spare_prefixes
from opdock_io._checkpoint.state import STATE_NAME, open_replacement, record_latest
from opdock_io._files.shard_names import parse_shard


def save_checkpoint(
    prefix: PathLike,
    tensors: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    overwrite: bool = False,
) -> str:
    """Writes a V2 checkpoint, records it as the latest in its folder, and returns its prefix.

    (name, value) pairs are taken one at a time, so they need not all be in memory.
    """
    given = paths.expand_home(prefix)
    path = paths.absolute(given)
    name = paths.split(path)[1]
    if not name or opdock.env().file_system(path).is_dir(path):
        raise InvalidArgumentError(
            f"{path} is a folder. Give a prefix for the files, as in {paths.join(path, 'model')}."
        )
    save_bundle(path, _items(tensors), overwrite)
    try:
        record_latest(path)
    except OpError as error:
        raise reworded(error, f"{path} is saved, but is not recorded as the latest: ") from None
    return given


def save_bundle(prefix: str, items: Iterable[Item], overwrite: bool) -> None:
    files = opdock.env().file_system(prefix)
    folder, name = paths.split(prefix)
    files.make_dirs(folder)
    with files.lock(index_path(prefix)):
        has_index = files.exists(index_path(prefix))
        # A bundle would hide a V1 checkpoint at the prefix itself.
        if not overwrite and (has_index or (name != STATE_NAME and files.exists(prefix))):
            raise AlreadyExistsError(f"{prefix} already exists.", remedy=OVERWRITE)
        (_replace if has_index else _create)(files, prefix, items)


def _items(tensors: Any) -> Iterable[Item]:
    if isinstance(tensors, Mapping):
        return map(operator.add, tensors.items(), itertools.repeat((None,)))
    if isinstance(tensors, Iterable):
        return map(_as_item, tensors)
    raise InvalidArgumentError(f"Expected a mapping from name to array, not {tensors!r:.80}.")


def _as_item(pair: object) -> Item:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InvalidArgumentError(
            f"Expected a mapping, or (name, array) pairs, but found the item {pair!r:.80}."
        )
    return pair[0], pair[1], None


def _create(files: FileSystem, prefix: str, items: Iterable[Item]) -> None:
    with open_replacement(files, data_path(prefix)) as file:
        writer = BundleWriter(file, items)
    try:
        _write_index(files, prefix, writer.index())
    except OpError:
        with suppress(OpError):
            if not files.exists(index_path(prefix)):
                files.delete_file(data_path(prefix))
        raise


def _replace(files: FileSystem, prefix: str, items: Iterable[Item]) -> None:
    """Two files cannot be swapped at once. But an index's count of shards names its data file.

    So the new data first goes by a count that is not in use, and one swap of the index makes it the
    checkpoint. It then takes the usual name too, and a second swap moves there.
    """
    folder, usual = paths.split(prefix)[0], data_path(prefix)
    old_shards = _shards_of_other_counts(files, prefix)
    count = next(n for n in itertools.count(2) if n not in old_shards.values())
    interim = data_path(prefix, 0, count)
    with _open_like(files, interim, usual) as file:
        writer = BundleWriter(file, items)
        file.sync()
    files.sync_dir(folder)
    _write_index(files, prefix, writer.index(count))
    try:
        files.link(interim, usual)
        files.sync_dir(folder)
        _write_index(files, prefix, writer.index())
        spares = reversed(spare_prefixes(prefix))  # Release 0.1.0 left these when it was stopped.
    except OpError as error:
        raise reworded(error, f"{prefix} is saved, but its data may be in {interim}: ") from None
    spare_files = [path for spare in spares for path in (index_path(spare), data_path(spare))]
    for unused in (interim, *old_shards, *spare_files):
        with suppress(OpError):  # The checkpoint is whole, and the next save tries again.
            files.delete_file(unused)
    files.clear_leftovers([usual, interim])


def _open_like(files: FileSystem, path: str, model: str) -> WritableFile:
    """A new file, with the permissions of `model` where the file system passes those on."""
    if not files.is_remote:
        file = open_replacement(files, model)
        if isinstance(file, AtomicFile):
            file.target = path
            return file
        file.abort()
    return files.open_atomic(path)


def _write_index(files: FileSystem, prefix: str, index: bytes) -> None:
    with open_replacement(files, index_path(prefix)) as file:
        file.write(index)


def _shards_of_other_counts(files: FileSystem, prefix: str) -> dict[str, int]:
    """The prefix's data files, other than a single one, each with the count in its name."""
    folder, name = paths.split(prefix)
    return {
        data_path(prefix, index, shards.size): shards.size
        for shards, index in filter(None, map(parse_shard, files.list_dir(folder)))
        if shards.stem == name + DATA_SUFFIX and shards.size != 1 and not shards.suffix
    }
