"""HTTP and HTTPS, read-only, on the session and the settings of fsspec's driver."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import fsspec

from opdock import FileStatistics, errors
from opdock_fsspec import drivers, exchange, settings
from opdock_fsspec.drivers import Driver
from opdock_fsspec.exchange import Answer, Exchange, HttpLocation
from opdock_fsspec.location import Received

_ESCAPES = str.maketrans({character: quote(character, "") for character in "%?#/\\"})
_SECRETS = "headers", "auth", "cookies", "params"  # Of aiohttp's options.
#: How often a range is asked for while other versions answer: at first, and once that has helped.
ASKINGS, ASKINGS_AMONG_NODES = 32, 256


class WebLocation(HttpLocation):
    can_start_anywhere = True
    _askings = ASKINGS

    def __init__(self, path: str) -> None:
        super().__init__(path.replace(" ", "%20"))
        session = drivers.with_defaults(
            self.driver_class, "client_kwargs", timeout=exchange.TIMEOUT
        )
        # A session would send them to every host.
        self.options["client_kwargs"] = _without_secrets(session["client_kwargs"])

    def check_writable(self) -> None:
        raise errors.UnimplementedError(f"Cannot change {self.path}: HTTP is read-only.")

    def stat(self) -> FileStatistics:
        return self.begin(1)[1]

    def comparable(self, found: FileStatistics) -> FileStatistics:
        return found._replace(version=None)

    def identity(self) -> object:
        self.stat()
        return self.path

    def scan(self, prefix: str = "") -> list[tuple[str, bool]]:
        """The links on a folder's index page that lead one level down."""
        folder, page = self.run(self._index)
        base = urlsplit(folder)
        found = {}
        for link, text in _Links(page).links:
            target = urlsplit(urljoin(folder, link))
            if target.netloc == base.netloc and not target.query:
                parent, _, name = target.path.removesuffix("/").rpartition("/")
                if unquote(f"{parent}/") == unquote(base.path) and name:
                    is_folder = target.path.endswith("/") or text.endswith("/")
                    found[unquote(name).translate(_ESCAPES)] = is_folder
        return list(found.items()) or self.nothing_inside()

    def begin(self, length: int) -> Received:
        try:
            return self.get(0, length)
        except errors.OutOfRangeError:  # It is empty, or the server refuses a range past the end.
            return self.begin(1) if length > 1 else ([], FileStatistics(0))

    def get(
        self, start: int, stop: int, opened: FileStatistics | None = None, **headers: str
    ) -> Received:
        """The nodes behind one name may each tag the same file in their own way.

        No header tells that from a change, so the bytes of another tag are never used. We ask
        again, on another connection, until the tag that was opened answers.
        """
        data, found = super().get(start, stop, opened, **headers)
        asked = 1
        while opened and found.length == opened.length and found.version != opened.version:
            if (asked := asked + 1) > self._askings:
                self._askings = 1
                break
            data, found = super().get(start, stop, opened, Connection="close")
            if found.version == opened.version:
                self._askings = ASKINGS_AMONG_NODES
        return data, found

    def fetch(self, driver: Driver, headers: dict[str, str], version: object = None) -> Exchange:
        return self._open(driver, self.path, headers)

    def describe(self, answer: Answer) -> tuple[int, FileStatistics]:
        offset, found = super().describe(answer)
        is_index = answer.url.path.endswith("/") and answer.content_type == "text/html"
        return offset, found._replace(is_directory=is_index)

    async def _index(self, driver: Driver) -> tuple[str, str]:
        folder, mark, query = self.path.partition("?")
        page = io.BytesIO()
        async with self._open(driver, f"{folder.rstrip('/')}/{mark}{query}", {}) as answer:
            if answer.content_type == "text/html":
                await exchange.save(answer, page, self.path)
            return str(answer.url), page.getvalue().decode(answer.charset or "utf-8", "replace")

    @asynccontextmanager
    async def _open(self, driver: Driver, url: str, own: dict[str, str]) -> AsyncIterator[Answer]:
        options = exchange.proxy_choice(driver.client_kwargs) | _without_secrets(driver.kwargs)
        given = fsspec.config.apply_config(self.driver_class, {})
        if urlsplit(url).scheme == "http":  # fsspec would give it those that are meant for https.
            given = fsspec.config.conf.get("http", {})
        general: dict[str, str] = {}
        for level in (given.get("client_kwargs") or {}, given):
            options |= {name: level[name] for name in _SECRETS if name in level}
            general.update(options.pop("headers", None) or {})
        at_first_host = exchange.only_for(url, {name.title(): general[name] for name in general})

        def headers(hop: str) -> dict[str, str]:
            chosen = at_first_host(hop) | settings.headers_for(hop)
            return chosen | {"Accept-Encoding": "identity"} | own

        session = await exchange.session_of(driver)
        async with exchange.send(session, "GET", url, headers, **options) as answer:
            yield answer


def _without_secrets(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _SECRETS}


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.links: list[tuple[str, str]] = []  # Each one's target and text.
        self._target = self._text = ""
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self._target, self._text = dict(attrs).get("href") or "", ""

    def handle_data(self, data: str) -> None:
        self._text += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self.links.append((self._target, self._text.strip()))
