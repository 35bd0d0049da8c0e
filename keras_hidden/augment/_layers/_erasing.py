"""Random Erasing."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, compiling, seeds
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    ImageBatch,
    Sampler,
    Trait,
)
from keras_hidden.augment._engine._moves import (
    whole_windows,
)
from keras_hidden.augment.kernels import (
    _boxes,
    _images,
    _native_calls,
    _noise,
    _rows,
    _window,
)

_TRIES = 100
Range = tuple[float, float]


def _rectangles(regions: Tensor, keys: Tensor, *, area: Range, ratio: Range) -> Tensor:
    """A window within each of the windows `(count, regions, 4)`; empty if none fits."""
    top, left, bottom, right = ops.split(regions, 4, axis=2)
    height, width = bottom - top, right - left
    region = _rows.indices(ops.shape(regions)[1])[:, None]
    tries = ops.add(region * _TRIES, _rows.indices(_TRIES))
    share, shape = (
        low + _rows.unfused_product(seeds.uniform_at(keys, tries, purpose), high - low)
        for purpose, (low, high) in (("area", area), ("ratio", ratio))
    )
    tall = ops.round(ops.sqrt(share * height * width * shape))
    wide = ops.round(ops.sqrt(share * height * width / shape))
    top += ops.floor(seeds.uniform_at(keys, region, "top") * (height - tall + 1))
    left += ops.floor(seeds.uniform_at(keys, region, "left") * (width - wide + 1))
    windows = ops.stack([top, left, top + tall, left + wide], -1)
    return _window.first_that_fits(windows, (tall < height) & (wide < width), 0.0)


def _rectangles_natively(
    regions: Tensor, keys: Tensor, *, area: Range, ratio: Range
) -> Tensor:
    ranges = (area[0], area[1] - area[0], ratio[0], ratio[1] - ratio[0])
    salts = [seeds.salt(purpose) for purpose in ("area", "ratio", "top", "left")]
    windows = _native_calls.call(
        "draw_rectangles", regions, keys, ranges, salts, _TRIES
    )
    return ops.reshape(windows, ops.shape(regions))


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomErasing(Augmentation):
    """Covers a rectangle of random area and shape in the image, in each box, or both.

    The rectangle lies wholly inside. If 100 draws do not fit, nothing is covered.
    Masks and boxes stay as they are.

    Args:
        mode: `"image"`, `"object"` for one rectangle in each bounding box, or
            `"both"`.
        area: The range of the rectangle's share of the image or the box.
        ratio: The range of its height over its width, drawn uniformly.
        fill_value: `"random"` for uniform noise, one number or one per channel, or
            `None` for the middle of `value_range`.
        **kwargs: The options of every augmentation. `probability`, 0.5 in the paper,
            is drawn anew for the image and for each box.

    Example:
        >>> layer = kh.augment.RandomErasing(area=0.25, ratio=1, fill_value=1)
        >>> int(np.sum(layer(np.zeros((8, 8, 1), "uint8"))))
        16

    Reference:
        Zhong, Zheng, Kang, Li and Yang, 2017, https://arxiv.org/abs/1708.04896
    """

    _ARGUMENTS = ("mode", "area", "ratio", "fill_value")

    def __init__(
        self,
        mode: str = "image",
        *,
        area: float | tuple[float, float] = (0.02, 0.4),
        ratio: float | tuple[float, float] = (0.3, 1 / 0.3),
        fill_value: _images.Fill | str = "random",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mode = checks.choice("mode", mode, ("image", "object", "both"))
        self.area = checks.interval("area", area, 0, 0.99)
        self.ratio = checks.interval("ratio", ratio, 1e-3, 1e3)
        self.fill_value: Any = (
            checks.choice("fill_value", fill_value, ["random"])
            if isinstance(fill_value, str)
            else _images.check_fill(fill_value)
        )

    def _augment(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        # `draw` tosses the coin of `probability`, for each region.
        return self._apply(batch, draws, active)

    def draw(self, random: Sampler) -> tuple[Tensor, Tensor]:
        """The keys of the noise, and the windows."""
        batch = random.batch
        regions = whole_windows(batch.count, batch.size)[:, None]
        if self.mode == "object" and batch.boxes is None:
            regions = ops.zeros_like(regions)
        if self.mode != "image" and batch.boxes is not None:
            whole = regions if self.mode == "both" else ops.zeros_like(regions)
            boxes = _boxes.windows(batch.boxes, batch.size)
            regions = _rows.padded_to_multiple(ops.concatenate([whole, boxes], 1), 32)
        keys = random.keys()
        region = _rows.indices(ops.shape(regions)[1])[:, None]
        chosen = _rows.per_image(random.active)
        if self.probability != 1:
            chance = random.at_epoch(self.probability)
            chosen &= seeds.uniform_at(keys, region, "coin") < chance
        regions = ops.where(chosen, regions, 0.0)
        ranges: dict[str, Any] = {"area": self.area, "ratio": self.ratio}
        if batch.images.is_native():
            return keys, _rectangles_natively(regions, keys, **ranges)
        return keys, compiling.run(_rectangles, regions, keys, shared=(), **ranges)

    def apply(self, images: ImageBatch, drawn: tuple[Tensor, Tensor]) -> ImageBatch:
        is_noise = self.fill_value == "random"
        return images.run(
            _noise.erase,
            *drawn,
            shared=[images.fill(None if is_noise else self.fill_value)],
            noise_range=images.value_range if is_noise else None,
        )

    def _traits(self) -> Trait:
        reads = Trait.READS_RANGE if self.fill_value in (None, "random") else Trait.NONE
        return reads if self.mode == "image" else reads | Trait.NEEDS_BOXES
