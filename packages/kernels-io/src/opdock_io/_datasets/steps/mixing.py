"""`mix`: elements drawn at random from several streams, by weight, until all have ended."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock_io._datasets.assorted import grouped_places, joined, pick
from opdock_io._datasets.options import count_in_state
from opdock_io._datasets.steps.inlet import Inlet
from opdock_io._datasets.steps.joining import bundles_of, origins, reordered
from opdock_io._datasets.stream import (
    Bundles,
    Counter,
    Pass,
    Place,
    Shard,
    Stream,
    checked_input,
    random_state,
)
from opdock_io._native.jit import Ints

_DRAWS = 1 << 14  # Random numbers come this many at a time. Saved states rely on it.


@dataclass(frozen=True)
class Mix(Stream):
    """Its place is a count, each input's place, and which inputs have ended."""

    inputs: tuple[Stream, ...]
    weights: tuple[float, ...]
    seed: int = 0

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        count = len(self.inputs)
        place = place or {"count": 0, "inputs": [None] * count, "ended": [False] * count}
        done, ended, seed = place["count"], list(place["ended"]), this_pass.seed(self)
        inlets = [
            Inlet(
                stream.run(place["inputs"][index], this_pass.within(index)), place["inputs"][index]
            )
            for index, stream in enumerate(self._sized())
        ]
        # Each input's epochs count from its first here, since a resumed one begins in any.
        first_epochs: dict[int, int] = {}
        epochs = [0] * count
        while not all(ended):
            live = np.flatnonzero(np.logical_not(ended))
            picks = live[_picks(seed, done, np.array(self.weights)[live])]
            turns = _turns(picks, count)
            at = 0
            while at < len(picks):
                if not inlets[picks[at]].has_more():
                    ended[picks[at]] = True
                    break
                amounts = _at_hand(inlets, turns, at, len(picks))
                marks = [inlet.mark for inlet in inlets]
                parts = {i: inlets[i].take(amount)[0] for i, amount in enumerate(amounts) if amount}
                chosen = picks[at : at + sum(amounts)]
                order = grouped_places(chosen)
                for index, part in parts.items():
                    epochs[index] = part.epoch - first_epochs.setdefault(index, part.epoch)
                afters = {index: part.place_after for index, part in parts.items()}
                yield from bundles_of(
                    [pick(joined([part.listed() for part in parts.values()]), order)],
                    0,
                    partial(_place_after, done, tuple(ended), chosen, marks, afters),
                    reordered(origins(parts.values()), order),
                    min(epochs[index] for index in live),
                )
                at, done = at + len(chosen), done + len(chosen)

    def _sized(self) -> Iterator[Stream]:
        """Many inputs would together hold far more threads, and memory, than there are CPUs."""
        cpus, weights = self.cpus(), np.array(self.weights) / max(self.weights)
        for stream, fraction in zip(self.inputs, weights / weights.sum(), strict=True):
            share = max(1, math.ceil(2 * cpus * fraction))
            yield stream if share >= cpus else stream.with_sources(partial(_with_threads, share))

    def identity(self) -> dict[str, Any]:
        inputs = [each.identity() for each in self.inputs]
        return {"mix": inputs, "weights": list(self.weights), "seed": self.seed}

    def checked(self, place: Any) -> Place:
        triples = list(zip(self.inputs, place["inputs"], place["ended"], strict=True))
        return {
            "count": count_in_state("count", place["count"]),
            "inputs": [checked_input(stream, start) for stream, start, _ in triples],
            "ended": [{True: True, False: False}[has_ended] for _, _, has_ended in triples],
        }

    def key(self) -> tuple[Any, ...]:
        return "mix", self.seed, *(each.key() for each in self.inputs)

    def count(self, counter: Counter, workers: int) -> Ints:
        return sum((each.count(counter, workers) for each in self.inputs), np.zeros(1, np.int64))

    def is_endless(self) -> bool:
        return any(each.is_endless() for each in self.inputs)

    def batched_by(self) -> int | None:
        sizes = [each.batched_by() or 0 for each in self.inputs]
        return max(sizes) if all(sizes) else None

    def sources(self) -> Iterator[Any]:
        for each in self.inputs:
            yield from each.sources()

    def with_sources(self, change: Callable[[Any], Any]) -> "Mix":
        return replace(self, inputs=tuple(each.with_sources(change) for each in self.inputs))

    def divided(self, worker: Shard) -> "Mix":
        return replace(self, inputs=tuple(each.divided(worker) for each in self.inputs))


def _with_threads(most: int, source: Any) -> Any:
    return replace(source, threads=min(source.threads or most, most))


def _picks(seed: bytes, done: int, weights: NDArray[np.float64]) -> Ints:
    """Which of `weights` gives each element after the first `done`, up to a round number."""
    draws = random_state(seed, done // _DRAWS).random_sample(_DRAWS)[done % _DRAWS :]
    bounds = np.cumsum(weights / weights.max())  # Their own sum could overflow.
    return np.asarray(bounds[:-1].searchsorted(draws * bounds[-1], "right"), np.int64)


def _turns(picks: Ints, inputs: int) -> list[list[int]]:
    """For each input, where in `picks` it is."""
    order = picks.astype(np.min_scalar_type(inputs)).argsort(kind="stable").tolist()
    ends = np.bincount(picks, minlength=inputs).cumsum().tolist()
    return [order[start:end] for start, end in pairwise([0, *ends])]


def _at_hand(inlets: list[Inlet], turns: list[list[int]], at: int, stop: int) -> list[int]:
    """How many of each input the picks from `at` take, up to the first that would have to wait."""
    firsts = [bisect_left(own, at) for own in turns]
    for inlet, own, first in zip(inlets, turns, firsts, strict=True):
        if (lacking := first + inlet.at_hand()) < len(own):
            stop = min(stop, own[lacking])
    return [bisect_left(own, stop) - first for own, first in zip(turns, firsts, strict=True)]


def _place_after(
    done: int,
    ended: Sequence[bool],
    chosen: Ints,
    marks: list[Callable[[], Place]],
    afters: dict[int, Callable[[int], Place]],
    count: int,
) -> Place:
    taken = np.bincount(chosen[:count], minlength=len(marks)).tolist()
    inputs = [afters[index](n) if n else marks[index]() for index, n in enumerate(taken)]
    return {"count": done + count, "inputs": inputs, "ended": list(ended)}
