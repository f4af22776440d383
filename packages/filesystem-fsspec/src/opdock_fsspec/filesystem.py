"""opdock's file-system contract, built from the single requests of a `Location`."""

import pkgutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import opdock
from opdock import FileStatistics, errors, paths
from opdock.parallel import map_all
from opdock_fsspec import drivers, reading
from opdock_fsspec.buckets import BucketLocation, ObjectLocation
from opdock_fsspec.location import UNKNOWN_LENGTH, Location
from opdock_fsspec.upload import Upload

_Found: TypeAlias = dict[str, FileStatistics | None]

_WEB = ("http", "https")
#: By name, so that a scheme loads only the libraries that it needs.
_LOCATIONS = {
    **dict.fromkeys(_WEB, "web:WebLocation"),
    **dict.fromkeys(("s3", "s3a"), "s3:S3Location"),
    **dict.fromkeys(("gs", "gcs"), "gcs:GcsLocation"),
    **dict.fromkeys(("az", "abfs", "abfss"), "buckets:ObjectLocation"),
    "hf": "hub:locate",
}
_REQUESTS_AT_ONCE = 16


def locate(path: str) -> Location:
    name = _LOCATIONS.get(paths.scheme_of(path), "location:Location")
    location: Location = pkgutil.resolve_name(f"opdock_fsspec.{name}")(path)
    return location


class FsspecFileSystem(opdock.FileSystem):
    is_remote = True

    @classmethod
    def schemes(cls) -> Iterable[str]:
        return drivers.schemes() - {"file"}

    def open_read(self, path: str) -> opdock.RandomAccessFile:
        return reading.open_read(locate(path))

    def open_ahead(
        self, path: str, length: int, expected: FileStatistics
    ) -> opdock.RandomAccessFile:
        return reading.open_read(locate(path), length, expected)

    def stat(self, path: str) -> FileStatistics:
        found = locate(path).stat()
        if found.length != UNKNOWN_LENGTH:
            return found
        if found.is_directory:
            return found._replace(length=0)
        with self.open_read(path) as file:
            return found._replace(length=file.size())

    def exists(self, path: str) -> bool:
        return locate(path).find() is not None

    def is_dir(self, path: str) -> bool:
        found = locate(path).find()
        return found is not None and found.is_directory

    def same_file(self, first: str, second: str) -> bool:
        try:
            return locate(first).identity() == locate(second).identity()
        except errors.NotFoundError:
            return False

    def scan(self, path: str) -> list[tuple[str, bool]]:
        return locate(path).scan()

    def scan_prefix(self, path: str, prefix: str) -> list[tuple[str, bool]]:
        return locate(path).scan(prefix)

    def list_dir(self, path: str) -> list[str]:
        return list(dict(self.scan(path)))

    def match(self, pattern: str, *, recursive: bool = False, hidden: bool = True) -> list[str]:
        match = partial(super().match, recursive=recursive, hidden=hidden)
        return list(self._expand(pattern, lambda spelt: dict.fromkeys(match(spelt))))

    def find_files(self, pattern: str) -> _Found:
        return self._expand(pattern, super().find_files)

    def list_files(self, folder: str, prefix: str) -> dict[str, FileStatistics] | None:
        return locate(folder).list_files(prefix)

    def open_write(self, path: str) -> opdock.WritableFile:
        return self.open_atomic(path)

    def open_atomic(self, path: str, *, overwrite: bool = True) -> opdock.WritableFile:
        location = self._writable(path)
        _check_target(location, overwrite)
        return Upload(path, lambda local: location.upload(local, overwrite))

    def open_append(self, path: str) -> opdock.WritableFile:
        location = self._writable(path)
        return self._edit(location, location.find())

    def open_update(self, path: str) -> Upload:
        location = self._writable(path)
        return self._edit(location, location.stat())

    def copy(self, source: str, target: str, *, overwrite: bool = True) -> None:
        old, new = locate(source), self._writable(target)
        if not isinstance(old, BucketLocation) or old.driver_class is not new.driver_class:
            super().copy(source, target, overwrite=overwrite)
        elif (found := old.stat()).is_directory:
            raise errors.FailedPreconditionError(f"{source} is a folder.")
        elif not (_check_target(new, overwrite) and self.same_file(source, target)):
            old.copy_file(new, overwrite, found)

    def rename(self, source: str, target: str, *, overwrite: bool = True) -> None:
        old, new = self._writable(source), self._writable(target)
        if (old.driver_class, old.options) != (new.driver_class, new.options):
            raise errors.UnimplementedError(f"Cannot rename {source} to {target}, on another host.")
        is_folder = old.stat().is_directory
        if _check_target(new, overwrite, is_folder) and self.same_file(source, target):
            return
        if not is_folder:
            old.move(new, overwrite)
        elif f"{new.key}/".startswith(f"{old.key}/"):
            raise errors.InvalidArgumentError(f"Cannot move {source} into itself, as {target}.")
        elif self.exists(target) and self.scan(target):
            raise errors.FailedPreconditionError(f"{target} is a folder that is not empty.")
        elif drivers.has_own_move(old.driver_class) and not isinstance(old, ObjectLocation):
            old.move(new, overwrite)
        else:
            self.make_dirs(target)
            self._move_tree(source, target)

    def make_dir(self, path: str) -> None:
        location = self._writable(path)
        _check_target(location, overwrite=False, is_folder=True)
        location.make_dir()

    def delete_file(self, path: str) -> None:
        location = self._writable(path)
        if location.stat().is_directory:
            raise errors.FailedPreconditionError(f"{path} is a folder. Use rmtree.")
        location.delete_file()

    def delete_dir(self, path: str) -> None:
        location = self._writable(path)
        if self.scan(path):
            raise errors.FailedPreconditionError(f"{path} is not empty.")
        location.delete_dir()

    def delete_tree(self, path: str) -> None:
        location = self._writable(path)
        if location.is_link() or not location.stat().is_directory:
            location.delete_file()
            # In a bucket, a folder may have the name too.
            if not (isinstance(location, BucketLocation) and location.is_folder()):
                return
        self._empty(
            path,
            lambda name: locate(paths.join(path, name)).delete_file(),
            lambda name: self.delete_tree(paths.join(path, name)),
        )

    def _expand(self, pattern: str, search: Callable[[str], _Found]) -> _Found:
        scheme, _, rest = pattern.partition("://")
        if scheme.lower() in _WEB and "?" in rest:
            return {pattern: None} if self.exists(pattern) else {}
        if scheme.lower() in ("memory", "ram") and not rest.startswith("/"):  # It has no hosts.
            found = search(f"{scheme}:///{rest}")
            return {path.replace(":///", "://", 1): found[path] for path in found}
        return search(pattern)

    def _move_tree(self, source: str, target: str) -> None:
        def move_file(name: str) -> None:
            locate(paths.join(source, name)).move(locate(paths.join(target, name)), False)

        def move_folder(name: str) -> None:
            locate(paths.join(target, name)).make_dir()
            self._move_tree(paths.join(source, name), paths.join(target, name))

        self._empty(source, move_file, move_folder)

    def _empty(
        self, folder: str, take_file: Callable[[str], None], take_folder: Callable[[str], None]
    ) -> None:
        """Takes away each thing in a folder, the files in parallel, and then the folder."""
        entries = self.scan(folder)
        map_all(take_file, [name for name, is_dir in entries if not is_dir], _REQUESTS_AT_ONCE)
        for name in [name for name, is_folder in entries if is_folder]:
            take_folder(name)
        with suppress(errors.NotFoundError):  # A mere prefix goes with its last file.
            self.delete_dir(folder)

    def _edit(self, location: Location, opened: FileStatistics | None) -> Upload:
        """A local copy to change. It will not undo what another writer does in the meantime."""

        def publish(local: str) -> None:
            if location.find() == opened:
                with suppress(errors.AlreadyExistsError):
                    return _replace(location, local, opened)
            raise errors.AbortedError(
                f"{location.path} was changed by another writer, so these changes were not "
                "uploaded. Open it and make them again."
            )

        upload = Upload(location.path, publish)
        try:
            if opened is not None:
                with reading.open_read(location) as old:
                    for piece in old.pieces():
                        upload.write(piece)
                upload.changed = False
        except BaseException:
            upload.abort()
            raise
        return upload

    def _writable(self, path: str) -> Location:
        location = locate(path)
        location.check_writable()
        return location


def _replace(location: Location, local: str, old: FileStatistics | None) -> None:
    """Another writer may finish during the upload, which only the service can see."""
    if old and isinstance(old.version, str):
        # Not every store takes the condition, nor every version of its client.
        with suppress(errors.UnimplementedError, errors.InvalidArgumentError):
            return location.upload(local, old.version)
    return location.upload(local, old is not None)


def _check_target(location: Location, overwrite: bool, is_folder: bool = False) -> bool:
    """Whether something is there that a new file, or folder, may replace."""
    if location.path.endswith("/") and not is_folder:
        raise errors.FailedPreconditionError(f"{location.path} names a folder. Add a file's name.")
    try:
        found = location.find()
    except errors.PermissionDeniedError:  # The right to write may be all that one has.
        return False
    if found and not overwrite:
        raise errors.AlreadyExistsError(f"{location.path} already exists.")
    if found and found.is_directory != is_folder:
        raise errors.FailedPreconditionError(
            f"{location.path} is {'a' if found.is_directory else 'not a'} folder."
        )
    return found is not None
