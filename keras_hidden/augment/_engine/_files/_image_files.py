"""`ImageFiles`: image files as data."""

from __future__ import annotations

import copy
import hashlib
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden._core.data.source import Files
from keras_hidden._core.lazy import tf
from keras_hidden.augment._engine._files import _arguments, _folder, _index
from keras_hidden.augment._engine._files._arguments import Path
from keras_hidden.augment._engine._files._index import Index, Survey
from keras_hidden.augment._engine._files._pillow import Size


class ImageFiles(Files):
    """Image files of any sizes and formats, with their labels or masks.

    Pass it to an augmentation's `stream`, or wherever `data` is taken. Images come out
    upright and in uint8. Only the headers are read here, unless there is a cache.

    16-bit images become 8-bit, and floats in a file must lie from 0 to 1. Masks come
    out as `(height, width, 1)` in uint8, or in int32 if any has more than 8 bits.

    Args:
        paths: The image files.
        labels: One label or row of labels for each. Names become class ids; those of a
            categorical pandas column keep its order.
        masks: A file of class ids for each image, of the upright image's size.
        class_names: The classes in the order of their ids; by default the sorted names.
            Give those of the training set to a set that may lack some.
        channels: 1 for grey, 3 for RGB, or 2 or 4 for those with alpha. Without alpha,
            what is transparent is white.
        on_error: `"raise"`, or `"skip"` to leave out unreadable files with a warning.
            To find them all now, that decodes every file once.
        cache: `True` keeps the decoded pixels in memory, and a path in that folder.
            A pixel takes `channels` bytes. In a folder, an interrupted build goes on,
            and a changed source or a damaged entry is decoded again.
        max_side: Shrinks each image and mask until no side is longer.
        verbose: 0 shows no progress bar.

    Attributes:
        paths, masks: The absolute paths, without those that were skipped.
        labels: An array, or `None`.
        class_names: The name of each class id, or `None`.
        skipped: The reason for each image that was left out, by its path.

    Example:
        >>> import os, tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> paths = [os.path.join(folder.name, name) for name in ("a.png", "b.jpg")]
        >>> for path, side in zip(paths, (40, 90)):
        ...     keras.utils.save_img(path, np.zeros((side, 60, 3)))
        >>> files = kh.augment.ImageFiles(paths, ["owl", "cat"], verbose=0)
        >>> images, labels = next(iter(kh.augment.Resize(32).stream(files)))
        >>> tuple(images.shape), labels.numpy().tolist(), files.class_names
        ((2, 32, 32, 3), [1, 0], ['cat', 'owl'])
        >>> folder.cleanup()
    """

    def __init__(
        self,
        paths: Iterable[Path],
        labels: Any = None,
        *,
        masks: Iterable[Path] | None = None,
        class_names: Sequence[str] | None = None,
        channels: int = 3,
        on_error: str = "raise",
        cache: bool | Path | None = None,
        max_side: int | None = None,
        verbose: int = 1,
    ) -> None:
        self.channels = checks.integer("channels", channels, 1, 4)
        skips = checks.choice("on_error", on_error, ("raise", "skip")) == "skip"
        if not isinstance(cache, bool | str | os.PathLike | None) or cache == "":
            raise checks.invalid("cache", "True, a folder or None", cache)
        if max_side is not None:
            max_side = checks.integer("max_side", max_side, 1)
        survey = Survey(skips, checks.verbose(verbose))
        image_paths = _arguments.paths("paths", paths, None)
        count = len(image_paths)
        names = _arguments.class_names(class_names)
        self.labels, self.class_names = _arguments.labels(labels, count, names)
        mask_paths = None if masks is None else _arguments.paths("masks", masks, count)

        # Building a cache decodes every file anyway.
        options = (max_side, survey, skips and not cache)
        self._images = _index.read(image_paths, self.channels, *options)
        self._masks = None
        if mask_paths is not None:
            self._masks = _index.read(mask_paths, None, *options)
            _check_mask_sizes(self._images, self._masks, survey)
            lossy = [p for p in mask_paths if p.lower().endswith((".jpg", ".jpeg"))]
            if lossy:
                warnings.warn(
                    f"{len(lossy):,} mask(s) such as {lossy[0]} are JPEG files, whose "
                    "compression invents ids along every edge. Save masks as PNG.",
                    stacklevel=2,
                )
        if cache:
            self._images = _cached(self._images, cache, survey)
            self._masks = self._masks and _cached(self._masks, cache, survey)
        failures = sorted(survey.failures.items())
        self.skipped = {image_paths[row]: reason for row, reason in failures}
        if failures:
            self._leave_out(list(survey.failures))

    @classmethod
    def from_directory(
        cls, path: Path, *, class_names: Sequence[str] | None = None, **options: Any
    ) -> Self:
        """The images in a folder that has a folder for each class, at any depth.

        A folder of nothing but images gives them without labels. Links to folders are
        followed, and a class folder without an image is an error. A file in a common
        image format is read whatever its extension.

        Args:
            path: The folder.
            class_names: The classes to read, in the order of their ids; by default
                all, sorted. Give those of the training set to a folder that may lack
                some.
            **options: The options of `ImageFiles`, except for labels and masks.
        """
        if not isinstance(path, str | os.PathLike):
            raise checks.invalid("path", "a folder", path)
        for name in {"labels", "masks"} & options.keys():
            fix = (
                f"Use `ImageFiles(paths, {name}=...)`, which pairs them by their order."
            )
            raise checks.invalid(name, "left out", options[name], fix)
        cache_folder = None
        if isinstance(cache := options.get("cache"), str | os.PathLike):
            cache_folder = _arguments.absolute(cache)
        folder, names = _arguments.absolute(path), _arguments.class_names(class_names)
        paths, ids, names = _folder.find(folder, names, cache_folder)
        return cls(paths, ids, class_names=names, **options)

    @property
    def paths(self) -> list[str]:
        return self._images.paths.tolist()

    @property
    def masks(self) -> list[str] | None:
        return None if self._masks is None else self._masks.paths.tolist()

    def __len__(self) -> int:
        return len(self._images)

    def __repr__(self) -> str:
        classes = f" in {len(self.class_names)} classes" if self.class_names else ""
        return f"<ImageFiles: {len(self):,} images{classes}>"

    def split(self, share: float, *, seed: int | None = 0) -> tuple[Self, Self]:
        """The files to train on, and a `share` of each class to hold out.

        Both keep their order, the class ids and the cache.

        Args:
            share: Between 0 and 1.
            seed: The same seed holds out the same files. It goes by their names, so
                adding or removing a file moves hardly any other.
        """
        share = checks.number("share", share, 0, 1)
        key = seeds.make_key("split", checks.seed(seed))
        ranks = np.array([_rank(path, key) for path in self._images.paths])
        classes = np.zeros(len(self), int)
        if self.labels is not None and not (self.labels % 1).any():
            classes = np.unique(self.labels, axis=0, return_inverse=True)[1].ravel()
        sizes = np.bincount(classes)
        # Rounding the running sum gives each class its share within one image.
        counts = np.diff(np.floor(sizes.cumsum() * share + 0.5 + 1e-9), prepend=0)
        places = np.arange(len(self)) - np.repeat(sizes.cumsum() - sizes, sizes)
        held_out = np.empty(len(self), bool)
        held_out[np.lexsort((ranks, classes))] = places < np.repeat(counts, sizes)
        if held_out.all() or not held_out.any():
            rule = f"a share of the {len(self)} images that leaves some on both sides"
            raise checks.invalid("share", rule, share)
        return self._subset(~held_out), self._subset(held_out)

    def _subset(self, rows: np.ndarray) -> Self:
        other = copy.copy(self)
        other._keep(rows)
        return other

    def _keep(self, rows: np.ndarray) -> None:
        self._images = self._images.take(rows)
        self._masks = self._masks and self._masks.take(rows)
        self.labels = None if self.labels is None else self.labels[rows]

    def _leave_out(self, rows: list[int]) -> None:
        count, reasons, before = len(self), list(self.skipped.values()), self.labels
        self._keep(~np.isin(np.arange(count), rows))
        if not len(self):
            raise ValueError(f"None of the {count:,} files is readable. {reasons[0]}")
        if self.class_names and before is not None and before.ndim == 1:
            for lost in np.setdiff1d(before, np.asarray(self.labels)):
                raise ValueError(
                    f"The class {self.class_names[int(lost)]!r} has no readable image. "
                    + " ".join(reasons[:5])
                )
        warnings.warn(
            f"Left out {len(rows):,} of {count:,} images; `skipped` lists them all.\n"
            + "\n".join(reasons[:20]),
            stacklevel=3,
        )

    def _common_size(self) -> Size | None:
        sizes = self._images.sizes
        height, width = sizes[0].tolist()
        return (height, width) if (sizes == sizes[0]).all() else None

    def _describe_sizes(self) -> str:
        sizes, paths = self._images.sizes, self._images.paths
        rows = (0, (sizes != sizes[0]).any(axis=1).argmax())
        return " and ".join(f"{paths[i]} is {tuple(sizes[i].tolist())}" for i in rows)

    def _batches(
        self, size: Size | None, batch_size: int, shuffle: bool, seed: int
    ) -> tf.data.Dataset:
        from keras_hidden.augment._layers._resize import Resize

        size = size or self._common_size()
        if size is None:
            raise ValueError(
                f"The images differ in size ({self._describe_sizes()}), and no model "
                "input says which size is wanted. Pass "
                "`kh.augment.Resize(size).stream(files)` as the data."
            )
        resize = Resize(size, seed=seed)
        return resize.stream(self, batch_size=batch_size, shuffle=shuffle)


def _rank(path: str, key: int) -> int:
    """From the names of the file and its folder, which stay when the set is moved."""
    name = _arguments.composed("/".join(path.split(os.sep)[-2:]))
    return int.from_bytes(hashlib.sha256(ascii((key, name)).encode()).digest()[:7])


def _check_mask_sizes(images: Index, masks: Index, survey: Survey) -> None:
    sizes, mask_sizes = images.headers[:, 2:], masks.headers[:, 2:]
    for row in np.flatnonzero((sizes != mask_sizes).any(axis=1)).tolist():
        if row not in survey.failures:
            own, wanted = (tuple(one[row].tolist()) for one in (mask_sizes, sizes))
            survey.fail(
                row,
                f"The mask {masks.paths[row]} has the size {own}, but its image "
                f"{images.paths[row]}, when upright, has {wanted}.",
            )


def _cached(index: Index, cache: bool | Path, survey: Survey) -> Index:
    if isinstance(cache, bool):
        return _index.cache_in_memory(index, survey)
    return _index.cache_in_folder(index, survey, _arguments.absolute(cache))
