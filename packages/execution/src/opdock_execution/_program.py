"""`Program`: recorded ops, and how to run them."""

import functools
import itertools
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from opdock import Tensor, dtypes
from opdock.dtypes import TensorSpec
from opdock.errors import InvalidArgumentError, NotFoundError, suggest
from opdock_execution import graph_ops
from opdock_execution._inference import spec_of
from opdock_execution._nest import leaves, map_leaves, with_leaves
from opdock_execution._node import Node, Symbol, needed
from opdock_execution._plan import Flat, RunPlan
from opdock_execution._values import either, fits, type_text

_serials = itertools.count()


def identifier(text: str) -> str:
    """`text` as TensorFlow accepts it for the name of a node or function."""
    return re.sub(r"\W", "", text, flags=re.ASCII).lstrip("_") or "unnamed"


def unique_name(name: str) -> str:
    """A name for a function that no other in this process has."""
    return f"{identifier(name)}_{next(_serials)}"


class Program:
    """A graph without its formats, which are built on this. `inputs` and `outputs` are flat lists.

    `nodes` are in running order. `targets` run whatever is fetched. `captures` pairs further
    inputs with the symbolic or watched values that the traced function used from outside.
    """

    def __init__(
        self,
        name: str,
        nodes: list[Node],
        parameters: Sequence[Any],
        result: Any,
        targets: Iterable[Node] = (),
        captures: Iterable[tuple[Symbol, Tensor]] = (),
    ) -> None:
        self.name, self.nodes = name, nodes
        self.inputs: list[Symbol] = leaves(parameters)
        self.outputs: list[Symbol] = leaves(result)
        self.targets, self.captures = list(targets), list(captures)
        self._parameters, self._result = tuple(parameters), result
        self._plans: dict[Hashable, RunPlan] = {}
        self._named: dict[str, Symbol] = {}

    def __call__(self, *inputs: Any) -> Any:
        """Runs the graph like the function that was traced, in the current mode."""
        return self.call_flat(_feeds(self._parameters, inputs))

    def call_flat(self, tensors: list[Tensor], captured: Sequence[Tensor] | None = None) -> Any:
        """Like a call, on one tensor for each of `inputs`, which is taken to fit it."""
        if self.captures:
            given = [value for _, value in self.captures] if captured is None else captured
            tensors = tensors + [dtypes.convert(value) for value in given]
        results = self._whole_plan.run(tensors)
        return results[0] if type(self._result) is Symbol else with_leaves(self._result, results)

    def unchecked(self, first: list[Tensor], later: Sequence[TensorSpec]) -> Flat | None:
        """For a loop, if the tensors `first` and all that meet `later` fit: a call on flat lists.

        It does not check its inputs, and its results may be the graph's own constants.
        """
        if self.captures or any(type(parameter) is not Symbol for parameter in self._parameters):
            return None
        wanted = [symbol.spec for symbol in self.inputs]
        fit = _imply([*map(spec_of, first)], wanted) and _imply(later, wanted)
        return self._whole_plan.function_for(first) if fit else None

    @functools.cached_property
    def checked_outputs(self) -> list[TensorSpec]:
        """What a run makes sure of. An Identity may declare more, but it is not run."""
        specs = []
        for symbol in self.outputs:
            while symbol.node.op is graph_ops.output:
                (symbol,) = symbol.node.inputs
            specs.append(symbol.spec)
        return specs

    @functools.cached_property
    def _whole_plan(self) -> RunPlan:
        fed = self.inputs + [symbol for symbol, _ in self.captures]
        return RunPlan(self.nodes, fed, self.outputs, self.targets)

    def run(self, feeds: Mapping[Any, Any] | Sequence[Any] = (), fetches: Any = None) -> Any:
        """Computes `fetches`, by default the outputs, running only what they and the writes need.

        A tensor is given as a symbol or by name, such as "x" or "Split:1". `feeds` maps any
        tensors to values, or lists the inputs. `fetches` is a tensor, or a list or dict of them.
        """
        pairs = feeds.items() if isinstance(feeds, Mapping) else self._positional(feeds)
        fed = {}
        for name, value in (*self.captures, *pairs):
            symbol = self.tensor(name)
            fed[symbol.key] = symbol, _checked(symbol, value)
        found = map_leaves(self._fetch, self._result if fetches is None else fetches)
        wanted = leaves(found)
        key = tuple(fed), *[item.key if type(item) is Symbol else item for item in wanted]
        if key not in self._plans:
            fetched = [item for item in wanted if type(item) is Symbol]
            targets = [item for item in wanted if type(item) is Node]
            symbols = [symbol for symbol, _ in fed.values()]
            self._plans[key] = RunPlan(self.nodes, symbols, fetched, self.targets + targets)
        results = iter(self._plans[key].run([value for _, value in fed.values()]))
        return map_leaves(lambda item: next(results) if type(item) is Symbol else None, found)

    def _positional(self, feeds: Sequence[Any]) -> Iterable[tuple[Symbol, Any]]:
        if not isinstance(feeds, list | tuple) or len(feeds) > len(self.inputs):
            raise InvalidArgumentError(f"feeds is a dict, or a list of values for {self.inputs}.")
        return zip(self.inputs, feeds, strict=False)

    def _fetch(self, name: str | Symbol) -> Symbol | Node:
        """A node with no outputs is fetched for its effect, and gives None."""
        node = self._by_name.get(name) if isinstance(name, str) else None
        return node if node and not leaves(node.outputs) else self.tensor(name)

    def tensor(self, name: str | Symbol) -> Symbol:
        """The symbol that "node" or "node:index" names."""
        text = name.name if isinstance(name, Symbol) else str(name)
        symbol = self._named.get(text)
        if symbol is None:
            symbol = self._named[text] = self._find(text)
        if isinstance(name, Symbol) and name.node is not symbol.node:
            raise NotFoundError(f"The graph has no {name!r}: it is another graph's.")
        return symbol

    def _find(self, text: str) -> Symbol:
        node_name, _, index = text.partition(":")
        if (node := self._by_name.get(node_name)) is None:
            raise NotFoundError(f"The graph has no {text!r}.{suggest(node_name, self._by_name)}")
        symbols = node.symbols()
        if (index and not index.isdecimal()) or int(index or 0) >= len(symbols):
            raise NotFoundError(f"The graph has no {text!r}: that node has {len(symbols)} outputs.")
        return symbols[int(index or 0)]

    @functools.cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def live_nodes(self) -> list[Node]:
        """The nodes that a call runs."""
        return needed(self.nodes, self.targets + [symbol.node for symbol in self.outputs])

    @functools.cached_property
    def effect(self) -> str:
        """The strongest effect of a call: "pure", "read" or "write"."""
        return strongest(node.effect for node in self.live_nodes())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} of {len(self.nodes):,} nodes>"


def strongest(effects: Iterable[str]) -> str:
    return max(effects, key=("pure", "read", "write").index, default="pure")


def _imply(known: Sequence[TensorSpec], wanted: Sequence[TensorSpec]) -> bool:
    """Whether all tensors that meet `known` meet `wanted`."""
    return len(known) == len(wanted) and all(
        a.dtype and b.dtype in (a.dtype, None) and either(a.shape, b.shape) == b.shape
        for a, b in zip(known, wanted, strict=True)
    )


def _feeds(parameter: Any, value: Any) -> list[Tensor]:
    """The tensors in `value`, checked against the symbols that are nested alike in `parameter`."""
    if type(parameter) is Symbol:
        return [_checked(parameter, value)]
    if parameter is None and value is None:
        return []
    if isinstance(parameter, dict):
        if isinstance(value, dict) and value.keys() == parameter.keys():
            return [x for key in parameter for x in _feeds(parameter[key], value[key])]
    elif parameter is not None and isinstance(value, list | tuple) and len(value) == len(parameter):
        return [x for pair in zip(parameter, value, strict=True) for x in _feeds(*pair)]
    raise InvalidArgumentError(f"The graph takes {parameter!r:.200}, not {value!r:.80}.")


def _checked(symbol: Symbol, value: Any) -> Tensor:
    tensor = dtypes.convert(value, symbol.dtype)
    if not fits(tensor, symbol.dtype, symbol.shape):
        found = type_text(dtypes.dtype_of(tensor), dtypes.shape_of(tensor))
        raise InvalidArgumentError(
            f"The graph's input {symbol.node.name} is {type_text(symbol.dtype, symbol.shape)}, "
            f"but got {found}. Convert it, or trace with a looser TensorSpec."
        )
    return tensor
