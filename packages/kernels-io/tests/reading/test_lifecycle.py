"""Threads, files and processes around a read."""

import _thread
import itertools
import os
import shutil
import signal
import threading
import time
import traceback
from pathlib import Path

import pytest

import opdock
import opdock_io as io

RECORDS = [(b"%d" % i).ljust(4000) for i in range(3000)]


def pool_threads():
    return [thread for thread in threading.enumerate() if thread.name == "opdock-io"]


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_window": 100}, {"threads": 16}])
@pytest.mark.parametrize("is_remote", [False, True])
def test_leaving_a_loop_releases_files_and_threads(faulty, options, is_remote):
    faulty.is_remote = is_remote
    paths = [faulty.put(f"part-{i}", RECORDS) for i in range(3)]
    before = set(pool_threads())
    for _ in io.read_records(paths, **options).map(len):
        assert faulty.open_files or options.get("threads")
        break
    assert set(pool_threads()) <= before
    assert not faulty.open_files


@pytest.mark.parametrize("is_remote", [False, True])
def test_closing_stops_a_window_that_is_being_filled(faulty, is_remote):
    class Slow(opdock.Reader):
        def read(self, path, position):
            for number in range(300):
                if number == 120:
                    is_filling.set()
                    is_closed.wait(60)
                drawn.append(number)
                yield bytes(1 if number < 100 else 1 << 18), number + 1

    faulty.is_remote, drawn = is_remote, []
    is_filling, is_closed = threading.Event(), threading.Event()
    before, path = set(pool_threads()), faulty.put("a", b"x")
    for _ in io.read_records(path, reader=Slow(), shuffle=True, shuffle_window=100):
        assert is_filling.wait(60)
        break
    is_closed.set()
    for thread in set(pool_threads()) - before:
        thread.join(60)
    assert len(drawn) < 140


def test_ctrl_c_does_not_wait_for_a_stuck_read(save, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    release, finished = threading.Event(), []

    def stuck(record):
        _thread.interrupt_main()
        finished.append(release.wait(60))

    with pytest.raises(KeyboardInterrupt):
        next(iter(io.read_records(save([b"a"])).map(stuck)))
    assert not finished
    release.set()


def test_map_keeps_order_and_runs_in_parallel(save):
    both = threading.Barrier(2, timeout=30)

    def meet(number):
        if number < 2:
            both.wait()
        time.sleep(0.001 * (number % 100 == 0))
        return number

    assert list(io.read_records(save(RECORDS), threads=2).map(int).map(meet)) == list(range(3000))


@pytest.mark.parametrize("error", [KeyError, StopIteration])
def test_an_exception_in_map_arrives_in_its_turn_with_its_traceback(save, error):
    def fussy(number):
        if number == 1500:
            raise error("no")
        return number

    got = []
    with pytest.raises((KeyError, RuntimeError)) as caught:
        got.extend(io.read_records(save(RECORDS)).map(int).map(fussy))
    assert got == list(range(1500))
    assert "in fussy" in "".join(traceback.format_exception(caught.value))


def test_threads_that_share_an_iterator_get_each_record_once(save):
    iterator, got = iter(io.read_records(save(RECORDS), epochs=3)), []
    threads = [threading.Thread(target=lambda: got.extend(map(int, iterator))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(got) == sorted([*range(3000)] * 3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_parent_and_child_both_finish_after_a_fork_in_mid_read(save):
    iterator = iter(io.read_records(save(RECORDS)).map(int))
    assert list(itertools.islice(iterator, 10)) == list(range(10))
    if (child := os.fork()) == 0:
        os._exit(list(iterator) != list(range(10, 3000)))
    assert list(iterator) == list(range(10, 3000))
    assert os.waitpid(child, 0)[1] == 0


def test_the_interpreter_exits_cleanly_in_mid_read(save, run_python):
    code = "import sys, opdock_io as io; it = iter(io.read_records(sys.argv[1], epochs=None))"
    assert run_python(f"{code}; print(int(next(it)))", save(RECORDS)) == "0"


@pytest.mark.skipif(os.name == "nt", reason="its cache folder cannot be redirected")
def test_a_plain_cpu_and_an_install_with_nowhere_to_cache(save, tmp_path, run_python):
    install = tmp_path / "install"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(io.__file__).parent, install / "opdock_io", ignore=ignored)
    for folder in [path for path in install.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()  # Unlike permissions, a file in the way stops root too.
    code = (
        "import sys, opdock_io as io; assert 'install' in io.__file__;"
        "print(sum(int(r['n'].sum()) for r in io.read_examples(sys.argv[1])))"
    )
    path = save([io.encode_example({"n": list(range(count))}) for count in (1, 10, 1000)])
    nowhere = os.path.join(path, "nowhere")
    variables = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": nowhere}
    total = run_python(code, path, PYTHONPATH=str(install), NUMBA_CPU_NAME="generic", **variables)
    assert total == str(45 + 499_500)
