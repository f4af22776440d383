"""Turns the `files` argument into a list of paths."""

import os
import re
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

import opdock
from opdock.errors import (
    DataLossWarning,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from opdock.parallel import map_all
from opdock.paths import PathLike, expand_home
from opdock_io._files.matches import flaw_in_sets, repeats, without_aliases, without_extras
from opdock_io._files.replacement import finish_replacements
from opdock_io._files.shard_names import ShardSet, parse_set, parse_shard

T = TypeVar("T")
Files: TypeAlias = PathLike | Iterable[PathLike]
_Found: TypeAlias = dict[str, opdock.FileStatistics | None]

REMOTE_REQUESTS = 16
_REMOTE_LOOK_UPS = 64  # Their answers take no memory.
_WILDCARD = re.compile(r"[*?\[]")
_FRESH_SECONDS = 10
_PART = (
    "To read a part on purpose, narrow the pattern, list the files, or pass "
    "expand_files(pattern, strict=False)."
)


class Expansion(list[str]):
    """Paths, and what was learnt in finding them. Given as `files`, they are not judged again."""

    def __init__(self) -> None:
        #: With the aliases, indexes and markers too. A state may have been saved on these.
        self.unthinned: list[str] = []
        #: Whether listings gave the sizes, and so can give them again.
        self.is_listed = False
        self._told: _Found = {}
        self._time = time.time()

    def told(self) -> _Found:
        """What remote file systems said of the files, if that was only just now."""
        if not 0 <= time.time() - self._time < _FRESH_SECONDS:
            self.forget()
        return self._told

    def forget(self) -> None:
        self._told = {}


def expand_files(files: Files, *, strict: bool = True) -> list[str]:
    """The paths for a path, a pattern, "name@N" or a list of them, in the order given.

    Unless `strict`, a pattern may lack shards, or match what look like copies of the same records.
    """
    return expand(files, strict=strict)


def escape(path: PathLike) -> str:
    """`path` as a pattern that matches only itself, to build a longer pattern on."""
    text = os.fsdecode(path)
    root = re.findall(r"[^/]+://[^/]*|\\\\\?\\|", text)[0]  # No pattern is looked for in it.
    files = opdock.env().file_system(text)
    root = root if files.has_hosts else ""
    return root + files.syntax.escape(text[len(root) :])


def expand(files: Files, *, strict: bool = True, as_records: bool = True) -> Expansion:
    """Without `as_records`, each file is a record, so no name is an index or another's copy."""
    names, result = names_in(files), Expansion()
    strict = strict and not isinstance(files, Expansion)
    named: list[str] = []
    told = _just_told(files) or _listed_shards(names)
    result.is_listed = bool(told) and getattr(files, "is_listed", True)
    for name, literal in zip(names, told or _literals(names), strict=True):
        if literal:
            named.append(name)
            result.append(name)
            result.unthinned.append(name)
            if literal is not True:
                result._told[name] = literal
            continue
        found = _shards(name)
        paths = list(found)
        if not found:
            found = _matches(name)
            paths = without_aliases(list(found))
            if strict:
                _judge_pattern(name, without_extras(paths), as_records)
        result += paths
        result.unthinned += found
        if is_remote(name):
            result._told |= found
            result.is_listed = not named and all(found.values())
    if as_records:
        result[:] = without_extras(result)
    if strict and len(named) > 1 and (flaw := _flaw(result, bool, as_records)):
        problem, missing = flaw
        start = "it is missing: the" if missing else "The"
        warning = DataLossWarning(f"{start} list of files has {problem}.", path=missing)
        warnings.warn(warning, stacklevel=4)
    return result


def sizes_of(paths: Sequence[str]) -> list[int]:
    """A file that has gone counts as empty here, and is an error when it is read."""
    return [found.length if found else 0 for found in statistics_of(paths)]


def statistics_of(paths: Sequence[str]) -> list[opdock.FileStatistics | None]:
    """None for a file that has gone. What was listed is listed again, unless it is fresh."""
    if paths and all(path[0] == "/" for path in paths):  # With tiny files, the look-ups count.
        with suppress(NotFoundError):
            return list(map(opdock.env().file_system("/").stat, paths))
    if not (isinstance(paths, Expansion) and is_remote(paths[0])):
        return for_each(_stat, paths)
    known = {path: told for path, told in paths.told().items() if told}
    unknown = [path for path in paths if path not in known]
    folders: dict[str, list[str]] = defaultdict(list)
    for path in unknown if paths.is_listed else ():
        folders[path.rpartition("/")[0]].append(path)
    several = [each for each in folders.values() if len(each) > 1]
    starts = list(map(os.path.commonprefix, several))
    for listed in for_each(files_starting, starts):
        known |= {path: told for path, told in (listed or {}).items() if told}
    unknown = [path for path in unknown if path not in known]
    found = known | dict(zip(unknown, for_each(_stat, unknown), strict=True))
    return [found[path] for path in paths]


def is_remote(path: str) -> bool:
    return opdock.env().file_system(path).is_remote


def threads_for(path: str) -> int:
    """How many files like this one to read at once."""
    return REMOTE_REQUESTS if is_remote(path) else opdock.env().num_schedulable_cpus()


def names_in(files: Files) -> list[str]:
    if isinstance(files, set | frozenset):  # Its order would differ from process to process.
        return sorted(names_in(list(files)))
    if isinstance(files, Mapping):
        raise InvalidArgumentError(
            "files is a dict, whose values would be ignored.",
            remedy="To weight datasets, use io.mix([first, second], weights=[0.8, 0.2]).",
        )
    is_one = isinstance(files, str | bytes | os.PathLike) or hasattr(files, "read")
    listed: list[Any] = []
    try:
        listed = [files] if is_one else list(files)  # type: ignore[arg-type]
        names = list(map(expand_home, listed))
    except TypeError:
        if any(hasattr(each, "read") for each in listed):
            raise InvalidArgumentError(
                "files takes paths, and was given an open file.",
                remedy="Pass its path or, if it lists paths, its .read().splitlines().",
            ) from None
        raise InvalidArgumentError(
            f"files must be a path, a pattern or a list of them, not {files!r:.80}."
        ) from None
    if not names:
        raise InvalidArgumentError("The list of files is empty.")
    return names


def _just_told(files: Files) -> list[opdock.FileStatistics | None]:
    """What `expand_files` has just learnt of each remote file, if of all. It serves once."""
    if not isinstance(files, Expansion):
        return []
    told = list(map(files.told().get, files))
    files.forget()
    return told if all(told) else []


def _listed_shards(names: list[str]) -> list[opdock.FileStatistics | None]:
    """The same from a listing, where they are many remote shards, and a fair part of one set."""
    first = len(names) > REMOTE_REQUESTS and is_remote(names[0]) and parse_shard(names[0])
    if not first or first[0].size > 100 * len(names) or not set(names) <= set(first[0].paths()):
        return []
    told = list(map((files_starting(first[0].stem) or {}).get, names))
    return told if all(told) else []


def _literals(names: list[str]) -> list[opdock.FileStatistics | bool | None]:
    """For each name that is a file as it stands, True or, if it is remote, its statistics."""
    literals: list[opdock.FileStatistics | bool | None]
    if is_remote(names[0]):
        found = for_each(lambda name: None if _is_for_a_listing(name) else _stat(name), names)
        first, literals = found[0], [*found]
    else:
        file_system, first = opdock.env().file_system, _stat(names[0])
        literals = [bool(first), *(_exists(file_system(name), name) for name in names[1:])]
    if first and first.is_directory:  # A folder later in a list is an error when it is opened.
        raise FailedPreconditionError(
            f"{names[0]} is a folder. To read its files, use {opdock.paths.join(names[0], '*')}."
        )
    return literals


def _is_for_a_listing(name: str) -> bool:
    """Whether to list at once, which also shows a file of this very name."""
    return "?" not in name and ("*" in name or parse_set(name) is not None)


def _exists(files: opdock.FileSystem, name: str) -> bool:
    return bool(_stat(name)) if files.is_remote else files.exists(name)


def _shards(name: str, may_finish: bool = True) -> _Found:
    """Nothing, unless `name` is "stem@N"."""
    if not (shards := parse_set(name)):
        return {}
    listed = _listing(shards)
    if listed and name in listed:
        return {name: listed[name]}
    if listed is None and is_remote(name) and (itself := _stat(name)):
        return {name: itself}
    paths = shards.paths()
    if _WILDCARD.search(name) and not (paths and _stat(paths[0])):
        return {}
    statistics = for_each(stat_if_present, paths) if listed is None else map(listed.get, paths)
    found = dict(zip(paths, statistics, strict=True))
    if missing := [path for path in paths if not found[path]]:
        if may_finish and finish_replacements(paths[:1]):
            return _shards(name, may_finish=False)
        raise NotFoundError(f"{name} lacks {len(missing)} of its shards, such as {missing[0]}.")
    return found


def _listing(shards: ShardSet) -> _Found | None:
    return files_starting(shards.stem) if is_remote(shards.stem) else None


def files_starting(start: str) -> _Found | None:
    """The remote files of one folder whose paths start so. None if a listing cannot tell."""
    folder = start[: start.rfind("/") + 1]
    try:
        listed = opdock.env().file_system(start).list_files(folder, start[len(folder) :])
    except (PermissionDeniedError, NotFoundError):  # One may be allowed to read and not to list.
        return None
    return None if listed is None else {folder + name: each for name, each in listed.items()}


def _matches(pattern: str) -> _Found:
    if not _WILDCARD.search(pattern) and "\\" not in pattern:
        raise NotFoundError(f"{pattern}: no such file")
    files = opdock.env().file_system(pattern)
    if found := files.find_files(pattern):
        return files.find_files(pattern) if finish_replacements(found) else found
    if files.match(pattern, recursive=True, hidden=False):
        below = opdock.paths.join(pattern, "**", "*")
        raise NotFoundError(f"No file matches {pattern}, only folders. For their files: {below}")
    is_pattern = _WILDCARD.search(pattern)
    raise NotFoundError(f"No file matches {pattern}" if is_pattern else f"{pattern}: no such file")


def _judge_pattern(pattern: str, paths: list[str], as_records: bool) -> None:
    syntax = opdock.env().file_system(pattern).syntax
    matcher = syntax.matcher(syntax.parts(pattern)[-1])
    if flaw := _flaw(paths, lambda path: matcher(os.path.basename(path)), as_records):
        problem, missing = flaw
        if missing:
            raise NotFoundError(f"{pattern} matches {problem}, and not {missing}.", remedy=_PART)
        raise InvalidArgumentError(
            f"{pattern} matches {problem}.",
            remedy="Narrow the pattern or, to read both, pass expand_files(pattern, strict=False).",
        )


def _flaw(
    paths: list[str], fits: Callable[[str], object], as_records: bool
) -> tuple[str, str] | None:
    if flaw := flaw_in_sets(paths, fits):
        return flaw
    return (problem, "") if as_records and (problem := repeats(paths)) else None


def for_each(function: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    threads = _REMOTE_LOOK_UPS if paths and is_remote(paths[0]) else 1
    return map_all(function, list(paths), threads)


def stat_if_present(path: str) -> opdock.FileStatistics | None:
    try:
        return opdock.env().file_system(path).stat(path)
    except NotFoundError:
        return None


def _stat(path: str) -> opdock.FileStatistics | None:
    """Of a name that may be no file's, but a pattern or "stem@N"."""
    try:
        return stat_if_present(path)
    except (InvalidArgumentError, FailedPreconditionError):
        if _WILDCARD.search(path):  # Windows refuses even to look for such a name.
            return None
        raise
    except PermissionDeniedError:  # What S3 says of a missing key, to one who may not list.
        is_signed = "?" in path and "=" in path
        if parse_set(path) or (_WILDCARD.search(path) and not is_signed):
            return None
        raise
