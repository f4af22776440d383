"""Encoded images of every kind. PNGs are written here, as Pillow writes only some kinds."""

import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
PNG_KINDS = [
    (colour_type, bits)
    for colour_type, depths in {0: (1, 2, 4, 8, 16), 3: (1, 2, 4, 8)}.items()
    for bits in depths
] + list(itertools.product((2, 4, 6), (8, 16)))
# The pass in which each pixel of an 8x8 tile comes.
ADAM7 = np.array(
    [
        list(row)
        for row in ["16462646", "7" * 8, "56" * 4, "7" * 8, "36463646", "7" * 8, "56" * 4, "7" * 8]
    ],
    int,
)


def chunk(name, contents=b""):
    checksum = zlib.crc32(name + contents)
    return struct.pack(">I", len(contents)) + name + contents + struct.pack(">I", checksum)


def assemble(height, width, bits, colour_type, rows, interlaced=False, extra=b""):
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlaced)
    halves = chunk(b"IDAT", rows[:7]) + chunk(b"IDAT", rows[7:])
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + extra + halves + chunk(b"IEND")


def filtered(samples, bits, rng):
    """The rows of an image or a pass, each under a random filter."""
    flat = samples.reshape(len(samples), -1)
    if bits == 16:
        rows = flat.astype(">u2").view(np.uint8)
    else:
        digits = np.unpackbits(flat.astype(np.uint8)[..., None], axis=-1)[..., -bits:]
        rows = np.packbits(digits.reshape(len(flat), -1), axis=-1)
    step = max(1, samples.shape[-1] * bits // 8)
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    near = left, above, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    paeth = np.choose(abs(np.array(near) - (left + above - corner)).argmin(0), near)
    kinds = rng.integers(0, 5, (len(rows), 1))
    predictions = np.choose(kinds, [0, left, above, (left + above) // 2, paeth])
    return np.hstack([kinds, rows - predictions]).astype(np.uint8).tobytes()


def png_rows(samples, bits, interlaced, rng):
    if not interlaced:
        return filtered(samples, bits, rng)
    height, width, _ = samples.shape
    numbers = ADAM7[np.ix_(np.arange(height) % 8, np.arange(width) % 8)]
    masks = [numbers == number for number in np.unique(numbers)]
    return b"".join(filtered(samples[np.ix_(m.any(1), m.any(0))], bits, rng) for m in masks)


def png(samples, bits=8, colour_type=2, interlaced=False, extra=b"", seed=0):
    rows = zlib.compress(png_rows(samples, bits, interlaced, np.random.default_rng(seed)))
    return assemble(*samples.shape[:2], bits, colour_type, rows, interlaced, extra)


def random_png(rng, colour_type, bits, size, transparent=False):
    """Samples, and the chunks that go with them."""
    samples, extra = rng.integers(0, 1 << bits, (*size, SAMPLES[colour_type])), b""
    samples[-1] = samples[-1, :, :1]  # libpng treats grey pixels apart.
    if colour_type == 3:
        extra = chunk(b"PLTE", rng.bytes(3 << bits))
    if transparent and colour_type < 4:
        key = (
            rng.bytes(1 << bits - 1) if colour_type == 3 else samples[0, 0].astype(">u2").tobytes()
        )
        extra += chunk(b"tRNS", key)
    return samples, extra


def picture(height, width, seed=0):
    """RGBA that is smooth, as photos are, and lopsided."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 4), np.uint8)
    bands = [
        band.resize((width, height), Image.BICUBIC) for band in Image.fromarray(coarse).split()
    ]
    return Image.merge("RGBA", bands)


def saved(kind, mode="RGB", size=(37, 50), frames=1, seed=0, **options):
    first, *rest = (picture(*size, seed + frame).convert(mode) for frame in range(frames))
    return encode(
        first, kind, **options, **({"save_all": True, "append_images": rest} if rest else {})
    )


def encode(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def moving_square(**options):
    """A GIF whose later frames are small patches."""
    frames = [picture(20, 30).convert("RGB").quantize(16) for _ in range(3)]
    for index, frame in enumerate(frames):
        frame.paste(index + 1, (4 * index, 3, 4 * index + 5, 9))
    return encode(frames[0], "gif", save_all=True, append_images=frames[1:], **options)


def without_adobe_marker(jpeg):
    start = jpeg.index(b"\xff\xee\x00\x0eAdobe")
    return jpeg[:start] + jpeg[start + 16 :]


def with_sampling(factors):
    """A JPEG with four blocks of luma to one of chroma has as many under other factors."""
    return saved("jpeg", size=(64, 64)).replace(b"\3\1\x22\0", bytes([3, 1, factors, 0]))


FILES = {
    "jpeg": saved("jpeg"),
    "jpeg 4:4:4": saved("jpeg", subsampling=0, quality=95),
    "jpeg 4:2:2": saved("jpeg", subsampling=1),
    "jpeg 4:1:1": with_sampling(0x41),
    "jpeg 4:4:1": with_sampling(0x14),
    "jpeg progressive": saved("jpeg", progressive=True),
    "jpeg restarts": saved("jpeg", restart_marker_rows=1),
    "jpeg rgb": saved("jpeg", keep_rgb=True),
    "jpeg grey": saved("jpeg", "L"),
    "jpeg cmyk": saved("jpeg", "CMYK"),
    "jpeg cmyk, not inverted": without_adobe_marker(saved("jpeg", "CMYK")),
    "jpeg ycck": saved("jpeg", "CMYK").replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2"),
    "jpeg with stray bytes": saved("jpeg").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "jpeg with zeros in its scan's header": saved("jpeg").replace(
        b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"
    ),
    "jpeg of JFIF 0": saved("jpeg").replace(b"JFIF\0\1\1", b"JFIF\0\0\0"),
    "jpeg with half a profile": saved("jpeg", icc_profile=b"?").replace(
        b"FILE\0\1\1", b"FILE\0\1\2"
    ),
    "jpeg with an odd transform": b"\xff\xd8\xff\xee\0\x0eAdobe\0d\0\0\0\0\2" + saved("jpeg")[20:],
    "jpeg ycck with an odd transform": saved("jpeg", "CMYK").replace(
        b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\1"
    ),
    "jpeg padded": saved("jpeg")[:-2] + bytes(300) + b"\xff\xd9",
    "jpeg with a tail": saved("jpeg") + b"\0tail",
    **{f"png {mode}": saved("png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    **{f"bmp {mode}": saved("bmp", mode) for mode in ("L", "RGB", "RGBA")},
    "gif": saved("gif"),
    "gif with a stray zero": saved("gif")[:-1] + b"\0;",
    "gif not interlaced": saved("gif", interlace=False),
    "gif transparent": saved("gif", "P", transparency=100, optimize=False),
    "gif on a larger screen": b"GIF89a\x63\0\x63\0" + saved("gif")[10:],
    "gif animated": saved("gif", frames=3),
    "gif patches": moving_square(),
    "gif disposed of": moving_square(disposal=2, transparency=0),
    "webp": saved("webp"),
    "webp alpha": saved("webp", "RGBA"),
    "webp lossless": saved("webp", lossless=True),
    "webp lossless alpha": saved("webp", "RGBA", lossless=True),
    "webp animated": saved("webp", frames=3),
    "webp animated alpha": saved("webp", "RGBA", frames=3),
}
