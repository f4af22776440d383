import asyncio
import gzip
import random
import subprocess
import sys
import threading
import time

import fsspec
import pytest
from aiohttp import web

import opdock
from opdock import errors
from opdock.parallel import OrderedMap
from opdock_fsspec import read_ahead
from opdock_io import gfile, read_file

MIB = 1 << 20
DATA = random.Random(0).randbytes(9 * MIB + 7)


def open_read(url):
    return opdock.env().file_system(url).open_read(url)


def ranges(http):
    return [(r.http_range.start, r.http_range.stop) for r in http.requests]


def test_a_small_file_costs_one_request(http):
    assert read_file(http.put("small", DATA[:200_000])) == DATA[:200_000]
    assert len(http.requests) == 1


def test_reading_straight_on_fetches_each_byte_once_and_in_parallel(http):
    waiting, most = set(), []

    async def slow(request):
        waiting.add(id(request))
        most.append(len(waiting))
        await asyncio.sleep(0.1)
        waiting.remove(id(request))

    http.fault = slow
    with gfile.GFile(http.put("big", DATA * 3), "rb") as file:
        assert b"".join(iter(lambda: file.read(1000), b"")) == DATA * 3
    assert sum(stop - start for start, stop in ranges(http)) == len(DATA) * 3
    assert len(http.requests) < 16
    assert max(most) >= 3


def test_looking_up_records_fetches_nothing_more(http):
    with open_read(http.put("big", DATA)) as file:
        for offset in (5 * MIB, 2 * MIB):
            assert file.read(offset, 12) + file.read(offset + 12, 900) == DATA[offset:][:912]
    assert sum(stop - start for start, stop in ranges(http)[1:]) == 2 * 912


def test_a_prefetched_range_is_fetched_once(http):
    with open_read(http.put("big", DATA)) as file:
        file.prefetch(MIB, 1000)
        assert file.read(MIB + 500, 9) + file.read(MIB, 9) == DATA[MIB + 500 :][:9] + DATA[MIB:][:9]
    assert ranges(http)[1:] == [(MIB, MIB + 1000)]


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_reads_gives_the_right_bytes_in_bounded_memory(seed, monkeypatch):
    for name, value in {"MIN_WINDOW": 4096, "MAX_WINDOW": 32768, "MAX_BLOCK": 4096}.items():
        monkeypatch.setattr(read_ahead, name, value)
    monkeypatch.setattr(read_ahead, "MAX_BLOCK_AHEAD", 2048)
    data, wrong = DATA[:500_000], []

    def fetch(start, stop):
        return [data[at : min(stop, at + 700)] for at in range(start, stop, 700)]

    file = read_ahead.ReadAheadFile(fetch, len(data))
    file.begin_with([data[:256]])

    def wander(rng):
        offset = 0
        for _ in range(100):
            offset = rng.randrange(len(data)) if rng.random() < 0.2 else offset
            length = int(2 ** rng.uniform(0, 17))
            if rng.random() < 0.2:
                file.prefetch(rng.randrange(len(data)), length)
            if file.read(offset, length) != data[offset : offset + length]:
                wrong.append(offset)
            if file._held() > 2 * 32768:
                wrong.append("memory")
            offset += length

    threads = [threading.Thread(target=wander, args=(random.Random(i),)) for i in range(seed)]
    for thread in threads:
        thread.start()
    wander(random.Random(-seed))
    for thread in threads:
        thread.join()
    assert not wrong


@pytest.mark.parametrize(("threads", "disorder"), [(1, 0), (1, 3), (1, 40), (4, 3), (16, 16)])
def test_reads_that_overtake_each_other_fetch_each_byte_once(threads, disorder):
    size, fetched, rng = 200 * MIB + 77, [], random.Random(disorder)

    def fetch(start, stop):
        fetched.append((start, stop))
        return [bytes(stop - start)]

    offsets = sorted(range(0, size, 2 * MIB), key=lambda at: at + rng.random() * disorder * 2 * MIB)
    file = read_ahead.ReadAheadFile(fetch, size)
    file.begin_with([bytes(read_ahead.HEAD)])
    with (
        file,
        OrderedMap(lambda at: len(file.read(at, 2 * MIB)), offsets, threads, 2 * threads) as reads,
    ):
        assert sum(reads) == size
        assert file._held() == 0
    starts, stops = zip(*sorted(fetched), strict=True)
    assert (*starts, size) == (read_ahead.HEAD, *stops)
    assert len(fetched) < len(offsets) * 0.8  # Most bytes came ahead, in larger requests.


def test_ctrl_c_does_not_wait_for_the_other_ranges():
    def fetch(start, stop):
        if threading.current_thread() is threading.main_thread():
            begun.wait()
            raise KeyboardInterrupt
        begun.set()
        outlasted.append(over.wait(5))
        return [bytes(stop - start)]

    begun, over, outlasted = threading.Event(), threading.Event(), []
    with pytest.raises(KeyboardInterrupt):
        read_ahead.ReadAheadFile(fetch, 24 * MIB).read(0, 24 * MIB)
    assert not outlasted
    over.set()


def test_a_seek_frees_the_window_for_the_new_place():
    fetched = []
    file = read_ahead.ReadAheadFile(lambda a, b: fetched.append(a) or [bytes(b - a)], 1 << 40)
    with file:
        for start in (0, 1 << 30):
            for offset in range(start, start + 8 * MIB, 4096):
                file.read(offset, 4096)
    assert len(fetched) < 60


def test_many_open_files_share_one_budget():
    files = [
        read_ahead.ReadAheadFile(lambda start, stop: [bytes(stop - start)], 1 << 40)
        for _ in range(16)
    ]
    for file in files:
        file.read(0, MIB)
    files[5].read(MIB, MIB)
    assert files[5]._held() > 24 * MIB  # Those that only wait take nothing from it.
    for file in files:
        for offset in range(MIB, 9 * MIB, MIB):
            file.read(offset, MIB)
    assert sum(file._held() for file in files) <= 16 * read_ahead.MIN_WINDOW + read_ahead.BUDGET


def test_a_broken_transfer_resumes_where_it_stopped(http):
    async def cut(request):
        start, stop = request.http_range.start, request.http_range.stop
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{MIB}"}
        answer = web.StreamResponse(status=206, headers=headers)
        answer.content_length = stop - start
        await answer.prepare(request)
        await answer.write(DATA[start : min(stop, start + 100_000)])
        await asyncio.sleep(0.02)
        request.transport.close()
        return answer

    http.fault = cut
    assert read_file(f"{http.url}/cut") == DATA[:MIB]
    assert {start for start, _ in ranges(http)} >= set(range(0, MIB, 100_000))


def test_a_broken_s3_transfer_resumes(s3):
    url, cuts = s3.put("big", DATA[:MIB]), []

    def cut(environ, app, start_response):
        cuts.append(environ["HTTP_RANGE"])
        return [b"".join(app(environ, start_response))[:300_000]]

    s3.fault = cut
    assert read_file(url) == DATA[:MIB]
    assert len(cuts) >= 4


def test_a_requester_who_pays_says_so(s3, monkeypatch):
    url, payers = s3.put("data", b"abc"), []
    monkeypatch.setitem(fsspec.config.conf, "s3", {"requester_pays": True})
    s3.fault = lambda environ, *_: payers.append(environ.get("HTTP_X_AMZ_REQUEST_PAYER"))
    assert (read_file(url), payers) == (b"abc", ["requester"])


def test_a_read_that_failed_can_be_tried_again(http):
    async def forbid(request):
        return web.Response(status=403)

    with open_read(http.put("big", DATA)) as file:
        http.fault = forbid
        with pytest.raises(errors.PermissionDeniedError):
            file.read(MIB, 10)
        assert len(http.requests) == 2
        http.fault = None
        assert file.read(MIB, 10) == DATA[MIB:][:10]


@pytest.mark.parametrize("new", [DATA[::-1], DATA[:10]], ids=["same size", "shorter"])
def test_a_file_replaced_during_a_read_is_an_error(server, new):
    with open_read(server.put("big", DATA)) as file:
        server.put("big", new)
        with pytest.raises(errors.AbortedError, match="replaced"):
            file.read(0, len(DATA))


def test_other_drivers_notice_a_replacement_too():
    opdock.raw_ops.WriteFile(filename="memory://replaced", contents=b"old")
    with open_read("memory://replaced") as file:
        opdock.raw_ops.WriteFile(filename="memory://replaced", contents=b"new")
        with pytest.raises(errors.AbortedError, match="replaced"):
            file.read(0, 3)


@pytest.mark.parametrize("manner", ["whole", "chunked", "gzip", "sometimes", "wider", "narrower"])
def test_a_server_with_its_own_idea_of_ranges_gives_the_right_bytes(http, manner):
    data = DATA[:MIB]

    async def answer(request):
        start, stop = request.http_range.start or 0, request.http_range.stop
        if manner == "gzip":
            return web.Response(body=gzip.compress(data, 1), headers={"Content-Encoding": "gzip"})
        if manner in ("whole", "chunked") or (manner == "sometimes" and start):
            response = web.Response(body=data)
            if manner == "chunked":
                response.enable_chunked_encoding()
            return response
        start, stop = (start // 2, MIB) if manner == "wider" else (start, min(stop, start + 90_000))
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{MIB}"}
        return web.Response(status=206, body=data[start:stop], headers=headers)

    http.fault = answer
    with open_read(f"{http.url}/data") as file:
        assert file.read(700_001, 5000) == data[700_001:705_001]
        assert file.read(0, 2 * MIB) == data
    assert gfile.stat(f"{http.url}/data").length == MIB


def test_a_signed_url_is_sent_as_written_through_a_redirect_too(http):
    target = "/data?sig=a%2Fb%3B%7E+c&x=*"
    http.put("data", b"abc")

    async def redirect(request):
        return (
            web.Response(status=302, headers={"Location": target}) if request.path == "/r" else None
        )

    http.fault = redirect
    assert read_file(http.url + target) == read_file(f"{http.url}/r") == b"abc"
    assert [request.raw_path for request in http.requests] == [target, "/r", target]


FORK = """
import faulthandler, multiprocessing, os, signal, sys, opdock, opdock_io
faulthandler.register(signal.SIGALRM, chain=True)
url = sys.argv[1]
whole = opdock_io.read_file(url)
file = opdock.env().file_system(url).open_read(url)
file.read(0, 1 << 18)

def check(_):
    signal.alarm(28)  # Sooner than a stalled connection would time out and recover.
    is_right = file.read(0, len(whole)) == opdock_io.read_file(url) == whole
    signal.alarm(0)
    return is_right

with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(check, range(2)) == [True, True]
if os.fork() == 0:
    sys.exit(not check(0))
assert os.wait()[1] == 0
assert check(0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_parent_and_forked_workers_all_read(server):
    command = [sys.executable, "-W", "ignore:This process", "-c", FORK, server.put("big", DATA)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stderr) == (0, "")


def open_ahead(url, expected=None):
    files = opdock.env().file_system(url)
    return files.open_ahead(url, MIB, expected or files.stat(url))


def test_a_file_that_is_expected_takes_one_round_trip(http):
    async def together(request):
        while len(http.requests) < 3:
            await asyncio.sleep(0.001)

    url = http.put("shard", DATA[: 5 * MIB])
    expected, http.fault = opdock.env().file_system(url).stat(url), together
    with open_ahead(url, expected) as file:
        assert file.read(0, MIB) + file.read(MIB, 9 * MIB) == DATA[: 5 * MIB]
    assert sorted(ranges(http)[1:]) == [(0, MIB), (MIB, 5 * MIB)]


@pytest.mark.parametrize("new", [DATA[::-1], DATA[:10]], ids=["same size", "shorter"])
def test_a_file_that_is_not_as_expected_is_read_as_it_is_now(server, new):
    server.keeps_versions, url = True, server.put("big", DATA)
    expected = opdock.env().file_system(url).stat(url)
    with open_ahead(server.put("big", new), expected) as file:
        assert (file.read(0, len(DATA)), file.statistics.length) == (new, len(new))


def test_closing_ends_the_retries(http):
    async def outage(request):
        return web.Response(status=503)

    fsspec.config.conf["opdock"]["retry_seconds"] = 60
    before = set(threading.enumerate())
    with open_read(http.put("big", DATA)) as file:
        http.fault = outage
        file.prefetch(MIB, 10)
        while len(http.requests) < 3:
            time.sleep(0.001)
    for thread in set(threading.enumerate()) - before:
        if thread.name == "opdock-io":
            thread.join(10)
            assert not thread.is_alive()


def test_a_read_that_a_close_overtakes_gives_no_gap(monkeypatch):
    file = read_ahead.ReadAheadFile(lambda start, stop: [DATA[start:stop]], len(DATA))
    file.prefetch(0, 100)
    missing = file._missing
    monkeypatch.setattr(file, "_missing", lambda *how: [list(missing(*how)), file.close()][0])
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        file.read(0, 100)
