"""A graph, pruned for some feeds and fetches and laid out as a list of steps."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import ref

import numpy as np

from opdock import DeviceSpec, Runtime, Tensor, current_runtime, dtypes
from opdock.devices import HOST, constraint, parse_name
from opdock.errors import InvalidArgumentError
from opdock.modes import EAGER, Prepared, current_mode, prepare
from opdock_execution import graph_ops
from opdock_execution._nest import leaves, map_leaves
from opdock_execution._node import Key, Node, Symbol, needed
from opdock_execution._step import Step, segment
from opdock_execution._values import thawed

Flat = Callable[[list[Tensor]], list[Tensor]]

_SEGMENT_LENGTH = 1000  # Steps. The compiler's memory grows with a function's length.
_ON_HOST = (np.ndarray, *dtypes.BARE)


class RunPlan:
    """A run's slots are the feeds, and then each node's outputs."""

    def __init__(
        self,
        nodes: list[Node],
        fed: Sequence[Symbol],
        fetched: Sequence[Symbol],
        targets: list[Node],
    ) -> None:
        self._slots: dict[Key, int] = {symbol.key: slot for slot, symbol in enumerate(fed)}
        self._fed_count = len(fed)
        # Shapes may have been inferred from the value of a constant that is now fed another.
        self._trusts_shapes = all(symbol.spec.value is None for symbol in fed)
        self._unfed: list[Tensor] = []
        self._calls: list[tuple[Node, list[Any], range]] = []
        roots = targets + [symbol.node for symbol in fetched if symbol.key not in self._slots]
        live = needed(nodes, roots, self._slots)
        unfed = [n.name for n in live if n.op.name == "Placeholder" and (n, 0) not in self._slots]
        if unfed:
            raise InvalidArgumentError(f"The graph needs a value for {', '.join(unfed)}.")
        for node in live:
            self._add(node)
        self._results = [self._slots[symbol.key] for symbol in fetched]
        self._eager: tuple[ref[Runtime], Flat] | None = None
        del self._slots

    def _add(self, node: Node) -> None:
        inputs = map_leaves(lambda symbol: self._slots[symbol.key], node.inputs)
        if node.op is graph_ops.output:
            self._slots.setdefault((node, 0), inputs[0])
            return
        first = self._fed_count + len(self._unfed)
        outputs = range(first, first + len(leaves(node.outputs)))
        for index, slot in enumerate(outputs):
            self._slots.setdefault((node, index), slot)  # A feed overrides what it makes.
            self._unfed.append(node.attrs["value"] if node.op.name == "Const" else None)
        if node.op.name not in ("Const", "Placeholder"):
            self._calls.append((node, inputs, outputs))

    def run(self, feeds: list[Tensor]) -> list[Tensor]:
        """Runs the steps in the current mode."""
        return [*map(thawed, self.function_for(feeds)(feeds))]

    def function_for(self, feeds: list[Tensor]) -> Flat:
        """`run` here and now on feeds like these, but its results may be the graph's constants."""
        if current_mode() is not EAGER or constraint() is not None or not _are_numpy(feeds):
            return self._replayed
        eager = self._eager
        if eager is None or eager[0]() is not current_runtime():
            is_numpy = _are_numpy(leaves(self._unfed))
            eager = self._eager = ref(current_runtime()), self._function(is_prepared=is_numpy)
        return eager[1]

    @functools.cached_property
    def _replayed(self) -> Flat:
        return self._function(is_prepared=False)

    def _function(self, is_prepared: bool) -> Flat:
        start = [None] * self._fed_count + self._unfed
        seen = {*self._results, *(slot for slot, x in enumerate(start) if x is not None)}
        steps = []
        for node, inputs, outputs in reversed(self._calls):
            last_uses = {*leaves(inputs), *outputs} - seen
            seen |= last_uses
            prepared = self._prepared(node, inputs, start) if is_prepared else None
            specs = map_leaves(self._trusted, node.outputs)
            steps.append(Step(node, specs, prepared, inputs, outputs, last_uses))
        steps.reverse()
        *firsts, last = range(0, len(steps) or 1, _SEGMENT_LENGTH)
        leading = [segment(steps[first : first + _SEGMENT_LENGTH], ()) for first in firsts]
        final, unfed = segment(steps[last:], self._results), self._unfed

        def function(feeds: list[Tensor]) -> list[Tensor]:
            values = feeds + unfed
            for each in leading:
                each(values)
            return final(values)

        return function

    def _prepared(self, node: Node, inputs: list[Any], start: list[Tensor]) -> Prepared | None:
        if not _is_checked(node):
            return None
        slots = iter(leaves(inputs))
        specs = map_leaves(
            lambda x: self._trusted(x.spec)._replace(value=start[next(slots)]), node.inputs
        )
        return prepare(node.op, specs, node.attrs)

    def _trusted(self, spec: dtypes.TensorSpec) -> dtypes.TensorSpec:
        return spec if self._trusts_shapes else spec._replace(shape=None)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_eager": None}  # Generated functions cannot be pickled.
        return {name: value for name, value in state.items() if name != "_replayed"}


def _are_numpy(tensors: Iterable[Tensor]) -> bool:
    for tensor in tensors:  # noqa: SIM110  A generator costs more than a small graph's op.
        if not isinstance(tensor, _ON_HOST):
            return False
    return True


def _is_checked(node: Node) -> bool:
    """Whether tracing made every check that a call would, and its device constrains nothing."""
    is_free = not node.device or (
        parse_name(node.device).matches(HOST.parsed_name)
        and not current_runtime().registry(DeviceSpec).candidates
    )
    return is_free and all(
        x.dtype and (x.shape == () or not arg.is_scalar)
        for arg, symbols in zip(node.op.definition.inputs, node.inputs, strict=True)
        for x in leaves(symbols)
    )
