"""A remote path, and the single requests that any fsspec driver can make about it."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeAlias, TypeVar

from opdock import FileStatistics, errors, paths
from opdock_fsspec import drivers, failures, retries, settings
from opdock_fsspec.drivers import Driver

T = TypeVar("T")
#: Bytes, in the pieces that they arrived in, and the state of the file that they are from.
Received: TypeAlias = tuple[list[bytes], FileStatistics]
#: A string allows only that version to be replaced, where the service can see to that.
Overwrite: TypeAlias = bool | str

UNKNOWN_LENGTH = -1
FOLDER = FileStatistics(0, is_directory=True)
_PIECE = 8 << 20
#: The drivers do not agree on names. The first that a listing has is used.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "modified", "modify", "created")
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "sha", *_TIME_KEYS)


class Location:
    """Subclasses use what a particular service does better, or differently."""

    #: For how long a failing request is tried, unless the user has said.
    retry_seconds = 120.0
    #: Of a driver that blocks, and so needs one for each request. Servers limit a user's logins.
    most_connections = 8
    #: Whether `get` costs only its range. It is known once `begin` has returned.
    serves_ranges = True
    #: Whether `get` can be called before `begin`, for a version that `stat` gave.
    can_start_anywhere = False
    is_abandoned = False

    def __init__(self, path: str) -> None:
        self.path = path
        scheme = paths.scheme_of(path)
        protocol = drivers.ALIASES.get(scheme, scheme)
        url = protocol + path[len(scheme) :]
        self.driver_class = cls = drivers.driver_class(protocol)
        drivers.refuse_wrapper(cls, path)
        try:
            self.key, self.options = cls._strip_protocol(url), cls._get_kwargs_from_urls(url)
            return
        except Exception as error:
            failure = failures.explain(error)
        raise failure.error(path)  # Out here, so that it does not chain to the driver's.

    def connect(self) -> Driver:
        return drivers.connect(self.driver_class, **self.options)

    def request(self, call: Callable[[Driver], T], *, once: bool = False) -> T:
        """Makes a call on the driver, with retries, and with opdock's errors."""

        def attempt() -> T:
            if self.is_abandoned:
                raise errors.CancelledError("it was closed during a read.", path=self.path)
            if self.driver_class.async_impl:
                return call(self.connect())
            with drivers.lent(self.driver_class, self.options, self.most_connections) as driver:
                return call(driver)

        seconds = 0 if once else settings.retry_seconds(self.retry_seconds)
        return retries.attempt(attempt, self.path, seconds)

    def abandon(self) -> None:
        """Ends the transfers and the retries that are under way, without waiting for them."""
        self.is_abandoned = True

    def change(self, call: Callable[[Driver], object], was_made: Callable[[], bool]) -> None:
        """A request that may be refused the second time because only its answer was lost."""
        attempts = 0

        def counted(driver: Driver) -> None:
            nonlocal attempts
            attempts += 1
            call(driver)

        try:
            self.request(counted)
        except (errors.AlreadyExistsError, errors.NotFoundError):
            if attempts < 2 or not was_made():
                raise

    def run(self, coroutine: Callable[[Driver], Coroutine[Any, Any, T]]) -> T:
        """The same for a coroutine."""
        return self.request(lambda driver: drivers.run(driver, coroutine))

    def check_writable(self) -> None:
        """Refuses, before anything changes, where a change cannot be made whole."""

    def stat(self) -> FileStatistics:
        info = self._info()
        if self.path.endswith("/") and info["type"] == "file":  # Drivers ignore the slash.
            if not self._entries():
                raise errors.NotFoundError(f"{self.path}: it is a file, not a folder.")
            return FOLDER  # A store lets both have one name.
        modified = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
        return FileStatistics(
            UNKNOWN_LENGTH if info.get("size") is None else int(info["size"]),
            nanoseconds(modified),
            info["type"] == "directory",
            next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None),
        )

    def find(self) -> FileStatistics | None:
        try:
            return self.stat()
        except errors.NotFoundError:
            return None

    def identity(self) -> object:
        """Equal for all the spellings of one existing path."""
        return self.options, self._info()["name"].strip("/")

    def is_link(self) -> bool:
        info = self._info()
        return bool(info.get("islink")) or info["type"] == "link"

    def scan(self, prefix: str = "") -> list[tuple[str, bool]]:
        """At least the entries that start with `prefix`. A file and a folder may share a name."""
        return self._entries() or self.nothing_inside()

    def list_files(self, prefix: str) -> dict[str, FileStatistics] | None:
        """As `FileSystem.list_files`."""
        return None

    def comparable(self, found: FileStatistics) -> FileStatistics:
        """What `begin` found, without a version that another request might spell differently."""
        return found

    def nothing_inside(self) -> list[tuple[str, bool]]:
        """What an empty listing means."""
        if not self.stat().is_directory:
            raise errors.FailedPreconditionError(f"{self.path} is not a folder.")
        return []

    def begin(self, length: int) -> Received:
        """The first request of a read: up to `length` bytes, where they come at no extra cost."""
        return [], self.stat()

    def get(self, start: int, stop: int, opened: FileStatistics | None = None) -> Received:
        """The start of a range, or all of it, and the state of the file that it came from."""
        data = self.request(lambda driver: driver.cat_file(self.key, start=start, end=stop))
        if len(data) > stop - start:
            raise errors.DataLossError(f"{self.path}: the server sent more than was asked for.")
        return [data] if data else [], self.stat()

    def digest(self) -> bytes | None:
        """Of the whole file, or None if there is none."""
        if (found := self.find()) is None:
            return None
        digest, done = hashlib.sha256(), 0
        while done < found.length and (piece := b"".join(self.get(done, done + _PIECE)[0])):
            digest.update(piece)
            done += len(piece)
        return digest.digest()

    def holds(self, local: str) -> bool:
        digest = hashlib.sha256()
        with open(local, "rb") as file:
            while piece := file.read(_PIECE):
                digest.update(piece)
        return self.digest() == digest.digest()

    def download(self, local: str) -> None:
        self.request(lambda driver: driver.get_file(self.key, local))

    def upload(self, local: str, overwrite: Overwrite) -> None:
        """Goes by way of a hidden name, so that a failure leaves nothing under the real one."""
        staging = posixpath.join(posixpath.dirname(self.key), f".{os.urandom(8).hex()}.tmp")
        try:
            self.request(lambda driver: driver.put_file(local, staging))
            if not overwrite and self.request(lambda driver: driver.exists(self.key)):
                raise errors.AlreadyExistsError(f"{self.path} already exists.")
            self.change(
                lambda driver: drivers.move(driver, staging, self.key), lambda: self.holds(local)
            )
        except BaseException:
            with suppress(errors.OpError):
                self.request(lambda driver: driver.rm_file(staging), once=True)
            raise

    def move(self, target: "Location", overwrite: bool) -> None:
        self.request(lambda driver: drivers.move(driver, self.key, target.key))

    def delete_file(self) -> None:
        self.change(lambda driver: driver.rm_file(self.key), lambda: True)

    def make_dir(self) -> None:
        self.request(lambda driver: driver.mkdir(self.key, create_parents=False))

    def delete_dir(self) -> None:
        self.request(lambda driver: driver.rmdir(self.key))

    def _entries(self) -> list[tuple[str, bool]]:
        found = (
            (posixpath.basename(info["name"].rstrip("/")), info["type"] == "directory")
            for info in self.request(lambda driver: driver.ls(self.key, detail=True))
            # Drivers list a file, and some a folder's marker, as a child of itself.
            if info["name"].strip("/") != self.key.strip("/")
        )
        return list(dict.fromkeys(found))

    def _info(self) -> Any:
        return self.request(lambda driver: driver.info(self.key))


def nanoseconds(time: object) -> int:
    seconds = time.timestamp() if isinstance(time, datetime) else time
    return round(seconds * 1e6) * 1000 if isinstance(seconds, int | float) else 0
