"""Reads every header, and decodes whatever TensorFlow's decoders do not take."""

import contextlib
import enum
import os
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from keras_hidden._core import lazy
from keras_hidden._core.lazy import tf

Size = tuple[int, int]

# For each EXIF orientation: whether to transpose, then to flip vertically, and
# horizontally. 0 is not one, and stands for none.
ORIENTATIONS = np.array(
    [
        *([0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0]),
        *([1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]),
    ],
    bool,
)
# A photograph is decoded at a fraction of its size only while this many pixels remain
# for each that is wanted, along either axis.
OVERSAMPLING = 2

_ORIENTATION_TAG = 274
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_MOST_FOR_TENSORFLOW = 2**29 // 3


class Decoder(enum.IntEnum):
    PILLOW = 0
    JPEG = 1
    PNG = 2
    # The pixels themselves, as a cache has them.
    RAW = 3


# A file that ends so has not been cut short.
ENDINGS = {
    "JPEG": b"\xff\xd9",
    "MPO": b"\xff\xd9",
    "PNG": b"IEND\xaeB`\x82",
    "GIF": b"\0;",
}


class Header(NamedTuple):
    """What is known of an image before it is decoded.

    Attributes:
        decoder: A `Decoder`.
        orientation: The EXIF orientation that is left to undo after that decoder.
        height, width: The size of the upright image.
    """

    decoder: int
    orientation: int
    height: int
    width: int


class Unreadable(ValueError):
    """A file that gives no image. Its message names the file and the cause."""


def library() -> Any:
    return lazy.require("PIL.Image", "images", "Reading image files")


@contextlib.contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turns any failure into `Unreadable`: decoders raise errors of all kinds."""
    pillow = library()
    try:
        yield
    except (MemoryError, Unreadable):
        raise
    except pillow.DecompressionBombError:
        raise Unreadable(
            f"{name} is too large: the limit is {2 * pillow.MAX_IMAGE_PIXELS:,} "
            "pixels. Cut it into tiles, or raise `PIL.Image.MAX_IMAGE_PIXELS`, which "
            "is half the limit."
        ) from None
    except pillow.UnidentifiedImageError:
        raise Unreadable(
            f"{name} is empty, damaged, or in no image format that Pillow reads."
        ) from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise Unreadable(f"{name} cannot be read: {cause.rstrip('.')}.") from error


def read_header(file: IO[bytes], channels: int | None, thorough: bool) -> Header:
    """Decodes the file too, if `thorough` or if it seems to be cut short.

    `channels` is `None` for a mask.
    """
    with library().open(file) as image:
        orientation = _orientation(image)
        width, height = image.size[::-1] if ORIENTATIONS[orientation, 0] else image.size
        decoder, kind = _decoder(image, channels), image.format
        # Only its pixels show whether such a mask is grey, or in colours.
        thorough = thorough or (channels is None and image.mode in ("RGB", "RGBA"))
    if ending := ENDINGS.get(kind):
        file.seek(-len(ending), os.SEEK_END)
        thorough = thorough or file.read() != ending
    is_for_tensorflow = decoder != Decoder.PILLOW
    if is_for_tensorflow and (not thorough or _tensorflow_decodes(file, decoder)):
        return Header(decoder, orientation, height, width)
    if thorough:
        # Decoding skips a PNG's checksums.
        library().open(file).verify()
        decode(file, channels, (height, width))
    return Header(Decoder.PILLOW, 1, height, width)


def _orientation(image: Any) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # A PNG's own method would decode the pixels, to look for a tag behind them.
        orientation = library().Image.getexif(image).get(_ORIENTATION_TAG)
    except Exception:  # A viewer shows the image despite damaged tags.
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _decoder(image: Any, channels: int | None) -> Decoder:
    """TensorFlow's, where that gives the same pixels as `decode`."""
    is_plain = image.mode in ("L", "RGB") and not image.has_transparency_data
    if not is_plain or image.width * image.height >= _MOST_FOR_TENSORFLOW:
        return Decoder.PILLOW
    if image.format in ("JPEG", "MPO") and channels in (1, 3):
        return Decoder.JPEG
    if image.format == "PNG" and (channels == 3 or (channels, image.mode) == (1, "L")):
        return Decoder.PNG
    return Decoder.PILLOW


def _tensorflow_decodes(file: IO[bytes], decoder: Decoder) -> bool:
    file.seek(0)
    try:
        with tf.device("CPU"):
            if decoder == Decoder.JPEG:
                tf.io.decode_jpeg(file.read(), ratio=8)
            else:
                tf.io.decode_png(file.read())
    except tf.errors.OpError:
        return False
    return True


def decode(file: IO[bytes], channels: int | None, size: Size) -> np.ndarray:
    """The upright image, shrunk to `size`: uint8, or a mask's int32 ids."""
    pillow = library()
    with pillow.open(file) as image:
        transposed, *flips = ORIENTATIONS[_orientation(image)]
        new_size = size if transposed else size[::-1]
        if channels is None:
            image = pillow.fromarray(_ids(image))
            image = image.resize(new_size, pillow.Resampling.NEAREST)
        else:
            least = [OVERSAMPLING * side for side in new_size]
            _, box = image.draft(_MODES[channels], least) or (None, None)
            image = _as_shown(image, channels)
            image = image.resize(new_size, pillow.Resampling.BILINEAR, box)
        pixels = np.atleast_3d(np.asarray(image))
    pixels = pixels.swapaxes(0, 1) if transposed else pixels
    return np.ascontiguousarray(np.flip(pixels, tuple(np.flatnonzero(flips))))


def _as_shown(image: Any, channels: int) -> Any:
    """The first frame in 8 bits. Without an alpha channel it lies on white."""
    pillow = library()
    if image.mode.startswith(("I", "F")):
        image = _in_8_bits(image)
    if image.mode == "LAB":
        image = image.convert("RGB")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels in (1, 3):
            white = pillow.new("RGBA", image.size, "white")
            image = pillow.alpha_composite(white, image)
    return image if image.mode == _MODES[channels] else image.convert(_MODES[channels])


def _in_8_bits(image: Any) -> Any:
    values, white = np.asarray(image), 1 if image.mode == "F" else 2**16 - 1
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        raise ValueError(
            f"its values run from {low:g} to {high:g}, and those of such an image must "
            f"lie from 0 to {white}. Load it as an array, and stream that"
        )
    levels = np.rint(values * np.float32(255 / white)).astype("uint8")
    if (clear := image.info.get("transparency")) is not None:
        levels = np.dstack([levels, np.uint8(255) * (values != clear)])
    return library().fromarray(levels)


def has_wide_ids(file: IO[bytes]) -> bool:
    """Whether a mask may have ids that uint8 does not hold."""
    with library().open(file) as image:
        return image.mode.startswith(("I", "F"))


def _ids(image: Any) -> np.ndarray:
    """The stored numbers; of a palette image, the indices."""
    # Pillow stretches grey of 2 and of 4 bits over all levels.
    packing = str(image.tile[0].args) if image.tile else ""
    stretch = 85 if "L;2" in packing else 17 if "L;4" in packing else 1
    values = np.atleast_3d(np.asarray(image))
    if stretch > 1:
        values = values // stretch
    if image.mode in ("LA", "PA", "RGBA"):
        values = values[..., :-1]
    if (values != values[..., :1]).any():
        raise ValueError(
            "it is a mask in colours, and a mask must have one id for each pixel. Save "
            "it as a grey or a palette PNG"
        )
    if image.mode == "F" and (values % 1).any():
        raise ValueError("it is a mask, and its values are not whole numbers")
    ids = values[..., 0] != 0 if image.mode == "1" else values[..., 0]
    return ids.astype("int32")
