"""Refuses what Accelerate would lose records of, as it divides a dataset among the ranks."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from opdock.errors import FailedPreconditionError, InvalidArgumentError
from opdock_io._adapters.callers import Loading
from opdock_io._datasets.stream import WHOLE, Stream
from opdock_io.columns import Sparse

_UNPREPARED = (
    "Leave this loader out of accelerator.prepare, so that opdock divides it among the ranks, and "
    "move each batch to accelerator.device."
)


def check_can_divide(stream: Stream, loading: Loading) -> None:
    if any(shard != WHOLE for source in stream.sources() for shard in source.shards):
        raise InvalidArgumentError(
            "Accelerate divides this dataset among the ranks, and shard= has divided it already.",
            remedy="Leave shard= out.",
        )
    if not loading.is_dispatched and loading.batch_size is None:
        raise InvalidArgumentError(
            "Accelerate cannot divide a loader with batch_size=None when dispatch_batches=False.",
            remedy=f"{_UNPREPARED} Or read single records, and give the loader a batch_size.",
        )


def refuse_state(state: object) -> None:
    raise FailedPreconditionError(
        "Accelerate saves the state of a dispatched loader after it has read batches of the next "
        "step, which resuming would lose.",
        remedy=f"{_UNPREPARED} Or turn use_stateful_dataloader off, and resume with "
        "accelerator.skip_first_batches.",
    )


class DispatchCheck:
    """Accelerate joins a batch for each rank, and cuts that into equal parts. It drops any rows
    that are left over, except in the last step."""

    def __init__(self, ranks: int, loading: Loading) -> None:
        self._ranks, self._collates = ranks, loading.collates
        self._batches_in_a_step = 1 if loading.splits_batches else ranks
        self._rows: list[int] = []

    def __call__(self, batch: Any) -> None:
        if len(self._rows) == self._batches_in_a_step:
            if sum(self._rows) % self._ranks:
                raise InvalidArgumentError(
                    f"Accelerate would drop records, since batches of {self._rows} rows do not "
                    f"divide among {self._ranks} ranks.",
                    remedy=f"{_UNPREPARED} Or end the dataset with unbatch().batch(n).",
                )
            self._rows.clear()
        columns = list(_columns(batch))
        tensors = [each for each in columns if isinstance(each, torch.Tensor) and each.ndim]
        if len(tensors) < len(columns) and not self._collates:
            raise InvalidArgumentError(
                "Accelerate dispatches only batches of dense tensors, and this dataset gives "
                "scalars, strings or ragged columns.",
                remedy=_UNPREPARED,
            )
        self._rows += map(len, tensors[:1])


def _columns(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple) and not isinstance(value, Sparse):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _columns(each)
    else:
        yield value
