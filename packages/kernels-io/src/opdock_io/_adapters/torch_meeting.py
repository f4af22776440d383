"""Catches ranks that must agree on a setting and do not, through the process group's store.

A collective would hang if one rank read alone. Here no rank waits: the first notes its settings,
and the others compare theirs. Passes are paired by how many collectives came before them.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed
from torch.utils.data import get_worker_info

from opdock_io._adapters import agreement
from opdock_io._datasets.stream import Stream

_DISTRIBUTED: Any = torch.distributed  # Its types leave out the stores.
_CONNECTING = timedelta(seconds=15)  # PyTorch looks names up, and a lost answer takes 5 s.
_named: Counter[int] = Counter()


class Meeting(NamedTuple):
    """Where the passes that ranks begin at one point of their program are compared."""

    key: str
    rank: int
    #: Of the store, if it is a server. A worker cannot share its parent's connection.
    address: tuple[str, int] | None

    def check(self, settings: Mapping[str, Any]) -> None:
        theirs = settings
        with suppress(RuntimeError):  # The store's host has ended.
            store = self._store()
            if store is not None and store.add(f"{self.key}/{self.rank}", 1) == 1:
                theirs = json.loads(store.compare_set(self.key, "", json.dumps(settings)))
        agreement.compare(self.rank, settings, theirs)

    def _store(self) -> Any:
        if get_worker_info() is None:
            return _default_store() if torch.distributed.is_initialized() else None
        return self.address and _DISTRIBUTED.TCPStore(*self.address, timeout=_CONNECTING)


def name_of(stream: Stream) -> str:
    """The same on every rank, and another for each adapter."""
    files = agreement.name_of(stream)
    _named[files] += 1
    return f"{files}/{_named[files]}"


def meeting(name: str) -> Meeting | None:
    """None without a process group, or with one that does not count its collectives."""
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return None
    group: Any = torch.distributed.group.WORLD
    with suppress(RuntimeError, AttributeError):
        attempt, store = os.environ.get("TORCHELASTIC_RESTART_COUNT"), _default_store()
        key = f"opdock/{attempt}/{group.size()}/{name}/{group._get_sequence_number_for_group()}"
        is_server = isinstance(store, _DISTRIBUTED.TCPStore)
        return Meeting(key, group.rank(), (store.host, store.port) if is_server else None)
    return None


def _default_store() -> Any:
    store: Any = torch.distributed.distributed_c10d._get_default_store()
    while isinstance(store, _DISTRIBUTED.PrefixStore):
        store = store.underlying_store
    return store
