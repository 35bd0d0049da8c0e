"""Augmentations that mix the examples of a batch."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, compiling, seeds
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Scheduled, Trait
from keras_hidden.augment._engine._schedule import NO_EPOCHS
from keras_hidden.augment.kernels import _colour, _rows, _window


def _partners(batch: Batch, draws: Draws) -> Tensor:
    """A permutation that pairs no example with itself, unless it is alone."""
    shift = 1 + draws.below((1,), ops.maximum(batch.count - 1, 1))
    return (ops.arange(batch.count, dtype="int32") + shift) % batch.count


def _beta(keys: Tensor, alpha: Tensor) -> Tensor:
    alpha = ops.maximum(alpha, 1e-6)
    return seeds.dirichlet_from_keys(keys, alpha, 2, "mix")[:, 0]


class LabelMixer(Augmentation):
    _ARGUMENTS = ("alpha", "num_classes")

    def __init__(
        self, alpha: Scheduled, num_classes: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.alpha = self._scheduled("alpha", alpha, (0, 1000))
        if num_classes is not None:
            self.num_classes = checks.integer("num_classes", num_classes, 1, 10**7)

    def _mix_pixels(
        self, batch: Batch, draws: Draws, partners: Tensor, share: Tensor
    ) -> tuple[Batch, Tensor]:
        """Mixes in about this share of the partner, and gives the true share."""
        raise NotImplementedError

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        alpha, partners = batch.at_epoch(self.alpha), _partners(batch, draws)
        share = compiling.run_uncompiled(_beta, draws.keys(batch.count), alpha)
        share = ops.where(active & (alpha > 0), share, 0.0)
        batch, share = self._mix_pixels(batch, draws, partners, share)

        def mixed(own: Tensor) -> Tensor:
            if own is None:
                return None
            weight = ops.reshape(share, (-1, *[1] * (len(own.shape) - 1)))
            return own + weight * (ops.take(own, partners, axis=0) - own)

        return batch.replace(labels=mixed(batch.labels), weights=mixed(batch.weights))


@keras.saving.register_keras_serializable(package="keras_hidden")
class MixUp(LabelMixer):
    """Blends each example of any rank with another of its batch, labels and all.

    Labels come out as float32 for a categorical or binary loss, also with
    `training=False`. Sample weights are mixed as the labels are.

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

    def __init__(
        self, alpha: Scheduled = 0.2, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(alpha, num_classes, **kwargs)

    def _mix_pixels(
        self, batch: Batch, draws: Draws, partners: Tensor, share: Tensor
    ) -> tuple[Batch, Tensor]:
        return batch.mix(_colour.towards, partners, share), share


@keras.saving.register_keras_serializable(package="keras_hidden")
class CutMix(LabelMixer):
    """Pastes a rectangle of another image of the batch into each, and mixes labels.

    The rectangle is centred on any pixel and clipped, and the labels are weighted by
    the pixels that were really pasted. Masks are pasted too.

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

    def __init__(
        self, alpha: Scheduled = 1.0, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(alpha, num_classes, **kwargs)

    def _mix_pixels(
        self, batch: Batch, draws: Draws, partners: Tensor, share: Tensor
    ) -> tuple[Batch, Tensor]:
        size = ops.stack([_rows.int32(side) for side in batch.size])
        centre = draws.below((batch.count, 2), size)
        reach = _rows.int32(ops.sqrt(share)[:, None] * _rows.float32(size)) // 2
        start, end = ops.maximum(centre - reach, 0), ops.minimum(centre + reach, size)
        box = ops.concatenate([start, end], axis=1)
        share = _rows.float32(ops.prod(end - start, 1)) / _rows.float32(ops.prod(size))
        if batch.masks is not None:
            batch = batch.replace(masks=batch.masks.mix(_window.paste, partners, box))
        return batch.mix(_window.paste, partners, box), share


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

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        if self.epochs and self.cycle:
            if batch.epoch is None:
                raise ValueError(NO_EPOCHS)
            (start, end), (on, off) = self.epochs, self.cycle
            epoch = _rows.int32(batch.epoch)
            is_on = (epoch - start) % (on + off) < on
            active &= (epoch >= start) & (epoch < end) & is_on
        partners = _partners(batch, draws)
        return batch.mix(_colour.towards, partners, _rows.float32(active) / 2)

    def _traits(self) -> Trait:
        follows = Trait.FOLLOWS_EPOCHS if self.epochs else Trait.NONE
        return Trait.MIXES_EXAMPLES | Trait.REFUSES_TARGETS | follows


def _two_counts(name: str, value: Any, form: str) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise checks.invalid(name, f"{form}, in epochs", value)
    first, second = (checks.integer(name, count, 0, 10**9) for count in value)
    return first, second
