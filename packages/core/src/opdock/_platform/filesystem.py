"""The interface that a file-system plugin implements, and what is built from its methods."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar

from opdock import _path_text as paths
from opdock import errors
from opdock._platform import staging
from opdock._platform.files import FileStatistics as FileStatistics
from opdock._platform.files import RandomAccessFile, UpdatableFile, WritableFile
from opdock._platform.glob import PathSyntax

T = TypeVar("T")

# A host ("http://[::1]") and the prefix "\\?\" are never patterns.
_ROOT = r"[^/]+://[^/]*|\\\\\?\\|"

_ABANDONED_SECONDS = 7 * 24 * 3600  # For a staging file whose writer is on another machine.
_LARGE_FOLDER = 64
_staged_in_large_folders: dict[str, list[str]] = {}


class FileSystem(ABC):
    """Files under one URI scheme. Paths arrive whole, scheme included, and are never patterns.

    A read-only file system needs `open_read` and `stat`, and `list_dir` to serve patterns.
    Failures are `opdock.errors`. Methods are called from many threads.
    """

    #: True where each request waits on a network, so that readers open several files ahead.
    is_remote = False
    #: False where "scheme://" can be listed, so that a pattern may start right after it.
    has_hosts = True
    syntax = PathSyntax()

    @classmethod
    def schemes(cls) -> Iterable[str]:
        """The schemes that this class serves when it is registered for "*"."""
        return ()

    @abstractmethod
    def open_read(self, path: str) -> RandomAccessFile: ...

    @abstractmethod
    def stat(self, path: str) -> FileStatistics: ...

    def open_ahead(self, path: str, length: int, expected: FileStatistics) -> RandomAccessFile:
        """`open_read`, for one who will read `length` bytes from the start, and then go on.

        `expected` is what `stat` or a listing gave some time ago, and may no longer be true.
        """
        return self.open_read(path)

    def list_dir(self, path: str) -> list[str]:
        """The names in a folder, in any order."""
        raise self._unsupported("list", path)

    def open_write(self, path: str) -> WritableFile:
        """Creates or empties a file."""
        raise self._unsupported("write", path)

    def open_append(self, path: str) -> WritableFile:
        raise self._unsupported("append to", path)

    def open_update(self, path: str) -> UpdatableFile:
        """Opens an existing file to read and change, leaving its contents as they are."""
        raise self._unsupported("update", path)

    def make_dir(self, path: str) -> None:
        """Makes one folder. AlreadyExistsError if the name is taken."""
        raise self._unsupported("make", path)

    def delete_file(self, path: str) -> None:
        raise self._unsupported("delete", path)

    def delete_dir(self, path: str) -> None:
        """Deletes an empty folder."""
        raise self._unsupported("delete", path)

    def rename(self, source: str, target: str, *, overwrite: bool = True) -> None:
        """Moves a file or folder, atomically where the file system can.

        With `overwrite=False`, a target that exists is an AlreadyExistsError.
        """
        raise self._unsupported("rename", source)

    def absolute(self, path: str) -> str:
        """The URI, spelled so that it keeps its meaning when the working folder changes.

        Override it if a URI can hold a relative local path, as an archive's does.
        """
        return path

    def exists(self, path: str) -> bool:
        try:
            self.stat(path)
        except errors.NotFoundError:
            return False
        return True

    def is_dir(self, path: str) -> bool:
        try:
            return self.stat(path).is_directory
        except errors.NotFoundError:
            return False

    def is_link(self, path: str) -> bool:
        return False

    def same_file(self, first: str, second: str) -> bool:
        """Whether both paths name one existing file or folder."""
        return first == second and self.exists(first)

    def scan(self, path: str) -> list[tuple[str, bool]]:
        """(name, is_directory) for all that a folder holds, in any order."""
        return [(name, self.is_dir(paths.join(path, name))) for name in self.list_dir(path)]

    def scan_prefix(self, path: str, prefix: str) -> list[tuple[str, bool]] | None:
        """At least the entries of `scan` that start with `prefix`. None if that is no cheaper."""
        return None

    def match(self, pattern: str, *, recursive: bool = False, hidden: bool = True) -> list[str]:
        """The sorted paths that fit `pattern`. The defaults are TensorFlow's.

        `recursive` lets `**` stand for any number of folders, and makes one that cannot be read
        an error, as it always is on a remote system. Without `hidden`, only a literal dot matches
        a leading dot.
        """
        return _Search(self, recursive, hidden).run(pattern)

    def find_files(self, pattern: str) -> dict[str, FileStatistics | None]:
        """The files, in order, that a dataset's pattern stands for, with what listings told.

        It is a recursive `match` without hidden names or folders. A part that names something as
        it stands is no pattern, and a broken link that could hide files is an error.
        """
        kind = type(self)
        if kind.match is FileSystem.match or kind.find_files is not FileSystem.find_files:
            search = _FileSearch(self, recursive=True, hidden=False)
            return {path: search.told.get(path) for path in search.run(pattern)}
        matches = self.match(pattern, recursive=True, hidden=False)  # By rules of its own.
        return {path: None for path in matches if not self.is_dir(path)}

    def list_files(self, folder: str, prefix: str) -> dict[str, FileStatistics] | None:
        """The files whose names start with `prefix`. None if a listing does not tell sizes."""
        return None

    def links(self, folder: str) -> list[str]:
        """The names in a folder that are symbolic links."""
        return []

    def real_path(self, path: str) -> str:
        """A name to compare, which is the same by whatever links `path` is reached."""
        return path

    def read_all(self, path: str) -> bytes:
        with self.open_read(path) as file:
            return file.read_all(path)

    def map(self, path: str) -> memoryview:
        """The whole file as read-only memory, which lasts as long as it is referred to."""
        return memoryview(self.read_all(path))

    def open_atomic(self, path: str, *, overwrite: bool = True) -> WritableFile:
        """A file that appears at `path` only when it is closed. `abort` leaves the old one."""
        if not overwrite and self.exists(path):
            raise taken(path)
        path = self.absolute(path)
        hidden = staging.staging_path(path)
        return AtomicFile(self, self.open_write(hidden), hidden, path, overwrite)

    def follow_link(self, path: str) -> str:
        """The file that `open_atomic` replaces for `path`."""
        return path

    def link(self, source: str, target: str) -> None:
        """Like `copy`, for a file that will not change, so that both names may share its bytes."""
        self.copy(source, target)

    def sync_dir(self, path: str) -> None:  # noqa: B027
        """Makes the renames in a folder survive a power cut, where the file system can."""

    def lock(self, path: str) -> AbstractContextManager[bool]:
        """Waits until nobody else holds this name's lock. It gives False if there are no locks."""
        return nullcontext(False)

    def clear_leftovers(self, targets: Iterable[str]) -> None:
        """Deletes the staging files of dead writers of `targets`, which were just written whole."""
        stems: dict[str, set[str | None]] = {}
        for target in targets:
            folder, stem = staging.cut_name(staging.hidden_path(target, ""))
            stems.setdefault(folder, set()).add(stem)
        for folder, wanted in stems.items():
            for name in self._staged_in(folder or "."):
                with suppress(errors.OpError):
                    if staging.stem_of(name) in wanted:
                        self._delete_if_abandoned(folder + name)

    def _staged_in(self, folder: str) -> list[str]:
        """A large folder is listed once, or writing many files in it would take quadratic time."""
        if (staged := _staged_in_large_folders.get(folder)) is not None:
            return staged
        try:
            names = self.list_dir(folder)
        except errors.OpError:
            return []
        staged = [name for name in names if name.endswith(".tmp")]
        if len(names) > _LARGE_FOLDER:
            _staged_in_large_folders[folder] = staged
        return staged

    def _delete_if_abandoned(self, path: str) -> None:
        if (is_alive := staging.is_writer_alive(path)) is None:
            changed = self.stat(path).mtime_nsec
            is_alive = not changed or time.time() - changed / 1e9 < _ABANDONED_SECONDS
        if not is_alive:
            self.delete_file(path)

    def copy(self, source: str, target: str, *, overwrite: bool = True) -> None:
        """Copies a file, whole or not at all."""
        if overwrite and self.same_file(source, target):
            return
        with self.open_read(source) as old, self.open_atomic(target, overwrite=overwrite) as new:
            new.is_only_copy = False
            for piece in old.pieces():
                new.write(piece)

    def make_dirs(self, path: str) -> None:
        """Makes a folder and its parents, unless they exist."""
        missing = [] if self.is_dir(path) else [path]
        while missing and (parent := paths.split(missing[-1])[0]) not in ("", missing[-1]):
            if self.exists(parent):
                break
            missing.append(parent)
        for folder in reversed(missing):
            try:
                self.make_dir(folder)
            except errors.OpError:
                if not self.is_dir(folder):  # Another process may have just made it.
                    raise

    def delete_tree(self, path: str) -> None:
        """Deletes a file, or a folder with all that it holds. Links are not followed."""
        if self.is_link(path) or not self.stat(path).is_directory:
            self.delete_file(path)
            return
        for name in self.list_dir(path):
            self.delete_tree(paths.join(path, name))
        with suppress(
            errors.NotFoundError
        ):  # In an object store, a folder goes with its last file.
            self.delete_dir(path)

    def _unsupported(self, action: str, path: str) -> errors.UnimplementedError:
        return errors.UnimplementedError(f"{type(self).__name__} cannot {action} {path}.")


class _Search:
    """Expands a pattern part by part, listing only the folders that can hold a match."""

    def __init__(self, files: FileSystem, recursive: bool, hidden: bool) -> None:
        self._files, self._recursive, self._hidden = files, recursive, hidden
        self._syntax = files.syntax
        self._special = re.compile(r"[*?[]" if "\\" in self._syntax.separators else r"[*?[\\]")

    def run(self, pattern: str) -> list[str]:
        root = re.findall(_ROOT, pattern)[0] if self._files.has_hosts else ""
        special = self._special.search(pattern, len(root))
        if special is None:
            return [pattern] if self._files.exists(pattern) else []
        separators = self._syntax.separators
        start = 1 + max(pattern.rfind(separator, 0, special.start()) for separator in separators)
        self._slash = pattern[start - 1] if start and not paths.scheme_of(pattern) else "/"
        *folder_parts, last = self._syntax.parts(pattern[start:])
        if self._recursive and last == "**":
            folder_parts, last = [*folder_parts, last], "*"
        folders = [pattern[:start]]
        for part in filter(None, folder_parts):
            folders = list({found for folder in folders for found in self._folders(folder, part)})
        return sorted(path for folder in folders for path in self._paths(folder, last))

    def _paths(self, folder: str, part: str) -> list[str]:
        if not self._special.search(part):
            return [folder + part] if self._files.exists(folder + part) else []
        names = self._list(lambda path: self._names(path, part), folder)
        return [folder + name for name in self._select(names, part)]

    def _folders(self, folder: str, part: str) -> list[str]:
        if self._recursive and part == "**":
            return self._tree(folder, ())
        if not self._special.search(part):
            return [folder + part + self._slash]
        names = [name for name, is_dir in self._scan(folder, part) if is_dir]
        return [folder + name + self._slash for name in self._select(names, part)]

    def _tree(self, folder: str, above: tuple[str, ...]) -> list[str]:
        """`folder` and all below it. Links are followed, unless they lead back up."""
        files = self._files
        if files.is_link(folder) and any(files.same_file(folder, up or ".") for up in above):
            return []
        children = self._folders(folder, "*")
        return [folder, *(f for child in children for f in self._tree(child, (*above, folder)))]

    def _select(self, names: list[str], part: str) -> list[str]:
        if not (self._hidden or part.startswith(".")):
            names = [name for name in names if name[0] != "."]
        return names if part == "*" else list(filter(self._syntax.matcher(part), names))

    def _names(self, folder: str, part: str) -> list[str]:
        entries = self._files.scan_prefix(folder, self._special.split(part)[0])
        return self._files.list_dir(folder) if entries is None else list(dict(entries))

    def _scan(self, folder: str, part: str) -> list[tuple[str, bool]]:
        def scan(path: str) -> list[tuple[str, bool]]:
            entries = self._files.scan_prefix(path, self._special.split(part)[0])
            return self._files.scan(path) if entries is None else entries

        return self._list(scan, folder)

    def _list(self, lister: Callable[[str], list[T]], folder: str) -> list[T]:
        try:
            return lister(folder or ".")
        except (errors.NotFoundError, errors.FailedPreconditionError):
            return []
        except errors.PermissionDeniedError:
            if self._recursive or self._files.is_remote:
                raise
            return []


class _FileSearch(_Search):
    """For `find_files`. `told` gathers what the listings say of each file."""

    def __init__(self, files: FileSystem, recursive: bool, hidden: bool) -> None:
        super().__init__(files, recursive, hidden)
        self.told: dict[str, FileStatistics] = {}

    def _paths(self, folder: str, part: str) -> list[str]:
        if not (special := self._special.search(part)):
            self._refuse_if_broken(folder + part)
            found = super()._paths(folder, part)
            return [path for path in found if not self._files.is_dir(path)]
        try:
            listed = self._files.list_files(folder or ".", part[: special.start()])
        except (errors.NotFoundError, errors.FailedPreconditionError):
            return []
        if listed is None:
            names = [name for name, is_dir in self._scan(folder, part) if not is_dir]
        else:
            names = list(listed)
            self.told.update((folder + name, listed[name]) for name in names)
        return [folder + name for name in self._select(names, part)]

    def _folders(self, folder: str, part: str) -> list[str]:
        if not self._special.search(part):
            self._refuse_if_broken(folder + part)
        elif part != "**":
            for name in self._select(self._list(self._files.links, folder), part):
                self._refuse_if_broken(folder + name)
        return super()._folders(folder, part)

    def _select(self, names: list[str], part: str) -> list[str]:
        return [part] if "[" in part and part in names else super()._select(names, part)

    def _refuse_if_broken(self, path: str) -> None:
        if self._files.is_link(path) and not self._files.exists(path):
            raise errors.NotFoundError(
                "this link leads nowhere, so files that the pattern should match may be missing.",
                path=path,
                remedy="Mend or remove it, or narrow the pattern.",
            )


def taken(path: str) -> errors.AlreadyExistsError:
    return errors.AlreadyExistsError(f"{path} already exists.", remedy=errors.OVERWRITE)


class AtomicFile(WritableFile):
    """Only the process that opened it writes, publishes or deletes it: never a forked child."""

    staging_path: str

    def __init__(
        self, files: FileSystem, staged: WritableFile, staging: str, target: str, overwrite: bool
    ) -> None:
        self.staged, self.staging_path, self.target = staged, staging, target
        self._files, self._overwrite = files, overwrite
        self._owner: int | None = os.getpid()
        self._is_parked = False

    def write(self, data: bytes | memoryview) -> None:
        if self._owner != os.getpid():
            raise errors.FailedPreconditionError(
                f"{self.target} is closed, or is another process's."
            )
        self._attempt(lambda: self._use(lambda file: file.write(data)))

    def flush(self) -> None:
        self._attempt(lambda: self._use(lambda file: file.flush()))

    def sync(self) -> None:
        self._attempt(lambda: self._use(lambda file: file.sync()))

    def park(self) -> None:
        """From now on the hidden file is open only during a call."""
        self._attempt(self.staged.close)
        self._is_parked = True

    def finish(self, *, sync: bool) -> None:
        """Completes the hidden file, and leaves it hidden."""
        if sync:
            self.sync()
        self.park()

    def release(self) -> str | None:
        """Makes the hidden file the caller's, and returns its path. None if the write has ended."""
        is_mine, self._owner = self._owner == os.getpid(), None
        return self.staging_path if is_mine else None

    def keep(self) -> str | None:
        """The file gets an ending that `clear_leftovers` passes over."""
        self.park()
        if hidden := self.release():
            with suppress(errors.OpError):
                self._files.rename(hidden, kept := hidden.removesuffix("tmp") + "kept")
                return kept
        return hidden

    def close(self) -> None:
        self._attempt(self._publish)

    def abort(self) -> None:
        if self.release():
            with suppress(errors.OpError):
                self.staged.abort()
            with suppress(errors.OpError):
                self._files.delete_file(self.staging_path)

    def _publish(self) -> None:
        files = self._files
        replaces = self._overwrite and not files.is_remote and files.exists(self.target)
        self.finish(sync=replaces)
        files.rename(self.staging_path, self.target, overwrite=self._overwrite)
        self._owner = None
        if replaces:
            files.sync_dir(paths.split(self.target)[0] or ".")
        files.clear_leftovers([self.target])

    def _use(self, action: Callable[[WritableFile], None]) -> None:
        if not self._is_parked:
            return action(self.staged)
        self._files.stat(self.staging_path)  # If it was deleted, appending would make it anew.
        with self._files.open_append(self.staging_path) as file:
            return action(file)

    def _attempt(self, step: Callable[[], None]) -> None:
        """After a failed step bytes may be missing, so that no later close may publish."""
        try:
            if self._owner == os.getpid():
                step()
        except BaseException:
            self.abort()
            raise
