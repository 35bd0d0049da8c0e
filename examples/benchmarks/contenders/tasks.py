"""Recipes with masks, with boxes and for clips, from decoded photographs of any size.

"Segmentation" scales by 0.5 to 2, crops or pads to the size, flips and jitters the
colour. "Detection" fits the image into the size, scales that by 0.1 to 2, and goes on
alike, with 1 to 15 boxes and their labels. albumentations resizes once, without
antialiasing. "Clips" has 16 frames, and "Frames" the same pixels as single images: both
get a resized crop, a flip and RandAugment.
"""

from typing import Any

import numpy as np
from PIL import Image

from contenders.work import Batches, Work

JITTER = (0.4, 0.4, 0.4, 0.1)
FRAMES, MOST_BOXES, EXAMPLES = 16, 15, 256


def examples(work: Work) -> list[tuple[np.ndarray, ...]]:
    """An image with a mask, or with boxes and their labels."""
    rng, result = np.random.default_rng(0), []
    for file in work.files[:: -(-len(work.files) // EXAMPLES)]:
        image = np.array(Image.open(file).convert("RGB"))
        if work.technique == "Segmentation":
            result.append((image, image[..., 0] // 32))
            continue
        count, sides = rng.integers(1, MOST_BOXES + 1), image.shape[1::-1]
        start = rng.uniform(0, 0.5, (count, 2)) * sides
        end = start + rng.uniform(0.05, 0.5, (count, 2)) * sides
        boxes = np.concatenate([start, end], 1).astype("float32")
        result.append((image, boxes, rng.integers(0, 80, count, "int32")))
    return result


def ours(work: Work) -> Batches:
    import tensorflow as tf

    from keras_hidden import augment

    if work.technique == "Segmentation":
        jitter = augment.ScaleJitter(work.size, (0.5, 2), relative_to="image")
        options: dict[str, Any] = {"roles": ("image", "mask"), "mask_fill": 255}
        shapes = [(None, None, 3), (None, None)]
    else:
        jitter = augment.ScaleJitter(work.size, (0.1, 2))
        options = {"roles": ("image", "boxes", "box_labels")}
        options |= {"bounding_box_format": "xyxy", "min_box_visibility": 0.1}
        shapes = [(None, None, 3), (None, 4), (None,)]
    members = [jitter, augment.RandomFlip(), augment.ColorJitter(*JITTER)]
    rows = examples(work)
    specs = tuple(map(tf.TensorSpec, shapes, [part.dtype for part in rows[0]]))
    data = tf.data.Dataset.from_generator(lambda: rows, output_signature=specs).cache()
    for _ in data:
        pass
    recipe = augment.Compose(members, seed=0, **options)
    return recipe.stream(data.repeat(), batch_size=work.batch_size).__iter__


def ours_for_clips(work: Work) -> Batches:
    """Either way a batch comes out as its frames, which is what is counted."""
    import tensorflow as tf

    from keras_hidden import augment

    members = [augment.RandomResizedCrop(work.size), augment.RandomFlip()]
    kind = "video" if work.technique == "Clips" else "image"
    recipe = augment.Compose([*members, augment.RandAugment()], roles=kind, seed=0)
    shape = work.images.shape[1:]
    data = tf.data.Dataset.from_tensor_slices(work.images)
    if kind == "video":
        data = data.batch(FRAMES, drop_remainder=True).batch(work.batch_size // FRAMES)
    else:
        data = data.batch(work.batch_size)
    stream = recipe.stream(data.cache().repeat())
    return stream.map(lambda batch: tf.reshape(batch, (-1, *shape))).__iter__


def albumentations(work: Work) -> Batches:
    import albumentations as a
    import cv2

    cv2.setNumThreads(1)
    size, rows = work.size, examples(work)
    rest = [
        a.RandomCrop(size, size, pad_if_needed=True, fill=128, fill_mask=255),
        a.HorizontalFlip(),
        a.ColorJitter(*JITTER, p=1),
    ]
    if work.technique == "Segmentation":
        recipe = a.Compose([a.RandomScale((-0.5, 1), p=1), *rest])
    else:
        jitter = a.LongestMaxSize(list(range(size // 10 + 1, 2 * size)))
        boxes = a.BboxParams("pascal_voc", ["labels"], min_visibility=0.1)
        recipe = a.Compose([jitter, *rest], bbox_params=boxes)

    def with_mask(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, ...]:
        result = recipe(image=image, mask=mask)
        return result["image"], result["mask"]

    def with_boxes(image: np.ndarray, *objects: np.ndarray) -> tuple[np.ndarray, ...]:
        result = recipe(image=image, bboxes=objects[0], labels=objects[1])
        boxes, labels = np.full((MOST_BOXES, 4), -1.0), np.full(MOST_BOXES, -1)
        if count := len(result["labels"]):
            boxes[:count], labels[:count] = result["bboxes"], result["labels"]
        return result["image"], boxes, labels

    one = with_mask if work.technique == "Segmentation" else with_boxes
    return lambda: (
        tuple(map(np.stack, zip(*(one(*row) for row in some), strict=True)))
        for some in work.lists(rows)
    )
