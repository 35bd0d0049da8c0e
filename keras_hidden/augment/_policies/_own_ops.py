"""Ops of the user's own, and the names by which policies know them."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any, Self

from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import ImageBatch
from keras_hidden.augment.kernels import _ops, _rows

# A step holds its op's code as a float32. The codes of the built-in ops are lower.
FIRST_CODE = 2**23
DEFINE = (
    "An op of your own must be defined with `kh.augment.Op` before its name is read: "
    "files hold names, never code."
)

_DEFINED: dict[str, "Op"] = {}


class Op:
    """An op of your own, for `RandAugment`, a `Policy`, a search or `PolicyOp`.

    They take the op or its name. Files hold the name alone, so define the op again
    before you load one. A new op of the same name serves whatever is made afterwards.

    Args:
        name: Its name in policies.
        function: Changes pixels in their places: `function(images, amount)`. It gets
            a float32 batch from 0 to 255, and gives one, which is rounded and clipped.
            `amount` has the shape `(count, 1, 1, 1)`.
        warp: In place of `function`, moves them: `warp(amount, size)` gives a matrix
            as `Augmentation.warp` does. Masks, boxes and keypoints follow.
        amounts: The amounts at magnitude 0 and at the top of the scale. The others lie
            on that line.
        signed: Whether a fair coin negates the amount.

    Example:
        >>> fog = kh.augment.Op("Fog", lambda x, a: x + a * (255 - x), amounts=(0, 0.6))
        >>> layer = kh.augment.RandAugment(1, 15, ops=[fog])
        >>> np.array(layer(np.full((1, 1, 1), 55, "uint8"))).tolist()
        [[[115]]]
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        warp: Callable[[Tensor, Shape], Any] | None = None,
        amounts: tuple[float, float] = (0, 1),
        signed: bool = False,
    ) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise checks.invalid("name", 'one word, such as "Fog"', name)
        if name.removesuffix("_BBox") in _ops.BY_NAME:
            raise checks.invalid("name", "another than a built-in op's", name)
        if not (warp is None or callable(warp)):
            raise checks.invalid("warp", "a function of an amount and a size", warp)
        if not callable(warp if function is None else function) or (function and warp):
            rule = "a function of images and an amount, or left out beside a `warp`"
            raise checks.invalid("function", rule, function)
        if not (isinstance(amounts, tuple | list) and len(amounts) == 2):
            raise checks.invalid("amounts", "a pair, (weakest, strongest)", amounts)
        self.name, self.function, self.warp = name, function, warp
        self.amounts = tuple(checks.number("amounts", end) for end in amounts)
        self.signed = checks.flag("signed", signed)
        if any(op.name != name and code(op) == code(self) for op in _DEFINED.values()):
            fix = "Its checksum equals that of another op."
            raise checks.invalid("name", "changed", name, fix)
        self.__name__ = f"the op {name}"
        _DEFINED[name] = self

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker learns of an op from the first pickle that holds it."""
        vars(self).update(state)
        _DEFINED.setdefault(self.name, self)


class Name(str):
    """The name of a user's op, which keeps to the definition that it was given for."""

    op: Op


def find(value: Any) -> Name | None:
    """For an `Op`, or the name of one."""
    if isinstance(value, Name):
        return value
    op = _DEFINED.get(value) if isinstance(value, str) else value
    if not isinstance(op, Op):
        return None
    name = Name(op.name)
    name.op = op
    return name


def among(names: Iterable[str]) -> list[Op]:
    return [name.op for name in sorted(set(names)) if isinstance(name, Name)]


def code(op: Op) -> int:
    """The same in every process."""
    return FIRST_CODE + zlib.crc32(op.name.encode()) % FIRST_CODE


def change(op: Op, images: ImageBatch, amounts: Tensor, chosen: Tensor) -> ImageBatch:
    """Applies the op's function to the `chosen` images."""

    def changed(pixels: Tensor, amounts: Tensor) -> Tensor:
        assert op.function is not None
        is_levels, value_range = images.dtype == "uint8", images.value_range
        levels = pixels if is_levels else _rows.to_levels(pixels, value_range)
        result = op.function(_rows.float32(levels), ops.reshape(amounts, (-1, 1, 1, 1)))
        result = images.checked(result, f"The op {op.name}", tuple(pixels.shape))
        levels = _rows.uint8(ops.clip(_rows.float32(result), 0, 255) + 0.5)
        if is_levels:
            return levels
        return _rows.from_levels(levels, value_range, images.dtype)

    if images.in_model or not tensorflow_glue.is_backend():
        result = images.replace(pixels=changed(images.pixels, amounts))
        return images.replace(pixels=result.pixels_where(chosen, images))

    # Among many ops, each is drawn for few images.
    def on_the_chosen() -> Tensor:
        rows = tf.where(chosen)
        some = changed(tf.gather_nd(images.pixels, rows), tf.gather_nd(amounts, rows))
        return tf.tensor_scatter_nd_update(images.pixels, rows, some)

    pixels = ops.cond(ops.any(chosen), on_the_chosen, lambda: images.pixels)
    return images.replace(pixels=pixels)
