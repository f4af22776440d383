"""Catches JAX processes that must agree on an order and do not, through the coordinator's store.

A collective could cross with those of a training step, and nothing counts JAX's collectives to pair
passes by. So each process notes the orders that it begins, and looks for each in its neighbour's.
"""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from opdock_io._adapters.agreement import compare

_PATIENCE_SECONDS = 15
_PATIENCE_WITH_THE_LATE = 300  # As long as JAX waits for its processes to start.
_was_shared: dict[tuple[str, str], bool] = {}  # Each name and order that this process has begun.


def meet(name: str, processes: Sequence[int], order: Mapping[str, Any]) -> None:
    """It is no error to be alone, unless the neighbour has begun another order of these files."""
    own, ours = jax.process_index(), json.dumps(order)
    if len(processes) < 2 or (name, ours) in _was_shared:
        return
    is_plain = not any(order.values())  # Unshuffled and from the start, so it needs no partner.
    _was_shared[name, ours], other = is_plain, processes[processes.index(own) - 1]
    try:
        from jax._src import distributed  # JAX has no public name for the store.

        store: Any = distributed.global_state.client
        get = store.blocking_key_value_get
        for key in (ours, "latest"):
            store.key_value_set(f"opdock/{name}/{own}/{key}", ours, allow_overwrite=True)
    except (ImportError, AttributeError, TypeError) as error:
        warnings.warn(f"opdock cannot compare this JAX's processes: {error!r}.", stacklevel=1)
        return

    def noted(key: str, seconds: float) -> str:
        try:
            return str(get(f"opdock/{name}/{other}/{key}", int(1000 * seconds)))
        except jax.errors.JaxRuntimeError:
            return ""

    def is_joined(seconds: float) -> bool:
        _was_shared[name, ours] = bool(noted(ours, seconds))
        return _was_shared[name, ours]

    if is_plain or is_joined(_PATIENCE_SECONDS):
        return
    if (theirs := noted("latest", 0.1)) and not _was_shared.get((name, theirs)):
        may_be_late = (name, theirs) in _was_shared
        if may_be_late and is_joined(_PATIENCE_WITH_THE_LATE):
            return
        compare(own, order, json.loads(theirs))
    warnings.warn(
        f"Process {other} has not begun the pass that process {own} has, with {ours}. Later passes "
        "of this dataset need set_epoch(n) on all, if this one is made alone. To read on one "
        "process, give to_jax a sharding of its own devices.",
        stacklevel=1,
    )
