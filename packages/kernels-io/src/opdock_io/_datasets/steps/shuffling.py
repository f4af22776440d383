"""`shuffle`: one whole window of elements after another, each permuted."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from opdock_io._datasets.assorted import joined, pick
from opdock_io._datasets.steps.inlet import Inlet
from opdock_io._datasets.steps.joining import bundles_of, origins, reordered
from opdock_io._datasets.steps.units import Replay, UnitStep
from opdock_io._datasets.stream import Bundle, Bundles, Counter, Pass, Place, random_state
from opdock_io._native.jit import Ints

_STRIDE = 2048  # The next window gains this many elements for each so many that go out.
_FEW = 8  # So few elements in a bundle may be all that a filter left of thousands.


@dataclass(frozen=True)
class WindowShuffle(UnitStep):
    window: int
    seed: int = 0

    def label(self) -> str:
        return f"shuffle({self.window}{f', seed={self.seed}' if self.seed else ''})"

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        replay, seed = Replay(self, place), this_pass.seed(self)
        inlet = Inlet(self.input.run(replay.start, this_pass), replay.start)
        next_window = partial(_Window, inlet, self.window, 0 if self.batched_by() else _FEW)
        before, upcoming = inlet.mark, next_window()
        while parts := upcoming.completed():
            count, epoch = sum(part.count for part in parts), parts[-1].epoch
            order = random_state(seed, replay.unit).permutation(count)
            skipped, place_after = replay.units([count], [before, inlet.mark], epoch)
            window = joined([part.listed() for part in parts])
            origin = reordered(origins(parts), order)
            before, upcoming = inlet.mark, next_window()
            del parts
            for done in range(skipped, count, _STRIDE):
                pieces = [pick(window, order[done : done + _STRIDE])]
                yield from bundles_of(pieces, done, place_after, origin, epoch)
                upcoming.add(_STRIDE)
            del window
        replay.end()

    def key(self) -> tuple[Any, ...]:
        return *self.input.key(), "shuffle", self.seed

    def count(self, counter: Counter, workers: int) -> Ints:
        return self.input.count(counter, workers)


class _Window:
    """It fills while the one before it empties, so a trainer never waits for a whole window."""

    def __init__(self, inlet: Inlet, size: int, few: int) -> None:
        self._inlet, self._room, self._few = inlet, size, few
        self._parts: list[Bundle] = []
        self._errors: list[Exception] = []

    def add(self, count: int) -> None:
        """An error waits until this window's turn."""
        count = 0 if self._errors else min(count, self._room)
        self._room -= count
        try:
            for part in self._inlet.taken(count):
                self._parts.append(part.detached() if part.count <= self._few else part)
        except Exception as error:
            self._errors.append(error)

    def completed(self) -> list[Bundle]:
        self.add(self._room)
        if self._errors:
            raise self._errors.pop()
        return self._parts
