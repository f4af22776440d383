"""Accelerate, and the Hugging Face Trainer on it."""

import copy
import itertools

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from rank import COUNTS, RANK, dataset, ids, refusal
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments


def prepared(data, size, dispatch, workers=0, split=False, uneven="pad", states=False, **options):
    config = DataLoaderConfiguration(
        dispatch_batches=dispatch, split_batches=split, use_stateful_dataloader=states
    )
    loader = DataLoader(data.to_torch(uneven), size, num_workers=workers, **options)
    return Accelerator(cpu=True, dataloader_config=config).prepare(loader)


def epochs(loader):
    return {"length": len(loader), "epochs": [ids(loader), ids(loader)]}


def run():
    for dispatch, workers in itertools.product([True, False], [0, 2]):
        yield f"records {dispatch} {workers}", epochs(prepared(dataset(), 7, dispatch, workers))
    yield "global", epochs(prepared(dataset(shuffle="global"), 7, False))
    yield "batches", epochs(prepared(dataset(batch_size=7), None, None, 2))
    yield "split, dispatched", epochs(prepared(dataset(), 8, True, split=True))
    yield "split", epochs(prepared(dataset(), 8, False, 2, split=True))
    spawns = {"multiprocessing_context": "spawn", "persistent_workers": True} if RANK == 0 else {}
    yield "spawned", epochs(prepared(dataset(), 7, True, int(RANK == 0), **spawns))
    yield "unprepared", epochs(DataLoader(dataset(batch_size=7).to_torch("pad"), None))

    for dispatch in (True, False):
        yield f"shard {dispatch}", refusal(ids, prepared(dataset(shard=(RANK, 2)), 7, dispatch))
    yield "batches, undispatched", refusal(ids, prepared(dataset(batch_size=7), None, False))
    dist.barrier()
    yield "seeds, undispatched", refusal(ids, prepared(dataset(seed=RANK), 7, False))

    def resumed(dispatch, split):
        first, second = (prepared(dataset(), 8, dispatch, split=split, states=True) for _ in "12")
        steps = [(ids([batch]), copy.deepcopy(first.state_dict())) for batch in first]
        second.load_state_dict(steps[2][1])
        return ids(second)[:-1] == [batch for (batch,), _ in steps[3:-1]]  # The last is padded.

    yield "states", [resumed(False, False), resumed(True, True)]
    yield "states, dispatched", refusal(resumed, True, False)

    def dispatched(data):
        """Only rank 0 reads, and so only it is told. If that is after a step, it can let the
        other go."""
        loader = prepared(data, None, True, uneven="keep")
        if message := refusal(ids, loader):
            for _ in range(2):
                dist.broadcast_object_list([None, True])
        return message

    yield "uneven batches", dispatched(dataset(batch_size=7).filter(lambda b: b["id"] % 3 > 0))
    in_order = dataset(batch_size=7, shuffle=False)
    yield "strings", dispatched(in_order.map(lambda b: {"id": b"a"} if b["id"][0] > 50 else b))


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, id):
        self.seen.append(id.tolist())
        return {"loss": super().forward(id.float()[:, None]).mean()}


def train(data, dispatch, workers, resume=None):
    arguments = TrainingArguments(
        f"trainer-{dispatch}",
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
        disable_tqdm=True,
        num_train_epochs=2,
        per_device_train_batch_size=7,
        dataloader_num_workers=workers,
        save_steps=20,
        accelerator_config={"dispatch_batches": dispatch},
    )
    Trainer(model := Model(), arguments, train_dataset=data).train(resume)
    return model.seen


def run_trainer():
    for dispatch, workers in [(True, 0), (False, 2)]:
        whole = train(dataset().to_torch("pad"), dispatch, workers)
        data = dataset(record_counts=COUNTS).to_torch("keep")
        rest = train(data, dispatch, workers, f"trainer-{dispatch}/checkpoint-20")
        yield f"trainer {dispatch}", {"whole": whole, "rest": rest}
