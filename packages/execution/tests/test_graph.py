import pickle
import sys
import weakref
from typing import Annotated

import numpy as np
import pytest

import opdock
import opdock_execution as ex
from opdock import raw_ops as ops
from opdock.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from opdock_testing import isolated_runtime

X = np.array([1.0, 2.0], np.float32)


def test_tracing_infers_shapes_and_runs_nothing(store):
    graph = ex.trace(
        lambda x, w: (ops.Sum(x @ w, 1) < 0, ops.Get("a")),
        ex.TensorSpec([None, 2], np.float32),
        np.ones((2, 3), "f"),
    )
    assert [(y.dtype, y.shape) for y in graph.outputs] == [("bool", (None,)), ("string", ())]
    assert store.log == []
    for value in (b"one", b"two"):
        store.values[b"a"] = value
        assert graph(np.ones((5, 2), "f"), np.ones((2, 3), "f"))[1] == value
    with pytest.raises(InvalidArgumentError, match=r"MatMul: .*\[2\]"):
        ex.trace(lambda x: x @ x, X)


def test_dead_nodes_are_pruned_and_effects_stay_in_order(store):
    def function(x):
        ops.Put("a", "1")
        ops.Get("dead")
        before = ops.Get("a")
        ops.Pass("dead", x)
        ops.Put("a", "2")
        return ops.Get("a"), before

    graph = ex.trace(function, X)
    for each in (graph, ex.Graph.from_graph_def(graph.to_graph_def())):
        store.log.clear()
        assert list(each(X)) == [b"2", b"1"]
        assert store.log == ["put a", "get a", "put a", "get a"]
        store.log.clear()
        each.run({"x": X}, "x")
        assert store.log.count("put a") == 2


def test_feeds_and_fetches():
    graph = ex.trace(lambda x, y: {"sum": ops.Exp(x) + y}, X, X)
    assert graph.run([X, X])["sum"].tolist() == (np.exp(X) + X).tolist()
    assert graph.run({"Exp:0": [1, 1], "y": X}, ["AddV2"])[0].tolist() == [2, 3]
    assert graph.run({graph.inputs[0]: [0, 0]}, {"e": "Exp"})["e"].tolist() == [1, 1]
    with pytest.raises(InvalidArgumentError, match="needs a value for x, y"):
        graph.run()
    with pytest.raises(NotFoundError, match="Did you mean 'AddV2'"):
        graph.run([X, X], "AddV")
    for wrong in (X.astype("d"), X[:1]):
        with pytest.raises(InvalidArgumentError, match=r"input y is float32\[2\]"):
            graph(X, wrong)
    with pytest.raises(InvalidArgumentError, match="The graph takes"):
        graph(X)


def test_intermediates_are_freed_during_a_run():
    made, alive = [], []

    @opdock.op("Fresh", effect="pure")
    def fresh(x):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(result := x + 1))
        return result

    ex.trace(lambda x: fresh(fresh(fresh(fresh(x)))), X)(X)
    assert alive == [0, 1, 1, 1]


def test_a_long_chain_does_not_recurse():
    def chain(x):
        for _ in range(2 * sys.getrecursionlimit()):
            x = -x
        return x

    graph = ex.Graph.from_graph_def(ex.trace(chain, 1.0).to_graph_def())
    with ex.Tape() as tape:
        x = tape.watch(3.0)
        y = graph(x)
    assert (graph(3.0), tape.gradient(y, x)) == (3, 1)


def test_constants_belong_to_the_graph():
    array = X.copy()

    def function():
        first = ops.Identity(array)
        array[0] = 5
        return first, ops.Identity(array)

    graph = ex.trace(function)
    array[:] = 0
    graph()[0][:] = 0
    assert [y.tolist() for y in graph()] == [[1, 2], [5, 2]]


def test_an_op_that_declares_nothing_can_be_traced():
    triple = opdock.op("Triple")(lambda x: x * 3)
    graph = ex.trace(lambda x: ops.AddN([triple(x) * 0.1, 1 + triple(x)]), np.ones(2))
    assert graph(np.ones(2)).tolist() == [3 * 0.1 + 4] * 2


def test_symbols_refuse_to_be_values_or_to_leave():
    leaked = []

    def function(x):
        leaked.append(x)
        for use in (bool, float, np.asarray, lambda x: x == 0, lambda x: x.numpy()):
            with pytest.raises(ex.ConversionError, match="no value until"):
                use(x)

    ex.trace(function, 1.0)
    for use in (ops.Neg, lambda x: ex.trace(lambda: -x)):
        with pytest.raises(FailedPreconditionError, match="outside the trace"):
            use(leaked[0])


def test_an_error_names_its_node(store):
    with pytest.raises(NotFoundError) as caught:
        ex.trace(lambda: ops.Get("a"))()
    assert caught.value.__notes__ == ["In the node Get (Get)."]


def test_a_device_is_recorded_and_applied_at_the_run():
    def function(x):
        with opdock.Operation("Neg", "ACME:1") as operation:
            operation.add_input(x)
            return operation.execute()

    graph = ex.trace(function, X)
    with pytest.raises(InvalidArgumentError, match="No device matches '/device:ACME:1'"):
        graph(X)
    assert ex.Graph.from_graph_def(graph.to_graph_def(), clear_devices=True)(X)[0] == -1


def test_printing_and_drawing(store):
    graph = ex.trace(lambda x: (ops.Put('a"\x1b', "b"), ops.Sum(x, 0, keep_dims=True))[1], X)
    assert str(graph).splitlines()[1:] == [
        """  Const: string[] = Const(value=b'a"\\x1b')""",
        "  Const_1: string[] = Const(value=b'b')",
        "  Put = Put(Const, Const_1)",
        "  Const_2: int32[] = Const(value=0)",
        "  Sum: float32[1] = Sum(x, Const_2, keep_dims=True)",
        "  output_0: float32[1] = Identity(Sum) after Put",
        "  return output_0",
    ]
    dot = graph.to_dot()
    assert """n1 [label="Const\\nvalue=b'a\\"\\\\x1b'\\nstring[]"];""" in dot
    assert "n0 -> n5;" in dot
    assert "n3 -> n6 [style=dashed];" in dot


def test_function_traces_once_for_each_signature():
    @ex.function
    def scale(x, factor=2, *, extra=None):
        return x * factor + (extra["b"] if extra else 0)

    for arguments, count in [
        ((X,), 1),
        ((X + 1,), 1),
        ((X[:1],), 2),
        ((X.astype("d"),), 3),
        ((X, 3), 4),
        ((X, 3), 4),
        ((X, X), 5),
        ((X, -X), 5),
    ]:
        assert scale(*arguments).tolist() == (arguments[0] * (*arguments, 2)[1]).tolist()
        assert len(scale.graphs) == count
    assert scale(x=X).tolist() == [2, 4]
    assert len(scale.graphs) == 5
    assert [scale(X, extra={"b": b}).tolist() for b in (X, -X)] == [[3, 6], [1, 2]]
    assert len(scale.graphs) == 6


def test_function_as_a_method_and_inside_a_trace():
    class Model:
        def __init__(self, bias):
            self.bias = bias

        @ex.function
        def apply(self, x):
            return x + self.bias

    graph = ex.trace(lambda x: Model(1).apply(Model(X).apply(x)), X)
    assert graph(X).tolist() == [3, 5]


def test_values_cross_the_segments_of_a_long_graph():
    def function(x):
        early, pieces = x + 1, ops.Split(0, x, num_split=2)
        y = early
        for _ in range(2500):
            y = y + early
        return early, y * pieces[1], x

    graph = ex.trace(function, X)
    for _ in range(2):
        assert [y.tolist() for y in graph(X)] == [[2, 3], [10004, 15006], [1, 2]]


def test_an_error_names_the_node_and_its_inputs():
    spec = ex.TensorSpec((None,), "float32")
    graph = ex.trace(lambda x, y: -x * y, spec, spec)
    with pytest.raises(InvalidArgumentError, match=r"float32\[2\], float32\[3\]") as caught:
        graph(X, np.ones(3, "f"))
    assert caught.value.__notes__ == ["In the node Mul (Mul)."]


def test_no_name_becomes_code():
    graph = ex.trace(lambda x: -x, X)
    for node in graph.nodes:
        node.name += "\n1/0'\"{}"
    assert graph(X).tolist() == [-1, -2]


def test_a_graph_that_has_run_follows_the_runtime_and_pickles():
    graph = ex.trace(lambda x: -x, X)
    assert graph(X).tolist() == [-1, -2]

    @opdock.op("Neg", effect="pure")
    def other(x: Annotated[opdock.Tensor, "T"]) -> Annotated[opdock.Tensor, "T"]:
        return x * 7

    with isolated_runtime(opdock.KernelSpec("Neg", other, priority=1)).activate():
        assert graph(X).tolist() == [7, 14]
    with ex.Profiler():
        graph(X)
    assert pickle.loads(pickle.dumps(graph))(X).tolist() == graph(X).tolist() == [-1, -2]


def test_a_fed_constant_is_not_baked_in():
    graph = ex.trace(lambda x: ops.ConcatV2([x, x], 0), np.ones((1, 1), "f"))
    assert graph([[1]]).shape == (2, 1)
    assert graph.run({"x": [[1]], "Const": 1}).shape == (1, 2)
