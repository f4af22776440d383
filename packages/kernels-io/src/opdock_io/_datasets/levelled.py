"""One shard's pass, cut or padded to its quota."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic

from typing_extensions import Self

from opdock.errors import FailedPreconditionError, InvalidArgumentError
from opdock_io._datasets.iterator import DatasetIterator, Element, iterate
from opdock_io._datasets.options import integer
from opdock_io._datasets.passes import Passes
from opdock_io._datasets.stream import Stream

_VERSION = 1
_END: Any = object()


class LevelledIterator(Generic[Element]):
    """It draws on its shard, then on that shard over again, or on all shards if that is empty."""

    def __init__(self, stream: Stream, passes: Passes, quota: int | None, may_drop: bool) -> None:
        self._quota, self._may_drop = quota, may_drop
        self.pass_number = passes.upcoming
        self._sources = [iterate(stream, passes)]
        self._delivered = self.began_at = 0
        self._has_too_many = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Element:
        if self._delivered == self._quota:
            self._finish()
            raise StopIteration
        while (element := next(self._sources[-1], _END)) is _END:
            if self._quota is None:
                raise StopIteration
            self._add_padding()
        self._delivered += 1
        if self._delivered == self._quota:  # A trainer that knows the length asks for no more.
            self._finish()
        return element  # type: ignore[no-any-return]

    def _finish(self) -> None:
        if not (self._may_drop or self._has_too_many):
            self._has_too_many = next(self._sources[0], _END) is not _END
        if self._has_too_many:  # It stays so, for whoever met the error while reading ahead.
            raise FailedPreconditionError(
                "The files have more records than were counted: they have changed since, or "
                "record_counts is wrong."
            )
        self._sources[0].finish()
        self.close()

    def _add_padding(self) -> None:
        if len(self._sources) == 3:
            raise FailedPreconditionError("There is no batch to pad with. Are record_counts right?")
        is_own = len(self._sources) == 1
        endless = self._sources[0].stream.with_sources(
            lambda source: replace(
                source, epochs=None, may_be_empty=True, shards=source.shards if is_own else ()
            )
        )
        self._sources.append(DatasetIterator(endless, Passes.starting_at(self.pass_number)))

    def close(self) -> None:
        """Releases the files and threads now."""
        self._sources[-1].close()

    def state_dict(self) -> dict[str, Any]:
        own, *padding = (source.state_dict() for source in self._sources)
        return {
            "version": _VERSION,
            "quota": self._quota,
            "delivered": self._delivered,
            "own": own,
            "padding": padding,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            if state["version"] != _VERSION:
                raise InvalidArgumentError(
                    f"This state has version {state['version']!r}, and opdock reads {_VERSION}."
                )
            quota, delivered, own, padding = map(
                state.__getitem__, ("quota", "delivered", "own", "padding")
            )
            padding = list(padding)
        except (KeyError, TypeError) as error:
            raise InvalidArgumentError(
                f"This is not the state of a levelled dataset, or of to_torch: {error!r}."
            ) from None
        self._sources[0].load_state_dict(own)
        if quota != self._quota:
            raise InvalidArgumentError(
                f"This state is of another uneven: the quota was {quota} and is now {self._quota}."
            )
        self.pass_number = own["pass"]
        most = 1 << 62 if self._quota is None else self._quota
        self._delivered = self.began_at = integer("delivered", delivered, range(most + 1))
        self._has_too_many = False
        del self._sources[1:]
        for saved in padding:
            self._add_padding()
            self._sources[-1].load_state_dict(saved)
