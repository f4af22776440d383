"""A call remembers how the last like it was bound and run, and that must never show."""

import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import pytest

import opdock
from opdock import Tensor, dtypes, modes
from opdock.errors import InvalidArgumentError

OfT = Annotated[Tensor, "T"]
X = np.ones(2, np.float32)


@opdock.op("Pair")
def pair(x: OfT, y: OfT, *, T: dtypes.DType, flag: bool = False, count: int = 0) -> Any:
    return {"seen": (x, y, T, flag, count)}


@opdock.op("Mixed")
def mixed(x: Annotated[int, "int32"], y: Annotated[Tensor, "U"], *, U: dtypes.DType = "int64"):
    return {"seen": (x, y, U)}


@opdock.op("Lists")
def lists(x: list[OfT], y: OfT, *, T: dtypes.DType):
    return {"seen": (x, y, T)}


@opdock.op("Scalars")
def scalars(x: list[int], y: bytes):
    return {"seen": (x, y)}


VALUES = [
    *(1, 2**40, 2**64, -1, 0.5, True, "a", b"b", None, np.float32(2), np.int64(3)),
    *([], [1], [0.5], [2**40], [[1], [1, 2]], ["a"], (1, 2)),
    *(np.ones(shape, dtype) for shape in ((), (1,)) for dtype in ("f", "d", "int32", "int64")),
    *(np.array([], object), np.array([b"a"]), np.array([b"a"], object), np.array(b"a", object)),
    *([X], [X, X], [X, 1], [X.astype("d")], [np.array(1, "int64")], [np.array([1], "int64")]),
]
GIVEN = [{}] * 5 + [{"T": "int32"}, {"T": None}, {"flag": True}, {"flag": 1}, {"count": True}]
GIVEN += [{"T": np.dtype(name)} for name in ("float32", "int32")]


def outcome(op, x, y, given):
    try:
        return repr(op(x, y, **given))
    except (InvalidArgumentError, OverflowError) as error:
        return repr(error)


@pytest.mark.parametrize("op", [pair, mixed, lists, scalars])
def test_a_call_gives_what_it_would_as_the_first(op):
    rng = random.Random(0)
    calls = [(x, y, rng.choice(GIVEN)) for x in VALUES for y in VALUES]
    with opdock.Runtime([]).activate() as runtime:
        expected = []
        for call in calls:
            runtime.calls.clear()
            expected.append(outcome(op, *call))
        assert any("seen" in text for text in expected)
        for index in rng.sample(range(len(calls)), len(calls)):
            assert [outcome(op, *calls[index]) for _ in range(3)] == [expected[index]] * 3


def serving(*ops):
    specs = [opdock.KernelSpec(op.name, op, priority=rank) for rank, op in enumerate(ops)]
    return opdock.Runtime([SimpleNamespace(opdock_kernels=opdock.hookimpl(lambda: specs))])


def test_a_repeated_call_follows_the_mode_and_the_device():
    class Mute(modes.Mode):
        def execute(self, op, inputs, attrs):
            return "mute"

    first = opdock.op("Which")(lambda x: b"first")
    with serving(first).activate():
        assert [first(X) for _ in range(3)] == [b"first"] * 3
        with Mute().activate():
            assert first(X) == "mute"
        with opdock.device("GPU"), pytest.raises(InvalidArgumentError, match="No device matches"):
            first(X)
        with pytest.raises(InvalidArgumentError, match="takes 1 inputs"):
            first(X, X)


def test_each_runtime_runs_its_own_kernel():
    first = opdock.op("Which")(lambda x: b"first")
    second = opdock.op("Which")(lambda x: b"second")
    for ops, expected in (([first], b"first"), ([first, second], b"second")):
        with serving(*ops).activate():
            assert [first(X) for _ in range(3)] == [expected] * 3


def test_a_function_name_is_looked_up_on_each_call():
    @opdock.op("Apply")
    def apply(*, f: Callable[..., Any]):
        return f()

    for text in (b"a", b"a", b"a", b"b"):
        modes.named_functions["latest"] = function = lambda text=text: text
        assert apply(f="latest") == function()


def test_a_tensor_attribute_is_made_for_each_call():
    @opdock.op("Value")
    def value(*, tensor: Tensor):
        return tensor

    for _ in range(3):
        result = value(tensor=1)
        assert result == 1
        result += 1


def test_a_list_stays_the_callers():
    @opdock.op("Last")
    def last(values: list[OfT]) -> OfT:
        return values.pop()

    values = [X, X]
    assert [last(values) is X for _ in range(3)] == [True] * 3


def test_precedents_are_bounded():
    with opdock.Runtime([]).activate() as runtime:
        for count in range(5000):
            pair(X, X, count=count)
        assert 0 < len(runtime.calls) < 5000


def test_takes_explain_and_specialise():
    def explain(error, inputs):
        if isinstance(error, IndexError):
            raise InvalidArgumentError(f"Too short: {inputs[0].shape}.") from None

    def specialise(x, *, index):
        asked.append((x, index))
        return lambda x: (used.append(index), x[index])[1]

    @opdock.op("Pick", takes=["float32"], explain=explain, specialise=specialise)
    def pick(x: OfT, *, index: int) -> OfT:
        return x[index]

    asked, used = [], []
    with opdock.Runtime([]).activate():
        for _ in range(4):
            assert repr(pick(X, index=1)) == repr(np.array(1, "float32"))
            with pytest.raises(InvalidArgumentError, match=r"Too short: \(2,\)"):
                pick(X, index=2)
            with pytest.raises(InvalidArgumentError, match="Pick takes float32, not int32"):
                pick([1], index=0)
    assert asked == [(dtypes.TensorSpec(None, "float32"), index) for index in (1, 2)]
    assert used == [1, 2] * 3
    with pytest.raises(InvalidArgumentError, match="needs a type attribute"):
        opdock.op("Untyped", takes=["float32"])(lambda x: x)
