"""The numbering of a dataset's passes, which decides how each is shuffled."""

import contextlib
import mmap
import os
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from opdock_io._datasets.options import integer

_NUMBERS, _SKIPPED, _UNFINISHED = range(3)
_IS_PINNED, _IS_UNCUT = (_NUMBERS, 0), (_UNFINISHED, 0)
_alive: weakref.WeakSet["Passes"] = weakref.WeakSet()


class Passes:
    """The number of a dataset's next pass. It counts up by itself until it is pinned.

    `cells` has three rows: that number, the count of skipped elements, and whether a pass was left
    unfinished. Processes that share the cells each write in a `lane` of columns, so all agree
    without a lock, however many there are. The first column is for what they have in common.

    A child process that has only a copy reports each pass when it is over. So children that run
    together have the same order, and the next one has the next.
    """

    def __init__(
        self, cells: NDArray[np.int64] | None = None, lane: int = 0, lanes: int = 1
    ) -> None:
        self.cells = np.zeros((3, 2), np.int64) if cells is None else cells
        self._lane = slice(1 + lane, None, lanes)
        self.shared: object = None  #: What owns `cells`, once they are in shared memory.
        self._reports: list[NDArray[np.int64]] = []  # Children write to these.
        self._report_to: NDArray[np.int64] | None = None
        self._arena: Any = None
        _alive.add(self)

    @classmethod
    def starting_at(cls, number: int) -> Self:
        passes = cls()
        passes.began(number - 1)
        return passes

    @property
    def upcoming(self) -> int:
        self._hear()
        return int(self.cells[_NUMBERS, self._lane].max())

    @property
    def is_pinned(self) -> bool:
        return bool(self.cells[_IS_PINNED])

    @property
    def is_uncut(self) -> bool:
        """Passes that follow a state of version 1 shuffle whole files, as it did."""
        return bool(self.cells[_IS_UNCUT])

    @property
    def is_unfinished(self) -> bool:
        return bool(self.cells[_UNFINISHED, self._lane].any())

    @property
    def skipped(self) -> int:
        return int(self.cells[_SKIPPED].sum())

    def began(self, number: int) -> None:
        """The pass after `number` is the next."""
        if not self.is_pinned:
            self.cells[_NUMBERS, self._lane] = number + 1

    def resumed(self, number: int, is_uncut: bool) -> None:
        self.began(number)
        self.cells[_IS_UNCUT] = is_uncut

    def set_unfinished(self, is_unfinished: bool) -> None:
        self.cells[_UNFINISHED, self._lane] = is_unfinished

    def report(self) -> None:
        if self._report_to is not None:
            self._report_to[0] = self.upcoming

    def pin(self, number: int) -> None:
        self.cells[_NUMBERS, 1:] = integer("The epoch", number, range(1 << 32))
        self.cells[_IS_PINNED] = True

    def unpin(self, number: int) -> None:
        """Passes count up by themselves again, from `number`."""
        self.pin(number)
        self.cells[_IS_PINNED] = self.cells[_UNFINISHED, 1:] = False

    def count_skipped(self) -> None:
        self.cells[_SKIPPED, self._lane.start] += 1  # The GIL is not given up within this.

    def widened(self, lanes: int) -> NDArray[np.int64]:
        """Cells that say the same, with room for `lanes`."""
        cells = np.zeros((3, 1 + lanes), np.int64)
        cells[_NUMBERS], cells[_UNFINISHED] = self.upcoming, self.is_unfinished
        cells[:, 0] = self.is_pinned, self.skipped, self.is_uncut
        return cells

    def _hear(self) -> None:
        for report in self._reports:
            if (number := int(report[0])) > self.cells[_NUMBERS, self._lane].max():
                self.began(number - 1)
            report[0] = 0

    def __reduce__(self) -> tuple[object, ...]:
        return Passes, (self.widened(1),)


def _send(passes: Passes) -> Any:
    """How `multiprocessing` pickles it. Windows can hand memory over only as a process starts."""
    from multiprocessing import context, heap

    if os.name == "nt" and context.get_spawning_popen() is None:
        return passes.__reduce__()
    if passes._arena is None:
        passes._arena = heap.Arena(mmap.PAGESIZE)
        passes._reports.append(np.frombuffer(passes._arena.buffer, np.int64, 1))
    return _receive, (passes.widened(1), bytes(ForkingPickler.dumps(passes._arena)))


def _receive(cells: NDArray[np.int64], arena: bytes) -> Passes:
    passes = Passes(cells)
    with contextlib.suppress(OSError, EOFError):  # The sender has ended.
        passes._report_to = np.frombuffer(ForkingPickler.loads(arena).buffer, np.int64, 1)
    return passes


def _before_fork() -> None:
    for passes in list(_alive):
        passes._hear()
    if unheard := [passes for passes in _alive if not passes._reports]:
        page = np.frombuffer(mmap.mmap(-1, 8 * len(unheard)), np.int64)
        for passes, report in zip(unheard, page.reshape(-1, 1), strict=True):
            passes._reports.append(report)


def _in_forked_child() -> None:
    for passes in _alive:
        passes._report_to = (
            passes._reports[0] if passes._reports and passes.shared is None else None
        )
        passes._reports, passes._arena = [], None


ForkingPickler.register(Passes, _send)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
