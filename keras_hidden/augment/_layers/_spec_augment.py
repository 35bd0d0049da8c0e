"""SpecAugment's masks in time and frequency."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, ImageBatch, Sampler
from keras_hidden.augment._engine._roles import Roles
from keras_hidden.augment.kernels import _rows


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
        steps, frequencies = map(_rows.float32, ops.shape(values)[1:3])
        most_steps = ops.minimum(ops.floor(self.time_share * steps), self.time)
        in_time = _covered(shares[0], ops.shape(values)[1], most_steps)
        most_frequencies = ops.minimum(frequencies, self.frequency)
        in_frequency = _covered(shares[1], ops.shape(values)[2], most_frequencies)
        covered = in_time[:, :, None] | in_frequency[:, None]
        covered &= _rows.per_image(images.active)
        covered = covered[..., None] if images.axes == 2 else covered
        fill = images.fill(self.fill_value)[0, 0]
        return images.folded(ops.where(covered, fill, values))

    def _check_roles(self, roles: Roles) -> None:
        if not roles.is_given:
            raise ValueError(
                "SpecAugment cannot tell a batch of spectrograms from one image. Pass "
                '`roles`, such as `("series", "label")`.'
            )
        super()._check_roles(roles)


def _covered(shares: Tensor, length: Any, widest: Tensor) -> Tensor:
    """Whether each place along an axis lies in any of an example's runs."""
    width = ops.floor(shares[:, 0] * (widest + 1))
    start = ops.floor(shares[:, 1] * (_rows.float32(length) - width + 1))
    places = _rows.float32(_rows.indices(length))
    return ops.any((places >= start) & (places < start + width), axis=1)
