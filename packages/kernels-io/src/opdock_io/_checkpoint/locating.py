"""From the path that a user gives to the files of one checkpoint."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import opdock
from opdock import FileStatistics, paths
from opdock.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnimplementedError,
)
from opdock.paths import PathLike
from opdock_io._checkpoint.bundle import INDEX_SUFFIX, index_path, prefix_of
from opdock_io._checkpoint.legacy import is_sharded, shard_files
from opdock_io._checkpoint.state import STATE_NAME, read_state
from opdock_io._files.patterns import is_remote, stat_if_present

T = TypeVar("T")

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|[A-Za-z][\w+.-]+://")  # On any machine.


class Whereabouts(NamedTuple):
    """`first` tells of the index or, in V1, of the first file. It may be the index's contents."""

    prefix: str
    first: FileStatistics | bytes
    is_bundle: bool


class _Search(NamedTuple):
    reads_index: bool
    #: Of guessed names. They are the cause if nothing is found.
    refusals: list[PermissionDeniedError]


_search: ContextVar[_Search | None] = ContextVar("search", default=None)


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix that the folder's state file names, or None if there is no such checkpoint."""
    folder = paths.expand_home(checkpoint_dir)
    recorded = _recorded(folder, latest_filename or STATE_NAME)
    with _guessing() as refusals:
        found = _follow(folder, recorded) if recorded else None
    if refusals and not found:
        raise refusals[0]
    return found.prefix if found else None


def locate(path: str, *, reads_index: bool = False) -> Whereabouts:
    """The checkpoint that a prefix, one of its files or a folder stands for.

    `reads_index` looks for an index by reading it, which saves a request if it is wanted anyway.
    """
    with _guessing(reads_index) as refusals:
        try:
            return _locate(path)
        except NotFoundError:
            if not refusals:
                raise
    raise refusals[0]


def _locate(path: str) -> Whereabouts:
    if is_sharded(path):  # Before any other look: Windows refuses a name with a "?".
        if sharded := _at(path):
            return sharded
        raise NotFoundError(f"There is no checkpoint at {path}: no file matches it.")
    found = _guess(path)
    if found and found.is_directory:
        return _in_folder(path)
    if bundle := _bundle_at(path):
        return bundle
    if (prefix := prefix_of(path)) is not None:
        if named := _at(prefix):
            return named
        raise _missing(prefix)
    folder, name = paths.split(path)
    if found and name in (STATE_NAME, *SAVED_MODEL_NAMES):
        return _in_folder(folder)
    if found:
        return Whereabouts(path, found, is_bundle=False)
    # A web server has no folders to find, but serves the files in them.
    if is_remote(path) and (inside := _named_by_folder(path)):
        return inside
    raise _missing(path)


def read_index(prefix: str) -> bytes:
    path = index_path(prefix)
    with opdock.env().file_system(path).open_read(path) as file:
        return file.read(0, file.size())


def saved_model_file(folder: str) -> str | None:
    return next(filter(_guess, (paths.join(folder, n) for n in SAVED_MODEL_NAMES)), None)


def spare_prefixes(prefix: str) -> list[str]:
    """The whole copies that unfinished overwrites of `prefix` have left, oldest first."""
    folder, name = paths.split(prefix)
    present = set(_prefixes_in(folder))  # Not asked for one by one: some servers never say no.
    count = next(n for n in itertools.count() if spare_prefix(name, n) not in present)
    return [spare_prefix(prefix, number) for number in range(count)]


def spare_prefix(prefix: str, number: int) -> str:
    return f"{prefix}.saving-{number}"


def spare_hint(prefix: str) -> str:
    """A sentence that names the newest spare copy, to append to a message. May be empty."""
    try:
        spares = spare_prefixes(prefix)
    except OpError:
        return ""  # The failure that is being reported matters more.
    return f" An overwrite did not finish, and its whole copy is {spares[-1]}" if spares else ""


@contextmanager
def _guessing(reads_index: bool = False) -> Iterator[list[PermissionDeniedError]]:
    token = _search.set(search := _Search(reads_index, []))
    try:
        yield search.refusals
    finally:
        _search.reset(token)


def _guess(path: str, look: Callable[[str], T] = stat_if_present) -> T | None:  # type: ignore[assignment]
    """A store refuses a missing name, as it does a private one, to those who may not list."""
    try:
        return look(path)
    except PermissionDeniedError as error:
        if not is_remote(path):
            raise
        if search := _search.get():
            search.refusals.append(error)
        return None


def _bundle_at(prefix: str) -> Whereabouts | None:
    if (search := _search.get()) and search.reads_index:
        try:
            with suppress(FailedPreconditionError):  # It is a folder, or below a file.
                contents = _guess(prefix, read_index)
                return None if contents is None else Whereabouts(prefix, contents, is_bundle=True)
        except NotFoundError:
            return None
    found = _guess(index_path(prefix))
    return Whereabouts(prefix, found, is_bundle=True) if found and not found.is_directory else None


def _at(prefix: str) -> Whereabouts | None:
    if is_sharded(prefix):  # Opening them names any that is missing.
        first = next(filter(None, map(_guess, shard_files(prefix))), None)
        return Whereabouts(prefix, first, is_bundle=False) if first else None
    if bundle := _bundle_at(prefix):
        return bundle
    found = _guess(prefix)
    return Whereabouts(prefix, found, is_bundle=False) if found and not found.is_directory else None


def _in_folder(folder: str) -> Whereabouts:
    if found := _named_by_folder(folder) or _bundle_at(folder):
        return found
    prefixes = _prefixes_in(folder)
    if len(prefixes) == 1 and (only := _bundle_at(paths.join(folder, prefixes[0]))):
        return only
    if prefixes:
        raise InvalidArgumentError(
            f"{folder} has no {STATE_NAME!r} file to say which checkpoint is meant."
            f"{_contents_hint(folder)}"
        )
    if saved_model_file(folder):
        raise NotFoundError(
            f"{folder} is a SavedModel with no variables: it has no variables/variables.index.",
            remedy="If it is frozen, load_weights gives its constants.",
        )
    raise NotFoundError(f"{folder} has no {STATE_NAME!r} file, SavedModel or .index file.")


def _named_by_folder(folder: str) -> Whereabouts | None:
    if not (recorded := _guess(folder, lambda folder: _recorded(folder, STATE_NAME))):
        return _bundle_at(paths.join(folder, "variables", "variables"))
    if found := _follow(folder, recorded):
        return found
    raise NotFoundError(
        f"{paths.join(folder, STATE_NAME)} names the checkpoint {recorded!r}, which is not there."
        f"{_contents_hint(folder)}"
    )


def _recorded(folder: str, state_name: str) -> str:
    return os.fsdecode(read_state(paths.join(folder, state_name)).model_checkpoint_path)


def _follow(folder: str, recorded: str) -> Whereabouts | None:
    """A folder that was moved or copied means its own files, not those where it used to be."""
    if not _ABSOLUTE.match(recorded):
        return _at(paths.join(folder, recorded))
    if recorded.startswith(paths.join(paths.absolute(folder), "")):
        return _at(recorded)
    names = [name for name in re.split(r"[/\\]", recorded) if name and ":" not in name[1:2]]
    for start in range(len(names)):
        if found := _at(paths.join(folder, *names[start:])):
            return found
    try:
        return _at(recorded)
    except UnimplementedError:  # Nothing here serves the other machine's scheme.
        return None


def _prefixes_in(folder: str) -> list[str]:
    names = opdock.env().file_system(folder).list_dir(folder)
    return sorted(name.removesuffix(INDEX_SUFFIX) for name in names if name.endswith(INDEX_SUFFIX))


def _contents_hint(folder: str) -> str:
    try:
        prefixes = _prefixes_in(folder)
    except OpError:
        return ""
    return f" Name one of those in the folder: {prefixes[-10:]}." if prefixes else ""


def _missing(prefix: str) -> NotFoundError:
    return NotFoundError(
        f"There is no checkpoint at {prefix}: {index_path(prefix)} does not exist."
        f"{spare_hint(prefix) or _contents_hint(paths.split(prefix)[0])}"
    )
