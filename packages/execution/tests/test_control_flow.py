import numpy as np
import pytest

import opdock
import opdock_execution as ex
from opdock import raw_ops as ops
from opdock.errors import InvalidArgumentError, UnimplementedError
from opdock_testing import check_gradients

X = np.array([0.5, 1.5])


def power_then_branch(x, w):
    _, y = ops.While([0, x], cond=lambda i, y: ops.Less(i, 3), body=lambda i, y: (i + 1, y * w))
    branches = {"then_branch": lambda y: y * w, "else_branch": "Exp"}
    return ops.If(ops.Less(0, ops.Sum(y, 0)), [y], Tout=["float64"], **branches)[0]


def gradients(x, w):
    with ex.Tape() as tape:
        watched = tape.watch([x, w])
        y = power_then_branch(*watched)
    return tape.gradient(y, watched)


@pytest.mark.parametrize("sign", [1, -1])
def test_values_and_gradients_agree_in_every_arrangement(sign):
    x, w = sign * X, np.array(0.9)
    graph = ex.trace(power_then_branch, x, w)
    np.testing.assert_allclose(graph(x, w), x * w**4 if sign > 0 else np.exp(x * w**3))
    check_gradients(graph, x, w)
    traced = ex.trace(gradients, x, w)
    for each in (traced, ex.Graph.from_graph_def(traced.to_graph_def())):
        for found, expected in zip(each(x, w), gradients(x, w), strict=True):
            np.testing.assert_allclose(found, expected)


def test_only_the_chosen_branch_has_effects(store):
    branches = {"then_branch": lambda: ops.Put("yes", ""), "else_branch": lambda: ops.Put("no", "")}
    graph = ex.trace(lambda flag: ops.If(flag, [], Tout=[], **branches), True)
    graph(False)
    graph(True)
    assert store.log == ["put no", "put yes"]


def test_a_pure_call_that_is_not_used_is_pruned(store):
    ex.trace(lambda x: ops.PartitionedCall([b"a", x], Tout=[x.dtype], f="Pass") and x, X)(X)
    assert store.log == []


def test_a_loop_may_change_its_shapes():
    def doubled(x):
        loop = {"cond": lambda y: ops.Sum(y, 0) < 7, "body": lambda y: ops.ConcatV2([y, y], 0)}
        return ops.While([x], **loop)[0]

    graph = ex.trace(doubled, X)
    assert (graph.outputs[0].shape, graph(X).shape) == ((None,), (8,))


def test_functions_by_object_and_by_name():
    @ex.function
    def double(x):
        return x + x

    graph, other = ex.trace(lambda x: x + x, X), ex.trace(lambda x: x, X)
    assert graph.name != other.name
    for function in (double, "double", double.name, graph, graph.name):
        with opdock.Operation("PartitionedCall") as operation:
            operation.add_input_list([X])
            operation.set_attr("Tout", ["float64"])
            operation.set_attr("f", function)
            assert operation.execute()[0].tolist() == [1, 3]


@pytest.mark.parametrize("run", [lambda f: f(X), lambda f: ex.trace(f, X)])
def test_a_function_must_return_the_declared_types(run):
    with pytest.raises(InvalidArgumentError, match=r"must return \['int32'\]"):
        run(lambda x: ops.PartitionedCall([x], Tout=["int32"], f="Neg"))


def test_a_traced_gradient_never_repeats_an_effect(store):
    def function(x):
        with ex.Tape() as tape:
            x = tape.watch(x)
            branches = {"then_branch": lambda: (ops.Put("a", ""), x), "else_branch": lambda: x}
            y = ops.If(True, [], Tout=[x.dtype], **branches)
        return tape.gradient(y, x)

    with pytest.raises(UnimplementedError, match="side effects"):
        ex.trace(function, X)


def test_a_loop_of_graphs_checks_each_turn_that_could_fail():
    cond = ex.trace(lambda y: ops.Sum(y, 0) < 7, X)
    growing = ex.trace(lambda y: ops.ConcatV2([y, y], 0), X)
    with pytest.raises(InvalidArgumentError, match=r"is float64\[2\], but got float64\[4\]"):
        ops.While([X], cond=cond, body=growing)
    with pytest.raises(InvalidArgumentError, match=r"is float64\[2\], but got float64\[1\]"):
        ops.While([X[:1]], cond=cond, body=ex.trace(lambda y: y + y, X))
    narrow = opdock.op("Narrow")(lambda y: (y * 9).astype("float32"))
    graph = ex.trace(lambda x: ops.While([x], cond=lambda y: ops.Sum(y, 0) < 7, body=narrow), X)
    with pytest.raises(InvalidArgumentError, match="must return"):
        graph(X)


def test_a_loop_keeps_a_dtype_that_was_not_declared():
    same = opdock.op("Same")(lambda x: x)
    loop = {"cond": lambda y: ops.Sum(y, 0) < 2, "body": lambda y: np.full(2, 9, "float32")}
    with pytest.raises(InvalidArgumentError, match="must return"):
        ex.trace(lambda x: ops.While([same(x)], **loop), X)(-X)


def test_a_loop_hands_out_no_constant_of_its_body():
    loop = {"cond": ex.trace(lambda y: ops.Sum(y, 0) < 2, X), "body": ex.trace(lambda y: X, X)}
    ops.While([-X], **loop)[0][:] = 9
    assert ops.While([-X], **loop)[0].tolist() == X.tolist()
