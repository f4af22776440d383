"""Some records of a file, for tools that look at many without an object for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock_io._native.records import FILE, LENGTH, NEXT, NUMBER, Records


class Block:
    """Consecutive records of one file: some MiB at most, or one record if that is larger."""

    def __init__(self, records: Records, is_compressed: bool) -> None:
        self._records = records
        self.is_compressed = is_compressed
        #: The file's place among those scanned, and the number of the first record in that file.
        self.file, self.first = records.rows[0, [FILE, NUMBER]].tolist()
        self.path = records.paths[self.file]
        #: The offset that follows the last record, in the inflated data if the file is compressed.
        self.end = int(records.rows[-1, NEXT])

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, rows: slice) -> "Block":
        """Some of the records, and at least one."""
        return Block(self._records[rows], self.is_compressed)

    def lengths(self) -> NDArray[np.int64]:
        return np.array(self._records.rows[:, LENGTH])

    def payloads(self) -> NDArray[Any]:
        return self._records.to_bytes()
