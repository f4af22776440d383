"""One of two JAX processes, each with two devices."""

import json
import os
import time
import warnings
from functools import partial
from itertools import islice
from unittest import mock

import jax
import numpy as np
from jax._src.lib import _jax
from jax.experimental.multihost_utils import sync_global_devices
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
    """Each case has seeds of its own, since an order is compared only once."""

    def ordered(seed):
        return dataset(batch_size=8, shuffle="global", seed=seed).to_jax(rows, "pad")

    def twins(data):
        return data.to_jax(NamedSharding(mesh, PartitionSpec()), "pad")

    def outcome(data, alone=False):
        """The error or the warning of a pass, which both begin at the same time."""
        sync_global_devices("before")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            error = None if alone and RANK else refusal(own, data)
        sync_global_devices("after")
        return {"error": error, "warnings": [str(each.message) for each in caught]}

    yield "seeds differ, by file", outcome(dataset(batch_size=8, seed=RANK).to_jax(rows, "pad"))
    data = ordered(1)
    if RANK == 0:
        next(iter(data))
    yield "one looks", outcome(data)
    yield "one evaluates", outcome(twins(dataset(batch_size=8, shuffle=False)), alone=True)

    jax_meeting._PATIENCE_SECONDS, jax_meeting._PATIENCE_WITH_THE_LATE = 0.1, 60
    data = ordered(2)
    for _ in range(2):
        time.sleep(0.5 * RANK)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            error = refusal(own, data)
    yield "one is late", error

    jax_meeting._PATIENCE_SECONDS = jax_meeting._PATIENCE_WITH_THE_LATE = 0.5
    outcome(data)
    yield "one pass more", outcome(data, alone=True)
    yield "after one pass more", outcome(data)
    data.set_epoch(9)
    yield "after set_epoch", outcome(data)

    yield "seeds differ", outcome(ordered(10 + RANK))
    yield "seeds differ, twins", outcome(twins(dataset(batch_size=8, seed=20 + RANK)))
    noisy = dataset(batch_size=8).random_map(lambda batch, _: batch, seed=30 + RANK)
    yield "seeds differ, random_map", outcome(twins(noisy))
    (data := ordered(40)).set_epoch(RANK)
    yield "passes differ", outcome(data)
    batches = iter(ordered(50))
    if RANK == 0:
        next(batches)
        batches.load_state_dict(batches.state_dict())
    yield "places differ", outcome(batches)

    data = ordered(60)
    moved = mock.patch("jax._src.distributed.global_state", object())
    with moved, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = len(own(data))
    yield "no store", [count, str(caught[0].message)]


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
