"""The windows of files are those of the kernel `resized_crop`."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from keras_hidden._core.tensorflow_glue import without_autograph
from keras_hidden.augment._engine._files import _readers
from tests.augment.files.making import encoded, exif, photo
from tests.augment.kernels import expected

FILL = np.uint8([[1, 2, 3]])
SIZE = (40, 50)
# Far past the image, past two of its edges, and off it altogether.
WINDOWS = np.float32([[-104, -152, 216, 248], [10, -8, 40, 22], [70, 90, 110, 140]])


@pytest.mark.parametrize("form", ["auto", "xla"])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_window_may_reach_far_past_a_file(form, interpolation, monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
    sharp = photo(32, 40) // 128 * 255
    files = [encoded(sharp, "PNG"), encoded(photo(32, 40), "JPEG", subsampling=0)]
    files.append(encoded(photo(40, 32), "JPEG", subsampling=0, exif=exif(6)))

    def crops(contents):
        reader = _readers.for_strings(tf.repeat(contents, len(WINDOWS)))
        return reader.crops(tf.constant(WINDOWS), SIZE, FILL, interpolation)

    results = tf.data.Dataset.from_tensor_slices(files).map(without_autograph(crops))
    for file, result in zip(files, results, strict=True):
        image = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
        wanted = [
            expected.window(image, one, FILL, SIZE, interpolation) for one in WINDOWS
        ]
        # The first window of a JPEG is decoded at a fraction of its size.
        np.testing.assert_allclose(
            result[0], wanted[0], atol=1 if file is files[0] else 12
        )
        # A turned file is resized as it is stored, so overshoots are clipped otherwise.
        np.testing.assert_allclose(result[1:], wanted[1:], atol=1 + (file is files[2]))
