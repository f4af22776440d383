"""A dataset as a PyTorch `IterableDataset`, divided among ranks and their workers."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from zlib import crc32

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

import opdock
from opdock.errors import InvalidArgumentError
from opdock_io._adapters import agreement, lightning, torch_meeting
from opdock_io._adapters.accelerated import DispatchCheck, check_can_divide, refuse_state
from opdock_io._adapters.callers import Loading, calling_loader, is_asked_by_trainer, loading
from opdock_io._adapters.tensors import send_small_tensors_by_value, to_tensors
from opdock_io._adapters.torch_meeting import Meeting
from opdock_io._adapters.workers import NOTES, WorkerPasses
from opdock_io._datasets.levelled import LevelledIterator
from opdock_io._datasets.options import integer
from opdock_io._datasets.passes import Passes
from opdock_io._datasets.shuffled import FILES_PER_GROUP
from opdock_io._datasets.stream import WHOLE, Shard
from opdock_io._datasets.uneven import Levelling, is_level

# Ranks that one process starts inherit the same cells, so each needs lanes of its own.
_MOST_RANKS_ON_A_HOST = 16
_MOST_WORKERS = 1024
_END = object()


class TorchDataset(IterableDataset[Any]):
    """What `Dataset.to_torch` returns.

    A DataLoader never calls it in the main process, and may start new workers for each pass. So
    the pass number, the record counts and the cuts in files are kept in shared memory.
    """

    def __init__(self, levelling: Levelling, passes: Passes) -> None:
        self._levelling, self._parent_rank = levelling, WHOLE
        self._parent: tuple[Loading, Meeting | None] | None = None
        self._name = torch_meeting.name_of(levelling.of(WHOLE))
        self._check_not_a_workers_shard()
        levelling.shard(self._rank())
        self._cells, self._counts = _shared_cells(passes), _shared(levelling.counts)
        self._notes = _shared(torch.zeros(NOTES, dtype=torch.int64))
        #: For each rank, the last meeting that it came to, whether or not it reached the store.
        self._met = _shared(torch.zeros(_MOST_RANKS_ON_A_HOST, dtype=torch.int64))
        self._begun = 0  # Passes, by the worker that has this copy.
        self._marks = {}
        for source in levelling.of(WHOLE).sources():
            if source.shuffle == "global":
                source.catalog.index()  # Once, and not in every worker of every pass.
            elif source.cuts and len(source.paths) <= FILES_PER_GROUP:
                source.catalog.make_room_for_marks()
                self._marks[source.catalog] = _shared(source.catalog.all_marks.copy())
        self._use_shared_memory()

    def set_epoch(self, number: int) -> None:
        """The same as `set_epoch` on the dataset. It reaches persistent workers."""
        self._loading()  # Accelerate calls this first, and would fail with an error of its own.
        self.passes().pin(number)

    def passes(self) -> Passes:
        return Passes(self._cells.numpy())

    def __iter__(self) -> "TorchIterator":
        info, rank = get_worker_info(), self._rank()
        worker = (info.id, info.num_workers) if info else WHOLE
        integer("num_workers", worker[1], range(_MOST_WORKERS + 1))
        if info:
            send_small_tensors_by_value()
            self._begun += 1
        how, meeting = self._parent or self._surroundings()
        if how.is_dispatched and worker[0]:  # Short batches of other workers would lose records.
            return TorchIterator(LevelledIterator(self._levelling.of(WHOLE), Passes(), 0, True))
        worker = WHOLE if how.is_dispatched else worker
        stride = min(rank[1], _MOST_RANKS_ON_A_HOST)
        lanes = rank[0] % stride + stride * worker[0], stride * worker[1]
        passes = WorkerPasses(self._cells.numpy(), *lanes, self._notes.numpy(), self._begun)
        shard = WHOLE if how.is_accelerated else rank
        elements = self._levelling.iterate(passes, shard, worker, _fair_threads(worker[1]))
        iterator = TorchIterator(elements)
        if how.is_dispatched and how.batch_size is None:
            iterator.check_each = DispatchCheck(rank[1], how)
        if how.is_dispatched and not how.splits_batches:
            iterator.load_state_dict = refuse_state
        if meeting and rank[1] > 1 and not (worker[0] or how.is_dispatched):
            check = partial(self._check_agreement, meeting, how, worker[1], elements)
            iterator.countdown = agreement.Countdown(check, how.batch_size or 1)
        return iterator

    def __len__(self) -> int:
        """The elements of this rank, for the loader that asks.

        Each worker ends with a short batch, which a trainer that stops at the length must reach.
        """
        lightning.join_fit_loop(self)
        how, shard = self._loading(), self._rank()
        if how.is_accelerated or is_asked_by_trainer():
            if self._levelling.uneven in ("pad", "drop"):
                self._levelling.lengths(shard, may_read=True)  # It counts the files.
            shard = WHOLE
        workers, size = 1 if how.is_dispatched else how.workers, how.batch_size or 1
        lengths = self._levelling.lengths(shard, workers, may_read=True)
        spare = 0 if how.drops_last else size - 1
        return sum((each + spare) // size * size for each in lengths) if workers > 1 else lengths[0]

    def __bool__(self) -> bool:
        return True

    def _rank(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._parent_rank

    def _loading(self) -> Loading:
        how = loading()
        if self._rank()[1] == 1:
            return how._replace(is_accelerated=False, is_dispatched=False)
        if how.is_accelerated:
            check_can_divide(self._levelling.of(WHOLE), how)
        return how

    def _surroundings(self) -> tuple[Loading, Meeting | None]:
        """What only the loader's own process can tell, or one that it has forked."""
        lightning.check_joined(self)
        return self._loading(), torch_meeting.meeting(self._name)

    def _check_agreement(
        self, meeting: Meeting, how: Loading, workers: int, elements: LevelledIterator
    ) -> None:
        stream, uneven = self._levelling.of(rank := self._rank()), self._levelling.uneven
        is_levelled = uneven in ("pad", "drop") and not stream.is_endless()
        ordered = agreement.global_seeds(stream, rank[1])
        seeds = list(agreement.seeds(stream)) if how.is_accelerated else ordered
        if is_levelled:  # Batches are levelled by rank, and its workers have unequal shares.
            in_step = workers == 1 or stream.batched_by() is None
        else:
            in_step = bool(ordered) and uneven != "keep" and is_level(stream)
        settings = agreement.order_of(elements, seeds, in_step)
        if how.is_accelerated or is_levelled:
            settings["num_workers"] = workers
        lane, mark = rank[0] % _MOST_RANKS_ON_A_HOST, crc32(meeting.key.encode())
        if settings and self._met[lane] != mark:  # Only the first passes there are a pair.
            self._met[lane] = mark
            meeting.check(settings)

    def _check_not_a_workers_shard(self) -> None:
        if (info := get_worker_info()) and info.num_workers > 1:
            shards: set[Shard] = {x for s in self._levelling.of(WHOLE).sources() for x in s.shards}
            if any(count % info.num_workers == 0 for _, count in shards - {self._rank()}):
                raise InvalidArgumentError(
                    "This DataLoader worker has made a dataset with shard=, which to_torch would "
                    "divide among the workers again.",
                    remedy="Leave shard= out, or call to_torch before the loader starts.",
                )

    def _use_shared_memory(self) -> None:
        """Only multiprocessing's pickles stay shared, so it is also called on unpickling."""
        _shared(self._cells)
        _shared(self._notes)
        _shared(self._met)
        self._levelling.counts = _shared(self._counts).numpy()
        for catalog, marks in self._marks.items():
            catalog.all_marks = _shared(marks).numpy()

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has neither the process group nor the stack of its parent."""
        parent = calling_loader() is not None and self._surroundings()
        return vars(self) | {"_parent_rank": self._rank(), "_parent": parent or None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._use_shared_memory()


class TorchIterator:
    """One worker's pass, as tensors."""

    def __init__(self, elements: LevelledIterator) -> None:
        self._elements = elements
        self.close, self.state_dict = elements.close, elements.state_dict
        self.load_state_dict: Callable[[Any], None] = elements.load_state_dict
        self.check_each: Callable[[Any], None] | None = None
        self.countdown: agreement.Countdown | None = None

    def __iter__(self) -> "TorchIterator":
        return self

    def __next__(self) -> Any:
        element = next(self._elements, _END)
        if self.countdown:
            self.countdown.count(element is _END)
        if element is _END:
            raise StopIteration
        element = to_tensors(element)
        if self.check_each:
            self.check_each(element)
        return element


def _shared(values: Any) -> torch.Tensor:
    shared: torch.Tensor = torch.as_tensor(values).share_memory_()  # type: ignore[no-untyped-call]
    return shared


def _shared_cells(passes: Passes) -> torch.Tensor:
    """Moves the dataset's own count of passes, so that it and all its adapters keep one."""
    if not isinstance(passes.shared, torch.Tensor):
        cells = _shared(passes.widened(_MOST_RANKS_ON_A_HOST * _MOST_WORKERS))
        passes.shared, passes.cells = cells, cells.numpy()
    return passes.shared


def _fair_threads(workers: int) -> int | None:
    """A share of the CPUs, among the workers of all the ranks that torchrun has started here."""
    processes = workers * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, opdock.env().num_schedulable_cpus() // processes) if processes > 1 else None
