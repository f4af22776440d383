"""Object stores, where an upload appears whole or not at all and a folder is a prefix of names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from opdock import FileStatistics, errors
from opdock_fsspec.location import FOLDER, UNKNOWN_LENGTH, Location, Overwrite, Received

Listing: TypeAlias = Iterator[tuple[str, FileStatistics]]


class ObjectLocation(Location):
    def upload(self, local: str, overwrite: Overwrite) -> None:
        mode = {} if overwrite else {"mode": "create"}
        self.change(
            lambda driver: driver.put_file(local, self.key, **mode), lambda: self.holds(local)
        )


class BucketLocation(ObjectLocation, ABC):
    """S3 and Google Cloud Storage. An empty folder is an empty object whose name ends in a slash.

    Buckets themselves are never made or deleted.
    """

    can_start_anywhere = True
    #: The one of the object's versions that the path names.
    version: str | None = None

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.key = self.key.strip("/")
        if path.partition("://")[2][:1] in ("", "/"):  # To the drivers, that is every bucket.
            raise errors.InvalidArgumentError(f"{path} names no bucket after its two slashes.")
        self.bucket, _, self.name = self.key.partition("/")
        #: What the names in this folder start with.
        self.inside = f"{self.name}/" if self.name else ""

    @abstractmethod
    def head(self) -> FileStatistics:
        """The object of this name."""

    @abstractmethod
    def listing(self, prefix: str, page_size: int = 1000, has_folders: bool = True) -> Listing:
        """The whole names that start with `prefix`, each cut after its next slash.

        Without `has_folders`, empty folders may be left out.
        """

    @abstractmethod
    def put(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def copy_file(self, target: Any, overwrite: bool, found: FileStatistics | None = None) -> None:
        """Copies on the server. `found` saves asking for this object's size."""

    def check_writable(self) -> None:
        if self.version:
            raise errors.InvalidArgumentError(
                "it names one version of an object, which can only be read or copied.",
                path=self.path,
                remedy="Leave the version out to change the object itself.",
            )

    def is_empty_folder(self) -> bool:
        """Whether this is a folder, though no name starts with it."""
        return not self.name

    def is_folder(self) -> bool:
        return any(self.listing(self.inside, page_size=1)) or self.is_empty_folder()

    def stat(self) -> FileStatistics:
        failure: errors.OpError = self._missing()
        try:
            if self.name and not self.path.endswith("/"):
                return self.head()
        except errors.NotFoundError:
            pass
        except (errors.PermissionDeniedError, errors.InvalidArgumentError) as error:
            failure = error  # The answer to a HEAD has no body to say why. A listing's has.
        try:
            if self.is_folder():
                return FOLDER
            raise failure
        finally:
            del failure

    def identity(self) -> object:
        self.stat()
        return self.options, self.key

    def is_link(self) -> bool:
        return False

    def scan(self, prefix: str = "") -> list[tuple[str, bool]]:
        names = [name[len(self.inside) :] for name, _ in self.listing(self.inside + prefix)]
        if not (names or prefix or self.is_empty_folder()):
            raise self._missing()
        return [(name.rstrip("/"), name[-1] == "/") for name in names if name.rstrip("/")]

    def list_files(self, prefix: str) -> dict[str, FileStatistics] | None:
        files = {
            name[len(self.inside) :]: found
            for name, found in self.listing(self.inside + prefix, has_folders=False)
            if not name.endswith("/")
        }
        return None if any(found.length == UNKNOWN_LENGTH for found in files.values()) else files

    def begin(self, length: int) -> Received:
        if self.name and not self.path.endswith("/"):
            # It may be a folder or an empty object.
            with suppress(errors.NotFoundError, errors.OutOfRangeError):
                return self.get(0, length)
        return [], self.stat()

    def make_dir(self) -> None:
        if not self.name:
            raise errors.NotFoundError(f"{self.path}: no such bucket. opdock does not make them.")
        self.put(self.inside, b"")

    def delete_file(self) -> None:
        self.delete(self.name)

    def delete_dir(self) -> None:
        if not self.name:
            return
        self.unmark()
        if self.is_folder():
            raise errors.FailedPreconditionError(
                f"{self.path} is not empty: it has new objects, or some whose names hold a doubled "
                "slash, which no listing shows. Give those by their full names."
            )

    def unmark(self) -> None:
        """Deletes whatever keeps this folder when it is empty."""
        with suppress(errors.NotFoundError):
            self.delete(self.inside)

    def move(self, target: Location, overwrite: bool) -> None:
        self.copy_file(target, overwrite)
        self.delete_file()

    def _missing(self) -> errors.NotFoundError:
        return errors.NotFoundError("no such file or folder.", path=self.path)
