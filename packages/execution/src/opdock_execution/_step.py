"""A node as a run calls it, and the straight-line Python that calls one after another.

To compile takes 25 µs a node, once. A loop over the steps would make every run of small tensors
10% to 25% slower.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock.errors import InternalError, add_note
from opdock.modes import Prepared
from opdock_execution._declared import check_result
from opdock_execution._inference import call_again
from opdock_execution._nest import map_leaves
from opdock_execution._node import Node

_SELF_DESCRIBING = (np.number, np.bool_, *dtypes.BARE)  # Their class tells their dtype and shape.

# Only numbers fill these in, so nothing from a graph is ever code.
_SEGMENT = """
def run(values):
    try:
{steps}
    except Exception as error:
        step.blame(error, locals())
        raise
    return [{results}]
"""
_GIVES_ONE = """
        step = step{index}
        {outputs} = call{index}({inputs})
        if type({outputs}) is not ndarray or {outputs}.dtype is not step.dtype or \
                {outputs}.shape != step.shape:
            {outputs} = step.tensor_in({outputs})
"""
_GIVES_OTHERS = """
        step = step{index}
        [{outputs}] = step.tensors_in(call{index}({inputs}))
"""


class Step:
    """Calls `prepared`, or without that the op in the current mode, and checks each output.

    `inputs`, `outputs` and `last_uses` are slots: the numbers of a run's values. Runs repeat, so it
    remembers what last met `specs`: the `dtype` and `shape` of an array, the class of a scalar, or
    the shape and dtype of each of several arrays.
    """

    def __init__(
        self,
        node: Node,
        specs: list[Any],
        prepared: Prepared | None,
        inputs: list[Any],
        outputs: range,
        last_uses: set[int],
    ) -> None:
        self.node, self._specs, self._prepared = node, specs, prepared
        self.call = prepared.function if prepared else functools.partial(_call_in_mode, node)
        self.inputs, self.outputs, self.last_uses = inputs, outputs, last_uses
        self._is_bare = node.op.definition.result_type is None
        self.gives_one = self._is_bare and type(specs[0]) is not list
        self.dtype: Any = None
        self.shape: Any = None
        self._scalar: type | None = None
        self._arrays: list[Any] | None = None

    def tensor_in(self, result: Any) -> Tensor:
        """The one output, from what `call` returned."""
        if type(result) is self._scalar:
            return result if isinstance(result, dtypes.BARE) else np.asarray(result)
        (tensor,) = self._checked(result)
        if isinstance(result, _SELF_DESCRIBING):
            self._scalar = type(result)
        elif _is_numeric_array(tensor):
            self.shape, self.dtype = tensor.shape, tensor.dtype
        return tensor

    def tensors_in(self, result: Any) -> list[Tensor]:
        if type(result) is list and self._is_bare and _array_types(result) == self._arrays:
            return result
        return self._checked(result)

    def _checked(self, result: Any) -> list[Tensor]:
        finished = self._prepared.finish(result) if self._prepared else result
        tensors = self.node.op.definition.flatten(finished)
        if (types := _array_types(tensors)) != self._arrays:
            check_result(self.node.op, self._specs, finished)
            self._arrays = types if all(map(_is_numeric_array, tensors)) else None
        return tensors

    def blame(self, error: Exception, variables: dict[str, Any]) -> None:
        """Notes this node on `error`, or raises the op's clearer one with that note."""
        note = f"In the node {self.node.name} ({self.node.op.name})."
        if self._prepared and not isinstance(error, InternalError):
            values = variables["values"]
            inputs = map_leaves(lambda slot: variables.get(f"v{slot}", values[slot]), self.inputs)
            try:
                self._prepared.explain(error, inputs)
            except Exception as clearer:
                add_note(clearer, note)
                raise
        add_note(error, note)


def _array_types(tensors: list[Any]) -> list[Any]:
    return [type(y) is np.ndarray and (y.shape, y.dtype) for y in tensors]


def _is_numeric_array(tensor: Any) -> bool:
    """NumPy's dtype does not tell what an array of objects holds."""
    return type(tensor) is np.ndarray and not tensor.dtype.hasobject


def _call_in_mode(node: Node, *inputs: Any) -> Any:
    if not node.device:
        return call_again(node.op, inputs, node.attrs)
    with opdock.device(node.device):
        return call_again(node.op, inputs, node.attrs)


def segment(steps: Sequence[Step], results: Collection[int]) -> Callable[[list[Any]], list[Any]]:
    """A function that runs `steps` and returns the slots `results`.

    Its argument has a place for every slot, and holds those that other segments make or use.
    """
    made = {slot for step in steps for slot in step.outputs}
    local = made & {*results, *(slot for step in steps for slot in step.last_uses)}

    def text(slots: Any) -> str:
        if type(slots) is int:
            return f"v{slots}" if slots in local else f"values[{slots}]"
        return "None" if slots is None else f"[{', '.join(map(text, slots))}]"

    scope: dict[str, Any] = {"ndarray": np.ndarray}
    lines = []
    for index, step in enumerate(steps):
        scope[f"step{index}"], scope[f"call{index}"] = step, step.call
        inputs, outputs = text(step.inputs)[1:-1], text(step.outputs)[1:-1]
        form = _GIVES_ONE if step.gives_one else _GIVES_OTHERS
        lines.append(form.format(index=index, inputs=inputs, outputs=outputs))
        lines += [f"        {text(slot)} = None\n" for slot in sorted(step.last_uses)]
    source = _SEGMENT.format(steps="".join(lines) or "        pass", results=text(results)[1:-1])
    return FunctionType(_compiled(source).replace(), scope)  # A copy adapts to this scope alone.


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    module = compile(source, "<opdock graph>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))
