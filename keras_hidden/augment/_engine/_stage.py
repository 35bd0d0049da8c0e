"""What an augmentation is made of: its options, its traits and its step on a batch."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import keras

from keras_hidden._core import checks, seeds
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _schedule, _targets
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._schedule import Schedule, Scheduled
from keras_hidden.augment.kernels import _images
from keras_hidden.augment.kernels._images import ValueRange


class Trait(enum.Flag):
    NONE = 0
    # Masks and boxes must follow the pixels.
    MOVES = enum.auto()
    # It changes even the images that it skips, as a crop does.
    ALWAYS_ACTS = enum.auto()
    READS_RANGE = enum.auto()
    LEAVES_RANGE = enum.auto()
    NEEDS_BOXES = enum.auto()
    FOLLOWS_EPOCHS = enum.auto()
    MIXES_EXAMPLES = enum.auto()
    MIXES_LABELS = enum.auto()
    REFUSES_MASKS = enum.auto()
    REFUSES_BOXES = enum.auto()
    # It also takes tables, sequences and hidden features.
    ANY_RANK = enum.auto()
    # It is a `Crop`.
    CROPS = enum.auto()
    # It is part of a group whose other part must toss the same coin for `probability`.
    SHARES_COIN = enum.auto()

    REFUSES_TARGETS = REFUSES_MASKS | REFUSES_BOXES


class Stage(keras.layers.Layer):
    """Subclasses draw parameters and apply a kernel.

    Args:
        probability: The chance that an example is augmented at all, or a function
            that gives it for each epoch of a stream.
        seed: Makes the draws repeatable.
        value_range: The values of black and white in float images. It defaults to
            that of the enclosing `Compose` or `OneOf`, else to `(0, 255)`.
        data_format: `"channels_last"` or `"channels_first"`. It defaults to
            Keras's setting.
        bounding_box_format: One of Keras's names, such as `"xyxy"`.
        mask_fill: What a mask gets where a warp uncovers it; 0 by default.
        member_seeds: For a group, the seeds given to its members. Any seed in a
            group makes all of it repeatable.
    """

    _TRAITS = Trait.NONE
    # The attributes that are a subclass's own arguments, for its config.
    _ARGUMENTS: tuple[str, ...] = ()
    # Those of them that are Keras objects are listed here instead.
    _PARTS: tuple[str, ...] = ()
    num_classes: int | None = None

    def __init__(
        self,
        *,
        probability: Scheduled = 1.0,
        seed: int | None = None,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        bounding_box_format: str | None = None,
        mask_fill: float | None = None,
        member_seeds: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        # Images keep their dtype under mixed precision.
        super().__init__(**{**kwargs, "autocast": False})
        self._has_schedule = False
        self.probability = self._scheduled("probability", probability, (0, 1))
        self.seed = checks.seed(seed)
        self.data_format = checks.data_format(data_format)
        self._given_range = None
        if value_range is not None:
            self._given_range = _images.check_value_range(value_range)
        self.bounding_box_format = _targets.check_format(bounding_box_format)
        self.mask_fill = None
        if mask_fill is not None:
            self.mask_fill = checks.number("mask_fill", mask_fill)
        own_seeds = () if self.seed is None else (self.seed,)
        self._seeds = (*own_seeds, *member_seeds)

    @property
    def value_range(self) -> ValueRange:
        return self._given_range or _images.LEVELS

    # What subclasses define.

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        """Augments the examples where `active`; the others fare as in `_infer`."""
        raise NotImplementedError

    def _infer(self, batch: Batch) -> Batch:
        """What happens outside training."""
        return batch

    def _output_size(self, size: Shape) -> Shape:
        """The height and width that come out; raises for a size that cannot go in."""
        return size

    def _output_dtype(self, dtype: str) -> str:
        return dtype

    def _check_channels(self, channels: int) -> None:
        """Raises for a number of channels that cannot go in."""

    def _traits(self) -> Trait:
        return self._TRAITS

    def _walk(self) -> Iterator["Stage"]:
        """This layer and all its members, at any depth."""
        yield self

    def _label(self) -> str:
        return type(self).__name__

    def _meet_stranded_targets(self) -> None:
        """Hears that it is being traced with masks or boxes that cannot follow."""

    # What they can use.

    def _scheduled(
        self,
        name: str,
        value: Scheduled,
        limits: tuple[float, float] | Callable[[Any], float],
    ) -> float | Schedule:
        """Checks a number or a function of the epoch, by limits or by a function."""

        def check(one: Any) -> float:
            return (
                limits(one) if callable(limits) else checks.number(name, one, *limits)
            )

        result = _schedule.checked(name, value, check)
        self._has_schedule |= isinstance(result, Schedule)
        return result

    def _find(self, traits: Trait) -> str | None:
        """Names the first layer that has any of these traits."""
        for layer in self._walk():
            scheduled = Trait.FOLLOWS_EPOCHS if layer._has_schedule else Trait.NONE
            if (layer._traits() | scheduled) & traits:
                return layer._label()
        return None

    def _takes_any_rank(self) -> bool:
        return all(Trait.ANY_RANK in layer._traits() for layer in self._walk())

    def _make_key(self) -> int:
        return seeds.make_key(type(self).__name__, *self._seeds)

    def _refuse_probability(self) -> None:
        if self.probability != 1:
            fix = f"{self._label()} acts on every image."
            raise checks.invalid("probability", "left out", self.probability, fix)

    def _chance(self, draws: Draws, shape: Any, epoch: Tensor | None) -> Tensor:
        return draws.chance(shape, _schedule.at(self.probability, epoch))

    def _draw_active(self, batch: Batch, draws: Draws) -> Tensor:
        """The examples that `probability` lets this layer augment."""
        return self._chance(draws, (batch.count,), batch.epoch)

    def _augment(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        if self.probability != 1:
            active = active & self._draw_active(batch, draws)
        return self._apply(batch, draws, active)

    def get_config(self) -> dict[str, Any]:
        names = (
            "probability",
            "seed",
            "data_format",
            "bounding_box_format",
            "mask_fill",
        )
        save = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "value_range": self._given_range,
            **{n: _schedule.config(getattr(self, n)) for n in names + self._ARGUMENTS},
            **{name: save(getattr(self, name)) for name in self._PARTS},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        load = keras.saving.deserialize_keras_object
        return cls(**{**config, **{name: load(config[name]) for name in cls._PARTS}})
