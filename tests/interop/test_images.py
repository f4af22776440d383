"""Decoded pixels equal TensorFlow's, exactly."""

import itertools
import runpy
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import opdock
from opdock_image import decode_image

_SOURCE = Path(__file__).parents[2] / "packages" / "kernels-image" / "tests" / "pictures.py"
pictures = SimpleNamespace(**runpy.run_path(str(_SOURCE)))
FILES = pictures.FILES
JPEGS = [name for name in FILES if name.startswith("jpeg")]
DTYPES = ("uint8", "uint16", "float32")


def assert_same(ours, theirs, case=""):
    assert (ours.dtype, ours.shape) == (theirs.numpy().dtype, tuple(theirs.shape)), case
    np.testing.assert_array_equal(ours, theirs, err_msg=str(case))


def channels_of(name):
    """Those that TensorFlow accepts."""
    if name.startswith("jpeg"):
        return (0, 3) if "cmyk" in name or "ycck" in name else (0, 1, 3)
    if name.startswith("webp"):
        return (0,) if name == "webp animated" else (0, 4 if "alpha" in name else 3)
    return {"png": (0, 1, 3, 4), "bmp": (0, 3, 4), "gif": (0, 3)}[name[:3]]


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file(name):
    dtypes = DTYPES[:1] if name.startswith("webp") else DTYPES
    for case in itertools.product(channels_of(name), dtypes, (False, True)):
        channels, dtype, expand = case
        ours = decode_image(FILES[name], channels, dtype, expand_animations=expand)
        assert_same(ours, tf.io.decode_image(FILES[name], channels, dtype, None, expand), case)


@pytest.mark.parametrize(("colour_type", "bits"), pictures.PNG_KINDS)
@pytest.mark.parametrize("transparent", [False, True])
@pytest.mark.parametrize("interlaced", [False, True])
def test_every_kind_of_png(colour_type, bits, transparent, interlaced):
    rng = np.random.default_rng(bits)
    for size in (1, 1), (3, 2), (21, 19):
        samples, extra = pictures.random_png(rng, colour_type, bits, size, transparent)
        data = pictures.png(samples, bits, colour_type, interlaced, extra)
        for case in itertools.product((0, 1, 3, 4), DTYPES):
            assert_same(decode_image(data, *case), tf.io.decode_image(data, *case), (size, case))


@pytest.mark.parametrize(("colour_type", "bits"), pictures.PNG_KINDS)
@pytest.mark.parametrize("gamma", ["sRGB", 45455, 55556, 97000, 100000, 220000])
def test_a_png_that_states_its_gamma(colour_type, bits, gamma):
    samples, extra = pictures.random_png(np.random.default_rng(0), colour_type, bits, (40, 40))
    stated = (b"sRGB", b"\0") if gamma == "sRGB" else (b"gAMA", struct.pack(">I", gamma))
    significant = pictures.chunk(b"sBIT", bytes([12] * pictures.SAMPLES[colour_type]))
    gamma_chunk = pictures.chunk(*stated)
    orders = [gamma_chunk + extra, gamma_chunk + significant if bits == 16 else extra + gamma_chunk]
    for chunks in orders:
        data = pictures.png(samples, bits, colour_type, extra=chunks)
        for case in itertools.product((1, 3), DTYPES):
            assert_same(decode_image(data, *case), tf.io.decode_image(data, *case), (chunks, case))


def test_photos(samples):
    photos = sorted(samples.glob("photos/*.jpg"))
    assert photos
    for photo, channels in itertools.product(photos, (1, 3)):
        data = photo.read_bytes()
        assert_same(decode_image(data, channels), tf.io.decode_image(data, channels), photo.name)


def both(op, **arguments):
    return getattr(opdock.raw_ops, op)(**arguments), getattr(tf.raw_ops, op)(**arguments)


@pytest.mark.parametrize("name", JPEGS)
def test_the_options_of_the_jpeg_ops(name):
    methods = ("", "INTEGER_FAST", "INTEGER_ACCURATE")
    for case in itertools.product((1, 2, 4, 8), (True, False), methods):
        options = dict(zip(("ratio", "fancy_upscaling", "dct_method"), case, strict=True))
        assert_same(*both("DecodeJpeg", contents=FILES[name], **options), case)
    cropped, theirs = both("DecodeAndCropJpeg", contents=FILES[name], crop_window=[3, 5, 20, 31])
    assert_same(cropped, tf.io.decode_jpeg(FILES[name])[3:23, 5:36])
    assert_same(cropped[:, 1:-1], theirs[:, 1:-1])  # At the sides, TensorFlow's two ops disagree.
    assert_same(*both("ExtractJpegShape", contents=FILES[name]))


@pytest.mark.parametrize(
    ("op", "name"),
    [
        ("DecodeImage", "gif animated"),
        ("DecodeImage", "png LA"),
        ("DecodePng", "png P"),
        ("DecodePng", "jpeg"),
        ("DecodeJpeg", "png RGBA"),
        ("DecodeJpeg", "gif"),
        ("DecodeGif", "gif patches"),
        ("DecodeGif", "png L"),
        ("DecodeBmp", "bmp RGBA"),
        ("DecodeWebP", "webp"),
        ("DecodeWebP", "webp animated alpha"),
    ],
)
def test_the_ops(op, name):
    assert_same(*both(op, contents=FILES[name]))
