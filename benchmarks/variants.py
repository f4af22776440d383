"""TensorList ops, and tensors to and from bytes, beside tf.raw_ops."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opdock
from benchmarks.harness import Result, compare

ROW = np.arange(16, dtype=np.float32)
FLOAT = {"element_dtype": "float32"}


class Side:
    """One library's ops, with inputs that are already its own tensors."""

    def __init__(self, ops: Any, tensor: Any) -> None:
        self.ops, self.tensor = ops, tensor
        self.row, self.shape = tensor(ROW), tensor(np.array(ROW.shape, np.int32))
        self.indices = [tensor(np.array(index, np.int32)) for index in range(1_000)]

    def push(self, count: int) -> Any:
        items = self.ops.EmptyTensorList(element_shape=self.shape, max_num_elements=-1, **FLOAT)
        for _ in range(count):
            items = self.ops.TensorListPushBack(input_handle=items, tensor=self.row)
        return items

    def fill(self) -> Any:
        count = len(self.indices)
        items = self.ops.TensorListReserve(element_shape=self.shape, num_elements=count, **FLOAT)
        for index in self.indices:
            items = self.ops.TensorListSetItem(input_handle=items, index=index, item=self.row)
        return items

    def read(self, items: Any) -> list[Any]:
        get = self.ops.TensorListGetItem
        return [
            get(input_handle=items, index=index, element_shape=self.shape, **FLOAT)
            for index in self.indices
        ]

    def stack(self, items: Any) -> Any:
        return self.ops.TensorListStack(input_handle=items, element_shape=self.shape, **FLOAT)

    def unstack(self, matrix: Any) -> Any:
        return self.ops.TensorListFromTensor(tensor=matrix, element_shape=self.shape)

    def restack(self, matrix: Any) -> Any:
        return self.stack(self.unstack(matrix))

    def add(self, items: Any) -> Any:
        return self.ops.AddN(inputs=[items, items])

    def store(self, tensor: Any, dtype: str, repeats: int) -> Any:
        for _ in range(repeats):
            data = self.ops.SerializeTensor(tensor=tensor)
            parsed = self.ops.ParseTensor(serialized=data, out_type=dtype)
        return parsed


def run(folder: Path) -> Iterator[Result]:
    sides = Side(opdock.raw_ops, np.asarray), Side(tf.raw_ops, tf.constant)

    def race(workload: str, jobs: list[Any], count: int, unit: str) -> Result:
        results = [(side, job()) for side, job in zip(sides, jobs, strict=True)]
        is_list = isinstance(results[0][1], opdock.Variant)
        np.testing.assert_array_equal(*(s.stack(r) if is_list else r for s, r in results))
        peers = {"tf.raw_ops": jobs[1]}
        return compare(workload, jobs[0], peers, count=count, unit=unit)

    for count in (1_000, 10_000):
        jobs = [partial(side.push, count) for side in sides]
        yield race(f"TensorListPushBack, {count:,} elements", jobs, count, "ops")
    yield race("TensorListSetItem, 1,000 elements", [side.fill for side in sides], 1_000, "ops")
    jobs = [partial(side.read, side.fill()) for side in sides]
    yield race("TensorListGetItem, 1,000 elements", jobs, 1_000, "ops")

    matrix = np.random.default_rng(0).random((1_000, len(ROW)), np.float32)
    jobs = [partial(side.restack, side.tensor(matrix)) for side in sides]
    yield race("TensorListFromTensor and Stack, 1,000 rows", jobs, 1_000, "rows")
    lists = [(side, side.unstack(side.tensor(matrix))) for side in sides]
    pushed = [(side, side.push(1_000)) for side in sides]
    for origin, made in (("from a tensor", lists), ("pushed", pushed)):
        jobs = [partial(side.add, items) for side, items in made]
        yield race(f"AddN of two lists of 1,000 rows, {origin}", jobs, 1_000, "rows")
        jobs = [partial(side.store, items, "variant", 1) for side, items in made]
        yield race(f"Serialise and parse a list of 1,000 rows, {origin}", jobs, 1_000, "rows")

    for label, size, repeats in (("64 B", 16, 1_000), ("4 MB", 1_000_000, 5)):
        array = np.arange(size, dtype=np.float32)
        jobs = [partial(side.store, side.tensor(array), "float32", repeats) for side in sides]
        yield race(f"Serialise and parse a tensor of {label}", jobs, repeats, "tensors")
    data = opdock.raw_ops.SerializeTensor(array)
    inputs = zip(sides, (data, tf.constant(data)), strict=True)
    jobs = [partial(s.ops.ParseTensor, serialized=d, out_type="float32") for s, d in inputs]
    yield race("Parse a tensor of 4 MB", jobs, 1, "tensors")
