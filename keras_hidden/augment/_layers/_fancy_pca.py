"""AlexNet's colour shift along the principal axes of the training pixels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, compat, seeds, tensorflow_glue
from keras_hidden._core.data import ranges, source
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    Scheduled,
    Trait,
    _element,
    _unaugmented,
)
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
        covariance: Of pixels scaled to 0..1: `"imagenet"`, or a matrix for 1 or 3
            channels.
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
            if matrix.shape not in ((1, 1), (3, 3)) or not np.abs(matrix).max() <= 1:
                rule = "a 1 by 1 or 3 by 3 matrix, of pixels scaled to 0..1"
                raise checks.invalid("covariance", rule, covariance)
            self._covariance = matrix
        # A weight, so that a later `adapt` reaches what has been traced.
        self._matrix = self.add_weight(
            name="covariance",
            shape=(3, 3),
            initializer=keras.initializers.Constant(self._padded()),
            dtype="float32",
            trainable=False,
            autocast=False,
        )

    @property
    def covariance(self) -> np.ndarray | None:
        # `set_weights` replaces the weight without a word to the layer.
        with tensorflow_glue.outside_graphs():
            stored = compat.stored_value(self._matrix)
            matrix = self._padded() if stored is None else ops.convert_to_numpy(stored)
        if not np.array_equal(matrix, self._padded()):
            channels = 3 if matrix[1:].any() else 1
            found = matrix[:channels, :channels].astype("float64")
            self._covariance = found if matrix.any() else None
        return None if self._covariance is None else self._covariance.copy()

    def _padded(self) -> np.ndarray:
        matrix = np.zeros((3, 3)) if self._covariance is None else self._covariance
        return np.pad(matrix, (0, 3 - len(matrix))).astype("float32")

    def adapt(self, data: Any, *, steps: int | None = None, verbose: int = 1) -> None:
        """Measures the covariance over all pixels of the training images.

        Args:
            data: What `stream` takes, with pixels in this layer's `value_range`.
            steps: The most batches, or single images, to read. Endless data needs it.
            verbose: 0 hides the progress bar.
        """
        first = self.data_format == "channels_first"
        batches = _unaugmented.dataset(data, 64, first)
        if steps is not None:
            batches = batches.take(checks.integer("steps", steps, 1, 10**12))
        total = int(batches.cardinality())
        if total == source.ENDLESS:
            raise ValueError("`data` never ends. Pass `steps`, the batches to read.")
        target = total if total > 0 else None
        progress = keras.utils.Progbar(target, verbose=checks.verbose(verbose))
        black, white = self.value_range
        count, sums, products, darkest, brightest = 0, 0.0, 0.0, np.inf, -np.inf
        for element in batches:
            images = _element.split(element)[_element.IMAGES]
            ranges.check_dtype(images.dtype)
            _images.check_shape(images.shape, channels_first=first)
            pixels = np.moveaxis(np.asarray(images, "float64"), -3 if first else -1, -1)
            _images.check_colour_channels(pixels.shape[-1], "FancyPCA")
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
        if ranges.contradicts(darkest, brightest, self.value_range):
            fix = f"The pixels run from {darkest:g} to {brightest:g}."
            raise checks.invalid("value_range", "that of `data`", self.value_range, fix)
        self._covariance = products / count - np.outer(sums, sums) / count**2
        self._matrix.assign(self._padded())

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        channels, covariance = batch.channels, self.covariance
        if covariance is None or len(covariance) != channels:
            raise ValueError(
                f"FancyPCA has no covariance for images of {channels} channels. Call "
                '`adapt(training_images)` first, or pass `covariance="imagenet"`.'
            )
        # Normal draws look the same along any axes, so no eigenvectors are needed.
        normal = seeds.to_normal(draws.uniform((batch.count, 1, channels)))
        matrix = ops.convert_to_tensor(self._matrix)[:channels, :channels]
        amounts = ops.sum(normal * matrix, 2) * batch.at_epoch(self.stddev)
        return batch.run(
            _colour.shift, amounts, only=active, value_range=batch.value_range
        )

    def _check_channels(self, channels: int) -> None:
        _images.check_colour_channels(channels, "FancyPCA")

    def get_config(self) -> dict[str, Any]:
        matrix = self.covariance
        covariance = None if matrix is None else matrix.tolist()
        return {**super().get_config(), "covariance": covariance}
