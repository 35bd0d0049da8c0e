"""The work that every library is given, and the plumbing that several share."""

import dataclasses
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

# Gives a new, endless iterator of batches.
Batches = Callable[[], Iterator[Any]]
POLICIES = ("RandAugment", "AutoAugment", "Bilinear", "Pipeline")
MIXERS = ("MixUp", "CutMix")
TECHNIQUES = (*POLICIES, "AugMix", *MIXERS, "RandomErasing", "RandomAffine")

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
    """A technique, on images that all have one size, in batches."""

    technique: str
    images: np.ndarray
    batch_size: int
    files: list[bytes] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        for image in self.images if self.technique == "Pipeline" else ():
            file, side = io.BytesIO(), self.file_side
            Image.fromarray(image).resize((side, side)).save(file, "JPEG", quality=90)
            self.files.append(file.getvalue())

    @property
    def size(self) -> int:
        return self.images.shape[1]

    @property
    def file_side(self) -> int:
        return self.size * 8 // 7

    @property
    def labels(self) -> np.ndarray:
        return np.arange(len(self.images)) % 10

    @property
    def is_bilinear(self) -> bool:
        return self.technique in ("Bilinear", "AugMix", "RandomAffine")

    def lists(self, examples: Sequence[Any]) -> Iterator[list[Any]]:
        """Batches of the examples, round and round."""
        endless = itertools.cycle(examples)
        while True:
            yield list(itertools.islice(endless, self.batch_size))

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
