"""Google Cloud Storage, through its JSON API. gcsfs gives the credentials, endpoint and session.

gcsfs's own requests retry, log tracebacks and drop the cause of a failure.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp

from opdock import FileStatistics, errors
from opdock_fsspec import drivers, exchange
from opdock_fsspec.buckets import BucketLocation, Listing
from opdock_fsspec.drivers import Driver
from opdock_fsspec.exchange import Answer, Exchange, HttpLocation
from opdock_fsspec.failures import StatusError, TransferCutError
from opdock_fsspec.location import FOLDER, UNKNOWN_LENGTH, Overwrite, nanoseconds

_CHUNK = 32 << 20  # A multiple of 256 KiB, as a resumable upload needs.
_RESUME = 308
_VERSIONED = re.compile(r"(.+)(?:#|\?generation=)([0-9]{16})", re.DOTALL)  # It is in microseconds.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
# Only a limit on the whole notices a server that has stopped reading.
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(total=900, sock_connect=10, sock_read=60)

#: By endpoint and bucket. A bucket keeps the layout that it was made with.
_layouts: dict[tuple[str, str], dict[str, Any]] = {}


class GcsLocation(HttpLocation, BucketLocation):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        if self.driver_class.__module__.startswith("gcsfs."):
            from gcsfs.core import (
                GCSFileSystem,
            )  # The default class uses gRPC, which no fork survives.

            self.driver_class = GCSFileSystem
        self.options.pop("version_aware", None)  # gcsfs would take the 1 of "run#1" for a version.
        if found := _VERSIONED.fullmatch(self.name):
            self.name, self.version = found.groups()
        self._bucket = f"storage/v1/b/{_escape(self.bucket)}"

    def check_writable(self) -> None:
        super().check_writable()
        if self._layout().get("locationType") == "zone":
            raise errors.UnimplementedError(
                "its bucket is zonal, where a failed upload would leave part of a file.",
                path=self.path,
                remedy="Write to a regional bucket, and copy from there.",
            )

    def head(self) -> FileStatistics:
        call = self._call("GET", self._object(), generation=self.version)
        return _statistics(self.request(call))

    def comparable(self, found: FileStatistics) -> FileStatistics:
        return found._replace(version=_as_generation(found.version))

    def listing(self, prefix: str, page_size: int = 1000, has_folders: bool = True) -> Listing:
        query = {"prefix": prefix, "delimiter": "/", "maxResults": page_size}
        query["fields"] = (
            "items(name,size,generation,updated,contentEncoding),prefixes,nextPageToken"
        )
        if has_folders and self._has_real_folders():
            query["includeFoldersAsPrefixes"] = "true"
        while True:
            page = self.request(self._call("GET", f"{self._bucket}/o", **query))
            yield from ((item["name"], _statistics(item)) for item in page.get("items", ()))
            yield from ((folder, FOLDER) for folder in page.get("prefixes", ()))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def is_empty_folder(self) -> bool:
        if self.name and self._has_real_folders():
            with suppress(errors.NotFoundError):
                return bool(self.request(self._call("GET", self._folder())))
        return super().is_empty_folder()

    def fetch(self, driver: Driver, headers: dict[str, str], version: object = None) -> Exchange:
        # Asked for anything but gzip, the service inflates such an object and ignores Range.
        headers = {**headers, "Accept-Encoding": "gzip"}
        query = {"alt": "media", "generation": _as_generation(version) or self.version}
        return self._send(driver, "GET", f"download/{self._object()}", query, headers)

    def make_dir(self) -> None:
        if not (self.name and self._has_real_folders()):
            super().make_dir()
            return
        name, kind = json.dumps({"name": self.inside}).encode(), "application/json"
        call = self._call("POST", f"{self._bucket}/folders", name, kind, recursive="true")
        with suppress(errors.AbortedError):  # It exists.
            self.request(call)

    def unmark(self) -> None:
        super().unmark()
        if self._has_real_folders():
            with suppress(
                errors.NotFoundError, errors.AbortedError
            ):  # The latter: it is not empty.
                self.request(self._call("DELETE", self._folder()))

    def put(self, name: str, data: bytes) -> None:
        self.request(self._whole({"name": name}, data, overwrite=True))

    def delete(self, name: str) -> None:
        self.change(self._call("DELETE", self._object(name)), lambda: True)

    def upload(self, local: str, overwrite: Overwrite) -> None:
        size, metadata = os.path.getsize(local), {"name": self.name}
        if self.request(lambda driver: driver.consistency) in ("md5", "crc32c"):
            metadata["md5Hash"] = _md5(local)  # The service refuses an upload that differs.
        if size <= _CHUNK:
            with open(local, "rb") as file:
                call = self._whole(metadata, file.read(), overwrite)
            self.change(call, lambda: self.holds(local))
            return
        session, sent = self.run(lambda driver: self._begin(driver, metadata, overwrite)), 0
        with open(local, "rb") as file:  # A session that is left unfinished expires unseen.
            while sent < size:
                file.seek(sent)
                sent = self._add(session, file.read(_CHUNK), sent, size)

    def copy_file(
        self, target: "GcsLocation", overwrite: bool, found: FileStatistics | None = None
    ) -> None:
        where = f"{self._object()}/rewriteTo/{target._object().removeprefix('storage/v1/')}"
        query = {"sourceGeneration": self.version, **_condition(overwrite)}

        def step(driver: Driver) -> None:
            answer = self._call("POST", where, b"", "application/json", **query)(driver)
            if not answer["done"]:
                tokens.append(answer["rewriteToken"])

        tokens: list[str | None] = [None]
        while tokens:
            query["rewriteToken"] = tokens.pop()
            target.change(step, lambda: target.digest() == (self.digest() or b""))

    def _whole(
        self, metadata: object, data: bytes, overwrite: Overwrite
    ) -> Callable[[Driver], Any]:
        mark = os.urandom(16).hex()
        start = (
            f"--{mark}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(metadata)}\r\n--{mark}\r\nContent-Type: application/octet-stream\r\n\r\n"
        )
        body = b"".join([start.encode(), data, f"\r\n--{mark}--\r\n".encode()])
        where, kind = f"upload/{self._bucket}/o", f'multipart/related; boundary="{mark}"'
        return self._call(
            "POST", where, body, kind, uploadType="multipart", **_condition(overwrite)
        )

    async def _begin(self, driver: Driver, metadata: object, overwrite: Overwrite) -> str:
        """The URL of a new resumable upload."""
        query = {"uploadType": "resumable", **_condition(overwrite)}
        how = query, {"Content-Type": "application/json"}, json.dumps(metadata).encode()
        async with self._send(driver, "POST", f"upload/{self._bucket}/o", *how) as answer:
            return answer.headers["Location"]

    def _add(self, session: str, chunk: bytes, start: int, size: int) -> int:
        """How much of the file the service then has. It ignores bytes that it is sent twice."""

        async def add(driver: Driver) -> int:
            headers = {"Content-Range": f"bytes {start}-{start + len(chunk) - 1}/{size}"}
            async with self._send(driver, "PUT", session, None, headers, chunk) as answer:
                if answer.status != _RESUME:
                    return size
                kept = int(answer.headers.get("Range", "bytes=0--1").partition("-")[2]) + 1
            if not start < kept < size:
                raise TransferCutError
            return kept

        return self.run(add)

    def _layout(self) -> dict[str, Any]:
        """Empty for one who may not list the bucket, and from an emulator."""
        key = self.request(lambda driver: driver.base), self.bucket
        if key not in _layouts:
            try:
                _layouts[key] = self.request(self._call("GET", f"{self._bucket}/storageLayout"))
            except (errors.PermissionDeniedError, errors.NotFoundError, errors.UnimplementedError):
                _layouts[key] = {}
        return _layouts[key]

    def _has_real_folders(self) -> bool:
        return bool(self._layout().get("hierarchicalNamespace", {}).get("enabled"))

    def _object(self, name: str = "") -> str:
        return f"{self._bucket}/o/{_escape(name or self.name)}"

    def _folder(self) -> str:
        return f"{self._bucket}/folders/{_escape(self.inside)}"

    def _call(
        self, method: str, where: str, body: bytes | None = None, kind: str = "", /, **query: Any
    ) -> Callable[[Driver], Any]:
        """A request that gives its JSON answer. `kind` is the body's content type."""

        async def call(driver: Driver) -> Any:
            headers = {"Content-Type": kind} if kind else {}
            async with self._send(driver, method, where, query, headers, body) as answer:
                return await exchange.read_json(answer) if method != "DELETE" else None

        return lambda driver: drivers.run(driver, call)

    @asynccontextmanager
    async def _send(
        self,
        driver: Driver,
        method: str,
        where: str,
        query: dict[str, Any] | None,
        headers: dict[str, str],
        body: bytes | None = None,
    ) -> AsyncIterator[Answer]:
        """`where` is below the endpoint or, with no `query`, a whole URL."""
        url, identity = where, dict[str, str]()
        if query is not None:
            parameters = urlencode(driver._get_params(query), quote_via=quote)
            url = f"{driver.base.removesuffix('storage/v1/')}{where}?{parameters}"
        driver.credentials.apply(identity)
        identify = exchange.only_for(url, identity)
        timeout = driver.storage_options.get("requests_timeout")
        try:
            async with exchange.send(
                await exchange.session_of(driver),
                method,
                url,
                lambda hop: headers | identify(hop),
                suffices=lambda answer: method == "PUT" and answer.status == _RESUME,
                data=body,
                timeout=timeout or (_UPLOAD_TIMEOUT if body else _TIMEOUT),
                **exchange.proxy_choice(driver.session_kwargs),
            ) as answer:
                yield answer
                return
        except StatusError as error:
            if identity or error.status not in (401, 403):
                raise
            status = error.status
        # Not Unauthenticated: one who may read a public bucket may still not list it.
        raise errors.PermissionDeniedError(
            f"the server answered with status {status}, and no credentials were found or given.",
            path=self.path,
            remedy="Run `gcloud auth application-default login`, or set "
            "GOOGLE_APPLICATION_CREDENTIALS.",
        )


def _statistics(resource: dict[str, Any]) -> FileStatistics:
    # The size of a compressed object is not that of the file that it holds.
    is_plain = resource.get("contentEncoding") in (None, "", "identity")
    length = int(resource["size"]) if is_plain else UNKNOWN_LENGTH
    updated = resource.get("updated", "").replace("Z", "+00:00")
    modified = nanoseconds(updated and datetime.fromisoformat(updated))
    return FileStatistics(length, modified, False, _as_generation(str(resource.get("generation"))))


def _as_generation(version: object) -> str | None:
    """An emulator may give a tag in its place."""
    return version if isinstance(version, str) and version.isdigit() else None


def _condition(overwrite: Overwrite) -> dict[str, Any]:
    return {} if overwrite is True else {"ifGenerationMatch": overwrite or 0}


def _escape(name: str) -> str:
    return quote(name, safe="")


def _md5(local: str) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with open(local, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return base64.b64encode(digest.digest()).decode()
