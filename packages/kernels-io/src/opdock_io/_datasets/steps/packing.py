"""`pack`: which row each sequence goes in, whole or cut."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._datasets.steps.inlet import Inlet
from opdock_io._datasets.steps.joining import origins, reordered
from opdock_io._datasets.steps.laying import Laying, Layout, Lengths
from opdock_io._datasets.steps.sequences import IS_FIRST, BatchRows, Sequences, Tokens
from opdock_io._datasets.steps.units import Replay, UnitStep
from opdock_io._datasets.stream import Bundle, Bundles, Pass, Place, Stream
from opdock_io._native.jit import INTS, TABLE, Ints, compiled, inlined
from opdock_io._rows import Rows
from opdock_io.columns import Ragged

# All rows close once they could have been filled this far. Saved states rely on these.
_UNIT_TOKENS, _LEAST_ROWS, _MOST_ROWS = 1 << 19, 64, 256


def pack(stream: Stream, lengths: Lengths, split: bool, padding: Any) -> Stream:
    """The packed rows, one at a time."""
    keys = tuple(key for key, _ in lengths)
    if taken := [key for key in keys if {f"{key}_segment_ids", f"{key}_positions"} & set(keys)]:
        raise InvalidArgumentError(
            f"pack makes {taken[0]}_segment_ids and {taken[0]}_positions, so it cannot take them."
        )
    if not isinstance(padding, Real | np.bool_):
        raise InvalidArgumentError(f"pack's padding is a number, not {padding!r:.80}.")
    sequences = Sequences(BatchRows(stream, keys) if stream.batched_by() else stream, keys)
    if not split:
        return _FirstFit(sequences, lengths, padding)
    if len({length for _, length in lengths}) > 1:
        raise InvalidArgumentError(
            f"With split=True all keys are cut together, so {dict(lengths)} must be equal."
        )
    return _Cut(Tokens(sequences), lengths, padding)


def _unit_rows(lengths: Lengths) -> int:
    longest = max(length for _, length in lengths)
    return min(max(_UNIT_TOKENS // longest, _LEAST_ROWS), _MOST_ROWS)


@dataclass(frozen=True)
class _FirstFit(Laying, UnitStep):
    """Each sequence goes whole into the first row of its unit that has room for all its keys."""

    def label(self) -> str:
        return f"pack({dict(self.lengths)})"

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        return self._filled(self._layouts(Replay(self, place), this_pass), this_pass)

    def _layouts(self, replay: Replay, this_pass: Pass) -> Iterator[Layout]:
        inlet = Inlet(self.input.run(replay.start, this_pass), replay.start)
        limits = np.array([length for _, length in self.lengths], np.int64)
        while inlet.has_more():
            before, (parts, sizes) = inlet.mark, self._unit(inlet, limits)
            rows = np.empty(len(sizes), np.int64)
            count = _first_fit(sizes, limits, np.empty_like(sizes), rows)
            epoch = parts[-1].epoch
            skipped, place_after = replay.units([count], [before, inlet.mark], epoch)
            bundle = Bundle(None, count, place_after, partial(_origin, origins(parts), rows), epoch)
            if count:
                yield Layout(bundle, [part.elements for part in parts], rows, skipped)
        replay.end()

    def _unit(self, inlet: Inlet, limits: Ints) -> tuple[list[Bundle], Ints]:
        """Sequences, and their lengths by key, until one key's tokens would fill a unit."""
        parts, sizes, room = [], [], limits * _unit_rows(self.lengths)
        while (room > 0).all() and (bundle := inlet.peek(int(room.min()))):
            columns = bundle.elements.columns.values()
            lengths = np.stack([column.row_lengths() for column in columns], axis=1)
            totals = np.maximum(lengths, 1).cumsum(axis=0)  # Empty ones too must end a unit.
            count = min(len(lengths), int((totals < room).all(axis=1).sum()) + 1)
            for index, key in np.argwhere(lengths[:count] > limits)[:1].tolist():
                raise InvalidArgumentError(
                    f"{self.lengths[key][0]!r} has {lengths[index, key]:,} tokens in "
                    f"{bundle.origin(index) or 'an element'}, and a row holds {limits[key]:,}.",
                    remedy="Pass split=True, or shorten it with map.",
                )
            parts += inlet.take(count)
            sizes.append(lengths[:count])
            room = room - totals[count - 1]
        return parts, np.concatenate(sizes)


def _origin(origin: Callable[..., str], rows: Ints, row: int, *_: int) -> str:
    where = origin(int((rows == row).argmax()))
    return where and f"the row that begins with {where}"


@dataclass(frozen=True)
class _Cut(Laying):
    """Tokens end to end, cut into rows. Only the very last row has padding."""

    def label(self) -> str:
        return f"pack({dict(self.lengths)}, split=True)"

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        inlet = Inlet(self.input.run(place, this_pass), place)
        return self._filled(self._layouts(inlet), this_pass)

    def _layouts(self, inlet: Inlet) -> Iterator[Layout]:
        length = self.lengths[0][1]
        while parts := inlet.take(length):
            if all(part.elements.form() == parts[0].elements.form() for part in parts[1:]):
                # Only a row that has several dtypes is widened, whichever rows share its task.
                parts += inlet.take(
                    min(inlet.at_hand() // length, _unit_rows(self.lengths)) * length
                )
            is_first = np.concatenate([part.elements.columns[IS_FIRST] for part in parts])
            is_first[::length] = True
            starts, count = np.flatnonzero(is_first), -(-len(is_first) // length)
            ends = list(accumulate(part.count for part in parts))
            place_after = partial(_place_after, [p.place_after for p in parts], ends, length)
            origin = partial(_origin, reordered(origins(parts), starts), starts // length)
            bundle = Bundle(None, count, place_after, origin, parts[-1].epoch)
            yield Layout(bundle, list(_cut(parts, starts)), starts // length)


def _cut(parts: list[Bundle], starts: Ints) -> Iterator[Rows]:
    """The tokens of each part as sequences. Every part begins with one of `starts`."""
    for part in parts:
        count = int(starts.searchsorted(part.count))
        splits = np.append(starts[:count], part.count)
        columns = part.elements.columns.items()
        yield Rows({key: Ragged(values, splits) for key, values in columns}, count)
        starts = starts[count:] - part.count


def _place_after(afters: list[Any], ends: list[int], length: int, rows: int) -> Place:
    tokens = min(rows * length, ends[-1])
    part = bisect_left(ends, tokens)
    return afters[part](tokens - (ends[part - 1] if part else 0))


@inlined
def _fits(sizes: Ints, i: int, rooms: Ints, row: int) -> bool:
    for key in range(sizes.shape[1]):  # noqa: SIM110
        if sizes[i, key] > rooms[row, key]:
            return False
    return True


@compiled(TABLE, INTS, TABLE, INTS)
def _first_fit(sizes: Ints, limits: Ints, rooms: Ints, rows: Ints) -> int:
    """Fills in each sequence's row, and returns how many rows there are."""
    count = first_open = 0
    for i in range(len(sizes)):
        rows[i], tokens = -1, 0
        for key in range(len(limits)):
            tokens += sizes[i, key]
        if tokens == 0:
            continue
        row, size = first_open, sizes[i, 0]
        while row < count and (size > rooms[row, 0] or not _fits(sizes, i, rooms, row)):
            row += 1
        left = 0
        for key in range(len(limits)):
            rooms[row, key] = (limits[key] if row == count else rooms[row, key]) - sizes[i, key]
            left += rooms[row, key]
        rows[i], count = row, max(count, row + 1)
        first_open += row == first_open and left == 0
    return count
