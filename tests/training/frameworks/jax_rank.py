"""One of two JAX processes, each with two devices."""

import json
import os
from functools import partial
from itertools import islice

import jax
import numpy as np
from jax._src.lib import _jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rank import RANK, dataset, refusal, report

from opdock_io._adapters import jax_meeting


def whole(batches):
    """Gathering is a collective, which needs every process in step."""
    return [np.asarray(gather(batch["id"])).tolist() for batch in batches]


def own(batches):
    return [
        np.unique([each.data for each in batch["id"].addressable_shards]).tolist()
        for batch in batches
    ]


def run():
    for shuffle in (True, "global"):
        data = dataset(batch_size=8, shuffle=shuffle).to_jax(rows, "pad")
        yield f"pad {shuffle}", {"length": len(data), "epochs": [whole(data), whole(data)]}

        batches = iter(data)
        whole(islice(batches, 3))
        state = json.dumps(batches.state_dict())
        again = dataset(batch_size=8, shuffle=shuffle).to_jax(rows, "pad")
        resumed = iter(again)
        resumed.load_state_dict(json.loads(state))
        yield f"resumed {shuffle}", [whole(batches) + whole(data), whole(resumed) + whole(again)]

    yield "drop", whole(dataset(batch_size=8, drop_remainder=True).to_jax(rows, "drop"))
    yield "endless", whole(islice(dataset(epochs=None).batch(8).to_jax(rows), 40))
    for name, spec in [("by process", "process"), ("by device", "device"), ("replicated", None)]:
        sharding = NamedSharding(mesh, PartitionSpec(spec))
        yield name, own(dataset(batch_size=8).to_jax(sharding, "pad"))
    wide = dataset(batch_size=8).map(lambda b: {"id": b["id"][:, None] + np.array([0, 1000])})
    yield (
        "by column",
        whole(wide.to_jax(NamedSharding(mesh, PartitionSpec(None, "process")), "pad")),
    )

    def refused(data, uneven=None):
        return refusal(lambda: list(data.to_jax(rows, uneven)))

    yield "unlevelled", refused(dataset(batch_size=8, drop_remainder=True))
    yield "short", refused(dataset(batch_size=8), "drop")
    yield "unbatched", refused(dataset(), "pad")
    yield "other shard", refused(dataset(batch_size=8, shard=(1 - RANK, 2)), "pad")
    changing = dataset(batch_size=8).map(lambda batch: np.ones((8, batch["id"][0] + 1)))
    yield "changing", refused(changing, "pad")
    yield from disagreements()


def disagreements():
    def ordered(**options):
        return dataset(batch_size=8, shuffle="global", **options).to_jax(rows, "pad")

    def twins(data):
        return data.to_jax(NamedSharding(mesh, PartitionSpec()), "pad")

    yield (
        "seeds differ, by file",
        refusal(own, dataset(batch_size=8, seed=RANK).to_jax(rows, "pad")),
    )
    yield "seeds differ", refusal(own, ordered(seed=RANK))
    yield "seeds differ, twins", refusal(own, twins(dataset(batch_size=8, seed=RANK)))
    noisy = dataset(batch_size=8).random_map(lambda batch, _: batch, seed=RANK)
    yield "seeds differ, random_map", refusal(own, twins(noisy))
    (data := ordered()).set_epoch(RANK)
    yield "passes differ", refusal(own, data)
    batches = iter(ordered())
    if RANK == 0:
        next(batches)
        batches.load_state_dict(batches.state_dict())
    yield "places differ", refusal(own, batches)

    data = ordered()
    if RANK == 0:
        next(iter(data))
    yield "one looks", refusal(whole, data)
    jax_meeting._PATIENCE_SECONDS = 0.2
    yield "one pass more", None if RANK else refusal(own, data)


if __name__ == "__main__":
    # JAX has no setting for gloo's address, and would take that of the host's name.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", 2)
    if RANK == 0:
        os.close(int(os.environ["LISTENER"]))
    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        coordinator_address=address,
        num_processes=2,
        process_id=RANK,
        local_device_ids=[0, 1],
        cluster_detection_method="deactivate",
        initialization_timeout=120,
        coordinator_bind_address=address,
    )
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("process", "device"))
    rows = NamedSharding(mesh, PartitionSpec(("process", "device")))
    gather = jax.jit(lambda array: array, out_shardings=NamedSharding(mesh, PartitionSpec()))
    report(run())
    jax.distributed.shutdown()
