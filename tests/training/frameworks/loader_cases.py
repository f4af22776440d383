"""Ranks that agree, and ranks that do not."""

from contextlib import nullcontext
from itertools import islice
from unittest import mock

import torch.distributed as dist
from rank import RANK, dataset, ids, refusal
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from opdock_io._adapters.torch_meeting import Meeting


def loader(adapter, workers=0, **options):
    return DataLoader(adapter, batch_size=None, num_workers=workers, **options)


def in_step(batches):
    dist.barrier()
    return refusal(ids, batches)


def unreachable(meeting):
    raise RuntimeError("The client socket has timed out.")


def run():
    def ordered(**options):
        return dataset(shuffle="global", batch_size=4, **options).to_torch("pad")

    def sharded(uneven, **options):
        return dataset(batch_size=4, **options).to_torch(uneven)

    yield "workers differ", in_step(loader(sharded("pad"), 2 * RANK))
    yield "workers differ, kept", in_step(loader(sharded("keep"), 2 * RANK))
    yield "seeds differ, by file", in_step(loader(sharded("pad", seed=RANK)))
    yield "seeds differ", in_step(loader(ordered(seed=RANK)))
    yield "seeds differ, forked", in_step(loader(ordered(seed=RANK), 2))
    spawned = loader(ordered(seed=RANK), RANK, multiprocessing_context="spawn" if RANK else None)
    yield "seeds differ, spawned", in_step(spawned)

    batches = loader(ordered())
    if RANK == 0:
        ids(batches)
    yield "passes differ", in_step(batches)
    batches.dataset.set_epoch(7)
    yield "passes are set", in_step(batches)

    batches = loader(ordered(), 2)
    dist.barrier()
    with mock.patch.object(Meeting, "_store", unreachable) if RANK else nullcontext():
        ids(batches)
    yield "the store was out of reach", refusal(ids, batches)

    batches = StatefulDataLoader(ordered(), None)
    if RANK == 0:
        next(iter(batches))
        batches.load_state_dict(batches.state_dict())
    yield "places differ", in_step(batches)

    def of_workers():
        return StatefulDataLoader(dataset(batch_size=1).to_torch("pad"), None, num_workers=2)

    first, resumed = of_workers(), of_workers()
    ids(islice(first, 100))  # By now the ranks' first workers have given unequal numbers.
    resumed.load_state_dict(first.state_dict())
    yield "resumed late in a pass", in_step(resumed)

    adapter = ordered()
    dist.barrier()
    if RANK == 0:
        next(iter(loader(adapter)))
    batches = loader(adapter, 2)
    yield "one rank looks", [ids(batches), ids(batches)]
