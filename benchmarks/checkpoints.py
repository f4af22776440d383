"""Loading, listing and saving checkpoints, against TensorFlow's reader and its SaveV2."""

import gc
import itertools
import math
import mmap
import multiprocessing
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opdock_io as io
from benchmarks.harness import Job, Result, compare

Tensors = dict[str, Any]
Loaders = Callable[[str], tuple[Job, dict[str, Job]]]  # From a path to ours and the peers.

_READER, _SAVER = "tf.train.load_checkpoint", "tf.raw_ops.SaveV2"
_OURS = "opdock"


def run(folder: Path) -> Iterator[Result]:
    gc.freeze()  # Walking TensorFlow's own objects would take longer than to list 50,000 tensors.
    rng = np.random.default_rng(0)
    values = rng.random(100_000_000, np.float32)
    layers = {f"layer_{i}/kernel": part for i, part in enumerate(np.split(values, 100))}
    tiny = {f"block_{i // 50}/unit_{i % 50}/bias": values[i : i + 8] for i in range(50_000)}
    words = [b"%x" % number for number in rng.integers(1 << 40, size=1_000_000)]
    small = {f"layer_{i}/kernel": part for i, part in enumerate(np.split(values, 1000))}
    mixed, mixed_label = _encoder(values), "380 MB of a Transformer, 3 KB to 94 MB each"
    yield _first("load of 400 MB in 1,000 tensors", _loaders, _saved(folder, small))
    yield _first("load of 400 MB in 100 tensors", _loaders, _saved(folder / "first", layers))
    yield _first(f"load of {mixed_label}", _loaders, _saved(folder / "first", mixed))
    model_label, model = "load_weights of a 400 MB SavedModel", _saved_model(folder, layers)
    yield _first(model_label, _weight_loaders, model)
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
    _check(io.load_weights(model), layers)
    yield compare(f"Repeated {model_label}", *_weight_loaders(model), min_rounds=15)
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


def _saved_model(folder: Path, tensors: Tensors) -> str:
    module = tf.Module()
    module.layers = [tf.Variable(value, name=name) for name, value in tensors.items()]
    tf.saved_model.save(module, path := str(folder / "saved_model"))
    return path


def _weight_loaders(model: str) -> tuple[Job, dict[str, Job]]:
    """TensorFlow's give no readable names."""
    prefix = os.path.join(model, "variables", "variables")
    names = [name for name, shape in tf.train.list_variables(prefix) if shape]
    reader = {_READER: lambda: _touch(_get_each(tf.train.load_checkpoint(prefix), names))}
    return lambda: _touch(io.load_weights(model)), _loaders(prefix)[1] | reader


def _first(label: str, loaders: Loaders, path: str) -> Result:
    """A process that has loaded nothing has no freed memory to use again. Imports are not timed."""
    context = multiprocessing.get_context("forkserver")  # A fork would lack RestoreV2's threads.
    context.set_forkserver_preload([__name__])

    def in_a_child(side: str) -> float:
        with ProcessPoolExecutor(1, context) as child:
            return child.submit(_seconds_of_a_first_load, loaders, path, side).result()

    time.sleep(3)  # A virtual machine may take back the memory that was just freed.
    peers = {side: partial(in_a_child, side) for side in loaders(path)[1]}
    return _in_turns(f"First {label}", partial(in_a_child, _OURS), peers)


def _seconds_of_a_first_load(loaders: Loaders, path: str, side: str) -> float:
    ours, peers = loaders(path)
    io.Weights(path)  # Each side starts up, and loads no array.
    tf.identity(0)
    gc.freeze()
    start = time.perf_counter()
    _kept = (ours if side == _OURS else peers[side])()
    return time.perf_counter() - start


def _in_turns(workload: str, ours: Job, peers: dict[str, Job]) -> Result:
    """Each job gives the seconds that it took."""
    own, *others = np.array([[job() for job in (ours, *peers.values())] for _ in range(9)]).T
    peer, theirs = min(zip(peers, others, strict=True), key=lambda pair: np.median(pair[1]))
    own_rate, peer_rate = (1 / np.median([own, theirs], axis=1)).tolist()
    ratios = theirs / own
    return Result(workload, "calls", own_rate, peer, peer_rate, (min(ratios), max(ratios)))


def _save(label: str, folder: Path, tensors: Tensors) -> Result:
    """TensorFlow's inputs are converted before the clock starts."""
    prefix = str(folder / "new" / "model")
    constants = {name: tf.constant(value) for name, value in tensors.items()}
    _check(_tf_load(io.save_checkpoint(prefix, tensors)), tensors)

    def afresh(save: Job) -> float:
        shutil.rmtree(folder / "new")
        return _seconds_on_a_settled_disk(save)

    ours = partial(afresh, partial(io.save_checkpoint, prefix, tensors))
    theirs = partial(afresh, partial(_tf_save, prefix, constants))
    result = _in_turns(f"Save {label}", ours, {_SAVER: theirs})
    shutil.rmtree(folder / "new")
    return result


def _overwrite(folder: Path, tensors: Tensors) -> Result:
    """Only opdock syncs. But ext4 writes SaveV2's file out too, when it is renamed over another.

    So a second peer does as a CheckpointManager: it saves under a new name, then deletes the old.
    """
    constants = {name: tf.constant(value) for name, value in tensors.items()}
    turns = itertools.pairwise(folder / f"turn_{number}" for number in itertools.count())

    def rotate() -> None:
        old, new = next(turns)
        _saved(new, constants)
        shutil.rmtree(old)

    _saved(folder / "turn_0", constants)
    (ours := partial(io.save_checkpoint, folder / "ours", tensors, overwrite=True))()
    saves = {
        _SAVER: partial(_tf_save, _saved(folder, constants), constants),
        "SaveV2 to a new prefix, then delete": rotate,
    }
    peers = {peer: partial(_seconds_on_a_settled_disk, save) for peer, save in saves.items()}
    workload = "Overwrite 400 MB in 100 tensors"
    return _in_turns(workload, partial(_seconds_on_a_settled_disk, ours), peers)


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
