"""Repositories on the Hugging Face Hub, which allows few calls to its API.

Only listings use the API. Opening a file asks the resolver once, for the commit and for where the
bytes are, and the ranges go straight there. Changes are left to the driver.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urljoin

from opdock import FileStatistics, errors
from opdock_fsspec import answers, drivers, exchange
from opdock_fsspec.buckets import ObjectLocation
from opdock_fsspec.drivers import Driver
from opdock_fsspec.exchange import Answer, Exchange, HttpLocation
from opdock_fsspec.failures import StatusError
from opdock_fsspec.location import FOLDER, UNKNOWN_LENGTH, Location, Received

_IN_A_REPOSITORY = re.compile(
    r"(?:(?P<kind>models|datasets|spaces)/|(?!(?:models|datasets|spaces|kernels|buckets)/))"
    r"(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?"
    r"(?:/(?P<name>.*?))?/*",
    re.DOTALL,
)


def locate(path: str) -> Location:
    found = _IN_A_REPOSITORY.fullmatch(path.partition("://")[2])
    return HubLocation(path, found) if found else ObjectLocation(path)


class HubLocation(HttpLocation, ObjectLocation):
    retry_seconds = 330.0  # The Hub counts requests over five minutes.
    most_connections = 64  # Its drivers hold none.

    def __init__(self, path: str, parts: re.Match[str]) -> None:
        super().__init__(path)
        self._kind, self._repository = parts["kind"] or "models", quote(parts["repository"])
        self._revision = quote(unquote(parts["revision"] or "main"), safe="")
        self._name = parts["name"] or ""
        #: The commit that was opened, and the URL of its bytes.
        self._commit = self._source = ""
        self._digest: str | None = None

    def run(self, coroutine: Any) -> Any:
        """The driver blocks, so its endpoint and token are used on the web driver's session."""

        def run(hub: Driver) -> Any:
            from huggingface_hub import constants, utils

            if constants.HF_HUB_OFFLINE:
                raise errors.UnavailableError("HF_HUB_OFFLINE is set.", path=self.path)
            self._endpoint = hub.endpoint.rstrip("/")
            token = utils.get_token_to_send(hub.token)  # type: ignore[attr-defined, unused-ignore]
            identity = {"Authorization": f"Bearer {token}"} if token else {}
            self._identify = exchange.only_for(hub.endpoint, identity)
            options = {"timeout": exchange.TIMEOUT}
            web = drivers.connect(drivers.driver_class("https"), client_kwargs=options)
            return drivers.run(web, coroutine)

        return self.request(run)

    def stat(self) -> FileStatistics:
        if self._name and not self.path.endswith("/"):
            with suppress(errors.NotFoundError):
                found: FileStatistics = self.run(lambda web: self._resolve(web, self._revision))
                return found if found.length != UNKNOWN_LENGTH else self._measure(found)
        self.run(lambda web: self._page(web, None))
        return FOLDER

    def identity(self) -> object:
        self.stat()
        return self._kind, self._repository, self._revision, self._name

    def is_link(self) -> bool:
        return False

    def scan(self, prefix: str = "") -> list[tuple[str, bool]]:
        return [(name, found.is_directory) for name, found in self._tree()]

    def list_files(self, prefix: str) -> dict[str, FileStatistics]:
        files = ((name, found) for name, found in self._tree() if not found.is_directory)
        return {name: found for name, found in files if name.startswith(prefix)}

    def begin(self, length: int) -> Received:
        if (found := self.stat()).is_directory or not found.length:
            return [], found
        return self.get(0, length)

    def describe(self, answer: Answer) -> tuple[int, FileStatistics]:
        offset, found = super().describe(answer)
        return offset, found._replace(version=self._digest or found.version)

    def comparable(self, found: FileStatistics) -> FileStatistics:
        return found._replace(version=self._digest)

    @asynccontextmanager
    async def fetch(
        self, driver: Driver, headers: dict[str, str], version: object = None
    ) -> AsyncIterator[Answer]:
        try:
            async with await self._send(driver, "GET", self._source, headers) as answer:
                yield answer
                return
        except StatusError as error:
            if error.status not in (400, 401, 403, 410):
                raise
        await self._resolve(driver, self._commit or self._revision)  # A signed URL expires.
        async with await self._send(driver, "GET", self._source, headers) as answer:
            yield answer

    def _tree(self) -> Iterator[tuple[str, FileStatistics]]:
        following = None
        while True:
            items, following = self.run(partial(self._page, url=following))
            for item in items:
                digest = _as_digest((item.get("lfs") or item).get("oid"))
                found = FileStatistics(item.get("size", 0), 0, item["type"] == "directory", digest)
                yield item["path"].rpartition("/")[2], found
            if not following:
                return

    def _measure(self, found: FileStatistics) -> FileStatistics:
        """The resolver does not give the size of a small file that it keeps in Git."""
        try:
            return found._replace(length=self.get(0, 1)[1].length)
        except errors.OutOfRangeError:
            return found._replace(length=0)

    async def _resolve(self, web: Driver, revision: str) -> FileStatistics:
        """By HEAD, since the URL that a GET is sent on to may be signed for its range alone."""

        def names_commit(answer: Answer) -> bool:
            return "x-repo-commit" in answer.headers

        sending = self._send(web, "HEAD", self._url(revision), {}, suffices=names_commit)
        async with await sending as answer:
            self._commit = commit = answer.headers.get("x-repo-commit", "")
            size = answer.headers.get("x-linked-size")
            if answer.status == 200:
                self._source = self._url(commit or revision)
                size = size or answer.headers.get("content-length")
            else:
                self._source = urljoin(str(answer.url), answer.headers["location"])
            tag = answer.headers.get("x-linked-etag") or answer.headers.get("etag", "")
            self._digest = _as_digest(answers.bare(tag))
            return FileStatistics(int(size or UNKNOWN_LENGTH), version=self._digest)

    async def _page(self, web: Driver, url: str | None) -> tuple[list[Any], str | None]:
        """The entries on one page of this folder, and the URL of the next."""
        tree = f"{self._endpoint}/api/{self._kind}/{self._repository}/tree/{self._revision}"
        url = url or f"{tree}/{quote(self._name, safe='')}".rstrip("/")
        async with await self._send(web, "GET", url, {}) as answer:
            following = answer.links.get("next")
            return await exchange.read_json(answer), str(following["url"]) if following else None

    def _url(self, revision: str) -> str:
        kind = "" if self._kind == "models" else f"{self._kind}/"
        return f"{self._endpoint}/{kind}{self._repository}/resolve/{revision}/{quote(self._name)}"

    async def _send(
        self, web: Driver, method: str, url: str, headers: dict[str, str], **options: Any
    ) -> Exchange:
        session = await exchange.session_of(web)
        return exchange.send(
            session, method, url, lambda at: headers | self._identify(at), **options
        )


def _as_digest(tag: str | None) -> str | None:
    """Git's SHA-1 or a large file's SHA-256, which listings and the resolver both give."""
    return tag if tag and len(tag) in (40, 64) else None
