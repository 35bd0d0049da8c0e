"""A batch of images that are not decoded yet, wherever they are kept."""

from __future__ import annotations

import abc
import dataclasses
import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine._files import _decoding, _index, _pillow
from keras_hidden.augment._engine._files._decoding import Decoding
from keras_hidden.augment._engine._files._pillow import Decoder, Size
from keras_hidden.augment.kernels import _form, _native_calls

_ENCODED = (
    "An encoded image (the dataset's strings must be the bytes of image files; for "
    "paths, use `ImageFiles`)"
)


class Reader(abc.ABC):
    """The images of one batch.

    Attributes:
        sizes: Int32 `(count, 2)`: each image's height and width.
    """

    sizes: Tensor

    @abc.abstractmethod
    def crops(
        self,
        windows: Tensor,
        size: Size,
        fill: np.ndarray,
        interpolation: str = "bilinear",
    ) -> Tensor:
        """The batch of each image's window, resized. It may reach past the image."""

    @abc.abstractmethod
    def one_by_one(self) -> Callable[[Tensor], Tensor]:
        """A function that gives the whole image at a place in the batch."""

    def naming_bad_files(self, work: Callable[[], Any]) -> Any:
        """Runs `work`, which reads these images."""
        return work()

    def whole_windows(self) -> Tensor:
        return tf.pad(tf.cast(self.sizes, tf.float32), [[0, 0], [2, 0]])


def _loop(function: Callable[..., Tensor], rows: Any, size: Size, fill: Any) -> Tensor:
    """One image at a time: tf.data runs several batches at once."""
    spec = tf.TensorSpec((*size, fill.shape[1]), tf.uint8)

    def one(row: Any) -> Tensor:
        return tf.ensure_shape(function(*row), spec.shape)

    return tf.map_fn(one, rows, fn_output_signature=spec, parallel_iterations=1)


@dataclasses.dataclass
class Encoded(Reader):
    """Images that a dataset holds as strings."""

    sources: Tensor
    headers: Tensor
    sizes: Tensor
    decoding: Decoding

    def _read(self, place: Tensor, plan: Any, *resizing: Any) -> Tensor:
        contents = tf.gather(self.sources, place)
        return self.decoding.read(contents, tf.constant(_ENCODED), plan, *resizing)

    def crops(
        self,
        windows: Tensor,
        size: Size,
        fill: np.ndarray,
        interpolation: str = "bilinear",
    ) -> Tensor:
        new_sizes = tf.zeros_like(self.sizes) + size
        plan = self.decoding.plan(self.headers, self.sizes, windows, new_sizes)
        rows = (tf.range(tf.size(self.sources)), plan)

        def crop(place: Tensor, row: Any) -> Tensor:
            return self._read(place, row, fill, interpolation)

        return _loop(crop, rows, size, fill)

    def one_by_one(self) -> Callable[[Tensor], Tensor]:
        sizes = self.sizes
        plan = self.decoding.plan(self.headers, sizes, self.whole_windows(), sizes)

        def whole(place: Tensor) -> Tensor:
            row = tf.nest.map_structure(lambda column: tf.gather(column, place), plan)
            return self._read(place, row, None)

        return whole


@dataclasses.dataclass
class Files(Encoded):
    """Images whose `sources` are paths, of files that should have `byte_counts`."""

    byte_counts: Tensor

    def _read(self, place: Tensor, plan: Any, *resizing: Any) -> Tensor:
        path = tf.gather(self.sources, place)
        contents = tf.io.read_file(path)
        is_same = tf.strings.length(contents) == tf.gather(self.byte_counts, place)
        message = "has changed since it was indexed. Make the ImageFiles again."
        with tf.control_dependencies([tf.debugging.Assert(is_same, [path, message])]):
            return self.decoding.read(tf.identity(contents), path, plan, *resizing)

    def naming_bad_files(self, work: Callable[[], Any]) -> Any:
        """TensorFlow's decoders know no path, and only a dataset can catch an error.

        So the work is a dataset. If that fails, the files are tried one by one; and if
        all decode, the work runs again, to raise its own error.
        """
        if not {Decoder.JPEG, Decoder.PNG} & set(self.decoding.decoders):
            return work()
        once = tf.data.Dataset.from_tensors(0)
        attempt = once.map(tensorflow_glue.without_autograph(lambda _: work()))

        @tensorflow_glue.without_autograph
        def explained(_: Tensor) -> tf.data.Dataset:
            with tf.control_dependencies([self._refuse_damaged()]):
                return attempt.take(1)

        results = attempt.ignore_errors().concatenate(once.flat_map(explained))
        return results.take(1).get_single_element()

    def _refuse_damaged(self) -> tf.Operation:
        paths = self.sources
        if Decoder.PILLOW in self.decoding.decoders:  # Its errors have the path.
            paths = tf.boolean_mask(paths, self.headers[:, 0] != int(Decoder.PILLOW))
        files = tf.data.Dataset.from_tensor_slices(paths)
        decoded = files.map(_decoded).ignore_errors()
        # Without an element at all, there would be no batch.
        decoded = decoded.concatenate(tf.data.Dataset.from_tensors(("", 0)))
        good, _ = decoded.batch(2**31).get_single_element()
        bad, _ = tf.raw_ops.ListDiff(x=paths, y=good)
        message = "is damaged, or has changed or gone since it was indexed."
        return tf.debugging.Assert(tf.equal(tf.size(bad), 0), [bad, message])


@tensorflow_glue.without_autograph
def _decoded(path: Tensor) -> tuple[Tensor, Tensor]:
    return path, tf.size(tf.raw_ops.DecodeImage(contents=tf.io.read_file(path)))


@dataclasses.dataclass
class Packed(Reader):
    """Images that lie decoded in one tensor of bytes."""

    pixels: Tensor
    channels: int
    dtype: str
    starts: Tensor
    sizes: Tensor

    def crops(
        self,
        windows: Tensor,
        size: Size,
        fill: np.ndarray,
        interpolation: str = "bilinear",
    ) -> Tensor:
        if not _form.has_native():
            whole = self.one_by_one()

            def crop(place: Tensor, window: Tensor) -> Tensor:
                arguments = (window[None], tf.constant(size), fill, interpolation)
                return _decoding.resized(whole(place), *arguments)

            return _loop(crop, (tf.range(tf.size(self.starts)), windows), size, fill)
        images = (self.pixels, self.starts, self.sizes)
        code = _native_calls.interpolation_code(interpolation)
        arguments = (windows, fill, size, code, _form.may_use_vectors())
        result = _native_calls.call("resized_crop_packed", *images, *arguments)
        return tf.ensure_shape(result, (None, *size, self.channels))

    def one_by_one(self) -> Callable[[Tensor], Tensor]:
        value_bytes = np.dtype(self.dtype).itemsize

        def whole(place: Tensor) -> Tensor:
            size = tf.cast(tf.gather(self.sizes, place), tf.int64)
            count = tf.reduce_prod(size) * (self.channels * value_bytes)
            pixels = tf.slice(self.pixels, [tf.gather(self.starts, place)], [count])
            if value_bytes > 1:
                pixels = tf.bitcast(tf.reshape(pixels, (-1, value_bytes)), self.dtype)
            return tf.reshape(pixels, (size[0], size[1], self.channels))

        return whole


def for_index(index: _index.Index) -> Callable[[Tensor], Reader]:
    """A function that gives the reader of some rows."""
    _index.check_sources(index)
    if index.pixels is not None:
        select = _selector(index.starts, index.sizes)
        pixels, channels = index.pixels, index.channels or 1
        return lambda rows: Packed(pixels, channels, index.dtype, *select(rows))

    paths, headers, counts = index.paths, index.headers.copy(), index.stamps[:, 0]
    if index.cached_paths is not None:
        paths, counts = index.cached_paths, index.byte_counts
        headers[:, :2] = Decoder.RAW, 1
    # These give the pixels already shrunk.
    is_sized = np.isin(headers[:, 0], (Decoder.PILLOW, Decoder.RAW))
    headers[is_sized, 2:] = index.sizes[is_sized]
    decoding = Decoding(
        index.channels,
        index.dtype,
        tuple(map(Decoder, np.unique(headers[:, 0]))),
        any_turned=bool((headers[:, 1] != 1).any()),
        any_shrunk=bool((headers[:, 2:] != index.sizes).any()),
    )
    sources = list(map(os.fsencode, paths))
    select = _selector(sources, headers, index.sizes, counts.astype("int32"))

    def reader(rows: Tensor) -> Reader:
        sources, headers, sizes, counts = select(rows)
        return Files(sources, headers, sizes, decoding, counts)

    return reader


def _selector(*columns: Any) -> Callable[[Tensor], Any]:
    with tf.device("CPU"):
        tensors = list(map(tf.constant, columns))
    return lambda rows: [tf.gather(tensor, rows) for tensor in tensors]


def for_strings(contents: Tensor) -> Reader:
    """The reader of a vector of encoded images, which gives three channels."""
    spec = tf.TensorSpec([4], tf.int32)
    headers = tf.map_fn(
        _header, contents, fn_output_signature=spec, parallel_iterations=1
    )
    decoders = (Decoder.PILLOW, Decoder.JPEG, Decoder.PNG)
    decoding = Decoding(3, "uint8", decoders, any_turned=True, any_shrunk=False)
    return Encoded(contents, headers, headers[:, 2:], decoding)


def _header(contents: Tensor) -> Tensor:
    """A whole JPEG file, grey or RGB, needs no Python unless it has EXIF tags."""

    def by_pillow() -> Tensor:
        header = tf.numpy_function(_header_by_pillow, [contents], tf.int32, False)
        return tf.ensure_shape(header, [4])

    def of_jpeg() -> Tensor:
        height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(contents), 3)
        header = tf.stack([int(Decoder.JPEG), 1, height, width])
        return tf.cond(channels <= 3, lambda: header, by_pillow)

    last = tf.maximum(tf.strings.length(contents) - 2, 0)
    is_whole = tf.strings.substr(contents, last, 2) == _pillow.ENDINGS["JPEG"]
    # Tags come before the pixels, so the start of the file shows whether it has any.
    tags = r"\C*(Exif\x00|tiff:Orientation)\C*"
    has_tags = tf.strings.regex_full_match(tf.strings.substr(contents, 0, 2**16), tags)
    return tf.cond(tf.io.is_jpeg(contents) & is_whole & ~has_tags, of_jpeg, by_pillow)


def _header_by_pillow(contents: bytes) -> np.ndarray:
    with _pillow.blamed_on(_ENCODED):
        return np.array(_pillow.read_header(io.BytesIO(contents), 3, False), "int32")
