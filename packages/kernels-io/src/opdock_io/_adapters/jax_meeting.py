"""Catches JAX processes that must agree on an order and do not, through the coordinator's store.

A collective could cross with those of a training step, where a thread reads ahead. Nothing counts
JAX's collectives either, so passes are paired by how many came before them, and a process waits
for its neighbour's: that alone shows a pass that one made by itself.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax._src import distributed  # JAX has no public name for the store.

from opdock.errors import FailedPreconditionError
from opdock_io._adapters.agreement import compare

_PATIENCE_SECONDS = 300  # As long as JAX waits for its processes to start.
_met: Counter[str] = Counter()


def meet(name: str, processes: Sequence[int], settings: Mapping[str, Any]) -> None:
    """Each of `processes` compares its `settings` with those of the one before."""
    store, own = distributed.global_state.client, jax.process_index()
    if store is None or len(processes) < 2:
        return
    _met[name] += 1
    key, other = f"opdock/{name}/{_met[name]}", processes[processes.index(own) - 1]
    store.key_value_set(f"{key}/{own}", json.dumps(settings))
    try:
        theirs = store.blocking_key_value_get(f"{key}/{other}", int(1000 * _PATIENCE_SECONDS))
    except jax.errors.JaxRuntimeError as error:
        raise FailedPreconditionError(
            f"Process {own} has waited {_PATIENCE_SECONDS} s for process {other} to begin the same "
            "pass. If it made one alone, they no longer share an order, and would lose records.",
            remedy="Make every pass on all processes. To read on one, make the dataset again, "
            "without to_jax.",
        ) from error
    compare(own, settings, json.loads(theirs))
