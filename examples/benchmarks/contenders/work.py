"""The work that every library is given, and the plumbing that several share."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from contenders.rows import ROWS

# Gives a new, endless iterator of batches.
Batches = Callable[[], Iterator[Any]]
PIPELINES = ("Pipeline", "CachedPipeline", "LargePipeline")
POLICIES = ("RandAugment", "AutoAugment", "Bilinear", *PIPELINES)
MIXERS = ("MixUp", "CutMix")
ON_IMAGES = (*POLICIES, "AugMix", *MIXERS, "RandomErasing", "RandomAffine")
WITH_TARGETS = ("Segmentation", "Detection")
CLIPS = ("Clips", "Frames")
TECHNIQUES = (*ON_IMAGES, *ROWS, *WITH_TARGETS, *CLIPS)

BASE_14 = [
    "Identity",
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "Brightness",
    "Color",
    "Contrast",
    "Sharpness",
    "Posterize",
    "Solarize",
    "AutoContrast",
    "Equalize",
]


@dataclasses.dataclass(frozen=True)
class Work:
    """A technique, on images of one size; or a pipeline, from files to that size."""

    technique: str
    images: np.ndarray
    batch_size: int
    files: list[str] = dataclasses.field(default_factory=list)

    @property
    def size(self) -> int:
        return self.images.shape[1]

    @property
    def labels(self) -> np.ndarray:
        return np.arange(len(self.files or self.images)) % 10

    @property
    def is_bilinear(self) -> bool:
        return self.technique in ("Bilinear", "AugMix", "RandomAffine")

    @property
    def is_cached(self) -> bool:
        return self.technique == "CachedPipeline"

    def loaded(self, transform: Any, load: Callable[[str], Any]) -> Batches:
        """Batches of the transformed files, which a cache has loaded beforehand."""
        if self.is_cached:
            return self.one_by_one(transform, list(map(load, self.files)))
        return self.one_by_one(lambda file: transform(load(file)), self.files)

    def lists(self, examples: Sequence[Any], size: int = 0) -> Iterator[list[Any]]:
        """Batches of the examples, round and round."""
        endless = itertools.cycle(examples)
        while True:
            yield list(itertools.islice(endless, size or self.batch_size))

    def one_by_one(self, transform: Any, examples: Sequence[Any]) -> Batches:
        return lambda: (
            np.stack([np.asarray(transform(one)) for one in some])
            for some in self.lists(examples)
        )

    def cut_mixed(self, batches: Batches) -> Batches:
        """Adds CutMix at its cheapest: in place, with one box for a batch."""
        rng, one_hot = (
            np.random.default_rng(0),
            np.eye(10, dtype="float32")[self.labels],
        )

        def mix(images: np.ndarray, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
            side = int(self.size * np.sqrt(rng.uniform()))
            top, left = rng.integers(0, self.size - side + 1, 2)
            box = np.s_[:, top : top + side, left : left + side]
            images[box] = np.roll(images[box], 1, 0)
            share, labels = (side / self.size) ** 2, one_hot[rows]
            return images, (1 - share) * labels + share * np.roll(labels, 1, 0)

        return lambda: map(mix, batches(), self.lists(range(len(one_hot))))
