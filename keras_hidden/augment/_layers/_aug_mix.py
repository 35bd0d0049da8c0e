"""AugMix."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    Sampler,
    Scheduled,
    Trait,
)
from keras_hidden.augment._policies import _drawn_steps
from keras_hidden.augment.kernels import (
    _images,
    _native_calls,
    _native_draws,
    _ops,
    _rows,
    _steps,
    _warp,
)

# The enhancements are not among the defaults: they overlap the corruption benchmarks.
_DEFAULT_OPS = (*_ops.WARPS, "AutoContrast", "Equalize", "Posterize", "Solarize")
_ENHANCEMENTS = tuple(op.name for op in _ops.TABLE if op.family == "factor")


def _parameter(op: str, r: Tensor, sign: Tensor, height: Any, width: Any) -> Tensor:
    """The authors' mapping, of the magnitude over 10."""
    family = _ops.BY_NAME[op].family
    if family == "translate":
        side = _rows.float32(width if op == "TranslateX" else height)
        return sign * ops.floor(r * side / 3)
    if family == "shear":
        return sign * 0.3 * r
    if family == "rotate":
        return sign * ops.floor(30 * r)
    if family in ("posterize", "solarize"):
        top = 4 if family == "posterize" else 256
        return top - ops.floor(top * r)
    return 0.1 + _rows.unfused_product(r, 1.8)


@dataclasses.dataclass(frozen=True)
class _Chains:
    """The settings of the draws."""

    count: int
    depth: tuple[int, int]
    alpha: float
    names: tuple[str, ...]

    def steps(self, keys: Tensor, severity: Tensor, size: Shape) -> list[Tensor]:
        """Codes and values, `(images, chains, slots)`. A key of 0 gets no step."""
        names, slots = self.names, self.depth[1]

        def draw(purpose: str, each: int = slots) -> Tensor:
            drawn = seeds.uniform_from_keys(keys, self.count * each, purpose)
            return ops.reshape(drawn, (-1, self.count, each))

        choice = _drawn_steps.pick(draw("op"), len(names))
        r = (0.1 + _rows.unfused_product(draw("magnitude"), severity - 0.1)) / 10
        sign, values = ops.where(draw("coin") < 0.5, 1.0, -1.0), ops.zeros_like(r)
        for index, op in enumerate(names):
            parameter = _parameter(op, r, sign, *size)
            values = ops.where(ops.equal(choice, index), parameter, values)
        codes = ops.take(np.array([_ops.CODES[op] for op in names], "int32"), choice)
        more = _drawn_steps.pick(draw("depth", 1), slots - self.depth[0] + 1)
        fires = (self.depth[0] + more > _rows.indices(slots)) & _rows.per_image(
            keys > 0
        )
        return [ops.where(fires, codes, 0), values]

    def weights(
        self, keys: Tensor, dirichlet: Any = seeds.dirichlet_from_keys
    ) -> Tensor:
        """For each image its own weight, and then those of its chains."""
        share = dirichlet(keys, self.alpha, 2, "share")[:, :1]
        share = ops.where(keys[:, None] > 0, share, 0.0)
        of_chains = share * dirichlet(keys, self.alpha, self.count, "weights")
        return ops.concatenate([1 - share, of_chains], axis=1)


def _aug_mix(
    rows: Tensor,
    keys: Tensor,
    severity: Tensor,
    fill: Tensor,
    *,
    channels: int,
    settings: _Chains,
    interpolation: str,
    value_range: ValueRange,
    batched: bool,
) -> Tensor:
    """The kernel. An image whose key is 0 stays as it is."""
    count, height, width = _rows.geometry(rows, channels)
    chains, slots = settings.count, settings.depth[1]
    codes, values = (
        ops.reshape(one, (count * chains, slots))
        for one in settings.steps(keys, severity, (height, width))
    )
    is_float = keras.backend.is_float_dtype(rows.dtype)
    levels = _rows.to_levels(rows, value_range) if is_float else rows
    image_shape = (height, width * channels)
    copies = ops.stack([levels] * chains, 1)
    ends = _steps.apply_steps(
        ops.reshape(copies, (count * chains, *image_shape)),
        codes,
        values,
        ops.zeros_like(values),
        fill,
        channels=channels,
        interpolation=interpolation,
        value_range=value_range,
        names=settings.names,
        whole_shifts=True,
        batched=batched,
    )
    ends = ops.reshape(ends, (count, chains, *image_shape))

    (black, white), weights = value_range, settings.weights(keys)
    own = _rows.unfused_product(_rows.float32(rows) - black, weights[:, :1, None])
    total = own + black
    for chain in range(chains):
        weight = _rows.per_image(weights[:, 1 + chain] * ((white - black) / 255))
        total += _rows.unfused_product(weight, _rows.float32(ends[:, chain]))
    return ops.where(_rows.per_image(keys > 0), _rows.cast_like(total, rows), rows)


@keras.saving.register_keras_serializable(package="keras_hidden")
class AugMix(Augmentation):
    """Blends each image with a random mixture of several chains of mild ops.

    `kh.training.AugMixConsistency` adds the paper's loss.

    Args:
        severity: Each op draws its magnitude from 0.1 up to this, at most 10. The
            paper has 3 for CIFAR and 1 for ImageNet. In a stream it may be a function
            of the epoch.
        width: The number of chains.
        depth: The ops in a chain: a number, or a range to draw from.
        alpha: The parameter of the chains' Dirichlet weights and of the Beta share of
            their mixture.
        ops: The names to draw from. By default the five warps, AutoContrast, Equalize,
            Posterize and Solarize; the four enhancements may be added.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`.
        fill_value: One number or one per channel; by default the middle of
            `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.zeros((32, 32, 3), "uint8")
        >>> tuple(kh.augment.AugMix()(image).shape)
        (32, 32, 3)

    Reference:
        Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan, 2019,
        https://arxiv.org/abs/1912.02781
    """

    _ARGUMENTS = (
        "severity",
        "width",
        "depth",
        "alpha",
        "ops",
        "interpolation",
        "fill_value",
    )

    def __init__(
        self,
        severity: Scheduled = 3,
        *,
        width: int = 3,
        depth: int | tuple[int, int] = (1, 3),
        alpha: float = 1.0,
        ops: Sequence[str] = _DEFAULT_OPS,
        interpolation: str = "bilinear",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.severity = self._scheduled("severity", severity, (0.1, 10))
        self.width = checks.integer("width", width, 1, 100)
        low, high = checks.interval("depth", depth, 1, 100)
        if low % 1 or high % 1:
            raise checks.invalid("depth", "a whole number, or two", depth)
        self.depth = int(low), int(high)
        self.alpha = checks.number("alpha", alpha, 1e-6, 1000)
        if not isinstance(ops, list | tuple) or not ops:
            raise checks.invalid("ops", "a list with at least one op's name", ops)
        known = _DEFAULT_OPS + _ENHANCEMENTS
        self.ops = tuple(checks.choice("ops", op, known) for op in ops)
        self.interpolation = _warp.check_interpolation(interpolation)
        self.fill_value = _images.check_fill(fill_value)

    def draw(self, random: Sampler) -> Tensor:
        """The kernel draws the rest from these keys."""
        return random.keys() * _rows.int32(random.active)

    def apply(self, images: ImageBatch, keys: Tensor) -> ImageBatch:
        severity = images.at_epoch(self.severity)
        fill = images.fill(self.fill_value, as_levels=True)
        low, high = self.depth
        chains = _Chains(self.width, (low, high), self.alpha, tuple(self.ops))
        options: dict[str, Any] = {
            "interpolation": self.interpolation,
            "value_range": images.value_range,
        }
        if images.is_native(keys):
            steps = chains.steps(keys, severity, images.size)
            weights = chains.weights(keys, _native_draws.dirichlet_from_keys)
            arguments = (images.pixels, *steps, weights, fill)
            if (pixels := _native_calls.mix_chains(*arguments, **options)) is not None:
                return images.replace(pixels=pixels)
        options |= {"settings": chains, "batched": images.is_batched}
        return images.run(_aug_mix, keys, shared=[severity, fill], **options)

    def _check_channels(self, channels: int) -> None:
        _drawn_steps.check_channels(self.ops, channels)

    def _traits(self) -> Trait:
        # Chains that warp differently leave an object in several places at once.
        warps = Trait.MOVES in _drawn_steps.traits_of(self.ops)
        return Trait.READS_RANGE | (Trait.REFUSES_TARGETS if warps else Trait.NONE)
