"""SpecAugment's masks in time and frequency."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, ImageBatch, Sampler
from keras_hidden.augment._engine._roles import Roles
from keras_hidden.augment.kernels import _native_calls, _rows


@keras.saving.register_keras_serializable(package="keras_hidden")
class SpecAugment(Augmentation):
    """Covers random runs of steps and of frequencies in each spectrogram.

    It needs `roles`. A `"series"` has the axes `(time, frequency)`, and an `"image"`
    `(time, frequency, channels)`. Each run has a uniformly drawn width and place.

    Args:
        time: The most steps in a run.
        frequency: The most frequencies in a run.
        time_masks, frequency_masks: The number of runs of each kind.
        time_share: No run covers more than this share of the steps.
        fill_value: What the runs get. 0 is the mean of standardized features.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> layer = kh.augment.SpecAugment(20, 8, roles="series", seed=0)
        >>> np.unique(layer(np.ones((100, 40), "float32"))).tolist()
        [0.0, 1.0]

    Reference:
        Park et al., 2019, https://arxiv.org/abs/1904.08779
    """

    _SERVES = ("series", "image")
    _ARGUMENTS = (
        "time",
        "frequency",
        "time_masks",
        "frequency_masks",
        "time_share",
        "fill_value",
    )

    def __init__(
        self,
        time: int = 100,
        frequency: int = 27,
        *,
        time_masks: int = 2,
        frequency_masks: int = 2,
        time_share: float = 1,
        fill_value: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.time = checks.integer("time", time, 0, 2**24)
        self.frequency = checks.integer("frequency", frequency, 0, 2**24)
        self.time_masks = checks.integer("time_masks", time_masks, 0, 1000)
        self.frequency_masks = checks.integer(
            "frequency_masks", frequency_masks, 0, 1000
        )
        self.time_share = checks.number("time_share", time_share, 0, 1)
        self.fill_value = checks.number("fill_value", fill_value)

    def draw(self, random: Sampler) -> list[Tensor]:
        """For each run, the shares of the widest width and of the farthest start."""
        counts = self.time_masks, self.frequency_masks
        return [random.uniform(shape=(2, count, 1)) for count in counts]

    def apply(self, images: ImageBatch, shares: list[Tensor]) -> ImageBatch:
        values = images.unfolded()
        count, *sides = ops.shape(values)[:3]
        steps, frequencies = map(_rows.float32, sides)
        most_steps = ops.minimum(ops.floor(self.time_share * steps), self.time)
        is_on = _rows.float32(_rows.per_image(images.active))
        in_time = _runs(shares[0], steps, most_steps) * is_on
        most_frequencies = ops.minimum(frequencies, self.frequency)
        in_frequency = _runs(shares[1], frequencies, most_frequencies) * is_on
        fill = images.fill(self.fill_value)[0, 0]
        if images.is_native():
            # A run is a window across all of the other axis.
            rows, columns = np.eye(4, dtype="float32")[np.array([[0, 2], [1, 3]])]
            windows = [
                ops.matmul(in_time, rows) + columns[1] * frequencies,
                ops.matmul(in_frequency, columns) + rows[1] * steps,
            ]
            channels = images.channels if images.axes == 2 else 1
            pixels = ops.reshape(values, (count, *sides, channels))
            arguments = (
                ops.concatenate(windows, 1),
                ops.broadcast_to(fill, (1, channels)),
            )
            return images.folded(_native_calls.call("erase", pixels, *arguments))
        covered = _covered(in_time, sides[0])[:, :, None]
        covered = covered | _covered(in_frequency, sides[1])[:, None]
        covered = covered[..., None] if images.axes == 2 else covered
        return images.folded(ops.where(covered, fill, values))

    def _check_roles(self, roles: Roles) -> None:
        if not roles.is_given:
            raise ValueError(
                "SpecAugment cannot tell a batch of spectrograms from one image. Pass "
                '`roles`, such as `("series", "label")`.'
            )
        super()._check_roles(roles)


def _runs(shares: Tensor, length: Tensor, widest: Tensor) -> Tensor:
    """The start and the end of each run, `(count, runs, 2)`."""
    width = ops.floor(shares[:, 0] * (widest + 1))
    start = ops.floor(shares[:, 1] * (length - width + 1))
    return ops.concatenate([start, start + width], axis=2)


def _covered(runs: Tensor, length: Any) -> Tensor:
    """Whether each place along an axis lies in any of an example's runs."""
    places = _rows.float32(_rows.indices(length))
    return ops.any((places >= runs[..., :1]) & (places < runs[..., 1:]), axis=1)
