"""Takes encoded images as callers have them, tells their formats, and divides the work on them."""

import multiprocessing
import threading
from collections.abc import Callable
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

import opdock
from opdock.errors import DataLossError, InvalidArgumentError, OpError
from opdock.parallel import map_all
from opdock_image import _jpeg, _png
from opdock_image._header import Header

_PIXELS_IN_A_TASK = 1 << 17  # About a millisecond, and small enough to stay in the cache.


def read_header(data: bytes) -> tuple[Header, bytes]:
    """The header, and what its `decode` takes."""
    if data.startswith(b"\xff\xd8\xff"):
        return _jpeg.read(data)
    if data.startswith(_png.SIGNATURE):
        return _png.read(data)
    from opdock_image import _pillow  # Pillow is slow to import.

    if data.startswith((b"GIF87a", b"GIF89a")):
        return _pillow.read_gif(data)
    if data.startswith(b"BM"):
        return _pillow.read_bmp(data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return _pillow.read_webp(data)
    raise DataLossError(
        f"These {len(data):,} bytes are no JPEG, PNG, GIF, BMP or WebP image: "
        f"they start with {data[:16]!r}."
    )


class Batch:
    """Encoded images, flattened from an array of `shape`. One image has the shape ()."""

    def __init__(self, data: Any) -> None:
        self.shape, items = _flatten(data)
        self.headers: list[Header] = []
        self.payloads: list[bytes] = []
        for index, item in enumerate(items):
            try:
                header, payload = read_header(item if type(item) is bytes else _as_bytes(item))
            except OpError as error:
                raise self._at(index, error) from None
            self.headers.append(header)
            self.payloads.append(payload)
        ends = [0, *accumulate(len(list(run)) for _, run in groupby(self.headers))]
        #: Where each run of images with equal headers starts and stops.
        self.runs = list(pairwise(ends))

    def run(self, fill: Callable[[int, int], None], threads: int | None) -> None:
        """Calls `fill(start, stop)` on parts of the runs."""

        def do_task(runs: list[tuple[int, int]]) -> None:
            for start, stop in runs:
                self._fill_or_blame(fill, start, stop)

        if threads is not None and threads < 1:
            raise InvalidArgumentError(f"threads must be at least 1, not {threads}.")
        tasks = self._tasks()
        map_all(do_task, tasks, threads or (_spare_threads() if len(tasks) > 1 else 1))

    def name_of(self, index: int) -> str:
        return f"image {[int(i) for i in np.unravel_index(index, self.shape)]}"

    def _fill_or_blame(self, fill: Callable[[int, int], None], start: int, stop: int) -> None:
        """As a closure it would refer to itself, and keep the pixels until a garbage collection."""
        try:
            fill(start, stop)
        except OpError as error:
            if stop - start > 1:
                for index in range(start, stop):
                    self._fill_or_blame(fill, index, index + 1)
            raise self._at(start, error) from None

    def _tasks(self) -> list[list[tuple[int, int]]]:
        tasks: list[list[tuple[int, int]]] = []
        room = 0
        for start, stop in self.runs:
            pixels = self.headers[start].height * self.headers[start].width
            step = max(1, _PIXELS_IN_A_TASK // pixels)
            for first in range(start, stop, step):
                if room <= 0:
                    tasks.append([])
                    room = _PIXELS_IN_A_TASK
                tasks[-1].append((first, last := min(first + step, stop)))
                room -= pixels * (last - first)
        return tasks

    def _at(self, index: int, error: OpError) -> OpError:
        if not self.shape:
            return error
        return type(error)(f"In {self.name_of(index)}: {error.problem}", remedy=error.remedy)


def _spare_threads() -> int:
    """Another thread, or a child process, is most likely one of a pool that fills the CPUs."""
    if (
        threading.current_thread() is threading.main_thread()
        and not multiprocessing.parent_process()
    ):
        return opdock.env().num_schedulable_cpus()
    return 1


def _flatten(data: Any) -> tuple[tuple[int, ...], list[Any]]:
    if isinstance(data, list | tuple):
        data = np.array(_unwrapped(data), object)
    if not isinstance(data, np.ndarray):
        return (), [data]
    if data.dtype != object and data.size:
        raise InvalidArgumentError(
            f"Encoded images are bytes, or an object array of them, not an array of {data.dtype}.",
            remedy="NumPy's own strings lose their last zeros: build the array with dtype=object."
            if data.dtype.kind == "S"
            else "If it holds a file, pass its tobytes().",
        )
    return data.shape, data.ravel().tolist()


def _unwrapped(item: Any) -> Any:
    """NumPy would take a buffer other than `bytes` for a row of numbers."""
    if isinstance(item, list | tuple):
        return [*map(_unwrapped, item)]
    return bytes(item) if isinstance(item, bytearray | memoryview) else item


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    raise InvalidArgumentError(
        f"An encoded image is bytes, not {type(item).__name__}.",
        remedy="Pass the contents of the file.",
    )
