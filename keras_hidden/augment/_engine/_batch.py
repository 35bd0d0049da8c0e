"""What one augmentation hands to the next: pixels, and their targets."""

import dataclasses
from typing import Any, Self

from keras import ops

from keras_hidden._core import compiling
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _schedule
from keras_hidden.augment.kernels import _boxes, _form, _rows, _warp
from keras_hidden.augment.kernels._boxes import Boxes
from keras_hidden.augment.kernels._images import Images


@dataclasses.dataclass(frozen=True)
class Batch(Images):
    """Targets that no layer at work needs are `None`.

    Attributes:
        masks: The segmentation masks, channels last.
        mask_fill: `(1, channels)`: what a mask gets where a warp uncovers it.
        boxes: The bounding boxes.
        labels: Float32 labels that can be mixed.
        weights: Float32 sample weights.
        keys: An int32 for each example, if a coin is shared; see `KEYS`.
        epoch: The number of the pass over a stream; `None` outside one.
        is_image: `False` for tables, sequences and hidden features.
        range_is_given: Whether `value_range` is the user's, not the default.
        channels_first: The layout that the pixels came in.
    """

    masks: Images | None = None
    mask_fill: Tensor | None = None
    boxes: Boxes | None = None
    labels: Tensor | None = None
    weights: Tensor | None = None
    keys: Tensor | None = None
    epoch: Tensor | None = None
    is_image: bool = True
    range_is_given: bool = False
    channels_first: bool = False

    @property
    def is_batched(self) -> bool:
        """Whether the policy kernels take their form for accelerators."""
        return _form.is_batched(self.in_model)

    def at_epoch(self, option: float | _schedule.Schedule) -> Tensor:
        """The float32 value that an option has for this batch."""
        return _schedule.at(option, self.epoch)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def where(self, chosen: Tensor, others: Self) -> Self:
        """These examples where `chosen`, and the others elsewhere."""

        def select(mine: Tensor, theirs: Tensor) -> Tensor:
            if mine is theirs:
                return mine
            flags = ops.reshape(chosen, (-1, *[1] * (len(mine.shape) - 1)))
            return ops.where(flags, mine, theirs)

        masks, boxes = self.masks, self.boxes
        if masks is not None and others.masks is not None:
            pixels = masks.pixels_where(chosen, others.masks)
            masks = dataclasses.replace(masks, pixels=pixels)
        if boxes is not None and others.boxes is not None:
            boxes = _boxes.where(chosen, boxes, others.boxes)
        return self.replace(
            pixels=self.pixels_where(chosen, others),
            masks=masks,
            boxes=boxes,
            labels=select(self.labels, others.labels),
            weights=select(self.weights, others.weights),
        )

    def on_masks(
        self, kernel: compiling.Kernel, *parameters: Any, **options: Any
    ) -> Self:
        if self.masks is None:
            return self
        return self.replace(masks=self.masks.run(kernel, *parameters, **options))

    def with_masks_warped(
        self, kernel: compiling.Kernel, matrix: Tensor, **options: Any
    ) -> Self:
        return self.on_masks(
            kernel, matrix, shared=[self.mask_fill], interpolation="nearest", **options
        )

    def with_boxes_moved(
        self, matrix: Tensor, size: Any = None, active: Tensor | None = None
    ) -> Self:
        """Moves the boxes for a warp of these pixels into an image of `size`."""
        if self.boxes is None:
            return self
        after = self.size if size is None else size
        boxes = _boxes.moved(self.boxes, matrix, self.size, after, active)
        return self.replace(boxes=boxes)

    def with_targets_resized(self, window: Tensor, size: Any) -> Self:
        """Moves the targets for stretching a window of these pixels to `size`."""
        if self.masks is None and self.boxes is None:
            return self
        top, left, bottom, right = ops.unstack(_rows.float32(window), 4, axis=1)
        across, down = (right - left) / size[1], (bottom - top) / size[0]
        zero = ops.zeros_like(top)
        matrix = ops.stack([across, zero, left, zero, down, top], 1)
        batch = self.with_boxes_moved(matrix, size)
        return batch.with_masks_warped(_warp.affine, matrix, size=size)

    def whole_windows(self) -> Tensor:
        """Float32 `(count, 4)`: the top, left, bottom and right of each image."""
        window = ops.stack([_rows.float32(side) for side in (0, 0, *self.size)])
        return ops.broadcast_to(window, (self.count, 4))
