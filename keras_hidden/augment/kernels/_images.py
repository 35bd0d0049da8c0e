"""A checked batch of images, and the way to run a kernel on it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, compiling, processes, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _form, _native_calls, _rows

Fill: TypeAlias = float | Sequence[float] | None


def check_fill(value: Any) -> Fill:
    if value is None:
        return None
    if isinstance(value, tuple | list | np.ndarray):
        return tuple(checks.number("fill_value", entry) for entry in value)
    return checks.number("fill_value", value)


def check_fill_in_range(value: Fill, value_range: ValueRange) -> None:
    low, high = value_range
    if value is not None and not low <= np.min(value) <= np.max(value) <= high:
        raise checks.invalid("fill_value", f"within {value_range=}", value)


def fill_values(
    value: Fill, value_range: ValueRange, channels: Any, as_levels: bool
) -> np.ndarray:
    """A `(1, channels)` fill, as it is or as uint8 levels."""
    low, high = value_range
    fill = np.array((low + high) / 2 if value is None else value, "float64")
    if fill.ndim and len(fill) != channels:
        rule = f"one number, or one for each of the {channels} channels"
        raise checks.invalid("fill_value", rule, value)
    if as_levels:
        check_fill_in_range(value, value_range)
        fill = np.floor((fill - low) / (high - low) * 255 + 0.5).astype("uint8")
    return np.full((1, channels), fill)


def is_known(size: Sequence[Any] | None) -> bool:
    """Whether a size has no side that only a running graph knows."""
    return all(isinstance(side, int) for side in size or ())


def as_tensor(images: Any, *, with_16_bits: bool = False) -> Tensor:
    """Converts images, refusing by name whatever is not uint8 or float pixels."""
    processes.refuse_forked()
    if tensorflow_glue.is_ragged(images):
        raise ValueError(
            "Ragged batches of images are not supported. Augment the images one "
            "by one, and batch them afterwards."
        )
    if not (ops.is_tensor(images) or tensorflow_glue.is_tensor(images)):
        if isinstance(images, list):
            raise TypeError(
                "Images must be one array, but a list was given. Stack the images "
                "with `np.stack`, or pass `(images, labels)` as a tuple."
            )
        images = np.asarray(images)
    ranges.check_dtype(images.dtype, with_16_bits=with_16_bits)
    return ops.convert_to_tensor(images)


def check_shape(shape: Any, *, channels_first: bool = False) -> None:
    layout = "channels, height, width" if channels_first else "height, width, channels"
    rank = shape.rank if hasattr(shape, "rank") else len(shape)
    if rank is None:
        raise ValueError(
            "The images' rank is unknown. Set it with `tf.ensure_shape(image, "
            "[None, None, 3])`, or decode with `expand_animations=False`."
        )
    shape = tuple(shape)
    if rank not in (3, 4):
        raise ValueError(
            f"Images must have rank 3 ({layout}) or rank 4 (batch, {layout}). "
            f"Received: rank {rank}, shape={shape}. Grey images need a channel axis."
        )
    if shape[-3 if channels_first else -1] is None:
        raise ValueError(
            f"The number of channels must be known. Received: shape={shape}. Decode "
            "with `channels=3`, or set it with `tf.ensure_shape`."
        )
    if 0 in shape[-3:]:
        raise ValueError(f"Images must not be empty. Received: shape={shape}")


def check_colour_channels(channels: int, user: str) -> None:
    if channels not in (1, 3):
        raise ValueError(
            f"{user} needs images with 1 or 3 channels. Received: {channels} channels. "
            "A batch of grey images needs a channel axis (`images[..., None]`), RGBA "
            "must lose its alpha, and layers take `data_format='channels_first'`."
        )


@dataclasses.dataclass(frozen=True)
class Images:
    """Pixels of shape `(count, height, width, channels)`, and what they mean.

    Attributes:
        in_model: Whether they flow through a model, which may be compiled, trained
            and saved.
        stays_plain: Whether kernels must be plain ops of the caller's graph. Converters
            such as LiteRT's cannot take the loop around a compiled one.
    """

    pixels: Tensor
    value_range: ValueRange
    in_model: bool = False
    stays_plain: bool = False

    def __post_init__(self) -> None:
        ranges.check_fits_dtype(self.value_range, self.dtype)

    @property
    def dtype(self) -> str:
        return keras.backend.standardize_dtype(self.pixels.dtype)

    @property
    def count(self) -> Any:
        return ops.shape(self.pixels)[0]

    @property
    def size(self) -> tuple[Any, Any]:
        """Height and width: ints where they are known, else tensors."""
        return ops.shape(self.pixels)[1:3]

    @property
    def channels(self) -> int:
        return self.pixels.shape[-1]

    def fill(self, value: Fill, *, as_levels: bool = False) -> Tensor:
        """A `(1, channels)` fill in the pixels' dtype, or as uint8 levels."""
        dtype = "uint8" if as_levels else self.dtype
        fill = fill_values(value, self.value_range, self.channels, dtype == "uint8")
        return ops.cast(fill, dtype)

    def is_native(self, *parameters: Tensor) -> bool:
        """Whether a native op may work on these pixels with these parameters."""
        return not self.in_model and _form.is_native(self.pixels, *parameters)

    def run(
        self, kernel: compiling.Kernel, *parameters: Tensor, **options: Any
    ) -> Self:
        """Applies a kernel, in its native form if that can serve here.

        The option `shared` has the tensors that hold for all images, `size` resizes,
        and `only` has a flag for each image that is to change.
        """
        pixels = self._run_natively(kernel, *parameters, **options)
        if pixels is None:
            pixels = self._run_on_rows(kernel, *parameters, **options)
        return dataclasses.replace(self, pixels=pixels)

    def mix(
        self, kernel: compiling.Kernel, partners: Tensor, parameter: Tensor
    ) -> Self:
        """Applies a kernel to each image and the one at its place in `partners`."""
        pixels = self._run_natively(kernel, partners, parameter)
        if pixels is None:
            others = ops.take(_rows.to_rows(self.pixels), partners, axis=0)
            pixels = self._run_on_rows(kernel, others, parameter)
        return dataclasses.replace(self, pixels=pixels)

    def pixels_where(self, chosen: Tensor, others: "Images") -> Tensor:
        """These pixels for the `chosen` images, and the others' elsewhere."""
        if self.pixels is others.pixels:
            return self.pixels
        if self.is_native(others.pixels):
            return _native_calls.select(self.pixels, others.pixels, chosen)
        return ops.where(ops.reshape(chosen, (-1, 1, 1, 1)), self.pixels, others.pixels)

    def run_compiled(
        self, kernel: compiling.Kernel, *tensors: Tensor, **options: Any
    ) -> Tensor:
        on_accelerator = self.in_model and _form.is_batched(in_model=True)
        return compiling.run(kernel, *tensors, in_chunks=not on_accelerator, **options)

    def _run_natively(
        self,
        kernel: compiling.Kernel,
        *parameters: Tensor,
        shared: Sequence[Tensor] = (),
        **options: Any,
    ) -> Tensor | None:
        counterpart = _native_calls.COUNTERPARTS.get(kernel)
        if counterpart is None or not self.is_native(*parameters):
            return None
        return counterpart(self.pixels, *parameters, *shared, **options)

    def _run_on_rows(
        self,
        kernel: compiling.Kernel,
        *parameters: Tensor,
        only: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        if only is not None:
            return self._run_on_rows(_only, only, *parameters, inner=kernel, **options)
        rows = _rows.to_rows(self.pixels)
        options["channels"] = self.channels
        if self.stays_plain or not is_known(options.get("size")):
            shared = options.pop("shared", ())
            rows = kernel(rows, *parameters, *shared, **options)
        else:
            rows = self.run_compiled(kernel, rows, *parameters, **options)
        size: Any = options.get("size", self.size)
        return ops.reshape(rows, (self.count, *size, self.channels))


def _only(
    rows: Tensor,
    chosen: Tensor,
    *others: Tensor,
    inner: compiling.Kernel,
    **options: Any,
) -> Tensor:
    return ops.where(_rows.per_image(chosen), inner(rows, *others, **options), rows)
