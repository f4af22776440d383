import logging
import re
import subprocess
import sys
import time
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from aiohttp import web

import opdock
from opdock import errors
from opdock_io import gfile, read_file, write_file
from opdock_testing import MemoryFileSystem, isolated_runtime


def test_local_work_never_imports_fsspec(tmp_path):
    code = (
        "import sys, opdock_io as io; from opdock_io import gfile; io.write_file('f', b'');"
        "io.read_file('f'), gfile.glob('*'), gfile.exists('file:///');"
        "assert 'fsspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_dedicated_plugin_wins():
    with isolated_runtime(opdock.FileSystemSpec("s3", MemoryFileSystem)).activate():
        assert isinstance(opdock.env().file_system("s3://bucket"), MemoryFileSystem)


def test_schemes():
    assert {"", "file", "s3", "gs", "az", "https", "hf"} <= set(gfile.get_registered_schemes())
    with pytest.raises(errors.UnimplementedError, match=r"'nowhere'.*'https'"):
        gfile.makedirs("nowhere://a/b")


def test_a_missing_driver_says_what_to_install():
    code = "import sys, opdock_io; sys.modules['gcsfs'] = None; opdock_io.read_file('gs://b/x')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert re.search(r"UnimplementedError: .*install gcsfs.*\[gs\]", done.stderr)


@pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege")
def test_a_driver_with_links_does_not_follow_them(tmp_path):
    write_file(tmp_path / "kept/file", b"")
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link").symlink_to(tmp_path / "kept")
    gfile.rename(f"local://{tmp_path}/tree", f"local://{tmp_path}/moved")
    gfile.rmtree(f"local://{tmp_path}/moved")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


def test_patterns_in_memory_need_no_folder():
    write_file("memory://top-1.rec", b"")
    assert gfile.glob("memory://top-*.rec") == ["memory://top-1.rec"]


def test_ram_is_memory():
    write_file("ram://of-tensorflow/a.rec", b"one")
    assert read_file("memory://of-tensorflow/a.rec") == b"one"
    assert gfile.glob("ram://of-tensor*/*.rec") == ["ram://of-tensorflow/a.rec"]


@pytest.mark.parametrize("scheme", ["zip", "tar", "dir", "filecache"])
def test_a_driver_that_wraps_another_file_asks_for_a_plugin(scheme):
    with pytest.raises(errors.UnimplementedError, match="Install a plugin for the scheme"):
        read_file(f"{scheme}://nope.zip!/x")


def test_unless_its_configuration_names_that_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("x", b"inside")
    monkeypatch.setitem(fsspec.config.conf, "zip", {"fo": str(tmp_path / "a.zip")})
    assert read_file("zip://x") == b"inside"


def test_http_headers_come_from_fsspecs_configuration(http, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Authorization": "Bearer dummy"}})
    read_file(http.put("data", b""))
    assert http.requests[0].headers["Authorization"] == "Bearer dummy"


def whole_story(call, *args):
    """All that a traceback could show, even of what `from None` hides."""
    with pytest.raises(errors.OpError) as caught:
        call(*args)
    error, lines = caught.value, []
    while error:
        lines += [repr(error), *traceback.format_exception_only(error)]
        error = error.__cause__ or error.__context__
    return "".join(lines)


@pytest.mark.parametrize("trouble", [401, 404, 503, "hang up", "loop"])
@pytest.mark.parametrize("secret", ["hunter2", "a:b@hunter2", "a hunter2"])
def test_secrets_in_a_url_reach_no_error_or_log(http, caplog, trouble, secret):
    async def fail(request):
        if trouble == "hang up":
            request.transport.close()
        status = trouble if isinstance(trouble, int) else 302
        return web.Response(status=status, headers={"Location": request.raw_path})

    http.fault = fail
    url = f"{http.url.replace('://', f'://me:{secret}@')}/data?Signature={secret}"
    with caplog.at_level(logging.DEBUG):
        story = "".join(whole_story(call, url) for call in (read_file, gfile.listdir, gfile.remove))
    assert "/data" in story
    assert "hunter2" not in story + caplog.text
    assert http.requests[0].headers["Authorization"].startswith("Basic ")


def test_s3_errors_name_no_key_or_endpoint(s3):
    def deny(environ, app, start_response):
        start_response("403 Forbidden", [])
        message = f"{environ['HTTP_AUTHORIZATION']} at {s3.endpoint}"
        return [f"<Error><Code>AccessDenied</Code><Message>{message}</Message></Error>".encode()]

    s3.fault = deny
    story = whole_story(read_file, f"{s3.url}/data")
    assert "PermissionDeniedError" in story
    assert "dummy" not in story
    assert "localhost" not in story


@pytest.fixture
def logins():
    """The scheme `login`, whose driver blocks and holds a connection, as that of FTP does."""

    class Login(fsspec.AbstractFileSystem):
        protocol, is_broken = "login", False

        def __init__(self, **options):
            super().__init__(**options)
            made.append(self)

        def info(self, path):
            if self.is_broken:
                raise BrokenPipeError
            time.sleep(0.02)
            return {"name": path, "type": "file", "size": 1}

    made = []
    fsspec.register_implementation("login", Login, clobber=True)
    return made


def test_threads_share_a_few_logins(logins):
    with ThreadPoolExecutor(40) as pool:
        assert all(pool.map(gfile.exists, ["login://file"] * 40))
    assert 1 < len(logins) <= 8


def test_a_login_that_has_broken_is_made_again(logins):
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(gfile.exists, ["login://file"] * 8))
    for login in logins:
        login.is_broken = True
    assert gfile.exists("login://file")
