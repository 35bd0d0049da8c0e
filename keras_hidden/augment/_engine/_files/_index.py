"""All that is known of a list of image files, one row for each."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import keras
import numpy as np

from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine._files import _pillow
from keras_hidden.augment._engine._files._pillow import Decoder, Unreadable

# Threads are handed this many files at a time, and the progress bar moves as often.
_CHUNK = 256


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
        """Calls `work` for each row that has not fa Threads speed up decoding."""

        def attempt(row: int) -> None:
            try:
                if row not in self.failures:
                    work(row)
            except Unreadable as error:
                self.fail(row, str(error))

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for rows in self._chunks(title, count):
                list(pool.map(attempt, rows) if in_threads else map(attempt, rows))

    def fail(self, row: int, reason: str) -> None:
        if not self.skips:
            advice = 'With `on_error="skip"` such files are left out.'
            raise ValueError(f"{reason} {advice}") from None
        self.failures[row] = reason

    def _chunks(self, title: str, count: int) -> Iterator[range]:
        if self.verbose:
            print(f"{title} {count:,} files")
        bar = keras.utils.Progbar(count, verbose=self.verbose, unit_name="file")
        for start in range(0, count, _CHUNK):
            yield range(start, end := min(start + _CHUNK, count))
            bar.update(end)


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
