"""AlexNet's colour shift along the principal axes of the training pixels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, compat, devices, tensorflow_glue
from keras_hidden._core.data import ranges, source
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    Sampler,
    Scheduled,
    Trait,
    _reading,
)
from keras_hidden.augment._engine._roles import IMAGES
from keras_hidden.augment.kernels import _colour, _images

# The customary eigenvalues of ImageNet's pixels, and their vectors as columns.
_VALUES = np.array([0.2175, 0.0188, 0.0045])
_VECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class FancyPCA(Augmentation):
    """Adds one colour to each image, mostly along the axes on which pixels vary most.

    The colour is the sum of each eigenvector of the pixels' covariance, times its
    eigenvalue and a normal draw. Call `adapt` first, or give `covariance`.

    Args:
        stddev: The draws' standard deviation, or in a stream a function of the epoch.
        covariance: The covariance of pixels scaled to 0..1: `"imagenet"`, or a matrix
            with a row for each channel. It is saved with the layer.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> layer = kh.augment.FancyPCA()
        >>> layer.adapt(np.array([0, 255], "uint8").reshape(2, 1, 1, 1), verbose=0)
        >>> layer.covariance.tolist()
        [[0.25]]

    Reference:
        Krizhevsky, Sutskever and Hinton, "ImageNet Classification with Deep
        Convolutional Neural Networks", 2012
    """

    _TRAITS = Trait.READS_RANGE
    _SERVES = ("image", "video", "volume")
    _ARGUMENTS = ("stddev",)

    def __init__(
        self, stddev: Scheduled = 0.1, *, covariance: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.stddev = self._scheduled("stddev", stddev, (0, 100))
        self._covariance: np.ndarray | None = None
        if isinstance(covariance, str):
            checks.choice("covariance", covariance, ["imagenet"])
            covariance = _VECTORS * _VALUES @ _VECTORS.T
        if covariance is not None:
            matrix = np.array(covariance, "float64")
            is_square = matrix.ndim == 2 and matrix.size == len(matrix) ** 2 > 0
            if not is_square or not np.abs(matrix).max() <= 1:
                rule = "a square matrix, such as 3 by 3, of pixels scaled to 0..1"
                raise checks.invalid("covariance", rule, covariance)
            self._covariance = matrix
        # A weight, so that a later `adapt` reaches what has been traced. A matrix for
        # more than three channels is a constant instead.
        self._holds_constant = False
        self._matrix = self.add_weight(
            name="covariance",
            shape=(3, 3),
            initializer=keras.initializers.Constant(self._padded()),
            dtype="float32",
            trainable=False,
            autocast=False,
        )
        self._matrix_for_streams = devices.HostCopy(self._matrix)

    @property
    def covariance(self) -> np.ndarray | None:
        # `set_weights` replaces the weight without telling the layer.
        with tensorflow_glue.outside_graphs():
            stored = compat.stored_value(self._matrix)
            matrix = self._padded() if stored is None else ops.convert_to_numpy(stored)
        if not np.array_equal(matrix, self._padded()):
            channels = int(np.flatnonzero(matrix.any(1)).max(initial=0)) + 1
            found = matrix[:channels, :channels].astype("float64")
            self._covariance = found if matrix.any() else None
        return None if self._covariance is None else self._covariance.copy()

    def _padded(self) -> np.ndarray:
        matrix = np.zeros((3, 3)) if self._covariance is None else self._covariance
        return np.pad(matrix, (0, 3))[:3, :3].astype("float32")

    def adapt(self, data: Any, *, steps: int | None = None, verbose: int = 1) -> None:
        """Measures the covariance over all pixels of the training images.

        Args:
            data: What `stream` takes, with pixels in this layer's `value_range`.
            steps: The most batches, or single images, to read. Endless data needs it.
            verbose: 0 hides the progress bar.
        """
        first = self.data_format == "channels_first"
        if self._holds_constant:
            raise ValueError(
                "This FancyPCA is in use on more than three channels, and cannot be "
                "adapted again. Make a new one."
            )
        batches = _reading.unaugmented(data, self._roles, 64, first)
        if steps is not None:
            batches = batches.take(checks.integer("steps", steps, 1, 10**12))
        total = int(batches.cardinality())
        if total == source.ENDLESS:
            raise ValueError("`data` never ends. Pass `steps`, the batches to read.")
        target = total if total > 0 else None
        progress = keras.utils.Progbar(target, verbose=checks.verbose(verbose))
        dtype = batches.element_spec[IMAGES].dtype.name
        value_range = self._given_range or ranges.RANGES_OF_16_BITS.get(dtype)
        black, white = value_range or ranges.UINT8_RANGE
        count, sums, products, darkest, brightest = 0, 0.0, 0.0, np.inf, -np.inf
        for element in batches:
            images = element[IMAGES]
            ranges.check_dtype(images.dtype, with_16_bits=True)
            if not self._roles.is_given:
                _images.check_shape(images.shape, channels_first=first)
            axis = -self._roles.rank if first else -1
            pixels = np.moveaxis(np.asarray(images, "float64"), axis, -1)
            darkest = min(darkest, pixels.min())
            brightest = max(brightest, pixels.max())
            pixels = (pixels.reshape(-1, pixels.shape[-1]) - black) / (white - black)
            count += len(pixels)
            sums, products = sums + pixels.sum(0), products + pixels.T @ pixels
            progress.add(1)
        if not count or not np.isfinite(products).all() or darkest == brightest:
            raise ValueError(
                "`data` must have finite pixels that are not all the same."
            )
        if "float" in dtype and ranges.contradicts(darkest, brightest, (black, white)):
            fix = f"The pixels run from {darkest:g} to {brightest:g}."
            raise checks.invalid("value_range", "that of `data`", self.value_range, fix)
        self._covariance = products / count - np.outer(sums, sums) / count**2
        self._matrix.assign(self._padded())
        self._matrix_for_streams.refresh()

    def draw(self, random: Sampler) -> Tensor:
        """The colour to add, in shares of the range."""
        channels, covariance = random.batch.images.channels, self.covariance
        if covariance is None or len(covariance) != channels:
            raise ValueError(
                f"FancyPCA has no covariance for images of {channels} channels. Call "
                '`adapt(training_images)` first, or pass `covariance="imagenet"`.'
            )
        if channels > 3:
            self._holds_constant |= tensorflow_glue.in_graph()
            matrix = covariance.astype("float32")
        else:
            matrix = self._matrix_for_streams.read()[:channels, :channels]
        # Normal draws look the same along any axes, so no eigenvectors are needed.
        normal = random.normal(shape=(1, channels))
        return ops.sum(normal * matrix, 2) * random.at_epoch(self.stddev)

    def apply(self, images: ImageBatch, amounts: Tensor) -> ImageBatch:
        if amounts.shape[1] != images.channels:
            raise ValueError("FancyPCA needs pictures with the same channels.")
        return images.run(
            _colour.shift, amounts, only=images.active, value_range=images.value_range
        )

    def get_config(self) -> dict[str, Any]:
        matrix = self.covariance
        covariance = None if matrix is None else matrix.tolist()
        return {**super().get_config(), "covariance": covariance}
