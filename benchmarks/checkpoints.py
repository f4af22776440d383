"""Loading, listing and saving checkpoints, against TensorFlow's reader and its SaveV2."""

import gc
import math
import mmap
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks.harness import Job, Result, compare

Tensors = dict[str, Any]

_READER, _SAVER = "tf.train.load_checkpoint", "tf.raw_ops.SaveV2"


def run(folder: Path) -> Iterator[Result]:
    gc.freeze()  # Walking TensorFlow's own objects would take longer than to list 50,000 tensors.
    rng = np.random.default_rng(0)
    values = rng.random(100_000_000, np.float32)
    layers = {f"layer_{i}/kernel": part for i, part in enumerate(np.split(values, 100))}
    tiny = {f"block_{i // 50}/unit_{i % 50}/bias": values[i : i + 8] for i in range(50_000)}
    words = [b"%x" % number for number in rng.integers(1 << 40, size=1_000_000)]
    small = {f"layer_{i}/kernel": part for i, part in enumerate(np.split(values, 1000))}
    mixed, mixed_label = _encoder(values), "380 MB of a Transformer, 3 KB to 94 MB each"
    yield _first_load("400 MB in 1,000 tensors", _saved(folder, small))
    yield _first_load("400 MB in 100 tensors", _saved(folder / "first", layers))
    yield _first_load(mixed_label, _saved(folder / "first", mixed))
    model = "load_weights of a 400 MB SavedModel"
    ours, theirs = _saved_model(folder / "saved_model", layers)
    yield _in_children(f"First {model}", ours, theirs)
    yield _load("400 MB in 1,000 tensors", str(folder / "model"), small)
    yield _load("400 MB in 8 slices, one to a shard", _sliced(folder, values), {"v": values})
    for label, tensors in [
        ("400 MB in 100 tensors", layers),
        (mixed_label, mixed),
        ("one 400 MB tensor", {"embedding": values}),
        ("50,000 tiny tensors", tiny),
        ("a million strings", {"vocabulary": np.array(words, object)}),
    ]:
        yield _load(label, _saved(folder, tensors), tensors)
        yield _save(label, folder, tensors)
    _check(ours(), layers)
    yield compare(f"Repeated {model}", ours, {_READER: theirs}, min_rounds=15)
    yield _overwrite(folder, layers)
    yield from _lookups(_saved(folder, tiny), tiny)


def _encoder(values: np.ndarray) -> Tensors:
    """The shapes of BERT-base, with ten layers."""
    shapes = {"words": (30_522, 768), "positions": (512, 768)}
    kernels = dict.fromkeys("qkvo", (768, 768)) | {"up": (768, 3072), "down": (3072, 768)}
    for layer in range(10):
        shapes |= {f"layer_{layer}/norm/{number}": (768,) for number in range(4)}
        for name, shape in kernels.items():
            shapes[f"layer_{layer}/{name}/kernel"] = shape
            shapes[f"layer_{layer}/{name}/bias"] = shape[1:]
    return {name: values[: math.prod(shape)].reshape(shape) for name, shape in shapes.items()}


def _sliced(folder: Path, values: np.ndarray) -> str:
    parts = np.split(values, 8)
    prefixes = [str(folder / "parts" / str(number)) for number in range(len(parts))]
    for number, (prefix, part) in enumerate(zip(prefixes, parts, strict=True)):
        spec = f"{len(values)} {number * len(part)},{len(part)}"
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=["v"], shape_and_slices=[spec], tensors=[part]
        )
    merged = str(folder / "sliced")
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=merged)
    return merged


def _load(label: str, prefix: str, tensors: Tensors) -> Result:
    _check(dict(io.load_checkpoint(prefix).items()), tensors)
    ours, peers = _loaders(prefix)
    return compare(f"Load {label}", ours, peers, min_rounds=15)


def _loaders(prefix: str) -> tuple[Job, dict[str, Job]]:
    """RestoreV2 reads large tensors on several threads, but only one who knows them can call it."""
    dtypes = dict(sorted(tf.train.load_checkpoint(prefix).get_variable_to_dtype_map().items()))

    def restore() -> Tensors:
        tensors = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=list(dtypes),
            shape_and_slices=[""] * len(dtypes),
            dtypes=list(dtypes.values()),
        )
        return dict(zip(dtypes, map(np.asarray, tensors), strict=True))

    return lambda: _touch(dict(io.load_checkpoint(prefix).items())), {
        _READER: lambda: _touch(_tf_load(prefix)),
        "tf.raw_ops.RestoreV2": lambda: _touch(restore()),
    }


def _touch(tensors: Tensors) -> Tensors:
    """Reads from every page, so that no loader could leave work for later."""
    for tensor in tensors.values():
        if tensor.nbytes > mmap.PAGESIZE and not tensor.dtype.hasobject:
            tensor.reshape(-1)[:: mmap.PAGESIZE // tensor.itemsize].sum()
    return tensors


def _first_load(label: str, prefix: str) -> Result:
    """A process that has loaded nothing has no freed memory to use again. Imports are not timed."""
    ours, peers = _loaders(prefix)
    io.list_variables(prefix)
    return _in_children(f"First load of {label}", ours, peers[_READER])


def _in_children(workload: str, ours: Job, theirs: Job) -> Result:
    """RestoreV2 cannot be the peer: it needs threads, which a fork does not bring along."""
    time.sleep(3)  # A virtual machine may take back the memory that was just freed.
    return _in_turns(workload, _seconds_in_a_child, ours, _READER, theirs)


def _in_turns(
    workload: str, clock: Callable[[Job], float], ours: Job, peer: str, theirs: Job
) -> Result:
    rounds = np.array([[clock(ours), clock(theirs)] for _ in range(9)])
    own_rate, peer_rate = (1 / np.median(rounds, axis=0)).tolist()
    ratios = rounds[:, 1] / rounds[:, 0]
    return Result(workload, "calls", own_rate, peer, peer_rate, (min(ratios), max(ratios)))


def _saved_model(folder: Path, tensors: Tensors) -> tuple[Job, Job]:
    """Ours, and TensorFlow's reader, which gives no readable names."""
    module = tf.Module()
    module.layers = [tf.Variable(value, name=name) for name, value in tensors.items()]
    tf.saved_model.save(module, folder)
    prefix = str(folder / "variables" / "variables")
    names = [name for name, shape in tf.train.list_variables(prefix) if shape]
    assert io.Weights(folder).keys.keys() == tensors.keys()
    return (
        lambda: _touch(io.load_weights(folder)),
        lambda: _touch(_get_each(tf.train.load_checkpoint(prefix), names)),
    )


def _seconds_in_a_child(load: Job) -> float:
    def timed() -> None:
        start = time.perf_counter()
        _kept = load()
        seconds.value = time.perf_counter() - start

    context = multiprocessing.get_context("fork")
    seconds = context.Value("d")
    child = context.Process(target=timed)
    child.start()
    child.join()
    assert child.exitcode == 0
    return seconds.value


def _save(label: str, folder: Path, tensors: Tensors) -> Result:
    """TensorFlow's inputs are converted before the clock starts."""
    prefix = str(folder / "new" / "model")
    constants = {name: tf.constant(value) for name, value in tensors.items()}
    _check(_tf_load(io.save_checkpoint(prefix, tensors)), tensors)

    def afresh(save: Job) -> float:
        shutil.rmtree(folder / "new")
        return _seconds_on_a_settled_disk(save)

    ours, theirs = (
        partial(io.save_checkpoint, prefix, tensors),
        partial(_tf_save, prefix, constants),
    )
    result = _in_turns(f"Save {label}", afresh, ours, _SAVER, theirs)
    shutil.rmtree(folder / "new")
    return result


def _overwrite(folder: Path, tensors: Tensors) -> Result:
    """Only opdock waits until the new copy is on the disk."""
    constants = {name: tf.constant(value) for name, value in tensors.items()}
    ours = partial(io.save_checkpoint, folder / "ours", tensors, overwrite=True)
    theirs = partial(_tf_save, _saved(folder, constants), constants)
    ours()
    workload = "Overwrite 400 MB in 100 tensors"
    return _in_turns(workload, _seconds_on_a_settled_disk, ours, _SAVER, theirs)


def _seconds_on_a_settled_disk(save: Job) -> float:
    """Otherwise each side would wait for what the other left unwritten."""
    os.sync()
    start = time.perf_counter()
    save()
    return time.perf_counter() - start


def _lookups(prefix: str, tensors: Tensors) -> Iterator[Result]:
    assert io.list_variables(prefix) == tf.train.list_variables(prefix)
    yield compare(
        "List 50,000 tensors",
        lambda: io.list_variables(prefix),
        {"tf.train.list_variables": lambda: tf.train.list_variables(prefix)},
    )
    names = list(tensors)[::20_000]
    _check({name: io.load_variable(prefix, name) for name in names}, {n: tensors[n] for n in names})
    reader = tf.train.load_checkpoint(prefix)
    yield compare(
        "load_variable among 50,000 tensors",
        lambda: [io.load_variable(prefix, name) for name in names],
        {"get_tensor, on an open reader": lambda: [reader.get_tensor(name) for name in names]},
        count=len(names),
    )
    yield compare(
        "Open, then get_tensor for each of 50,000 tensors",
        lambda: _get_each(io.load_checkpoint(prefix), tensors),
        {"tf.train.load_checkpoint": lambda: _get_each(tf.train.load_checkpoint(prefix), tensors)},
        count=len(tensors),
    )


def _saved(folder: Path, tensors: Tensors) -> str:
    _tf_save(prefix := str(folder / "model"), tensors)
    return prefix


def _tf_save(prefix: str, tensors: Tensors) -> None:
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )


def _tf_load(prefix: str) -> Tensors:
    reader = tf.train.load_checkpoint(prefix)
    return _get_each(reader, reader.get_variable_to_shape_map())


def _get_each(reader: Any, names: Iterable[str]) -> Tensors:
    return {name: reader.get_tensor(name) for name in sorted(names)}


def _check(found: Tensors, expected: Tensors) -> None:
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[name], expected[name]) for name in expected)
