"""What one augmentation hands to the next: pictures, and their targets."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from keras import ops, tree

from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._image_batch import ImageBatch, Plane
from keras_hidden.augment._engine._roles import IMAGES
from keras_hidden.augment.kernels._boxes import Boxes
from keras_hidden.augment.kernels._points import Points

if TYPE_CHECKING:
    from keras_hidden.augment._engine._moves import Move


def select(chosen: Tensor, these: Any, others: Any) -> Any:
    """From two structures of tensors that have a row for each example."""

    def one(mine: Tensor, theirs: Tensor) -> Tensor:
        if mine is theirs:
            return mine
        flags = ops.reshape(chosen, (-1, *[1] * (len(mine.shape) - 1)))
        return ops.where(flags, mine, theirs)

    return tree.map_structure(one, these, others)


@dataclasses.dataclass(frozen=True)
class Batch:
    """Its dicts have the keys of fields, and no target that no layer at work needs.

    Attributes:
        count: The number of examples.
        pictures: Images, clips, volumes or series, all of one size.
        planes: Masks, maps, and weights for each pixel.
        boxes: The bounding boxes.
        points: The keypoints.
        mixed: Labels, values and weights, as floats that can be mixed.
        keys: An int32 for each example, if a coin is shared; see `KEYS`.
    """

    count: Any
    pictures: dict[str, ImageBatch]
    planes: dict[str, Plane] = dataclasses.field(default_factory=dict)
    boxes: Boxes | None = None
    points: dict[str, Points] = dataclasses.field(default_factory=dict)
    mixed: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    keys: Tensor | None = None

    @property
    def images(self) -> ImageBatch:
        """The first picture."""
        return self.pictures[IMAGES]

    @property
    def size(self) -> Shape:
        """The length of series, the height and width of images, or also a depth."""
        return self.images.extent

    @property
    def has_targets(self) -> bool:
        """Whether it has any that a move changes."""
        return bool(self.planes or self.points) or self.boxes is not None

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def map_pictures(self, function: Callable[[ImageBatch], ImageBatch]) -> Self:
        pictures = {key: function(one) for key, one in self.pictures.items()}
        return self.replace(pictures=pictures)

    def map_planes(self, function: Callable[[Plane], Plane]) -> Self:
        planes = {key: function(one) for key, one in self.planes.items()}
        return self.replace(planes=planes)

    def where(self, chosen: Tensor, others: Self) -> Self:
        """These examples where `chosen`, and the others elsewhere."""

        def pixels(mine: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
            return {key: one.where(chosen, theirs[key]) for key, one in mine.items()}

        return self.replace(
            pictures=pixels(self.pictures, others.pictures),
            planes=pixels(self.planes, others.planes),
            boxes=select(chosen, self.boxes, others.boxes),
            points=select(chosen, self.points, others.points),
            mixed=select(chosen, self.mixed, others.mixed),
        )

    def moved(self, move: Move) -> Self:
        return self.with_targets_moved(move).map_pictures(move.picture)

    def with_targets_moved(self, move: Move) -> Self:
        size = self.size
        boxes = None if self.boxes is None else move.boxes(self.boxes, size)
        points = {key: move.points(one, size) for key, one in self.points.items()}
        if move.only is not None:
            boxes = select(move.only, boxes, self.boxes)
            points = select(move.only, points, self.points)
        batch = self.replace(boxes=boxes, points=points)
        return batch.map_planes(lambda plane: move.plane(plane, size))
