"""Augmentations that mix the examples of a batch."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_hidden._core import checks, compiling, seeds
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    ImageBatch,
    Sampler,
    Scheduled,
    Trait,
)
from keras_hidden.augment._engine._image_batch import Plane
from keras_hidden.augment._engine._roles import PICTURES
from keras_hidden.augment._engine._schedule import NO_EPOCHS
from keras_hidden.augment.kernels import _colour, _native_draws, _rows, _window


def _partners(random: Sampler) -> Tensor:
    """A permutation that pairs no example with itself, unless it is alone."""
    count = random.count
    shift = 1 + random.draws.below((1,), ops.maximum(count - 1, 1))
    return (ops.arange(count, dtype="int32") + shift) % count


class Mix(NamedTuple):
    """For each example: its partner, the partner's share, and for CutMix its place."""

    partners: Tensor
    share: Tensor
    box: Tensor | None = None


def _beta(
    keys: Tensor, alpha: Tensor, dirichlet: Any = seeds.dirichlet_from_keys
) -> Tensor:
    return dirichlet(keys, alpha, 2, "mix")[:, 0]


class LabelMixer(Augmentation):
    _ARGUMENTS = ("alpha", "num_classes")

    def __init__(
        self, alpha: Scheduled, num_classes: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.alpha = self._scheduled("alpha", alpha, (0, 1000))
        if num_classes is not None:
            self.num_classes = checks.integer("num_classes", num_classes, 1, 10**7)

    def draw(self, random: Sampler) -> Mix:
        alpha, partners = random.at_epoch(self.alpha), _partners(random)
        arguments = random.keys(), ops.maximum(alpha, 1e-6)
        if random.batch.images.is_native():
            share = _beta(*arguments, _native_draws.dirichlet_from_keys)
        else:
            share = compiling.run_uncompiled(_beta, *arguments)
        return Mix(partners, ops.where(random.active & (alpha > 0), share, 0.0))

    def _change_pixels(self, batch: Batch, mix: Mix, active: Tensor) -> Batch:
        def mixed(own: Tensor) -> Tensor:
            weight = ops.reshape(mix.share, (-1, *[1] * (len(own.shape) - 1)))
            way = ops.take(own, mix.partners, axis=0) - own
            return own + ops.cast(weight, own.dtype) * way

        batch = super()._change_pixels(batch, mix, active)
        return batch.replace(
            mixed={key: mixed(one) for key, one in batch.mixed.items()}
        )


@keras.saving.register_keras_serializable(package="keras_hidden")
class MixUp(LabelMixer):
    """Blends each example of any rank with another of its batch, labels and all.

    Labels come out as float32 for a categorical or binary loss, also with
    `training=False`. Sample weights, and with `roles` regression targets, are mixed as
    the labels are.

    Args:
        alpha: Each example's share is drawn from Beta(alpha, alpha); 0 mixes nothing.
            In a stream it may be a function of the epoch.
        num_classes: Turns class ids into one-hot labels; 1 for integer labels that go
            with one sigmoid unit. Float labels from 0 to 1 need none.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> x, y = np.eye(3, dtype="float32"), np.arange(3)
        >>> x, y = kh.augment.MixUp(1.0, num_classes=3)(x, y)
        >>> np.allclose(x, y)
        True

    Reference:
        Zhang, Cisse, Dauphin and Lopez-Paz, 2017, https://arxiv.org/abs/1710.09412
    """

    _TRAITS = (
        Trait.MIXES_EXAMPLES
        | Trait.MIXES_LABELS
        | Trait.REFUSES_TARGETS
        | Trait.ANY_RANK
    )
    _SERVES = tuple(PICTURES)

    def __init__(
        self, alpha: Scheduled = 0.2, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(alpha, num_classes, **kwargs)

    def apply(self, images: ImageBatch, mix: Mix) -> ImageBatch:
        return images.mix(_colour.towards, mix.partners, mix.share)


@keras.saving.register_keras_serializable(package="keras_hidden")
class CutMix(LabelMixer):
    """Pastes a rectangle of another image of the batch into each, and mixes labels.

    The rectangle is centred on any pixel and clipped, and the labels are weighted by
    the pixels that were really pasted. Masks and maps are pasted too. In a series it
    is a run of steps.

    Args:
        alpha: The share of the rectangle before clipping is drawn from
            Beta(alpha, alpha); 0 mixes nothing. In a stream it may be a function of
            the epoch.
        num_classes: As for `MixUp`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> x = np.stack([np.zeros((8, 8, 1)), np.ones((8, 8, 1))])
        >>> x, y = kh.augment.CutMix(num_classes=2)(x, np.arange(2))
        >>> np.allclose(np.mean(x, (1, 2, 3)), y[:, 1])
        True

    Reference:
        Yun, Han, Oh, Chun, Choe and Yoo, 2019, https://arxiv.org/abs/1905.04899
    """

    _TRAITS = Trait.MIXES_EXAMPLES | Trait.MIXES_LABELS | Trait.REFUSES_BOXES
    _SERVES = ("image", "video", "series")

    def __init__(
        self, alpha: Scheduled = 1.0, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(alpha, num_classes, **kwargs)

    def draw(self, random: Sampler) -> Mix:
        partners, share, _ = super().draw(random)
        size = ops.stack([_rows.int32(side) for side in random.batch.images.size])
        centre = random.integers(0, size, (2,))
        if len(random.size) == 1:
            # The one row of a series is always inside.
            sides = ops.stack([ops.full_like(share, 2), share], 1)
        else:
            sides = ops.sqrt(share)[:, None]
        reach = _rows.int32(sides * _rows.float32(size)) // 2
        start, end = ops.maximum(centre - reach, 0), ops.minimum(centre + reach, size)
        share = _rows.float32(ops.prod(end - start, 1)) / _rows.float32(ops.prod(size))
        return Mix(partners, share, ops.concatenate([start, end], axis=1))

    def apply(self, images: ImageBatch, mix: Mix) -> ImageBatch:
        return images.mix(_window.paste, mix.partners, mix.box)

    def _change_pixels(self, batch: Batch, mix: Mix, active: Tensor) -> Batch:
        def paste(plane: Plane) -> Plane:
            box = mix.box
            if plane.ratios:
                sides = zip(plane.size, batch.images.size, strict=True)
                scales = [
                    _rows.float32(own) / _rows.float32(side) for own, side in sides
                ]
                box = _rows.int32(ops.round(_rows.float32(box) * ops.stack(scales * 2)))
            partners, box = map(plane.per_frame, (mix.partners, box))
            return plane.mix(_window.paste, partners, box)

        return super()._change_pixels(batch, mix, active).map_planes(paste)


@keras.saving.register_keras_serializable(package="keras_hidden")
class SamplePairing(Augmentation):
    """Averages each image with another of its batch, and keeps its own label.

    A net must finish its training without it, so give `epochs` where you can.

    Args:
        epochs: For a stream, `(start, end)`: it is off before `start`, and from `end`
            on. Without it, it is always on.
        cycle: Between those, `(on, off)` epochs in turn; `(8, 2)` by default.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> images = np.array([10, 30], "uint8").reshape(2, 1, 1, 1)
        >>> np.array(kh.augment.SamplePairing()(images)).ravel().tolist()
        [20, 20]

    Reference:
        Inoue, 2018, https://arxiv.org/abs/1801.02929
    """

    _SERVES = tuple(PICTURES)
    _ARGUMENTS = ("epochs", "cycle")

    def __init__(
        self,
        epochs: tuple[int, int] | None = None,
        *,
        cycle: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.epochs = self.cycle = None
        if epochs is None:
            if cycle is not None:
                raise checks.invalid("epochs", "given with `cycle`", epochs)
            return
        self.epochs = _two_counts("epochs", epochs, "(start, end)")
        on_and_off = (8, 2) if cycle is None else cycle
        self.cycle = _two_counts("cycle", on_and_off, "(on, off)")
        if self.epochs[0] >= self.epochs[1] or not self.cycle[0]:
            raise ValueError(
                f"SamplePairing would never be on, with {epochs=}, {cycle=}."
            )

    def draw(self, random: Sampler) -> Mix:
        active, epoch = random.active, random.batch.images.epoch
        if self.epochs and self.cycle:
            if epoch is None:
                raise ValueError(NO_EPOCHS)
            (start, end), (on, off) = self.epochs, self.cycle
            epoch = _rows.int32(epoch)
            is_on = (epoch - start) % (on + off) < on
            active &= (epoch >= start) & (epoch < end) & is_on
        return Mix(_partners(random), _rows.float32(active) / 2)

    def apply(self, images: ImageBatch, mix: Mix) -> ImageBatch:
        return images.mix(_colour.towards, mix.partners, mix.share)

    def _traits(self) -> Trait:
        follows = Trait.FOLLOWS_EPOCHS if self.epochs else Trait.NONE
        return Trait.MIXES_EXAMPLES | Trait.REFUSES_TARGETS | follows


def _two_counts(name: str, value: Any, form: str) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise checks.invalid(name, f"{form}, in epochs", value)
    first, second = (checks.integer(name, count, 0, 10**9) for count in value)
    return first, second
