"""Finds the images in a folder of class folders."""

import os
import warnings
from collections.abc import Iterator, Sequence

from keras_hidden._core import checks
from keras_hidden.augment._engine._files import _arguments, _pillow

# Pillow reads none of these without a plug-in. They are images all the same, so
# leaving them out would drop images in silence.
_OTHER_IMAGES = ".arw .cr2 .cr3 .dcm .dng .exr .heic .heif .jxl .nef .orf .raf .svg"
# Pillow knows these, but only to write them, or as a stub.
_NO_IMAGES = ("BUFR", "GRIB", "HDF5", "MPEG", "PALM", "PDF")
# A file with another ending counts if it is in one of these, whose first bytes
# no text has.
_BY_CONTENT = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


class _Search:
    """One walk through a folder.

    Attributes:
        hidden: The images that were met in hidden folders.
    """

    def __init__(self, cache: str | None) -> None:
        formats = _pillow.library().registered_extensions()
        self._endings = {end for end, kind in formats.items() if kind not in _NO_IMAGES}
        self._endings.update(_OTHER_IMAGES.split())
        self._cache = cache and os.path.realpath(cache)
        self.hidden: list[str] = []

    def contents(self, folder: str) -> tuple[list[str], list[str]]:
        """The images and the folders directly in a folder, sorted by name."""
        images, folders = [], []
        for entry in sorted(os.scandir(folder), key=lambda one: name_of(one.name)):
            if not entry.is_dir():
                if self._is_image(entry):
                    images.append(entry.path)
            elif entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                self.hidden += self._named_like_images(entry.path)
            elif os.path.realpath(entry.path) != self._cache:
                folders.append(entry.path)
        return images, folders

    def images_below(self, folder: str, above: Sequence[str]) -> Iterator[str]:
        """Follows links, but not those that lead back up."""
        real = os.path.realpath(folder)
        if real not in above:
            images, folders = self.contents(folder)
            yield from images
            for inner in folders:
                yield from self.images_below(inner, [*above, real])

    def _has_ending(self, name: str) -> bool:
        # macOS keeps a file's attributes beside it, under "._" and its name.
        ending = os.path.splitext(name)[1].lower()
        return ending in self._endings and not name.startswith("._")

    def _is_image(self, entry: os.DirEntry[str]) -> bool:
        if self._has_ending(entry.name):
            return True
        if not entry.is_file():
            return False
        pillow = _pillow.library()
        try:
            pillow.open(entry.path, formats=_BY_CONTENT).close()
        except pillow.UnidentifiedImageError:
            return False
        except Exception:  # It starts as an image does, or is locked. Indexing says so.
            pass
        return True

    def _named_like_images(self, folder: str) -> list[str]:
        return [
            os.path.join(parent, name)
            for parent, _, names in os.walk(folder)
            for name in filter(self._has_ending, names)
        ]


def name_of(path: str) -> str:
    return _arguments.composed(os.path.basename(path))


def find(
    path: str, class_names: list[str] | None, cache: str | None
) -> tuple[list[str], list[int] | None, list[str] | None]:
    """The images' paths, their class ids, and the classes' names."""
    if not os.path.isdir(path):
        kind = NotADirectoryError if os.path.exists(path) else FileNotFoundError
        raise kind(f"There is no folder {path}.")
    search = _Search(cache)
    loose, folders = search.contents(path)
    classes: dict[str, list[str]] = {}
    for folder in folders:
        images = search.images_below(folder, [os.path.realpath(path)])
        classes.setdefault(name_of(folder), []).extend(images)
    if not loose and not any(classes.values()):
        raise ValueError(f"There is no image in {path}, or in any folder below it.")
    _warn_of_left_out(search.hidden, "in hidden or system folders")
    if not classes and class_names is None:
        return loose, None, None

    if class_names is None:
        names = list(classes)
        _check_classes(path, classes)
    else:
        names = class_names
        if not any(map(classes.get, names)):
            rule = f"names of which some are among the folders {list(classes)[:20]}"
            raise checks.invalid("class_names", rule, names)
        others = [one for name in classes if name not in names for one in classes[name]]
        _warn_of_left_out(others, "in folders that `class_names` does not have")
    _warn_of_left_out(loose, "in no class folder")
    found = [classes.get(name, []) for name in names]
    labels = [label for label, images in enumerate(found) for _ in images]
    return [image for images in found for image in images], labels, names


def _check_classes(path: str, classes: dict[str, list[str]]) -> None:
    if empty := [name for name, images in classes.items() if not images]:
        raise ValueError(
            f"The class folder {os.path.join(path, empty[0])} has no image. Remove it, "
            "or list the classes that you want in `class_names`."
        )
    if len(classes) > 1 and {name.lower() for name in classes} <= _SPLITS:
        warnings.warn(
            f"The classes in {path} are {list(classes)}, which look like parts of a "
            "data set. Read each of those folders by itself.",
            stacklevel=4,
        )


def _warn_of_left_out(paths: list[str], where: str) -> None:
    if paths:
        warnings.warn(
            f"Left out {len(paths):,} image(s) {where}, such as {paths[0]}.",
            stacklevel=4,
        )
