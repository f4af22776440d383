"""The one interface that sources and steps share.

A place is a small JSON value that is never changed, and None is the start. It travels with its
elements through the pools, so nothing is snapshotted and no state holds data.
"""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from typing_extensions import Self

import opdock
from opdock.errors import CancelledError, add_note
from opdock.parallel import OrderedMap, Pool
from opdock_io._datasets.assorted import Assorted, Elements, pick
from opdock_io._native.jit import Ints
from opdock_io._rows import Rows

T = TypeVar("T")
R = TypeVar("R")

Place: TypeAlias = Any
Shard: TypeAlias = tuple[int, int]  # (index, count)
Bundles: TypeAlias = Generator["Bundle", None, None]
#: Given a source and a number of workers, its elements in a pass as a table of [shard, worker].
Counter: TypeAlias = Callable[[Any, int], Ints]

WHOLE: Shard = 0, 1


@dataclass(slots=True)
class Bundle:
    """`count` consecutive elements. Until they are `listed`, they can be read only once.

    Its functions are called only when a state or a message is wanted, and hold no element.
    """

    elements: Any
    count: int
    #: The place after the first so many elements, from 1.
    place_after: Callable[[int], Place]
    #: Where the element at an index came from, or "". With a row as well, where that row did.
    origin: Callable[..., str]
    #: It grows with each epoch of an endless stream.
    epoch: int = 0
    #: The number of the first element, where a `Counted` stream gave it.
    first: int = 0

    def listed(self) -> Elements:
        if not isinstance(self.elements, list | Rows | Assorted):
            self.elements = list(self.elements)
        return self.elements

    def __getitem__(self, which: slice) -> "Bundle":
        start, stop, _ = which.indices(self.count)
        if stop - start == self.count:
            return self
        place_after, origin = self.place_after, self.origin
        return Bundle(
            self.listed()[which],
            stop - start,
            (lambda count: place_after(start + count)) if start else place_after,
            (lambda index, *row: origin(start + index, *row)) if start else origin,
            self.epoch,
            self.first + start,
        )

    def picked(self, indices: list[int]) -> "Bundle":
        """The elements at `indices`, which ascend."""
        if len(indices) == self.count:
            return replace(self)
        listed, place_after, origin = self.listed(), self.place_after, self.origin
        return Bundle(
            pick(listed, np.array(indices, np.int64)),
            len(indices),
            lambda count: place_after(indices[count - 1] + 1),
            lambda index, *row: origin(indices[index], *row),
            self.epoch,
        )

    def detached(self) -> "Bundle":
        """With no places, and origins of its own: those of a source keep a whole task's table."""
        origins = list(map(self.origin, range(self.count)))
        return Bundle(
            self.elements, self.count, _nowhere, lambda index, *_: origins[index], self.epoch
        )

    def changed(self, elements: list[Any]) -> "Bundle":
        """With `elements` in place of its first. Their rows may no longer be the same."""
        origin = self.origin
        return Bundle(
            elements, len(elements), self.place_after, lambda index, *_: origin(index), self.epoch
        )

    def blame(self, error: Exception, index: int, step: str) -> None:
        if where := self.origin(index):
            add_note(error, f"{step} failed on {where}.")


def _nowhere(count: int) -> Place:
    raise AssertionError("A detached bundle has no places.")


#: What a pool made of a task: a bundle, which may be empty, and any error that follows it. Raising
#: the error empties its list, or else the frames that it refers to would hold it.
Outcome: TypeAlias = tuple[Bundle, list[Exception]]


def delivered(outcomes: Iterable[Outcome]) -> Bundles:
    for bundle, errors in outcomes:
        if bundle.count:
            yield bundle
        del bundle
        if errors:
            raise errors.pop()


class Pass:
    """One run through a chain of streams: its number, and all of its threads."""

    def __init__(self, number: int, on_skip: Callable[[], None]) -> None:
        self.number, self.on_skip = number, on_skip
        self._branch: tuple[int, ...] = ()
        self._running: list[OrderedMap[Any] | Pass | None] = []  # None, once it is stopped.

    def within(self, branch: int) -> Self:
        """The same pass, for one of several inputs that must not share random numbers."""
        inner = copy.copy(self)
        inner._branch += (branch,)
        return inner

    def nested(self) -> Self:
        """The same pass, for an input whose threads may be stopped before the others."""
        inner = copy.copy(self)
        inner._running = []
        self._adopt(inner)
        return inner

    def seed(self, stream: "Stream") -> bytes:
        """It differs by seed, pass, shard, worker or partition, and step."""
        return hashlib.sha256(ascii((self.number, self._branch, stream.key())).encode()).digest()

    def map(
        self, work: Callable[[T], R], tasks: Iterable[T], threads: int | Pool, ahead: int
    ) -> Generator[R, None, None]:
        with OrderedMap(work, tasks, threads, ahead) as results:
            del tasks
            self._adopt(results)
            yield from results

    def stop(self) -> None:
        self._running.append(None)
        for each in list(filter(None, self._running)):
            each.stop()

    def close(self) -> None:
        """All are stopped before any is waited for, since each may be waiting for another."""
        self.stop()
        running = list(filter(None, self._running))
        self._running[:] = [None]
        for each in running:
            each.close()

    def _adopt(self, work: "OrderedMap[Any] | Pass") -> None:
        self._running.append(work)
        if None in self._running:
            raise CancelledError("The read was stopped.")


def random_state(seed: bytes, number: int) -> np.random.RandomState:
    """NumPy never changes what a `RandomState` gives, as it may for a `Generator`."""
    return np.random.RandomState(np.frombuffer(seed + number.to_bytes(8, "little"), "<u4"))


class UnknownCount(TypeError):
    """A stream cannot say how many elements it has."""


class Stream(ABC):
    """A recipe for elements. It is immutable, and pickles."""

    @abstractmethod
    def run(self, place: Place, this_pass: Pass) -> Bundles:
        """Bundles that are not empty, from `place` on. An error follows all that precede it."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must be the same for a place to mean the same elements, as JSON."""

    @abstractmethod
    def checked(self, place: Any) -> Place:
        """A saved place that is not None. It raises if that has another shape."""

    @abstractmethod
    def key(self) -> tuple[Any, ...]:
        """Its part in the seed of a random step. Saved states rely on it."""

    @abstractmethod
    def count(self, counter: Counter, workers: int) -> Ints:
        """The elements of a pass that ends, as a table of [shard, worker]."""

    @abstractmethod
    def is_endless(self) -> bool: ...

    @abstractmethod
    def batched_by(self) -> int | None:
        """The rows in a full element, if its elements are batches."""

    @abstractmethod
    def sources(self) -> Iterator[Any]: ...

    @abstractmethod
    def with_sources(self, change: Callable[[Any], Any]) -> "Stream": ...

    @abstractmethod
    def divided(self, worker: Shard) -> "Stream":
        """The part of one DataLoader worker, or one partition."""

    def cpus(self) -> int:
        """The threads for a step that works in parallel."""
        given = [source.threads for source in self.sources() if source.threads]
        return max(given) if given else opdock.env().num_schedulable_cpus()


def checked_input(stream: Stream, place: Any) -> Place:
    return None if place is None else stream.checked(place)


@dataclass(frozen=True)
class Step(Stream):
    """A stream over one other. By default it is like that one, and has its last input's place."""

    input: Stream

    @abstractmethod
    def label(self) -> str:
        """The step and its arguments, for states and messages."""

    def identity(self) -> dict[str, Any]:
        inner = self.input.identity()
        return inner | {"steps": [*inner.get("steps", ()), self.label()]} if self.label() else inner

    def checked(self, place: Any) -> Place:
        return self.input.checked(place)

    def key(self) -> tuple[Any, ...]:
        return self.input.key()

    def count(self, counter: Counter, workers: int) -> Ints:
        raise UnknownCount(f"{self.label()} changes the number of elements")

    def is_endless(self) -> bool:
        return self.input.is_endless()

    def batched_by(self) -> int | None:
        return self.input.batched_by()

    def sources(self) -> Iterator[Any]:
        return self.input.sources()

    def with_sources(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, input=self.input.with_sources(change))

    def divided(self, worker: Shard) -> Stream:
        return replace(self, input=self.input.divided(worker))
