"""Small image files, and what a stream makes of them."""

import io

import numpy as np
from PIL import Image

from keras_hidden import augment as A


def photo(height, width, seed=0):
    """Smooth, as a photograph is, and different in every corner."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), "uint8")
    return np.array(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        path, **options
    )
    return path


def encoded(image, kind, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, kind, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def numbered(folder, count, ending="png"):
    """Flat images of many sizes. The one at place `i` has the level `10 * i`."""
    images = (np.full((20 + i, 40 - i, 3), 10 * i, "uint8") for i in range(count))
    return [save(folder / f"{i}.{ending}", image) for i, image in enumerate(images)]


def numbers_of(images):
    return np.rint(np.mean(images, (1, 2, 3)) / 10).astype(int).tolist()


def files_of(paths, labels=None, **options):
    return A.ImageFiles(paths, labels, verbose=0, **options)


def whole(files):
    """Each element at its own size."""
    return list(
        A.RandomFlip().stream(files, batch_size=1, training=False).as_numpy_iterator()
    )


def joined(stream):
    return [np.concatenate(parts) for parts in zip(*stream, strict=True)]
