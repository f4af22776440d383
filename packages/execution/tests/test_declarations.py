"""What a mode takes on trust is checked: a kernel's outputs, and that a variant hides no value."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import opdock
import opdock_execution as ex
from opdock import Tensor, errors
from opdock import raw_ops as ops

OfT = Annotated[Tensor, "T"]
X = np.float32([1, 2])


@opdock.op("Halve", effect="pure", shape=lambda x: x.shape)
def halve(x: OfT) -> OfT:
    return x / 2


@opdock.op("Widen", effect="pure")
def widen(x: OfT) -> tuple[OfT, OfT]:
    return x, x.astype("float64")


@opdock.op("First", effect="pure", shape=lambda x: x.shape)
def first(x: OfT) -> OfT:
    return x[:1]


@opdock.op("Forgetful", effect="pure")
def forgetful(x: OfT) -> OfT:
    pass


@pytest.mark.parametrize(
    ("op", "x", "complaint"),
    [
        (halve, np.int32([1]), r"Halve declares its output output as int32\[1\].* float64\[1\]"),
        (widen, X, r"output_1 as float32\[\.\.\.\].* float64\[2\]"),
        (first, X, r"as float32\[2\].* float32\[1\]"),
        (forgetful, X, "gave a NoneType"),
    ],
)
def test_a_graph_holds_a_kernel_to_its_declaration(op, x, complaint):
    with pytest.raises(errors.InternalError, match=complaint):
        ex.function(op)(x)
    with ex.Profiler(), pytest.raises(errors.InternalError, match=complaint):
        ex.trace(op, x)(x)


@pytest.mark.parametrize("x", [X, np.float32(1)])
@pytest.mark.parametrize("spoil", [lambda x: x.astype("float64"), lambda x: x[None], bytes])
def test_a_good_run_does_not_vouch_for_the_next(x, spoil):
    def either(x):
        return x + x if x.sum() > 0 else spoil(x + x)

    @opdock.op("Fickle", effect="pure", shape=lambda x: x.shape, specialise=lambda x: either)
    def one(x: OfT) -> OfT:
        return either(x)

    @opdock.op("Fickle", effect="pure", shape=lambda x, num: [x.shape] * num)
    def several(x: OfT, *, num: int = 2) -> Annotated[list[OfT], "num"]:
        return [x, np.asarray(either(x))]

    for graph in (ex.trace(one, x), ex.trace(lambda x: several(x)[1], x)):
        assert graph(x).tolist() == graph(x).tolist() == (2 * x).tolist()
        with pytest.raises(errors.InternalError, match="Fickle declares"):
            graph(-x)


def test_a_tape_and_a_future_check_dtypes():
    with ex.Tape() as tape, pytest.raises(errors.InternalError, match="Widen declares"):
        widen(tape.watch(X))
    with pytest.raises(errors.InternalError, match="Halve declares"), ex.asynchronous():
        halve(np.int32([1]))


def test_feeding_a_constant_may_change_the_shapes_inferred_from_it():
    graph = ex.trace(lambda x: ops.Reshape(x, [2, 1]), X)
    assert graph.run({"x": X, "Const": [1, 2]}).shape == (1, 2)


@dataclass(frozen=True, slots=True)
class Length(opdock.Variant):
    amount: Tensor
    unit: str = "m"


@opdock.op("Amount", effect="pure")
def amount(length: Length) -> Annotated[Tensor, "float32"]:
    return np.asarray(length.amount)


HIDING = [Length, lambda x: Length({"parts": [Length(x)]}), lambda x: np.array([Length(x)])]


@pytest.mark.parametrize("hide", HIDING)
def test_a_symbol_inside_a_variant_is_refused(hide):
    for function in (hide, lambda x: ops.Identity(hide(x))):
        with pytest.raises(ex.ConversionError, match="Make the variant with an op"):
            ex.function(function)(X)


@pytest.mark.parametrize("hide", HIDING)
def test_so_is_a_watched_value(hide):
    with ex.Tape() as tape:
        x = tape.watch(X)
        for use in (lambda v: ops.AddN([v, v]), tape.watch):
            with pytest.raises(ex.ConversionError, match="gradient would be lost"):
                use(hide(x))
    with pytest.raises(ex.ConversionError, match="gradient would be lost"):
        tape.gradient(hide(x), x)


def test_a_future_inside_a_variant_is_waited_for():
    with ex.asynchronous():
        length = Length(X)
        for _ in range(200):  # More than there are workers.
            length = Length(ops.Neg(amount(length)))
    assert amount(length).tolist() == [1, 2]
