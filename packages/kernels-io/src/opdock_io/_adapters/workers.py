"""Gives the workers of one DataLoader one pass number, whatever else begins a pass meanwhile.

They start at their own pace, and with other numbers they would divide other orders. So the first
notes its number in shared memory, and the others take that.
"""

import multiprocessing
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from opdock.errors import FailedPreconditionError
from opdock_io._datasets.passes import Passes

NOTES = 4096
_NUMBER_BITS = 32


class WorkerPasses(Passes):
    """A worker's lane, for the `count`th pass that it begins.

    A note is a key for the loader's pass, above its number, so that one store writes both.
    """

    def __init__(
        self, cells: NDArray[np.int64], lane: int, lanes: int, notes: NDArray[np.int64], count: int
    ) -> None:
        super().__init__(cells, lane, lanes)
        self._number = super().upcoming
        if (info := get_worker_info()) is None or info.num_workers == 1:
            return
        # A loader starts its workers one after another, and gives them consecutive seeds.
        *parents, own = multiprocessing.current_process()._identity
        first = own - info.id
        key = crc32(ascii((parents, first, info.seed - info.id, count)).encode()) >> 2 | 1
        slots = (crc32(ascii(parents).encode()) + first + np.arange(info.num_workers)) % NOTES

        def noted() -> set[int]:
            found = notes[slots]
            return set((found[found >> _NUMBER_BITS == key] - (key << _NUMBER_BITS)).tolist())

        self._number = min(noted(), default=self._number % (1 << _NUMBER_BITS))
        notes[slots[info.id]] = key << _NUMBER_BITS | self._number
        if len(noted()) > 1:  # Two came in the same instant.
            raise FailedPreconditionError(
                "Another pass over this dataset began just as these workers did, so they would "
                "divide different orders.",
                remedy="Give each loader a dataset of its own, or call set_epoch(n).",
            )

    @property
    def upcoming(self) -> int:
        return self._number
