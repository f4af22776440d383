"""Decoding images from TFRecords, against DALI on the CPU, `tf.data` and Pillow.

OPDOCK_SAMPLES names a folder whose `photos` are JPEGs of ImageNet's size. DALI is about 1 GB and
Linux-only, so install it yourself: `pip install nvidia-dali-cuda120`.
"""

import math
import os
from collections import deque
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import tensorflow as tf
from nvidia import dali
from PIL import Image

import opdock
import opdock_io as io
from benchmarks.harness import Result, compare
from opdock_image import decode_and_resize, decode_image

AUTOTUNE = tf.data.AUTOTUNE
SIZE, AREA, ASPECT = (224, 224), (0.08, 1.0), (3 / 4, 4 / 3)
ROUNDS = 5


def run(folder: Path) -> Iterator[Result]:
    paths = sorted(Path(os.environ["OPDOCK_SAMPLES"]).glob("photos/*.jpg"))
    photos = [path.read_bytes() for path in paths]
    yield _training_crops(_write(folder / "photos", photos, 2048), 2048, 32)
    for side, kind, count, batch_size in (32, "PNG", 20_480, 256), (256, "JPEG", 4096, 64):
        files = _write(folder / kind, [_resized(photo, side, kind) for photo in photos], count)
        yield _decoding(f"{side}x{side} {kind}s in batches", files, count, batch_size)


def _resized(photo, side, kind):
    Image.open(BytesIO(photo)).convert("RGB").resize((side, side)).save(file := BytesIO(), kind)
    return file.getvalue()


def _write(path, images, count):
    return io.write_examples(path, {"image": np.resize(np.array(images, object), count)}, shards=4)


def _read(files, batch_size):
    features = {"image": io.FixedLenFeature([], "string")}
    return io.read_examples(files, features, batch_size=batch_size)


def _tf_data(files, decode, batch_size):
    spec = {"image": tf.io.FixedLenFeature([], tf.string)}
    records = tf.data.TFRecordDataset(files, buffer_size=1 << 20).batch(batch_size)
    images = records.map(lambda batch: tf.io.parse_example(batch, spec)["image"]).unbatch()
    return images.map(decode, AUTOTUNE).batch(batch_size).prefetch(AUTOTUNE)


def _decoding(name, files, count, batch_size) -> Result:
    ours = _read(files, batch_size).map(lambda batch: decode_image(batch["image"]))
    theirs = _tf_data(files, lambda data: tf.io.decode_image(data, 3), batch_size)
    for pair in zip(ours, theirs, strict=True):
        assert np.array_equal(*pair)
    peers = {"tf.data": lambda: deque(theirs, 0)}
    return compare(
        name, lambda: deque(ours, 0), peers, count=count, unit="images", min_rounds=ROUNDS
    )


def _training_crops(files, count, batch_size) -> Result:
    ours = _read(files, batch_size).random_map(
        lambda batch, rng: decode_and_resize(batch["image"], SIZE, "random", True, rng)
    )
    pillow = _read(files, batch_size).random_map(
        lambda batch, rng: np.stack([_pillow_crop(data, rng) for data in batch["image"]])
    )
    theirs = _tf_data(files, _tf_crop, batch_size)
    pipeline = _dali_crops(files, batch_size)
    firsts = [next(iter(dataset)) for dataset in (ours, pillow, theirs)]
    for batch in *firsts, pipeline.run()[0].as_array():  # Each draws crops of its own.
        assert tuple(batch.shape) == (batch_size, *SIZE, 3)
        assert abs(np.mean(batch) - np.mean(firsts[0])) < 10
    peers = {
        "DALI on the CPU": lambda: deque((pipeline.run() for _ in range(count // batch_size)), 0),
        "tf.data": lambda: deque(theirs, 0),
        "Pillow in map": lambda: deque(pillow, 0),
    }
    name = "Photos: random crop, antialiased resize to 224, flip"
    how = {"count": count, "unit": "images", "min_rounds": ROUNDS}
    return compare(name, lambda: deque(ours, 0), peers, **how)


def _dali_crops(files, batch_size):
    threads = opdock.env().num_schedulable_cpus()

    @dali.pipeline_def(batch_size=batch_size, num_threads=threads, device_id=None, seed=0)
    def define():
        spec = {"image": dali.tfrecord.FixedLenFeature((), dali.tfrecord.string, "")}
        read = dali.fn.readers.tfrecord(
            path=files, index_path=io.write_indexes(files), features=spec
        )
        crop = dali.fn.decoders.image_random_crop(
            read["image"], random_area=AREA, random_aspect_ratio=ASPECT, use_fast_idct=True
        )
        # A negative side flips as it resizes, which saves a pass.
        width = SIZE[1] * (1.0 - 2.0 * dali.fn.random.coin_flip())
        return dali.fn.resize(crop, resize_y=SIZE[0], resize_x=width, antialias=True)

    return define()


def _tf_crop(data):
    start, size, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(data),
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=ASPECT,
        area_range=AREA,
        use_image_if_no_bounding_boxes=True,
    )
    crop = tf.io.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), 3)
    resized = tf.cast(tf.image.resize(crop, SIZE, antialias=True), tf.uint8)
    return tf.image.random_flip_left_right(resized)


def _pillow_crop(data, rng):
    image = Image.open(BytesIO(data))
    width = height = math.inf
    while width > image.width or height > image.height:
        pixels = image.width * image.height * rng.uniform(*AREA)
        ratio = math.exp(rng.uniform(*np.log(ASPECT)))
        width, height = math.sqrt(pixels * ratio), math.sqrt(pixels / ratio)
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    image = image if image.mode == "RGB" else image.convert("RGB")
    pixels = np.asarray(image.resize(SIZE, Image.BILINEAR, (left, top, left + width, top + height)))
    return pixels[:, ::-1] if rng.random() < 0.5 else pixels
