"""RandAugment and TrivialAugment: ops drawn uniformly, with no searched policy."""

from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Batch,
    ImageBatch,
    Scheduled,
    _schedule,
)
from keras_hidden.augment._policies import _mappings, _policy_layer
from keras_hidden.augment._policies._policy_layer import PolicyLayer, Source

_BASE_14 = (
    "Identity",
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "Brightness",
    "Color",
    "Contrast",
    "Sharpness",
    "Posterize",
    "Solarize",
    "AutoContrast",
    "Equalize",
)


def _draw(keys: Tensor, table: Tensor, epoch: Tensor, slots: int) -> Tensor:
    uniform = seeds.uniform_from_keys(keys, slots, "op")
    return keras.ops.take(table, _policy_layer.pick(uniform, table.shape[0]), axis=0)


class UniformSteps(PolicyLayer):
    """Draws pairs of an op and a magnitude uniformly, with replacement."""

    _MAPPINGS: dict[str, _mappings.Mapping]
    _ARGUMENTS = (*PolicyLayer._ARGUMENTS, "ops", "mapping")

    def __init__(self, ops: Sequence[str] | None, mapping: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mapping = checks.choice("mapping", mapping, self._MAPPINGS)
        ops = _BASE_14 if ops is None else ops
        if not isinstance(ops, list | tuple) or not ops:
            raise checks.invalid("ops", "a list with at least one op's name", ops)
        self.ops = tuple(map(self._MAPPINGS[mapping].check_op, ops))

    def _op_names(self) -> Collection[str]:
        return self.ops

    def _encoded(self, magnitudes: Sequence[float]) -> np.ndarray:
        mapping, encode = self._MAPPINGS[self.mapping], _policy_layer.encode
        table = [encode(mapping, op, m) for op in self.ops for m in magnitudes]
        return np.array(table, "float32")


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandAugment(UniformSteps):
    """Gives each image `num_ops` ops, drawn uniformly, all at one magnitude.

    The scale is torchvision's, on which strength grows with the magnitude. The
    paper's settings (9, 17 and 28) are on the scale of `mapping="tpu"`, where 9
    turns an image by 27 degrees, not 9.

    Args:
        num_ops: How many ops each image gets, with replacement.
        magnitude: From 0 to 30; to 10 under timm's mappings. In a stream it may
            be a function of the epoch.
        ops: The names to draw from; by default the paper's 14.
        mapping: `"torchvision"`, `"tpu"`, `"timm"` or `"timm_increasing"`.
        **kwargs: `interpolation` (`"nearest"`, `"bilinear"` or `"bicubic"`), `fill_value`, and
            the options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> images = np.zeros((8, 32, 32, 3), "uint8")
        >>> stream = kh.augment.RandAugment(seed=0).stream(images, batch_size=4)
        >>> len(stream), stream.element_spec.dtype.name
        (2, 'uint8')

    Reference:
        Cubuk, Zoph, Shlens and Le, 2019, https://arxiv.org/abs/1909.13719
    """

    _MAPPINGS = _mappings.FOR_RAND_AUGMENT
    _ARGUMENTS = (*UniformSteps._ARGUMENTS, "num_ops", "magnitude")

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: Scheduled = 9,
        *,
        ops: Sequence[str] | None = None,
        mapping: str = "torchvision",
        **kwargs: Any,
    ) -> None:
        super().__init__(ops, mapping, **kwargs)
        self.num_ops = checks.integer("num_ops", num_ops, 0, 1000)
        check = self._MAPPINGS[mapping].check_magnitude
        self.magnitude = self._scheduled("magnitude", magnitude, check)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        return super()._apply(batch, draws, active) if self.num_ops else batch

    def _source(self, images: ImageBatch) -> Source:
        if not isinstance(self.magnitude, _schedule.Schedule):
            return Source(_draw, self._encoded([self.magnitude]), self.num_ops)
        distinct, places = np.unique(self.magnitude.values, return_inverse=True)
        tables = np.stack([self._encoded([one]) for one in distinct.tolist()])
        now = keras.ops.take(places.astype("int32"), self.magnitude.index(images.epoch))
        return Source(_draw, keras.ops.take(tables, now, axis=0), self.num_ops)


@keras.saving.register_keras_serializable(package="keras_hidden")
class TrivialAugment(UniformSteps):
    """Gives each image one op at one of 31 magnitudes, both drawn uniformly.

    Args:
        ops: The names to draw from; by default RandAugment's 14.
        mapping: The wide ranges of the authors (`"original"`) or of
            `"torchvision"`. Both translate by up to 32 pixels at any image size.
        **kwargs: As for `RandAugment`.

    Example:
        >>> image = np.zeros((32, 48, 1), "uint8")
        >>> tuple(kh.augment.TrivialAugment()(image).shape)
        (32, 48, 1)

    Reference:
        Müller and Hutter, 2021, https://arxiv.org/abs/2103.10158
    """

    _MAPPINGS = _mappings.FOR_TRIVIAL_AUGMENT

    def __init__(
        self,
        *,
        ops: Sequence[str] | None = None,
        mapping: str = "original",
        **kwargs: Any,
    ) -> None:
        super().__init__(ops, mapping, **kwargs)

    def _source(self, images: ImageBatch) -> Source:
        return Source(_draw, self._encoded(range(31)), 1)
