import itertools
import pickle
from typing import Annotated

import array_api_strict
import numpy as np
import pytest

import opdock
import opdock_execution as ex
import opdock_math.plugin
from opdock import devices, dtypes
from opdock import raw_ops as ops
from opdock.errors import InvalidArgumentError, NotFoundError
from opdock_testing import check_gradients, isolated_runtime, strict_devices


def assert_close(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected)


def sample(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def shapeless(function, count):
    return ex.trace(function, *[ex.TensorSpec(None, "float64")] * count)


A, ROW = sample(2, 3), sample(3, seed=1)
CALLS = {
    **{
        name: ((A, ROW), {})
        for name in ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Pow", "Less", "BiasAdd")
    },
    **{
        name: ((A,), {})
        for name in (
            "Neg",
            "Exp",
            "Log",
            "Sigmoid",
            "Tanh",
            "Floor",
            "Identity",
            "ZerosLike",
            "OnesLike",
            "Shape",
        )
    },
    **{name: ((A, 1), {}) for name in ("Sum", "Mean", "ExpandDims")},
    **{name: (([A, A],), {}) for name in ("AddN", "Pack")},
    "Conj": ((A * 1j,), {}),
    "Cast": ((A + 1j,), {"DstT": "int8"}),
    "MatMul": ((A, A), {"transpose_a": True}),
    "Reshape": ((A, [-1]), {}),
    "Fill": (([2], 1.0), {}),
    "BroadcastTo": ((ROW, [2, 3]), {}),
    "BroadcastGradientArgs": (([2, 1], [3]), {}),
    "Unpack": ((A,), {"num": 2}),
    "ConcatV2": (([A, A], 1), {}),
    "Split": ((1, A), {"num_split": 3}),
    "StridedSlice": ((A, [0, 9], [9, -9], [1, -2]), {}),
}


@pytest.fixture
def _strict():
    with isolated_runtime(*strict_devices.opdock_devices()).activate():
        yield


@pytest.mark.usefixtures("_strict")
@pytest.mark.parametrize("name", CALLS)
def test_kernels_keep_to_the_array_api(name):
    op, (inputs, attrs) = getattr(ops, name), CALLS[name]
    with opdock.device("STRICT:1"):
        found = op.definition.flatten(op(*inputs, **attrs))
    for y, expected in zip(found, op.definition.flatten(op(*inputs, **attrs)), strict=True):
        assert type(expected) is np.ndarray
        assert devices.device_of(y).name.endswith("STRICT:1")
        assert_close(devices.copy_to(y, "CPU"), expected)
    assert pickle.loads(pickle.dumps(op)) is op


SPECIALISED = {
    **{name: ((A, ROW), {}) for name in ("Maximum", "Minimum", "Greater")},
    **{name: ((A, A[::-1].round()), {}) for name in ("LessEqual", "GreaterEqual")},
    **{name: ((-A if name == "Abs" else A,), {}) for name in ("Abs", "Sqrt")},
    **CALLS,
}


@pytest.mark.parametrize(
    ("name", "inputs", "attrs"),
    [
        *((name, *call) for name, call in SPECIALISED.items()),
        *((name, (A.round(), A.round()), {}) for name in ("Less", "LessEqual", "GreaterEqual")),
        ("MatMul", (A, A.T), {}),
        ("BiasAdd", (sample(1, 3, 3), ROW), {"data_format": "NCHW"}),
        ("Sum", (A, [-1, 0]), {"keep_dims": True}),
        ("Sum", (A, np.array(1, ">i4")), {}),
        ("Split", (-2, A), {"num_split": 2}),
    ],
)
def test_repeated_calls_and_graphs_give_exactly_what_the_kernel_does(name, inputs, attrs):
    def call():
        return op.definition.flatten(op(*inputs, **attrs))

    op = getattr(ops, name)
    with opdock.device("CPU"):  # No call is prepared under a constraint.
        expected = repr([(y.dtype, y.tolist()) for y in call()])
    for run in (call, call, call, ex.trace(call)):
        assert repr([(y.dtype, y.tolist()) for y in run()]) == expected


def test_a_graph_keeps_another_librarys_arrays():
    x = array_api_strict.asarray(A)
    assert type(ex.trace(ops.Exp, A)(x)) is type(ex.trace(lambda: ops.Exp(x))()) is type(x)


@pytest.mark.parametrize("shape", [(5,), (4, 1), (1, 4), (2, 3, 4), (2100, 3), (3, 2100), (0, 2)])
def test_sums_over_any_axes(shape):
    for x in (sample(*shape), np.asfortranarray(sample(*shape)).astype(">f8")):
        for count, keep in itertools.product(range(x.ndim + 1), (False, True)):
            for axes in itertools.permutations(range(x.ndim), count):
                expected = np.asarray(x.sum(axes, keepdims=keep), "float64")
                assert_close(ops.Sum(x, axes, keep_dims=keep).astype("float64"), expected)


@pytest.mark.parametrize("shape", [(2**21, 2), (2, 2**21)])
def test_a_long_sum_keeps_its_precision(shape):
    total = ops.Sum(np.full(shape, 0.1, "float32"), shape.index(2**21))
    np.testing.assert_allclose(total, 0.1 * 2**21, rtol=3e-5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", ">f8", "complex128"])
def test_a_large_select_keeps_every_bit(dtype):
    rng = np.random.default_rng(0)
    condition, x = rng.random((2, 5000)) < 0.5, rng.integers(0, 3, 5000).astype(dtype)
    y = np.array([[np.nan], [-0.0]] if "f" in dtype else [[0], [1]], dtype)
    for other in (y, y[0, 0, ...], y.astype(y.dtype.newbyteorder("="))):
        found, expected = ops.SelectV2(condition, x, other), np.where(condition, x, other)
        assert found.astype(expected.dtype).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("dtype", "top"), [("int8", 99), ("int64", 2**20), ("int64", 2**28)])
def test_a_large_product_of_integers_is_exact(dtype, top):
    a, b = np.random.default_rng(0).integers(-top, top, (2, 40, 40), dtype)
    assert ops.MatMul(a, b).tobytes() == a.dot(b).tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
def test_a_product_with_a_lone_zero_keeps_nan(dtype):
    zero, row = (np.array([x], dtypes.to_numpy(dtype)) for x in ([0], [np.nan, np.inf, 1]))
    for pair in ((zero, row), (row.T, zero)):
        for product in (ops.MatMul(*pair), ex.function(ops.MatMul)(*pair)):
            assert product.dtype == zero.dtype
            assert np.isnan(product).ravel().tolist() == [True, True, False]


def test_scalars_are_not_widened():
    for dtype in ("float16", "bfloat16", "complex64"):
        x = np.zeros((), dtypes.to_numpy(dtype))
        assert ops.Sigmoid(x).dtype == x.dtype
    assert ops.Mean(np.array([2**60 + 1], "uint64"), 0).tolist() == 2**60 + 1


def test_a_large_sigmoid_is_that_of_its_rows():
    x = np.random.default_rng(0).normal(0, 9, (300, 301)).T
    np.testing.assert_allclose(ops.Sigmoid(x), [ops.Sigmoid(row) for row in x], 1e-14)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_sigmoid_at_its_extremes(dtype):
    found = ops.Sigmoid(np.array([-np.inf, -1e4, -8, 0, 1e4, np.inf, np.nan], dtype))
    np.testing.assert_allclose(found, [0, 0, 3.3535e-4, 0.5, 1, 1, np.nan], rtol=2e-3)


@pytest.mark.usefixtures("_strict")
def test_a_graph_follows_a_value_that_leaves_the_host():
    @opdock.op("Move", effect="pure")
    def move(x: Annotated[opdock.Tensor, "T"]) -> Annotated[opdock.Tensor, "T"]:
        return devices.copy_to(x, "STRICT:1")

    def function(x, y):
        moved = move(x)
        with opdock.device("CPU"):
            back = ops.Exp(moved)
        return ops.Exp(moved * y), back

    graph = shapeless(function, 2)
    for _ in range(2):
        assert [devices.device_of(y).device_type for y in graph(A, ROW)] == ["STRICT", "CPU"]
    with pytest.raises(InvalidArgumentError) as caught:
        graph(A, A.T)
    assert str(caught.value).count("Mul of") == 1


@pytest.mark.usefixtures("_strict")
def test_a_gradient_stays_on_its_device_and_random_numbers_on_the_host():
    with ex.Tape() as tape:
        x = tape.watch(devices.copy_to(A, "STRICT:0"))
        y = ops.Mean(x * x * ROW, [0, 1])
    gradient = tape.gradient(y, x)
    assert devices.device_of(gradient).name.endswith("STRICT:0")
    np.testing.assert_allclose(devices.copy_to(gradient, "CPU"), A * ROW / 3)
    with opdock.device("STRICT"), pytest.raises(NotFoundError, match="kernels are: CPU"):
        ops.RandomUniform([1], dtype="float32")


@pytest.mark.parametrize("name", ["AddV2", "Sub", "Mul", "RealDiv", "Pow"])
@pytest.mark.parametrize(
    "shapes", [((), (2,)), ((2, 1), (1, 2)), ((2, 1, 2), (2, 1)), ((1,), (0,))]
)
def test_gradients_undo_broadcasting(name, shapes):
    x, y = sample(*shapes[0]), sample(*shapes[1], seed=1)
    check_gradients(getattr(ops, name), x, y)
    check_gradients(getattr(ops, name), y + 0.3j, x - 0.2j, order=1)


@pytest.mark.parametrize(("flip_a", "flip_b"), list(itertools.product([False, True], repeat=2)))
def test_matmul_gradients(flip_a, flip_b):
    a, b = sample(1, 2) + 1j, sample(2, 3, seed=1) - 1j
    attrs = {"transpose_a": flip_a, "transpose_b": flip_b}
    check_gradients(
        lambda a, b: ops.MatMul(a, b, **attrs), a.T if flip_a else a, b.T if flip_b else b
    )


@pytest.mark.parametrize("name", ["Sum", "Mean"])
@pytest.mark.parametrize("axis", [[], 0, [-1, 0]])
@pytest.mark.parametrize("keep_dims", [False, True])
def test_reduction_gradients_with_known_and_unknown_shapes(name, axis, keep_dims):
    def function(x):
        return ops.Exp(getattr(ops, name)(ops.Mul(x, ROW), axis, keep_dims=keep_dims))

    def gradient(x):
        with ex.Tape() as tape:
            x = tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    check_gradients(function, A[:, :1] / 4)
    assert_close(shapeless(gradient, 1)(A[:, :1]), gradient(A[:, :1]))


@pytest.mark.parametrize("name", ["Neg", "Exp", "Log", "Sigmoid", "Tanh", "Conj"])
def test_unary_gradients_of_complex_numbers(name):
    check_gradients(getattr(ops, name), ROW + 0.3j)


def test_a_polynomial_has_gradients_at_zero():
    check_gradients(lambda x: ops.Pow(x, [0, 1, 2]), np.zeros(3), order=3)


def test_bias_gradient_with_channels_first():
    check_gradients(lambda x, b: ops.BiasAdd(x, b, data_format="NCHW"), sample(1, 3, 2), ROW)


def test_scalars_and_strings_keep_their_form():
    assert type(ops.Mul(2.0, 3.0)) is type(ops.Sum(A, [0, 1])) is np.ndarray
    assert ops.Add(b"a\0", "b\0") == b"a\0b\0"
    assert ops.Unpack(ops.Pack([b"a\0", b""]), num=2) == [b"a\0", b""]
    assert (ops.Reshape([b"a\0"], []), ops.ZerosLike(b"a")) == (b"a\0", b"")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.Exp([1]), "^Exp takes bfloat16, .*, not int32"),
        (lambda: ops.RealDiv(1, 2), "Use Cast"),
        (lambda: ops.Mul(A, A.T), r"float64\[2, 3\], float64\[3, 2\]"),
        (lambda: ops.AddN([]), "AddN needs"),
        (lambda: ops.Sum(A, 2), "no axis 2"),
        (lambda: ops.Reshape(A, np.array([6.0])), "signed integers"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call()


def test_unseeded_random_numbers_are_uniform_and_fresh():
    first, second = (ops.RandomUniform([10_000], dtype="float16") for _ in range(2))
    assert 0 <= first.min() < first.max() < 1
    assert abs(first.astype("d").mean() - 0.5) < 0.03
    assert not np.array_equal(first, second)


def test_cast_is_advised_only_where_it_can_help():
    with opdock.Runtime([opdock_math.plugin]).activate():
        with pytest.raises(InvalidArgumentError, match="Install opdock-variant-ops"):
            ops.AddN([opdock.Variant()])
        with pytest.raises(InvalidArgumentError, match=r"Neg takes [\w, ]+, not string\.$"):
            ops.Neg(b"text")
