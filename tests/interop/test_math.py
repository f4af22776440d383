"""The numeric ops give TensorFlow's values, dtypes and gradients, and refuse what it refuses."""

import numpy as np
import pytest
import tensorflow as tf

import opdock_execution as ex
from opdock import dtypes, errors
from opdock import raw_ops as ops
from opdock_testing import isolated_runtime

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DTYPES = [
    "int8",
    "uint8",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]


def sample(dtype, shape=(2, 3), seed=0):
    real, imaginary = np.random.default_rng(seed).uniform(1, 9, (2, *shape))
    values = real + 1j * imaginary if "complex" in dtype else real
    return np.asarray(values).astype(dtypes.to_numpy(dtype))


def assert_close(ours, theirs):
    theirs = np.asarray(theirs)
    assert (type(ours), ours.dtype, ours.shape) == (np.ndarray, theirs.dtype, theirs.shape)
    tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(ours.dtype.name, 1e-5)
    np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), tolerance, tolerance)


def assert_agrees(name, **arguments):
    def tensors(value):
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            return [tf.constant(item) for item in value]
        return tf.constant(value) if isinstance(value, np.ndarray) else value

    op = getattr(ops, name)
    try:
        theirs = getattr(tf.raw_ops, name)(**{k: tensors(v) for k, v in arguments.items()})
    except (tf.errors.OpError, ValueError, TypeError):
        with pytest.raises(errors.InvalidArgumentError):
            op(**arguments)
        return
    graph = ex.trace(lambda: op.definition.flatten(op(**arguments)))
    for symbol, ours, expected in zip(graph.outputs, graph(), tf.nest.flatten(theirs), strict=True):
        assert_close(ours, expected)
        assert symbol.shape == ours.shape or name == "BroadcastGradientArgs"


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(dtype):
    x, y = sample(dtype), sample(dtype, (3,), seed=1)
    for name in ("AddV2", "Sub", "Mul", "Less", "LessEqual", "Greater", "GreaterEqual", "Equal"):
        assert_agrees(name, x=x, y=y)
    for name in ("Exp", "Log", "Sigmoid", "Tanh", "Floor", "ZerosLike", "OnesLike", "Sqrt"):
        assert_agrees(name, x=x)
    for name in ("Sum", "Mean"):
        assert_agrees(name, input=x if dtype[0] == "u" else -x, axis=1)
    for other in (*DTYPES, "bool"):
        assert_agrees("Cast", x=x, DstT=other)
    assert_agrees("AddN", inputs=[x, x, x])
    for name in ("Maximum", "Minimum"):
        assert_agrees(name, x=x, y=y)
    assert_agrees("Sign", x=x - x[:1])
    assert_agrees("Select", condition=np.array([True, False]), x=x, y=x + x)
    assert_agrees("SelectV2", condition=np.array([[True], [False]]), t=x, e=y)
    assert_agrees("Transpose", x=x, perm=[1, 0])
    if "8" not in dtype:
        assert_agrees("MatMul", a=x, b=x, transpose_a=True)
        assert_agrees("Pow", x=x, y=np.full_like(y, 2))
    if dtype != "uint8":
        assert_agrees("FloorDiv", x=-x, y=y)
        assert_agrees("FloorMod", x=-x, y=y)
        assert_agrees("Abs", x=x - y)
    if "int" not in dtype:
        assert_agrees("RealDiv", x=x, y=y)


def test_edges_and_refusals():
    x, cube = sample("float32"), sample("float32", (2, 3, 4))
    for other in (x.astype("float64"), x.astype("int32"), x.T.copy(), 2, 2.5, x[:1, :1].copy()):
        assert_agrees("Mul", x=x, y=other)
    assert_agrees("Mul", x=sample("int32"), y=2.5)
    for name in ("FloorDiv", "FloorMod"):
        assert_agrees(name, x=sample("int32"), y=0)
        assert_agrees(name, x=np.float32([1, -1, 0]), y=np.float32([[0.1], [0], [-3]]))
    assert_agrees("Sigmoid", x=np.array([-1e4, -30, 0, 1e4, np.inf, -np.inf], "f"))
    for axis in ([], 0, [-1, 0], [0, 1, 2], [0, -3], 3, -4):
        for keep_dims in (False, True):
            for name in ("Sum", "Mean"):
                assert_agrees(name, input=cube, axis=np.array(axis, "i"), keep_dims=keep_dims)
    assert_agrees("Mean", input=np.zeros((0, 2), "f"), axis=0)
    assert_agrees("Mean", input=np.full(4, 2**30, "i"), axis=0)
    for shape in ([6], [-1, 2], [-1, -1], [4, -1], [-2, 3], [7]):
        assert_agrees("Reshape", tensor=x, shape=shape)
    for axis in range(-4, 4):
        assert_agrees("ExpandDims", input=x, axis=axis)
        assert_agrees("Pack", values=[x, x], axis=axis)
        assert_agrees("Unpack", value=x, num=3, axis=axis)
        assert_agrees("Split", value=cube, num_split=2, axis=axis)
        assert_agrees("ConcatV2", values=[x, x[:1]], axis=axis)
    for size in (3, 4):
        for layout in ("NHWC", "NCHW"):
            assert_agrees(
                "BiasAdd", value=cube, bias=sample("float32", (size,)), data_format=layout
            )
    for s0, s1 in ([[1, 3], [1, 3]], [[1], [1, 1]], [[2, 1], [5, 1, 3]], [[2], [3]], [[0], [1]]):
        assert_agrees("BroadcastGradientArgs", s0=s0, s1=s1)
    assert_agrees("MatMul", a=x, b=x)
    assert_agrees("MatMul", a=cube, b=cube, transpose_a=True)
    assert_agrees("AddN", inputs=[x, x[:1]])
    assert_agrees("Fill", dims=[2, -1], value=1.0)
    assert_agrees("BroadcastTo", input=x, shape=[3, 3])


def test_edges_of_comparing_and_choosing():
    x, cube = sample("float32"), sample("float32", (2, 3, 4))
    odd = np.float32([np.nan, -np.inf, -1, 0, 2])
    for name in ("Maximum", "Minimum", "Equal", "Greater", "GreaterEqual"):
        assert_agrees(name, x=odd, y=odd[:, None])
        assert_agrees(name, x=x, y=cube)
    for name in ("Sign", "Sqrt"):
        assert_agrees(name, x=odd)
    for shape in ((), (1,), (2,), (3,), (2, 1), (2, 3), (4, 2, 3)):
        condition = np.asarray(sample("float32", shape) > 5)
        for other in (-x, x[0]):
            assert_agrees("Select", condition=condition, x=x, y=other)
            assert_agrees("SelectV2", condition=condition, t=x, e=other)
    for perm in ([2, 0, 1], [-1, 0, 1], [0, 0, 1], [0, 1], [0, 1, 3], [0, 1, 2, 3], 0):
        assert_agrees("Transpose", x=cube, perm=perm)
        assert_agrees("InvertPermutation", x=perm)
    for name, arguments in [
        ("Equal", {"x": x, "y": cube, "incompatible_shape_error": False}),
        ("Equal", {"x": [b"a", b"a\0"], "y": b"a\0"}),
        ("Equal", {"x": b"a", "y": b"a\0"}),
        ("Select", {"condition": [True, False], "x": [b"a", b"b"], "y": [b"c", b"d\0"]}),
        ("SelectV2", {"condition": [True, False], "t": b"a\0", "e": b"b"}),
    ]:
        theirs = getattr(tf.raw_ops, name)(**arguments).numpy()
        assert getattr(ops, name)(**arguments).tolist() == theirs.tolist()


def test_gradients_of_ties_and_of_a_fed_permutation():
    def gradients(ops, tape, watch, x, y, perm):
        with tape:
            x, y = watch(x), watch(y)
            z = ops.Maximum(x=x, y=y) * 3 + ops.Minimum(x=x, y=y) * ops.Sign(x=x)
            z = ops.SelectV2(condition=ops.Greater(x=x, y=1.0), t=ops.Sqrt(x=z), e=y * z)
            z = ops.Transpose(x=z, perm=perm) * sample("float32", (3, 1, 2))
        return tape.gradient(z, [x, y])

    def ours(*inputs):
        return gradients(ops, tape := ex.Tape(), tape.watch, *inputs)

    inputs = np.float32([[[1, 2, 3], [4, 1, 2]]]), np.float32([1, 2, 2]), np.int32([2, 0, 1])
    tape = tf.GradientTape()
    theirs = gradients(tf.raw_ops, tape, lambda x: tape.watch(x) or x, *map(tf.constant, inputs))
    for found in (ours(*inputs), ex.function(ours)(*inputs[:2], np.int32([-1, 0, 1]))):
        for pair in zip(found, theirs, strict=True):
            assert_close(*pair)


def test_strided_slice_on_random_arguments():
    random, x = np.random.default_rng(0), sample("float32", (3, 4, 2))
    for _ in range(400):
        length = random.integers(1, 5)
        begin, end = random.integers(-5, 6, (2, length), "int32")
        masks = {
            f"{m}_mask": int(random.integers(16) & random.integers(16))
            for m in ("begin", "end", "new_axis", "shrink_axis")
        }
        masks["ellipsis_mask"] = int(random.choice([0, 0, 1, 2, 4]))
        strides = random.choice([1, 1, 1, 2, -1, -2], length).astype("int32")
        assert_agrees("StridedSlice", input=x, begin=begin, end=end, strides=strides, **masks)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("rows", [3, 12_001])
def test_seeded_random_sequences(dtype, rows):
    arguments = {"shape": [rows, 3], "dtype": dtype, "seed": -(2**40) - rows, "seed2": 2**35 + 1}
    with isolated_runtime().activate():
        for _ in range(3):
            theirs = tf.raw_ops.RandomUniform(**arguments).numpy()
            assert ops.RandomUniform(**arguments).tobytes() == theirs.tobytes()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients_follow_tensorflows_conventions(dtype):
    def function(ops, x, y):
        product = ops.MatMul(a=ops.Log(x=x / y), b=ops.Tanh(x=x) * y**x, transpose_a=True)
        return ops.Mean(input=ops.Sigmoid(x=product) - ops.Exp(x=-y) * ops.Sqrt(x=y), axis=0)

    inputs = [sample(dtype) / 9, sample(dtype, (3,), seed=1) / 9]
    with ex.Tape() as tape:
        watched = tape.watch(inputs)
        ours = function(ops, *watched)
    tensors = [tf.constant(x) for x in inputs]
    with tf.GradientTape() as their_tape:
        their_tape.watch(tensors)
        theirs = function(tf.raw_ops, *tensors)
    for pair in zip(
        tape.gradient(ours, watched), their_tape.gradient(theirs, tensors), strict=True
    ):
        assert_close(*pair)
