"""Encodings, tags, headers and proxies."""

import gzip
import itertools
import random
import warnings
import zlib

import aiohttp
import fsspec
import pytest
from aiohttp import web

import opdock
from opdock import errors
from opdock_io import gfile, read_file

DATA = random.Random(0).randbytes(1 << 20)
TOKEN = {"Authorization": "Bearer dummy", "X-Api-Key": "dummy"}


def encoded(body, encoding="gzip", **options):
    async def answer(request):
        return web.Response(body=body, headers={"Content-Encoding": encoding}, **options)

    return answer


@pytest.mark.parametrize("kept", [0, 5, len(DATA) // 2, -8, -1])
@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_cut_stream_in_a_whole_answer_is_an_error(serve, encoding, pack, kept):
    with pytest.raises(errors.DataLossError, match="cut or corrupt"):
        read_file(f"{serve(encoded(pack(DATA, 1)[:kept], encoding))}/data")


def test_every_gzip_member_is_read_and_checked(serve):
    body = gzip.compress(bytes(40 << 20), 1) + gzip.compress(DATA, 1)
    assert read_file(f"{serve(encoded(body))}/data") == bytes(40 << 20) + DATA
    with pytest.raises(errors.DataLossError):
        read_file(f"{serve(encoded(body[:-8] + bytes(8)))}/data")


def test_a_cut_index_page_is_an_error(serve):
    page = gzip.compress("".join(f'<a href="{n}">.</a>' for n in range(999)).encode())
    assert len(gfile.listdir(serve(encoded(page, content_type="text/html")))) == 999
    with pytest.raises(errors.DataLossError):
        gfile.listdir(serve(encoded(page[:-900], content_type="text/html")))


def nodes(versions):
    """Answers from each (tag, contents) in turn."""

    async def answer(request):
        (tag, data), (start, stop, _) = next(versions), request.http_range.indices(len(DATA))
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}", "ETag": tag}
        headers["Last-Modified"] = "Wed, 01 Jan 2025 00:00:00 GMT"
        return web.Response(status=206, body=data[start:stop], headers=headers)

    return answer


def test_a_tag_may_be_weakened(serve):
    versions = itertools.chain([('"a"', DATA)], itertools.repeat(('W/"a"', DATA)))
    assert read_file(f"{serve(nodes(versions))}/data") == DATA


@pytest.mark.parametrize("others", [DATA, DATA[:-1] + b"!"], ids=["the same", "a rollout"])
def test_nodes_may_have_their_own_tags_and_are_never_mixed(serve, others):
    url = serve(nodes(itertools.cycle([('"a"', DATA), ('"b"', others), ('"c"', others)])))
    assert read_file(f"{url}/data") == DATA


def test_a_change_that_only_the_tag_shows_is_caught(serve):
    versions = itertools.chain([('"a"', DATA)], itertools.repeat(('"b"', DATA[:-1] + b"!")))
    with pytest.raises(errors.AbortedError, match="replaced"):
        read_file(f"{serve(nodes(versions))}/data")


@pytest.fixture
def echo(serve):
    """A server that redirects to `?to=`, or answers with the secrets that it was sent."""

    async def answer(request):
        if "to" in request.query:
            return web.Response(status=302, headers={"Location": request.query["to"]})
        return web.Response(text=" ".join(name for name in TOKEN if name in request.headers))

    return lambda: serve(answer)


def test_headers_go_only_below_their_prefix(echo):
    mine, other = echo(), echo()
    fsspec.config.conf["opdock"]["headers"] = {f"{mine}/private": TOKEN}
    for url in (f"{mine}/private/x", f"{other}/x?to={mine}/private/x"):
        assert read_file(url) == b"Authorization X-Api-Key"
    for url in (
        f"{other}/private/x",
        f"{mine}/private-too/x",
        f"{mine}/private/../x",
        f"{mine}/private/x?to={other}/private/x",
        f"{mine}/private/x?to=/public",
    ):
        assert read_file(url) == b""


def test_headers_for_https_never_travel_in_the_clear(echo, monkeypatch):
    url = echo()
    monkeypatch.setitem(fsspec.config.conf, "https", {"headers": TOKEN})
    fsspec.config.conf["opdock"]["headers"] = {url.replace("http", "https"): TOKEN}
    assert read_file(f"{url}/x") == b""


def test_fsspecs_headers_and_a_password_stay_with_the_first_host(echo, monkeypatch):
    mine, other = echo(), echo()
    with_password = mine.replace("://", "://me:dummy@")
    assert read_file(f"{with_password}/x?to={mine}/y") == b"Authorization"
    assert read_file(f"{with_password}/x?to={other}/y") == b""
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": TOKEN})
    assert read_file(f"{mine}/x?to=/y") == b"Authorization X-Api-Key"
    assert read_file(f"{mine}/x?to={other}/y") == b""


def test_headers_without_a_prefix_are_refused(echo):
    fsspec.config.conf["opdock"]["headers"] = TOKEN
    with pytest.raises(errors.InvalidArgumentError, match="URL prefixes"):
        read_file(f"{echo()}/x")


def test_http_proxy_and_no_proxy_are_honoured(http, serve, monkeypatch):
    async def proxy(request):
        return web.Response(text=f"by proxy: {request.headers['Host']}")

    url = http.put("data", b"direct")
    monkeypatch.setenv("http_proxy", serve(proxy))
    assert read_file(url).decode() == f"by proxy: {http.url.removeprefix('http://')}"
    monkeypatch.setenv("no_proxy", "localhost")
    assert read_file(url) == b"direct"


@pytest.mark.parametrize("service", ["gs", "hub"])
def test_https_proxy_is_honoured(request, service, tunnel, monkeypatch):
    service = request.getfixturevalue(service)
    monkeypatch.setenv("https_proxy", tunnel.url)
    assert opdock.raw_ops.ReadFile(filename=service.put("data", b"abc")) == b"abc"
    assert set(tunnel.targets) == {service.endpoint.removeprefix("https://")}


@pytest.fixture(params=["headers", "auth"])
def secret(request):
    warnings.simplefilter("ignore", DeprecationWarning)  # aiohttp means to drop `auth`.
    return {"headers": TOKEN} if request.param == "headers" else {"auth": aiohttp.BasicAuth("me")}


def test_a_sessions_secrets_stay_with_the_first_host(echo, monkeypatch, secret):
    mine, other = echo(), echo()
    monkeypatch.setitem(fsspec.config.conf, "http", {"client_kwargs": secret})
    assert read_file(f"{mine}/x?to=/y").startswith(b"Authorization")
    assert read_file(f"{mine}/x?to={other}/y") == b""


def test_no_secret_for_https_travels_in_the_clear(echo, monkeypatch, secret):
    for options in (secret, {"client_kwargs": secret}):
        monkeypatch.setitem(fsspec.config.conf, "https", options)
        assert read_file(f"{echo()}/x") == b""


def test_an_answer_that_only_accepts_the_request_is_not_the_file(http):
    async def preparing(request):
        return web.Response(status=202) if len(http.requests) < 3 else None

    url, http.fault = http.put("data", b"abc"), preparing
    assert read_file(url) == b"abc"


@pytest.mark.parametrize("size", [0, 1, 1000])
def test_a_server_that_refuses_a_range_past_the_end_has_no_empty_file(http, size):
    async def strict(request):
        return web.Response(status=416) if request.http_range.stop > size else None

    url, http.fault = http.put("data", DATA[:size]), strict
    assert read_file(url) == DATA[:size]
