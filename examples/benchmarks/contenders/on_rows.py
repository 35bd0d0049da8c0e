"""Sets each library up for one of `rows`."""

from typing import Any

import numpy as np
from PIL import Image

from contenders.rows import FRAMES, ROWS
from contenders.work import Batches, Work

ROLES = {
    "image": "image",
    "images": "video",
    "volume": "volume",
    "series": "series",
    "mask": "mask",
    "mask3d": "mask",
    "bboxes": "boxes",
    "keypoints": "keypoints",
    "label": "label",
}
BOXES, KEYPOINTS = 8, 17


def _examples(work: Work) -> tuple[dict[str, np.ndarray], int]:
    """The arrays, and the examples per batch. A frame or a slice counts as an image."""
    images, parts = work.images, ROWS[work.technique].parts
    rng, count = np.random.default_rng(0), len(images)
    starts = rng.uniform(0, work.size / 2, (count, BOXES, 2))
    clips = images.reshape(-1, FRAMES, *images.shape[1:])
    makers = {
        "image": lambda: images,
        "images": lambda: clips,
        "volume": lambda: clips[..., :1].astype("float32") / 255,
        "series": lambda: images[..., 0].astype("float32") / 255,
        "mask": lambda: images[..., 0] // 32,
        "mask3d": lambda: clips[..., 0] // 32,
        "bboxes": lambda: np.float32(np.dstack([starts, starts + work.size / 3])),
        "keypoints": lambda: np.float32(rng.random((count, KEYPOINTS, 2)) * work.size),
    }
    arrays = {part: makers[part]() for part in parts}
    return arrays, work.batch_size * len(arrays[parts[0]]) // count


def ours(work: Work) -> Batches:
    import tensorflow as tf

    from keras_hidden import augment

    row, (arrays, batch_size) = ROWS[work.technique], _examples(work)
    arrays |= {"label": work.labels} if row.mixes else {}
    roles = {part: ROLES[part] for part in arrays}
    layer = augment.Compose([row.ours(augment, work.size)], roles=roles, seed=0)
    data = tf.data.Dataset.from_tensor_slices(arrays).batch(batch_size)
    return layer.stream(data.cache().repeat()).__iter__


def _stacked(part: str, values: list[np.ndarray]) -> np.ndarray:
    """Boxes that have left the image become padding."""
    if part != "bboxes":
        return np.stack(values)
    padded = np.full((len(values), BOXES, 4), -1, "float32")
    for place, boxes in enumerate(values):
        padded[place, : len(boxes)] = boxes
    return padded


def albumentations(work: Work) -> Batches:
    import albumentations as a

    row, (arrays, batch_size) = ROWS[work.technique], _examples(work)
    transform, options = row.albumentations(a, work.size), {}
    if "series" in arrays:
        arrays = {"image": arrays["series"]}
    if list(arrays) == ["image"]:
        # Without `Compose`, which would check each call.
        batches = work.one_by_one(
            lambda image: transform(image=image)["image"], list(arrays["image"])
        )
        return work.cut_mixed(batches) if row.mixes else batches
    if "bboxes" in arrays:
        options["bbox_params"] = a.BboxParams("pascal_voc", label_fields=[])
    if "keypoints" in arrays:
        options["keypoint_params"] = a.KeypointParams("xy", remove_invisible=False)
    recipe = a.Compose(transform.transforms, **options)
    examples = [
        dict(zip(arrays, one, strict=True))
        for one in zip(*arrays.values(), strict=True)
    ]

    def batch(some: list[dict[str, Any]]) -> tuple[np.ndarray, ...]:
        results = [recipe(**example) for example in some]
        return tuple(_stacked(key, [one[key] for one in results]) for key in arrays)

    return lambda: map(batch, work.lists(examples, batch_size))


def torchvision(work: Work) -> Batches:
    from torchvision import transforms

    make = ROWS[work.technique].torchvision
    assert make is not None
    images = list(map(Image.fromarray, work.images))
    return work.one_by_one(make(transforms, work.size), images)
