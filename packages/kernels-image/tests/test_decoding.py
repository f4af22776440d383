"""decode_image, on whole files and on damaged ones."""

import gc
import io
import struct
import threading
import tracemalloc
import weakref
import zlib
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageFile

import opdock
from opdock import raw_ops
from opdock.errors import DataLossError, InvalidArgumentError, UnimplementedError
from opdock_image import _batches, decode_and_resize, decode_image
from opdock_image._png_filters import unfilter


@pytest.mark.parametrize("interlaced", [False, True])
def test_a_png_gives_back_its_samples(pictures, png_kind, interlaced):
    (colour_type, bits), rng = png_kind, np.random.default_rng(0)
    for size in (1, 1), (2, 5), (9, 1), (30, 17):
        samples, extra = pictures.random_png(rng, colour_type, bits, size)
        files = [pictures.png(samples, bits, colour_type, interlaced, extra, s) for s in range(3)]
        if colour_type == 3:
            expected = np.frombuffer(extra[8:-4], np.uint8).reshape(-1, 3)[samples[..., 0]]
        else:
            expected = samples * max(1, 255 // (2**bits - 1))
        decoded = decode_image(files, 0, np.uint16 if bits == 16 else np.uint8)
        np.testing.assert_array_equal(decoded, [expected] * 3)


def test_paeths_filter_on_every_three_neighbours(pictures):
    """The last pixel of each image is stored as zeros, so it is the prediction itself."""
    levels = np.r_[0:256:5, 1, 127, 128, 254]
    near = left, above, corner = np.reshape(np.meshgrid(levels, levels, levels), (3, -1))
    paeth = np.choose(abs(near - (left + above - corner)).argmin(0), near)
    rows = [0 * left, corner, above, 0 * left + 4, left - corner, 0 * left]
    out = np.empty((len(left), 2, 2), np.uint8)
    assert unfilter(np.stack(rows, 1).astype(np.uint8).ravel(), out.ravel(), 2, 2, 1)
    np.testing.assert_array_equal(out[:, 1], np.stack([left, paeth], 1))


def test_floats_that_are_stored_as_rgba(pictures):
    depths = np.random.default_rng(0).normal(size=(5, 7, 1)).astype(np.float32)
    data = pictures.png(depths.view(np.uint8), colour_type=6)
    np.testing.assert_array_equal(decode_image(data, 4).view(np.float32), depths)


def test_every_file_gives_every_number_of_channels(file):
    grey, grey_alpha, rgb, rgba = (decode_image(file, channels) for channels in (1, 2, 3, 4))
    np.testing.assert_array_equal(rgba[..., :3], rgb)
    np.testing.assert_array_equal(grey_alpha, np.dstack([grey, rgba[..., 3]]))
    assert abs(grey[..., 0] - rgb @ [0.299, 0.587, 0.114]).mean() < 1
    np.testing.assert_allclose(decode_image(file, 3, "float32"), rgb / 255, rtol=1e-6)
    np.testing.assert_array_equal(decode_image(file, 3, "uint16") >> 8, rgb)


@pytest.mark.parametrize("mode", ["1", "P"])
def test_a_bmp_with_a_palette_gives_colours(pictures, mode):
    data = pictures.saved("bmp", mode)
    np.testing.assert_array_equal(decode_image(data), Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_gif_keeps_all_of_a_frame_that_is_off_the_corner(pictures):
    data = pictures.FILES["gif"]
    moved = data.replace(b",\0\0\0\0\x32\0", b",\2\0\3\0\x32\0")
    expected = np.pad(decode_image(data), ((3, 0), (2, 0), (0, 0)))
    np.testing.assert_array_equal(decode_image(moved), expected)


@pytest.mark.parametrize("kind", ["gif", "webp"])
def test_an_animation_gives_its_first_frame_or_all(pictures, kind):
    data = pictures.FILES[f"{kind} animated"]
    frames = decode_image([data] * 2, expand_animations=True)
    assert frames.shape == (2, 3, 37, 50, 3)
    np.testing.assert_array_equal(frames[1, 0], decode_image(data))
    assert abs(frames[1, 2] - np.array(pictures.picture(37, 50, 2), int)[..., :3]).mean() < 8


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_may_mix_formats_and_have_any_shape(pictures, threads):
    files = [data for data in pictures.FILES.values() if decode_image(data).shape[0] == 37] * 8
    batch = decode_image(np.array(files, object).reshape(2, 4, -1), threads=threads)
    assert batch.shape == (2, 4, len(files) // 8, 37, 50, 3)
    np.testing.assert_array_equal(batch.reshape(-1, 37, 50, 3), [*map(decode_image, files)])


def test_other_holders_of_bytes(pictures):
    data = pictures.FILES["jpeg"]
    for holder in bytearray, memoryview, np.bytes_, lambda data: np.array(data, object):
        np.testing.assert_array_equal(decode_image(holder(data)), decode_image(data))
    for holder in bytearray, memoryview:
        np.testing.assert_array_equal(decode_image([holder(data)] * 2), decode_image([data] * 2))
    assert decode_image([[data], [data]]).shape == (2, 1, 37, 50, 3)
    assert decode_image([]).shape == (0, 0, 0, 3)


def test_only_a_call_from_outside_a_pool_starts_threads(pictures, monkeypatch):
    asked, files = [], [pictures.FILES["jpeg"]] * 400
    monkeypatch.setattr(_batches, "map_all", lambda work, tasks, threads: asked.append(threads))
    monkeypatch.setattr(type(opdock.env()), "num_schedulable_cpus", lambda self: 7)
    decode_image(files)
    decode_image(files[:2])
    (thread := threading.Thread(target=decode_image, args=[files])).start()
    thread.join()
    assert asked == [7, 1, 1]


@pytest.mark.parametrize("decode", [decode_image, partial(decode_and_resize, size=(37, 50))])
def test_pixels_are_freed_with_no_garbage_collection(pictures, decode):
    gc.disable()
    try:
        pixels = weakref.ref(decode([pictures.FILES["jpeg"]] * 2).base)
        assert pixels() is None
    finally:
        gc.enable()


def test_a_large_batch_lends_its_memory_once_no_view_of_it_is_left(pictures):
    first, second = ([pictures.saved("png", seed=seed)] * 100 for seed in range(2))
    view = decode_image(first, threads=1)[3:].T[1]
    expected, address = view.copy(), view.base.ctypes.data
    held = [decode_image(second, threads=1) for _ in range(6)]
    np.testing.assert_array_equal(view, expected)
    del view
    held.append(np.empty_like(held[0]))  # The allocator would give it that memory.
    assert decode_image(second, threads=1).ctypes.data == address


def test_a_batch_has_one_shape(pictures):
    files = [pictures.FILES["png RGB"], pictures.FILES["png L"], pictures.saved("png", size=(4, 5))]
    with pytest.raises(InvalidArgumentError, match=r"\[2\] is \(4, 5, 3\).*decode_and_resize"):
        decode_image(files)
    with pytest.raises(InvalidArgumentError, match="Pass channels="):
        decode_image(files[:2], 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": "cat.jpg"}, "not str"),
        ({"data": [None]}, r"image \[0\].*not NoneType"),
        ({"data": np.array([b"BM"])}, "dtype=object"),
        ({"data": np.zeros(3, np.uint8)}, "tobytes"),
        ({"channels": 5}, "channels"),
        ({"dtype": "int32"}, "dtype"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_arguments(pictures, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        decode_image(**{"data": pictures.FILES["jpeg"]} | arguments)


def test_a_file_that_is_cut_anywhere_is_an_error(file, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    end = len(file.removesuffix(b"\0tail"))
    for size in {*range(40), *range(40, end, 23), *range(end - 14, end)}:
        with pytest.raises(DataLossError):
            decode_image(file[:size])
    with pytest.raises(DataLossError):
        decode_and_resize(file[: end - 20], (4, 4), "center")


def test_a_png_with_any_byte_changed_is_an_error(pictures):
    samples, extra = pictures.random_png(np.random.default_rng(0), 3, 2, (9, 9))
    data = pictures.png(samples, 2, 3, extra=extra)
    for at in range(len(data) - 12):  # The last chunk holds nothing.
        with pytest.raises(DataLossError):
            decode_image(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


@pytest.mark.parametrize(
    "rows",
    [
        zlib.compress(bytes(11)),
        zlib.compress(bytes(13)),
        zlib.compress(bytes(10_000_000)),
        zlib.compress(bytes(8) + b"\5" + bytes(3)),
        zlib.compress(bytes(12))[:-4],
        zlib.compress(bytes(12))[:-1] + b"?",
    ],
    ids=["short", "long", "very long", "filter", "no checksum", "wrong checksum"],
)
def test_png_rows_that_do_not_fit_are_blamed_on_their_image(pictures, rows):
    files = [pictures.assemble(3, 3, 8, 0, zlib.compress(bytes(12)))] * 6
    files[4] = pictures.assemble(3, 3, 8, 0, rows)
    with pytest.raises(DataLossError, match=r"^In image \[1, 1\]: The PNG"):
        decode_image(np.array(files, object).reshape(2, 3))


def test_a_damaged_note_in_a_png_harms_no_pixel(pictures):
    samples, note = np.arange(24).reshape(2, 4, 3), pictures.chunk(b"tEXt", b"Title\0A")[:-1] + b"?"
    np.testing.assert_array_equal(decode_image(pictures.png(samples, extra=note)), samples)


def test_a_jpeg_with_an_unusual_sampling_is_not_called_corrupt(pictures):
    with pytest.raises(UnimplementedError, match="sampling factors 31 11 11"):
        decode_image(pictures.with_sampling(0x31))
    with pytest.raises(UnimplementedError, match="sampling factors 22 11 11 11"):
        decode_image(pictures.saved("jpeg", "CMYK", subsampling=2))


def test_a_jpeg_with_a_hole_is_an_error(pictures):
    data = pictures.FILES["jpeg 4:4:4"]
    for damaged in data[:-600] + data[-300:], data[:-900] + bytes(5000) + data[-2:]:
        with pytest.raises(DataLossError, match="JPEG"):
            decode_image(damaged)


def test_a_header_that_claims_too_much_is_refused_before_allocating(pictures):
    def patched(name, marker, offset, layout, *values):
        data = bytearray(pictures.FILES[name])
        struct.pack_into(layout, data, data.index(marker) + offset, *values)
        return bytes(data)

    files = [
        pictures.assemble(2**31 - 1, 2**31 - 1, 8, 2, b""),
        pictures.assemble(2**13, 2**14 + 1, 8, 2, b""),
        patched("jpeg", b"\xff\xc0", 5, ">HH", 60_000, 60_000),
        patched("bmp RGB", b"BM", 18, "<ii", 60_000, 60_000),
        patched("gif", b",\0\0\0\0\x32\0", 5, "<HH", 60_000, 60_000),
        patched("gif animated", b",\0\0\0\0\x32\0", 5, "<HH", 8_000, 8_000),
        patched("webp", b"VP8 ", 14, "<HH", 16_000, 16_000),
        patched("webp lossless", b"VP8L", 9, "<I", 2**28 - 1),
        patched("webp alpha", b"VP8X", 12, "<HxHx", 60_000, 60_000),
    ]
    decode_image(pictures.FILES["gif"])  # For the imports.
    tracemalloc.start()
    for data in files:
        with pytest.raises(InvalidArgumentError, match="the limit is 134,217,728"):
            decode_image(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_the_ops(pictures):
    jpeg, gif = pictures.FILES["jpeg"], pictures.FILES["gif animated"]
    whole = decode_image(jpeg)
    for op in raw_ops.DecodeImage, raw_ops.DecodeJpeg, raw_ops.DecodePng, raw_ops.DecodeBmp:
        np.testing.assert_array_equal(op(jpeg), whole)
    np.testing.assert_array_equal(raw_ops.DecodeAndCropJpeg(jpeg, [1, 2, 36, 4]), whole[1:, 2:6])
    assert raw_ops.DecodeJpeg(jpeg, channels=1, ratio=4).shape == (10, 13, 1)
    assert raw_ops.ExtractJpegShape(jpeg).tolist() == [37, 50, 3]
    assert raw_ops.DecodeGif(gif).shape == raw_ops.DecodeImage(gif).shape == (3, 37, 50, 3)
    assert raw_ops.DecodeWebP(pictures.FILES["webp alpha"]).shape == (1, 37, 50, 4)
    with pytest.raises(InvalidArgumentError, match="3 frames"):
        raw_ops.DecodePng(gif)
    with pytest.raises(InvalidArgumentError, match="ratio"):
        raw_ops.DecodeJpeg(jpeg, ratio=3)
    with pytest.raises(UnimplementedError, match="cut image"):
        raw_ops.DecodeJpeg(jpeg, try_recover_truncated=True)
    for window in [1, 2, 37, 4], [-1, 0, 2, 2], [0, 0, 0, 1], [1, 2]:
        with pytest.raises(InvalidArgumentError, match="crop_window"):
            raw_ops.DecodeAndCropJpeg(jpeg, window)
