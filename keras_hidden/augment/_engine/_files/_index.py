"""What is known of a list of image files, one row for each, and caches of pixels."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import pathlib
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import keras
import numpy as np

from keras_hidden._core import store
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine._files import _pillow
from keras_hidden.augment._engine._files._pillow import Decoder, Unreadable

# Threads are handed this many files at a time, and the progress bar moves as often.
_CHUNK = 256
# Raise it when a file decodes to other pixels, so that old caches are not trusted.
_CACHE_VERSION = 1
_CACHE_ENDING = ".pixels"
_ALIGNMENT = 64


@dataclasses.dataclass(frozen=True)
class Index:
    """Images or masks.

    Attributes:
        paths: The files, as an array of `str` objects.
        headers: Int32 `(count, 4)`: a `Header` for each.
        sizes: Int32 `(count, 2)`: the height and width that are given out.
        stamps: Int64 `(count, 3)`: each file's bytes, and its two times of change.
        channels: The images'; `None` for masks.
        dtype: The pixels' dtype.
        cached_paths: With a cache in a folder, the files that have the pixels.
        pixels, starts: With a cache in memory, all bytes, and where each image begins.
    """

    paths: np.ndarray
    headers: np.ndarray
    sizes: np.ndarray
    stamps: np.ndarray
    channels: int | None
    dtype: str
    cached_paths: np.ndarray | None = None
    pixels: Tensor | None = None
    starts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: np.ndarray) -> Self:
        columns: dict[str, Any] = {
            name: value[rows]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, **columns)

    @property
    def byte_counts(self) -> np.ndarray:
        """The size of each image's decoded pixels."""
        pixel = (self.channels or 1) * np.dtype(self.dtype).itemsize
        return self.sizes.prod(axis=1, dtype="int64") * pixel

    def decode(self, row: int) -> np.ndarray:
        path, (height, width) = self.paths[row], self.sizes[row].tolist()
        with _pillow.blamed_on(path), open(path, "rb") as file:
            pixels = _pillow.decode(file, self.channels, (height, width))
            # Checked last, so that a change while it was being read shows too.
            if stamp(path) != tuple(self.stamps[row]):
                raise ValueError("it changed while it was being read")
        return pixels.astype(self.dtype, copy=False)


def stamp(file: str | int) -> tuple[int, int, int]:
    """Copying can keep the time of modification, but not that of the last change."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclasses.dataclass
class Survey:
    """Goes through files with a progress bar, and notes those that are unreadable.

    Attributes:
        failures: The reason for each such row. Unless it `skips`, the first raises.
    """

    skips: bool
    verbose: int
    failures: dict[int, str] = dataclasses.field(default_factory=dict)

    def visit(
        self, title: str, count: int, work: Callable[[int], None], in_threads: bool
    ) -> None:
        """Calls `work` for each row that has not failed. Threads speed up decoding."""

        def attempt(row: int) -> None:
            try:
                if row not in self.failures:
                    work(row)
            except Unreadable as error:
                self.fail(row, str(error))

        if self.verbose:
            print(f"{title} {count:,} files")
        bar = keras.utils.Progbar(count, verbose=self.verbose, unit_name="file")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for start in range(0, count, _CHUNK):
                rows = range(start, min(start + _CHUNK, count))
                list(pool.map(attempt, rows) if in_threads else map(attempt, rows))
                bar.update(rows.stop)

    def fail(self, row: int, reason: str) -> None:
        if not self.skips:
            advice = 'With `on_error="skip"` such files are left out.'
            raise ValueError(f"{reason} {advice}") from None
        self.failures[row] = reason


def read(
    paths: list[str],
    channels: int | None,
    max_side: int | None,
    survey: Survey,
    thorough: bool,
) -> Index:
    """Reads the headers. The row of a file that fails has one pixel."""
    headers = np.tile(np.array([Decoder.PILLOW, 1, 1, 1], "int32"), (len(paths), 1))
    stamps, wide = np.zeros((len(paths), 3), "int64"), np.zeros(len(paths), bool)

    def read_row(row: int) -> None:
        with _pillow.blamed_on(paths[row]), open(paths[row], "rb") as file:
            stamps[row] = stamp(file.fileno())
            headers[row] = _pillow.read_header(file, channels, thorough)
            wide[row] = channels is None and _pillow.has_wide_ids(file)

    survey.visit("Indexing", len(paths), read_row, in_threads=thorough)
    sizes = headers[:, 2:]
    if max_side is not None:
        scale = np.minimum(max_side / sizes.max(axis=1, keepdims=True), 1)
        sizes = np.maximum(np.rint(sizes * scale), 1).astype("int32")
    dtype = "int32" if wide.any() else "uint8"
    return Index(np.array(paths, object), headers, sizes, stamps, channels, dtype)


def cache_in_memory(index: Index, survey: Survey) -> Index:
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


def cache_in_folder(index: Index, survey: Survey, folder: str) -> Index:
    """Gives each image a file, named for the image, its source's state and a checksum.

    A file gets its name only when it is whole. So a build that was interrupted goes
    on, a changed source or entry is decoded again, and processes can share the folder.
    """
    with store.explained(folder):
        os.makedirs(folder, exist_ok=True)
        names = os.listdir(folder)
    present: dict[str, list[str]] = {}
    for name in names:
        if name.endswith(_CACHE_ENDING):
            present.setdefault(name.partition("-")[0], []).append(name)
    cached_paths = np.full(len(index), "", object)

    def keep(row: int) -> None:
        settings = (index.sizes[row].tolist(), index.channels, index.dtype)
        image = _digest(index.paths[row], settings)
        state = _digest(index.stamps[row].tolist(), _CACHE_VERSION)

        def path_for(pixels: bytes) -> str:
            name = f"{image}-{state}-{zlib.crc32(pixels):08x}{_CACHE_ENDING}"
            return os.path.join(folder, name)

        for name in present.get(image, ()):
            path = pathlib.Path(folder, name)
            # Another process may have removed it, or the folder may be read-only.
            with contextlib.suppress(OSError):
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
    for path, before in zip(index.paths, index.stamps.tolist(), strict=True):
        # Its other time also changes with its owner, its permissions and its links.
        if list(stamp(path)[:2]) != before[:2]:
            raise ValueError(
                f"{path} has changed since it was cached. Make the ImageFiles again."
            )
    if index.cached_paths is not None:
        for path in itertools.filterfalse(os.path.exists, index.cached_paths):
            raise ValueError(f"The cache has lost {path}. Make the ImageFiles again.")


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
