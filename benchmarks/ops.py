"""The cost of running ops: eager, traced, on a tape and asynchronously."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opdock
import opdock_execution as ex
from benchmarks.harness import Job, Result, compare
from opdock_testing import FaultyFileSystem, MemoryFileSystem, isolated_runtime

CALLS = 1_000


def run(folder: Path) -> Iterator[Result]:
    yield from _eager()
    yield _function()
    yield _loop()
    yield _gradient()
    if "OPDOCK_SAMPLES" in os.environ:
        yield _lstm(Path(os.environ["OPDOCK_SAMPLES"], "graphs", "lstm.pb").read_bytes())
    yield _slow_reads()
    yield _long_chain()


def _matrix(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((4, 4), np.float32)


def _repeated(job: Job, count: int) -> Job:
    def repeat() -> None:
        for _ in range(count):
            job()

    return repeat


def _calls(workload: str, ours: Job, peers: dict[str, Job], count: int = CALLS) -> Result:
    for theirs in peers.values():
        np.testing.assert_allclose(np.asarray(ours()), np.asarray(theirs()), rtol=1e-4, atol=1e-5)
    repeated = {name: _repeated(theirs, count) for name, theirs in peers.items()}
    return compare(workload, _repeated(ours, count), repeated, count=count)


def _eager() -> Iterator[Result]:
    """TensorFlow is timed at its best, on tensors made beforehand."""
    x, y, axis = _matrix(0), _matrix(1), np.array([0], np.int32)
    calls: dict[str, Callable[..., Any]] = {
        "AddV2": lambda ops, x, y, axis: lambda: ops.AddV2(x=x, y=y),
        "Exp": lambda ops, x, y, axis: lambda: ops.Exp(x=x),
        "MatMul": lambda ops, x, y, axis: lambda: ops.MatMul(a=x, b=y),
        "Sum": lambda ops, x, y, axis: lambda: ops.Sum(input=x, axis=axis),
    }
    for name, call in calls.items():
        ours, workload = call(opdock.raw_ops, x, y, axis), f"eager {name}, 4x4"
        on_tensors = call(tf.raw_ops, *map(tf.constant, (x, y, axis)))
        yield _calls(workload, ours, {"tf.raw_ops on tensors": on_tensors})


def _function() -> Result:
    arrays = _matrix(0), _matrix(1), _matrix(2)
    tensors = [tf.constant(array) for array in arrays]
    ours, theirs = (wrap(lambda x, w, b: (x @ w + b) * x) for wrap in (ex.function, tf.function))
    workload = "call of a traced function of 3 ops"
    peers: dict[str, Job] = {"tf.function": lambda: theirs(*tensors)}
    return _calls(workload, lambda: ours(*arrays), peers, 200)


def _gradient() -> Result:
    x, w = _matrix(0), _matrix(1)
    tf_x, tf_w = tf.constant(x), tf.constant(w)

    def ours() -> Any:
        with ex.Tape() as tape:
            watched = tape.watch(w)
            y = opdock.raw_ops.Tanh(x @ watched + 1.0)
            loss = opdock.raw_ops.Mean(y * y, [0, 1])
        return tape.gradient(loss, watched)

    def theirs() -> Any:
        with tf.GradientTape() as tape:
            tape.watch(tf_w)
            y = tf.tanh(tf_x @ tf_w + 1.0)
            loss = tf.reduce_mean(y * y)
        return tape.gradient(loss, tf_w)

    return _calls("eager gradient of 5 ops", ours, {"tf.GradientTape": theirs}, 50)


def _lstm(data: bytes) -> Result:
    feeds = {"X:0": np.random.default_rng(0).random((1, 784), np.float32), "keep_prob:0": 1.0}
    graph = ex.Graph.from_graph_def(data)
    # A session is fastest as a callable, and with small ops on the caller's thread.
    peers: dict[str, Job] = {}
    for name, threads in {"tf Session": 0, "tf Session, no thread pool": -1}.items():
        with tf.Graph().as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
            config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=threads)
            call = tf.compat.v1.Session(config=config).make_callable("output:0", list(feeds))
        peers[name] = partial(call, *feeds.values())
    ours = partial(graph.run, feeds, "output:0")
    return _calls("imported LSTM of 529 nodes, one image", ours, peers, 10)


def _loop() -> Result:
    def ours(x: Any, n: Any) -> Any:
        loop = {"cond": lambda i, y: i < n, "body": lambda i, y: (i + 1, y * x + x)}
        return opdock.raw_ops.While([0, x], **loop)[1]

    def theirs(x: Any, n: Any) -> Any:
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x + x), [0, x])[1]

    arrays = _matrix(0), np.array(1_000, np.int32)
    traced = partial(tf.function(theirs), *map(tf.constant, arrays))
    peers: dict[str, Job] = {"tf.function": traced}
    return _calls("traced While of 1,000 turns", partial(ex.function(ours), *arrays), peers, 1)


def _slow_reads() -> Result:
    files = FaultyFileSystem(MemoryFileSystem())
    paths = [f"slow://data/{index}" for index in range(32)]

    def eagerly() -> list[bytes]:
        return [opdock.raw_ops.ReadFile(path) for path in paths]

    def asynchronously() -> list[bytes]:
        with ex.asynchronous():
            return [bytes(future) for future in eagerly()]

    with isolated_runtime(file_systems={"slow": files}).activate():
        for path in paths:
            opdock.raw_ops.WriteFile(path, path)
        files.calls.clear()
        assert asynchronously() == [path.encode() for path in paths]
        files.latency = 0.030 * len(paths) / len(files.calls)
        workload, peers = "32 async ReadFile, 30 ms each", {"opdock, eager": eagerly}
        return compare(workload, asynchronously, peers, count=32, unit="files")


def _long_chain() -> Result:
    """Linear time shows as a ratio near 1. It takes seconds, so each length is timed once."""

    def nodes_per_second(length: int) -> float:
        def chain(x: Any) -> Any:
            for _ in range(length):
                x = -x
            return x

        start = time.perf_counter()
        graph = ex.trace(chain, 1.0)
        with ex.Tape() as tape:
            x = tape.watch(3.0)
            y = graph(x)
        assert (graph(3.0), tape.gradient(y, x)) == (3, 1)
        return length / (time.perf_counter() - start)

    short, long = nodes_per_second(10_000), nodes_per_second(100_000)
    workload = "trace, run and differentiate a chain of 100,000"
    return Result(workload, "nodes", long, "opdock, a chain of 10,000", short)
