"""What the training wrappers and the searches do with an augmentation of the user's."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import Augmentation, Trait, _inputs
from keras_hidden.augment._engine._element import UNAUGMENTED as UNAUGMENTED
from keras_hidden.augment._layers._compose import Compose
from keras_hidden.augment._layers._resize import Resize
from keras_hidden.augment._layers._resized_crop import RandomResizedCrop
from keras_hidden.augment._layers._scale_jitter import ScaleJitter


def has_trait(layer: Augmentation, traits: Trait) -> bool:
    """Whether the layer, or one in it, has any of these."""
    return layer._find(traits) is not None


def resizes(layer: Augmentation) -> bool:
    """Whether the layer, or one in it, scales images of any size to one size."""
    kinds = Resize | RandomResizedCrop | ScaleJitter
    return any(isinstance(member, kinds) for member in layer._walk())


def check_then(then: Any) -> list[Augmentation]:
    """The layer that follows a wrapper's own ops, as a list of at most one."""
    if then is None:
        return []
    if not isinstance(then, Augmentation) or then._find(Trait.FOLLOWS_EPOCHS):
        raise checks.invalid("then", "a `kh.augment` layer without a schedule", then)
    return [then]


def describe(layer: Augmentation) -> list[str]:
    """Its members and their settings. A search's directory stores these texts."""
    texts = []
    for member in layer._walk():
        names = ("probability", *member._ARGUMENTS)
        texts.append(f"{member._label()}{tuple(getattr(member, n) for n in names)}")
    return texts


def apply(layer: Augmentation, element: Any, seed: Tensor | None = None) -> Any:
    """As a direct call, but from a seed tensor. Without one, as in inference."""
    fields = _inputs.augment(layer, layer._roles.split(element), seed, None)
    return layer._roles.join(element, fields)


def key_of(layer: Augmentation) -> int:
    """The root of its draws, which follows from its seeds."""
    return layer._key


def check_keeps_size(layer: Augmentation, shape: Shape) -> None:
    size = tuple(shape[2:] if layer.data_format == "channels_first" else shape[1:3])
    if (after := tuple(layer._output_size(size))) != size:
        raise ValueError(
            f"`then` turns images of size {size} into {after}, but validation images "
            "skip it. Resize in a stream; a crop here needs `padding`."
        )


def apply_in_step(
    group: Compose, element: Any, choose: Callable[..., Any] | None = None
) -> Any:
    """Augments within a training step.

    `choose(count, draws)` gives the group's first layer its ops and their levels.
    """
    fields, draws = group._roles.split(element), Draws.next(group._generator)
    adapter = _inputs.InputAdapter(group, fields, True)
    used = adapter.tensors(adapter.used)
    batch, members = adapter.batch(used, None), list(group._members)
    if choose is not None:
        batch = members.pop(0).apply_steps(batch, draws, *choose(batch.count, draws))
    for member in members:
        batch = member._augment(batch, draws, ops.ones((batch.count,), "bool"))
    return group._roles.join(element, fields | adapter.results(batch, used))
