"""Makes fsspec's drivers so that they never answer from a cache, nor cross a fork."""

import asyncio
import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

import fsspec
import fsspec.asyn

from opdock.errors import OpError, UnavailableError, UnimplementedError

T = TypeVar("T")
Driver: TypeAlias = Any  # An fsspec.AbstractFileSystem, which is untyped.

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
ALIASES = {"ram": "memory"}  # TensorFlow's names.
_POLL_SECONDS = 0.1  # On Windows, Ctrl-C cannot interrupt a wait.

#: Held for good. A child that collected one would close connections that its parent still uses.
_connected: dict[int, Driver] = {}
_lenders: dict[object, tuple[threading.Semaphore, list[Driver]]] = {}
_connecting = threading.RLock()  # Or each thread would look for credentials by itself.


class _Executor(ThreadPoolExecutor):
    """Looks host names up for an event loop, at exit too, when executors take no more work."""

    def submit(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        try:
            return super().submit(function, *args, **keywords)
        except RuntimeError:
            done: Future[T] = Future()
        done.set_result(function(*args, **keywords))
        return done


def schemes() -> set[str]:
    return {*fsspec.available_protocols(), *fsspec.registry, *ALIASES}


def driver_class(scheme: str) -> Any:
    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        remedy = f"{str(error).rstrip('.')}."
    if scheme in _EXTRAS:
        remedy += f" It is the extra [{_EXTRAS[scheme]}] of opdock-filesystem-fsspec."
    raise UnimplementedError(f"The driver for the scheme {scheme!r} is not installed. {remedy}")


def refuse_wrapper(cls: Any, path: str) -> None:
    """An archive's or a cache's driver wraps another file or system, which no path can name."""
    is_wrapper = cls.__module__.startswith("fsspec.") and "target_protocol" in _parameters(cls)
    if is_wrapper and not fsspec.config.apply_config(cls, {}):
        raise UnimplementedError(
            f"no plugin serves this scheme. fsspec's {cls.__name__} must be told what it wraps.",
            path=path,
            remedy="Install a plugin for the scheme, or set that in fsspec.config.conf.",
        )


@functools.cache
def _parameters(cls: Any) -> set[str]:
    return set(inspect.signature(cls.__init__).parameters)


def connect(cls: Any, **options: Any) -> Driver:
    """Of a class that does not block, fsspec keeps one driver for each process and options."""
    with _connecting:
        driver = cls(use_listings_cache=False, **options)
        if id(driver) not in _connected:
            if all(other._loop is not driver.loop for other in _connected.values()):
                driver.loop.set_default_executor(_Executor(thread_name_prefix="opdock-lookup"))
            _connected[id(driver)] = driver
    return driver


@contextmanager
def lent(cls: Any, options: dict[str, Any], most: int) -> Iterator[Driver]:
    """A driver that blocks, for one request.

    fsspec would keep one, with its connection, for every thread that ever asked, and go on giving
    it after the connection has broken.
    """
    key = os.getpid(), cls, fsspec.utils.tokenize(fsspec.config.apply_config(cls, options))
    turns, idle = _lenders.setdefault(key, (threading.Semaphore(most), []))
    with turns:
        try:
            driver = idle.pop()
        except IndexError:
            driver = cls(skip_instance_cache=True, **options)
        driver.invalidate_cache()  # Some of these cannot work with their cache turned off.
        try:
            yield driver
        except (FileNotFoundError, FileExistsError, OpError):  # It is still connected.
            idle.append(driver)
            raise
        except Exception:  # What broke this connection, such as a time limit, broke the rest too.
            idle.clear()
            raise
        idle.append(driver)


def with_defaults(cls: Any, option: str, **defaults: Any) -> dict[str, Any]:
    """The user's value for an option that is a dict, with `defaults` for what it leaves out."""
    return {option: defaults | (fsspec.config.apply_config(cls, {}).get(option) or {})}


def run(driver: Driver, coroutine: Callable[[Driver], Coroutine[Any, Any, T]]) -> T:
    """Waits for a coroutine on fsspec's event loop. Ctrl-C ends the request too."""
    if sys.is_finalizing() or threading.current_thread() is fsspec.asyn.iothread[0]:
        # A finalizer has brought us here, and would wait for ever.
        raise UnavailableError("No request can be made while Python is cleaning up.")
    future = asyncio.run_coroutine_threadsafe(coroutine(driver), driver.loop)
    ended: SimpleQueue[object] = SimpleQueue()
    future.add_done_callback(lambda _: ended.put(None))
    try:
        while not future.done():
            with suppress(Empty):
                ended.get(timeout=_POLL_SECONDS)
        return future.result()
    finally:
        future.cancel()
        del future  # Its error refers to this frame.


def has_own_move(cls: Any) -> bool:
    return cls.mv is not fsspec.AbstractFileSystem.mv


def move(driver: Driver, source: str, target: str) -> None:
    if has_own_move(type(driver)):
        driver.mv(source, target)
    else:  # fsspec's default would take the names for patterns.
        driver.cp_file(source, target)
        driver.rm_file(source)


def _disown_connections() -> None:
    """Keeps a child's exit from closing them, and frees a lock that fsspec leaves as it was."""
    global _connecting
    _connecting = threading.RLock()
    fsspec.asyn.reset_lock()
    for driver in _connected.values():
        for reference in weakref.getweakrefs(driver):
            if isinstance(finalizer := reference.__callback__, weakref.finalize):
                finalizer.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_connections)
