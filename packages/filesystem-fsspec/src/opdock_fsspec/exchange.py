"""One HTTP request on an aiohttp session, with its proxy and its redirects."""

import functools
import json
import os
import re
import urllib.request
import zlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import IO, Any, TypeAlias
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
import yarl

from opdock import FileStatistics, errors
from opdock_fsspec import answers, settings
from opdock_fsspec.drivers import Driver
from opdock_fsspec.failures import StatusError, TransferCutError
from opdock_fsspec.location import UNKNOWN_LENGTH, Location, Received

Answer: TypeAlias = aiohttp.ClientResponse
Exchange: TypeAlias = AbstractAsyncContextManager[Answer]

# aiohttp's default limits the whole transfer, which a long download would pass.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)
_MOST_REDIRECTS = 10
_NOT_READY = 202  # Its body is a notice or a challenge, and not the file.
_LEGAL_IN_URL = "%/:?[]@!$&'()*+,;=~"
_CODE = re.compile(r'(?:<Code>|"reason":\s*")([\w.]+)')


class HttpLocation(Location):
    """A file that is read with GET requests of our own.

    The drivers' reads trust a server to honour Range, retry on their own, and log whole URLs.
    """

    def fetch(self, driver: Driver, headers: dict[str, str], version: object = None) -> Exchange:
        """A GET of the file, and of this version if the service can be asked for one."""
        raise NotImplementedError

    def describe(self, answer: Answer) -> tuple[int, FileStatistics]:
        return answers.describe(answer.status, answer.headers)

    def get(
        self, start: int, stop: int, opened: FileStatistics | None = None, **headers: str
    ) -> Received:
        headers["Range"] = f"bytes={start}-{stop - 1}"

        async def get(driver: Driver) -> Received:
            async with self.fetch(driver, headers, opened and opened.version) as answer:
                offset, found = self.describe(answer)
                if _encoding(answer) or _encoding(answer, "x-goog-stored-content-encoding"):
                    return [], found._replace(length=UNKNOWN_LENGTH)
                if opened and found.version != opened.version:
                    return [], found
                self.serves_ranges = answer.status == 206
                if not (opened or self.serves_ranges or found.length <= stop):
                    return [], found  # It will be downloaded whole.
                end = min(stop, found.length)
                return await answers.receive(self, answer.content.read, offset, start, end), found

        return self.run(get)

    def download(self, local: str) -> None:
        async def download(driver: Driver) -> None:
            async with self.fetch(driver, {}) as answer:
                with open(local, "r+b") as file:  # After Ctrl-C it is gone, and must stay so.
                    file.truncate()
                    await save(answer, file, self.path)

        self.run(download)


@asynccontextmanager
async def send(
    session: aiohttp.ClientSession,
    method: str,
    url: str,
    headers: Callable[[str], Mapping[str, str]],
    *,
    suffices: Callable[[Answer], bool] = lambda answer: False,
    **options: Any,
) -> AsyncIterator[Answer]:
    """The answer, undecoded. `headers(url)` is asked at each redirect, so that none leaks.

    A redirect is followed unless it `suffices`. `options` are aiohttp's.
    """
    first = url
    for _ in range(_MOST_REDIRECTS + 1):
        target = _as_written(url)
        sent = {"Accept-Encoding": "identity", **headers(url)}
        if "Authorization" in sent:
            target = target.with_user(None)
        chosen = {"proxy": _proxy_for(target)} | options
        chosen |= {"headers": sent, "allow_redirects": False, "auto_decompress": False}
        async with session.request(method, target, **chosen) as answer:
            is_done = answer.status // 100 == 2 and answer.status != _NOT_READY
            if is_done or (answer.status // 100 == 3 and suffices(answer)):
                yield answer
                return
            if answer.status // 100 != 3 or "Location" not in answer.headers:
                raise StatusError(answer.status, answer.headers, await _code_in(answer))
            url = urljoin(url, answer.headers["Location"])
        if settings.origin(url) == settings.origin(first):  # It keeps its user and password.
            url = urlsplit(url)._replace(netloc=urlsplit(first).netloc).geturl()
        else:
            options = {name: options[name] for name in options.keys() - {"auth", "cookies"}}
        options.pop("params", None)
    raise errors.UnavailableError("it redirects without end.", path=first)


def only_for(url: str, headers: Mapping[str, str]) -> Callable[[str], dict[str, str]]:
    """For `send`: the headers go to the origin of `url` alone."""
    return lambda other: dict(headers) if settings.origin(other) == settings.origin(url) else {}


async def save(answer: Answer, file: IO[bytes], path: str) -> None:
    """Writes the body, inflated if need be. aiohttp would not notice that a stream is cut."""
    pieces = answer.content.iter_chunked(answers.PIECE)
    if not (encoding := _encoding(answer)):
        async for piece in pieces:
            file.write(piece)
        return
    if encoding not in ("gzip", "x-gzip", "deflate"):
        problem = f"the server sends it in the encoding {encoding!r:.20}, which was not asked for."
        raise errors.UnimplementedError(problem, path=path)
    either_header = 32 + zlib.MAX_WBITS
    inflater = zlib.decompressobj(either_header)
    with suppress(zlib.error):
        async for piece in pieces:
            while piece:
                if inflater.eof:  # Another member follows.
                    inflater = zlib.decompressobj(either_header)
                file.write(inflater.decompress(piece, 16 * answers.PIECE))
                piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        file.write(inflater.flush())
    if not inflater.eof:
        raise errors.DataLossError(f"the server's {encoding} stream is cut or corrupt.", path=path)


async def read_json(answer: Answer) -> Any:
    try:
        return json.loads(await answer.read())
    except ValueError:
        raise TransferCutError from None


async def session_of(driver: Driver) -> aiohttp.ClientSession:
    """The driver's, or a new one if its exit handler has run before our last upload."""
    if driver._session is not None and driver._session.closed:
        driver._session = None
    make = getattr(driver, "_set_session", None) or driver.set_session
    session: aiohttp.ClientSession = await make()
    return session


def proxy_choice(session_options: Mapping[str, Any]) -> dict[str, Any]:
    """Options for `send` that leave the proxy to a user who has set it on the session."""
    is_chosen = session_options.keys() & {"proxy", "trust_env"}
    return {"proxy": session_options.get("proxy")} if is_chosen else {}


def _proxy_for(url: yarl.URL) -> str | None:
    """aiohttp's trust_env would also add logins from .netrc, and refuse them beside a token."""
    names = f"{url.scheme}_proxy", "no_proxy"
    variables = tuple(os.environ.get(spelt) for name in names for spelt in (name, name.upper()))
    return _proxy(url.scheme, f"{url.host}:{url.port}", variables)


@functools.lru_cache(maxsize=256)
def _proxy(scheme: str, host: str, variables: object) -> str | None:
    """urllib goes through the whole environment, which costs more than the request."""
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _encoding(answer: Answer, header: str = "Content-Encoding") -> str:
    encoding = answer.headers.get(header, "").strip().lower()
    return "" if encoding == "identity" else encoding


async def _code_in(answer: Answer) -> str:
    """The name that S3 or Google gives a failure, behind a signed URL too."""
    body = b""
    with suppress(aiohttp.ClientError, OSError):
        while len(body) < 4096 and (piece := await answer.content.read(4096)):
            body += piece
    text = body.decode(errors="replace")
    if answer.status == 400 and "requester pays" in text.lower():  # Google's JSON has no code.
        return "UserProjectMissing"
    return found[1] if (found := _CODE.search(text)) else ""


def _as_written(url: str) -> yarl.URL:
    """Escapes only what must be. yarl would also undo some escapes, and so break a signature."""
    try:
        parts = urlsplit(url)
        origin = yarl.URL(f"{parts.scheme}://{parts.netloc}")
    except ValueError:
        raise aiohttp.InvalidURL("") from None
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    return yarl.URL(f"{origin}{quote(target, _LEGAL_IN_URL)}", encoded=True)
