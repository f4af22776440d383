"""Real servers on loopback. Each records its requests, and can be told to misbehave."""

import asyncio
import json
import logging
import os
import runpy
import select
import socket
import socketserver
import ssl
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import fsspec
import pytest
import trustme
from aiohttp import web

import opdock
from opdock_fsspec import retries

services = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("services.py"))))


@pytest.fixture(scope="session", autouse=True)
def _nothing_leaves_this_machine():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "HF_", "GOOGLE_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("NO_GCE_CHECK", "true")
        yield


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    configure(monkeypatch, "opdock", retry_seconds=0.2)


@pytest.fixture
def files(root):
    return opdock.env().file_system(root)


@pytest.fixture(scope="session")
def s3_server():
    """moto's server. `fault(environ, app, start_response)` may answer in its place."""
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    state = SimpleNamespace(fault=None)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)

    def serve(environ, start_response):
        answer = state.fault and state.fault(environ, app, start_response)
        return app(environ, start_response) if answer is None else answer

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    state.endpoint = f"http://localhost:{server.server_port}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": state.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(name, value)
        app = create_backend_app("s3")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        import boto3

        state.client = boto3.client("s3")
        yield state
    server.shutdown()


@pytest.fixture
def s3(s3_server):
    """A new bucket: `s3.url` for opdock, and `s3.put` and `s3.keys` behind its back."""
    client, bucket = s3_server.client, uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)

    def put(name, data):
        client.put_object(Bucket=bucket, Key=name, Body=data)
        return f"s3://{bucket}/{name}"

    s3_server.bucket, s3_server.url, s3_server.put = bucket, f"s3://{bucket}", put
    s3_server.keys = lambda: [
        item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", [])
    ]
    yield s3_server
    s3_server.fault = None


@pytest.fixture
def http(tmp_path):
    """aiohttp's static server over `tmp_path`. `await fault(request)` may answer in its place."""
    state = SimpleNamespace(fault=None, requests=[])

    @web.middleware
    async def observe(request, handler):
        state.requests.append(request)
        if (tmp_path / request.path[1:]).is_dir() and not request.path.endswith("/"):
            raise web.HTTPMovedPermanently(f"{request.raw_path}/")
        answer = state.fault and await state.fault(request)
        return await handler(request) if answer is None else answer

    def put(name, data):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return f"{state.url}/{name}"

    app = web.Application(middlewares=[observe])
    app.router.add_static("/", tmp_path, show_index=True)
    with serving(app) as port:
        state.url, state.put = f"http://localhost:{port}", put
        yield state


@pytest.fixture(params=["s3", "http", "gs"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["s3", "gs"])
def bucket(request):
    return request.getfixturevalue(request.param)


@contextmanager
def serving(app, tls=None):
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield runner.addresses[0][1]

    async def stop():
        for connection in runner.server.connections:
            if connection.transport:  # To close TLS in good order would outlast the loop.
                connection.transport.abort()
        await runner.cleanup()

    asyncio.run_coroutine_threadsafe(stop(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def certified_by(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    return context


@pytest.fixture
def serve():
    """`serve(handler)` gives the URL of a new server. With `tls`, nobody trusts its certificate."""

    def serve(handler, tls=False):
        app = web.Application()
        app.router.add_route("*", "/{all:.*}", handler)
        port = servers.enter_context(serving(app, certified_by(trustme.CA()) if tls else None))
        return f"{'https' if tls else 'http'}://localhost:{port}"

    with ExitStack() as servers:
        yield serve


@pytest.fixture(scope="session")
def tls():
    """A server's context, which this process and its children trust."""
    authority = trustme.CA()
    authority.configure_trust(aiohttp.connector._SSL_CONTEXT_VERIFIED)
    with authority.cert_pem.tempfile() as path, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", path)
        yield certified_by(authority)


@contextmanager
def running(service, tls):
    app = web.Application(client_max_size=1 << 30)
    app.router.add_route("*", "/{all:.*}", service.handle)
    with serving(app, tls) as port:
        service.endpoint = f"https://localhost:{port}"
        yield service


def configure(monkeypatch, scheme, **options):
    """For this process and its children."""
    monkeypatch.setitem(fsspec.config.conf, scheme, options)
    monkeypatch.setenv(f"FSSPEC_{scheme.upper()}", json.dumps(options))


@pytest.fixture
def gs(tls, monkeypatch):
    with running(services.CloudStorage(), tls) as service:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", service.endpoint)
        configure(monkeypatch, "gs", token="anon", project="dummy")
        yield service


@pytest.fixture
def hub(tls, monkeypatch):
    with running(services.Hub(), tls) as service, running(service.store, tls):
        monkeypatch.setenv("HF_ENDPOINT", service.endpoint)
        configure(monkeypatch, "hf", endpoint=service.endpoint, token="dummy-token")
        yield service


@pytest.fixture
def tunnel():
    """A proxy that serves CONNECT, to this machine only, and records its `targets`."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            proxy.targets.append(target := self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            port = int(target.rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads, proxy.targets = True, []
        proxy.url = f"http://localhost:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
