"""Keeps decoded pixels in memory or in a folder."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import pathlib
import zlib

import numpy as np

from keras_hidden._core import store
from keras_hidden._core.lazy import tf
from keras_hidden.augment._engine._files import _index
from keras_hidden.augment._engine._files._index import Index, Survey

# Raise it when a file decodes to other pixels, so that old caches are not trusted.
_VERSION = 1
_ENDING = ".pixels"
_ALIGNMENT = 64


def in_memory(index: Index, survey: Survey) -> Index:
    counts = index.byte_counts
    ends, total = counts.cumsum(), int(counts.sum())
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if total > memory:
            raise ValueError(
                f"These images take {total / 1e9:,.1f} GB when decoded, and the "
                f"machine has {memory / 1e9:,.1f} GB. Pass `max_side`, or a folder as "
                "`cache`."
            )
    # TensorFlow takes over aligned memory without a copy.
    spare = np.empty(total + _ALIGNMENT, "uint8")
    pixels = spare[-spare.ctypes.data % _ALIGNMENT :][:total]
    starts = ends - counts

    def keep(row: int) -> None:
        pixels[starts[row] : ends[row]] = index.decode(row).ravel().view("uint8")

    survey.visit("Caching", len(index), keep, in_threads=True)
    tensor = tf.experimental.dlpack.from_dlpack(pixels.__dlpack__())
    return dataclasses.replace(index, pixels=tensor, starts=starts)


def in_folder(index: Index, survey: Survey, folder: str) -> Index:
    """Gives each image a file, named for the image, its source's state and a checksum.

    A file gets its name only when it is whole. So a build that was interrupted goes
    on, a changed source or entry is decoded again, and processes can share the folder.
    """
    os.makedirs(folder, exist_ok=True)
    present: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        if name.endswith(_ENDING):
            present.setdefault(name.partition("-")[0], []).append(name)
    cached_paths = np.full(len(index), "", object)

    def keep(row: int) -> None:
        settings = (index.sizes[row].tolist(), index.channels, index.dtype)
        image = _digest(index.paths[row], settings)
        state = _digest(index.stamps[row].tolist(), _VERSION)

        def path_for(pixels: bytes) -> str:
            return os.path.join(
                folder, f"{image}-{state}-{zlib.crc32(pixels):08x}{_ENDING}"
            )

        for name in present.get(image, ()):
            path = pathlib.Path(folder, name)
            # Another process may have removed it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                if state in name and path_for(path.read_bytes()) == str(path):
                    cached_paths[row] = str(path)
                    return
                path.unlink()
        pixels = index.decode(row).tobytes()
        cached_paths[row] = path_for(pixels)
        store.write(cached_paths[row], pixels, sync=False)

    survey.visit("Caching", len(index), keep, in_threads=True)
    return dataclasses.replace(index, cached_paths=cached_paths)


def check_sources(index: Index) -> None:
    """Raises if a file has changed since its pixels were kept, or those are gone."""
    if index.pixels is None and index.cached_paths is None:
        return
    for path, stamp in zip(index.paths, index.stamps.tolist(), strict=True):
        # Its other time also changes with its owner, its permissions and its links.
        if list(_index.stamp(path)[:2]) != stamp[:2]:
            raise ValueError(
                f"{path} has changed since it was cached. Make the ImageFiles again."
            )
    if index.cached_paths is not None:
        for path in itertools.filterfalse(os.path.exists, index.cached_paths):
            raise ValueError(f"The cache has lost {path}. Make the ImageFiles again.")


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
