"""TFDS and RLDS folders, against TFDS."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
import tensorflow as tf
import tensorflow_datasets as tfds

import opdock_io as io
import opdock_tfds
from benchmarks.harness import Result, compare
from benchmarks.tf_data import AUTOTUNE, assert_same, drain

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would look at a public bucket.

F = tfds.features
SHARDS, BATCH, ROUNDS = 4, 256, 3
OURS = """
import opdock_tfds
next(iter(opdock_tfds.load({folder!r}, "train", batch_size=256)))
"""
THEIRS = """
import tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True
next(iter(tfds.builder_from_directory({folder!r}).as_dataset("train", batch_size=256)))
"""


def run(folder: Path) -> Iterator[Result]:
    pngs = write_pngs(folder / "pngs")
    yield from small_pngs(pngs)
    yield steps(write_episodes(folder / "steps", 2000))
    yield steps_with_images(write_episodes(folder / "frames", 40, has_images=True))
    yield first_batch(pngs)


def small_pngs(folder: Path) -> Iterator[Result]:
    builder = tfds.builder_from_directory(folder)
    features, count = builder.info.features, builder.info.splits["train"].num_examples
    ours = partial(opdock_tfds.load, folder, "train", batch_size=BATCH)
    in_order = _read(builder, {"interleave_cycle_length": 1}).batch(BATCH)
    assert_same(next(iter(ours())), next(iter(in_order)))

    def parsed(records):
        batch = tf.io.parse_example(records, features.tf_example_spec)
        return batch | {"image": tf.map_fn(tf.io.decode_png, batch["image"], tf.uint8)}

    name, theirs = "32x32 PNGs from a TFDS folder, in batches", _read(builder).batch(BATCH)
    yield _compare(name, ours, {"TFDS": theirs}, count, "images")
    by_hand = {"tf.data, parsing batches": _records(builder).batch(BATCH).map(parsed, AUTOTUNE)}
    yield _compare("The same, against a pipeline written for them", ours, by_hand, count, "images")


def steps(folder: Path, window: int = 10_000) -> Result:
    builder = tfds.builder_from_directory(folder)
    theirs = {
        name: dataset.shuffle(window).batch(BATCH) for name, dataset in _flattened(builder).items()
    }
    in_order = _read(builder, {"interleave_cycle_length": 1}).flat_map(lambda e: e["steps"])
    assert_same(next(iter(_frames(folder).batch(BATCH))), next(iter(in_order.batch(BATCH))))

    def ours():
        return _frames(folder, shuffle=True).shuffle(window).batch(BATCH)

    name = "RLDS steps without images: flatten, shuffle, batch"
    return _compare(name, ours, theirs, _count_steps(folder), "steps")


def steps_with_images(folder: Path, window: int = 1000) -> Result:
    builder = tfds.builder_from_directory(folder)
    image = opdock_tfds.info(folder).features["steps"]["observation"]["image"]

    def decoded(decode, step):
        observation = step["observation"]
        return step | {"observation": observation | {"image": decode(observation["image"])}}

    in_order = _read(builder, {"interleave_cycle_length": 1}).flat_map(lambda e: e["steps"])
    first = next(iter(_frames(folder).batch(8)))
    assert_same(decoded(image.decode, first), next(iter(in_order.batch(8))))

    def ours():
        batches = _frames(folder, shuffle=True).shuffle(window).batch(64)
        return batches.map(partial(decoded, image.decode))

    decode = partial(decoded, partial(tf.io.decode_jpeg, channels=3))
    theirs = {
        name: dataset.shuffle(window).map(lambda step: decode(step), AUTOTUNE).batch(64)
        for name, dataset in _flattened(builder).items()
    }
    name = "RLDS steps with a 256x256 JPEG, decoded last"
    return _compare(name, ours, theirs, _count_steps(folder), "steps")


def first_batch(folder: Path) -> Result:
    def job(code):
        command = [sys.executable, "-c", code.format(folder=str(folder))]
        return partial(subprocess.run, command, check=True, capture_output=True)

    name = "Start to first batch of a TFDS folder"
    return compare(name, job(OURS), {"TFDS": job(THEIRS)}, unit="runs")


def _frames(folder: Path, **options):
    episodes = opdock_tfds.load(folder, "train", decode=False, **options)
    return episodes.map(lambda episode: episode["steps"]).unbatch()


def _count_steps(folder: Path) -> int:
    episodes = opdock_tfds.load(folder, columns=["steps/reward"])
    return sum(len(episode["steps"]["reward"]) for episode in episodes)


def _read(builder, config=None, **options):
    """With no cache, as for a dataset that is too large for one."""
    config = tfds.ReadConfig(try_autocache=False, **config or {})
    return builder.as_dataset("train", read_config=config, **options)


def _records(builder):
    files = list(map(str, builder.info.splits["train"].filepaths))
    return tf.data.TFRecordDataset(files, buffer_size=1 << 20)


def _flattened(builder):
    """The usual way, and that of the RLDS loaders, whose episodes are dicts of tensors."""
    skip = tfds.decode.SkipDecoding()
    trajectories = _read(builder, decoders={"steps": skip}).map(lambda e: e["steps"])
    has_images = "image" in builder.info.features["steps"]["observation"]
    decoders = {"steps": {"observation": {"image": skip}}} if has_images else None
    return {
        "TFDS, flat_map": _read(builder, decoders=decoders).flat_map(lambda e: e["steps"]),
        "TFDS, whole episodes and unbatch": trajectories.unbatch(),
        "TFDS, whole episodes and interleave": trajectories.interleave(
            tf.data.Dataset.from_tensor_slices, num_parallel_calls=AUTOTUNE
        ),
    }


def _compare(name, ours, theirs, count, unit) -> Result:
    peers = {peer: partial(drain, dataset.prefetch(AUTOTUNE)) for peer, dataset in theirs.items()}
    how = {"count": count, "unit": unit, "min_rounds": ROUNDS}
    return compare(name, lambda: drain(ours()), peers, **how)


def write_pngs(folder: Path, count: int = 20_000) -> Path:
    rng = np.random.default_rng(0)
    encoded = [tf.io.encode_png(_picture(rng, 32)).numpy() for _ in range(500)]
    rows = ({"image": encoded[i % 500], "label": i % 10} for i in range(count))
    features = {"image": F.Image(shape=(32, 32, 3)), "label": F.ClassLabel(num_classes=10)}
    return _write(folder, features, list(rows))


def write_episodes(folder: Path, count: int, has_images: bool = False) -> Path:
    rng = np.random.default_rng(0)
    flags = "is_first", "is_last", "is_terminal"
    observation = {"state": F.Tensor(shape=(8,), dtype=np.float32)}
    if has_images:
        observation["image"] = F.Image(shape=(256, 256, 3), encoding_format="jpeg")
    step = {
        "observation": observation,
        "action": F.Tensor(shape=(7,), dtype=np.float32),
        "language_instruction": F.Text(),
        **dict.fromkeys(("reward", "discount"), np.float32),
        **dict.fromkeys(flags, np.bool_),
    }
    jpegs = []
    for _ in range(50 * has_images):
        PIL.Image.fromarray(_picture(rng, 256)).save(file := BytesIO(), "JPEG", quality=95)
        jpegs.append(file.getvalue())

    def episode(length):
        columns = {
            "observation/state": rng.random(length * 8, np.float32),
            "action": rng.random(length * 7, np.float32),
            "language_instruction": [b"put the spoon in the pot"] * length,
            **dict.fromkeys(("reward", "discount"), rng.random(length, np.float32)),
            **dict.fromkeys(flags, rng.integers(0, 2, length)),
        }
        if has_images:
            columns["observation/image"] = [jpegs[i % 50] for i in range(length)]
        return {f"steps/{key}": column for key, column in columns.items()}

    rows = list(map(episode, rng.integers(30, 171, count).tolist()))
    return _write(folder, {"steps": F.Dataset(step)}, rows)


def _picture(rng, size):
    """Smooth shapes with a little noise, which compress about as a photo does."""
    coarse = PIL.Image.fromarray(rng.integers(0, 240, (size // 8, size // 8, 3), np.uint8))
    smooth = np.asarray(coarse.resize((size, size), PIL.Image.Resampling.BILINEAR))
    return smooth + rng.integers(0, 8, smooth.shape, np.uint8)


def _write(folder: Path, features, rows) -> Path:
    """TFDS writes the metadata. Its own writer of records would take minutes."""
    folder.mkdir()
    shards = [rows[shard::SHARDS] for shard in range(SHARDS)]
    for index, shard in enumerate(shards):
        name = f"made-train.tfrecord-{index:05}-of-{SHARDS:05}"
        with io.RecordWriter(folder / name) as writer:
            writer.write_many(list(map(io.encode_example, shard)))
    split = tfds.core.SplitInfo("train", list(map(len, shards)), num_bytes=0)
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=F.FeaturesDict(features), split_infos=[split], check_data=False
    )
    return folder
