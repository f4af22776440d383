"""The `Env`: all that kernels may ask of the operating system."""

from __future__ import annotations

import contextvars
import math
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opdock._path_text import PathLike, scheme_of
from opdock._platform.filesystem import FileSystem
from opdock._platform.glob import PathSyntax
from opdock._plugins import install_hints
from opdock._plugins.hooks import EnvSpec, FileSystemSpec
from opdock._plugins.runtime import current_runtime
from opdock.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from opdock.modes import EAGER
from opdock.scheduling import Scheduler, Task

if TYPE_CHECKING:
    from concurrent.futures import Future
    from ctypes import CDLL

    from numpy.typing import DTypeLike, NDArray

T = TypeVar("T")


class Env:
    """Portable defaults, which a platform refines. It holds no state, so subclass it freely.

    All work that an Env starts runs eagerly, under the runtime of whoever started it. An
    exception in it goes to `threading.excepthook`. Pending work never delays the exit.
    """

    syntax = PathSyntax()
    scheduler = Scheduler()

    def file_system(self, path: str) -> FileSystem:
        """The file system that serves `path`."""
        known, scheme = current_runtime().file_systems, scheme_of(path) if ":" in path else ""
        files: FileSystem | None = known.get(scheme)
        return known.setdefault(scheme, self._new_file_system(scheme)) if files is None else files

    def schemes(self) -> list[str]:
        """The URI schemes that have a file system."""
        registry = current_runtime().registry(FileSystemSpec)
        names = {str(key) for key in registry.candidates} - {"*"}
        if catch_all := registry.find("*"):
            names.update(catch_all.load().schemes())
        return sorted(names)

    def _new_file_system(self, scheme: str) -> Any:
        registry = current_runtime().registry(FileSystemSpec)
        found = registry.find(scheme)
        if found is None and scheme not in ("", "file") and scheme in self.schemes():
            found = registry.find("*")
        if found is None:
            known = ", ".join(repr(name) for name in self.schemes()) or "none"
            raise UnimplementedError(
                f"No file system serves the scheme {scheme!r}.{install_hints.for_scheme(scheme)} "
                f"Known schemes: {known}.{current_runtime().failures()}"
            )
        return found.load()()

    def match_path(self, path: PathLike, pattern: PathLike) -> bool:
        """Whether all of `path` fits the glob `pattern`."""
        return self.syntax.matches(os.fsdecode(path), os.fsdecode(pattern))

    def now_nanos(self) -> int:
        """The time since the Unix epoch."""
        return time.time_ns()

    def now_micros(self) -> int:
        return self.now_nanos() // 1000

    def sleep_for_microseconds(self, micros: float) -> None:
        """Never returns early, however coarse the system's timers are."""
        deadline = time.perf_counter() + micros / 1e6
        while (left := deadline - time.perf_counter()) > 0:
            time.sleep(left)

    def start_thread(self, name: str, function: Task) -> threading.Thread:
        """Runs `function` on a new daemon thread. Join the result."""
        thread = threading.Thread(target=_as_task(function), name=name, daemon=True)
        thread.start()
        return thread

    def sched_closure(self, closure: Task) -> None:
        """Runs `closure` on a pool, soon. If it blocks, the pool grows to serve the others."""
        self.scheduler.run_soon(_as_task(closure), self.num_schedulable_cpus())

    def sched_closure_after(self, micros: float, closure: Task) -> None:
        """Like `sched_closure`, once `micros` microseconds have passed."""
        if not math.isfinite(micros):
            raise InvalidArgumentError(f"A delay must be finite, not {micros}.")
        task, cpus = _as_task(closure), self.num_schedulable_cpus()
        self.scheduler.call_after(micros / 1e6, lambda: self.scheduler.run_soon(task, cpus))

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Like `sched_closure`, with a future for the result or the exception."""
        from concurrent.futures import Future  # It imports logging, which is slow to load.

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

        future: Future[T] = Future()
        self.sched_closure(run)
        return future

    def load_library(self, path: PathLike) -> CDLL:
        """Loads a shared library. NotFoundError gives the system's reason."""
        raise UnimplementedError(f"{type(self).__name__} cannot load libraries.")

    def format_library_file_name(self, name: str, version: str = "") -> str:
        raise UnimplementedError(f"{type(self).__name__} cannot load libraries.")

    def get_symbol_from_library(self, library: CDLL, name: str) -> Any:
        """The symbol as a ctypes function. Cast it to reach a variable."""
        try:
            return library[name]
        except AttributeError as error:
            raise NotFoundError(f"{library._name} has no symbol {name!r}: {error}") from None

    def num_schedulable_cpus(self) -> int:
        """How many CPUs this process may keep busy. Size pools by it."""
        return os.cpu_count() or 1

    def adjust_filename_for_logging(self, filename: str) -> str:
        """How a source file is named in a log line."""
        return filename

    def aligned_empty(
        self, shape: int | Sequence[int], dtype: DTypeLike = "uint8", alignment: int = 64
    ) -> NDArray[Any]:
        """Like `numpy.empty`, at an address that is a multiple of `alignment`."""
        if operator.index(alignment) < 1 or alignment & (alignment - 1):
            raise InvalidArgumentError(f"An alignment must be a power of two, not {alignment}.")
        if np.dtype(dtype).hasobject:
            raise InvalidArgumentError(f"Only plain data can be aligned, not {np.dtype(dtype)}.")
        size = np.broadcast_to(np.empty((), dtype), shape).nbytes
        memory = np.empty(size + alignment, np.uint8)
        offset = -memory.ctypes.data % alignment
        aligned: NDArray[Any] = np.ndarray(shape, dtype, memory.data, offset)
        return aligned


def env() -> Env:
    """The platform's Env."""
    runtime = current_runtime()
    found: Env | None = runtime.env
    if found is None:
        platform = runtime.registry(EnvSpec).find(os.name)
        if platform is None:
            raise NotFoundError(
                f"No plugin serves the files and threads of the platform {os.name!r}."
                f"{install_hints.for_package(install_hints.PLATFORM_PACKAGE)}{runtime.failures()}"
            )
        found = runtime.env = runtime.cache.setdefault(Env, platform.load()())
    return found


def _as_task(function: Task) -> Task:
    def run() -> None:
        try:
            with EAGER.activate():
                function()
        except BaseException:
            details = (*sys.exc_info(), threading.current_thread())
            threading.excepthook(threading.ExceptHookArgs(details))

    context = contextvars.copy_context()
    return lambda: context.run(run)
