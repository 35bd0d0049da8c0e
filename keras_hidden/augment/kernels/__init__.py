"""The pure functions behind the augmentation layers. Nothing here is random.

Each takes one image `(height, width, channels)` or a batch, uint8 or float, and
returns a tensor of the same rank and dtype. A parameter is one value for all
images or one per image. They run eagerly, in tf.data and under XLA. `form`
says whether C or XLA does the work.
"""

from keras_hidden.augment.kernels._form import form
from keras_hidden.augment.kernels._geometry_api import (
    affine,
    crop,
    cutout,
    flip,
    rotate,
    shear_x,
    shear_y,
    translate_x,
    translate_y,
)
from keras_hidden.augment.kernels._pixel_api import (
    auto_contrast,
    brightness,
    color,
    contrast,
    equalize,
    invert,
    posterize,
    sharpness,
    solarize,
    solarize_add,
)

__all__ = [
    "affine",
    "auto_contrast",
    "brightness",
    "color",
    "contrast",
    "crop",
    "cutout",
    "equalize",
    "flip",
    "form",
    "invert",
    "posterize",
    "rotate",
    "sharpness",
    "shear_x",
    "shear_y",
    "solarize",
    "solarize_add",
    "translate_x",
    "translate_y",
]
