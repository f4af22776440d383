"""A dataset as global `jax.Array`s, of which each process reads its own rows."""

from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding
from typing_extensions import Self

from opdock.errors import InvalidArgumentError
from opdock_io._adapters import agreement
from opdock_io._adapters.jax_meeting import meet
from opdock_io._datasets.levelled import LevelledIterator
from opdock_io._datasets.passes import Passes
from opdock_io._datasets.steps.batching import Batch
from opdock_io._datasets.stream import WHOLE, Shard, Step, Stream
from opdock_io._datasets.uneven import Levelling, is_level
from opdock_io.columns import Ragged, Sparse

_FULL_BATCHES = (
    'Pass uneven="pad" to fill it with repeats, or batch with drop_remainder=True to leave it out.'
)


class JaxDataset:
    """What `Dataset.to_jax` returns."""

    def __init__(self, levelling: Levelling, passes: Passes, sharding: Any, prefetch: int) -> None:
        if not isinstance(sharding, Sharding):
            raise InvalidArgumentError(
                f"to_jax needs a jax.sharding.Sharding, not {sharding!r:.80}.",
                remedy='Pass one such as NamedSharding(mesh, PartitionSpec("data")).',
            )
        self._levelling, self._passes, self._prefetch = levelling, passes, prefetch
        self._sharding, self._shard = sharding, _shard_of_process(sharding)
        if not sharding.is_fully_addressable:
            _check_in_step(levelling, self._shard)

    def set_epoch(self, number: int) -> None:
        """The same as `set_epoch` on the dataset."""
        self._passes.pin(number)

    def __iter__(self) -> "JaxIterator":
        size, pads = self._levelling.of(WHOLE).batched_by(), self._levelling.uneven == "pad"
        placer = _Placer(self._sharding, self._shard[1], size, pads)
        elements = self._levelling.iterate(self._passes, self._shard)
        countdown = agreement.Countdown(partial(self._check_agreement, elements))
        return JaxIterator(elements, placer, self._prefetch, countdown)

    def __len__(self) -> int:
        return sum(self._levelling.lengths(self._shard, may_read=True))

    def __bool__(self) -> bool:
        return True

    def _check_agreement(self, elements: LevelledIterator) -> None:
        """All processes share a global shuffle, and those that hold the same rows share all."""
        held, stream = _rows_by_process(self._sharding), self._levelling.of(self._shard)
        name = agreement.name_of(stream)
        if seeds := agreement.global_seeds(stream, self._shard[1]):
            meet(f"{name}/all", sorted(held), agreement.order_of(elements, seeds))
        twins = sorted(each for each, rows in held.items() if rows == held[jax.process_index()])
        seeds = list(agreement.seeds(stream, of_values=True))
        meet(f"{name}/{twins[0]}", twins, agreement.order_of(elements, seeds))


class JaxIterator:
    """One pass. JAX copies in the background, so batches are sent ahead with no thread of ours."""

    def __init__(
        self,
        elements: LevelledIterator,
        placer: "_Placer",
        prefetch: int,
        countdown: agreement.Countdown,
    ) -> None:
        self._countdown = countdown
        self._elements, self._place, self._prefetch = elements, placer, prefetch
        self._ahead: deque[tuple[dict[str, Any], Any]] = deque()  # With the state before each.
        self._wanted = 1  # A look at the first batch must not move a global shuffle on.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            while len(self._ahead) < self._wanted:
                self._send()
        except Exception as error:  # It is met again in its turn, as is the end.
            if not self._ahead and not isinstance(error, StopIteration):
                raise
        self._countdown.count(not self._ahead)
        if not self._ahead:
            raise StopIteration
        self._wanted = 1 + self._prefetch
        return self._ahead.popleft()[1]

    def state_dict(self) -> dict[str, Any]:
        """This process's place after the last batch that was delivered, fit for JSON."""
        return self._ahead[0][0] if self._ahead else self._elements.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._elements.load_state_dict(state)
        self._ahead.clear()

    def close(self) -> None:
        """Releases the files and threads now."""
        self._elements.close()

    def _send(self) -> None:
        before = self._elements.state_dict()
        element = next(self._elements)
        try:
            self._ahead.append((before, self._place(element)))
        except BaseException:
            self._elements.load_state_dict(before)
            raise


class _Placer:
    """Checks each column of a batch, and puts it on this process's devices."""

    def __init__(self, sharding: Sharding, shards: int, size: int | None, pads: bool) -> None:
        self._sharding, self._shards, self._size, self._pads = sharding, shards, size, pads
        self._is_shared, self._pieces = not sharding.is_fully_addressable, _pieces(sharding)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._tree: Any = jax.tree_util.tree_structure(None)
        self._names: list[str] = []  # Of that tree's columns.

    def __call__(self, element: Any) -> Any:
        tree: Any
        columns, tree = jax.tree_util.tree_flatten(element, _is_sparse)
        if tree != self._tree:
            paths = jax.tree_util.tree_leaves_with_path(element, _is_sparse)
            self._names = [f"batch{jax.tree_util.keystr(path)}" for path, _ in paths]
            self._tree = tree
        arrays = [
            self._filled(name, _narrowed(name, _dense(name, column)))
            for name, column in zip(self._names, columns, strict=True)
        ]
        if self._is_shared:
            return tree.unflatten(map(self._global, self._names, arrays))
        return tree.unflatten(jax.device_put(arrays, self._sharding))

    def _global(self, name: str, array: np.ndarray) -> Any:
        if (shape := self._shapes.setdefault(name, array.shape)) != array.shape:
            raise InvalidArgumentError(
                f"{name} had the shape {shape} and now has {array.shape}, so it may differ "
                "between the processes.",
                remedy="Pad it to one shape in a map.",
            )
        whole = (shape[0] * self._shards, *shape[1:])
        return jax.make_array_from_process_local_data(self._sharding, array, whole)  # type: ignore[no-untyped-call]

    def _filled(self, name: str, array: np.ndarray) -> np.ndarray:
        """Processes must have the same rows, and a process's devices must divide them."""
        if not array.ndim:
            if self._is_shared or self._pieces > 1:
                raise InvalidArgumentError(f"{name} is a scalar, and has no rows to divide.")
            return array
        rows, size = len(array), self._size or 0
        if rows < size and (self._is_shared or rows % self._pieces):
            if not (self._pads and rows):
                raise InvalidArgumentError(
                    f"{name} has {rows:,} of {size:,} rows, too few to divide among the devices.",
                    remedy=_FULL_BATCHES,
                )
            array = array[np.arange(size) % rows]
        if len(array) % self._pieces:
            raise InvalidArgumentError(
                f"{name} has {len(array):,} rows, which do not divide among {self._pieces} devices."
            )
        return array


def _is_sparse(value: Any) -> bool:
    return isinstance(value, Sparse)


def _dense(name: str, value: Any) -> np.ndarray:
    if isinstance(value, Ragged | Sparse):
        raise InvalidArgumentError(
            f"{name} is a {type(value).__name__}, which JAX cannot hold.",
            remedy="Call its to_dense in a map, or pack it.",
        )
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgumentError(
            f"{name} is a masked array, whose mask JAX cannot hold.",
            remedy="Fill it, or split its mask off, in a map.",
        )
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        raise InvalidArgumentError(
            f"{name} holds strings or other objects, which JAX cannot hold.",
            remedy="Decode it in a map, or leave it out of the features.",
        )
    return array


def _narrowed(name: str, array: np.ndarray) -> np.ndarray:
    """JAX has 32 bits unless it is told otherwise, and wraps larger integers without a word."""
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(array.dtype))
    narrow = array.astype(dtype, copy=False)
    if narrow is not array and dtype.kind in "iu":
        for value in array[narrow != array][:1].tolist():
            raise InvalidArgumentError(
                f"{name} holds {value:,}, which JAX would truncate to {dtype}.",
                remedy='Call jax.config.update("jax_enable_x64", True), or reduce it in a map.',
            )
    return narrow


def _rows_by_process(sharding: Sharding) -> dict[int, frozenset[int]]:
    """Where the pieces of the first dimension start that each process holds."""
    shape = (len(sharding.device_set),) * max(1, len(getattr(sharding, "spec", ())))
    starts = defaultdict(set)
    indices: Mapping[Any, Any] = sharding.devices_indices_map(shape)
    for device, index in indices.items():
        starts[device.process_index].add(index[0].start or 0)
    return {process: frozenset(each) for process, each in starts.items()}


def _pieces(sharding: Sharding) -> int:
    return len(_rows_by_process(sharding)[jax.process_index()])


def _shard_of_process(sharding: Sharding) -> Shard:
    """Processes that hold the same rows, as under model parallelism, read the same shard."""
    held = _rows_by_process(sharding)
    groups = sorted(set(held.values()), key=min)
    is_even = len(frozenset().union(*groups)) == len(groups) * min(map(len, groups))
    if not is_even or len(set(map(len, groups))) > 1 or jax.process_index() not in held:
        raise InvalidArgumentError(
            "to_jax needs a sharding that gives this process rows, and any two processes either "
            f"the same rows or as many others, not {sharding!r:.200}."
        )
    return groups.index(held[jax.process_index()]), len(groups)


def _check_in_step(levelling: Levelling, shard: Shard) -> None:
    """Every process must have the same number of batches, all of one shape."""
    stream = levelling.of(WHOLE)
    if any(source.shards not in ((), (shard,)) for source in stream.sources()):
        raise InvalidArgumentError(
            f"The sharding gives this process the shard {shard}, and shard= names another.",
            remedy="Leave shard= out.",
        )
    if stream.batched_by() is None:
        raise InvalidArgumentError("to_jax needs batches.", remedy="Give it a batch_size.")
    if shard[1] > 1 and levelling.uneven not in ("pad", "drop") and not is_level(stream):
        raise InvalidArgumentError(
            f"The {shard[1]} shards may get unequal numbers of batches, which would hang JAX.",
            remedy='Pass uneven="pad" to repeat a few, or "drop" to leave a few out.',
        )
    if levelling.uneven != "pad" and _has_short_batches(stream):
        raise InvalidArgumentError(
            "The last batch of an epoch may be short, and every process needs as many rows.",
            remedy=_FULL_BATCHES,
        )


def _has_short_batches(stream: Stream) -> bool:
    while isinstance(stream, Step):
        if isinstance(stream, Batch):
            return not (stream.drop_remainder or stream.is_endless())
        stream = stream.input
    return any(source.batch_size and not source.drop_remainder for source in stream.sources())
