"""Chooses among the forms of the kernels, which draw alike and give the same pixels."""

import os

import keras
import numpy as np

from keras_hidden._core import checks, compat, tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._native import _library

VARIABLE = "KERAS_HIDDEN_KERNELS"
_NATIVE_FORMS = ("native", "portable")
_XLA_FORMS = ("xla", "batched", "looped")


def _setting() -> str:
    form = os.environ.get(VARIABLE) or "auto"
    checks.choice(VARIABLE, form, ("auto", *_NATIVE_FORMS, *_XLA_FORMS))
    if form in _NATIVE_FORMS and _library.load().ops is None:
        raise RuntimeError(f"{VARIABLE} is {form!r}, but {_library.load().problem}.")
    return form


def form() -> str:
    """Says which form of the kernels serves tf.data and direct calls, and why.

    The text starts with `"native"`, `"portable"` (the C kernels without vector code)
    or `"xla"`. Inside a model the form is always XLA.

    Example:
        >>> kh.augment.kernels.form().split(":")[0] in ("native", "portable", "xla")
        True
    """
    setting = _setting()
    if setting in _XLA_FORMS:
        return f"xla: {VARIABLE} is {setting!r}"
    if _library.load().ops is None:
        return f"xla: {_library.load().problem}"
    if setting == "portable":
        return f"portable: {VARIABLE} is {setting!r}"
    with tensorflow_glue.outside_graphs():
        if _library.load().ops.keras_hidden_has_avx2():
            return "native: the C kernels, with AVX2"
    return "portable: the C kernels in plain C, as this processor has no AVX2"


def has_native() -> bool:
    return _setting() not in _XLA_FORMS and _library.load().ops is not None


def may_use_vectors() -> bool:
    return _setting() != "portable"


def is_native(*tensors: Tensor) -> bool:
    """Whether a native op may take these tensors, outside a model.

    It has no gradient, no XLA lowering and no GPU kernel, and must never be saved. So
    of all graphs only tf.data's own get one.
    """
    if tensorflow_glue.in_graph():
        may_run = tensorflow_glue.directly_in_dataset()
    else:
        may_run = all(map(_is_on_the_host, tensors))
    return may_run and has_native() and not compat.is_recording(_library.load().ops)


def _is_on_the_host(tensor: Tensor) -> bool:
    if isinstance(tensor, np.ndarray):
        return True
    if tensorflow_glue.is_backend():
        return True  # It copies the inputs of an op that only the CPU has.
    if keras.backend.backend() != "jax":
        return False
    import jax

    is_traced = isinstance(tensor, jax.core.Tracer)
    return not is_traced and all(one.platform == "cpu" for one in tensor.devices())


def _has_accelerator() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    return any(one.device_type != "CPU" for one in tf.config.get_visible_devices())


def is_batched(in_model: bool) -> bool:
    """Whether XLA computes every op on the whole batch, not each on its own images.

    A model runs on an accelerator if there is one, and tf.data always on the CPU,
    even where it maps a model.
    """
    setting = _setting()
    if setting in ("batched", "looped"):
        return setting == "batched"
    return in_model and _has_accelerator() and not tensorflow_glue.in_dataset()
