"""Keeps outputs per pixel or step in line with their inputs, under an augmentation."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core.arrays import as_array, has_text
from keras_hidden.augment import Augmentation, Trait
from keras_hidden.uncertainty._augmenter import TRIALS, Augmenter, same

_MOVES = Trait.MOVES | Trait.REFUSES_TARGETS


def warn_of_coordinates(augmenter: Augmenter, inputs: Any, output: np.ndarray) -> None:
    """For a regression, whose values may be the places of things."""
    if _has_positions(output) or output[0].size < 2 or has_text(inputs):
        return
    if augmenter.has_trait(_MOVES) or any(
        _mark_moves(augmenter, inputs, augmenter(inputs, seed), seed)
        for seed in range(TRIALS)
    ):
        warnings.warn(
            "`augment` moves the input. If the model's values are coordinates, as of "
            "boxes or keypoints, they move along, and their mean is wrong.",
            stacklevel=4,
        )


def aligned(
    augmenter: Augmenter, inputs: Any, drawn: Any, seed: int, output: np.ndarray
) -> np.ndarray:
    """An output for `drawn`, the draw of this seed, with each pixel back in place."""
    if not _has_positions(output):
        return output
    is_first = augmenter.is_channels_first
    if augmenter.has_trait(_MOVES) or isinstance(
        augmenter.given, keras.layers.RandomFlip
    ):
        axis = 2 if is_first and output.ndim == 4 else 1
        size = output.shape[axis : axis + 2]
        if _can_follow(augmenter, inputs, output.ndim, size):
            own = inputs.shape[2:] if is_first else inputs.shape[1:3]
            orders = {one: _order(augmenter, inputs, seed, one) for one in {own, size}}
            is_whole = all(order is not None for order in orders.values())
            # A `Lambda` among the layers may move pixels without their masks.
            if is_whole and not _mark_moves(
                augmenter, inputs, drawn, seed, orders[own]
            ):
                return _reordered(output, orders[size], axis)
    elif has_text(inputs) or not same(drawn, augmenter(inputs, seed)):
        warnings.warn(
            "The model has an output per position, and `augment` cannot be tried out: "
            "it takes texts, or `seed` does not fix its draws. If it moves anything, "
            "the mean is wrong.",
            stacklevel=2,
        )
        return output
    elif not _mark_moves(augmenter, inputs, drawn, seed):
        return output
    raise ValueError(
        f"The model has an output per position, of shape {output.shape[1:]}, and "
        "`augment` moves the input in a way that cannot be undone. Use layers that "
        "move nothing, or for maps of an image also `RandomFlip` and "
        "`RandomQuarterTurn`, alone or in a `kh.augment.Compose` without `roles`."
    )


def _has_positions(output: np.ndarray) -> bool:
    return max(output.shape[1:-1], default=1) > 1


def _can_follow(
    augmenter: Augmenter, images: Any, rank: int, size: tuple[int, ...]
) -> bool:
    """Whether the layer takes masks, and the output is a map of the image."""
    layer = augmenter.given
    if isinstance(layer, Augmentation):
        if layer.roles is not None or augmenter.has_trait(Trait.REFUSES_TARGETS):
            return False
    elif not isinstance(layer, keras.layers.RandomFlip):
        return False
    if tree.is_nested(images) or images.ndim != 4:
        return False
    own = images.shape[2:] if augmenter.is_channels_first else images.shape[1:3]
    has_proportions = abs(size[0] * own[1] - size[1] * own[0]) <= max(own)
    return size == own if rank == 3 else rank == 4 and has_proportions


def _order(
    augmenter: Augmenter, images: np.ndarray, seed: int, size: tuple[int, ...]
) -> np.ndarray | None:
    """Where each pixel of a map of this size goes, if none is lost or repeated."""
    count, axis = len(images), 1 if augmenter.is_channels_first else 3
    # The pixels' numbers go through as a mask. They start at 1, since 0 fills gaps.
    numbers = np.arange(1, np.prod(size) + 1, dtype="int32")
    masks = np.expand_dims(np.tile(numbers.reshape(size), (count, 1, 1)), axis)
    shape = list(masks.shape)
    shape[axis] = images.shape[axis]
    element = {"images": np.resize(images, shape), "segmentation_masks": masks}
    moved = as_array(augmenter.run(element, seed)["segmentation_masks"])
    sources = moved.reshape(count, -1)
    if moved.shape != masks.shape or (np.sort(sources) != numbers).any():
        return None
    return np.argsort(sources)


def _reordered(maps: np.ndarray, order: Any, axis: int) -> np.ndarray:
    """`axis` is that of the height."""
    flat = maps.reshape(*maps.shape[:axis], -1, *maps.shape[axis + 2 :])
    order = np.expand_dims(order, [one for one in range(1, flat.ndim) if one != axis])
    return np.take_along_axis(flat, order, axis).reshape(maps.shape)


def _mark_moves(
    augmenter: Augmenter, inputs: Any, drawn: Any, seed: int, order: Any = None
) -> bool:
    """Whether a change at one position of the inputs comes out at another."""
    is_first = augmenter.is_channels_first
    marked = augmenter(tree.map_structure(lambda x: _marked(x, is_first), inputs), seed)
    for x, before, after in zip(
        *map(tree.flatten, (inputs, drawn, marked)), strict=False
    ):
        if not x.shape == before.shape == after.shape:
            return True
        change = np.abs(after.astype("float32") - before)
        if order is not None:
            change = _reordered(change, order, 2 if is_first else 1)
        anywhere = change.reshape(len(x), -1).max(1)
        in_place = change[_place(x, is_first)].reshape(len(x), -1).max(1)
        # A change of contrast touches all pixels a little.
        is_clear = anywhere > 0.1 * (float(before.max()) - float(before.min()))
        if (is_clear & (in_place < anywhere / 2)).any():
            return True
    return False


def _place(x: np.ndarray, is_channels_first: bool) -> tuple[Any, ...]:
    """All channels of a position that no flip or turn leaves where it is."""
    is_first = is_channels_first and x.ndim > 3
    sides = x.shape[2:] if is_first else x.shape[1 : max(x.ndim - 1, 2)]
    place = [side // (3 + 2 * axis) for axis, side in enumerate(sides)]
    return (..., *place) if is_first else (slice(None), *place)


def _marked(x: np.ndarray, is_channels_first: bool) -> np.ndarray:
    """With the values at one position as far from their own as the range allows."""
    x, place = x.copy(), _place(x, is_channels_first)
    low, high = x.min(), x.max()
    x[place] = np.where(x[place] > low / 2 + high / 2, low, high)
    return x
