"""Augmentations made of others."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    Sampler,
    Trait,
    _schedule,
    _targets,
)
from keras_hidden.augment._engine._options import TARGET_OPTIONS
from keras_hidden.augment._engine._roles import PICTURES, Roles
from keras_hidden.augment._layers import _fusing
from keras_hidden.augment._layers._keras_layer import KerasLayerAdapter


def _shared(name: str, values: Sequence[Any]) -> Any:
    """The one value that was given, if any."""
    given: list[Any] = []
    for value in values:
        if value is not None and value not in given:
            given.append(value)
    if len(given) > 1:
        raise ValueError(
            f"Layers that work on the same images must agree on `{name}`. Received: "
            f"{given}. Set it once, on the outermost layer."
        )
    return given[0] if given else None


class Group(Augmentation):
    """Holds augmentations, which share its draws and its view of the data."""

    _TRAITS = Trait.ANY_RANK
    _SERVES = tuple(PICTURES)
    _PARTS: tuple[str, ...] = ("layers",)

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        *,
        value_range: ValueRange | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        is_list = isinstance(layers, list | tuple) and len(layers) > 0
        if not is_list or not all(isinstance(layer, keras.Layer) for layer in layers):
            rule = "a list with at least one layer, and nothing else"
            raise checks.invalid("layers", rule, layers)
        members = [
            one if isinstance(one, Augmentation) else KerasLayerAdapter(one)
            for one in layers
        ]
        if value_range is not None:
            value_range = ranges.check_value_range(value_range)
        given = [value_range, *(member._given_range for member in members)]
        default = checks.data_format(None)
        formats = [one.data_format for one in members if one.data_format != default]
        if kwargs.get("roles") is not None:
            kwargs["roles"] = Roles(kwargs["roles"]).structure
        if kwargs.get("keypoint_pairs") is not None:
            kwargs["keypoint_pairs"] = _targets.check_pairs(kwargs["keypoint_pairs"])
        for name in TARGET_OPTIONS:
            values = [getattr(member, name) for member in members]
            kwargs[name] = _shared(name, [kwargs.get(name), *values])
        super().__init__(
            value_range=_shared("value_range", given),
            data_format=_shared("data_format", [data_format, *formats]),
            member_seeds=[seed for member in members for seed in member._seeds],
            **kwargs,
        )
        self.layers = list(layers)
        self._members = members
        self.num_classes = _shared("num_classes", [one.num_classes for one in members])
        for member in self._walk() if self._roles.is_given else ():
            member._check_roles(self._roles)

    def _walk(self) -> Iterator[Augmentation]:
        yield self
        for member in self._members:
            yield from member._walk()

    def _check_channels(self, channels: int) -> None:
        for member in self._members:
            member._check_channels(channels)


@keras.saving.register_keras_serializable(package="keras_hidden")
class Compose(Group):
    """Applies augmentations one after another.

    Outside a model, on uint8, a `RandomFlip` and a following `RandomAffine` or
    `RandomPerspective` take one pass, if the warp has a `probability` of 1 and does not
    sample nearest. The result is within one level of two passes.

    Keras's layers draw from the group's seed, and keep uint8 if they keep the range.

    Args:
        layers: The layers, ours or Keras's, in order.
        **kwargs: The options of every augmentation. `probability` is for the
            sequence as a whole, and the others hold for all members.

    Example:
        >>> augment = kh.augment.Compose(
        ...     [kh.augment.RandomCrop(24), kh.augment.RandomFlip()], seed=0
        ... )
        >>> images, labels = augment(np.zeros((2, 32, 32, 3), "uint8"), np.arange(2))
        >>> tuple(images.shape)
        (2, 24, 24, 3)
    """

    def __init__(self, layers: Sequence[keras.Layer], **kwargs: Any) -> None:
        super().__init__(layers, **kwargs)
        rescaler = None
        for member in self._members:
            if rescaler and (reader := member._find(Trait.READS_RANGE)):
                raise ValueError(
                    f"{reader} needs pixels in `value_range`, but comes after "
                    f"{rescaler}, which may have moved them out of it. Put it first."
                )
            rescaler = rescaler or member._find(Trait.LEAVES_RANGE)

    def _output_dtype(self, dtype: str) -> str:
        for layer in self._members:
            dtype = layer._output_dtype(dtype)
        return dtype

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        waiting = list(self._members)
        while waiting:
            layer = waiting.pop(0)
            if waiting and _fusing.can_fuse(layer, waiting[0], batch):
                batch = _fusing.flip_and_warp(
                    layer, waiting.pop(0), batch, draws, active
                )
            else:
                batch = layer._augment(batch, draws, active)
        return batch

    def _infer(self, batch: Batch) -> Batch:
        for layer in self._members:
            batch = layer._infer(batch)
        return batch

    def _output_size(self, size: Shape) -> Shape:
        for layer in self._members:
            size = layer._output_size(size)
        return size

    def _split(self, size: Shape) -> tuple[list[Augmentation], list[Augmentation]]:
        members: list[Augmentation] = list(self._members)
        for place, member in enumerate(members):
            new_size = member._output_size(size)
            if None not in new_size or member._find(Trait.MIXES_EXAMPLES):
                before, after = member._split(size)
                head, tail = members[:place] + before, after + members[place + 1 :]
                if self.probability == 1:
                    return head, tail
                if not head:
                    return [], [self]
                # Groups within groups have their own coins.
                coin = f"coin {sum(1 for _ in self._walk())}"
                head = [_Part(self, head, coin)]
                return head, [_Part(self, tail, coin)] if tail else []
            size = new_size
        return [self], []

    def _joined(self, parts: list[Augmentation]) -> Augmentation:
        return self if parts == [self] else _Part(self, parts, None)


class _Part(Compose):
    """Some members of a `Compose` that a stream has cut in two. It is never saved.

    With a `coin`, it has the whole's `probability`, and decides as the other part does.
    """

    def __init__(
        self, whole: Compose, parts: list[Augmentation], coin: str | None
    ) -> None:
        super().__init__(
            parts,
            probability=1 if coin is None else _schedule.config(whole.probability),
            seed=0,
            value_range=whole._given_range,
            data_format=whole.data_format,
            name=whole.name,
            **{name: getattr(whole, name) for name in TARGET_OPTIONS},
        )
        self._coin = coin
        self._own_traits = Trait.ANY_RANK if whole._takes_any_rank() else Trait.NONE

    def _label(self) -> str:
        return "Compose"

    def _traits(self) -> Trait:
        return self._own_traits | (Trait.SHARES_COIN if self._coin else Trait.NONE)

    def _draw_active(self, batch: Batch, draws: Draws) -> Tensor:
        drawn = seeds.uniform_from_keys(batch.keys, 1, str(self._coin))[:, 0]
        return drawn < batch.images.at_epoch(self.probability)


@keras.saving.register_keras_serializable(package="keras_hidden")
class OneOf(Group):
    """Gives each image one of several augmentations.

    Outside training, and for images that `probability` skips, it does what its
    first layer does outside training.

    Args:
        layers: The layers. They must give images of one size.
        weights: In proportion to the chance of each; by default they are equal.
        **kwargs: As for `Compose`.

    Example:
        >>> either = kh.augment.OneOf([kh.augment.Cutout(8), kh.augment.RandomFlip()])
        >>> tuple(either(np.zeros((2, 32, 32, 3), "uint8")).shape)
        (2, 32, 32, 3)
    """

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        weights: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layers, **kwargs)
        # Keras has a property of the argument's name.
        self._chances = None
        if weights is not None:
            is_list = isinstance(weights, list | tuple | np.ndarray)
            if not is_list or len(weights) != len(layers) or not any(weights):
                rule = f"{len(layers)} numbers, one for each layer, that are not all 0"
                raise checks.invalid("weights", rule, weights)
            self._chances = tuple(checks.number("weights", one, 0) for one in weights)
        if rescaler := self._find(Trait.LEAVES_RANGE):
            raise ValueError(
                f"{rescaler} may rescale some images and not others. Put it after the "
                "OneOf."
            )

    def get_config(self) -> dict[str, Any]:
        weights = {} if self._chances is None else {"weights": list(self._chances)}
        return super().get_config() | weights

    def draw(self, random: Sampler) -> Tensor:
        """The index of each example's layer."""
        if self._chances is None:
            return random.integers(0, len(self._members), ())
        ends = (np.cumsum(self._chances) / sum(self._chances)).astype("float32")
        return ops.sum(ops.cast(random.uniform(shape=(1,)) >= ends, "int32"), axis=1)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        choice = ops.where(active, self.draw(Sampler(batch, draws, active)), -1)
        first, *others = self._members
        result = first._augment(batch, draws, choice == 0)
        needs_input = self._find(Trait.ALWAYS_ACTS | Trait.MIXES_EXAMPLES)
        for index, layer in enumerate(others, start=1):
            chosen = choice == index
            if needs_input:
                result = layer._augment(batch, draws, chosen).where(chosen, result)
            else:
                # Each layer leaves the images of the others as they are.
                result = layer._augment(result, draws, chosen)
        return result

    def _infer(self, batch: Batch) -> Batch:
        return self._members[0]._infer(batch)

    def _output_size(self, size: Shape) -> Shape:
        sizes = [tuple(layer._output_size(size)) for layer in self._members]
        if len(set(sizes)) > 1:
            raise ValueError(
                "The layers of OneOf must give images of one size. For images of size "
                f"{size} they give {sizes}. Crop before or after the OneOf."
            )
        return sizes[0]
