"""RandAugment and TrivialAugment: ops drawn uniformly, with no searched policy."""

import dataclasses
import statistics
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Self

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
from keras_hidden.augment._policies import _drawn_steps, _mappings, _timm
from keras_hidden.augment._policies._drawn_steps import Source
from keras_hidden.augment._policies._own_ops import Op
from keras_hidden.augment._policies._policy_layer import PolicyLayer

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

# A noisy magnitude is one of so many quantiles, rounded to two decimals.
_QUANTILES = 256
_HIGHEST_MAGNITUDE = 30


def _draw(keys: Tensor, table: Tensor, epoch: Tensor, slots: int) -> Tensor:
    """A sixth column has each step's chance to fire."""
    uniform = seeds.uniform_from_keys(keys, slots, "op")
    steps = keras.ops.take(table, _drawn_steps.pick(uniform, table.shape[0]), axis=0)
    if table.shape[1] == 5:
        return steps
    fires = seeds.uniform_from_keys(keys, slots, "fire") < steps[..., 5]
    return keras.ops.where(fires[..., None], steps[..., :5], 0.0)


@dataclasses.dataclass(frozen=True)
class _Encoded:
    asked: Any = None
    table: Any = None


class UniformSteps(PolicyLayer):
    """Draws pairs of an op and a magnitude uniformly, with replacement."""

    _MAPPINGS: dict[str, _mappings.Mapping]
    _ARGUMENTS = (*PolicyLayer._ARGUMENTS, "ops", "mapping")

    def __init__(
        self, ops: Sequence[str | Op] | None, mapping: str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.mapping = checks.choice("mapping", mapping, self._MAPPINGS)
        ops = _BASE_14 if ops is None else ops
        if not isinstance(ops, list | tuple) or not ops:
            raise checks.invalid("ops", "a list with at least one op's name", ops)
        self.ops = tuple(map(self._MAPPINGS[mapping].check_op, ops))
        self._last_encoded = _Encoded()

    def _op_names(self) -> Collection[str]:
        return self.ops

    def _encoded(self, magnitudes: Sequence[float]) -> np.ndarray:
        """The steps of the first op at every magnitude, then those of the next."""
        asked = self.mapping, self.ops, tuple(magnitudes)
        if asked != self._last_encoded.asked:
            mapping, encode = self._MAPPINGS[self.mapping], _drawn_steps.encode
            table = [encode(mapping, op, m) for op in self.ops for m in magnitudes]
            self._last_encoded = _Encoded(asked, np.array(table, "float32"))
        return self._last_encoded.table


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
        ops: The names, or your own `Op`s, to draw from; by default the paper's 14.
        extra_ops: More of them, to add to those.
        mapping: `"torchvision"`, `"tpu"`, `"timm"` or `"timm_increasing"`.
        magnitude_std: The standard deviation of normal noise on each op's magnitude,
            or `"uniform"` to draw it from 0 to `magnitude`.
        max_magnitude: Where that is clipped; by default at the top of the scale. It
            may lie past the scale, up to 30.
        op_probability: The chance that a drawn op is applied.
        **kwargs: `interpolation` (`"nearest"`, `"bilinear"` or `"bicubic"`),
            `fill_value`, and the options of every augmentation, such as `seed`.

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
    _DEFAULTS: ClassVar = {
        "magnitude_std": 0,
        "max_magnitude": None,
        "op_probability": 1,
    }

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: Scheduled = 9,
        *,
        ops: Sequence[str | Op] | None = None,
        extra_ops: Sequence[str | Op] = (),
        mapping: str = "torchvision",
        magnitude_std: float | str = 0,
        max_magnitude: float | None = None,
        op_probability: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(ops, mapping, **kwargs)
        if not isinstance(extra_ops, list | tuple):
            raise checks.invalid("extra_ops", "a list of ops", extra_ops)
        self.ops += tuple(map(self._MAPPINGS[mapping].check_op, extra_ops))
        self.num_ops = checks.integer("num_ops", num_ops, 0, 1000)
        self.op_probability = checks.number("op_probability", op_probability, 0, 1)
        self.magnitude_std = magnitude_std
        if magnitude_std != "uniform":
            fix = 'It may also be "uniform".'
            self.magnitude_std = checks.number(
                "magnitude_std", magnitude_std, 0, fix=fix
            )
        limits: Any = self._MAPPINGS[mapping].check_magnitude
        self.max_magnitude = None
        if max_magnitude is not None:
            limits = (0, _HIGHEST_MAGNITUDE)
            self.max_magnitude = checks.number("max_magnitude", max_magnitude, *limits)
        self.magnitude = self._scheduled("magnitude", magnitude, limits)

    @classmethod
    def from_timm(cls, text: str, **kwargs: Any) -> Self:
        """The layer that timm makes of a text such as `"rand-m9-mstd0.5-inc1"`.

        It has timm's 15 ops, each applied half of the time, and samples bicubically.

        Args:
            text: `rand`, then any of `m`, `n`, `p`, `mstd`, `mmax` and `inc`.
            **kwargs: Other arguments. timm's training script fills with the mean,
                `fill_value=(124, 116, 104)`.

        Example:
            >>> layer = kh.augment.RandAugment.from_timm("rand-m7-n3-mstd0.5-inc1")
            >>> layer.num_ops, layer.op_probability, layer.mapping
            (3, 0.5, 'timm_increasing')
        """
        return cls(**(_timm.arguments(text) | kwargs))

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        return super()._apply(batch, draws, active) if self.num_ops else batch

    def _spread(self, magnitudes: np.ndarray) -> np.ndarray:
        """For each magnitude, a row of those that its ops get with equal chances."""
        mapping, centres = self._MAPPINGS[self.mapping], magnitudes[:, None]
        shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        if self.magnitude_std == "uniform":
            centres = np.round(centres * shares, 2)
        elif self.magnitude_std:
            noise = statistics.NormalDist(0, float(self.magnitude_std))
            centres = np.round(centres + list(map(noise.inv_cdf, shares)), 2)
        top = self.max_magnitude
        return np.clip(
            centres, 0, max(mapping.scale, mapping.limit) if top is None else top
        )

    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps `(ops, magnitudes, columns)`, and each epoch's magnitudes there."""
        spread = self._spread(np.array(_schedule.values(self.magnitude)))
        distinct, places = np.unique(spread, return_inverse=True)
        steps = self._encoded(distinct.tolist()).reshape(
            len(self.ops), len(distinct), 5
        )
        if self.op_probability != 1:
            steps = np.insert(steps, 5, self.op_probability, axis=2)
        return steps, places.reshape(spread.shape).astype("int32")

    def _source(self, images: ImageBatch) -> Source:
        steps, places = self._tables()
        if isinstance(self.magnitude, _schedule.Schedule):
            now = keras.ops.take(places, self.magnitude.index(images.epoch), axis=0)
            table = keras.ops.take(steps, now, axis=1)
            table = keras.ops.reshape(table, (len(steps) * places.shape[1], -1))
        else:
            table = steps[:, places[0]].reshape(-1, steps.shape[2])
        return Source(_draw, table, self.num_ops)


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
        ops: Sequence[str | Op] | None = None,
        mapping: str = "original",
        **kwargs: Any,
    ) -> None:
        super().__init__(ops, mapping, **kwargs)

    def _source(self, images: ImageBatch) -> Source:
        return Source(_draw, self._encoded(range(31)), 1)
